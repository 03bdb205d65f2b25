//! Fail-over, interruption and return, at default settings, with nodes that boot in 15 s.

use std::time::{Duration, Instant};

use jiff::SignedDuration;
use serde_json::{Value, json};
use spotfall_tests::objects::{asking, budget, deployment};
use spotfall_tests::{Rig, Setup};

use crate::{run_alone, setup, spread};

const RUNS: usize = 3;

async fn start(groups: Value, settings: Value) -> Rig {
    Rig::start(Setup { boot_time: SignedDuration::from_secs(15), ..setup(groups).settings(settings) }).await
}

async fn run_six_pods(rig: &Rig) -> f64 {
    let created = Instant::now();
    rig.admin.create(&deployment("web", 6, asking("1", "1Gi"))).await;
    rig.until_running(6).await;
    created.elapsed().as_secs_f64()
}

async fn fail_over(groups: &Value, launch_instances: &str, launches: &str) -> f64 {
    let rig = start(groups.clone(), json!({ "launch-instances": launch_instances })).await;
    rig.cloud().outages.push(serde_json::from_value(json!({ "launches": launches })).unwrap());
    run_six_pods(&rig).await
}

/// Pod-seconds for which fewer than six pods were running.
async fn interruption() -> f64 {
    let rig = start(json!([{ "name": "spot", "market": "spot", "size": 2 }, { "name": "on-demand" }]), json!({})).await;
    rig.admin.create(&budget("web", 1)).await;
    run_six_pods(&rig).await;
    rig.cloud().outages.push(Default::default());
    rig.cloud().warn(0);
    let (mut down, mut last) = (0.0, Instant::now());
    while rig.groups() != [(1, 1), (1, 1)] {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let running = rig.pods().await.iter().filter(|pod| pod["status"]["phase"] == "Running").count();
        down += (6 - running) as f64 * std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
    }
    assert_eq!(rig.killed(), [""; 0]);
    down
}

/// They mostly wait, so they share the machine.
fn side_by_side(title: &str, run: impl AsyncFn() -> f64) {
    println!("{title}: {}", spread(run_alone(futures::future::join_all([(); RUNS].map(|()| run())))));
}

pub(crate) fn all() {
    let group =
        |market: &str, zone: &str| json!({ "name": format!("{market}-{zone}"), "market": market, "zones": [zone] });
    let six: Value =
        ["spot", "on-demand"].iter().flat_map(|market| ["a", "b", "c"].map(|zone| group(market, zone))).collect();
    let two = json!([group("spot", "a"), group("on-demand", "a")]);
    side_by_side("spot fails, seconds", async || fail_over(&six, "true", "fail").await);
    side_by_side("spot fails without LaunchInstances, seconds", async || fail_over(&six, "false", "fail").await);
    side_by_side("spot stays open, seconds", async || fail_over(&two, "false", "stay-open").await);
    // While a cluster has no node at all, kube-scheduler retries on a timer, and not when a node joins.
    let system = json!({ "name": "system", "size": 1, "min": 1, "max": 1, "taints": [{ "key": "system", "effect": "NoSchedule" }] });
    let three = json!([two[0], two[1], system]);
    side_by_side("spot stays open beside a tainted node, seconds", async || {
        fail_over(&three, "false", "stay-open").await
    });
    side_by_side("interruption, pod-seconds down", interruption);
}

pub(crate) fn returns_to_spot() {
    side_by_side("return to spot, seconds", return_to_spot);
}

async fn return_to_spot() -> f64 {
    let rig = start(json!([{ "name": "spot", "market": "spot" }, { "name": "on-demand", "size": 2 }]), json!({})).await;
    let created = Instant::now();
    run_six_pods(&rig).await;
    while rig.groups() != [(2, 2), (0, 0)] {
        assert!(created.elapsed() < Duration::from_secs(1200), "the pods are still on demand");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(rig.killed(), [""; 0]);
    created.elapsed().as_secs_f64()
}
