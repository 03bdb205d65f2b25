//! Seeded histories of crashes, races and outages, judged by the referee.
//!
//! `SPOTFALL_HISTORIES` sets how many are played, and `SPOTFALL_SEED` plays one and prints its timeline.

use std::num::NonZero;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use spotfall_model::SignedDuration;
use spotfall_sandbox::{Faults, Safeguard, Scenario};

const QUICK_HISTORIES: u64 = 400;
/// Faults and changes happen in the first part of a history. The rest is for settling.
const STORMY_SECONDS: i64 = 360;

struct Generator(fastrand::Rng);

impl Generator {
    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.0.usize(..options.len())].clone()
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.0.u32(..100) < percent
    }

    fn group(&mut self, index: usize) -> Value {
        let kind = self.pick(&["auto-scaling", "auto-scaling", "auto-scaling", "ec2-fleet", "spot-fleet"]);
        let (is_group, market) = (
            kind == "auto-scaling",
            if index == 0 || kind == "spot-fleet" { "spot" } else { self.pick(&["spot", "on-demand", "on-demand"]) },
        );
        let mut group = json!({
            "name": format!("group-{index}"),
            "kind": kind,
            "market": market,
            "zones": self.pick(&[&["a"][..], &["b"], &["a", "b"]]),
            "picks": self.pick(&["smallest", "largest", "any"]),
            "az-rebalance": self.chance(50),
            "hooks": Vec::from_iter((is_group && self.chance(25)).then_some("spotfall")),
        });
        let mut unit = 1;
        match self.0.u32(..8) {
            0 => group["types"] = json!(["m5.xlarge", "m5.2xlarge"]),
            1 => {
                (group["types"], group["weights"], unit) =
                    (json!(["m5.xlarge", "m5.2xlarge"]), json!({ "m5.xlarge": 2, "m5.2xlarge": 4 }), 2)
            }
            2 if market == "spot" => group["on-demand-base"] = json!(1),
            3 | 4 if is_group => group["launch-configuration"] = json!(true),
            _ => {}
        }
        let min = self.pick(&[0, 0, 0, 1]);
        (group["min"], group["size"], group["max"]) =
            (json!(min * unit), json!(self.0.u32(min..3) * unit), json!(self.pick(&[4, 20]) * unit));
        group
    }

    fn workload(&mut self, index: usize) -> Value {
        let name = format!("app-{index}");
        let apart =
            json!({ "topologyKey": "kubernetes.io/hostname", "labelSelector": { "matchLabels": { "app": name } } });
        let anti_affinity =
            json!({ "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [apart] } } });
        let annotations = [
            json!({}),
            json!({}),
            json!({}),
            json!({ "karpenter.sh/do-not-disrupt": "true" }),
            json!({ "spotfall/on-demand": "never" }),
        ];
        json!({
            "name": name,
            "replicas": self.0.u32(..5),
            "cpu": self.pick(&["500m", "1", "1", "3"]),
            "stateful": self.chance(25),
            "max-unavailable": self.pick(&[None, Some(0), Some(1), Some(1)]),
            "stop-time": self.pick(&["0s", "5s", "25s"]),
            "annotations": self.pick(&annotations),
            "spec": if self.chance(15) { anti_affinity } else { json!({}) },
        })
    }

    fn step(&mut self, groups: &[Value], workloads: usize) -> Value {
        let (at, group) = (format!("{}s", self.0.i64(5..STORMY_SECONDS)), self.pick(groups));
        let (name, change) = match self.0.u32(..20) {
            0..=6 => (
                "scale",
                json!({ "workload": format!("app-{}", self.0.usize(..workloads)), "replicas": self.pick(&[0, 1, 4, 9]) }),
            ),
            7..=11 => {
                let launches = self.pick(&["fail", "fail", "stay-open", "stay-open", "hit-quota", "never-join"]);
                let (market, zone) =
                    (self.pick(&["spot", "spot", "spot", "on-demand"]), self.pick(&[None, None, Some("a")]));
                (
                    "outage",
                    json!({ "launches": launches, "market": market, "zone": zone, "spare": self.0.u32(..2), "late": self.0.u32(..3) }),
                )
            }
            12 => ("recover", json!({})),
            13..=15 => ("interrupt", json!({ "nodes": self.pick(&[1, 2, 9]) })),
            16 => ("recommend-rebalance", json!({ "nodes": 2 })),
            17 => {
                ("set-target", json!({ "group": group["name"], "to": self.0.u64(group["min"].as_u64().unwrap()..=4) }))
            }
            18 => ("wipe-table", json!({})),
            _ => self.pick(&[("break-nodes", json!({ "nodes": 1 })), ("schedule-maintenance", json!({ "in": "4m" }))]),
        };
        json!({ "at": at, name: change })
    }

    fn faults(&mut self) -> Faults {
        let mut rate = |most: f64| if self.chance(50) { most * self.0.f64() } else { 0.0 };
        let mut faults = Faults {
            until: SignedDuration::from_secs(STORMY_SECONDS),
            crash: rate(0.02),
            timeout: rate(0.04),
            throttle: rate(0.1),
            pause: rate(0.01),
            stale_read: rate(0.8),
            partial_read: rate(0.1),
            lost_event: rate(0.5),
            repeated_event: rate(1.0),
            late_event: rate(0.5),
            stuck_fleet: rate(0.3),
            ..Faults::default()
        };
        for downtime in &mut faults.downtime {
            let start = self.0.i64(0..STORMY_SECONDS - 90);
            *downtime =
                SignedDuration::from_secs(start)..SignedDuration::from_secs(start + self.pick(&[0, 0, 0, 20, 90]));
        }
        faults.decrement_is_one = self.chance(20);
        if self.chance(10) {
            // Should a launch leave a surplus, only a Spotfall that is running can adopt it in time.
            let Faults { until, stale_read, lost_event, repeated_event, late_event, .. } = faults;
            return Faults {
                launch_leaves_target: true,
                until,
                stale_read,
                lost_event,
                repeated_event,
                late_event,
                ..Faults::default()
            };
        }
        faults
    }
}

/// Waits are shortened so that a history holds many removals and returns.
fn history(seed: u64) -> Scenario {
    let mut generator = Generator(fastrand::Rng::with_seed(seed));
    let groups: Vec<_> = (0..generator.0.usize(1..=3)).map(|index| generator.group(index)).collect();
    let workloads: Vec<_> = (0..generator.0.usize(1..=3)).map(|index| generator.workload(index)).collect();
    let mut timeline: Vec<_> =
        (0..generator.0.usize(3..10)).map(|_| generator.step(&groups, workloads.len())).collect();
    timeline.push(json!({ "at": format!("{STORMY_SECONDS}s"), "recover": {} }));
    let settings = json!({
        "scale-down-interval": "30s", "scale-down-empty-time": "30s", "scale-down-unneeded-time": "50s", "scale-down-unready-time": "2m",
        "on-demand-stay": "1m", "hold-off": "45s", "max-hold-off": "90s", "boot-timeout": "2m", "drain-timeout": "2m", "detach-timeout": "30s",
        "rebalance-interval": "30s", "unknown-taint-grace": "30s", "disruption-percent": 50, "max-nodes": generator.pick(&["none", "none", "8"]),
    });
    let scenario = json!({
        "seed": seed, "duration": "27m30s", "boot-time": generator.pick(&["15s", "50s"]), "watch": generator.chance(50),
        "settings": settings, "groups": groups, "workloads": workloads, "timeline": timeline,
    });
    Scenario { faults: generator.faults(), ..Scenario::read(scenario.to_string().as_bytes()).unwrap() }
}

fn objections(scenario: &Scenario) -> Vec<String> {
    let history = spotfall_sandbox::run(scenario, |_| {}).unwrap();
    [history.violations, history.loose_ends].concat()
}

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

#[test]
fn fault_histories_break_no_promise() {
    if let Some(scenario) = variable("SPOTFALL_SEED").map(history) {
        println!("{:?}\n{:?}\n{:?}", scenario.groups, scenario.workloads, scenario.faults);
        let history = spotfall_sandbox::run(&scenario, |_| {}).unwrap();
        history.entries.iter().for_each(|entry| println!("{:#} {}", entry.at, entry.text));
        println!("{}", json!(history.plan));
        return assert_eq!(objections(&scenario), [""; 0]);
    }
    let (count, threads) = (
        variable("SPOTFALL_HISTORIES").unwrap_or(QUICK_HISTORIES),
        std::thread::available_parallelism().map_or(1, NonZero::get),
    );
    let (failures, unavoidable) = (Mutex::new(Vec::new()), AtomicUsize::new(0));
    let play = |seed: u64| {
        let history = spotfall_sandbox::run(&history(seed), |_| {}).unwrap();
        unavoidable.fetch_add(usize::from(history.unavoidable_deaths > 0), Ordering::Relaxed);
        failures.lock().unwrap().extend(
            history.violations.iter().chain(&history.loose_ends).next().map(|first| format!("seed {seed}: {first}")),
        );
    };
    std::thread::scope(|scope| {
        (0..threads).for_each(|thread| _ = scope.spawn(move || (thread as u64..count).step_by(threads).for_each(play)))
    });
    let failures = failures.into_inner().unwrap();
    println!("{count} histories; in {unavoidable:?}, a late launch was shed while Spotfall could not act");
    assert!(failures.is_empty(), "{} of {count} histories failed:\n{}", failures.len(), failures.join("\n"));
}

/// Each of these seeds once showed the fault that it is named for.
macro_rules! regressions {
    ($($name:ident: $($seed:literal)*;)*) => {$(
        #[test]
        fn $name() {
            $(assert_eq!(objections(&history($seed)), [""; 0], "seed {}", $seed);)*
        }
    )*};
}

regressions! {
    a_failed_table_call_does_not_end_the_follower: 20 1544;
    a_stale_read_does_not_hide_a_new_member: 841 436 966 1248;
    a_fleets_surplus_is_adopted: 254 1779 1796 1847;
    an_old_launch_is_not_replayed_for_demand_that_has_gone: 129 262;
    a_group_that_cannot_be_read_does_not_get_its_order_bought_again: 1760 1327 820;
    one_pod_is_not_ordered_two_instances_of_a_weighted_group: 1410 1919;
    a_weighted_decrement_leaves_no_surplus_to_shed: 2682;
    a_stray_is_ended_after_the_last_node_has_gone: 1856;
    a_warned_node_is_not_ended_under_a_binding_in_flight: 5046;
    a_member_that_cannot_be_protected_yet_is_not_shed: 4010;
    a_launch_does_not_add_to_someone_elses_surplus: 4745 5356 8270 10731 12343;
    a_member_that_has_just_gone_does_not_hold_up_an_adoption: 16324;
    a_target_set_by_hand_under_two_drains_sheds_nothing: 16412;
    ending_a_heavy_node_does_not_set_off_az_rebalance: 4883;
    a_slow_read_does_not_outlast_the_memory_of_a_launch: 15361;
    a_fleet_that_is_read_stale_is_not_ordered_from_twice: 5137;
    warned_newcomers_of_a_weighted_group_are_replaced_once: 18081;
    a_stray_is_ended_after_the_table_and_the_last_node_have_gone: 7207 14820;
    a_stray_of_a_cluster_never_seen_with_a_node_is_reported: 8315;
    a_member_whose_termination_was_never_sent_still_counts_toward_the_limit: 8494;
    a_fleet_is_not_raised_over_a_member_that_has_been_reclaimed: 9454;
    a_pass_that_has_outlasted_its_lease_does_not_undo_a_persons_change: 13676;
    a_group_that_cannot_be_read_is_not_unbalanced: 14632 17055;
    a_target_that_has_just_covered_its_members_sheds_none: 15004 15218;
    a_call_that_the_follower_can_do_without_does_not_hold_up_an_adoption: 3474;
    a_pass_that_acts_and_then_fails_does_not_count_toward_giving_up: 4184;
    a_launch_is_adopted_after_the_table_has_gone: 10609;
    a_drained_node_does_not_wait_long_for_its_zone: 11446;
    a_decrement_that_lands_on_a_persons_change_sheds_nothing: 18785;
}

#[test]
fn a_seed_replays_its_history_exactly() {
    let [first, second] = [(); 2].map(|()| spotfall_sandbox::run(&history(7), |_| {}).unwrap());
    assert!(first.entries.len() > 10);
    assert_eq!((first.entries, first.memory), (second.entries, second.memory));
}

#[test]
fn the_referee_finds_each_broken_safeguard() {
    for (safeguard, sign) in [
        (Safeguard::Lease, "would do"),
        (Safeguard::ProtectionBeforeLowering, "Shed(Spotfall)"),
        (Safeguard::OrdersCountAsSupply, "would do"),
        (Safeguard::FreshReadBeforeDrain, "ByCall(Spotfall)"),
        (Safeguard::NoTermination, "Shed(Spotfall)"),
    ] {
        let is_found = |seed: u64| {
            let mut scenario = history(seed);
            (scenario.faults.broken, scenario.duration) =
                (Some(safeguard), scenario.faults.until + SignedDuration::from_mins(2));
            objections(&scenario).iter().any(|objection| objection.contains(sign))
                && objections(&history(seed)).is_empty()
        };
        let seed = (0..5_000).find(|seed| is_found(*seed));
        println!("{safeguard:?} is found by seed {seed:?}");
        assert!(seed.is_some(), "{safeguard:?} was broken, and no history showed it");
    }
}
