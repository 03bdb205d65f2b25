//! A plan, as lines in the log.

use serde_json::json;
use spotfall_model::{Action, Outcome, Plan, PodPlan, Snapshot};

use crate::Mode;

pub(crate) fn plan(plan: &Plan, mode: Mode) {
    plan.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    for action in &plan.actions {
        tracing::info!(action = %json!(action), shadow = mode == Mode::Shadow, "{action}");
    }
    for PodPlan { workload, pods, outcome } in
        plan.pods.iter().filter(|pods| matches!(pods.outcome.0, Outcome::Unplaced { .. }))
    {
        tracing::info!(workload, pods = pods.len(), "{}", outcome.0);
    }
    let pods: usize = plan.pods.iter().map(|plan| plan.pods.len()).sum();
    tracing::info!(actions = plan.actions.len(), pods, nodes = plan.nodes.len(), "planned");
}

/// What the groups that are in shadow would do, if they were not.
pub(crate) fn shadow_groups(plan: &Plan, snapshot: &Snapshot) {
    let is_in_shadow = |name: &str| snapshot.groups.iter().any(|group| group.name == name && group.is_others());
    let group_of = |node: &str| plan.nodes.iter().find(|planned| planned.name == node)?.group.as_deref();
    for action in &plan.actions {
        let group = if let Action::Remove { node, .. } = action { group_of(node) } else { action.group() };
        if group.is_some_and(is_in_shadow) {
            tracing::info!(action = %json!(action), shadow = true, "{action}");
        }
    }
}
