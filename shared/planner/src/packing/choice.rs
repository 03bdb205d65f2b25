//! Which channel the next node comes from: highest priority, then spot, then lowest cost.

use std::cmp::Reverse;

use spotfall_model::{Price, Resources, Units};

use super::Channel;
use super::lot::{Lot, wants_own_node};
use crate::demand::{Batch, Errand};

/// How many later batches are considered as company for a pod on a new node.
const LOOKAHEAD: usize = 32;

/// The pods that are still to be placed: the rest of one batch, then the batches after it.
#[derive(Clone, Copy)]
pub(super) struct Waiting<'b, 'a> {
    pub batch: &'b Batch<'a>,
    pub remaining: usize,
    pub later: &'b [Batch<'a>],
}

/// `viable` holds indices into `channels` and `lots`.
pub(super) fn choose(viable: &[usize], channels: &[Channel], lots: &[Lot], waiting: Waiting) -> Option<usize> {
    let rank = |index: usize| (channels[index].group.priority, Reverse(channels[index].market));
    let top = viable.iter().map(|index| rank(*index)).max()?;
    let peers: Vec<usize> = viable.iter().copied().filter(|index| rank(*index) == top).collect();
    if let [only] = peers[..] {
        return Some(only);
    }
    let value = |index: usize| {
        u128::from(worth_of_load(&channels[index], waiting).0) * 1_000_000 / u128::from(channels[index].price.0)
    };
    let best = &channels[*peers.iter().min_by_key(|index| (Reverse(value(**index)), channels[**index].price))?];

    // Among channels that are alike but for their zone, grow the zone that has least.
    let equals: Vec<usize> = peers.into_iter().filter(|index| are_equals(&channels[*index], best)).collect();
    let population = |zone: Option<&str>| -> Units {
        equals
            .iter()
            .filter(|index| channels[**index].zone == zone)
            .map(|index| channels[*index].population + lots[*index].units)
            .sum()
    };
    equals.iter().copied().min_by_key(|index| (population(channels[*index].zone), channels[*index].price))
}

fn are_equals(channel: &Channel, best: &Channel) -> bool {
    let smallest =
        |channel: &Channel| channel.offerings.iter().map(|offering| (offering.vcpus, offering.memory_mib)).min();
    channel.zone.is_some() == best.zone.is_some()
        && smallest(channel) == smallest(best)
        && channel.price.0 * 5 <= best.price.0 * 6
}

/// What a new node of this channel would come to hold, at standard rates.
fn worth_of_load(channel: &Channel, waiting: Waiting) -> Price {
    let (mut free, mut load) = (channel.profile.room().clone(), Resources::default());
    let company = (waiting.later.iter().take(LOOKAHEAD))
        .filter(|batch| batch.errand != Errand::Consolidate && channel.profile.admits("", batch.spec))
        .map(|batch| (batch, batch.pods.len()));
    for (batch, pods) in [(waiting.batch, waiting.remaining)].into_iter().chain(company) {
        let most = if wants_own_node(batch.spec) { 1 } else { pods as i64 };
        let taken = batch.spec.requests.times(batch.spec.requests.times_in(&free).min(most));
        free -= &taken;
        load += &taken;
    }
    // A pod that requests nothing is still worth its slot.
    Price(Price::estimate(&load).0 + load.pods as u64)
}
