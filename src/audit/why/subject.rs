//! Whose waiting a question is about.

use std::{fmt, time::Duration};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Window;
use crate::{
    Error, Result,
    audit::{
        At, Moment,
        lookup::{config_at, mode_of},
    },
    engine::{Clock, state_at},
    event::{Claimed, Event, Granted, Mode},
    model::{Ask, Demand, DemandId, GrantId, GrantState, Name, Resources, check_name},
    state::State,
    store::Store,
};

/// The longest that looking for a name in the log may take.
const SEARCH_LIMIT: Duration = Duration::from_secs(60);

/// The waiting that meets every condition given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Subject {
    /// Only for this label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<Name>,
    /// Only in this group and those under it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// Only by this user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
    /// Only for units that take some of this resource. `gpu` takes in `gpu:a100`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<Name>,
    /// Only by this demand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub demand: Option<DemandId>,
}

impl Subject {
    /// Narrows it by a name that may be a label, a group, a demand, a user, or the id that an
    /// imported history gave a job. They are tried in that order.
    pub fn named(mut self, name: &str, store: &mut Store, window: Window) -> Result<Self> {
        check_name("label, group or demand", name)?;
        let (config, number) = (config_at(store, window.to.seq)?, name.parse::<DemandId>().ok());
        let arrival = number.and_then(|id| store.records_of_demand(id).next()).transpose()?;
        let known_number = number.filter(|_| arrival.is_some_and(|it| it.seq <= window.to.seq));
        let slot = if config.labels.contains_key(name) {
            &mut self.label
        } else if config.groups.keys().any(|group| is_within(group, name)) {
            &mut self.group
        } else if known_number.is_some() && (name.starts_with('d') || mode_of(store)? == Mode::Live)
        {
            return Ok(Self { demand: known_number, ..self });
        } else if config.revision > 1 && last_demand_with(store, Part::Label, name)?.is_some() {
            &mut self.label
        } else if last_demand_with(store, Part::Group, name)?.is_some() {
            &mut self.group
        } else if let Some(id) = last_demand_with(store, Part::Job, name)?.or(known_number) {
            return Ok(Self { demand: Some(id), ..self });
        } else if last_demand_with(store, Part::User, name)?.is_some() {
            &mut self.user
        } else if let Some(id) = number {
            return Err(no_demand(id));
        } else {
            return Err(Error::not_found(format!("there is no label, group or demand `{name}`"))
                .hint("`fairlog why` lists what has waited")
                .suggest(name, config.labels.keys().chain(config.groups.keys())));
        };
        match slot.replace(name.into()).filter(|other| other != name) {
            Some(other) => Err(Error::bad_input(format!("ask about {name} or {other}, not both"))),
            None => Ok(self),
        }
    }

    /// Refuses a name that the log has never heard of, which would otherwise seem never to wait.
    pub(in crate::audit) fn check_known(&self, store: &mut Store, state: &State) -> Result<()> {
        let config = &state.config;
        let sites = config.sites();
        let resources = sites.iter().flat_map(|site| site.room.iter().map(|(name, _)| name));
        let conditions = [
            ("label", Some(Part::Label), &self.label, config.labels.keys().collect_vec()),
            ("group", Some(Part::Group), &self.group, config.groups.keys().collect()),
            ("user", Some(Part::User), &self.user, Vec::new()),
            ("resource", None, &self.resource, resources.unique().collect()),
        ];
        for (noun, part, name, declared) in conditions {
            let Some(name) = name else { continue };
            check_name(noun, name)?;
            let is_declared =
                declared.iter().any(|known| is_within(known, name) || is_kind(known, name));
            let asked =
                part.filter(|_| !is_declared).map(|part| last_demand_with(store, part, name));
            if !is_declared && asked.transpose()?.flatten().is_none() {
                let error = Error::not_found(format!("there is no {noun} `{name}`"));
                return Err(error.suggest(name, declared));
            }
        }
        Ok(())
    }

    /// For a demand, the part of `window` in which it waited. For anything else, all of it.
    pub(super) fn lifetime(&self, store: &mut Store, mut window: Window) -> Result<Window> {
        let Some(id) = self.demand else { return Ok(window) };
        let mut records: Vec<_> = store.records_of_demand(id).try_collect()?;
        records.retain(|record| record.seq <= window.to.seq);
        let arrival = records.first().ok_or_else(|| no_demand(id))?;
        if arrival.seq > window.from.seq {
            window.from = Moment { seq: arrival.seq - 1, time: arrival.at };
        }
        let state = state_at(store, window.to.seq)?;
        let waits = state
            .demands
            .get(&id)
            .is_some_and(|live| live.units_waiting() > 0 || state.cause_of(live).is_some());
        if waits {
            return Ok(window);
        }
        let mut last = 0;
        for record in &records {
            let launch = match &record.event {
                Event::Granted(Granted { grant, state: GrantState::Building, .. })
                | Event::Claimed(Claimed { grant, .. }) => end_of_launch(store, *grant)?,
                _ => None,
            };
            last = last.max(record.seq).max(launch.unwrap_or(0));
        }
        let end = Moment::resolve(Some(At::Event(last.min(window.to.seq))), store, Clock::System)?;
        window.to = if end.seq > window.from.seq { end } else { window.from };
        Ok(window)
    }

    /// Whether it takes in all of a queue or none of it, so that the recorded causes are its own.
    pub(super) fn has_whole_queues(&self) -> bool {
        self.user.is_none() && self.resource.is_none() && self.demand.is_none()
    }

    pub(super) fn has_queue(&self, label: &Name, group: &str) -> bool {
        self.label.as_ref().is_none_or(|own| own == label)
            && self.group.as_ref().is_none_or(|own| is_within(group, own))
    }

    /// Whether it takes in a unit that is for `demand`, or else is warm stock.
    pub(super) fn has_unit(&self, label: &Name, demand: Option<&Demand>, size: &Resources) -> bool {
        self.has_queue(label, demand.map_or("", |demand| &demand.group))
            && self.has_asker(demand)
            && self.resource.as_ref().is_none_or(|own| {
                size.iter().any(|(name, amount)| amount > 0 && is_kind(name, own))
            })
    }

    pub(super) fn has_ask(&self, state: &State, demand: &Demand, ask: &Ask) -> bool {
        match self.resource {
            Some(_) => self.has_unit(&ask.label, Some(demand), &state.resources_of(ask)),
            None => self.has_queue(&ask.label, &demand.group) && self.has_asker(Some(demand)),
        }
    }

    /// Whether it takes in the unmet min-ready of `label`.
    pub(super) fn has_stock(&self, state: &State, label: &Name) -> bool {
        let label = state.config.labels.get(label).filter(|label| label.min_ready > 0);
        label.is_some_and(|label| self.has_unit(&label.name, None, &label.resources))
    }

    fn has_asker(&self, demand: Option<&Demand>) -> bool {
        self.user.as_ref().is_none_or(|own| demand.is_some_and(|demand| demand.user == *own))
            && self.demand.is_none_or(|own| demand.is_some_and(|demand| demand.id == own))
    }

    /// The words after `fairlog why` that name it.
    pub fn arguments(&self) -> Vec<String> {
        let bare = self.demand.map(|id| id.to_string());
        let flags = [
            ("label", &self.label),
            ("group", &self.group),
            ("user", &self.user),
            ("resource", &self.resource),
        ];
        let flags = flags.into_iter().filter_map(|(flag, name)| Some((flag, name.as_ref()?)));
        let words = flags.flat_map(|(flag, name)| match flag {
            _ if name.starts_with('-') => vec![format!("--{flag}={name}")],
            "label" if bare.is_none() => vec![name.to_string()],
            _ => vec![format!("--{flag}"), name.to_string()],
        });
        bare.iter().cloned().chain(words).collect()
    }
}

/// As the subject of a sentence: `f20`, `f20 in group a`, `user ann with gpu`. With `{:#}`,
/// as its first words.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(demand) = self.demand {
            return demand.fmt(f);
        }
        let parts = [
            (["", "", ""], &self.label),
            (["User ", "user ", " for "], &self.user),
            (["Group ", "group ", " in group "], &self.group),
            (["Work that needs ", "work that needs ", " with "], &self.resource),
        ];
        let parts = parts.iter().filter_map(|(leads, name)| Some((leads, name.as_ref()?)));
        parts.enumerate().try_for_each(|(place, (leads, name))| {
            let lead = leads[if place > 0 { 2 } else { usize::from(!f.alternate()) }];
            write!(f, "{lead}{name}")
        })
    }
}

/// Whether a demand that names `group` is in or under `ancestor`, by the spellings that the quota
/// tree accepts: with YuniKorn's `root.` in front, and in any case.
pub(crate) fn is_within(group: &str, ancestor: &str) -> bool {
    let is_under = |group: &str| {
        group.split_at_checked(ancestor.len()).is_some_and(|(head, rest)| {
            head.eq_ignore_ascii_case(ancestor) && (rest.is_empty() || rest.starts_with('.'))
        })
    };
    is_under(group) || group.strip_prefix("root.").is_some_and(is_under)
}

/// The event with which a grant stopped being built, if it ever was and has.
fn end_of_launch(store: &mut Store, grant: GrantId) -> Result<Option<u64>> {
    for record in store.records_of_grant(grant) {
        let record = record?;
        match record.event {
            Event::Granted(Granted { state: GrantState::Building, .. }) | Event::Claimed(_) => {}
            Event::Granted(_) => break,
            _ => return Ok(Some(record.seq)),
        }
    }
    Ok(None)
}

fn is_kind(resource: &str, kind: &str) -> bool {
    resource.strip_prefix(kind).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
}

fn no_demand(id: DemandId) -> Error {
    Error::not_found(format!("there is no demand {id}")).hint("`fairlog list demands` shows them")
}

#[derive(Clone, Copy)]
enum Part {
    Label,
    Group,
    User,
    Job,
}

/// For names that are in no config.
fn last_demand_with(store: &mut Store, part: Part, name: &str) -> Result<Option<DemandId>> {
    let literal = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let (text, json) = (literal(name), serde_json::Value::from(name).to_string());
    let (field, test) = match part {
        Part::Label => ("label", format!("body ->> '$.asks[0].label' = {text}")),
        Part::Group => ("group", format!("instr((body ->> 'group') || '.', {text} || '.') = 1")),
        Part::User => ("user", format!("body ->> 'user' = {text}")),
        Part::Job => ("id", format!("body ->> '$.foreign.id' = {text}")),
    };
    // Looking for the text first spares nearly every row the cost of parsing.
    let opening = literal(&format!("\"{field}\":{}", &json[..json.len() - 1]));
    let sql = format!(
        "SELECT subject FROM events WHERE kind = 'demanded' AND instr(body, {opening}) AND {test}
         ORDER BY subject DESC LIMIT 1"
    );
    let rows = store.query(&sql, None, SEARCH_LIMIT)?.rows;
    Ok(rows.first().and_then(|row| row[0].as_u64()).map(DemandId))
}
