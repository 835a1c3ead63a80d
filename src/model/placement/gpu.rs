//! Which resources are GPUs, and the identifier by which CUDA and ROCm know each GPU of a host.

use itertools::Itertools;
use smol_str::ToSmolStr;

use super::{Site, Slot};
use crate::{
    Error, Result,
    model::{Host, Name, Resources, format_quantity, scale_of},
};

/// Whether `resource` is `gpu`, a typed GPU such as `gpu:a100`, or a Kubernetes GPU resource.
pub fn is_gpu(resource: &str) -> bool {
    resource == "gpu" || resource.starts_with("gpu:") || is_kubernetes_gpu(resource)
}

pub(in crate::model) fn is_kubernetes_gpu(resource: &str) -> bool {
    matches!(resource, "nvidia.com/gpu" | "amd.com/gpu")
}

/// Parses a device index in canonical decimal form.
pub fn parse_gpu_index(id: &str) -> Option<usize> {
    id.parse().ok().filter(|index: &usize| index.to_smolstr() == id)
}

/// Whether `id` is an index, or a `GPU-` or `MIG-` UUID. A UUID may be abbreviated to 8 digits.
pub fn is_gpu_id(id: &str) -> bool {
    let uuid = ["MIG-GPU-", "MIG-", "GPU-"].iter().find_map(|prefix| id.strip_prefix(prefix));
    let is_uuid = uuid.is_some_and(|uuid| {
        uuid.bytes().take_while(u8::is_ascii_hexdigit).count() >= 8
            && uuid.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-/".contains(&byte))
    });
    is_uuid || parse_gpu_index(id).is_some()
}

impl Site {
    /// Iterates over the devices that are GPUs, in the order of the config.
    pub fn iter_gpus(&self) -> impl Iterator<Item = &Slot> + Clone {
        self.devices.iter().filter(|slot| slot.resource.as_deref().is_some_and(is_gpu))
    }

    /// Returns the identifier of the GPU named `device`: its name if that is an index or a UUID,
    /// otherwise its index among the host's GPUs.
    pub fn get_gpu_id(&self, device: &Name) -> Option<Name> {
        if is_gpu_id(device) {
            return Some(device.clone());
        }
        self.iter_gpus().position(|slot| slot.name == *device).map(|index| index.to_smolstr())
    }

    /// Refuses a host on which the physical GPU of a grant cannot be determined.
    pub fn check_gpus(&self) -> Result<()> {
        let gpus = self.iter_gpus();
        let gpu_count = gpus.clone().count() as i64;
        let has_numbered_gpus = gpus.clone().any(|slot| slot.entry.is_none());
        let is_ambiguous = has_numbered_gpus && !gpus.clone().map(|it| &it.resource).all_equal();
        // A resource without devices is unambiguous only as a second name for every GPU.
        let has_partial_count = self
            .iter_counted_gpus(&self.capacity)
            .any(|(resource, amount)| gpu_count > 0 && amount != gpu_count * scale_of(resource));
        if is_ambiguous || has_partial_count {
            let amounts = self.capacity.iter().filter(|(resource, _)| is_gpu(resource));
            let amounts: Resources = amounts.map(|(name, amount)| (name.clone(), amount)).collect();
            return Err(Error::bad_input(format!(
                "the capacity {amounts} does not determine which GPU has which type"
            ))
            .hint("list each GPU in `devices` by its index or UUID, with one resource: {name: 0, resource: \"gpu:a100\"}"));
        }
        let (with_id, without_id): (Vec<_>, Vec<_>) = gpus.partition(|slot| is_gpu_id(&slot.name));
        if let (Some(one), Some(other)) = (with_id.first(), without_id.first()) {
            return Err(Error::bad_input(format!(
                "GPU {} is named by its index or UUID, but GPU {} is not",
                one.name, other.name
            ))
            .hint("name every GPU by its index or UUID, as `nvidia-smi -L` prints them"));
        }
        Ok(())
    }

    /// Refuses a unit that takes `resources` and would count GPUs here without getting them.
    pub fn check_gpu_request(&self, resources: &Resources) -> Result<()> {
        for (resource, amount) in self.iter_counted_gpus(resources) {
            let requested = format!("{resource}={}", format_quantity(resource, amount));
            let Some(numbered) = self.iter_gpus().find_map(|slot| slot.resource.as_ref()) else {
                return Err(Error::bad_input(format!("{requested} assigns no GPU device")).hint(
                    format!(
                        "a host has devices for at most {} GPUs, not overcommitted",
                        Host::DEVICES
                    ),
                ));
            };
            let assigned = i128::from(resources.amount(numbered)) * i128::from(scale_of(resource));
            if assigned < i128::from(amount) * i128::from(scale_of(numbered)) {
                return Err(Error::bad_input(format!(
                    "{requested} assigns no GPU device, because the devices are {numbered}"
                ))
                .hint(format!("request the same amount of {numbered} too")));
            }
        }
        Ok(())
    }

    /// Iterates over the GPU amounts in `resources` that have capacity here but no devices.
    fn iter_counted_gpus<'a>(
        &'a self,
        resources: &'a Resources,
    ) -> impl Iterator<Item = (&'a Name, i64)> {
        resources.iter().filter(|(resource, amount)| {
            *amount > 0
                && is_gpu(resource)
                && self.capacity.amount(resource) > 0
                && !self.has_devices_of(resource)
        })
    }
}
