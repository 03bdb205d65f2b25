//! The events that Spotfall puts on EventBridge.

use serde_json::{Value, json};
use spotfall_model::Plan;

use crate::apply::{Applied, has_grown};

pub const EVENT_SOURCE: &str = "spotfall";
pub(crate) const WAKE: &str = "Spotfall Wake";
const FAIL_OVER: &str = "Spotfall Fail-over";

/// An EventBridge event.
#[derive(Clone, Debug, PartialEq)]
pub struct Announcement {
    pub detail_type: &'static str,
    pub detail: Value,
}

impl Announcement {
    pub(crate) fn wake(cluster: &str) -> Self {
        Self { detail_type: WAKE, detail: json!({ "cluster": cluster }) }
    }

    pub(crate) fn fail_overs(cluster: &str, plan: &Plan, results: &[Applied]) -> Vec<Self> {
        let announce = |fail_over| {
            let mut detail = json!(fail_over);
            detail["cluster"] = json!(cluster);
            Self { detail_type: FAIL_OVER, detail }
        };
        plan.fail_overs.iter().filter(|fail_over| has_grown(&fail_over.to, results)).map(announce).collect()
    }
}
