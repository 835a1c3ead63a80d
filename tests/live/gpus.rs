//! The GPUs that a command sees.

use std::fs;

use nix::sys::signal::{Signal, kill};

use crate::{
    common::{Pool, Ran},
    support::*,
};

const LABEL: &str = "labels: [{name: gpu, resources: {gpu: 1}}]";
const FOUR_GPUS: &str = "hosts: [{name: box, capacity: {gpu: 4}}]";
const NVIDIA_UUID: &str = "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6";
const MIG_UUID: &str = "MIG-c7384736-a75d-5afc-978f-d2f1294409fd";
const AMD_UUID: &str = "GPU-deadbeefdeadbeef";

/// Runs a command that prints the CUDA, HIP, OpenCL and ROCR lists, separated by `|`.
fn run_printing_lists(pool: &Pool, flags: &str, inherited: &[(&str, &str)]) -> Ran {
    let script = r#"[ "$CUDA_DEVICE_ORDER" = PCI_BUS_ID ] && printf %s \
        "$CUDA_VISIBLE_DEVICES|$HIP_VISIBLE_DEVICES|$GPU_DEVICE_ORDINAL|${ROCR_VISIBLE_DEVICES-unset}""#;
    let mut command = pool.command();
    command.arg("run").args(flags.split_whitespace()).args(["--", "sh", "-c", script]);
    command.env("FAIRLOG_LOCKS", pool.path("")).env("CUDA_DEVICE_ORDER", "FASTEST_FIRST");
    let output = command.envs(inherited.iter().copied()).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Ran { status: output.status.code().unwrap(), out, err }
}

#[track_caller]
fn get_lists(pool: &Pool, flags: &str, inherited: &[(&str, &str)]) -> String {
    run_printing_lists(pool, flags, inherited).expect(0).out
}

#[test]
fn every_kind_of_gpu_config_yields_indices_or_uuids() {
    let format_devices = |names: [&str; 2]| {
        let [first, second] = names.map(|name| format!("{{name: {name}, resource: gpu}}"));
        format!("devices: [{{name: nic}}, {first}, {second}]")
    };
    let (plain, amd_lists) = ("{gpu: 1}", format!("{AMD_UUID}|0|0|{AMD_UUID}"));
    let mig_lists = format!("{MIG_UUID}|{MIG_UUID}|{MIG_UUID}|unset");
    for (host, resources, expected) in [
        ("devices: [{name: gpu, count: 2, resource: gpu}]", plain, "1|1|1|unset"),
        ("devices: [{name: GPU, count: 2, resource: gpu}]", plain, "1|1|1|unset"),
        (&format_devices(["right", "left"]), plain, "1|1|1|unset"),
        (&format_devices(["2", "5"]), plain, "5|5|5|unset"),
        (&format_devices([NVIDIA_UUID, MIG_UUID]), plain, &mig_lists),
        (&format_devices(["0", AMD_UUID]), plain, &amd_lists),
        ("capacity: {'gpu:a100': 2}", "{'gpu:a100': 1}", "1|1|1|unset"),
        ("capacity: {gpu: 2, 'gpu:a100': 2}", "{gpu: 1, 'gpu:a100': 1}", "1|1|1|unset"),
        ("capacity: {nvidia.com/gpu: 2}", "{nvidia.com/gpu: 1}", "1|1|1|unset"),
        ("capacity: {amd.com/gpu: 2}", "{amd.com/gpu: 1}", "1|0|0|1"),
    ] {
        let labels = format!("labels: [{{name: gpu, resources: {resources}}}]");
        let pool = pool(&format!("hosts: [{{name: box, {host}}}]\n{labels}"));
        pool.ok("demand gpu");
        assert_eq!(get_lists(&pool, "gpu", &[]), expected, "{host}");
        audit(&pool);
    }
}

#[test]
fn a_typed_label_gets_the_device_of_its_type_and_a_label_without_gpus_gets_none() {
    let pool = pool(
        "
hosts:
  - name: box
    capacity: {cpu: 1}
    devices: [{name: fast, resource: 'gpu:h100'}, {name: slow, resource: 'gpu:a100'}]
labels:
  - {name: h100, resources: {'gpu:h100': 1}}
  - {name: a100, resources: {'gpu:a100': 1}}
  - {name: cpu, resources: {cpu: 1}}",
    );
    assert_eq!(get_lists(&pool, "h100", &[]), "0|0|0|unset");
    assert_eq!(get_lists(&pool, "a100", &[]), "1|1|1|unset");
    assert_eq!(get_lists(&pool, "cpu", &[("HIP_VISIBLE_DEVICES", "1")]), "|-1|-1|unset");
}

#[test]
fn apply_refuses_a_config_that_does_not_identify_each_gpu() {
    let ambiguous = "does not determine which GPU has which type";
    for (host, resources, expected) in [
        ("capacity: {'gpu:h100': 1, 'gpu:a100': 1}", "{'gpu:h100': 1}", ambiguous),
        ("capacity: {gpu: 4, 'gpu:a100': 2, 'gpu:t4': 2}", "{gpu: 1}", ambiguous),
        ("capacity: {nvidia.com/gpu: 1, amd.com/gpu: 1}", "{amd.com/gpu: 1}", ambiguous),
        ("capacity: {gpu: 1}, devices: [{name: 0, resource: 'gpu:t4'}]", "{gpu: 1}", ambiguous),
        ("devices: [{name: a, resource: gpu}, {name: 0, resource: gpu}]", "{gpu: 1}", "a is not"),
        ("capacity: {gpu: 2, 'gpu:t4': 2}", "{'gpu:t4': 1}", "the devices are gpu"),
        ("capacity: {gpu: 2, nvidia.com/gpu: 2}", "{nvidia.com/gpu: 1}", "the devices are gpu"),
        (
            "capacity: {nvidia.com/gpu: 2}, overcommit: {nvidia.com/gpu: 2}",
            "{nvidia.com/gpu: 1}",
            "assigns no GPU device",
        ),
    ] {
        let pool = Pool::empty();
        let labels = format!("labels: [{{name: gpu, resources: {resources}}}]");
        pool.file("pool.yaml", format!("hosts: [{{name: box, {host}}}]\n{labels}"));
        pool.run("apply pool.yaml").says(2, expected);
    }
    let pool = pool(&format!("hosts: [{{name: box, capacity: {{gpu: 2, 'gpu:t4': 2}}}}]\n{LABEL}"));
    pool.run("apply --set labels[gpu].resources.gpu:t4=2").says(2, "the devices are gpu");
    run_printing_lists(&pool, "gpu --resource gpu:t4=2", &[]).says(2, "the devices are gpu");
    assert_eq!(pool.one("select count(*) from demands"), "0");
}

#[test]
fn a_command_stays_within_an_inherited_list() {
    let pool = pool(&format!("{FOUR_GPUS}\n{LABEL}"));
    pool.ok("demand gpu");
    let (cuda, hip) = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES");
    let rocr = "ROCR_VISIBLE_DEVICES";
    let uuids = "GPU-0000000a,GPU-0000000b,GPU-0000000c,GPU-0000000d";
    for (inherited, expected) in [
        (&[(cuda, "4,5,6,7")][..], "5,6|5,6|5,6|unset"),
        (&[(cuda, "3,2,1,0")], "1,2|1,2|1,2|unset"),
        (&[(hip, "4,5,6,7")], "5,6|5,6|5,6|unset"),
        (&[(rocr, "4,5,6,7")], "5,6|0,1|0,1|5,6"),
        (&[(rocr, "4,5,6,7"), (cuda, "4,5,6,7")], "5,6|0,1|0,1|5,6"),
        (&[(rocr, "2,3,4,5,6,7"), (hip, "2,3,4,5")], "5,6|0,1|0,1|5,6"),
    ] {
        assert_eq!(get_lists(&pool, "gpu -n 2", inherited), expected, "{inherited:?}");
    }
    assert!(get_lists(&pool, "gpu", &[(cuda, uuids)]).starts_with("GPU-0000000b|"));
    let demand_count = pool.one("select count(*) from demands");
    for list in ["", "4,5", "4,5,-1,6,7"] {
        run_printing_lists(&pool, "gpu", &[(cuda, list)]).says(2, "does not cover the host's GPUs");
    }
    run_printing_lists(&pool, "gpu", &[(cuda, "0,1,2,3"), (hip, "4,5,6,7")])
        .says(2, "the lists name different GPUs");
    assert_eq!(pool.one("select count(*) from demands"), demand_count);
}

#[test]
fn two_inherited_lists_never_put_two_commands_on_one_gpu() {
    let pool = pool(&format!("{FOUR_GPUS}\n{LABEL}"));
    let mut command = pool.command();
    command.args(["run", "gpu", "--", "sh", "-c", &gated("first")]);
    command.env("FAIRLOG_LOCKS", pool.path("")).env("CUDA_VISIBLE_DEVICES", "1,2,3,4");
    let mut first = Process::start(&pool, &mut command);
    pid_in(&pool, "first.pid");
    let mut second = run(&pool, "gpu", "[ -e first.go ]");
    second.until_it_says("an earlier command is still on 1");
    pool.file("first.go", "");
    first.expect(0);
    second.expect(0);
}

#[test]
fn the_gpus_of_another_host_are_not_exposed() {
    let pool = pool(&format!("hosts: [{{name: ws, count: 2, capacity: {{gpu: 1}}}}]\n{LABEL}"));
    assert_eq!(get_lists(&pool, "gpu --machine ws-1 --on ws-1", &[]), "0|0|0|unset");
    pool.ok("demand gpu --on ws-1");
    for flags in ["--machine ws-1 --any-host", "--machine ws-1 --on ws-2", "--machine x --any-host"]
    {
        let result = run_printing_lists(&pool, &format!("gpu {flags}"), &[]);
        assert_eq!(result.says(0, "granted on ws-2 are not exposed").out, "|-1|-1|unset");
    }
    assert_eq!(get_lists(&pool, "gpu --machine ws-2 --any-host", &[]), "0|0|0|unset");
}

#[test]
fn a_driver_gets_the_index_of_a_named_gpu() {
    let host = "{name: box, driver: true, devices: [{name: gpu, count: 2, resource: gpu}]}";
    let pool = pool(&format!("hosts: [{host}]\n{LABEL}"));
    let launch = "[sh, -c, 'echo $FAIRLOG_DEVICES=$CUDA_VISIBLE_DEVICES']";
    let drivers = format!("drivers: [{{hosts: [box], launch: {launch}, delete: ['true']}}]");
    pool.file("drivers.yaml", drivers);
    let _server = Server::start(&pool, "--drivers drivers.yaml");
    assert_eq!(pool.json("demand gpu --wait")["demands"][0]["grants"][0]["output"], "gpu-1=0");
}

#[test]
fn a_device_stays_locked_after_the_lock_directory_is_emptied() {
    for (first_share, second_share) in [("1", "1"), ("0.5", "1"), ("1", "0.5")] {
        let pool = pool(GPU);
        let directory = pool.path("tmp");
        fs::create_dir(&directory).unwrap();
        let flags = |share| format!("gpu --locks tmp --kill-after 1h --resource gpu={share}");
        let mut first =
            run(&pool, &flags(first_share), &format!("trap '' TERM; {}", gated("first")));
        let pid = pid_in(&pool, "first.pid");
        for entry in fs::read_dir(&directory).unwrap() {
            fs::remove_dir_all(entry.unwrap().path()).unwrap();
        }
        pool.ok("release g1");
        first.until_it_says("stopping the command");
        let mut second = run(&pool, &flags(second_share), "true");
        second.until_it_says("an earlier command is still on 0");
        kill(pid, Signal::SIGKILL).unwrap();
        first.expect(124);
        second.expect(0);
    }
}

#[test]
fn fractions_of_a_gpu_share_its_lock() {
    let pool = pool(GPU);
    let mut first = run(&pool, "gpu --resource gpu=0.5", &gated("first"));
    pid_in(&pool, "first.pid");
    run(&pool, "gpu --resource gpu=0.5", "touch first.go").expect(0);
    first.expect(0);
}
