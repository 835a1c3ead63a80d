//! Ceilings, limits on users and limits on running demands, from books that share no logic with
//! `decide`. A cap from refused surplus moves with how the pool is divided, so only replay checks it.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smol_str::StrExt;

use super::{Check, Verified, promises::Counts};
use crate::{
    event::{Event, Origin, Record},
    model::{
        Config, Demand, DemandId, Group, Name, UserLimit, UserLimits, config::Section,
        format_quantity,
    },
    state::{Grant, State},
};

/// Earlier rules did not count ending grants against ceilings.
const MIN_RULES_VERSION_WITH_ENDING: u32 = 4;

#[derive(Default)]
pub(super) struct Caps {
    /// Absent while the config has no cap.
    books: Option<Books>,
    /// That of the latest round.
    rules_version: u32,
}

struct Books {
    config: Arc<Config>,
    /// The declared groups by their names in lower case.
    lowered: FxHashMap<Name, Arc<Group>>,
    accounts: Vec<Account>,
    /// Their places, by setting and by whom it binds.
    places: FxHashMap<(String, String), usize>,
    /// The accounts that a user is charged to in a group.
    charged: FxHashMap<(Name, Name), Vec<usize>>,
}

/// One cap, and the use that it bounds.
struct Account {
    setting: String,
    whom: String,
    limit: UserLimit,
    used: Counts<Name>,
    ending: Counts<Name>,
    /// The grants of each demand that has any.
    running: FxHashMap<DemandId, i64>,
}

impl Caps {
    /// Counts out the grant that an event is about, before the event is folded into `state`.
    pub fn before(&mut self, state: &State, record: &Record) {
        if let Some((books, grant)) = self.books.as_mut().zip(grant_of(state, record)) {
            books.count(state, grant, -1, false, |_| {});
        }
    }

    /// Counts it in again afterwards, and checks what a decision gave out.
    pub fn after(&mut self, state: &State, record: &Record, found: &mut Verified) {
        if let Event::Round(round) = &record.event {
            self.rules_version = round.rules_version;
        } else if let Event::Configured(configured) = &record.event {
            let mut sections = configured.changes.iter().map(|change| change.section);
            if sections.any(|section| matches!(section, Section::Groups | Section::Policy)) {
                self.books = Books::open(state);
            }
        } else if let Some((books, grant)) = self.books.as_mut().zip(grant_of(state, record)) {
            // A cap that is lowered may leave more in use than it allows.
            let is_given = record.origin == Origin::Decision
                && matches!(record.event, Event::Granted(_) | Event::Claimed(_));
            let includes_ending = self.rules_version >= MIN_RULES_VERSION_WITH_ENDING;
            books.count(state, grant, 1, includes_ending, |excess| {
                if is_given {
                    found.add(Check::Cap, format!("event {}: {} {excess}", record.seq, grant.id));
                }
            });
        }
    }
}

fn grant_of<'a>(state: &'a State, record: &Record) -> Option<&'a Grant> {
    Some(state.grants.get(&record.event.grant()?)?)
}

impl Books {
    fn open(state: &State) -> Option<Self> {
        let (config, policy) = (&state.config, &state.config.policy);
        let is_capped = |group: &Arc<Group>| {
            !group.ceiling.is_empty()
                || group.max_running.is_some()
                || !group.user_limits.is_empty()
        };
        let groups = || config.groups.values();
        if policy.max_running.is_none() && policy.user_limits.is_empty() && !groups().any(is_capped)
        {
            return None;
        }
        let lowered = groups().map(|group| (group.name.to_lowercase_smolstr(), Arc::clone(group)));
        let (config, (accounts, places, charged)) = (Arc::clone(config), Default::default());
        let mut books = Self { config, lowered: lowered.collect(), accounts, places, charged };
        state.grants.values().for_each(|grant| books.count(state, grant, 1, false, |_| {}));
        Some(books)
    }

    /// Counts a grant in, with a `sign` of 1, or out, with -1. `over` hears of each cap that it passes.
    fn count(
        &mut self,
        state: &State,
        grant: &Grant,
        sign: i64,
        includes_ending: bool,
        mut over: impl FnMut(String),
    ) {
        let Some(demand) = state.demand_of(grant) else { return };
        let asker = (demand.group.clone(), demand.user.clone());
        if !self.charged.contains_key(&asker) {
            let places = self.accounts_of(demand);
            self.charged.insert(asker.clone(), places);
        }
        for place in &self.charged[&asker] {
            let Account { setting, whom, limit, used, ending, running } =
                &mut self.accounts[*place];
            for (resource, amount) in grant.resources.iter().filter(|(_, amount)| *amount > 0) {
                let delta = i128::from(amount * sign);
                let ending_delta = if grant.counts_as_use() { 0 } else { delta };
                let ending = ending.add(resource, ending_delta);
                let used = used.add(resource, delta) - if includes_ending { 0 } else { ending };
                if let Some(most) = limit.ceiling.get(resource).filter(|most| used > (*most).into())
                {
                    let [used, most] = [used, most.into()].map(|it| format_quantity(resource, it));
                    over(format!("takes {whom} to {used} {resource}, and {setting} allows {most}"));
                }
            }
            if !grant.counts_as_use() {
                continue;
            }
            let grants = running.entry(demand.id).or_default();
            *grants += sign;
            match (*grants, limit.max_running) {
                (0, _) => _ = running.remove(&demand.id),
                (1, Some(most)) if running.len() > most as usize => {
                    let count = running.len();
                    over(format!(
                        "gives {whom} {count} running demands, and {setting} allows {most}"
                    ));
                }
                _ => {}
            }
        }
    }

    /// The places of the accounts that bind a demand.
    fn accounts_of(&mut self, demand: &Demand) -> Vec<usize> {
        let config = Arc::clone(&self.config);
        let mut caps = Vec::new();
        let mut add = |setting: String, whom: String, own: UserLimit, users: &UserLimits| {
            let user = demand.user.as_str();
            let is_team = |entry: &&Name| entry.starts_with('@');
            let named = users.keys().find(|entry| *entry == user && !is_team(entry));
            let team = || users.keys().filter(is_team).find(|it| config.policy.covers(it, user));
            if let Some(entry) = named.or_else(team).or(users.keys().find(|entry| *entry == "*")) {
                let whom = if entry == "*" { user } else { entry };
                let setting = format!("{setting}.user-limits[{entry}]");
                caps.push((setting, whom.to_owned(), users[entry].clone()));
            }
            caps.extend((own != UserLimit::default()).then_some((setting, whom, own)));
        };
        let declared = self.scheduled_as(&demand.group);
        let path = declared.iter().flat_map(|group| lineage(&group.name));
        for group in path.filter_map(|name| config.groups.get(name)) {
            let own = UserLimit { ceiling: group.ceiling.clone(), max_running: group.max_running };
            add(format!("groups[{}]", group.name), group.name.to_string(), own, &group.user_limits);
        }
        let all = UserLimit { max_running: config.policy.max_running, ..UserLimit::default() };
        add("policy".into(), "the pool".into(), all, &config.policy.user_limits);

        let place = |(setting, whom, limit): (String, String, UserLimit)| {
            *self.places.entry((setting.clone(), whom.clone())).or_insert_with(|| {
                let (used, ending, running) = Default::default();
                self.accounts.push(Account { setting, whom, limit, used, ending, running });
                self.accounts.len() - 1
            })
        };
        caps.into_iter().map(place).collect()
    }

    /// The nearest declared group, by its exact name or else in any case and without `root.`.
    fn scheduled_as(&self, name: &str) -> Option<Arc<Group>> {
        let groups = &self.config.groups;
        let root_is_declared = || groups.keys().any(|it| lineage(it).last() == Some("root"));
        let name = name.strip_prefix("root.").filter(|_| !root_is_declared()).unwrap_or(name);
        let declared = |name: &str| {
            let lower = name.to_lowercase_smolstr();
            groups.get(name).or(groups.get(&lower)).or(self.lowered.get(&lower))
        };
        lineage(name).find_map(declared).cloned()
    }
}

/// `a.b.c`, `a.b`, `a`.
fn lineage(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| Some(name.rsplit_once('.')?.0))
}
