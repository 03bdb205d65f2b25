use crate::{count_of, pending, play, second_of};

fn with_limit(setting: &str) -> spotfall_sandbox::History {
    play(&format!(
        "duration: 5m
settings: {{{setting}}}
groups: [{{name: spot, market: spot, max: 2}}, {{name: on-demand, types: [m5.xlarge, m5.2xlarge]}}]
workloads: [{{name: web, replicas: 18}}]"
    ))
}

#[test]
fn limits_count_the_largest_offering_and_name_themselves() {
    for (setting, targets) in [("max-nodes: 3", [2, 1]), ("max-vcpus: 20", [2, 2]), ("max-on-demand-vcpus: 15", [2, 2])]
    {
        let history = with_limit(setting);
        assert_eq!(history.targets(), targets, "{setting}");
        assert!(history.plan.pods[0].outcome.0.to_string().contains(setting.split(':').next().unwrap()));
    }
}

#[test]
fn the_launch_rate_spreads_a_burst_over_minutes() {
    let history = with_limit("max-launches-per-minute: 2");
    let launches: Vec<_> = history.cloud.instances.iter().map(|instance| instance.launched).collect();
    assert!(launches.windows(3).all(|three| three[2].duration_since(three[0]).as_secs() >= 60));
    assert_eq!((launches.len(), pending(&history)), (6, 0));
}

#[test]
fn a_pause_stops_everything_but_interruptions() {
    let history = play(
        "duration: 15m
settings: {paused: true}
groups: [{name: spot, market: spot, size: 1}, {name: idle, size: 1, taints: [{key: other, effect: NoSchedule}]}, {name: on-demand}, {name: large, types: [m5.2xlarge]}]
workloads: [{name: web, replicas: 3}, {name: large, replicas: 6, cpu: 6}]
timeline: [{at: 5m, interrupt: {nodes: 1}}]",
    );
    assert_eq!((second_of(&history, "launches"), count_of(&history, "launches"), history.killed.len()), (300, 1, 0));
    assert_eq!((history.targets(), pending(&history)), (vec![0, 1, 1, 0], 6));
}

#[test]
fn a_group_in_shadow_is_left_alone_while_the_others_act() {
    let history = play(
        "duration: 8m
groups: [{name: shadow, market: spot, size: 1, tags: {spotfall/mode: shadow}}, {name: active}]
workloads: [{name: web, replicas: 6}]
timeline: [{at: 2m, scale: {workload: web, replicas: 0}}]",
    );
    assert_eq!((history.launched("shadow"), history.launched("active"), history.targets()), (1, 1, vec![1, 0]));
}
