//! Nova's 13 weighers.

use super::{Release, conf::Conf};
use crate::{
    Result,
    model::{
        config::{Draft, Section},
        placement::{
            Ratios,
            Scale::{self, Largest, Range},
            Weigher,
        },
    },
};

const METRICS: &str = "MetricsWeigher";
const IMAGE: &str = "ImagePropertiesWeigher";

/// Each weigher: its name, the first word of its key, the fact that it reads, its scale, its
/// default multiplier and the first release that has it.
const WEIGHERS: [(&str, &str, &str, Scale, f64, u8); 13] = [
    ("RAMWeigher", "ram", "host.free.memory/Mi", Largest, 1.0, 18),
    ("CPUWeigher", "cpu", "host.room.cpu", Largest, 1.0, 18),
    ("DiskWeigher", "disk", "host.free.disk/Mi", Largest, 1.0, 18),
    ("IoOpsWeigher", "io_ops", "host.launches", Largest, -1.0, 18),
    ("PCIWeigher", "pci", "host.free-devices", Range, 1.0, 18),
    (METRICS, "metrics", "", Range, 1.0, 18),
    ("ServerGroupSoftAffinityWeigher", "soft_affinity", "host.together", Range, 1.0, 18),
    ("ServerGroupSoftAntiAffinityWeigher", "soft_anti_affinity", "host.apart", Range, 1.0, 18),
    ("BuildFailureWeigher", "build_failure", "host.failures", Range, 1e6, 18),
    ("CrossCellWeigher", "cross_cell_move", "host.preferred", Range, 1e6, 21),
    ("NumInstancesWeigher", "num_instances", "host.grants", Range, 0.0, 28),
    ("HypervisorVersionWeigher", "hypervisor_version", "hypervisor.version", Range, 1.0, 28),
    (IMAGE, "image_props", "host.alike.image.*", Range, 0.0, 31),
];

/// Gives every one of Nova's weighers an entry, or a removal, so that none outlives its nova.conf.
pub(super) fn lower(conf: &Conf, draft: &mut Draft) -> Result<()> {
    let paths = conf.list("weight_classes").unwrap_or_else(|| vec!["all_weighers"]);
    let classes: Vec<_> =
        paths.iter().map(|path| path.rsplit('.').next().unwrap_or(path)).collect();
    for (name, word, fact, scale, usual, since) in WEIGHERS {
        let by_aggregate = format!("{word}_weight_multiplier");
        let key = if name == METRICS { "weight_multiplier" } else { &by_aggregate };
        let is_shipped = conf.release >= Release(since);
        let is_enabled = classes.contains(&name) || is_shipped && classes.contains(&"all_weighers");
        let mut weigher = Weigher {
            scale,
            multiplier_from: (conf.release > Release::ROCKY)
                .then(|| format!("metadata.{by_aggregate}").into()),
            ..Weigher::of(name, fact, conf.number(key)?.unwrap_or(usual))
        };
        if weigher.multiplier < 0.0
            && matches!(word, "pci" | "soft_affinity" | "soft_anti_affinity")
        {
            return Err(conf.fault(key, "is below 0, which Nova does not accept"));
        }
        if conf.is_set(key) && !is_enabled {
            let why =
                if is_shipped { "weight_classes leaves it out" } else { "this release lacks it" };
            draft.notes.push(format!("{key} does nothing: it is for {name}, and {why}"));
        }
        refine(conf, word, &mut weigher)?;
        if is_enabled
            && name == METRICS
            && !weigher.by.is_empty()
            && conf.flag("required")? != Some(false)
        {
            draft.notes.push(
                "a host that lacks a weighed metric gets weight_of_unavailable, where Nova would fail the request"
                    .to_owned(),
            );
        }
        draft.entry(Section::Weighers, name, &is_enabled.then_some(weigher), &conf.source(&[key]));
    }
    let is_known =
        |class: &str| class == "all_weighers" || WEIGHERS.iter().any(|each| each.0 == class);
    for (path, _) in paths.iter().zip(classes).filter(|(_, class)| !is_known(class)) {
        draft.notes.push(format!(
            "{} is not one of Nova's weighers and is NOT applied; write what it does under `weighers` in a native file",
            path.escape_debug()
        ));
    }
    Ok(())
}

/// Adds what one fact and a multiplier do not say.
fn refine(conf: &Conf, word: &str, weigher: &mut Weigher) -> Result<()> {
    let terms = |key, prefix: &str| {
        let mut terms = Ratios::new();
        for (name, ratio) in conf.ratios(key)? {
            *terms.entry(format!("{prefix}{name}").into()).or_default() += ratio;
        }
        Ok::<_, crate::Error>(terms)
    };
    if matches!(word, "pci" | "soft_anti_affinity") {
        weigher.by.values_mut().for_each(|ratio| *ratio = -1.0);
    }
    match word {
        "pci" => (weigher.base, weigher.floor) = (100.0, Some(1.0)),
        "build_failure" => weigher.penalty = true,
        "metrics" => {
            weigher.by = terms("weight_setting", "metrics.")?;
            weigher.missing = Some(conf.number("weight_of_unavailable")?.unwrap_or(-10_000.0));
        }
        "image_props" => {
            let listed = terms("image_props_weight_setting", "host.alike.image.")?;
            if !listed.is_empty() {
                weigher.by = listed;
            }
            // Nova skips this weigher when the file's multiplier is 0, whatever aggregates say.
            weigher.multiplier_from.take_if(|_| weigher.multiplier == 0.0);
        }
        _ => {}
    }
    Ok(())
}
