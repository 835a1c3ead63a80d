//! The bound that `fair` promises, on random pools whose hosts overlap.

use fairlog::{
    decide::{Journal, Request, Scheduler},
    engine,
    event::{Event, Mode},
    import::config,
    model::{Config, Demand, GrantId},
};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{common::Pool, longest_dry_run, slots, wins};

/// A scheduler in which every label has an endless backlog.
struct Busy(Scheduler, Journal);

impl Busy {
    /// Each host has one slot, and serves the labels whose bits are set in its mask.
    fn new(weights: &[u32], hosts: &[u8]) -> Self {
        let mut text = "hosts:\n".to_owned();
        for (host, mask) in hosts.iter().enumerate() {
            let labels: Vec<_> = (0..weights.len())
                .filter(|label| mask >> label & 1 == 1)
                .map(|label| format!("l{label}"))
                .collect();
            text += &format!(
                "  - {{name: h{host}, capacity: {{servers: 1}}, labels: [{}]}}\n",
                labels.join(", ")
            );
        }
        text += "labels:\n";
        for (label, weight) in weights.iter().enumerate() {
            text +=
                &format!("  - {{name: l{label}, resources: {{servers: 1}}, weight: {weight}}}\n");
        }
        let draft =
            config::read_text("pool.yaml", &text, &config::Options::default(), &Config::default())
                .unwrap();
        let mut busy = Self(Scheduler::default(), Journal::default());
        busy.ask(engine::creation(Mode::Simulated));
        busy.ask(Request::Configure(Config::default().plan(&draft, false).unwrap().changes));
        busy.ask(Request::Demand(
            (0..weights.len()).map(|label| Demand::of(format!("l{label}"), 100_000)).collect(),
        ));
        busy
    }

    fn ask(&mut self, request: Request) {
        self.0.submit(request, &mut self.1).unwrap();
        self.0.round(0, &mut self.1).unwrap();
    }

    /// Frees a host's slot, and returns the label that gets it.
    fn free(&mut self, host: usize) -> Option<usize> {
        let host = format!("h{host}");
        let grant: GrantId = self.0.state().grants.values().find(|grant| grant.host == host)?.id;
        self.1.records.clear();
        self.ask(Request::Release { grants: vec![grant], failed: false, reason: None });
        self.1.records.iter().find_map(|record| match &record.event {
            Event::Granted(granted) => granted.label[1..].parse().ok(),
            _ => None,
        })
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(2014), ..ProptestConfig::default() })]

    #[test]
    fn no_label_is_passed_over_more_than_the_bound(
        weights in prop::collection::vec(1..8_u32, 2..=4),
        hosts in prop::collection::vec(1..16_u8, 1..=4),
        // Some hosts churn far more than others.
        bursts in prop::collection::vec((0..4_usize, 1..30_usize), 20),
    ) {
        let mut busy = Busy::new(&weights, &hosts);
        let mut passed_over = vec![0; weights.len()];
        for (host, turns) in bursts.into_iter().map(|(host, turns)| (host % hosts.len(), turns)) {
            for winner in (0..turns).map_while(|_| busy.free(host)) {
                for label in (0..weights.len()).filter(|label| hosts[host] >> label & 1 == 1) {
                    passed_over[label] = if label == winner { 0 } else { passed_over[label] + 1 };
                    let bound = weights.len() as u32 * weights.iter().sum::<u32>() / weights[label];
                    prop_assert!(passed_over[label] <= bound, "l{label}: {} > {bound}", passed_over[label]);
                }
            }
        }
    }

    #[test]
    fn of_two_labels_each_waits_only_for_the_others_share(first in 1..20_u32, second in 1..20_u32) {
        let mut busy = Busy::new(&[first, second], &[0b11]);
        let winners: Vec<String> = (0..3 * (first + second)).map(|_| busy.free(0).unwrap().to_string()).collect();
        prop_assert_eq!(wins(&winners, "0") as u32, 3 * first);
        prop_assert!(longest_dry_run(&winners, "0") as u32 <= second.div_ceil(first));
        prop_assert!(longest_dry_run(&winners, "1") as u32 <= first.div_ceil(second));
    }
}

#[test]
fn churn_on_other_hosts_leaves_a_ratio_alone() {
    let mut busy = Busy::new(&[2, 1, 9], &[0b011, 0b100]);
    let mut winners = Vec::new();
    for _ in 0..30 {
        (0..20).for_each(|_| _ = busy.free(1));
        winners.push(busy.free(0).unwrap().to_string());
    }
    assert_eq!((wins(&winners, "0"), wins(&winners, "1")), (20, 10));
}

#[test]
fn a_label_that_was_idle_does_not_lock_the_others_out() {
    let pool = Pool::simulated(
        &slots(1, &["a", "b"]),
        "at,label,count,duration\n0,a,400,1h\n604800,b,100,1h\n",
    );
    let winners = pool.sql("select label from grants where id > 168 order by id limit 100");
    assert_eq!(longest_dry_run(&winners, "a"), 1);
}

#[test]
fn nor_does_one_that_was_blocked() {
    let config = "hosts: [{name: node, capacity: {servers: 1, licence: 1}}]
labels:
  - {name: a, resources: {servers: 1}}
  - {name: b, resources: {servers: 1, licence: 1}}
  - {name: hog, resources: {licence: 1}, weight: 1000}";
    let pool =
        Pool::simulated(config, "at,label,count,duration\n0,hog,1,168h\n1,a,400,1h\n1,b,100,1h\n");
    let winners = pool.sql("select label from grants where id >= (select min(id) from grants where label = 'b') order by id limit 60");
    assert!(longest_dry_run(&winners, "a") <= 4, "{winners:?}");
}
