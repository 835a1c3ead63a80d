//! Apache YuniKorn's queues.yaml. A queue is a group, without the `root.` in front.

mod file;
mod queues;
mod rules;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::file::{File, NodeOrder, NodeSortPolicy, Partition, Queue};
use super::{
    listing,
    yaml::{self, Dialect},
};
use crate::{
    Error, Result,
    model::{
        Config, Group, Name, Order, Span,
        config::{Draft, Key, Section},
    },
};

/// How long a request waits in YuniKorn before it preempts, unless a queue says otherwise.
const PREEMPTION_DELAY: Span = Span::from_secs(30);

/// The attribute that puts a host in a partition other than the default.
const PARTITION: &str = "partition";

/// A Kubernetes ConfigMap or Helm values, which hold queues.yaml as a block of text.
#[derive(Deserialize)]
struct Wrapper {
    #[serde(alias = "yunikornDefaults")]
    data: Wrapped,
}

#[derive(Deserialize)]
struct Wrapped {
    #[serde(rename = "queues.yaml")]
    queues: String,
}

/// The queues.yaml inside `text`, if that is a ConfigMap or Helm values with one.
pub(super) fn unwrapped(text: &str) -> Option<String> {
    let wrapper =
        text.contains("queues.yaml").then(|| yaml::parse::<Wrapper>(text, Dialect::Foreign));
    Some(wrapper?.ok()?.data.queues)
}

pub(super) fn read(source: &Name, text: &str, earlier: &Draft, base: &Config) -> Result<Draft> {
    let file: File = match unwrapped(text) {
        Some(inner) => yaml::parse(&inner, Dialect::Foreign)
            .map_err(|fault| fault.in_file(&format!("{source}: queues.yaml"))),
        None => yaml::parse(text, Dialect::Foreign).map_err(|fault| fault.in_file(source)),
    }?;
    let teams = earlier.entry_over(base, &Key { section: Section::Policy, name: "teams".into() });
    let teams = teams.iter().filter_map(|teams| teams.as_object()).flat_map(|teams| teams.keys());
    let mut reader = Reader { known_teams: teams.map(Name::from).collect(), ..Reader::default() };
    reader.lower(file, source).map_err(|error| error.at(source))
}

#[derive(Default)]
struct Reader {
    /// Those in `policy.teams`. YuniKorn's user groups are teams here.
    known_teams: BTreeSet<Name>,
    unknown_teams: BTreeSet<Name>,
    groups: BTreeMap<Name, Group>,
    /// The leaves, by whether their applications are sorted fairly.
    leaves: [Vec<Name>; 2],
    /// Queues whose ACL is left out, since it could only refuse everyone.
    unguarded: Vec<Name>,
    not_honoured: BTreeSet<String>,
    notes: Vec<String>,
}

impl Reader {
    fn lower(&mut self, mut file: File, source: &Name) -> Result<Draft> {
        if file.partitions.is_empty() {
            return Err(Error::bad_input("it has no partitions"));
        }
        let default =
            file.partitions.iter().position(|each| each.name.eq_ignore_ascii_case("default"));
        let mut main = file.partitions.remove(default.unwrap_or(0));
        let root = self.queue(root_of(&mut main), Name::default(), false)?;
        if !file.partitions.is_empty() {
            let others: Vec<_> = file.partitions.iter().map(|other| &other.name).collect();
            for group in self.groups.values_mut().filter(|group| !group.name.contains('.')) {
                group.requires.insert(PARTITION.into(), serde_json::json!({"not": others}));
            }
        }
        for mut other in file.partitions {
            self.other_partition(&mut other)?;
        }
        let rules = self.rules(&main.placementrules)?;

        let mut draft = Draft::default();
        self.groups.values().for_each(|group| draft.group(group, source));
        let mut policy = |key: &str, value: serde_json::Value| {
            let is_empty =
                value.is_null() || value == serde_json::json!({}) || value == serde_json::json!([]);
            if !is_empty {
                draft.entry(Section::Policy, key, &value, source);
            }
        };
        policy("order", json(self.order()));
        policy("user-limits", json(root.user_limits));
        policy("max-running", json(root.max_running));
        policy("submitters", json(root.submitters));
        policy("group-rules", json(rules));
        // With no guarantee there is nothing that YuniKorn would preempt for.
        let is_guaranteed = self.groups.values().any(|group| group.quota.is_some());
        let preempts = main.preemption.enabled.unwrap_or(true) && is_guaranteed;
        policy("preempt", json(preempts));
        if preempts {
            policy("preempt-delay", json(root.preempt_delay.unwrap_or(PREEMPTION_DELAY)));
            let note = "preemption is on, as in YuniKorn; --set policy.preempt=false turns it off";
            self.notes.push(note.to_owned());
        }
        node_order(&main.nodesortpolicy, &mut draft, source)?;
        self.name_if(main.preemption.quotapreemptionenabled, "quotapreemptionenabled");
        self.name_if(main.usergroupresolver.is_some(), "usergroupresolver");
        draft.notes = self.all_notes();
        Ok(draft)
    }

    /// A further partition becomes a top-level group that is confined to hosts of its own.
    fn other_partition(&mut self, partition: &mut Partition) -> Result<()> {
        let name = partition.name.clone();
        let mut group = self.queue(root_of(partition), name.clone(), false)?;
        group.requires.insert(PARTITION.into(), name.as_str().into());
        self.add(group)?;
        self.notes.push(format!(
            "partition {name} is the group {name}; give its hosts the attribute `{PARTITION}: {name}`"
        ));
        let sorting = &partition.nodesortpolicy;
        for (is_set, key) in [
            (!partition.placementrules.is_empty(), "placementrules"),
            (sorting.kind.is_some() || !sorting.resourceweights.is_empty(), "nodesortpolicy"),
            (partition.preemption.enabled.is_some(), "preemption"),
        ] {
            self.name_if(is_set, format_args!("{key} of partition {name}"));
        }
        Ok(())
    }

    /// One order serves every group, so `fair` anywhere is `fair` everywhere.
    fn order(&mut self) -> Order {
        let [fifo, fair] = &self.leaves;
        if fair.is_empty() {
            return Order::Fifo;
        }
        self.notes
            .extend(listing("one order serves all queues, so these are fair, not fifo", fifo));
        Order::Fair
    }

    fn name_if(&mut self, is_set: bool, what: impl ToString) {
        if is_set {
            self.not_honoured.insert(what.to_string().escape_debug().to_string());
        }
    }

    /// Users and user groups as one list.
    fn people<'a>(
        &mut self,
        users: impl IntoIterator<Item = &'a str>,
        groups: impl IntoIterator<Item = &'a str>,
    ) -> Vec<Name> {
        let teams = groups.into_iter().map(|group| {
            if !self.known_teams.contains(group) {
                self.unknown_teams.insert(group.into());
            }
            smol_str::format_smolstr!("@{group}")
        });
        users.into_iter().map(Name::from).chain(teams).unique().collect()
    }

    fn all_notes(&mut self) -> Vec<String> {
        let unknown = self.unknown_teams.iter().map(|team| team.escape_debug());
        let notes = [
            listing("user groups have no members until policy.teams lists them", unknown),
            listing(
                "ACLs that name nobody else are not enforced until then, and this file is applied again",
                &self.unguarded,
            ),
            (!self.not_honoured.is_empty())
                .then(|| format!("not honoured: {}", self.not_honoured.iter().join(", "))),
        ];
        std::mem::take(&mut self.notes).into_iter().chain(notes.into_iter().flatten()).collect()
    }
}

/// The partition's root queue, with the partition's own limits among its limits.
fn root_of(partition: &mut Partition) -> Queue {
    let mut queues = std::mem::take(&mut partition.queues);
    let mut root = match &queues[..] {
        [only] if only.name.eq_ignore_ascii_case("root") => queues.remove(0),
        _ => Queue::root(queues),
    };
    root.limits.splice(..0, partition.limits.drain(..));
    root
}

fn node_order(policy: &NodeSortPolicy, draft: &mut Draft, source: &Name) -> Result<()> {
    let weights =
        policy.resourceweights.iter().map(|(name, weight)| (file::resource(name), *weight));
    let mut weights: BTreeMap<Name, f64> = weights.collect();
    if !weights.values().all(|weight| weight.is_finite() && *weight >= 0.0) {
        return Err(Error::bad_input("resourceweights must be numbers that are not negative"));
    }
    if weights.is_empty() {
        weights.extend([("cpu".into(), 1.0), ("memory".into(), 1.0)]);
    }
    let prefer = if policy.kind == Some(NodeOrder::Binpacking) { "pack" } else { "spread" };
    draft.entry(Section::Placement, "prefer", &prefer, source);
    draft.entry(Section::Placement, "weights", &weights, source);
    // These three would each put hosts in an order that YuniKorn does not.
    draft.entry(Section::Placement, "pack-devices", &false, source);
    draft.entry(Section::Placement, "defragment", &false, source);
    draft.entry(Section::Placement, "spare-scarce-hosts", &false, source);
    Ok(())
}

fn json(value: impl Serialize) -> serde_json::Value {
    serde_json::to_value(value).expect("settings have text keys")
}
