//! Why a pod has no node and why a node stays, as data and in words.

use std::fmt::Display;

use serde::{Serialize, Serializer};
use thiserror::Error;

use crate::{GroupObstacle, Market, REMOVAL_TAINT, Timestamp, Units, hints, suspend_az_rebalance_command};

/// Serializes as the reason's own fields plus a `message` for people.
#[derive(Clone, Debug, PartialEq)]
pub struct Explained<T>(pub T);

impl<T: Serialize + Display> Serialize for Explained<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct WithMessage<'a, T> {
            #[serde(flatten)]
            reason: &'a T,
            message: String,
        }
        WithMessage { reason: &self.0, message: self.0.to_string() }.serialize(serializer)
    }
}

/// The scheduler filter that a pod fails on a node.
#[derive(Clone, Debug, PartialEq, Error, Serialize)]
#[serde(tag = "filter", rename_all = "kebab-case")]
pub enum FilterFailure {
    #[error("{}", hints::shortage(resource, *needed, *free, instance_type))]
    Resource { resource: String, needed: i64, free: i64, instance_type: String },
    #[error("does not tolerate the taint {taint}")]
    Taint { taint: String },
    #[error("needs a node with {requirement}, which {instance_type} in {zone} lacks{}", hints::label_tag(requirement))]
    Labels { requirement: String, instance_type: String, zone: String },
    #[error("host port {port} is taken")]
    HostPort { port: u16 },
    #[error("the claim {claim} needs a node with {requirement}")]
    VolumeReach { claim: String, requirement: String },
    #[error("the claim {claim} {problem}")]
    Claim { claim: String, problem: &'static str },
    #[error("would pass the limit of {limit} {driver} volumes on a node")]
    VolumeLimit { driver: String, limit: u32 },
    #[error("no pod that it must be near runs in the same {topology_key}")]
    Affinity { topology_key: String },
    #[error("pod anti-affinity rules out this {topology_key}")]
    AntiAffinity { topology_key: String },
    #[error("would be spread too unevenly over {topology_key}")]
    Spread { topology_key: String },
    #[error("needs the node label {topology_key}, for its spread or affinity")]
    MissingTopology { topology_key: String },
    #[error("depends on {topology_key}, and AWS decides which one a new node is in")]
    UncertainTopology { topology_key: String },
    #[error("the {claim} {problem}")]
    Device { claim: String, problem: String },
}

/// Why a group cannot grow for any pod.
#[derive(Clone, Debug, PartialEq, Error, Serialize)]
#[serde(tag = "fault", rename_all = "kebab-case")]
pub enum GroupFault {
    #[error("{problem}")]
    Unreadable { problem: String },
    #[error("its Launch process is suspended; resume it with `aws autoscaling resume-processes`")]
    LaunchSuspended,
    #[error("it is being deleted")]
    Deleting,
    #[error("another AWS service operates it")]
    Operated,
    #[error("it is tagged spotfall/mode=shadow")]
    Shadow,
    #[error("Cluster Autoscaler is acting on it; take it out of Cluster Autoscaler's discovery, or stop that")]
    OtherAutoscaler,
    #[error("the what-if leaves it nothing to launch")]
    TakenAway,
    #[error("it is stuck in the state `modifying`")]
    StuckModifying,
}

/// Why one group does not take one pod.
#[derive(Clone, Debug, PartialEq, Error, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Obstacle {
    #[error(transparent)]
    Misfit(FilterFailure),
    #[error(transparent)]
    Fault(GroupFault),
    #[error("at its maximum size of {max}; raise that to let it grow")]
    AtMaximum { max: Units },
    #[error("one more node would pass the setting `{setting}` of {limit}")]
    Limit { setting: &'static str, limit: u32 },
    #[error("the setting `paused` is on")]
    Paused,
    #[error("held off until {until:.0}: {cause}")]
    HeldOff { until: Timestamp, cause: String },
    #[error("has not filled the {unfilled} already asked of it")]
    Stalled { unfilled: Units },
    /// No longer given: a waiting pod comes before zone balance.
    #[error(
        "a node in {zone} would unbalance it, and AZRebalance would then terminate nodes without a drain; run `{}`",
        suspend_az_rebalance_command(group)
    )]
    WouldUnbalance { group: String, zone: String },
    #[error("{attempts} launches missed the zone that the pod needs; use a group per zone, or allow LaunchInstances")]
    ZoneMissed { attempts: u32 },
    #[error("on-demand, which the pod's annotation forbids")]
    OnDemandForbidden,
    #[error("on-demand, and the pod waits for spot until {until:.0}")]
    StillPatient { until: Timestamp },
    #[error("spot, and the pod cannot wait for it any longer")]
    OutOfPatience,
    #[error("no better a place for the pod than where it runs")]
    NoBetter,
    #[error("its next instance would not be {market}")]
    OtherMarket { market: Market },
    #[error("{subnet} has no free address; free some, or give the group another subnet")]
    SubnetFull { subnet: String },
    #[error("runs Windows, and the pod does not ask for that; give a Windows pod the node selector kubernetes.io/os")]
    Windows,
    #[error("launches only into its capacity reservations, and they have no room there")]
    ReservationFull,
}

/// Why nothing is bought for a pod.
#[derive(Clone, Debug, PartialEq, Error, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Unplaced {
    #[error("no group can take it. {}", by_reason(groups))]
    NoGroup { groups: Vec<GroupObstacle> },
    #[error("no group is managed; tag an Auto Scaling group or fleet spotfall/cluster=<cluster name>")]
    NothingManaged,
    #[error("no node would help: {0}")]
    Blocked(FilterFailure),
    #[error(
        "{purchases} purchases in a row went unused, so buying pauses until {until:.0}. Spotfall expects the pod \
         to fit on a new node of {group}. The scheduler says: {scheduler}"
    )]
    Fruitless { purchases: u32, until: Timestamp, group: String, scheduler: String },
    #[error("uses {feature}, which Spotfall does not model; grow its group by other means")]
    NotModelled { feature: &'static str },
    #[error("belongs to the scheduler {scheduler}{}", hints::other_scheduler(scheduler))]
    OtherScheduler { scheduler: String },
    #[error("{problem}")]
    BadAnnotation { problem: String },
    #[error("has no room on the other nodes, and its move is not worth a new one")]
    NoRoom,
    #[error("fits {group}, so it is left to Cluster Autoscaler until {until:.0}")]
    LeftToAutoscaler { group: String, until: Timestamp },
    #[error("was not reached before planning had to stop, and is left for the next pass")]
    OutOfTime,
    #[error("has not been tried by the scheduler yet")]
    Untried,
    #[error("has scheduling gates")]
    Gated,
    #[error("is preempting other pods on {node}")]
    Preempting { node: String },
    #[error("has priority {priority}, which is below `expendable-priority-cutoff`")]
    Expendable { priority: i32 },
    #[error("asks for no node before {until:.0}")]
    Delayed { until: Timestamp },
    #[error("only {possible} of the {needed} pods that {gang} needs at once can have room, so none gets it: {}", cause.0)]
    NotAll { gang: String, needed: usize, possible: usize, cause: Box<Explained<Unplaced>> },
    #[error("{gang} {problem}")]
    GangFault { gang: String, problem: String },
    #[error(
        "{gang} did not start within `gang-timeout`, so its nodes are given back, and it gets none before {until:.0}"
    )]
    GangTimedOut { gang: String, until: Timestamp },
    #[error("gets its room from the ProvisioningRequest {request}, which has not been provisioned")]
    AwaitsRequest { request: String },
    #[error("has no room on the nodes that there are, and nothing is bought for it")]
    NotBoughtFor,
    #[error("gives way to pods that the setting `{setting}` keeps waiting")]
    GivesWay { setting: &'static str },
}

impl Unplaced {
    /// For the pods of a gang, why one of them has no room.
    pub fn cause(&self) -> &Self {
        if let Self::NotAll { cause, .. } = self { &cause.0 } else { self }
    }
}

/// Why a node is not removed.
#[derive(Clone, Debug, PartialEq, Error, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum KeepReason {
    #[error("it is in no managed group")]
    Unmanaged,
    #[error("it is still starting")]
    Arriving,
    #[error("another tool is removing it")]
    RemovedByOthers,
    #[error("the setting `paused` is on")]
    Paused,
    #[error("scale-down is turned off")]
    Disabled,
    #[error("it has the annotation {annotation}")]
    Pinned { annotation: &'static str },
    #[error("its group cannot be changed now")]
    GroupUnavailable,
    #[error("not everything that its removal depends on could be read")]
    IncompleteData,
    #[error("{unready} of {nodes} nodes are unready, so nothing is removed voluntarily")]
    ClusterUnhealthy { unready: usize, nodes: usize },
    #[error("its group is at its minimum size of {min}")]
    AtMinimum { min: Units },
    #[error("its group's split between spot and on-demand requires it")]
    RequiredByDistribution,
    #[error(
        "removing it would unbalance its group, and AZRebalance would then terminate nodes without a drain; run `{}`",
        suspend_az_rebalance_command(group)
    )]
    WouldUnbalance { group: String },
    #[error("{percent}% of it is requested")]
    InUse { percent: u32 },
    #[error("other pods are planned on it")]
    Receiving,
    #[error("{pod} {blocker}")]
    Blocked { pod: String, blocker: Blocker },
    #[error("{pod} fits nowhere else")]
    NoRoom { pod: String },
    #[error("it can go at {until:.0}")]
    NotYet { until: Timestamp },
    #[error("its last removal was undone, and the next is not tried before {until:.0}")]
    BackingOff { until: Timestamp },
    #[error("it waits for other removals to finish")]
    Queued,
    #[error("no move of its pods would save enough")]
    NoSaving,
    #[error("it or one of its pods is new, so it is not consolidated before {until:.0}")]
    NotQuiet { until: Timestamp },
    #[error("it is not consolidated while other nodes are on order or being drained")]
    Unsettled,
    #[error("it is paid for already")]
    Prepaid,
    #[error("entry {entry} of `disruption-budgets` lets no more than {nodes} leave at this time")]
    NodeBudget { entry: usize, nodes: usize },
    #[error("it is out of date, and its group has yet to show that a new node can take its place")]
    RolloutHalted,
    #[error("{name} would be left short")]
    Headroom { name: String },
    #[error("{pod} has been moved several times in a row, and is left alone until {until:.0}")]
    Resting { pod: String, until: Timestamp },
}

/// Why a pod is not evicted voluntarily.
#[derive(Clone, Debug, PartialEq, Error, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Blocker {
    #[error("has the annotation {annotation}")]
    Annotation { annotation: &'static str },
    #[error("has no controller to recreate it")]
    NoController,
    #[error("has a custom controller; annotate it safe-to-evict, or turn off `skip-nodes-with-custom-controller-pods`")]
    CustomController,
    #[error(
        "keeps data in the local volume {volume}; annotate it safe-to-evict, or turn off `skip-nodes-with-local-storage`"
    )]
    LocalStorage { volume: String },
    #[error("is a young kube-system pod with no PodDisruptionBudget")]
    SystemPod,
    #[error("is under the PodDisruptionBudget {budget}, which allows no more disruption")]
    Budget { budget: String },
    #[error("is under several PodDisruptionBudgets, so the API server refuses to evict it")]
    SeveralBudgets,
    #[error(
        "tolerates the taint {REMOVAL_TAINT}, so its replacement could come back to the node; narrow its tolerations"
    )]
    ToleratesTaint,
    #[error("belongs to a Job, which would lose its work; annotate it safe-to-evict, or turn on `evict-jobs`")]
    RunningJob,
    #[error("belongs to {gang}, whose pods run together or not at all")]
    Gang { gang: String },
}

/// Why a removal is given up.
#[derive(Clone, Debug, PartialEq, Error, Serialize)]
#[serde(tag = "undo", rename_all = "kebab-case")]
pub enum Undo {
    #[error(transparent)]
    Kept(KeepReason),
    #[error("it has recovered")]
    Recovered,
    #[error("its removal did not finish in time")]
    TimedOut,
    #[error("{pod}, which replaces a pod that was evicted from it, stays pending")]
    ReplacementPending { pod: String },
}

/// Groups that have the same reason share a sentence.
fn by_reason(groups: &[GroupObstacle]) -> String {
    let mut sentences: Vec<(Vec<&str>, &Obstacle)> = Vec::new();
    for GroupObstacle { group, obstacle } in groups {
        match sentences.iter_mut().find(|(_, known)| **known == obstacle.0) {
            Some((names, _)) => names.push(group),
            None => sentences.push((vec![group], &obstacle.0)),
        }
    }
    sentences.iter().map(|(names, obstacle)| format!("{}: {obstacle}", names.join(", "))).collect::<Vec<_>>().join(". ")
}
