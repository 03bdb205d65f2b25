//! One invocation of `scale` or `interrupt`: from its event to the last pass that it follows up with.

use futures::channel::mpsc::{UnboundedSender, unbounded};
use serde_json::Value;
use spotfall_model::{Cause, NodeAnnotations, Notice, Removal, SignedDuration, Timestamp, after};

use crate::lease::Lease;
use crate::news::News;
use crate::pass::Passed;
use crate::{
    Announcement, Clock, Cloud, Cluster, Condition, Engine, Error, Fault, Lock, Mode, Signal, Store, Summary, event,
};

/// Work that falls due later than this is left to the tick.
const HORIZON: SignedDuration = SignedDuration::from_secs(65);
/// The time that one more pass may need.
const PASS_ALLOWANCE: SignedDuration = SignedDuration::from_secs(30);
/// Longer than a dead holder's lease lasts.
const WARNING_WAIT: SignedDuration = SignedDuration::from_secs(20);
const RETRY_PAUSE: SignedDuration = SignedDuration::from_secs(2);
/// How often a sleeping follower checks that it has not been relieved.
const FOLLOWER_CHECK: SignedDuration = SignedDuration::from_secs(5);
/// After so many passes in a row that achieve nothing, the tick retries instead.
const FUTILE_PASSES: u32 = 10;

/// Lambda would retry the event only after a minute.
async fn despite_throttling<T, F: Future<Output = Result<T, Fault>>>(
    clock: Clock,
    call: impl Fn() -> F,
) -> Result<T, Fault> {
    match call().await {
        Err(Fault::Busy(_)) => {
            clock.sleep(RETRY_PAUSE).await;
            call().await
        }
        answer => answer,
    }
}

pub struct Invocation {
    /// Unique, even among the retries of one event.
    pub id: String,
    pub clock: Clock,
    pub deadline: Timestamp,
}

impl<K: Cluster, C: Cloud, S: Store> Engine<'_, K, C, S> {
    pub async fn handle(&self, payload: Value, invocation: &Invocation) -> Result<Summary, Error> {
        let (mut keys, mut is_warning) = (Vec::new(), false);
        for signal in event::decode(payload, invocation.clock.now())? {
            let is_ours = self.is_ours(&signal).await;
            if is_ours == Some(false) {
                continue;
            }
            if let Some(warning) = signal.as_warning() {
                is_warning = true;
                if is_ours == Some(true) {
                    self.cordon(warning, invocation.clock.now()).await;
                }
            }
            let key = format!("{}/{}", invocation.id, keys.len());
            despite_throttling(invocation.clock, || self.store.note(&key, &signal, invocation.clock.now())).await?;
            keys.push(key);
        }
        let lease = match keys.first() {
            None => None,
            Some(key) if is_warning => self.wait_for_lease(key, invocation).await?,
            Some(_) => self.take_lease(invocation).await?,
        };
        let (outbox, news) = unbounded();
        let (summary, ()) = tokio::join!(biased; self.lead(lease, outbox, invocation), self.deliver(news, invocation));
        Ok(summary?)
    }

    /// `None` if it cannot be told. The signal is then left for a pass, which knows.
    async fn is_ours(&self, signal: &Signal) -> Option<bool> {
        let Some(subject) = signal.subject() else { return Some(true) };
        self.cloud
            .manages(self.cluster_name, subject)
            .await
            .inspect_err(|fault| tracing::warn!(%fault, "could not place an event"))
            .ok()
    }

    /// Needs no lease, so that a long pass cannot delay it. If it fails, the next pass does it.
    async fn cordon(&self, warning: &Notice, now: Timestamp) {
        if self.mode == Mode::Shadow || warning.deadline < now {
            return;
        }
        let doom = |marks: &NodeAnnotations| match marks.removal {
            Some(removal) if removal.cause == Cause::Interruption => marks.clone(),
            _ => marks.with_removal(Some(Removal::begin(Cause::Interruption, now, warning.deadline))),
        };
        let cordoned = async {
            let found = self.cluster.node_of(&warning.instance).await.map_err(|fault| (None, fault))?;
            let Some(node) = found else { return Ok(()) };
            self.cluster.mark(&node, doom).await.map_err(|fault| (Some(node.clone()), fault))?;
            tracing::info!(node, instance = warning.instance, "cordoned: AWS is reclaiming it");
            Ok::<_, (Option<String>, Fault)>(())
        };
        if let Err((node, fault)) = cordoned.await {
            tracing::warn!(%fault, node, instance = warning.instance, "could not cordon");
        }
    }

    async fn take_lease<'a>(&'a self, invocation: &'a Invocation) -> Result<Option<Lease<'a, S>>, Fault> {
        let Invocation { id, clock, .. } = invocation;
        despite_throttling(*clock, || Lease::take(self.store, id, *clock, Condition::FreeAt(clock.now()))).await
    }

    /// The holder may be dead, and a warning cannot wait for the next tick.
    async fn wait_for_lease<'a>(
        &'a self,
        key: &str,
        invocation: &'a Invocation,
    ) -> Result<Option<Lease<'a, S>>, Fault> {
        let give_up = after(invocation.clock.now(), WARNING_WAIT);
        loop {
            let lease = self.take_lease(invocation).await?;
            if lease.is_some() || invocation.clock.now() > give_up {
                return Ok(lease);
            }
            invocation.clock.sleep(RETRY_PAUSE).await;
            if self.store.signals().await?.iter().all(|(pending, _)| pending != key) {
                return Ok(None);
            }
        }
    }

    async fn lead<'a>(
        &'a self,
        mut next: Option<Lease<'a, S>>,
        outbox: UnboundedSender<News>,
        invocation: &'a Invocation,
    ) -> Result<Summary, Fault> {
        let (mut summary, mut futile, mut number, clock) = (Summary::default(), 0, 0, invocation.clock);
        while let Some(lease) = next {
            let passed = tokio::select! {
                biased;
                passed = self.pass(&lease, invocation, number) => passed,
                never = lease.keep_renewed() => match never {},
            };
            lease.release().await;
            number += 1;
            summary.passes += u32::from(passed.is_ok());
            let passed = match passed {
                // A late launch may be waiting to be adopted, so a follower does not give up at once.
                Err(fault @ (Fault::Busy(_) | Fault::Unknown(_))) if futile + 1 < FUTILE_PASSES => {
                    tracing::warn!(%fault, "the pass failed, and is tried again");
                    Passed { is_futile: true, look_again: Some(clock.now()), ..Passed::default() }
                }
                other => other?,
            };
            summary.actions += passed.actions;
            summary.fail_overs += passed.news.announcements.len();
            summary.gauges = passed.gauges.or(summary.gauges);
            futile = if passed.is_futile { futile + 1 } else { 0 };
            // This cannot fail: the other end stays open until this one closes.
            _ = outbox.unbounded_send(passed.news);

            let pause = if passed.is_futile { RETRY_PAUSE } else { SignedDuration::ZERO };
            let planned = passed.look_again.map(|due| due.max(after(clock.now(), pause)));
            // Read after the release: whoever found the lease taken has left a signal by now.
            let has_signals = !passed.is_futile && self.has_signals_before(planned, invocation).await;
            let due = if has_signals { Some(clock.now()) } else { planned };
            next = match due.filter(|due| *due <= after(clock.now(), HORIZON) && futile < FUTILE_PASSES) {
                Some(due) => self.follow(due, invocation).await?,
                None => None,
            };
        }
        Ok(summary)
    }

    /// The planned pass reads the signals too, so it does not wait for the answer.
    async fn has_signals_before(&self, planned: Option<Timestamp>, invocation: &Invocation) -> bool {
        let signals = invocation.clock.before(planned.unwrap_or(invocation.deadline), self.store.signals()).await;
        signals.is_some_and(|signals| !signals.is_ok_and(|signals| signals.is_empty()))
    }

    /// Waits without the lease, and takes it back unless another invocation has had it meanwhile.
    /// That one has planned since, and so it is the follower now.
    async fn follow<'a>(&'a self, due: Timestamp, invocation: &'a Invocation) -> Result<Option<Lease<'a, S>>, Fault> {
        let (clock, last_start) = (invocation.clock, after(invocation.deadline, -PASS_ALLOWANCE));
        let wake_at = due.min(last_start);
        while after(clock.now(), FOLLOWER_CHECK) < wake_at {
            clock.sleep(FOLLOWER_CHECK).await;
            if let Some(Ok(Some(holder))) = clock.before(wake_at, self.store.last_holder(Lock::Lease)).await
                && holder != invocation.id
            {
                return Ok(None);
            }
        }
        clock.sleep_until(wake_at).await;
        if clock.now() >= last_start {
            self.cloud.announce(&Announcement::wake(self.cluster_name)).await?;
            return Ok(None);
        }
        let resume = || Lease::resume(self.store, &invocation.id, clock);
        for _ in 1..FUTILE_PASSES {
            match resume().await {
                Err(Fault::Busy(_) | Fault::Unknown(_)) => clock.sleep(RETRY_PAUSE).await,
                settled => return settled,
            }
        }
        resume().await
    }
}
