//! kube-scheduler with its default profile. The simulator filters, and the scores are here.
//!
//! It binds a gang's pods only together, as the coscheduling plugin does. Preferred affinities and `ScheduleAnyway`
//! constraints are not in the model, and nothing is preempted.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spotfall_model::{ClusterState, Effect, MIB, Node, Pod, PodSpec, Taint, labels};
use spotfall_simulator::{Profile, Simulation};

use crate::lookup::pods_by_node;

/// What LeastAllocated counts for a pod that requests no CPU, or no memory.
const LEAST_REQUESTS: [i64; 2] = [100, 200 * MIB];
/// The `maxSkew` of the constraints that a pod gets if it has none of its own.
const HOST_SKEW: f64 = 3.0;
const ZONE_SKEW: f64 = 5.0;

/// kube-scheduler goes round the nodes, and scores only the first that are feasible. Beyond 200 nodes it takes more
/// than these by default, which would make a simulation quadratic.
const SCORED: usize = 100;

struct Host<'a> {
    node: &'a Node,
    zone: Option<&'a String>,
    /// CPU and memory.
    requested: [i64; 2],
    /// The same, as LeastAllocated counts them.
    padded: [i64; 2],
    /// By workload: its pods here that are not terminating.
    siblings: BTreeMap<&'a str, usize>,
}

/// By workload and zone: its pods that are not terminating.
type InZones<'a> = BTreeMap<(&'a str, Option<&'a String>), usize>;

impl<'a> Host<'a> {
    fn add(&mut self, pod: &'a Pod, in_zones: &mut InZones<'a>) {
        (self.requested, self.padded) =
            (plus(self.requested, &pod.spec, [0, 0]), plus(self.padded, &pod.spec, LEAST_REQUESTS));
        if !pod.is_terminating() {
            *self.siblings.entry(&pod.spec.workload).or_default() += 1;
            *in_zones.entry((&pod.spec.workload, self.zone)).or_default() += 1;
        }
    }

    fn shares(&self, [cpu, memory]: [i64; 2]) -> [f64; 2] {
        let room = &self.node.shape.allocatable;
        [(cpu, room.milli_cpu), (memory, room.memory)].map(|(used, all)| (used as f64 / all.max(1) as f64).min(1.0))
    }
}

/// `sum` with the pod's CPU and memory, and with `least` for a request of nothing.
fn plus(sum: [i64; 2], pod: &PodSpec, least: [i64; 2]) -> [i64; 2] {
    let asked = [pod.requests.milli_cpu, pod.requests.memory];
    [0, 1].map(|it| sum[it].saturating_add(if asked[it] == 0 { least[it] } else { asked[it] }))
}

/// The index of each pending pod, with that of the node which it gets, if any.
pub(crate) fn schedule(state: &ClusterState, random: &mut fastrand::Rng) -> Vec<(usize, Option<usize>)> {
    let mut rejected = BTreeSet::new();
    loop {
        let (chosen, mut placed) = (schedule_without(&rejected, state, random), BTreeMap::<_, usize>::new());
        let gang_of = |pod: &Pod| state.gang_of(&pod.spec);
        let new = chosen.iter().filter(|(_, node)| node.is_some()).map(|(pod, _)| &state.pods[*pod]);
        let bound = state.pods.iter().filter(|pod| pod.node.is_some() && !pod.is_terminating());
        new.clone().chain(bound).filter_map(gang_of).for_each(|(name, _)| *placed.entry(name).or_default() += 1);
        // The room of the first that falls short may be enough for the next.
        match new.filter_map(gang_of).find(|(name, gang)| placed[name] < gang.minimum) {
            Some((name, _)) => _ = rejected.insert(name),
            None => return chosen,
        }
    }
}

fn schedule_without(
    gangs: &BTreeSet<&String>,
    state: &ClusterState,
    random: &mut fastrand::Rng,
) -> Vec<(usize, Option<usize>)> {
    let (by_node, mut simulation) = (pods_by_node(state), Simulation::new(state));
    let (mut hosts, mut ids, mut in_zones) = (Vec::new(), Vec::new(), InZones::new());
    for node in &state.nodes {
        let (pods, zone) =
            (by_node.get(node.name.as_str()).map_or(&[][..], Vec::as_slice), node.shape.labels.get(labels::ZONE));
        ids.push(simulation.add_node(node, Profile::new([Cow::Borrowed(&node.shape)], &[]), pods));
        let host = hosts.push_mut(Host { node, zone, requested: [0, 0], padded: [0, 0], siblings: BTreeMap::new() });
        pods.iter().for_each(|pod| host.add(pod, &mut in_zones));
    }
    let mut queue: Vec<_> = state.pods.iter().enumerate().filter(|(_, pod)| pod.node.is_none()).collect();
    // The plugin sorts a gang's pods by their PodGroup's age, so no other pod comes between them.
    let mut firsts = BTreeMap::new();
    queue.sort_by_cached_key(|&(index, pod)| {
        let first = pod.spec.gang.as_ref().map_or(index, |it| *firsts.entry(&it.gang).or_insert(index));
        (Reverse(pod.spec.priority), first)
    });

    let (mut next, mut refused) = (0, BTreeSet::new());
    let mut place = |pod| {
        let pod: &Pod = pod;
        pod.spec.gang.as_ref().is_none_or(|member| !gangs.contains(&member.gang)).then_some(())?;
        // Until another pod is placed, what is alike is refused alike.
        refused.insert(Arc::as_ptr(&pod.spec)).then_some(())?;
        let mut placer = simulation.placer(&pod.spec).ok()?;
        let is_feasible = |it: &usize| placer.has_room(ids[*it]) && placer.check(ids[*it]).is_ok();
        let feasible: Vec<_> = (next..ids.len()).chain(0..next).filter(is_feasible).take(SCORED).collect();
        next = feasible.get(SCORED - 1).map_or(next, |last| last + 1);
        let scores = scores(&pod.spec, &feasible.iter().map(|it| &hosts[*it]).collect::<Vec<_>>(), &in_zones);
        let (chosen, _) = feasible.into_iter().zip(scores).max_by_key(|(_, score)| (*score, random.u32(..)))?;
        placer.place(ids[chosen]);
        hosts[chosen].add(pod, &mut in_zones);
        refused.clear();
        Some(chosen)
    };
    queue.into_iter().map(|(index, pod)| (index, place(pod))).collect()
}

/// Each plugin gives up to 100, and has its default weight.
fn scores(pod: &PodSpec, feasible: &[&Host], in_zones: &InZones) -> Vec<i64> {
    let plugins = feasible.iter().zip(spread(pod, feasible, in_zones)).zip(taint_toleration(pod, feasible));
    plugins
        .map(|((host, spread), taints)| least_allocated(pod, host) + balanced(pod, host) + 2 * spread + 3 * taints)
        .collect()
}

fn least_allocated(pod: &PodSpec, host: &Host) -> i64 {
    host.shares(plus(host.padded, pod, LEAST_REQUESTS)).map(|share| (100.0 * (1.0 - share)) as i64).iter().sum::<i64>()
        / 2
}

fn balanced(pod: &PodSpec, host: &Host) -> i64 {
    let [cpu, memory] = host.shares(plus(host.requested, pod, [0, 0]));
    let is_best_effort = pod.requests.milli_cpu == 0 && pod.requests.memory == 0;
    if is_best_effort { 0 } else { (100.0 * (1.0 - (cpu - memory).abs() / 2.0)) as i64 }
}

/// The fewer of the pod's siblings are on the node and in its zone, the better. A Job is not among the owners that this is done for.
fn spread(pod: &PodSpec, feasible: &[&Host], in_zones: &InZones) -> Vec<i64> {
    let (workload, mut zones) = (pod.workload.as_str(), BTreeMap::new());
    for host in feasible {
        zones.entry(host.zone).or_insert_with(|| in_zones.get(&(workload, host.zone)).copied().unwrap_or(0));
    }
    let [per_host, per_zone] = [feasible.len(), zones.len()].map(|domains| (domains as f64 + 2.0).ln());
    let crowding = |host: &&Host| {
        let on_host = host.siblings.get(workload).copied().unwrap_or(0) as f64 * per_host + HOST_SKEW - 1.0;
        let in_zone = zones[&host.zone] as f64 * per_zone + ZONE_SKEW - 1.0;
        if pod.spread.is_empty() && !pod.is_job() { (on_host + in_zone).round() as i64 } else { 0 }
    };
    let crowding: Vec<_> = feasible.iter().map(crowding).collect();
    let (least, most) = (crowding.iter().min().copied().unwrap_or(0), crowding.iter().max().copied().unwrap_or(0));
    crowding.into_iter().map(|own| if most == 0 { 100 } else { 100 * (most + least - own) / most }).collect()
}

/// The fewer `PreferNoSchedule` taints the pod does not tolerate, the better.
fn taint_toleration(pod: &PodSpec, feasible: &[&Host]) -> Vec<i64> {
    let is_tolerated = |taint: &Taint| {
        pod.tolerations.iter().any(|it| {
            it.key.as_ref().is_none_or(|key| *key == taint.key)
                && it.value.as_ref().is_none_or(|value| *value == taint.value)
                && it.effect.is_none_or(|effect| effect == taint.effect)
        })
    };
    let count = |host: &&Host| {
        host.node.shape.taints.iter().filter(|it| it.effect == Effect::PreferNoSchedule && !is_tolerated(it)).count()
            as i64
    };
    let most = feasible.iter().map(count).max().unwrap_or(0).max(1);
    feasible.iter().map(|host| 100 - 100 * count(host) / most).collect()
}

#[cfg(test)]
mod tests {
    use spotfall_model::{GIB, NodeShape, Resources};

    use super::*;

    fn node(name: &str, zone: &str) -> Node {
        let labels = [(labels::HOSTNAME, name), (labels::ZONE, zone)].map(|(key, value)| (key.into(), value.into()));
        let allocatable = Resources { milli_cpu: 4000, memory: 16 * GIB, pods: 58, ..Resources::default() };
        Node {
            name: name.into(),
            shape: NodeShape { labels: labels.into(), allocatable, ..NodeShape::default() },
            ..Node::default()
        }
    }

    fn pod(workload: &str, milli_cpu: i64, node: Option<&str>) -> Pod {
        let requests = Resources { milli_cpu, memory: GIB, pods: 1, ..Resources::default() };
        let spec = Arc::new(PodSpec { workload: workload.into(), requests, ..PodSpec::default() });
        Pod { node: node.map(Into::into), spec, ..Pod::default() }
    }

    fn chosen(nodes: Vec<Node>, bound: Vec<Pod>) -> Option<usize> {
        let state =
            ClusterState { nodes, pods: [bound, vec![pod("web", 100, None)]].concat(), ..ClusterState::default() };
        schedule(&state, &mut fastrand::Rng::with_seed(0))[0].1
    }

    #[test]
    fn the_emptier_node_wins_unless_a_sibling_or_a_soft_taint_is_there() {
        let nodes = || vec![node("one", "a"), node("two", "a")];
        let busy = || pod("other", 1000, Some("one"));
        assert_eq!(chosen(nodes(), vec![busy()]), Some(1));
        assert_eq!(chosen(nodes(), vec![busy(), pod("web", 100, Some("two"))]), Some(0));

        let mut tainted = nodes();
        tainted[1].shape.taints.push(Taint { effect: Effect::PreferNoSchedule, ..Taint::no_schedule("soft") });
        assert_eq!(chosen(tainted, vec![busy()]), Some(0));
    }

    #[test]
    fn a_zone_without_siblings_wins_over_an_emptier_node() {
        let nodes = vec![node("one", "a"), node("two", "a"), node("three", "b")];
        assert_eq!(chosen(nodes, vec![pod("web", 100, Some("one")), pod("other", 500, Some("three"))]), Some(2));
    }
}
