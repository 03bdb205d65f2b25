//! Reads from fresh state the facts that a removal's next step depends on.

use spotfall_model::{KeepReason, MemberState, Pod, Removal, SignedDuration, Step, Undo};

use super::moves::{Move, Moves, Room};
use super::steps::{Facts, Instance, Pods, Time};
use crate::disruption::{Budgets, NodeBudgets, RemainingGroup, awaits_proof_of_end, check_consent, rules, to_evict};
use crate::view::pods::is_alive;
use crate::view::taints::would_come_back;
use crate::view::{ClusterView, Membership, NodeView, OVERDUE};

/// A group that cannot be read for longer than this is not expected back at once.
const PASSING_FAULT: SignedDuration = SignedDuration::from_secs(30);

/// One leaving node.
#[derive(Clone, Copy)]
pub(super) struct Leaving<'l, 'a> {
    pub view: &'l ClusterView<'a>,
    pub moves: &'l Moves<'a>,
    pub node: &'l NodeView<'a>,
    pub removal: Removal,
}

impl Leaving<'_, '_> {
    /// `budgets` is what the removals before this one have left.
    pub(super) fn facts(self, halt: Option<&KeepReason>, budgets: &Budgets, was_cut_short: bool) -> Facts {
        let Self { view, moves, node, removal } = self;
        let (pods, is_forced) = (self.pods(), removal.cause.is_forced());
        let objection = match (removal.step, pods) {
            _ if is_forced => None,
            (Step::Ending, Pods::None) => self.check_drained(halt).err(),
            _ => self.check_drain(halt).map_err(Undo::Kept).and_then(|()| self.check_replacements()).err(),
        };
        Facts {
            is_forced,
            instance: node.owner.map_or(Instance::Unlisted, |it| match it.member.state {
                MemberState::Pending | MemberState::InService => Instance::Live,
                MemberState::BeforeHook | MemberState::AwaitingHook => Instance::Held,
                MemberState::Terminating => Instance::Terminating,
            }),
            pods,
            time: match () {
                () if view.has_passed(removal.deadline, OVERDUE) => Time::LongUp,
                () if view.now >= removal.deadline => Time::Up,
                () => Time::Left,
            },
            // Pods that were not reached would all look as if they had no place.
            may_be_undone: node.node.marks.removal.is_some() && !was_cut_short,
            has_recovered: self.has_restarted() || (rules(removal.cause).has_recovered)(removal, node, view),
            is_in_doubt: objection.as_ref().is_some_and(|it| self.may_pass(it) || awaits_proof_of_end(node, view)),
            objection,
            is_prepared: view.has_passed(removal.since, view.settings.settle_time)
                && (moves.all_have_room(node) || (!node.node.is_ready && rules(removal.cause).gives_up_dead_pods))
                && budgets.check(node).is_ok(),
            awaits_replacement: !moves.replacements(node).is_empty(),
            is_released: self.is_released(),
        }
    }

    /// A group may be readable again at once. And where the scheduler is about to put an evicted pod's
    /// replacement decides what room is left, which until then is a guess.
    fn may_pass(self, objection: &Undo) -> bool {
        let is_unread = self.view.has_lately_lost_sight_of_group(PASSING_FAULT);
        let is_being_bound = |it: &Move| it.room == Room::Usable && it.pod.unschedulable.is_none();
        match objection {
            Undo::Kept(KeepReason::GroupUnavailable) => is_unread,
            Undo::Kept(KeepReason::NoRoom { .. }) => {
                is_unread || self.moves.replacements(self.node).iter().any(is_being_bound)
            }
            _ => false,
        }
    }

    fn pods(self) -> Pods {
        let Self { view, node, removal, .. } = self;
        let has_pods_to_evict = to_evict(node).next().is_some();
        let is_stopping = node.workload_pods().any(|it| it.is_terminating() && is_alive(it, node.node.is_ready, view));
        let is_immovable = view.stored.node_deletion_refused.is_some()
            && view.now >= removal.deadline
            && node.workload_pods().all(would_come_back);
        match () {
            () if has_pods_to_evict && is_immovable => Pods::Immovable,
            () if has_pods_to_evict => Pods::ToEvict,
            () if is_stopping => Pods::Stopping,
            () => Pods::None,
        }
    }

    /// The instance went to a warm pool, and has come back to a Node that still has our annotations.
    fn has_restarted(self) -> bool {
        let Self { view, node, removal, .. } = self;
        // A stale read also shows it in service again.
        removal.step == Step::Ending
            && view.has_passed(removal.since, view.settings.stale_read_timeout)
            && view.boot_of(node.owner).is_some_and(|boot| boot.since > removal.since.max(node.node.since))
    }

    /// Whether the drain would still be begun.
    fn check_drain(self, halt: Option<&KeepReason>) -> Result<(), KeepReason> {
        let (Self { view, moves, node, removal }, rules) = (self, rules(self.removal.cause));
        let has_pods = to_evict(node).next().is_some();
        // The place of a pod that has been evicted may go to a replica that has waited longer, which is as good.
        let has_given_way = |pod: &Pod| {
            let (workload, pending) = (&pod.spec.workload, moves.pending(&pod.spec.workload));
            let before = view.stored.evicted.get(node.name()).and_then(|evicted| evicted.get(workload));
            let is_one_bound = before.is_some_and(|before| pending.len() < *before);
            pod.is_terminating() && (is_one_bound || pending.iter().any(|it| it.room == Room::Usable))
        };
        let stranded = moves.of(node).iter().find(|it| it.room == Room::Nowhere && !has_given_way(it.pod));
        match (halt, stranded.filter(|_| has_pods && node.node.is_ready)) {
            (Some(halt), _) => Err(halt.clone()),
            _ if node.owner.is_none_or(|it| !it.group.is_writable()) => Err(KeepReason::GroupUnavailable),
            _ if has_pods && !rules.evicts => Err(KeepReason::Receiving),
            // A window has opened in which no such node may leave.
            _ if let Err(reason) = NodeBudgets::new(view).check(removal.cause, 1)
                && (has_pods || removal.step == Step::Preparing) =>
            {
                Err(reason)
            }
            (_, Some(it)) => Err(KeepReason::NoRoom { pod: it.pod.full_name() }),
            _ if removal.step == Step::Preparing && !rules.waits_for_budget => {
                check_consent(node, view).and_then(|()| Budgets::new(view).check(node))
            }
            (None, None) => check_consent(node, view),
        }
    }

    /// Until the instance is ended, the node can still be given back.
    fn check_drained(self, halt: Option<&KeepReason>) -> Result<(), Undo> {
        let Self { view, node, removal, .. } = self;
        halt.map_or(Ok(()), |halt| Err(Undo::Kept(halt.clone())))?;
        self.check_replacements()?;
        // It has waited for its zone to be able to spare it.
        let waited =
            node.owner.filter(|it| rules(removal.cause).needs_balance(it.group) && view.now > removal.deadline);
        waited.map_or(Ok(()), |Membership { group, member }| {
            RemainingGroup::new(group).check_balance(member).map_err(Undo::Kept)
        })
    }

    /// The quickest node for a replacement that has none is the one that its pod came from.
    fn check_replacements(self) -> Result<(), Undo> {
        let Self { view, moves, node, removal } = self;
        let is_stranded = |Move { pod, room }: &&Move| {
            // Anti-affinity can keep it waiting until the pod that it replaces has stopped.
            let grace = if pod.spec.anti_affinity.is_empty() { SignedDuration::ZERO } else { pod.spec.eviction.grace };
            let is_overdue = view.has_passed(pod.created, view.settings.replacement_timeout + grace);
            let is_awaited = *room == Room::Coming && rules(removal.cause).waits_for_new_nodes;
            pod.unschedulable.is_some() && !is_awaited && (*room != Room::Usable || is_overdue)
        };
        let stranded = moves.replacements(node).iter().find(is_stranded);
        stranded.map_or(Ok(()), |it| Err(Undo::ReplacementPending { pod: it.pod.full_name() }))
    }

    fn is_released(self) -> bool {
        let (Self { view, node, removal, .. }, settings) = (self, self.view.settings);
        let has_kubelet = node.node.is_ready;
        let is_busy = node.pods.iter().any(|pod| pod.is_terminating() && is_alive(pod, has_kubelet, view))
            || (has_kubelet && !node.node.attachments.is_empty())
            || node.node.delays_deletion
            // A forced removal has no step for it, so this is where bindings that were in flight settle.
            || (removal.cause.is_forced() && !view.has_passed(removal.since, settings.settle_time));
        let is_pressed = rules(removal.cause).ends_before_deadline
            && view.has_passed(removal.deadline, -settings.interruption_margin);
        !is_busy || is_pressed || view.has_passed(removal.since, settings.detach_timeout)
    }
}
