//! The pods of one or several nodes can run for less: on the other nodes, and on at most two new ones.

use spotfall_model::{KeepReason, after};

use crate::demand::Source;
use crate::disruption::rules::{Balance, Candidate, GroupSize, Proposal, Rules, Trigger};

pub(super) const RULES: Rules = Rules {
    trigger: Trigger::Voluntary(propose),
    source: |_| Source::Repack { turn: 0 },
    group_size: GroupSize::Shrinks,
    balance: Balance::LastResort,
    drains_in_order: true,
    ..Rules::DEFAULT
};

fn propose(candidate @ Candidate { view, node, group, member, .. }: Candidate) -> Proposal {
    if !candidate.may_consolidate() || !node.has_running_pods() {
        return Proposal::NotApplicable;
    }
    let until = after(node.last_arrival(), group.removal.consolidate_after.unwrap_or(view.settings.consolidate_after));
    match () {
        () if group.is_prepaid(member) => Proposal::Keep(KeepReason::Prepaid),
        () if view.now < until => Proposal::Keep(KeepReason::NotQuiet { until }),
        () => Proposal::Search,
    }
}
