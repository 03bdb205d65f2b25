//! Single plans, from documents as kubectl and the AWS CLI print them.

mod ahead;
mod choice;
mod coexistence;
mod contracts;
mod devices;
mod ending;
mod hooks;
mod large;
mod promises;
mod races;
mod removal;
mod shapes;
mod supply;
mod withdrawal;

use serde_json::{Value, json};
use spotfall_inventory::FileReader;
use spotfall_model::{Action, SignedDuration, Snapshot, StoredState, Timestamp};
use spotfall_planner::{Decision, Mode};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const TEMPLATE: &str = "k8s.io/cluster-autoscaler/node-template";

/// Name, vCPUs, MiB, network interfaces and their addresses.
const TYPES: [(&str, u32, u32, u32, u32); 9] = [
    ("c5.large", 2, 4096, 3, 10),
    ("c5.xlarge", 4, 8192, 4, 15),
    ("c5n.xlarge", 4, 10752, 4, 15),
    ("m5.large", 2, 8192, 3, 10),
    ("m5.xlarge", 4, 16384, 4, 15),
    ("m6g.xlarge", 4, 16384, 4, 15),
    ("m5.2xlarge", 8, 32768, 4, 15),
    ("r5.2xlarge", 8, 65536, 4, 15),
    ("m5.4xlarge", 16, 65536, 8, 30),
];

fn ago(seconds: i64) -> Timestamp {
    NOW - SignedDuration::from_secs(seconds)
}

fn snapshot(documents: &[Value]) -> Snapshot {
    let describe = |(name, vcpus, mib, interfaces, addresses): (&str, u32, u32, u32, u32)| {
        json!({
            "InstanceType": name, "CurrentGeneration": true, "VCpuInfo": { "DefaultVCpus": vcpus }, "MemoryInfo": { "SizeInMiB": mib },
            "ProcessorInfo": { "SupportedArchitectures": [if name.contains("g.") { "arm64" } else { "x86_64" }] },
            "NetworkInfo": { "MaximumNetworkInterfaces": interfaces, "Ipv4AddressesPerInterface": addresses },
        })
    };
    let mut reader = FileReader::default();
    for document in documents.iter().chain([&json!({ "InstanceTypes": TYPES.map(describe) })]) {
        reader.read(document.to_string().as_bytes()).unwrap();
    }
    reader.finish("prod").snapshot
}

fn decide_with(documents: &[Value], memory: &StoredState) -> Decision {
    spotfall_planner::plan(&snapshot(documents), memory, Mode::Active, NOW)
}

fn decide(documents: &[Value]) -> Decision {
    decide_with(documents, &StoredState::default())
}

/// Each group that grows, with its new target.
fn orders(decision: &Decision) -> Vec<(&str, u32)> {
    let order =
        |action| if let &Action::ScaleUp { ref group, to, .. } = action { Some((group.as_str(), to.0)) } else { None };
    decision.plan.actions.iter().filter_map(order).collect()
}

fn actions(decision: &Decision) -> Vec<String> {
    decision.plan.actions.iter().map(ToString::to_string).collect()
}

fn outcomes(decision: &Decision) -> String {
    decision.plan.pods.iter().map(|pods| format!("{} x {}\n", pods.pods.len(), pods.outcome.0)).collect()
}

/// Sets fields, named by paths such as `spec>affinity`.
fn with(mut document: Value, changes: Value) -> Value {
    for (path, value) in changes.as_object().unwrap() {
        *path.split('>').fold(&mut document, |inner, step| &mut inner[step]) = value.clone();
    }
    document
}

/// An on-demand Auto Scaling group in zone a, with the launch template `lt-<name>`.
fn group(name: &str, types: &[&str], changes: Value) -> Value {
    let overrides: Vec<_> = types.iter().map(|name| json!({ "InstanceType": name })).collect();
    let template = json!({ "LaunchTemplateSpecification": { "LaunchTemplateId": format!("lt-{name}"), "Version": "$Latest" }, "Overrides": overrides });
    let group = json!({
        "AutoScalingGroupName": name, "MaxSize": 1000, "AvailabilityZones": ["us-east-1a"],
        "MixedInstancesPolicy": { "LaunchTemplate": template }, "Tags": [{ "Key": "spotfall/cluster", "Value": "prod" }],
    });
    json!({ "AutoScalingGroups": [with(group, changes)] })
}

/// The spot fleet `fleet-1`, of m5.xlarge in zone a.
fn fleet(target: u32, fulfilled: f64, pool_changes: Value) -> Value {
    let pool = with(json!({ "InstanceType": "m5.xlarge", "AvailabilityZone": "us-east-1a" }), pool_changes);
    json!({
        "FleetId": "fleet-1", "FleetState": "active", "FulfilledCapacity": fulfilled,
        "LaunchTemplateConfigs": [{ "Overrides": [pool] }],
        "TargetCapacitySpecification": { "TotalTargetCapacity": target, "DefaultTargetCapacityType": "spot" },
    })
}

fn tags(pairs: &[(&str, &str)]) -> Value {
    json!({ "Tags": pairs.iter().chain(&[("spotfall/cluster", "prod")]).map(|(key, value)| json!({ "Key": key, "Value": value })).collect::<Vec<_>>() })
}

fn template(group: &str, version: u32, data: Value) -> Value {
    json!({ "LaunchTemplateVersions": [{ "LaunchTemplateId": format!("lt-{group}"), "VersionNumber": version, "LaunchTemplateData": data }] })
}

/// A group's changes that give it these members, of version 1 of its template.
fn members(group: &str, types: &[&str]) -> Value {
    let member = |(index, name): (usize, &&str)| {
        let template = json!({ "LaunchTemplateId": format!("lt-{group}"), "Version": "1" });
        json!({ "InstanceId": format!("i-{index}"), "InstanceType": name, "AvailabilityZone": "us-east-1a", "LifecycleState": "InService", "LaunchTemplate": template })
    };
    json!({ "DesiredCapacity": types.len(), "Instances": types.iter().enumerate().map(member).collect::<Vec<_>>() })
}

/// The Ready node of the member with this index.
fn node(index: usize, age: i64, allocatable: Value, changes: Value) -> Value {
    let ready = json!({ "type": "Ready", "status": "True", "lastTransitionTime": ago(age) });
    let node = json!({
        "kind": "Node", "metadata": { "name": format!("node-{index}"), "creationTimestamp": ago(age) },
        "spec": { "providerID": format!("aws:///us-east-1a/i-{index}") },
        "status": { "allocatable": with(json!({ "cpu": "3920m", "memory": "14Gi", "pods": 58 }), allocatable), "conditions": [ready] },
    });
    with(node, changes)
}

fn pods(name: &str, count: usize, requests: Value, changes: Value) -> Value {
    let pod = |index| {
        let owner = json!({ "kind": "ReplicaSet", "name": name, "controller": true });
        let metadata = json!({ "name": format!("{name}-{index}"), "uid": format!("{name}-{index}"), "labels": { "app": name }, "ownerReferences": [owner] });
        with(
            json!({ "metadata": metadata, "spec": { "containers": [{ "resources": { "requests": requests } }] } }),
            changes.clone(),
        )
    };
    json!({ "kind": "PodList", "items": (0..count).map(pod).collect::<Vec<_>>() })
}

fn config_map(name: &str, data: Value) -> Value {
    json!({ "kind": "ConfigMap", "metadata": { "namespace": "kube-system", "name": name }, "data": data })
}
