//! Starts a scenario from a real cluster: its managed groups, their instances, and the pods on them.
//!
//! Nodes get the shapes that the model gives their types, and a group that mixes markets launches spot above its base.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spotfall_model::{
    GPU_RESOURCES, Group, GroupKind, Market, Node, Pod, PodSpec, SignedDuration, Snapshot, Units, labels,
};

use crate::cloud::{GroupSpec, Kind, LARGEST_TARGET, Machine, Pick};
use crate::world::World;
use crate::{Scenario, Workload};

/// The model gives each node these itself.
const OWN_LABELS: [&str; 7] =
    [labels::HOSTNAME, labels::ARCH, labels::OS, labels::INSTANCE_TYPE, labels::REGION, labels::ZONE, labels::EBS_ZONE];
/// Where only a spot price is known, it is taken to be this share of on-demand, as the model's are.
const SPOT_SHARE: f64 = 0.35;

pub(crate) struct Start<'s> {
    snapshot: &'s Snapshot,
    groups: Vec<&'s Group>,
    /// By name: pods that are alike.
    workloads: BTreeMap<String, Vec<&'s Pod>>,
}

impl<'s> Start<'s> {
    pub(crate) fn new(snapshot: &'s Snapshot) -> Result<Self, String> {
        let groups: Vec<_> = snapshot.groups.iter().filter(|group| !group.offerings.is_empty()).collect();
        if groups.is_empty() {
            return Err("the files hold no group that can be read; `spotfall plan` on them says why".to_owned());
        }
        let members: BTreeSet<_> = groups.iter().flat_map(|group| group.live_members()).map(|it| &it.id).collect();
        let nodes =
            snapshot.cluster.nodes.iter().filter(|it| it.instance.as_ref().is_some_and(|id| members.contains(id)));
        let nodes: BTreeSet<_> = nodes.map(|node| &node.name).collect();
        let mut alike = BTreeMap::<&PodSpec, Vec<_>>::new();
        for pod in
            snapshot.cluster.pods.iter().filter(|pod| !pod.is_terminating() && !pod.spec.controller.is_per_node())
        {
            if pod.node.as_ref().is_none_or(|node| nodes.contains(node)) {
                alike.entry(&pod.spec).or_default().push(pod);
            }
        }
        let mut workloads = BTreeMap::new();
        for pods in alike.into_values() {
            let owner = pods[0].workload().rsplit('/').next().unwrap_or_default().to_owned();
            let mut names = (1..).map(|number| if number == 1 { owner.clone() } else { format!("{owner}.{number}") });
            workloads.extend(names.find(|name| !workloads.contains_key(name)).map(|name| (name, pods)));
        }
        Ok(Self { snapshot, groups, workloads })
    }

    /// The scenario's own settings override the cluster's, and its groups and workloads come after them.
    pub(crate) fn scenario(&self, own: &Scenario) -> Scenario {
        let mut scenario = own.clone();
        for (key, value) in &self.snapshot.good_settings {
            scenario.settings.entry(key.clone()).or_insert_with(|| value.clone().into());
        }
        let machines: BTreeMap<_, _> =
            self.groups.iter().flat_map(|it| machines(it)).map(|it| (it.name.clone(), it)).collect();
        scenario.instance_types.extend(machines.into_values());
        scenario.groups.splice(..0, self.groups.iter().map(|group| group_spec(group, &self.snapshot.cluster.nodes)));
        let workload = |(name, pods): (&String, &Vec<&Pod>)| Workload {
            name: name.clone(),
            replicas: pods.len() as u32,
            stateful: pods[0].spec.controller == spotfall_model::Controller::StatefulSet,
            ..Workload::default()
        };
        scenario.workloads.splice(..0, self.workloads.iter().map(workload));
        scenario
    }

    /// For a world that was made from [`Self::scenario`].
    pub(crate) fn fill(&self, World { cloud, cluster, .. }: &mut World) {
        let mut node_names = BTreeMap::new();
        for (index, group) in self.groups.iter().enumerate() {
            for member in group.live_members() {
                node_names.extend(cloud.adopt(index, &member.pool).map(|instance| (&member.id, instance.node_name())));
            }
            cloud.set_bounds(index, (group.min.0 / unit(group)).min(LARGEST_TARGET));
        }
        let real = &self.snapshot.cluster;
        let renamed: BTreeMap<_, _> =
            real.nodes.iter().filter_map(|node| Some((&node.name, node_names.get(node.instance.as_ref()?)?))).collect();
        for (index, pods) in self.workloads.values().enumerate() {
            let nodes =
                pods.iter().map(|pod| pod.node.as_ref().and_then(|name| renamed.get(name)).map(|it| (*it).clone()));
            cluster.adopt_workload(index, Arc::clone(&pods[0].spec), nodes, cloud.now);
        }
        cluster.adopt_objects(real);
    }
}

/// A group that counts MiB has targets far above what the model allows, so sizes are divided by this.
fn unit(group: &Group) -> u32 {
    let lightest = group.offerings.iter().map(|it| it.weight.0).min().unwrap_or(1).max(1);
    if group.offerings.iter().all(|it| it.weight.0.is_multiple_of(lightest)) { lightest } else { 1 }
}

fn group_spec(group: &Group, nodes: &[Node]) -> GroupSpec {
    let with_gpus = nodes.iter().filter(|node| node.shape.devices.iter().any(|device| device.gpu_resource().is_some()));
    let with_gpus: BTreeSet<_> = with_gpus.flat_map(|node| &node.instance).collect();
    let (shape, size) = (&group.offerings[0].shape, |units: Units| (units.0 / unit(group)).min(LARGEST_TARGET));
    let is_shared =
        |key: &String, value: &String| group.offerings.iter().all(|it| it.shape.labels.get(key) == Some(value));
    let mut labels = shape.labels.clone();
    labels.retain(|key, value| !OWN_LABELS.contains(&key.as_str()) && is_shared(key, value));
    let weights: BTreeMap<_, _> =
        group.offerings.iter().map(|it| (it.instance_type.clone(), size(it.weight))).collect();
    let is_spot = group.distribution.spot_percent > 0;
    GroupSpec {
        name: group.name.clone(),
        kind: match group.kind {
            GroupKind::AutoScaling => Kind::AutoScaling,
            GroupKind::Ec2Fleet => Kind::Ec2Fleet,
            GroupKind::SpotFleet => Kind::SpotFleet,
        },
        market: if is_spot { Market::Spot } else { Market::OnDemand },
        on_demand_base: if is_spot { size(group.distribution.on_demand_base) } else { 0 },
        types: weights.keys().cloned().collect(),
        weights: if weights.values().all(|weight| *weight == 1) { BTreeMap::new() } else { weights },
        picks: Pick::Any,
        zones: group.zones().into_iter().map(str::to_owned).collect(),
        max: size(group.max),
        labels,
        taints: shape.taints.clone(),
        tags: tags(group),
        az_rebalance: group.rebalances_zones,
        publishes_devices: group.members.iter().any(|member| with_gpus.contains(&member.id)),
        ..GroupSpec::default()
    }
}

/// Those that say where the group comes in the choice, and which of its nodes may go.
fn tags(group @ Group { removal, .. }: &Group) -> BTreeMap<String, String> {
    let (flag, seconds) = (|it: bool| it.to_string(), |it: SignedDuration| format!("{}s", it.as_secs()));
    let declared = group.prepaid.iter().find(|it| it.pool.is_none());
    let tags = [
        ("priority", Some(group.priority.to_string())),
        ("prepaid", declared.map(|it| (it.free.0 / unit(group)).to_string())),
        ("scale-down", removal.scale_down.map(flag)),
        ("return-to-spot", removal.return_to_spot.map(flag)),
        ("consolidation", removal.consolidation.map(flag)),
        ("consolidate-after", removal.consolidate_after.map(seconds)),
        ("replace-drifted", removal.replace_drifted.map(flag)),
        ("max-node-age", removal.max_node_age.map(|it| if it.is_zero() { "none".to_owned() } else { seconds(it) })),
    ];
    tags.into_iter().filter_map(|(key, value)| Some((format!("spotfall/{key}"), value?))).collect()
}

fn machines(group: &Group) -> impl Iterator<Item = Machine> {
    group.offerings.iter().map(|offering| Machine {
        name: offering.instance_type.clone(),
        vcpus: offering.vcpus,
        memory_gib: offering.memory_mib.div_ceil(1024),
        price: offering.price.dollars() / if offering.market == Market::Spot { SPOT_SHARE } else { 1.0 },
        gpus: offering.shape.allocatable.get(GPU_RESOURCES[0]) as u32,
        arm: offering.shape.labels.get(labels::ARCH).is_some_and(|it| it == "arm64"),
    })
}
