//! What needs room, and what may be bought for it.

mod from_pods;
mod gangs;
mod policy;
pub(crate) mod purchases;
mod replicas;
mod requests;

pub(crate) use from_pods::{displaced_pods, from_pods};
pub(crate) use gangs::GangDemand;
pub(crate) use policy::{Destination, MarketPolicy, Source};
pub(crate) use replicas::{Demand, are_of_unlike_sizes, has_zone_rules, is_tied, shared_keys};
pub(crate) use requests::Requests;
use spotfall_model::{Pod, Timestamp, Unplaced};

use crate::view::{ClusterView, Lifecycle};

/// Each list is in the order in which it is placed.
pub(crate) struct Demands<'a> {
    /// Pods that can start alone.
    pub pods: Vec<Demand<'a>>,
    pub gangs: Vec<GangDemand<'a>>,
    pub headroom: Vec<Demand<'a>>,
    /// Pending pods that no new node would help, or that ask for none.
    pub excused: Vec<(&'a Pod, Unplaced)>,
}

/// Every source of demand is gathered here. `displaced` holds the pods of the nodes that are leaving.
pub(crate) fn gather<'a>(view: &ClusterView<'a>, displaced: Vec<(&'a Pod, Source<'a>)>) -> Demands<'a> {
    let (requests, mut wanting, mut excused) = (Requests::new(view), Vec::new(), Vec::new());
    let usable = view.nodes.iter().filter(|node| node.lifecycle == Lifecycle::Usable).map(|it| it.name()).collect();
    for pod in from_pods::pending_pods(view) {
        match from_pods::excuse(pod, view, &usable).or_else(|| requests.excuse(pod)) {
            Some(reason) => excused.push((pod, reason)),
            None => wanting.push((pod, Source::Pending)),
        }
    }
    let mut gangs = gangs::take(&mut wanting, view);
    gangs.extend(requests.demands(view));
    gangs.sort_by_cached_key(|gang| gang.rank(view));
    wanting.extend(gangs::without_broken(displaced, view));
    let (pods, mut headroom) = (from_pods(wanting, view, &view.stored.workloads), headroom(view));
    let templates = gangs.iter_mut().flat_map(|gang| &mut gang.demands).filter(|it| it.pods.is_empty());
    for demand in templates.chain(&mut headroom).filter(|it| !it.template.affinity.is_empty()) {
        demand.is_untried = pods.iter().any(|it| it.is_untried && demand.follows(it.template));
    }
    Demands { pods, gangs, headroom, excused }
}

fn headroom<'a>(view: &ClusterView<'a>) -> Vec<Demand<'a>> {
    let holding = view.cluster.headroom.iter().filter(|it| it.holds_at(view.now));
    let mut demands: Vec<_> =
        holding.map(|it| Demand::of_template(&it.template, it.count, Timestamp::MIN, Source::Headroom, view)).collect();
    demands.sort_by_cached_key(Demand::rank);
    demands
}
