//! Passes that see a drain between two of its moments.

use serde_json::json;
use spotfall_model::Units;
use spotfall_planner::record::Recorder;

use crate::*;

fn removal_mark(cause: &str, step: &str, deadline: i64) -> Value {
    let record = json!({ "cause": cause, "step": step, "since": ago(10), "deadline": ago(-deadline) });
    json!({ "metadata>annotations": { "spotfall/removal": record.to_string() } })
}

fn deletes_node(decision: &Decision) -> bool {
    decision.plan.actions.iter().any(|action| matches!(action, Action::DeleteNode { .. }))
}

#[test]
fn pods_without_room_stay_on_an_instance_that_we_only_meant_to_end() {
    let is_deleted = |state: &str| {
        let mut one = members("nodes", &["m5.xlarge"]);
        one["Instances"][0]["LifecycleState"] = json!(state);
        let tolerant = json!({ "spec>nodeName": "node-0", "spec>tolerations": [{ "operator": "Exists" }] });
        let documents = [
            group("nodes", &["m5.xlarge"], one),
            node(0, 7200, json!({}), removal_mark("empty", "ending", 60)),
            pods("web", 1, json!({ "cpu": 1 }), tolerant),
        ];
        let memory = json!({ "groups": { "nodes": { "ended": { "i-0": ago(5) } } } });
        deletes_node(&decide_with(&documents, &serde_json::from_value(memory).unwrap()))
    };
    assert_eq!(["InService", "Terminating:Proceed"].map(is_deleted), [false, true]);
}

#[test]
fn a_doomed_node_is_not_deleted_while_the_scheduler_may_be_binding_a_pod_to_it() {
    let is_deleted = |age: i64| {
        let stopping = json!({ "spec>nodeName": "node-0", "metadata>deletionTimestamp": ago(-20) });
        let tolerant =
            json!({ "metadata>creationTimestamp": ago(age), "spec>tolerations": [{ "operator": "Exists" }] });
        deletes_node(&decide(&[
            group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"])),
            node(0, 7200, json!({}), removal_mark("interruption", "draining", 100)),
            pods("web", 1, json!({ "cpu": 3 }), stopping),
            pods("api", 1, json!({ "cpu": 3 }), tolerant),
        ]))
    };
    assert_eq!([1, 30].map(is_deleted), [false, true]);
}

#[test]
fn pods_that_stay_together_are_not_moved_to_another_zone_for_one_bad_read_of_their_group() {
    let zone = "topology.kubernetes.io/zone";
    let own = json!({ "matchLabels": { "app": "web" } });
    let term = json!([{ "topologyKey": zone, "labelSelector": own }]);
    let near = json!({ "spec>nodeName": "node-0", "spec>affinity>podAffinity>requiredDuringSchedulingIgnoredDuringExecution": term });
    let mut doomed = removal_mark("interruption", "draining", 100);
    doomed["metadata>labels"] = json!({ zone: "us-east-1a" });
    let documents = [
        group("nodes", &["m5.xlarge"], with(members("nodes", &["m5.xlarge"]), tags(&[("spotfall/priority", "?")]))),
        group("other", &["m5.xlarge"], json!({ "AvailabilityZones": ["us-east-1b"] })),
        node(0, 7200, json!({}), doomed),
        pods("web", 2, json!({ "cpu": 1 }), near),
        json!({ "kind": "PodDisruptionBudget", "metadata": { "name": "web" }, "spec": { "selector": own }, "status": { "disruptionsAllowed": 1 } }),
    ];
    let groups_grown = |seconds: i64| {
        let memory = json!({ "groups": { "nodes": { "unreadable_since": ago(seconds) } } });
        orders(&decide_with(&documents, &serde_json::from_value(memory).unwrap())).len()
    };
    assert_eq!([1, 10].map(groups_grown), [0, 1]);
}

#[test]
fn the_room_of_an_evicted_pod_is_kept_until_its_replacement_exists() {
    let evictions = |evicted: i64| {
        let stopping = json!({ "spec>nodeName": "node-0", "metadata>deletionTimestamp": ago(evicted - 30) });
        let decision = decide(&[
            group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"; 2])),
            node(0, 7200, json!({}), removal_mark("interruption", "draining", 100)),
            node(1, 7200, json!({}), json!({})),
            pods("api", 1, json!({ "cpu": 3 }), stopping),
            pods("web", 1, json!({ "cpu": 1 }), json!({ "spec>nodeName": "node-0" })),
        ]);
        actions(&decision).iter().filter(|action| action.starts_with("evict")).count()
    };
    assert_eq!([0, 10].map(evictions), [0, 1], "a pod that nothing has replaced for so long was scaled away");
}

#[test]
fn an_order_does_not_build_on_a_reclaimed_instance_that_a_read_still_lists() {
    let target = |reclaimed: i64| {
        let uncovered = with(members("nodes", &["m5.xlarge"]), json!({ "DesiredCapacity": 0 }));
        let notice = json!({ "instance": "i-0", "kind": "interruption", "deadline": ago(reclaimed) });
        let memory = serde_json::from_value(json!({ "notices": { "i-0": notice } })).unwrap();
        let documents = [group("nodes", &["m5.xlarge"], uncovered), pods("web", 1, json!({ "cpu": 3 }), json!({}))];
        orders(&decide_with(&documents, &memory))[0].1
    };
    assert_eq!([-60, 3].map(target), [2, 1]);
}

#[test]
fn a_drain_is_not_undone_on_a_guess_of_where_a_replacement_will_be_bound() {
    let is_undone = |replacement: Value| {
        let documents = [
            group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"; 3])),
            node(0, 7200, json!({}), removal_mark("underused", "draining", 100)),
            node(1, 7200, json!({ "cpu": 3 }), json!({})),
            node(2, 7200, json!({ "cpu": 1 }), json!({})),
            pods("api", 1, json!({ "cpu": 3 }), json!({ "spec>nodeName": "node-0" })),
            pods("web", 1, json!({ "cpu": 1 }), replacement),
        ];
        let workload =
            snapshot(&documents).cluster.pods.iter().find(|it| it.name == "web-0").unwrap().spec.workload.clone();
        let memory = json!({ "evicted": { "node-0": { workload: 0 } } });
        let plan = decide_with(&documents, &serde_json::from_value(memory).unwrap()).plan;
        plan.actions.iter().any(|action| matches!(action, Action::UndoRemoval { .. }))
    };
    let on = |node: &str| json!({ "spec>nodeName": node });
    assert_eq!([json!({}), on("node-2"), on("node-1")].map(is_undone), [false, false, true]);
}

#[test]
fn a_return_to_spot_buys_beside_a_booting_node_only_for_pods_that_will_get_it_protected() {
    let booting = json!({ "InstanceId": "i-9", "InstanceType": "m5.xlarge", "AvailabilityZone": "us-east-1a", "LifecycleState": "Pending" });
    let spot = json!({
        "MixedInstancesPolicy>InstancesDistribution": { "OnDemandPercentageAboveBaseCapacity": 0 },
        "AvailabilityZones": ["us-east-1a", "us-east-1b"], "DesiredCapacity": 1, "Instances": [booting],
    });
    let second_node = |selector: Value| {
        outcomes(&decide(&[
            group("on-demand", &["m5.2xlarge"], members("on-demand", &["m5.2xlarge"])),
            group("spot", &["m5.xlarge"], spot.clone()),
            node(0, 7200, json!({ "cpu": 8 }), removal_mark("return-to-spot", "preparing", 100)),
            pods("api", 2, json!({ "cpu": 3 }), json!({ "spec>nodeName": "node-0", "spec>nodeSelector": selector })),
        ]))
    };
    assert!(second_node(json!({ "topology.kubernetes.io/zone": "us-east-1a" })).contains("from spot in us-east-1a"));
    assert!(second_node(json!({})).contains("from spot in us-east-1b"));
}

#[test]
fn a_node_is_deleted_before_it_ends_for_days_after_a_pod_that_tolerates_every_taint_has_gone() {
    let tolerant = pods("job", 1, json!({ "cpu": 1 }), json!({ "spec>tolerations": [{ "operator": "Exists" }] }));
    let seen = decide(&[tolerant]).memory;
    let is_deleted = |memory: &StoredState, days: i64| {
        let documents = [
            group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"])),
            node(0, 7200, json!({}), removal_mark("empty", "ending", 60)),
        ];
        let earlier = |at: Timestamp| at - SignedDuration::from_hours(24 * days);
        let memory = StoredState { tolerant_pod_seen: memory.tolerant_pod_seen.map(earlier), ..memory.clone() };
        deletes_node(&decide_with(&documents, &memory))
    };
    assert_eq!([is_deleted(&seen, 7), is_deleted(&seen, 9), is_deleted(&decide(&[]).memory, 0)], [true, false, false]);
}

#[test]
fn a_read_from_before_the_last_write_but_one_is_not_built_on_whatever_became_of_the_last_call() {
    let shrink = |from, to| Action::Shrink { group: "nodes".into(), from: Units(from), to: Units(to) };
    let terminate = Action::Terminate { group: "nodes".into(), instance: "i-0".into(), decrement: Units::ZERO };
    for (last, has_failed) in [(shrink(1, 0), false), (shrink(1, 0), true), (terminate, true)] {
        let stale = [
            group("nodes", &["m5.xlarge"], json!({ "DesiredCapacity": 3 })),
            pods("web", 4, json!({ "cpu": 3 }), json!({})),
        ];
        let (Snapshot { cluster, groups, .. }, mut memory) = (snapshot(&stale), StoredState::default());
        let mut recorder = Recorder { memory: &mut memory, settings: &cluster.settings, now: ago(4) };
        recorder.intend(&shrink(3, 1), &groups[0]);
        recorder.now = ago(1);
        recorder.intend(&last, &groups[0]);
        if has_failed {
            recorder.not_done(&last, &groups[0]);
        }
        assert_eq!(orders(&decide(&stale)), [("nodes", 4)]);
        assert_eq!(orders(&decide_with(&stale, &memory)), [], "{last}");
    }
}

#[test]
fn an_instance_from_before_a_try_for_a_zone_does_not_show_that_the_try_was_made() {
    let misses = |first_seen: i64| {
        let elsewhere = json!({ "spec>nodeSelector": { "topology.kubernetes.io/zone": "us-east-1b" } });
        let documents = [
            group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"])),
            node(0, 10, json!({}), json!({})),
            pods("web", 1, json!({ "cpu": 1 }), elsewhere),
        ];
        let memory = json!({
            "groups": { "nodes": { "booting": { "i-0": { "since": ago(first_seen), "witnessed": true, "failed": false } } } },
            "workloads": { "default/ReplicaSet/web": { "open_zone_attempts": { "nodes": ago(40) } } },
        });
        let first = decide_with(&documents, &serde_json::from_value(memory).unwrap());
        decide_with(&documents, &first.memory).memory.workloads["default/ReplicaSet/web"].zone_attempts.len()
    };
    assert_eq!([misses(30), misses(50)], [1, 0]);
}
