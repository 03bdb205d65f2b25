use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use spotfall_model::stored::Replacement;
use spotfall_model::{Pod, PodSpec, Price, Resources, Units, Unplaced};
use spotfall_simulator::{HostId, Profile, Simulation};
use typed_index_collections::ti_vec;

use super::assignment::{Assignment, Placement, unplaced};
use super::choice::{Waiting, choose};
use super::explain;
use super::limits::Footprint;
use super::options::{LaunchOption, LaunchOptions};
use super::order::PendingOrder;
use super::placer::DemandPlacer;
use super::prepaid::PrepaidLeft;
use super::siblings::Residents;
use super::state::{Confinement, Filling, PackingState};
use super::supply::{self, Supply};
use super::timer::Timer;
use super::vacancies::Vacancies;
use crate::demand::{Demand, Destination, are_of_unlike_sizes};
use crate::ids::{NodeId, OptionId, SlotId};
use crate::view::ClusterView;

/// First-fit packing over a simulation of the cluster. Clone it to try something out.
#[derive(Clone)]
pub(crate) struct Packer<'a> {
    simulation: Simulation<'a>,
    state: PackingState<'a>,
    /// See [`Supply::draining`].
    draining: BTreeMap<&'a str, HostId>,
    slots_of_nodes: Rc<BTreeMap<NodeId, SlotId>>,
}

impl<'a> Packer<'a> {
    pub(super) fn new(view: &'a ClusterView<'a>, options: &'a LaunchOptions<'a>, timer: &'a Timer<'a>) -> Self {
        let Supply { simulation, slots, draining } = supply::simulate(view);
        let mut vacancies = Vacancies::default();
        slots.iter_enumerated().for_each(|(id, slot)| vacancies.set(id, Some(simulation.free(slot.host))));
        let of_nodes = slots.iter_enumerated().filter_map(|(id, slot)| Some((slot.placement.node()?, id))).collect();
        let state = PackingState {
            view,
            timer,
            options: &options.all,
            orders: ti_vec![PendingOrder::default(); options.all.len()],
            remaining: options.limits.clone(),
            prepaid: PrepaidLeft::new(view),
            footprint: Footprint::is_limited(view.settings).then(|| Footprint::of_cluster(view)),
            confinement: Confinement::default(),
            off_limits: Rc::default(),
            taken_by_pods: Rc::default(),
            exposed: view.exposed_to_rebalance().into(),
            spread_in_motion: None,
            spread_against_growth: None,
            filling: Filling::FirstFit,
            residents: Residents::default(),
            jitter: None,
            slots,
            vacancies,
            harmed_by_new_zone: BTreeSet::new(),
            reasons_left: explain::allowance(view),
        };
        Self { simulation, state, draining, slots_of_nodes: Rc::new(of_nodes) }
    }

    /// The assignments come in the order in which they were made, and those to nowhere last.
    pub(super) fn pack<'d>(&mut self, demands: &'d [Demand<'a>]) -> Vec<Assignment<'d, 'a>> {
        self.pack_before_others(demands, |_| false)
    }

    pub(super) fn pack_in<'d>(&mut self, place: Confinement<'a>, demands: &'d [Demand<'a>]) -> Vec<Assignment<'d, 'a>> {
        self.state.confinement = place;
        let assignments = self.pack(demands);
        self.state.confinement = Confinement::default();
        assignments
    }

    /// Those that have a node, or can get one.
    pub(super) fn zones(&self) -> BTreeSet<&'a str> {
        let of_slots = self.state.slots.iter().filter_map(|slot| slot.zone);
        of_slots.chain(self.state.options.iter().filter_map(|option| option.zone)).collect()
    }

    pub(super) fn zone_of(&self, placement: &Placement<'a>) -> Option<&'a str> {
        self.state.slots.iter().find(|slot| slot.placement == *placement)?.zone
    }

    pub(super) fn pack_before_others<'d>(
        &mut self,
        demands: &'d [Demand<'a>],
        goes_first: impl Fn(&Demand) -> bool,
    ) -> Vec<Assignment<'d, 'a>> {
        let mut placed = Vec::new();
        let mut waiting: Vec<_> = demands.iter().map(|demand| 0..demand.count).enumerate().collect();
        waiting.sort_by_key(|(position, _)| !goes_first(&demands[*position]));
        // Placing one pod can make room for another, by affinity or by evening out the zones.
        loop {
            let (placed_before, mut unplaced) = (placed.len(), Vec::new());
            self.state.reasons_left = explain::allowance(self.state.view);
            for (position, replicas) in waiting {
                for it in self.evict_and_place(&demands[position], replicas, &demands[position + 1..]) {
                    if it.placement.is_nowhere() { unplaced.push((position, it)) } else { placed.push(it) }
                }
            }
            if unplaced.is_empty() || placed.len() == placed_before {
                placed.extend(unplaced.into_iter().map(|(_, assignment)| assignment));
                return placed;
            }
            waiting = unplaced.into_iter().map(|(position, assignment)| (position, assignment.replicas)).collect();
        }
    }

    /// From here on, all that is ordered counts as there, and is filled by the scheduler's scores.
    pub(super) fn fill_by_scores(&mut self, filling: Filling) {
        self.state.filling = filling;
        for (id, option) in self.state.options.iter_enumerated() {
            while option.is_ordered && option.is_one_bin_an_instance() && self.add_empty_node(id).is_some() {}
        }
    }

    /// Pods that move to shrink the cluster are kept off these nodes from here on.
    pub(crate) fn keep_moves_off(&mut self, nodes: BTreeSet<NodeId>) {
        self.state.off_limits = nodes.into();
    }

    /// Nothing more is bought, for the sake of pods that are spread by this key.
    pub(super) fn stop_buying(&mut self, key: &'a String) {
        self.state.spread_against_growth = Some(key);
    }

    pub(super) fn keep_gangs_off(&mut self, nodes: BTreeSet<NodeId>) {
        self.state.taken_by_pods = nodes.into();
    }

    pub(super) fn free_on(&self, node: NodeId) -> &Resources {
        self.simulation.free(self.state.slots[self.slots_of_nodes[&node]].host)
    }

    pub(super) fn view(&self) -> &'a ClusterView<'a> {
        self.state.view
    }

    /// As if the instances that have no pod, and none of these planned on them, had been ended. With `only_unneeded`,
    /// only those whose clocks are running.
    pub(super) fn without_idle_instances(&self, placed: &[Assignment<'_, 'a>], only_unneeded: bool) -> Self {
        let (mut packer, view) = (self.clone(), self.state.view);
        packer.state.footprint = packer.state.footprint.map(|all| all - Footprint::of_ending(view));
        let used: BTreeSet<_> = placed.iter().filter_map(|it| it.placement.instance(view)).collect();
        for (id, slot) in self.state.slots.iter_enumerated() {
            let Some(idle) = slot.placement.instance(view).filter(|it| !used.contains(it)) else { continue };
            let owner = match view.node_on(idle) {
                Some(node) => node.owner.filter(|_| node.workload_pods().next().is_none()),
                None => view.without_node(idle).map(|it| it.owner),
            };
            let is_unneeded =
                || view.node_on(idle).is_some_and(|it| view.stored.unneeded_since.contains_key(it.name()));
            if let Some(owner) = owner.filter(|_| !only_unneeded || is_unneeded()) {
                packer.state.vacancies.set(id, None);
                packer.simulation.remove(slot.host);
                packer.state.footprint = packer.state.footprint.map(|all| all - Footprint::of_member(owner, view));
            }
        }
        packer
    }

    /// As if only the usable nodes were there.
    pub(super) fn without_arrivals(&self) -> Self {
        let mut packer = self.clone();
        for (id, slot) in self.state.slots.iter_enumerated().skip(self.slots_of_nodes.len()) {
            packer.state.vacancies.set(id, None);
            packer.simulation.remove(slot.host);
        }
        packer
    }

    /// These nodes take no more pods, and stay topology domains.
    pub(crate) fn draining(&self, nodes: &[NodeId]) -> Self {
        let mut start = self.clone();
        for &node in nodes {
            if let Some(host) = start.close(node) {
                start.draining.insert(self.state.view.nodes[node].name(), host);
            }
        }
        start
    }

    /// The nodes that are being drained have gone, and are no topology domains any more.
    pub(super) fn end_drains(&mut self) {
        std::mem::take(&mut self.draining).into_values().for_each(|host| self.simulation.remove(host));
    }

    /// By the scheduler's scores, for these demands alone.
    pub(super) fn pack_as_scheduler<'d>(&mut self, demands: &'d [Demand<'a>]) -> Vec<Assignment<'d, 'a>> {
        let before = self.state.filling;
        self.fill_by_scores(Filling::AsScheduler);
        let assignments = self.pack(demands);
        self.state.filling = before;
        assignments
    }

    /// The options through which one node can be ordered now for a voluntary move, each with the most that it costs.
    pub(crate) fn replacement_options(&self) -> impl Iterator<Item = (OptionId, &'a LaunchOption<'a>, Price)> {
        let open = self.state.options.iter_enumerated().filter(|(id, _)| self.is_open_to_replacement(*id));
        open.map(|(id, option)| (id, option, if self.state.is_prepaid(id) { Price(0) } else { option.worst_price() }))
    }

    fn is_open_to_replacement(&self, id: OptionId) -> bool {
        let option = self.option(id);
        !(option.is_ordered || option.is_speculative || option.group.is_upgrading || self.state.view.settings.paused)
            && option.closed.is_none()
            && option.discouraged.is_none()
            && self.state.check_launch(id).is_ok()
    }

    pub(super) fn option_for(&self, wanted: &Replacement) -> Option<OptionId> {
        self.state.options.position(|it| {
            !it.is_ordered
                && (&it.group.name, it.market, it.zone) == (&wanted.group, wanted.market, wanted.zone.as_deref())
        })
    }

    pub(super) fn add_replacement(&mut self, id: OptionId) -> Option<()> {
        self.is_open_to_replacement(id).then(|| self.add_empty_node(id))?
    }

    /// The nodes that take pods, with the room that each has left.
    pub(crate) fn usable_nodes(&self) -> impl Iterator<Item = (NodeId, &Profile<'a>, &Resources)> {
        let open = self.slots_of_nodes.iter().filter(|(_, slot)| self.state.vacancies.is_open(**slot));
        open.map(|(node, slot)| {
            let host = self.state.slots[*slot].host;
            (*node, self.simulation.profile(host), self.simulation.free(host))
        })
    }

    /// Each with the room that it has left.
    pub(crate) fn planned_nodes(&self) -> impl Iterator<Item = (&'a LaunchOption<'a>, &Resources)> {
        let not_usable = self.state.slots.iter().skip(self.slots_of_nodes.len());
        not_usable.filter_map(|slot| Some((self.option_of(&slot.placement)?, self.simulation.free(slot.host))))
    }

    pub(super) fn with_jitter(&self, seed: usize) -> Self {
        let mut packer = self.clone();
        packer.state.jitter = Some(fastrand::Rng::with_seed(seed as u64));
        packer
    }

    /// Those that are booting or joining.
    pub(super) fn arrivals(&self) -> usize {
        self.state.slots.iter().filter(|slot| matches!(slot.placement, Placement::Arriving(_))).count()
    }

    /// The instances that are on their way are filled in another order.
    pub(super) fn with_arrivals_shuffled(&self, seed: usize) -> Self {
        let mut packer = self.clone();
        let PackingState { slots, vacancies, .. } = &mut packer.state;
        let usable = self.slots_of_nodes.len();
        fastrand::Rng::with_seed(seed as u64).shuffle(&mut slots.raw[usable..]);
        for (id, slot) in slots.iter_enumerated().skip(usable) {
            vacancies.set(id, Some(self.simulation.free(slot.host)));
        }
        packer
    }

    /// Whether some node is planned, ordered or booting, be it for no pod at all.
    pub(crate) fn expects_nodes(&self) -> bool {
        self.node_count() > self.slots_of_nodes.len() || self.state.options.iter().any(|option| option.is_ordered)
    }

    pub(super) fn node_count(&self) -> usize {
        self.state.slots.len()
    }

    /// The options through which a new node could be ordered for this demand now.
    pub(super) fn viable_for(&mut self, demand: &Demand<'a>) -> Vec<OptionId> {
        let filters = self.simulation.placer(demand.template);
        filters.map(|filters| DemandPlacer::new(&mut self.state, filters, demand).viable_new()).unwrap_or_default()
    }

    /// Plans an empty node through whichever of these options is best for the demand.
    pub(super) fn reserve(&mut self, among: &[OptionId], demand: &Demand<'a>) -> Option<()> {
        let viable: Vec<_> = self.viable_for(demand).into_iter().filter(|id| among.contains(id)).collect();
        self.add_empty_node(choose(&viable, &self.state, Waiting { demand, remaining: 1, later: &[] })?)
    }

    fn add_empty_node(&mut self, id: OptionId) -> Option<()> {
        let (option, placement) = (self.option(id), Placement::Planned { option: id, bin: self.state.orders[id].bins });
        self.state.add_empty_bin(id)?;
        let host = self.simulation.add_planned(Rc::clone(&option.profile));
        self.state.add_slot(host, option.profile.room(), placement, option.market);
        Some(())
    }

    /// Each option, with the number of nodes that are planned through it.
    pub(super) fn options(&self) -> impl Iterator<Item = (OptionId, &'a LaunchOption<'a>, usize)> {
        self.state.options.iter_enumerated().map(|(id, option)| (id, option, self.state.orders[id].bins))
    }

    /// Takes a usable node, and its pods, out of the simulation.
    pub(crate) fn remove_node(&mut self, node: NodeId) {
        self.close(node).into_iter().for_each(|host| self.simulation.remove(host));
    }

    /// No more pods are placed on the node.
    fn close(&mut self, node: NodeId) -> Option<HostId> {
        let slot = *self.slots_of_nodes.get(&node)?;
        self.state.vacancies.set(slot, None);
        Some(self.state.slots[slot].host)
    }

    pub(crate) fn is_followed(&self, pod: &Arc<PodSpec>) -> bool {
        self.simulation.is_followed(pod)
    }

    pub(super) fn is_consolidated(&self, option: OptionId) -> bool {
        self.option(option).group.may_consolidate(self.state.view.settings)
    }

    pub(crate) fn must_stop(&self) -> bool {
        self.state.timer.must_stop()
    }

    /// Places the pods of these nodes elsewhere, and returns what the cluster then is. The nodes take
    /// no more pods but stay topology domains, as tainted ones do.
    ///
    /// New nodes are all usable before the first eviction, and each is a domain too. So where pods
    /// have topology rules, the drain is rehearsed again with them, until it needs no more.
    pub(crate) fn rehearse_drain<'d>(
        &self,
        nodes: &[NodeId],
        demands: &'d [Demand<'a>],
        buys: &[OptionId],
    ) -> Option<(Self, Vec<Assignment<'d, 'a>>)> {
        const MOST_REHEARSALS: usize = 4;
        let mut start = self.draining(nodes);
        if demands.iter().all(|it| it.source.destination() == Destination::UsableNodes) {
            let assignments = start.pack(demands);
            return Some((start, assignments));
        }
        if demands.iter().any(|it| it.source.destination() == Destination::Supply) {
            buys.iter().try_for_each(|option| start.add_replacement(*option))?;
            let planned = start.node_count();
            let assignments = start.pack_as_scheduler(demands);
            // A pending pod that the move lets in would have a node bought for it.
            return (start.node_count() == planned).then_some((start, assignments));
        }
        let (may_add_domain, existing) =
            (demands.iter().any(|it| it.template.has_topology_rules()), start.node_count());
        for _ in 0..MOST_REHEARSALS {
            let mut end = start.clone();
            let assignments = end.pack(demands);
            if !may_add_domain || end.node_count() == start.node_count() {
                // Such a move would be undone, its nodes removed, and the same move begun again.
                let is_risky = end.node_count() > existing
                    && are_of_unlike_sizes(demands)
                    && start.loses_to_scoring(&end, &assignments, demands);
                return (!is_risky).then_some((end, assignments));
            }
            start.add_empty_nodes_of(&end)?;
        }
        None
    }

    /// If `earlier` buys too: an option for each node that is bought here through one that it does not use.
    pub(super) fn other_kinds_than(&self, earlier: &Self) -> Vec<OptionId> {
        let is_other = |id: OptionId, it: &LaunchOption| {
            earlier.state.orders[id].bins == 0 && !it.is_ordered && it.is_one_bin_an_instance()
        };
        let others = self.options().filter(|(id, option, bins)| *bins > 0 && is_other(*id, option) && earlier.buys());
        others.flat_map(|(id, _, bins)| std::iter::repeat_n(id, bins)).collect()
    }

    pub(super) fn with_empty_nodes(mut self, options: &[OptionId]) -> Option<Self> {
        options.iter().try_for_each(|id| self.add_empty_node(*id)).map(|()| self)
    }

    pub(super) fn add_empty_nodes_of(&mut self, other: &Self) -> Option<()> {
        for (id, _, bins) in other.options() {
            (self.state.orders[id].bins..bins).try_for_each(|_| self.add_empty_node(id))?;
        }
        Some(())
    }

    /// Whether the nodes of `tight` hold fewer pods when the scheduler fills them. It spreads small pods over them
    /// all, which can leave none with room for a large one.
    pub(super) fn loses_to_scoring(mut self, tight: &Self, assignments: &[Assignment], demands: &[Demand<'a>]) -> bool {
        if self.add_empty_nodes_of(tight).is_none() {
            return false;
        }
        self.state.filling = Filling::AsScheduler;
        unplaced(&self.pack(demands)) > unplaced(assignments) || self.node_count() > tight.node_count()
    }

    pub(crate) fn option(&self, id: OptionId) -> &'a LaunchOption<'a> {
        &self.state.options[id]
    }

    /// The option that a placement's node is planned through, if it is not an instance yet.
    pub(crate) fn option_of(&self, placement: &Placement) -> Option<&'a LaunchOption<'a>> {
        placement.option().map(|id| self.option(id))
    }

    /// Whether this round's order brings that bin whichever offerings AWS picks.
    pub(crate) fn is_sure(&self, id: OptionId, bin: usize) -> bool {
        bin < self.state.orders[id].sure_bins
    }

    /// Each option that has nodes planned through it, with the units that they take.
    pub(crate) fn orders(&self) -> impl Iterator<Item = (&'a LaunchOption<'a>, Units)> {
        self.options().filter(|(.., bins)| *bins > 0).map(|(id, option, _)| (option, self.state.orders[id].units))
    }

    /// The hourly price of all planned nodes.
    pub(crate) fn bill(&self) -> Price {
        let unpaid = |id: OptionId, bins: usize| (bins - self.state.orders[id].prepaid_bins) as u64;
        Price(self.options().map(|(id, option, bins)| option.price.0 * unpaid(id, bins)).sum())
    }

    /// Whether some planned node is not ordered yet.
    pub(super) fn buys(&self) -> bool {
        self.orders().any(|(option, _)| !option.is_ordered)
    }

    /// Where a pod's place depends on other pods, those that have yet to be evicted still count where they are.
    fn evict_and_place<'d>(
        &mut self,
        demand: &'d Demand<'a>,
        replicas: Range<usize>,
        later: &'d [Demand<'a>],
    ) -> Vec<Assignment<'d, 'a>> {
        let hosted = |draining: &BTreeMap<&str, HostId>, replica: usize| -> Option<(usize, HostId, &'a Pod)> {
            let pod = *demand.pods.get(replica)?;
            Some((replica, *draining.get(pod.node.as_deref()?)?, pod))
        };
        if replicas.clone().all(|replica| hosted(&self.draining, replica).is_none()) {
            return self.place(demand, replicas, later);
        }
        let at_once = if demand.template.has_topology_rules() { 1 } else { replicas.len() };
        let mut assignments = Vec::new();
        for together in replicas.step_by(at_once).map(|first| first..first + at_once) {
            let evicted: Vec<_> = (together.clone().filter_map(|replica| hosted(&self.draining, replica)))
                .filter(|(_, host, pod)| self.simulation.evict(*host, pod))
                .collect();
            for assignment in self.place(demand, together, later) {
                let stays =
                    |replica: &usize| assignment.placement.is_nowhere() && assignment.replicas.contains(replica);
                for (_, host, pod) in evicted.iter().filter(|(replica, ..)| stays(replica)) {
                    self.simulation.restore(*host, pod);
                }
                assignments.push(assignment);
            }
        }
        assignments
    }

    fn place<'d>(
        &mut self,
        demand: &'d Demand<'a>,
        replicas: Range<usize>,
        later: &'d [Demand<'a>],
    ) -> Vec<Assignment<'d, 'a>> {
        let (pod, schedulers) = (demand.template, &self.state.view.settings.schedulers);
        let reason = if self.must_stop() {
            Unplaced::OutOfTime
        } else if let Some(feature) = self.state.view.cluster.unmodelled(pod) {
            Unplaced::NotModelled { feature }
        } else if let Some(scheduler) = pod.scheduler.as_ref().filter(|name| !schedulers.contains(name)) {
            Unplaced::OtherScheduler { scheduler: scheduler.clone() }
        } else {
            match self.simulation.placer(pod) {
                Ok(filters) => return DemandPlacer::new(&mut self.state, filters, demand).place_all(replicas, later),
                Err(failure) => Unplaced::Blocked(failure),
            }
        };
        vec![Assignment::nowhere(demand, replicas, reason)]
    }
}
