use serde_json::json;
use spotfall_model::{KeepReason, Notice, NoticeKind};

use crate::*;

/// An underused node with one pod, and a second node that has room for it.
fn cluster(mut pod: Value, first_node: Value) -> Vec<Value> {
    pod["spec>nodeName"] = json!("node-0");
    vec![
        group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"; 2])),
        config_map("spotfall", json!({ "scale-down-unneeded-time": "0s" })),
        node(0, 7200, json!({}), first_node),
        node(1, 7200, json!({}), json!({})),
        pods("small", 1, json!({ "cpu": "100m" }), pod),
        pods("large", 1, json!({ "cpu": 3 }), json!({ "spec>nodeName": "node-1" })),
    ]
}

fn fate(documents: &[Value]) -> String {
    decide(documents).plan.nodes[0].fate.0.to_string()
}

#[test]
fn cluster_autoscalers_blocking_rules_hold() {
    const SAFE: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    let (scratch, volumes) = (json!([{ "name": "scratch", "emptyDir": {} }]), format!("{SAFE}-local-volumes"));
    for (pod, expected) in [
        (json!({}), "leaves: it is underused"),
        (json!({ "metadata>annotations": { SAFE: "false" } }), "has the annotation cluster-autoscaler"),
        (json!({ "metadata>annotations": { SAFE: "on-completion" } }), "has the annotation cluster-autoscaler"),
        (
            json!({ "metadata>annotations": { "karpenter.sh/do-not-disrupt": "1h" }, "metadata>creationTimestamp": ago(60) }),
            "has the annotation karpenter",
        ),
        (json!({ "metadata>annotations": { "karpenter.sh/do-not-disrupt": "1h" } }), "leaves"),
        (json!({ "metadata>ownerReferences": [] }), "has no controller"),
        (json!({ "metadata>ownerReferences": [], "metadata>annotations": { SAFE: "true" } }), "leaves"),
        (json!({ "metadata>ownerReferences": [{ "kind": "Rollout", "controller": true }] }), "has a custom controller"),
        (json!({ "spec>volumes": scratch }), "keeps data in the local volume scratch"),
        (json!({ "spec>volumes": scratch, "metadata>annotations": { volumes: "logs, scratch" } }), "leaves"),
        (json!({ "spec>volumes": [{ "name": "shm", "emptyDir": { "medium": "Memory" } }] }), "leaves"),
        (
            json!({ "metadata>namespace": "kube-system", "metadata>creationTimestamp": ago(60) }),
            "is a young kube-system pod",
        ),
        (json!({ "spec>nodeSelector": { "only": "here" } }), "fits nowhere else"),
        (json!({ "spec>priority": "high" }), "not everything that its removal depends on could be read"),
    ] {
        let fate = fate(&cluster(pod, json!({})));
        assert!(fate.contains(expected), "{fate}");
    }
    let pinned = json!({ "metadata>annotations": { "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true" } });
    assert!(fate(&cluster(json!({}), pinned)).contains("scale-down-disabled"));
}

#[test]
fn no_drain_begins_while_a_pod_that_tolerates_its_taint_is_about_to_be_replaced() {
    let fate_beside = |tolerations: Value| {
        let mut documents = cluster(json!({}), json!({}));
        documents[0] = group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"; 3]));
        let pod = json!({ "spec>nodeName": "node-2", "spec>tolerations": tolerations });
        documents.push(pods("operator", 1, json!({ "cpu": "100m" }), pod));
        let mut memory = StoredState::default();
        memory.groups.entry("nodes".into()).or_default().deleted_nodes.insert("i-2".into(), ago(2));
        decide_with(&documents, &memory).plan.nodes[0].fate.0.to_string()
    };
    assert_eq!(fate_beside(json!([])), "leaves: it is underused and its pods fit elsewhere");
    assert_eq!(fate_beside(json!([{ "operator": "Exists" }])), format!("stays: {}", KeepReason::Queued));
}

#[test]
fn a_groups_own_options_override_the_settings() {
    let mut documents = cluster(json!({}), json!({}));
    let threshold = tags(&[(&format!("{TEMPLATE}/autoscaling-options/scaledownutilizationthreshold"), "0.01")]);
    documents[0] = group("nodes", &["m5.xlarge"], with(members("nodes", &["m5.xlarge"; 2]), threshold));
    assert_eq!(fate(&documents), "stays: 3% of it is requested");
}

#[test]
fn f28_f31_a_taint_is_lifted_when_a_protected_pod_has_landed_or_its_record_is_lost() {
    let tainted = |record: Value| json!({ "spec>taints": [{ "key": "spotfall/removing", "effect": "NoSchedule" }], "metadata>annotations": record });
    let record =
        json!({ "cause": "underused", "step": "preparing", "since": ago(6), "deadline": ago(-600) }).to_string();
    let first_action = |pod: Value, record: Value| decide(&cluster(pod, tainted(record))).plan.actions[0].to_string();
    let protected = json!({ "metadata>annotations": { "karpenter.sh/do-not-disrupt": "true" } });

    assert!(first_action(json!({}), json!({ "spotfall/removal": record })).starts_with("drain node-0"));
    assert!(
        first_action(protected, json!({ "spotfall/removal": record }))
            .starts_with("keep node-0 after all: default/small-0 has the annotation")
    );
    assert_eq!(first_action(json!({}), json!({})), "keep node-0 after all: its removal did not finish in time");
}

#[test]
fn f31_cluster_autoscalers_stale_taint_does_not_keep_a_node() {
    let tainted = |age: i64| json!({ "spec>taints": [{ "key": "ToBeDeletedByClusterAutoscaler", "value": ago(age).as_second().to_string(), "effect": "NoSchedule" }] });
    assert_eq!(fate(&cluster(json!({}), tainted(60))), "stays: another tool is removing it");
    assert!(fate(&cluster(json!({}), tainted(3600))).starts_with("leaves"));
}

#[test]
fn a_removal_for_maintenance_that_is_cancelled_is_given_up() {
    let record = json!({ "cause": "maintenance", "step": "preparing", "since": ago(1), "deadline": ago(-600) });
    let documents = cluster(json!({}), json!({ "metadata>annotations": { "spotfall/removal": record.to_string() } }));
    let over = Notice { instance: "i-0".into(), kind: NoticeKind::MaintenanceOver, deadline: NOW };
    let snapshot = Snapshot { notices: vec![over], ..snapshot(&documents) };
    let decision = spotfall_planner::plan(&snapshot, &StoredState::default(), Mode::Active, NOW);
    assert_eq!(actions(&decision)[0], "keep node-0 after all: it has recovered");
}

#[test]
fn maintenance_that_is_put_off_or_over_forces_nothing() {
    let notice = |kind, deadline| Notice { instance: "i-0".into(), kind, deadline };
    let memory = StoredState {
        notices: [("i-0".to_owned(), notice(NoticeKind::Maintenance, ago(-60)))].into(),
        ..StoredState::default()
    };
    let fate_after = |news: Option<Notice>| {
        let documents =
            cluster(json!({ "metadata>annotations": { "karpenter.sh/do-not-disrupt": "true" } }), json!({}));
        let snapshot = Snapshot { notices: Vec::from_iter(news), ..snapshot(&documents) };
        spotfall_planner::plan(&snapshot, &memory, Mode::Active, NOW).plan.nodes[0].fate.0.to_string()
    };
    assert!(fate_after(None).starts_with("leaves"));
    assert!(fate_after(Some(notice(NoticeKind::Maintenance, ago(-86_400)))).starts_with("stays"));
    assert!(fate_after(Some(notice(NoticeKind::MaintenanceOver, NOW))).starts_with("stays"));
}

#[test]
fn a_drain_that_lost_its_room_is_not_tried_again_until_the_pods_change() {
    let record = json!({ "cause": "underused", "step": "preparing", "since": ago(6), "deadline": ago(-600) });
    let leaving = json!({ "metadata>annotations": { "spotfall/removal": record.to_string() } });
    let undone = decide(&cluster(json!({ "spec>nodeSelector": { "only": "here" } }), leaving));
    assert!(actions(&undone)[0].starts_with("keep node-0 after all"));

    let fate_after = |minutes: i64, new_pods| {
        let mut documents = cluster(json!({}), json!({}));
        documents.push(pods("new", new_pods, json!({ "cpu": "100m" }), json!({ "spec>nodeName": "node-1" })));
        let decision = spotfall_planner::plan(&snapshot(&documents), &undone.memory, Mode::Active, ago(-60 * minutes));
        decision.plan.nodes[0].fate.0.to_string()
    };
    assert!(fate_after(20, 0).starts_with("stays: its last removal was undone"));
    assert!(fate_after(20, 1).starts_with("leaves") && fate_after(61, 0).starts_with("leaves"));
}

/// The scheduler would keep `web` away from its replicas on the emptier node, and give it the only room for `api`.
#[test]
fn a_consolidation_is_rehearsed_with_the_schedulers_default_spreading() {
    let fate_beside = |neighbour: &str| {
        let on = |node: &str| json!({ "spec>nodeName": node });
        let pinned = |user: &str| json!({ "metadata>annotations": { "karpenter.sh/do-not-disrupt": "true" }, "metadata>labels": { "for": user } });
        let mut replicas = pods(neighbour, 3, json!({ "cpu": "500m" }), on("node-1"));
        replicas["items"].as_array_mut().unwrap().remove(0);
        fate(&[
            group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"; 3])),
            config_map("spotfall", json!({ "consolidation": "true" })),
            node(0, 7200, json!({}), json!({})),
            node(1, 7200, json!({}), pinned("any")),
            node(2, 7200, json!({}), pinned("api")),
            pods("web", 1, json!({ "cpu": 1 }), on("node-0")),
            pods(
                "api",
                1,
                json!({ "cpu": "900m" }),
                json!({ "spec>nodeName": "node-0", "spec>nodeSelector": { "for": "api" } }),
            ),
            replicas,
            pods("large", 1, json!({ "cpu": "2500m" }), on("node-2")),
        ])
    };
    assert_eq!(fate_beside("other"), "leaves: its pods can run for less");
    assert_eq!(fate_beside("web"), "stays: default/api-0 fits nowhere else");
}

#[test]
fn a_node_that_is_slow_to_end_still_counts_for_spread() {
    let nodes_ordered = |seconds: i64| {
        let record = json!({ "cause": "empty", "step": "ending", "since": ago(seconds), "deadline": ago(-60) });
        let host = |name: &str| json!({ "metadata>labels": { "kubernetes.io/hostname": name } });
        let spread = json!({ "spec>topologySpreadConstraints": [{
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": { "matchLabels": { "app": "web" } },
        }] });
        let (mut web, mut state) = (pods("web", 2, json!({ "cpu": 1 }), spread), members("nodes", &["m5.xlarge"; 2]));
        web["items"][0]["spec"]["nodeName"] = json!("node-1");
        (state["DesiredCapacity"], state["Instances"][0]["LifecycleState"]) = (json!(1), json!("Terminating"));
        let ending = with(
            node(0, 7200, json!({}), host("node-0")),
            json!({ "metadata>annotations": { "spotfall/removal": record.to_string() } }),
        );
        let nodes = [ending, node(1, 7200, json!({}), host("node-1"))];
        orders(&decide(&[&[group("nodes", &["m5.xlarge"], state), web], &nodes[..]].concat())).len()
    };
    assert_eq!((nodes_ordered(10), nodes_ordered(600)), (0, 1));
}
