//! Taints that say something about a node's moment rather than its kind.

use std::sync::LazyLock;

use spotfall_model::{Controller, Pod, PodSpec, REMOVAL_TAINT, Settings, Taint};

pub(super) const AUTOSCALER_REMOVAL: &str = "ToBeDeletedByClusterAutoscaler";

/// Whether the taint goes by itself once the node has started.
pub(crate) fn is_startup(taint: &Taint, settings: &Settings) -> bool {
    const PREFIXES: [&str; 7] = [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/network-unavailable",
        "node.cloudprovider.kubernetes.io/uninitialized",
        "cni.istio.io/not-ready",
        "readiness.k8s.io/",
        "startup-taint.cluster-autoscaler.kubernetes.io/",
        "ignore-taint.cluster-autoscaler.kubernetes.io/",
    ];
    // Cilium and AWS's CSI drivers all name theirs so.
    taint.key.ends_with("/agent-not-ready")
        || PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix))
        || settings.startup_taints.contains(&taint.key)
}

/// Whether the taint reports a condition of this one node, which a new node would not have.
pub(crate) fn is_status(taint: &Taint) -> bool {
    const PREFIXES: [&str; 8] = [
        "node.kubernetes.io/",
        "node.cloudprovider.kubernetes.io/",
        "spotfall/",
        "aws-node-termination-handler/",
        "karpenter.sh/",
        "status-taint.cluster-autoscaler.kubernetes.io/",
        "DeletionCandidateOfClusterAutoscaler",
        AUTOSCALER_REMOVAL,
    ];
    PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix))
}

/// Whether the pod's replacement could be placed on the very node that it was evicted from. Being
/// the emptiest, that is the one which the scheduler prefers.
pub(crate) fn would_come_back(pod: &Pod) -> bool {
    pod.spec.controller != Controller::None && !pod.spec.controller.is_per_node() && tolerates_removal(&pod.spec)
}

pub(crate) fn tolerates_removal(pod: &PodSpec) -> bool {
    static TAINT: LazyLock<Taint> = LazyLock::new(|| Taint::no_schedule(REMOVAL_TAINT));
    !TAINT.repels(&pod.tolerations)
}
