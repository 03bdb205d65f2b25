//! Default Auto Scaling groups over three zones, with AZRebalance on, and the pods that people run there.

use std::time::Duration;

use serde_json::{Value, json};
use spotfall_model::labels::{HOSTNAME, ZONE};
use spotfall_sandbox::cloud::{Actor, End};
use spotfall_tests::objects::{asking, budget, deployment, spread_over};
use spotfall_tests::{Reach, Rig, Setup, eventually};

use crate::{begin_outage, by_hand, ends_with, nothing_went_wrong, web};

const OFTEN: Duration = Duration::from_secs(3);

fn three_zones(market: &str, size: u32) -> Setup {
    Setup::of(json!([{ "name": "nodes", "market": market, "zones": ["a", "b", "c"], "size": size }]))
}

fn eager_to_scale_down(setup: Setup) -> Setup {
    by_hand(setup.settings(json!({
        "scale-down-interval": "1s", "scale-down-empty-time": "3s", "scale-down-unneeded-time": "3s", "settle-time": "1s",
        "follow-up-interval": "1s",
    })))
}

fn small(name: &str, replicas: u32, field: &str, value: Value) -> Value {
    let mut spec = asking("200m", "256Mi");
    spec[field] = value;
    deployment(name, replicas, spec)
}

fn tolerant() -> Value {
    small("operator", 1, "tolerations", json!([{ "operator": "Exists" }]))
}

async fn node_of(rig: &Rig, app: &str) -> (String, usize) {
    let pod = rig.pods().await.into_iter().find(|pod| pod["metadata"]["labels"]["app"] == app).unwrap();
    let name = pod["spec"]["nodeName"].as_str().unwrap().to_owned();
    let index = name["node-".len()..].parse::<usize>().unwrap() - 1;
    (name, index)
}

async fn until_rebalanced(rig: &Rig) -> String {
    eventually("AZRebalance has ended an instance", async || {
        let cloud = rig.cloud();
        cloud
            .instances
            .iter()
            .find(|it| it.ended_by == Some(End::AzRebalance) && !it.is_running())
            .map(|it| cloud.node_of(it).0)
    })
    .await
}

#[tokio::test]
async fn a_dry_zone_leaves_no_pod_pending_and_its_recovery_kills_none() {
    let rig = Rig::start(three_zones("on-demand", 0)).await;
    begin_outage(&rig, json!({ "market": "on-demand", "zone": "a" }));
    rig.admin.create(&web(12)).await;
    ends_with(&rig, 12, &[(4, 4)]).await;

    rig.cloud().outages.clear();
    let victim = until_rebalanced(&rig).await;
    ends_with(&rig, 12, &[(4, 4)]).await;
    assert_eq!((rig.evicted_from(), rig.cloud().instances.len()), (vec![victim; 3], 5));
}

#[tokio::test]
async fn an_interruption_that_sets_off_az_rebalance_evicts_each_pod_once() {
    let rig = Rig::start(three_zones("spot", 3)).await;
    rig.admin.create(&deployment("web", 3, asking("3", "1Gi"))).await;
    rig.until_running(3).await;
    rig.cloud().warn(0);

    let victim = until_rebalanced(&rig).await;
    ends_with(&rig, 3, &[(3, 3)]).await;
    // The victim is one of the first three, whose pod had not been moved before.
    assert!(["node-2", "node-3"].contains(&victim.as_str()));
    assert_eq!(rig.evicted_from(), ["node-1", &victim]);
}

#[tokio::test]
async fn pods_that_are_spread_over_zones_scale_down_to_a_node_in_each() {
    let rig = Rig::start(eager_to_scale_down(three_zones("on-demand", 6))).await;
    rig.admin.create(&budget("web", 1)).await;
    rig.admin.create(&small("web", 6, "topologySpreadConstraints", spread_over(ZONE, "web"))).await;
    rig.until_running(6).await;
    let before: Vec<_> = rig.pods().await.iter().map(|pod| pod["spec"]["nodeName"].clone()).collect();
    rig.tick_every(OFTEN);

    ends_with(&rig, 6, &[(3, 3)]).await;
    let gone: Vec<_> = {
        let cloud = rig.cloud();
        cloud.instances.iter().filter(|it| !it.is_live()).map(|it| json!(cloud.node_of(it).0)).collect()
    };
    assert_eq!(rig.evicted_from().len(), before.iter().filter(|node| gone.contains(node)).count());
    assert_eq!((rig.events("ScaleDownFailed").await, rig.cloud().instances.len()), (vec![], 6));
}

#[tokio::test]
async fn a_drain_outlasts_its_timeout_while_slow_replicas_start_one_after_another() {
    let mut setup = eager_to_scale_down(Setup::of(json!([{ "name": "nodes", "size": 2 }])));
    setup.settings["drain-timeout"] = json!("20s");
    let (rig, mut spec) = (Rig::start(setup).await, asking("100m", "256Mi"));
    spec["containers"][0]["readinessProbe"] = json!({ "tcpSocket": { "port": 80 }, "initialDelaySeconds": 8 });
    rig.admin.create(&budget("web", 1)).await;
    rig.admin.create(&deployment("web", 10, spec)).await;
    rig.until_running(10).await;
    rig.tick_every(OFTEN);

    ends_with(&rig, 10, &[(1, 1)]).await;
    assert_eq!((rig.evicted_from().len(), rig.events("ScaleDownFailed").await), (5, vec![]));
}

#[tokio::test]
async fn pods_that_are_spread_over_hosts_keep_the_nodes_that_they_could_not_leave() {
    let rig = Rig::start(eager_to_scale_down(three_zones("on-demand", 2))).await;
    rig.admin.create(&budget("web", 1)).await;
    rig.admin.create(&small("web", 4, "topologySpreadConstraints", spread_over(HOSTNAME, "web"))).await;
    rig.until_running(4).await;
    rig.tick_every(OFTEN);
    tokio::time::sleep(5 * OFTEN).await;

    ends_with(&rig, 4, &[(2, 2)]).await;
    assert_eq!((rig.evicted_from(), rig.events("ScaleDown").await), (vec![], vec![]));
}

#[tokio::test]
async fn a_pod_that_tolerates_every_taint_keeps_its_node_and_is_evicted_once_when_aws_ends_it() {
    let rig = Rig::start(eager_to_scale_down(three_zones("on-demand", 2))).await;
    rig.admin.create(&deployment("big", 1, asking("3", "1Gi"))).await;
    rig.until_running(1).await;
    rig.admin.create(&tolerant()).await;
    rig.until_running(2).await;
    rig.admin.create(&budget("operator", 1)).await;
    let (node, index) = node_of(&rig, "operator").await;
    rig.tick_every(OFTEN);
    tokio::time::sleep(5 * OFTEN).await;
    assert_eq!((rig.evicted_from(), rig.groups()), (vec![], vec![(2, 2)]));
    assert!(rig.cloud().instances[index].protected);

    let id = rig.cloud().instances[index].id.clone();
    rig.cloud().terminate_in_group(&id, true, Actor::SomeoneElse).unwrap();
    ends_with(&rig, 2, &[(1, 1)]).await;
    assert_eq!(rig.evicted_from(), [node]);
}

#[tokio::test]
async fn without_the_permission_for_a_hook_it_warns_and_carries_on() {
    let rig = Rig::start(Setup { withheld: Some("autoscaling:PutLifecycleHook"), ..three_zones("on-demand", 0) }).await;
    rig.admin.create(&web(3)).await;
    rig.until_running(3).await;
    assert_eq!((rig.calls("autoscaling:PutLifecycleHook").len(), rig.take_errors()), (1, vec![]));
    let doctor = rig.cli(&["doctor", "--cluster", "sandbox", "--table", "Table"]).await;
    let findings = String::from_utf8(doctor.stdout).unwrap();
    assert!(
        findings.contains("AWS can end its nodes without a drain")
            && findings.contains("allow autoscaling:PutLifecycleHook"),
        "{findings}"
    );
}

#[tokio::test]
async fn a_launch_that_is_not_authorized_falls_back_to_desired_capacity() {
    let launch_error = Some(("InvalidParameterValue", "You are not authorized to use launch template: lt-nodes"));
    let rig = Rig::start(Setup { launch_error, ..three_zones("on-demand", 0) }).await;
    rig.admin.create(&web(3)).await;
    ends_with(&rig, 3, &[(1, 1)]).await;
}

#[tokio::test]
async fn maintenance_whose_event_is_lost_is_found_by_the_tick() {
    let rig = Rig::start(eager_to_scale_down(Setup { reach: Reach::TwoSecrets, ..three_zones("on-demand", 1) })).await;
    rig.admin.create(&web(3)).await;
    rig.until_running(3).await;
    rig.cloud().instances[0].maintenance = Some(jiff::Timestamp::now() + Duration::from_hours(48));
    rig.tick_every(OFTEN);
    eventually("the node has been replaced", async || (!rig.cloud().instances[0].is_running()).then_some(())).await;
    ends_with(&rig, 3, &[(1, 1)]).await;
}

#[tokio::test]
async fn release_takes_off_what_is_spotfalls_and_nothing_else() {
    let groups = json!([{ "name": "nodes", "size": 2, "hooks": ["backup"] }]);
    let rig = Rig::start(by_hand(Setup::of(groups))).await;
    rig.admin.create(&tolerant()).await;
    rig.until_running(1).await;
    let (node, ours) = node_of(&rig, "operator").await;
    rig.cloud().instances[1 - ours].protected = true;
    rig.invoke("ScaleFunction", json!({})).await.unwrap();
    let path = format!("/api/v1/nodes/{node}");
    let taints =
        json!([{ "key": "theirs", "effect": "NoSchedule" }, { "key": "spotfall/removing", "effect": "NoSchedule" }]);
    rig.admin.patch(&path, json!({ "spec": { "taints": taints } })).await.unwrap();
    let state = || {
        let cloud = rig.cloud();
        (cloud.hooks(0).join(" "), [ours, 1 - ours].map(|index| cloud.instances[index].protected))
    };
    let release = async |flags: &[&str]| {
        let output = rig.cli_as("WriterRole", "admin", &[&["release", "--cluster", "sandbox"], flags].concat()).await;
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };

    assert!(release(&[]).await.contains("Nothing was changed"));
    assert!(release(&["--yes", "--group", "other"]).await.contains("no Auto Scaling group other"));
    assert_eq!(state(), ("backup spotfall-terminate".to_owned(), [true, true]));
    assert!(release(&["--yes"]).await.contains("DONE"));
    assert_eq!(state(), ("backup".to_owned(), [false, true]));
    let node = rig.admin.get(&path).await.unwrap();
    assert_eq!((&node["spec"]["taints"], &node["metadata"]["annotations"]), (&json!([taints[0]]), &Value::Null));
    assert!(release(&["--yes"]).await.contains("There is nothing to take off"));
    nothing_went_wrong(&rig);
}
