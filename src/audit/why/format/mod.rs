//! Formats a diagnosis: the verdict, the findings behind it, and what to run next.

mod capacity;
pub(super) mod faults;
mod findings;
pub(super) mod next;
mod preemption;
pub(crate) mod words;

use self::words::{asker, count, list, meaning, time, times};
use super::{Diagnosis, Onset, Outlook, Revision, Scene, Share, WaitStats, Window};
use crate::{
    event::Mode,
    model::{Cause, Order, Span, Timestamp},
};

pub(super) fn format_diagnosis(diagnosis: &mut Diagnosis, window: Window) {
    diagnosis.causes.iter_mut().for_each(|share| share.meaning = describe_share(share));
    diagnosis.verdict = build_verdict(diagnosis);
    diagnosis.findings = findings::list_findings(diagnosis);
    diagnosis.next = next::list_next_steps(diagnosis, window);
}

fn describe_share(Share { cause, obstacle, .. }: &Share) -> String {
    match &obstacle.rule {
        Some(rule) => format!("{} ({rule})", meaning(*cause)),
        None => meaning(*cause).to_owned(),
    }
}

fn build_verdict(it: &Diagnosis) -> Vec<String> {
    let subject = &it.subject;
    let (Some(cause), Some(scene)) = (it.cause, &it.scene) else {
        return vec![match &it.refusal {
            Some(refusal) if subject.demand.is_some() => {
                format!("{subject:#} was rejected: {refusal}.")
            }
            Some(refusal) => {
                format!(
                    "{subject:#} never waited, but had {} rejected: {refusal}.",
                    count(it.rejected, "demand")
                )
            }
            None if !it.waiting.is_empty() => {
                format!("{subject:#} waits because no round has run since it asked.")
            }
            None if it.granted > 0 => {
                format!("{subject:#} did not wait: it got {} at once.", count(it.granted, "grant"))
            }
            None => format!(
                "{subject:#} did not wait, and got no grant between {} and {}.",
                time(it.since),
                time(it.until)
            ),
        }];
    };
    let ongoing = it.longest_wait.as_ref().map_or(!it.waiting.is_empty(), |wait| wait.ongoing);
    let waited = match (it.longest_wait_s, ongoing) {
        (Span::ZERO, _) if !it.waiting.is_empty() => "waits".to_owned(),
        (Span::ZERO, _) => "waited briefly".to_owned(),
        (wait, true) => format!("has waited {wait}, and still does,"),
        (wait, false) if subject.demand.is_some() => format!("waited {wait}"),
        (wait, false) => format!("waited up to {wait}"),
    };
    let mainly = if it.causes.len() > 1 { " mainly" } else { "" };
    let lead = format!("{subject:#} {waited}{mainly} because {} ({cause}).", meaning(cause));
    let passes = describe_passes(it)
        .filter(|_| super::is_passed_over(cause) && scene.obstacle.demand.is_none());
    let sentences = [
        Some(lead),
        passes,
        describe_obstacle(it, cause, scene),
        scene.blocked_by_stall.then(|| faults::describe_stalls(scene)).flatten(),
        (cause == Cause::Capacity && !scene.blocked_by_stall)
            .then(|| capacity::describe_main_holder(it, scene))
            .flatten(),
        is_preemption_in_verdict(it).then(|| preemption::describe_preemption(it)).flatten(),
        it.onset.as_ref().map(|it| format!("{}{}", describe_onset(it), describe_stats_change(it))),
        it.demand.as_ref().and_then(|outlook| describe_outlook(it, outlook)),
    ];
    sentences.into_iter().flatten().collect()
}

/// Whether preemption was on for at least half of the wait. If not, its barriers are only a finding.
fn is_preemption_in_verdict(it: &Diagnosis) -> bool {
    it.preemption.as_ref().is_some_and(|analysis| analysis.waited_s * 2 >= it.waited_s)
}

/// Formats a reservation's guaranteed start or else its estimated one, as a clause with a leading comma.
fn format_reserved_start(start_by: Option<Timestamp>, estimate: Option<Timestamp>) -> String {
    match (start_by, estimate) {
        (Some(start), _) => format!(", to start by {}", time(start)),
        (None, Some(start)) => format!(", for a start then estimated at {}", time(start)),
        (None, None) => String::new(),
    }
}

/// Describes how often capacity was freed, and who got it.
fn describe_passes(it: &Diagnosis) -> Option<String> {
    let mut rivals = it.rivals.iter().take(3).map(|rival| {
        format!(
            "{} got {}",
            asker(&rival.label, &rival.group, &rival.user),
            indicatif::HumanCount(rival.grants)
        )
    });
    let first = rivals.next()?;
    let others = it.passed_over - it.rivals.iter().take(3).map(|rival| rival.grants).sum::<u64>();
    let own = match it.granted_in_contest {
        0 => "it got none".to_owned(),
        own => format!("it got {}", indicatif::HumanCount(own)),
    };
    let others = (others > 0).then(|| format!("others got {}", indicatif::HumanCount(others)));
    let takers = list([first].into_iter().chain(rivals).chain(others).chain([own]), usize::MAX);
    let running = match it.passed_over_running {
        running if running > 1 && running < it.passed_over => {
            format!(" It was passed over {} running.", times(running))
        }
        _ => String::new(),
    };
    let chances = times(it.passed_over + it.granted_in_contest);
    Some(format!("Room that it could have used came free {chances}: {takers}.{running}"))
}

/// Describes what blocked the subject.
fn describe_obstacle(it: &Diagnosis, cause: Cause, scene: &Scene) -> Option<String> {
    let Scene { obstacle, rule_detail, .. } = scene;
    let host = obstacle.host.as_deref().unwrap_or("a host");
    let setting = obstacle.rule.as_ref().map(|rule| match rule_detail {
        Some(value) => format!("{rule} ({value})"),
        None => rule.to_string(),
    });
    Some(match (cause, setting) {
        (Cause::Turn, _) if it.mode == Mode::Observed => return None,
        (Cause::Turn, Some(setting)) if setting.starts_with("policy.round-robin-rate") => format!(
            "The setting {setting} is to blame: it lets one group take its whole entitlement in one pass, before the next has a turn."
        ),
        (Cause::Turn, _) => describe_order(it, scene),
        (Cause::Priority, Some(setting)) => {
            format!("The setting {setting} puts another group first.")
        }
        (Cause::Priority, None) if scene.demand.is_none() => {
            "It waits to be kept warm, and demands come before warm stock.".into()
        }
        (Cause::Priority, None) => {
            "A higher priority goes first, however long a lower one has waited.".into()
        }
        (Cause::Quota, Some(setting)) => {
            let user = obstacle.user.as_ref().map_or_default(|user| format!(", for user {user}"));
            let group_use =
                capacity::describe_group_use(it, scene).map_or_default(|text| format!(" {text}"));
            format!("The limit is the setting {setting}{user}.{group_use}")
        }
        (Cause::Quota, None) => capacity::describe_group_use(it, scene)?,
        (Cause::Reserved, _) => capacity::describe_reservation(it, scene),
        (Cause::Held, _) => capacity::describe_holds(it, scene)?,
        (Cause::Constraint, _) => {
            let says = rule_detail.as_ref().map(|says| format!(": {says}")).unwrap_or_default();
            format!("{host} had room, but the rule `{}` refused it{says}.", obstacle.rule.as_ref()?)
        }
        (Cause::HostDown, _) => capacity::describe_outages(it, scene)?,
        (Cause::NoHost, _) => format!("The reason: {}.", scene.refusal.as_ref()?),
        (Cause::LaunchFailed, _) => match faults::describe_launch_failure(it) {
            Some(last) => format!("A launch for it failed {}. {last}", times(it.failed_launches)),
            None => format!("A launch for it failed on {host}, before the window began."),
        },
        (Cause::Preempted, _) => preemption::describe_preemptors(it)?,
        (Cause::Launching, _) => {
            "It had its room at once or in turn; the time went in the driver.".into()
        }
        (Cause::Outside, _) => {
            let reason = match &it.foreign_reason {
                Some(reason) => format!("The reason given for most of its waiting is {reason}."),
                None => "The history does not say why; look for a limit, a reservation or hosts out of service.".into(),
            };
            format!("{} {reason}", capacity::describe_free_capacity(it, scene))
        }
        (Cause::Capacity, _) => capacity::describe_shortage(it, scene),
    })
}

fn describe_order(it: &Diagnosis, scene: &Scene) -> String {
    let rival = it.rivals.first();
    let same_queue =
        rival.is_some_and(|rival| rival.label == scene.label && rival.group == scene.group);
    let other_group =
        rival.is_some_and(|rival| rival.group != scene.group) && scene.standing.is_some();
    let how = match scene.order {
        Order::FairShare if other_group => "ranks groups by recent use against their share",
        _ if other_group => {
            return "Groups take turns by how far each is from its entitlement.".into();
        }
        Order::Fair | Order::FairShare if same_queue => {
            "lets the users of a queue take turns, and serves each one's demands by arrival"
        }
        _ if same_queue => "serves a queue by arrival",
        Order::Proportional => {
            "rounds each label's part and remembers nothing, so one can always win"
        }
        Order::Fair | Order::FairShare => "gives labels turns by their weights",
        Order::Fifo => "serves whatever arrived first, of any label",
        Order::Lottery => "draws lots, weighted by how much each label waits for",
        Order::RoundRobin => "gives each label in turn all that it waits for",
    };
    format!("policy.order={} {how}.", scene.order)
}

pub(in crate::audit) fn describe_onset(Onset { revision, edit, .. }: &Onset) -> String {
    let Revision { revision: number, actor, at, round, .. } = revision;
    format!(
        "It began after config revision {number}, by {actor} at {} ({round}): {edit}.",
        time(*at)
    )
}

/// The result starts with a space.
fn describe_stats_change(Onset { before, after, .. }: &Onset) -> String {
    let describe_stats = |it: &WaitStats| match (after.passed_over, it.waited_s) {
        (0, Span::ZERO) => format!("got {} with no wait", count(it.granted, "grant")),
        (0, waited) => format!("got {} and waited {waited}", count(it.granted, "grant")),
        _ => format!(
            "got {} and was passed over {}",
            count(it.granted, "grant"),
            times(it.passed_over)
        ),
    };
    match before.granted + before.passed_over {
        0 => String::new(),
        _ => format!(
            " Before that it {}; after, it {}.",
            describe_stats(before),
            describe_stats(after)
        ),
    }
}

/// Describes a waiting demand's queue position and estimated start.
fn describe_outlook(it: &Diagnosis, outlook: &Outlook) -> Option<String> {
    if outlook.cancelled {
        return Some(format!("It was cancelled at {}.", time(it.until)));
    }
    let position =
        format!("It is number {} of {} in its queue", outlook.place?, outlook.queue_length);
    let mut reserved = match (outlook.start_by, outlook.reservation_estimated_start) {
        (None, Some(start)) if start < it.until => {
            format!(", past the start then estimated ({})", time(start))
        }
        (start_by, estimate) => format_reserved_start(start_by, estimate),
    };
    if !outlook.reserved.is_empty() {
        reserved =
            format!(", with room reserved on {}{reserved}", list(outlook.reserved.iter(), 3));
    } else if !reserved.is_empty() {
        reserved = format!(", with headroom reserved under its limit{reserved}");
    }
    let start = match (outlook.estimated_start, outlook.not_before) {
        // The simulator assumes that every delete succeeds and every holder returns its grant.
        _ if it.scene.as_ref().is_some_and(|scene| scene.blocked_by_stall && scene.current) => {
            String::new()
        }
        (Some(start), _) if start == it.until => " It would start in the next round.".into(),
        (Some(start), _) => format!(
            " If nothing else arrives, it should start in about {}, at {}.",
            start - it.until,
            time(start)
        ),
        (None, Some(end)) => format!(" It should not start before {}.", time(end)),
        _ if it.mode == Mode::Observed => String::new(),
        _ => {
            " No start can be estimated: no limit or past grant says when its room will come free."
                .into()
        }
    };
    Some(format!("{position}{reserved}.{start}"))
}
