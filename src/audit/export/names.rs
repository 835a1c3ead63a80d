//! Made-up names for people, groups and hosts. They sort as the real ones do, since names break ties.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use itertools::Itertools;
use serde_json::Value;
use smol_str::format_smolstr;

use super::addresses::AddressMap;
use crate::{
    Result,
    event::{Ended, Ending, Event, Held, Record},
    model::{
        Config, Demand, GrantId, GroupRule, Name,
        config::{Change, Section},
        placement::{Needs, short_name},
    },
    store::Store,
};

/// Stands for text that people wrote, which could say anything.
const WITHHELD: Name = Name::new_static("withheld");

/// Stands for a host that the log does not have.
const UNKNOWN: Name = Name::new_static("unknown");

/// Words that fairlog gives a meaning of its own.
const RESERVED: [&str; 6] = ["", "*", "root", "simulate", GroupRule::USER, GroupRule::GROUP];

/// The fields under which a condition or an attribute may spell out a name.
const MENTIONING: [&str; 6] = ["requires", "admits", "prefers", "rules", "attributes", "traits"];

/// The fields whose values are image ids.
const IMAGE_FIELDS: [&str; 2] = ["image", "unit.image"];

/// The most alphanumeric tokens in a name that is recognized inside a longer text.
const MAX_NAME_TOKENS: usize = 16;

/// Real names with what stands for each. While they are being learnt, each stands for itself.
#[derive(Default)]
pub(super) struct Names {
    /// Users, teams and the parts of groups' names together, as a rule can name a group after a user.
    words: BTreeMap<Name, Name>,
    users: BTreeSet<Name>,
    hosts: BTreeMap<Name, Name>,
    files: BTreeMap<Name, Name>,
    /// Affinity sets and guests, which share one namespace.
    tags: BTreeMap<Name, Name>,
    images: BTreeMap<Name, Name>,
    addresses: AddressMap,
    /// Labels and aggregates keep their names, so references to them must too.
    labels: BTreeSet<Name>,
    aggregates: BTreeSet<Name>,
    /// Every host that there ever was, to match patterns against.
    fleet: Config,
}

impl Names {
    /// Finds every name in a log up to event `last`.
    pub fn learn(store: &mut Store, last: u64) -> Result<Self> {
        let mut names = Self::default();
        for record in store.records(1..=last) {
            names.rename(&mut record?);
        }
        for (stem, known) in [
            ("name", &mut names.words),
            ("host", &mut names.hosts),
            ("file", &mut names.files),
            ("tag", &mut names.tags),
            ("image", &mut names.images),
        ] {
            let width = known.len().to_string().len();
            for (made_up, number) in known.values_mut().zip(1..) {
                *made_up = format_smolstr!("{stem}{number:0width$}");
            }
        }
        for user in &names.users {
            // This is how a rule spells a user in the name of a group.
            let in_group = Name::from(user.replace('.', "_"));
            if let Some(made_up) =
                names.words.get(user).filter(|_| !names.users.contains(&in_group)).cloned()
            {
                names.words.insert(in_group, made_up);
            }
        }
        for (host, made_up) in names.hosts.clone() {
            names.hosts.entry(short_name(&host).into()).or_insert(made_up);
            names.fleet.hosts.insert(host, Arc::default());
        }
        Ok(names)
    }

    /// Renames all that a request or an observation holds, and the host of any grant.
    pub fn rename(&mut self, record: &mut Record) {
        record.actor = self.user(&record.actor);
        let withhold = |text: &mut Option<Name>| *text = text.take().map(|_| WITHHELD);
        match &mut record.event {
            Event::Configured(configured) => {
                configured.changes.iter_mut().for_each(|change| self.change(change))
            }
            Event::HostMarked(marked) => {
                marked.host = self.host(&marked.host);
                withhold(&mut marked.reason);
            }
            Event::Demanded(demand) => self.demand(demand),
            Event::Granted(granted) => {
                (granted.group, granted.user) =
                    (self.group(&granted.group), self.user(&granted.user));
                for host in granted.other_hosts.iter_mut().chain([&mut granted.host]) {
                    *host = self.host(host);
                }
            }
            Event::Launched(launched) => launched.output = Name::default(),
            Event::Held(Held { reason, .. })
            | Event::Ending(Ending { reason, .. })
            | Event::Ended(Ended { reason, .. }) => withhold(reason),
            Event::Waiting(waiting) => {
                waiting.group = self.group(&waiting.group);
                if let Some(obstacle) = &mut waiting.obstacle {
                    obstacle.group = obstacle.group.as_ref().map(|group| self.group(group));
                    obstacle.user = obstacle.user.as_ref().map(|user| self.user(user));
                    obstacle.host = obstacle.host.as_ref().map(|host| self.known_host(host));
                }
            }
            // These hold no name, or are only ever decided.
            Event::Created(_)
            | Event::Resumed(_)
            | Event::Rejected(_)
            | Event::Cancelled(_)
            | Event::Round(_)
            | Event::Claimed(_)
            | Event::Unheld(_)
            | Event::Reserved(_)
            | Event::Unreserved(_)
            | Event::Entitled(_) => {}
        }
    }

    fn demand(&mut self, demand: &mut Demand) {
        (demand.group, demand.user, demand.key) =
            (self.group(&demand.group), self.user(&demand.user), None);
        if let Some(foreign) = &mut demand.foreign {
            foreign.id = demand.id.to_string().into();
            foreign.qos = foreign.qos.as_ref().map(|qos| self.word(qos));
            // A scheduler's reason is one word, and then perhaps a list of hosts.
            let code =
                |reason: &Name| reason.split(|c: char| !c.is_alphabetic()).next().map(Name::from);
            foreign.reason = foreign.reason.as_ref().and_then(code);
        }
        self.labels.extend(demand.asks.iter().map(|ask| ask.label.clone()));
        if let Some(needs) = &mut demand.needs {
            let mut value = serde_json::json!(needs);
            self.rename_mentions(&mut value, Scope::Other);
            self.rename_affinity(&mut value);
            // Only a full name selects a host here, so a short name must stay unknown.
            let hosts = needs.hosts.iter().map(|host| {
                if self.fleet.hosts.contains_key(host) { self.known_host(host) } else { UNKNOWN }
            });
            let hosts = hosts.collect();
            *needs = Arc::new(Needs {
                hosts,
                ..serde_json::from_value(value).expect("only text has changed")
            });
        }
    }

    fn change(&mut self, Change { section, name, value, source }: &mut Change) {
        if !source.is_empty() && !source.starts_with("--") && !source.starts_with("inferred ") {
            *source = made_up(&mut self.files, source);
        }
        match section {
            Section::Hosts => *name = self.host(name),
            Section::Groups => *name = self.group(name),
            Section::Labels => _ = self.labels.insert(name.clone()),
            Section::Aggregates => _ = self.aggregates.insert(name.clone()),
            _ => {}
        }
        let Some(value) = value else { return };
        let scope = if section.holds_settings() { Scope::Other.enter(name) } else { Scope::Other };
        self.rename_mentions(value, scope);
        match section {
            Section::Hosts => {
                value["name"] = name.as_str().into();
                self.rename_guests(value);
            }
            Section::Labels => self.rename_affinity(value),
            Section::Groups => {
                value["name"] = name.as_str().into();
                value
                    .as_object_mut()
                    .into_iter()
                    .flatten()
                    .for_each(|(field, value)| self.people(field, value));
            }
            Section::Aggregates => {
                let patterns =
                    value["hosts"].as_array().into_iter().flatten().filter_map(Value::as_str);
                let hosts =
                    patterns.flat_map(|pattern| self.fleet.hosts_matching(pattern)).unique();
                value["hosts"] = hosts.map(|host| self.known_host(host).to_string()).collect();
            }
            Section::Policy => self.people(name, value),
            Section::Filters | Section::Weighers | Section::Placement => {}
        }
    }

    /// Renames those in a setting, or a field of a group, that lists users.
    fn people(&mut self, field: &str, value: &mut Value) {
        match (field, value) {
            ("user-factors" | "user-limits" | "teams", Value::Object(by_user)) => {
                let renamed = std::mem::take(by_user).into_iter().map(|(user, mut value)| {
                    self.people("users", &mut value);
                    (self.user(&user).to_string(), value)
                });
                *by_user = renamed.collect();
            }
            ("submitters" | "users" | "except", Value::Array(users)) => {
                for user in users {
                    *user = self.user(user.as_str().unwrap_or_default()).as_str().into();
                }
            }
            ("group-rules", Value::Array(rules)) => {
                let fields = rules.iter_mut().filter_map(Value::as_object_mut).flatten();
                fields.for_each(|(field, value)| self.people(field, value));
            }
            ("to", Value::String(group)) => *group = self.group(group).to_string(),
            _ => {}
        }
    }

    /// Renames the tags and affinity rules of a label or of a demand's needs.
    fn rename_affinity(&mut self, needs: &mut Value) {
        for field in ["tags", "replaces"] {
            self.rename_tags(needs.get_mut(field));
        }
        for rule in needs.get_mut("affinity").and_then(Value::as_array_mut).into_iter().flatten() {
            for field in ["together", "apart"] {
                self.rename_tags(rule.get_mut(field));
            }
        }
    }

    fn rename_guests(&mut self, host: &mut Value) {
        let Some(Value::Object(guests)) = host.get_mut("guests") else { return };
        for (name, mut guest) in std::mem::take(guests) {
            self.rename_tags(guest.get_mut("tags"));
            guests.insert(self.rename_tag(&name), guest);
        }
    }

    fn rename_tags(&mut self, tags: Option<&mut Value>) {
        match tags {
            Some(Value::String(tag)) => *tag = self.rename_tag(tag),
            Some(Value::Array(tags)) => tags.iter_mut().for_each(|tag| self.rename_tags(Some(tag))),
            _ => {}
        }
    }

    fn rename_tag(&mut self, tag: &str) -> String {
        if self.labels.contains(tag) || tag.parse::<GrantId>().is_ok() {
            return tag.to_owned();
        }
        made_up(&mut self.tags, tag).into()
    }

    /// Renames the names, images and addresses in conditions and attributes. Equal texts stay equal.
    fn rename_mentions(&mut self, value: &mut Value, scope: Scope) {
        match value {
            Value::String(text) if scope != Scope::Other => {
                if scope == Scope::Image {
                    made_up(&mut self.images, text);
                }
                *text = self.rename_text(text);
            }
            Value::Array(values) => {
                values.iter_mut().for_each(|value| self.rename_mentions(value, scope))
            }
            Value::Object(fields) => {
                for (field, value) in fields {
                    // The operand `{from: FACT}` names a fact, and facts keep their names.
                    if field != "from" || !value.as_str().is_some_and(is_fact_path) {
                        self.rename_mentions(value, scope.enter(field));
                    }
                }
            }
            _ => {}
        }
    }

    fn rename_text(&self, text: &str) -> String {
        let known =
            [&self.hosts, &self.words, &self.images].into_iter().find_map(|it| it.get(text));
        let rename_group = || {
            let words: Option<Vec<_>> = text.split('.').map(|word| self.words.get(word)).collect();
            words.map(|words| words.iter().join("."))
        };
        let renamed = known.map(Name::to_string).or_else(|| self.addresses.map_text(text));
        renamed.or_else(rename_group).unwrap_or_else(|| self.rename_embedded(text))
    }

    /// Renames the users, hosts and addresses that are part of `text`, as in `ann@box.lab:22`.
    fn rename_embedded(&self, text: &str) -> String {
        if self.labels.contains(text) || self.aggregates.contains(text) {
            return text.to_owned();
        }
        let tokens = text.split(|c: char| !c.is_alphanumeric()).filter(|token| !token.is_empty());
        let spans = tokens.filter_map(|token| text.substr_range(token)).collect_vec();
        let (mut renamed, mut copied_until) = (String::new(), 0);
        for (index, first) in spans.iter().enumerate() {
            if first.start < copied_until {
                continue;
            }
            let longest = spans[index..].iter().take(MAX_NAME_TOKENS).rev().find_map(|last| {
                Some((last.end, self.find_pseudonym(&text[first.start..last.end])?))
            });
            if let Some((end, pseudonym)) = longest {
                renamed.extend([&text[copied_until..first.start], &pseudonym]);
                copied_until = end;
            }
        }
        renamed + &text[copied_until..]
    }

    fn find_pseudonym(&self, part: &str) -> Option<String> {
        if let Some(address) = self.addresses.map_text(part) {
            return Some(address);
        }
        // A numeric user id would also match the digits of a version.
        if !part.contains(char::is_alphabetic) {
            return None;
        }
        let known = if self.users.contains(part) { &self.words } else { &self.hosts };
        known.get(part).map(Name::to_string)
    }

    fn word(&mut self, word: &str) -> Name {
        if RESERVED.contains(&word) { word.into() } else { made_up(&mut self.words, word) }
    }

    fn user(&mut self, user: &str) -> Name {
        if let Some(team) = user.strip_prefix('@') {
            return format_smolstr!("@{}", self.word(team));
        }
        if !self.users.contains(user) {
            self.users.insert(user.into());
        }
        self.word(user)
    }

    fn group(&mut self, group: &str) -> Name {
        group.split('.').map(|word| self.word(word)).join(".").into()
    }

    fn host(&mut self, host: &str) -> Name {
        made_up(&mut self.hosts, host)
    }

    fn known_host(&self, host: &str) -> Name {
        self.hosts.get(host).cloned().unwrap_or(UNKNOWN)
    }
}

/// What the strings under a field of a config entry or a demand are.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Other,
    /// Operands of conditions, or values of attributes.
    Mention,
    /// Image ids.
    Image,
}

impl Scope {
    fn enter(self, field: &str) -> Self {
        match self {
            Self::Other if MENTIONING.contains(&field) => Self::Mention,
            Self::Mention if IMAGE_FIELDS.contains(&field) => Self::Image,
            _ => self,
        }
    }
}

fn is_fact_path(text: &str) -> bool {
    text.starts_with("host.") || text.starts_with("unit.")
}

fn made_up(known: &mut BTreeMap<Name, Name>, real: &str) -> Name {
    known.entry(real.into()).or_insert_with(|| real.into()).clone()
}
