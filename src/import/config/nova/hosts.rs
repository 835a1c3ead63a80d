//! `openstack hypervisor list --long` and `hypervisor show`, and Nova's own names for the rest.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::{
    GIB, MIB,
    amend::{Amended, ID, Known, set},
    image,
    listing::{Properties, Row, each},
};
use crate::{
    Error, Result,
    model::{
        Guest, Host, Name,
        config::Draft,
        limits,
        placement::{Attributes, Cell, CellUse, CpuSet, Device, Pages, Scalar},
    },
};

#[derive(Deserialize)]
struct Listed {
    #[serde(alias = "host")]
    hypervisor_hostname: Name,
    id: Option<Value>,
    hypervisor_type: Option<String>,
    hypervisor_version: Option<u64>,
    host_ip: Option<String>,
    cell: Option<String>,
    traits: Option<Vec<String>>,

    state: Option<String>,
    status: Option<String>,
    disabled: Option<bool>,
    forced_down: Option<bool>,
    heartbeat_age_s: Option<f64>,

    #[serde(alias = "vcpus_total")]
    vcpus: Option<u32>,
    vcpus_used: Option<u32>,
    #[serde(alias = "total_usable_ram_mb")]
    memory_mb: Option<u32>,
    memory_mb_used: Option<u32>,
    free_ram_mb: Option<i64>,
    #[serde(alias = "total_usable_disk_gb")]
    local_gb: Option<u32>,
    local_gb_used: Option<u32>,
    free_disk_mb: Option<i64>,
    cpu_allocation_ratio: Option<f64>,
    ram_allocation_ratio: Option<f64>,
    disk_allocation_ratio: Option<f64>,

    #[serde(alias = "running_vms")]
    num_instances: Option<u32>,
    #[serde(alias = "current_workload")]
    num_io_ops: Option<u32>,
    failed_builds: Option<u32>,
    instances: Option<Vec<Name>>,
    #[serde(default)]
    instance_image_props: BTreeMap<Name, Properties>,

    supported_instances: Option<Vec<Vec<String>>>,
    cpu_info: Option<Value>,
    stats: Option<Attributes>,
    metrics: Option<BTreeMap<Name, f64>>,
    pci_pools: Option<Vec<Pool>>,
    numa_cells: Option<Vec<NumaCell>>,
}

/// Free PCI devices that are alike.
#[derive(Deserialize)]
struct Pool {
    vendor_id: String,
    product_id: String,
    count: u32,
    dev_type: Option<String>,
    numa_node: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NumaCell {
    id: u32,
    socket: Option<u32>,
    memory: u32,
    memory_usage: u32,
    cpuset: CpuSet,
    cpu_usage: u32,
    pcpuset: CpuSet,
    pinned_cpus: CpuSet,
    siblings: Vec<CpuSet>,
    mempages: Vec<PagePool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PagePool {
    size_kb: u32,
    total: u32,
    used: u32,
    reserved: u32,
}

pub(super) fn read(source: &Name, rows: Vec<Row>, known: &Known<'_>) -> Result<Draft> {
    let mut amended = Amended::default();
    each(rows, |row: Listed| {
        let host = amended.host(&row.hypervisor_hostname, known);
        row.amend_amounts(host);
        row.amend_attributes(&mut host.attributes)?;
        row.amend_contents(host);
        Ok(())
    })?;
    amended.into_draft(source)
}

impl Listed {
    fn amend_amounts(&self, host: &mut Host) {
        let amounts = [
            ("cpu", 1000, self.vcpus, self.vcpus_used, None, self.cpu_allocation_ratio),
            (
                "memory",
                MIB,
                self.memory_mb,
                self.memory_mb_used,
                self.free_ram_mb,
                self.ram_allocation_ratio,
            ),
            (
                "disk",
                GIB,
                self.local_gb,
                self.local_gb_used,
                self.free_disk_mb,
                self.disk_allocation_ratio,
            ),
        ];
        for (resource, unit, total, used, free_mb, ratio) in amounts {
            if let Some(total) = total {
                set(&mut host.capacity, resource, i64::from(total) * unit);
            }
            let rest =
                |free: i64| host.capacity.amount(resource).saturating_sub(free.saturating_mul(MIB));
            if let Some(amount) = used.map(|used| i64::from(used) * unit).or(free_mb.map(rest)) {
                set(&mut host.used, resource, amount.max(0));
                // Nova's own figure of what is free has the reserve taken off already.
                if used.is_none() && host.reserved.get(resource).is_none() {
                    set(&mut host.reserved, resource, 0);
                }
            }
            host.overcommit.extend(ratio.map(|ratio| (resource.into(), ratio)));
        }
        if self.vcpus.is_some() && host.capacity.get("disk").is_none() {
            set(&mut host.capacity, "disk", limits::QUANTITY);
        }
    }

    fn amend_attributes(&self, attributes: &mut Attributes) -> Result<()> {
        let word = |truth: Option<bool>, [yes, no]: [&str; 2]| {
            truth.map(|truth| if truth { yes } else { no }.into())
        };
        let text = |text: &Option<String>| text.as_deref().map(Value::from);
        let supports = self.supported_instances.as_ref();
        let supports =
            supports.map(|all| all.iter().map(|each| each.join(" ").to_lowercase()).collect());
        let cpu_info = self.cpu_info.as_ref().map(|info| match info {
            Value::String(text) => {
                serde_json::from_str(text).map_err(|fault| Error::bad_input(fault).at("cpu_info"))
            }
            info => Ok(info.clone()),
        });
        let is_down = self.forced_down.filter(|forced| *forced || self.state.is_none());
        let fields = [
            (ID, self.id.clone()),
            ("hypervisor.type", text(&self.hypervisor_type)),
            ("hypervisor.version", self.hypervisor_version.map(Value::from)),
            (image::SUPPORTS, supports),
            ("ip", text(&self.host_ip)),
            ("cell", text(&self.cell)),
            ("traits", self.traits.clone().map(Value::from)),
            ("cpu_info", cpu_info.transpose()?.map(as_python_prints)),
            ("service.state", word(is_down, ["down", "up"]).or(text(&self.state))),
            ("service.status", word(self.disabled, ["disabled", "enabled"]).or(text(&self.status))),
            ("service.heartbeat_age_s", self.heartbeat_age_s.map(Value::from)),
        ];
        attributes
            .extend(fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        let metrics = self
            .metrics
            .as_ref()
            .map(|all| all.iter().map(|(name, n)| (name.clone(), (*n).into())).collect());
        for (prefix, values) in [("stats.", self.stats.clone()), ("metrics.", metrics)] {
            let Some(values) = values else { continue };
            attributes.retain(|name, _| !name.starts_with(prefix));
            attributes.extend(
                values.into_iter().map(|(name, value)| (format!("{prefix}{name}").into(), value)),
            );
        }
        Ok(())
    }

    fn amend_contents(self, host: &mut Host) {
        // Nova's database keeps these counts among a compute node's stats.
        let stat = |name: &str| Some(Scalar::of(self.stats.as_ref()?.get(name)?)?.number()? as u32);
        let activity = &mut host.activity;
        activity.guests = self.num_instances.or(stat("num_instances")).unwrap_or(activity.guests);
        activity.launches = self.num_io_ops.or(stat("io_workload")).unwrap_or(activity.launches);
        activity.failures =
            self.failed_builds.or(stat("failed_builds")).unwrap_or(activity.failures);
        if let Some(instances) = self.instances {
            let guest = |name: Name| {
                let image = self.instance_image_props.get(&name);
                let traits = image.map(|image| image::traits(&image::known(&image.0)));
                (name, Guest { traits: traits.unwrap_or_default(), ..Guest::default() })
            };
            host.guests = instances.into_iter().map(guest).collect();
        }
        if let Some(pools) = self.pci_pools {
            host.devices =
                pools.into_iter().zip(1..).map(|(pool, number)| pool.lower(number)).collect();
        }
        if let Some(cells) = self.numa_cells {
            host.cells = cells.into_iter().map(NumaCell::lower).collect();
        }
    }
}

/// Nova matches extra specs against the text of a list, such as `['aes', 'avx2']`.
fn as_python_prints(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().map(|(key, value)| (key, as_python_prints(value))).collect()
        }
        Value::Array(items) => {
            let mut items = items.iter().map(|item| item.to_string().replace('"', "'"));
            format!("[{}]", items.join(", ")).into()
        }
        value => value,
    }
}

impl Pool {
    fn lower(self, number: u32) -> Device {
        let kind = self.dev_type.unwrap_or_else(|| "type-PCI".to_owned());
        let fields =
            [("vendor_id", self.vendor_id), ("product_id", self.product_id), ("dev_type", kind)];
        Device {
            name: format!("pool{number}").into(),
            count: Some(self.count),
            resource: None,
            cell: self.numa_node,
            attributes: fields.map(|(name, text)| (name.into(), text.to_lowercase().into())).into(),
        }
    }
}

impl NumaCell {
    fn lower(self) -> Cell {
        let pages = |count: fn(&PagePool) -> u32| {
            Pages(
                self.mempages
                    .iter()
                    .map(|pool| (i64::from(pool.size_kb) << 10, count(pool)))
                    .collect(),
            )
        };
        let memory = |megabytes: u32| (Name::from("memory"), i64::from(megabytes) * MIB);
        let used = [("cpu".into(), i64::from(self.cpu_usage) * 1000), memory(self.memory_usage)];
        Cell {
            id: self.id,
            socket: self.socket,
            capacity: [memory(self.memory)].into_iter().collect(),
            pages: pages(|pool| pool.total),
            used: CellUse {
                resources: used.into_iter().collect(),
                pages: pages(|pool| pool.used.saturating_add(pool.reserved)),
                pinned: self.pinned_cpus,
            },
            shared: self.cpuset,
            dedicated: self.pcpuset,
            cores: self.siblings.into_iter().unique().collect(),
        }
    }
}
