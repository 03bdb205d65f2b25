//! Dead nodes are replaced.

use crate::ordinary::ends_well;
use crate::rehearsal::{ZONE, spread};
use crate::{count_of, pending, play, second_of};

#[test]
fn groups_and_zones_whose_instances_never_join_do_not_take_turns() {
    for groups in [
        "{name: one, market: spot}, {name: two, market: spot}, {name: sound}",
        "{name: sound, market: spot, zones: [a, b]}",
        "{name: held, market: spot, min: 1}, {name: sound}",
    ] {
        let history = play(&format!(
            "duration: 40m
groups: [{groups}]
workloads: [{{name: api}}]
timeline:
  - {{at: 0s, outage: {{zone: a, launches: never-join}}}}
  - {{at: 1s, replace-nodes: {{nodes: 1}}}}
  - {{at: 10s, scale: {{workload: api, replicas: 1}}}}"
        ));
        assert_eq!(pending(&history), 0, "{groups}");
    }
}

#[test]
fn a_dead_node_is_replaced_in_a_group_at_its_maximum() {
    for (kind, min) in [("auto-scaling", 2), ("auto-scaling", 0), ("ec2-fleet", 2), ("ec2-fleet", 0)] {
        for pod in
            ["stateful: true", "stateful: false", "max-unavailable: 1, spec: {tolerations: [{operator: Exists}]}"]
        {
            let history = ends_well(&format!(
                "duration: 35m
groups: [{{name: nodes, kind: {kind}, min: {min}, max: 2, size: 2}}]
workloads: [{{name: store, replicas: 2, cpu: 2500m, {pod}}}]
timeline: [{{at: 3m, break-nodes: {{nodes: 1}}}}]"
            ));
            assert_eq!(
                (count_of(&history, "terminates node-1"), history.launched("nodes")),
                (1, 3),
                "{kind} {min} {pod}"
            );
        }
    }
}

#[test]
fn the_replacement_of_a_dead_node_is_ordered_as_it_is_tainted() {
    let history = ends_well(
        "duration: 30m
groups: [{name: nodes, zones: [a, b], size: 3}]
workloads: [{name: store, replicas: 3, cpu: 2500m, stateful: true}]
timeline: [{at: 3m, break-nodes: {nodes: 1}}]",
    );
    assert!(second_of(&history, "launches") - second_of(&history, "taints") <= 1);
    assert_eq!(history.memory.hold_offs, []);
}

#[test]
fn a_pod_that_could_go_anywhere_does_not_share_the_wait_of_one_that_needs_a_failing_zone() {
    let history = play(
        "duration: 25m
groups: [{name: nodes, zones: [a, b], az-rebalance: false}]
workloads: [{name: store, replicas: 1, cpu: 3, volume-zone: a}, {name: web, replicas: 1, cpu: 500m}]
timeline: [{at: 0s, outage: {market: on-demand, zone: a, launches: never-join}}]",
    );
    assert_eq!(pending(&history), 1);
}

#[test]
fn spread_pods_do_not_chase_a_zone_that_has_only_instances_which_never_join() {
    let history = play(&format!(
        "duration: 25m
groups: [{{name: nodes, zones: [a, b], az-rebalance: false}}]
workloads: [{{name: api, replicas: 2, cpu: 3, spec: {}}}]
timeline:
  - {{at: 0s, outage: {{market: on-demand, zone: a, launches: never-join}}}}
  - {{at: 9m, scale: {{workload: api, replicas: 6}}}}",
        spread(ZONE)
    ));
    assert_eq!((history.cloud.instances.iter().filter(|it| it.zone.ends_with('a')).count(), pending(&history)), (3, 0));
}

/// No pass sees the order, and no node has ever joined, so this could be the wrong cluster.
#[test]
fn instances_that_may_be_another_clusters_are_left_running_whatever_their_fleets_target() {
    let history = play(
        "duration: 25m
groups: [{name: fleet, kind: spot-fleet, market: spot, no-termination: true}]
timeline:
  - {at: 70s, outage: {market: spot, launches: never-join}}
  - {at: 80s, set-target: {group: fleet, to: 2}}
  - {at: 20m, set-target: {group: fleet, to: 0}}",
    );
    assert_eq!((history.cloud.instances.len(), count_of(&history, "terminates")), (2, 0));
    assert_eq!((history.targets(), history.loose_ends), (vec![0], vec![]));
}

#[test]
fn a_dead_node_is_ended_though_its_fleet_is_asked_for_more_again_and_again() {
    let history = play(
        "duration: 20m
settings: {scale-down-unready-time: 2m, hold-off: 45s, max-hold-off: 90s, scale-down-empty-time: 30s, scale-down-interval: 30s}
groups:
  - {name: fleet, kind: ec2-fleet, size: 6, zones: [a, b, c], picks: largest, types: [m5.xlarge, m5.2xlarge], weights: {m5.xlarge: 2, m5.2xlarge: 4}}
  - {name: nodes}
workloads: [{name: web, cpu: 3, replicas: 1, max-unavailable: 1, spec: {nodeSelector: {topology.kubernetes.io/zone: us-east-1a}}}]
timeline:
  - {at: 40s, break-nodes: {nodes: 1}}
  - {at: 331s, outage: {market: on-demand, launches: stay-open, late: 2, spare: 1}}
  - {at: 340s, scale: {workload: web, replicas: 9}}",
    );
    assert!(second_of(&history, "terminates node-1") < 10 * 60);
}

#[test]
fn one_instance_that_joins_does_not_clear_a_zone_in_which_as_many_fail() {
    for replicas in [3, 9] {
        let history = play(&format!(
            "duration: 25m
groups: [{{name: nodes, zones: [a, b], az-rebalance: false}}]
workloads: [{{name: api, replicas: {replicas}, cpu: 3}}]
timeline: [{{at: 0s, outage: {{market: on-demand, zone: a, launches: never-join, spare: 1}}}}]"
        ));
        let in_zone = history.cloud.instances.iter().filter(|it| it.zone.ends_with('a')).count();
        assert_eq!((in_zone, pending(&history)), (replicas / 2 + 1, 0));
    }
}
