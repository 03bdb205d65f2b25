//! Finds the consolidations that are worth a rehearsal, best first.
//!
//! A rehearsal copies the whole simulation, so the search only estimates: it knows sizes, labels, taints and the
//! scheduler's scores, and nothing of spread, affinity or volumes. What it gets wrong, the rehearsal refuses.

mod estimate;
mod purchase;
mod sets;

use std::cmp::Reverse;

use spotfall_model::{Price, SignedDuration};

use self::estimate::Estimator;
pub(super) use self::purchase::{Purchase, SpotPools, options_for};
use crate::provision::Packer;
use crate::view::{ClusterView, NodeView};

/// For how long old and new nodes are both paid for: a boot and a drain.
const OVERLAP: SignedDuration = SignedDuration::from_mins(3);

/// An eviction is reckoned to cost what an average pod does in this time.
const RESTART: SignedDuration = SignedDuration::from_secs(90);

const LONGEST_FORESIGHT: SignedDuration = SignedDuration::from_hours(4);

/// These nodes' pods go to the other nodes, and to the new ones if there are any.
pub(super) struct Move<'a> {
    pub nodes: Vec<&'a NodeView<'a>>,
    pub buys: Option<Purchase>,
    /// The new nodes must cost less than this for the move to repay its overlap and its evictions.
    pub ceiling: Price,
    /// For each pod that it evicts.
    saving: u64,
}

/// `unbalances` tells the nodes whose end AZRebalance would answer by ending another.
pub(super) fn search<'a>(
    view: &'a ClusterView<'a>,
    packer: &Packer<'a>,
    candidates: Vec<&'a NodeView<'a>>,
    unbalances: impl Fn(&NodeView) -> bool,
) -> Vec<Move<'a>> {
    let (mut estimator, mut moves, pod_price) = (Estimator::new(view, packer), Vec::new(), mean_pod_price(view));
    for nodes in sets::worth_trying(view, candidates).into_iter().take_while(|_| !packer.must_stop()) {
        let price: u64 = nodes.iter().filter_map(|node| node.owner).map(|it| it.member.price.0).sum();
        let evictions: usize =
            nodes.iter().map(|it| it.running_pods().count() * (1 + usize::from(unbalances(it)))).sum();
        let (payback, restarts) =
            (payback(&nodes, view).as_secs_f64(), (pod_price.0 * evictions as u64) as f64 * RESTART.as_secs_f64());
        let ceiling = Price(((price as f64 * payback - restarts) / (payback + OVERLAP.as_secs_f64())) as u64);
        for way in estimator.ways_to_hold(&nodes, ceiling) {
            let saving = price.saturating_sub(way.price().0 + way.rent.0) / evictions.max(1) as u64;
            moves.push(Move { nodes: nodes.clone(), buys: way.buys, ceiling, saving });
        }
    }
    moves.sort_by_key(|it| (Reverse(it.saving), it.nodes.len()));
    moves
}

/// Nodes that have long been as they are will probably stay so for as long again.
fn payback(nodes: &[&NodeView], view: &ClusterView) -> SignedDuration {
    let last_arrival = nodes.iter().map(|node| node.last_arrival()).max().unwrap_or(view.now);
    view.now.duration_since(last_arrival).min(LONGEST_FORESIGHT).max(view.settings.consolidation_payback)
}

fn mean_pod_price(view: &ClusterView) -> Price {
    let managed = view.nodes.iter().filter_map(|node| Some((node.owner?.member.price.0, node.running_pods().count())));
    let (bill, pods) = managed.fold((0, 0), |sum, (price, pods)| (sum.0 + price, sum.1 + pods as u64));
    Price(bill / pods.max(1))
}
