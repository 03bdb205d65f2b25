//! A group with more members than its target sheds some of AWS's choosing. Where the surplus is our doing,
//! the target is raised to cover it, and scale-down removes what is not needed.

use std::collections::BTreeSet;

use spotfall_model::stored::WithdrawalGuard;
use spotfall_model::{Action, GroupKind, Member, Step, Units};

use crate::effects::Effects;
use crate::view::{ClusterView, GroupView, Lifecycle};

/// The stored guard, or a new one if there is reason to think that one is missing.
pub(super) fn guard(group: &GroupView, view: &ClusterView) -> Option<WithdrawalGuard> {
    let stored = view.stored_group(group);
    // A protection that only its Node records is from before the table was lost, perhaps in mid-withdrawal.
    let is_forgotten = |it: &Member| view.records_protection(it) == Some(true) && !stored.protected.contains(&it.id);
    // A decrement is relative, so it can land on a target that someone has just lowered.
    let may_have_decremented_too_far = group.kind == GroupKind::AutoScaling
        && !stored.ended.is_empty()
        && stored.write.is_some_and(|write| group.target < write.to);
    stored.guard.clone().or_else(|| {
        (may_have_decremented_too_far || group.live_members().any(is_forgotten))
            .then(|| WithdrawalGuard { quiet_since: view.now, ..WithdrawalGuard::default() })
    })
}

/// The target that would cover every member which is not on its way out, if the present one does not.
pub(super) fn covering_target(group: &GroupView, view: &ClusterView) -> Option<Units> {
    Some(staying_units(group, view).min(group.max)).filter(|size| *size > group.target)
}

fn staying_units(group: &GroupView, view: &ClusterView) -> Units {
    let gone = view.unregistered.iter().filter(|it| it.lifecycle == Lifecycle::Gone);
    let gone: BTreeSet<_> = gone.map(|it| &it.owner.member.id).collect();
    let is_on_its_way_out = |member: &Member| {
        view.removal_of(member).is_some_and(|removal| removal.step == Step::Ending)
            || gone.contains(&member.id)
            || view.stored_group(group).booting.get(&member.id).is_some_and(|boot| boot.failed)
    };
    // A fleet's target comes down before its members are ended, and an Auto Scaling group's as they are.
    let staying = group.live_members().filter(|it| group.kind == GroupKind::AutoScaling || !is_on_its_way_out(it));
    // Members that this read lacks may have gone, and to cover those would buy new ones.
    staying.map(|member| member.weight).sum::<Units>() - group.unseen
}

/// A surplus is ours to adopt only just after we lowered the target, or launched past it.
pub(super) fn wish(group: &GroupView, view: &ClusterView, covering: Option<Units>, is_guarded: bool) -> Effects {
    let stored = view.stored_group(group);
    let is_ours = is_guarded || stored.launched.values().any(|launched| launched.ours);
    // A fleet sheds nothing, but would not replace a member that its target does not cover.
    let has_uncovered_member = || {
        let heaviest = group.live_members().map(|member| member.weight).max().unwrap_or_default();
        let surplus = staying_units(group, view) - group.target;
        group.kind != GroupKind::AutoScaling && !group.replaces_at_risk_spot && surplus >= heaviest
    };
    let adopt = |to| Action::Adopt { group: group.name.clone(), from: group.target, to };
    // A stale read can list a member that has gone, beside our new target or as if it were new. To cover it would buy one.
    let may_be_stale = stored.write.is_some() || !stored.launched.is_empty();
    let can_wait = group.kind != GroupKind::AutoScaling && may_be_stale;
    Effects::of(covering.filter(|_| !can_wait && (is_ours || has_uncovered_member())).map(adopt))
}
