//! `fairlog demand`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Exit, live, placement,
    session::{Session, WriteFlags},
    words::counted,
};
use crate::{
    Error, Result,
    api::Action,
    import::{history, text},
    model::{Ask, Demand, Name, Span, parse_quantity, placement::Needs},
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  fairlog demand f20
  fairlog demand big -n 4 --gang --limit 2h --group physics
  fairlog demand f20 --wait --timeout 10m -o json
  fairlog demand --file workload.csv

A demand that waits is recorded and exits 0. One that is rejected exits 1, as does a repeated
--key whose demand has ended.")]
pub(super) struct Args {
    /// The kind of unit
    #[arg(required_unless_present = "file")]
    label: Option<Name>,
    /// Ask for every row of a workload file at once, with one round after them
    #[arg(long, value_name = "WORKLOAD", conflicts_with_all = ["label", "count", "with", "resource", "priority", "limit", "gang", "together"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    wants: Wants,
    /// Make a retry safe: the same user, key and demand shows the first demand's status
    #[arg(long)]
    key: Option<Name>,
    /// Answer only once it is served, and launched where there is a driver
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
    /// With --wait: withdraw the demand and exit 1 if it is not served by then
    #[arg(long, requires = "wait", value_name = "TIME")]
    timeout: Option<Span>,
    #[command(flatten)]
    write: WriteFlags,
}

/// The flags that describe a demand, apart from its label.
#[derive(Debug, clap::Args)]
pub(super) struct Wants {
    /// How many units
    #[arg(short = 'n', long, default_value_t = 1)]
    count: u32,
    /// Units of another label, in the same demand
    #[arg(long, value_name = "LABEL[=N]", value_parser = counted)]
    with: Vec<(Name, u32)>,
    /// The group that it counts against
    #[arg(long)]
    group: Option<Name>,
    /// Whom it is for [default: your login]
    #[arg(long)]
    user: Option<Name>,
    /// Within its group, higher goes first
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// An amount that replaces the label's, such as cpu=8 or memory=32Gi
    #[arg(long, value_name = "K=V")]
    resource: Vec<String>,
    /// The longest that it will keep a grant, such as 90m. It expires then, and may backfill
    #[arg(long, value_name = "TIME")]
    limit: Option<Span>,
    /// Take all units at once or none
    #[arg(long)]
    gang: bool,
    /// As --gang, on one host, or on hosts that share an attribute such as zone
    #[arg(long, value_name = "host|ATTRIBUTE")]
    together: Option<Name>,
    /// Wait even if no known host could ever serve it
    #[arg(long)]
    queue_anyway: bool,
    #[command(flatten)]
    needs: placement::NeedsFlags,
}

impl Wants {
    pub fn demand(&self, label: Name, session: &Session) -> Result<Demand> {
        let resources = self.resource.iter().map(|pair| {
            let (resource, amount) = pair.split_once('=').ok_or_else(|| {
                Error::bad_input(format!("`{pair}` is not a resource and an amount"))
                    .hint("write it as --resource cpu=8")
            })?;
            Ok((resource.trim().into(), parse_quantity(resource.trim(), amount)?))
        });
        let first = Ask { label, count: self.count, resources: resources.collect::<Result<_>>()? };
        let others = self.with.iter().map(|(label, count)| Ask {
            label: label.clone(),
            count: *count,
            resources: Default::default(),
        });
        let demand = Demand {
            asks: std::iter::once(first).chain(others).collect(),
            priority: self.priority,
            limit: self.limit,
            gang: self.gang || self.together.is_some(),
            together: self.together.clone().map(Box::new),
            ..Demand::default()
        };
        Ok(self.completed(demand, self.needs.needs()?.map(Arc::new), session))
    }

    /// Fills in from the flags what a demand leaves open.
    fn completed(
        &self,
        mut demand: Demand,
        needs: Option<Arc<Needs>>,
        session: &Session,
    ) -> Demand {
        if demand.group.is_empty() {
            demand.group = self.group.clone().unwrap_or_default();
        }
        if demand.user.is_empty() {
            // A server knows who asks from the token.
            let login = (!session.remote.is_set()).then(|| session.actor.clone());
            demand.user = self.user.clone().or(login).unwrap_or_default();
        }
        demand.queue_anyway |= self.queue_anyway;
        Demand { needs: demand.needs.or(needs), ..demand }
    }
}

impl Args {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        let demands = match (&self.file, self.label.clone()) {
            (Some(file), _) => self.read(file, session)?,
            (None, label) => vec![Demand {
                key: self.key.map(Box::new),
                ..self.wants.demand(label.unwrap_or_default(), session)?
            }],
        };
        let previewed =
            demands.first().filter(|_| self.write.dry_run && demands.len() == 1).cloned();
        let mut receipt = session.write(Action::Demand(demands), self.write)?;
        if receipt.demands.iter().any(|demand| demand.repeated) {
            session.note("note: this key was used before, so this is the status of that demand");
        }
        if self.wait {
            live::wait_for(session, &mut receipt.demands, self.timeout)?;
        }
        match previewed {
            Some(demand) => placement::preview(session, &receipt, demand)?,
            None => session.show(&receipt)?,
        }
        Ok(Exit::negative_if(receipt.demands.iter().any(|demand| !demand.is_active())))
    }

    fn read(&self, file: &Path, session: &Session) -> Result<Vec<Demand>> {
        history::check_length(file)?;
        let history::History { jobs, summary, .. } =
            history::read_workload(&text::name(file), text::open(file)?)?;
        summary.notes.iter().for_each(|note| session.note(format_args!("note: {note}")));
        if jobs.iter().any(|job| job.duration.is_some() || job.at != jobs[0].at) {
            session.note("note: every row is asked for now and kept until released; `at` and `duration` are for `fairlog simulate`");
        }
        let needs = self.wants.needs.needs()?.map(Arc::new);
        let demands = jobs.into_iter().zip(1..).map(|(job, row): (_, u64)| {
            let key = self.key.as_ref().map(|key| Box::new(format!("{key}/{row}").into()));
            let demand = self.wants.completed(job.demand, needs.clone(), session);
            Demand { key: key.or(demand.key), ..demand }
        });
        Ok(demands.collect())
    }
}
