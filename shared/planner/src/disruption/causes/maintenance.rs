//! AWS has scheduled maintenance. The node is replaced by choice while there is time, and by force once there is not.

use spotfall_model::{Cause, NoticeKind, Removal, Timestamp};

use crate::disruption::rules::{Candidate, Proposal, Rules, Trigger};
use crate::view::{ClusterView, NodeView, is_imminent};

pub(super) const RULES: Rules = Rules {
    trigger: Trigger::Voluntary(propose),
    is_optional: false,
    waits_for_new_nodes: true,
    has_recovered,
    ..Rules::DEFAULT
};

pub(super) const DUE_RULES: Rules = Rules { trigger: Trigger::Forced(deadline), revise, ..Rules::FORCED };

fn propose(candidate: Candidate) -> Proposal {
    if candidate.has_notice(NoticeKind::Maintenance) { candidate.remove() } else { Proposal::NotApplicable }
}

/// The maintenance is over or cancelled, and the node still has pods that need not move.
fn has_recovered(_: Removal, node: &NodeView, view: &ClusterView) -> bool {
    node.has_running_pods() && view.notice_for(node).is_some_and(|notice| notice.kind == NoticeKind::MaintenanceOver)
}

fn deadline(node: &NodeView, view: &ClusterView) -> Option<Timestamp> {
    let notice = view.notice_for(node).filter(|notice| notice.kind == NoticeKind::Maintenance)?;
    is_imminent(notice, view.settings, view.now).then_some(notice.deadline)
}

/// Maintenance that is put off, or over, no longer forces anything.
fn revise(removal: Removal, node: &NodeView, view: &ClusterView) -> Removal {
    let is_called_off = view
        .notice_for(node)
        .is_some_and(|it| it.kind == NoticeKind::MaintenanceOver || it.deadline > removal.deadline);
    if is_called_off { Removal { cause: Cause::Maintenance, ..removal } } else { removal }
}
