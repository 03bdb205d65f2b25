//! Planning alone, on one core, for the largest cluster that Kubernetes supports and for a tenth of it.

// A benchmark has to read the clock.
#![allow(clippy::disallowed_methods)]

mod shapes;

use std::fmt;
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

fn group(name: String, offering: Offering) -> Group {
    Group { name, max: Units(1000), offerings: vec![offering], supports_launch_instances: true, ..Group::default() }
}

fn add_pod(pods: &mut Vec<Pod>, spec: &Arc<PodSpec>, node: Option<String>) {
    let serial = pods.len();
    let (name, uid) = (format!("pod-{serial}"), format!("{serial:036}"));
    pods.push(Pod { name, uid, node, spec: Arc::clone(spec), ..Pod::default() });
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
        snapshot.groups.push(group(format!("group-{index}"), offering));
    }
    let running = (0..nodes).flat_map(|node| std::iter::repeat_n(Some(format!("node-{node}")), pods_on(node)));
    for (node, spec) in running.chain(std::iter::repeat_n(None, pending)).zip(workloads.iter().cycle()) {
        add_pod(&mut snapshot.cluster.pods, spec, node);
    }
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

/// Adds groups of four sizes, and 400 plain pods of five shapes: the most pods for which a mix is searched.
fn with_unlike_pods(mut snapshot: Snapshot) -> Snapshot {
    for (vcpus, gib, price) in [(8, 16, 340_000), (4, 16, 192_000), (16, 64, 768_000), (8, 64, 504_000)] {
        let mut offering = snapshot.groups[0].offerings[0].clone();
        (offering.vcpus, offering.memory_mib, offering.price) = (vcpus, gib * 1024, Price(price));
        offering.shape.allocatable.milli_cpu = i64::from(vcpus) * 1000 - 90;
        offering.shape.allocatable.memory = i64::from(gib) * GIB * 9 / 10;
        snapshot.groups.push(group(format!("size-{vcpus}-{gib}"), offering));
    }
    for (milli_cpu, gib) in [(1500, 1), (500, 9), (250, 1), (3000, 4), (2000, 14)] {
        let spec = Arc::new(PodSpec {
            controller: Controller::Replicated,
            workload: format!("unlike-{milli_cpu}"),
            requests: Resources { milli_cpu, memory: gib * GIB, pods: 1, ..Resources::default() },
            ..PodSpec::default()
        });
        (0..80).for_each(|_| add_pod(&mut snapshot.cluster.pods, &spec, None));
    }
    snapshot
}

/// Every other node is two-thirds empty, the rest are full, and groups of half the size can take their place.
fn wasteful(nodes: usize) -> Snapshot {
    let mut snapshot = cluster(nodes, 0, |node| if node % 2 == 0 { 31 } else { 10 });
    for index in 0..3 {
        let mut offering = snapshot.groups[index].offerings[0].clone();
        (offering.vcpus, offering.memory_mib, offering.price) = (4, 16384, Price(192_000));
        (offering.shape.allocatable.milli_cpu, offering.shape.allocatable.memory) = (3920, 14 * GIB);
        snapshot.groups.push(group(format!("half-{index}"), offering));
    }
    // Nodes whose pods have required affinity would drain one at a time.
    let plain = workload(0);
    snapshot
        .cluster
        .pods
        .iter_mut()
        .filter(|it| !it.spec.affinity.is_empty())
        .for_each(|it| it.spec = Arc::clone(&plain));
    snapshot.cluster.settings.consolidation = true;
    snapshot
}

/// 1,000 gangs of 16 pods, two to a node, beside a full cluster. Every tenth must share a zone.
fn with_gangs(mut snapshot: Snapshot, most_nodes: Option<u32>) -> Snapshot {
    for index in 0..1000 {
        let (mut gang, mut member) = (Gang::default(), GangMember::default());
        (gang.minimum, member.gang) = (16, format!("/PodGroup/gang-{index}"));
        snapshot.cluster.gangs.insert(member.gang.clone(), gang);
        let mut spec = PodSpec::clone(&workload(10_000 + index * 5 + if index % 10 == 0 { 3 } else { 0 }));
        (spec.requests.milli_cpu, spec.gang) = (3500, Some(member.into()));
        let spec = Arc::new(spec);
        (0..16).for_each(|_| add_pod(&mut snapshot.cluster.pods, &spec, None));
    }
    snapshot.cluster.settings.max_nodes = most_nodes;
    snapshot
}

/// The median of several runs, with their range.
struct Spread {
    median: f64,
    least: f64,
    most: f64,
}

impl Spread {
    fn of(run: impl FnMut() -> f64) -> Self {
        let mut values: Vec<_> = std::iter::repeat_with(run).take(RUNS).collect();
        values.sort_by(f64::total_cmp);
        Self { median: values[RUNS / 2], least: values[0], most: values[RUNS - 1] }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.3} ({:.3} to {:.3})", self.median, self.least, self.most)
    }
}

fn planned(snapshot: &Snapshot) -> Plan {
    plan(snapshot, &StoredState::default(), Mode::Active, NOW).plan
}

fn seconds(snapshot: &Snapshot) -> Spread {
    Spread::of(|| {
        let started = Instant::now();
        let _plan = std::hint::black_box(planned(snapshot));
        started.elapsed().as_secs_f64()
    })
}

fn report(title: &str, snapshot: &Snapshot, describe: impl Fn(&Plan) -> String) {
    let outcome = describe(&planned(snapshot));
    println!("{title}: {} s; {outcome}", seconds(snapshot));
}

fn report_peak_memory() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown");
    println!("peak memory, the snapshot included: {}", peak.trim());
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
    let whole = cluster(5_000, 30_000, |_| 30);
    report("scale-up, 5,000 nodes and 30,000 pending", &whole, ordered);
    // Before any other snapshot exists.
    report_peak_memory();
    let tenth = cluster(500, 3_000, |_| 30);
    report("scale-up, 500 nodes and 3,000 pending", &tenth, ordered);
    let growth = Spread::of(|| seconds(&whole).median / seconds(&tenth).median);
    println!("ten times the size takes {growth} times as long");
    drop((tenth, whole));

    for nodes in [50, 500, 5_000] {
        report(&format!("400 unlike pods beside {nodes} nodes"), &with_unlike_pods(cluster(nodes, 0, |_| 30)), ordered);
    }

    for (title, most_nodes) in [("", None), (", and room for half", Some(5_004))] {
        let gangs = with_gangs(cluster(1_000, 0, |_| 30), most_nodes);
        report(&format!("1,000 gangs of 16 beside 1,000 nodes{title}"), &gangs, ordered);
    }

    let unneeded = |plan: &Plan| {
        format!(
            "{} nodes proved unneeded",
            plan.nodes.iter().filter(|node| node.fate.0.to_string().contains("can go at")).count()
        )
    };
    report(
        "scale-down, 5,000 nodes, half underused",
        &cluster(5_000, 0, |node| if node % 2 == 0 { 30 } else { 10 }),
        unneeded,
    );
    report("consolidation, 5,000 nodes, half worth replacing", &wasteful(5_000), |plan| {
        let leaving = plan.nodes.iter().filter(|node| matches!(node.fate.0, NodeDecision::Leaves { .. })).count();
        format!("{leaving} nodes leave, to save ${:.2} an hour", plan.hourly_cost.now - plan.hourly_cost.planned)
    });

    for (title, size, documents) in shapes::ALL {
        let [tenth, whole] = [size / 10, size].map(|size| seconds(&shapes::read(documents(size))).median);
        println!("{title}: {tenth:.3} s for {}, and {whole:.3} s for {size}: {:.1} times", size / 10, whole / tenth);
    }
}
