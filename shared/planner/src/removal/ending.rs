//! Ends instances by id, and leaves each group's target right.

use spotfall_model::{Action, GroupKind, Instance, Member, MemberState, Memory, Units};

use crate::draft::Draft;
use crate::observe::{GroupView, NodeView, Scene};

pub(super) fn plan(scene: &Scene, drained: &[&NodeView], is_halted: bool, memory: &mut Memory, draft: &mut Draft) {
    // If no member has ever joined, we may be looking at the wrong cluster. Then only instances
    // that we saw ordered are ours to end. A Node with no provider ID could be any of them.
    let has_joined_members = scene.nodes.iter().any(|view| view.home.is_some())
        || memory.groups.values().any(|group| !group.shapes.is_empty());
    let can_tell = !is_halted && scene.nodes.iter().all(|view| view.node.identified);
    let strays =
        scene.newcomers.iter().filter(|it| can_tell && it.boot.failed && (it.boot.witnessed || has_joined_members));
    let ending: Vec<_> =
        drained.iter().filter_map(|view| view.home).chain(strays.map(|it| (it.group, it.member))).collect();

    for (index, group) in scene.groups.iter().enumerate() {
        let members: Vec<_> = ending.iter().filter(|(home, _)| *home == index).map(|(_, member)| *member).collect();
        if group.is_others() {
            continue;
        }
        tend_hooks(scene, group, &members, can_tell, memory, draft);
        let live: Vec<_> = members.into_iter().filter(|member| member.is_live()).collect();
        if !live.is_empty() && draft.may_resize(group) {
            match group.kind {
                GroupKind::AutoScaling => end_in_auto_scaling_group(scene, group, &live, draft),
                GroupKind::Ec2Fleet | GroupKind::SpotFleet => end_in_fleet(group, &live, draft),
            }
        }
    }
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
    let node = |member: &Member| {
        scene
            .nodes
            .iter()
            .find(|view| view.node.instance.as_ref() == Some(&member.id))
            .map(|view| view.node.name.clone())
    };
    let exposed = group.members.iter().filter(|member| member.state == MemberState::InService && !member.protected);
    let instances: Vec<_> = exposed.map(|member| Instance { id: member.id.clone(), node: node(member) }).collect();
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
        let has_node = scene.nodes.iter().any(|view| view.node.instance.as_ref() == Some(&member.id));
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
