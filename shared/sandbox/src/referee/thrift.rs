//! An order is a good buy. What is paid for is used first, and a consolidation repays what it costs and
//! keeps spot in several pools.

use std::collections::BTreeMap;

use spotfall_model::{Market, Node, Patience, PodSpec, SignedDuration, Timestamp};

use super::ahead::Replicas;
use super::orders::is_tied;
use super::room::slots;
use super::{HINDSIGHT, Sight, ahead, is_doomed};
use crate::cloud::{GroupSpec, Instance};

/// The time for which the page on cost says that a move pays for both its old nodes and its new ones.
const OVERLAP: SignedDuration = SignedDuration::from_mins(3);

/// After an order, if no pod has wanted a node but for consolidation.
pub(super) fn judge_consolidation(group: usize, sight @ Sight { cluster, cloud, .. }: Sight) -> Option<String> {
    let (spec, leaving) = (&cloud.groups[group].spec, cluster.nodes.iter().filter(|it| it.marks.removal.is_some()));
    let old: Vec<_> = leaving.clone().filter_map(|node| sight.instance_of(node)).collect();
    let payback = leaving.map(|node| quiet_time(node, sight)).fold(cluster.settings.consolidation_payback, Ord::max);
    let (machines, market) = (cloud.machines_of(spec), spec.market);
    let prices = spec.zones.iter().flat_map(|zone| machines.iter().map(move |it| it.price_in(zone, market)));
    let may_be_free = prepaid_units(spec) > 0 || cloud.groups.iter().any(|group| group.spec.reservation.is_some());
    let (new_price, old_price) = (prices.min()?.0 as f64, old.iter().map(|it| it.price.0 as f64).sum());
    let repays = (old_price - new_price) * payback.as_secs_f64() >= new_price * OVERLAP.as_secs_f64();
    let problem = match old[..] {
        [] => return None,
        _ if new_price >= old_price && !may_be_free => "costs more than the nodes that leave",
        _ if !repays && !may_be_free => "would not repay its overlap",
        // Where more leave, some may be deleted by moves of their own, which the rule does not hold back.
        [only] if gathers_spot(only, sight) => "gathers spot in one pool",
        _ => return None,
    };
    Some(format!("a consolidation ordered from {}, which {problem}", spec.name))
}

/// How long the node has had no new pod, but for one that Spotfall may not have seen before it chose the node.
fn quiet_time(node: &Node, sight: Sight) -> SignedDuration {
    let chosen = node.marks.removal.map_or(sight.cloud.now, |removal| removal.since);
    let seen = sight.workload_pods(node).map(|pod| pod.created).filter(|at| *at + HINDSIGHT < chosen);
    sight.cloud.now.duration_since(seen.fold(node.created, Ord::max))
}

/// Whether the instance that has just been launched gives its pool over half of all spot, and more than any pool had.
fn gathers_spot(leaving: &Instance, Sight { cloud, weather, .. }: Sight) -> bool {
    let spot = || cloud.running().filter(|it| it.market == Market::Spot);
    let shares = |counts: &dyn Fn(&Instance) -> bool| {
        let (mut pools, total) = (BTreeMap::new(), spot().filter(|it| counts(it)).map(|it| it.machine.vcpus).sum());
        for it in spot().filter(|it| counts(it)) {
            *pools.entry((&it.machine.name, &it.zone)).or_default() += f64::from(it.machine.vcpus);
        }
        pools.values_mut().for_each(|vcpus: &mut f64| *vcpus /= f64::from(u32::max(total, 1)));
        pools
    };
    let is_new = |it: &Instance| it.launched == cloud.now;
    let is_settled = |it: &Instance| it.is_live() && it.ready_at.is_some_and(|at| at < cloud.now);
    let (most, after) =
        (shares(&|it| !is_new(it)).into_values().fold(0.5, f64::max), shares(&|it| it.id != leaving.id));
    weather.is_calm_since(cloud.now - HINDSIGHT)
        && spot().all(|it| is_new(it) || is_settled(it))
        && spot().any(|it| is_new(it) && after[&(&it.machine.name, &it.zone)] > most)
}

/// After an order. The `waiting` pods need so many `nodes` at the most.
pub(super) fn judge_purchase<'w>(
    group: usize,
    mut waiting: impl Iterator<Item = &'w Replicas> + Clone,
    nodes: u32,
    Sight { cluster, cloud, weather, .. }: Sight,
) -> Option<String> {
    let (ordered, settings) = (&cloud.groups[group].spec, &cluster.settings);
    let is_untroubled = weather.outages_since(Timestamp::MIN).next().is_none()
        && weather.incapacity.max(weather.hindrance).is_none_or(|at| at + HINDSIGHT < cloud.now)
        && cluster.nodes.iter().all(|node| node.marks.removal.is_none())
        && !cloud.instances.iter().any(is_doomed);
    let goes_anywhere = |pod: &PodSpec| !is_tied(pod) && pod.device_claims.is_empty();
    let may_be_on_demand = |(pod, _): &Replicas| goes_anywhere(pod) && pod.purchase.patience != Patience::Endless;
    let pods = waiting.clone();
    if ordered.market != Market::Spot || !is_untroubled || ahead::has_limit(settings) || !waiting.all(may_be_on_demand)
    {
        return None;
    }
    let (_, paid_for) = cloud.groups.iter().map(|it| &it.spec).enumerate().find(|(index, spec)| {
        let holds = |(pod, _): &Replicas| {
            let is_fit = |room| slots(&room, pod) > 0 && pod.requests.fits_in(&room);
            cloud
                .machines_of(spec)
                .iter()
                .all(|it| it.gpus == 0 && spec.weight(it) == 1 && is_fit(spec.allocatable(it)))
        };
        cloud.size(*index) + nodes.max(1) <= prepaid_units(spec).min(spec.max) && pods.clone().all(holds)
    })?;
    Some(format!("spot was ordered from {}, while {} had room that is paid for", ordered.name, paid_for.name))
}

/// What the group's tag declares.
pub(super) fn prepaid_units(spec: &GroupSpec) -> u32 {
    spec.tags.get("spotfall/prepaid").and_then(|units| units.parse().ok()).unwrap_or(0) * spec.weight_divisor
}
