//! Whether a waiting job would have fitted in the capacity that the running jobs left free.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::{
    decide::{
        capacity::{
            CapacityLedger, ClusterId, HostInventory, UnitCounter, UnitRequest, divide_resources,
        },
        placement::HostId,
    },
    event::Mode,
    import::history::{Job, Run},
    model::{
        Config, Name, Resources,
        placement::{Condition, Fact, Facts, Needs, Reading, Requires, Site, attribute},
    },
};

/// How many shapes that no waiting job has are cached, since the next job is likely to have one.
const MAX_UNUSED_SHAPES: usize = 32;

/// What waiting jobs request.
pub struct JobShape {
    /// The hosts that they could use, in ascending order.
    pub hosts: Rc<[HostId]>,
    cluster: ClusterId,
    counter: RefCell<UnitCounter>,
}

impl JobShape {
    fn can_use(&self, host: HostId) -> bool {
        self.hosts.binary_search(&host).is_ok()
    }
}

/// A label, and a job's own placement constraints.
type JobClass = (Name, Option<Arc<Needs>>);

pub struct FitChecker<'a> {
    config: &'a Config,
    /// By host.
    sites: Vec<Arc<Site>>,
    ledger: CapacityLedger,
    feasible_hosts: FxHashMap<JobClass, Rc<[HostId]>>,
    /// Keyed by class, resources and host count.
    shapes: FxHashMap<(JobClass, Resources, u32), Rc<JobShape>>,
    /// The length of `shapes` after the last eviction.
    retained_shape_count: usize,
}

impl<'a> FitChecker<'a> {
    pub fn new(config: &'a Config) -> Self {
        let sites = config.sites();
        let ledger = CapacityLedger::new(HostInventory::new(config, &sites, Mode::Observed).into());
        let (feasible_hosts, shapes) = Default::default();
        Self { config, sites, ledger, feasible_hosts, shapes, retained_shape_count: 0 }
    }

    /// Adds `run` if `delta` is 1, or removes it if `delta` is -1.
    pub fn apply_run(&mut self, job: &Job, run: &Run, delta: i32) {
        let inventory = self.ledger.inventory();
        let allocation =
            inventory.resolve_allocation(job.label(), run.hosts.iter(), &run.resources);
        self.ledger.apply_allocation(&allocation, delta);
    }

    pub fn get_or_build_shape(&mut self, job: &Job) -> Rc<JobShape> {
        let class = (job.label().clone(), job.demand.needs.clone());
        let host_count = job.demand.foreign.as_ref().and_then(|foreign| foreign.hosts).unwrap_or(1);
        let key = (class, job.demand.asks[0].resources.clone(), host_count);
        if let Some(shape) = self.shapes.get(&key) {
            return Rc::clone(shape);
        }
        if self.shapes.len() > self.retained_shape_count + MAX_UNUSED_SHAPES {
            self.shapes.retain(|_, shape| Rc::strong_count(shape) > 1);
            self.retained_shape_count = self.shapes.len();
        }
        let hosts = self.get_or_find_hosts(&key.0);
        let inventory = self.ledger.inventory();
        let cluster = inventory.find_cluster(job.label()).expect("every job's label is declared");
        // A host list may give one host for a whole machine.
        let unit_count = if hosts.len() > 1 { host_count.max(1) } else { 1 };
        let requested = self.config.labels[job.label()].resources.overridden_by(&key.1);
        let size = inventory.axes.to_size(&divide_resources(&requested, unit_count as usize));
        let counter = UnitCounter::new(UnitRequest { size, unit_count, is_one_per_host: true });
        let shape = Rc::new(JobShape { hosts, cluster, counter: counter.into() });
        self.shapes.insert(key, Rc::clone(&shape));
        shape
    }

    pub fn has_fit(&self, shape: &JobShape) -> bool {
        let mut counter = shape.counter.borrow_mut();
        counter.update(&self.ledger, &shape.hosts, |host| shape.can_use(host).then_some(()));
        counter.has_fit() && self.ledger.fits_in_cluster(shape.cluster, counter.request())
    }

    /// Whether `job` ran where a job of `shape` could have.
    pub fn is_competitor(&self, job: &Job, shape: &JobShape) -> bool {
        let inventory = self.ledger.inventory();
        let mut hosts =
            job.hosts().iter().filter_map(|name| inventory.find_host_id(name)).peekable();
        match hosts.peek() {
            Some(_) => hosts.any(|host| shape.can_use(host)),
            None => inventory.find_cluster(job.label()) == Some(shape.cluster),
        }
    }

    fn get_or_find_hosts(&mut self, class @ (label, constraints): &JobClass) -> Rc<[HostId]> {
        let requires = [&self.config.labels[label].requires].into_iter();
        let requires = requires.chain(constraints.iter().map(|constraints| &constraints.requires));
        let is_feasible = |site: &Arc<Site>| {
            site.host.serves(label) && requires.clone().all(|each| has_attributes(site, each))
        };
        let hosts = self.feasible_hosts.entry(class.clone());
        Rc::clone(hosts.or_insert_with(|| self.sites.iter().positions(is_feasible).collect()))
    }
}

/// A history records nothing else about a host, so only the clauses on attributes are tested.
fn has_attributes(site: &Site, requires: &Requires) -> bool {
    struct Attributes<'a>(&'a Site);
    impl Facts for Attributes<'_> {
        fn read(&self, fact: &Fact) -> Reading<'_> {
            let Fact::Attribute(name) = fact else { return None };
            attribute(&self.0.attributes, name)
        }
    }
    let is_testable =
        |clause: &Condition| clause.facts().iter().all(|fact| matches!(fact, Fact::Attribute(_)));
    let clauses = Condition::of(requires).clauses();
    clauses.into_iter().filter(is_testable).all(|clause| clause.holds(&Attributes(site)))
}
