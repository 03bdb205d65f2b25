//! The node never became Ready, or has stopped being so.

use spotfall_model::{KeepReason, Removal, SignedDuration, Step, after};

use crate::disruption::rules::{Balance, Candidate, Proposal, Rules, Trigger};
use crate::view::{ClusterView, Lifecycle, NodeView};

/// Kubernetes itself gives up on the pods of a node that has been unready for this long.
const PRESUMED_DEAD: SignedDuration = SignedDuration::from_mins(5);

pub(super) const RULES: Rules = Rules {
    trigger: Trigger::Voluntary(propose),
    balance: Balance::Ignored,
    is_optional: false,
    has_recovered,
    gives_up_dead_pods: true,
    ..Rules::DEFAULT
};

fn propose(candidate @ Candidate { view, node, group, .. }: Candidate) -> Proposal {
    let patience = group.removal.unready_time.unwrap_or(view.settings.unready_time);
    // Pods are waiting for the place that it takes up in its group.
    let patience = if candidate.is_group_full { patience.min(PRESUMED_DEAD) } else { patience };
    let until = after(node.node.since, patience);
    match node.lifecycle {
        Lifecycle::Unready if view.now < until => Proposal::Keep(KeepReason::NotYet { until }),
        Lifecycle::Unready | Lifecycle::FailedBoot => candidate.remove(),
        _ => Proposal::NotApplicable,
    }
}

fn has_recovered(removal: Removal, node: &NodeView, _: &ClusterView) -> bool {
    removal.step == Step::Preparing && node.node.is_ready && node.node.since >= removal.since
}
