//! Bounds hold, nothing useless is ordered, the same demand is not bought twice, and what EKS has ordered is not
//! taken back.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use spotfall_model::{Cause, Node, PodSpec, Resources, Timestamp};

use super::ahead::Replicas;
use super::room::slots;
use super::{HINDSIGHT, Sight, Weather, ahead, is_doomed, thrift};
use crate::cloud::{CloudModel, End, GroupSpec, Instance, Machine};
use crate::faults::STALEST_READ;

#[derive(Default)]
pub(super) struct Orders {
    /// At each recent moment, the pods that want a node.
    demands: VecDeque<(Timestamp, Vec<Replicas>)>,
    /// Those of the last moment, each with the one group that may take them, if their node is being renewed.
    latest: Vec<(Replicas, Option<usize>)>,
    /// Spotfall's recent orders: when, from which group, and for how many nodes at the least.
    recent: Vec<(Timestamp, usize, usize)>,
    /// When a pod last wanted a node for another reason than consolidation.
    last_need: Timestamp,
}

impl Orders {
    pub(super) fn note_demand(&mut self, sight @ Sight { cluster, cloud, .. }: Sight) {
        let doomed: BTreeSet<_> = cloud.running().filter(|it| is_doomed(it)).map(|it| &it.id).collect();
        let is_doomed = |node: &Node| node.instance.as_ref().is_some_and(|id| doomed.contains(id));
        let leaving: BTreeMap<_, _> = (cluster.nodes.iter())
            .filter(|node| node.marks.removal.is_some() || is_doomed(node))
            // A doomed node's mark may still name the cause for which it began to leave.
            .map(|node| {
                let renewed_in =
                    |cause: Cause| sight.instance_of(node).filter(|_| cause.is_renewal()).map(|it| it.group);
                (&node.name, node.marks.removal.map(|it| (it.cause.to_string(), renewed_in(it.cause), is_doomed(node))))
            })
            .collect();
        let mut waiting = BTreeMap::new();
        for pod in cluster.pods.iter().filter(|pod| !pod.spec.controller.is_per_node()) {
            // Pods that wait for different causes are bought for on different terms, and each group renews its own nodes.
            if let Some(cause) = pod.node.as_ref().map_or(Some(&None), |node| leaving.get(node)) {
                waiting.entry((&pod.spec.workload, cause)).or_insert_with(|| (pod.spec.clone(), 0)).1 += 1;
                if *cause != Some((Cause::Consolidation.to_string(), None, false)) {
                    self.last_need = cloud.now;
                }
            }
        }
        // Nothing is owed to a gang or a request that could never start, so any order for one is one too many.
        waiting.retain(|(_, cause), (pod, count)| {
            let needed = ahead::needed_with(pod, cluster);
            cause.is_some() || needed == 1 || (*count >= needed && ahead::could_ever_run(pod, needed, sight))
        });
        let requested = ahead::open_requests(cluster).map(|(_, set)| set.clone());
        let mut wanted: Vec<_> = requested.filter(|(pod, count)| ahead::could_ever_run(pod, *count, sight)).collect();
        wanted.extend(ahead::headroom(cluster, cloud.now));
        if !wanted.is_empty() {
            self.last_need = cloud.now;
        }
        let renewed_in = |cause: &Option<_>| if let Some((_, group, false)) = cause { *group } else { None };
        let waiting = waiting.into_iter().map(|((_, cause), replicas)| (replicas, renewed_in(cause)));
        self.latest = waiting.chain(wanted.into_iter().map(|replicas| (replicas, None))).collect();
        self.demands.push_back((cloud.now, self.latest.iter().map(|(replicas, _)| replicas.clone()).collect()));
        while self.demands.pop_front_if(|(at, _)| *at + HINDSIGHT < cloud.now).is_some() {}
    }

    /// At the worst, each workload's waiting pods need nodes of their own, of the smallest type.
    fn needed(&self, Sight { cluster, cloud, weather, .. }: Sight) -> usize {
        let specs = cloud.groups.iter().map(|group| &group.spec);
        let rooms: Vec<_> =
            specs.flat_map(|spec| cloud.machines_of(spec).into_iter().map(|it| spec.allocatable(it))).collect();
        let is_up_to_aws = |spec: &&GroupSpec| !(spec.launches_synchronously() && cluster.settings.launch_instances);
        let zones: usize =
            cloud.groups.iter().map(|group| &group.spec).filter(is_up_to_aws).map(|spec| spec.zones.len()).sum();
        let nodes = |(spec, pods): &Replicas, all: &[Replicas]| {
            // Where AWS picks the zone, a pod that is tied to one may take an attempt in each.
            let attempts = if is_tied(spec) { zones + 1 } else { 1 };
            // Pods that stay together need nodes wherever the first of them lands, which a change can decide anew.
            let has_changed = weather.changes.last().is_some_and(|at| cloud.now < *at + HINDSIGHT);
            let attempts = attempts + usize::from(has_changed && !spec.affinity.is_empty());
            // The scheduler gives each small pod an empty node, which a larger one then cannot have.
            let each =
                |room| if all.iter().any(|(other, _)| spoils(room, spec, other)) { 1 } else { slots(room, spec) };
            pods.div_ceil(rooms.iter().map(each).filter(|slots| *slots > 0).min().unwrap_or(1)) * attempts
        };
        // Pods that are tied to a zone may have no use for what was ordered a moment earlier, for pods that have gone.
        let most = |tied: bool| {
            let at_once =
                |all: &[Replicas]| all.iter().filter(|it| is_tied(&it.0) == tied).map(|it| nodes(it, all)).sum();
            self.demands.iter().map(|(_, all)| at_once(all)).max().unwrap_or(0)
        };
        most(false) + most(true)
    }

    /// `before` is the group's size before the call.
    pub(super) fn judge(&mut self, group: usize, before: u32, sight: Sight) -> Vec<String> {
        let (Sight { cluster, cloud, weather, .. }, mut objections) = (sight, Vec::new());
        let (spec, now, target) = (&cloud.groups[group].spec, cloud.now, cloud.latest_target(group));
        if !(spec.min..=spec.max).contains(&target) {
            objections.push(format!("{} was set to {target}, outside its bounds", spec.name));
        }
        // A target is whole, so it cannot ask for fewer of a weight below one than make up a unit.
        let rounding = spec.weight_divisor.saturating_sub(heaviest_of(spec, cloud));
        let added = (cloud.size(group).saturating_sub(before + rounding) / heaviest_of(spec, cloud)) as usize;
        if added == 0 || weather.was_meddled_with(now) {
            return objections;
        }
        objections.extend(thrift::judge_consolidation(group, sight).filter(|_| self.last_need + HINDSIGHT < now));
        let holds = |spec: &GroupSpec, pod: &PodSpec| {
            cloud.machines_of(spec).iter().all(|it| pod.requests.fits_in(&spec.allocatable(it)))
        };
        let mut waiting = self.demands.iter().flat_map(|(_, demand)| demand).peekable();
        if waiting.peek().is_some() && !waiting.any(|(pod, _)| holds(spec, pod)) {
            objections.push(format!("no pod that wants a node fits on those ordered from {}", spec.name));
        }
        let live = cloud.present().filter(|it| it.is_live() && it.launched + HINDSIGHT < now).count();
        if cluster.settings.max_nodes.is_some_and(|limit| live + added > limit as usize) {
            objections.push(format!("an order to {} passes the cluster's limit on nodes", spec.name));
        }
        objections.extend(
            passed_limit(group, added as u32, sight).map(|limit| format!("an order to {} passes {limit}", spec.name)),
        );
        self.recent.retain(|(at, ..)| now < *at + HINDSIGHT);
        self.recent.push((now, group, added));

        let is_alike = |other: &GroupSpec| other.market == spec.market && other.on_demand_base == 0;
        // What was ordered for pods that have since found room is no help to others that its nodes could not take.
        let of_use = |other: usize| {
            let spec = &cloud.groups[other].spec;
            let (taken, refused): (Vec<_>, Vec<_>) = self.latest.iter().partition(|((pod, _), only_in)| {
                let is_repelled = spec.taints.iter().any(|taint| taint.repels(&pod.tolerations));
                let lacks_devices = !pod.device_claims.is_empty() && !spec.publishes_devices;
                holds(spec, pod) && !is_repelled && !lacks_devices && only_in.is_none_or(|it| it == other)
            });
            let most = (other != group && !refused.is_empty()).then(|| taken.iter().map(|((_, pods), _)| pods).sum());
            self.on_the_way(other, sight).min(most.unwrap_or(usize::MAX))
        };
        let alike = (0..cloud.groups.len()).filter(|other| is_alike(&cloud.groups[*other].spec));
        let (outstanding, needed) = (alike.map(of_use).sum::<usize>(), self.needed(sight));
        let waiting = self.demands.iter().flat_map(|(_, demand)| demand);
        objections.extend(thrift::judge_purchase(group, waiting, needed as u32, sight));
        if outstanding > needed {
            let (market, name) = (spec.market, &spec.name);
            objections.push(format!(
                "{outstanding} {market} nodes are on their way after an order to {name}, and {needed} would do"
            ));
        }
        objections
    }

    /// What was lately ordered from the group, and has not come. A request that has met an outage is rightly given up on.
    fn on_the_way(&self, group: usize, sight @ Sight { cloud, weather, .. }: Sight) -> usize {
        // The scheduler gives a pod that tolerates every taint any node that has registered, ready or not.
        let is_in_use =
            |it: &Instance| sight.pods(&it.node_name()).iter().any(|pod| !pod.spec.controller.is_per_node());
        // It landed as its order was withdrawn, and AWS's reads need not show it yet.
        let is_hidden = |it: &Instance| it.is_late && cloud.now <= it.launched + STALEST_READ;
        // AZRebalance launches one as it ends its victim, and nobody ordered that.
        let is_rebalancing = |it: &Instance| {
            let mut victims = cloud.instances.iter().filter(|it| it.ended_by == Some(End::AzRebalance));
            victims.any(|victim| victim.group == group && cloud.termination_began(victim) == Some(it.launched))
        };
        let is_booting = |it: &&Instance| {
            it.ready_at.is_some_and(|ready| cloud.now < ready)
                && !(is_doomed(it) || is_in_use(it) || is_hidden(it) || is_rebalancing(it))
        };
        let is_hopeless = weather.outages_since(cloud.now - 2 * HINDSIGHT).next().is_some();
        let open = if is_hopeless { 0 } else { cloud.size(group) - cloud.live_units(group) };
        let ordered: usize = self.recent.iter().filter(|(_, from, _)| *from == group).map(|(.., nodes)| nodes).sum();
        let booting: u32 = cloud.members(group).filter(is_booting).map(|instance| instance.weight).sum();
        // What AWS has taken back since is rightly ordered again, even if AWS has launched another elsewhere.
        let is_lost = |it: &&Instance| it.group == group && cloud.now < it.launched + HINDSIGHT && is_doomed(it);
        ordered
            .saturating_sub(cloud.launched_since(cloud.now - HINDSIGHT).filter(is_lost).count())
            .min((booting + open).div_ceil(heaviest_of(&cloud.groups[group].spec, cloud)) as usize)
    }
}

/// Whether one `small` pod leaves a node that would hold the `large` one too little room for it.
fn spoils(room: &Resources, small: &PodSpec, large: &PodSpec) -> bool {
    let mut rest = room.clone();
    rest -= &small.requests;
    slots(room, small) > slots(room, large) && slots(room, large) > 0 && !large.requests.fits_in(&rest)
}

/// Even if AWS launches the smallest type.
fn passed_limit(group: usize, added: u32, Sight { cluster, cloud, .. }: Sight) -> Option<&'static str> {
    let passes = |limit: u32, amount: fn(&Machine) -> u32| {
        let live = cloud.present().filter(|it| it.is_live() && it.launched + HINDSIGHT < cloud.now);
        let new = added * cloud.machines_of(&cloud.groups[group].spec).into_iter().map(amount).min().unwrap_or(0);
        new > 0 && live.map(|it| amount(&it.machine)).sum::<u32>() + new > limit
    };
    let of_gpus = cluster.settings.max_gpus.iter().any(|(kind, limit)| kind == "all" && passes(*limit, |it| it.gpus));
    let of_memory = cluster.settings.max_memory_gib.is_some_and(|limit| passes(limit, |it| it.memory_gib));
    of_gpus.then_some("max-gpus").or(of_memory.then_some("max-memory-gib"))
}

pub(super) fn judge_target(name: &str, target: u32, cloud: &CloudModel, weather: &Weather) -> Option<String> {
    let group = cloud.group_index(name)?;
    let spec = &cloud.groups[group].spec;
    let target = target.saturating_mul(spec.weight_divisor);
    let is_order = target > cloud.size(group) && !weather.was_meddled_with(cloud.now);
    if is_order && spec.zones.iter().all(|zone| weather.is_known_to_be_full(zone, cloud.now)) {
        return Some(format!("{name} was ordered from, and has no free address"));
    }
    if target < spec.on_demand_base && spec.kind != crate::cloud::Kind::AutoScaling {
        return Some(format!("{name} was set below its on-demand target"));
    }
    let is_lowered = target < cloud.groups[group].target && !weather.was_meddled_with(cloud.now);
    (is_lowered && cloud.is_upgrading(group)).then(|| format!("{name} was lowered while EKS upgraded it"))
}

pub(super) fn is_tied(pod: &PodSpec) -> bool {
    !(pod.claims.is_empty() && pod.node_selector.0.is_empty() && pod.affinity.is_empty())
        || pod
            .spread
            .iter()
            .map(|it| &it.topology_key)
            .chain(pod.anti_affinity.iter().map(|it| &it.topology_key))
            .any(|key| key.ends_with("/zone"))
}

/// An order of so many units may bring only one node.
fn heaviest_of(spec: &GroupSpec, cloud: &CloudModel) -> u32 {
    cloud.machines_of(spec).iter().map(|machine| spec.weight(machine)).max().unwrap_or(1)
}
