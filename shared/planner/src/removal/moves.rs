//! What this pass's placements say about the drains that are under way.

use std::collections::{BTreeMap, BTreeSet};

use spotfall_model::{Pod, Step, labels};

use crate::demand::Source;
use crate::disruption::rules;
use crate::provision::{Assignment, Placement, drains_in_turn};
use crate::view::{ClusterView, NodeView};

/// Where a pod would go, worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Room {
    Nowhere,
    Coming,
    Usable,
}

#[derive(Clone, Copy)]
pub(super) struct Move<'a> {
    pub pod: &'a Pod,
    pub room: Room,
}

pub(super) struct Moves<'a> {
    /// By leaving node: its pods, in the order in which their evictions were rehearsed.
    of_node: BTreeMap<&'a str, Vec<Move<'a>>>,
    /// By workload: the first of its pods in that order, among the nodes whose drains have begun.
    first: BTreeMap<&'a str, &'a Pod>,
    /// By workload: its pending pods, oldest first. The worst rooms go to the oldest.
    pending: BTreeMap<&'a str, Vec<Move<'a>>>,
    /// The workloads with a pending pod that has a place before any of their pods has moved.
    unsettled: BTreeSet<&'a str>,
    /// By leaving node: pending pods that stand in for pods which were evicted from it.
    replacements: BTreeMap<&'a str, Vec<Move<'a>>>,
}

impl<'a> Moves<'a> {
    pub(super) fn new(view: &ClusterView<'a>, assignments: &[Assignment<'_, 'a>]) -> Self {
        let mut moves = Self {
            of_node: BTreeMap::new(),
            first: BTreeMap::new(),
            pending: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            replacements: BTreeMap::new(),
        };
        let leaving = view.leaving();
        let draining: BTreeSet<_> =
            leaving.iter().filter(|(_, it)| it.step != Step::Preparing).map(|(node, _)| node.name()).collect();
        for assignment in assignments.iter().filter(|_| !leaving.is_empty()) {
            let room = match assignment.placement {
                Placement::Usable(_) => Room::Usable,
                Placement::Arriving(_) | Placement::Planned { .. } => Room::Coming,
                Placement::Nowhere(_) => Room::Nowhere,
            };
            for &pod in assignment.pods() {
                let workload = pod.spec.workload.as_str();
                match pod.node.as_ref().filter(|_| assignment.demand.source != Source::Pending) {
                    Some(name) => {
                        moves.of_node.entry(name).or_default().push(Move { pod, room });
                        if draining.contains(name) {
                            moves.first.entry(workload).or_insert(pod);
                        }
                    }
                    None => {
                        moves.pending.entry(workload).or_default().push(Move { pod, room });
                        if room != Room::Nowhere && !moves.first.contains_key(workload) {
                            moves.unsettled.insert(workload);
                        }
                    }
                }
            }
        }
        // The scheduler may give a replacement's room to a pod that has waited longer, which is as good.
        for pending in moves.pending.values_mut() {
            let mut rooms: Vec<_> = pending.iter().map(|it| it.room).collect();
            rooms.sort();
            pending.sort_by_key(|it| it.pod.created);
            pending.iter_mut().zip(rooms).for_each(|(it, room)| it.room = room);
        }
        for (node, removal) in leaving {
            if !drains_in_turn(node, view) && rules(removal.cause).takes_any_room {
                moves.hand_over_to_waiting_replicas(node);
            }
            let evicted = view.stored.evicted.get(node.name()).into_iter().flatten();
            let added = evicted.flat_map(|(workload, before)| moves.pending(workload).iter().skip(*before));
            moves.replacements.insert(node.name(), added.copied().collect());
        }
        moves
    }

    /// The simulation leaves this node out, so a pending replica is given the zone that one of the node's pods
    /// still keeps it from. Each would wait for the other, and it is all the same which of them runs.
    fn hand_over_to_waiting_replicas(&mut self, node: &NodeView) {
        let repels_from_zone = |pod: &Pod| pod.spec.anti_affinity.iter().any(|it| labels::is_zonal(&it.topology_key));
        let own = self.of_node.get_mut(node.name().as_str()).into_iter().flatten();
        for stuck in own.filter(|it| it.room == Room::Nowhere && repels_from_zone(it.pod)) {
            let mut waiting = self.pending.get(stuck.pod.spec.workload.as_str()).into_iter().flatten();
            if waiting.any(|it| it.room == Room::Usable && it.pod.unschedulable.is_some()) {
                stuck.room = Room::Usable;
            }
        }
    }

    pub(super) fn pending(&self, workload: &str) -> &[Move<'a>] {
        self.pending.get(workload).map_or(&[], Vec::as_slice)
    }

    pub(super) fn of(&self, node: &NodeView) -> &[Move<'a>] {
        self.of_node.get(node.name().as_str()).map_or(&[], Vec::as_slice)
    }

    /// A pod that nothing recreates needs no room, and so has it.
    pub(super) fn has_room(&self, node: &NodeView, pod: &Pod) -> bool {
        self.of(node).iter().all(|it| !std::ptr::eq(it.pod, pod) || it.room == Room::Usable)
    }

    pub(super) fn all_have_room(&self, node: &NodeView) -> bool {
        self.of(node).iter().all(|it| it.room == Room::Usable)
    }

    pub(super) fn replacements(&self, node: &NodeView) -> &[Move<'a>] {
        self.replacements.get(node.name().as_str()).map_or(&[], Vec::as_slice)
    }

    /// Whether the pods that its place depends on are already where the rehearsal had them by then.
    pub(super) fn is_next(&self, node: &NodeView, pod: &Pod) -> bool {
        let workload = pod.spec.workload.as_str();
        let is_settled = !self.unsettled.contains(workload);
        let follows_others =
            !pod.spec.affinity.is_empty() && self.of(node).first().is_some_and(|it| !std::ptr::eq(it.pod, pod));
        self.first.get(workload).is_none_or(|first| std::ptr::eq(*first, pod)) && is_settled && !follows_others
    }
}
