//! A pod that has been moved several times in a row is left alone for a while, though each move made sense.

use std::collections::{BTreeMap, BTreeSet};

use spotfall_model::stored::PodMove;
use spotfall_model::{Action, Controller, KeepReason, Pod, SignedDuration, after};

use crate::view::{ClusterView, NodeView};

const MOVES_BEFORE_REST: u32 = 3;
/// Moves are in a row if no more than this lies between them.
const REST: SignedDuration = SignedDuration::from_mins(30);
/// AZRebalance evens a group out within minutes, and protection also holds up an instance refresh.
const SHELTER: SignedDuration = SignedDuration::from_mins(5);
/// Kubernetes gives creation times in whole seconds.
const CLOCK_GRAIN: SignedDuration = SignedDuration::from_secs(1);
const MOST_PER_WORKLOAD: usize = 16;
/// The pods of any more are not counted.
const MOST_WORKLOADS: usize = 500;

pub(crate) type RecentMoves = BTreeMap<String, Vec<PodMove>>;

/// Nothing names the pod that another replaces, so one that was created at the right moment is taken for it.
fn moves_in_a_row(pod: &Pod, view: &ClusterView) -> u32 {
    let moves = view.stored.recent_moves.get(&pod.spec.workload).filter(|_| !view.has_passed(pod.created, REST));
    let own = moves.into_iter().flatten().filter(|it| (it.from..=it.until).contains(&pod.created));
    own.map(|it| it.count).max().unwrap_or(0)
}

/// Whether the pod was created in place of one that we evicted.
pub(crate) fn is_replacement(pod: &Pod, view: &ClusterView) -> bool {
    moves_in_a_row(pod, view) > 0
}

fn is_resting(pod: &Pod, view: &ClusterView) -> bool {
    moves_in_a_row(pod, view) >= MOVES_BEFORE_REST
}

pub(super) fn check_rested(node: &NodeView, view: &ClusterView) -> Result<(), KeepReason> {
    let resting = node.running_pods().find(|pod| is_resting(pod, view));
    resting.map_or(Ok(()), |pod| Err(KeepReason::Resting { pod: pod.full_name(), until: after(pod.created, REST) }))
}

/// Whether AZRebalance had better pick another node than this pod's.
pub(crate) fn needs_shelter(pod: &Pod, view: &ClusterView) -> bool {
    !view.has_passed(pod.created, SHELTER) && is_resting(pod, view)
}

/// The stored moves that still count, and the evictions among these actions.
pub(crate) fn recent_moves(view: &ClusterView, actions: &[Action]) -> RecentMoves {
    let mut recent = view.stored.recent_moves.clone();
    recent.values_mut().for_each(|moves| moves.retain(|it| !view.has_passed(it.until, REST)));
    recent.retain(|_, moves| !moves.is_empty());
    let evictions = actions.iter().filter_map(|it| if let Action::Evict { pod, .. } = it { Some(pod) } else { None });
    let evicted: BTreeSet<_> = evictions.map(|pod| &pod.uid).collect();
    let pods = view.leaving().into_iter().flat_map(|(node, _)| node.running_pods());
    for pod in pods.filter(|pod| evicted.contains(&pod.uid)) {
        if recent.len() < MOST_WORKLOADS || recent.contains_key(&pod.spec.workload) {
            add(recent.entry(pod.spec.workload.clone()).or_default(), move_of(pod, view));
        }
    }
    recent
}

fn move_of(pod: &Pod, view: &ClusterView) -> PodMove {
    // Other controllers may wait for the pod to stop.
    let stop =
        if pod.spec.controller == Controller::Replicated { SignedDuration::ZERO } else { pod.spec.eviction.grace };
    let until = after(view.now, stop + view.settings.settle_time);
    PodMove::new(after(view.now, -CLOCK_GRAIN), until, moves_in_a_row(pod, view) + 1)
}

fn add(moves: &mut Vec<PodMove>, new: PodMove) {
    match moves.iter_mut().find(|it| it.count == new.count && it.until >= new.from) {
        Some(overlapping) => overlapping.until = new.until,
        None => moves.push(new),
    }
    moves.drain(..moves.len().saturating_sub(MOST_PER_WORKLOAD));
}
