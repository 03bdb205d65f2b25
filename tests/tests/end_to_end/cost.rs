//! Consolidation, reservations and drift, where the real scheduler places the evicted pods.

use std::time::Duration;

use serde_json::{Value, json};
use spotfall_tests::objects::{asking, budget, deployment};
use spotfall_tests::{Rig, Setup, eventually};

use crate::{by_hand, ends_with, web};

/// `SPOTFALL_STILL_SECONDS` watches for longer.
const STILL_SECONDS: u64 = 15;

async fn start(groups: Value, setting: &str) -> Rig {
    let mut settings = json!({
        "scale-down-interval": "1s", "scale-down-empty-time": "3s", "consolidate-after": "3s", "settle-time": "1s",
        "follow-up-interval": "1s",
    });
    settings[setting] = json!("true");
    Rig::start(by_hand(Setup::of(groups).settings(settings))).await
}

fn bill(rig: &Rig) -> f64 {
    rig.cloud().instances.iter().filter(|it| it.is_running()).map(|it| it.price.dollars()).sum()
}

async fn nothing_moves(rig: &Rig) {
    let state = || (rig.evicted_from(), rig.groups(), rig.cloud().instances.len());
    let (before, seconds) =
        (state(), std::env::var("SPOTFALL_STILL_SECONDS").map_or(STILL_SECONDS, |it| it.parse().unwrap()));
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    assert_eq!(state(), before);
}

fn with_sizes(first: Value) -> Value {
    let others = ["c5.large", "m5.large", "c5.xlarge", "m5.xlarge", "c5.2xlarge", "m5.2xlarge"];
    [first].into_iter().chain(others.map(|name| json!({ "name": name, "types": [name] }))).collect()
}

#[tokio::test]
async fn a_small_pod_alone_on_a_large_node_ends_on_the_cheapest_that_fits() {
    let rig = start(with_sizes(json!({ "name": "large", "types": ["m5.4xlarge"], "size": 1 })), "consolidation").await;
    rig.admin.create(&web(1)).await;
    rig.until_running(1).await;
    let savings = rig.cli(&["savings", "--cluster", "sandbox", "-o", "json"]).await;
    let savings: Value = serde_json::from_slice(&savings.stdout).unwrap();
    assert_eq!([&savings["now"], &savings["settled"]], [0.768, 0.085]);
    rig.tick_every(Duration::from_secs(3));

    let mut expected = [(0, 0); 7];
    expected[1] = (1, 1);
    ends_with(&rig, 1, &expected).await;
    assert_eq!((rig.evicted_from().len(), bill(&rig)), (1, 0.085));
    nothing_moves(&rig).await;
}

#[tokio::test]
async fn fragmented_nodes_end_within_a_tenth_of_the_optimum() {
    /// No mix of these sizes holds the 14.4 CPUs for less than two c5.2xlarge.
    const GOAL: f64 = 2.0 * 0.34 * 1.1;
    let rig = start(with_sizes(json!({ "name": "old", "size": 6 })), "consolidation").await;
    rig.admin.create(&deployment("api", 6, asking("1500m", "1Gi"))).await;
    rig.admin.create(&deployment("web", 6, asking("900m", "1Gi"))).await;
    rig.until_running(12).await;
    rig.tick_every(Duration::from_secs(3));

    eventually("the bill has fallen", async || (bill(&rig) <= GOAL).then_some(())).await;
    let is_settled = async || rig.invoke("DryRunFunction", json!({})).await.unwrap()["look_again"].is_null();
    eventually("nothing is in motion", async || is_settled().await.then_some(())).await;
    rig.until_running(12).await;
    nothing_moves(&rig).await;
    assert!(bill(&rig) <= GOAL && rig.killed().is_empty());
}

#[tokio::test]
async fn a_new_image_rolls_through_with_no_replica_below_its_budget() {
    let rig =
        start(json!([{ "name": "nodes", "zones": ["a", "b", "c"], "min": 3, "size": 3 }]), "replace-drifted").await;
    rig.admin.create(&budget("web", 1)).await;
    rig.admin.create(&web(9)).await;
    rig.until_running(9).await;
    rig.cloud().publish_template(0, true);
    rig.tick_every(Duration::from_secs(3));

    for left in (0..3).rev() {
        eventually("an old node has gone", async || {
            assert!(rig.pods().await.iter().filter(|pod| pod["status"]["phase"] == "Running").count() >= 8);
            (rig.cloud().instances.iter().filter(|it| it.is_running() && it.template_version == 1).count() <= left)
                .then_some(())
        })
        .await;
    }
    ends_with(&rig, 9, &[(3, 3)]).await;
    assert_eq!(rig.evicted_from().len(), 9);
    nothing_moves(&rig).await;
}

#[tokio::test]
async fn a_reservation_is_read_live_and_filled_before_spot() {
    let groups = json!([{ "name": "reserved", "reservation": { "count": 2, "targeted": true } }, { "name": "spot", "market": "spot" }]);
    let rig = Rig::start(Setup::of(groups)).await;
    rig.admin.create(&web(9)).await;
    ends_with(&rig, 9, &[(2, 2), (1, 1)]).await;
    let plan = rig.invoke("DryRunFunction", json!({})).await.unwrap();
    assert_eq!(plan["hourly_cost"]["now"], bill(&rig));
}
