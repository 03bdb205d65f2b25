//! When a tick can do without reading the whole cluster.

use spotfall_model::{
    Action, KeepReason, NodeDecision, Plan, SignedDuration, Snapshot, StoredState, Timestamp, Units, after,
};

use crate::view::{ClusterView, Lifecycle};

/// A tick that comes this much early still counts, or the look would slip by a whole minute.
pub(crate) const TICK_JITTER: SignedDuration = SignedDuration::from_secs(10);

/// Whether a pass would find nothing to do, given that no pod is unscheduled. The snapshot need
/// hold no more than the groups' sizes and the spot warnings.
pub fn is_idle(groups: &Snapshot, stored: &StoredState, now: Timestamp) -> bool {
    let is_at_rest = |group: &spotfall_model::Group| {
        let lapsed =
            stored.groups.get(&group.name).into_iter().flat_map(|stored| &stored.orders).map(|order| order.units);
        group.gap() == lapsed.sum::<Units>() && group.members.iter().all(|member| member.is_live())
    };
    // The warnings cover the whole account, and a fleet's members are not listed yet.
    let has_fleet = groups.groups.iter().any(|group| !group.unlisted.is_zero());
    let is_ours = |instance: &str| {
        has_fleet || groups.groups.iter().flat_map(|group| &group.members).any(|member| member.id == instance)
    };
    stored.quiet_until.is_some_and(|until| now < until)
        && groups.groups.iter().all(is_at_rest)
        && !groups.notices.iter().any(|notice| is_ours(&notice.instance))
}

/// When the cluster is next due a look, or `None` if this plan leaves anything in motion.
pub(crate) fn quiet_until(plan: &Plan, view: &ClusterView) -> Option<Timestamp> {
    let is_moving = view.nodes.iter().any(|node| matches!(node.lifecycle, Lifecycle::Joining | Lifecycle::Leaving(_)));
    let acts = plan.actions.iter().any(|action| !matches!(action, Action::AddHook { .. }));
    // A pod that takes room which is kept is bound at once, and no glance at the unscheduled ones shows it.
    if is_moving || acts || plan.look_again.is_some() || !plan.room.is_empty() {
        return None;
    }
    let due = plan.nodes.iter().filter_map(|node| match &node.fate.0 {
        NodeDecision::Stays { reason } => match reason.0 {
            KeepReason::NotYet { until } | KeepReason::BackingOff { until } | KeepReason::Resting { until, .. } => {
                Some(until)
            }
            _ => None,
        },
        NodeDecision::Leaves { .. } => None,
    });
    let openings = view.cluster.headroom.iter().filter_map(|it| it.window.as_ref()?.next_opening(view.now));
    due.chain(openings)
        .chain([after(view.now, view.settings.scale_down_interval)])
        .min()
        .map(|due| after(due, -TICK_JITTER))
}
