//! The cluster's brakes on spending. An order counts as the most that AWS could make of it.

use std::collections::BTreeSet;
use std::ops::{Add, Sub};

use spotfall_model::{MIB, Market, Member, NodeShape, Obstacle, Offering, Settings, Units, labels};

use crate::view::{ClusterView, GroupView, Membership};

#[derive(Clone, Default)]
pub(super) struct Footprint {
    pub nodes: u32,
    vcpus: u32,
    on_demand_vcpus: u32,
    launches: u32,
    memory_mib: u32,
    /// For each entry of `max-gpus`.
    gpus: Vec<u32>,
}

/// The call that was to end a member may not have been made.
fn counted_members<'a>(group: &'a GroupView, view: &ClusterView<'a>) -> impl Iterator<Item = Membership<'a>> + use<'a> {
    let ended = &view.stored_group(group).ended;
    let may_run = |member: &&Member| member.is_live() || ended.contains_key(&member.id);
    group.members.iter().filter(may_run).map(move |member| Membership { group, member })
}

impl Footprint {
    pub(super) fn is_limited(settings: &Settings) -> bool {
        Self::default().counts(settings).any(|(_, limit, _)| limit.is_some())
    }

    /// What every group holds or has been asked for, and the nodes that are in none.
    pub(super) fn of_cluster(view: &ClusterView) -> Self {
        let (mut total, settings) = (Self::default(), view.settings);
        for node in view.nodes.iter().filter(|node| node.owner.is_none()) {
            total = total + Self::of_node(&node.node.shape, settings);
        }
        for group in view.groups {
            let stored = view.stored_group(group);
            total = counted_members(group, view).fold(total, |total, it| total + Self::of_member(it, view));
            if !group.unlisted.is_zero() {
                total = total + Self::of_unlisted(group, view);
            }
            let undecided = stored.launches.iter().map(|launch| launch.units);
            let ordered = group.gap() + undecided.sum();
            total = total + Self::of_order(group.offerings.iter(), ordered, settings);
            if group.offerings.is_empty() && view.has_lately_lost_sight_of_group(settings.stale_read_timeout) {
                total = total + Self::of_largest_seen(group, view).times(ordered.0);
            }
        }
        Self { launches: view.stored.recent_launches.iter().map(|(_, instances)| instances).sum(), ..total }
    }

    /// The part of that which runs no pods, and is being ended.
    pub(super) fn of_ending(view: &ClusterView) -> Self {
        let is_ending = |Membership { group, member }: &Membership| match view.node_of(member) {
            Some(node) => node.removal().is_some() && !node.has_running_pods(),
            None => !member.is_live() || view.stored_group(group).deleted_nodes.contains_key(&member.id),
        };
        let members = view.groups.iter().flat_map(|group| counted_members(group, view));
        members.filter(is_ending).fold(Self::default(), |total, it| total + Self::of_member(it, view))
    }

    /// A fleet's members that could not be listed, and have no Node. Those that have one count as in no group.
    fn of_unlisted(group: &GroupView, view: &ClusterView) -> Self {
        let (stored, ownerless) = (view.stored_group(group), view.nodes.iter().filter(|node| node.owner.is_none()));
        let types = ownerless.map(|node| node.node.shape.labels.get(labels::INSTANCE_TYPE).map_or("", String::as_str));
        let units = group.unlisted - types.map(|name| group.weight_of(name)).sum();
        let mut rest = Self::of_order(group.offerings.iter(), units, view.settings);
        // Without weights each unit may be a node. That guess must not hold up the other groups for long.
        if group.offerings.is_empty() && view.has_lately_lost_sight_of_group(view.settings.stale_read_timeout) {
            rest.nodes = units.0;
        }
        let known = (stored.deleted_nodes.keys().chain(stored.booting.keys()))
            .filter(|id| view.nodes.iter().all(|it| it.node.instance.as_ref() != Some(id)));
        Self { nodes: rest.nodes.max(BTreeSet::from_iter(known).len() as u32), ..rest }
    }

    pub(super) fn of_order<'o>(
        offerings: impl Iterator<Item = &'o Offering>,
        units: Units,
        settings: &Settings,
    ) -> Self {
        let of_offering =
            |offering: &Offering| Self::of_instance(offering, settings).times(units.0.div_ceil(offering.weight.0));
        offerings.map(of_offering).fold(Self::default(), |most, other| most.zip(&other, u32::max))
    }

    fn of_instance(Offering { vcpus, market, memory_mib, shape, .. }: &Offering, settings: &Settings) -> Self {
        Self { memory_mib: *memory_mib, ..Self::of_node(shape, settings) }.with_vcpus(*vcpus, *market)
    }

    /// Its type's figures are known while the group offers it, and its Node's labels once it has joined.
    pub(super) fn of_member(owner @ Membership { group, member }: Membership, view: &ClusterView) -> Self {
        let offering = group.offerings.iter().find(|it| it.instance_type == member.pool.instance_type);
        let predicted = offering.map(|it| Self::of_instance(it, view.settings));
        let seen = view.node_on(owner.instance()).map(|it| Self::of_node(&it.node.shape, view.settings));
        let known = predicted.into_iter().chain(seen).reduce(|most, other| most.zip(&other, u32::max));
        Self { nodes: 1, ..known.unwrap_or_else(|| Self::of_largest_seen(group, view)) }
            .with_vcpus(member.vcpus, member.pool.market)
    }

    /// A group that cannot be read has no offerings to say what its instances are.
    fn of_largest_seen(group: &GroupView, view: &ClusterView) -> Self {
        let seen = view.stored_group(group).shapes.values().map(|it| Self::of_node(&it.shape, view.settings));
        Self { nodes: 1, ..seen.fold(Self::default(), |most, other| most.zip(&other, u32::max)) }
    }

    fn times(self, count: u32) -> Self {
        self.zip(&Self::default(), |one, _| one.saturating_mul(count))
    }

    fn of_node(shape: &NodeShape, settings: &Settings) -> Self {
        let room = &shape.allocatable;
        Self {
            nodes: 1,
            launches: 1,
            vcpus: (room.milli_cpu as f64 / 1000.0).ceil() as u32,
            on_demand_vcpus: 0,
            memory_mib: (room.memory / MIB).try_into().unwrap_or(u32::MAX),
            gpus: settings
                .max_gpus
                .iter()
                .map(|(kind, _)| if shape.has_gpus_of(kind) { shape.gpus() } else { 0 })
                .collect(),
        }
    }

    fn with_vcpus(self, vcpus: u32, market: Market) -> Self {
        Self { vcpus, on_demand_vcpus: if market == Market::OnDemand { vcpus } else { 0 }, ..self }
    }

    /// A limit that is already passed stops only what would pass it further.
    pub(super) fn check_growth(&self, before: &Self, settings: &Settings) -> Result<(), Obstacle> {
        self.counts(settings).zip(before.counts(settings)).try_for_each(|((setting, limit, after), (.., before))| {
            match limit {
                Some(limit) if after > limit.max(before) => Err(Obstacle::Limit { setting, limit }),
                _ => Ok(()),
            }
        })
    }

    /// Each setting, with its limit and what counts against it.
    fn counts(&self, settings: &Settings) -> impl Iterator<Item = (&'static str, Option<u32>, u32)> {
        let gpus =
            settings.max_gpus.iter().enumerate().map(|(at, (_, limit))| ("max-gpus", Some(*limit), self.gpus_at(at)));
        let others = [
            ("max-nodes", settings.max_nodes, self.nodes),
            ("max-vcpus", settings.max_vcpus, self.vcpus),
            ("max-on-demand-vcpus", settings.max_on_demand_vcpus, self.on_demand_vcpus),
            ("max-memory-gib", settings.max_memory_gib, self.memory_mib.div_ceil(1024)),
            ("max-launches-per-minute", settings.max_launches_per_minute, self.launches),
        ];
        others.into_iter().chain(gpus)
    }

    fn gpus_at(&self, entry: usize) -> u32 {
        self.gpus.get(entry).copied().unwrap_or(0)
    }

    fn zip(self, other: &Self, merge: impl Fn(u32, u32) -> u32) -> Self {
        Self {
            nodes: merge(self.nodes, other.nodes),
            vcpus: merge(self.vcpus, other.vcpus),
            on_demand_vcpus: merge(self.on_demand_vcpus, other.on_demand_vcpus),
            launches: merge(self.launches, other.launches),
            memory_mib: merge(self.memory_mib, other.memory_mib),
            gpus: (0..self.gpus.len().max(other.gpus.len()))
                .map(|at| merge(self.gpus_at(at), other.gpus_at(at)))
                .collect(),
        }
    }
}

impl Add for Footprint {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        self.zip(&other, u32::saturating_add)
    }
}

impl Sub for Footprint {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self.zip(&other, u32::saturating_sub)
    }
}
