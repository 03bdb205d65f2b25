use crate::{play, second_of};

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
