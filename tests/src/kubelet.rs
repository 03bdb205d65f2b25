//! Plays every kubelet, and the cloud controller.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use spotfall_sandbox::cloud::CloudModel;

use crate::aws::StandIn;
use crate::kubernetes::items;
use crate::{Kubernetes, objects};

/// `killed` gathers the running pods that died with their instances.
pub(crate) async fn run(admin: Kubernetes, aws: Arc<StandIn>, killed: Arc<Mutex<Vec<String>>>) {
    let mut nodes = BTreeSet::new();
    loop {
        let cloud = aws.cloud.lock().unwrap().clone();
        // A step that fails, as while the API server restarts, is simply taken again.
        _ = step(&admin, &cloud, &mut nodes, &killed).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn step(
    admin: &Kubernetes,
    cloud: &CloudModel,
    nodes: &mut BTreeSet<String>,
    killed: &Mutex<Vec<String>>,
) -> Result<(), kube::Error> {
    let mut dead = Vec::new();
    for instance in cloud.instances.iter().filter(|instance| instance.ready_at.is_some_and(|ready| ready <= cloud.now))
    {
        let (name, shape) = cloud.node_of(instance);
        if instance.is_running() && !nodes.contains(&name) {
            admin
                .try_create(&objects::node(&name, &format!("aws:///{}/{}", instance.zone, instance.id), &shape))
                .await?;
            nodes.insert(name);
        } else if !instance.is_running() && nodes.contains(&name) {
            admin.delete_now(&format!("/api/v1/nodes/{name}")).await?;
            nodes.remove(&name);
            dead.push(name);
        }
    }
    for pod in items(admin.get("/api/v1/pods?fieldSelector=spec.nodeName!%3D").await?) {
        let (metadata, node) = (&pod["metadata"], text(&pod["spec"]["nodeName"]));
        let path = format!("/api/v1/namespaces/{}/pods/{}", text(&metadata["namespace"]), text(&metadata["name"]));
        let (is_running, is_ending) = (pod["status"]["phase"] == "Running", !metadata["deletionTimestamp"].is_null());
        if is_running
            && !is_ending
            && dead.iter().any(|name| name == node)
            && metadata["ownerReferences"][0]["kind"] != "DaemonSet"
        {
            killed.lock().unwrap().push(text(&metadata["name"]).to_owned());
        }
        if is_ending || !nodes.contains(node) {
            _ = admin.delete_now(&path).await;
        } else if !is_running {
            let ready =
                json!({ "type": "Ready", "status": "True", "lastTransitionTime": format!("{:.0}", Timestamp::now()) });
            _ = admin
                .patch(&format!("{path}/status"), json!({ "status": { "phase": "Running", "conditions": [ready] } }))
                .await;
        }
    }
    Ok(())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
