//! Takes each removal that is under way one step on, or undoes it.

use std::collections::BTreeMap;

use spotfall_model::{
    Action, Cause, Controller, Explained, Kept, MemberState, Memory, Pod, Removal, SignedDuration, Step, Undo, after,
};

use super::blockers::{Budgets, check_consent};
use super::ledger::{Ledger, keeps_balance};
use crate::draft::Draft;
use crate::hold_offs::grown;
use crate::observe::{NodeView, OVERDUE, Scene, Standing};
use crate::packing::{Berth, Placement};

/// A pod that outlasts its grace period by this much is stuck on a finalizer or a dead kubelet.
const STUCK_AFTER: SignedDuration = SignedDuration::from_secs(60);
/// A step that has lasted this long is followed at a slower pace.
const BRISK_FOR: SignedDuration = SignedDuration::from_mins(3);

pub(super) struct Drain<'d, 'a> {
    pub scene: &'a Scene<'a>,
    pub halt: Option<&'d Kept>,
    pub budgets: &'d mut Budgets<'a>,
    pub memory: &'d mut Memory,
    pub draft: &'d mut Draft,
}

/// A node's pods that have no usable place to go yet.
#[derive(Default)]
struct Stragglers<'a> {
    waiting: Vec<&'a Pod>,
    homeless: Option<&'a Pod>,
}

impl<'a> Drain<'_, 'a> {
    /// Returns the nodes whose instances may now be ended.
    pub(super) fn advance_all(mut self, placements: &[Placement<'_, 'a>]) -> Vec<&'a NodeView<'a>> {
        let mut stragglers: BTreeMap<&str, Stragglers> = BTreeMap::new();
        for placement in placements.iter().filter(|placement| !matches!(placement.berth, Berth::Usable(_))) {
            for (pod, node) in placement.pods.iter().filter_map(|pod| Some((*pod, pod.node.as_deref()?))) {
                let of_node = stragglers.entry(node).or_default();
                of_node.waiting.push(pod);
                of_node.homeless = of_node.homeless.or(matches!(placement.berth, Berth::Nowhere(_)).then_some(pod));
            }
        }
        let as_leaving = |view: &'a NodeView<'a>| {
            if let Standing::Leaving(removal) = view.standing { Some((view, removal)) } else { None }
        };
        let mut leaving: Vec<_> = self.scene.nodes.iter().filter_map(as_leaving).collect();
        // Drains that have begun have first call on the budgets.
        leaving.sort_by_key(|(_, removal)| removal.step == Step::Preparing);

        let mut drained = Vec::new();
        for (view, removal) in leaving {
            match self.advance(view, removal, &stragglers.remove(view.node.name.as_str()).unwrap_or_default()) {
                Ok(is_drained) => drained.extend(is_drained.then_some(view)),
                Err(reason) => self.undo(view, removal, reason),
            }
            self.budgets.claim(view);
        }
        drained
    }

    fn advance(&mut self, view: &NodeView, removal: Removal, stragglers: &Stragglers) -> Result<bool, Undo> {
        let scene = self.scene;
        let is_going = view.home.is_none_or(|(_, member)| member.state == MemberState::Terminating);
        let is_occupied = view.tenants().any(|pod| self.is_alive(pod));
        let is_held = view.home.is_some_and(|(_, member)| !member.is_live());
        if !is_held
            && !is_occupied
            && (removal.step != Step::Draining || is_going)
            && scene.has_passed(removal.deadline, OVERDUE)
        {
            return Err(Undo::TimedOut);
        }
        if view.node.marks.removal != Some(removal) {
            self.draft.record_removal(view.node, removal);
        }
        if is_going && !is_occupied && (removal.cause.is_forced() || removal.step == Step::Ending) {
            // Only the Node object is left, and the cloud controller deletes that.
            return Ok(false);
        }
        if !removal.cause.is_forced() && (removal.step != Step::Ending || is_occupied) {
            self.check_voluntary(view, removal, stragglers)?;
        } else if !is_held && view.running_tenants().next().is_some() && scene.has_passed(removal.deadline, OVERDUE) {
            return Err(Undo::TimedOut);
        }
        match (scene.has_passed(removal.since, BRISK_FOR), removal.step) {
            (false, _) => self.draft.look_soon(),
            // Only another tool's hook can still be holding it, which the tick will notice.
            (true, Step::Ending) => {}
            (true, _) => self.draft.look_in_a_while(),
        }

        match removal.step {
            Step::Preparing => self.prepare(view, removal, stragglers)?,
            _ if is_occupied => self.evict(view, removal, stragglers),
            Step::Draining => self.finish_drain(view, removal),
            Step::Ending => {
                self.check_balance(view, removal).map_err(Undo::Kept)?;
                return Ok(self.may_end(view, removal));
            }
        }
        Ok(false)
    }

    fn check_voluntary(&self, view: &NodeView, removal: Removal, stragglers: &Stragglers) -> Result<(), Undo> {
        let scene = self.scene;
        let has_work_left = view.running_tenants().next().is_some();
        if removal.cause == Cause::Unready
            && removal.step == Step::Preparing
            && view.node.is_ready
            && view.node.since >= removal.since
        {
            return Err(Undo::Recovered);
        }
        if scene.now >= removal.deadline && (has_work_left || removal.step == Step::Preparing) {
            return Err(Undo::TimedOut);
        }
        let kept = match (self.halt, stragglers.homeless.filter(|_| has_work_left)) {
            (Some(halt), _) => Err(halt.clone()),
            _ if view.home.is_none_or(|(group, _)| !scene.groups[group].is_writable()) => Err(Kept::GroupUnavailable),
            _ if removal.cause == Cause::Empty && has_work_left => Err(Kept::Receiving),
            (_, Some(pod)) => Err(Kept::NoRoom { pod: pod.full_name() }),
            (None, None) => check_consent(view, scene),
        };
        kept.map_err(Undo::Kept)
    }

    /// A binding that was in flight when the taint went on shows up within the settling time.
    fn prepare(&mut self, view: &NodeView, removal: Removal, stragglers: &Stragglers) -> Result<(), Undo> {
        let scene = self.scene;
        if scene.has_passed(removal.since, scene.settings.settle_time) && stragglers.waiting.is_empty() {
            self.budgets.check(view).map_err(Undo::Kept)?;
            let deadline = after(scene.now, scene.settings.drain_timeout);
            self.draft
                .record_removal(view.node, Removal { step: Step::Draining, since: scene.now, deadline, ..removal });
        }
        Ok(())
    }

    /// Evicts each pod that has somewhere to go. A forced removal holds the others only for as
    /// long as they could still have their grace period.
    fn evict(&mut self, view: &NodeView, removal: Removal, stragglers: &Stragglers) {
        // A taint that is not written yet would let the replacements land here again.
        if view.node.marks.removal.is_none() {
            return;
        }
        for pod in view.running_tenants() {
            let needs = match removal.cause {
                Cause::EndedByAws => SignedDuration::ZERO,
                _ => pod.spec.eviction.grace + self.scene.settings.interruption_margin,
            };
            let force = removal.cause.is_forced() && self.scene.has_passed(removal.deadline, -needs);
            if force || !stragglers.waiting.iter().any(|waiting| std::ptr::eq(*waiting, pod)) {
                self.draft.push(Action::Evict { pod: pod.into(), node: view.node.name.clone(), force });
            }
        }
    }

    fn finish_drain(&mut self, view: &NodeView, removal: Removal) {
        let (scene, by_default) = (self.scene, removal.cause != Cause::Empty);
        let daemons =
            view.pods.iter().filter(|pod| pod.spec.controller == Controller::DaemonSet && !pod.is_terminating());
        for pod in daemons.filter(|pod| view.node.is_ready && pod.spec.eviction.evict_daemon.unwrap_or(by_default)) {
            self.draft.push(Action::Evict { pod: (*pod).into(), node: view.node.name.clone(), force: false });
        }
        let deadline = if removal.cause.is_forced() {
            removal.deadline.max(scene.now)
        } else {
            after(scene.now, scene.settings.detach_timeout)
        };
        self.draft.record_removal(view.node, Removal { step: Step::Ending, since: scene.now, deadline, ..removal });
    }

    /// A drained node waits for its zone to be able to spare it, but not past its deadline.
    fn check_balance(&self, view: &NodeView, removal: Removal) -> Result<(), Kept> {
        match view.home {
            Some((group, member))
                if member.is_live() && keeps_balance(removal.cause) && self.scene.now > removal.deadline =>
            {
                Ledger::new(&self.scene.groups[group]).check_balance(member)
            }
            _ => Ok(()),
        }
    }

    /// Waits a bounded time for daemons to stop, volumes to detach and other controllers to let go.
    fn may_end(&self, view: &NodeView, removal: Removal) -> bool {
        let (scene, settings) = (self.scene, self.scene.settings);
        let is_busy = view.pods.iter().any(|pod| pod.is_terminating() && self.is_alive(pod))
            || !view.node.attachments.is_empty()
            || view.node.delays_deletion;
        let is_pressed =
            removal.cause == Cause::Interruption && scene.has_passed(removal.deadline, -settings.interruption_margin);
        // A forced removal has no step for it, so this is where bindings that were in flight settle.
        let is_busy = is_busy || (removal.cause.is_forced() && !scene.has_passed(removal.since, settings.settle_time));
        !is_busy || is_pressed || scene.has_passed(removal.since, settings.detach_timeout)
    }

    fn is_alive(&self, pod: &Pod) -> bool {
        pod.deleted_by.is_none_or(|end| !self.scene.has_passed(end, STUCK_AFTER))
    }

    fn undo(&mut self, view: &NodeView, removal: Removal, reason: Undo) {
        let (node, settings, now) = (view.node.name.clone(), self.scene.settings, self.scene.now);
        let backoff = grown(self.memory.undone.get(&node).copied(), settings, now);
        self.memory.undone.insert(node.clone(), backoff);
        if removal.cause == Cause::ReturnToSpot && matches!(reason, Undo::TimedOut | Undo::Kept(Kept::NoRoom { .. })) {
            self.memory.failed_returns = Some(grown(self.memory.failed_returns, settings, now));
        }
        self.draft.push(Action::UndoRemoval { node, removal, reason: Explained(reason) });
    }
}
