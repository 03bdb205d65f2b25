//! Judges Spotfall as a user would. It sees the world as it truly is, and shares nothing with the
//! planner but the scheduler's filters.

mod ahead;
mod choices;
mod churn;
mod loose_ends;
mod orders;
mod orphans;
mod progress;
mod room;
mod safety;
mod thrift;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use spotfall_model::{ClusterState, Market, Node, Plan, Pod, ProvisioningRequest, SignedDuration, Timestamp};

use self::choices::Choices;
use self::churn::Churn;
use self::orders::Orders;
use self::orphans::Orphans;
use self::progress::Progress;
use crate::cloud::{CloudModel, Failure, Instance, Outage};
use crate::lookup::pods_by_node;

/// A call may answer what was seen this long ago.
const HINDSIGHT: SignedDuration = SignedDuration::from_secs(45);

/// Show it the world about once a second with [`Self::observe`], and tell it of each deed as it is done.
#[derive(Default)]
pub struct Referee {
    violations: Vec<String>,
    weather: Weather,
    orders: Orders,
    churn: Churn,
    choices: Choices,
    progress: Progress,
    orphans: Orphans,
    /// Spotfall has finished a pass that showed it a member as a node of this cluster.
    pub(crate) knows_its_cluster: bool,
}

/// What Spotfall has had to put up with.
#[derive(Default)]
struct Weather {
    /// When anything was changed from outside.
    changes: Vec<Timestamp>,
    /// When someone last changed a group or the table behind its back.
    meddling: Option<Timestamp>,
    /// When it last crashed, froze or got no answer.
    incapacity: Option<Timestamp>,
    /// When a group could last not be read, or a fleet was stuck in a modification.
    hindrance: Option<Timestamp>,
    /// When the referee first looked.
    began: Option<Timestamp>,
    /// How many instances AWS has shed after a target was lowered.
    victims: usize,
    /// Every outage there has been, and when it was last in force.
    outages: Vec<(Outage, Timestamp)>,
    /// By zone: since when its subnet has been full.
    full_subnets: BTreeMap<String, Timestamp>,
}

/// The world at one moment.
#[derive(Clone, Copy)]
struct Sight<'a> {
    cluster: &'a ClusterState,
    cloud: &'a CloudModel,
    weather: &'a Weather,
    by_node: &'a OnceCell<BTreeMap<&'a str, Vec<&'a Pod>>>,
}

impl Referee {
    /// Every promise that has been broken so far.
    pub fn violations(&self) -> &[String] {
        &self.violations
    }

    pub fn observe(&mut self, cluster: &ClusterState, cloud: &CloudModel) {
        self.weather.note_outages(cloud);
        self.weather.note_victims(cloud);
        let sight = Sight { cluster, cloud, weather: &self.weather, by_node: &OnceCell::new() };
        self.orders.note_demand(sight);
        self.churn.find_replacements(sight);
        self.choices.note(sight);
        let mut objections: Vec<_> = cluster.nodes.iter().filter_map(|it| self.churn.judge_marks(it, sight)).collect();
        objections.extend(cluster.nodes.iter().filter_map(|it| self.choices.judge_marks(it, sight)));
        objections.extend(self.progress.observe(sight));
        objections.extend(self.orphans.observe(sight));
        self.object_to_all(cloud.now, objections);
    }

    /// After Spotfall has changed a node's marks, which it may change back before the next look.
    pub(crate) fn judge_marks(&mut self, node: Option<&Node>, cluster: &ClusterState, cloud: &CloudModel) {
        let sight = Sight { cluster, cloud, weather: &self.weather, by_node: &OnceCell::new() };
        let objection = node.and_then(|node| self.churn.judge_marks(node, sight));
        self.object_to_all(cloud.now, objection);
    }

    /// A workload was scaled, a node was warned, capacity ran out, or the like.
    pub fn note_change(&mut self, now: Timestamp) {
        self.weather.changes.push(now);
    }

    /// Someone else set a target, ended an instance or wiped the table.
    pub fn note_meddling(&mut self, now: Timestamp) {
        self.weather.meddling = Some(now);
    }

    pub(crate) fn note_hindrance(&mut self, until: Timestamp) {
        self.weather.hindrance = self.weather.hindrance.max(Some(until));
    }

    pub(crate) fn note_incapacity(&mut self, now: Timestamp) {
        self.weather.incapacity = Some(now);
    }

    /// For a pod that was running on a working node when its instance was powered off.
    pub fn judge_death(&mut self, pod: &str, instance: &Instance, now: Timestamp) {
        self.object_to_all(now, safety::judge_death(pod, instance));
    }

    /// For a pod that Spotfall has evicted or, with `ignores_budget`, deleted. Call it before the next look.
    pub fn judge_eviction(&mut self, pod: &Pod, ignores_budget: bool, cluster: &ClusterState, cloud: &CloudModel) {
        let sight = Sight { cluster, cloud, weather: &self.weather, by_node: &OnceCell::new() };
        let objections = [
            safety::judge_eviction(pod, ignores_budget, sight),
            self.churn.judge_eviction(pod, sight),
            choices::judge_eviction(pod, sight),
        ];
        self.object_to_all(cloud.now, objections.into_iter().flatten());
    }

    /// After a call of Spotfall's on a group whose [size](CloudModel::size) was `before`.
    pub fn judge_resize(&mut self, group: usize, before: u32, cluster: &ClusterState, cloud: &CloudModel) {
        if cloud.size(group) > before {
            self.observe(cluster, cloud);
        }
        let objections = self.orders.judge(
            group,
            before,
            Sight { cluster, cloud, weather: &self.weather, by_node: &OnceCell::new() },
        );
        self.object_to_all(cloud.now, objections);
    }

    /// Before the call.
    pub(crate) fn judge_node_deletion(
        &mut self,
        name: &str,
        is_starting: impl Fn(&Pod) -> bool,
        cluster: &ClusterState,
        cloud: &CloudModel,
    ) {
        let sight = Sight { cluster, cloud, weather: &self.weather, by_node: &OnceCell::new() };
        let Some(node) = cluster.nodes.iter().find(|node| node.name == name) else { return };
        let objections = self.orphans.judge_node_deletion(node, is_starting, sight);
        self.object_to_all(cloud.now, objections);
    }

    /// As Spotfall marks a request Provisioned.
    pub(crate) fn judge_provisioning(
        &mut self,
        request: &ProvisioningRequest,
        cluster: &ClusterState,
        cloud: &CloudModel,
    ) {
        let sight = Sight { cluster, cloud, weather: &self.weather, by_node: &OnceCell::new() };
        self.object_to_all(cloud.now, ahead::judge_provisioning(request, sight));
    }

    /// Before a call to `LaunchInstances`, which may repeat one that was decided on long before.
    pub(crate) fn judge_launch(&mut self, zone: &str, decided: Timestamp, now: Timestamp) {
        if self.weather.is_known_to_be_full(zone, decided) {
            self.object(now, &format!("a launch was sent to {zone}, which has no free address"));
        }
    }

    /// Before Spotfall sets a target.
    pub(crate) fn judge_target(&mut self, group: &str, target: u32, cloud: &CloudModel) {
        self.object_to_all(cloud.now, orders::judge_target(group, target, cloud, &self.weather));
    }

    /// What is amiss, if the faults have ended and the cluster has had time to settle. `plan` is a dry run.
    pub fn loose_ends(&self, cluster: &ClusterState, cloud: &CloudModel, plan: &Plan) -> Vec<String> {
        loose_ends::list(
            Sight { cluster, cloud, weather: &self.weather, by_node: &OnceCell::new() },
            plan,
            self.knows_its_cluster,
        )
    }

    /// Whether anything but the nodes that are marked as leaving gives a reason to buy.
    pub(crate) fn has_other_demand(&self, cluster: &ClusterState, cloud: &CloudModel) -> bool {
        let is_ahead =
            ahead::open_requests(cluster).next().is_some() || !ahead::headroom(cluster, cloud.now).is_empty();
        is_ahead || cluster.pods.iter().any(|pod| pod.node.is_none()) || cloud.running().any(is_doomed)
    }

    pub(crate) fn object(&mut self, now: Timestamp, violation: &str) {
        self.violations.push(format!("{:.0}: {violation}", now.strftime("%H:%M:%S")));
    }

    fn object_to_all(&mut self, now: Timestamp, violations: impl IntoIterator<Item = String>) {
        violations.into_iter().for_each(|violation| self.object(now, &violation));
    }
}

impl Weather {
    fn note_outages(&mut self, cloud: &CloudModel) {
        let is_full = |zone: &str| cloud.outages.iter().any(|outage| outage.fills_subnet_in(zone));
        self.full_subnets.retain(|zone, _| is_full(zone));
        for zone in cloud.groups.iter().flat_map(|group| &group.spec.zones).filter(|zone| is_full(zone)) {
            self.full_subnets.entry(zone.clone()).or_insert(cloud.now);
        }
        let broken = (0..cloud.groups.len()).filter(|group| !cloud.template_joins(*group)).flat_map(|group| {
            let group = Some(cloud.groups[group].spec.name.clone());
            let outage = Outage { group, launches: Failure::NeverJoin, ..Outage::default() };
            [Market::Spot, Market::OnDemand].map(|market| Outage { market, ..outage.clone() })
        });
        for outage in cloud.outages.iter().cloned().chain(broken) {
            let outage = Outage { spare: 0, late: 0, ..outage };
            match self.outages.iter_mut().find(|(known, _)| *known == outage) {
                Some((_, last)) => *last = cloud.now,
                None => self.outages.push((outage, cloud.now)),
            }
        }
    }

    /// A lowered target takes effect some time after the change, and is as much of a change then. AZRebalance is
    /// not counted, since Spotfall can set it off: the evictions that follow are Spotfall's own.
    fn note_victims(&mut self, cloud: &CloudModel) {
        self.began.get_or_insert(cloud.now);
        if std::mem::replace(&mut self.victims, cloud.shed) < cloud.shed {
            self.changes.push(cloud.now);
            self.meddling = Some(cloud.now);
        }
    }

    fn outages_since(&self, since: Timestamp) -> impl Iterator<Item = &Outage> {
        self.outages.iter().filter(move |(_, last)| *last >= since).map(|(outage, _)| outage)
    }

    fn is_known_to_be_full(&self, zone: &str, at: Timestamp) -> bool {
        self.full_subnets.get(zone).is_some_and(|since| *since + HINDSIGHT < at)
    }

    fn was_meddled_with(&self, now: Timestamp) -> bool {
        self.meddling.is_some_and(|at| now < at + HINDSIGHT)
    }

    /// Whether nothing at all has got in Spotfall's way.
    fn is_calm_since(&self, since: Timestamp) -> bool {
        self.changes.last().copied().max(self.incapacity).max(self.hindrance).is_none_or(|last| last < since)
            && self.outages_since(since).next().is_none()
    }
}

impl<'a> Sight<'a> {
    fn instance_of(self, node: &Node) -> Option<&'a Instance> {
        Some(&self.cloud.instances[self.cloud.index_of(node.instance.as_ref()?)?])
    }

    fn pods(self, node: &str) -> &'a [&'a Pod] {
        self.by_node.get_or_init(|| pods_by_node(self.cluster)).get(node).map_or(&[], Vec::as_slice)
    }

    /// A node's pods, without its own daemons.
    fn workload_pods(self, node: &Node) -> impl Iterator<Item = &'a Pod> {
        self.pods(&node.name).iter().copied().filter(|pod| !pod.spec.controller.is_per_node())
    }
}

fn is_doomed(instance: &Instance) -> bool {
    instance.warned.is_some() || instance.maintenance.is_some() || !instance.is_live()
}

fn refuses_eviction(pod: &Pod) -> bool {
    matches!(pod.spec.eviction.consent, spotfall_model::Consent::Refused { .. })
}
