//! Turns Kubernetes objects and AWS descriptions into the model. API replies and saved files pass
//! through the same readers, so a plan from files is the plan that the live cluster would get.

pub mod aws;
mod capture;
mod duration;
mod files;
pub mod kubernetes;
mod quantity;
mod what_if;
mod words;

pub use capture::Capture;
pub use duration::parse_duration;
pub use files::{FileError, FileReader, Files, LARGEST_FILE, documents, documents_with_nulls};
use spotfall_model::{ClusterState, Snapshot, StoredState};
pub use what_if::WhatIf;

/// Joins what was read from a cluster with what was read from its account. The stored state stands in for
/// a mistyped setting, for Cluster Autoscaler's status while it restarts, and for a hook that AWS does not show yet.
pub fn snapshot(
    cluster_name: &str,
    mut cluster: ClusterState,
    account: &aws::Account,
    stored: &StoredState,
) -> Snapshot {
    let good_settings = kubernetes::apply_settings(&mut cluster, &stored.good_settings);
    let buffers = cluster.settings.headroom.clone();
    kubernetes::add_headroom(&mut cluster, &buffers);
    cluster.autoscaler = cluster.autoscaler.or_else(|| stored.autoscaler.clone());
    cluster.incomplete |= account.lacks_reservations;
    let mut warnings = std::mem::take(&mut cluster.warnings);
    let groups = aws::groups(cluster_name, &account.with_new_hooks(stored, &cluster.settings), &cluster, &mut warnings);
    warnings.extend(kubernetes::idle_declarations(&cluster, &groups));
    warnings.sort();
    warnings.dedup();
    Snapshot { failures: account.failures(), notices: account.notices(), cluster, groups, warnings, good_settings }
}
