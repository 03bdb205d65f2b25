use spotfall_sandbox::Faults;

use crate::{count_of, finish, play, scenario};

#[test]
fn f31_a_removal_is_finished_after_the_table_is_lost() {
    let history = play(
        "duration: 16m
groups: [{name: spot, market: spot}, {name: on-demand, size: 1}]
workloads: [{name: web, replicas: 3, max-unavailable: 1, stop-time: 20s}]
timeline: [{at: 10m20s, wipe-table: {}}, {at: 11m5s, wipe-table: {}}]",
    );
    assert_eq!((history.targets(), history.cloud.instances.len(), history.loose_ends.len()), (vec![1, 0], 2, 0));
}

#[test]
fn the_protection_of_an_instance_that_has_no_node_yet_is_still_lifted() {
    let with = |duration: &str| {
        play(&format!(
            "duration: {duration}
boot-time: 2m
groups: [{{name: spot, market: spot, launch-configuration: true}}, {{name: on-demand}}]
workloads: [{{name: web, replicas: 6}}]
timeline: [{{at: 0s, outage: {{spare: 1}}}}, {{at: 40s, wipe-table: {{}}}}]"
        ))
    };
    assert_eq!(["40s", "6m"].map(|duration| with(duration).cloud.instances[0].protected), [true, false]);
}

#[test]
fn an_instance_that_never_joins_is_still_ended_after_the_last_node_has_gone() {
    let history = play(
        "duration: 30m
groups: [{name: nodes, size: 1}]
workloads: [{name: web}]
timeline:
  - {at: 5m, outage: {market: on-demand, launches: never-join}}
  - {at: 6m, scale: {workload: web, replicas: 1}}
  - {at: 7m, scale: {workload: web, replicas: 0}}
  - {at: 8m, wipe-table: {}}",
    );
    assert_eq!((count_of(&history, "terminates"), history.targets()), (2, vec![0]));
}

/// Reads lag by some seconds, so the table goes before any pass has seen the surplus.
#[test]
fn a_launch_that_left_the_target_alone_is_still_adopted_and_not_bought_again() {
    let mut scenario = scenario(
        "duration: 3m
boot-time: 10s
groups: [{name: nodes}]
workloads: [{name: web}]
timeline: [{at: 73s, scale: {workload: web, replicas: 1}}, {at: 76s, wipe-table: {}}]",
    );
    scenario.faults =
        Faults { until: scenario.duration, launch_leaves_target: true, stale_read: 1.0, ..Faults::default() };
    let history = finish(&scenario);
    assert_eq!((history.targets(), history.cloud.instances.len(), history.loose_ends.len()), (vec![1], 1, 0));
}
