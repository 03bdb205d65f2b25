//! Which of a draining node's pods are evicted in this pass.

use std::sync::Arc;

use spotfall_model::{Action, Pod, Removal, SignedDuration};

use super::facts::Leaving;
use crate::disruption::{Budgets, rules, to_evict};
use crate::provision::drains_in_turn;
use crate::view::taints::would_come_back;
use crate::view::{ClusterView, NodeView};

/// One step of the rehearsed drain, once the last has come out as rehearsed: one pod or, where
/// nothing depends on their order, pods that are alike. The next pass rehearses the rest afresh.
pub(super) fn voluntary<'a>(Leaving { view, moves, node, .. }: Leaving<'_, 'a>) -> Vec<&'a Pod> {
    if !node.node.is_ready {
        return to_evict(node).collect();
    }
    // A node that is given back has its taint until this plan has been carried out.
    if !moves.replacements(node).is_empty() || !view.revisions.undone.is_empty() {
        return Vec::new();
    }
    let budgets = Budgets::new(view);
    // The rehearsal left out the nodes that are about to go, and the scheduler does not.
    let is_as_rehearsed = || !view.leaving().iter().any(|(other, _)| is_about_to_go(other, view));
    // The scheduler gives the emptiest node to whichever pod comes first. So a pod does not overtake a larger
    // one that still waits for its budget, or whose StatefulSet replaces it only once it has stopped.
    let is_held_up = |pod: &Pod| pod.is_terminating() || budgets.blocker(pod).is_some();
    let held_up: Vec<_> = moves.of(node).iter().map(|it| it.pod).filter(|pod| is_held_up(pod)).collect();
    let overtakes = |pod: &Pod| {
        held_up.iter().any(|other| {
            !other.spec.requests.fits_in(&pod.spec.requests) && pod.spec.requests.fits_in(&other.spec.requests)
        })
    };
    let may_go = |pod: &&Pod| {
        !pod.is_terminating()
            && !would_come_back(pod)
            && (pod.spec.has_topology_rules() || !overtakes(pod))
            && moves.has_room(node, pod)
            && budgets.blocker(pod).is_none()
            && (!pod.spec.has_topology_rules() || moves.is_next(node, pod) && is_as_rehearsed())
    };
    let mut ready = moves.of(node).iter().map(|it| it.pod).chain(node.running_pods()).filter(may_go);
    let Some(first) = ready.next() else { return Vec::new() };
    let is_alike = |pod: &&Pod| Arc::ptr_eq(&pod.spec, &first.spec) && !first.spec.has_topology_rules();
    node.running_pods().filter(|pod| std::ptr::eq(*pod, first) || is_alike(pod) && may_go(pod)).collect()
}

/// Each pod goes once it has somewhere to go, or when it needs the rest of the time to stop. Those
/// that would come back wait until the Node has been deleted.
pub(super) fn forced(Leaving { view, moves, node, removal }: Leaving) -> Vec<Action> {
    let is_in_turn = drains_in_turn(node, view);
    let may_go = |pod: &Pod| match () {
        () if !node.node.is_ready => true,
        () if !pod.spec.has_topology_rules() => moves.has_room(node, pod),
        () if is_in_turn => moves.has_room(node, pod) && moves.is_next(node, pod),
        // Its replacement may have to wait until the node has gone, so nothing else must hold that up.
        () => moves.all_have_room(node) && !view.revisions.all_at_once.contains(&node.id),
    };
    let evict = |pod: &Pod| {
        let force = is_out_of_time(pod, removal, view);
        (force || may_go(pod)).then(|| Action::Evict { pod: pod.into(), node: node.name().clone(), force })
    };
    to_evict(node).filter(|pod| !would_come_back(pod)).filter_map(evict).collect()
}

pub(super) fn is_out_of_time(pod: &Pod, removal: Removal, view: &ClusterView) -> bool {
    let time_to_stop = pod.spec.eviction.grace + view.settings.interruption_margin;
    let needs = if rules(removal.cause).is_deadline_fatal { time_to_stop } else { SignedDuration::ZERO };
    view.has_passed(removal.deadline, -needs)
}

fn is_about_to_go(node: &NodeView, view: &ClusterView) -> bool {
    node.removal().is_some_and(|removal| !drains_in_turn(node, view) && !view.is_slow_to_end(removal))
}
