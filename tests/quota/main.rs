//! Groups, quotas and people.

#[path = "../common/mod.rs"]
mod common;
mod htcondor;
mod people;
mod properties;
mod report;
mod sharing;

use common::Pool;
use serde_json::Value;

/// One host of `slots` cores and the one-core label `slot`, with `rest` of the config.
fn pool_of(slots: u64, rest: &str) -> Pool {
    Pool::new(&slots_config(slots, rest))
}

fn slots_config(slots: u64, rest: &str) -> String {
    format!(
        "hosts: [{{name: pool, capacity: {{cpu: {slots}}}}}]
labels: [{{name: slot, resources: {{cpu: 1}}}}]
{rest}"
    )
}

/// Each group asks for so many slots, and all meet in one round.
fn ask(pool: &Pool, asks: &[(&str, u64)]) {
    let rows: String = asks
        .iter()
        .flat_map(|(group, count)| ["slot,", group, &format!(",{count}\n")].map(String::from))
        .collect();
    pool.file("asks.csv", format!("label,group,count\n{rows}"));
    pool.ok("demand --file asks.csv");
}

/// The grants in use by each value of `column`, such as `a=3 b=7`.
fn in_use_by(pool: &Pool, column: &str) -> String {
    let query = format!(
        "select coalesce(d.{column}, '') || '=' || count(*) from grants g join demands d on d.id = g.demand
         where g.state = 'in-use' group by d.{column}"
    );
    pool.sql(&query).join(" ")
}

fn in_use(pool: &Pool) -> String {
    in_use_by(pool, "group_name")
}

/// Releases the oldest grant of `group`.
fn release_from(pool: &Pool, group: &str) {
    let oldest = pool.one(&format!(
        "select min(id) from grants where state = 'in-use' and group_name = '{group}'"
    ));
    pool.ok(&format!("release {oldest}"));
}

/// The present cause of a group's wait, and the setting behind it if there is one.
fn cause(pool: &Pool, group: &str) -> String {
    pool.one(&format!(
        "select trim(body ->> 'cause' || ' ' || coalesce(body ->> '$.obstacle.rule', '')) from events
         where kind = 'waiting' and body ->> 'group' = '{group}' order by seq desc limit 1"
    ))
}

/// The row of `list groups` for one group.
fn standing(groups: &Value, name: &str) -> Value {
    groups.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap().clone()
}
