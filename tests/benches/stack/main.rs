//! The release functions against a real control plane. `scripts/bench` runs it; arguments choose parts.

mod large;
mod packing;
mod scenarios;

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use spotfall_tests::objects::{asking, pod};
use spotfall_tests::{Rig, Setup, eventually};

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let parts: [(&str, fn()); 8] = [
        ("reaction", || run_alone(reaction())),
        ("scenarios", scenarios::all),
        ("packing", || packing::all(false)),
        ("one-boot", || packing::all(true)),
        ("large", || run_alone(large::cluster(true))),
        ("ownerless", || run_alone(large::cluster(false))),
        ("burst", large::bursts),
        ("return", scenarios::returns_to_spot),
    ];
    for (_, measure) in parts.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name)) {
        measure();
    }
}

/// With AWS's own page size, and Lambda's share of a CPU.
fn setup(groups: Value) -> Setup {
    Setup { page_size: 100, rations_cpu: true, ..Setup::of(groups) }
}

/// On a runtime of its own, so that its kubelets and ticks do not run on into the next.
fn run_alone<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(work)
}

/// The median, and the range.
fn spread(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    let median = (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0;
    format!("{median:.2} ({:.2} to {:.2}, {} runs)", values[0], values[values.len() - 1], values.len())
}

/// Each pod needs a node of its own. The time runs from just before the pod is created.
async fn reaction() {
    let rig = Rig::start(setup(json!([{ "name": "spot", "market": "spot" }]))).await;
    let mut seconds = Vec::new();
    for run in 0..20 {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(200..1500))).await;
        let created = Instant::now();
        rig.admin.create(&pod(&format!("pod-{run}"), asking("3", "1Gi"))).await;
        eventually("the order is placed", async || (rig.cloud().instances.len() > run).then_some(())).await;
        seconds.push((rig.first_order(created).await - created).as_secs_f64());
    }
    println!("pod to order, seconds: {}", spread(seconds));
}
