//! The index against a plain scan that shares no code with it, on random pools and histories.

use std::{collections::BTreeMap, sync::Arc};

use fairlog::{
    decide::placement::{DemandShape, HostSelector, Occupant, PlacementHints, Placer},
    import::config,
    model::{
        Config, Demand, GrantId, HostState, Name, Resources, Timestamp,
        placement::{Assignment, Needs},
    },
    state::{Outage, State},
};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

const POOLS: u64 = 90;
const STEPS: u64 = 120;
const LABELS: [&str; 3] = ["any", "zoned", "graphic"];

struct Host {
    cpu: i64,
    overcommit: i64,
    memory: i64,
    gpus: usize,
    zone: u32,
    rack: u32,
    version: u32,
    /// Replaces the multiplier of the weigher `memory`.
    multiplier: Option<f64>,
    is_up: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Spread,
    Pack,
    /// Normalised weighers, as Nova has.
    Custom,
}

#[derive(Clone, Copy, PartialEq)]
enum Wish {
    None,
    Near { together: bool, by_rack: bool, soft: bool },
    Zone,
}

#[derive(Clone)]
struct Unit {
    label: usize,
    cpu: i64,
    memory: i64,
    gpu: i64,
    set: u32,
    wish: Wish,
}

struct Placed {
    id: GrantId,
    host: usize,
    unit: Unit,
    assignment: Option<Box<Assignment>>,
}

struct World {
    hosts: Vec<Host>,
    style: Style,
    /// Of the weighers `cpu`, `grants`, `memory` and `version`.
    multipliers: [f64; 4],
    most_grants: usize,
    placed: Vec<Placed>,
    /// Recent units with GPUs, each with its count.
    shapes: Vec<(Unit, f64)>,
    /// The labels that recently reserved hosts.
    contended_labels: Vec<usize>,
}

impl Unit {
    fn usual(label: usize) -> Self {
        Self {
            label,
            cpu: 1000,
            memory: 1,
            gpu: if label == 2 { 1000 } else { 0 },
            set: 0,
            wish: Wish::None,
        }
    }

    fn random(random: &mut ChaCha8Rng) -> Self {
        let label = random.random_range(0..LABELS.len());
        let wish = match random.random_range(0..8) {
            0..=2 => Wish::Near {
                together: random.random(),
                by_rack: random.random(),
                soft: random.random(),
            },
            3 => Wish::Zone,
            _ => Wish::None,
        };
        Self {
            label,
            cpu: *[500, 1000, 2000, 3000, 6000].choose(random).unwrap(),
            memory: random.random_range(0..9),
            gpu: if label == 2 { *[300, 500, 1000, 2000].choose(random).unwrap() } else { 0 },
            set: random.random_range(0..3),
            wish,
        }
    }

    fn resources(&self) -> Resources {
        let amounts = [("cpu", self.cpu), ("memory", self.memory), ("gpu", self.gpu)];
        amounts.into_iter().map(|(name, amount)| (name.into(), amount)).collect()
    }

    fn demand(&self) -> Demand {
        let set = format!("set{}", self.set);
        let mut needs = json!({"tags": [set]});
        match self.wish {
            Wish::None => {}
            Wish::Zone => needs["prefers"] = json!({"zone": 1}),
            Wish::Near { together, by_rack, soft } => {
                let (side, by) = (
                    if together { "together" } else { "apart" },
                    if by_rack { "rack" } else { "host" },
                );
                needs["affinity"] = json!([{side: set, "by": by, "soft": soft}]);
            }
        }
        let needs: Needs = serde_json::from_value(needs).unwrap();
        Demand { needs: Some(needs.into()), ..Demand::of(LABELS[self.label], 1) }
    }
}

impl World {
    fn random(random: &mut ChaCha8Rng) -> Self {
        // Some pools are all alike, so that ties are common.
        let variety = random.random_range(1..=3);
        let hosts = (0..random.random_range(2..48)).map(|_| Host {
            cpu: *[4, 8, 16][..variety].choose(random).unwrap(),
            overcommit: *[2, 1, 4][..variety].choose(random).unwrap(),
            memory: *[16, 24, 64][..variety].choose(random).unwrap(),
            gpus: *[4, 0, 2][..variety].choose(random).unwrap(),
            zone: random.random_range(0..variety as u32),
            rack: random.random_range(0..6),
            version: random.random_range(0..variety as u32),
            multiplier: *[None, None, Some(-2.0)][..variety].choose(random).unwrap(),
            is_up: random.random_bool(0.9),
        });
        Self {
            hosts: hosts.collect(),
            style: *[Style::Spread, Style::Pack, Style::Custom, Style::Custom]
                .choose(random)
                .unwrap(),
            multipliers: [(); 4].map(|()| *[1.0, 1.0, -1.0, 0.0, 2.5, 1e6].choose(random).unwrap()),
            most_grants: *[3, 1000].choose(random).unwrap(),
            placed: Vec::new(),
            shapes: Vec::new(),
            contended_labels: Vec::new(),
        }
    }

    /// Replaces either `shapes` or `contended_labels`, and returns both as hints.
    fn change_hints(&mut self, random: &mut ChaCha8Rng) -> Arc<PlacementHints> {
        if random.random() {
            self.contended_labels = (0..LABELS.len()).filter(|_| random.random_bool(0.3)).collect();
        } else {
            self.shapes.clear();
            for _ in 0..random.random_range(0..24) {
                let unit = Unit::random(random);
                if unit.gpu > 0 {
                    let label = random.random_range(1..=2);
                    self.shapes.push((Unit { label, ..unit }, random.random_range(1..50).into()));
                }
            }
        }
        let build_selector =
            |label: usize| HostSelector { label: LABELS[label].into(), submitter: None };
        let shapes = self.shapes.iter().map(|(unit, unit_count)| DemandShape {
            selector: build_selector(unit.label),
            constraints: None,
            resources: unit.resources(),
            unit_count: *unit_count,
        });
        let contended = self.contended_labels.iter().copied().map(build_selector).collect();
        Arc::new(PlacementHints { shapes: shapes.collect(), contended })
    }

    fn config(&self) -> Value {
        let hosts = self.hosts.iter().enumerate().map(|(index, host)| {
            json!({
                "name": format!("h{index:02}"),
                "capacity": {"cpu": host.cpu, "memory": host.memory, "gpu": host.gpus},
                "overcommit": {"cpu": host.overcommit},
                "attributes": {"zone": host.zone, "rack": host.rack, "version": host.version, "m": host.multiplier},
            })
        });
        let mut config = json!({
            "hosts": hosts.collect::<Value>(),
            "labels": [
                {"name": "any", "resources": {"cpu": 1, "memory": 1}},
                {"name": "zoned", "resources": {"cpu": 1, "memory": 1}, "requires": {"zone": 0}},
                {"name": "graphic", "resources": {"cpu": 1, "memory": 1, "gpu": 1}},
            ],
            "filters": [{"name": "limit", "requires": {"host.grants": {"below": self.most_grants}}}],
            "placement": {"prefer": if self.style == Style::Pack { "pack" } else { "spread" }},
        });
        if self.style == Style::Custom {
            let [cpu, grants, memory, version] = self.multipliers;
            config["placement"]["prefer"] = "custom".into();
            config["weighers"] = json!([
                {"name": "cpu", "by": {"host.free.cpu": 1}, "scale": "largest", "multiplier": cpu},
                {"name": "grants", "by": {"host.grants": 1}, "scale": "range", "multiplier": grants},
                {"name": "memory", "by": {"host.free.memory": 1}, "scale": "largest", "multiplier": memory, "multiplier-from": "m"},
                {"name": "version", "by": {"version": 1}, "scale": "range", "multiplier": version},
                {"name": "apart", "by": {"host.apart": -1}, "scale": "range", "multiplier-from": "m"},
                {"name": "together", "by": {"host.together": 1}, "scale": "range"},
            ]);
        }
        config
    }

    fn state(&self) -> State {
        let (text, base) = (self.config().to_string(), Config::default());
        let draft =
            config::read_text("pool.json", &text, &config::Options::default(), &base).unwrap();
        let config = base.plan(&draft, false).unwrap().config;
        let down = config.hosts.keys().zip(&self.hosts).filter(|(_, host)| !host.is_up);
        let outage = Outage { state: HostState::Down, since: Timestamp::EPOCH, reason: None };
        let outages = down.map(|(name, _)| (name.clone(), outage.clone())).collect();
        State { config: config.into(), outages, ..State::default() }
    }

    fn on(&self, host: usize) -> impl Iterator<Item = &Placed> {
        self.placed.iter().filter(move |placed| placed.host == host)
    }

    fn used(&self, host: usize, amount: fn(&Unit) -> i64) -> i64 {
        self.on(host).map(|placed| amount(&placed.unit)).sum()
    }

    /// The thousandths left of each GPU.
    fn gpus_left(&self, host: usize) -> Vec<i64> {
        let mut left = vec![1000; self.hosts[host].gpus];
        for (device, share) in
            self.on(host).flat_map(|placed| &placed.assignment).flat_map(|parts| parts.shares())
        {
            left[device.parse::<usize>().unwrap()] -= i64::from(share);
        }
        assert!(left.iter().all(|left| *left >= 0), "a device is shared beyond its whole");
        left
    }

    fn could_serve(&self, unit: &Unit, host: usize) -> bool {
        let host = &self.hosts[host];
        (unit.label != 1 || host.zone == 0)
            && unit.cpu <= host.cpu * 1000
            && unit.memory <= host.memory
            && unit.gpu <= host.gpus as i64 * 1000
    }

    fn neighbours(&self, unit: &Unit, host: usize, by_rack: bool) -> usize {
        let is_near = |other: usize| {
            other == host || by_rack && self.hosts[other].rack == self.hosts[host].rack
        };
        self.placed
            .iter()
            .filter(|placed| placed.unit.set == unit.set && is_near(placed.host))
            .count()
    }

    fn fits(&self, unit: &Unit, index: usize) -> bool {
        let host = &self.hosts[index];
        let devices =
            self.gpus_left(index).iter().filter(|left| **left >= unit.gpu.min(1000)).count();
        let is_first = self.placed.iter().all(|placed| placed.unit.set != unit.set);
        self.could_serve(unit, index)
            && self.used(index, |unit| unit.cpu) + unit.cpu <= host.cpu * host.overcommit * 1000
            && self.used(index, |unit| unit.memory) + unit.memory <= host.memory
            && devices as i64 >= (unit.gpu + 999) / 1000
            && self.on(index).count() < self.most_grants
            && match unit.wish {
                Wish::Near { together: true, by_rack, soft: false } => {
                    is_first || self.neighbours(unit, index, by_rack) > 0
                }
                Wish::Near { together: false, by_rack, soft: false } => {
                    self.neighbours(unit, index, by_rack) == 0
                }
                _ => true,
            }
    }

    fn scarcity(&self) -> Vec<f64> {
        let hosts = || 0..self.hosts.len();
        let supply = [0, 1, 2].map(|label| {
            hosts().filter(|host| self.could_serve(&Unit::usual(label), *host)).count()
        });
        let fewest = |host| {
            (0..3)
                .filter(|label| self.could_serve(&Unit::usual(*label), host))
                .map(|label| supply[label])
                .min()
        };
        hosts().map(|host| libm::log2(supply[0] as f64 / fewest(host).unwrap() as f64)).collect()
    }

    /// Lists the shapes that some host could serve, each with its count and normalised weight.
    fn list_weighted_shapes(&self) -> Vec<(&Unit, f64, f64)> {
        let mut shapes = Vec::new();
        for (unit, count) in &self.shapes {
            let hosts = (0..self.hosts.len()).filter(|host| self.could_serve(unit, *host));
            let gpu_count: usize = hosts.map(|host| self.hosts[host].gpus).sum();
            if gpu_count > 0 {
                let weight = count * libm::pow(unit.gpu as f64, 0.125) / gpu_count as f64;
                shapes.push((unit, *count, weight));
            }
        }
        let total: f64 = shapes.iter().map(|(.., weight)| weight).sum();
        shapes.into_iter().map(|(unit, count, weight)| (unit, count, weight / total)).collect()
    }

    /// `free` is the host's cpu and memory, and `gpus` the free thousandths of each GPU.
    fn compute_fragmentation(&self, host: usize, free: [f64; 2], gpus: &[i64]) -> f64 {
        let mut usable = 0.0;
        for (unit, _, weight) in self.list_weighted_shapes() {
            let by_memory = if unit.memory > 0 { free[1] / unit.memory as f64 } else { f64::MAX };
            let unit_count = by_memory.min(free[0] / unit.cpu as f64);
            let suitable: i64 = gpus.iter().filter(|free| **free >= unit.gpu.min(1000)).sum();
            if self.could_serve(unit, host) && unit_count >= 1.0 && suitable >= unit.gpu {
                usable += weight * (suitable as f64).min(unit_count * unit.gpu as f64);
            }
        }
        gpus.iter().sum::<i64>() as f64 - usable
    }

    /// Returns `host.fragmentation` as docs/placement.md defines it.
    fn compute_fragmentation_change(&self, unit: &Unit, index: usize) -> f64 {
        let mut peers = self.list_weighted_shapes();
        peers.retain(|(peer, ..)| peer.gpu == unit.gpu);
        if peers.is_empty() {
            return 0.0;
        }
        let compute_mean = |amount: fn(&Unit) -> i64| {
            peers.iter().map(|(peer, count, _)| amount(peer) as f64 * count).sum::<f64>()
                / peers.iter().map(|(_, count, _)| count).sum::<f64>()
        };
        let mean = [compute_mean(|unit| unit.cpu), compute_mean(|unit| unit.memory)];
        let memory_ratio = if mean[1] > 0.0 { unit.memory as f64 / mean[1] } else { 0.0 };
        let ratio = memory_ratio.max(unit.cpu as f64 / mean[0]);
        let factor = 2_f64.powi(ratio.log2().round().clamp(-3.0, 3.0) as i32);

        let (host, mut gpus) = (&self.hosts[index], self.gpus_left(index));
        let free = [
            (host.cpu * host.overcommit * 1000 - self.used(index, |unit| unit.cpu)) as f64,
            (host.memory - self.used(index, |unit| unit.memory)) as f64,
        ];
        let before = self.compute_fragmentation(index, free, &gpus);
        let share = unit.gpu.min(1000);
        for _ in 0..unit.gpu / share {
            *gpus.iter_mut().filter(|free| **free >= share).min().unwrap() -= share;
        }
        let free = [0, 1].map(|axis| free[axis] - (mean[axis] * factor).round_ties_even());
        let change = self.compute_fragmentation(index, free, &gpus) - before;
        (change.round_ties_even() / 1000.0).clamp(-1.0, 1.0)
    }

    /// The hosts that could take the unit, best first.
    fn scan(&self, unit: &Unit, allowed: &dyn Fn(usize) -> bool) -> Vec<usize> {
        let hosts = (0..self.hosts.len())
            .filter(|&host| self.hosts[host].is_up && allowed(host) && self.fits(unit, host));
        let hosts: Vec<_> = hosts.collect();
        let column =
            |raw: &dyn Fn(usize) -> f64| hosts.iter().map(|host| raw(*host)).collect::<Vec<_>>();
        let scaled = |raws: Vec<f64>, low: f64| {
            let high = raws.iter().copied().fold(f64::MIN, f64::max);
            raws.iter()
                .map(|raw| if high > low { (raw.max(low) - low) / (high - low) } else { 0.0 })
                .collect::<Vec<_>>()
        };
        let largest = |raw: &dyn Fn(usize) -> f64| scaled(column(raw), 0.0);
        let range = |raw: &dyn Fn(usize) -> f64| {
            scaled(column(raw), column(raw).into_iter().fold(f64::MAX, f64::min))
        };
        let wished = |side: bool, host| match unit.wish {
            Wish::Near { together, by_rack, soft: true } if together == side => {
                self.neighbours(unit, host, by_rack) as f64
            }
            _ => 0.0,
        };
        let all = |multiplier: f64| vec![multiplier; hosts.len()];
        let own = |usual: f64| column(&|host| self.hosts[host].multiplier.unwrap_or(usual));
        let (cpu, memory) =
            (|host| self.used(host, |unit| unit.cpu), |host| self.used(host, |unit| unit.memory));

        // Each list is in name order, as the docs say that parts are added.
        let (plain, personal) = if self.style == Style::Custom {
            let plain = vec![
                (
                    all(self.multipliers[0]),
                    largest(&|host| (self.hosts[host].cpu * 1000 - cpu(host)) as f64 / 1000.0),
                ),
                (all(self.multipliers[1]), range(&|host| self.on(host).count() as f64)),
                (
                    own(self.multipliers[2]),
                    largest(&|host| (self.hosts[host].memory - memory(host)) as f64),
                ),
                (all(self.multipliers[3]), range(&|host| self.hosts[host].version.into())),
            ];
            (
                plain,
                vec![
                    (own(1.0), range(&|host| -wished(false, host))),
                    (all(1.0), range(&|host| wished(true, host))),
                ],
            )
        } else {
            let usage = column(&|index| {
                let host = &self.hosts[index];
                (cpu(index) as f64 / (host.cpu * host.overcommit * 1000) as f64
                    + memory(index) as f64 / host.memory as f64)
                    / 2.0
            });
            let devices = column(&|host| match self.used(host, |unit| unit.gpu) {
                taken if unit.gpu == 0 && taken < self.hosts[host].gpus as i64 * 1000 => -1.0,
                taken if taken > 0 && unit.gpu > 0 => {
                    1.0 + taken as f64 / (self.hosts[host].gpus * 1000) as f64
                }
                _ => 0.0,
            });
            let scarcity = self.scarcity();
            let mut plain = vec![
                (all(2.0), devices),
                (all(-20.0), column(&|host| self.compute_fragmentation_change(unit, host))),
                (all(-4.0), column(&|host| scarcity[host])),
            ];
            if self.style == Style::Pack {
                plain.insert(2, (all(1.0), usage));
            } else {
                let contended_free = hosts.iter().zip(&usage).map(|(host, usage)| {
                    let mut labels = self.contended_labels.iter();
                    let is_contended =
                        labels.any(|label| self.could_serve(&Unit::usual(*label), *host));
                    if is_contended { 1.0 - usage } else { 0.0 }
                });
                plain.insert(0, (all(-2.0), contended_free.collect()));
                plain.push((all(-1.0), usage));
            }
            let personal = vec![
                (all(-100.0), range(&|host| wished(false, host))),
                (
                    all(100.0),
                    column(&|host| {
                        f64::from(unit.wish == Wish::Zone && self.hosts[host].zone == 1)
                    }),
                ),
                (all(100.0), range(&|host| wished(true, host))),
            ];
            (plain, personal)
        };
        let sum = |parts: &[(Vec<f64>, Vec<f64>)], row: usize| {
            parts.iter().fold(0.0, |sum, (by, value)| sum + by[row] * value[row])
        };
        let mut rows: Vec<_> = (0..hosts.len())
            .map(|row| (sum(&plain, row) + sum(&personal, row), sum(&plain, row), hosts[row]))
            .collect();
        rows.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)));
        rows.into_iter().map(|(.., host)| host).collect()
    }
}

fn count(placer: &mut Placer, placed: &Placed, change: fn(&mut Placer, &Occupant<'_>)) {
    let (label, resources, demand) =
        (Name::from(LABELS[placed.unit.label]), placed.unit.resources(), placed.unit.demand());
    let (grant, host, assignment) = (placed.id, placed.host, placed.assignment.as_deref());
    change(
        placer,
        &Occupant {
            grant,
            host,
            label: &label,
            resources: &resources,
            assignment,
            demand: Some(&demand),
            is_building: false,
        },
    );
}

#[test]
fn the_index_picks_what_a_plain_scan_picks() {
    let (mut outcomes, mut weigher_counts) = (BTreeMap::new(), BTreeMap::<Name, u32>::new());
    for seed in 0..POOLS {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut world = World::random(&mut random);
        let mut placer = Placer::new(&world.state());
        for step in 0..STEPS {
            if random.random_bool(0.08) {
                placer.set_hints(&world.change_hints(&mut random));
            }
            while !world.placed.is_empty() && random.random_bool(0.2) {
                let gone = world.placed.swap_remove(random.random_range(0..world.placed.len()));
                count(&mut placer, &gone, Placer::remove_occupant);
            }
            let unit = Unit::random(&mut random);
            let barred: u64 = if random.random_bool(0.2) { random.random() } else { 0 };
            let allowed = |host: usize| barred >> host & 1 == 0;
            let shape = placer.build_spec(
                &LABELS[unit.label].into(),
                unit.resources(),
                Some(&unit.demand()),
            );
            let (pick, ranked) =
                (placer.select_host(&shape, &allowed, step), world.scan(&unit, &allowed));
            let place = format!("seed {seed}, step {step}");

            assert_eq!(pick.as_ref().map(|pick| pick.host), ranked.first().copied(), "{place}");
            let runner_up = pick
                .as_ref()
                .and_then(|pick| placer.find_host_id(pick.choice.as_ref()?.runner_up.as_ref()?));
            assert_eq!(runner_up, ranked.get(1).copied(), "{place}");
            let host = random.random_range(0..world.hosts.len());
            assert_eq!(placer.fits_on_host(&shape, host), world.fits(&unit, host), "{place}");
            assert_eq!(placer.is_feasible(&shape, host), world.could_serve(&unit, host), "{place}");
            let objects = placer
                .list_rules(&shape)
                .iter()
                .any(|rule| placer.explain_failure(&shape, rule, host).is_some());
            assert_eq!(!objects, world.hosts[host].is_up && world.fits(&unit, host), "{place}");

            *outcomes.entry(ranked.len().min(5)).or_insert(0) += 1;
            if let Some(pick) = pick {
                for name in pick.choice.iter().flat_map(|choice| choice.parts.keys()) {
                    *weigher_counts.entry(name.clone()).or_default() += 1;
                }
                let placed = Placed {
                    id: GrantId(step + 1),
                    host: pick.host,
                    unit,
                    assignment: pick.assignment,
                };
                count(&mut placer, &placed, Placer::add_occupant);
                world.placed.push(placed);
            }
        }
    }
    assert!(
        (0..=5).all(|rivals| outcomes[&rivals] > 100),
        "too few of some kind of pick: {outcomes:?}"
    );
    for name in ["fragmentation", "defragment"] {
        assert!(weigher_counts[name] > 200, "too few picks with {name}: {weigher_counts:?}");
    }
}

#[test]
fn a_profile_in_use_outlives_thousands_that_are_dropped() {
    let mut placer = Placer::new(&World::random(&mut ChaCha8Rng::seed_from_u64(0)).state());
    let mut shape = |set| {
        let unit = Unit { set, ..Unit::usual(0) };
        placer.build_spec(&LABELS[0].into(), unit.resources(), Some(&unit.demand()))
    };
    let (held, dropped) = (shape(0), Arc::downgrade(&shape(1).class));
    let ids: std::collections::BTreeSet<_> = (2..5000).map(|set| shape(set).class.id).collect();
    assert_eq!((ids.len(), shape(0).class.id), (4998, held.class.id));
    assert!(dropped.upgrade().is_none());
}
