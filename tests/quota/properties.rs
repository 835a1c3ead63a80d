//! Random trees, checked against what must hold of any.

use std::collections::BTreeMap;

use fairlog::{
    decide::{
        DecayedUsage,
        quota::{GroupStatus, Quotas},
        resources::ResourceAxes,
    },
    model::{Config, Demand, Group, Resources, Timestamp, config::Draft},
    state::State,
};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

const SLOT: &[i64] = &[1];

#[derive(Clone, Debug)]
struct Spec {
    parent: Index,
    /// A fixed quota, or a share in hundredths.
    quota: Result<i64, u8>,
    ceiling: Option<i64>,
    refuses: bool,
    priority: i32,
    asks: i64,
}

fn specs(caps: f64) -> impl Strategy<Value = Vec<Spec>> {
    let spec = (
        any::<Index>(),
        prop::result::maybe_ok(0..60_i64, 0..=100_u8),
        prop::option::weighted(caps, 0..40_i64),
        prop::bool::weighted(caps),
        prop_oneof![9 => Just(0), 1 => -2..3],
        prop_oneof![Just(0), 0..8_i64, 0..100_i64],
    );
    let spec = spec.prop_map(|(parent, quota, ceiling, refuses, priority, asks)| Spec {
        parent,
        quota,
        ceiling,
        refuses,
        priority,
        asks,
    });
    prop::collection::vec(spec, 2..14)
}

fn servers(count: i64) -> Resources {
    [("servers".into(), count)].into_iter().collect()
}

/// A pool of equal slots, granted one at a time as a round would.
struct Sim {
    quotas: Quotas,
    free: i64,
    waiting: BTreeMap<usize, i64>,
}

impl Sim {
    fn new(specs: &[Spec], slots: i64) -> Self {
        let (mut names, mut draft) = (vec![String::new()], Draft::default());
        for spec in specs {
            let name = format!("{}.g{}", spec.parent.get(&names), names.len());
            names.push(name.trim_start_matches('.').to_owned());
            let group = Group {
                name: names[names.len() - 1].as_str().into(),
                quota: spec.quota.ok().map(servers),
                share: spec.quota.err().map(|hundredths| f64::from(hundredths) / 100.0),
                ceiling: spec.ceiling.map(servers).unwrap_or_default(),
                accept_surplus: Some(!spec.refuses),
                priority: spec.priority,
                ..Group::default()
            };
            draft.group(&group, &"test".into());
        }
        let config = Config::default().plan(&draft, false).unwrap().config;
        let mut quotas =
            Quotas::new(&config, &ResourceAxes::new(["servers".into()]), &[slots.into()]);
        let asks = names[1..]
            .iter()
            .zip(specs)
            .map(|(name, spec)| (quotas.resolve_group(name), spec.asks));
        let waiting: BTreeMap<_, _> = asks.filter(|(_, asks)| *asks > 0).collect();
        waiting.iter().for_each(|(group, asks)| quotas.add_waiting(*group, SLOT, *asks));
        Self { quotas, free: slots, waiting }
    }

    fn can_grant(&self, group: usize) -> bool {
        self.free > 0
            && self.waiting[&group] > 0
            && self.quotas.find_exceeded_limit(group, &Demand::default(), SLOT).is_none()
    }

    fn grant(&mut self, group: usize, units: i64) {
        self.quotas.add_used(group, &Demand::default(), SLOT, units);
        self.quotas.add_waiting(group, SLOT, -units);
        *self.waiting.get_mut(&group).unwrap() -= units;
        self.free -= units;
    }

    fn round(&mut self, is_served: impl Fn(usize) -> bool) {
        let waiting = self.waiting.keys().copied();
        let mut turns = self.quotas.build_group_order(
            &State::default(),
            &DecayedUsage::default(),
            Timestamp::EPOCH,
            waiting,
        );
        while let Some(group) = turns.next_group(&self.quotas) {
            match is_served(group) && self.can_grant(group) {
                true => self.grant(group, 1),
                false => turns.mark_exhausted(group),
            }
        }
    }

    fn standings(&self) -> Vec<GroupStatus> {
        self.quotas.list_group_statuses(
            &State::default(),
            &DecayedUsage::default(),
            Timestamp::EPOCH,
        )
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn entitlements_fit_the_pool_and_are_what_a_round_grants(specs in specs(0.2), slots in 1..120_i64) {
        let mut sim = Sim::new(&specs, slots);
        let before = sim.standings();
        sim.round(|_| true);
        let own_quotas: f64 = before.iter().map(|group| group.own_quota["servers"]).sum();
        prop_assert!((own_quotas - slots as f64).abs() < 1e-9);
        prop_assert!(before[0].entitled["servers"] <= slots as f64);
        for (before, after) in before.iter().zip(sim.standings()) {
            let entitled = before.entitled["servers"];
            prop_assert!(entitled <= before.requested["servers"]);
            prop_assert!(before.cap.get("servers").is_none_or(|cap| entitled <= *cap));
            prop_assert_eq!(after.in_use["servers"], entitled, "{}", before.name);
        }
    }

    #[test]
    fn with_no_cap_no_slot_is_lost_and_every_quota_is_met(specs in specs(1e-9), slots in 1..120_i64) {
        let groups = Sim::new(&specs, slots).standings();
        prop_assert_eq!(groups[0].entitled["servers"], groups[0].requested["servers"].min(slots as f64));
        for group in groups {
            let guaranteed = group.quota["servers"].floor().min(group.requested["servers"]);
            prop_assert!(group.entitled["servers"] >= guaranteed, "{group:?}");
        }
    }

    #[test]
    fn room_that_a_group_cannot_use_goes_to_others(specs in specs(0.2), slots in 1..120_i64, served: u16) {
        let mut sim = Sim::new(&specs, slots);
        let is_served = |group: usize| served >> group & 1 == 1;
        sim.round(is_served);
        prop_assert!(!sim.waiting.keys().any(|group| is_served(*group) && sim.can_grant(*group)));
    }

    #[test]
    fn preemption_comes_to_rest(specs in specs(1e-9), slots in 1..120_i64, early: u16) {
        let mut sim = Sim::new(&specs, slots);
        let asked = sim.waiting.clone();
        sim.round(|group| early >> group & 1 == 1);
        sim.round(|_| true);
        let mut preemptions = 0;
        loop {
            let pairs = asked.keys().flat_map(|victim| asked.keys().map(move |taker| (*victim, *taker)));
            let mut pairs = pairs.filter(|(victim, taker)| sim.waiting[victim] < asked[victim] && sim.waiting[taker] > 0);
            let Some((victim, taker)) = pairs.find(|(victim, taker)| sim.quotas.check_preemption((*victim, SLOT), (*taker, SLOT)).is_ok())
            else { break };
            sim.grant(victim, -1);
            sim.grant(taker, 1);
            prop_assert!(sim.quotas.check_preemption((taker, SLOT), (victim, SLOT)).is_err());
            preemptions += 1;
            prop_assert!(preemptions <= slots * specs.len() as i64);
        }
    }
}
