//! A drain that did not go as it was rehearsed is not tried again on the same cluster. It would go the same way, and
//! evict the same pods or buy the same node each time.

use std::collections::BTreeMap;

use spotfall_model::stored::Refutation;
use spotfall_model::{KeepReason, Pod, Price, Resources, SignedDuration, Undo, after};

use crate::view::ClusterView;

/// The nodes can change while the pods do not.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(1);

/// By node name: the stored ones, and one for each removal that this pass undoes for lack of room.
pub(super) fn after_undoing(view: &ClusterView) -> BTreeMap<String, Refutation> {
    let mut all = view.stored.refuted.clone();
    all.retain(|_, it| view.now < it.until);
    let lacked_room =
        |undo: &Undo| matches!(undo, Undo::Kept(KeepReason::NoRoom { .. }) | Undo::ReplacementPending { .. });
    for (node, _) in view.revisions.undone.iter().filter(|(_, undo)| lacked_room(undo) && !is_aws_to_blame(view)) {
        all.insert(view.nodes[*node].name().clone(), Refutation::new(load(view), after(view.now, LONGEST_WAIT)));
    }
    all
}

/// What AWS has refused or taken says nothing of the rehearsal.
fn is_aws_to_blame(view: &ClusterView) -> bool {
    view.stored.hold_offs.iter().any(|it| view.now < it.backoff.until)
        || view.stored.groups.values().any(|it| it.unreadable_since.is_some())
        || view.leaving().iter().any(|(node, it)| it.cause.is_forced() && node.workload_pods().next().is_some())
}

/// An eviction does not change it: a pod counts until its replacement exists.
pub(super) fn load(view: &ClusterView) -> u64 {
    let counts = |pod: &&Pod| !pod.spec.controller.is_per_node() && view.is_replica(pod);
    let mut total = Resources::default();
    view.cluster.pods.iter().filter(counts).for_each(|pod| total += &pod.spec.requests);
    Price::estimate(&total).0 + total.pods.unsigned_abs()
}
