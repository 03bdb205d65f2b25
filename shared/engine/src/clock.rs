use spotfall_model::{SignedDuration, Timestamp};
use tokio::time::Instant;

/// Wall time that follows tokio's clock, which the sandbox runs in virtual time.
///
/// Make one for each invocation: the monotonic clock may stand still while Lambda freezes a container.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin: Timestamp,
    started: Instant,
}

impl Clock {
    pub fn starting_at(origin: Timestamp) -> Self {
        Self { origin, started: Instant::now() }
    }

    pub fn now(&self) -> Timestamp {
        self.origin + self.started.elapsed()
    }

    pub async fn sleep_until(&self, time: Timestamp) {
        self.sleep(time.duration_since(self.now())).await;
    }

    /// Gives up on the work at `time`, and does not begin it after.
    pub(crate) async fn before<T>(&self, time: Timestamp, work: impl Future<Output = T>) -> Option<T> {
        let left = time.duration_since(self.now()).try_into().ok()?;
        tokio::time::timeout(left, work).await.ok()
    }

    pub async fn sleep(&self, wait: SignedDuration) {
        tokio::time::sleep(wait.try_into().unwrap_or_default()).await;
    }
}
