use spotfall_sandbox::History;

use crate::rehearsal::{ZONE, affinity};
use crate::{count_of, pending, play, second_of};

/// Three full nodes in a default group that is at its minimum.
fn rolling(settings: &str, duration: &str, timeline: &str) -> History {
    play(&format!(
        "{{duration: {duration}, settings: {{{settings}}}, groups: [{{name: nodes, zones: [a, b, c], min: 3, size: 3}}],
          workloads: [{{name: web, replicas: 9, max-unavailable: 1}}], timeline: [{timeline}]}}"
    ))
}

fn versions(history: &History) -> Vec<i64> {
    history.cloud.members(0).map(|instance| instance.template_version).collect()
}

const NEW: &str = "{at: 2m, new-template: {group: nodes}}";

#[test]
fn a_new_version_rolls_through_and_moves_each_pod_once() {
    let history = rolling("replace-drifted: true", "30m", NEW);
    assert_eq!((versions(&history), history.evicted_pods, history.loose_ends.len()), (vec![2; 3], 9, 0));
    assert_eq!(versions(&rolling("", "30m", NEW)), [1; 3]);
}

#[test]
fn a_version_that_cannot_join_costs_no_old_node_and_one_new_one() {
    let history = rolling("replace-drifted: true", "70m", "{at: 2m, new-template: {group: nodes, broken: true}}");
    assert_eq!((versions(&history), history.evicted_pods, history.launched("nodes")), (vec![1; 3], 0, 4));
}

#[test]
fn an_instance_refresh_is_left_to_do_the_work() {
    let history =
        rolling("replace-drifted: true", "30m", &format!("{NEW}, {{at: 2m, refresh-instances: {{group: nodes}}}}"));
    assert_eq!((versions(&history), count_of(&history, "taints")), (vec![2; 3], 0));
}

#[test]
fn a_new_version_waits_for_the_end_of_an_eks_upgrade() {
    let history = play(&format!(
        "{{duration: 40m, settings: {{replace-drifted: true}}, groups: [{{name: nodes, managed: true, size: 1, max: 2}}],
          workloads: [{{name: web, replicas: 3}}], timeline: [{{at: 1m, upgrade: {{group: nodes, for: 20m}}}}, {NEW}]}}"
    ));
    assert_eq!(versions(&history), [2]);
    assert!(second_of(&history, "taints") >= 21 * 60);
}

#[test]
fn a_groups_tags_decide_whether_its_nodes_are_renewed() {
    let is_renewed = |settings: &str, tags: &str| {
        let history = play(&format!(
            "{{duration: 40m, settings: {{{settings}}}, groups: [{{name: nodes, size: 1, tags: {{{tags}}}}}],
              workloads: [{{name: web, replicas: 3}}], timeline: [{NEW}]}}"
        ));
        versions(&history) == [2]
    };
    assert!(is_renewed("", "spotfall/replace-drifted: 'true'"));
    assert!(!is_renewed("replace-drifted: true", "spotfall/replace-drifted: 'false'"));
    assert!(is_renewed("", "spotfall/max-node-age: 30m"));
    assert!(!is_renewed("max-node-age: 30m", "spotfall/max-node-age: none"));
}

#[test]
fn old_nodes_are_replaced_at_their_maximum_age() {
    let history = rolling("max-node-age: 1h", "90m", "");
    assert!(second_of(&history, "taints") >= 3600);
    assert!(history.cloud.instances[..3].iter().all(|instance| !instance.is_running()));
    assert_eq!((history.targets(), history.evicted_pods), (vec![3], 9));
}

#[test]
fn a_node_that_was_launched_just_before_the_change_takes_no_old_nodes_pods() {
    let history = play(
        "{settings: {replace-drifted: true}, groups: [{name: nodes, size: 1}], workloads: [{name: web, replicas: 3}],
          timeline: [{at: 110s, set-target: {group: nodes, to: 2}}, {at: 115s, new-template: {group: nodes}}]}",
    );
    assert_eq!(versions(&history), [2]);
}

/// AZRebalance would answer the new nodes with one in another zone, and spread would then keep the pods from theirs.
#[test]
fn no_node_is_bought_for_a_renewal_that_az_rebalance_would_spoil() {
    let history = play(
        "{duration: 1h, settings: {replace-drifted: true}, groups: [{name: nodes, zones: [a, b, c]}],
          workloads: [{name: db, replicas: 6, stateful: true, volume-zone: a, spec: {topologySpreadConstraints: [{maxSkew: 1,
            topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: db}}}]}}],
          timeline: [{at: 5m, new-template: {group: nodes}}]}",
    );
    assert_eq!((history.cloud.instances.len(), history.evicted_pods, pending(&history)), (2, 0, 0));
}

#[test]
fn a_pod_that_has_been_moved_three_times_in_a_row_rests_for_half_an_hour() {
    let evictions_within = |duration: &str| {
        let releases = [2, 8, 14, 20].map(|minute| format!("{{at: {minute}m, new-template: {{group: nodes}}}}"));
        let history = play(&format!(
            "{{duration: {duration}, settings: {{replace-drifted: true}}, groups: [{{name: nodes, size: 1}}],
              workloads: [{{name: web, replicas: 1}}], timeline: [{}]}}",
            releases.join(", ")
        ));
        history.evicted_pods
    };
    assert_eq!((evictions_within("44m"), evictions_within("55m")), (3, 4));
}

#[test]
fn drains_that_wait_for_each_others_spread_pods_do_not_run_out_of_time() {
    let history = play(
        "{duration: 40m, settings: {replace-drifted: true, disruption-percent: 100}, groups: [{name: nodes, size: 9, deregistration-delay: 2m}],
          workloads: [{name: web, cpu: 3, replicas: 9, spec: {topologySpreadConstraints:
            [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]}}],
          timeline: [{at: 1m, new-template: {group: nodes}}]}",
    );
    assert_eq!((history.evicted_pods, history.cloud.instances.len(), count_of(&history, "keeps")), (9, 18, 0));
}

#[test]
fn pods_that_can_go_anywhere_leave_another_groups_renewal_its_new_nodes() {
    let history = play(
        "{duration: 30m30s, settings: {max-node-age: 30m, disruption-percent: 100, scale-down: false},
          groups: [{name: a, size: 1}, {name: b, size: 1, zones: [b], kind: ec2-fleet, no-termination: true}],
          workloads: [{name: web, cpu: 3, replicas: 2}], timeline: [{at: 30m5s, replace-nodes: {nodes: 1}}]}",
    );
    assert_eq!(history.targets()[1], 2);
}

#[test]
fn a_renewal_buys_in_its_own_group_beside_a_node_that_is_coming_for_a_pod_which_has_gone() {
    let history = play(
        "{duration: 20m, settings: {replace-drifted: true, scale-down-interval: 10s}, groups: [{name: nodes, size: 1}, {name: large, types: [m5.4xlarge]}],
          workloads: [{name: web, replicas: 1}, {name: brief, cpu: 8}],
          timeline: [{at: 285s, new-template: {group: nodes}}, {at: 270s, scale: {workload: brief, replicas: 1}}, {at: 280s, scale: {workload: brief, replicas: 0}}]}",
    );
    assert_eq!((versions(&history), history.targets(), history.evicted_pods), (vec![2], vec![1, 0], 1));
    assert!(second_of(&history, "node in nodes") < second_of(&history, "node in large") + 45, "both are on their way");
}

#[test]
fn a_drifted_node_that_stops_answering_keeps_its_pod_while_no_newer_node_joins() {
    let history = play(&format!(
        "{{duration: 6m, settings: {{replace-drifted: true}},
          groups: [{{name: nodes, size: 1}}, {{name: spare, size: 1, min: 1, types: [m5.large]}}],
          workloads: [{{name: api, replicas: 1, spec: {}}}],
          timeline: [{{at: 230s, new-template: {{group: nodes, broken: true}}}},
            {{at: 250s, break-nodes: {{nodes: 1}}}}, {{at: 255s, scale: {{workload: api, replicas: 3}}}}]}}",
        affinity("podAntiAffinity", ZONE)
    ));
    assert_eq!(history.evicted_pods, 0);
}
