//! One `watch` invocation, with no tick to make up for it.

use serde_json::json;
use spotfall_tests::objects::{asking, pod};
use spotfall_tests::{Rig, Setup, eventually};

use crate::{by_hand, ends_with, web};

async fn watching() -> Rig {
    let rig = Rig::start(by_hand(Setup::of(json!([{ "name": "nodes" }])))).await;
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
