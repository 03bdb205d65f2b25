//! Reading little, and never taking a failed read for an empty one.

use serde_json::{Value, json};
use spotfall_cluster::{Access, KubeCluster};
use spotfall_engine::Cluster;
use spotfall_tests::objects::budget;
use spotfall_tests::{Rig, Setup, eventually};

use crate::{by_hand, ends_with, nothing_went_wrong, spot_and_on_demand, web};

#[tokio::test]
async fn f32_an_idle_tick_makes_five_calls_and_a_cold_start_describes_no_type_again() {
    let rig = Rig::start(by_hand(Setup::of(spot_and_on_demand()))).await;
    let calls = || rig.calls("autoscaling:").len() + rig.calls("ec2:").len();
    rig.invoke("ScaleFunction", Rig::tick()).await.unwrap();
    let before = calls();
    rig.invoke("ScaleFunction", Rig::tick()).await.unwrap();
    assert_eq!(calls() - before, 5);
    assert_eq!(rig.log().matches(r#""planned""#).count(), 1);

    rig.kill("ScaleFunction");
    rig.invoke("ScaleFunction", json!({})).await.unwrap();
    assert_eq!(rig.log().matches(r#""planned""#).count(), 2);
    assert_eq!(
        ["ec2:DescribeInstanceTypes", "ec2:DescribeImages", "pricing:"].map(|action| rig.calls(action).len()),
        [1; 3]
    );
    nothing_went_wrong(&rig);
}

#[tokio::test]
async fn f32_other_clusters_groups_cost_no_call() {
    let theirs =
        |index| json!({ "name": format!("other-{index}"), "tags": { "spotfall/cluster": format!("c{}", index / 4) } });
    let groups: Value = (0..396).map(theirs).chain([json!({ "name": "ours" })]).collect();
    let rig = Rig::start(Setup { runs_pods: false, ..by_hand(Setup::of(groups)) }).await;
    rig.invoke("ScaleFunction", json!({})).await.unwrap();
    assert_eq!(
        ["autoscaling:", "ec2:DescribeLaunchTemplateVersions"].map(|action| rig.calls(action).len()),
        [4, 1],
        "one listing for each way of tagging, and our own group's template, its hooks, and the hook that it gets"
    );
}

/// Without the spot group's page, or the fleet's members, on-demand would look like the way to go.
#[tokio::test]
async fn f32_a_throttled_read_is_tried_again_and_never_taken_for_an_empty_one() {
    for (kind, action, later_pages) in
        [("auto-scaling", "DescribeAutoScalingGroups", true), ("ec2-fleet", "DescribeFleetInstances", false)]
    {
        let groups =
            json!([{ "name": "a" }, { "name": "b" }, { "name": "spot", "kind": kind, "market": "spot", "size": 1 }]);
        let rig = Rig::start(by_hand(Setup::of(groups))).await;
        rig.admin.create(&web(6)).await;
        rig.until_unschedulable(3).await;
        // The SDK makes four attempts, so one pass fails, and the next is saved by a retry.
        rig.throttle(action, 5, later_pages);
        rig.invoke("ScaleFunction", json!({})).await.unwrap();
        assert_eq!(rig.log().matches("the pass failed, and is tried again").count(), 1);
        ends_with(&rig, 6, &[(0, 0), (0, 0), (2, 2)]).await;
    }
}

#[tokio::test]
async fn a_budget_that_is_read_again_allows_what_it_does_now() {
    let rig = Rig::start(by_hand(Setup::of(json!([{ "name": "nodes", "size": 1 }])))).await;
    rig.admin.create(&web(2)).await;
    rig.until_running(2).await;
    rig.admin.create(&budget("web", 2)).await;
    let access = Access::File { path: Some(rig.control_plane.kubeconfig("reader")), context: None };
    let cluster = KubeCluster::connect(access).await.unwrap();
    let mut read = eventually("the budget allows both", async || {
        cluster.read().await.unwrap().budgets.pop().filter(|it| it.disruptions_allowed == 2)
    })
    .await;
    assert_eq!(cluster.disruptions_allowed(&read).await.unwrap(), 2);

    // The answer is the same whether or not the controller has seen the edit yet.
    let path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web";
    rig.admin.patch(path, json!({ "spec": { "maxUnavailable": 0 } })).await.unwrap();
    assert_eq!(cluster.disruptions_allowed(&read).await.unwrap(), 0);
    read.name = "gone".to_owned();
    assert_eq!(cluster.disruptions_allowed(&read).await.unwrap(), u32::MAX);
}
