use std::collections::BTreeMap;

use spotfall_engine::{Claim, Condition, Expectation, Signal};
use spotfall_model::{Memory, Timestamp};

/// The table.
#[derive(Default)]
pub(crate) struct StoreModel {
    pub claims: BTreeMap<Claim, (String, Timestamp)>,
    pub signals: BTreeMap<String, Signal>,
    pub memory: Memory,
    pub expectation: Option<Expectation>,
}

impl StoreModel {
    pub(crate) fn claim(&mut self, claim: Claim, owner: &str, until: Timestamp, condition: Condition) -> bool {
        let is_granted = match (condition, self.claims.get(&claim)) {
            (Condition::Always, _) | (Condition::FreeAt(_), None) => true,
            (Condition::StillOurs, None) => false,
            (Condition::StillOurs, Some((holder, _))) => holder == owner,
            (Condition::FreeAt(now), Some((holder, held_until))) => holder == owner || *held_until <= now,
        };
        if is_granted {
            self.claims.insert(claim, (owner.to_owned(), until));
        }
        is_granted
    }
}
