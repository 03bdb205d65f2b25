//! What a pod's annotations ask of Spotfall, of Cluster Autoscaler and of Karpenter.

use spotfall_model::{Consent, Patience, PurchasePolicy};

use super::meta::Metadata;
use crate::parse_duration;
use crate::words::{self, Expected};

const SPOT_PATIENCE: &str = "spotfall/spot-patience";
const ON_DEMAND: &str = "spotfall/on-demand";
const RETURN_TO_SPOT: &str = "spotfall/return-to-spot";
const SCALE_UP_DELAY: &str = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub(super) const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
pub(super) const DAEMON_EVICTION: &str = "cluster-autoscaler.kubernetes.io/enable-ds-eviction";
pub(super) const DAEMON_POD: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";
pub(super) const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

pub(super) fn purchase_policy(pod: &Metadata) -> PurchasePolicy {
    read_purchase_policy(pod).unwrap_or_else(|fault| PurchasePolicy {
        fault: Some(fault),
        stays_on_demand: true,
        ..PurchasePolicy::default()
    })
}

fn read_purchase_policy(pod: &Metadata) -> Result<PurchasePolicy, String> {
    let forbids = |text: &str| match text.to_lowercase().as_str() {
        "never" => Ok(true),
        "allowed" => Ok(false),
        _ => Err("never or allowed"),
    };
    let patience = match (read(pod, ON_DEMAND, forbids)?, read(pod, SPOT_PATIENCE, parse_duration)?) {
        (Some(true), _) => Patience::Endless,
        (_, Some(wait)) => Patience::Fixed(wait),
        (_, None) => Patience::Usual,
    };
    Ok(PurchasePolicy {
        patience,
        delay: read(pod, SCALE_UP_DELAY, parse_duration)?.unwrap_or_default(),
        stays_on_demand: read(pod, RETURN_TO_SPOT, words::flag)? == Some(false),
        fault: None,
    })
}

fn read<T>(pod: &Metadata, key: &str, parse: impl Fn(&str) -> Result<T, Expected>) -> Result<Option<T>, String> {
    let parsed = |value| parse(value).map_err(|expected| words::complaint("annotation", key, value, expected));
    pod.annotation(key).map(parsed).transpose()
}

pub(super) fn misspelt(pod: &Metadata) -> impl Iterator<Item = String> {
    const KNOWN: [&str; 3] = [SPOT_PATIENCE, ON_DEMAND, RETURN_TO_SPOT];
    let strangers = pod.annotations.keys().filter(|key| key.starts_with("spotfall/") && !KNOWN.contains(&key.as_str()));
    strangers.map(|key| words::unknown("annotation", key, KNOWN))
}

/// A value that cannot be read counts as a refusal, as does `on-completion`.
pub(super) fn consent(pod: &Metadata) -> Consent {
    let safe = pod.annotation(SAFE_TO_EVICT).map(|value| words::flag(value) == Ok(true));
    match (safe, pod.annotation(DO_NOT_DISRUPT).filter(|value| words::flag(value) != Ok(false))) {
        (Some(false), _) => Consent::Refused { annotation: SAFE_TO_EVICT },
        (_, Some(value)) => {
            parse_duration(value).map_or(Consent::Refused { annotation: DO_NOT_DISRUPT }, Consent::RefusedFor)
        }
        (Some(true), None) => Consent::Given,
        (None, None) => Consent::Unstated,
    }
}

pub(super) fn is_set(object: &Metadata, key: &str) -> Option<bool> {
    words::flag(object.annotation(key)?).ok()
}
