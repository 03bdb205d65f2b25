//! Room for the pods that consolidation moves. It has chosen their new nodes itself, and nothing else is bought.

use spotfall_model::stored::Replacement;

use super::assignment::{Assignment, replicas, unplaced};
use super::packer::Packer;
use super::strategy;
use crate::demand::Demand;
use crate::view::ClusterView;

/// The `others` choose first. But one that only hopes for a zone must not take the order that was placed for the move.
/// It gets that node all the same, should it land there.
pub(super) fn pack_after<'d, 'a>(
    packer: Packer<'a>,
    view: &ClusterView,
    others: &'d [Demand<'a>],
    moved: &'d [Demand<'a>],
) -> (Packer<'a>, Vec<Assignment<'d, 'a>>) {
    let start = (!moved.is_empty() && !others.is_empty()).then(|| packer.clone());
    let (mut usual, mut of_others) = strategy::pack(packer, others);
    let of_moved = pack(&mut usual, view, moved);
    let is_hope = |it: &Assignment| usual.option_of(&it.placement).is_some_and(|it| it.is_ordered && it.is_speculative);
    if let Some(mut start) = start.filter(|_| unplaced(&of_moved) > 0 && of_others.iter().any(is_hope)) {
        let moved_first = pack(&mut start, view, moved);
        let (packer, others_last) = strategy::pack(start, others);
        let supplied = |all: &[Assignment]| replicas(all, |it| it.placement.has_instance());
        if unplaced(&moved_first) == 0 && !packer.buys() && supplied(&others_last) >= supplied(&of_others) {
            return (packer, [others_last, moved_first].concat());
        }
    }
    of_others.extend(of_moved);
    (usual, of_others)
}

/// As the scheduler will fill the nodes or, failing that, in any way at all: a move that is paid for is worth trying.
fn pack<'d, 'a>(packer: &mut Packer<'a>, view: &ClusterView, demands: &'d [Demand<'a>]) -> Vec<Assignment<'d, 'a>> {
    if demands.is_empty() {
        return Vec::new();
    }
    for replacement in unordered(view) {
        packer.option_for(replacement).and_then(|option| packer.add_replacement(option));
    }
    let mut scored = packer.clone();
    let assignments = scored.pack_as_scheduler(demands);
    if unplaced(&assignments) == 0 {
        *packer = scored;
        return assignments;
    }
    packer.pack(demands)
}

/// A replacement lapses if any of its nodes stays after all, or has lost its pods, since it may cost more than the others.
pub(crate) fn unordered<'v>(view: &'v ClusterView) -> impl Iterator<Item = &'v Replacement> {
    let with_pods = view.leaving().into_iter().filter(|(node, _)| node.has_running_pods());
    let leaving: std::collections::BTreeSet<_> = with_pods.map(|(node, _)| node.name()).collect();
    view.replacements.iter().filter(move |it| it.of_nodes.iter().all(|name| leaving.contains(name)))
}
