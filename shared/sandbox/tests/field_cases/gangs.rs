//! Pods that need all their nodes or none.

use spotfall_sandbox::History;

use crate::{count_of, longest_wait, pending, play, second_of};

const ONE_ZONE: &str = "{affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
    [{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: train}}}]}}}";

/// The workload `train` gets four pods after a minute, each of which takes a node.
fn training(groups: &str, workload: &str, outage: &str, duration: &str) -> History {
    play(&format!(
        "{{duration: {duration}, groups: [{groups}], workloads: [{{name: train, cpu: 3, {workload}}}],
          timeline: [{{at: 10s, outage: {{{outage}}}}}, {{at: 1m, scale: {{workload: train, replicas: 4}}}}]}}"
    ))
}

#[test]
fn what_spot_leaves_undelivered_is_completed_on_demand() {
    let history = training("{name: spot, market: spot}, {name: od}", "gang: 4", "spare: 2", "5m");
    assert_eq!((history.targets(), pending(&history)), (vec![2, 2], 0));
    assert!(longest_wait(&history) < 70);
}

#[test]
fn half_a_gang_is_given_back() {
    for (group, outage) in [("", ""), (", launch-configuration: true", ", launches: stay-open")] {
        let history = training(
            &format!("{{name: od{group}}}"),
            "gang: 4",
            &format!("market: on-demand, spare: 2{outage}"),
            "30m",
        );
        assert_eq!((history.launched("od"), history.cloud.members(0).count(), pending(&history)), (2, 0, 4));
    }
}

#[test]
fn a_gang_that_must_share_a_zone_fails_over_as_a_whole() {
    let history = training(
        "{name: spot, market: spot, zones: [a, b], az-rebalance: false}",
        &format!("gang: 4, spec: {ONE_ZONE}"),
        "zone: a, spare: 2",
        "12m",
    );
    let zones: Vec<_> = history.cloud.members(0).map(|it| it.zone.as_str()).collect();
    assert_eq!((zones, history.launched("spot"), pending(&history)), (vec!["us-east-1b"; 4], 6, 0));
    assert!(longest_wait(&history) < 120);
}

#[test]
fn a_request_is_provisioned_once_its_nodes_are_ready_and_bought_for_once() {
    let history = training("{name: spot, market: spot}, {name: od}", "provisioning-request: atomic", "spare: 3", "20m");
    assert!((0..=15).contains(&(second_of(&history, "Provisioned=True") - second_of(&history, "4 nodes ready"))));
    assert_eq!(
        (history.launched("spot"), history.launched("od"), count_of(&history, "BookingExpired=True")),
        (3, 1, 1)
    );
    assert!(longest_wait(&history) <= 2);
}

#[test]
fn a_request_that_gets_half_fails_and_leaves_nothing_behind() {
    let history = training("{name: od}", "provisioning-request: atomic", "market: on-demand, spare: 2", "30m");
    assert_eq!(
        (history.targets(), count_of(&history, "Provisioned=True"), count_of(&history, "Failed=True")),
        (vec![0], 0, 1)
    );
}

#[test]
fn a_running_gang_stays_on_demand_when_spot_is_back() {
    let with = |workload: &str| {
        play(&format!(
            "{{duration: 30m, groups: [{{name: spot, market: spot}}, {{name: od, size: 2}}], workloads: [{{name: train, cpu: 3, replicas: 2{workload}}}]}}"
        ))
    };
    assert_eq!([with(", gang: 2").evicted_pods, with("").evicted_pods], [0, 2]);
}

#[test]
fn a_warm_pool_starts_a_gang_sooner() {
    let wait = |pool| {
        longest_wait(&training(&format!("{{name: cold}}, {{name: warm, warm-pool: {pool}}}"), "gang: 4", "", "4m"))
    };
    assert!(wait(4) + 25 < wait(0), "{} and {}", wait(4), wait(0));
}

/// The scheduler scores the large node highest, and no other can be had in its zone.
#[test]
fn a_roomier_node_elsewhere_does_not_draw_the_first_pod_away() {
    let groups = "{name: large, types: [m5.2xlarge], min: 1, max: 1, size: 1}, {name: small, zones: [b]}";
    let history = training(groups, &format!("gang: 4, spec: {ONE_ZONE}"), "", "8m");
    assert_eq!((history.targets(), pending(&history), history.loose_ends.len()), (vec![1, 4], 0, 0));
    assert!(longest_wait(&history) < 90);
}

#[test]
fn a_gang_that_must_share_a_node_gets_one_that_holds_it_all() {
    let one_node = ONE_ZONE.replace("topology.kubernetes.io/zone", "kubernetes.io/hostname");
    let groups = "{name: small, min: 1, size: 1}, {name: large, types: [m5.4xlarge]}";
    let history = training(groups, &format!("gang: 4, spec: {one_node}"), "", "5m");
    assert_eq!((history.targets(), pending(&history)), (vec![1, 1], 0));
}

#[test]
fn a_gang_does_not_take_the_nodes_of_one_that_needs_their_zone() {
    let history = play(
        "{duration: 40s, groups: [{name: one, market: spot}, {name: three, market: spot, zones: [a, b, c]}],
          workloads: [{name: tied, cpu: 3, replicas: 3, provisioning-request: atomic, volume-zone: a}, {name: free, gang: 4, replicas: 5}]}",
    );
    assert_eq!(history.cloud.instances.len(), 5);
}

#[test]
fn nothing_is_bought_for_the_last_pod_of_a_gang() {
    let history = play(
        "{duration: 6m, groups: [{name: spot, market: spot, size: 1, max: 1}, {name: od}], workloads: [{name: train, gang: 3, replicas: 3}],
          timeline: [{at: 1m, scale: {workload: train, replicas: 1}}, {at: 2m, interrupt: {nodes: 1}}]}",
    );
    assert_eq!(history.launched("od"), 0);
}

#[test]
fn rescued_pods_do_not_take_them_either() {
    let history = play(
        "{duration: 80s, boot-time: 50s, groups: [{name: three, market: spot, zones: [a, b, c], az-rebalance: false}],
          timeline: [{at: 51s, interrupt: {nodes: 9}}],
          workloads: [{name: tied, cpu: 3, replicas: 3, provisioning-request: atomic, volume-zone: a}, {name: free, gang: 4, replicas: 5}]}",
    );
    assert_eq!(history.cloud.instances.len(), 10);
}

#[test]
fn a_check_finds_the_one_zone_that_has_room() {
    let spec = ONE_ZONE.replace(
        "{affinity",
        "{topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: DoNotSchedule,
          labelSelector: {matchLabels: {app: train}}}], affinity",
    );
    let history = play(&format!(
        "{{duration: 1m, groups: [{{name: one, size: 1}}, {{name: three, size: 3, zones: [b]}}],
          workloads: [{{name: train, replicas: 3, provisioning-request: check-capacity, spec: {spec}}}]}}"
    ));
    assert_eq!(count_of(&history, "Provisioned=True"), 1);
}

/// Its nodes unbalance the group, and the only victim that is not protected has pods.
#[test]
fn pods_that_az_rebalance_moves_wait_for_its_node_and_leave_a_request_its_own() {
    let history = play(&format!(
        "{{duration: 15m, boot-time: 50s, groups: [{{name: three, market: spot, zones: [a, b, c], size: 2}}],
          timeline: [{{at: 2m, scale: {{workload: train, replicas: 9}}}}],
          workloads: [{{name: train, cpu: 3, provisioning-request: atomic, spec: {ONE_ZONE}}}, {{name: web, replicas: 4}}]}}"
    ));
    assert_eq!((count_of(&history, "Provisioned=True"), pending(&history)), (1, 0));
    assert!(history.evicted_pods <= 4);
}

#[test]
fn a_spread_request_opens_no_zone_that_could_not_hold_its_share() {
    let history = play(
        "{duration: 5m, groups: [{name: small, market: spot, max: 4, zones: [a, b]}, {name: large, zones: [a]}],
          workloads: [{name: train, cpu: 3, replicas: 9, provisioning-request: atomic, spec: {topologySpreadConstraints: [{maxSkew: 1,
            topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: train}}}]}}]}",
    );
    assert_eq!((count_of(&history, "Provisioned=True"), pending(&history)), (1, 0));
}

/// Planned on one of the new nodes, the two small pods are bound to two.
#[test]
fn a_request_is_not_provisioned_while_waiting_pods_choose_among_its_nodes() {
    let history = play(
        "{duration: 5m, groups: [{name: nodes}],
          workloads: [{name: web, replicas: 2}, {name: train, cpu: 3, replicas: 3, provisioning-request: atomic}]}",
    );
    assert_eq!((count_of(&history, "Provisioned=True"), pending(&history)), (1, 0));
    assert!(second_of(&history, "Provisioned=True") > second_of(&history, "1 node ready"));
}

#[test]
fn the_time_in_which_a_gang_has_too_few_pods_does_not_count_against_it() {
    let history = play(
        "{duration: 20m, settings: {gang-timeout: 10m}, groups: [{name: nodes}], workloads: [{name: train, cpu: 3, gang: 4, replicas: 4}],
          timeline: [{at: 20s, scale: {workload: train, replicas: 1}}, {at: 11m, scale: {workload: train, replicas: 4}}]}",
    );
    assert!(second_of(&history, "no pod is waiting") < 13 * 60);
}

/// Each node that is asked of the weighted fleet may come as two, and would count so against the limit.
#[test]
fn a_request_under_a_limit_is_bought_from_the_group_that_counts_least() {
    let history = play(
        "{duration: 5m, settings: {max-nodes: 6},
          groups: [{name: plain, kind: ec2-fleet}, {name: weighted, kind: ec2-fleet, types: [m5.xlarge, m5.2xlarge], weights: {m5.xlarge: 3, m5.2xlarge: 6}}],
          workloads: [{name: train, replicas: 6, provisioning-request: atomic, spec: {affinity: {podAntiAffinity:
            {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: train}}}]}}}}]}",
    );
    assert_eq!((count_of(&history, "Provisioned=True"), pending(&history)), (1, 0));
}

#[test]
fn under_max_nodes_a_gang_gets_larger_on_demand_nodes_before_it_gets_none() {
    let history = play(
        "{duration: 5m, settings: {max-nodes: 4}, groups: [{name: small, market: spot}, {name: large, types: [m5.2xlarge]}],
          workloads: [{name: train, cpu: 3, replicas: 6, gang: 6}]}",
    );
    assert_eq!((history.targets(), pending(&history)), (vec![2, 2], 0));
}

#[test]
fn an_instance_that_never_joins_does_not_keep_the_protection_that_it_got_for_a_gang() {
    let history = play(
        "{duration: 40m, groups: [{name: nodes, market: spot}], workloads: [{name: train, cpu: 3, gang: 2}],
          timeline: [{at: 10s, outage: {launches: never-join}}, {at: 70s, set-target: {group: nodes, to: 2}},
                     {at: 100s, scale: {workload: train, replicas: 2}}, {at: 5m, scale: {workload: train, replicas: 0}}]}",
    );
    assert_eq!(
        Vec::from_iter(history.cloud.instances.iter().map(|it| (it.is_running(), it.protected))),
        [(true, false); 2]
    );
}

#[test]
fn a_gang_that_can_go_anywhere_leaves_a_request_the_zone_that_was_bought_for_it() {
    let history = play(&format!(
        "{{duration: 30s, groups: [{{name: nodes, zones: [a, b, c]}}], workloads: [{{name: free, cpu: 1500m, gang: 4, replicas: 6}},
          {{name: train, cpu: 1500m, provisioning-request: atomic, replicas: 6, spec: {ONE_ZONE}}}]}}"
    ));
    assert_eq!(history.targets(), [6]);
}

/// The first pod goes to the empty node, whatever its taints.
#[test]
fn a_gang_that_no_taint_steers_gets_its_room_where_the_scheduler_begins() {
    let history = play(
        "{duration: 5m, groups: [{name: large, types: [m5.4xlarge], min: 1, max: 1, size: 1}, {name: small, zones: [b], min: 1, size: 1}],
          workloads: [{name: web, replicas: 8, spec: {nodeSelector: {topology.kubernetes.io/zone: us-east-1a}}},
                      {name: train, cpu: 500m, gang: 9, spec: {tolerations: [{operator: Exists}], affinity: {podAffinity: {
                        requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: train}}}]}}}}],
          timeline: [{at: 30s, scale: {workload: train, replicas: 9}}]}",
    );
    assert_eq!((history.targets(), pending(&history)), (vec![1, 2], 0));
}

#[test]
fn pods_that_stay_together_keep_to_the_zone_that_was_bought_for_them_beside_a_gangs_nodes() {
    let history = play(
        "{duration: 30s, groups: [{name: nodes, zones: [a, b, c], size: 1}],
          workloads: [{name: old, cpu: 3, replicas: 1}, {name: train, cpu: 3, gang: 2, replicas: 2}, {name: db, cpu: 3, spec: {affinity: {podAffinity: {
            requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: db}}}]}}}, replicas: 3}]}",
    );
    assert_eq!(history.targets(), [6]);
}

#[test]
fn a_gang_tries_a_group_whose_boots_have_failed_again_if_only_that_is_enough_under_a_limit() {
    let history = play(
        "{duration: 30m, settings: {max-nodes: 8, boot-timeout: 5m, hold-off: 45s}, groups: [{name: large, market: spot}, {name: small, types: [m5.large]}],
          workloads: [{name: train, gang: 9}],
          timeline: [{at: 0s, outage: {launches: never-join}}, {at: 10s, scale: {workload: train, replicas: 9}}, {at: 2m, recover: {}}]}",
    );
    assert_eq!((history.targets(), pending(&history)), (vec![1, 6], 0), "it risks no more there than it must");
    assert!(longest_wait(&history) < 10 * 60);
}

/// The fleet would put the second node in another zone, where it would keep all but one of the pods off the first.
#[test]
fn a_spread_gang_with_its_volumes_in_one_zone_gets_no_nodes_that_aws_would_put_in_several() {
    let with_groups = |groups: &str| {
        play(&format!(
            "{{duration: 20m, groups: [{groups}], workloads: [{{name: train, gang: 4, replicas: 4, volume-zone: b, spec: {{topologySpreadConstraints: [
              {{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {{matchLabels: {{app: train}}}}}}]}}}}]}}"
        ))
    };
    let fleet = "{name: fleet, kind: spot-fleet, market: spot, zones: [a, b, c]}";
    assert_eq!(with_groups(fleet).cloud.instances.len(), 0);
    let beside_a_group = with_groups(&format!("{fleet}, {{name: nodes, zones: [a, b, c]}}"));
    assert_eq!((beside_a_group.targets(), pending(&beside_a_group)), (vec![0, 2], 0));
}

/// AWS keeps the group at its minimum with instances that never join.
#[test]
fn an_order_does_not_revive_hope_in_an_instance_that_was_written_off() {
    let history = play(
        "duration: 18m
boot-time: 50s
settings: {boot-timeout: 2m, gang-timeout: 4m, hold-off: 45s, max-hold-off: 90s, scale-down-empty-time: 30s, scale-down-interval: 30s}
groups: [{name: spot, market: spot, min: 1, zones: [a, b, c]}]
workloads:
  - name: train
    cpu: 3
    gang: 2
    spec:
      topologySpreadConstraints:
        - {labelSelector: {matchLabels: {app: train}}, maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}
timeline:
  - {at: 5s, scale: {workload: train, replicas: 9}}
  - {at: 184s, outage: {market: spot, launches: never-join, late: 2, spare: 0}}
  - {at: 211s, scale: {workload: train, replicas: 4}}
  - {at: 318s, outage: {market: spot, zone: a, launches: fail, late: 1, spare: 1}}
  - {at: 337s, interrupt: {nodes: 2}}
  - {at: 343s, interrupt: {nodes: 9}}
  - {at: 15m, recover: {}}",
    );
    assert_eq!(pending(&history), 0);
}

#[test]
fn a_gang_that_has_lost_patience_still_gets_spot_if_only_that_is_enough_under_a_limit() {
    let history = play(
        "{duration: 8m, settings: {max-nodes: 4}, groups: [{name: large, market: spot}, {name: small, types: [m5.large]}],
          workloads: [{name: train, gang: 10}],
          timeline: [{at: 0s, outage: {market: spot}}, {at: 10s, scale: {workload: train, replicas: 10}}, {at: 2m, recover: {}}]}",
    );
    assert_eq!((history.targets(), pending(&history)), (vec![4, 0], 0));
}

#[test]
fn a_request_for_pods_that_tolerate_every_taint_has_leaving_nodes_deleted_before_those_exist() {
    let history = play(
        "{duration: 15m, groups: [{name: nodes, size: 1}],
          workloads: [{name: train, cpu: 3, replicas: 5, provisioning-request: check-capacity, spec: {tolerations: [{operator: Exists}]}}]}",
    );
    assert!(second_of(&history, "deletes the Node node-1") < second_of(&history, "terminates node-1"));
}
