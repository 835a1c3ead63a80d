//! Simulates one gang on otherwise empty hosts, to find how many of its units can share a host.
//!
//! Size alone does not decide that: anti-affinity and device counts also limit it.

use super::{HostId, HostView, Occupant, Placer, PoolLoad, UnitSpec, filter::rules::Check};
use crate::model::{Demand, GrantId, Name, placement::Assignment};

/// The units of one demand, placed on an otherwise empty pool.
pub struct GangFitSimulation<'a> {
    placer: &'a Placer,
    demand: &'a Demand,
    /// Simulated grant ids start after this, so that no rule matches one as a real grant.
    last_grant: GrantId,
    load: PoolLoad,
    units: Vec<(&'a UnitSpec, HostId, Option<Box<Assignment>>)>,
}

impl<'a> GangFitSimulation<'a> {
    /// Creates a simulation with no units.
    pub fn new(placer: &'a Placer, demand: &'a Demand, last_grant: GrantId) -> Self {
        let load = placer.load.clone_empty(&placer.pool);
        Self { placer, demand, last_grant, load, units: Vec::new() }
    }

    /// Adds one unit to `host`, or returns the name of the rule that rejects it.
    pub fn add_unit(&mut self, spec: &'a UnitSpec, host: HostId) -> Result<(), &'a Name> {
        let real_view = self.placer.build_view(spec, host);
        let empty_view = HostView { load: &self.load, ..real_view };
        let failed_rule = spec.class.dynamic_rules.iter().find(|rule| match &rule.check {
            // The occupants that the unit must join exist only in the real pool.
            Check::Affinity(term)
                if term.is_together && !term.is_first_member(&real_view.load.affinity) =>
            {
                !rule.passes(real_view, spec)
            }
            _ => !rule.passes(empty_view, spec),
        });
        if let Some(rule) = failed_rule {
            return Err(&rule.name);
        }
        self.units.push((spec, host, empty_view.assign_hardware(spec)));
        self.adjust_last_unit(1);
        Ok(())
    }

    /// Removes every unit.
    pub fn clear(&mut self) {
        while !self.units.is_empty() {
            self.adjust_last_unit(-1);
            self.units.pop();
        }
    }

    fn adjust_last_unit(&mut self, delta: i32) {
        let (spec, host, assignment) = self.units.last().expect("`units` is not empty");
        let occupant = Occupant {
            grant: GrantId(self.last_grant.0 + self.units.len() as u64),
            host: *host,
            label: &spec.class.label,
            resources: &spec.resources,
            assignment: assignment.as_deref(),
            demand: Some(self.demand),
            is_building: false,
        };
        self.load.adjust_occupant(&self.placer.pool, &occupant, delta);
    }
}
