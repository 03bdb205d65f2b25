use spotfall_sandbox::History;

use crate::{count_of, play, second_of};

const SIZES: &str = "{name: small, types: [m5.large]}, {name: medium, types: [m5.xlarge]}";

fn consolidating(groups: &str, rest: &str) -> History {
    play(&format!("{{settings: {{consolidation: true}}, groups: [{groups}], {rest}}}"))
}

#[test]
fn a_small_pod_alone_on_a_large_node_ends_on_the_cheapest_that_fits() {
    let (groups, pod) =
        (format!("{{name: large, types: [m5.4xlarge], size: 1}}, {SIZES}"), "workloads: [{name: web, replicas: 1}]");
    let history = consolidating(&groups, pod);
    assert_eq!((history.targets(), history.evicted_pods, history.loose_ends.len()), (vec![0, 1, 0], 1, 0));
    assert!(second_of(&history, "terminates node-1") > second_of(&history, "launches 1") + 45);
    assert_eq!(play(&format!("{{groups: [{groups}], {pod}}}")).targets(), [1, 0, 0]);
}

#[test]
fn a_groups_tag_turns_it_on_or_off() {
    let large = |is_on| {
        format!("{{name: large, types: [m5.4xlarge], size: 1, tags: {{spotfall/consolidation: '{is_on}'}}}}, {SIZES}")
    };
    let pod = "workloads: [{name: web, replicas: 1}]";
    assert_eq!(consolidating(&large(false), pod).targets(), [1, 0, 0]);
    assert_eq!(play(&format!("{{groups: [{}], {pod}}}", large(true))).targets(), [0, 1, 0]);
}

#[test]
fn a_node_is_left_alone_until_its_newest_pod_is_as_old_as_the_setting_or_the_tag_asks() {
    let minute_of_move = |tags: &str| {
        let history = play(&format!(
            "{{settings: {{consolidation: true, consolidate-after: 10m}}, duration: 40m, workloads: [{{name: web, cpu: 500m, replicas: 1}}],
              groups: [{{name: large, types: [m5.4xlarge], size: 1, tags: {{{tags}}}}}, {SIZES}], timeline: [{{at: 5m, scale: {{workload: web, replicas: 2}}}}]}}"
        ));
        second_of(&history, "taints") / 60
    };
    assert_eq!([minute_of_move(""), minute_of_move("spotfall/consolidate-after: 20m")], [15, 25]);
}

/// The r5.4xlarge would save more, but for four evictions. The budget lets one node leave at a time.
#[test]
fn the_best_saving_for_each_evicted_pod_goes_first() {
    let history = play(
        "{settings: {consolidation: true, disruption-budgets: '[{nodes: 1}]'},
          groups: [{name: dear, types: [r5.4xlarge], size: 1}, {name: large, types: [m5.4xlarge], zones: [b], size: 1}, {name: small, types: [m5.large], zones: [a, b], az-rebalance: false}],
          workloads: [{name: many, replicas: 4, cpu: 250m, volume-zone: a}, {name: lone, replicas: 1, volume-zone: b}]}",
    );
    assert_eq!(history.targets(), [0, 0, 2]);
    assert!(second_of(&history, "taints node-2") < second_of(&history, "taints node-1"));
}

#[test]
fn two_nodes_are_replaced_by_one_where_neither_could_go_alone() {
    let history = consolidating(
        "{name: old, types: [r5.xlarge], size: 2}, {name: new, types: [c5.2xlarge]}",
        "workloads: [{name: web, replicas: 2, cpu: 3, max-unavailable: 1}]",
    );
    assert_eq!((history.targets(), history.evicted_pods, count_of(&history, "keeps")), (vec![0, 1], 2, 0));
}

#[test]
fn a_node_over_half_full_goes_if_its_pods_fit_elsewhere() {
    let history = consolidating("{name: nodes, size: 3}", "workloads: [{name: web, replicas: 12, cpu: 550m}]");
    assert_eq!((history.targets(), history.evicted_pods), (vec![2], 4));
}

#[test]
fn a_move_that_would_not_repay_its_overlap_is_skipped() {
    let groups = "{name: old, types: [m7i.xlarge], size: 1}, {name: new, types: [m6i.xlarge]}";
    let pod = "workloads: [{name: web, replicas: 1, cpu: 3}]";
    assert_eq!(consolidating(groups, pod).targets(), [1, 0]);
    let patient =
        format!("{{settings: {{consolidation: true, consolidation-payback: 4h}}, groups: [{groups}], {pod}}}");
    assert_eq!(play(&patient).targets(), [0, 1]);
}

#[test]
fn a_spot_node_is_not_replaced_by_its_like_for_a_zones_price() {
    let history = play(
        "{settings: {consolidation: true, consolidation-payback: 24h}, groups: [{name: spot, market: spot, zones: [a, c], size: 2}],
          workloads: [{name: db, replicas: 1, cpu: 3, stateful: true, volume-zone: c}]}",
    );
    assert_eq!(history.evicted_pods, 0);
}

#[test]
fn slow_drains_of_one_move_all_get_their_turn() {
    let history = consolidating(
        "{name: old, types: [r5.xlarge], size: 4}, {name: new, types: [c5.4xlarge], max: 1}",
        "duration: 90m, workloads: [{name: db, replicas: 4, cpu: 3, stateful: true, stop-time: 9m, max-unavailable: 1,
                                     spec: {terminationGracePeriodSeconds: 600}}]",
    );
    assert_eq!((history.targets(), count_of(&history, "keeps")), (vec![0, 1], 0));
}

#[test]
fn a_replacement_that_aws_refuses_costs_no_eviction() {
    let history = consolidating(
        "{name: large, types: [m5.4xlarge], size: 1}, {name: small, types: [m5.large]}",
        "workloads: [{name: web, replicas: 1}], timeline: [{at: 0s, outage: {market: on-demand}}]",
    );
    assert_eq!((history.targets(), history.evicted_pods), (vec![1, 0], 0));
    assert!(count_of(&history, "keeps") > 0);
}

#[test]
fn a_pod_with_a_volume_is_replaced_in_its_own_zone() {
    let history = consolidating(
        "{name: large, types: [m5.4xlarge], zones: [c], size: 1}, {name: small, types: [m5.large], zones: [a, b, c]}",
        "workloads: [{name: db, replicas: 1, stateful: true, volume-zone: c}]",
    );
    assert_eq!((history.targets(), history.evicted_pods, history.cloud.instances.len()), (vec![0, 1], 1, 2));
}

#[test]
fn spot_is_not_gathered_into_one_pool() {
    let history = consolidating(
        "{name: old, market: spot, types: [r5.xlarge], zones: [a, b], size: 2}, {name: new, market: spot, types: [c5.2xlarge]}",
        "workloads: [{name: web, replicas: 2, cpu: 3}]",
    );
    assert_eq!(history.targets(), [2, 0]);
}

#[test]
fn a_running_job_is_moved_only_if_it_or_a_setting_allows_it() {
    let end = |setting: bool, annotations: &str| {
        let history = play(&format!(
            "{{settings: {{consolidation: true, evict-jobs: {setting}}}, duration: 40m,
              groups: [{{name: large, types: [m5.4xlarge], size: 1}}, {{name: spot, market: spot}}, {SIZES}],
              workloads: [{{name: report, replicas: 1, runs-for: 20m, annotations: {{{annotations}}}}}]}}"
        ));
        (history.evicted_pods, history.targets().iter().sum::<u32>())
    };
    assert_eq!(end(false, ""), (0, 0));
    assert_eq!(end(true, "").0, 1);
    assert_eq!(end(false, "cluster-autoscaler.kubernetes.io/safe-to-evict: 'true'").0, 1);
}

#[test]
fn a_window_holds_back_every_move_but_an_interruption() {
    // The sandbox starts at midnight, which is 09:00 in Tokyo on a Thursday.
    let history = play(
        "{settings: {consolidation: true, disruption-budgets: '[{nodes: 0, schedule: 0 9 * * mon-fri, duration: 20m, time-zone: Asia/Tokyo}]'},
          groups: [{name: spot, market: spot, size: 4}], workloads: [{name: web, replicas: 4, cpu: 200m}],
          timeline: [{at: 5m, interrupt: {nodes: 1}}]}",
    );
    assert_eq!(second_of(&history, "cordons node-1"), 300);
    assert!((1200..1400).contains(&second_of(&history, "taints")));
    assert_eq!((history.targets(), history.killed.len()), (vec![1], 0));
}

#[test]
fn a_budget_counts_only_its_own_causes() {
    let history = play(
        "{settings: {disruption-budgets: '[{nodes: 2, causes: [empty]}, {nodes: 0, causes: [consolidation]}]'}, groups: [{name: nodes, size: 6}]}",
    );
    let first = history.time_of("taints");
    assert_eq!(
        history
            .entries
            .iter()
            .filter(|it| it.text.contains("taints") && Some(it.at.as_secs()) == first.map(|it| it.as_secs()))
            .count(),
        2
    );
    assert_eq!(history.targets(), [0]);
}

#[test]
fn a_large_pod_gets_the_new_node_before_a_small_one_that_is_spread() {
    let spread = |app, key| {
        format!(
            "{{topologySpreadConstraints: [{{maxSkew: 1, topologyKey: {key}, whenUnsatisfiable: DoNotSchedule, labelSelector: {{matchLabels: {{app: {app}}}}}}}]}}"
        )
    };
    let history = consolidating(
        "{name: large, types: [m5.2xlarge], size: 2}, {name: small, types: [m5a.xlarge]}",
        &format!(
            "workloads: [{{name: web, replicas: 4, spec: {}}}, {{name: db, replicas: 2, cpu: 3, spec: {}}}]",
            spread("web", "topology.kubernetes.io/zone"),
            spread("db", "kubernetes.io/hostname")
        ),
    );
    assert_eq!((history.targets(), count_of(&history, "keeps")), (vec![1, 1], 0));
}

#[test]
fn a_node_that_has_long_been_quiet_is_replaced_for_a_smaller_saving() {
    let history = consolidating(
        "{name: old, size: 1}, {name: new, types: [m5a.xlarge]}",
        "duration: 2h, workloads: [{name: web, replicas: 1, cpu: 3}]",
    );
    // Two cents an hour take 40 minutes to repay the overlap and the eviction.
    assert!((40 * 60..45 * 60).contains(&second_of(&history, "taints")));
    assert_eq!(history.targets(), [0, 1]);
}

#[test]
fn a_cheaper_zone_is_not_moved_to_only_for_az_rebalance_to_move_back() {
    let history = play(
        "{settings: {consolidation: true, consolidation-payback: 4h}, groups: [{name: spot, market: spot, zones: [a, b, c], size: 6}],
          workloads: [{name: web, replicas: 18}]}",
    );
    assert_eq!(history.evicted_pods, 0);
}

/// The scheduler would prefer the two that someone has added, and the pods would be moved again from there.
#[test]
fn no_pod_is_moved_to_an_empty_node_that_is_about_to_go() {
    let history = play(
        "{duration: 30m, settings: {consolidation: true, scale-down-interval: 0s, scale-down-empty-time: 5m}, groups: [{name: nodes, size: 2}],
          workloads: [{name: web, cpu: 200m, replicas: 2}], timeline: [{at: 2m, set-target: {group: nodes, to: 4}}]}",
    );
    assert_eq!((history.evicted_pods, history.targets()), (1, vec![1]));
    assert!(history.cloud.instances[2..].iter().all(|it| !it.is_live()));
}

#[test]
fn fragmented_nodes_are_replaced_by_two_at_once_and_end_at_the_optimum() {
    let history = consolidating(
        "{name: old, size: 6}, {name: small, types: [c5.large]}, {name: large, types: [c5.2xlarge], zones: [a, b, c]}",
        "workloads: [{name: api, replicas: 6, cpu: 1500m}, {name: web, replicas: 6, cpu: 900m}]",
    );
    assert_eq!((history.targets(), history.evicted_pods, history.launched("large")), (vec![0, 0, 2], 12, 2));
}

#[test]
fn two_new_spot_nodes_leave_no_pool_with_over_half() {
    let targets = |zones: &str| {
        let new = format!("{{name: large, market: spot, types: [c5.2xlarge], zones: {zones}}}");
        let pods = "workloads: [{name: api, replicas: 6, cpu: 2400m}]";
        consolidating(&format!("{{name: old, market: spot, zones: [a, b, c], size: 6}}, {new}"), pods).targets()
    };
    assert_eq!(["[a, b]", "[a]"].map(targets), [[0, 2], [3, 1]]);
}

#[test]
fn a_move_that_saves_only_the_other_nodes_free_room_waits_until_no_pods_come() {
    let history = consolidating(
        "{name: old, size: 2}, {name: small, types: [m5.large]}",
        "duration: 45m, workloads: [{name: pinned, replicas: 1, cpu: 2, annotations: {karpenter.sh/do-not-disrupt: 'true'}},
                                    {name: a, cpu: 1750m, memory: 4Gi}, {name: b, cpu: 1750m, memory: 4Gi}],
         timeline: [{at: 5s, scale: {workload: a, replicas: 1}}, {at: 10s, scale: {workload: b, replicas: 1}}]",
    );
    assert_eq!((history.targets(), history.evicted_pods, second_of(&history, "launches") / 600), (vec![1, 1], 2, 3));
}

#[test]
fn room_to_spare_a_burst_a_second_boot_is_bought_only_where_consolidation_takes_it_back() {
    let bills = |consolidation: bool| {
        let history = play(&format!(
            "{{settings: {{consolidation: {consolidation}}}, duration: 1h,
              groups: [{{name: c, types: [c5.2xlarge]}}, {{name: s, types: [m5.xlarge]}}, {{name: l, types: [m5.4xlarge]}}, {{name: r, types: [r5.2xlarge]}}],
              workloads: [{{name: a, replicas: 24, cpu: 1500m}}, {{name: b, replicas: 16, cpu: 500m, memory: 9Gi}}, {{name: c, replicas: 40, cpu: 250m}},
                          {{name: d, replicas: 6, cpu: 3, memory: 4Gi}}, {{name: e, replicas: 8, cpu: 2, memory: 14Gi}}]}}"
        ));
        let mut bills = history.samples.iter().filter(|it| it.at.as_secs() >= 10).map(|it| it.dollars_an_hour);
        (bills.next().unwrap(), bills.next_back().unwrap())
    };
    let ((lean, kept), (roomy, consolidated)) = (bills(false), bills(true));
    assert!(lean < roomy && consolidated < roomy && consolidated <= kept, "{lean} {kept} {roomy} {consolidated}");
}
