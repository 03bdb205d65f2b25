//! One invocation of `watch`: wakes `scale` when pods become unschedulable.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::convert::Infallible;

use futures::TryStreamExt;
use spotfall_model::{SignedDuration, Timestamp, after};
use tokio::sync::Notify;

use crate::reports::hash;
use crate::{Announcement, Claim, Clock, Cloud, Cluster, Condition, Engine, Fault, Invocation, Store};

/// A burst is over after this much quiet, and is not gathered for longer than `LONGEST_BURST`.
const QUIET: SignedDuration = SignedDuration::from_secs(1);
const LONGEST_BURST: SignedDuration = SignedDuration::from_secs(5);
const RETRY_PAUSE: SignedDuration = SignedDuration::from_secs(1);
const RELIEF_CHECK: SignedDuration = SignedDuration::from_secs(2);
/// Time to send a last wake before Lambda's timeout.
const LAST_WORDS: SignedDuration = SignedDuration::from_secs(5);
/// Conditions are stamped in whole seconds, by another machine's clock.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(2);

/// Pods that have been seen, and that `scale` has not been woken for.
struct Burst {
    clock: Clock,
    first_and_last: Cell<Option<(Timestamp, Timestamp)>>,
    begun: Notify,
}

impl Burst {
    fn note(&self) {
        let now = self.clock.now();
        self.first_and_last.set(Some((self.first_and_last.get().map_or(now, |(first, _)| first), now)));
        self.begun.notify_one();
    }

    async fn until_over(&self) {
        loop {
            match self.first_and_last.get().map(|(first, last)| after(last, QUIET).min(after(first, LONGEST_BURST))) {
                Some(end) if end <= self.clock.now() => return,
                Some(end) => self.clock.sleep_until(end).await,
                None => self.begun.notified().await,
            }
        }
    }
}

impl<K: Cluster, C: Cloud, S: Store> Engine<'_, K, C, S> {
    /// Watches from now until a later invocation is watching too. What came before is the tick's
    /// own pass's to find. Returns how often it woke `scale`.
    pub async fn watch(&self, invocation: &Invocation) -> Result<u32, Fault> {
        let clock = invocation.clock;
        let version = self.cluster.pods_version().await?;
        self.store.claim(Claim::Watcher, &invocation.id, invocation.deadline, Condition::Always).await?;

        let (burst, wakes) = (Burst { clock, first_and_last: Cell::new(None), begun: Notify::new() }, Cell::new(0));
        // The timers come first, so that a backlog of events cannot hold a wake up.
        tokio::select! {
            biased;
            () = clock.sleep_until(after(invocation.deadline, -LAST_WORDS)) => {}
            () = self.until_relieved(invocation) => {}
            never = self.wake_after_bursts(&burst, &wakes) => match never {},
            never = self.follow_pods(version, &burst) => match never {},
        }
        if burst.first_and_last.get().is_some() {
            self.cloud.announce(&Announcement::wake(self.cluster_name)).await?;
            wakes.update(|count| count + 1);
        }
        Ok(wakes.get())
    }

    async fn until_relieved(&self, invocation: &Invocation) {
        loop {
            invocation.clock.sleep(RELIEF_CHECK).await;
            if self
                .store
                .last_holder(Claim::Watcher)
                .await
                .is_ok_and(|holder| holder.is_some_and(|holder| holder != invocation.id))
            {
                return;
            }
        }
    }

    async fn wake_after_bursts(&self, burst: &Burst, wakes: &Cell<u32>) -> Infallible {
        loop {
            burst.until_over().await;
            let gathered = burst.first_and_last.get();
            match self.cloud.announce(&Announcement::wake(self.cluster_name)).await {
                Ok(()) => {
                    wakes.update(|count| count + 1);
                    // Pods that came during the call begin the next burst.
                    burst.first_and_last.update(|now| now.filter(|_| now != gathered).map(|(_, last)| (last, last)));
                }
                Err(fault) => {
                    tracing::warn!(%fault, "could not wake scale");
                    burst.clock.sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// The scheduler keeps rewording its refusal of a pod. Only the first, and only a recent one, is news.
    async fn follow_pods(&self, mut version: String, burst: &Burst) -> Infallible {
        let (horizon, mut seen) = (after(burst.clock.now(), -CLOCK_SLACK), BTreeSet::new());
        loop {
            let watched = async {
                let from = version.clone();
                let mut sightings = std::pin::pin!(self.cluster.watch(&from).await?);
                while let Some(sighting) = sightings.try_next().await? {
                    if sighting.unschedulable.is_some_and(|(uid, since)| since >= horizon && seen.insert(hash(&uid))) {
                        burst.note();
                    }
                    version = sighting.version;
                    tokio::task::yield_now().await;
                }
                Ok::<_, Fault>(())
            };
            match watched.await {
                // The history has moved on without us, and may have held anything.
                Err(Fault::Refused(reason)) => {
                    tracing::info!(reason, "the watch starts afresh");
                    if let Some(fresh) = self.cluster.pods_version().await.ok().filter(|fresh| *fresh != version) {
                        version = fresh;
                        burst.note();
                    }
                }
                Err(fault) => tracing::warn!(%fault, "the watch was dropped"),
                Ok(()) => {}
            }
            burst.clock.sleep(RETRY_PAUSE).await;
        }
    }
}
