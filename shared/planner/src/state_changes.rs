//! Everything that the phases want remembered. Each part of the stored state has one phase that decides it.

use std::collections::BTreeMap;

use spotfall_model::stored::{Refusal, Replacement, StoredGang, StoredWorkload};
use spotfall_model::{StoredState, Timestamp};
use typed_index_collections::{TiSlice, TiVec};

use crate::disruption::{Backoffs, RecentMoves};
use crate::ids::GroupId;
use crate::protection::GroupProtection;
use crate::removal::Evicted;
use crate::view::GroupView;

pub(crate) struct StateChanges {
    pub backoffs: Backoffs,
    pub unneeded_since: BTreeMap<String, Timestamp>,
    pub replacements: Vec<Replacement>,
    pub evicted: Evicted,
    pub recent_moves: RecentMoves,
    /// The instances whose Nodes this plan deletes.
    pub deleted_nodes: Vec<(GroupId, String)>,
    pub hook_refusals: TiVec<GroupId, Option<Refusal>>,
    pub protections: TiVec<GroupId, GroupProtection>,
    pub workloads: BTreeMap<String, StoredWorkload>,
    pub gangs: BTreeMap<String, StoredGang>,
    pub quiet_until: Option<Timestamp>,
    pub now: Timestamp,
}

impl StateChanges {
    pub(crate) fn applied_to(self, mut stored: StoredState, groups: &TiSlice<GroupId, GroupView>) -> StoredState {
        for ((group, protection), hook_refused) in groups.iter().zip(self.protections).zip(self.hook_refusals) {
            let stored = stored.groups.entry(group.name.clone()).or_default();
            (stored.guard, stored.protected) = (protection.guard, protection.instances);
            (stored.protection_refused, stored.hook_refused) = (protection.refusal, hook_refused);
        }
        for (group, instance) in self.deleted_nodes {
            stored.groups.entry(groups[group].name.clone()).or_default().deleted_nodes.insert(instance, self.now);
        }
        StoredState {
            undone: self.backoffs.undone,
            refuted: self.backoffs.refuted,
            recent_moves: self.recent_moves,
            failed_returns: self.backoffs.failed_returns,
            last_rebalance: self.backoffs.last_rebalance,
            unneeded_since: self.unneeded_since,
            replacements: self.replacements,
            evicted: self.evicted,
            workloads: self.workloads,
            gangs: self.gangs,
            quiet_until: self.quiet_until,
            last_pass: Timestamp::from_second(self.now.as_second() / 60 * 60).ok(),
            ..stored
        }
    }
}
