//! Random configs and requests.

use fairlog::{
    decide::Request,
    event::Launched,
    import::config,
    model::{
        Ask, Config, Demand, GrantId, GrantState, HostState, Name, Order, Span, Timestamp,
        config::{Change, Draft},
        placement::Needs,
    },
    state::{Grant, State},
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const LABELS: [&str; 5] = ["small", "large", "gpu", "zoned", "apart"];
/// These need more of a host than room.
pub const PARTICULAR: [&str; 5] = ["gpu", "apart", "pinned", "router", "near"];
/// The most grants on one host, under the filter `crowding`.
pub const CROWD: i64 = 6;
const GROUPS: [&str; 6] = ["", "a", "a.x", "a.y", "b", "b.undeclared"];

pub struct World {
    random: ChaCha8Rng,
    /// How often, in a hundred, a step is an arrival. Some runs build a long backlog.
    pressure: usize,
    /// How many hosts each entry of the config stands for, and so how large demands are.
    scale: u32,
    /// Whether it also has NUMA cells, named devices, aggregates, filters, weighers and fixed quotas.
    is_rich: bool,
    /// Whether labels that need more than room have warm stock, and demands bring affinity.
    is_stocked: bool,
    /// What no two units of the label `apart` may share.
    apart_by: &'static str,
    keys: u32,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (pressure, scale) =
            (25 + seed as usize % 4 * 10, if seed.is_multiple_of(13) { 7 } else { 1 });
        let (random, is_rich) = (ChaCha8Rng::seed_from_u64(seed), [0, 1, 4].contains(&(seed % 7)));
        let apart_by = if [0, 6, 9].contains(&(seed % 11)) { "zone" } else { "host" };
        let is_stocked = [0, 7, 8, 9, 10].contains(&(seed % 17));
        Self { random, pressure, scale, is_rich, is_stocked, apart_by, keys: 0 }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.random.next_u64() % bound as u64) as usize
    }

    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn seconds(&mut self, most: usize) -> Span {
        Span::from_secs(1 + self.below(most) as i64)
    }

    /// The clock mostly ticks, and sometimes stands still or jumps either way.
    pub fn later_or_earlier(&mut self, now: Timestamp) -> Timestamp {
        match self.below(50) {
            0 => now - self.seconds(600),
            1 => now + self.seconds(100_000),
            2..=9 => now,
            _ => now + Span::from_millis(self.below(60_000) as i64),
        }
    }

    pub fn first_config(&mut self) -> Vec<Change> {
        let mut text = "hosts:\n".to_owned();
        for host in 0..if self.scale > 1 { 12 } else { self.one_of(&[1, 2, 3, 5, 12]) } {
            text += &self.host(&format!("h{host}"), self.scale);
        }
        text += &format!(
            "labels:
  - {{name: small, resources: {{cpu: 1, memory: 1}}, min-ready: {}, max-ready-age: 1h}}
  - {{name: large, resources: {{cpu: 6, memory: 4}}, min-ready: {}}}
  - {{name: gpu, resources: {{cpu: 1, gpu: {}}}}}
  - {{name: zoned, resources: {{cpu: 2, memory: 6}}, requires: {{zone: z0}}, weight: 3}}
  - {{name: apart, resources: {{cpu: 1}}, tags: [lone], affinity: [{{apart: [lone], by: {}}}]}}\n",
            self.one_of(&[0, 0, 3]),
            self.one_of(&[0, 0, 1]),
            self.one_of(&["1", "0.5"]),
            self.apart_by,
        );
        if self.is_rich {
            text += &self.riches();
        }
        if self.chance(70) {
            let a = self.one_of(&[
                "",
                "",
                ", ceiling: {cpu: 10}",
                ", preemption: fence",
                ", priority: 1",
            ]);
            let x = self.one_of(&["", "", "", ", max-running: 2", ", accept-surplus: false"]);
            let y = self.one_of(&["", "", "", ", preemption: exempt"]);
            let b = self.one_of(&["", ", user-limits: {'*': {ceiling: {cpu: 7}}}"]);
            text += &format!(
                "groups: [{{name: a, share: 0.6{a}}}, {{name: a.x, share: 0.5{x}}}, \
                 {{name: a.y, share: 0.5{y}}}, {{name: b, share: 0.4{b}}}]\n"
            );
        }
        let base = Config::default();
        let mut draft = read(&text, &base);
        if self.is_rich && text.contains("groups:") {
            let settings = [
                "groups[b].quota={cpu: 8}",
                "groups[a.x].autoregroup=true",
                "groups[a].priority-fence=true",
                "groups[a.y].priority=1",
                "groups[a.y].preempt-delay=2m",
                "policy.group-rules=[{to: b, users: [u3]}, {to: '{group}', undeclared: any}, {to: a}]",
                "policy.user-factors={u1: 4}",
                "policy.quota-resources=[cpu]",
            ];
            for _ in 0..3 {
                config::set(&mut draft, &base, self.one_of(&settings)).unwrap();
            }
        }
        if self.is_stocked {
            for label in &PARTICULAR[..if self.is_rich { 5 } else { 2 }] {
                let setting = format!("labels[{label}].min-ready={}", self.below(3));
                config::set(&mut draft, &base, &setting).unwrap();
            }
        }
        for _ in 0..5 {
            config::set(&mut draft, &base, &self.setting()).unwrap();
        }
        base.plan(&draft, false).unwrap().changes
    }

    /// Further labels, and the sections that only some pools have.
    fn riches(&mut self) -> String {
        let mut text = "\
  \x20 - {name: pinned, resources: {cpu: 2, memory: 2}, numa: {pin: true}}
  - {name: router, resources: {cpu: 1}, devices: [{class: nic}], prefers: {zone: z1}}
  - {name: near, resources: {cpu: 2}, affinity: [{together: [near], by: zone}]}
placement: {device-classes: {nic: {requires: {kind: nic}}}}
aggregates:
  - {name: dense, hosts: ['h0*', 'h1*'], overcommit: {cpu: 2}}
  - {name: private, hosts: ['h2*'], admits: {group: {not: b}}}
"
        .to_owned();
        if self.chance(30) {
            text += &format!(
                "filters: [{{name: crowding, requires: {{host.grants: {{below: {CROWD}}}}}}}]\n"
            );
        }
        if self.chance(40) {
            text += "weighers: [{name: ram, by: {host.free.memory: 1}, scale: range}]\n";
        }
        text
    }

    fn host(&mut self, name: &str, count: u32) -> String {
        let (cpu, gpu, zone) = (self.one_of(&[4, 8, 16]), self.one_of(&[0, 0, 2]), self.below(2));
        let mut more =
            self.one_of(&["", "", "", ", labels: [small, gpu]", ", driver: true"]).to_owned();
        if self.is_rich {
            let parts = [
                ", cells: [{id: 0, capacity: {memory: 8}, dedicated: 0-3, cores: [[0, 2], [1, 3]]}, \
                 {id: 1, capacity: {memory: 8}, dedicated: 4-5}]",
                ", devices: [{name: nic, count: 2, attributes: {kind: nic}}]",
                ", reserved: {cpu: 1}",
            ];
            more.extend(parts.into_iter().filter(|_| self.chance(50)));
        }
        format!(
            "  - {{name: {name}, count: {count}, capacity: {{cpu: {cpu}, memory: 16, gpu: {gpu}}}, \
             attributes: {{zone: z{zone}}}{more}}}\n"
        )
    }

    fn setting(&mut self) -> String {
        match self.below(25) {
            0 => "placement.prefer=pack".to_owned(),
            1 => format!("placement.{}", self.one_of(&["subset=3", "shuffle=true"])),
            2 => format!("policy.{}", self.one_of(&["round-robin-rate=2", "allocation-rounds=1"])),
            _ => self.policy(),
        }
    }

    fn policy(&mut self) -> String {
        let order = format!("order={}", self.one_of(Order::ALL));
        let settings = [
            &order,
            &order,
            &order,
            "order=fair",
            "backfill=false",
            "backfill=true",
            "backfill=true",
            "preempt=true",
            "preempt=true",
            "preempt=false",
            "preempt-grace=90",
            "preempt-grace=0",
            "preempt-delay=45",
            "ageing=10m",
            "enforce-limits=false",
            "max-hold-age=1h",
        ];
        format!("policy.{}", self.one_of(&settings))
    }

    /// The next request, which may well be one that must be refused. `None` is a bare round.
    pub fn request(&mut self, state: &State) -> Option<Request> {
        if self.chance(self.pressure) {
            let count = if self.chance(4) { 20 } else { 1 + self.below(2) };
            return Some(Request::Demand((0..count).map(|_| self.demand()).collect()));
        }
        let grant = state.grants.values().nth(self.below(state.grants.len().max(1)));
        let id = grant.map_or(GrantId(999_999), |grant| grant.id);
        let hosts: Vec<Name> = state.config.hosts.keys().cloned().collect();
        Some(match self.below(40) {
            0 | 1 => Request::Hold {
                grants: vec![id],
                reason: None,
                duration: self.chance(70).then(|| self.seconds(900)),
            },
            2 => Request::Unhold(vec![
                state
                    .grants
                    .values()
                    .find(|grant| grant.state == GrantState::Held)
                    .map_or(id, |grant| grant.id),
            ]),
            3..=5 => {
                let demand = state.demands.keys().nth(self.below(state.demands.len().max(1)))?;
                Request::Cancel { demands: vec![*demand], lease_expired: self.chance(30) }
            }
            6 => Request::Mark {
                hosts: vec![self.one_of(&hosts)],
                state: self.one_of(HostState::ALL),
                reason: None,
            },
            7 => Request::Mark { hosts, state: HostState::Up, reason: None },
            8 => self.revision(state, &hosts)?,
            9 | 10 => {
                let building =
                    state.grants.values().find(|grant| grant.state == GrantState::Building);
                Request::LaunchFailed {
                    grant: building.map_or(id, |grant| grant.id),
                    reason: "no image".into(),
                }
            }
            11 | 12 => return None,
            _ => {
                let grants = grant.into_iter().chain(state.grants.values()).map(Box::as_ref);
                advance_grant(grants, || self.below(self.scale.pow(2) as usize + 1))?
            }
        })
    }

    fn revision(&mut self, state: &State, hosts: &[Name]) -> Option<Request> {
        let (mut draft, config) = (Draft::default(), &*state.config);
        let mut set = |assignment: String| config::set(&mut draft, config, &assignment).unwrap();
        match self.below(8) {
            0 => set(format!(
                "hosts[{}].capacity.cpu={}",
                self.one_of(hosts),
                self.one_of(&[2, 8, 16])
            )),
            1 => set(format!("labels[small].min-ready={}", self.below(4))),
            2 => set(format!("labels[large].resources.cpu={}", 5 + self.below(3))),
            // These sort before the others, and so change every id.
            3 => {
                draft =
                    read(&format!("hosts:\n{}", self.host(&format!("a{}", state.seq), 1)), config)
            }
            4 => {
                draft = read(
                    &format!("labels: [{{name: a{}, resources: {{cpu: 1}}}}]", state.seq),
                    config,
                )
            }
            5 if self.is_rich && hosts.len() > 1 => set(format!("hosts[{}]=", self.one_of(hosts))),
            5 | 6 if self.is_stocked => {
                set(format!("hosts[{}].capacity.gpu={}", self.one_of(hosts), 1 + self.below(2)))
            }
            _ => set(self.setting()),
        }
        Some(config.plan(&draft, false).unwrap().changes)
            .filter(|changes| !changes.is_empty())
            .map(Request::Configure)
    }

    fn demand(&mut self) -> Demand {
        let count = self.one_of(&[1, 1, 1, 2, 3]) * self.one_of(&[1, self.scale]);
        let is_particular = self.is_rich && self.chance(30);
        let labels = if is_particular { PARTICULAR } else { LABELS };
        let mut demand = Demand::of(self.one_of(&labels), count);
        if self.chance(30) {
            let (cpu, memory) = (1000 * (1 + self.below(9) as i64), self.below(10) as i64);
            demand.asks[0].resources =
                [("cpu".into(), cpu), ("memory".into(), memory)].into_iter().collect();
        }
        if self.chance(8) {
            demand.asks.push(Ask {
                label: "small".into(),
                count: 2,
                resources: Default::default(),
            });
        }
        demand.gang = self.chance(20)
            && (self.is_rich || !PARTICULAR.contains(&demand.asks[0].label.as_str()));
        demand.together = (demand.gang && self.chance(40))
            .then(|| Box::new(self.one_of(&["host", "zone"]).into()));
        demand.group = self.one_of(&GROUPS).into();
        demand.user = self.one_of(&["u1", "u2", "u3"]).into();
        demand.priority = self.one_of(&[0, 0, 0, 1, -1]);
        demand.limit = self.chance(50).then(|| self.seconds(3_000));
        demand.lease = self.chance(10).then(|| Span::from_secs(30));
        demand.queue_anyway = self.chance(5);
        if self.chance(10) {
            let requires = [("zone".into(), self.one_of(&["z0", "z1"]).into())].into();
            demand.needs = Some(Needs { requires, ..Needs::default() }.into());
        }
        if self.is_stocked
            && demand.asks.len() == 1
            && demand.asks[0].label == "small"
            && self.chance(30)
        {
            let needs = serde_json::json!({"tags": ["lone"], "affinity": [{"apart": "lone", "by": self.apart_by}]});
            demand.needs = Some(serde_json::from_value::<Needs>(needs).unwrap().into());
        }
        self.keys += 1;
        demand.key = self.chance(20).then(|| Box::new(format!("key-{}", self.keys).into()));
        demand
    }
}

/// Returns the request that moves the first of `grants` towards its end. A release also includes
/// up to `get_extra_count()` of the others.
pub fn advance_grant<'a>(
    mut grants: impl Iterator<Item = &'a Grant>,
    get_extra_count: impl FnOnce() -> usize,
) -> Option<Request> {
    let grant = grants.next()?;
    Some(match grant.state {
        GrantState::Building => {
            Request::Launched(Launched { grant: grant.id, output: "ready".into() })
        }
        GrantState::Ending if grant.until.is_none() => Request::Deleted(grant.id),
        _ => {
            let others = grants.filter(|other| other.state == GrantState::InUse);
            let grants = others.take(get_extra_count()).chain([grant]);
            let grants = grants.map(|grant| grant.id).collect();
            Request::Release { grants, failed: false, reason: None }
        }
    })
}

fn read(text: &str, base: &Config) -> Draft {
    config::read_text("pool.yaml", text, &config::Options::default(), base).unwrap()
}
