use crate::{count_of, longest_wait, play, second_of};

const SPOT: &str = "{name: spot, market: spot}";
const THREE_NODES: &str = "workloads: [{name: web, replicas: 3, cpu: 3}]";

#[test]
fn what_is_paid_for_is_used_first_and_never_left_for_spot() {
    for paid in ["reservation: {count: 2}", "reservation: {count: 2, targeted: true}", "tags: {spotfall/prepaid: '2'}"]
    {
        let history = play(&format!(
            "{{settings: {{consolidation: true}}, groups: [{{name: paid, {paid}}}, {SPOT}], {THREE_NODES}}}"
        ));
        assert_eq!((history.targets(), history.evicted_pods), (vec![2, 1], 0), "{paid}");
    }
}

#[test]
fn two_groups_do_not_both_count_on_one_open_reservation() {
    let history =
        play(&format!("{{groups: [{{name: one, reservation: {{count: 2}}}}, {{name: two}}, {SPOT}], {THREE_NODES}}}"));
    assert_eq!((history.launched("one") + history.launched("two"), history.launched("spot")), (2, 1));
}

#[test]
fn a_full_targeted_reservation_is_not_asked_for_more() {
    let history = play(&format!(
        "{{groups: [{{name: paid, zones: [a, b], reservation: {{count: 2, zone: b, targeted: true}}}}, {{name: other, types: [m7i.xlarge]}}], {THREE_NODES}}}"
    ));
    assert_eq!((history.targets(), history.memory.hold_offs.len()), (vec![2, 1], 0));
    assert!(longest_wait(&history) < 50);
}

#[test]
fn once_a_reservation_has_ended_its_pods_go_to_spot() {
    let history = play(&format!(
        "{{duration: 40m, groups: [{{name: paid, reservation: {{count: 3, ends-after: 20m}}}}, {SPOT}], {THREE_NODES}}}"
    ));
    assert!(second_of(&history, "taints") >= 1200);
    assert_eq!(history.targets(), [0, 3]);
}

#[test]
fn consolidation_moves_pods_from_spot_into_a_free_reservation() {
    let history = play(
        "{settings: {consolidation: true}, groups: [{name: paid, reservation: {count: 1}}, {name: spot, market: spot, size: 1}],
          workloads: [{name: web, replicas: 1, cpu: 3}]}",
    );
    assert_eq!((history.targets(), count_of(&history, "taints")), (vec![1, 0], 1));
}

#[test]
fn a_reserved_gpu_is_kept_for_pods_that_need_one() {
    let history = play(&format!(
        "{{groups: [{{name: gpu, types: [g4dn.xlarge], reservation: {{count: 2}}}}, {SPOT}], workloads: [{{name: web, replicas: 1}}]}}"
    ));
    assert_eq!(history.targets(), [0, 1]);
}

#[test]
fn a_reservation_is_not_filled_only_for_az_rebalance_to_empty_it() {
    let history = play(&format!(
        "{{settings: {{consolidation: true}}, duration: 1h, groups: [{{name: paid, zones: [a, b], reservation: {{count: 2}}}}, {SPOT}], {THREE_NODES}}}"
    ));
    assert_eq!((history.targets(), history.evicted_pods), (vec![1, 2], 0));
}

#[test]
fn a_return_to_spot_does_not_have_az_rebalance_end_a_reserved_node() {
    let history = play(&format!(
        "{{settings: {{consolidation: true}}, duration: 1h, groups: [{{name: paid, zones: [a, b], size: 3, reservation: {{count: 2}}}}, {SPOT}], {THREE_NODES}}}"
    ));
    assert_eq!((history.targets(), history.evicted_pods), (vec![3, 0], 0));
}

/// Its zone would be the fullest once the node that is returning to spot had gone, and AZRebalance would empty it again.
#[test]
fn a_move_into_a_reservation_reckons_with_the_nodes_that_are_leaving() {
    let history = play(
        "{duration: 30m, boot-time: 15s,
          settings: {consolidation: true, consolidate-after: 30s, disruption-percent: 50, on-demand-stay: 1m, scale-down-empty-time: 30s, scale-down-interval: 30s},
          groups: [{name: spot, kind: ec2-fleet, market: spot, size: 1, zones: [b]},
                   {name: reserved, max: 4, reservation: {count: 2}, types: [m5.large], zones: [a, b, c]}],
          workloads: [{name: web, replicas: 1, max-unavailable: 1, stop-time: 5s}],
          timeline: [{at: 244s, scale: {workload: web, replicas: 9}}, {at: 281s, interrupt: {nodes: 9}}]}",
    );
    assert!(history.entries.last().unwrap().at.as_mins() < 15);
}

#[test]
fn rescued_pods_fill_one_new_node_before_the_reservation_tempts_them_to_another() {
    let history = play(
        "{duration: 15m, groups: [{name: paid, zones: [a, b], size: 1, reservation: {count: 2}}],
          workloads: [{name: web, replicas: 3, max-unavailable: 0}], timeline: [{at: 2m, schedule-maintenance: {in: 8m}}]}",
    );
    assert_eq!(history.cloud.instances.len(), 2);
}

#[test]
fn two_moves_of_one_pass_share_a_new_reserved_node() {
    let history = play(
        "{duration: 10m, settings: {consolidation: true, disruption-percent: 100}, workloads: [{name: web, cpu: 2, replicas: 2}],
          groups: [{name: old, size: 2}, {name: reserved, types: [m5.2xlarge], reservation: {count: 5}}]}",
    );
    assert_eq!((history.cloud.instances.len(), history.targets()), (3, vec![0, 1]));
}

#[test]
fn a_pod_that_only_hopes_for_a_zone_does_not_undo_the_move_that_ordered_there() {
    let history = play(
        "{duration: 10m, settings: {consolidation: true},
          groups: [{name: paid, launch-configuration: true, zones: [a, b], size: 1, tags: {spotfall/prepaid: '2'}}, {name: old, size: 1}],
          workloads: [{name: web, cpu: 3, replicas: 2}, {name: db, replicas: 1, volume-zone: a, annotations: {spotfall/on-demand: never}}]}",
    );
    assert_eq!((history.targets(), count_of(&history, "keeps")), (vec![2, 0], 0));
}
