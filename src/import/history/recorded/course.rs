//! When a job arrived, started and ended, from columns that may be missing or disagree.

use super::{Field, Format, Purpose, Reader, Row, Unused, cell};
use crate::{
    Result,
    model::{Name, Outcome, Span, Timestamp},
};

/// The times of one job, in order.
#[derive(Clone)]
pub struct Course {
    pub submitted_at: Timestamp,
    /// When it became eligible. [`Timestamp::MAX`]: it has not yet.
    pub at: Timestamp,
    pub start: Option<Timestamp>,
    pub wait_known: bool,
    pub end: Option<Timestamp>,
    pub outcome: Outcome,
    pub reason: Option<Name>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Unstated,
    Held,
    Waiting,
    Running,
    Skipped,
    Cancelled,
    Over(Outcome),
}

/// The phase that a state names, and the state's first word if that says more than its outcome.
fn phase(format: Format, state: &str) -> (Phase, Option<Name>) {
    let word = match (format, cell::without_zero_fraction(state)) {
        (Format::Htcondor, "1") => "idle",
        (Format::Htcondor, "2" | "6" | "7") => "running",
        (Format::Htcondor, "3") => "removed",
        (Format::Htcondor, "4") => "completed",
        (Format::Htcondor, "5") => "held",
        _ => state.split([' ', '+']).next().unwrap_or_default(),
    };
    let word = smol_str::StrExt::to_ascii_lowercase_smolstr(word);
    let phase = match word.as_str() {
        "completed" | "success" | "succeeded" => return (Phase::Over(Outcome::Released), None),
        "failed" | "failure" => return (Phase::Over(Outcome::Failed), None),
        "preempted" => return (Phase::Over(Outcome::Preempted), None),
        "held" | "waiting" if format != Format::Table => Phase::Held,
        "pending" | "queued" | "waiting" | "requested" | "idle" | "created" => Phase::Waiting,
        "running" | "in_progress" | "suspended" | "completing" | "configuring" => Phase::Running,
        "skipped" | "manual" => Phase::Skipped,
        "cancelled" | "canceled" | "removed" | "aborted" | "revoked" => Phase::Cancelled,
        "timeout" | "timed_out" | "deadline" => Phase::Over(Outcome::Expired),
        "node_fail" | "boot_fail" | "out_of_memory" | "error" => Phase::Over(Outcome::Failed),
        "evicted" => Phase::Over(Outcome::Preempted),
        "requeued" | "resizing" => Phase::Over(Outcome::Released),
        _ => return (Phase::Unstated, None),
    };
    (phase, Some(word))
}

impl Reader {
    pub(super) fn course(&mut self, row: &Row, hosts: Option<&[Name]>) -> Result<Course, Unused> {
        let state = self.layout.read(Field::State, row, |text, _| Ok(text))?.unwrap_or_default();
        let (phase, reason) = phase(self.format, state);
        if phase == Phase::Skipped {
            return Err(Unused::Because("skipped, so it never asked for a host"));
        }
        let outcome = if let Phase::Over(outcome) = phase { outcome } else { Outcome::Released };
        let reason = reason.filter(|_| matches!(phase, Phase::Over(_) | Phase::Cancelled));
        let submit = self.time(Field::Submit, row, None)?;
        let (start, end) = self.start_and_end(row, phase, submit, hosts)?;
        if self.format == Format::Github && end.is_some() && end < submit {
            return Err(Unused::Because("a copy from an earlier attempt of its run"));
        }
        let submitted_at = match (submit, start) {
            (Some(submit), Some(start)) if start < submit => {
                self.adjusted.push("started before it was submitted: taken to have had no wait");
                start
            }
            (Some(time), _) | (None, Some(time)) => time,
            (None, None) if self.purpose == Purpose::Fill => Timestamp::EPOCH,
            (None, None) => {
                let end = end.ok_or(Unused::Because("it has no time at all"))?;
                self.adjusted.push("it never ran and has no submit time: taken to end as it came");
                end
            }
        };
        let first_end = start.unwrap_or(submitted_at);
        if end.is_some_and(|end| end < first_end) {
            self.adjusted.push("ended before it began: taken to have lasted no time");
        }
        let end = end.map(|end| end.max(first_end));
        let eligible = self.time(Field::Eligible, row, submit)?;
        let never = self.layout.has(Field::Eligible) && self.format == Format::Slurm;
        let never = start.is_none() && (never || phase == Phase::Held);
        let at = eligible.unwrap_or(if never { Timestamp::MAX } else { submitted_at });
        let at = at.clamp(submitted_at, start.or(end).unwrap_or(Timestamp::MAX));
        match (self.purpose, start, end) {
            (Purpose::Simulate, None, _) => {
                return Err(Unused::Because("it never ran, so its length is unknown"));
            }
            (Purpose::Simulate, _, None) => {
                self.adjusted.push("still running: taken to end with the history");
            }
            _ => {}
        }
        let wait_known = submit.is_some();
        Ok(Course { submitted_at, at, start, wait_known, end, outcome, reason })
    }

    fn start_and_end(
        &mut self,
        row: &Row,
        phase: Phase,
        submit: Option<Timestamp>,
        hosts: Option<&[Name]>,
    ) -> Result<(Option<Timestamp>, Option<Timestamp>)> {
        let is_live = matches!(phase, Phase::Held | Phase::Waiting | Phase::Running);
        let mut start = self.time(Field::Start, row, submit)?;
        let mut end = self.time(Field::End, row, start.or(submit))?;
        // A job that is not over has only a forecast end, or the time of its last change.
        end = end.filter(|_| !is_live || self.format == Format::Table);
        let duration = self.layout.read(Field::Duration, row, cell::span)?.filter(|_| !is_live);
        if !self.layout.has(Field::Start) {
            let wait = self.layout.read(Field::Wait, row, cell::span)?;
            start = match (submit.zip(wait), end.zip(duration)) {
                (Some((submit, wait)), _) => Some(submit + wait),
                (None, Some((end, duration))) => Some(end - duration),
                (None, None) if self.layout.has(Field::Wait) => None,
                (None, None) => submit.filter(|_| duration.is_some()),
            };
        }
        // Slurm and GitHub give a start to jobs that were cancelled while they waited.
        let had_no_host = match hosts {
            Some(hosts) => hosts.is_empty(),
            None if self.layout.has(Field::Host) && self.format != Format::Htcondor => {
                phase == Phase::Cancelled || self.format == Format::Github
            }
            None => self.format == Format::Slurm && phase == Phase::Cancelled && start == end,
        };
        if had_no_host || matches!(phase, Phase::Held | Phase::Waiting) {
            return Ok((None, end.or(start.filter(|_| !is_live))));
        }
        let Some(start) = start else { return Ok((None, end)) };
        let end = match (end, duration) {
            // HTCondor gives the first start and the time that all runs took together.
            (end, Some(duration)) if self.format == Format::Htcondor => {
                if end.is_some_and(|end| end - (start + duration) > Span::from_secs(60)) {
                    self.adjusted.push("it ran more than once: the runs are joined into one");
                }
                Some(start + duration)
            }
            (None, Some(duration)) => Some(start + duration),
            (None, None) if matches!(phase, Phase::Over(_) | Phase::Cancelled) => {
                self.adjusted.push("over, but with no end: taken to have lasted no time");
                Some(start)
            }
            (end, _) => end,
        };
        Ok((Some(start), end))
    }

    fn time(
        &mut self,
        field: Field,
        row: &Row,
        after: Option<Timestamp>,
    ) -> Result<Option<Timestamp>> {
        let after = after.unwrap_or(Timestamp::EPOCH);
        for column in self.layout.columns(field) {
            let time = column.read(row, |text, unit| match cell::is_unknown(text) {
                true => Ok(None),
                false => self.calendar.read(text, unit, after).map(Some),
            })?;
            // Among dates, zero stands for never.
            let is_dated = after > Timestamp::EPOCH + Span::from_secs(1 << 28);
            if let Some(time) = time.flatten().filter(|time| *time > Timestamp::EPOCH || !is_dated)
            {
                return Ok(Some(time));
            }
        }
        Ok(None)
    }

    pub(super) fn limit(&self, row: &Row) -> Result<Option<Span>> {
        let limit = self.layout.read(Field::Limit, row, |text, unit| {
            // Such as `UNLIMITED` and `Partition_Limit`.
            let is_word = text.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
            if is_word { Ok(Span::ZERO) } else { cell::span(text, unit) }
        })?;
        Ok(limit.filter(|limit| *limit > Span::ZERO))
    }
}
