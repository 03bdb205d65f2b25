use spotfall_model::SignedDuration;
use spotfall_sandbox::Faults;
use spotfall_sandbox::cloud::{Actor, End};

use crate::rehearsal::{ZONE, affinity};
use crate::{count_of, finish, pending, play, scenario, second_of};

#[test]
fn f12_fifty_nodes_warned_at_once_are_replaced_and_drained_in_time() {
    let history = play(
        "duration: 6m
boot-time: 60s
groups: [{name: spot, market: spot, size: 60}, {name: on-demand}]
workloads: [{name: web, replicas: 180, max-unavailable: 18, stop-time: 5s}]
timeline: [{at: 90s, outage: {}}, {at: 90s, interrupt: {nodes: 50}}]",
    );
    let last_cordon = history.entries.iter().rfind(|entry| entry.text.starts_with("cordons")).unwrap();
    assert_eq!((count_of(&history, "cordons"), last_cordon.at.as_secs()), (50, 90));
    assert!(
        history.cloud.instances[..50].iter().all(|instance| instance.ended_by == Some(End::ByCall(Actor::Spotfall)))
    );
    assert_eq!(
        (history.killed.len(), pending(&history), history.targets(), history.cloud.instances.len()),
        (0, 0, vec![10, 50], 110)
    );
}

#[test]
fn pods_that_fit_elsewhere_are_evicted_at_once_and_nothing_is_bought() {
    let history = play(
        "duration: 4m
groups: [{name: spot, market: spot, size: 2}, {name: on-demand}]
workloads: [{name: web, replicas: 2}]
timeline: [{at: 70s, interrupt: {nodes: 1}}]",
    );
    assert!(second_of(&history, "terminates node-1") < 80);
    assert_eq!((history.targets(), history.cloud.instances.len()), (vec![1, 0], 2));
}

#[test]
fn an_interrupted_pool_is_still_used_when_there_is_no_other() {
    let history = play(
        "duration: 4m
groups: [{name: spot, market: spot, size: 1}]
workloads: [{name: web, replicas: 3}]
timeline: [{at: 70s, interrupt: {nodes: 1}}]",
    );
    assert_eq!(
        (second_of(&history, "launches 1 spot node"), history.killed.len(), history.targets()),
        (70, 0, vec![1])
    );
}

#[test]
fn f13_recommendations_replace_first_at_a_limited_rate_and_spare_young_nodes() {
    let with = |own_rebalancing: bool| {
        play(&format!(
            "duration: 16m
groups:
  - {{name: spot-a, market: spot, size: 3, capacity-rebalance: {own_rebalancing}}}
  - {{name: spot-b, market: spot, zones: [b]}}
workloads: [{{name: web, replicas: 9}}]
timeline: [{{at: 11m, recommend-rebalance: {{nodes: 3}}}}, {{at: 13m, recommend-rebalance: {{nodes: 9}}}}]"
        ))
    };
    let history = with(false);
    assert!(second_of(&history, "terminates") > second_of(&history, "1 node ready"));
    assert_eq!((count_of(&history, "terminates"), history.launched("spot-b")), (1, 1));
    assert_eq!(count_of(&with(true), "taints"), 0);
}

#[test]
fn maintenance_is_a_voluntary_removal_until_its_deadline_nears() {
    let with = |max_unavailable: u32| {
        play(&format!(
            "duration: 40m
groups: [{{name: nodes, size: 1}}]
workloads: [{{name: web, replicas: 3, max-unavailable: {max_unavailable}}}]
timeline: [{{at: 1m, schedule-maintenance: {{in: 30m}}}}]"
        ))
    };
    let (prompt, blocked) = (with(1), with(0));
    assert!(second_of(&prompt, "terminates node-1") < 180);
    assert!((30 * 60..31 * 60).contains(&second_of(&blocked, "terminates node-1")));
    assert_eq!((blocked.killed.len(), count_of(&blocked, "past its budget"), blocked.targets()), (0, 3, vec![1]));
}

#[test]
fn f14_a_hook_for_an_instance_with_no_node_is_completed_and_anothers_is_left_alone() {
    let held_for = |hook: &str| {
        let history = play(&format!(
            "duration: 8m
boot-time: 1h
groups: [{{name: nodes, hooks: [{hook}]}}]
timeline: [{{at: 10s, set-target: {{group: nodes, to: 1}}}}, {{at: 30s, set-target: {{group: nodes, to: 0}}}}]"
        ));
        history.samples.last().unwrap().at.as_secs() - 50
    };
    // Beside another's hook it could still join and get pods, so Spotfall's own is left to time out.
    assert_eq!((held_for("spotfall-drain"), held_for("backup")), (2, 301));
}

#[test]
fn f15_a_drain_that_takes_hours_keeps_its_hook_alive() {
    let history = play(
        "duration: 3h10m
groups: [{name: nodes, size: 1, hooks: [spotfall]}]
workloads: [{name: render, replicas: 1, stop-time: 3h, spec: {terminationGracePeriodSeconds: 11000}}]
timeline: [{at: 1m, set-target: {group: nodes, to: 0}}]",
    );
    let ended = history.samples.last().unwrap();
    assert_eq!((history.killed.len(), ended.at.as_hours(), ended.on_demand_nodes), (0, 3, 1));
}

#[test]
fn f4_a_termination_by_az_rebalance_is_drained_and_put_down_to_aws() {
    let history = play(
        "duration: 8m
groups: [{name: wide, zones: [a, b], hooks: [spotfall]}]
workloads: [{name: jobs, replicas: 6}]
settings: {launch-instances: false}
timeline: [{at: 0s, outage: {market: on-demand, zone: b}}, {at: 2m, recover: {}}]",
    );
    assert_eq!(history.cloud.instances[0].ended_by, Some(End::AzRebalance));
    assert_eq!(
        (count_of(&history, "cordons node-1: AWS is terminating it"), history.killed.len(), history.targets()),
        (1, 0, vec![2])
    );
}

#[test]
fn a_spot_warning_does_not_put_off_a_drain_for_maintenance_that_comes_first() {
    let history = play(
        "{duration: 12m, groups: [{name: spot, market: spot, size: 1, max: 1}], workloads: [{name: web, replicas: 1}],
          timeline: [{at: 1m, schedule-maintenance: {in: 8m}}, {at: 8m, interrupt: {nodes: 1}}]}",
    );
    assert_eq!((history.killed.len(), history.evicted_pods), (0, 1));
}

/// The instance is let go before it has joined. If only the longer hook is completed, it joins, gets pods and ends early.
#[test]
fn a_failed_call_never_leaves_an_instance_to_the_shorter_of_two_hooks() {
    let mut scenario = scenario(
        "duration: 8m
groups: [{name: nodes, hooks: [spotfall]}]
workloads: [{name: api, replicas: 2}]
timeline: [{at: 20s, replace-nodes: {nodes: 1}}]",
    );
    let second = SignedDuration::from_secs;
    for seed in 0..200 {
        scenario.seed = seed;
        let downtime = [Default::default(), second(22 + seed as i64 % 5)..second(200), Default::default()];
        scenario.faults =
            Faults { from: second(19), until: second(200), throttle: 0.15, downtime, ..Default::default() };
        assert_eq!(finish(&scenario).killed.len(), 0);
    }
}

/// The table is down until their time is up. The first then takes the room in another zone, and the rest follow.
#[test]
fn pods_that_stay_together_and_must_all_go_at_once_get_no_nodes_in_the_zone_that_they_leave() {
    let mut scenario = scenario(&format!(
        "duration: 4m
boot-time: 30s
groups: [{{name: old, market: spot, zones: [b], types: [m5.2xlarge], size: 1, max: 1}}, {{name: new, market: spot, zones: [a, b]}}]
workloads: [{{name: api, replicas: 4, max-unavailable: 0, spec: {}}}]
timeline: [{{at: 8s, interrupt: {{nodes: 1}}}}, {{at: 13s, set-target: {{group: new, to: 1}}}}]",
        affinity("podAffinity", ZONE)
    ));
    let second = SignedDuration::from_secs;
    let downtime = [Default::default(), Default::default(), second(5)..second(118)];
    scenario.faults = Faults { until: second(118), downtime, ..Faults::default() };
    let history = finish(&scenario);
    assert_eq!((pending(&history), count_of(&history, "launches"), history.targets()), (0, 1, vec![0, 2]));
}
