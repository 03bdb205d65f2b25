//! The ConfigMap `kube-system/spotfall`.

use std::collections::BTreeMap;

use spotfall_model::{Settings, SignedDuration};

use crate::parse_duration as duration;
use crate::words::{self, Expected, flag, fraction, list, percent, whole};

pub const SETTINGS_CONFIG_MAP: &str = "spotfall";
pub const PRIORITIES_CONFIG_MAP: &str = "cluster-autoscaler-priority-expander";

type Setter = fn(&mut Settings, &str) -> Result<(), Expected>;

macro_rules! settings {
    ($($key:literal => $field:ident: $parse:expr,)*) => {
        const SETTINGS: &[(&str, Setter)] = &[$(($key, |settings, text| $parse(text).map(|value| settings.$field = value)),)*];
    };
}

settings! {
    "spot-patience" => spot_patience: pause,
    "on-demand-patience" => on_demand_patience: pause,
    "hold-off" => hold_off: pause,
    "max-hold-off" => max_hold_off: pause,
    "boot-timeout" => boot_timeout: pause,
    "unknown-taint-grace" => unknown_taint_grace: duration,
    "bind-timeout" => bind_timeout: pause,
    "fruitless-pause" => fruitless_pause: pause,
    "protection-time" => protection_time: pause,
    "stale-read-timeout" => stale_read_timeout: pause,
    "follow-up-interval" => follow_up_interval: pause,
    "launch-instances" => launch_instances: flag,
    "suspend-az-rebalance" => suspend_az_rebalance: flag,
    "expendable-priority-cutoff" => expendable_priority_cutoff: whole,
    "startup-taints" => startup_taints: list,
    "schedulers" => schedulers: list,
    "scale-down" => scale_down: flag,
    "scale-down-interval" => scale_down_interval: duration,
    "scale-down-empty-time" => empty_time: duration,
    "scale-down-unneeded-time" => unneeded_time: duration,
    "scale-down-unready-time" => unready_time: duration,
    "scale-down-utilization-threshold" => utilization_threshold: fraction,
    "scale-down-gpu-utilization-threshold" => gpu_utilization_threshold: fraction,
    "ignore-daemonsets-utilization" => ignore_daemon_sets: flag,
    "skip-nodes-with-local-storage" => skip_local_storage: flag,
    "skip-nodes-with-system-pods" => skip_system_pods: flag,
    "skip-nodes-with-custom-controller-pods" => skip_custom_controllers: flag,
    "system-pod-timeout" => system_pod_timeout: duration,
    "max-unready-percent" => max_unready_percent: percent,
    "ok-unready-count" => ok_unready_count: whole,
    "disruption-percent" => disruption_percent: percent,
    "settle-time" => settle_time: pause,
    "drain-timeout" => drain_timeout: pause,
    "detach-timeout" => detach_timeout: duration,
    "interruption-margin" => interruption_margin: duration,
    "rebalance" => rebalance: flag,
    "rebalance-interval" => rebalance_interval: duration,
    "return-to-spot" => return_to_spot: flag,
    "on-demand-stay" => on_demand_stay: duration,
}

pub fn setting_names() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().map(|(name, _)| *name)
}

/// A duration that would make Spotfall spin if it were zero.
fn pause(text: &str) -> Result<SignedDuration, Expected> {
    Some(duration(text)?).filter(|wait| wait.as_secs() >= 1).ok_or("a duration of at least 1s")
}

/// Applies every setting that can be read. Returns complaints about the others, and whether any
/// of those was a bad value rather than an unknown name.
pub(super) fn apply(data: &BTreeMap<String, String>, settings: &mut Settings) -> (Vec<String>, bool) {
    let (mut complaints, mut has_bad_value) = (Vec::new(), false);
    for (key, value) in data {
        match SETTINGS.iter().find(|(name, _)| name == key).map(|(_, set)| set(settings, value)) {
            Some(Ok(())) => {}
            Some(Err(expected)) => {
                complaints.push(words::complaint("setting", key, value, expected));
                has_bad_value = true;
            }
            None => complaints.push(words::unknown("setting", key, setting_names())),
        }
    }
    (complaints, has_bad_value)
}
