//! What a pass leaves for `watch`, so that a plan whose room has gone to other pods is made again.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use spotfall_model::{Outcome, Plan, Pod, SignedDuration, Timestamp, after};

/// On a large cluster whose pods never keep still, `scale` is woken to read for at most one part in this many.
const READING_SHARE: i32 = 4;

/// The last plan has room, present or ordered, for pods that the scheduler had refused. If another
/// pod takes that room, no new refusal says so.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    began_reading: Timestamp,
    reading_time: SignedDuration,
}

impl Expectation {
    /// Pods that the scheduler has yet to try need none: their first refusal wakes `scale`.
    pub(crate) fn of(
        plan: &Plan,
        pods: &[Pod],
        began_reading: Timestamp,
        reading_time: SignedDuration,
    ) -> Option<Self> {
        let refused: BTreeSet<_> = pods.iter().filter(|pod| pod.unschedulable.is_some()).map(|pod| &pod.uid).collect();
        let placed = plan.pods.iter().filter(|it| !matches!(it.outcome.0, Outcome::Unplaced { .. }));
        placed
            .flat_map(|it| &it.pods)
            .any(|pod| refused.contains(&pod.uid))
            .then_some(Self { began_reading, reading_time })
    }

    /// When to plan again because a pod came or bound at `moved`. `None` if the plan has seen that,
    /// or the one that `last_wake` asked for will.
    pub(crate) fn review_at(&self, moved: Timestamp, last_wake: Timestamp) -> Option<Timestamp> {
        let last_read = self.began_reading.max(last_wake);
        (moved > last_read).then(|| after(last_read, self.reading_time.saturating_mul(READING_SHARE)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_review_is_for_what_no_read_has_seen_and_waits_longer_the_slower_the_read() {
        let at = |second| Timestamp::constant(second, 0);
        let expectation = Expectation { began_reading: at(100), reading_time: SignedDuration::from_secs(5) };
        assert_eq!(expectation.review_at(at(99), at(0)), None);
        assert_eq!(expectation.review_at(at(101), at(0)), Some(at(120)));
        assert_eq!(expectation.review_at(at(101), at(102)), None);
        assert_eq!(expectation.review_at(at(103), at(102)), Some(at(122)));
    }
}
