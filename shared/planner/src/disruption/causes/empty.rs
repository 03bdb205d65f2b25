//! The node runs only DaemonSet and static pods.

use crate::demand::{Source, displaced_pods};
use crate::disruption::rules::{Balance, Candidate, GroupSize, Proposal, Rules, Trigger};

pub(super) const RULES: Rules = Rules {
    trigger: Trigger::Voluntary(propose),
    source: |_| Source::Consolidate,
    group_size: GroupSize::Shrinks,
    balance: Balance::Preferred,
    is_optional: false,
    evicts: false,
    ..Rules::DEFAULT
};

fn propose(candidate @ Candidate { view, node, group, .. }: Candidate) -> Proposal {
    if !candidate.may_scale_down() || node.has_running_pods() || displaced_pods(node, view).next().is_some() {
        return Proposal::NotApplicable;
    }
    candidate.remove_after(group.removal.unneeded_time.unwrap_or(view.settings.empty_time))
}
