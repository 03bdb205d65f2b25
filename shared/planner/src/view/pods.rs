//! Which pods a leaving node still has to wait for.

use spotfall_model::{Pod, SignedDuration};

use super::ClusterView;

/// A pod that outlasts its grace period by this much is stuck on a finalizer.
const STUCK_AFTER: SignedDuration = SignedDuration::from_secs(60);

/// Whether a pod may still be running. Only a working kubelet ever confirms that one has stopped.
pub(crate) fn is_alive(pod: &Pod, has_kubelet: bool, view: &ClusterView) -> bool {
    pod.deleted_by.is_none_or(|end| !view.has_passed(end, if has_kubelet { STUCK_AFTER } else { SignedDuration::ZERO }))
}

/// Pods that may still run on a node whose Node has been deleted. Nothing says which instance that is.
pub(crate) fn orphans<'a>(view: &ClusterView<'a>) -> Vec<&'a Pod> {
    let nodes: std::collections::BTreeSet<_> = view.nodes.iter().map(|node| node.name()).collect();
    let alive = view.cluster.pods.iter().filter(|pod| !pod.spec.controller.is_per_node() && is_alive(pod, true, view));
    alive.filter(|pod| pod.node.as_ref().is_some_and(|node| !nodes.contains(node))).collect()
}
