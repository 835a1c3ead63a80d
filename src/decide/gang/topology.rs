//! The topology domains within which a gang must stay.

use rustc_hash::FxHashMap;

use crate::decide::placement::{HostId, Placer};

/// The hosts, partitioned by one attribute. A host without the attribute is in no domain.
#[derive(Debug, Default)]
pub struct TopologyDomains {
    /// The hosts of each domain, ascending. Domains are ordered by their first host.
    pub hosts: Vec<Vec<HostId>>,
    by_host: FxHashMap<HostId, usize>,
}

impl TopologyDomains {
    /// Without a `topology_key` all hosts form one domain, and with `host` each forms its own.
    pub fn new(placer: &Placer, topology_key: Option<&str>) -> Self {
        let (mut domains, mut by_value) = (Self::default(), FxHashMap::default());
        for host in 0..placer.hosts().len() {
            let next = domains.hosts.len();
            let domain = match topology_key {
                None => 0,
                Some("host") => next,
                Some(attribute) => match placer.site(host).place(attribute) {
                    Some(value) => *by_value.entry(value).or_insert(next),
                    None => continue,
                },
            };
            domains.hosts.resize_with(next.max(domain + 1), Vec::new);
            domains.hosts[domain].push(host);
            domains.by_host.insert(host, domain);
        }
        domains
    }

    pub fn find_domain(&self, host: HostId) -> Option<usize> {
        self.by_host.get(&host).copied()
    }
}
