//! What a page takes its reader to have already.

/// A new folder, which the blocks of a page use from some block on.
pub struct Scene {
    page: &'static str,
    /// How that block begins. Empty: the page starts here.
    pub from: &'static str,
    /// Fills the folder, in which the page's latest config block is `pool.yaml`.
    pub script: &'static str,
    /// Empty: the machine's clock.
    pub now: &'static str,
    /// The time that passes after each command of a transcript.
    pub pause: &'static str,
}

const fn scene(page: &'static str, from: &'static str, script: &'static str) -> Scene {
    Scene { page, from, script, now: "", pause: "0" }
}

const fn at(now: &'static str, scene: Scene) -> Scene {
    Scene { now, ..scene }
}

/// Jobs of five days from 1 March 2026, in bursts that make some wait.
pub fn workload() -> String {
    let job = |number: usize| {
        let at = 1_772_323_200 + number / 10 * 43_200 + number % 10;
        let (label, id) = (["gpu", "precise", "f20"][number % 3], 4_700 + number);
        format!("{at},{label},physics,ann,1800,{id}\n")
    };
    ["at,label,group,user,duration,id\n".to_owned()].into_iter().chain((0..100).map(job)).collect()
}

const SITE: &str = r#"
cp "$FIXTURES/manual/site.yaml" pool.yaml
fairlog simulate ../workload.csv --config pool.yaml
fairlog backup ../prod.db
echo 'policy: {order: fifo}' | cat pool.yaml - > new.yaml
echo 'select * from waits' > report.sql"#;

/// The demo's store as it was before the cure.
const STARVED: &str = r#"
fairlog demo --now 2026-03-02T01:00:00Z
cure=$(fairlog sql --db fairlog-demo.db -o csv "select max(seq) - 1 from events where kind = 'configured'" | tail -1)
fairlog export --db fairlog-demo.db --until "e$cure" starved.jsonl
fairlog import starved.jsonl
ln -s "$FIXTURES/manual/stand-in" check.sh
labels='labels: [{name: precise, resources: {servers: 1}, weight: 4}, {name: f20, resources: {servers: 1}}]'
echo "$labels" > old.yaml
printf '%s\n' "$labels" 'policy: {order: proportional}' > new.yaml"#;

const HISTORIES: &str = r#"
cp "$FIXTURES"/history/* .
cp lab.sacct jobs.sacct
cp pods.csv openb_pod_list_default.csv
cp pod-nodes.csv openb_node_list_all_node.csv"#;

const TWO_ASK: &str = r#"
export FAIRLOG_NOW=2026-01-01T00:00:00Z
fairlog apply pool.yaml --set 'hosts[pool]={capacity: {cpu: 100}}' --set 'labels[slot]={resources: {cpu: 1}}'
fairlog demand slot -n 50 --group b
export FAIRLOG_NOW=2026-01-01T01:00:00Z
fairlog demand slot -n 100 --group a.a1 --no-round
fairlog demand slot -n 100 --group a.a2"#;

const ONE_GPU_SHORT: &str = r#"
fairlog apply pool.yaml
fairlog demand build -n 2
for demand in 2 3 4 5 6 7 8 9 10 11 12; do fairlog demand train -n 3; done"#;

const POOL: &str = r#"cp "$FIXTURES/manual/site.yaml" pool.yaml; fairlog apply pool.yaml"#;

const SCENES: &[Scene] = &[
    Scene { pause: "5m", ..at("2026-01-01T00:00:00Z", scene("README.md", "", "")) },
    scene("README.md", "fairlog import", HISTORIES),
    scene("docs/audit.md", "", SITE),
    at("2026-03-01T22:00:00Z", scene("docs/audit.md", "$ fairlog why f20\n", STARVED)),
    at("2026-01-01T01:00:00Z", scene("docs/groups.md", "$ fairlog list groups", TWO_ASK)),
    scene("docs/history.md", "", HISTORIES),
    scene("docs/history.md", "fairlog simulate", HISTORIES),
    scene("docs/history.md", "$ fairlog import github", HISTORIES),
    scene("docs/history.md", "$ fairlog import lab", HISTORIES),
    scene("docs/live.md", "grant=", POOL),
    scene("docs/live.md", "cp -r fixtures", r#"ln -s "$FIXTURES" fixtures"#),
    scene("docs/nova.md", "", r#"cp "$FIXTURES/nova/nova.conf" ."#),
    scene("docs/placement.md", "fairlog explain", ONE_GPU_SHORT),
    scene("docs/replay.md", "$ fairlog replay\n", TAMPERED),
    scene("docs/replay.md", "fairlog replay --set", SITE),
    scene("docs/server.md", "", r#"cp "$FIXTURES/manual/site.yaml" pool.yaml"#),
    scene("docs/sql.md", "", SITE),
    scene("docs/web.md", "fairlog token", POOL),
    scene("docs/web.md", "fairlog report", SITE),
];

/// The SQL of a file `tamper.sql` is run on the store behind fairlog's back.
const TAMPERED: &str = r#"
fairlog simulate ../workload.csv --config "$FIXTURES/manual/site.yaml"
echo "UPDATE events SET body = json_set(body, '$.wait_s', 7) WHERE kind = 'granted' AND subject = 39" > tamper.sql"#;

/// The scenes of `page` that could begin with `block`.
pub fn of(page: &str, block: &str) -> impl Iterator<Item = &'static Scene> {
    SCENES.iter().filter(move |scene| scene.page == page && block.starts_with(scene.from))
}

/// How many scenes `page` has besides the one that it starts in.
pub fn later_in(page: &str) -> usize {
    SCENES.iter().filter(|scene| scene.page == page && !scene.from.is_empty()).count()
}
