//! Ends instances by id, and leaves each group's target right.

use std::collections::BTreeSet;

use spotfall_model::{Action, GroupKind, Member, MemberState, Memory, Units};

use super::ledger::{Ledger, keeps_balance};
use crate::draft::Draft;
use crate::observe::{GroupView, Newcomer, NodeView, Scene};

pub(super) fn plan(scene: &Scene, drained: &[&NodeView], is_halted: bool, memory: &mut Memory, draft: &mut Draft) {
    // A Node with no provider ID could be any member.
    let can_tell = !is_halted && scene.nodes.iter().all(|view| view.node.identified);
    let strays = if can_tell { strays(scene, draft) } else { Vec::new() };
    let ending: Vec<_> =
        drained.iter().filter_map(|view| view.home).chain(strays.iter().map(|it| (it.group, it.member))).collect();

    for (index, group) in scene.groups.iter().enumerate().filter(|(_, group)| !group.is_others()) {
        let members: Vec<_> = ending.iter().filter(|(home, _)| *home == index).map(|(_, member)| *member).collect();
        tend_hooks(scene, group, &members, can_tell, memory, draft);
        let live = in_balance(scene, group, members.into_iter().filter(|member| member.is_live()).collect());
        if !live.is_empty() && draft.may_resize(group) {
            match group.kind {
                GroupKind::AutoScaling => end_in_auto_scaling_group(scene, group, &live, draft),
                GroupKind::Ec2Fleet | GroupKind::SpotFleet => end_in_fleet(group, &live, draft),
            }
        }
    }
}

/// Members that did not join in time. If none ever has, we may be looking at the wrong cluster, and
/// only those that are known to be meant for this one are ours to end.
fn strays<'s, 'a>(scene: &'s Scene<'a>, draft: &mut Draft) -> Vec<&'s Newcomer<'a>> {
    let has_joined_members = scene.nodes.iter().any(|view| view.home.is_some());
    let (ours, doubtful): (Vec<_>, Vec<_>) =
        scene.newcomers.iter().filter(|it| it.boot.failed).partition(|it| it.boot.witnessed || has_joined_members);
    let groups: BTreeSet<_> = doubtful.iter().map(|it| scene.groups[it.group].name.as_str()).collect();
    if !groups.is_empty() {
        draft.warn(format!(
            "instances of {} have no Node, and are left running because no member of any group has been seen to join \
             this cluster; check that Spotfall reaches the right cluster and, if it does, terminate them",
            Vec::from_iter(groups).join(", ")
        ));
    }
    ours
}

/// Drains end in another order than they began, and the group changes meanwhile. So a member that
/// goes by our choice waits until its zone can spare it, or until its deadline undoes the removal.
fn in_balance<'m>(scene: &Scene, group: &GroupView, mut waiting: Vec<&'m Member>) -> Vec<&'m Member> {
    if !group.rebalances_zones || waiting.is_empty() {
        return waiting;
    }
    let can_wait = |member: &Member| scene.removal_of(member).is_some_and(|it| keeps_balance(it.cause));
    let (mut ledger, mut going) = (Ledger::new(group), Vec::new());
    while let Some(next) = (waiting.iter().position(|member| !can_wait(member)))
        .or_else(|| waiting.iter().position(|member| ledger.check_balance(member).is_ok()))
    {
        ledger.remove(going.push_mut(waiting.remove(next)));
    }
    going
}

fn end_in_auto_scaling_group(scene: &Scene, group: &GroupView, members: &[&Member], draft: &mut Draft) {
    let (mut target, mut live) = (group.target, group.live());
    for (position, member) in members.iter().enumerate() {
        let is_surplus = live - member.weight >= target;
        // Where weights overshot the target, a decrement would leave a surplus for AWS to choose from.
        if let Some(precaution) = precaution(scene, group).filter(|_| !is_surplus && live > target) {
            if position == 0 {
                draft.push(precaution);
            }
            return;
        }
        // At its minimum, the group replaces the instance.
        let decrement = if is_surplus || target < group.min + member.weight { Units::ZERO } else { member.weight };
        (target, live) = (target - decrement, live - member.weight);
        draft.push(Action::Terminate { group: group.name.clone(), instance: member.id.clone(), decrement });
    }
}

/// Raises the target to cover the members or, at the maximum, protects them until it can be.
fn precaution(scene: &Scene, group: &GroupView) -> Option<Action> {
    if group.target < group.max {
        return Some(Action::Adopt { group: group.name.clone(), from: group.target, to: group.live().min(group.max) });
    }
    let instances = scene.protectable(group, |member| !member.protected);
    (!instances.is_empty()).then(|| Action::Protect { group: group.name.clone(), instances })
}

/// A fleet replaces whatever ends below its target, so the target comes down first. That would
/// also cancel open requests, so those are left to fill or lapse.
fn end_in_fleet(group: &GroupView, members: &[&Member], draft: &mut Draft) {
    let to = (group.live() - members.iter().map(|member| member.weight).sum()).max(group.min);
    if !group.gap().is_zero() && group.target > group.min {
        draft.look_soon();
    } else if to < group.target {
        draft.push(Action::Shrink { group: group.name.clone(), from: group.target, to });
    } else {
        for member in members {
            draft.push(Action::Terminate {
                group: group.name.clone(),
                instance: member.id.clone(),
                decrement: Units::ZERO,
            });
        }
    }
}

/// Completes our hooks on members that are drained or have no Node, and keeps the others alive.
fn tend_hooks(
    scene: &Scene,
    group: &GroupView,
    drained: &[&Member],
    can_tell: bool,
    memory: &mut Memory,
    draft: &mut Draft,
) {
    let Some(memory) = memory.groups.get_mut(&group.name) else { return };
    let held: Vec<_> = group.members.iter().filter(|member| member.state == MemberState::AwaitingHook).collect();
    memory.heartbeats.retain(|id, _| held.iter().any(|member| member.id == *id));
    memory.released.retain(|id| held.iter().any(|member| member.id == *id));
    for member in held.into_iter().filter(|member| !memory.released.contains(&member.id)) {
        let has_node = scene.node_of(member).is_some();
        let is_done = drained.iter().any(|drained| drained.id == member.id) || (can_tell && !has_node);
        for hook in &group.hooks {
            let is_due = memory
                .heartbeats
                .get(&member.id)
                .is_none_or(|last| scene.has_passed(*last, hook.heartbeat_timeout / 3));
            let (group, instance, hook) = (group.name.clone(), member.id.clone(), hook.name.clone());
            if is_done {
                draft.push(Action::CompleteHook { group, instance, hook });
            } else if is_due {
                draft.push(Action::Heartbeat { group, instance, hook });
            }
        }
    }
}
