use std::collections::BTreeMap;

use spotfall_model::stored::Refutation;
use spotfall_model::{Backoff, Timestamp};

/// What keeps a voluntary removal from being tried again at once.
pub(crate) struct Backoffs {
    /// By node name: the wait after a removal that had to be undone.
    pub undone: BTreeMap<String, Backoff>,
    /// By node name: the longer wait of a move by choice, while the cluster runs the same pods.
    pub refuted: BTreeMap<String, Refutation>,
    pub failed_returns: Option<Backoff>,
    pub last_rebalance: Option<Timestamp>,
}
