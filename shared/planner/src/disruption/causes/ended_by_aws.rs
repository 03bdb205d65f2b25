//! The group itself is terminating the instance: for AZRebalance, a lowered target or an instance refresh.

use spotfall_model::{MemberState, Removal, Timestamp, after};

use crate::demand::Source;
use crate::disruption::blockers::awaits_proof_of_end;
use crate::disruption::rules::{Rules, Trigger};
use crate::view::{ClusterView, Membership, NodeView};

/// A hook holds the instance for as long as its pods take to stop, even past the deadline.
pub(super) const RULES: Rules =
    Rules { trigger: Trigger::Forced(deadline), source, has_recovered, is_deadline_fatal: false, ..Rules::FORCED };

fn deadline(node: &NodeView, view: &ClusterView) -> Option<Timestamp> {
    let Membership { group, member } = node.owner?;
    match member.state {
        _ if awaits_proof_of_end(node, view) => None,
        // No budget is broken for a call that may never have been made.
        MemberState::Terminating if group.presumed_ended.contains(&member.id) => {
            Some(after(view.now, view.settings.stale_read_timeout))
        }
        MemberState::Terminating => Some(view.now),
        // Another tool's hook is that tool's to drain for.
        MemberState::BeforeHook | MemberState::AwaitingHook if !group.hooks.is_empty() => {
            Some(after(view.now, view.settings.drain_timeout))
        }
        _ => None,
    }
}

fn source(owner: Option<Membership<'_>>) -> Source<'_> {
    if owner.is_some_and(|it| it.member.state != MemberState::Terminating) { Source::Held } else { Source::Rescue }
}

/// A termination of ours counts as done from the moment it is intended, and the call may never have been made.
fn has_recovered(removal: Removal, node: &NodeView, view: &ClusterView) -> bool {
    node.has_running_pods()
        && node.owner.is_some_and(|it| it.member.is_live())
        && view.has_passed(removal.since, view.settings.stale_read_timeout)
}
