use std::collections::BTreeSet;
use std::rc::Rc;

use spotfall_model::{Market, Obstacle, PodSpec, Resources, Units};
use spotfall_simulator::HostId;
use typed_index_collections::{TiSlice, TiVec};

use super::assignment::Placement;
use super::limits::Footprint;
use super::options::LaunchOption;
use super::order::PendingOrder;
use super::prepaid::PrepaidLeft;
use super::siblings::Residents;
use super::supply::Slot;
use super::timer::Timer;
use super::vacancies::Vacancies;
use crate::ids::{InstanceId, LimitId, NodeId, OptionId, SlotId};
use crate::view::ClusterView;

/// The nodes that pods can be placed on so far, and how many more can be had.
#[derive(Clone)]
pub(super) struct PackingState<'a> {
    pub view: &'a ClusterView<'a>,
    pub timer: &'a Timer<'a>,
    pub options: &'a TiSlice<OptionId, LaunchOption<'a>>,
    pub orders: TiVec<OptionId, PendingOrder>,
    pub remaining: TiVec<LimitId, Units>,
    pub prepaid: PrepaidLeft<'a>,
    /// The cluster with every pending order, if there is a limit to hold it to.
    pub footprint: Option<Footprint>,
    /// While a gang is placed.
    pub confinement: Confinement<'a>,
    /// Nodes whose headroom would not survive the pods that are moved to shrink the cluster.
    pub off_limits: Rc<BTreeSet<NodeId>>,
    /// While gangs choose before pods: the usable nodes that those pods are about to be bound to.
    pub taken_by_pods: Rc<BTreeSet<NodeId>>,
    /// See [`ClusterView::exposed_to_rebalance`].
    pub exposed: Rc<BTreeSet<InstanceId<'a>>>,
    /// The key by which some pod that has been placed is spread over zones.
    pub spread_in_motion: Option<&'a String>,
    /// The key of a spread that any new node would upset, so that none is bought.
    pub spread_against_growth: Option<&'a String>,
    pub filling: Filling,
    /// Of the pods that are placed, only those that [`Filling::AsScheduler`] has placed are in it.
    pub residents: Residents<'a>,
    /// Adds noise to the scores, so that another try finds another packing.
    pub jitter: Option<fastrand::Rng>,
    pub slots: TiVec<SlotId, Slot<'a>>,
    pub vacancies: Vacancies,
    /// Workloads with volumes and spread over zones that have nodes coming where they need them.
    pub harmed_by_new_zone: BTreeSet<&'a str>,
    /// How many more groups may be named in reasons, before each reason names only the nearest.
    pub reasons_left: usize,
}

/// Which of the nodes that could take a pod gets it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Filling {
    FirstFit,
    /// By the scheduler's scores for free room.
    Emptiest,
    /// By those, and by its spreading of each workload.
    AsScheduler,
}

/// The terms of one try at placing pods that belong together.
#[derive(Clone, Default)]
pub(super) struct Confinement<'a> {
    /// Only on nodes that are sure to be in it.
    pub zone: Option<&'a str>,
    /// Until its first pod is placed: the room that the node must have, for the others to follow.
    pub room: Option<Resources>,
    /// Pools that are best avoided, and those of the other market, count with the rest and do not wait their turn.
    pub is_last_resort: bool,
}

impl Confinement<'_> {
    pub(super) fn is_room(&self, free: &Resources) -> bool {
        self.room.as_ref().is_none_or(|room| room.fits_in(free))
    }
}

impl<'a> PackingState<'a> {
    pub(super) fn add_slot(
        &mut self,
        host: HostId,
        free: &Resources,
        placement: Placement<'a>,
        market: Market,
    ) -> SlotId {
        let may_not_join = placement.option().is_some_and(|id| self.options[id].may_not_join);
        let fresh_in = placement.option().map(|id| self.options[id].group.id);
        let zone = placement.option().and_then(|id| self.options[id].promised_zone());
        let slot = Slot { host, placement, zone, market: Some(market), since: self.view.now, may_not_join, fresh_in };
        let slot = self.slots.push_and_get_key(slot);
        self.vacancies.set(slot, Some(free));
        slot
    }

    /// The option's order with one more pod in a bin that has `free` left, if the limits allow it.
    pub(super) fn resized(
        &self,
        id: OptionId,
        pod: &PodSpec,
        free: &Resources,
        opens_bin: bool,
    ) -> Result<PendingOrder, Obstacle> {
        let mut load = self.options[id].profile.room().clone();
        load -= free;
        load += &pod.requests;
        let grown = self.orders[id].with_pod(&self.options[id], pod, &load, opens_bin);
        self.check_growth(id, &grown).map(|()| grown)
    }

    /// Keeps the [`Self::resized`] order. Returns whether there was one.
    pub(super) fn grow(&mut self, id: OptionId, pod: &PodSpec, free: &Resources, opens_bin: bool) -> bool {
        self.resized(id, pod, free, opens_bin).map(|grown| self.replace(id, grown)).is_ok()
    }

    /// Adds a bin with no pod in it yet, if the limits allow it.
    pub(super) fn add_empty_bin(&mut self, id: OptionId) -> Option<()> {
        let grown = self.orders[id].with_empty_bin(&self.options[id]);
        self.check_growth(id, &grown).ok().map(|()| self.replace(id, grown))
    }

    /// Whether the option's next node is paid for already. One that AZRebalance would move out of its reservation is not.
    pub(super) fn is_prepaid(&self, id: OptionId) -> bool {
        let option = &self.options[id];
        !option.is_ordered
            && self.prepaid.has_room(&option.prepaid)
            && (option.group.needs_reservation || !self.would_unbalance(id))
    }

    /// How many more of the option's bins `max-nodes` allows. Where sizes are mixed, each may come as several nodes.
    pub(super) fn bins_left(&self, id: OptionId) -> Option<u32> {
        let (limit, now) = (self.view.settings.max_nodes?, self.footprint.as_ref()?.nodes);
        let grown = self.footprint_with(id, &self.orders[id].with_empty_bin(&self.options[id]))?;
        Some(limit.saturating_sub(now) / grown.nodes.saturating_sub(now).max(1))
    }

    /// Whether the option's next node comes out of its group's warm pool.
    pub(super) fn is_warm(&self, id: OptionId) -> bool {
        let LaunchOption { group, group_size, limit, is_ordered, .. } = self.options[id];
        let planned = || group.max.max(group_size) - self.remaining[limit] - group.live();
        !is_ordered && group.warm_instances > 0 && planned().0 < group.warm_instances
    }

    /// Whether AWS would launch the option's next node, and on the option's market.
    pub(super) fn check_launch(&self, id: OptionId) -> Result<(), Obstacle> {
        let LaunchOption { group, market, group_size, on_demand_shortfall, limit, .. } = self.options[id];
        let planned_size = group.max.max(group_size) - self.remaining[limit];
        let makes_up_share = planned_size < group_size + on_demand_shortfall;
        let next_market = if makes_up_share { Market::OnDemand } else { group.distribution.next_market(planned_size) };
        // Where AWS has a choice of pools, it looks for the one that is reserved.
        let is_reserved = || self.is_prepaid(id) || self.options[id].prepaid.is_empty() && self.has_prepaid_in(id);
        match market {
            _ if next_market != market => Err(Obstacle::OtherMarket { market }),
            Market::OnDemand if group.needs_reservation && !is_reserved() => Err(Obstacle::ReservationFull),
            _ => Ok(()),
        }
    }

    fn has_prepaid_in(&self, id: OptionId) -> bool {
        let option = &self.options[id];
        let reached = option.group.prepaid.iter().filter(|it| option.offerings.iter().any(|of| it.covers(&of.pool())));
        reached.map(|it| it.free.0 as usize).sum::<usize>() > self.orders[id].bins
    }

    /// Whether AZRebalance would answer one more new node from this option by ending another in its zone.
    /// Planned and booting nodes will be protected only if they are for pods that need the zone.
    pub(super) fn would_displace_member(&self, id: OptionId, needs_zone: bool) -> bool {
        let option = &self.options[id];
        let has_newcomer = option.has_unprotected_member || self.orders[id].bins > 0;
        let has_victim = option.has_unprotected_node || (has_newcomer && !needs_zone);
        has_victim && self.would_unbalance(id)
    }

    fn would_unbalance(&self, id: OptionId) -> bool {
        let option = &self.options[id];
        if option.is_ordered || option.zone.is_none() || !option.group.rebalances_zones {
            return false;
        }
        let size = |id: OptionId| self.options[id].zone_size + self.orders[id].units;
        let is_sibling = |it: &LaunchOption| it.limit == option.limit && it.market == option.market;
        let open = self.options.iter_enumerated().filter(|(_, it)| is_sibling(it) && it.closed.is_none());
        let least = open.filter(|(_, it)| it.zone.is_some()).map(|(id, _)| size(id)).min();
        least.is_some_and(|least| size(id) > least + option.overshoot())
    }

    fn check_growth(&self, id: OptionId, grown: &PendingOrder) -> Result<(), Obstacle> {
        let option = &self.options[id];
        if grown.units + self.overshoot_of_siblings(id) > self.orders[id].units + self.remaining[option.limit] {
            return Err(Obstacle::AtMaximum { max: option.group.subdivision.rounded_down(option.group.max) });
        }
        self.footprint_with(id, grown)
            .zip(self.footprint.as_ref())
            .map_or(Ok(()), |(after, before)| after.check_growth(before, self.view.settings))
    }

    /// AWS covers each order's last unit with a whole instance, which can use up the room of the group's next order.
    fn overshoot_of_siblings(&self, id: OptionId) -> Units {
        let option = &self.options[id];
        if option.is_ordered || option.overshoot().is_zero() {
            return Units::ZERO;
        }
        let siblings = self.options.iter_enumerated().filter(|(other, it)| *other != id && it.limit == option.limit);
        siblings.filter(|(other, _)| self.orders[*other].bins > 0).map(|(_, it)| it.overshoot()).sum()
    }

    fn replace(&mut self, id: OptionId, mut grown: PendingOrder) {
        let is_new = grown.bins > self.orders[id].bins && !self.options[id].is_ordered;
        grown.prepaid_bins += usize::from(is_new && self.prepaid.take(&self.options[id].prepaid));
        self.footprint = self.footprint_with(id, &grown);
        let remaining = &mut self.remaining[self.options[id].limit];
        *remaining = *remaining + self.orders[id].units - grown.units;
        self.orders[id] = grown;
    }

    /// What is ordered already is in the footprint from the start.
    fn footprint_with(&self, id: OptionId, grown: &PendingOrder) -> Option<Footprint> {
        let (option, now, settings) = (&self.options[id], self.footprint.clone()?, self.view.settings);
        // Types that are alike in size can differ in their GPUs.
        let of = |order: &PendingOrder| match settings.max_gpus[..] {
            [] => Footprint::of_order(option.sizes.iter().map(|it| it.0), order.units, settings),
            _ => Footprint::of_order(option.offerings.iter().copied(), order.units, settings),
        };
        Some(if option.is_ordered { now } else { now - of(&self.orders[id]) + of(grown) })
    }
}
