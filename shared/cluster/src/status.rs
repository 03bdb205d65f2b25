//! The ConfigMap that Spotfall writes: its status for people, and its backup for itself.

use http::Method;
use serde_json::json;
use spotfall_engine::{Backup, Fault};
use spotfall_model::Status;

use crate::KubeCluster;

const PATH: &str = "/api/v1/namespaces/kube-system/configmaps/spotfall-status";

pub(crate) async fn publish(cluster: &KubeCluster, status: &Status) -> Result<(), Fault> {
    set(cluster, "status", format!("{:#}", json!(status))).await
}

/// Scaling does not depend on it, so one that is gone, forbidden or damaged counts as empty.
pub(crate) async fn backup(cluster: &KubeCluster) -> Result<Backup, Fault> {
    let config_map = match cluster.call(Method::GET, PATH, None).await.map_err(Fault::from) {
        Err(Fault::Refused(_)) => return Ok(Backup::default()),
        other => other?,
    };
    Ok(config_map["data"]["backup"].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default())
}

pub(crate) async fn save_backup(cluster: &KubeCluster, backup: &Backup) -> Result<(), Fault> {
    set(cluster, "backup", json!(backup).to_string()).await
}

async fn set(cluster: &KubeCluster, key: &str, value: String) -> Result<(), Fault> {
    cluster.call(Method::PATCH, PATH, Some(&json!({ "data": { key: value } }))).await?;
    Ok(())
}
