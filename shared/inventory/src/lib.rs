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

use std::collections::BTreeMap;

pub use capture::Capture;
pub use duration::parse_duration;
pub use files::{FileError, FileReader, Files, LARGEST_FILE, documents};
use spotfall_model::{ClusterState, Snapshot};
pub use what_if::WhatIf;

/// Joins what was read from a cluster with what was read from its account. `last_good` holds the
/// settings that were last in force.
pub fn snapshot(
    cluster_name: &str,
    mut cluster: ClusterState,
    account: &aws::Account,
    last_good: &BTreeMap<String, String>,
) -> Snapshot {
    let good_settings = kubernetes::apply_settings(&mut cluster, last_good);
    let mut warnings = std::mem::take(&mut cluster.warnings);
    let groups = aws::groups(cluster_name, account, &cluster, &mut warnings);
    warnings.sort();
    warnings.dedup();
    Snapshot { failures: account.failures(), notices: account.notices(), cluster, groups, warnings, good_settings }
}
