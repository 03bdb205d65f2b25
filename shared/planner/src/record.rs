//! What the engine notes in the stored state around each call that it makes.

use spotfall_model::stored::{Launched, Order, Refusal, StoredGroup, WithdrawalGuard, Write};
use spotfall_model::{
    Action, Group, HoldOff, Launch, LaunchFailure, Market, Pool, Scope, Settings, SignedDuration, StoredState,
    Timestamp, Units, after,
};

use crate::hold_offs::{hold_off, implicated};
use crate::hooks;

/// How long a group that may not use `LaunchInstances` goes before it is asked again.
const LAUNCH_DENIAL: SignedDuration = SignedDuration::from_hours(1);

/// How long a precaution that AWS has refused goes before it is tried again.
const PRECAUTION_DENIAL: SignedDuration = SignedDuration::from_mins(10);

/// A definite answer to `LaunchInstances`.
#[derive(Clone, Debug, Default)]
pub struct LaunchReply {
    /// Instance ids, each with its instance type.
    pub instances: Vec<(String, String)>,
    /// Each error's code and text.
    pub errors: Vec<String>,
}

fn sets_target(action: &Action) -> bool {
    match action {
        Action::Terminate { decrement, .. } => !decrement.is_zero(),
        Action::ScaleUp { .. } | Action::Withdraw { .. } | Action::Adopt { .. } | Action::Shrink { .. } => true,
        _ => false,
    }
}

/// The stored state, open for the results of one pass.
pub struct Recorder<'a> {
    pub memory: &'a mut StoredState,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

impl Recorder<'_> {
    /// Notes an action before it is taken, so that a crash in mid-call loses nothing.
    pub fn intend(&mut self, action: &Action, group: &Group) {
        let at = self.now;
        let write = |from, to| Write { from: group.subdivision.split(from), to: group.subdivision.split(to), at };
        let stored = self.memory.groups.entry(group.name.clone()).or_default();
        if matches!(action, Action::ScaleUp { .. }) {
            stored.last_order = Some(at);
        }
        if sets_target(action) {
            stored.earlier_writes.extend(stored.write.take_if(|write| write.at != at));
        }
        match action {
            Action::ScaleUp { launches, .. } if !launches.is_empty() => {
                stored.launches.extend(launches.iter().cloned());
                // A launch adds to the target, and may well bring it back to what it was.
                (stored.write, stored.earlier_writes) = Default::default();
            }
            &Action::ScaleUp { from, to, market, .. } => {
                let units = stored.write.insert(write(from, to)).to - group.size();
                stored.orders.push(Order { units, market, since: at, ours: true, lapsed: false });
                let lightest = group.offerings.iter().map(|offering| offering.weight.0).min().unwrap_or(1);
                self.memory.recent_launches.push((at, units.0.div_ceil(lightest)));
            }
            Action::Withdraw { from, to, protect, .. } => {
                let guard = stored.guard.get_or_insert_with(WithdrawalGuard::default);
                guard.quiet_since = at;
                guard.protected.extend(protect.iter().map(|instance| instance.id.clone()));
                stored.write = Some(write(*from, *to));
            }
            // What is protected for its pods' sake is stored already, and needs no guard.
            Action::Protect { instances, .. } if instances.iter().any(|it| !stored.protected.contains(&it.id)) => {
                let guard = stored
                    .guard
                    .get_or_insert_with(|| WithdrawalGuard { quiet_since: at, ..WithdrawalGuard::default() });
                guard.protected.extend(instances.iter().map(|instance| instance.id.clone()));
            }
            &(Action::Adopt { from, to, .. } | Action::Shrink { from, to, .. }) => stored.write = Some(write(from, to)),
            Action::Terminate { instance, decrement, .. } => {
                stored.ended.insert(instance.clone(), at);
                if !decrement.is_zero() {
                    let so_far = stored.write.filter(|write| write.at == at).map_or(group.target, |write| write.to);
                    stored.write = Some(Write { from: group.target, to: so_far - *decrement, at });
                }
            }
            _ => {}
        }
    }

    /// A stale read can miss a call for a while from its end, which slow calls put long after its intent.
    pub fn may_be_done(&mut self, action: &Action, group: &Group) {
        let (stored, now) = (self.memory.groups.entry(group.name.clone()).or_default(), self.now);
        match action {
            Action::Terminate { instance, .. } => _ = stored.ended.insert(instance.clone(), now),
            Action::ScaleUp { .. } | Action::Withdraw { .. } | Action::Adopt { .. } | Action::Shrink { .. } => {}
            _ => return,
        }
        stored.write.iter_mut().for_each(|write| write.at = now);
    }

    pub fn done(&mut self, action: &Action, group: &Group) {
        self.may_be_done(action, group);
        let stored = self.memory.groups.entry(group.name.clone()).or_default();
        match action {
            Action::Protect { .. } => stored.protection_refused = None,
            Action::Unprotect { instances, .. } => {
                stored.protected.retain(|id| instances.iter().all(|it| it.id != *id))
            }
            Action::AddHook { .. } | Action::RemoveHook { .. } => {
                (stored.hook_changed, stored.hook_refused) = (Some(self.now), None)
            }
            Action::CompleteHook { instance, hook, .. }
                if hooks::in_order_of_completion(group).last().is_some_and(|last| last.name == *hook) =>
            {
                stored.released.insert(instance.clone());
            }
            Action::Heartbeat { instance, .. } => stored.heartbeats.extend([(instance.clone(), self.now)]),
            _ => {}
        }
    }

    /// The action certainly changed nothing.
    pub fn not_done(&mut self, action: &Action, group: &Group) {
        let stored = self.memory.groups.entry(group.name.clone()).or_default();
        stored.write.take_if(|_| sets_target(action));
        match action {
            Action::Terminate { instance, .. } => _ = stored.ended.remove(instance),
            Action::ScaleUp { launches, .. } => stored.launches.retain(|undecided| !launches.contains(undecided)),
            _ => {}
        }
    }

    /// AWS has said that the same call would fail again.
    pub fn refused(&mut self, action: &Action, group: &Group, reason: &str) {
        let refusal = Some(Refusal::new(reason, after(self.now, PRECAUTION_DENIAL)));
        let stored = self.memory.groups.entry(group.name.clone()).or_default();
        match action {
            Action::ScaleUp { .. } => self.refused_to_grow(group, reason),
            Action::AddHook { .. } | Action::RemoveHook { .. } => stored.hook_refused = refusal,
            // It is also refused if one of the instances has just left, which the next read shows.
            Action::Protect { .. } if reason.contains("AccessDenied") => stored.protection_refused = refusal,
            _ => {}
        }
    }

    pub fn node_deletion_refused(&mut self, reason: &str) {
        self.memory.node_deletion_refused = Some(Refusal::new(reason, after(self.now, PRECAUTION_DENIAL)));
    }

    /// The group will not grow, so its pods must turn to another.
    pub fn refused_to_grow(&mut self, group: &Group, reason: &str) {
        self.hold_off(Scope::Group(group.name.clone()), reason);
    }

    pub fn launched(&mut self, group: &Group, launch: &Launch, reply: &LaunchReply) {
        let market = group.distribution.next_market(Units::ZERO);
        let at = self.now;
        let stored = self.forget(group, launch);
        for (id, instance_type) in &reply.instances {
            let pool = Pool { instance_type: instance_type.clone(), zone: launch.zone.clone(), market };
            stored.launched.insert(id.clone(), Launched { pool, at, ours: true });
        }
        self.memory.recent_launches.push((at, reply.instances.len() as u32));
        let delivered: Units = reply.instances.iter().map(|(_, instance_type)| group.weight_of(instance_type)).sum();
        if delivered < launch.units {
            self.fell_short(group, launch, market, &reply.errors);
        }
    }

    /// The role or the group does not allow `LaunchInstances`, so its target is set instead.
    pub fn launch_denied(&mut self, group: &Group, launch: &Launch) {
        let until = after(self.now, LAUNCH_DENIAL);
        self.forget(group, launch).launch_denied_until = Some(until);
    }

    /// A refusal that is no denial may be for this one call, such as for a size that others have just used up.
    pub fn launch_refused(&mut self, group: &Group, launch: &Launch, reason: &str) {
        if ["denied", "authorized"].iter().any(|sign| reason.to_lowercase().contains(sign)) {
            return self.launch_denied(group, launch);
        }
        let until = after(self.now, self.settings.hold_off);
        self.forget(group, launch).launch_denied_until = Some(until);
    }

    /// AWS tried all of the group's types in the zone, whichever of them the errors name.
    fn fell_short(&mut self, group: &Group, launch: &Launch, market: Market, errors: &[String]) {
        for message in errors {
            let failure =
                LaunchFailure { message: message.clone(), zone: Some(launch.zone.clone()), ..Default::default() };
            implicated(&failure, group, market).into_iter().for_each(|scope| self.hold_off(scope, message));
        }
        let cause = errors.first().map_or("LaunchInstances launched less than was asked", String::as_str);
        for offering in group.offerings.iter().filter(|offering| offering.zone == launch.zone) {
            let is_covered =
                |it: &HoldOff| !it.advisory && it.backoff.until > self.now && it.scope.covers(&group.name, offering);
            if !self.memory.hold_offs.iter().any(is_covered) {
                self.hold_off(Scope::Pool(offering.pool()), cause);
            }
        }
    }

    fn forget(&mut self, group: &Group, launch: &Launch) -> &mut StoredGroup {
        let stored = self.memory.groups.entry(group.name.clone()).or_default();
        stored.launches.retain(|undecided| undecided.token != launch.token);
        stored
    }

    fn hold_off(&mut self, scope: Scope, cause: &str) {
        hold_off(&mut self.memory.hold_offs, scope, cause, false, self.settings, self.now);
    }
}
