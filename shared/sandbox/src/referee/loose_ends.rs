//! What must hold once the faults have ended and the cluster has had time to settle.

use std::collections::BTreeSet;

use spotfall_model::{Node, NodeAnnotations, Plan, Pod};

use super::orders::is_tied;
use super::{Sight, ahead, refuses_eviction, room};
use crate::cloud::Kind;

pub(super) fn list(sight: Sight, plan: &Plan, knows_its_cluster: bool) -> Vec<String> {
    let Sight { cluster, cloud, .. } = sight;
    let mut ends: Vec<_> = plan.actions.iter().map(|action| format!("the plan is not empty: {action}")).collect();
    for (pod, _) in room::for_pending_pods(sight).filter(|(_, could_be_bought)| *could_be_bought) {
        ends.push(format!("{} is still pending", pod.name));
    }
    ends.extend(cluster.nodes.iter().filter_map(|node| of_node(node, sight)));

    // Until it has seen a member join, Spotfall could be looking at the wrong cluster. It may then only warn.
    let may_only_warn = !knows_its_cluster && plan.warnings.iter().any(|it| it.contains("have no Node"));
    let with_nodes: BTreeSet<_> = cluster.nodes.iter().flat_map(|node| &node.instance).collect();
    for instance in cloud.running() {
        let has_node = with_nodes.contains(&instance.id);
        if !instance.is_live() || (!has_node && (instance.protected || !may_only_warn)) {
            ends.push(format!("{} is still terminating, or without a node", instance.id));
        }
    }
    for (index, group) in cloud.groups.iter().enumerate() {
        let (live, heaviest) = (cloud.live_units(index), cloud.members(index).map(|it| it.weight).max().unwrap_or(1));
        let warned_of = cloud.members(index).filter(|it| may_only_warn && !with_nodes.contains(&it.id));
        let warned_of: u32 = warned_of.map(|it| it.weight).sum();
        let has_surplus = group.spec.kind != Kind::AutoScaling && live >= group.target + warned_of + heaviest;
        if live < group.target || has_surplus {
            ends.push(format!("{} has {live} for a target of {}", group.spec.name, group.target));
        }
    }
    ends
}

/// No mark is left but the record of a protection, and a node is protected only for its pods' sake.
fn of_node(node: &Node, sight: Sight) -> Option<String> {
    let instance = sight.instance_of(node)?;
    let is_out_of_budget =
        |pod: &Pod| sight.cluster.budgets.iter().any(|it| it.disruptions_allowed == 0 && it.covers(&pod.spec));
    let may_be_stuck = |pod: &Pod| {
        let spec = &sight.cloud.groups[instance.group].spec;
        let is_large =
            sight.cloud.machines_of(spec).iter().any(|it| room::slots(&spec.allocatable(it), &pod.spec) == 0);
        let others = sight.cluster.pods.iter().map(|other| &other.spec);
        let mut terms = others.chain(sight.cluster.templates()).flat_map(|other| &other.affinity);
        refuses_eviction(pod)
            || sight.cluster.gang_of(&pod.spec).is_some()
            || is_out_of_budget(pod)
            || is_tied(&pod.spec)
            || is_large
            || pod.spec.tolerations.iter().any(|it| it.key.is_none())
            || terms.any(|term| term.selector.as_ref().is_some_and(|it| it.matches(&pod.spec.labels)))
    };
    let headroom = ahead::headroom(sight.cluster, sight.cloud.now);
    let may_hold_stuck_headroom = headroom.into_iter().any(|(spec, _)| may_be_stuck(&Pod { spec, ..Pod::default() }));
    let can_be_protected = node.is_ready && sight.cloud.groups[instance.group].spec.kind == Kind::AutoScaling;
    let problem = match () {
        () if (NodeAnnotations { protected_until: None, ..node.marks.clone() }) != NodeAnnotations::default() => {
            "is still marked"
        }
        () if can_be_protected && !instance.protected && sight.workload_pods(node).any(refuses_eviction) => {
            "is not protected, though a pod on it refuses eviction"
        }
        () if instance.protected != node.marks.protected_until.is_some() => {
            "has a protection or its record, but not both"
        }
        () if instance.protected && !sight.workload_pods(node).any(may_be_stuck) && !may_hold_stuck_headroom => {
            "is still protected"
        }
        () => return None,
    };
    Some(format!("{} {problem}", node.name))
}
