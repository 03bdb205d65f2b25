//! Planning alone, on one core, for the largest cluster that Kubernetes supports and for a tenth of it.

// A benchmark has to read the clock.
#![allow(clippy::disallowed_methods)]

use std::sync::Arc;
use std::time::Instant;

use spotfall_model::*;
use spotfall_planner::{Mode, plan};

const RUNS: usize = 7;
const GROUPS: usize = 30;
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn shape(zone: &str, hostname: &str) -> NodeShape {
    let labels = [
        (labels::ZONE, zone),
        (labels::HOSTNAME, hostname),
        (labels::INSTANCE_TYPE, "m5.2xlarge"),
        (labels::OS, "linux"),
    ];
    let allocatable = Resources { milli_cpu: 7910, memory: 29 * GIB, pods: 58, ..Resources::default() };
    NodeShape {
        labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        allocatable,
        ..NodeShape::default()
    }
}

/// A fifth each are plain, spread over zones, spread over hosts, tied to a zone, and one to a host.
fn workload(index: usize) -> Arc<PodSpec> {
    let name = format!("app-{index}");
    let selector = Some(LabelSelector(vec![Requirement::equals("app", &name)]));
    let spread = |key: &str| SpreadConstraint {
        topology_key: key.to_owned(),
        selector: selector.clone(),
        max_skew: 2,
        min_domains: 1,
        honours_node_affinity: true,
        honours_taints: false,
    };
    let term = |key: &str| AffinityTerm {
        topology_key: key.to_owned(),
        selector: selector.clone(),
        namespaces: vec![String::new()],
        namespace_selector: None,
    };
    let mut spec = PodSpec {
        controller: Controller::Replicated,
        labels: [("app".to_owned(), name.clone())].into(),
        workload: name,
        ..PodSpec::default()
    };
    spec.requests =
        Resources { milli_cpu: 250, memory: (800 + index as i64 % 7 * 20) * MIB, pods: 1, ..Resources::default() };
    match index % 5 {
        1 => spec.spread.push(spread(labels::ZONE)),
        2 => spec.spread.push(spread(labels::HOSTNAME)),
        3 => spec.affinity.push(term(labels::ZONE)),
        4 => spec.anti_affinity.push(term(labels::HOSTNAME)),
        _ => {}
    }
    Arc::new(spec)
}

fn cluster(nodes: usize, pending: usize, pods_on: impl Fn(usize) -> usize) -> Snapshot {
    let (mut snapshot, workloads): (_, Vec<_>) = (Snapshot::default(), (0..nodes * 300 / 5000).map(workload).collect());
    for index in 0..GROUPS {
        let (zone, price) = (format!("us-east-1{}", ["a", "b", "c"][index % 3]), Price(384_000));
        let offering = Offering {
            instance_type: "m5.2xlarge".into(),
            weight: Units(1),
            vcpus: 8,
            memory_mib: 32768,
            price,
            shape: shape(&zone, "new"),
            zone,
            ..Offering::default()
        };
        snapshot.groups.push(Group {
            name: format!("group-{index}"),
            max: Units(1000),
            offerings: vec![offering],
            supports_launch_instances: true,
            ..Group::default()
        });
    }
    let mut add_pod = |node: Option<String>| {
        let (serial, pods) = (snapshot.cluster.pods.len(), &mut snapshot.cluster.pods);
        pods.push(Pod {
            name: format!("pod-{serial}"),
            uid: format!("{serial:036}"),
            node,
            spec: Arc::clone(&workloads[serial % workloads.len()]),
            ..Pod::default()
        });
    };
    (0..nodes).for_each(|node| (0..pods_on(node)).for_each(|_| add_pod(Some(format!("node-{node}")))));
    (0..pending).for_each(|_| add_pod(None));
    for index in 0..nodes {
        let (name, id, group) =
            (format!("node-{index}"), format!("i-{index:017}"), &mut snapshot.groups[index / 7 % GROUPS]);
        let offering = &group.offerings[0];
        group.members.push(Member {
            id: id.clone(),
            pool: offering.pool(),
            weight: Units(1),
            price: offering.price,
            ..Member::default()
        });
        group.target += Units(1);
        snapshot.cluster.nodes.push(Node {
            shape: shape(&offering.zone, &name),
            name,
            instance: Some(id),
            identified: true,
            is_ready: true,
            ..Node::default()
        });
    }
    snapshot
}

/// Prints the median time with its range, and returns it.
fn measure(title: &str, snapshot: &Snapshot, describe: impl Fn(&Plan) -> String) -> f64 {
    let mut last = None;
    let run = |_| {
        last = None;
        let started = Instant::now();
        last = Some(plan(snapshot, &Memory::default(), Mode::Active, NOW).plan);
        started.elapsed().as_secs_f64()
    };
    let mut seconds: Vec<_> = (0..RUNS).map(run).collect();
    seconds.sort_by(f64::total_cmp);
    println!(
        "{title}: {:.3} s ({:.3} to {:.3}); {}",
        seconds[RUNS / 2],
        seconds[0],
        seconds[RUNS - 1],
        describe(&last.unwrap())
    );
    seconds[RUNS / 2]
}

fn main() {
    let ordered = |plan: &Plan| {
        let nodes: u32 = plan
            .actions
            .iter()
            .map(|action| if let Action::ScaleUp { from, to, .. } = action { to.0 - from.0 } else { 0 })
            .sum();
        let unplaced: usize = plan
            .pods
            .iter()
            .filter(|it| matches!(it.outcome.0, Outcome::Unplaced { .. }))
            .map(|it| it.pods.len())
            .sum();
        format!("{nodes} nodes ordered, {unplaced} pods unplaced")
    };
    let tenth = measure("scale-up, 500 nodes and 3,000 pending", &cluster(500, 3_000, |_| 30), ordered);
    let whole = measure("scale-up, 5,000 nodes and 30,000 pending", &cluster(5_000, 30_000, |_| 30), ordered);
    println!("ten times the size takes {:.1} times as long", whole / tenth);

    let unneeded = |plan: &Plan| {
        format!(
            "{} nodes proved unneeded",
            plan.nodes.iter().filter(|node| node.fate.0.to_string().contains("can go at")).count()
        )
    };
    measure(
        "scale-down, 5,000 nodes, half underused",
        &cluster(5_000, 0, |node| if node % 2 == 0 { 30 } else { 10 }),
        unneeded,
    );
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    println!(
        "peak memory, the snapshot included: {}",
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim()
    );
}
