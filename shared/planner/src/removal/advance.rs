//! Turns each removal's next step into actions.

use std::collections::BTreeMap;

use spotfall_model::{Action, Controller, Explained, Member, Removal, SignedDuration, Step};

use super::deadlines::{entering, renewed};
use super::facts::Leaving;
use super::moves::{Move, Moves, Room};
use super::steps::{self, Facts, Next, Pods, Time};
use super::unregistered::{self, Drain};
use super::{evictions, node_deletion};
use crate::disruption::{Budgets, halt, ordered_drains, rules};
use crate::effects::Effects;
use crate::ids::GroupId;
use crate::provision::{Provision, drains_in_turn};
use crate::view::taints::would_come_back;
use crate::view::{ClusterView, GroupView, Membership, NodeView, Revisions};

/// A step that has lasted this long is followed at a slower pace.
const BRISK_FOR: SignedDuration = SignedDuration::from_mins(3);

/// By node in a voluntary drain, then by workload: how many of its pods were pending before the first was
/// evicted. Any more than that are replacements.
pub(crate) type Evicted = BTreeMap<String, BTreeMap<String, usize>>;

#[derive(Default)]
pub(crate) struct Removals<'a> {
    pub effects: Effects,
    /// The instances that run no pods any more, and may be ended.
    pub ending: Vec<Membership<'a>>,
    pub evicted: Evicted,
    /// The instances whose Nodes this plan deletes.
    pub deleted_nodes: Vec<(GroupId, String)>,
}

/// Fails with the removals that cannot go on as they are, so that the pass can be planned again without them.
pub(crate) fn advance<'a>(view: &ClusterView<'a>, provision: &Provision<'a>) -> Result<Removals<'a>, Revisions> {
    let (moves, halt) = (Moves::new(view, &provision.assignments), halt(view, provision));
    let (mut budgets, mut revisions) = (Budgets::new(view), Revisions::default());
    let (mut removals, mut drained) = (Removals::default(), Vec::new());
    removals.effects.actions.extend(undoings(view));
    let mut turns_left = ordered_drains(view);
    for (node, removal) in view.leaving() {
        let leaving = Leaving { view, moves: &moves, node, removal };
        let mut facts = leaving.facts(halt.as_ref(), &budgets, provision.was_cut_short);
        if rules(removal.cause).drains_in_order && (facts.pods != Pods::None || facts.awaits_replacement) {
            take_turn(removal.step, &mut facts, &mut turns_left);
        }
        budgets.reserve(node);
        if let Some(evicted) = view.stored.evicted.get(node.name()).filter(|_| !facts.is_forced) {
            removals.evicted.insert(node.name().clone(), evicted.clone());
        }
        match steps::next(removal.step, &facts) {
            Next::Undo(reason) => _ = revisions.undone.insert(node.id, reason),
            // A plan that was cut short has not validated its voluntary removals.
            _ if provision.was_cut_short && !facts.is_forced => {}
            _ if !provision.was_cut_short && (is_deadlocked(leaving) || has_no_time_for_turns(leaving)) => {
                revisions.all_at_once.insert(node.id);
            }
            next => {
                drained.extend((next == Next::EndInstance).then_some(node));
                removals.take_step(leaving, &next, facts.pods);
            }
        }
    }
    if !revisions.undone.is_empty() || !revisions.all_at_once.is_empty() {
        return Err(revisions);
    }
    removals.end(view, &moves, drained, halt.is_some());
    Ok(removals)
}

/// A node that waits only for the drains before it does not run out of time: its replacement has been bought.
fn take_turn(step: Step, facts: &mut Facts, turns_left: &mut usize) {
    let has_turn = *turns_left > 0;
    if step != Step::Preparing || facts.is_prepared {
        *turns_left = turns_left.saturating_sub(1);
    }
    if step == Step::Preparing && (facts.is_prepared || !has_turn) {
        (facts.is_prepared, facts.time) = (facts.is_prepared && has_turn, Time::Left);
    }
}

fn undoings(view: &ClusterView) -> impl Iterator<Item = Action> {
    view.revisions.undone.iter().filter_map(|(id, reason)| {
        let (node, reason) = (view.nodes[*id].node, Explained(reason.clone()));
        Some(Action::UndoRemoval { node: node.name.clone(), removal: node.marks.removal?, reason })
    })
}

/// The node has to go, and a pod of it has no place for as long as the node counts as a topology domain.
fn is_deadlocked(Leaving { view, moves, node, removal }: Leaving) -> bool {
    let is_stuck = |it: &Move| it.room == Room::Nowhere && it.pod.spec.has_topology_rules();
    // The place may be in a group that the next read shows again.
    let is_sure = || !view.has_lately_lost_sight_of_group(view.settings.settle_time);
    removal.cause.is_forced() && moves.of(node).iter().any(is_stuck) && drains_in_turn(node, view) && is_sure()
}

/// Its pods all go in this pass, so those that stay together are no longer tied to its zone.
fn has_no_time_for_turns(Leaving { view, node, removal, .. }: Leaving) -> bool {
    removal.cause.is_forced()
        && node.running_pods().any(|pod| !pod.spec.affinity.is_empty())
        && node.running_pods().all(|pod| evictions::is_out_of_time(pod, removal, view) && !would_come_back(pod))
        && drains_in_turn(node, view)
}

impl<'a> Removals<'a> {
    fn take_step(&mut self, leaving @ Leaving { view, node, removal, .. }: Leaving, next: &Next, pods: Pods) {
        let to = if let Next::Enter(step) = *next { entering(step, removal, view) } else { renewed(leaving) };
        if *next == Next::Enter(Step::Ending) {
            self.effects.actions.extend(daemon_evictions(node, removal));
        }
        if node.node.marks.removal != Some(to) {
            self.effects.actions.push(Action::Remove { node: node.name().clone(), from: node.node.marks.removal, to });
        }
        // A taint that is not written yet would let the replacements land here again.
        if *next == Next::Evict && node.node.marks.removal.is_some() {
            self.evict(leaving);
        }
        match (next, removal.step, pods) {
            (Next::Done, ..) => {}
            _ if !view.has_passed(removal.since, BRISK_FOR) => self.effects.look_at(view.soon()),
            // Only a load balancer or another tool's hook can still be holding it, which the tick will notice.
            (_, Step::Ending, Pods::None | Pods::Immovable) => {}
            _ => self.effects.look_at(view.in_a_while()),
        }
    }

    fn evict(&mut self, leaving @ Leaving { moves, node, removal, .. }: Leaving) {
        if removal.cause.is_forced() {
            return self.effects.actions.extend(evictions::forced(leaving));
        }
        for pod in evictions::voluntary(leaving) {
            // A dead node is of no use to a replacement.
            if node.node.is_ready {
                let evicted = self.evicted.entry(node.name().clone()).or_default();
                evicted.entry(pod.spec.workload.clone()).or_insert(moves.pending(&pod.spec.workload).len());
            }
            self.effects.actions.push(Action::Evict { pod: pod.into(), node: node.name().clone(), force: false });
        }
    }

    /// Gathers the instances to end: those of drained nodes, and those that have no Node and never will.
    fn end(&mut self, view: &ClusterView<'a>, moves: &Moves<'a>, drained: Vec<&NodeView<'a>>, is_halted: bool) {
        let deletion = node_deletion::plan(view, moves, drained);
        self.effects.warnings.extend(deletion.warning);
        for node in deletion.nodes {
            let Some(Membership { group, member }) = node.owner.filter(|it| !it.group.is_others()) else { continue };
            self.deleted_nodes.push((group.id, member.id.clone()));
            self.effects.actions.push(Action::DeleteNode { node: node.name().clone() });
        }
        self.ending.extend(deletion.ending_at_once.iter().filter_map(|node| node.owner));
        let never_joined = (!is_halted).then(|| unregistered::never_joined(view));
        for (ending, effects) in [unregistered::vacate(view)].into_iter().chain(never_joined) {
            self.ending.extend(ending);
            self.effects.append(effects);
        }
    }

    /// For a member that a hook holds.
    pub(crate) fn drain_of(&self, member: &Member, group: &GroupView, view: &ClusterView) -> Drain {
        match view.node_of(member) {
            _ if self.ending.iter().any(|it| it.member.id == member.id) => Drain::Done,
            Some(_) => Drain::UnderWay,
            None => unregistered::drain(group, view),
        }
    }
}

fn daemon_evictions(node: &NodeView, removal: Removal) -> impl Iterator<Item = Action> {
    let daemons = node.pods.iter().filter(|pod| pod.spec.controller == Controller::DaemonSet && !pod.is_terminating());
    daemons
        .filter(move |pod| node.node.is_ready && pod.spec.eviction.evict_daemon.unwrap_or(rules(removal.cause).evicts))
        .map(|pod| Action::Evict { pod: (*pod).into(), node: node.name().clone(), force: false })
}
