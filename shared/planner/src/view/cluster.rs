use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use spotfall_model::stored::{Boot, Replacement, StoredGroup};
use spotfall_model::{
    Cause, ClusterState, Controller, DisruptionBudget, GroupKind, Instance, KeepReason, Market, Member, MemberState,
    Notice, Pod, REMOVAL_TAINT, Removal, Settings, SignedDuration, Step, StoredState, Timestamp, Undo, after,
};
use typed_index_collections::{TiSlice, TiVec};

use super::budgets::Coverage;
use super::group::{GroupView, Membership};
use super::lifecycle::{self, Lifecycle};
use super::node::{NodeView, UnregisteredInstance};
use crate::ids::{GroupId, InstanceId, NodeId};
use crate::mode::Mode;

/// `$Latest` is read through a cache, so a node that is younger than this may be the one that is up to date.
const TEMPLATE_READ_LAG: SignedDuration = SignedDuration::from_mins(1);

/// What an earlier round of this pass has shown about removals.
#[derive(Clone, Default)]
pub(crate) struct Revisions {
    /// The removal is given up, so the node stays and its pods need no other.
    pub undone: BTreeMap<NodeId, Undo>,
    /// AWS is ending the node, and some of its pods can be placed only once it has gone, or their time is up.
    pub all_at_once: BTreeSet<NodeId>,
    /// The removal is not begun, since the next pass would give it up.
    pub not_begun: BTreeMap<NodeId, KeepReason>,
    /// No more drains than this begin, since one's pods could take the room of another's.
    pub most_drains: Option<usize>,
}

/// The cluster and its groups at one moment. Every phase reads it, and none changes it.
#[derive(Clone)]
pub(crate) struct ClusterView<'a> {
    pub cluster: &'a ClusterState,
    pub settings: &'a Settings,
    /// Reconciled with the snapshot, so it has an entry for every group.
    pub stored: &'a StoredState,
    pub mode: Mode,
    pub now: Timestamp,
    pub groups: &'a TiSlice<GroupId, GroupView>,
    pub nodes: TiVec<NodeId, NodeView<'a>>,
    /// In the order of their ids.
    pub unregistered: Vec<UnregisteredInstance<'a>>,
    pub revisions: Revisions,
    /// The nodes that consolidation has chosen, and that are not ordered yet.
    pub replacements: Vec<Replacement>,
    /// By uid: evicted pods whose replacements do not exist yet.
    pub unreplaced: BTreeSet<&'a str>,
    node_ids: BTreeMap<InstanceId<'a>, NodeId>,
    /// Every node that is leaving, and those whose removals have been undone.
    removals: BTreeSet<NodeId>,
    coverage: Coverage<'a>,
}

impl<'a> ClusterView<'a> {
    pub(crate) fn new(
        cluster: &'a ClusterState,
        groups: &'a TiSlice<GroupId, GroupView>,
        stored: &'a StoredState,
        mode: Mode,
        now: Timestamp,
    ) -> Self {
        let members =
            groups.iter().flat_map(|group| group.members.iter().map(move |member| Membership { group, member }));
        let owners: BTreeMap<_, _> = members.map(|it| (it.instance(), it)).collect();
        let mut pods: BTreeMap<&str, Vec<&Pod>> = BTreeMap::new();
        for pod in &cluster.pods {
            if let Some(node) = pod.node.as_deref().or(pod.nominated_node.as_deref()) {
                pods.entry(node).or_default().push(pod);
            }
        }

        let mut view = Self {
            cluster,
            settings: &cluster.settings,
            stored,
            mode,
            now,
            groups,
            nodes: TiVec::with_capacity(cluster.nodes.len()),
            unregistered: Vec::new(),
            revisions: Revisions::default(),
            replacements: stored.replacements.clone(),
            unreplaced: BTreeSet::new(),
            node_ids: BTreeMap::new(),
            removals: BTreeSet::new(),
            coverage: Coverage::new(cluster),
        };
        for node in &cluster.nodes {
            let (id, instance) = (view.nodes.next_key(), node.instance.as_deref().map(InstanceId));
            let owner = instance.and_then(|instance| owners.get(&instance)).copied();
            let (lifecycle, shape) = match node.marks.removal {
                Some(removal) => (Lifecycle::Leaving(removal), Cow::Borrowed(&node.shape)),
                None => lifecycle::of_node(node, owner, view.boot_of(owner), view.settings, now),
            };
            let pods = pods.remove(node.name.as_str()).unwrap_or_default();
            view.nodes.push(NodeView { id, node, owner, pods, lifecycle, shape });
            view.node_ids.extend(instance.map(|instance| (instance, id)));
            view.removals.extend(node.marks.removal.map(|_| id));
        }
        view.unreplaced = super::replacements::unreplaced(view.nodes.iter(), cluster, now);
        let without_node = owners.into_values().filter(|it| !view.node_ids.contains_key(&it.instance()));
        view.unregistered = without_node.filter_map(|owner| view.unregistered(owner)).collect();
        view
    }

    fn unregistered(&self, owner: Membership<'a>) -> Option<UnregisteredInstance<'a>> {
        let boot = *self.boot_of(Some(owner))?;
        let lifecycle = match () {
            () if lifecycle::is_doomed(owner, self.stored, self.settings, self.now) => Lifecycle::Gone,
            () if boot.failed => Lifecycle::FailedBoot,
            () => Lifecycle::Booting,
        };
        let launched_after = self.stored_group(owner.group).launched_after.get(&owner.member.id).copied();
        Some(UnregisteredInstance { owner, lifecycle, boot, launched_after })
    }

    /// Whether some group cannot be read, and could be less than `time` ago.
    pub(crate) fn has_lately_lost_sight_of_group(&self, time: SignedDuration) -> bool {
        self.stored.groups.values().filter_map(|it| it.unreadable_since).any(|since| !self.has_passed(since, time))
    }

    /// With removals that their Nodes do not record yet.
    pub(crate) fn with_removals(mut self, removals: Vec<(NodeId, Removal)>) -> Self {
        for (id, removal) in removals {
            self.removals.insert(id);
            let node = &mut self.nodes[id];
            (node.lifecycle, node.shape) = (Lifecycle::Leaving(removal), Cow::Borrowed(&node.node.shape));
        }
        self
    }

    /// A node whose removal is undone is seen as it will be without its taint.
    pub(crate) fn revised(mut self, mut more: Revisions) -> Self {
        for &id in more.undone.keys() {
            let NodeView { node, owner, .. } = self.nodes[id];
            let (lifecycle, mut shape) = lifecycle::of_node(node, owner, self.boot_of(owner), self.settings, self.now);
            shape.to_mut().taints.retain(|taint| taint.key != REMOVAL_TAINT);
            (self.nodes[id].lifecycle, self.nodes[id].shape) = (lifecycle, shape);
        }
        self.revisions.undone.append(&mut more.undone);
        self.revisions.not_begun.append(&mut more.not_begun);
        self.revisions.all_at_once.append(&mut more.all_at_once);
        self.revisions.most_drains = more.most_drains.or(self.revisions.most_drains);
        self
    }

    pub(crate) fn stored_group(&self, group: &GroupView) -> &'a StoredGroup {
        &self.stored.groups[&group.name]
    }

    /// `None` once the member has been a usable node.
    pub(crate) fn boot_of(&self, owner: Option<Membership>) -> Option<&'a Boot> {
        owner.and_then(|it| self.stored_group(it.group).booting.get(&it.member.id))
    }

    /// Why the user wants the node replaced by a new one of its group, if so.
    pub(crate) fn outdated(&self, node: &NodeView) -> Option<Cause> {
        let (Membership { group, member }, created) = (node.owner?, node.node.created);
        let lifetime = group.removal.max_node_age.unwrap_or(self.settings.max_node_age);
        if group.is_drifted(member, self.settings) && self.has_passed(created, TEMPLATE_READ_LAG) {
            return Some(Cause::Drifted);
        }
        (!lifetime.is_zero() && self.has_passed(created, lifetime)).then_some(Cause::Expired)
    }

    /// Whether the user wants an on-demand node's pods on spot, and some group could take them there.
    pub(crate) fn may_return_to_spot(&self, node: &NodeView) -> bool {
        self.is_off_spot(node)
            && node.has_running_pods()
            && !node.running_pods().any(|pod| pod.spec.purchase.stays_on_demand)
    }

    /// Whether pods that land on the node would be moved on to spot.
    pub(crate) fn is_off_spot(&self, node: &NodeView) -> bool {
        node.owner.is_some_and(|Membership { group, member }| {
            member.pool.market == Market::OnDemand
                && self.settings.return_to_spot
                && group.removal.return_to_spot.unwrap_or(true)
                && !group.is_prepaid(member)
                && self.groups.iter().any(|it| it.distribution.spot_percent > 0 && it.priority >= group.priority)
        })
    }

    /// The instances without pods in the zones that AZRebalance may be taking from. A pod that is free to move and
    /// lands on one is moved again, at the latest once that room has been bought anew.
    pub(crate) fn exposed_to_rebalance(&self) -> BTreeSet<InstanceId<'a>> {
        let place = |it: Membership<'a>| (it.group.id, it.member.pool.zone.as_str());
        let victims = self.leaving().into_iter().filter(|(_, removal)| removal.cause == Cause::EndedByAws);
        let zones: BTreeSet<_> =
            victims.filter_map(|(node, _)| node.owner).filter(|it| it.group.rebalances_zones).map(place).collect();
        let empty = self.nodes.iter().filter(|node| !zones.is_empty() && !node.has_running_pods());
        let owners = empty.filter_map(|node| node.owner).chain(self.unregistered.iter().map(|it| it.owner));
        owners.filter(|it| zones.contains(&place(*it))).map(Membership::instance).collect()
    }

    /// A terminating pod stands for a replica until its replacement exists, which for a StatefulSet is only once it has stopped.
    pub(crate) fn is_replica(&self, pod: &Pod) -> bool {
        !pod.is_terminating()
            || pod.spec.controller == Controller::StatefulSet
            || self.unreplaced.contains(pod.uid.as_str())
    }

    pub(crate) fn notice_for(&self, node: &NodeView) -> Option<&'a Notice> {
        self.stored.notices.get(node.node.instance.as_ref()?)
    }

    pub(crate) fn node_of(&self, member: &Member) -> Option<&NodeView<'a>> {
        self.node_on(InstanceId(&member.id))
    }

    pub(crate) fn node_on(&self, instance: InstanceId) -> Option<&NodeView<'a>> {
        self.node_ids.get(&instance).map(|id| &self.nodes[*id])
    }

    pub(crate) fn without_node(&self, instance: InstanceId) -> Option<&UnregisteredInstance<'a>> {
        self.unregistered.get(self.unregistered.binary_search_by_key(&instance, |it| it.owner.instance()).ok()?)
    }

    pub(crate) fn budgets_of(&self, pod: &Pod) -> &[&'a DisruptionBudget] {
        self.coverage.of(pod)
    }

    pub(crate) fn removal_of(&self, member: &Member) -> Option<Removal> {
        self.node_of(member)?.removal()
    }

    /// The nodes that are being removed. Those whose drains have begun come first.
    pub(crate) fn leaving(&self) -> Vec<(&NodeView<'a>, Removal)> {
        let nodes = self.removals.iter().map(|id| &self.nodes[*id]);
        let mut leaving: Vec<_> = nodes.filter_map(|node| Some((node, node.removal()?))).collect();
        leaving.sort_by_key(|(_, removal)| removal.step == Step::Preparing);
        leaving
    }

    /// Whether the member's Node records our scale-in protection, if it has a Node.
    pub(crate) fn records_protection(&self, member: &Member) -> Option<bool> {
        self.node_of(member).map(|node| node.node.marks.protected_until.is_some())
    }

    /// Only Auto Scaling has scale-in protection, and only for members that are in service.
    pub(crate) fn protectable(&self, group: &GroupView, wanted: impl Fn(&Member) -> bool) -> Vec<Instance> {
        let is_protectable =
            |member: &&Member| group.kind == GroupKind::AutoScaling && member.state == MemberState::InService;
        let instance = |member: &Member| Instance {
            id: member.id.clone(),
            node: self.node_of(member).map(|it| it.name().clone()),
        };
        group.members.iter().filter(is_protectable).filter(|member| wanted(member)).map(instance).collect()
    }

    pub(crate) fn has_passed(&self, start: Timestamp, wait: SignedDuration) -> bool {
        self.now >= after(start, wait)
    }

    /// Whether a node that has no pods left to evict should long have gone. Nothing waits for it then.
    pub(crate) fn is_slow_to_end(&self, removal: Removal) -> bool {
        self.has_passed(removal.since, self.settings.detach_timeout * 2)
    }

    /// When to look again at work that is in flight.
    pub(crate) fn soon(&self) -> Timestamp {
        after(self.now, self.settings.follow_up_interval)
    }

    /// The same for work that takes minutes, where a few seconds' delay costs less than the passes would.
    pub(crate) fn in_a_while(&self) -> Timestamp {
        after(self.now, self.settings.follow_up_interval * 5)
    }
}
