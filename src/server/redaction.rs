//! Removes launch output from the responses to a token that may not read it.

use super::{Role, Token};
use crate::{
    Result,
    api::{list::GrantRow, timeline::Line},
    event::Event,
    model::Name,
};

impl Token {
    /// Whether it may read the launch output of every user's grants.
    pub(super) fn reads_all_output(&self) -> bool {
        self.role != Role::Submit
    }

    /// Refuses SQL from a token whose responses are redacted, since a query can read any event.
    pub(super) fn check_sql_access(&self) -> Result<()> {
        if self.reads_all_output() {
            return Ok(());
        }
        let error = self.refuse("may not run SQL, which reads other users' launch output".into());
        Err(error.hint("use a token with the role read"))
    }

    /// Clears the `output` of a grant unless this token may read it. Warm stock has no `owner`.
    pub(super) fn redact_output(&self, output: &mut Option<Name>, owner: Option<&Name>) {
        if !self.reads_all_output() && owner != Some(self.user()) {
            *output = None;
        }
    }

    pub(super) fn redact_grants(&self, rows: &mut [GrantRow]) {
        for row in rows {
            self.redact_output(&mut row.output, row.user.as_ref());
        }
    }

    /// A `launched` event does not name the grant's owner, so the owner's copy is redacted too.
    pub(super) fn redact_event(&self, event: &mut Event) {
        if let Event::Launched(launched) = event
            && !self.reads_all_output()
        {
            launched.output = Name::default();
        }
    }

    /// As [`Self::redact_event`], for a formatted event.
    pub(super) fn redact_line(&self, line: &mut Line) {
        if let Some(grant) = line.grant
            && line.kind == "launched"
            && !self.reads_all_output()
        {
            line.text = grant.to_string();
        }
    }
}
