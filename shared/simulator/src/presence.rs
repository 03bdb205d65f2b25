//! Where the pods of one set are. It is kept up to date, so that a filter need not count them for each pod.

use std::collections::BTreeMap;

use crate::census::Eligibility;
use crate::host::{Host, HostId};

#[derive(Clone, Default)]
pub(crate) struct Presence<'a> {
    /// By host: each pod's coming, as 1, and going, as -1. Narrow, since most pods are in several sets.
    moves: Vec<(u32, i32)>,
    pub total: i64,
    /// One for each way in which some filter has asked for the pods to be counted.
    pub tallies: Vec<Tally<'a>>,
}

/// The pods in each domain of one topology key.
#[derive(Clone)]
pub(crate) struct Tally<'a> {
    eligibility: Eligibility<'a>,
    /// Only of domains that have any.
    pods: BTreeMap<usize, i64>,
    /// How many of those domains hold each number of pods.
    levels: BTreeMap<i64, i64>,
}

/// A set of pods, and a tally of it.
#[derive(Clone, Copy)]
pub(crate) struct TallyId {
    pub set: usize,
    pub position: usize,
}

impl<'a> Presence<'a> {
    pub(crate) fn count(&mut self, id: HostId, host: &Host, pods: i64) {
        // A host that was only tried out is taken back, and must leave no trace.
        let (index, change) = (id.0 as u32, pods as i32);
        if self.moves.pop_if(|last| *last == (index, -change)).is_none() {
            self.moves.push((index, change));
        }
        self.total += pods;
        self.tallies.iter_mut().for_each(|tally| tally.count(host, pods));
    }

    pub(crate) fn position_of(&self, eligibility: &Eligibility) -> Option<usize> {
        self.tallies.iter().position(|tally| tally.eligibility == *eligibility)
    }

    pub(crate) fn add_tally(&mut self, eligibility: Eligibility<'a>, hosts: &[impl AsRef<Host<'a>>]) -> usize {
        let tally = self.tallies.push_mut(Tally { eligibility, pods: BTreeMap::new(), levels: BTreeMap::new() });
        self.moves.iter().for_each(|&(index, pods)| tally.count(hosts[index as usize].as_ref(), pods.into()));
        self.tallies.len() - 1
    }
}

impl Tally<'_> {
    pub(crate) fn pods_in(&self, domain: usize) -> i64 {
        self.pods.get(&domain).copied().unwrap_or(0)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    /// The fewest pods in any domain, given how many domains there are.
    pub(crate) fn fewest(&self, domains: i64) -> i64 {
        self.levels.keys().next().copied().filter(|_| self.pods.len() as i64 >= domains).unwrap_or(0)
    }

    fn count(&mut self, host: &Host, pods: i64) {
        let Some(domain) = self.eligibility.domain_of(host) else { return };
        let after = add(&mut self.pods, domain, pods);
        for (level, domains) in [(after, 1), (after - pods, -1)].into_iter().filter(|(level, _)| *level > 0) {
            add(&mut self.levels, level, domains);
        }
    }
}

/// Returns the new count. One of zero is not kept.
fn add<K: Ord + Copy>(counts: &mut BTreeMap<K, i64>, key: K, change: i64) -> i64 {
    let count = *counts.entry(key).and_modify(|count| *count += change).or_insert(change);
    if count == 0 {
        counts.remove(&key);
    }
    count
}
