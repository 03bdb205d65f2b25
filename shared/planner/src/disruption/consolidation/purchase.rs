//! Which new nodes may take the place of others.

use std::collections::BTreeMap;

use spotfall_model::{Market, Patience, Pool, Price};
use typed_index_collections::TiSlice;

use crate::demand::is_tied;
use crate::disruption::RemainingGroup;
use crate::ids::{GroupId, OptionId};
use crate::provision::{Amounts, LaunchOption, Packer, amounts};
use crate::view::{ClusterView, Membership, NodeView};

/// What one group launches on one market. The zone is chosen later.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Size {
    /// The cheapest of its options.
    pub(super) option: OptionId,
    /// Of the dearest instance that AWS may pick.
    pub(super) price: Price,
    pub(super) room: Amounts,
}

/// So many new nodes of one size.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::disruption) struct Purchase {
    pub(super) size: Size,
    pub(super) count: usize,
}

/// Cheapest first. Two nodes at once save a second move, whose pods the first would have scattered.
pub(super) fn purchases(packer: &Packer) -> Vec<Purchase> {
    let mut by_group = BTreeMap::new();
    for (id, option, price) in packer.replacement_options() {
        let size = Size { option: id, price, room: amounts(option.room()) };
        let known: &mut Size = by_group.entry((option.group.id, option.market, size.is_prepaid())).or_insert(size);
        if price < known.price {
            *known = size;
        }
    }
    let all = by_group.into_values().flat_map(|size| [1, 2].map(|count| Purchase { size, count }));
    let mut all: Vec<_> = all.filter(|it| it.count == 1 || !it.size.is_prepaid()).collect();
    all.sort_by_key(|it| (it.price(), it.count, packer.option(it.size.option).worst_price()));
    all
}

impl Size {
    fn is_prepaid(&self) -> bool {
        self.price == Price(0)
    }
}

impl Purchase {
    pub(super) fn price(self) -> Price {
        Price(self.size.price.0 * self.count as u64)
    }

    /// A move keeps to its nodes' market and priority, unless it is to capacity that is paid for. To cross from
    /// on-demand to spot is the return to spot, which has its own rules, and so comes first.
    pub(super) fn may_replace(&self, nodes: &[&NodeView], packer: &Packer, view: &ClusterView) -> bool {
        // Pods that are tied down would have both in one zone, which AZRebalance undoes.
        if self.count > 1 && (nodes.len() <= self.count || nodes.iter().any(|node| has_tied_pod(node))) {
            return false;
        }
        let option = packer.option(self.size.option);
        let pods = || nodes.iter().flat_map(|node| node.running_pods());
        if self.size.is_prepaid() {
            return pods().all(|pod| pod.spec.purchase.patience != Patience::Endless)
                && pods().any(|pod| option.is_meant_for(&pod.spec));
        }
        nodes.iter().all(|node| {
            node.owner.is_some_and(|Membership { group, member }| {
                let awaits_return = member.pool.market == Market::OnDemand
                    && view.may_return_to_spot(node)
                    && !view.has_passed(node.node.created, view.settings.on_demand_stay);
                member.pool.market == option.market && group.priority <= option.group.priority && !awaits_return
            })
        })
    }
}

/// One for each new node: the zone that the pods are tied to, or else the one that the group has least in.
pub(in crate::disruption) fn options_for(
    Purchase { size, count }: Purchase,
    ceiling: Price,
    nodes: &[&NodeView],
    packer: &Packer,
    groups: &TiSlice<GroupId, RemainingGroup>,
    spot_pools: &SpotPools,
) -> Option<Vec<OptionId>> {
    let tied = nodes.iter().find(|node| has_tied_pod(node)).and_then(|node| node.owner);
    let like = packer.option(size.option);
    // Spot's price differs a little by zone, which is not worth having every node in one.
    let is_alike = |option: &LaunchOption, price: Price| {
        (option.group.id, option.market) == (like.group.id, like.market)
            && price.0 * 100 <= size.price.0 * 107
            && price.0 * (count as u64) < ceiling.0
    };
    let mut remaining = groups[like.group.id].clone();
    let leaving = nodes.iter().filter_map(|node| node.owner).filter(|it| it.group.id == like.group.id);
    leaving.for_each(|it| remaining.remove(it.member));
    let (mut zones, mut chosen) = (remaining.zone_sizes().clone(), Vec::new());
    while chosen.len() < count {
        let left_in_zone = |option: &LaunchOption| option.zone.and_then(|zone| zones.get(zone));
        let is_in_right_zone = |option: &LaunchOption| match (option.zone, tied) {
            (None, _) => true,
            (Some(zone), Some(it)) => zone == it.member.pool.zone,
            // AZRebalance would move the pods back out of any other, and the same saving would be found again.
            (Some(_), None) => !option.group.rebalances_zones || left_in_zone(option) == zones.values().min(),
        };
        let suits = |option: &LaunchOption| {
            let new: Vec<_> = chosen.iter().map(|id| packer.option(*id)).chain([option]).collect();
            is_in_right_zone(option) && spot_pools.stay_diverse(nodes, &new)
        };
        let options = packer.replacement_options().filter(|(_, it, price)| is_alike(it, *price) && suits(it));
        let (id, option, _) = options.min_by_key(|(_, option, price)| (left_in_zone(option), *price))?;
        option.zone.and_then(|zone| zones.get_mut(zone)).into_iter().for_each(|size| *size += option.least_weight());
        chosen.push(id);
    }
    Some(chosen)
}

fn has_tied_pod(node: &NodeView) -> bool {
    node.running_pods().any(|pod| is_tied(&pod.spec))
}

/// The vCPUs in each spot pool. AWS takes a pool back all at once.
pub(in crate::disruption) struct SpotPools(BTreeMap<Pool, u32>);

impl SpotPools {
    pub(in crate::disruption) fn new(view: &ClusterView) -> Self {
        let mut pools = BTreeMap::new();
        let staying = view.nodes.iter().filter(|node| node.removal().is_none()).filter_map(|node| node.owner);
        for Membership { member, .. } in staying.filter(|it| it.member.pool.market == Market::Spot) {
            *pools.entry(member.pool.clone()).or_default() += member.vcpus;
        }
        Self(pools)
    }

    /// No pool comes to hold over half of the cluster's spot, unless one did already and the share does not grow.
    fn stay_diverse(&self, nodes: &[&NodeView], new: &[&LaunchOption]) -> bool {
        let leaving = |pool: Option<&Pool>| -> u32 {
            let members = nodes.iter().filter_map(|node| node.owner).map(|it| it.member);
            members.filter(|it| pool.is_none_or(|pool| it.pool == *pool)).map(|it| it.vcpus).sum()
        };
        let (total, largest) = (self.0.values().sum::<u32>(), self.0.values().max().copied().unwrap_or(0));
        let most = (f64::from(largest) / f64::from(total.max(1))).max(0.5);
        let offerings = || new.iter().flat_map(|option| option.offerings());
        offerings().filter(|it| it.market == Market::Spot).all(|offering| {
            let pool = offering.pool();
            let gain = offering.vcpus * offerings().filter(|it| it.is_in(&pool)).count() as u32;
            let in_pool = self.0.get(&pool).copied().unwrap_or(0).saturating_sub(leaving(Some(&pool))) + gain;
            let growth = offering.vcpus * new.len() as u32;
            f64::from(in_pool) <= most * f64::from(total.saturating_sub(leaving(None)) + growth)
        })
    }

    pub(in crate::disruption) fn note_move(&mut self, nodes: &[&NodeView], new: &[&LaunchOption]) {
        for Membership { member, .. } in nodes.iter().filter_map(|node| node.owner) {
            self.0.entry(member.pool.clone()).and_modify(|vcpus| *vcpus = vcpus.saturating_sub(member.vcpus));
        }
        for offering in new.iter().filter_map(|it| it.offerings().first()).filter(|it| it.market == Market::Spot) {
            *self.0.entry(offering.pool()).or_default() += offering.vcpus;
        }
    }
}
