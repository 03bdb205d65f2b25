//! Pods that are alike to the scheduler share one spec.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};
use spotfall_inventory::FileReader;
use spotfall_model::ClusterState;

fn read(owners: Value, more: Value) -> ClusterState {
    let pod = |index| {
        let labels = json!({ "app": "store", "pod-index": format!("{index}") });
        json!({ "kind": "Pod", "metadata": { "name": format!("store-{index}"), "labels": labels, "ownerReferences": owners } })
    };
    let mut reader = FileReader::default();
    reader.read(json!([(0..5).map(pod).collect::<Vec<_>>(), more]).to_string().as_bytes()).unwrap();
    reader.finish("prod").snapshot.cluster
}

fn specs(cluster: &ClusterState) -> usize {
    cluster.pods.iter().map(|pod| Arc::as_ptr(&pod.spec)).collect::<BTreeSet<_>>().len()
}

#[test]
fn a_label_of_each_pods_own_sets_it_apart_only_if_a_selector_reads_it() {
    let owner = json!([{ "kind": "StatefulSet", "name": "store", "controller": true }]);
    assert_eq!(specs(&read(owner.clone(), json!([]))), 1);

    let selector = json!({ "matchLabels": { "pod-index": "3" } });
    let cluster = read(owner, json!({ "kind": "PodDisruptionBudget", "spec": { "selector": selector } }));
    let covered = cluster.pods.iter().filter(|pod| cluster.budgets[0].covers(&pod.spec));
    assert_eq!(covered.map(|pod| &*pod.name).collect::<Vec<_>>(), ["store-3"]);
}

#[test]
fn pods_without_an_owner_share_a_spec_and_keep_their_names() {
    let cluster = read(json!([]), json!([]));
    assert_eq!((specs(&cluster), &*cluster.pods[2].workload()), (1, "default/Pod/store-2"));
}

#[test]
fn a_pod_that_is_read_twice_counts_once_as_it_was_read_last() {
    let again = |name| json!({ "kind": "Pod", "metadata": { "name": name }, "spec": { "nodeName": "node-1" } });
    let cluster = read(json!([]), json!([again("store-3"), again("store-0")]));
    let pods: Vec<_> = cluster.pods.iter().map(|pod| (&*pod.name, pod.node.is_some())).collect();
    assert_eq!(
        pods,
        [("store-0", true), ("store-1", false), ("store-2", false), ("store-3", true), ("store-4", false)]
    );
}
