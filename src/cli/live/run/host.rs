//! Which host a `run` may take from. A device number means nothing on another machine.

use std::sync::Arc;

use itertools::Itertools;

use crate::{
    Error, Result,
    api::GrantReceipt,
    cli::output::some_of,
    driver::gpus::{GpuMap, InheritedGpus},
    model::{
        Config, Demand, Name, Resources,
        placement::{Site, is_gpu},
    },
};

/// The configured hosts, as seen from the machine that runs the command.
pub(super) struct Hosts {
    config: Config,
    /// In the order of `config.hosts`.
    sites: Vec<Arc<Site>>,
    machine: Name,
    /// The host that describes `machine`.
    local: Option<(Name, Arc<Site>)>,
}

/// The granted GPUs that a command may use.
#[derive(Default)]
pub(super) struct LocalGpus {
    /// The device name and identifier of each.
    pub ids: Vec<(Name, Name)>,
    pub environment: Vec<(&'static str, String)>,
    /// A host other than this machine on which GPUs were granted.
    pub remote_host: Option<Name>,
}

impl Hosts {
    pub fn new(config: Config, machine: Name, is_only_machine: bool) -> Self {
        let sites = config.sites();
        let iter_hosts = || config.hosts.values().zip(&sites);
        let local = iter_hosts()
            .find(|(host, _)| host.name == machine)
            .or_else(|| iter_hosts().find(|(host, _)| is_same_machine(&host.name, &machine)))
            .or_else(|| {
                // With no server there is one machine, so a single host with devices describes it.
                let with_devices = iter_hosts().filter(|(_, site)| !site.devices.is_empty());
                with_devices.exactly_one().ok().filter(|(host, _)| is_only_machine && !host.driver)
            })
            .map(|(host, site)| (host.name.clone(), Arc::clone(site)));
        Self { config, sites, machine, local }
    }

    /// Returns the host to which `demand` must be restricted, or `None` if any host will do.
    pub fn find_required_host(&self, demand: &Demand) -> Result<Option<Name>> {
        for (label, resources) in self.iter_units(demand) {
            let hosts = self.config.hosts.values().zip(&self.sites);
            let eligible =
                hosts.filter(|(_, site)| site.can_serve(label, &resources)).collect_vec();
            let could_get_devices = if eligible.is_empty() {
                demand.queue_anyway
            } else {
                eligible.iter().any(|(host, site)| !host.driver && !site.devices.is_empty())
            };
            if let Some((name, site)) = &self.local {
                let is_named = is_same_machine(name, &self.machine);
                if is_named && site.can_serve(label, &resources) || !is_named && could_get_devices {
                    return Ok(Some(name.clone()));
                }
            }
            if could_get_devices {
                let names = some_of(eligible.iter().map(|(host, _)| &host.name), 5);
                let machine = &self.machine;
                return Err(Error::bad_input(format!(
                    "this machine, {machine}, is not among the hosts for {label} ({names})"
                ))
                .hint("if it is one of them, say which with --machine; for devices that are reached over the network, unlike GPUs, give --on HOST or --any-host"));
            }
        }
        Ok(None)
    }

    /// Fails if a grant of `demand` on the local host could not be mapped to physical GPUs.
    pub fn check_local_gpus(&self, demand: &Demand) -> Result<()> {
        let Some((name, site)) = &self.local else { return Ok(()) };
        for (label, resources) in self.iter_units(demand) {
            let takes_gpus = resources.iter().any(|(name, amount)| amount > 0 && is_gpu(name));
            if takes_gpus && site.can_serve(label, &resources) {
                site.check_gpus()
                    .and_then(|()| site.check_gpu_request(&resources))
                    .map_err(|error| error.at(format_args!("hosts[{name}]")))?;
                GpuMap::with_inherited(site, &InheritedGpus::read())?;
            }
        }
        Ok(())
    }

    pub fn is_local(&self, host: &Name) -> bool {
        self.local.as_ref().is_some_and(|(name, _)| name == host)
    }

    /// Resolves the GPUs of those `grants` that are on the local host.
    pub fn resolve_gpus(&self, demand: &Demand, grants: &[GrantReceipt]) -> Result<LocalGpus> {
        let (mut gpus, mut devices) = (LocalGpus::default(), Vec::new());
        for grant in grants {
            for device in grant.assignment.iter().flat_map(|assignment| assignment.gpus()) {
                if self.is_local(&grant.host) {
                    devices.push(device);
                } else {
                    gpus.remote_host = Some(grant.host.clone());
                }
            }
        }
        if grants.iter().any(|grant| self.is_local(&grant.host)) {
            self.check_local_gpus(demand)?;
        }
        let gpu_map = match &self.local {
            Some((_, site)) if !devices.is_empty() => {
                GpuMap::with_inherited(site, &InheritedGpus::read())?
            }
            _ => GpuMap::default(),
        };
        for device in devices.into_iter().unique() {
            let id = gpu_map.get_id(device).ok_or_else(|| {
                Error::conflict(format!("the granted device {device} has no GPU index or UUID"))
                    .hint("give it `resource: gpu` in the host's `devices`")
            })?;
            gpus.ids.push((device.clone(), id.clone()));
        }
        let ids = gpus.ids.iter().map(|(_, id)| id.clone()).collect_vec();
        Ok(LocalGpus { environment: gpu_map.build_environment(&ids), ..gpus })
    }

    /// Iterates over the label and resources of each ask. The store rejects an unknown label.
    fn iter_units<'a>(&'a self, demand: &'a Demand) -> impl Iterator<Item = (&'a Name, Resources)> {
        demand.asks.iter().filter_map(|ask| {
            let label = self.config.labels.get(&ask.label)?;
            Some((&ask.label, label.resources.overridden_by(&ask.resources)))
        })
    }
}

/// Whether two names differ only in case, or in that one has a domain.
fn is_same_machine(one: &str, other: &str) -> bool {
    let starts = |full: &str, short: &str| {
        full.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
    };
    one.eq_ignore_ascii_case(other) || starts(one, other) || starts(other, one)
}
