//! Room that is kept free.

use spotfall_sandbox::History;

use crate::{count_of, longest_wait, pending, play, second_of};

fn with_headroom(entries: &str, settings: &str, rest: &str) -> History {
    play(&format!("{{settings: {{headroom: '[{entries}]', {settings}}}, {rest}}}"))
}

#[test]
fn a_burst_within_it_does_not_wait_and_it_is_refilled_and_shrinks_again() {
    let history = with_headroom(
        "{name: web, workload: Deployment/web, pods: 100%}",
        "",
        "duration: 40m, groups: [{name: nodes, zones: [a, b, c], size: 1}], workloads: [{name: web, replicas: 3}],
         timeline: [{at: 5m, scale: {workload: web, replicas: 6}}, {at: 15m, scale: {workload: web, replicas: 1}}]",
    );
    assert!(longest_wait(&history) <= 2);
    assert_eq!((history.launched("nodes"), history.targets()), (4, vec![1]));
}

#[test]
fn a_schedule_brings_it_and_takes_it_away() {
    let entry = r#"{name: morning, pods: 6, cpu: 1, schedule: "45 5 * * *", time-zone: Asia/Kolkata, duration: 10m}"#;
    let history = with_headroom(entry, "scale-down-interval: 7m", "duration: 40m, groups: [{name: nodes}]");
    assert_eq!((second_of(&history, "launches 2") / 60, second_of(&history, "terminates") / 60), (15, 27));
    assert_eq!(history.targets(), [0]);
}

#[test]
fn it_fails_over_as_pods_do() {
    let history = with_headroom(
        "{name: spare, pods: 3, cpu: 1}",
        "",
        "duration: 4m, groups: [{name: spot, market: spot, launch-configuration: true}, {name: od}], timeline: [{at: 0s, outage: {launches: stay-open}}]",
    );
    assert_eq!(history.targets(), [0, 1]);
}

#[test]
fn real_pods_come_first_at_a_limit() {
    let with = |cpu| {
        with_headroom(
            "{name: spare, pods: 2, cpu: 3}",
            "max-nodes: 2",
            &format!(
                "duration: 20m, groups: [{{name: small, tags: {{spotfall/priority: '1'}}}}, {{name: large, types: [m5.2xlarge]}}],
                 workloads: [{{name: big, cpu: {cpu}}}], timeline: [{{at: 3m, scale: {{workload: big, replicas: 1}}}}]"
            ),
        )
    };
    let (fitting, hopeless) = (with(7), with(70));
    assert_eq!((fitting.targets(), pending(&fitting)), (vec![1, 1], 0));
    assert_eq!((hopeless.targets(), hopeless.launched("small")), (vec![2, 0], 2));
}

/// The scheduler would put the evicted pod on the empty node, and another would be bought.
#[test]
fn scale_down_and_consolidation_do_not_chase_a_pod_into_it() {
    for consolidation in [false, true] {
        let history = with_headroom(
            "{name: spare, pods: 1, cpu: 3}",
            &format!("consolidation: {consolidation}"),
            "duration: 2h, groups: [{name: nodes, size: 4}], workloads: [{name: web, replicas: 4}]",
        );
        assert!(history.evicted_pods <= 3, "{} evictions", history.evicted_pods);
        assert_eq!((history.targets(), history.loose_ends.len()), (vec![3], 0));
    }
}

#[test]
fn a_node_that_holds_it_is_renewed_like_any_other() {
    let history = with_headroom(
        "{name: spare, pods: 1, cpu: 1}",
        "replace-drifted: true",
        "duration: 20m, groups: [{name: nodes, size: 1}], workloads: [{name: web, replicas: 2}], timeline: [{at: 2m, new-template: {group: nodes}}]",
    );
    assert_eq!(history.cloud.members(0).map(|it| it.template_version).collect::<Vec<_>>(), [2]);
}

#[test]
fn placeholder_pods_keep_working() {
    let history = play(
        "{duration: 20m, groups: [{name: nodes}], workloads: [{name: pause, replicas: 2, cpu: 3, spec: {priority: -1}}]}",
    );
    assert_eq!((history.targets(), pending(&history)), (vec![2], 0));
}

/// Only on-demand nodes can hold it, and their group is full. A pod that moved to spot would come back to the next of them.
#[test]
fn a_return_to_spot_does_not_take_what_cannot_be_bought_again() {
    let history = with_headroom(
        "{name: spare, pods: 2, cpu: 3}",
        "",
        "duration: 1h, groups: [{name: spot, market: spot, types: [m5.large]}, {name: od, size: 2, max: 2}], workloads: [{name: web, cpu: 200m, replicas: 2}]",
    );
    assert_eq!((history.evicted_pods, history.targets()), (0, vec![0, 2]));
}

#[test]
fn at_a_limit_the_nodes_that_it_does_not_need_go_first() {
    let history = with_headroom(
        "{name: spare, pods: 2, cpu: 3}",
        "max-nodes: 4",
        "duration: 10m, groups: [{name: small, size: 4}, {name: large, types: [m5.2xlarge]}], workloads: [{name: big, cpu: 7, replicas: 1}]",
    );
    assert_eq!((history.targets(), history.cloud.instances.len(), pending(&history)), (vec![2, 1], 5, 0));
}

#[test]
fn one_entry_leaves_another_the_only_room_that_it_can_use() {
    let history = with_headroom(
        "{name: any, pods: 1, cpu: 3}, {name: beside, workload: Deployment/web, pods: 2}",
        "",
        "duration: 10m, groups: [{name: nodes, size: 2}], workloads: [{name: web, cpu: 500m, replicas: 1, spec: {affinity: {podAffinity:
            {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}}}]",
    );
    assert_eq!(history.targets(), [2]);
}

/// In one order the entries need a fourth node, and in the other they do not.
#[test]
fn no_node_is_bought_for_it_that_would_be_removed_as_empty() {
    let history = with_headroom(
        "{name: apart, pods: 2, workload: StatefulSet/db}, {name: any, pods: 3, cpu: 1, memory: 1Gi}",
        "",
        "duration: 30m, groups: [{name: nodes, max: 4, size: 2}], workloads: [{name: web, cpu: 500m, replicas: 3},
           {name: db, cpu: 500m, replicas: 1, stateful: true, spec: {affinity: {podAntiAffinity:
            {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}]}}}}]",
    );
    assert_eq!((history.targets(), history.cloud.instances.len()), (vec![3], 3));
}

/// The reserved nodes are in the only zone that the moving pods can use, and first fit would give it both.
#[test]
fn it_leaves_moving_pods_the_node_that_was_bought_for_them() {
    let history = with_headroom(
        "{name: spare, pods: 2, cpu: 3}",
        "consolidation: true",
        "duration: 40m, workloads: [{name: db, replicas: 3, volume-zone: b}],
         groups: [{name: a, size: 1, min: 1}, {name: b, size: 1, zones: [b], max: 1},
                  {name: paid, size: 1, min: 1, types: [c5.xlarge], zones: [b], reservation: {count: 5, targeted: true}}]",
    );
    assert_eq!((history.time_of("after all"), history.targets()), (None, vec![1, 0, 2]));
}

#[test]
fn a_drain_buys_no_nodes_for_headroom_that_is_spread_over_hosts() {
    let history = with_headroom(
        "{name: spare, pods: 2, workload: Deployment/web}",
        "",
        "duration: 20m, groups: [{name: nodes, size: 3}], timeline: [{at: 2m, schedule-maintenance: {in: 8h}}],
         workloads: [{name: web, cpu: 500m, replicas: 3, spec: {topologySpreadConstraints: [{maxSkew: 1,
            topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]}}]",
    );
    assert_eq!((history.evicted_pods, history.cloud.instances.len()), (1, 4));
}

/// First fit puts it on the fullest nodes, which are the ones that the pods are to share.
#[test]
fn it_makes_way_for_a_consolidation_if_it_has_room_elsewhere() {
    let history = with_headroom(
        "{name: spare, pods: 3, cpu: 1, memory: 1Gi}",
        "consolidation: true",
        "duration: 1h, workloads: [{name: db, cpu: 500m, replicas: 4, volume-zone: b}],
         groups: [{name: spot, market: spot, size: 1, min: 1}, {name: od, size: 2, zones: [b]}]",
    );
    assert_eq!((history.targets(), history.cloud.instances.len(), history.evicted_pods), (vec![1, 1], 3, 2));
}

#[test]
fn a_group_that_is_too_small_for_it_is_not_shrunk_and_grown_in_turn() {
    let history = with_headroom(
        "{name: spare, pods: 9, cpu: 3}",
        "",
        "duration: 1h, groups: [{name: nodes, size: 3, max: 3}], workloads: [{name: web, cpu: 1, replicas: 3}]",
    );
    assert_eq!((history.evicted_pods, history.cloud.instances.len()), (0, 3));
}

/// Its nodes in one zone unbalance the group. A pod that took one would have it bought again, and be the next victim.
#[test]
fn pods_that_az_rebalance_moves_leave_it_its_nodes_in_that_zone() {
    let history = with_headroom(
        r#"{name: spare, pods: 2, cpu: 3, spec: {nodeSelector: {topology.kubernetes.io/zone: us-east-1a}}, schedule: "2 0 * * *", duration: 1h}"#,
        "",
        "duration: 30m, groups: [{name: nodes, zones: [a, b, c], size: 6}], workloads: [{name: web, cpu: 3, replicas: 6}]",
    );
    assert_eq!((history.evicted_pods, history.targets()), (1, vec![8]));
}

/// The fleet launches in its emptier zone, so every try for the other misses.
#[test]
fn two_entries_do_not_renew_each_others_tries_for_a_zone() {
    let history = with_headroom(
        r#"{name: one, pods: 1, workload: Deployment/web}, {name: two, pods: 1, workload: Deployment/web, schedule: "20 0 * * *", duration: 1h}"#,
        "",
        "duration: 25m, groups: [{name: fleet, kind: ec2-fleet, size: 14, max: 40, zones: [a, b]}],
         workloads: [{name: web, cpu: 3, replicas: 6, spec: {nodeSelector: {topology.kubernetes.io/zone: us-east-1a}}}]",
    );
    assert_eq!(history.cloud.instances.len(), 14 + 4);
}

#[test]
fn it_is_not_bought_again_while_the_nodes_that_it_gave_up_are_ending() {
    let history = with_headroom(
        "{name: spare, pods: 4, cpu: 3}",
        "max-nodes: 8",
        "duration: 30m, groups: [{name: a, size: 4}, {name: b, zones: [b]}],
         workloads: [{name: train, cpu: 3, replicas: 6, provisioning-request: atomic, volume-zone: b}]",
    );
    assert_eq!((history.targets(), history.cloud.instances.len(), pending(&history)), (vec![2, 6], 12, 0));
}

/// A node in a second zone would leave the spread entry no place, and so not be needed for the other.
#[test]
fn one_entry_opens_no_zone_that_would_cost_another_its_room() {
    let selector = "topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: db}}";
    let history = with_headroom(
        "{name: any, pods: 3, cpu: 500m}, {name: beside, pods: 2, workload: Deployment/db}",
        "",
        &format!(
            "duration: 1h, groups: [{{name: nodes, zones: [a, b, c], size: 1}}], workloads: [{{name: db, cpu: 500m, replicas: 4,
               spec: {{topologySpreadConstraints: [{{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, {selector}}}],
                       affinity: {{podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{selector}}}]}}}}}}}}]"
        ),
    );
    assert_eq!((history.targets(), history.cloud.instances.len()), (vec![2], 2));
}

#[test]
fn no_small_node_is_bought_for_a_pod_that_will_land_on_one_of_the_headrooms() {
    let history = play(
        "{duration: 5m, settings: {headroom: '[{name: spare, cpu: 3, memory: 1Gi, pods: 2}]'}, workloads: [{name: web, replicas: 1}],
          groups: [{name: large, market: spot}, {name: small, kind: spot-fleet, market: spot, types: [m5.large]}]}",
    );
    assert_eq!((history.targets(), history.cloud.instances.len()), (vec![3, 0], 3));
}

#[test]
fn headroom_that_follows_new_pods_waits_until_the_scheduler_has_placed_them() {
    let history = play(
        "{seed: 26043875, duration: 3m, settings: {headroom: '[{name: spare, pods: 2, workload: Deployment/web}]'},
          groups: [{name: nodes, size: 2, zones: [a, b, c]}],
          workloads: [{name: web, replicas: 5, spec: {affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
            [{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: web}}}]}}}}]}",
    );
    assert_eq!((history.cloud.instances.len(), pending(&history)), (4, 0));
}

#[test]
fn replicas_that_must_share_a_node_get_one_with_room_for_all() {
    let history = with_headroom(
        "{name: spare, pods: 2, workload: Deployment/together}",
        "",
        "duration: 30m, groups: [{name: nodes, size: 1}],
         workloads: [{name: web, replicas: 2}, {name: together, replicas: 2, gang: 9, spec: {affinity: {podAffinity: {
           requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: together}}}]}}}}]",
    );
    assert_eq!((history.targets(), history.cloud.instances.len()), (vec![2], 2));
}

#[test]
fn no_node_is_bought_for_one_entry_that_would_cost_a_spread_one_more() {
    let history = with_headroom(
        "{name: spread, pods: 3, workload: Deployment/web}, {name: large, pods: 3, cpu: 3}",
        "max-nodes: 4",
        "duration: 1h, groups: [{name: nodes, size: 3}], workloads: [{name: web, replicas: 3, spec: {topologySpreadConstraints: [{maxSkew: 1,
           whenUnsatisfiable: DoNotSchedule, topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}]",
    );
    assert_eq!(history.cloud.instances.len(), 3);
}

/// While zone b has a node, spread keeps out the pods whose volumes are in a.
#[test]
fn it_does_not_open_again_a_zone_whose_end_lets_pods_in() {
    let term =
        |app| format!("topologyKey: topology.kubernetes.io/zone, labelSelector: {{matchLabels: {{app: {app}}}}}");
    let (together, spread) = (term("db"), term("web"));
    let history = with_headroom(
        "{name: db, pods: 2, workload: StatefulSet/db}, {name: web, pods: 2, workload: Deployment/web}",
        "scale-down-interval: 30s, scale-down-empty-time: 30s",
        &format!(
            "duration: 30m, boot-time: 15s, groups: [{{name: nodes, zones: [a, b], size: 3, warm-pool: 2}}], workloads: [
               {{name: db, replicas: 4, stateful: true, spec: {{affinity: {{podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{together}}}]}}}}}}}},
               {{name: web, replicas: 6, volume-zone: a, spec: {{topologySpreadConstraints: [{{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, {spread}}}]}}}}]"
        ),
    );
    assert_eq!(history.loose_ends, [""; 0]);
    assert!(history.entries.last().unwrap().at.as_mins() < 15, "it comes to rest");
}

#[test]
fn it_does_not_open_again_a_zone_whose_end_lets_a_check_for_room_pass() {
    let history = with_headroom(
        "{name: spare, pods: 2, cpu: 3}",
        "",
        "duration: 30m, boot-time: 15s,
         groups: [{name: spot, market: spot, kind: ec2-fleet, zones: [b], size: 1}, {name: kept, min: 4, size: 4}],
         workloads: [{name: train, replicas: 4, cpu: 3, provisioning-request: check-capacity, spec: {topologySpreadConstraints: [{maxSkew: 1,
           whenUnsatisfiable: DoNotSchedule, topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: train}}}]}}]",
    );
    assert!(second_of(&history, "Provisioned=True") < 5 * 60);
}

/// Zone a's busy node has room for one entry, and only zone b's have room for both.
#[test]
fn entries_whose_pods_stay_together_share_the_zone_that_has_room_for_all() {
    let history = play(
        r#"duration: 15m
settings:
  scale-down-empty-time: 30s
  headroom: '[{"name":"one","pods":"2","workload":"Deployment/train"},{"name":"two","pods":"2","workload":"Deployment/train"}]'
groups:
  - {name: first, kind: spot-fleet, market: spot, size: 3, zones: [a, b]}
  - {name: second, kind: spot-fleet, market: spot, size: 3, zones: [a, b, c], reserved-milli-cpu: 1000}
workloads:
  - {name: job, cpu: 200m, gang: 4, replicas: 1, runs-for: 2h}
  - name: train
    gang: 9
    replicas: 3
    spec:
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {labelSelector: {matchLabels: {app: train}}, topologyKey: topology.kubernetes.io/zone}
timeline: [{at: 10s, scale: {workload: job, replicas: 4}}, {at: 40s, interrupt: {nodes: 1}}]"#,
    );
    assert_eq!(history.targets(), [2, 1]);
}

#[test]
fn a_pod_gets_no_small_node_of_its_own_if_it_would_take_the_headrooms_in_any_of_several_zones() {
    let history = play(
        r#"duration: 1m
settings: {headroom: '[{"name": "spare", "cpu": "3", "pods": 1}]'}
groups: [{name: large, zones: [a, b, c]}, {name: small, kind: ec2-fleet, types: [m5.large]}]
workloads: [{name: web, replicas: 1}]"#,
    );
    assert_eq!(history.targets(), [2, 0]);
}

/// The check fits only while the headroom's node, which is an empty domain in another zone, is leaving.
#[test]
fn no_node_is_bought_for_ever_anew_beside_a_check_for_pods_that_are_spread_over_nodes() {
    let history = play(
        r#"duration: 40m
settings: {scale-down-empty-time: 30s, headroom: '[{"name": "spare", "cpu": "500m", "pods": 4}]'}
groups: [{name: new, market: spot, zones: [b], size: 1}, {name: old, min: 1, size: 1}]
workloads:
  - name: train
    cpu: 500m
    replicas: 4
    provisioning-request: check-capacity
    spec:
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {app: train}}, topologyKey: topology.kubernetes.io/zone}]
      topologySpreadConstraints: [{labelSelector: {matchLabels: {app: train}}, maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule}]"#,
    );
    assert_eq!((count_of(&history, "Provisioned=True"), count_of(&history, "launches")), (1, 1));
}

#[test]
fn small_nodes_are_not_bought_for_pods_that_will_take_the_large_ones_of_the_headroom() {
    let history = play(
        "{duration: 10s, settings: {headroom: '[{name: small, cpu: 1, pods: 3}, {name: large, cpu: 3, pods: 2}]'},
          groups: [{name: large, types: [m5.xlarge, m5.2xlarge]}, {name: small, types: [m5.large], launch-configuration: true}],
          workloads: [{name: web, replicas: 4}]}",
    );
    assert_eq!(history.targets(), [4, 1]);
}
