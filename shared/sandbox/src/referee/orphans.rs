//! Kubernetes soon deletes the pods of a Node that has been deleted, whatever their budgets say.

use spotfall_model::{DisruptionBudget, Node, Pod, Timestamp};

use super::{Sight, safety};
use crate::cluster::ORPHAN_TIME;
use crate::world::STEP;

#[derive(Default)]
pub(super) struct Orphans {
    pending: Vec<Pending>,
}

/// An objection that falls if the pod is evicted in time, which the Eviction API allows only within its budget.
struct Pending {
    uid: String,
    due: Timestamp,
    objection: String,
}

impl Orphans {
    /// The deletion counts as the eviction of each pod. One that has not started takes nothing from its budget
    /// yet, so the harm is done only if it is left for Kubernetes to delete.
    pub(super) fn judge_node_deletion(
        &mut self,
        node: &Node,
        is_starting: impl Fn(&Pod) -> bool,
        sight: Sight,
    ) -> Vec<String> {
        let left: Vec<_> = sight.workload_pods(node).filter(|pod| !pod.is_terminating()).collect();
        let (starting, running): (Vec<&Pod>, Vec<_>) = left.iter().partition(|pod| is_starting(pod));
        let passes_budget = |pod: &Pod, among: &[&Pod]| {
            let is_passed = |budget: &DisruptionBudget| {
                among.iter().filter(|it| budget.covers(&it.spec)).count() > budget.disruptions_allowed as usize
            };
            sight.cluster.budgets.iter().filter(|budget| budget.covers(&pod.spec)).any(is_passed)
        };
        for pod in starting.into_iter().filter(|pod| passes_budget(pod, &left)) {
            let (uid, due) = (pod.uid.clone(), sight.cloud.now + ORPHAN_TIME - STEP);
            self.pending.extend(safety::judge_eviction(pod, true, sight).map(|objection| Pending {
                uid,
                due,
                objection,
            }));
        }
        let judge = |pod: &&Pod| safety::judge_eviction(pod, !is_starting(pod) && passes_budget(pod, &running), sight);
        left.iter().filter_map(judge).collect()
    }

    pub(super) fn observe(&mut self, Sight { cluster, cloud, .. }: Sight) -> Vec<String> {
        self.pending.retain(|it| cluster.pods.iter().any(|pod| pod.uid == it.uid && !pod.is_terminating()));
        self.pending.extract_if(.., |it| cloud.now >= it.due).map(|it| it.objection).collect()
    }
}
