//! How long each step of a removal may take.

use spotfall_model::{Pod, Removal, Step, Timestamp, after};

use super::facts::Leaving;
use crate::disruption::{Budgets, is_replacement};
use crate::view::{ClusterView, NodeView};

/// A forced removal keeps its deadline. A voluntary one gets a new one for each step.
pub(super) fn entering(step: Step, removal: Removal, view: &ClusterView) -> Removal {
    let deadline = match step {
        _ if removal.cause.is_forced() => removal.deadline.max(view.now),
        Step::Preparing => after(view.now, view.settings.boot_timeout),
        Step::Draining => after(view.now, view.settings.drain_timeout),
        Step::Ending => after(view.now, view.settings.detach_timeout),
    };
    Removal { step, since: view.now, deadline, ..removal }
}

/// A voluntary drain gets more time for as long as it gets on. To give it up half way would have moved
/// its pods for nothing, and the next scale-down would move them back.
pub(super) fn renewed(Leaving { view, node, removal, .. }: Leaving) -> Removal {
    let timeout = view.settings.drain_timeout;
    let is_due = removal.step == Step::Draining
        && !removal.cause.is_forced()
        && node.has_running_pods()
        && view.has_passed(removal.deadline, -timeout / 2);
    let progress = match () {
        () if !is_due => None,
        () if is_stopping(node, view) || awaits_turn(node, view) => Some(view.now),
        () => last_replacement(node, view),
    };
    Removal { deadline: progress.map_or(removal.deadline, |at| after(at, timeout).max(removal.deadline)), ..removal }
}

fn is_stopping(node: &NodeView, view: &ClusterView) -> bool {
    node.workload_pods().any(|pod| pod.deleted_by.is_some_and(|end| view.now < end))
}

/// Pods with spread or affinity go one at a time, whichever nodes they are on.
fn awaits_turn(node: &NodeView, view: &ClusterView) -> bool {
    let is_moving_on = |(node, it): &(&NodeView, Removal)| {
        is_stopping(node, view) || (it.step == Step::Ending && !view.is_slow_to_end(*it))
    };
    node.running_pods().any(|pod| pod.spec.has_topology_rules())
        && Budgets::new(view).check(node).is_ok()
        && view.leaving().iter().any(is_moving_on)
}

/// When an evicted pod was last replaced under one of the node's budgets. That is spent until the new pod is Ready,
/// which can take minutes, while the old one may stop between two passes.
fn last_replacement(node: &NodeView, view: &ClusterView) -> Option<Timestamp> {
    let budgets: Vec<_> = node.running_pods().flat_map(|pod| view.budgets_of(pod)).collect();
    let shares_budget =
        |pod: &Pod| view.budgets_of(pod).iter().any(|own| budgets.iter().any(|it| std::ptr::eq(**it, *own)));
    let replacements = view.cluster.pods.iter().filter(|pod| is_replacement(pod, view) && shares_budget(pod));
    replacements.map(|pod| pod.created).max()
}
