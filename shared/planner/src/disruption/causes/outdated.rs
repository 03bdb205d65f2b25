//! The node is not what its group launches now, or is too old. Its pods move to up-to-date nodes of the same group.

use spotfall_model::{Cause, KeepReason, Removal, Step};

use crate::demand::Source;
use crate::disruption::rules::{Candidate, OnRefusal, Proposal, Rules, Trigger};
use crate::view::{ClusterView, NodeView};

pub(super) const DRIFTED_RULES: Rules =
    Rules { trigger: Trigger::Voluntary(|candidate| propose(candidate, Cause::Drifted)), ..EXPIRED_RULES };

pub(super) const EXPIRED_RULES: Rules = Rules {
    trigger: Trigger::Voluntary(|candidate| propose(candidate, Cause::Expired)),
    source: |owner| owner.map_or(Source::Consolidate, |it| Source::Renew { group: it.group.id }),
    on_refusal: |_| OnRefusal::Continue,
    has_recovered,
    takes_any_room: false,
    ..Rules::DEFAULT
};

fn propose(candidate @ Candidate { view, node, group, .. }: Candidate, cause: Cause) -> Proposal {
    if view.outdated(node) != Some(cause) {
        return Proposal::NotApplicable;
    }
    // An empty node's end can have the group launch another, which nothing would wait for.
    let may_go_first = node.has_running_pods() && !candidate.renewal.is_leaving;
    match () {
        () if group.is_refreshing => Proposal::Keep(KeepReason::GroupUnavailable),
        () if candidate.renewal.has_failed => Proposal::Keep(KeepReason::RolloutHalted),
        () if candidate.renewal.is_proven || may_go_first => candidate.remove(),
        () if candidate.renewal.is_leaving => Proposal::Keep(KeepReason::Queued),
        () => Proposal::Keep(KeepReason::RolloutHalted),
    }
}

/// The change was taken back, or AWS has begun to replace the nodes itself.
fn has_recovered(removal: Removal, node: &NodeView, view: &ClusterView) -> bool {
    let is_taken_over = node.owner.is_some_and(|it| it.group.is_refreshing || it.group.is_upgrading);
    let is_known = node.owner.is_some_and(|it| it.group.fault.is_none());
    removal.step == Step::Preparing && is_known && (is_taken_over || view.outdated(node).is_none())
}
