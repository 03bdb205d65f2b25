//! Where the pods of one set are. It is kept up to date, so that a filter need not count them for each pod.

use std::collections::BTreeMap;

use crate::census::Eligibility;
use crate::host::{Host, HostId};

#[derive(Clone, Default)]
pub(crate) struct Presence<'a> {
    /// For each pod that comes, its host's index, and for each that goes, the complement. Narrow, since most pods are in several sets.
    moves: Vec<i32>,
    pub total: i32,
    /// One for each way in which some filter has asked for the pods to be counted.
    pub tallies: Vec<Tally<'a>>,
}

/// The pods in each domain of one topology key.
#[derive(Clone)]
pub(crate) struct Tally<'a> {
    eligibility: Eligibility<'a>,
    /// Only of domains that have any. Narrow, since each host can be a domain.
    pods: BTreeMap<u32, i32>,
    /// How many of those domains hold each number of pods.
    levels: BTreeMap<i32, i32>,
}

/// A set of pods, and a tally of it.
#[derive(Clone, Copy)]
pub(crate) struct TallyId {
    pub set: usize,
    pub position: usize,
}

impl<'a> Presence<'a> {
    pub(crate) fn count(&mut self, id: HostId, host: &Host, pods: i32) {
        // A host that was only tried out is taken back, and must leave no trace.
        let entry = if pods > 0 { id.0 as i32 } else { !(id.0 as i32) };
        if self.moves.pop_if(|last| *last == !entry).is_none() {
            self.moves.push(entry);
        }
        self.total += pods;
        self.tallies.iter_mut().for_each(|tally| tally.count(host, pods));
    }

    pub(crate) fn position_of(&self, eligibility: &Eligibility) -> Option<usize> {
        self.tallies.iter().position(|tally| tally.eligibility == *eligibility)
    }

    pub(crate) fn add_tally(&mut self, eligibility: Eligibility<'a>, hosts: &[impl AsRef<Host<'a>>]) -> usize {
        let tally = self.tallies.push_mut(Tally { eligibility, pods: BTreeMap::new(), levels: BTreeMap::new() });
        for &entry in &self.moves {
            let (index, pods) = if entry < 0 { (!entry, -1) } else { (entry, 1) };
            tally.count(hosts[index as usize].as_ref(), pods);
        }
        self.tallies.len() - 1
    }
}

impl Tally<'_> {
    pub(crate) fn pods_in(&self, domain: usize) -> i64 {
        self.pods.get(&(domain as u32)).map_or(0, |pods| i64::from(*pods))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    /// The fewest pods in any domain, given how many domains there are.
    pub(crate) fn fewest(&self, domains: i64) -> i64 {
        self.levels.keys().next().copied().filter(|_| self.pods.len() as i64 >= domains).map_or(0, i64::from)
    }

    fn count(&mut self, host: &Host, pods: i32) {
        let Some(domain) = self.eligibility.domain_of(host) else { return };
        let after = add(&mut self.pods, domain as u32, pods);
        for (level, domains) in [(after, 1), (after - pods, -1)].into_iter().filter(|(level, _)| *level > 0) {
            add(&mut self.levels, level, domains);
        }
    }
}

/// Returns the new count. One of zero is not kept.
fn add<K: Ord + Copy>(counts: &mut BTreeMap<K, i32>, key: K, change: i32) -> i32 {
    let count = *counts.entry(key).and_modify(|count| *count += change).or_insert(change);
    if count == 0 {
        counts.remove(&key);
    }
    count
}
