//! No taint or cordon keeps off a pod that tolerates them all, and the scheduler prefers a node that
//! has just been emptied. So in a cluster that has lately had such a pod, a leaving node's Node is deleted before
//! its instance is ended. Its kubelet goes on running, and does not register again.

use spotfall_model::{Pod, Removal};

use super::evictions::is_out_of_time;
use super::moves::Moves;
use crate::disruption::Budgets;
use crate::view::pods::orphans;
use crate::view::taints::would_come_back;
use crate::view::{ClusterView, NodeView};

#[derive(Default)]
pub(super) struct NodeDeletion<'v, 'a> {
    /// Their Nodes are deleted now, and their instances are ended once no pod is left on them.
    pub nodes: Vec<&'v NodeView<'a>>,
    /// Drained nodes that no pod can land on.
    pub ending_at_once: Vec<&'v NodeView<'a>>,
    pub warning: Option<String>,
}

pub(super) fn plan<'v, 'a>(
    view: &'v ClusterView<'a>,
    moves: &Moves<'a>,
    drained: Vec<&'v NodeView<'a>>,
) -> NodeDeletion<'v, 'a> {
    let leaving = view.leaving();
    let tolerant = || view.cluster.pods.iter().filter(|pod| would_come_back(pod));
    if leaving.is_empty() || view.stored.tolerant_pod_seen.is_none() {
        // Another tool's hook keeps the instance running after ours has let go, and such a pod may come by then.
        let lingers = |node: &&NodeView| node.node.is_ready && node.owner.is_some_and(|it| it.group.has_other_hooks);
        let (nodes, ending_at_once) =
            drained.into_iter().partition(|node| lingers(node) && view.stored.node_deletion_refused.is_none());
        return NodeDeletion { nodes, ending_at_once, warning: None };
    }
    if let Some(refusal) = &view.stored.node_deletion_refused {
        let warning = format!("pods that tolerate every taint can die with a leaving node: {}", refusal.reason);
        return NodeDeletion { ending_at_once: drained, warning: Some(warning), ..NodeDeletion::default() };
    }
    // Nothing starts on a dead node, and a pod that the scheduler is placing may land at any moment.
    let (working, dead): (Vec<_>, _) = drained.into_iter().partition(|node| node.node.is_ready);
    let emptied = if tolerant().any(|pod| is_being_placed(pod, view)) { Vec::new() } else { working };
    let nodes = [left_to_tolerant_pods(view, moves, &leaving, &emptied), emptied].concat();
    NodeDeletion { nodes, ending_at_once: dead, warning: None }
}

fn is_being_placed(pod: &Pod, view: &ClusterView) -> bool {
    pod.node.is_none() && pod.unschedulable.is_none() && !view.has_passed(pod.created, view.settings.settle_time)
}

/// Doomed nodes on which only such pods still run. Kubernetes deletes those within a minute of their
/// Node, so all must have room and their budgets' leave, unless time is up. They also wait for the
/// other doomed nodes, on which they would land.
fn left_to_tolerant_pods<'v, 'a>(
    view: &ClusterView<'a>,
    moves: &Moves<'a>,
    leaving: &[(&'v NodeView<'a>, Removal)],
    emptied: &[&NodeView],
) -> Vec<&'v NodeView<'a>> {
    let doomed: Vec<_> = leaving
        .iter()
        .filter(|(node, it)| it.cause.is_forced() && node.node.is_ready && node.owner.is_some())
        .collect();
    let has_orphans = orphans(view).iter().any(|pod| !pod.is_terminating());
    let last_pods: Vec<&Pod> = doomed.iter().flat_map(|(node, _)| node.workload_pods()).collect();
    let can_all_go = last_pods.iter().all(|pod| would_come_back(pod) && !pod.is_terminating())
        && doomed.iter().all(|(node, _)| {
            let goes_too = node.workload_pods().next().is_some() || emptied.iter().any(|it| it.id == node.id);
            moves.all_have_room(node) && goes_too
        })
        && Budgets::new(view).allow_together(&last_pods)
        // The pods of a Node that has just been deleted have the first call on the budgets.
        && !has_orphans;
    let waiting: Vec<_> = view.cluster.pods.iter().filter(|it| it.node.is_none() && would_come_back(it)).collect();
    let is_due = |(node, removal): &&(&NodeView, Removal)| {
        let is_pressed = node.running_pods().all(|pod| would_come_back(pod) && is_out_of_time(pod, *removal, view));
        let is_coveted = node.workload_pods().next().is_some()
            && waiting.iter().any(|pod| pod.spec.requests.fits_in(&node.shape.allocatable))
            && !waiting.iter().any(|pod| is_being_placed(pod, view));
        // Such pods are pending or being evicted, and must not land on a node that is only waiting for its own to stop.
        let is_in_the_way = (has_orphans || is_coveted) && emptied.iter().all(|it| it.id != node.id);
        node.node.marks.removal.is_some()
            && if node.has_running_pods() { can_all_go || is_pressed } else { is_in_the_way }
    };
    doomed.iter().copied().filter(is_due).map(|(node, _)| *node).collect()
}
