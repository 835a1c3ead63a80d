//! The environment variables that restrict CUDA and ROCm to the granted GPUs.
//!
//! CUDA reads one list. ROCm filters twice: by `ROCR_VISIBLE_DEVICES`, and then, with indices into
//! that result, by `HIP_VISIBLE_DEVICES` (or the CUDA list if that is empty) or, for OpenCL, by
//! `GPU_DEVICE_ORDINAL`.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::{
    Error, Result,
    model::{
        Name,
        placement::{Site, is_gpu_id, parse_gpu_index},
    },
};

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const OPENCL: &str = "GPU_DEVICE_ORDINAL";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";

/// The GPU lists that this process inherited, as from an outer scheduler's allocation.
#[derive(Clone, Debug, Default)]
pub struct InheritedGpus(BTreeMap<&'static str, String>);

impl InheritedGpus {
    /// Reads the environment of this process.
    pub fn read() -> Self {
        let mut lists = BTreeMap::new();
        for variable in [CUDA, HIP, OPENCL, ROCR] {
            let Some(value) = std::env::var_os(variable) else { continue };
            // ROCm treats these two as unset if they are empty.
            if !(value.is_empty() && [HIP, OPENCL].contains(&variable)) {
                lists.insert(variable, value.to_string_lossy().into_owned());
            }
        }
        Self(lists)
    }

    /// Returns the machine's identifiers of the visible GPUs, or `None` if all are visible.
    fn list_visible_ids(&self) -> Result<Option<Vec<&str>>> {
        let outer = self.0.get(ROCR).map(|list| parse_list(list));
        let mut lists = Vec::new();
        for (_, list) in self.0.iter().filter(|(variable, _)| **variable != ROCR) {
            let inner = parse_list(list);
            // Slurm sets every variable to the same list unless it knows the vendor.
            let composed = match &outer {
                Some(outer) if *outer != inner => select_by_index(outer, &inner),
                _ => None,
            };
            lists.push(composed.unwrap_or(inner));
        }
        if !lists.iter().all_equal() {
            return Err(self.build_error("the lists name different GPUs"));
        }
        Ok(lists.pop().or(outer))
    }

    fn build_error(&self, reason: &str) -> Error {
        let lists = self.0.iter().map(|(variable, list)| format!("{variable}={list}")).join(" ");
        let variables = self.0.keys().join(" ");
        Error::bad_input(format!("inherited {lists}: {reason}"))
            .hint(format!("to let fairlog choose among the host's GPUs, `unset {variables}`"))
    }
}

/// Both runtimes ignore the first invalid entry and all that follow it.
fn parse_list(list: &str) -> Vec<&str> {
    list.split(',').map(str::trim).take_while(|id| is_gpu_id(id)).collect()
}

/// Returns `None` unless every entry of `indices` is an index into `list`.
fn select_by_index<'a>(list: &[&'a str], indices: &[impl AsRef<str>]) -> Option<Vec<&'a str>> {
    indices.iter().map(|index| list.get(parse_gpu_index(index.as_ref())?).copied()).collect()
}

/// A UUID may be abbreviated.
fn is_same_gpu(one: &str, other: &str) -> bool {
    one == other
        || parse_gpu_index(one).is_none() && (one.starts_with(other) || other.starts_with(one))
}

/// Maps the GPU devices of one host to the identifiers that a command on it must use.
#[derive(Clone, Debug, Default)]
pub struct GpuMap {
    ids: BTreeMap<Name, Name>,
    uses_rocr: bool,
}

impl GpuMap {
    /// Uses the host's own identifiers.
    pub fn new(site: &Site) -> Self {
        let names = site.devices.iter().map(|slot| &slot.name);
        let ids: BTreeMap<_, _> =
            names.filter_map(|name| Some((name.clone(), site.get_gpu_id(name)?))).collect();
        // An AMD UUID has 16 digits and no further hyphen.
        let is_amd_uuid = |id: &Name| {
            id.strip_prefix("GPU-").is_some_and(|uuid| uuid.len() == 16 && !uuid.contains('-'))
        };
        let uses_rocr = site.capacity.amount("amd.com/gpu") > 0 || ids.values().any(is_amd_uuid);
        Self { ids, uses_rocr }
    }

    /// Stays within `inherited`. If that omits a GPU of the host, then the host describes an outer
    /// allocation, and its indices are indices into the inherited list.
    pub fn with_inherited(site: &Site, inherited: &InheritedGpus) -> Result<Self> {
        let mut map = Self::new(site);
        let Some(visible) = inherited.list_visible_ids()? else { return Ok(map) };
        map.uses_rocr |= inherited.0.contains_key(ROCR);
        let (names, ids): (Vec<_>, Vec<_>) =
            site.iter_gpus().map(|slot| (slot.name.clone(), map.ids[&slot.name].clone())).unzip();
        if ids.iter().all(|id| visible.iter().any(|other| is_same_gpu(id, other))) {
            return Ok(map);
        }
        let Some(selected) = select_by_index(&visible, &ids) else {
            let reason = format!("it does not cover the host's GPUs {}", ids.join(","));
            return Err(inherited.build_error(&reason));
        };
        map.ids.extend(names.into_iter().zip(selected.into_iter().map(Name::from)));
        Ok(map)
    }

    /// Returns the identifier of the GPU that a grant calls `device`.
    pub fn get_id(&self, device: &str) -> Option<&Name> {
        self.ids.get(device)
    }

    /// Returns the variables that expose only the GPUs `ids`.
    pub fn build_environment(&self, ids: &[Name]) -> Vec<(&'static str, String)> {
        let list = ids.join(",");
        let rocm_list = if ids.is_empty() {
            // An empty list would expose every GPU to ROCm. An invalid index exposes none.
            "-1".to_owned()
        } else if self.uses_rocr {
            (0..ids.len()).join(",")
        } else {
            list.clone()
        };
        // CUDA's default order is fastest first, in which an index depends on the GPU models.
        let mut variables = vec![
            ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".to_owned()),
            (CUDA, list.clone()),
            (HIP, rocm_list.clone()),
            (OPENCL, rocm_list),
        ];
        if self.uses_rocr {
            variables.push((ROCR, list));
        }
        variables
    }
}
