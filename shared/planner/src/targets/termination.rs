//! Ends drained instances by id, and leaves the group's target right.

use spotfall_model::{Action, GroupKind, Member, Step, Units};

use crate::disruption::{RemainingGroup, rules};
use crate::effects::Effects;
use crate::view::{ClusterView, GroupView, Membership};

pub(super) fn wish(group: &GroupView, view: &ClusterView, ending: &[Membership]) -> Effects {
    let own = ending.iter().filter(|it| it.group.id == group.id && it.member.is_live());
    let members = in_balance(group, view, own.map(|it| it.member).collect());
    match group.kind {
        _ if members.is_empty() => Effects::default(),
        GroupKind::AutoScaling => Effects::of(in_auto_scaling_group(group, view, &members)),
        GroupKind::Ec2Fleet | GroupKind::SpotFleet => in_fleet(group, view, &members),
    }
}

/// Drains end in another order than they began, and the group changes meanwhile. So where balance
/// matters, a member waits until its zone can spare it, or until its deadline undoes the removal.
fn in_balance<'m>(group: &GroupView, view: &ClusterView, mut waiting: Vec<&'m Member>) -> Vec<&'m Member> {
    if !group.rebalances_zones || waiting.is_empty() {
        return waiting;
    }
    let can_wait = |member: &Member| view.removal_of(member).is_some_and(|it| rules(it.cause).needs_balance(group));
    let (mut remaining, mut going) = (RemainingGroup::new(group), Vec::new());
    while let Some(next) = (waiting.iter().position(|member| !can_wait(member)))
        .or_else(|| waiting.iter().position(|member| remaining.check_balance(member).is_ok()))
    {
        remaining.remove(going.push_mut(waiting.remove(next)));
    }
    going
}

fn in_auto_scaling_group(group: &GroupView, view: &ClusterView, members: &[&Member]) -> Vec<Action> {
    let (mut target, mut live, mut actions) = (group.target, group.live(), Vec::new());
    for member in members {
        let is_surplus = live - member.weight >= target;
        // Where weights overshot the target, a decrement would leave a surplus for AWS to choose from.
        if let Some(precaution) = precaution(group, view).filter(|_| !is_surplus && live > target) {
            return if actions.is_empty() { vec![precaution] } else { actions };
        }
        // At its minimum, the group replaces the instance.
        let decrement = if is_surplus || target < group.min + member.weight { Units::ZERO } else { member.weight };
        (target, live) = (target - decrement, live - member.weight);
        actions.push(terminate(group, member, decrement));
    }
    actions
}

/// Raises the target to cover the members or, at the maximum, protects them until it can be.
fn precaution(group: &GroupView, view: &ClusterView) -> Option<Action> {
    if group.target < group.max {
        return Some(Action::Adopt { group: group.name.clone(), from: group.target, to: group.live().min(group.max) });
    }
    let instances = view.protectable(group, |member| !member.protected);
    (!instances.is_empty()).then(|| Action::Protect { group: group.name.clone(), instances })
}

/// A fleet replaces whatever ends below its target, so the target comes down first. That would
/// also cancel open requests, so those are left to fill or lapse. In a shortage one follows another, and then the fleet
/// may as well ask for the member's successor too.
fn in_fleet(group: &GroupView, view: &ClusterView, members: &[&Member]) -> Effects {
    let to = (group.live() - members.iter().map(|member| member.weight).sum()).max(group.min);
    if !group.gap().is_zero() && group.target > group.min {
        let longest_order = view.settings.spot_patience.max(view.settings.on_demand_patience);
        let has_waited = |member: &&&Member| {
            view.removal_of(member)
                .is_some_and(|it| it.step == Step::Ending && view.has_passed(it.since, longest_order))
        };
        let actions = members.iter().filter(has_waited).map(|member| terminate(group, member, Units::ZERO));
        Effects { look_again: Some(view.soon()), ..Effects::of(actions) }
    } else if to < group.target {
        Effects::of([Action::Shrink { group: group.name.clone(), from: group.target, to }])
    } else {
        Effects::of(members.iter().map(|member| terminate(group, member, Units::ZERO)))
    }
}

fn terminate(group: &GroupView, member: &Member, decrement: Units) -> Action {
    Action::Terminate { group: group.name.clone(), instance: member.id.clone(), decrement }
}
