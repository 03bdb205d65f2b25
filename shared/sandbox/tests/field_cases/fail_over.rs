use crate::{count_of, finish, longest_wait, pending, play, scenario, second_of};

#[test]
fn f1_f2_giving_up_on_a_launch_that_then_lands_costs_no_node() {
    let history = play(
        "duration: 6m
groups: [{name: spot, market: spot, size: 10, launch-configuration: true}, {name: on-demand}]
workloads: [{name: web, replicas: 30}]
timeline: [{at: 1m, outage: {late: 1}}, {at: 70s, scale: {workload: web, replicas: 42}}]",
    );
    assert_eq!(
        (history.launched("spot"), history.targets()[0], history.killed.len(), pending(&history)),
        (11, 11, 0, 0)
    );
    assert_eq!(history.loose_ends, [""; 0]);
}

#[test]
fn f5_the_deadline_belongs_to_the_pods_however_many_spot_groups_are_untried() {
    let history = play(
        "duration: 5m
groups:
  - {name: spot-1, market: spot, launch-configuration: true, tags: {spotfall/priority: '53'}}
  - {name: spot-2, market: spot, launch-configuration: true, tags: {spotfall/priority: '52'}}
  - {name: spot-3, market: spot, launch-configuration: true, tags: {spotfall/priority: '51'}}
  - {name: on-demand, tags: {spotfall/priority: '40'}}
workloads: [{name: web, replicas: 6}]
timeline: [{at: 0s, outage: {launches: stay-open}}]",
    );
    assert_eq!((second_of(&history, "2 on-demand nodes"), count_of(&history, "raises")), (60, 1));
    assert_eq!(history.targets(), [0, 0, 0, 2]);
}

#[test]
fn f6_a_quota_holds_off_every_group_that_shares_it_and_a_stock_out_one_pool() {
    let with = |outage: &str| {
        play(&format!(
            "duration: 2m
groups:
  - {{name: first, market: spot, tags: {{spotfall/priority: '1'}}}}
  - {{name: second, market: spot, types: [c5.2xlarge], zones: [b]}}
  - {{name: on-demand}}
workloads: [{{name: jobs, replicas: 6}}]
timeline: [{{at: 0s, outage: {outage}}}]"
        ))
    };
    let quota = with("{launches: hit-quota}");
    assert_eq!((quota.targets(), count_of(&quota, "asks")), (vec![0, 0, 2], 1));
    assert_eq!(with("{zone: a}").targets(), [0, 1, 0]);
}

#[test]
fn f7_patience_is_none_a_duration_or_endless() {
    let with = |annotation: &str, launches: &str| {
        play(&format!(
            "duration: 12m
groups: [{{name: spot, market: spot, launch-configuration: true}}, {{name: on-demand}}]
workloads: [{{name: batch, replicas: 3, annotations: {{{annotation}}}}}]
timeline: [{{at: 0s, outage: {{launches: {launches}}}}}]"
        ))
    };
    assert_eq!(second_of(&with("spotfall/spot-patience: 0s", "stay-open"), "on-demand node"), 0);
    assert_eq!(second_of(&with("spotfall/spot-patience: 5m", "fail"), "on-demand node"), 300);
    let endless = with("spotfall/on-demand: never", "fail");
    assert_eq!((endless.launched("on-demand"), count_of(&endless, "raises spot"), pending(&endless)), (0, 3, 3));
}

#[test]
fn f11_a_stock_out_does_not_make_the_target_climb_and_too_much_is_clamped() {
    let history = play(
        "duration: 20m
groups: [{name: spot, market: spot, size: 10, max: 14, launch-configuration: true}]
workloads: [{name: web, replicas: 30}]
timeline: [{at: 30s, outage: {launches: stay-open}}, {at: 40s, scale: {workload: web, replicas: 60}}]",
    );
    assert_eq!((count_of(&history, "raises spot from 10 to 14"), count_of(&history, "raises")), (3, 3));
}

#[test]
fn f16_repeated_and_reordered_events_end_in_the_same_state() {
    for seed in 0..10 {
        let mut scenario = scenario(
            "duration: 6m
groups: [{name: spot, market: spot, launch-configuration: true}, {name: on-demand, launch-configuration: true}]
workloads: [{name: web, replicas: 12}]
timeline: [{at: 0s, outage: {spare: 1}}]",
        );
        scenario.seed = seed;
        (scenario.faults.until, scenario.faults.repeated_event, scenario.faults.late_event) =
            (scenario.duration, 1.0, 0.5);
        let history = finish(&scenario);
        assert_eq!((history.targets(), history.cloud.instances.len()), (vec![1, 3], 4));
    }
}

#[test]
fn f34_ticks_alone_take_a_cluster_from_no_nodes_through_a_fail_over() {
    let mut scenario = scenario(
        "duration: 5m
watch: false
groups: [{name: fleet, kind: ec2-fleet, market: spot}, {name: on-demand}]
settings: {spot-patience: 1h}
workloads: [{name: coredns, replicas: 2}]
timeline: [{at: 0s, outage: {}}]",
    );
    scenario.faults.loses_aws_events = true;
    let history = finish(&scenario);
    assert_eq!((history.targets(), pending(&history)), (vec![0, 1], 0));
}

#[test]
fn a_mixed_group_fills_its_on_demand_base_before_its_spot() {
    let history = play(
        "{\"duration\": \"3m\", \"groups\": [{\"name\": \"mixed\", \"market\": \"spot\", \"on-demand-base\": 1}], \"workloads\": [{\"name\": \"web\", \"replicas\": 9}]}",
    );
    let last = history.samples.last().unwrap();
    assert_eq!((last.on_demand_nodes, last.spot_nodes, last.pending_pods), (1, 2, 0));
}

#[test]
fn f19_widely_different_sizes_are_ordered_in_rounds() {
    for (picks, nodes) in [("smallest", 14), ("largest", 1)] {
        let history = play(&format!(
            "duration: 3m
groups: [{{name: mixed, types: [c5.large, c5.4xlarge], picks: {picks}}}]
workloads: [{{name: web, replicas: 14}}]"
        ));
        assert_eq!((history.launched("mixed"), pending(&history)), (nodes, 0));
        assert!(longest_wait(&history) < 60, "a round must not wait for the last one's nodes to boot");
    }
}

#[test]
fn f23_a_zone_that_cannot_be_chosen_gets_a_bounded_attempt() {
    let with = |outages: &str| {
        play(&format!(
            "duration: 20m
groups: [{{name: wide, zones: [a, b, c], launch-configuration: true, az-rebalance: false}}]
workloads: [{{name: db, replicas: 1, volume-zone: c}}]
timeline: [{outages}]"
        ))
    };
    let lucky = with("");
    assert_eq!((lucky.launched("wide"), pending(&lucky), lucky.targets()), (3, 0, vec![1]));
    let unlucky = with("{at: 0s, outage: {market: on-demand, zone: c}}");
    assert_eq!((unlucky.launched("wide"), pending(&unlucky), unlucky.targets()), (3, 1, vec![0]));
    assert!(unlucky.plan.pods[0].outcome.0.to_string().contains("3 launches missed the zone"));
}

#[test]
fn f25_buying_stops_after_two_purchases_go_unused() {
    // The tag promises a label that the nodes do not get.
    let history = play(
        "duration: 40m
groups: [{name: nodes, tags: {k8s.io/cluster-autoscaler/node-template/label/disk: ssd}}]
workloads: [{name: prometheus, replicas: 1, spec: {nodeSelector: {disk: ssd}}}]",
    );
    assert_eq!((history.launched("nodes"), history.targets()), (2, vec![0]));
    let reason = history.plan.pods[0].outcome.0.to_string();
    assert!(
        reason.contains("expects the pod to fit on a new node of nodes. The scheduler says: no node is available"),
        "{reason}"
    );
}

#[test]
fn f26_one_gpu_pod_buys_one_gpu_node() {
    let history = play(
        "duration: 5m
groups: [{name: gpu-a, types: [g4dn.xlarge]}, {name: gpu-b, types: [g4dn.xlarge], zones: [b]}]
workloads: [{name: train, replicas: 1, spec: {containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]}}]",
    );
    assert_eq!((history.cloud.instances.len(), pending(&history)), (1, 0));
}

#[test]
fn shadow_mode_leaves_no_order_or_hold_off_behind() {
    let history = play(
        "duration: 5m
shadow: true
groups: [{name: spot, market: spot, size: 1}, {name: on-demand}]
workloads: [{name: web, replicas: 6}]
timeline: [{at: 10s, outage: {}}, {at: 20s, set-target: {group: spot, to: 2}}]",
    );
    assert_eq!((history.targets(), history.memory.hold_offs.len(), history.memory.workloads.len()), (vec![2, 0], 0, 0));
    assert!(history.memory.groups.values().all(|group| group.orders.is_empty()));
}

#[test]
fn a_launch_into_a_group_that_is_above_its_target_leaves_nothing_to_shed() {
    let history = play(
        "duration: 5m
groups: [{name: nodes, size: 2}]
workloads: [{name: web, replicas: 6}]
timeline: [{at: 70s, set-target: {group: nodes, to: 1}}, {at: 75s, scale: {workload: web, replicas: 9}}]",
    );
    assert_eq!((history.targets(), history.launched("nodes"), history.killed.len()), (vec![3], 3, 0));
}
