//! Takes the best consolidations that pass every check.

use std::collections::BTreeMap;

use spotfall_model::stored::Replacement;
use spotfall_model::{Cause, KeepReason, Pod, Resources, SignedDuration, Step};

use super::{REHEARSALS, Selector};
use crate::disruption::blockers::check_consent;
use crate::disruption::consolidation::{self, Move, SpotPools};
use crate::disruption::rules::{Command, GroupSize};
use crate::disruption::turns::ordered_drains;
use crate::ids::{NodeId, OptionId};
use crate::provision::LaunchOption;
use crate::view::{Membership, NodeView};

/// Nodes copied and scored, in all of a pass's rehearsals of consolidations.
const EFFORT: usize = 150_000;
/// A drain that has lasted this long is waiting for a budget, and holds up no others that can run beside it.
const SLOW_DRAIN: SignedDuration = SignedDuration::from_mins(2);

impl<'a> Selector<'_, 'a> {
    /// Whether the node may take part in the search. Its reason to stay is the search's, unless that takes it.
    pub(super) fn enter_search(&mut self, node: &'a NodeView<'a>, owner: Membership) -> KeepReason {
        let verdict = (self.groups[owner.group.id].check_spare(owner.member, GroupSize::Shrinks))
            .and_then(|()| check_consent(node, self.view))
            .and_then(|()| self.check_patience(node))
            .and_then(|()| self.budgets.check(node))
            .and_then(|()| self.node_budgets.check(Cause::Consolidation, 1));
        self.searched.extend(verdict.is_ok().then_some(node.id));
        verdict.err().unwrap_or(KeepReason::NoSaving)
    }

    /// Returns the reasons that are better than `NoSaving`.
    pub(super) fn consolidate(&mut self) -> BTreeMap<NodeId, Result<Cause, KeepReason>> {
        let (view, mut reasons) = (self.view, BTreeMap::new());
        let is_free = |id: &NodeId| !self.spoken_for.contains_key(id) && !self.receiving.contains(id);
        let candidates: Vec<_> = self.searched.iter().filter(|id| is_free(id)).map(|id| &view.nodes[*id]).collect();
        if candidates.is_empty() {
            return reasons;
        }
        if self.is_in_flux() {
            return candidates.iter().map(|node| (node.id, Err(KeepReason::Unsettled))).collect();
        }
        let unbalances =
            |node: &NodeView| node.owner.is_some_and(|it| self.groups[it.group.id].check_balance(it.member).is_err());
        let moves = consolidation::search(view, &self.packer, candidates, unbalances);

        let mut spot_pools = SpotPools::new(view);
        self.rehearsals_left = REHEARSALS.min(EFFORT / view.nodes.len()).max(1);
        for Move { nodes, buys, ceiling, .. } in moves {
            if self.rehearsals_left == 0 || self.drains_left == 0 || self.packer.must_stop() {
                break;
            }
            let options = |it| consolidation::options_for(it, ceiling, &nodes, &self.packer, &self.groups, &spot_pools);
            let is_taken = |it: &&NodeView| self.spoken_for.contains_key(&it.id) || self.receiving.contains(&it.id);
            if nodes.iter().any(is_taken) {
                continue;
            }
            let Some(options) = buys.map_or(Some(Vec::new()), options) else { continue };
            match (self.attempt_move(&nodes, options), &nodes[..]) {
                (Ok(buys), _) => {
                    let new: Vec<_> = buys.into_iter().map(|id| self.packer.option(id)).collect();
                    spot_pools.note_move(&nodes, &new);
                    self.replacements.extend(new.into_iter().map(|option| replacement(&nodes, option)));
                }
                (Err(reason), [node]) => _ = reasons.entry(node.id).or_insert(Err(reason)),
                (Err(_), _) => {}
            }
        }
        reasons
    }

    /// Returns what it buys. The search knows nothing of the new nodes of earlier moves, which may hold these pods too.
    fn attempt_move(&mut self, nodes: &[&NodeView], buys: Vec<OptionId>) -> Result<Vec<OptionId>, KeepReason> {
        let (pods, mut needs) = (|| nodes.iter().flat_map(|node| node.running_pods()), Resources::default());
        pods().for_each(|pod| needs += &pod.spec.requests);
        let admits = |it: &LaunchOption| pods().all(|pod| it.admits(&pod.spec));
        let may_share =
            !buys.is_empty() && self.packer.planned_nodes().any(|(it, free)| needs.fits_in(free) && admits(it));
        let mut attempt = |buys| {
            let command = Command { nodes: nodes.iter().map(|node| node.id).collect(), after: None, buys };
            self.attempt(Cause::Consolidation, &command).map(|()| command.buys)
        };
        // Where only the scheduler's scores keep the pods off that node, a second one would stay as good as empty.
        let is_choosy = |pod: &Pod| pod.spec.has_topology_rules() || !pod.spec.claims.is_empty();
        match may_share.then(|| attempt(Vec::new())) {
            Some(Err(_)) if pods().any(is_choosy) => attempt(buys),
            Some(outcome) => outcome,
            None => attempt(buys),
        }
    }

    /// The scheduler gives a new node to whichever pods come first, so what one move has counted on could go to the next.
    fn is_in_flux(&self) -> bool {
        let is_moving = self.view.leaving().into_iter().any(|(node, removal)| {
            let is_slow = removal.step != Step::Preparing && self.view.has_passed(removal.since, SLOW_DRAIN);
            node.node.is_ready && node.has_running_pods() && !(is_slow && ordered_drains(self.view) > 1)
        });
        is_moving || self.is_scaling_up
    }
}

fn replacement(nodes: &[&NodeView], option: &LaunchOption) -> Replacement {
    let mut replacement = Replacement::default();
    replacement.of_nodes = nodes.iter().map(|node| node.name().clone()).collect();
    (replacement.group, replacement.market) = (option.group.name.clone(), option.market);
    replacement.zone = option.zone.map(str::to_owned);
    replacement
}
