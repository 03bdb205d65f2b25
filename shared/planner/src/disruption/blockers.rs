//! What forbids a voluntary eviction. The rules are Cluster Autoscaler's, and those for gangs and for pods that
//! tolerate our taint.

use spotfall_model::{Blocker, Consent, Controller, KeepReason, Pod};

use crate::view::taints::would_come_back;
use crate::view::{ClusterView, NodeView};

/// The pods that have to be evicted before the node ends. One that would only come back to a dead
/// node is not among them: it is the end of the node that frees it.
pub(crate) fn to_evict<'a>(node: &NodeView<'a>) -> impl Iterator<Item = &'a Pod> {
    node.running_pods().filter(|pod| node.node.is_ready || !would_come_back(pod))
}

/// Whether the node and all its pods may be disturbed, budgets aside.
pub(crate) fn check_consent(node: &NodeView, view: &ClusterView) -> Result<(), KeepReason> {
    if let Some(annotation) = node.node.pinned_by {
        return Err(KeepReason::Pinned { annotation });
    }
    if node.node.has_unreadable_pod {
        return Err(KeepReason::IncompleteData);
    }
    let is_moot = |it: &Blocker| {
        matches!(it, Blocker::ToleratesTaint | Blocker::RunningJob | Blocker::Gang { .. }) && !node.node.is_ready
    };
    node.running_pods()
        .try_for_each(|pod| blocker(pod, view).filter(|it| !is_moot(it)).map_or(Ok(()), |it| Err(blocked(pod, it))))
}

/// Why Spotfall would not evict the pod by choice, budgets aside.
pub(crate) fn blocker(pod: &Pod, view: &ClusterView) -> Option<Blocker> {
    // A pod's consent is to its own eviction, and not to the end of the others.
    let in_gang = || view.cluster.gang_of(&pod.spec).map(|(name, _)| Blocker::Gang { gang: name.clone() });
    let refusal = refusal(pod, view);
    let refusal = if refusal.as_ref().is_some_and(is_lasting) { refusal } else { in_gang().or(refusal) };
    if !refusal.as_ref().is_some_and(is_lasting) && would_come_back(pod) {
        Some(Blocker::ToleratesTaint)
    } else {
        refusal
    }
}

/// The call that was to end the node may never have been made, and a pod has landed that only a sure end may cost.
pub(crate) fn awaits_proof_of_end(node: &NodeView, view: &ClusterView) -> bool {
    node.owner.is_some_and(|it| it.group.presumed_ended.contains(&it.member.id))
        && node.running_pods().any(|pod| refusal(pod, view).is_some() || view.cluster.gang_of(&pod.spec).is_some())
}

/// The others pass with time.
pub(crate) fn is_lasting(blocker: &Blocker) -> bool {
    !matches!(blocker, Blocker::SystemPod | Blocker::RunningJob)
}

fn refusal(pod: &Pod, view: &ClusterView) -> Option<Blocker> {
    let (spec, settings) = (&pod.spec, view.settings);
    match spec.eviction.consent {
        Consent::Given => return None,
        Consent::Refused { annotation } => return Some(Blocker::Annotation { annotation }),
        Consent::RefusedFor(age) if !view.has_passed(pod.created, age) => {
            return Some(Blocker::Annotation { annotation: "karpenter.sh/do-not-disrupt" });
        }
        Consent::RefusedFor(_) | Consent::Unstated => {}
    }
    let is_unguarded_system_pod = || {
        spec.namespace == "kube-system"
            && !view.has_passed(pod.created, settings.system_pod_timeout)
            && view.budgets_of(pod).is_empty()
    };
    match (spec.controller, &spec.eviction.local_volume) {
        (Controller::None, _) => Some(Blocker::NoController),
        (Controller::Custom, _) if settings.skip_custom_controllers => Some(Blocker::CustomController),
        (_, Some(volume)) if settings.skip_local_storage => Some(Blocker::LocalStorage { volume: volume.clone() }),
        _ if settings.skip_system_pods && is_unguarded_system_pod() => Some(Blocker::SystemPod),
        _ => (spec.is_job() && !settings.evict_jobs).then_some(Blocker::RunningJob),
    }
}

pub(super) fn blocked(pod: &Pod, blocker: Blocker) -> KeepReason {
    KeepReason::Blocked { pod: pod.full_name(), blocker }
}
