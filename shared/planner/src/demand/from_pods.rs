//! Demand from pods that exist: pending ones, and those of nodes that leave.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spotfall_model::stored::StoredWorkload;
use spotfall_model::{Controller, Pod, SignedDuration, Unplaced, after};

use super::policy::{MarketPolicy, Source};
use super::purchases;
use super::replicas::Demand;
use crate::view::{ClusterView, NodeView};

/// A pod that the scheduler has not refused after this long is demand all the same.
const SCHEDULERS_TURN: SignedDuration = SignedDuration::from_secs(10);

pub(super) fn pending_pods<'a>(view: &ClusterView<'a>) -> impl Iterator<Item = &'a Pod> {
    let unbound = view.cluster.pods.iter().filter(|pod| pod.node.is_none() && !pod.is_terminating());
    unbound.filter(|pod| !pod.spec.controller.is_per_node())
}

/// The pods that will come back elsewhere if this node goes.
pub(crate) fn displaced_pods<'a>(node: &NodeView<'a>, view: &ClusterView) -> impl Iterator<Item = &'a Pod> {
    let cutoff = view.settings.expendable_priority_cutoff;
    node.workload_pods().filter(move |pod| {
        pod.spec.priority >= cutoff && pod.spec.controller != Controller::None && view.is_replica(pod)
    })
}

/// Why a pending pod is no demand. `usable` holds the names of the usable nodes.
pub(super) fn excuse(pod: &Pod, view: &ClusterView, usable: &BTreeSet<&String>) -> Option<Unplaced> {
    let (spec, until) = (&pod.spec, after(pod.created, pod.spec.purchase.delay));
    if spec.gated {
        Some(Unplaced::Gated)
    } else if let Some(node) = pod.nominated_node.as_ref().filter(|name| usable.contains(name)) {
        Some(Unplaced::Preempting { node: node.clone() })
    } else if spec.priority < view.settings.expendable_priority_cutoff {
        Some(Unplaced::Expendable { priority: spec.priority })
    } else if let Some(problem) = &spec.purchase.fault {
        Some(Unplaced::BadAnnotation { problem: problem.clone() })
    } else {
        (!spec.purchase.delay.is_zero() && view.now < until).then_some(Unplaced::Delayed { until })
    }
}

/// One demand for each set of pods that are alike in template, source and urgency, in the order of placing.
pub(crate) fn from_pods<'a>(
    pods: Vec<(&'a Pod, Source<'a>)>,
    view: &ClusterView<'a>,
    workloads: &BTreeMap<String, StoredWorkload>,
) -> Vec<Demand<'a>> {
    let nothing = StoredWorkload::default();
    let (mut demands, mut positions) = (Vec::<Demand>::new(), BTreeMap::new());
    let doubted: BTreeSet<_> = (pods.iter().map(|(pod, _)| pod))
        .filter(|pod| workloads.get(&pod.spec.workload).is_some_and(|it| purchases::is_overdue(it, pod, view)))
        .map(|pod| &pod.spec.workload)
        .collect();
    let is_new = |pod: &Pod| pod.node.is_none() && !view.has_passed(pod.created, SCHEDULERS_TURN);
    let is_any_untried = pods.iter().any(|(pod, _)| is_new(pod) && pod.unschedulable.is_none());
    for &(pod, source) in &pods {
        let stored = workloads.get(&pod.spec.workload).unwrap_or(&nothing);
        let (market, is_pending) =
            (MarketPolicy::of(&pod.spec, pod.created, source, stored, view), source == Source::Pending);
        let position = *positions.entry((Arc::as_ptr(&pod.spec), source, market.is_urgent())).or_insert_with(|| {
            demands.push(Demand {
                template: &pod.spec,
                count: 0,
                pods: Vec::new(),
                since: pod.created,
                source,
                market,
                stored: stored.clone(),
                pause: purchases::pause(stored, &pod.spec, view).filter(|_| is_pending),
                doubts_old_nodes: is_pending && doubted.contains(&pod.spec.workload),
                is_untried: is_pending,
                is_in_gang: false,
            });
            demands.len() - 1
        });
        let demand = &mut demands[position];
        (demand.market, demand.since) = (demand.market.min(market), demand.since.min(pod.created));
        // With affinity, the place that the scheduler is about to give another pod decides where this one must go.
        let follows_untried = is_any_untried && !pod.spec.affinity.is_empty();
        demand.is_untried &= is_new(pod) && (pod.unschedulable.is_none() || follows_untried);
        demand.count += 1;
        demand.pods.push(pod);
    }
    demands.sort_by_cached_key(Demand::rank);
    demands
}
