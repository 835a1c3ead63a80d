//! What rounds decide, through the real binary.

#[path = "../common/mod.rs"]
mod common;

mod gangs;
mod nodepool;
mod orders;
mod preemption;
mod reservations;
mod stock;
mod turns;

/// One host of `servers` slots, and one-slot labels, each given as its name and further fields.
fn slots(servers: u32, labels: &[&str]) -> String {
    let labels =
        labels.iter().map(|label| format!("  - {{resources: {{servers: 1}}, name: {label}}}\n"));
    format!(
        "hosts: [{{name: cloud, capacity: {{servers: {servers}}}}}]\nlabels:\n{}",
        labels.collect::<String>()
    )
}

/// `hosts` hosts of `cpu` cores, and the labels `small`, of one core, and `large`, of eight.
fn cores(hosts: u32, cpu: u32) -> String {
    format!(
        "hosts: [{{name: node, count: {hosts}, capacity: {{cpu: {cpu}}}}}]
labels: [{{name: small, resources: {{cpu: 1}}}}, {{name: large, resources: {{cpu: 8}}}}]\n"
    )
}

/// The most grants in a row that went to others than `label`.
fn longest_dry_run(winners: &[String], label: &str) -> usize {
    winners.split(|winner| winner == label).map(<[String]>::len).max().unwrap_or(0)
}

fn wins(winners: &[String], label: &str) -> usize {
    winners.iter().filter(|winner| *winner == label).count()
}
