//! Each event in one line of plain words.

use std::fmt::{self, Display, Formatter};

use super::{Ended, Ending, Event};
use crate::model::{DemandId, Name, named, phrase::some_of};

/// More entries than this are counted, not listed.
const LISTED: usize = 4;

impl Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Created(created) => write!(f, "{} store {}", created.mode, created.store),
            Self::Resumed(resumed) => write!(f, "the excerpt begins after {}", resumed.last_round),
            Self::Configured(configured) => {
                let changes = configured.changes.iter().map(|change| match &change.value {
                    None => format!("{} removed", change.key()),
                    Some(value) if change.section.holds_settings() => {
                        format!("{}={}", change.key(), value.to_string().trim_matches('"'))
                    }
                    Some(_) => change.key().to_string(),
                });
                write!(f, "revision {}: {}", configured.revision, listed(changes))
            }
            Self::HostMarked(marked) => {
                write!(f, "{} is {}", marked.host, marked.state)?;
                part(f, ": ", marked.reason.as_ref())
            }
            Self::Demanded(demand) => {
                let asks = demand.asks.iter().map(|ask| match ask.resources.is_empty() {
                    true => format!("{} {}", ask.count, ask.label),
                    false => format!("{} {} ({})", ask.count, ask.label, ask.resources),
                });
                write!(f, "{} asks for {}", demand.id, listed(asks))?;
                part(f, " as ", demand.gang.then_some("a gang"))?;
                part(f, ", user ", named(&demand.user))?;
                part(f, ", group ", named(&demand.group))?;
                part(f, ", priority ", Some(demand.priority).filter(|priority| *priority != 0))?;
                part(f, ", limit ", demand.limit)
            }
            Self::Rejected(rejected) => write!(f, "{}: {}", rejected.demand, rejected.refusal),
            Self::Cancelled(cancelled) => {
                write!(f, "{}", cancelled.demand)?;
                part(f, ": ", cancelled.lapsed.then_some("its lease ran out"))
            }
            Self::Round(round) => write!(f, "{}", round.round),
            Self::Granted(granted) => {
                write!(f, "{} {} on {}", granted.grant, granted.label, granted.host)?;
                part(f, " ", granted.demand.is_none().then_some("as warm stock"))?;
                part(f, " for ", granted.demand)?;
                part(f, " after ", granted.wait_s.filter(|wait| wait.millis() > 0))
            }
            Self::Claimed(claimed) => {
                write!(f, "{} {} by {}", claimed.grant, claimed.label, claimed.demand)?;
                part(f, " after ", Some(claimed.wait_s).filter(|wait| wait.millis() > 0))
            }
            Self::Launched(launched) => {
                write!(f, "{}", launched.grant)?;
                part(f, ": ", named(&launched.output))
            }
            Self::Held(held) => {
                write!(f, "{}", held.grant)?;
                part(f, " until ", held.until)?;
                part(f, ": ", held.reason.as_ref())
            }
            Self::Unheld(unheld) => write!(f, "{}", unheld.grant),
            Self::Ending(Ending { grant, outcome, reason, for_demand, until, .. }) => {
                write!(f, "{grant} {outcome}")?;
                part(f, ", with grace until ", *until)?;
                why_ended(f, *for_demand, reason.as_ref())
            }
            Self::Ended(Ended { grant, outcome, reason, for_demand, .. }) => {
                write!(f, "{grant} {outcome}")?;
                why_ended(f, *for_demand, reason.as_ref())
            }
            Self::Waiting(waiting) => {
                write!(f, "{}", waiting.label)?;
                part(f, " in ", named(&waiting.group))?;
                match waiting.cause {
                    Some(cause) => write!(f, " waits: {cause}"),
                    None => write!(f, " waits no longer"),
                }
            }
            Self::Reserved(reserved) => {
                match reserved.hosts.is_empty() {
                    true => write!(f, "room under its quota for {}", reserved.demand)?,
                    false => {
                        write!(f, "{} for {}", listed(reserved.hosts.keys()), reserved.demand)?
                    }
                }
                match reserved.start_by {
                    Some(start) => write!(f, ", to start by {start}"),
                    None => part(f, ", estimated to start at ", reserved.estimated_start),
                }
            }
            Self::Unreserved(unreserved) => {
                write!(f, "{}: {}", unreserved.demand, unreserved.outcome)
            }
            Self::Entitled(entitled) => {
                let groups = entitled.groups.iter().map(|entitlement| {
                    let group = named(&entitlement.group).map_or("the root", Name::as_str);
                    format!("{group} {}", entitlement.entitled)
                });
                f.write_str(&listed(groups))
            }
        }
    }
}

fn why_ended(
    f: &mut Formatter<'_>,
    for_demand: Option<DemandId>,
    reason: Option<&Name>,
) -> fmt::Result {
    part(f, " for ", for_demand)?;
    part(f, ": ", reason)
}

fn part(f: &mut Formatter<'_>, lead: &str, value: Option<impl Display>) -> fmt::Result {
    value.map_or(Ok(()), |value| write!(f, "{lead}{value}"))
}

fn listed(items: impl ExactSizeIterator<Item = impl Display>) -> String {
    some_of(items, LISTED)
}
