//! One `watch` invocation, with no tick to make up for it.

use serde_json::{Value, json};
use spotfall_tests::objects::{asking, pod};
use spotfall_tests::{Rig, Setup, eventually};

use crate::{by_hand, ends_with, nothing_went_wrong, web};

async fn watching() -> Rig {
    watching_group(json!({ "name": "nodes" })).await
}

async fn watching_group(group: Value) -> Rig {
    let rig = Rig::start(by_hand(Setup::of(json!([group])))).await;
    rig.send("WatchFunction", &Rig::tick());
    eventually("watch is watching", async || rig.calls("dynamodb:PutItem").pop()).await;
    rig
}

#[tokio::test]
async fn a_wake_whose_entry_fails_is_sent_again() {
    let rig = watching().await;
    rig.throttle("PutEvents", 2, false);
    rig.admin.create(&web(3)).await;
    ends_with(&rig, 3, &[(1, 1)]).await;
    assert_eq!(rig.log().matches("could not wake scale").count(), 2);
}

#[tokio::test]
async fn a_watch_that_is_dropped_and_has_expired_starts_afresh() {
    let mut rig = watching().await;
    // The watch does not see this pod, so its version falls behind the restarted server's history.
    let mut bound = asking("1", "1Gi");
    bound["nodeName"] = json!("gone");
    rig.admin.create(&pod("bound", bound)).await;
    rig.control_plane.restart_api_server().await;
    eventually("the watch has expired", async || rig.log().contains("the watch starts afresh").then_some(())).await;
    eventually("scale is woken for what it may have missed", async || rig.log().contains("planned").then_some(()))
        .await;
    rig.until_at_rest().await;

    rig.admin.create(&web(3)).await;
    rig.until_running(3).await;
    assert_eq!(rig.groups(), [(1, 1)]);
}

/// The node keeps its startup taint, so the pod that tolerates it is sure to get there first.
#[tokio::test]
async fn a_pod_whose_room_is_taken_by_one_that_was_never_refused_gets_another_node() {
    let taint = json!({ "key": "node.cilium.io/agent-not-ready", "effect": "NoSchedule" });
    let rig = watching_group(json!({ "name": "nodes", "taints": [taint] })).await;
    rig.admin.create(&pod("older", asking("3", "1Gi"))).await;
    eventually("the node has joined", async || rig.admin.list("/api/v1/nodes").await.pop()).await;
    rig.until_at_rest().await;
    assert_eq!(rig.groups(), [(1, 1)]);

    let mut tolerant = asking("3", "1Gi");
    tolerant["tolerations"] = json!([{ "operator": "Exists" }]);
    rig.admin.create(&pod("newer", tolerant)).await;
    rig.until_running(1).await;
    rig.until_groups(&[(2, 2)]).await;
    nothing_went_wrong(&rig);
}
