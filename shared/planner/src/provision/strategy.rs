//! First fit is quick, and as good as any for pods that are alike. For a moderate number of unlike
//! pods, slower ways are tried as well.

use std::collections::BTreeMap;

use spotfall_model::{Obstacle, PodSpec, Price};

use super::assignment::{Assignment, Placement, replicas, unplaced};
use super::mix::{self, Shape, Size};
use super::packer::Packer;
use super::state::Filling;
use crate::demand::{Demand, Destination, Source, are_of_unlike_sizes, is_tied};
use crate::ids::OptionId;

pub(super) const MOST_PODS: usize = 400;
const MOST_SIZES: usize = 8;
const MOST_RETRIES: usize = 64;
pub(super) const MOST_SHUFFLES: usize = 8;
/// Pods scored against nodes, in all retries. Copying the simulation counts as so many pods more.
const RETRY_EFFORT: usize = 2_000_000;
const COPYING_EFFORT: usize = 100;

type Packing<'d, 'a> = (Packer<'a>, Vec<Assignment<'d, 'a>>);

/// Whether one pod may take the only place that another can use, and they are few enough to try other packings.
pub(super) fn is_worth_repacking(demands: &[Demand]) -> bool {
    let is_mixed = are_of_unlike_sizes(demands) || (demands.len() > 1 && demands.iter().any(is_choosy));
    is_mixed && pod_count(demands) <= MOST_PODS
}

fn is_choosy(demand: &Demand) -> bool {
    let has_own_destination =
        matches!(demand.source.destination(), Destination::Spot { .. } | Destination::Fresh { .. });
    is_tied(demand.template) || has_own_destination
}

pub(super) fn is_follower(demand: &Demand) -> bool {
    !demand.template.affinity.is_empty()
}

fn is_among(demand: &Demand, demands: &[&Demand]) -> bool {
    demands.iter().any(|it| std::ptr::addr_eq(*it, demand))
}

fn pod_count(demands: &[Demand]) -> usize {
    demands.iter().map(|demand| demand.count).sum()
}

/// Urgent pods wait for no order that may stay open. Where that gets them nodes of their own, those may hold the others too.
pub(super) fn pack<'d, 'a>(start: Packer<'a>, demands: &'d [Demand<'a>]) -> Packing<'d, 'a> {
    let is_urgent = |it: &Demand| it.market.is_urgent();
    let is_mixed = demands.iter().any(is_urgent) && !demands.iter().all(is_urgent) && pod_count(demands) <= MOST_PODS;
    let other = is_mixed.then(|| start.clone());
    let usual = pack_in_order(start, demands);
    let Some(mut packer) = other.filter(|_| usual.0.buys() && usual.0.orders().count() > 1) else { return usual };
    let assignments = packer.pack_before_others(demands, is_urgent);
    let bound_at_once =
        |all: &[Assignment]| replicas(all, |it| it.demand.source == Source::Pending && it.placement.node().is_some());
    let is_better = packer.node_count() < usual.0.node_count()
        && packer.bill() <= usual.0.bill()
        && packer.orders().count() < usual.0.orders().count()
        && unplaced(&assignments) <= unplaced(&usual.1)
        && bound_at_once(&assignments) >= bound_at_once(&usual.1);
    if is_better { (packer, assignments) } else { usual }
}

fn pack_in_order<'d, 'a>(mut start: Packer<'a>, demands: &'d [Demand<'a>]) -> Packing<'d, 'a> {
    if !is_worth_repacking(demands) {
        let assignments = start.pack(demands);
        return (start, assignments);
    }
    let attempt = |mut packer: Packer<'a>| {
        let assignments = packer.pack(demands);
        (packer, assignments)
    };
    let tight = attempt(start.clone());
    if !tight.0.buys() {
        return with_hopes_last(start, demands, &tight).unwrap_or(tight);
    }
    if let Some(surer) = with_sure_nodes_first(&start, demands, &tight) {
        return surer;
    }

    let seeds = 0..retries(&tight, pod_count(demands));
    let is_no_worse = |packing: &Packing| unplaced(&packing.1) <= unplaced(&tight.1);
    let is_enough = |packing: &Packing| !packing.0.buys() && is_no_worse(packing);
    // Those that choose first may have taken the node that the last pass bought for a pod which has to move.
    let bought = tight.1.iter().filter(|it| tight.0.option_of(&it.placement).is_some_and(|option| !option.is_ordered));
    let bought_for: Vec<_> = bought.map(|it| it.demand).collect();
    let is_bought_for = |demand: &Demand| is_among(demand, &bought_for);
    for goes_first in [&is_choosy as &dyn Fn(&Demand) -> bool, &is_bought_for] {
        if !seeds.is_empty() && demands.iter().any(|it| it.source != Source::Pending && goes_first(it)) {
            let mut packer = start.clone();
            let assignments = packer.pack_before_others(demands, goes_first);
            if let Some(enough) = Some((packer, assignments)).filter(is_enough) {
                return enough;
            }
        }
    }

    // Nodes arrive in another order than they were planned in, which can put a followed pod in another zone.
    if demands.iter().any(is_follower) {
        let orders = || seeds.clone().take(MOST_SHUFFLES).take_while(|_| !start.must_stop());
        let shuffled = orders().map(|seed| attempt(start.with_arrivals_shuffled(seed)));
        // A follower that comes before the pods which it follows gets its turn only once all others have had theirs.
        let followed_first = orders().map(|seed| {
            let mut packer = start.with_arrivals_shuffled(seed);
            let assignments = packer.pack_before_others(demands, |it| start.is_followed(it.template));
            (packer, assignments)
        });
        if let Some(enough) = shuffled.chain(followed_first).find(is_enough) {
            return enough;
        }
    }

    // What is there or on its way may hold everything if it is filled as the scheduler will fill it.
    start.fill_by_scores(Filling::Emptiest);
    let jittered = seeds.take_while(|_| !start.must_stop()).map(|seed| start.with_jitter(seed));
    let mut spread = [start.clone()].into_iter().chain(jittered).map(attempt);
    if let Some(enough) = spread.find(is_enough) {
        return enough;
    }
    let cheapest = are_of_unlike_sizes(demands).then(|| with_cheapest_mix(start, &tight)).flatten();
    // The mix was chosen without the pods that had room elsewhere. If those now take its nodes, more would be bought on top.
    let nodes = cheapest.as_ref().map(Packer::node_count);
    let is_as_chosen = |(packer, _): &Packing| Some(packer.node_count()) == nodes || packer.bill() <= tight.0.bill();
    cheapest.map(attempt).filter(|it| is_no_worse(it) && is_as_chosen(it)).unwrap_or(tight)
}

/// Pending pods that hope for a zone must not take the order that was placed for a move. They get its node all the same,
/// should it land there.
fn with_hopes_last<'d, 'a>(
    mut packer: Packer<'a>,
    demands: &'d [Demand<'a>],
    (tight, assignments): &Packing<'d, 'a>,
) -> Option<Packing<'d, 'a>> {
    let strands_move =
        |all: &[Assignment]| all.iter().any(|it| it.demand.source != Source::Pending && it.placement.is_nowhere());
    let tries = assignments.iter().filter(|it| tight.option_of(&it.placement).is_some_and(|it| it.is_speculative));
    let hoping: Vec<_> = tries.map(|it| it.demand).filter(|it| it.source == Source::Pending).collect();
    if hoping.is_empty() || !strands_move(assignments) {
        return None;
    }
    let other = packer.pack_before_others(demands, |demand| !is_among(demand, &hoping));
    (!packer.buys() && !strands_move(&other)).then_some((packer, other))
}

/// Under a limit of the cluster's, tries for a zone that AWS picks must not keep out pods that any node would help,
/// nor those that have had fewer tries.
fn with_sure_nodes_first<'d, 'a>(
    start: &Packer<'a>,
    demands: &'d [Demand<'a>],
    tight: &Packing<'d, 'a>,
) -> Option<Packing<'d, 'a>> {
    let is_try = |packer: &Packer, it: &Assignment| packer.option_of(&it.placement).is_some_and(|it| it.is_speculative);
    let tries = tight.1.iter().filter(|it| is_try(&tight.0, it));
    let misses = |demand: &Demand| demand.stored.zone_attempts.values().sum::<u32>();
    let priority = tries.clone().map(|it| it.demand.template.priority).max()?;
    let most_misses = tries.map(|it| misses(it.demand)).max()?;
    let is_starved = |it: &&Assignment| {
        let is_over_limit = it.placement.obstacles().iter().any(|it| matches!(it.obstacle.0, Obstacle::Limit { .. }));
        it.demand.source == Source::Pending && it.demand.template.priority >= priority && is_over_limit
    };
    let mut starved: Vec<_> = tight.1.iter().filter(is_starved).map(|it| it.demand).collect();
    let mut packer = starved.first().map(|_| start.clone())?;
    starved.retain(|demand| {
        packer.viable_for(demand).iter().any(|id| !start.option(*id).is_speculative || misses(demand) < most_misses)
    });
    let goes_first = |demand: &Demand| demand.template.priority > priority || is_among(demand, &starved);
    let assignments = packer.pack_before_others(demands, goes_first);
    let unsure = |(packer, all): &Packing| {
        unplaced(all) + all.iter().filter(|it| is_try(packer, it)).map(|it| it.replicas.len()).sum::<usize>()
    };
    let is_owed_a_turn = starved.iter().any(|demand| misses(demand) < most_misses);
    Some((packer, assignments)).filter(|packing| unsure(packing) < unsure(tight) + usize::from(is_owed_a_turn))
}

/// A mix is bought nearly full, and its nodes then differ a little from what was expected. One greedy
/// packing can miss the fit that is still there, and would buy for the same pods again.
fn retries((tight, assignments): &Packing, pods: usize) -> usize {
    let is_supplied = |assignment: &Assignment| match assignment.placement {
        Placement::Planned { option, .. } => tight.option(option).is_ordered,
        Placement::Nowhere(_) => false,
        _ => true,
    };
    let affordable = RETRY_EFFORT / ((pods + COPYING_EFFORT) * tight.node_count().max(1));
    if assignments.iter().any(is_supplied) { affordable.min(MOST_RETRIES) } else { 0 }
}

/// Reserves a better mix for the pods that `tight` buys for, if they depend only on a node's size
/// and labels and were all bought for at one priority and on one market. For a pod that is tied to a zone, the search
/// would buy every node there, and AZRebalance would then move most of them.
fn with_cheapest_mix<'a>(mut start: Packer<'a>, (tight, assignments): &Packing<'_, 'a>) -> Option<Packer<'a>> {
    let bought = assignments
        .iter()
        .filter_map(|assignment| Some((assignment, tight.option_of(&assignment.placement)?)))
        .filter(|(_, it)| !it.is_ordered);
    let rank = bought.clone().map(|(_, option)| (option.group.priority, option.market)).next()?;
    let mut bought_for: Vec<(&Demand, usize)> = Vec::new();
    for (assignment, option) in bought {
        if (option.group.priority, option.market) != rank
            || assignment.demand.source != Source::Pending
            || !is_plain(assignment.demand.template)
            || (option.group.rebalances_zones && !assignment.demand.goes_anywhere())
        {
            return None;
        }
        match bought_for.iter_mut().find(|(demand, _)| std::ptr::eq(*demand, assignment.demand)) {
            Some((_, count)) => *count += assignment.replicas.len(),
            None => bought_for.push((assignment.demand, assignment.replicas.len())),
        }
    }

    // Options that differ only by zone or price are one size.
    let (mut sizes, mut options, mut first_mix) =
        (Vec::<(Size, Price)>::new(), BTreeMap::<usize, Vec<OptionId>>::new(), Vec::new());
    let viable: Vec<_> = bought_for.iter().map(|(demand, _)| start.viable_for(demand)).collect();
    for (id, option, bins) in
        tight.options().filter(|(_, option, _)| !option.is_ordered && (option.group.priority, option.market) == rank)
    {
        let size = Size {
            room: mix::amounts(option.profile.room()),
            admits: viable.iter().map(|viable| viable.contains(&id)).collect(),
        };
        let is_usable = option.is_one_bin_an_instance() && (size.admits.contains(&true) || bins > 0);
        let position = sizes.iter().position(|(known, _)| {
            known.room == size.room && (known.admits == size.admits || !size.admits.contains(&true))
        });
        match position.filter(|_| is_usable) {
            Some(position) => {
                (sizes[position].1, first_mix[position]) =
                    (sizes[position].1.min(option.price), first_mix[position] + bins)
            }
            None if is_usable && sizes.len() < MOST_SIZES => {
                sizes.push((size, option.price));
                first_mix.push(bins);
            }
            None if bins > 0 => return None,
            None => continue,
        }
        options.entry(position.unwrap_or(sizes.len() - 1)).or_default().push(id);
    }

    let shape = |(demand, count): &(&Demand, usize)| Shape {
        needs: mix::amounts(&demand.template.requests),
        worth: Price::estimate(&demand.template.requests),
        count: *count,
    };
    let shapes: Vec<_> = bought_for.iter().map(shape).collect();
    let is_consolidated = options.values().flatten().all(|id| start.is_consolidated(*id));
    let search = mix::Search { sizes: &sizes, shapes: &shapes, is_consolidated };
    let mix = Some(search.cheapest(&first_mix, || start.must_stop())).filter(|mix| *mix != first_mix)?;
    for (size, count) in mix.into_iter().enumerate() {
        let (demand, _) =
            bought_for[sizes[size].0.admits.iter().position(|admits| *admits).or((count == 0).then_some(0))?];
        (0..count).try_for_each(|_| start.reserve(&options[&size], demand))?;
    }
    Some(start)
}

fn is_plain(pod: &PodSpec) -> bool {
    let needs_hardware = !(pod.requests.extended.is_empty() && pod.device_claims.is_empty());
    !pod.has_topology_rules() && pod.host_ports.is_empty() && pod.claims.is_empty() && !needs_hardware
}
