//! Pods are not chased from node to node, and moves are not begun only to be undone.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use spotfall_model::{Node, Pod, SignedDuration, Step, Timestamp};

use super::{HINDSIGHT, Sight};
use crate::cloud::{End, Instance};

/// How often one replica may be evicted while nothing changes from outside.
const MOST_EVICTIONS: usize = 4;
/// How often one node's removal may be undone while nothing gets in its way.
const MOST_UNDONE: u32 = 1;
/// Kubernetes gives creation times in whole seconds, and a read takes a moment.
const CREATION_LAG: SignedDuration = SignedDuration::from_secs(3);

#[derive(Default)]
pub(super) struct Churn {
    /// By pod: the evictions of the pods that it stands in for.
    pasts: BTreeMap<String, Vec<Eviction>>,
    /// By workload: the pasts of evicted pods whose replacements have not appeared.
    unclaimed: BTreeMap<String, VecDeque<Vec<Eviction>>>,
    last_look: Timestamp,
    /// The pods that were young then.
    seen: BTreeSet<String>,
    /// By node: since when it has been marked as leaving.
    leaving: BTreeMap<String, Timestamp>,
    /// By node in a drain that has evicted a pod.
    drains: BTreeMap<String, Drain>,
    undone: BTreeMap<String, u32>,
}

struct Drain {
    last_eviction: Timestamp,
    deadline: Timestamp,
}

struct Eviction {
    node: String,
    at: Timestamp,
}

impl Churn {
    pub(super) fn judge_marks(&mut self, node: &Node, sight: Sight) -> Option<String> {
        let now = sight.cloud.now;
        if let Some(removal) = node.marks.removal {
            self.leaving.entry(node.name.clone()).or_insert(now);
            self.drains.get_mut(&node.name).into_iter().for_each(|drain| drain.deadline = removal.deadline);
            return None;
        }
        let since = self.leaving.remove(&node.name)?;
        let drain = self.drains.remove(&node.name);
        // AZRebalance's victim has the first call on the room that the move counted on.
        let is_victim =
            |it: &Instance| it.ended_by == Some(End::AzRebalance) && sight.cloud.termination_began(it) >= Some(since);
        if !sight.weather.is_calm_since(since - HINDSIGHT) || sight.cloud.instances.iter().any(is_victim) {
            return None;
        }
        let timeout = sight.cluster.settings.drain_timeout;
        if drain.is_some_and(|it| it.deadline <= now && now + CREATION_LAG < it.last_eviction + timeout) {
            return Some(format!("the drain of {} ran out of time while it was still moving pods", node.name));
        }
        let undone = self.undone.entry(node.name.clone()).and_modify(|count| *count += 1).or_insert(1);
        (*undone > MOST_UNDONE).then(|| format!("the removal of {} has been undone {undone} times", node.name))
    }

    /// A pod that is new since the last look stands in for the one of its workload that was evicted first.
    pub(super) fn find_replacements(&mut self, sight: Sight) {
        let recent = sight.cluster.pods.iter().filter(|pod| pod.created >= self.last_look - CREATION_LAG);
        let recent: BTreeMap<_, _> = recent.map(|pod| (pod.uid.clone(), pod)).collect();
        for (uid, pod) in recent.iter().filter(|(uid, pod)| !self.seen.contains(*uid) && !pod.is_terminating()) {
            let past = self.unclaimed.get_mut(&pod.spec.workload).and_then(VecDeque::pop_front);
            self.pasts.extend(past.map(|past| (uid.clone(), past)));
        }
        (self.seen, self.last_look) = (recent.into_keys().collect(), sight.cloud.now);
    }

    pub(super) fn judge_eviction(&mut self, pod: &Pod, sight: Sight) -> Option<String> {
        let node = pod.node.as_ref().filter(|_| !pod.spec.controller.is_per_node())?;
        let removal = sight.cluster.nodes.iter().find(|it| it.name == *node).and_then(|it| it.marks.removal);
        if let Some(removal) = removal.filter(|it| it.step == Step::Draining) {
            self.drains.insert(node.clone(), Drain { last_eviction: sight.cloud.now, deadline: removal.deadline });
        }
        let mut past = self.pasts.remove(&pod.uid).unwrap_or_default();
        let has_come_back = past
            .last()
            .zip(self.leaving.get(node))
            .is_some_and(|(last, since)| last.node == *node && last.at >= *since);
        past.push(Eviction { node: node.clone(), at: sight.cloud.now });
        let evictions = past.iter().filter(|it| sight.weather.changes.last().is_none_or(|last| it.at > *last)).count();
        self.unclaimed.entry(pod.spec.workload.clone()).or_default().push_back(past);
        if has_come_back {
            return Some(format!("{} came back to {node}, and was evicted again", pod.name));
        }
        (evictions > MOST_EVICTIONS)
            .then(|| format!("{} and the pods before it were evicted {evictions} times", pod.name))
    }
}
