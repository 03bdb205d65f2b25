//! Gangs, ProvisioningRequests, headroom, limits and warm pools, each in one plan.

use serde_json::{Value, json};
use spotfall_model::Action;

use crate::*;

const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";
const ATOMIC: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
const CHECK: &str = "check-capacity.autoscaling.x-k8s.io";

fn nodes(max: u32) -> Value {
    group("nodes", &["m5.xlarge"], json!({ "MaxSize": max }))
}

/// The group, with so many empty nodes.
fn with_nodes(count: usize, others: &[Value]) -> Vec<Value> {
    let group = group("nodes", &["m5.xlarge"], members("nodes", &vec!["m5.xlarge"; count]));
    (0..count)
        .map(|index| node(index, 7200, json!({}), json!({})))
        .chain([group])
        .chain(others.iter().cloned())
        .collect()
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name, "creationTimestamp": ago(30) }, "spec": spec })
}

/// Each takes a node.
fn gang(name: &str, count: usize, mut changes: Value) -> Value {
    changes
        .as_object_mut()
        .unwrap()
        .entry("metadata>annotations")
        .or_insert(json!({ "scheduling.k8s.io/group-name": name }));
    pods(name, count, json!({ "cpu": 3 }), changes)
}

fn pod_group(name: &str, minimum: Value) -> Value {
    object(VOLCANO, "PodGroup", name, json!({ "minMember": minimum }))
}

fn template(name: &str, cpu: u32) -> Value {
    let spec = json!({ "containers": [{ "resources": { "requests": { "cpu": cpu } } }] });
    json!({ "apiVersion": "v1", "kind": "PodTemplate", "metadata": { "name": name }, "template": { "spec": spec } })
}

fn request(class: &str, count: u32, changes: Value) -> Value {
    let spec = json!({ "provisioningClassName": class, "podSets": [{ "count": count, "podTemplateRef": { "name": "train" } }] });
    with(object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "train", spec), changes)
}

fn provisioned(seconds_ago: i64) -> Value {
    json!({ "status>conditions": [{ "type": "Provisioned", "status": "True", "lastTransitionTime": ago(seconds_ago) }] })
}

fn answer(decision: &Decision) -> Option<String> {
    decision.plan.actions.iter().find_map(|action| {
        let Action::SetConditions { conditions, .. } = action else { return None };
        conditions.last().map(|it| format!("{}={} {}", it.r#type, it.status, it.reason))
    })
}

fn room(decision: &Decision) -> usize {
    decision.plan.room.iter().map(|it| it.pods).sum()
}

fn fates(decision: &Decision) -> Vec<String> {
    decision.plan.nodes.iter().map(|node| node.fate.0.to_string()).collect()
}

#[test]
fn a_gang_gets_at_least_its_minimum_or_nothing() {
    let plan =
        |max, pods, minimum| decide(&[nodes(max), gang("train", pods, json!({})), pod_group("train", json!(minimum))]);
    assert_eq!(orders(&plan(6, 6, 6)), [("nodes", 6)]);
    assert_eq!(orders(&plan(5, 6, 4)), [("nodes", 5)]);
    assert_eq!(orders(&plan(4, 6, 1)), [("nodes", 4)]);
    for (decision, reason) in [(plan(4, 6, 6), "only 4 of the 6 pods"), (plan(9, 5, 6), "only 5 could start")] {
        assert_eq!(orders(&decision), []);
        assert!(outcomes(&decision).contains(reason), "{}", outcomes(&decision));
    }
}

#[test]
fn two_gangs_never_get_half_each() {
    let urgent = gang("second", 4, json!({ "spec>priority": 5 }));
    let decision = decide(&[
        nodes(6),
        gang("first", 4, json!({})),
        urgent,
        pod_group("first", json!(4)),
        pod_group("second", json!(4)),
    ]);
    assert_eq!(orders(&decision), [("nodes", 4)]);
    assert!(outcomes(&decision).starts_with("4 x only 2 of the 4 pods that default/PodGroup/first needs"));
}

#[test]
fn only_volcano_counts_pods_that_have_succeeded() {
    let labelled =
        json!({ "metadata>annotations": {}, "metadata>labels": { "scheduling.x-k8s.io/pod-group": "train" } });
    let ordered = |api_version, pods| {
        let group = with(pod_group("train", json!(4)), json!({ "apiVersion": api_version, "status>succeeded": 2 }));
        orders(&decide(&[nodes(9), pods, group])).len()
    };
    assert_eq!(ordered(VOLCANO, gang("train", 2, json!({}))), 1);
    assert_eq!(ordered("scheduling.x-k8s.io/v1alpha1", gang("train", 2, labelled)), 0);
}

#[test]
fn each_of_volcanos_tasks_needs_its_own_minimum() {
    let task = |name: &str, count, cpu| {
        let annotations = json!({ "scheduling.k8s.io/group-name": "train", "volcano.sh/task-spec": name });
        pods(name, count, json!({ "cpu": cpu }), json!({ "metadata>annotations": annotations }))
    };
    let group = with(pod_group("train", json!(3)), json!({ "spec>minTaskMember": { "master": 1, "worker": 2 } }));
    let ordered = |masters_cpu| {
        orders(&decide(&[nodes(9), task("master", 1, masters_cpu), task("worker", 4, 3), group.clone()])).len()
    };
    assert_eq!([ordered(3), ordered(64)], [1, 0]);
}

#[test]
fn one_malformed_object_is_reported_and_the_rest_scale() {
    let decision = decide(&[
        nodes(9),
        gang("train", 4, json!({})),
        pod_group("train", json!("four")),
        request(ATOMIC, 1, json!({ "spec>podSets": 7 })),
        pods("web", 1, json!({ "cpu": 3 }), json!({})),
    ]);
    assert_eq!(orders(&decision), [("nodes", 1)]);
    assert_eq!(decision.plan.warnings.iter().filter(|it| it.contains("train is skipped")).count(), 2);
}

#[test]
fn a_running_gang_keeps_its_nodes_whatever_its_pods_consent_to() {
    let annotations =
        json!({ "scheduling.k8s.io/group-name": "train", "cluster-autoscaler.kubernetes.io/safe-to-evict": "true" });
    let running = pods(
        "train",
        2,
        json!({ "cpu": "100m" }),
        json!({ "spec>nodeName": "node-0", "metadata>annotations": annotations }),
    );
    assert!(
        fates(&decide(&with_nodes(2, &[running, pod_group("train", json!(2))])))[0]
            .contains("belongs to default/PodGroup/train")
    );
}

#[test]
fn each_class_of_request_gets_its_answer() {
    let no_retry = json!({ "spec>parameters": { "noRetry": "true" } });
    for (request, ordered, expected) in [
        (request(ATOMIC, 2, json!({})), None, Some("Provisioned=True CapacityIsProvisioned")),
        (request(ATOMIC, 3, json!({})), Some(3), Some("Provisioned=False CapacityIsRequested")),
        (request(ATOMIC, 1001, json!({})), None, Some("Provisioned=False CapacityIsNotFound")),
        (
            request(ATOMIC, 3, json!({ "spec>parameters": { "ValidUntilSeconds": "20" } })),
            None,
            Some("Failed=True Expired"),
        ),
        (request(CHECK, 2, json!({})), None, Some("Provisioned=True CapacityIsFound")),
        (request(CHECK, 3, json!({})), None, Some("Provisioned=False CapacityIsNotFound")),
        (request(CHECK, 3, no_retry), None, Some("Failed=True CapacityIsNotFound")),
        (request("queued-provisioning.gke.io", 3, json!({})), None, None),
        (request(ATOMIC, 2, provisioned(599)), None, None),
        (request(ATOMIC, 2, provisioned(600)), None, Some("BookingExpired=True CapacityReservationTimeExpired")),
    ] {
        let decision = decide(&with_nodes(2, &[template("train", 3), request.clone()]));
        assert_eq!(
            (orders(&decision).first().map(|it| it.1), answer(&decision).as_deref()),
            (ordered, expected),
            "{request}"
        );
    }
}

#[test]
fn a_request_waits_a_moment_for_its_template() {
    let answered = |age| {
        answer(&decide(&[nodes(9), request(ATOMIC, 1, json!({ "metadata>creationTimestamp": ago(age) }))])).unwrap()
    };
    assert_eq!(
        [answered(5), answered(300)],
        ["Provisioned=False FailedToCreatePods", "Failed=True FailedToCreatePods"]
    );
}

#[test]
fn booked_room_is_kept_and_its_consumers_are_not_bought_for_twice() {
    let consuming = json!({ "metadata>annotations": { "autoscaling.x-k8s.io/consume-provisioning-request": "train" } });
    let plan = |nodes, state, consumers| {
        let pods = pods("train", consumers, json!({ "cpu": 3 }), consuming.clone());
        decide(&with_nodes(nodes, &[template("train", 3), request(ATOMIC, 2, state), pods]))
    };
    assert_eq!(orders(&plan(0, json!({}), 2)), [("nodes", 2)]);
    let booked = plan(2, provisioned(60), 1);
    assert_eq!((orders(&booked), room(&booked)), (vec![], 1));
    assert_eq!(fates(&booked), ["stays: other pods are planned on it"; 2]);
}

#[test]
fn a_booking_whose_node_is_lost_is_revoked() {
    let plan = |nodes, state, memory| {
        decide_with(&with_nodes(nodes, &[template("train", 3), request(ATOMIC, 2, state)]), memory)
    };
    let nothing = StoredState::default();
    let memory = plan(2, json!({}), &nothing).memory;
    assert_eq!(answer(&plan(2, provisioned(5), &memory)), None);
    assert_eq!(answer(&plan(1, provisioned(5), &memory)).unwrap(), "CapacityRevoked=True CapacityIsLost");
}

#[test]
fn a_capacity_buffer_is_the_larger_of_its_counts_within_its_limits() {
    let owner = json!([{ "kind": "ReplicaSet", "name": "web-6b7f", "controller": true }]);
    let web = pods("web", 10, json!({ "cpu": 1 }), json!({ "metadata>ownerReferences": owner }));
    let (of_template, of_web) = (
        json!({ "podTemplateRef": { "name": "web" } }),
        json!({ "scalableRef": { "kind": "Deployment", "name": "web" } }),
    );
    for (shape, counts, expected) in [
        (&of_template, json!({ "replicas": 4 }), 4),
        (&of_template, json!({ "limits": { "cpu": 7 } }), 3),
        (&of_template, json!({ "replicas": 4, "limits": { "cpu": 5, "nvidia.com/gpu": 0 } }), 2),
        (&of_template, json!({ "replicas": 4, "provisioningStrategy": "example.com/standby" }), 0),
        (&of_web, json!({ "percentage": 25 }), 3),
        (&of_web, json!({ "percentage": 25, "replicas": 5 }), 5),
    ] {
        let buffer =
            object("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "spare", with(shape.clone(), counts.clone()));
        assert_eq!(room(&decide(&[nodes(99), template("web", 2), web.clone(), buffer])), expected, "{counts}");
    }
}

#[test]
fn a_bad_headroom_entry_is_named_with_its_remedy() {
    for (entry, remedy) in [
        ("{name: a, pods: 10%, cpu: 1}", "name its workload"),
        ("{name: a, pods: 2}", "give the pods' shape once"),
        ("{name: a, pods: 2, cpu: lots}", "a Kubernetes quantity"),
        ("{name: a, pods: 2, workload: web}", "such as Deployment/web"),
        ("[{name: a, pods: 1, cpu: 1}, {name: a, pods: 1, cpu: 2}]", "a name of its own"),
    ] {
        let decision = decide(&[nodes(9), config_map("spotfall", json!({ "headroom": entry }))]);
        assert!(decision.plan.warnings.iter().any(|it| it.contains(remedy)), "{:?}", decision.plan.warnings);
        assert_eq!(orders(&decision), []);
    }
}

#[test]
fn memory_and_each_type_of_gpu_have_a_limit() {
    let gpus = |name: &str| {
        let (resource, label) =
            (format!("{TEMPLATE}/resources/nvidia.com/gpu"), format!("{TEMPLATE}/label/k8s.amazonaws.com/accelerator"));
        group(name, &["m5.2xlarge"], tags(&[(&resource, "4"), (&label, name)]))
    };
    let ordered = |settings: Value| {
        let train = pods("train", 6, json!({ "nvidia.com/gpu": 4 }), json!({}));
        let decision = decide(&[gpus("a10"), gpus("t4"), train, config_map("spotfall", settings)]);
        let warnings = decision.plan.warnings.iter().filter(|it| it.contains("max-gpus")).count();
        (orders(&decision).iter().map(|it| it.1).collect::<Vec<_>>(), warnings)
    };
    assert_eq!(ordered(json!({ "max-gpus": "a10=11, t4=4" })), (vec![2, 1], 0));
    assert_eq!(ordered(json!({ "max-gpus": "a10=0, all=8" })), (vec![2], 0));
    assert_eq!(ordered(json!({ "max-gpus": "m5=4, h100=1" })), (vec![1], 1));
    assert_eq!(ordered(json!({ "max-memory-gib": "95", "max-gpus": "a10=0" })), (vec![2], 0));
}

#[test]
fn a_warm_pool_is_no_supply_and_is_used_before_an_equal_group() {
    let warmed = json!({ "InstanceId": "i-0", "InstanceType": "m5.xlarge", "LifecycleState": "Warmed:Stopped" });
    let warm =
        group("warm", &["m5.xlarge"], json!({ "WarmPoolConfiguration": {}, "WarmPoolSize": 2, "Instances": [warmed] }));
    let plan = |count| decide(&[nodes(9), warm.clone(), pods("web", count, json!({ "cpu": 3 }), json!({}))]);
    assert_eq!(orders(&plan(2)), [("warm", 2)]);
    assert_eq!(orders(&plan(3)), [("nodes", 1), ("warm", 2)]);
    assert!(plan(0).memory.groups["warm"].booting.is_empty());
}

#[test]
fn a_gang_that_has_started_between_two_passes_has_not_timed_out() {
    let ordered = |age_of_pending: i64| {
        let mut all = gang("train", 2, json!({ "metadata>creationTimestamp": ago(age_of_pending) }));
        all["items"][0]["spec"]["nodeName"] = json!("node-0");
        let nodes = group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"]));
        let documents = [nodes, node(0, 7200, json!({}), json!({})), all, pod_group("train", json!(2))];
        let mut memory = StoredState::default();
        memory.gangs.entry("default/PodGroup/train".to_owned()).or_default().since = Some(ago(3000));
        orders(&decide_with(&documents, &memory)).len()
    };
    assert_eq!([60, 3600].map(ordered), [1, 0]);
}

#[test]
fn nothing_is_bought_for_the_rest_of_a_gang_whose_other_pods_are_stopping() {
    let ordered = |deletion: Value| {
        let mut all = gang("train", 2, json!({ "spec>nodeName": "node-0" }));
        all["items"][1]["metadata"]["deletionTimestamp"] = deletion;
        let record = json!({ "cause": "interruption", "step": "draining", "since": ago(1), "deadline": ago(-119) });
        let warned = json!({ "metadata>annotations": { "spotfall/removal": record.to_string() } });
        let nodes = group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"]));
        orders(&decide(&[nodes, node(0, 7200, json!({}), warned), all, pod_group("train", json!(2))])).len()
    };
    assert_eq!([Value::Null, json!(ago(-20))].map(ordered), [1, 0]);
}

#[test]
fn what_an_unreadable_group_has_coming_counts_against_a_limit_on_memory() {
    let large =
        |count, changes| group("large", &["m5.2xlarge"], with(members("large", &vec!["m5.2xlarge"; count]), changes));
    let joined = node(0, 7200, json!({ "memory": "31Gi" }), json!({}));
    let learned = decide(&[large(1, json!({})), crate::template("large", 1, json!({})), joined.clone()]).memory;
    let ordered = |members, target: usize| {
        let unreadable =
            large(members, with(tags(&[("spotfall/priority", "high")]), json!({ "DesiredCapacity": target })));
        let (limit, web) =
            (config_map("spotfall", json!({ "max-memory-gib": "64" })), pods("web", 3, json!({ "cpu": 3 }), json!({})));
        orders(&decide_with(&[nodes(9), unreadable, joined.clone(), limit, web], &learned)).len()
    };
    assert_eq!([(1, 1), (2, 2), (1, 2)].map(|(members, target)| ordered(members, target)), [1, 0, 0]);
}
