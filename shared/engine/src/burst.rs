//! Gathers things that come close together, so that they are acted on once.

use std::cell::Cell;

use spotfall_model::{SignedDuration, Timestamp, after};
use tokio::sync::Notify;

use crate::Clock;

/// A burst is over after this much quiet, and is not gathered for longer than `LONGEST`.
const QUIET: SignedDuration = SignedDuration::from_secs(1);
const LONGEST: SignedDuration = SignedDuration::from_secs(5);

/// What has been seen, and not yet acted on.
pub(crate) struct Burst {
    clock: Clock,
    first_and_last: Cell<Option<(Timestamp, Timestamp)>>,
    begun: Notify,
}

impl Burst {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { clock, first_and_last: Cell::new(None), begun: Notify::new() }
    }

    pub(crate) fn note(&self) {
        let now = self.clock.now();
        self.first_and_last.set(Some((self.first_and_last.get().map_or(now, |(first, _)| first), now)));
        self.begun.notify_one();
    }

    pub(crate) fn last(&self) -> Option<Timestamp> {
        self.first_and_last.get().map(|(_, last)| last)
    }

    /// Returns the time of its last member.
    pub(crate) async fn until_over(&self) -> Timestamp {
        loop {
            let Some((first, last)) = self.first_and_last.get() else {
                self.begun.notified().await;
                continue;
            };
            let end = after(last, QUIET).min(after(first, LONGEST));
            if end <= self.clock.now() {
                return last;
            }
            self.clock.sleep_until(end).await;
        }
    }

    /// What has come since `time` begins the next burst.
    pub(crate) fn settle_up_to(&self, time: Timestamp) {
        self.first_and_last.set(self.last().filter(|last| *last > time).map(|last| (last, last)));
    }
}
