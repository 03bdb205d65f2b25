use serde_json::{Value, json};
use spotfall_sandbox::cloud::{Actor, envelope};
use spotfall_tests::{Rig, Setup, eventually};

use crate::{begin_outage, ends_with, nothing_went_wrong, spot_and_on_demand, web, without_launch_instances};

fn a_group_per_zone_and_market() -> Value {
    let group =
        |market: &str, zone: &str| json!({ "name": format!("{market}-{zone}"), "market": market, "zones": [zone] });
    ["spot", "on-demand"].iter().flat_map(|market| ["a", "b", "c"].map(|zone| group(market, zone))).collect()
}

async fn play(setup: Setup, outage: Value, pods: u32) -> Rig {
    let rig = Rig::start(setup).await;
    begin_outage(&rig, outage);
    rig.admin.create(&web(pods)).await;
    rig
}

#[tokio::test]
async fn spot_fails_and_on_demand_takes_over_with_launch_instances() {
    let rig = play(Setup::of(a_group_per_zone_and_market()), json!({}), 6).await;
    ends_with(&rig, 6, &[(0, 0), (0, 0), (0, 0), (1, 1), (1, 1), (0, 0)]).await;

    assert!(rig.calls("autoscaling:SetDesiredCapacity").is_empty());
    let fail_overs = rig.announced("Spotfall Fail-over");
    assert_eq!(
        fail_overs.iter().map(|it| (it["market"].as_str().unwrap(), it["pods"].as_u64().unwrap())).collect::<Vec<_>>(),
        [("on-demand", 3); 2]
    );
    assert!(fail_overs[0]["from"][0]["obstacle"]["message"].as_str().unwrap().contains("InsufficientInstanceCapacity"));
    assert_eq!(rig.events("FailedOver").await.len(), 6);
}

#[tokio::test]
async fn spot_fails_and_on_demand_takes_over_without_launch_instances() {
    // Patience is far longer than the test, so only the launch-failure events can move it on.
    let settings = json!({ "launch-instances": "false", "spot-patience": "1h", "protection-time": "5s" });
    let rig = play(Setup::of(a_group_per_zone_and_market()).settings(settings), json!({}), 6).await;
    ends_with(&rig, 6, &[(0, 0), (0, 0), (0, 0), (1, 1), (1, 1), (0, 0)]).await;
    assert!(rig.calls("autoscaling:LaunchInstances").is_empty());
}

#[tokio::test]
async fn a_role_that_may_not_launch_instances_sets_the_target_instead() {
    let rig = Rig::start(Setup { withheld: Some("ec2:CreateFleet"), ..Setup::of(spot_and_on_demand()) }).await;
    rig.admin.create(&web(6)).await;
    rig.until_running(6).await;
    assert_eq!(rig.groups(), [(2, 2), (0, 0)]);
    assert_eq!(
        ["autoscaling:LaunchInstances", "autoscaling:SetDesiredCapacity"].map(|action| rig.calls(action).len()),
        [1, 1]
    );
}

#[tokio::test]
async fn spot_stays_open_and_is_withdrawn() {
    let rig = play(without_launch_instances(spot_and_on_demand()), json!({ "launches": "stay-open" }), 6).await;
    ends_with(&rig, 6, &[(0, 0), (2, 2)]).await;
    assert!(rig.events("FailedOver").await[0].contains("its request stayed open for 8s"));
}

#[tokio::test]
async fn a_partly_filled_order_fails_over_for_just_the_rest() {
    for setup in [Setup::of(spot_and_on_demand()), without_launch_instances(spot_and_on_demand())] {
        let rig = play(setup, json!({ "launches": "stay-open", "spare": 1 }), 9).await;
        ends_with(&rig, 9, &[(1, 1), (2, 2)]).await;
        assert!(!rig.cloud().instances[0].protected);
    }
}

#[tokio::test]
async fn spot_groups_held_at_their_minimum_do_not_strand_the_pods_of_reclaimed_nodes() {
    let spot = |zone: &str| json!({ "name": format!("spot-{zone}"), "market": "spot", "zones": [zone], "min": 2 });
    let rig = Rig::start(without_launch_instances(json!([spot("a"), spot("b"), { "name": "on-demand" }]))).await;
    rig.admin.create(&web(12)).await;
    rig.until_running(12).await;
    begin_outage(&rig, json!({ "launches": "stay-open" }));
    let ids: Vec<_> = rig.cloud().instances.iter().map(|instance| instance.id.clone()).collect();
    ids.iter().for_each(|id| rig.cloud().terminate_instance(id, Actor::SomeoneElse).unwrap());

    rig.until_groups(&[(2, 0), (2, 0), (4, 4)]).await;
    rig.until_running(12).await;
    rig.until_at_rest().await;
    assert_eq!((rig.groups(), rig.cloud().instances.len()), (vec![(2, 0), (2, 0), (4, 4)], 8));
    assert_eq!(rig.killed().len(), 12, "only the reclaimed nodes' pods may die");
}

#[tokio::test]
async fn with_only_spot_groups_the_next_one_takes_over() {
    let groups = json!([{ "name": "first", "market": "spot", "tags": { "spotfall/priority": "10" } }, { "name": "next", "market": "spot" }]);
    let rig = play(without_launch_instances(groups), json!({ "launches": "stay-open", "group": "first" }), 6).await;
    ends_with(&rig, 6, &[(0, 0), (2, 2)]).await;
    assert_eq!(rig.announced("Spotfall Fail-over")[0]["to"], "next");
}

#[tokio::test]
async fn a_fleet_that_cannot_fill_is_lowered_without_termination() {
    let setup = || {
        let groups =
            json!([{ "name": "fleet", "kind": "ec2-fleet", "market": "spot", "size": 1 }, { "name": "on-demand" }]);
        Setup::of(groups).settings(json!({ "spot-patience": "1h", "protection-time": "5s" }))
    };
    ends_with(&play(setup(), json!({}), 9).await, 9, &[(1, 1), (2, 2)]).await;

    let rig = play(setup(), json!({ "late": 1 }), 9).await;
    rig.until_running(9).await;
    rig.until_at_rest().await;
    assert_eq!(rig.groups()[0], (2, 2), "the fleet keeps its node, and adopts the one that came late");
    nothing_went_wrong(&rig);
}

#[tokio::test]
async fn a_late_launch_is_adopted_and_no_node_is_shed() {
    let groups = json!([{ "name": "spot", "market": "spot", "size": 2 }, { "name": "on-demand" }]);
    // Longer than the 20 s after which a surplus is shed.
    let setup = Setup::of(groups).settings(json!({ "launch-instances": "false", "protection-time": "22s" }));
    let rig = play(setup, json!({ "late": 2 }), 12).await;
    rig.until_running(12).await;
    rig.until_at_rest().await;

    assert_eq!(rig.groups()[0], (4, 4));
    assert!(rig.cloud().instances.iter().all(|instance| instance.is_live() && !instance.protected));
    assert!(rig.admin.list("/api/v1/nodes").await.iter().all(|node| node["metadata"]["annotations"].is_null()));
    nothing_went_wrong(&rig);
}

#[tokio::test]
async fn events_about_others_cost_a_call_each_and_a_bad_one_is_named() {
    let groups = json!([{ "name": "theirs", "market": "spot", "size": 1, "tags": { "spotfall/cluster": "another" } }]);
    let rig = Rig::start(Setup { tick_every: None, ..Setup::of(groups) }).await;
    rig.cloud().warn(0);
    eventually("the warning is placed", async || rig.calls("autoscaling:").pop()).await;
    rig.until_at_rest().await;
    let actions: Vec<_> = rig.calls("").into_iter().map(|call| call.action).collect();
    assert_eq!(actions, ["eks:DescribeCluster", "ec2:DescribeInstances", "autoscaling:DescribeAutoScalingGroups"]);

    let stray = envelope("aws.s3", "Object Created", "", json!({}), jiff::Timestamp::now());
    assert!(rig.invoke("ScaleFunction", stray).await.unwrap_err().contains("remove the rule that sends them"));
}
