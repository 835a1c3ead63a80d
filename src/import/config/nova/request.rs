//! What `openstack server create` says beyond the flavor.

use std::{collections::BTreeMap, str::FromStr};

use serde_json::{Value, json};

use super::{filters, image, query, requires};
use crate::{
    Error, Result,
    model::{
        Name, check_name,
        placement::{Affinity, Needs, Tags},
        words,
    },
};

/// The parts of a request to Nova that bear on the choice of host.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The image's id.
    pub image: Option<String>,
    /// The image's properties.
    pub image_properties: BTreeMap<String, String>,
    /// The availability zone.
    pub zone: Option<String>,
    /// Scheduler hints. Those that take a list may be repeated, or joined with commas.
    pub hints: Vec<(String, String)>,
    /// The server group that it joins.
    pub server_group: Option<ServerGroup>,
}

words! {
    /// What a server group asks of its members.
    pub enum GroupPolicy {
        /// One host for all.
        Affinity = "affinity",
        /// A host for each.
        AntiAffinity = "anti-affinity",
        /// One host where possible.
        SoftAffinity = "soft-affinity",
        /// A host for each where possible.
        SoftAntiAffinity = "soft-anti-affinity",
    }
}

/// A server group, written `NAME:POLICY` or `NAME:anti-affinity:MAX`.
#[derive(Clone, Debug)]
pub struct ServerGroup {
    name: Name,
    policy: GroupPolicy,
    max_per_host: Option<u32>,
}

impl FromStr for ServerGroup {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let fault =
            || Error::bad_input(format!("`{text}` is not NAME:POLICY or NAME:anti-affinity:MAX"));
        let (name, policy, max_per_host) = match text.split(':').collect::<Vec<_>>()[..] {
            [name, policy] => (name, policy, None),
            [name, policy @ "anti-affinity", max] => {
                (name, policy, Some(max.parse().map_err(|_| fault())?))
            }
            _ => return Err(fault()),
        };
        check_name("server group", name)?;
        Ok(Self { name: name.into(), policy: policy.parse()?, max_per_host })
    }
}

/// Nova's own hints, then four for what Nova knows from its database.
const HINTS: [&str; 9] = [
    "same_host",
    "different_host",
    "build_near_host_ip",
    "cidr",
    "query",
    "group_members",
    "retry_hosts",
    "instance",
    "source_cell",
];

impl Request {
    /// Adds to `needs` what the request asks, with each rule named after its filter.
    pub fn lower(&self, needs: &mut Needs) -> Result<()> {
        if let Some((key, _)) = self.hints.iter().find(|(key, _)| !HINTS.contains(&key.as_str())) {
            let error = Error::bad_input(format!("there is no hint `{key}`"));
            return Err(match key.as_str() {
                "group" => error.hint("use --server-group NAME:POLICY"),
                _ => error.hint(format!("the hints are {}", HINTS.join(", "))),
            });
        }
        let known = image::known(&self.image_properties);
        needs.traits.extend(image::traits(&known));
        needs.traits.extend(self.image.iter().map(|id| ("image".into(), id.as_str().into())));
        let numa = image::numa(&known, "hw_")?;
        if numa != Default::default() {
            needs.numa = numa;
        }

        let near = self.hint("build_near_host_ip").map(|address| {
            let bits = self.hint("cidr").unwrap_or("24").trim_start_matches('/');
            json!({"ip": {"within": format!("{address}/{bits}")}})
        });
        let query = self.hint("query").map(|text| {
            let query: Value = serde_json::from_str(text).map_err(Error::bad_input)?;
            query::lower(&query)
        });
        let tried = Some(self.list("retry_hosts")).filter(|hosts| !hosts.is_empty());
        let rules = [
            (filters::IMAGE, image::version_rule(&known)?),
            (filters::ZONE, self.zone.as_ref().map(|zone| json!({"zone": zone}))),
            (filters::CIDR, near),
            (filters::JSON, query.transpose().map_err(|error| error.at("hint query"))?),
            (filters::RETRY, tried.map(|hosts| json!({"host.name": {"not": hosts}}))),
        ];
        needs.rules.extend(
            rules.into_iter().filter_map(|(name, rule)| Some((name.into(), requires(rule?)))),
        );
        needs.prefers.extend(self.hint("source_cell").map(|cell| ("cell".into(), cell.into())));
        needs.replaces = self.hint("instance").map(Name::from).or(needs.replaces.take());
        self.lower_affinity(needs);
        Ok(())
    }

    fn lower_affinity(&self, needs: &mut Needs) {
        let rule = |name: &str, is_together: bool, who: Vec<Name>| {
            let (together, apart) = if is_together { (who, Vec::new()) } else { (Vec::new(), who) };
            Affinity {
                together: Tags(together),
                apart: Tags(apart),
                name: Some(name.into()),
                ..Affinity::default()
            }
        };
        for (hint, name, is_together) in [
            ("same_host", filters::SAME_HOST, true),
            ("different_host", filters::DIFFERENT_HOST, false),
        ] {
            let who = Some(self.list(hint)).filter(|who| !who.is_empty());
            needs.affinity.extend(who.map(|who| rule(name, is_together, who)));
        }
        if let Some(ServerGroup { name, policy, max_per_host }) = &self.server_group {
            let tag: Name = format!("server-group:{name}").into();
            let is_together = matches!(policy, GroupPolicy::Affinity | GroupPolicy::SoftAffinity);
            let soft = matches!(policy, GroupPolicy::SoftAffinity | GroupPolicy::SoftAntiAffinity);
            let filter = if is_together { filters::AFFINITY } else { filters::ANTI_AFFINITY };
            let who = [vec![tag.clone()], self.list("group_members")].concat();
            let mut rule = Affinity { soft, max: *max_per_host, ..rule(filter, is_together, who) };
            rule.name.take_if(|_| soft);
            needs.affinity.push(rule);
            needs.tags.push(tag);
        }
    }

    fn hint(&self, key: &str) -> Option<&str> {
        self.hints.iter().rev().find(|(own, _)| own == key).map(|(_, value)| value.trim())
    }

    fn list(&self, key: &str) -> Vec<Name> {
        let values = self.hints.iter().filter(|(own, _)| own == key);
        let items = values.flat_map(|(_, value)| value.split(',')).map(str::trim);
        items.filter(|item| !item.is_empty()).map(Name::from).collect()
    }
}
