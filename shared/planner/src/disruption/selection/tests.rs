use std::sync::Arc;

use spotfall_model::{
    ClusterState, Controller, Group, Member, Node, NodeShape, Pod, PodSpec, Resources, Snapshot, StoredState, Units,
};

use super::*;
use crate::mode::Mode;
use crate::provision::{LaunchOptions, Timer, provision};
use crate::reconcile::reconcile;

/// Three nodes of 4 CPUs, each with one pod, and a command that takes the first two.
fn two_for_none(milli_cpu: i64, min: u32) -> (Result<(), KeepReason>, usize) {
    let (now, names) = (Timestamp::constant(100_000, 0), ["a", "b", "c"].map(String::from));
    let resources = |milli_cpu, pods| Resources { milli_cpu, pods, ..Resources::default() };
    let spec = PodSpec { controller: Controller::StatefulSet, requests: resources(milli_cpu, 1), ..PodSpec::default() };
    let (spec, shape) = (Arc::new(spec), NodeShape { allocatable: resources(4000, 9), ..NodeShape::default() });
    let node = |name: String| Node {
        instance: Some(name.clone()),
        name,
        is_ready: true,
        shape: shape.clone(),
        ..Node::default()
    };
    let pod = |name: String| Pod { node: Some(name.clone()), name, spec: Arc::clone(&spec), ..Pod::default() };
    let members = names.clone().map(|id| Member { id, weight: Units(1), ..Member::default() }).into();
    let mut cluster =
        ClusterState { nodes: names.clone().map(node).into(), pods: names.map(pod).into(), ..ClusterState::default() };
    cluster.settings.disruption_percent = 100;
    let groups = vec![Group { members, min: Units(min), target: Units(3), max: Units(3), ..Group::default() }];
    let snapshot = Snapshot { cluster, groups, ..Snapshot::default() };

    let reconciled = reconcile(&snapshot, snapshot.groups.clone(), &StoredState::default(), Mode::Active, now);
    let view = ClusterView::new(&snapshot.cluster, &reconciled.groups, &reconciled.stored, Mode::Active, now);
    let (options, timer) = (LaunchOptions::new(&view), Timer::new(&|| false));
    let demands = crate::demand::gather(&view, Vec::new());
    let provision = provision(&view, &options, &demands, &timer);
    let mut selector = Selector::new(&view, provision, &view.stored.workloads, Backoffs::after_undoing(&view));
    let command = Command { nodes: view.nodes.keys().take(2).collect(), after: None, buys: Vec::new() };
    (selector.attempt(Cause::Underused, &command), selector.spoken_for.len())
}

#[test]
fn a_command_takes_all_of_its_nodes_or_none() {
    assert_eq!(two_for_none(1300, 0), (Ok(()), 2));
    assert_eq!(two_for_none(1400, 0), (Err(KeepReason::NoRoom { pod: "/b".into() }), 0));
    assert_eq!(two_for_none(1300, 2), (Err(KeepReason::AtMinimum { min: Units(2) }), 0));
}
