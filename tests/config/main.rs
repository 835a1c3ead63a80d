//! Config files, native and foreign, and `--set`.

#[path = "../common/mod.rs"]
mod common;
mod htcondor;
mod native;
mod nodepool;
mod robustness;
mod yunikorn;

use common::{Pool, Ran, fixture};
use serde_json::Value;

/// Applies `text` to a new store.
fn apply(text: impl AsRef<[u8]>) -> Ran {
    let pool = Pool::empty();
    pool.file("config", text);
    pool.run("apply config")
}

/// A new store with a fixture applied, and what `apply` printed.
fn applied(name: &str) -> (Pool, String) {
    let pool = Pool::empty();
    let out = pool.run_args(&["apply", &fixture(name)]).expect(0).out;
    (pool, out)
}

/// The latest value that the log holds for an entry such as `policy.order` or `groups.a`.
fn entry(pool: &Pool, key: &str) -> Value {
    let bodies = pool.sql("select body from events where kind = 'configured' order by seq");
    let changes = bodies.iter().flat_map(|body| {
        serde_json::from_str::<Value>(body).unwrap()["changes"].as_array().unwrap().clone()
    });
    let (section, name) = key.split_once('.').unwrap();
    let mut changes =
        changes.filter(|change| change["section"] == section && change["name"] == name);
    changes.next_back().map_or(Value::Null, |change| change["value"].clone())
}

/// Everything that the log holds, as text.
fn log(pool: &Pool) -> String {
    pool.sql("select body from events").concat()
}
