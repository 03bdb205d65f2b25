//! A zone counts for spread from its first node on. A packing that opens one late has placed its earlier pods as if
//! that zone did not count, and the next pass, for which it does, would buy for some of them again.

use std::collections::BTreeMap;

use super::Provision;
use super::assignment::unplaced;
use super::packer::Packer;
use crate::ids::OptionId;

/// The same demand with each new zone counted from the start, if that takes fewer nodes in the end.
pub(super) fn opened_first<'a>(
    first: &Provision<'a>,
    start: impl Fn() -> Packer<'a>,
    place: impl Fn(Packer<'a>) -> Provision<'a>,
) -> Option<Provision<'a>> {
    let mut openers = openers_of(&first.packer);
    let mut on_new_nodes = first.assignments.iter().filter(|it| it.placement.option().is_some());
    if openers.is_empty() || !first.is_small() || !on_new_nodes.any(|it| it.demand.zonal_spread_key().is_some()) {
        return None;
    }
    let mut next_pass = start();
    next_pass.add_empty_nodes_of(&first.packer)?;
    let in_two_passes = Some(place(next_pass).packer.node_count()).filter(|it| *it > first.packer.node_count())?;
    loop {
        let again = place(start().with_empty_nodes(&Vec::from_iter(openers.values().copied()))?);
        let opened = openers_of(&again.packer);
        if opened.len() <= openers.len() {
            let is_better = again.packer.node_count() < in_two_passes
                && unplaced(&again.assignments) <= unplaced(&first.assignments);
            return is_better.then_some(again);
        }
        openers = opened;
    }
}

/// By zone: an option through which its first node is bought.
fn openers_of<'a>(packer: &Packer<'a>) -> BTreeMap<&'a str, OptionId> {
    let bought = packer.options().filter(|(_, it, bins)| *bins > 0 && !it.is_ordered && it.is_one_bin_an_instance());
    bought.filter(|(_, it, _)| it.opens_zone).filter_map(|(id, it, _)| Some((it.promised_zone()?, id))).collect()
}
