//! Which nodes leave, and for which cause.
//!
//! Each cause is one file in `causes`, and only proposes. `selection` is the one path on which a proposal
//! is checked against blockers, budgets and its group, and rehearsed. `removal` then carries it out.

mod backoffs;
mod blockers;
mod budgets;
mod causes;
mod consolidation;
mod displaced;
mod forced;
mod foresight;
mod halt;
mod node_budgets;
mod refutation;
mod remaining;
mod renewal;
mod rest;
mod rules;
mod selection;
mod soft_taints;
mod turns;
mod waiting;

pub(crate) use backoffs::Backoffs;
pub(crate) use blockers::{awaits_proof_of_end, blocker, check_consent, is_lasting, to_evict};
pub(crate) use budgets::Budgets;
pub(crate) use causes::rules;
pub(crate) use displaced::displaced_by_removals;
pub(crate) use forced::forced_removals;
pub(crate) use foresight::check_next_pass;
pub(crate) use halt::halt;
pub(crate) use node_budgets::NodeBudgets;
pub(crate) use remaining::RemainingGroup;
pub(crate) use rest::{RecentMoves, is_replacement, needs_shelter, recent_moves};
pub(crate) use selection::select;
use spotfall_model::StoredState;
pub(crate) use turns::ordered_drains;

use crate::hold_offs::grown;
use crate::view::ClusterView;

impl Backoffs {
    /// The stored ones, and one more for each removal that this pass undoes.
    pub(crate) fn after_undoing(view: &ClusterView) -> Self {
        let &StoredState { ref undone, failed_returns, last_rebalance, .. } = view.stored;
        let refuted = refutation::after_undoing(view);
        let mut backoffs = Self { undone: undone.clone(), refuted, failed_returns, last_rebalance };
        for (node, reason) in view.revisions.undone.iter().map(|(id, reason)| (&view.nodes[*id], reason)) {
            let longer = grown(backoffs.undone.get(node.name()).copied(), view.settings, view.now);
            backoffs.undone.insert(node.name().clone(), longer);
            if let Some(removal) = node.node.marks.removal {
                (rules(removal.cause).on_undo)(&mut backoffs, reason, view);
            }
        }
        backoffs
    }
}
