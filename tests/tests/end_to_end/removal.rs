use std::time::Duration;

use serde_json::{Value, json};
use spotfall_sandbox::cloud::{Actor, End};
use spotfall_tests::objects::budget;
use spotfall_tests::{Rig, Setup, eventually};

use crate::{begin_outage, ends_with, nothing_went_wrong, web};

/// Starts the pods, under a budget, on the nodes that the groups begin with.
async fn with_pods(groups: Value, pods: u32, max_unavailable: u32) -> Rig {
    let settings = json!({
        "scale-down-interval": "1s",
        "scale-down-empty-time": "3s",
        "scale-down-unneeded-time": "3s",
        "on-demand-stay": "3s",
        "settle-time": "1s",
        "follow-up-interval": "1s",
    });
    let rig = Rig::start(Setup { tick_every: None, ..Setup::of(groups).settings(settings) }).await;
    rig.admin.create(&budget("web", max_unavailable)).await;
    rig.admin.create(&web(pods)).await;
    rig.until_running(pods as usize).await;
    rig
}

const OFTEN: Duration = Duration::from_secs(3);

async fn scale_to(rig: &Rig, replicas: u32) {
    rig.admin
        .patch("/apis/apps/v1/namespaces/default/deployments/web", json!({ "spec": { "replicas": replicas } }))
        .await
        .unwrap();
}

#[tokio::test]
async fn an_interruption_with_no_spot_left_moves_the_pods_before_the_node_dies() {
    let rig = with_pods(json!([{ "name": "spot", "market": "spot", "size": 2 }, { "name": "on-demand" }]), 6, 1).await;
    begin_outage(&rig, json!({}));
    rig.cloud().warn(0);
    let node = async || rig.admin.get("/api/v1/nodes/node-1").await.unwrap();
    let cordoned = eventually("the node is cordoned", async || {
        Some(node().await).filter(|node| node["spec"]["unschedulable"] == true)
    })
    .await;
    assert_eq!(cordoned["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"], "spotfall");

    ends_with(&rig, 6, &[(1, 1), (1, 1)]).await;
    assert_eq!(rig.cloud().instances[0].ended_by, Some(End::ByCall(Actor::Spotfall)));
    assert_eq!(rig.events("DeletedPastBudget").await, [""; 0]);
}

#[tokio::test]
async fn pods_that_a_budget_blocks_are_deleted_in_time_for_their_grace_period() {
    let rig = with_pods(json!([{ "name": "spot", "market": "spot", "size": 1 }, { "name": "on-demand" }]), 3, 0).await;
    // A warning that was sent 70 s ago, and whose event was lost.
    rig.cloud().instances[0].warned = Some(jiff::Timestamp::now() - Duration::from_secs(70));
    rig.put_event(&Rig::tick());
    ends_with(&rig, 3, &[(0, 0), (1, 1)]).await;
    assert_eq!(rig.events("DeletedPastBudget").await.len(), 3);
}

#[tokio::test]
async fn pods_on_on_demand_return_to_spot() {
    let rig = with_pods(json!([{ "name": "spot", "market": "spot" }, { "name": "on-demand", "size": 2 }]), 6, 1).await;
    rig.tick_every(OFTEN);
    ends_with(&rig, 6, &[(2, 2), (0, 0)]).await;
    assert_eq!(rig.cloud().instances.len(), 4);
}

#[tokio::test]
async fn a_cluster_scales_down_to_no_nodes_and_back_up() {
    let rig = with_pods(json!([{ "name": "spot", "market": "spot", "size": 3, "zones": ["a", "b"] }]), 9, 1).await;
    rig.tick_every(OFTEN);
    scale_to(&rig, 0).await;
    ends_with(&rig, 0, &[(0, 0)]).await;
    scale_to(&rig, 6).await;
    ends_with(&rig, 6, &[(2, 2)]).await;
}

#[tokio::test]
async fn a_weighted_group_loses_an_underused_nodes_whole_weight() {
    let groups = json!([{ "name": "weighted", "types": ["m5.xlarge", "m5.2xlarge"], "weights": { "m5.xlarge": 4, "m5.2xlarge": 8 }, "size": 12 }]);
    let rig = with_pods(groups, 3, 1).await;
    rig.tick_every(OFTEN);
    ends_with(&rig, 3, &[(4, 1)]).await;
    assert_eq!(rig.cloud().instances.len(), 3);
}

#[tokio::test]
async fn both_kinds_of_fleet_lose_a_node_without_replacing_it() {
    for kind in ["ec2-fleet", "spot-fleet"] {
        let rig = with_pods(json!([{ "name": "fleet", "kind": kind, "market": "spot", "size": 2 }]), 2, 1).await;
        rig.tick_every(OFTEN);
        ends_with(&rig, 2, &[(1, 1)]).await;
        assert_eq!(rig.cloud().instances.len(), 2);
    }
}

#[tokio::test]
async fn a_budget_that_blocks_a_drain_keeps_the_node_until_it_is_relaxed() {
    let rig = with_pods(json!([{ "name": "nodes", "size": 2 }]), 2, 0).await;
    rig.tick_every(OFTEN);
    tokio::time::sleep(3 * OFTEN).await;
    let plan = rig.invoke("DryRunFunction", json!({})).await.unwrap();
    for node in plan["nodes"].as_array().unwrap() {
        assert_eq!(node["fate"]["reason"]["blocker"], json!({ "kind": "budget", "budget": "web" }));
    }
    assert_eq!((rig.groups(), rig.events("ScaleDown").await), (vec![(2, 2)], vec![]));

    rig.admin
        .patch(
            "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web",
            json!({ "spec": { "maxUnavailable": 1 } }),
        )
        .await
        .unwrap();
    ends_with(&rig, 2, &[(1, 1)]).await;
}

#[tokio::test]
async fn a_terminate_hook_is_held_until_the_node_is_drained() {
    let rig = with_pods(json!([{ "name": "nodes", "size": 2, "hooks": ["spotfall-drain"] }]), 6, 1).await;
    let id = rig.cloud().instances[0].id.clone();
    rig.cloud().terminate_in_group(&id, false, Actor::SomeoneElse).unwrap();
    eventually("the hook is completed", async || rig.calls("autoscaling:CompleteLifecycleAction").pop()).await;
    ends_with(&rig, 6, &[(2, 2)]).await;
    assert!(!rig.calls("autoscaling:RecordLifecycleActionHeartbeat").is_empty());
    assert_eq!(rig.cloud().instances.len(), 3);
}

#[tokio::test]
async fn a_drain_outlives_a_restart_of_the_api_server() {
    let mut rig =
        with_pods(json!([{ "name": "spot", "market": "spot" }, { "name": "on-demand", "size": 1 }]), 3, 1).await;
    rig.tick_every(OFTEN);
    let on = async |node: &str| rig.pods().await.iter().filter(|pod| pod["spec"]["nodeName"] == node).count();
    eventually("the drain has begun", async || (on("node-1").await == 2).then_some(())).await;
    rig.control_plane.restart_api_server().await;

    rig.until_groups(&[(1, 1), (0, 0)]).await;
    rig.until_running(3).await;
    assert_eq!((rig.killed(), rig.cloud().instances.len()), (vec![], 2));
}

#[tokio::test]
async fn a_removal_that_cannot_finish_is_undone_and_leaves_others_marks() {
    let rig = with_pods(json!([{ "name": "spot", "market": "spot" }, { "name": "on-demand", "size": 1 }]), 3, 1).await;
    begin_outage(&rig, json!({}));
    let theirs = json!([{ "key": "theirs", "effect": "PreferNoSchedule" }]);
    rig.admin
        .patch("/api/v1/nodes/node-1", json!({ "spec": { "taints": theirs, "unschedulable": true } }))
        .await
        .unwrap();
    rig.tick_every(OFTEN);
    eventually("the return is given up", async || rig.events("ScaleDownFailed").await.pop()).await;

    let node = rig.admin.get("/api/v1/nodes/node-1").await.unwrap();
    assert_eq!(
        (&node["spec"]["taints"], &node["spec"]["unschedulable"], &node["metadata"]["annotations"]),
        (&theirs, &json!(true), &Value::Null)
    );
    assert_eq!(rig.groups(), [(0, 0), (1, 1)]);
    nothing_went_wrong(&rig);
}
