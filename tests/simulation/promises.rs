//! What a round must leave behind it, and what a run must end with.

use std::collections::{BTreeMap, BTreeSet};

use fairlog::model::{Cause, Demand, Name, Resources, Span};

use crate::{fit::ruled_as, ledger::Ledger, world::PARTICULAR};

/// An ask that waits.
struct Lack<'a> {
    demand: &'a Demand,
    label: &'a Name,
    unit: Resources,
    count: u32,
}

fn cpu(lack: &Lack) -> i64 {
    lack.unit.amount("cpu")
}

fn total_cpu(lacks: &[Lack]) -> i64 {
    lacks.iter().map(|lack| cpu(lack) * i64::from(lack.count)).sum()
}

impl Ledger {
    /// After a round, every queue that waits has a cause, and room stays idle beside a unit that
    /// fits only for a recorded reason.
    pub fn check_settled(&mut self) {
        self.check_gangs();
        assert_eq!(self.conflicting_holders, BTreeSet::new(), "their hosts are reserved twice");
        let lacks = self.lacks();
        let mut firsts: BTreeMap<_, &Lack> = BTreeMap::new();
        for lack in &lacks {
            let first =
                firsts.entry((lack.label.clone(), lack.demand.group.clone())).or_insert(lack);
            if lack.demand.priority > first.demand.priority {
                *first = lack;
            }
        }
        for (queue, lack) in &firsts {
            let cause =
                self.causes.get(queue).unwrap_or_else(|| panic!("{queue:?} waits with no cause"));
            let excuses = [
                Cause::Quota,
                Cause::Reserved,
                Cause::Constraint,
                Cause::LaunchFailed,
                Cause::Preempted,
            ];
            // A demand that has had grants preempted for it waits for them, whatever else is free.
            let is_excused = excuses.contains(cause) || lack.demand.gang || !self.ending.is_empty();
            let fits = self.hosts_for(lack, false).next().is_some();
            assert!(!fits || is_excused, "{} fits, yet waits for {cause}", lack.demand.id);
        }
        let kept = self.kept_hosts(&lacks);
        for lacks in lacks.chunk_by(|one, other| one.demand.id == other.demand.id) {
            let (demand, is_open) = (lacks[0].demand, |host: &Name| {
                !kept.contains(host) && self.is_home(lacks[0].demand, host)
            });
            let is_idle = match demand.gang {
                false => lacks.iter().any(|lack| {
                    !self.has_excuse(lack, cpu(lack))
                        && self.hosts_for(lack, false).any(|(host, _)| is_open(host))
                }),
                true => {
                    !self.has_excuse(&lacks[0], total_cpu(lacks))
                        && self.gang_surely_fits(lacks, false, &is_open)
                }
            };
            assert!(!is_idle, "room is idle beside {}", demand.id);
        }
    }

    /// Once every grant has ended, only what can never be served may still wait.
    pub fn check_all_served(&self) {
        let lacks = self.lacks();
        for lacks in lacks.chunk_by(|one, other| one.demand.id == other.demand.id) {
            let demand = lacks[0].demand;
            let is_servable = match demand.gang {
                false => lacks.iter().any(|lack| {
                    self.hosts_for(lack, true).next().is_some()
                        && self.is_under_caps(demand, cpu(lack))
                }),
                true => {
                    self.gang_surely_fits(lacks, true, &|_| true)
                        && self.is_under_caps(demand, total_cpu(lacks))
                }
            };
            // As in HTCondor, a share that its group cannot use is lost after the last allocation round.
            let is_left_out =
                self.config.policy.allocation_rounds.is_some() || self.refuses_surplus(demand);
            let cause = self.causes[&(lacks[0].label.clone(), demand.group.clone())];
            assert!(
                !is_servable || is_left_out,
                "{} was never served ({cause}) under {:?}",
                demand.id,
                self.config.policy
            );
        }
    }

    fn lacks(&self) -> Vec<Lack<'_>> {
        let asks = self.demands.values().flat_map(|(demand, lacking)| {
            demand.asks.iter().zip(lacking).map(move |(ask, count)| (demand, ask, *count))
        });
        let lacks = asks.filter(|(.., count)| *count > 0).map(|(demand, ask, count)| {
            let unit = self.config.labels[&ask.label].resources.iter().chain(ask.resources.iter());
            let unit = unit.map(|(name, amount)| (name.clone(), amount)).collect();
            Lack { demand, label: &ask.label, unit, count }
        });
        lacks.collect()
    }

    /// The hosts where a unit fits, now or `if_empty`, each with how many would by their size.
    fn hosts_for(&self, lack: &Lack, if_empty: bool) -> impl Iterator<Item = (&Name, i64)> {
        let hosts = self
            .config
            .hosts
            .keys()
            .map(move |host| (host, self.times_in(&lack.unit, host, if_empty)));
        hosts.filter(move |(host, times)| {
            *times > 0
                && self.suits(Some(lack.demand), lack.label, host)
                && self.has_parts(
                    ruled_as(Some(lack.demand), lack.label),
                    &lack.unit,
                    host,
                    if_empty,
                )
        })
    }

    /// The hosts whose room may be meant for a demand that cannot start yet.
    fn kept_hosts<'a>(&'a self, lacks: &[Lack]) -> BTreeSet<&'a Name> {
        let mut kept: BTreeSet<&Name> =
            self.reserved.values().flat_map(|(it, _)| it.hosts.keys()).collect();
        kept.extend(self.ending.iter().map(|id| &self.grants[id].host));
        // A gang that waits for ending grants also keeps the free hosts that it will start on. So
        // does a unit whose affinity reaches beyond its host.
        let keeps_all = |lack: &&Lack| {
            let rules = ruled_as(Some(lack.demand), lack.label);
            let is_wide = rules == "near" || rules == "apart" && self.is_apart_by_zone();
            (lack.demand.gang || is_wide) && !self.ending.is_empty()
        };
        loop {
            // Without backfill, one that is kept out keeps others out in its turn.
            let blocks = |lack: &&Lack| {
                let mut hosts = self.hosts_for(lack, false);
                !self.config.policy.backfill
                    && (lack.demand.gang
                        || self.has_excuse(lack, cpu(lack))
                        || hosts.all(|(host, _)| kept.contains(host)))
            };
            let ahead = lacks.iter().filter(|lack| keeps_all(lack) || blocks(lack));
            let hosts = ahead.flat_map(|lack| self.hosts_for(lack, true)).map(|(host, _)| host);
            let more: Vec<_> = hosts.filter(|host| !kept.contains(host)).collect();
            if more.is_empty() {
                return kept;
            }
            kept.extend(more);
        }
    }

    /// Whether something other than room may be why a unit waits, which needs `cpu` in all to start.
    fn has_excuse(&self, lack: &Lack, cpu: i64) -> bool {
        let demand = lack.demand;
        let is_capped = self.groups_of(demand).any(|group| {
            !group.ceiling.is_empty()
                || !group.user_limits.is_empty()
                || group.max_running.is_some()
        });
        // What is reserved or promised counts against a cap before it is granted.
        let is_counted = is_capped && !(self.reserved.is_empty() && self.ending.is_empty());
        // A promised unit keeps those that it must be apart from out of its whole zone.
        let is_shunned = ruled_as(Some(demand), lack.label) == "apart"
            && self.is_apart_by_zone()
            && !self.ending.is_empty();
        is_shunned
            || self.failed_at.get(&demand.id).is_some_and(|at| self.at < *at + Span::from_secs(300))
            || self.config.policy.allocation_rounds.is_some()
            || self.refuses_surplus(demand)
            || is_counted
            || !self.is_under_caps(demand, cpu)
    }

    fn refuses_surplus(&self, demand: &Demand) -> bool {
        self.groups_of(demand).any(|group| group.accept_surplus == Some(false))
    }

    /// Exact for one size. Several sizes are only known to fit if they fit one host together.
    fn gang_surely_fits(
        &self,
        lacks: &[Lack],
        if_empty: bool,
        is_open: &dyn Fn(&Name) -> bool,
    ) -> bool {
        if lacks.iter().any(|lack| PARTICULAR.contains(&ruled_as(Some(lack.demand), lack.label)))
            || lacks.len() > 1 && self.is_crowding_limited()
        {
            return false;
        }
        let [lack] = lacks else {
            let mut total: BTreeMap<Name, i64> = BTreeMap::new();
            for (lack, (name, amount)) in
                lacks.iter().flat_map(|lack| lack.unit.iter().map(move |each| (lack, each)))
            {
                *total.entry(name.clone()).or_default() += amount * i64::from(lack.count);
            }
            let total = total.into_iter().collect();
            return self.config.hosts.keys().filter(|host| is_open(host)).any(|host| {
                lacks.iter().all(|lack| self.suits(Some(lack.demand), lack.label, host))
                    && self.times_in(&total, host, if_empty) > 0
            });
        };
        let mut slots: BTreeMap<String, i64> = BTreeMap::new();
        for (host, times) in self.hosts_for(lack, if_empty).filter(|(host, _)| is_open(host)) {
            *slots.entry(self.domain(lack.demand, host)).or_default() += times;
        }
        slots.values().any(|slots| *slots >= i64::from(lack.count))
    }
}
