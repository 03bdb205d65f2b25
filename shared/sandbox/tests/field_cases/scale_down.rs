use crate::{count_of, finish, longest_wait, pending, play, scenario, second_of};

fn why_nodes_stay(history: &spotfall_sandbox::History) -> Vec<String> {
    history.plan.nodes.iter().map(|node| node.fate.0.to_string()).collect()
}

#[test]
fn f3_instances_that_never_join_are_ended_once_and_the_old_nodes_stay() {
    let history = play(
        "duration: 22m
groups: [{name: broken, size: 10, tags: {spotfall/priority: '1'}}, {name: other}]
workloads: [{name: web, replicas: 30}]
timeline: [{at: 30s, outage: {market: on-demand, group: broken, launches: never-join}}, {at: 1m, scale: {workload: web, replicas: 36}}]",
    );
    assert_eq!(
        (history.launched("broken"), count_of(&history, "terminates"), history.targets(), pending(&history)),
        (12, 2, vec![10, 2], 0)
    );
    assert!(history.memory.hold_offs[0].cause.contains("did not join the cluster"));
}

#[test]
fn f4_scale_down_does_not_unbalance_a_group_that_rebalances_and_has_no_hook() {
    let history = play(
        "duration: 6m
settings: {terminate-hook: false}
groups: [{name: wide, zones: [a, b], size: 6}]
workloads: [{name: jobs, replicas: 9, volume-zone: a}]",
    );
    assert_eq!(history.targets(), [5]);
    assert_eq!(why_nodes_stay(&history).iter().filter(|reason| reason.contains("suspend-processes")).count(), 2);
}

#[test]
fn f8_pods_return_to_spot_and_a_failed_probe_evicts_nothing() {
    let history = play(
        "duration: 40m
groups: [{name: spot, market: spot, launch-configuration: true}, {name: on-demand, size: 5}]
workloads: [{name: web, replicas: 15, max-unavailable: 1}]
timeline: [{at: 0s, outage: {launches: stay-open}}, {at: 13m, recover: {}}]",
    );
    assert!(second_of(&history, "after all") < 13 * 60);
    assert_eq!(
        history
            .samples
            .iter()
            .filter(|sample| sample.at.as_mins() < 13 && sample.at.as_secs() > 2)
            .map(|it| it.pending_pods)
            .max(),
        None
    );
    assert_eq!((history.targets(), history.launched("spot"), history.loose_ends.len()), (vec![5, 0], 5, 0));
}

#[test]
fn f9_spot_that_comes_and_goes_does_not_make_pods_flap() {
    let cycle = |start| {
        format!(
            "{{at: {start}m, outage: {{}}}}, {{at: {start}m, interrupt: {{nodes: 9}}}}, {{at: {}m, recover: {{}}}}",
            start + 3
        )
    };
    let history = play(&format!(
        "duration: 32m
groups: [{{name: spot, market: spot, size: 1}}, {{name: on-demand}}]
workloads: [{{name: web, replicas: 3}}]
timeline: [{}]",
        [1, 6, 11, 16, 21, 26].map(cycle).join(", ")
    ));
    assert!(second_of(&history, "for less") >= 11 * 60);
    assert!(history.launched("spot") <= 2, "{} returns in half an hour", history.launched("spot") - 1);
    assert_eq!(history.killed.len(), 0);
}

#[test]
fn f10_the_way_back_buys_spot_in_the_volumes_zone_first() {
    let history = play(
        "duration: 16m
groups: [{name: spot, market: spot, zones: [a, b], size: 1, min: 1}, {name: on-demand, zones: [b], size: 1}]
workloads: [{name: db, replicas: 1, cpu: 3, stateful: true, volume-zone: b, stop-time: 10s}]",
    );
    assert_eq!((history.cloud.instances[2].zone.as_str(), history.targets()), ("us-east-1b", vec![1, 0]));
    assert!(longest_wait(&history) <= 2);
}

#[test]
fn the_way_back_can_be_turned_off_and_leaves_what_a_group_requires() {
    for (settings, group, annotations) in [
        ("return-to-spot: false", "", ""),
        ("", "tags: {spotfall/return-to-spot: 'false'}", ""),
        ("", "", "spotfall/return-to-spot: 'false'"),
        ("", "min: 1", ""),
        ("", "market: spot, on-demand-base: 1", ""),
        ("", "tags: {spotfall/priority: '1'}", ""),
    ] {
        let history = play(&format!(
            "duration: 16m
settings: {{{settings}}}
groups: [{{name: spot, market: spot}}, {{name: stays, size: 1, {group}}}]
workloads: [{{name: web, replicas: 3, annotations: {{{annotations}}}}}]"
        ));
        assert_eq!(history.cloud.instances.len(), 1, "{settings}{group}{annotations}");
    }
}

#[test]
fn the_dearest_underused_node_goes_first_after_ten_minutes() {
    let history = play(
        "duration: 15m
settings: {return-to-spot: false}
groups: [{name: spot, market: spot, size: 1}, {name: on-demand, size: 1}]
workloads: [{name: web, replicas: 2}]",
    );
    assert_eq!((history.targets(), second_of(&history, "taints")), (vec![1, 0], 600));
}

#[test]
fn f28_a_pod_that_lands_while_bindings_settle_undoes_the_removal() {
    let history = play(
        "duration: 5m
groups: [{name: nodes, size: 1}]
workloads: [{name: precious, annotations: {karpenter.sh/do-not-disrupt: 'true'}, spec: {tolerations: [{operator: Exists}]}}]
timeline: [{at: 3m2s, scale: {workload: precious, replicas: 1}}]
settings: {scale-down-empty-time: 179s, scale-down-interval: 1s}",
    );
    assert_eq!(
        (count_of(&history, "keeps node-1 after all"), history.cloud.instances.len(), history.targets()),
        (1, 1, vec![1])
    );
}

#[test]
fn f29_a_node_that_a_budget_blocks_is_passed_over_for_the_next() {
    let history = play(
        "duration: 26m
groups: [{name: nodes, size: 3}]
workloads: [{name: guarded, replicas: 1, cpu: 100m, max-unavailable: 0}, {name: web, replicas: 5, cpu: 300m}]",
    );
    assert_eq!((history.targets(), count_of(&history, "after all")), (vec![1], 0));
    let guarded = history.cluster.pods.iter().find(|pod| pod.name.starts_with("guarded")).unwrap();
    assert_eq!(history.cloud.now.duration_since(guarded.created).as_mins(), 26);
}

#[test]
fn f30_an_evicted_pod_is_not_counted_beside_its_replacement() {
    for stateful in [false, true] {
        let history = play(&format!(
            "duration: 6m
groups: [{{name: spot, market: spot, size: 1}}, {{name: on-demand}}]
workloads: [{{name: web, replicas: 2, cpu: 1800m, max-unavailable: 1, stop-time: 10s, stateful: {stateful}}}]
timeline: [{{at: 70s, interrupt: {{nodes: 1}}}}]"
        ));
        assert_eq!((history.cloud.instances.len(), history.killed.len(), history.targets()), (2, 0, vec![0, 1]));
    }
}

#[test]
fn an_unready_node_is_removed_unless_much_of_the_cluster_is_unready() {
    let with = |broken: u32| {
        play(&format!(
            "duration: 30m
groups: [{{name: nodes, size: 6, max: 6}}]
workloads: [{{name: web, replicas: 15}}]
timeline: [{{at: 1m, break-nodes: {{nodes: {broken}}}}}]"
        ))
    };
    let (one, most) = (with(1), with(4));
    assert_eq!((count_of(&one, "terminates"), second_of(&one, "terminates") / 60, one.targets()), (1, 21, vec![5]));
    assert_eq!(
        (count_of(&most, "taints"), why_nodes_stay(&most)[0].as_str()),
        (0, "stays: 4 of 6 nodes are unready, so nothing is removed voluntarily")
    );
}

/// The target that such a decrement leaves is also what it was before the members were covered.
#[test]
fn a_decrement_of_one_unit_does_not_have_a_weighted_group_replace_its_empty_node_for_ever() {
    let mut scenario = scenario(
        "duration: 30m
groups: [{name: nodes, size: 3, types: [m5.xlarge, m5.2xlarge], weights: {m5.xlarge: 2, m5.2xlarge: 4}}]
workloads: [{name: web, replicas: 1}]",
    );
    scenario.faults.decrement_is_one = true;
    let history = finish(&scenario);
    assert_eq!((history.cloud.instances.len(), history.targets()), (2, vec![2]));
}
