//! What the engine needs of the world.

// The engine runs on one thread, so its futures need no `Send` bound.
#![allow(async_fn_in_trait)]

use std::collections::BTreeSet;

use futures::Stream;
use spotfall_inventory::aws::Account;
use spotfall_model::{
    ClusterState, DisruptionBudget, Group, Launch, NodeAnnotations, PodRef, Record, RequestCondition, RequestRef,
    SignedDuration, Status, StoredState, Timestamp, Units,
};
use thiserror::Error;

use crate::{Announcement, Backup, Expectation, LaunchReply, Report, Signal, Subject};

/// No call that changes anything may take longer. The lease must have this much left before one.
pub const CALL_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);

/// A failed call, classed by what to do about it.
#[derive(Clone, Debug, PartialEq, Error)]
pub enum Fault {
    /// Nothing changed, and the same call would fail again.
    #[error("{0}")]
    Refused(String),
    /// Nothing changed, and the same call may succeed in a moment.
    #[error("{0}")]
    Busy(String),
    /// The call may or may not have taken effect.
    #[error("{0}")]
    Unknown(String),
}

pub trait Cluster {
    /// Everything that a plan depends on, no older than the call.
    async fn read(&self) -> Result<ClusterState, Fault>;
    /// A cheap question, whose answer may be a little stale.
    async fn has_unscheduled_pods(&self) -> Result<bool, Fault>;
    /// The name of the node that an instance is.
    async fn node_of(&self, instance: &str) -> Result<Option<String>, Fault>;
    /// Reads a node's marks and replaces them in one atomic step. A node that is gone is no fault.
    async fn mark(&self, node: &str, change: impl Fn(&NodeAnnotations) -> NodeAnnotations) -> Result<(), Fault>;
    async fn evict(&self, pod: &PodRef) -> Result<Eviction, Fault>;
    /// Deletes a pod, with its grace period, whatever its budget says.
    async fn delete(&self, pod: &PodRef) -> Result<(), Fault>;
    async fn report(&self, report: &Report) -> Result<(), Fault>;
    async fn publish_status(&self, status: &Status) -> Result<(), Fault>;
    /// The point in the pods' history from which a watch would see only what is new.
    async fn pods_version(&self) -> Result<String, Fault>;
    /// Changes to unscheduled pods since `version`. A version that has expired is `Refused`.
    async fn watch(&self, version: &str) -> Result<impl Stream<Item = Result<Sighting, Fault>>, Fault>;

    /// Optional. Without it, a pod that tolerates every taint stays on a doomed node to the end.
    async fn delete_node(&self, node: &str) -> Result<(), Fault> {
        Err(Fault::Refused(format!("this adapter cannot delete {node}")))
    }

    /// The uids of the pods that are bound to a node now. Optional: it is a last look before the Node is deleted.
    async fn pods_on(&self, _node: &str) -> Result<Vec<String>, Fault> {
        Ok(Vec::new())
    }

    /// What the budget allows now. Optional, and part of the same last look.
    async fn disruptions_allowed(&self, budget: &DisruptionBudget) -> Result<u32, Fault> {
        Ok(budget.disruptions_allowed)
    }

    /// Whether a ProvisioningRequest waits for an answer. As cheap as [`Self::has_unscheduled_pods`], and optional.
    async fn has_open_requests(&self) -> Result<bool, Fault> {
        Ok(false)
    }

    /// Optional. A request that has changed since it was read is `Busy`, and one that has gone is no fault.
    async fn set_conditions(&self, request: &RequestRef, _: &[RequestCondition]) -> Result<(), Fault> {
        Err(Fault::Refused(format!("this adapter cannot answer the ProvisioningRequest {}", request.name)))
    }

    /// These two are optional. Without them, the table is the only record of what a [`Backup`] holds.
    async fn backup(&self) -> Result<Backup, Fault> {
        Ok(Backup::default())
    }

    async fn save_backup(&self, _: &Backup) -> Result<(), Fault> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// The pod is terminating, or was gone already.
    Done,
    BlockedByBudget,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub version: String,
    /// The pod's uid, and since when the scheduler has found no node for it.
    pub unschedulable: Option<(String, Timestamp)>,
}

pub trait Cloud {
    /// The groups' own descriptions and the spot warnings: all that an idle tick reads.
    async fn list_groups(&self, cluster: &str) -> Result<Account, Fault>;
    /// Adds all that the listed groups refer to, and the history of those that have a gap or are
    /// `watched`. What fails for one group is noted against it.
    async fn describe(&self, cluster: &str, account: &mut Account, watched: &BTreeSet<String>) -> Result<(), Fault>;
    /// Whether an event's subject is, or belongs to, one of this cluster's groups.
    async fn manages(&self, cluster: &str, subject: Subject<'_>) -> Result<bool, Fault>;
    async fn launch(&self, group: &Group, launch: &Launch) -> Result<LaunchReply, Fault>;
    /// A fleet is told to terminate nothing.
    async fn set_target(&self, group: &Group, target: Units) -> Result<(), Fault>;
    async fn set_protection(&self, group: &Group, instances: &[&str], protected: bool) -> Result<(), Fault>;
    async fn suspend_az_rebalance(&self, group: &Group) -> Result<(), Fault>;
    async fn terminate(&self, group: &Group, instance: &str, decrement: bool) -> Result<(), Fault>;
    async fn heartbeat(&self, group: &Group, instance: &str, hook: &str) -> Result<(), Fault>;
    async fn complete_hook(&self, group: &Group, instance: &str, hook: &str) -> Result<(), Fault>;
    async fn announce(&self, announcement: &Announcement) -> Result<(), Fault>;

    /// Puts [Spotfall's own hook](spotfall_model::OWN_HOOK) on a group with this timeout in seconds, or with `None` removes it.
    /// Optional. Without it, only hooks that users add are served.
    async fn set_own_hook(&self, group: &Group, _timeout: Option<u32>) -> Result<(), Fault> {
        Err(Fault::Refused(format!("this adapter cannot change the hooks of {}", group.name)))
    }
}

/// A role that one invocation at a time has. The record stays after its time is up, and so also
/// says who had the role last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    /// The right to write. Its last holder follows up the work in flight.
    Lease,
    Watcher,
}

/// When a lock may be taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    /// Nobody else holds it past this time.
    FreeAt(Timestamp),
    /// Nobody else has taken it since we did.
    StillOurs,
    Always,
}

pub trait Store {
    /// Makes `owner` the holder until `until`, if the condition holds.
    async fn claim(&self, lock: Lock, owner: &str, until: Timestamp, condition: Condition) -> Result<bool, Fault>;
    async fn last_holder(&self, lock: Lock) -> Result<Option<String>, Fault>;
    /// Noting a signal under the same key twice leaves one.
    async fn note(&self, key: &str, signal: &Signal, now: Timestamp) -> Result<(), Fault>;
    async fn signals(&self) -> Result<Vec<(String, Signal)>, Fault>;
    async fn forget(&self, keys: &[&str]) -> Result<(), Fault>;
    /// Stored state in a newer format than this build's is `Refused`.
    async fn load(&self) -> Result<StoredState, Fault>;
    /// `Refused` unless `owner` is the lease's last holder.
    async fn save(&self, owner: &str, stored: &StoredState, now: Timestamp) -> Result<(), Fault>;

    /// These two are optional. Without them, a pod whose room goes to another waits for the tick.
    async fn expectation(&self) -> Result<Option<Expectation>, Fault> {
        Ok(None)
    }

    async fn save_expectation(&self, _: Option<Expectation>, _now: Timestamp) -> Result<(), Fault> {
        Ok(())
    }

    /// Adds one pass's records to the history, in one write. Optional.
    async fn record(&self, _key: &str, _: &[Record]) -> Result<(), Fault> {
        Ok(())
    }
}
