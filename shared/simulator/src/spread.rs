//! The scheduler's PodTopologySpread filter.

use std::collections::BTreeMap;

use spotfall_model::{Misfit, PodSpec, SpreadConstraint};

use crate::Simulation;
use crate::host::{Host, Resident};
use crate::profile::Domain;

pub(crate) struct Spread<'a> {
    constraint: &'a SpreadConstraint,
    pod: &'a PodSpec,
    /// By kind of pod.
    counted: Vec<bool>,
    counts_itself: bool,
    domains: BTreeMap<String, Tally>,
    /// How many domains hold each number of pods. The first key is the global minimum.
    levels: BTreeMap<i64, i64>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    hosts: i64,
    pods: i64,
}

impl<'a> Spread<'a> {
    pub(crate) fn new(constraint: &'a SpreadConstraint, pod: &'a PodSpec, simulation: &Simulation) -> Self {
        let selector = constraint.selector.as_ref();
        // An empty selector counts no other pod, though the pod itself matches it.
        let counting = selector.filter(|selector| !selector.0.is_empty());
        let counts =
            |other: &PodSpec| other.namespace == pod.namespace && counting.is_some_and(|it| it.matches(&other.labels));
        Self {
            constraint,
            pod,
            counted: simulation.kinds.matching(counts),
            counts_itself: selector.is_some_and(|selector| selector.matches(&pod.labels)),
            domains: BTreeMap::new(),
            levels: BTreeMap::new(),
        }
    }

    pub(crate) fn count_host(&mut self, host: &Host, sign: i64) {
        let pods = host.residents.iter().filter(|resident| self.counts(**resident)).count() as i64;
        self.adjust(host, Tally { hosts: sign, pods: sign * pods });
    }

    pub(crate) fn count_resident(&mut self, host: &Host, resident: Resident) {
        self.adjust(host, Tally { hosts: 0, pods: self.counts(resident).into() });
    }

    pub(crate) fn check(&self, host: &Host) -> Result<(), Misfit> {
        let topology_key = || self.constraint.topology_key.clone();
        let here = match host.domain(&self.constraint.topology_key) {
            Domain::Known(domain) => self.domains.get(domain).map_or(0, |tally| tally.pods),
            Domain::Absent => return Err(Misfit::MissingTopology { topology_key: topology_key() }),
            Domain::Uncertain => return Err(Misfit::UncertainTopology { topology_key: topology_key() }),
        };
        let has_enough_domains = self.domains.len() >= self.constraint.min_domains as usize;
        let least = self.levels.keys().next().copied().filter(|_| has_enough_domains).unwrap_or(0);
        if here + i64::from(self.counts_itself) - least > i64::from(self.constraint.max_skew) {
            return Err(Misfit::Spread { topology_key: topology_key() });
        }
        Ok(())
    }

    fn counts(&self, resident: Resident) -> bool {
        self.counted[resident.kind] && !resident.is_terminating
    }

    /// A node takes part only if it has the keys of all of the pod's constraints.
    fn includes(&self, host: &Host) -> bool {
        self.pod.spread.iter().all(|constraint| host.domain(&constraint.topology_key) != Domain::Absent)
            && (!self.constraint.honours_node_affinity || host.profile.suits(&host.name, self.pod))
            && (!self.constraint.honours_taints || host.profile.repelling_taint(self.pod).is_none())
    }

    fn adjust(&mut self, host: &Host, change: Tally) {
        let Domain::Known(domain) = host.domain(&self.constraint.topology_key) else { return };
        if !self.includes(host) {
            return;
        }
        let (domain, before) =
            self.domains.remove_entry(domain).unwrap_or_else(|| (domain.to_owned(), Tally::default()));
        let after = Tally { hosts: before.hosts + change.hosts, pods: before.pods + change.pods };
        if before.hosts > 0 {
            self.adjust_level(before.pods, -1);
        }
        if after.hosts > 0 {
            self.adjust_level(after.pods, 1);
            self.domains.insert(domain, after);
        }
    }

    fn adjust_level(&mut self, pods: i64, change: i64) {
        let domains = self.levels.entry(pods).or_default();
        *domains += change;
        if *domains == 0 {
            self.levels.remove(&pods);
        }
    }
}
