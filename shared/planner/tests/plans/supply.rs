//! What counts as room, over several passes.

use serde_json::json;

use crate::*;

#[test]
fn a_node_that_pods_are_about_to_get_has_not_gone_unused_because_others_need_one_more() {
    let documents = [
        group("nodes", &["m5.xlarge"], members("nodes", &["m5.xlarge"])),
        node(0, 1, json!({}), json!({})),
        pods("web", 2, json!({ "cpu": 3 }), json!({})),
    ];
    let mut memory = StoredState::default();
    memory.workloads.entry("default/ReplicaSet/web".into()).or_default().bought = ["i-0".to_owned()].into();
    let decision = decide_with(&documents, &memory);
    assert_eq!(orders(&decision), [("nodes", 2)]);
    assert_eq!(decision.memory.workloads["default/ReplicaSet/web"].fruitless, 0);
}

/// Plans each set of documents in turn, so many seconds before now, with the memory that the last left.
fn in_turn(passes: &[(i64, Vec<Value>)]) -> Decision {
    let plan = |memory: &StoredState, (age, documents): &(i64, Vec<Value>)| {
        spotfall_planner::plan(&snapshot(documents), memory, Mode::Active, ago(*age))
    };
    passes[1..].iter().fold(plan(&StoredState::default(), &passes[0]), |last, pass| plan(&last.memory, pass))
}

fn waiting() -> Value {
    let refused = json!([{ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" }]);
    pods("web", 1, json!({ "cpu": 3 }), json!({ "status>conditions": refused }))
}

fn group_of(count: usize, age: i64, taints: Value) -> Vec<Value> {
    let nodes = (0..count).map(|index| node(index, age, json!({}), json!({ "spec>taints": taints })));
    let account =
        [group("nodes", &["m5.xlarge"], members("nodes", &vec!["m5.xlarge"; count])), template("nodes", 1, json!({}))];
    account.into_iter().chain(nodes).collect()
}

#[test]
fn a_taint_that_is_put_on_all_nodes_later_is_not_the_templates() {
    let (taint, none) = (json!([{ "key": "migrating", "effect": "NoSchedule" }]), json!([]));
    let with_pod = |documents: Vec<Value>| [documents, vec![waiting()]].concat();
    for age in [500, 7200] {
        let tainted_later =
            in_turn(&[(300, group_of(2, age, none.clone())), (0, with_pod(group_of(2, age, taint.clone())))]);
        assert_eq!(orders(&tainted_later), [("nodes", 3)]);
    }
    let after_they_have_gone =
        |age| in_turn(&[(300, group_of(2, age, taint.clone())), (0, with_pod(group_of(0, 0, none.clone())))]);
    assert_eq!(orders(&after_they_have_gone(500)), []);
    assert_eq!(orders(&after_they_have_gone(7200)), [("nodes", 1)]);
}

#[test]
fn an_instance_out_of_a_warm_pool_is_supply_though_its_old_node_is_not_ready() {
    let stopped = json!({
        "status>conditions": [{ "type": "Ready", "status": "Unknown", "lastTransitionTime": ago(7000) }],
        "spec>taints": [{ "key": "node.kubernetes.io/unreachable", "effect": "NoSchedule" }],
    });
    let with_members = |types: &[&str]| {
        let changes = with(members("nodes", types), json!({ "DesiredCapacity": 1, "WarmPoolConfiguration": {} }));
        let settings = config_map("spotfall", json!({ "scale-down-unready-time": "3h" }));
        vec![group("nodes", &["m5.xlarge"], changes), node(0, 7200, json!({}), stopped.clone()), waiting(), settings]
    };
    let started =
        in_turn(&[(10, with_members(&[])), (5, with_members(&["m5.xlarge"])), (0, with_members(&["m5.xlarge"]))]);
    assert_eq!((actions(&started), outcomes(&started).as_str()), (vec![], "1 x fits on a node that is starting\n"));

    let dead_all_along = in_turn(&[(10, with_members(&["m5.xlarge"])), (0, with_members(&["m5.xlarge"]))]);
    assert_eq!(orders(&dead_all_along), [("nodes", 2)]);
}

#[test]
fn a_leaving_node_does_not_reset_the_wait_of_a_pod_that_the_scheduler_refuses() {
    let record = json!({ "cause": "empty", "step": "preparing", "since": ago(200), "deadline": ago(-600) }).to_string();
    let mut documents = group_of(2, 7200, json!([]));
    documents[3]["metadata"]["annotations"] = json!({ "spotfall/removal": record });
    documents.push(waiting());
    assert_eq!(orders(&in_turn(&[(130, documents.clone()), (0, documents)])), [("nodes", 3)]);
}

#[test]
fn a_group_that_lacks_its_on_demand_base_launches_on_demand_next() {
    let outcome = |lifecycle: Option<&str>| {
        let split = json!({ "OnDemandBaseCapacity": 1, "OnDemandPercentageAboveBaseCapacity": 0 });
        let mut mixed = group("mixed", &["m5.xlarge"], members("mixed", &["m5.xlarge"]));
        mixed["AutoScalingGroups"][0]["MixedInstancesPolicy"]["InstancesDistribution"] = split;
        let instance = json!({ "InstanceId": "i-0", "InstanceType": "m5.xlarge", "InstanceLifecycle": lifecycle });
        outcomes(&decide(&[
            mixed,
            json!({ "Reservations": [{ "Instances": [instance] }] }),
            node(0, 7200, json!({ "cpu": "1" }), json!({})),
            pods("web", 1, json!({ "cpu": "3" }), json!({})),
        ]))
    };
    assert!(outcome(None).contains("a new spot node"));
    assert!(outcome(Some("spot")).contains("a new on-demand node"));
}

#[test]
fn the_members_of_a_fleet_that_cannot_be_listed_count_once_against_a_limit() {
    let fleet = fleet(3, 3.0, json!({}));
    for joined in 0..=3 {
        let mut documents = vec![
            config_map("spotfall", json!({ "max-nodes": "4" })),
            json!({ "Fleets": [with(fleet.clone(), tags(&[("spotfall/max-size", "3")]))] }),
            group("large", &["m5.4xlarge"], json!({})),
            pods("web", 3, json!({ "cpu": 12 }), json!({})),
        ];
        documents.extend((0..joined).map(|index| node(index, 7200, json!({}), json!({}))));
        assert_eq!(orders(&decide(&documents)), [("large", 1)], "with {joined} joined");
    }
}
