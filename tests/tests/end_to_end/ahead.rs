//! Headroom, ProvisioningRequests, gangs and device claims. No controller of Kueue's or Volcano's runs: the test
//! plays their part, on definitions that have the real ones' names and check only conditions.

use std::time::Duration;

use serde_json::{Value, json};
use spotfall_tests::objects::{asking, deployment, device_claim, device_class};
use spotfall_tests::{Rig, Setup, eventually};

use crate::{begin_outage, by_hand, ends_with, nothing_went_wrong, web};

const REQUEST: &str = "/apis/autoscaling.x-k8s.io/v1/namespaces/default/provisioningrequests/train";

/// The definitions come before the first tick, since a function remembers for minutes that there were none.
async fn start(setup: Setup, more_settings: Value) -> Rig {
    let mut settings = json!({ "scale-down-interval": "1s", "scale-down-empty-time": "3s", "settle-time": "1s", "follow-up-interval": "1s" });
    settings.as_object_mut().unwrap().extend(more_settings.as_object().unwrap().clone());
    let rig = Rig::start(by_hand(setup.settings(settings))).await;
    for (group, version, kind) in [
        ("autoscaling.x-k8s.io", "v1", "ProvisioningRequest"),
        ("autoscaling.x-k8s.io", "v1alpha1", "CapacityBuffer"),
        ("scheduling.x-k8s.io", "v1alpha1", "PodGroup"),
        ("scheduling.volcano.sh", "v1beta1", "PodGroup"),
    ] {
        rig.admin.create(&definition(group, version, kind)).await;
        let path = format!("/apis/{group}/{version}/{}s", kind.to_lowercase());
        eventually("the definition is served", async || rig.admin.get(&path).await.ok()).await;
    }
    rig
}

fn definition(group: &str, version: &str, kind: &str) -> Value {
    let (plural, text) = (format!("{}s", kind.to_lowercase()), json!({ "type": "string" }));
    let condition = json!({ "type": "object", "required": ["type", "status", "reason", "message", "lastTransitionTime"], "properties": {
        "type": text, "message": text, "status": { "type": "string", "enum": ["True", "False", "Unknown"] },
        "reason": { "type": "string", "pattern": "^[A-Za-z]+$" }, "lastTransitionTime": { "type": "string", "format": "date-time" },
    } });
    let conditions = json!({ "type": "array", "items": condition, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"] });
    let schema = json!({ "type": "object", "properties": {
        "spec": { "type": "object", "x-kubernetes-preserve-unknown-fields": true },
        "status": { "type": "object", "properties": { "conditions": conditions } },
    } });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": { "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": [
            { "name": version, "served": true, "storage": true, "subresources": { "status": {} }, "schema": { "openAPIV3Schema": schema } },
        ] },
    })
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "namespace": "default", "name": name }, "spec": spec })
}

async fn create_template(rig: &Rig, name: &str, cpu: &str) {
    let metadata = json!({ "namespace": "default", "name": name });
    let template = json!({ "spec": asking(cpu, "1Gi") });
    rig.admin
        .create(&json!({ "apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": template }))
        .await;
}

/// Each pod takes a node.
async fn request(rig: &Rig, pods: u32) {
    create_template(rig, "train", "3").await;
    let spec = json!({
        "provisioningClassName": "best-effort-atomic-scale-up.autoscaling.x-k8s.io",
        "podSets": [{ "count": pods, "podTemplateRef": { "name": "train" } }],
    });
    rig.admin.create(&object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "train", spec)).await;
}

/// Each as `Type=Status Reason`.
async fn conditions(rig: &Rig) -> Vec<String> {
    let request = rig.admin.get(REQUEST).await.unwrap();
    let words = |it: &Value| format!("{}={} {}", it["type"], it["status"], it["reason"]).replace('"', "");
    request["status"]["conditions"].as_array().into_iter().flatten().map(words).collect()
}

async fn until_condition(rig: &Rig, wanted: &str) {
    eventually(wanted, async || conditions(rig).await.iter().any(|it| it == wanted).then_some(())).await;
}

async fn until_nodes(rig: &Rig, count: usize) {
    let nodes = async || rig.admin.list("/api/v1/nodes").await.len();
    eventually(&format!("there are {count} nodes"), async || (nodes().await == count).then_some(())).await;
}

/// What the command says from a snapshot that is taken now.
async fn from_snapshot(rig: &Rig, command: &[&str]) -> String {
    let path = rig.control_plane.folder().join("snapshot.json");
    std::fs::write(&path, rig.cli(&["snapshot", "--cluster", "sandbox"]).await.stdout).unwrap();
    let output = rig.cli(&[command, &["--from", path.to_str().unwrap()]].concat()).await;
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[tokio::test]
async fn a_burst_within_the_headroom_runs_at_once_and_the_headroom_is_refilled() {
    let headroom = json!({ "headroom": "- {name: web, pods: 3, cpu: 1, memory: 1Gi}" });
    let rig = start(Setup::of(json!([{ "name": "spot", "market": "spot" }])), headroom).await;
    create_template(&rig, "web", "1").await;
    let buffer = json!({ "podTemplateRef": { "name": "web" }, "replicas": 3 });
    rig.admin.create(&object("autoscaling.x-k8s.io/v1alpha1", "CapacityBuffer", "web", buffer)).await;
    rig.invoke("ScaleFunction", Rig::tick()).await.unwrap();
    until_nodes(&rig, 2).await;
    rig.until_at_rest().await;

    // No tick comes meanwhile, so nothing can be bought for the burst.
    rig.admin.create(&web(6)).await;
    rig.until_running(6).await;
    assert_eq!(rig.groups(), [(2, 2)]);

    rig.tick_every(Duration::from_secs(2));
    until_nodes(&rig, 4).await;
    tokio::time::sleep(Duration::from_secs(10)).await;
    let plan = rig.invoke("DryRunFunction", json!({})).await.unwrap();
    let room: Vec<_> = plan["room"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["name"], it["pods"], it["outcome"]["kind"]]))
        .collect();
    assert_eq!(room, [json!(["default/CapacityBuffer/web", 3, "fits"]), json!(["default/Headroom/web", 3, "fits"])]);
    assert_eq!((rig.groups(), rig.cloud().instances.len()), (vec![(4, 4)], 4));
    for subject in ["capacitybuffer/web", "headroom/web"] {
        let explained = from_snapshot(&rig, &["explain", subject]).await;
        assert!(explained.contains("3 pods: fits on an existing node"), "{explained}");
    }
    nothing_went_wrong(&rig);
}

#[tokio::test]
async fn an_atomic_request_is_provisioned_only_when_all_its_nodes_are_usable_and_its_pods_buy_no_more() {
    let setup = Setup { boot_time: jiff::SignedDuration::from_secs(8), ..Setup::of(json!([{ "name": "nodes" }])) };
    let rig = start(setup, json!({ "scale-down-interval": "10m" })).await;
    // After this, only the request itself can keep a tick from being idle.
    rig.invoke("ScaleFunction", Rig::tick()).await.unwrap();
    request(&rig, 3).await;
    let plan = rig.invoke("DryRunFunction", json!({})).await.unwrap();
    assert_eq!(plan["actions"].as_array().unwrap().last().unwrap()["kind"], "set-conditions");
    assert_eq!(conditions(&rig).await, [""; 0]);

    let explained = from_snapshot(&rig, &["explain", "provisioningrequest/train"]).await;
    assert!(explained.contains("3 pods: gets a new on-demand node from nodes"), "{explained}");

    rig.tick_every(Duration::from_secs(2));
    until_condition(&rig, "Provisioned=False CapacityIsRequested").await;
    until_condition(&rig, "Provisioned=True CapacityIsProvisioned").await;
    assert_eq!(rig.admin.list("/api/v1/nodes").await.len(), 3);
    assert_eq!(conditions(&rig).await[0], "Accepted=True Accepted");

    // Booked nodes are empty, and stay.
    tokio::time::sleep(Duration::from_secs(8)).await;
    let mut job = deployment("train", 3, asking("3", "1Gi"));
    job["spec"]["template"]["metadata"]["annotations"] =
        json!({ "autoscaling.x-k8s.io/consume-provisioning-request": "train" });
    rig.admin.create(&job).await;
    rig.until_running(3).await;
    rig.invoke("ScaleFunction", json!({})).await.unwrap();
    ends_with(&rig, 3, &[(3, 3)]).await;
    assert_eq!(rig.cloud().instances.len(), 3);
}

#[tokio::test]
async fn an_atomic_request_leaves_nothing_behind_when_aws_delivers_half() {
    let rig = start(Setup::of(json!([{ "name": "nodes" }])), json!({ "gang-timeout": "30s" })).await;
    begin_outage(&rig, json!({ "market": "on-demand", "spare": 2 }));
    request(&rig, 4).await;
    rig.tick_every(Duration::from_secs(2));
    until_condition(&rig, "Provisioned=False CapacityIsNotFound").await;
    until_condition(&rig, "Failed=True CapacityIsNotFound").await;
    ends_with(&rig, 0, &[(0, 0)]).await;
    assert_eq!(rig.cloud().instances.len(), 2);
}

#[tokio::test]
async fn a_role_from_before_these_kinds_works_as_before_and_does_not_ask_for_them_at_every_tick() {
    const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/spotfall:read";
    let rig = start(Setup::of(json!([{ "name": "nodes" }])), json!({})).await;
    let rules = rig.admin.get(ROLE).await.unwrap()["rules"].clone();
    let is_old = |rule: &&Value| !["x-k8s.io", "resource.k8s.io"].iter().any(|it| rule.to_string().contains(it));
    let old_rules: Vec<_> = rules.as_array().unwrap().iter().filter(is_old).collect();
    rig.admin.patch(ROLE, json!({ "rules": old_rules })).await.unwrap();
    request(&rig, 3).await;
    rig.admin.create(&web(3)).await;
    rig.until_unschedulable(3).await;
    rig.invoke("ScaleFunction", Rig::tick()).await.unwrap();
    ends_with(&rig, 3, &[(1, 1)]).await;

    // A function that asked again would now see the request.
    rig.admin.patch(ROLE, json!({ "rules": rules })).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    rig.invoke("ScaleFunction", Rig::tick()).await.unwrap();
    assert_eq!(conditions(&rig).await, [""; 0]);
    rig.kill("ScaleFunction");
    rig.tick_every(Duration::from_secs(2));
    until_condition(&rig, "Accepted=True Accepted").await;
}

#[tokio::test]
async fn a_shadow_stack_writes_no_condition() {
    let setup =
        Setup { parameters: vec![("Mode", "shadow")], runs_pods: false, ..Setup::of(json!([{ "name": "nodes" }])) };
    let rig = start(setup, json!({})).await;
    request(&rig, 3).await;
    rig.invoke("ScaleFunction", Rig::tick()).await.unwrap();
    assert!(rig.log().contains("mark the ProvisioningRequest default/train"));
    assert_eq!((conditions(&rig).await.len(), rig.groups()), (0, vec![(0, 0)]));
    nothing_went_wrong(&rig);
}

#[tokio::test]
async fn nothing_is_bought_for_a_gang_that_cannot_start_and_a_snapshot_says_the_same() {
    let rig = start(Setup::of(json!([{ "name": "nodes", "max": 4 }])), json!({})).await;
    for (name, version, map, key) in [
        ("train", "scheduling.x-k8s.io/v1alpha1", "labels", "scheduling.x-k8s.io/pod-group"),
        ("render", "scheduling.volcano.sh/v1beta1", "annotations", "scheduling.k8s.io/group-name"),
    ] {
        rig.admin.create(&object(version, "PodGroup", name, json!({ "minMember": 6 }))).await;
        let mut job = deployment(name, 6, asking("3", "1Gi"));
        job["spec"]["template"]["metadata"][map][key] = json!(name);
        rig.admin.create(&job).await;
    }
    rig.until_unschedulable(12).await;
    rig.invoke("ScaleFunction", json!({})).await.unwrap();
    assert_eq!(rig.groups(), [(0, 0)]);

    for subject in ["podgroup/train", "podgroup/render"] {
        let explained = from_snapshot(&rig, &["explain", subject]).await;
        assert!(explained.contains("only 4 of the 6 pods") && explained.contains("maximum size of 4"), "{explained}");
    }
    nothing_went_wrong(&rig);
}

#[tokio::test]
async fn a_pod_with_a_device_claim_gets_its_node_from_zero_and_again_from_memory() {
    let groups = json!([{ "name": "cpu" }, { "name": "gpu", "types": ["g4dn.xlarge"], "publishes-devices": true }]);
    let devices = "- {group: gpu, driver: gpu.nvidia.com, count: 1, attributes: {type: gpu}}";
    let rig = start(Setup::of(groups), json!({ "devices": devices })).await;
    let selector = "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'";
    rig.admin.create(&device_class("gpu", selector)).await;
    rig.admin.create(&device_claim("ResourceClaimTemplate", "gpu", &[json!({ "deviceClassName": "gpu" })])).await;
    let mut spec = asking("500m", "1Gi");
    spec["resourceClaims"] = json!([{ "name": "gpu", "resourceClaimTemplateName": "gpu" }]);
    rig.admin.create(&deployment("train", 2, spec)).await;
    rig.until_unschedulable(2).await;
    let plan: Value = serde_json::from_str(&from_snapshot(&rig, &["plan", "--output", "json"]).await).unwrap();
    let orders = plan["actions"].as_array().unwrap().iter().filter(|it| it["kind"] == "scale-up");
    assert_eq!(Vec::from_iter(orders.map(|it| json!([it["group"], it["to"]]))), [json!(["gpu", 2])]);
    rig.tick_every(Duration::from_secs(2));
    ends_with(&rig, 2, &[(0, 0), (2, 2)]).await;

    let scale = async |replicas: u32| {
        let patch = json!({ "spec": { "replicas": replicas } });
        rig.admin.patch("/apis/apps/v1/namespaces/default/deployments/train", patch).await.unwrap();
    };
    let undeclared = json!({ "data": { "devices": null } });
    rig.admin.patch("/api/v1/namespaces/kube-system/configmaps/spotfall", undeclared).await.unwrap();
    scale(0).await;
    rig.until_groups(&[(0, 0), (0, 0)]).await;
    scale(1).await;
    ends_with(&rig, 1, &[(0, 0), (1, 1)]).await;
    assert_eq!(rig.cloud().instances.len(), 3);
}
