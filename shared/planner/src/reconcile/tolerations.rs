//! Pods that tolerate every taint come back: a workload is scaled up again, or a weekly job runs.

use spotfall_model::{ClusterState, SignedDuration, Timestamp, after};

use crate::view::taints::{tolerates_removal, would_come_back};

const EXPECTED_FOR: SignedDuration = SignedDuration::from_hours(8 * 24);
/// So that most passes have nothing new to save.
const NOTED_EVERY: SignedDuration = SignedDuration::from_hours(1);

/// When the cluster last had such a pod, if another is to be expected.
pub(super) fn last_seen(noted: Option<Timestamp>, cluster: &ClusterState, now: Timestamp) -> Option<Timestamp> {
    let within = |time| noted.filter(|at| now < after(*at, time));
    // A request's pods come the moment that it is granted.
    let is_announced = || cluster.templates().any(|it| !it.controller.is_per_node() && tolerates_removal(it));
    let present = || (cluster.pods.iter().any(would_come_back) || is_announced()).then_some(now);
    within(NOTED_EVERY).or_else(present).or(within(EXPECTED_FOR))
}
