//! The flags that say what a demand needs of a host.

use crate::{
    Error, Result,
    cli::words::{counted, pair},
    import::config::{self, nova},
    model::{
        Name,
        placement::{Affinity, DeviceAsk, Needs, Tags},
    },
};

const PLACEMENT: &str = "Placement";
const NOVA: &str = "As in `openstack server create`";

/// What a demand needs of a host.
#[derive(Debug, clap::Args)]
pub(in crate::cli) struct NeedsFlags {
    /// What the host must be like: zone=a, model=a100,h100, 'gen>=3', 'tier!=cheap', or a condition in braces
    #[arg(long, alias = "require", value_name = "TEST", help_heading = PLACEMENT)]
    requires: Vec<String>,
    /// What the host had better be like
    #[arg(long, alias = "prefer", value_name = "TEST", help_heading = PLACEMENT)]
    prefers: Vec<String>,
    /// The only hosts that will do
    #[arg(long, value_name = "HOST", value_delimiter = ',', help_heading = PLACEMENT)]
    on: Vec<Name>,
    /// Join a named set of units that share a host
    #[arg(long, value_name = "SET", help_heading = PLACEMENT)]
    affinity: Vec<Name>,
    /// Join a named set of units that have a host each
    #[arg(long, value_name = "SET", help_heading = PLACEMENT)]
    anti_affinity: Vec<Name>,
    /// Share a host with a grant, a guest, or a unit of a label or set
    #[arg(long, value_name = "WHO", help_heading = PLACEMENT)]
    near: Vec<Name>,
    /// Share no host with it
    #[arg(long, value_name = "WHO", help_heading = PLACEMENT)]
    away_from: Vec<Name>,
    /// Apply the four flags above to an attribute such as rack, not to hosts
    #[arg(long, value_name = "ATTRIBUTE", help_heading = PLACEMENT)]
    by: Option<Name>,
    /// Make those four a wish that refuses no host
    #[arg(long, help_heading = PLACEMENT)]
    soft: bool,
    /// Devices of a class in placement.device-classes
    #[arg(long, value_name = "CLASS[=N]", value_parser = counted, help_heading = PLACEMENT)]
    device: Vec<(Name, u32)>,
    /// Anything else that a label can say, such as '{numa: {cells: 2, pin: true}}'
    #[arg(long, value_name = "YAML", help_heading = PLACEMENT)]
    needs: Option<String>,

    /// The image's id
    #[arg(long, value_name = "ID", help_heading = NOVA)]
    image: Option<String>,
    /// A property of the image, such as hw_architecture=aarch64
    #[arg(long, value_name = "K=V", value_parser = pair, help_heading = NOVA)]
    image_property: Vec<(String, String)>,
    /// The availability zone
    #[arg(long, alias = "availability-zone", help_heading = NOVA)]
    zone: Option<String>,
    /// A scheduler hint: same_host, different_host, build_near_host_ip, cidr, query, and more
    #[arg(long, value_name = "K=V", value_parser = pair, help_heading = NOVA)]
    hint: Vec<(String, String)>,
    /// The server group to join, such as web:anti-affinity
    #[arg(long, value_name = "NAME:POLICY[:MAX]", help_heading = NOVA)]
    server_group: Option<nova::ServerGroup>,
}

impl NeedsFlags {
    pub fn needs(&self) -> Result<Option<Needs>> {
        let needs = self.needs.as_deref().map(config::needs::read).transpose();
        let mut needs = needs.map_err(|error| error.at("--needs"))?.unwrap_or_default();
        for (flag, texts, tests) in [
            ("--requires", &self.requires, &mut needs.requires),
            ("--prefers", &self.prefers, &mut needs.prefers),
        ] {
            let added = texts.iter().try_for_each(|text| config::needs::add_test(tests, text));
            added.map_err(|error| error.at(flag))?;
        }
        needs.hosts.extend_from_slice(&self.on);
        needs.tags.extend(self.affinity.iter().chain(&self.anti_affinity).cloned());
        needs.affinity.extend(self.neighbours()?);
        needs.devices.extend(self.device.iter().map(|(class, count)| DeviceAsk {
            class: Some(class.clone()),
            count: Some(*count),
            ..DeviceAsk::default()
        }));
        let request = nova::Request {
            image: self.image.clone(),
            image_properties: self.image_property.iter().cloned().collect(),
            zone: self.zone.clone(),
            hints: self.hint.clone(),
            server_group: self.server_group.clone(),
        };
        request.lower(&mut needs)?;
        Ok(Some(needs).filter(|needs| *needs != Needs::default()))
    }

    fn neighbours(&self) -> Result<Vec<Affinity>> {
        let rule = Affinity { by: self.by.clone(), soft: self.soft, ..Affinity::default() };
        let tags = |names: &'_ [Name]| {
            names.iter().map(|name| Tags(vec![name.clone()])).collect::<Vec<_>>()
        };
        let together = [tags(&self.affinity), tags(&self.near)].concat().into_iter();
        let apart = [tags(&self.anti_affinity), tags(&self.away_from)].concat().into_iter();
        let together = together.map(|together| Affinity { together, ..rule.clone() });
        let rules: Vec<_> =
            together.chain(apart.map(|apart| Affinity { apart, ..rule.clone() })).collect();
        if rules.is_empty() && rule != Affinity::default() {
            return Err(Error::bad_input(
                "--by and --soft need --affinity, --anti-affinity, --near or --away-from",
            ));
        }
        Ok(rules)
    }
}
