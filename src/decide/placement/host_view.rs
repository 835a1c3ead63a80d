//! The facts of one host, as conditions and weighers read them.

use super::{
    HostId, HostPool, PoolLoad, UnitSpec, filter::devices::HostHardware,
    host_classes::HostClassInfo, host_load::HostLoad,
};
use crate::model::{
    placement::{
        Amount, Assignment, Attributes, Fact, Facts, Reading, Scalar, attribute, overcommitted,
        short_name,
    },
    scale_of,
};

/// A host's current state, paired with the unit being placed.
#[derive(Clone, Copy)]
pub(super) struct HostView<'a> {
    pub pool: &'a HostPool,
    pub load: &'a PoolLoad,
    pub host: HostId,
    pub unit: &'a Attributes,
}

/// The facts of a unit or a device, which has only attributes.
pub(super) struct AttributeFacts<'a>(pub &'a Attributes);

impl Facts for AttributeFacts<'_> {
    fn read(&self, fact: &Fact) -> Reading<'_> {
        match fact {
            Fact::Attribute(name) | Fact::Unit(name) => attribute(self.0, name),
            _ => None,
        }
    }
}

impl Facts for HostView<'_> {
    fn read(&self, fact: &Fact) -> Reading<'_> {
        let site = &self.class().site;
        match fact {
            Fact::Attribute(name) => attribute(&site.attributes, name),
            Fact::Unit(name) => attribute(self.unit, name),
            Fact::Name => {
                let name = self.pool.hosts[self.host].name.as_str();
                let short = Some(short_name(name)).filter(|short| *short != name);
                Some([name].into_iter().chain(short).map(Scalar::Text).collect())
            }
            Fact::Aggregate if site.aggregates.is_empty() => None,
            Fact::Aggregate => {
                Some(site.aggregates.iter().map(|it| Scalar::Text(&it.name)).collect())
            }
            _ => Some([Scalar::Number(self.read_number(fact)?)].into()),
        }
    }
}

impl<'a> HostView<'a> {
    pub fn class(&self) -> &'a HostClassInfo {
        self.pool.get_class(self.host)
    }

    pub fn host_load(&self) -> &'a HostLoad {
        &self.load.hosts[self.host]
    }

    pub fn hardware(&self) -> HostHardware<'a> {
        HostHardware { site: &self.class().site, load: self.host_load().hardware.as_deref() }
    }

    /// Returns the devices and NUMA cells that the unit would get, if it requests any.
    pub fn assign_hardware(&self, spec: &UnitSpec) -> Option<Box<Assignment>> {
        let request = &spec.class.static_result.hardware;
        if request.devices.is_empty() && request.numa.is_none() {
            return None;
        }
        let assignment = request.assign(self.hardware(), &spec.resources)?;
        (assignment != Assignment::default()).then(|| Box::new(assignment))
    }

    /// Returns the amount of `resource` that the host's grants use.
    pub fn get_allocated(&self, resource: &str) -> i64 {
        let Some(axis) = self.pool.find_axis(resource) else { return 0 };
        self.class().allocatable[axis].saturating_sub(self.load.ledger.get_free(self.host)[axis])
    }

    /// Reads a host fact as a number. Of several values, returns the smallest.
    pub fn read_number(&self, fact: &Fact) -> Option<f64> {
        let (site, load) = (&self.class().site, self.host_load());
        let activity = site.host.activity;
        Some(match fact {
            Fact::Usage => self.class().compute_usage(self.load.ledger.get_free(self.host)),
            Fact::Failures => f64::from(load.failure_count) + f64::from(activity.failures),
            Fact::Launches => f64::from(load.launch_count) + f64::from(activity.launches),
            Fact::Grants => {
                f64::from(self.load.ledger.get_grant_count(self.host))
                    + site.host.guests.len().max(activity.guests as usize) as f64
            }
            Fact::FreeDevices => {
                self.hardware().iter_allocated().filter(|it| *it == 0).count() as f64
            }
            Fact::DeviceUse => match self.hardware().iter_allocated().sum::<i32>() {
                0 => 0.0,
                allocated => {
                    let total: i32 = site.devices.iter().map(|slot| i32::from(slot.size)).sum();
                    1.0 + f64::from(allocated) / f64::from(total)
                }
            },
            Fact::Amount { of, resource, per } => {
                let used = || site.outside(resource).saturating_add(self.get_allocated(resource));
                let amount = match of {
                    Amount::Capacity => site.capacity.amount(resource),
                    Amount::Used => {
                        site.host.used.amount(resource).saturating_add(self.get_allocated(resource))
                    }
                    Amount::Free => site.usable(resource).saturating_sub(used()),
                    Amount::Room => {
                        overcommitted(site.usable(resource), site.ratio(resource, None))
                            .saturating_sub(used())
                    }
                };
                amount as f64 / (scale_of(resource) * per.map_or(1, |(_, size)| size)) as f64
            }
            Fact::Attribute(name) => Scalar::smallest(attribute(&site.attributes, name), false)?,
            _ => return None,
        })
    }
}
