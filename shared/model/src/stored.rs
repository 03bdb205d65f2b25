//! The planner's bookkeeping, which the table keeps between passes. Its JSON is a released format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Backoff, Device, HoldOff, Market, NodeShape, Notice, OtherAutoscaler, Pool, Taint, Timestamp, Units};

/// The version of [`StoredState`]'s stored form.
pub const STATE_FORMAT: u32 = 1;

/// What one pass leaves for the next. Every entry expires, or goes with the thing it describes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredState {
    pub groups: BTreeMap<String, StoredGroup>,
    pub workloads: BTreeMap<String, StoredWorkload>,
    /// By PodGroup or ProvisioningRequest.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gangs: BTreeMap<String, StoredGang>,
    pub hold_offs: Vec<HoldOff>,
    /// By instance.
    pub notices: BTreeMap<String, Notice>,
    /// By node: since when it could have been removed.
    pub unneeded_since: BTreeMap<String, Timestamp>,
    /// By node: the wait after its last removal that had to be undone.
    pub undone: BTreeMap<String, Backoff>,
    /// By node: its last drain did not go as it was rehearsed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub refuted: BTreeMap<String, Refutation>,
    /// By workload, oldest first.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub recent_moves: BTreeMap<String, Vec<PodMove>>,
    /// By node in a voluntary drain, then by workload: how many of its pods were pending before the first was evicted.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub evicted: BTreeMap<String, BTreeMap<String, usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_deletion_refused: Option<Refusal>,
    /// To within an hour: when the cluster last had a pod that no taint keeps off a leaving node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerant_pod_seen: Option<Timestamp>,
    /// The nodes that consolidation has chosen, and that are not ordered yet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replacements: Vec<Replacement>,
    /// The wait after a failed return to spot.
    pub failed_returns: Option<Backoff>,
    pub last_rebalance: Option<Timestamp>,
    /// Until then, a tick that finds nothing amiss need not read the whole cluster.
    pub quiet_until: Option<Timestamp>,
    /// The settings last in force, to stand in for one that is mistyped.
    pub good_settings: BTreeMap<String, String>,
    /// Cluster Autoscaler deletes its status whenever it restarts.
    pub autoscaler: Option<OtherAutoscaler>,
    /// The last minute's orders: when, and for how many instances at most.
    pub recent_launches: Vec<(Timestamp, u32)>,
    /// Digests of what the last pass would have done, were it not in shadow. History has had them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub shadow_actions: BTreeSet<u32>,
    /// To the minute, so that most passes have nothing new to save.
    pub last_pass: Option<Timestamp>,
}

impl StoredState {
    /// The groups whose scaling activities matter even without a gap.
    pub fn guarded_groups(&self) -> BTreeSet<String> {
        self.groups.iter().filter(|(_, group)| group.guard.is_some()).map(|(name, _)| name.clone()).collect()
    }

    /// Only what was learned by looking, without orders, deadlines or hold-offs.
    pub fn observations(self) -> Self {
        let shapes_only = |(name, group): (String, StoredGroup)| {
            let StoredGroup { shapes, first_sights, devices, .. } = group;
            (name, StoredGroup { shapes, first_sights, devices, ..Default::default() })
        };
        Self {
            groups: self.groups.into_iter().map(shapes_only).collect(),
            unneeded_since: self.unneeded_since,
            quiet_until: self.quiet_until,
            good_settings: self.good_settings,
            shadow_actions: self.shadow_actions,
            last_pass: self.last_pass,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredGroup {
    /// The gap between target and live members, oldest part first.
    pub orders: Vec<Order>,
    /// Our last change of the target, until a read shows it.
    pub write: Option<Write>,
    /// Those before it, oldest first. A read that has shown one can be followed by another that does not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_writes: Vec<Write>,
    /// `LaunchInstances` calls with no definite answer yet.
    pub launches: Vec<Launch>,
    /// Instances that are new to us, for as long as a stale read could still lack them.
    pub launched: BTreeMap<String, Launched>,
    /// `LaunchInstances` was not allowed, and is not tried again before this time.
    pub launch_denied_until: Option<Timestamp>,
    pub last_order: Option<Timestamp>,
    pub guard: Option<WithdrawalGuard>,
    /// Instances whose scale-in protection is ours, beside those of the guard.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub protected: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protection_refused: Option<Refusal>,
    /// When we last added or removed our hook, for as long as a read may not show that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook_changed: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook_refused: Option<Refusal>,
    /// The members whose Nodes were not Ready at the last pass. `None` before the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unready: Option<BTreeSet<String>>,
    /// By instance: members that have not yet become usable nodes.
    pub booting: BTreeMap<String, Boot>,
    /// By booting instance that we saw ordered: a time at which it was not yet a member.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub launched_after: BTreeMap<String, Timestamp>,
    /// By zone: until when it is the last choice, because an instance there did not become a usable node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_zones: BTreeMap<String, Timestamp>,
    /// Booting instances that came into such a zone with no order of ours.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unasked: BTreeSet<String>,
    /// By instance: when we terminated it, until the group shows that.
    pub ended: BTreeMap<String, Timestamp>,
    /// By instance: when we deleted its Node, as the last step before its end.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub deleted_nodes: BTreeMap<String, Timestamp>,
    /// By instance: its last lifecycle heartbeat.
    pub heartbeats: BTreeMap<String, Timestamp>,
    /// Instances whose hooks we have completed, and that another hook still holds.
    pub released: BTreeSet<String>,
    pub unreadable_since: Option<Timestamp>,
    pub modifying_since: Option<Timestamp>,
    /// By template and instance type: what real nodes showed.
    pub shapes: BTreeMap<String, Learned>,
    /// By template and instance type: the newest node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub first_sights: BTreeMap<String, FirstSight>,
    /// By instance type, then by driver: the devices that a node has published.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub devices: BTreeMap<String, BTreeMap<String, Vec<Arc<Device>>>>,
}

/// Pods that need their room all at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StoredGang {
    /// Since when room has been bought or kept for it.
    pub since: Option<Timestamp>,
    /// The wait after it last failed to start in time.
    pub pause: Option<Backoff>,
    /// The nodes on which a request was provisioned.
    pub nodes: BTreeSet<String>,
}

/// The same rehearsal would be wrong again, for as long as the cluster runs the same pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Refutation {
    /// A figure that changes with the number and sizes of those pods.
    pub load: u64,
    pub until: Timestamp,
}

impl Refutation {
    pub fn new(load: u64, until: Timestamp) -> Self {
        Self { load, until }
    }
}

/// Evictions of one workload's pods. A pod of it that was created between the two times stands in for one of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PodMove {
    pub from: Timestamp,
    pub until: Timestamp,
    /// How many times in a row such a pod has been moved.
    pub count: u32,
}

impl PodMove {
    pub fn new(from: Timestamp, until: Timestamp, count: u32) -> Self {
        Self { from, until, count }
    }
}

/// One new node that is to take the place of others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Replacement {
    pub of_nodes: Vec<String>,
    pub group: String,
    pub market: Market,
    /// `None` where AWS picks it.
    pub zone: Option<String>,
}

/// A precaution that we were not allowed to take.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Refusal {
    pub reason: String,
    pub retry_at: Timestamp,
}

impl Refusal {
    pub fn new(reason: &str, retry_at: Timestamp) -> Self {
        Self { reason: reason.to_owned(), retry_at }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub units: Units,
    pub market: Market,
    pub since: Timestamp,
    /// Whether Spotfall asked for it, rather than found it.
    pub ours: bool,
    /// It failed or ran out of time, and no longer counts as supply.
    pub lapsed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    pub from: Units,
    pub to: Units,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// Empty in a plan. It is filled in when the intent is saved.
    pub token: String,
    pub zone: String,
    pub units: Units,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launched {
    pub pool: Pool,
    pub at: Timestamp,
    /// `LaunchInstances` returned it.
    #[serde(default = "unmarked_is_ours")]
    pub ours: bool,
}

/// Stored state that lacks the field holds no other instances.
fn unmarked_is_ours() -> bool {
    true
}

/// The watch kept on a group after its target was lowered, in case a launch still lands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WithdrawalGuard {
    pub quiet_since: Timestamp,
    /// Instances whose scale-in protection is ours.
    pub protected: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    pub since: Timestamp,
    /// It is known to be meant for this cluster: we saw it ordered, or another member join.
    pub witnessed: bool,
    /// Its time ran out, and its group has been held off for it.
    pub failed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Learned {
    pub shape: NodeShape,
    pub at: Timestamp,
}

/// A node as it was when it was first seen Ready. A taint that it gets later is not its template's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FirstSight {
    pub created: Timestamp,
    pub seen: Timestamp,
    pub taints: Vec<Taint>,
}

impl FirstSight {
    pub fn of(node: &crate::Node, now: Timestamp) -> Self {
        Self { created: node.created, seen: now, taints: node.shape.taints.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredWorkload {
    /// When its pods first waited on spot.
    pub spot_since: Option<Timestamp>,
    /// The spot groups that were asked since then.
    pub spot_groups: BTreeSet<String>,
    /// Booting instances that its pods were planned on.
    pub bought: BTreeSet<String>,
    /// Purchases in a row to which none of its pods bound.
    pub fruitless: u32,
    /// By group: orders in a row that were placed in the hope of a particular zone.
    pub zone_attempts: BTreeMap<String, u32>,
    /// By group: when one more was planned. It is counted once an instance has come of it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub open_zone_attempts: BTreeMap<String, Timestamp>,
    /// When either count last grew.
    pub last_miss: Option<Timestamp>,
    /// When a node was last ordered for it in a zone where the group's last one never joined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_resort: Option<Timestamp>,
    /// A pod that stays unbound although it seems to fit on a usable node.
    pub unbound: Option<Unbound>,
    /// What its pods' Events last said about not being placed.
    pub reported: Option<Reported>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unbound {
    pub pod: String,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reported {
    pub digest: u32,
    pub at: Timestamp,
}
