//! Room that is kept free. It is placed last, so it never takes what a pod could use.

use std::collections::BTreeSet;
use std::sync::Arc;

use spotfall_model::{Obstacle, PodSpec, Price, Resources, Unplaced, labels};

use super::assignment::{Assignment, replicas, unplaced};
use super::gangs;
use super::options::may_need_gpus;
use super::packer::Packer;
use super::state::Confinement;
use crate::demand::{Demand, Destination, GangDemand, shared_keys};
use crate::ids::NodeId;
use crate::view::ClusterView;

/// How well the headroom fits in one state of the cluster.
#[derive(Default)]
pub(crate) struct HeadroomFit<'a> {
    demands: Vec<&'a Demand<'a>>,
    /// The nodes that have some of it.
    pub holders: BTreeSet<NodeId>,
    /// Of the nodes that are planned for it alone.
    pub price: Price,
    new_nodes: usize,
    /// Replicas that have a usable node.
    ready: usize,
    unplaced: usize,
}

/// `placed` holds all other assignments, those of `gangs` among them.
pub(super) fn pack<'a>(
    packer: &mut Packer<'a>,
    demands: &'a [Demand<'a>],
    gangs: &'a [GangDemand<'a>],
    placed: &[Assignment<'a, 'a>],
) -> (Vec<Assignment<'a, 'a>>, HeadroomFit<'a>) {
    let limit =
        demands.first().and_then(|_| limit_eased(|| packer.without_idle_instances(placed, false), gangs, placed));
    // Nodes that the headroom does not need go first.
    let without_spare = || {
        let mut packer = packer.clone();
        let (spare, _) = fit(&mut packer, demands.iter().collect());
        packer.without_idle_instances(&[placed, &spare].concat(), true)
    };
    let limit = limit.filter(|_| limit_eased(without_spare, gangs, placed).is_none());
    let (mut kept, mut refused) = (Vec::new(), Vec::new());
    for demand in demands {
        match limit.filter(|setting| *setting != "max-gpus" || may_need_gpus(demand.template)) {
            Some(setting) => refused.push(Assignment::nowhere(demand, 0..demand.count, Unplaced::GivesWay { setting })),
            None => kept.push(demand),
        }
    }
    let (mut assignments, fit) = fit(packer, kept);
    assignments.append(&mut refused);
    (assignments, fit)
}

/// A limit that keeps pods waiting, and would not in the `smaller` cluster.
fn limit_eased<'a>(
    smaller: impl Fn() -> Packer<'a>,
    gangs: &'a [GangDemand<'a>],
    placed: &[Assignment<'a, 'a>],
) -> Option<&'static str> {
    let limit = |it: &Assignment| {
        it.placement.obstacles().iter().find_map(|it| match it.obstacle.0 {
            Obstacle::Limit { setting, .. } if setting != "max-launches-per-minute" => Some(setting),
            _ => None,
        })
    };
    let waiting = placed.iter().filter(|it| it.demand.source.destination() == Destination::Anywhere);
    let mut eased = None;
    waiting.filter_map(|it| Some((it.demand, limit(it)?))).find_map(|(demand, setting)| {
        // An attempt that places nothing leaves the packer as it was.
        let packer = eased.get_or_insert_with(&smaller);
        let assignments =
            match gangs.iter().find(|gang| gang.demands.as_ptr_range().contains(&std::ptr::from_ref(demand))) {
                Some(gang) => gangs::pack(packer, gang),
                None => packer.pack(std::slice::from_ref(demand)),
            };
        assignments.iter().any(|it| !it.placement.is_nowhere()).then_some(setting)
    })
}

fn fit<'a>(packer: &mut Packer<'a>, demands: Vec<&'a Demand<'a>>) -> (Vec<Assignment<'a, 'a>>, HeadroomFit<'a>) {
    // Spread would otherwise want an empty node for each replica, for as long as a drain lasts.
    packer.end_drains();
    let (nodes, bill, start) = (packer.node_count(), packer.bill(), (demands.len() > 1).then(|| packer.clone()));
    let entries = || demands.chunk_by(|one, next| one.follows(next.template) && next.follows(one.template));
    let mut assignments: Vec<_> = entries().flat_map(|it| pack_together(packer, it)).collect();
    // One entry may have taken the only room that another can use.
    if let Some(mut other) = start.as_ref().filter(|_| waiting(&assignments) > 0).cloned() {
        let reversed: Vec<_> = entries().rev().flat_map(|it| pack_together(&mut other, it)).collect();
        let needs_less = other.node_count() < packer.node_count() || waiting(&reversed) == 0;
        if unplaced(&reversed) == 0 && (unplaced(&assignments) > 0 || needs_less) {
            (*packer, assignments) = (other, reversed);
        }
    }
    // One entry's new node is an empty domain for another's spread. It would be removed for that, and bought again.
    let spread = demands.iter().flat_map(|it| &it.template.spread).next();
    if let Some((mut other, spread)) = start.zip(spread).filter(|_| unplaced(&assignments) > 0 && packer.bill() > bill)
    {
        other.stop_buying(&spread.topology_key);
        let without: Vec<_> = entries().flat_map(|it| pack_together(&mut other, it)).collect();
        if unplaced(&without) <= unplaced(&assignments) {
            (*packer, assignments) = (other, without);
        }
    }
    let on_nodes = || assignments.iter().filter_map(|it| Some((it.placement.node()?, it.replicas.len())));
    let fit = HeadroomFit {
        demands,
        holders: on_nodes().map(|(node, _)| node).collect(),
        price: Price(packer.bill().0.saturating_sub(bill.0)),
        new_nodes: packer.node_count() - nodes,
        ready: on_nodes().map(|(_, replicas)| replicas).sum(),
        unplaced: unplaced(&assignments),
    };
    (assignments, fit)
}

/// How many replicas have no usable node.
fn waiting(assignments: &[Assignment]) -> usize {
    replicas(assignments, |it| it.placement.node().is_none())
}

/// Replicas that must stay together need a place with room for all, and not the first with room for one.
fn pack_together<'a>(packer: &mut Packer<'a>, entries: &[&'a Demand<'a>]) -> Vec<Assignment<'a, 'a>> {
    let each = || entries.iter().map(|it| std::slice::from_ref(*it));
    let start = shared_keys(entries).next().map(|_| packer.clone());
    let mut best: Vec<_> = each().flat_map(|entry| packer.pack(entry)).collect();
    let Some(start) = start.filter(|_| waiting(&best) > 0) else { return best };
    let shares_node = shared_keys(entries).any(|key| key == labels::HOSTNAME);
    let zones = if shares_node { vec![None] } else { start.zones().into_iter().map(Some).collect() };
    for zone in zones {
        let mut other = start.clone();
        let mut room = shares_node.then(|| total_requests(entries));
        let confined = |entry| other.pack_in(Confinement { zone, room: room.take(), is_last_resort: false }, entry);
        let placed: Vec<_> = each().flat_map(confined).collect();
        if (unplaced(&placed), other.node_count(), waiting(&placed))
            < (unplaced(&best), packer.node_count(), waiting(&best))
        {
            (*packer, best) = (other, placed);
        }
    }
    best
}

fn total_requests(demands: &[&Demand]) -> Resources {
    let mut total = Resources::default();
    demands.iter().for_each(|it| total += &it.template.requests.times(it.count as i64));
    total
}

/// The nodes that pods which move to shrink the cluster must stay off.
pub(super) fn in_the_way_of<'a>(
    pods: &[Demand<'a>],
    demands: Vec<&'a Demand<'a>>,
    packer: &Packer<'a>,
) -> BTreeSet<NodeId> {
    if demands.is_empty() || !pods.iter().any(|it| it.source.shrinks()) {
        return BTreeSet::new();
    }
    HeadroomFit { demands, ..HeadroomFit::default() }.in_the_way_of(pods, packer).1
}

/// The cluster once these pods have moved, and the nodes that they have gone to. `None` if some have no place.
fn moved<'d, 'a>(
    moving: &[&'d Demand<'a>],
    packer: &Packer<'a>,
    off_limits: &BTreeSet<NodeId>,
    pack: impl Fn(&mut Packer<'a>, &'d [Demand<'a>]) -> Vec<Assignment<'d, 'a>>,
) -> Option<(Packer<'a>, BTreeSet<NodeId>)> {
    let mut packer = packer.clone();
    packer.keep_moves_off(off_limits.clone());
    let placed: Vec<_> = moving.iter().flat_map(|it| pack(&mut packer, std::slice::from_ref(*it))).collect();
    (unplaced(&placed) == 0).then(|| (packer, placed.iter().filter_map(|it| it.placement.node()).collect()))
}

/// The holders from which these pods would be moved again, to spot. Pods that come from such a node lose nothing there.
fn would_send_on(moving: &[&Demand], holders: &BTreeSet<NodeId>, view: &ClusterView) -> BTreeSet<NodeId> {
    let homes: BTreeSet<_> = moving.iter().flat_map(|it| &it.pods).flat_map(|pod| &pod.node).collect();
    let has_stake = view.nodes.iter().any(|node| homes.contains(node.name()) && !view.is_off_spot(node));
    holders.iter().copied().filter(|node| has_stake && view.is_off_spot(&view.nodes[*node])).collect()
}

impl<'a> HeadroomFit<'a> {
    pub(crate) fn is_wanted(&self) -> bool {
        !self.demands.is_empty()
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &'a Arc<PodSpec>> {
        self.demands.iter().map(|demand| demand.template)
    }

    /// In another state of the cluster.
    pub(crate) fn in_state(&self, packer: &Packer<'a>) -> Self {
        if self.is_wanted() { fit(&mut packer.clone(), self.demands.clone()).1 } else { Self::default() }
    }

    /// While some of it waits for a node: those that have room for it meanwhile. Its spread or affinity may rule them out
    /// only once that node is there.
    pub(crate) fn stopgaps(&self, packer: &Packer<'a>) -> BTreeSet<NodeId> {
        let may_differ = self.awaited().is_some() && self.templates().any(|it| it.has_topology_rules());
        if may_differ { self.in_state(&packer.without_arrivals()).holders } else { BTreeSet::new() }
    }

    /// As [`Self::in_state`], with the nodes that the moving pods must stay off. The scheduler prefers the emptiest nodes, so it would put
    /// the pods there. A node would be bought, and the same pods be moved again.
    pub(crate) fn in_the_way_of(&self, pods: &[Demand<'a>], packer: &Packer<'a>) -> (Self, BTreeSet<NodeId>) {
        let moving: Vec<_> = pods.iter().filter(|it| it.source.shrinks()).collect();
        let (fit, crowded) = self.with_crowded_holders(&moving, packer);
        let off_spot = would_send_on(&moving, &fit.holders, packer.view());
        let off_limits = &crowded | &off_spot;
        if crowded.is_empty() || moved(&moving, packer, &off_limits, Packer::pack).is_some() {
            return (fit, off_limits);
        }
        // The headroom may have taken the only room that the pods can use, though it could do with other.
        let pods_first = moved(&moving, packer, &off_spot, Packer::pack).map(|(packer, receivers)| {
            let (after, crowded) = self.with_crowded_holders(&moving, &packer);
            &(&crowded - &receivers) | &would_send_on(&moving, &after.holders, packer.view())
        });
        let keeps_it_whole = |off_limits: &BTreeSet<NodeId>| {
            moved(&moving, packer, off_limits, Packer::pack_as_scheduler)
                .is_some_and(|(packer, _)| self.in_state(&packer).loser(&fit).is_none())
        };
        let off_limits = pods_first.filter(keeps_it_whole).unwrap_or(off_limits);
        (fit, off_limits)
    }

    /// Those that could not take all of the moving pods as well.
    fn with_crowded_holders(&self, moving: &[&Demand], packer: &Packer<'a>) -> (Self, BTreeSet<NodeId>) {
        let (mut packer, needs) = (packer.clone(), total_requests(moving));
        let (_, fit) = fit(&mut packer, self.demands.clone());
        let crowded = fit.holders.iter().copied().filter(|node| !needs.fits_in(packer.free_on(*node))).collect();
        (fit, crowded)
    }

    /// A buffer's name, if the headroom fares worse than `before`.
    pub(crate) fn loser(&self, before: &Self) -> Option<&'a str> {
        self.name().filter(|_| {
            self.new_nodes > before.new_nodes || self.has_lost_for_good(before) || self.ready < before.ready
        })
    }

    /// Whether some that had room or could buy it no longer can.
    pub(crate) fn has_lost_for_good(&self, before: &Self) -> bool {
        self.unplaced > before.unplaced
    }

    /// The same, if some of it waits for a node that is on its way.
    pub(crate) fn awaited(&self) -> Option<&'a str> {
        self.name().filter(|_| self.ready + self.unplaced < self.demands.iter().map(|it| it.count).sum())
    }

    /// Of the buffer that is placed last, and so loses first.
    pub(crate) fn name(&self) -> Option<&'a str> {
        self.demands.last().map(|demand| demand.template.workload.as_str())
    }
}
