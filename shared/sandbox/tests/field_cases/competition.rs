//! Pods that move at the same time, or wait while others move, and want the same room.

use crate::ordinary::ends_well;
use crate::rehearsal::{HOST, ZONE, affinity, spread};
use crate::{count_of, pending, play, second_of};

#[test]
fn drains_take_turns_where_the_small_pods_of_one_could_take_the_room_of_a_large_one() {
    for (spot, large, small) in [(1, 1, 4), (1, 1, 8), (2, 2, 4), (2, 1, 7), (2, 2, 8)] {
        let history = ends_well(&format!(
            "duration: 45m
settings: {{disruption-percent: 50}}
groups: [{{name: spot, market: spot, size: {spot}}}, {{name: on-demand, size: 2}}]
workloads: [{{name: api, replicas: {large}, cpu: 3, stateful: true, stop-time: 5s}}, {{name: web, replicas: {small}}}]"
        ));
        assert_eq!(count_of(&history, "after all"), 0, "{spot} {large} {small}");
    }
}

#[test]
fn of_two_drains_that_want_the_same_room_one_begins_when_it_is_due() {
    let history = ends_well(&format!(
        "duration: 30m
settings: {{disruption-percent: 50}}
groups:
- {{name: spot, market: spot, size: 4}}
- {{name: on-demand, size: 2}}
- {{name: gpu, size: 1, min: 1, types: [g4dn.xlarge], taints: [{{key: nvidia.com/gpu, effect: NoSchedule}}]}}
workloads: [{{name: api, replicas: 5, cpu: 200m, spec: {}}}, {{name: web, replicas: 4}}]",
        spread(HOST)
    ));
    assert_eq!((second_of(&history, "taints"), count_of(&history, "terminates")), (600, 2));
}

#[test]
fn a_drain_goes_on_when_a_replica_that_was_waiting_takes_the_place_of_the_evicted_one() {
    let history = play(&format!(
        "duration: 15m
groups:
- {{name: spot, market: spot, zones: [a, b], size: 1, min: 1, az-rebalance: false}}
- {{name: on-demand, zones: [b], size: 1}}
workloads:
- {{name: api, replicas: 2, stateful: true, stop-time: 5s, volume-zone: b, cpu: 2, spec: {}}}
- {{name: web, replicas: 4}}",
        spread(ZONE)
    ));
    assert_eq!((count_of(&history, "after all"), count_of(&history, "terminates node-2")), (0, 1));
}

#[test]
fn a_pod_on_a_doomed_node_makes_way_for_the_replica_that_it_keeps_out_of_its_zone() {
    let history = play(&format!(
        "duration: 20m
groups: [{{name: spot, market: spot, zones: [a, b, c], size: 3}}]
workloads: [{{name: api, replicas: 6, cpu: 3, stop-time: 25s, spec: {}}}]
timeline: [{{at: 2m, replace-nodes: {{nodes: 1}}}}, {{at: 4m, interrupt: {{nodes: 1}}}}, {{at: 8m, interrupt: {{nodes: 1}}}}]",
        affinity("podAntiAffinity", ZONE)
    ));
    assert_eq!((history.killed.len(), count_of(&history, "launches")), (0, 3));
}

#[test]
fn a_waiting_pod_that_tolerates_every_taint_does_not_land_where_the_last_pods_of_a_doomed_node_stop() {
    let history = play(
        "duration: 14m
groups: [{name: nodes, size: 1, max: 1}]
workloads:
- {name: web, replicas: 3, stop-time: 25s}
- {name: api, cpu: 3, stop-time: 25s, spec: {tolerations: [{operator: Exists}]}}
timeline: [{at: 1m, scale: {workload: api, replicas: 1}}, {at: 2m, schedule-maintenance: {in: 8m}}]",
    );
    assert_eq!((history.killed.len(), history.evicted_pods), (0, 3));
}

#[test]
fn a_pod_that_could_go_anywhere_does_not_take_the_node_that_was_bought_for_a_tied_one() {
    let history = play(&format!(
        "duration: 150s
groups: [{{name: nodes, zones: [a, b, c], az-rebalance: false}}]
workloads: [{{name: web}}, {{name: api, replicas: 6, max-unavailable: 1, spec: {}}}]
timeline: [{{at: 2m, scale: {{workload: web, replicas: 4}}}}, {{at: 2m, replace-nodes: {{nodes: 1}}}}]",
        affinity("podAffinity", ZONE)
    ));
    // Two at the start, and three for the seven pods that then need a place.
    assert_eq!(history.cloud.instances.len(), 5);
}

#[test]
fn a_drain_does_not_wait_for_a_replica_that_can_only_follow_it() {
    let history = play(&format!(
        "duration: 30m
groups: [{{name: on-demand, size: 1}}, {{name: spot, market: spot, types: [m5.xlarge, m5.2xlarge], picks: largest}}]
workloads: [{{name: api, replicas: 1, cpu: 3, spec: {}}}]
timeline: [{{at: 1m, scale: {{workload: api, replicas: 2}}}}]",
        affinity("podAffinity", HOST)
    ));
    assert_eq!((count_of(&history, "after all"), pending(&history)), (0, 0));
    assert!(second_of(&history, "terminates") - second_of(&history, "launches") < 60, "a boot takes 45 s");
}

#[test]
fn a_return_to_spot_that_waiting_replicas_undid_is_not_tried_again_while_they_wait() {
    let history = play(&format!(
        "duration: 18m
settings: {{max-nodes: '8', disruption-percent: 50, hold-off: 45s, max-hold-off: 90s, on-demand-stay: 1m, scale-down-interval: 30s, scale-down-empty-time: 30s, scale-down-unneeded-time: 50s}}
watch: false
boot-time: 15s
groups:
- {{name: spot, kind: ec2-fleet, market: spot, zones: [b], no-termination: true}}
- {{name: on-demand, kind: ec2-fleet, zones: [a, b], no-termination: true}}
workloads: [{{name: api, volume-zone: b, spec: {}}}, {{name: web, replicas: 1}}]
timeline:
- {{at: 82s, outage: {{launches: no-addresses, zone: b}}}}
- {{at: 335s, interrupt: {{nodes: 1}}}}
- {{at: 335s, scale: {{workload: api, replicas: 9}}}}
- {{at: 6m, recover: {{}}}}",
        spread(ZONE)
    ));
    assert_eq!((count_of(&history, "after all"), pending(&history)), (1, 0));
}

#[test]
fn nodes_whose_pods_must_be_near_others_are_drained_one_at_a_time() {
    let history = ends_well(&format!(
        "duration: 40m
settings: {{disruption-percent: 100}}
groups: [{{name: on-demand, size: 2}}, {{name: spot, market: spot}}]
workloads: [{{name: api, replicas: 2, cpu: 3, spec: {}}}]",
        affinity("podAffinity", ZONE)
    ));
    let taints: Vec<_> =
        history.entries.iter().filter(|it| it.text.starts_with("taints")).map(|it| it.at.as_secs()).collect();
    assert!(matches!(taints[..], [first, second] if second > first + 15), "{taints:?}");
}

#[test]
fn an_underused_node_is_not_drained_while_a_node_is_bought_for_a_return_to_spot() {
    let history = ends_well(
        "duration: 15m
settings: {disruption-percent: 100}
groups: [{name: on-demand, zones: [b], size: 1}, {name: spot-b, market: spot, zones: [b]}, {name: spot-a, market: spot, size: 2}]
workloads: [{name: api, replicas: 1, cpu: 3, volume-zone: b}, {name: web, replicas: 2, volume-zone: a}]",
    );
    let (returned, consolidated) = (second_of(&history, "spot can hold"), second_of(&history, "underused"));
    assert!(consolidated >= returned + 45 || returned >= consolidated + 5, "{returned} {consolidated}");
}

#[test]
fn a_return_to_spot_in_a_new_zone_buys_no_node_that_spread_then_rules_out() {
    let history = ends_well(&format!(
        "duration: 25m
groups:
- {{name: spot, market: spot, zones: [a, b]}}
- {{name: on-demand, types: [m5.2xlarge], size: 1}}
- {{name: old-spot, market: spot, types: [m5.2xlarge], size: 2, max: 2}}
workloads: [{{name: api, replicas: 6, cpu: 3, max-unavailable: 1, spec: {}}}]",
        spread(ZONE)
    ));
    let bought = history.cloud.instances.iter().filter(|it| it.group == 0).map(|it| it.zone.as_str());
    assert_eq!(bought.take(2).collect::<Vec<_>>(), ["us-east-1b"; 2]);
}

#[test]
fn a_pod_that_follows_others_is_not_bought_for_again_before_their_nodes_join() {
    let history = play(&format!(
        "duration: 10m
groups: [{{name: spot, market: spot, zones: [a, b, c]}}]
workloads: [{{name: api, replicas: 6}}, {{name: cache, replicas: 1, cpu: 3, spec: {}}}]",
        affinity("podAffinity", ZONE)
    ));
    let first_round = history.cloud.instances.iter().filter(|it| it.launched == history.cloud.instances[0].launched);
    assert_eq!((first_round.count(), pending(&history)), (3, 0));
}

#[test]
fn a_drained_node_counts_for_spread_until_the_replacements_of_its_pods_are_bound() {
    let history = play(&format!(
        "duration: 20m
groups: [{{name: a, size: 1}}, {{name: b, zones: [b], size: 1}}]
workloads:
- {{name: api, replicas: 9, volume-zone: b, spec: {}}}
- {{name: cache, replicas: 1, stop-time: 25s, spec: {}}}",
        spread(ZONE),
        affinity("podAffinity", HOST).replace("api", "cache")
    ));
    assert_eq!((count_of(&history, "underused"), count_of(&history, "after all"), pending(&history)), (1, 0, 0));
}

#[test]
fn pods_with_spread_are_bought_for_after_those_whose_volumes_open_a_zone() {
    let history = play(&format!(
        "duration: 10m
groups: [{{name: spot, market: spot, zones: [a, b, c]}}]
workloads: [{{name: api, replicas: 2, cpu: 3, spec: {}}}, {{name: db, replicas: 4, volume-zone: b}}]
timeline: [{{at: 127s, interrupt: {{nodes: 9}}}}]",
        spread(ZONE)
    ));
    assert_eq!((history.killed.len(), pending(&history)), (0, 0));
}

#[test]
fn a_pod_that_forbids_on_demand_is_not_counted_on_a_new_on_demand_node() {
    let history = play(&format!(
        "duration: 30m
groups: [{{name: on-demand}}]
workloads:
- {{name: api, replicas: 2, annotations: {{spotfall/on-demand: never}}, spec: {}}}
- {{name: db, replicas: 1, cpu: 2}}
timeline: [{{at: 5m, schedule-maintenance: {{in: 1h}}}}]",
        affinity("podAntiAffinity", HOST)
    ));
    assert_eq!((count_of(&history, "after all"), count_of(&history, "launches")), (0, 1));
}

#[test]
fn a_try_for_a_zone_waits_while_a_miss_would_keep_spread_pods_off_the_nodes_that_are_coming() {
    let history = play(&format!(
        "duration: 30m
groups:
- {{name: group, market: spot, zones: [b], max: 2}}
- {{name: fleet, kind: spot-fleet, market: spot, zones: [a, b, c], no-termination: true}}
workloads: [{{name: api, replicas: 3, cpu: 3, volume-zone: b, spec: {}}}]",
        spread(ZONE)
    ));
    assert!(history.waits.iter().filter(|wait| wait.as_secs() < 60).count() >= 2, "{:?}", history.waits);
}

#[test]
fn after_a_miss_the_next_try_goes_where_aws_is_likely_to_pick_the_zone() {
    let history = play(
        "{settings: {max-nodes: 5}, groups: [
           {name: lopsided, market: spot, kind: ec2-fleet, zones: [a, b, c], min: 1, size: 1, max: 9},
           {name: even, kind: ec2-fleet, zones: [a, b], max: 9}],
          workloads: [{name: db, replicas: 2, cpu: 3, volume-zone: a}]}",
    );
    assert_eq!((history.launched("lopsided"), history.launched("even"), crate::pending(&history)), (2, 1, 0));
}

#[test]
fn workloads_take_turns_at_trying_for_the_last_place_under_a_limit() {
    let history = play(
        "{settings: {max-nodes: 2}, duration: 12m, groups: [
           {name: lopsided, kind: ec2-fleet, zones: [a, b, c], min: 1, size: 1, max: 9},
           {name: gpu, kind: ec2-fleet, types: [g4dn.xlarge], zones: [a, b], max: 9, taints: [{key: gpu, effect: NoSchedule}]}],
          workloads: [{name: db, replicas: 2, cpu: 3, volume-zone: a, spec: {priority: 0}},
                      {name: model, volume-zone: a, spec: {tolerations: [{key: gpu, operator: Exists}],
                                                           containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]}}],
          timeline: [{at: 30s, scale: {workload: model, replicas: 1}}]}",
    );
    assert_eq!((history.launched("lopsided"), history.launched("gpu")), (2, 1));
}

#[test]
fn a_likely_try_on_spot_is_not_ordered_again_while_it_is_open() {
    let history = play(
        "{duration: 20m, settings: {drain-timeout: 2m}, boot-time: 15s,
          groups: [{name: spot, market: spot, launch-configuration: true, zones: [a, b, c]}],
          workloads: [{name: db, replicas: 4, cpu: 500m, volume-zone: a}], timeline: [{at: 5m, schedule-maintenance: {in: 8m}}]}",
    );
    assert!(history.launched("spot") <= 5, "{}", history.launched("spot"));
}

#[test]
fn nothing_is_bought_on_top_of_a_mix_for_pods_that_had_room_elsewhere() {
    let history = play(
        "{duration: 30s, groups: [{name: spot, market: spot, zones: [a, b, c], az-rebalance: false}, {name: old, size: 1}],
          workloads: [{name: large, cpu: 3, replicas: 5}, {name: small, replicas: 4, spec: {nodeSelector: {topology.kubernetes.io/zone: us-east-1a}}}]}",
    );
    assert_eq!(history.targets(), [6, 1]);
}

#[test]
fn pods_that_can_go_anywhere_leave_large_followers_the_nodes_that_were_bought_for_them() {
    let history = play(
        "{duration: 30s, groups: [{name: nodes, market: spot, zones: [a, b, c]}],
          workloads: [{name: db, replicas: 3}, {name: large, cpu: 3, replicas: 5, spec: {affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
            [{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: db}}}]}}}}, {name: web, replicas: 4}]}",
    );
    assert_eq!(history.targets(), [8]);
}

#[test]
fn a_node_is_bought_for_each_small_pod_that_would_keep_a_large_one_off_it() {
    // The tenth node may not be needed, so it is bought ahead only where consolidation would take it back.
    for (consolidation, purchases) in [(true, 1), (false, 2)] {
        let history = play(&format!(
            "{{duration: 2m, settings: {{consolidation: {consolidation}}}, groups: [{{name: nodes}}],
              workloads: [{{name: a, cpu: 3, replicas: 2}}, {{name: small, replicas: 2}}, {{name: b, cpu: 3, replicas: 6}}]}}"
        ));
        assert_eq!((history.targets(), count_of(&history, "launches"), pending(&history)), (vec![10], purchases, 0));
    }
}

#[test]
fn a_pending_pod_shares_the_nodes_that_are_launched_for_warned_ones() {
    let history = play(
        "{duration: 40s, groups: [{name: old, market: spot, kind: ec2-fleet, zones: [b], size: 1, max: 1},
                                  {name: direct, market: spot, reserved-milli-cpu: 1000}, {name: fleet, market: spot, kind: spot-fleet, zones: [a, b, c]}],
          workloads: [{name: web, replicas: 3}], watch: false,
          timeline: [{at: 10s, scale: {workload: web, replicas: 4}}, {at: 30s, interrupt: {nodes: 1}}]}",
    );
    assert_eq!((history.targets(), count_of(&history, "raises fleet")), (vec![1, 2, 0], 0));
}

#[test]
fn small_pods_that_move_leave_a_large_one_the_only_node_that_holds_it() {
    let history = play(&format!(
        "{{duration: 90s, settings: {{on-demand-stay: 1m, scale-down-interval: 30s, disruption-percent: 50}},
          groups: [{{name: direct, market: spot, zones: [a, b]}}, {{name: old, size: 3}},
                   {{name: fleet, market: spot, kind: spot-fleet, zones: [a, b], reserved-milli-cpu: 1000, size: 3}},
                   {{name: large, kind: ec2-fleet, no-termination: true, types: [m5a.2xlarge], size: 6}}],
          workloads: [{{name: api, replicas: 4, spec: {}}}, {{name: big, cpu: 3, replicas: 6, max-unavailable: 1}}],
          timeline: [{{at: 44s, scale: {{workload: api, replicas: 9}}}}]}}",
        affinity("podAntiAffinity", HOST)
    ));
    let leaving = history.cluster.nodes.iter().filter(|node| node.marks.removal.is_some());
    let on_them =
        leaving.flat_map(|node| history.cluster.pods.iter().filter(|it| it.node.as_ref() == Some(&node.name)));
    let moving = on_them.filter(|pod| !pod.spec.controller.is_per_node()).count();
    assert_eq!((moving, history.cloud.instances.len()), (5, 12 + 5));
}
