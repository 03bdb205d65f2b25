use crate::{count_of, longest_wait, pending, play, second_of};

#[test]
fn a_pod_is_ordered_for_within_seconds_wherever_in_the_minute_it_appears() {
    for second in 115..=125 {
        let history = play(&format!(
            "duration: 3m
groups: [{{name: nodes}}]
workloads: [{{name: web}}]
timeline: [{{at: {second}s, scale: {{workload: web, replicas: 1}}}}]"
        ));
        assert!(second_of(&history, "launches") - second <= 2, "the pod came at {second} s");
    }
}

#[test]
fn a_pod_that_fits_nowhere_wakes_scale_once() {
    let passes = |watch: bool| {
        play(&format!(
            "duration: 10m
watch: {watch}
groups: [{{name: nodes}}]
workloads: [{{name: giant, cpu: 64}}]
timeline: [{{at: 90s, scale: {{workload: giant, replicas: 5}}}}]"
        ))
        .passes
    };
    assert_eq!(passes(true), passes(false) + 1);
}

/// Both workloads fit on two nodes, until the scheduler spreads the small pods over both.
#[test]
fn a_stranded_pod_is_ordered_for_within_seconds_wherever_in_the_minute_its_room_is_taken() {
    for boot_time in 45..=65 {
        let history = play(&format!(
            "duration: 4m
boot-time: {boot_time}s
groups: [{{name: nodes}}]
workloads: [{{name: small, replicas: 3}}, {{name: large, replicas: 1, cpu: 3}}]"
        ));
        assert_eq!((count_of(&history, "launches"), pending(&history)), (2, 0));
        assert!(longest_wait(&history) <= 2 * boot_time + 8, "nodes boot in {boot_time} s");
    }
}

#[test]
fn pods_that_bind_beside_one_that_fits_nowhere_do_not_wake_scale() {
    let passes = |watch: bool| {
        let steps = (1..=20).map(|step| format!("{{at: {}s, scale: {{workload: web, replicas: {step}}}}}", step * 13));
        play(&format!(
            "duration: 5m
watch: {watch}
groups: [{{name: nodes, size: 1, min: 1}}]
workloads: [{{name: giant, cpu: 64, replicas: 1}}, {{name: web, cpu: 100m, memory: 10Mi}}]
timeline: [{}]",
            steps.collect::<Vec<_>>().join(", ")
        ))
        .passes
    };
    assert_eq!(passes(true), passes(false));
}

#[test]
fn pods_that_bind_as_planned_do_not_wake_scale() {
    let passes = |watch: bool| {
        play(&format!(
            "duration: 3m
watch: {watch}
groups: [{{name: nodes}}]
workloads: [{{name: web, replicas: 6}}]"
        ))
        .passes
    };
    assert_eq!(passes(true), passes(false));
}
