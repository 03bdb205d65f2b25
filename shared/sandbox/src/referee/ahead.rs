//! Room for pods that do not exist yet, and for gangs: headroom is kept, a request is provisioned only once its pods
//! fit, and nothing is bought for a gang that could never start.

use std::collections::BTreeSet;
use std::sync::Arc;

use spotfall_model::{
    Amount, BufferShape, Cause, ClusterState, Headroom, Node, Pod, PodSpec, ProvisioningRequest, REMOVAL_TAINT,
    RequestState, Settings, Timestamp, labels,
};

use super::{HINDSIGHT, Sight, room};
use crate::lookup::claimed_devices;

/// So many pods of one spec.
pub(super) type Replicas = (Arc<PodSpec>, usize);

/// What the settings ask to be kept free at this time.
pub(super) fn headroom(cluster: &ClusterState, at: Timestamp) -> Vec<Replicas> {
    let holding = cluster.settings.headroom.iter().filter(|it| it.window.as_ref().is_none_or(|it| it.is_open(at)));
    let declared = holding.filter_map(|buffer| {
        let (template, replicas) = match &buffer.shape {
            BufferShape::Template(template) => (template, 0),
            BufferShape::Workload { namespace, kind, name } => {
                let workload = format!("{namespace}/{}/{name}", kind.replace("Deployment", "ReplicaSet"));
                let own = cluster.pods.iter().filter(|pod| pod.spec.workload == workload && !pod.is_terminating());
                (&own.clone().next_back()?.spec, own.count())
            }
            _ => return None,
        };
        let count = buffer.pods.map(Amount::Count).or(buffer.percent.map(Amount::Percent))?.of(replicas);
        let template =
            PodSpec { workload: buffer.name.clone(), claims: Vec::new(), gang: None, ..PodSpec::clone(template) };
        Some((Arc::new(template), count))
    });
    let of_objects = cluster.headroom.iter().filter(|it| it.template.workload.contains("/CapacityBuffer/"));
    declared.chain(of_objects.map(|it| (Arc::clone(&it.template), it.count))).filter(|(_, count)| *count > 0).collect()
}

/// Those that wait for an answer, and buy.
pub(super) fn open_requests(cluster: &ClusterState) -> impl Iterator<Item = (&ProvisioningRequest, &Replicas)> {
    let open = cluster.requests.iter().filter(|request| request.buys && request.state() == RequestState::Open);
    open.flat_map(|request| request.pod_sets.iter().map(move |set| (request, set)))
}

/// How many pods must get room for this one to start.
pub(super) fn needed_with(pod: &PodSpec, cluster: &ClusterState) -> usize {
    cluster.gang_of(pod).map_or(1, |(_, gang)| {
        let placed =
            cluster.pods.iter().filter(|it| it.spec.gang == pod.gang && it.node.is_some() && !it.is_terminating());
        gang.minimum.saturating_sub(placed.count()).max(1)
    })
}

/// Whether so many could run at once, if every group were at its maximum and ran nothing else.
pub(super) fn could_ever_run(pod: &PodSpec, count: usize, Sight { cluster, cloud, .. }: Sight) -> bool {
    let most = |(index, group): (usize, &crate::cloud::Group)| {
        let on_machines = cloud.machines_of(&group.spec).into_iter().map(|machine| {
            let by_devices = (machine.gpus as usize).checked_div(claimed_devices(pod, cluster));
            let each = pod.requests.times_in(&group.spec.allocatable(machine)) as usize;
            let instances = group.spec.max.max(cloud.size(index)).div_ceil(group.spec.weight(machine));
            by_devices.map_or(each, |it| it.min(each)) * instances as usize
        });
        on_machines.sum::<usize>()
    };
    cloud.groups.iter().enumerate().map(most).sum::<usize>() >= count
}

/// Whether all of these can be fitted on the nodes that `counts` picks. Pods that stay together may fit in one zone only.
pub(super) fn fit(all: &[Replicas], cluster: &ClusterState, counts: impl Fn(&Node) -> bool) -> bool {
    let zone_of = |node: &Node| node.shape.labels.get(labels::ZONE).cloned();
    let fit_in = |zone| fit_in_each_order(all, cluster, |it| counts(it) && zone_of(it) == zone).contains(&true);
    fit_in_each_order(all, cluster, &counts).contains(&true)
        || all.iter().any(|(pod, _)| !pod.affinity.is_empty())
            && BTreeSet::from_iter(cluster.nodes.iter().map(zone_of)).into_iter().any(fit_in)
}

/// Nodes that are leaving still count for spread, which is nothing to keep or buy room for.
pub(super) fn fit_once_drained(all: &[Replicas], cluster: &ClusterState) -> bool {
    cluster.nodes.iter().any(|node| node.marks.removal.is_some())
        && fit(all, &without(cluster, |node| node.marks.removal.is_some()), is_open_to_pods)
}

/// First fit, with the pods in either order and the nodes in four. A tight fit can depend on that.
pub(super) fn fit_in_each_order(all: &[Replicas], cluster: &ClusterState, counts: impl Fn(&Node) -> bool) -> [bool; 8] {
    let cluster = with_templates(all, cluster);
    let (simulation, hosts) = room::simulate(&cluster, counts);
    std::array::from_fn(|order| {
        let (mut simulation, mut hosts, mut wanted) =
            (simulation.clone(), hosts.clone(), Vec::from_iter(&cluster.headroom));
        if order & 1 > 0 {
            wanted.reverse();
        }
        if order & 2 > 0 {
            hosts.sort_by_key(|host| simulation.free(*host).milli_cpu);
        }
        if order & 4 > 0 {
            hosts.reverse();
        }
        wanted.iter().all(|it| {
            simulation
                .placer(&it.template)
                .is_ok_and(|mut placer| (0..it.count).all(|_| room::place(&mut placer, &hosts)))
        })
    })
}

/// A simulation has to know every spec that it is to place.
pub(super) fn with_templates(all: &[Replicas], cluster: &ClusterState) -> ClusterState {
    let mut headroom: Vec<_> = all.iter().map(|(it, count)| Headroom::new(PodSpec::clone(it), *count, None)).collect();
    headroom.sort_by_key(|it| std::cmp::Reverse(it.template.requests.milli_cpu));
    ClusterState { headroom, ..cluster.clone() }
}

/// Once these nodes have gone, and are no topology domains any more.
pub(super) fn without(cluster: &ClusterState, goes: impl Fn(&Node) -> bool) -> ClusterState {
    ClusterState { nodes: cluster.nodes.iter().filter(|node| !goes(node)).cloned().collect(), ..cluster.clone() }
}

pub(super) fn is_open_to_pods(node: &Node) -> bool {
    node.is_ready && node.marks.removal.is_none()
}

pub(super) fn judge_provisioning(
    request: &ProvisioningRequest,
    Sight { cluster, cloud, weather, .. }: Sight,
) -> Option<String> {
    // The answer may be to a read from before the latest pods came.
    let mut before = cluster.clone();
    before.pods.retain(|pod| pod.created + HINDSIGHT < cloud.now || pod.spec.controller.is_per_node());
    let has_changed = weather.changes.last().is_some_and(|at| *at > request.created && cloud.now < *at + HINDSIGHT);
    before.nodes.iter_mut().for_each(|node| node.taken_devices.clear());
    (!has_changed && ![cluster, &before].iter().any(|it| fit(&request.pod_sets, it, |node| node.is_ready)))
        .then(|| format!("{} was provisioned before its pods had room", request.name))
}

/// Whether pods or requests may be waiting for what the headroom takes of a limit.
pub(super) fn must_give_way(cluster: &ClusterState) -> bool {
    let is_leaving =
        |name: &String| cluster.nodes.iter().any(|node| node.name == *name && node.marks.removal.is_some());
    let needs_node = |pod: &Pod| !pod.spec.controller.is_per_node() && pod.node.as_ref().is_none_or(is_leaving);
    has_limit(&cluster.settings) && (cluster.pods.iter().any(needs_node) || open_requests(cluster).next().is_some())
}

pub(super) fn has_limit(settings: &Settings) -> bool {
    settings.max_nodes.or(settings.max_memory_gib).is_some() || !settings.max_gpus.is_empty()
}

/// Whether it must be near pods that are pending. Its room is then wherever those will land.
fn awaits_leader(spec: &PodSpec, cluster: &ClusterState) -> bool {
    let mut pending = cluster.pods.iter().filter(|pod| pod.node.is_none() && needed_with(&pod.spec, cluster) == 1);
    pending.any(|pod| spec.affinity.iter().flat_map(|term| &term.selector).any(|it| it.matches(&pod.spec.labels)))
}

/// For an empty node that has just been marked as leaving.
pub(super) fn was_headroom(leaving: &Node, Sight { cluster, cloud, weather, .. }: Sight) -> bool {
    let (all, is_settled) =
        (headroom(cluster, cloud.now), cluster.pods.iter().all(|pod| pod.created + HINDSIGHT < cloud.now));
    if all.is_empty()
        || must_give_way(cluster)
        || all.iter().any(|(spec, _)| awaits_leader(spec, cluster))
        || !is_settled
        || !weather.is_calm_since(cloud.now - HINDSIGHT)
        || all != headroom(cluster, cloud.now - HINDSIGHT)
    {
        return false;
    }
    // What other causes take is theirs to answer for.
    let mut whole = cluster.clone();
    whole.nodes.iter_mut().for_each(|node| node.shape.taints.retain(|taint| taint.key != REMOVAL_TAINT));
    let is_empty = |node: &Node| node.marks.removal.is_some_and(|it| it.cause == Cause::Empty);
    let before = without(&whole, |node| is_empty(node) && node.name != leaving.name);
    let fits = |cluster: &ClusterState| fit(&all, cluster, |node| node.is_ready);
    // Room that is there only once another entry's pods have come is none.
    let each_fits_alone = || all.chunks(1).all(|entry| fit(entry, &whole, |node| node.is_ready));
    fits(&whole)
        && fits(&before)
        && each_fits_alone()
        && !fits(&without(&whole, is_empty))
        && !fit_once_drained(&all, cluster)
}
