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

#[cfg(test)]
mod tests {
    use spotfall_model::SignedDuration;

    use super::*;
    use crate::Scenario;
    use crate::world::World;

    /// When the referee objects, if the Node of a pod whose budget allows nothing is deleted at 5 s.
    fn second_of_objection(start_time: &str, is_evicted: bool) -> Option<i64> {
        let yaml = format!(
            "---\ngroups: [{{name: nodes, size: 1}}]\nworkloads: [{{name: web, replicas: 1, max-unavailable: 0, start-time: {start_time}}}]"
        );
        let mut world = World::new(&Scenario::read(yaml.as_bytes()).unwrap(), Timestamp::UNIX_EPOCH).unwrap();
        (0..90).find(|&second| {
            world.step(world.start + SignedDuration::from_secs(second));
            let World { cluster, cloud, referee, .. } = &mut world;
            if second == 5 {
                referee.judge_node_deletion("node-1", |pod| cluster.is_starting(pod), &cluster.read(), cloud);
                cluster.delete_node("node-1", cloud.now);
            } else if second == 7 && is_evicted {
                let uid = cluster.state.pods.iter().find(|pod| pod.name.starts_with("web")).unwrap().uid.clone();
                cluster.terminate(&uid, cloud.now);
            }
            referee.violations().iter().any(|it| it.contains("against its budget"))
        })
    }

    #[test]
    fn a_running_pod_is_wronged_at_once_and_a_starting_one_if_it_is_left_behind() {
        assert_eq!(second_of_objection("0s", true), Some(5));
        assert_eq!(second_of_objection("10s", false), Some(54));
        assert_eq!(second_of_objection("10s", true), None);
    }
}
