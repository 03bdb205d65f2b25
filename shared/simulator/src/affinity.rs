//! The scheduler's InterPodAffinity filter.

use std::collections::BTreeMap;

use spotfall_model::{AffinityTerm, Misfit, PodSpec};

use crate::Simulation;
use crate::host::{Host, Resident};
use crate::profile::Domain;

pub(crate) struct Affinities<'a> {
    attractions: Vec<Presence<'a>>,
    /// By topology key: pods that ours avoids, and pods that avoid ours.
    repulsions: Vec<Presence<'a>>,
    attracts_itself: bool,
}

/// Where some set of pods runs.
struct Presence<'a> {
    topology_key: &'a str,
    /// By kind of pod.
    members: Vec<bool>,
    domains: BTreeMap<String, i64>,
}

impl<'a> Affinities<'a> {
    pub(crate) fn new(pod: &'a PodSpec, simulation: &Simulation<'a>) -> Self {
        let kinds = &simulation.kinds;
        // Only a pod that matches all the affinity terms at once counts for any of them.
        let attracts = |other: &PodSpec| pod.affinity.iter().all(|term| simulation.term_selects(term, other));
        let attraction = |term: &'a AffinityTerm| Presence::new(&term.topology_key, kinds.matching(attracts));

        let mut repelling: BTreeMap<&str, Vec<bool>> = BTreeMap::new();
        for (kind, other) in kinds.specs.iter().enumerate() {
            let ours = pod.anti_affinity.iter().filter(|term| simulation.term_selects(term, other));
            let theirs = other.anti_affinity.iter().filter(|term| simulation.term_selects(term, pod));
            for term in ours.chain(theirs) {
                repelling.entry(&term.topology_key).or_insert_with(|| vec![false; kinds.specs.len()])[kind] = true;
            }
        }
        Self {
            attractions: pod.affinity.iter().map(attraction).collect(),
            repulsions: repelling.into_iter().map(|(key, members)| Presence::new(key, members)).collect(),
            attracts_itself: attracts(pod),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.attractions.is_empty() && self.repulsions.is_empty()
    }

    pub(crate) fn count(&mut self, host: &Host, residents: &[Resident], sign: i64) {
        for presence in self.attractions.iter_mut().chain(&mut self.repulsions) {
            presence.count(host, residents, sign);
        }
    }

    pub(crate) fn check(&self, host: &Host) -> Result<(), Misfit> {
        // The first pod of a set that attracts itself has to start somewhere.
        let is_first = self.attracts_itself && self.attractions.iter().all(|presence| presence.domains.is_empty());
        for presence in &self.attractions {
            let topology_key = || presence.topology_key.to_owned();
            match host.domain(presence.topology_key) {
                Domain::Known(domain) if is_first || presence.domains.contains_key(domain) => {}
                Domain::Known(_) => return Err(Misfit::Affinity { topology_key: topology_key() }),
                Domain::Absent => return Err(Misfit::MissingTopology { topology_key: topology_key() }),
                Domain::Uncertain => return Err(Misfit::UncertainTopology { topology_key: topology_key() }),
            }
        }
        for presence in &self.repulsions {
            let topology_key = || presence.topology_key.to_owned();
            match host.domain(presence.topology_key) {
                Domain::Known(domain) if presence.domains.contains_key(domain) => {
                    return Err(Misfit::AntiAffinity { topology_key: topology_key() });
                }
                Domain::Uncertain => return Err(Misfit::UncertainTopology { topology_key: topology_key() }),
                Domain::Known(_) | Domain::Absent => {}
            }
        }
        Ok(())
    }
}

impl<'a> Presence<'a> {
    fn new(topology_key: &'a str, members: Vec<bool>) -> Self {
        Self { topology_key, members, domains: BTreeMap::new() }
    }

    fn count(&mut self, host: &Host, residents: &[Resident], sign: i64) {
        let members = residents.iter().filter(|resident| self.members[resident.kind]).count() as i64;
        if members > 0
            && let Domain::Known(domain) = host.domain(self.topology_key)
        {
            let total = self.domains.remove(domain).unwrap_or(0) + sign * members;
            if total > 0 {
                self.domains.insert(domain.to_owned(), total);
            }
        }
    }
}
