//! Drains that would each work alone, and must not run side by side.

use super::rules::Rules;
use crate::demand::Destination;
use crate::view::pods::orphans;
use crate::view::taints::would_come_back;
use crate::view::{ClusterView, NodeView};

/// How many drains whose order matters run at once. In a large cluster their pods seldom meet.
pub(crate) fn ordered_drains(view: &ClusterView) -> usize {
    view.nodes.len().div_ceil(100)
}

/// Whether a pod that tolerates our taint is about to be replaced. Its replacement would take a node that is being
/// emptied, since the scheduler prefers those, and so undo the removal.
pub(super) fn is_tolerant_pod_moving(view: &ClusterView) -> bool {
    let on_doomed_nodes = view.leaving().into_iter().filter(|(_, it)| it.cause.is_forced());
    let on_doomed_nodes = on_doomed_nodes.flat_map(|(node, _)| node.running_pods());
    let has_deleted_node = view.groups.iter().any(|group| !view.stored_group(group).deleted_nodes.is_empty());
    let on_deleted_nodes = if has_deleted_node { orphans(view) } else { Vec::new() };
    on_doomed_nodes.chain(on_deleted_nodes).any(would_come_back)
}

/// What some drains are doing.
#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    /// Pods that must be near others move. They have few places, and the scheduler may give those to either drain.
    moves_followers: bool,
    /// Pods move to nodes that are there already.
    consolidates: bool,
    /// Pods move to spot for the price, on nodes that may be bought for them.
    buys_to_save: bool,
    /// Pods move into room that was worked out to the last one.
    repacks: bool,
    moves_others: bool,
}

impl Traffic {
    pub(super) fn with(self, node: &NodeView, rules: &Rules) -> Self {
        if !node.node.is_ready || !node.has_running_pods() {
            return self;
        }
        Self {
            moves_followers: self.moves_followers || node.running_pods().any(|pod| !pod.spec.affinity.is_empty()),
            consolidates: self.consolidates || (rules.source)(node.owner).destination() == Destination::UsableNodes,
            buys_to_save: self.buys_to_save || rules.must_save,
            repacks: self.repacks || rules.drains_in_order,
            moves_others: self.moves_others || !rules.drains_in_order,
        }
    }

    /// The scheduler would put a consolidated pod on a new node, since that is the emptiest. The node would then be
    /// too full for the pod that it was bought for, and underused in its turn.
    pub(super) fn collides_with(self, other: Self) -> bool {
        (self.moves_followers && other.moves_followers)
            || (self.consolidates && other.buys_to_save)
            || (self.buys_to_save && other.consolidates)
            || (self.repacks && other.moves_others)
            || (self.moves_others && other.repacks)
    }
}
