//! Terminate hooks. AZRebalance, a lowered target and an instance refresh end instances of AWS's
//! choosing, and a hook turns each of those into a drain.

use spotfall_model::stored::Refusal;
use spotfall_model::{Action, Group, GroupKind, Hook, Member, MemberState, OWN_HOOK, Settings, SignedDuration};
use typed_index_collections::TiVec;

use crate::effects::Effects;
use crate::ids::GroupId;
use crate::mode::Mode;
use crate::removal::{Drain, Removals};
use crate::view::{ClusterView, GroupView};

/// The more often a hook is extended, the longer an outage of Spotfall's it outlasts.
const HEARTBEAT_INTERVAL: SignedDuration = SignedDuration::from_secs(30);

#[derive(Default)]
pub(crate) struct Hooks {
    pub effects: Effects,
    /// AWS's refusal to change our hook, for as long as that change is still wanted.
    pub refusals: TiVec<GroupId, Option<Refusal>>,
}

pub(crate) fn plan(view: &ClusterView, removals: &Removals) -> Hooks {
    let mut hooks = Hooks::default();
    for group in view.groups {
        let refusal = view.stored_group(group).hook_refused.clone();
        if group.kind == GroupKind::AutoScaling && group.hooks_are_known && group.is_writable() {
            let change = wanted_change(group, view.settings);
            hooks.refusals.push(refusal.filter(|_| change.is_some()));
            change.into_iter().for_each(|change| hooks.effects.append(ask_for(change, group, view)));
        } else {
            hooks.refusals.push(refusal);
        }
        if !group.is_others() {
            hooks.effects.append(serve(group, view, removals));
        }
    }
    hooks
}

/// Our own hook is put on, unless one that is meant for us holds as long, or taken off if the settings say so.
fn wanted_change(group: &GroupView, settings: &Settings) -> Option<Action> {
    let (own, name) = (group.hooks.iter().find(|hook| hook.name == OWN_HOOK), group.name.clone());
    if !settings.terminate_hook {
        // To delete a hook lets go of whatever it holds.
        let is_idle = group.members.iter().all(Member::is_live);
        return (own.is_some() && is_idle).then_some(Action::RemoveHook { group: name });
    }
    let is_amiss = match own {
        Some(own) => own.heartbeat_timeout.as_secs() != settings.hook_timeout.as_secs(),
        None => group.hooks.iter().all(|hook| hook.heartbeat_timeout < settings.hook_timeout),
    };
    is_amiss.then_some(Action::AddHook { group: name, timeout_seconds: settings.hook_timeout.as_secs() as u32 })
}

/// Not while a read may still lack our last change, nor soon after a refusal.
fn ask_for(change: Action, group: &GroupView, view: &ClusterView) -> Effects {
    let stored = view.stored_group(group);
    let is_due = stored.hook_changed.is_none() && stored.hook_refused.as_ref().is_none_or(|it| view.now >= it.retry_at);
    let mut effects = Effects::of((is_due && view.mode == Mode::Active && !view.settings.paused).then_some(change));
    if let Some(refusal) = &stored.hook_refused {
        let risk = if group.hooks.is_empty() { ", so AWS can end its nodes without a drain" } else { "" };
        effects
            .warnings
            .push(format!("{}: the hook {OWN_HOOK} could not be set{risk}: {}", group.name, refusal.reason));
    }
    effects
}

/// The longest goes last. Should a call fail, the instance is then still held for as long as it was.
pub(crate) fn in_order_of_completion(group: &Group) -> Vec<&Hook> {
    let mut hooks = Vec::from_iter(&group.hooks);
    hooks.sort_by_key(|hook| hook.heartbeat_timeout);
    hooks
}

/// Completes our hooks on members that are drained, and keeps the others alive.
fn serve(group: &GroupView, view: &ClusterView, removals: &Removals) -> Effects {
    let (stored, mut effects) = (view.stored_group(group), Effects::default());
    let is_held = |it: &&Member| it.state == MemberState::AwaitingHook && !stored.released.contains(&it.id);
    for member in group.members.iter().filter(is_held) {
        let drain = removals.drain_of(member, group, view);
        if drain == Drain::UnderWay && view.node_of(member).is_none() {
            effects.look_at(view.soon());
        }
        for hook in in_order_of_completion(group) {
            let interval = HEARTBEAT_INTERVAL.min(hook.heartbeat_timeout / 3);
            let is_due = stored.heartbeats.get(&member.id).is_none_or(|last| view.has_passed(*last, interval));
            let (group, instance, hook) = (group.name.clone(), member.id.clone(), hook.name.clone());
            match drain {
                Drain::Done => effects.actions.push(Action::CompleteHook { group, instance, hook }),
                Drain::UnderWay if is_due => effects.actions.push(Action::Heartbeat { group, instance, hook }),
                Drain::UnderWay | Drain::Unknown => {}
            }
        }
    }
    effects
}
