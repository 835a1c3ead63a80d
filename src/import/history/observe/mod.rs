//! Jobs as the events of an observed log, and such a log as jobs again.

mod fit;
mod merge;
mod waits;

use uuid::Uuid;

pub use self::merge::{Earlier, Merged};
use super::{
    Job,
    job::{Step, timeline},
};
use crate::{
    Result,
    event::{Cancelled, Configured, Created, Ended, Event, Granted, Mode, Round},
    model::{DemandId, GrantId, GrantState, Name, RoundId, Timestamp, config::Plan},
};

/// The host of a grant whose history names none. No config has it.
const UNKNOWN_HOST: Name = Name::new_static("unknown");

/// Gives `emit` the whole log of `jobs`, which are in order of arrival, under the config of `plan`.
///
/// Every instant at which a job started is a round, though one that no rules of fairlog decided.
pub fn observe(
    store: Uuid,
    plan: Plan,
    jobs: &[Job],
    mut emit: impl FnMut(Timestamp, Event) -> Result<()>,
) -> Result<()> {
    let timeline = timeline(jobs);
    let began = timeline.first().map_or(Timestamp::EPOCH, |moment| moment.at);
    emit(began, Created { store, mode: Mode::Observed }.into())?;
    emit(began, Configured { revision: 1, changes: plan.changes }.into())?;
    let mut causes = waits::causes(jobs, &timeline, &plan.config).peekable();
    let mut grants = vec![GrantId::default(); jobs.len()];
    let (mut round, mut round_at, mut last_grant) = (RoundId::default(), None, GrantId::default());
    for moment in &timeline {
        while let Some((at, waiting)) = causes.next_if(|(at, _)| *at < moment.at) {
            emit(at, waiting.into())?;
        }
        let (index, demand) = (moment.job as usize, DemandId(u64::from(moment.job) + 1));
        let job = &jobs[index];
        let event = match (moment.step, &job.observed.run) {
            (Step::Arrive, _) => crate::model::Demand { id: demand, ..job.demand.clone() }.into(),
            (_, None) => Cancelled { demand, lapsed: false }.into(),
            (Step::Start, Some(run)) => {
                if round_at.replace(moment.at) != Some(moment.at) {
                    round = round.next();
                    emit(moment.at, Round { round, seed: 0, rules_version: 0 }.into())?;
                }
                last_grant = last_grant.next();
                grants[index] = last_grant;
                Event::from(Granted {
                    grant: last_grant,
                    round,
                    demand: Some(demand),
                    ask: 0,
                    label: job.label().clone(),
                    group: job.demand.group.clone(),
                    user: job.demand.user.clone(),
                    host: run.hosts.first().cloned().unwrap_or(UNKNOWN_HOST),
                    other_hosts: run.hosts.iter().skip(1).cloned().collect(),
                    resources: run.resources.clone(),
                    assignment: None,
                    state: GrantState::InUse,
                    wait_s: run.wait_known.then(|| run.start - job.submitted_at()),
                    choice: None,
                    remainder: Default::default(),
                })
            }
            (Step::End | Step::EndAtOnce, Some(run)) => Event::from(Ended {
                grant: grants[index],
                outcome: run.outcome,
                reason: run.reason.clone(),
                for_demand: None,
                requeue: false,
            }),
        };
        emit(moment.at, event)?;
    }
    causes.try_for_each(|(at, waiting)| emit(at, waiting.into()))
}
