//! Demand that gets room all at once or not at all: a PodGroup's pending pods, or a ProvisioningRequest's pod sets.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use spotfall_model::{Gang, Pod, Price, Resources, Timestamp, Unplaced, counted};

use super::from_pods::from_pods;
use super::policy::Source;
use super::replicas::{Demand, is_tied};
use crate::view::ClusterView;

pub(crate) struct GangDemand<'a> {
    /// `namespace/Kind/name`
    pub name: String,
    pub demands: Vec<Demand<'a>>,
    /// How many replicas must get room. The others get it where there is some.
    pub needed: usize,
    /// The same for each of Volcano's tasks.
    pub needed_by_task: Vec<(&'a str, usize)>,
    /// Why it gets none in any case.
    pub refusal: Option<Unplaced>,
}

impl<'a> GangDemand<'a> {
    pub(super) fn new(name: &str, mut demands: Vec<Demand<'a>>, needed: usize, view: &ClusterView) -> Self {
        demands.iter_mut().for_each(|demand| demand.is_in_gang = true);
        let pause = view.stored.gangs.get(name).and_then(|it| it.pause).filter(|pause| view.now < pause.until);
        let refusal = pause.map(|pause| Unplaced::GangTimedOut { gang: name.to_owned(), until: pause.until });
        Self { name: name.to_owned(), demands, needed, needed_by_task: Vec::new(), refusal }
    }

    /// What the replicas that must get room ask for together.
    pub(crate) fn least_requests(&self) -> Resources {
        let (mut total, replicas) =
            (Resources::default(), self.demands.iter().flat_map(|it| std::iter::repeat_n(it.template, it.count)));
        replicas.take(self.needed).for_each(|pod| total += &pod.requests);
        total
    }

    /// Lowest can use the fewest nodes: it is tied to a zone or to other pods, or its pods are large.
    pub(crate) fn choosiness(&self) -> impl Ord + use<> {
        self.demands.iter().map(|it| (!is_tied(it.template), Reverse(Price::estimate(&it.template.requests)))).min()
    }

    /// Lowest is placed first. Among equals, one that nodes are coming for keeps them.
    pub(super) fn rank(&self, view: &ClusterView) -> impl Ord + use<> {
        let is_booked = self.needed == 0;
        let priority = self.demands.iter().map(|demand| demand.template.priority).max();
        let holds_since = view.stored.gangs.get(&self.name).and_then(|it| it.since).unwrap_or(Timestamp::MAX);
        (!is_booked, Reverse(priority), holds_since, self.demands.iter().map(|demand| demand.since).min())
    }
}

/// Takes out the pods whose gangs have yet to reach their minimum. Any others can start alone.
pub(super) fn take<'a>(pending: &mut Vec<(&'a Pod, Source<'a>)>, view: &ClusterView<'a>) -> Vec<GangDemand<'a>> {
    let (cluster, mut placed) = (view.cluster, BTreeMap::<_, Vec<&Pod>>::new());
    if cluster.gangs.is_empty() {
        return Vec::new();
    }
    for pod in cluster.pods.iter().filter(|pod| pod.node.is_some() && !pod.is_terminating()) {
        cluster.gang_of(&pod.spec).into_iter().for_each(|(name, _)| placed.entry(name).or_default().push(pod));
    }
    let mut waiting = BTreeMap::<_, (&Gang, Vec<_>)>::new();
    pending.retain(|&(pod, source)| {
        let has_started =
            |name: &String, gang: &Gang| gang.fault.is_none() && placed.get(name).map_or(0, Vec::len) >= gang.minimum;
        let Some((name, gang)) = cluster.gang_of(&pod.spec).filter(|(name, gang)| !has_started(name, gang)) else {
            return true;
        };
        waiting.entry(name).or_insert((gang, Vec::new())).1.push((pod, source));
        false
    });
    waiting
        .into_iter()
        .map(|(name, (gang, pods))| demand(name, gang, pods, &placed.remove(name).unwrap_or_default(), view))
        .collect()
}

fn demand<'a>(
    name: &str,
    gang: &'a Gang,
    pending: Vec<(&'a Pod, Source<'a>)>,
    placed: &[&Pod],
    view: &ClusterView<'a>,
) -> GangDemand<'a> {
    let (needed, present) = (gang.minimum.saturating_sub(placed.len()), pending.len());
    let mut demand = GangDemand::new(name, from_pods(pending, view, &view.stored.workloads), needed.max(1), view);
    for (task, minimum) in &gang.task_minimums {
        let is_of_task = |pod: &&&Pod| pod.spec.gang.as_ref().is_some_and(|it| it.task.as_ref() == Some(task));
        demand.needed_by_task.push((task, minimum.saturating_sub(placed.iter().filter(is_of_task).count())));
    }
    let too_few = || format!("needs {} at once, and only {present} could start", counted(needed, "more pod"));
    let problem = gang.fault.clone().or((present < needed).then(too_few));
    demand.refusal = problem.map(|problem| Unplaced::GangFault { gang: name.to_owned(), problem }).or(demand.refusal);
    demand
}

/// Leaves out the pods of a gang that has fewer than its minimum in all. Their replacements could not start.
pub(super) fn without_broken<'a>(
    mut displaced: Vec<(&'a Pod, Source<'a>)>,
    view: &ClusterView<'a>,
) -> Vec<(&'a Pod, Source<'a>)> {
    let (cluster, mut sizes) = (view.cluster, BTreeMap::<_, usize>::new());
    if displaced.iter().any(|(pod, _)| pod.spec.gang.is_some()) && !cluster.incomplete {
        let members =
            cluster.pods.iter().filter(|pod| view.is_replica(pod)).filter_map(|pod| cluster.gang_of(&pod.spec));
        members.for_each(|(name, _)| *sizes.entry(name).or_default() += 1);
        displaced.retain(|(pod, _)| {
            cluster.gang_of(&pod.spec).is_none_or(|(name, gang)| sizes.get(name).is_some_and(|it| *it >= gang.minimum))
        });
    }
    displaced
}
