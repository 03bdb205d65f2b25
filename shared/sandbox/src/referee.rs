//! Holds Spotfall to its promises. It sees the world as it truly is, and shares nothing with the planner.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use spotfall_model::{Market, Patience, Plan, Pod, PodSpec, SignedDuration, Timestamp};

use crate::cloud::{Actor, CloudModel, End, GroupSpec, Instance, Kind, Machine, SHED_DELAY, State};
use crate::cluster::ClusterModel;

/// An order may answer demand that was seen this long ago.
const HINDSIGHT: SignedDuration = SignedDuration::from_secs(45);

#[derive(Default)]
pub(crate) struct Referee {
    pub violations: Vec<String>,
    pub max_nodes: Option<u32>,
    /// The nodes that the waiting pods could need, at each recent step.
    needs: VecDeque<(Timestamp, usize)>,
    /// Spotfall's recent orders: when, from which group, and for how many nodes at the least.
    orders: Vec<(Timestamp, usize, usize)>,
    /// Pods that died in the one way that Spotfall cannot prevent: see [`Self::judge_deaths`].
    pub unavoidable: usize,
    /// Spotfall has finished a pass that showed it a member as a node of this cluster.
    pub knows_its_cluster: bool,
    incapacitated: Vec<Timestamp>,
    amnesia: Option<Timestamp>,
    /// Groups that have been unbalanced ever since Spotfall chose to end one of their nodes.
    tipped: BTreeSet<usize>,
    meddling: Option<Timestamp>,
    /// A request that has met an outage is rightly given up on.
    last_outage: Option<Timestamp>,
}

impl Referee {
    fn object(&mut self, cloud: &CloudModel, violation: String) {
        self.violations.push(format!("{:.0}: {violation}", cloud.now.strftime("%H:%M:%S")));
    }

    pub(crate) fn note_amnesia(&mut self, now: Timestamp) {
        self.amnesia = Some(now);
    }

    /// Just before the call. A node that is doomed or broken has to go, whatever that does to its group.
    pub(crate) fn note_termination(&mut self, id: &str, cluster: &ClusterModel, cloud: &CloudModel) {
        let Some(instance) = cloud.instances.iter().find(|instance| instance.id == id) else { return };
        let is_working = cluster.state.nodes.iter().any(|node| node.is_ready && node.instance.as_deref() == Some(id));
        if is_working && !is_doomed(instance) && !cloud.is_unbalanced(instance.group) {
            self.tipped.insert(instance.group);
        }
    }

    pub(crate) fn note_meddling(&mut self, now: Timestamp) {
        self.meddling = Some(now);
    }

    pub(crate) fn note_incapacity(&mut self, now: Timestamp) {
        self.incapacitated.push(now);
    }

    /// No node with running pods is ended by our action without a drain. A launch that lands as the
    /// target is lowered cannot be protected beforehand, so Spotfall has to be able to act to save it.
    pub(crate) fn judge_deaths(&mut self, lost: &[(Pod, &Instance)], cloud: &CloudModel) {
        for (pod, instance) in lost {
            let could_not_act =
                self.incapacitated.iter().any(|at| (instance.launched..=instance.launched + SHED_DELAY).contains(at));
            if instance.ended_by == Some(End::Shed(Actor::Spotfall)) && instance.is_late && could_not_act {
                self.unavoidable += 1;
            } else if matches!(instance.ended_by, Some(End::ByCall(Actor::Spotfall) | End::Shed(Actor::Spotfall)))
                || (instance.ended_by == Some(End::AzRebalance) && self.tipped.contains(&instance.group))
            {
                self.object(cloud, format!("{} was killed with {}: {:?}", pod.name, instance.id, instance.ended_by));
            }
        }
        self.tipped.retain(|group| cloud.is_unbalanced(*group));
    }

    /// A pod is evicted only from a marked node. Its own refusal, and its budget, hold unless the
    /// node is doomed.
    pub(crate) fn judge_eviction(
        &mut self,
        pod: &Pod,
        ignores_budget: bool,
        cluster: &ClusterModel,
        cloud: &CloudModel,
    ) {
        let Some(node) = cluster.state.nodes.iter().find(|node| pod.node.as_ref() == Some(&node.name)) else { return };
        let instance = cloud.instances.iter().find(|instance| node.instance.as_ref() == Some(&instance.id));
        let refuses = matches!(pod.spec.eviction.consent, spotfall_model::Consent::Refused { .. });
        if (ignores_budget || refuses) && !instance.is_some_and(is_doomed) {
            self.object(
                cloud,
                format!("{} was removed from {} against its budget or its annotation", pod.name, node.name),
            );
        }
    }

    /// At the worst, each workload's waiting pods need nodes of their own, of the smallest type.
    pub(crate) fn note_demand(&mut self, cluster: &ClusterModel, cloud: &CloudModel) {
        let leaving: Vec<_> = cluster
            .state
            .nodes
            .iter()
            .filter(|node| node.marks.removal.is_some() || is_on(node, cloud, is_doomed))
            .map(|node| &node.name)
            .collect();
        let mut waiting: BTreeMap<&str, (&PodSpec, usize)> = BTreeMap::new();
        for pod in cluster.state.pods.iter().filter(|pod| !pod.spec.controller.is_per_node()) {
            if pod.node.as_ref().is_none_or(|node| leaving.contains(&node)) {
                waiting.entry(&pod.spec.workload).or_insert((&pod.spec, 0)).1 += 1;
            }
        }
        let nodes = |(spec, pods): &(&PodSpec, usize)| {
            let machines = cloud.groups.iter().flat_map(|group| cloud.machines_of(&group.spec));
            // A pod that is tied to a zone may take an attempt in each.
            let attempts =
                cloud.groups.iter().map(|group| group.spec.zones.len()).max().filter(|_| !spec.claims.is_empty());
            pods.div_ceil(machines.map(|machine| slots(machine, spec)).filter(|slots| *slots > 0).min().unwrap_or(1))
                * attempts.unwrap_or(1)
        };
        self.last_outage = cloud.outages.first().map(|_| cloud.now).or(self.last_outage);
        self.needs.push_back((cloud.now, waiting.values().map(nodes).sum()));
        self.needs.pop_front_if(|(at, _)| *at + HINDSIGHT < cloud.now);
    }

    /// Bounds hold, and the same demand is not bought twice. `before` is the group's size before the call.
    pub(crate) fn judge_order(&mut self, group: usize, before: u32, cloud: &CloudModel) {
        let (spec, now) = (&cloud.groups[group].spec, cloud.now);
        let target = cloud.latest_target(group);
        if !(spec.min..=spec.max).contains(&target) {
            self.object(cloud, format!("{} was set to {target}, outside its bounds", spec.name));
        }
        let added = (target.max(cloud.live_units(group)).saturating_sub(before) / heaviest_of(spec, cloud)) as usize;
        let is_excused = [self.amnesia, self.meddling].iter().flatten().any(|at| now < *at + HINDSIGHT);
        if added == 0 || is_excused {
            return;
        }
        let live =
            cloud.instances.iter().filter(|instance| instance.is_live() && instance.launched + HINDSIGHT < now).count();
        if self.max_nodes.is_some_and(|limit| live + added > limit as usize) {
            self.object(cloud, format!("an order to {} passes the cluster's limit on nodes", spec.name));
        }
        self.orders.retain(|(at, ..)| now < *at + HINDSIGHT);
        self.orders.push((now, group, added));

        // What was lately ordered on this market, and is still on its way.
        let mut outstanding = 0;
        for (index, other) in cloud
            .groups
            .iter()
            .enumerate()
            .filter(|(_, other)| other.spec.market == spec.market && other.spec.on_demand_base == 0)
        {
            let is_booting =
                |instance: &&Instance| !is_doomed(instance) && instance.ready_at.is_some_and(|ready| now < ready);
            let open = if self.last_outage.is_none_or(|at| at + 2 * HINDSIGHT < now) {
                cloud.latest_target(index).saturating_sub(cloud.live_units(index))
            } else {
                0
            };
            let ordered: usize =
                self.orders.iter().filter(|(_, from, _)| *from == index).map(|(.., nodes)| nodes).sum();
            let booting: u32 = cloud.members(index).filter(is_booting).map(|instance| instance.weight).sum();
            outstanding += ordered.min((booting + open).div_ceil(heaviest_of(&other.spec, cloud)) as usize);
        }
        let needed = self.needs.iter().map(|(_, nodes)| *nodes).max().unwrap_or(0);
        if outstanding > needed {
            self.object(
                cloud,
                format!(
                    "{outstanding} {} nodes are on their way after an order to {}, and {needed} would do",
                    spec.market, spec.name
                ),
            );
        }
    }

    /// What must hold once the faults have ended and the cluster has had time to settle.
    pub(crate) fn loose_ends(&self, cluster: &ClusterModel, cloud: &CloudModel, plan: &Plan) -> Vec<String> {
        let mut ends: Vec<_> = plan.actions.iter().map(|action| format!("the plan is not empty: {action}")).collect();
        let has_room =
            cluster.state.settings.max_nodes.is_none_or(|limit| cluster.state.nodes.len() + 2 <= limit as usize);
        for pod in cluster
            .pending()
            .filter(|pod| has_room && (0..cloud.groups.len()).any(|group| could_grow_for(pod, group, cloud)))
        {
            ends.push(format!("{} is still pending", pod.name));
        }
        for node in cluster.state.nodes.iter().filter(|node| node.marks != Default::default()) {
            ends.push(format!("{} is still marked: {:?}", node.name, node.marks));
        }
        // Until it has seen a member join, Spotfall could be looking at the wrong cluster. It may then only warn.
        let may_only_warn = !self.knows_its_cluster && plan.warnings.iter().any(|it| it.contains("have no Node"));
        for instance in cloud.instances.iter().filter(|instance| instance.is_running()) {
            let is_stray = instance.ready_at.is_none() && !may_only_warn;
            if instance.protected || is_stray || matches!(instance.state, State::Held(_)) {
                ends.push(format!("{} is still protected, held by a hook, or without a node", instance.id));
            }
        }
        for (index, group) in cloud.groups.iter().enumerate() {
            let (live, heaviest) =
                (cloud.live_units(index), cloud.members(index).map(|it| it.weight).max().unwrap_or(1));
            if live < group.target || (group.spec.kind != Kind::AutoScaling && live >= group.target + heaviest) {
                ends.push(format!("{} has {live} for a target of {}", group.spec.name, group.target));
            }
        }
        ends
    }
}

/// An order of so many units may bring only one node.
fn heaviest_of(spec: &GroupSpec, cloud: &CloudModel) -> u32 {
    cloud.machines_of(spec).iter().map(|machine| spec.weight(machine)).max().unwrap_or(1)
}

fn is_doomed(instance: &Instance) -> bool {
    instance.warned.is_some() || instance.maintenance.is_some() || !instance.is_live()
}

fn is_on(node: &spotfall_model::Node, cloud: &CloudModel, test: fn(&Instance) -> bool) -> bool {
    cloud.instances.iter().any(|instance| test(instance) && node.instance.as_ref() == Some(&instance.id))
}

/// How many such pods a node is sure to hold, beside its DaemonSet pod and with a tenth less memory.
fn slots(machine: &Machine, pod: &PodSpec) -> usize {
    let (room, asked) = (machine.allocatable(), &pod.requests);
    let by_size = ((room.milli_cpu - 150) / asked.milli_cpu.max(1))
        .min(room.memory / 10 * 9 / asked.memory.max(1))
        .min(room.pods - 1);
    let is_choosy = !pod.anti_affinity.is_empty() || !pod.spread.is_empty() || !asked.extended.is_empty();
    by_size.min(if is_choosy { 1 } else { i64::MAX }) as usize
}

/// Whether a new node of this group would surely take a pod that asks only for resources.
fn could_grow_for(pod: &Pod, group: usize, cloud: &CloudModel) -> bool {
    let spec = &cloud.groups[group].spec;
    let machines = cloud.machines_of(spec);
    let is_plain = pod.spec.claims.is_empty()
        && pod.spec.spread.is_empty()
        && pod.spec.node_selector.0.is_empty()
        && pod.spec.requests.extended.is_empty();
    is_plain
        && spec.taints.is_empty()
        && machines.iter().all(|machine| slots(machine, &pod.spec) > 0)
        && machines.iter().all(|machine| cloud.live_units(group) + spec.weight(machine) <= spec.max)
        && (pod.spec.purchase.patience != Patience::Endless || cloud.next_market(group) == Market::Spot)
}
