//! All that differs between causes of disruption. No other phase branches on a cause.

use spotfall_model::{KeepReason, Member, NoticeKind, Removal, SignedDuration, Timestamp, Undo};

use super::backoffs::Backoffs;
use super::renewal::Renewal;
use crate::demand::Source;
use crate::ids::{NodeId, OptionId};
use crate::view::{ClusterView, GroupView, Membership, NodeView};

/// A cause's file states how it differs from [`Rules::DEFAULT`].
pub(crate) struct Rules {
    pub(super) trigger: Trigger,
    /// The terms on which the node's pods get room elsewhere.
    pub(super) source: for<'a> fn(Option<Membership<'a>>) -> Source<'a>,
    pub(super) group_size: GroupSize,
    pub(super) balance: Balance,
    /// It can wait: for a pod that has been moved often, and after a drain that did not go as rehearsed.
    pub(super) is_optional: bool,
    /// New nodes for the pods must together cost less than the nodes that leave.
    pub(super) must_save: bool,
    /// What it means for the later causes that this one's proposal came to nothing.
    pub(super) on_refusal: fn(&KeepReason) -> OnRefusal,
    pub(super) on_begin: fn(&mut Backoffs, &ClusterView),
    pub(super) on_undo: fn(&mut Backoffs, &Undo, &ClusterView),
    /// The removal as it stands now, if its reason has changed since it began.
    pub(super) revise: fn(Removal, &NodeView, &ClusterView) -> Removal,
    /// Whether the reason for the removal has passed.
    pub has_recovered: fn(Removal, &NodeView, &ClusterView) -> bool,
    /// Off for a node that is meant to have no pods. It is then kept if one lands on it, does not count
    /// against `disruption-percent`, and ends without its DaemonSet pods being evicted.
    pub evicts: bool,
    /// Its pods are packed so tightly that the order of their evictions matters, so few such nodes drain at once.
    pub drains_in_order: bool,
    /// If the node is not Ready, its drain begins without room for its pods.
    pub gives_up_dead_pods: bool,
    /// Before its drain, it waits for a spent budget instead of being undone.
    pub waits_for_budget: bool,
    /// It is not undone because an evicted pod's replacement is Pending, if a new node for that pod is on its way.
    pub waits_for_new_nodes: bool,
    /// A pod of it that has no place may count on that of a waiting replica, wherever that is.
    pub takes_any_room: bool,
    /// The instance is powered off at the deadline, so pods must be evicted in time to stop before it.
    pub is_deadline_fatal: bool,
    /// We must be the one to end the instance, so near the deadline we stop waiting for daemons and volumes.
    pub ends_before_deadline: bool,
}

pub(super) enum Trigger {
    /// The node goes whatever we do. Gives the deadline, if this cause applies.
    Forced(fn(&NodeView, &ClusterView) -> Option<Timestamp>),
    Voluntary(fn(Candidate) -> Proposal),
}

/// A managed node that could be removed now.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'c, 'a> {
    pub view: &'c ClusterView<'a>,
    pub node: &'c NodeView<'a>,
    pub group: &'a GroupView,
    pub member: &'a Member,
    pub backoffs: &'c Backoffs,
    /// A pending pod would go to its group, were it not for a limit.
    pub is_group_full: bool,
    pub renewal: Renewal,
}

pub(super) enum Proposal {
    NotApplicable,
    Keep(KeepReason),
    Remove(Command),
    /// Whether it goes depends on which other nodes could go with it, once all have been asked about.
    Search,
}

/// These nodes leave together, once their pods have usable nodes to go to.
pub(super) struct Command {
    pub nodes: Vec<NodeId>,
    /// The command must have been possible for this long without a break.
    pub after: Option<SignedDuration>,
    /// The new nodes that the pods get, where their source buys none.
    pub buys: Vec<OptionId>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum GroupSize {
    /// The node goes even if its group then has to replace it.
    Ignored,
    /// The group stays at or above its minimum, and its on-demand share.
    Shrinks,
    /// The same, and its on-demand share is reckoned as if the node were still there.
    KeepsOnDemandShare,
}

/// AZRebalance answers an uneven group by ending another node. With a hook that is one more drain, and
/// without one the node's pods die.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Balance {
    /// The node is doomed or broken, and goes all the same.
    Ignored,
    /// It must leave the group even only where there is no hook.
    UnlessHooked,
    /// The same, and with a hook it is considered after the removals that leave the group even.
    Preferred,
    /// The same, and not at all in a pass that has one of those: a node in a fuller zone may be the one to drain.
    LastResort,
}

pub(super) enum OnRefusal {
    /// The node stays, for this reason.
    Stop,
    /// Later causes are asked. If none has a better reason, this one is given.
    Continue,
    /// Later causes are asked, as if this one did not apply.
    Skip,
}

impl Rules {
    pub(super) const DEFAULT: Self = Self {
        trigger: Trigger::Voluntary(|_| Proposal::NotApplicable),
        source: |_| Source::Replace,
        group_size: GroupSize::Ignored,
        balance: Balance::UnlessHooked,
        is_optional: true,
        must_save: false,
        on_refusal: |_| OnRefusal::Stop,
        on_begin: |_, _| {},
        on_undo: |_, _, _| {},
        revise: |removal, _, _| removal,
        has_recovered: |_, _, _| false,
        evicts: true,
        drains_in_order: false,
        gives_up_dead_pods: false,
        waits_for_budget: true,
        waits_for_new_nodes: false,
        takes_any_room: true,
        is_deadline_fatal: true,
        ends_before_deadline: false,
    };

    pub(super) const FORCED: Self = Self { source: |_| Source::Rescue, balance: Balance::Ignored, ..Self::DEFAULT };

    /// Whether the removal must leave the group's zones even, since no hook would drain AZRebalance's pick.
    pub(crate) fn needs_balance(&self, group: &GroupView) -> bool {
        self.balance != Balance::Ignored && !group.has_terminate_hook
    }
}

impl Candidate<'_, '_> {
    pub(super) fn remove(self) -> Proposal {
        Proposal::Remove(Command { nodes: vec![self.node.id], after: None, buys: Vec::new() })
    }

    pub(super) fn remove_after(self, wait: SignedDuration) -> Proposal {
        Proposal::Remove(Command { nodes: vec![self.node.id], after: Some(wait), buys: Vec::new() })
    }

    pub(super) fn has_notice(self, kind: NoticeKind) -> bool {
        self.view.notice_for(self.node).is_some_and(|notice| notice.kind == kind && notice.deadline > self.view.now)
    }

    pub(super) fn may_consolidate(self) -> bool {
        self.group.may_consolidate(self.view.settings)
    }

    pub(super) fn may_scale_down(self) -> bool {
        self.group.may_scale_down(self.view.settings)
    }
}

/// For causes whose pods move only to spot: of at least their group's priority, and out of their present pool.
pub(super) fn to_spot(owner: Option<Membership<'_>>) -> Source<'_> {
    owner.map_or(Source::Consolidate, |it| Source::ToSpot { priority: it.group.priority, from: &it.member.pool })
}
