//! Plays every kubelet and device driver, and the cloud controller.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use spotfall_sandbox::cloud::CloudModel;

use crate::aws::StandIn;
use crate::kubernetes::items;
use crate::{Kubernetes, objects};

/// A driver publishes its devices this long after its node is Ready.
const DRIVER_DELAY: SignedDuration = SignedDuration::from_secs(6);

/// What has become of pods other than the DaemonSet's.
#[derive(Default)]
pub(crate) struct Fates {
    /// Running pods that died with their instances, and those instances' nodes.
    pub killed: Vec<(String, String)>,
    /// By uid: pods that went through the Eviction API, as they last were.
    pub evicted: BTreeMap<String, Value>,
}

pub(crate) async fn run(admin: Kubernetes, aws: Arc<StandIn>, fates: Arc<Mutex<Fates>>) {
    let (mut nodes, mut slices) = (BTreeSet::new(), BTreeSet::new());
    loop {
        let cloud = aws.cloud.lock().unwrap().clone();
        // A step that fails, as while the API server restarts, is simply taken again.
        _ = step(&admin, &cloud, &mut nodes, &fates).await;
        _ = publish_devices(&admin, &cloud, &mut slices).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn publish_devices(
    admin: &Kubernetes,
    cloud: &CloudModel,
    slices: &mut BTreeSet<String>,
) -> Result<(), kube::Error> {
    for instance in
        cloud.instances.iter().filter(|it| it.ready_at.is_some_and(|ready| ready + DRIVER_DELAY <= cloud.now))
    {
        let (name, shape) = cloud.node_of(instance);
        if let Some(first) = shape.devices.first().filter(|_| !slices.contains(&name)) {
            let devices = shape.devices.iter().map(|device| json!({ "attributes": device.attributes }));
            admin.try_create(&objects::resource_slice(&name, &first.driver, devices)).await?;
            slices.insert(name);
        }
    }
    Ok(())
}

async fn step(
    admin: &Kubernetes,
    cloud: &CloudModel,
    nodes: &mut BTreeSet<String>,
    fates: &Mutex<Fates>,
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
            match admin.delete_now(&format!("/api/v1/nodes/{name}")).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                other => _ = other?,
            }
            nodes.remove(&name);
            dead.push(name);
        }
    }
    for pod in items(admin.get("/api/v1/pods?fieldSelector=spec.nodeName!%3D").await?) {
        let (metadata, node) = (&pod["metadata"], text(&pod["spec"]["nodeName"]));
        let path = format!("/api/v1/namespaces/{}/pods/{}", text(&metadata["namespace"]), text(&metadata["name"]));
        let (is_running, is_ending) = (pod["status"]["phase"] == "Running", !metadata["deletionTimestamp"].is_null());
        let has_condition = |reason: &str| {
            pod["status"]["conditions"].as_array().into_iter().flatten().any(|it| it["reason"] == reason)
        };
        if metadata["ownerReferences"][0]["kind"] != "DaemonSet" {
            let mut fates = fates.lock().unwrap();
            if is_ending && has_condition("EvictionByEvictionAPI") {
                fates.evicted.insert(text(&metadata["uid"]).to_owned(), pod.clone());
            } else if is_running && !is_ending && dead.iter().any(|name| name == node) {
                fates.killed.push((text(&metadata["name"]).to_owned(), node.to_owned()));
            }
        }
        if is_ending || !nodes.contains(node) {
            _ = admin.delete_now(&path).await;
        } else if !is_running && has_had_time_to_start(&pod) {
            let ready =
                json!({ "type": "Ready", "status": "True", "lastTransitionTime": format!("{:.0}", Timestamp::now()) });
            _ = admin
                .patch(&format!("{path}/status"), json!({ "status": { "phase": "Running", "conditions": [ready] } }))
                .await;
        }
    }
    Ok(())
}

/// A pod with a readiness probe takes its initial delay to start.
fn has_had_time_to_start(pod: &Value) -> bool {
    let delay = pod["spec"]["containers"][0]["readinessProbe"]["initialDelaySeconds"].as_i64().unwrap_or(0);
    let created: Timestamp = text(&pod["metadata"]["creationTimestamp"]).parse().unwrap();
    Timestamp::now() >= created + SignedDuration::from_secs(delay)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
