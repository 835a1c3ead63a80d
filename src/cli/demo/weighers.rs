//! From the openstack-discuss list, April 2019: with `ram_weight_multiplier = -1`, Nova still put
//! the emptier host first, and its log could not say why. Three different causes give that order.

use serde_json::json;

use super::Stage;
use crate::{Result, import::config, model::Span};

const FLAVORS: &str =
    r#"[{"Name": "m1.small", "VCPUs": 1, "RAM": 2048, "Disk": 20, "Properties": {}}]"#;

/// One way that the operator's cloud may have been.
struct Variant {
    story: &'static str,
    /// The section of nova.conf in which the multiplier stands.
    section: &'static str,
    cpu_ratio: u32,
    failed_builds: u32,
}

const AS_MEANT: Variant = Variant {
    story: "1. The setting as it was meant. The fuller host, cpu2, wins, so this is not what happened.",
    section: "filter_scheduler",
    cpu_ratio: 16,
    failed_builds: 0,
};

const VARIANTS: [Variant; 4] = [
    AS_MEANT,
    Variant {
        story: "2. The setting in a section where Nova never looks.",
        section: "scheduler",
        ..AS_MEANT
    },
    Variant {
        story: "3. The setting in force, but CPUs not overcommitted, so that one in use counts for more.",
        cpu_ratio: 1,
        ..AS_MEANT
    },
    Variant {
        story: "4. The setting in force, but a build once failed on cpu2.",
        failed_builds: 1,
        ..AS_MEANT
    },
];

pub(super) fn play(stage: &mut Stage) -> Result<()> {
    let pause = Span::from_secs(60);
    stage.begin(pause * VARIANTS.len() as i64)?;
    stage.say(
        "An operator set ram_weight_multiplier = -1, so that Nova would fill cpu2, which has one\n\
         instance, before the empty cpu1. The log showed cpu1 first and gave no weights.\n\
         Here are the same two hosts, in four ways that the cloud may have been.",
    )?;
    stage.apply("flavors.json", FLAVORS)?;
    for (Variant { story, section, cpu_ratio, failed_builds }, number) in
        VARIANTS.into_iter().zip(1..)
    {
        stage.pass(pause);
        stage.say(story)?;
        let conf = format!(
            "[DEFAULT]\ncpu_allocation_ratio = {cpu_ratio}\n[{section}]\nram_weight_multiplier = -1\n"
        );
        let read = config::read_text("nova.conf", &conf, &Default::default(), &Default::default())?;
        // The first note only names the release.
        read.notes
            .iter()
            .skip(1)
            .try_for_each(|note| stage.say(&format!("`apply` says: {note}")))?;
        stage.apply("nova.conf", &conf)?;
        stage.apply("hosts.json", &hosts(failed_builds))?;
        let grant = format!("g{number}");
        stage.run(&["demand", "m1.small"])?;
        stage.show(&["explain", &grant])?;
        stage.run(&["release", &grant])?;
    }
    stage.say("The store is still there. Try: fairlog explain g3 -o json, or fairlog log.")
}

/// The free RAM and disk are those in the report's log line.
fn hosts(failed_builds: u32) -> String {
    let host = |name, instances: u32, free_ram_mb: u32, free_disk_mb: u32, failed_builds| {
        json!({
            "host": name,
            "vcpus_total": 8,
            "vcpus_used": instances,
            "num_instances": instances,
            "total_usable_ram_mb": 32_665,
            "free_ram_mb": free_ram_mb,
            "total_usable_disk_gb": 1_862,
            "free_disk_mb": free_disk_mb,
            "failed_builds": failed_builds,
        })
    };
    json!([
        host("cpu1", 0, 32_153, 1_906_688, 0),
        host("cpu2", 1, 30_105, 1_886_208, failed_builds)
    ])
    .to_string()
}
