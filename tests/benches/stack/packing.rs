//! The hourly bill once the real scheduler has placed every pod, against the least that is possible.

use serde_json::{Value, json};
use spotfall_model::MIB;
use spotfall_sandbox::cloud::Machine;
use spotfall_tests::Rig;
use spotfall_tests::objects::{asking, deployment};

use crate::{run_alone, setup, spread};

/// The scheduler's order differs from run to run, and the bill with it.
const RUNS: usize = 10;
const TYPES: [&str; 4] = ["c5.2xlarge", "m5.xlarge", "m5.4xlarge", "r5.2xlarge"];

/// How many pods, of how many millicores and MiB.
type Workload = (u32, i64, i64);

const PACKING: [Workload; 5] = [(24, 1500, 1024), (16, 500, 9216), (40, 250, 1024), (6, 3000, 4096), (8, 2000, 14336)];

fn seeded(seed: u64) -> Vec<Workload> {
    let mut random = fastrand::Rng::with_seed(seed);
    let workload = |_| {
        let (cpu, mib) = (
            random.choice([250, 500, 1000, 1500, 2000, 3000]).unwrap(),
            random.choice([1, 2, 4, 6, 9, 14]).unwrap() * 1024,
        );
        (random.u32(6..30), cpu, mib)
    };
    (0..5).map(workload).collect()
}

pub(crate) fn all(consolidation: bool) {
    let mixes = [("packing".to_owned(), PACKING.to_vec())]
        .into_iter()
        .chain((1..=4).map(|seed| (format!("mix {seed}"), seeded(seed))));
    for (name, workloads) in mixes {
        let (bills, (once, machines)): (Vec<_>, (Vec<_>, Vec<_>)) =
            (0..RUNS).map(|_| run_alone(bill(&workloads, consolidation))).unzip();
        println!("{name}: bought once in {} runs of {RUNS}", once.iter().filter(|it| **it).count());
        let optimum = optimum(&workloads, &machines[0]);
        println!(
            "{name}, dollars an hour: {}; optimum {optimum:.2}; times the optimum: {}",
            spread(bills.clone()),
            spread(bills.iter().map(|bill| bill / optimum).collect())
        );
    }
}

/// With it comes whether every instance was launched before any had joined, so that no pod waited two boots.
async fn bill(workloads: &[Workload], consolidation: bool) -> (f64, (bool, Vec<Machine>)) {
    let groups: Value = TYPES.iter().map(|name| json!({ "name": name, "types": [name] })).collect();
    let rig = Rig::start(setup(groups).settings(json!({ "consolidation": consolidation.to_string() }))).await;
    for (index, (pods, cpu, mib)) in workloads.iter().enumerate() {
        rig.admin
            .create(&deployment(&format!("app-{index}"), *pods, asking(&format!("{cpu}m"), &format!("{mib}Mi"))))
            .await;
    }
    rig.until_running(workloads.iter().map(|(pods, ..)| *pods as usize).sum()).await;
    let cloud = rig.cloud();
    let is_once = cloud.instances.iter().all(|instance| Some(instance.launched) < cloud.instances[0].ready_at);
    (
        cloud.instances.iter().map(|instance| instance.price.dollars()).sum(),
        (is_once, TYPES.map(|name| cloud.machine(name).unwrap().clone()).into()),
    )
}

/// An integer programme, for GLPK, over every full way of loading each type beside its DaemonSet pod.
/// Only the number of nodes of each type is whole. That keeps it quick, and can only lower the optimum.
fn optimum(workloads: &[Workload], machines: &[Machine]) -> f64 {
    let (mut cost, mut constraints, mut held) = (String::new(), String::new(), vec![String::new(); workloads.len()]);
    for (index, machine) in machines.iter().enumerate() {
        let room = machine.allocatable();
        for (number, load) in full_loads(workloads, [room.milli_cpu - 150, room.memory / MIB - 200, room.pods - 1])
            .into_iter()
            .enumerate()
        {
            constraints += &format!("+ load_{index}_{number}\n");
            held.iter_mut().zip(load).for_each(|(held, pods)| *held += &format!("+ {pods} load_{index}_{number}\n"));
        }
        constraints += &format!("- nodes_{index} <= 0\n");
        cost += &format!("+ {} nodes_{index}\n", machine.price);
    }
    constraints.extend(held.iter().zip(workloads).map(|(held, (pods, ..))| format!("{held}>= {pods}\n")));
    let whole: String = (0..machines.len()).map(|index| format!("nodes_{index}\n")).collect();

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("problem"),
        format!("Minimize\n{cost}Subject To\n{constraints}General\n{whole}End\n"),
    )
    .unwrap();
    let solved = std::process::Command::new("glpsol")
        .args(["--lp", "problem", "--output", "solution"])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&solved.stdout).contains("INTEGER OPTIMAL SOLUTION FOUND"));
    let solution = std::fs::read_to_string(folder.path().join("solution")).unwrap();
    solution.split_once("obj = ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
}

fn full_loads(workloads: &[Workload], room: [i64; 3]) -> Vec<Vec<u32>> {
    let Some((&(pods, cpu, mib), rest)) = workloads.split_first() else { return vec![Vec::new()] };
    let most = (room[0] / cpu).min(room[1] / mib).min(room[2]).min(pods.into());
    let with = |count: i64| {
        let loads = full_loads(rest, [room[0] - count * cpu, room[1] - count * mib, room[2] - count]);
        loads.into_iter().map(move |load| [vec![count as u32], load].concat())
    };
    (if rest.is_empty() { most } else { 0 }..=most).flat_map(with).collect()
}
