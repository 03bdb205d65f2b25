//! Turns Kubernetes objects and AWS descriptions into the model. API replies and saved files pass
//! through the same readers, so a plan from files is the plan that the live cluster would get.

pub mod aws;
mod duration;
mod files;
pub mod kubernetes;
mod quantity;
mod words;

pub use duration::parse_duration;
pub use files::{FileError, FileReader, documents};
use spotfall_model::{ClusterState, Snapshot};

/// Joins what was read from a cluster with what was read from its account.
pub fn snapshot(cluster_name: &str, mut cluster: ClusterState, account: &aws::Account) -> Snapshot {
    let mut warnings = std::mem::take(&mut cluster.warnings);
    let groups = aws::groups(cluster_name, account, &cluster, &mut warnings);
    warnings.sort();
    warnings.dedup();
    Snapshot { failures: account.failures(), notices: account.notices(), cluster, groups, warnings }
}
