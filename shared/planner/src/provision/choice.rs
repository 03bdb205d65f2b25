//! Which launch option the next node comes from: what is paid for, then highest priority, then spot, then lowest cost.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use spotfall_model::{ClusterState, PodSpec, Price, Resources, Units};

use super::options::LaunchOption;
use super::order::wants_own_node;
use super::state::PackingState;
use crate::demand::{Demand, Destination};
use crate::ids::OptionId;

/// How many later demands are considered as company for a pod on a new node.
const LOOKAHEAD: usize = 32;

/// What is still to be placed: the rest of one demand, then the demands after it.
#[derive(Clone, Copy)]
pub(super) struct Waiting<'d, 'a> {
    pub demand: &'d Demand<'a>,
    pub remaining: usize,
    pub later: &'d [Demand<'a>],
}

pub(super) fn choose(viable: &[OptionId], state: &PackingState, waiting: Waiting) -> Option<OptionId> {
    let options = state.options;
    // A group that has just missed the zone is likely to miss it again.
    let misses =
        |it: &LaunchOption| waiting.demand.stored.zone_attempts.get(&it.group.name).filter(|_| it.is_speculative);
    // Under `max-nodes`, cheap small nodes could use up the limit with pods still waiting.
    let left_over = |id: OptionId| {
        let (pod, nodes) = (waiting.demand.template, state.bins_left(id)?);
        let each = if wants_own_node(pod) { 1 } else { pod.requests.times_in(options[id].profile.room()) as usize };
        Some(waiting.remaining.saturating_sub(each.saturating_mul(nodes as usize)))
    };
    // As a last resort, a node that may be interrupted is better than one that may never join.
    let rank = |id: OptionId| {
        let left_over = left_over(id);
        let option = &options[id];
        let is_prepaid = state.is_prepaid(id) && option.is_meant_for(waiting.demand.template);
        // A gang that is left short does not start at all.
        let is_enough = !waiting.demand.is_in_gang || left_over.is_none_or(|pods| pods == 0);
        let preference = (is_prepaid, option.group.priority, Reverse(option.market), Reverse(misses(option)));
        (is_enough, !option.may_not_join, preference, Reverse(left_over))
    };
    let ranks: Vec<_> = viable.iter().map(|id| rank(*id)).collect();
    let top = ranks.iter().max()?;
    let peers: Vec<_> = viable.iter().zip(&ranks).filter(|(_, rank)| *rank == top).map(|(id, _)| *id).collect();
    if let [only] = peers[..] {
        return Some(only);
    }
    let worth = |id: OptionId| u128::from(worth_of_load(&options[id], waiting, state.view.cluster).0);
    // A warm instance is ready minutes sooner, which is worth as much as balance is: a fifth of the price.
    let value = |id: OptionId| {
        worth(id) * if state.is_warm(id) { 1_200_000 } else { 1_000_000 } / u128::from(options[id].price.0)
    };
    let best = &options[*peers.iter().min_by_key(|id| (Reverse(value(**id)), options[**id].price))?];

    // Among options that are alike but for their zone, grow the zone that has least.
    let equals: Vec<_> = peers.into_iter().filter(|id| are_equals(&options[*id], best)).collect();
    let mut sizes: BTreeMap<_, Units> = BTreeMap::new();
    for &id in &equals {
        *sizes.entry(options[id].zone).or_default() += options[id].zone_size + state.orders[id].units;
    }
    // A zone counts for spread from its first node on. Pods that were placed before that could have to follow.
    let can_wait = |option: &LaunchOption| waiting.demand.zonal_spread_key().is_some() && !option.opens_zone;
    equals
        .into_iter()
        .min_by_key(|id| (!state.is_warm(*id), sizes[&options[*id].zone], can_wait(&options[*id]), options[*id].price))
}

fn are_equals(option: &LaunchOption, best: &LaunchOption) -> bool {
    let smallest = |option: &LaunchOption| option.sizes.first().map(|(it, _)| (it.vcpus, it.memory_mib));
    option.zone.is_some() == best.zone.is_some()
        && smallest(option) == smallest(best)
        && option.price.0 * 5 <= best.price.0 * 6
}

/// What a new node from this option would come to hold, at standard rates.
fn worth_of_load(option: &LaunchOption, waiting: Waiting, cluster: &ClusterState) -> Price {
    let (mut free, mut devices, mut load) =
        (option.profile.room().clone(), option.least_devices(), Resources::default());
    let company = (waiting.later.iter().take(LOOKAHEAD))
        .filter(|it| it.source.destination() != Destination::UsableNodes)
        .map(|demand| (demand.template, demand.count));
    for (turn, (pod, count)) in [(waiting.demand.template, waiting.remaining)].into_iter().chain(company).enumerate() {
        // The node is soon full, and room is the quicker of the two to check.
        if !pod.requests.fits_in(&free) || (turn > 0 && !option.profile.admits("", pod)) {
            continue;
        }
        let most = if wants_own_node(pod) { 1 } else { count as i64 };
        let each = devices_of(pod, cluster);
        let pods = pod.requests.times_in(&free).min(most).min(devices.checked_div(each).map_or(most, |it| it as i64));
        let taken = pod.requests.times(pods);
        devices -= each * pods as usize;
        free -= &taken;
        load += &taken;
    }
    // A pod that requests nothing is still worth its slot.
    Price(Price::estimate(&load).0 + load.pods as u64)
}

fn devices_of(pod: &PodSpec, cluster: &ClusterState) -> usize {
    let claims = pod.device_claims.iter().filter_map(|name| cluster.device_claim(pod, name));
    claims.flat_map(|claim| &claim.requests).map(|request| request.count).sum()
}
