//! Default groups over several zones, where AWS picks instances to end.

use spotfall_model::SignedDuration;
use spotfall_sandbox::History;
use spotfall_sandbox::cloud::End;

use crate::rehearsal::{ZONE, affinity};
use crate::{count_of, finish, longest_wait, pending, play, scenario, second_of};

/// No pod dies or waits long, and nothing is left undone.
pub(crate) fn ends_well(yaml: &str) -> History {
    let history = play(yaml);
    assert_eq!((history.killed.len(), pending(&history), &history.loose_ends), (0, 0, &vec![]), "{yaml}");
    assert!(longest_wait(&history) <= 120, "a pod waited {} s in {yaml}", longest_wait(&history));
    history
}

fn rebalanced(history: &History) -> usize {
    history.cloud.instances.iter().filter(|it| it.ended_by == Some(End::AzRebalance)).count()
}

#[test]
fn a_dry_zone_does_not_keep_pods_from_the_others() {
    for (zones, dry) in [("a, b", "a"), ("a, b", "b"), ("a, b, c", "a"), ("a, b, c", "c")] {
        let history = ends_well(&format!(
            "duration: 6m
groups: [{{name: nodes, zones: [{zones}], size: 2}}]
workloads: [{{name: api, replicas: 2, cpu: 2500m}}]
timeline: [{{at: 20s, outage: {{market: on-demand, zone: {dry}}}}}, {{at: 30s, scale: {{workload: api, replicas: 11}}}}]"
        ));
        assert_eq!(history.launched("nodes"), 11);
    }
}

#[test]
fn volumes_in_one_zone_get_their_nodes_there_and_keep_them() {
    for (zones, replicas) in [("a, b", 2), ("a, b", 5), ("a, b, c", 4)] {
        let history = ends_well(&format!(
            "duration: 40m
groups: [{{name: nodes, zones: [{zones}]}}]
workloads: [{{name: store, replicas: {replicas}, stateful: true, cpu: 2500m, volume-zone: b}}]"
        ));
        assert_eq!((history.launched("nodes"), history.evicted_pods), (replicas, 0));
    }
}

#[test]
fn the_node_that_az_rebalance_picks_after_an_interruption_is_drained() {
    let mut victims = 0;
    for (zones, replicas, warned) in [("a, b", 2, 1), ("a, b", 4, 2), ("a, b, c", 3, 1), ("a, b, c", 7, 2)] {
        for second in [100, 131, 179] {
            victims += rebalanced(&ends_well(&format!(
                "duration: 14m
groups: [{{name: spot, market: spot, zones: [{zones}]}}]
workloads: [{{name: api, replicas: {replicas}, cpu: 2500m, stop-time: 10s}}]
timeline: [{{at: {second}s, interrupt: {{nodes: {warned}}}}}]"
            )));
        }
    }
    assert!(victims >= 6, "AZRebalance acted only {victims} times");
}

#[test]
fn a_zone_that_comes_back_costs_no_pod_however_long_its_load_balancers_drain() {
    for delay in ["0s", "300s"] {
        let history = ends_well(&format!(
            "duration: 16m
groups: [{{name: spot, market: spot, zones: [a, b], launch-configuration: true, deregistration-delay: {delay}}}]
workloads: [{{name: api, cpu: 400m, max-unavailable: 1}}]
timeline: [{{at: 0s, outage: {{zone: b}}}}, {{at: 15s, scale: {{workload: api, replicas: 17}}}}, {{at: 4m, recover: {{}}}}]"
        ));
        assert_eq!((rebalanced(&history), count_of(&history, "past its budget")), (1, 0));
    }
}

#[test]
fn a_weighted_group_grows_where_the_volumes_are() {
    ends_well(
        "duration: 20m
groups: [{name: nodes, zones: [a, b], types: [m6i.2xlarge, m6i.xlarge], weights: {m6i.2xlarge: 4, m6i.xlarge: 2}}]
workloads: [{name: api, replicas: 12}, {name: store, replicas: 15, volume-zone: a}]",
    );
}

#[test]
fn the_replacement_that_a_group_launches_itself_is_not_bought_again() {
    for market in ["spot", "on-demand"] {
        let history = ends_well(&format!(
            "duration: 5m
groups: [{{name: nodes, market: {market}, zones: [a, b, c], size: 3}}]
workloads: [{{name: api, replicas: 3, cpu: 2500m}}]
timeline: [{{at: 2m, replace-nodes: {{nodes: 2}}}}]"
        ));
        assert_eq!((history.launched("nodes"), history.evicted_pods), (5, 2));
    }
}

const LOWERED: &str = "duration: 15m
groups: [{name: nodes, zones: [a, b, c]}]
workloads: [{name: api, replicas: 12, max-unavailable: 1}]
timeline: [{at: 4m10s, set-target: {group: nodes, to: 1}}]";

#[test]
fn pods_get_their_new_node_before_they_leave_one_that_a_lowered_target_ends() {
    let history = ends_well(LOWERED);
    // AWS sheds a node a second, and the order for the first two's pods raises the target before the third.
    assert_eq!((history.targets(), history.evicted_pods, count_of(&history, "past its budget")), (vec![4], 6, 0));
    assert!(history.samples.iter().all(|it| it.at.as_secs() < 60 || it.pending_pods <= 1));
}

#[test]
fn without_the_hook_the_referee_objects_and_the_cause_is_named() {
    let history =
        spotfall_sandbox::run(&scenario(&format!("settings: {{terminate-hook: false}}\n{LOWERED}")), |_| {}).unwrap();
    assert_eq!((history.killed.len(), history.violations.len()), (9, 9));
    assert!(
        history.hardships[0]
            .cause
            .ends_with("after someone lowered nodes, and the group has no terminate hook of Spotfall's")
    );
}

#[test]
fn a_lowered_target_passes_over_a_node_whose_pod_cannot_move() {
    for (stuck, setting, evictions) in [
        ("annotations: {karpenter.sh/do-not-disrupt: 'true'}", true, 0),
        ("max-unavailable: 0", true, 0),
        ("spec: {tolerations: [{operator: Exists}]}", true, 0),
        ("spec: {tolerations: [{operator: Exists}]}", false, 1),
    ] {
        let history = play(&format!(
            "duration: 8m
settings: {{protect-nodes: {setting}}}
groups: [{{name: nodes, size: 1}}]
workloads: [{{name: stuck, replicas: 1, {stuck}}}]
timeline: [{{at: 4m, set-target: {{group: nodes, to: 0}}}}]"
        ));
        assert_eq!((history.evicted_pods, history.killed.len(), pending(&history)), (evictions, 0, 0), "{stuck}");
    }
}

#[test]
fn protection_is_lifted_once_the_pod_has_gone() {
    let history = ends_well(
        "duration: 10m
groups: [{name: nodes, size: 1, min: 1}]
workloads: [{name: stuck, replicas: 1, annotations: {karpenter.sh/do-not-disrupt: 'true'}}]
timeline: [{at: 4m, scale: {workload: stuck, replicas: 0}}, {at: 4m30s, wipe-table: {}}]",
    );
    assert!(!history.cloud.instances[0].protected);
}

#[test]
fn empty_nodes_go_together_in_whatever_zones_they_are() {
    for hook in [true, false] {
        let history = ends_well(&format!(
            "duration: 12m
settings: {{terminate-hook: {hook}}}
groups: [{{name: batch, zones: [a, b, c]}}]
workloads: [{{name: crunch, replicas: 45, cpu: 2500m}}]
timeline: [{{at: 3m, scale: {{workload: crunch, replicas: 0}}}}]"
        ));
        let last = history.entries.iter().rfind(|entry| entry.text.starts_with("terminates")).unwrap();
        assert_eq!(history.targets(), [0]);
        assert!(last.at.as_secs() - second_of(&history, "terminates") < 10);
    }
}

#[test]
fn an_instance_that_another_hook_still_holds_is_not_let_go_before_it_joins() {
    let history = ends_well(
        "duration: 12m
groups: [{name: nodes, hooks: [backup]}]
workloads: [{name: api, replicas: 2, max-unavailable: 1}]
timeline: [{at: 20s, replace-nodes: {nodes: 1}}]",
    );
    assert_eq!(history.targets(), [1]);
}

#[test]
fn a_long_wait_names_the_real_obstacle() {
    let history = play(
        "duration: 5m
groups: [{name: nodes, zones: [a, b], size: 1, max: 1}]
workloads: [{name: store, replicas: 2, cpu: 2500m, volume-zone: a}]",
    );
    let causes: Vec<_> = history.hardships.iter().map(|it| it.cause.as_str()).collect();
    assert_eq!(causes, ["no group can take it. nodes: at its maximum size of 1; raise that to let it grow"]);
}

#[test]
fn the_surge_of_an_eks_upgrade_is_neither_withdrawn_nor_scaled_down() {
    for outage in ["{market: on-demand, launches: stay-open}", "{market: spot}"] {
        let history = play(&format!(
            "duration: 12m
groups: [{{name: nodes, managed: true, size: 1}}]
workloads: [{{name: api, replicas: 3}}]
timeline: [{{at: 50s, outage: {outage}}}, {{at: 1m, upgrade: {{group: nodes, for: 20m}}}}]"
        ));
        assert_eq!(history.targets(), [3]);
    }
}

#[test]
fn a_fleet_that_cannot_use_one_pool_keeps_its_order() {
    let history = ends_well(
        "duration: 4m
groups: [{name: fleet, kind: ec2-fleet, market: spot, zones: [a, b]}, {name: on-demand}]
workloads: [{name: api, replicas: 6}]
timeline: [{at: 0s, outage: {zone: a}}]",
    );
    assert_eq!(history.targets(), [2, 0]);
}

#[test]
fn a_fleet_is_not_lowered_below_its_on_demand_target() {
    let history = ends_well("duration: 8m\ngroups: [{name: fleet, kind: ec2-fleet, on-demand-base: 2, size: 4}]");
    assert_eq!(history.targets(), [2]);
}

#[test]
fn pods_that_name_a_zone_are_not_bought_for_again_while_their_nodes_boot() {
    let history = play(
        "duration: 44s
groups: [{name: nodes, zones: [a, b, c]}]
workloads:
  - {name: api, replicas: 4, cpu: 3}
  - {name: zonal, replicas: 3, cpu: 3, spec: {nodeSelector: {topology.kubernetes.io/zone: us-east-1a}}}",
    );
    assert_eq!(history.launched("nodes"), 7);
}

#[test]
fn pods_that_follow_the_first_are_bought_for_once_it_is_placed() {
    for seed in 0..4 {
        let history = ends_well(&format!(
            "seed: {seed}
duration: 50s
boot-time: 15s
settings: {{scale-down: false}}
groups: [{{name: nodes, zones: [a, b], size: 2, az-rebalance: false}}]
workloads: [{{name: api, replicas: 5, cpu: 3, spec: {}}}]",
            affinity("podAffinity", ZONE)
        ));
        assert_eq!(history.launched("nodes"), 6);
    }
}

#[test]
fn az_rebalance_does_not_trade_a_working_node_for_one_in_a_zone_where_nodes_never_join() {
    let history = play(
        "duration: 40m
groups: [{name: nodes, zones: [a, b], size: 1}]
workloads: [{name: api, replicas: 1, cpu: 3}]
timeline:
- {at: 1m, outage: {market: on-demand, zone: b, launches: never-join}}
- {at: 2m, scale: {workload: api, replicas: 2}}",
    );
    assert_eq!((rebalanced(&history), history.evicted_pods, pending(&history)), (0, 0, 0));
}

#[test]
fn a_return_to_spot_does_not_set_off_az_rebalance() {
    let history = ends_well(
        "duration: 40m
groups: [{name: spot, market: spot, zones: [a, b], size: 1}, {name: on-demand, size: 1}]
workloads: [{name: web, replicas: 1, cpu: 3}, {name: store, cpu: 3, volume-zone: a}]
timeline: [{at: 10s, scale: {workload: store, replicas: 1}}]",
    );
    assert_eq!((rebalanced(&history), count_of(&history, "after all")), (0, 0));
}

#[test]
fn a_plan_that_slow_calls_have_outdated_ends_no_instance_that_may_have_joined() {
    let mut scenario = scenario(
        "duration: 100s
boot-time: 45s
groups: [{name: nodes}]
workloads: [{name: api, replicas: 4, cpu: 3}]
timeline: [{at: 13s, set-target: {group: nodes, to: 0}}]",
    );
    // AWS is down while it picks its victims, so that one pass finds them all held.
    let seconds = SignedDuration::from_secs;
    scenario.faults.downtime[1] = seconds(30)..seconds(37);
    (scenario.faults.from, scenario.faults.until, scenario.faults.timeout) = (seconds(37), seconds(38), 0.1);
    for seed in 0..60 {
        scenario.seed = seed;
        assert_eq!(finish(&scenario).killed.len(), 0, "{seed}");
    }
}

#[test]
fn spread_pods_get_a_node_each_when_the_cheapest_zone_cannot_take_them_all() {
    for (replicas, max, zones) in [(5, 4, "[a, b, c]"), (5, 4, "[a]"), (9, 6, "[a, c]"), (4, 3, "[a, b, c]")] {
        let history = ends_well(&format!(
            "duration: 3m
groups: [{{name: wide, zones: {zones}}}, {{name: cheap, types: [c5.xlarge], zones: [b], max: {max}}}]
workloads:
  - name: api
    replicas: {replicas}
    cpu: 3
    spec:
      topologySpreadConstraints:
        - {{labelSelector: {{matchLabels: {{app: api}}}}, maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}}"
        ));
        let ordered = history.cloud.instances.iter().filter(|it| it.ended_by != Some(End::AzRebalance));
        assert_eq!(ordered.count(), replicas, "{zones}");
    }
}

#[test]
fn a_drain_goes_on_for_as_long_as_slow_replicas_keep_starting() {
    for (start_time, stateful) in [("3m", false), ("3m", true), ("8m", false)] {
        let history = play(&format!(
            "duration: 80m
groups: [{{name: nodes, size: 2}}]
workloads: [{{name: web, replicas: 12, cpu: 100m, memory: 200Mi, max-unavailable: 1, start-time: {start_time}, stateful: {stateful}}}]"
        ));
        assert_eq!((history.targets(), count_of(&history, "after all"), history.evicted_pods), (vec![1], 0, 6));
    }
}

#[test]
fn a_drain_is_given_up_if_a_replacement_takes_longer_than_its_timeout_to_start() {
    let history = play(
        "duration: 40m
groups: [{name: nodes, size: 2}]
workloads: [{name: web, replicas: 12, cpu: 100m, memory: 200Mi, max-unavailable: 1, start-time: 12m}]",
    );
    assert_eq!((history.targets(), count_of(&history, "after all"), history.evicted_pods), (vec![2], 1, 1));
}
