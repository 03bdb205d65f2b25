//! What goes wrong between the engine and the world.

use std::ops::Range;

use spotfall_model::SignedDuration;

/// The most by which a stale read of AWS is behind.
pub(crate) const STALEST_READ: SignedDuration = SignedDuration::from_secs(8);

/// Each rate is a chance from 0 to 1, for every call or event between `from` and `until`.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub from: SignedDuration,
    pub until: SignedDuration,
    /// The invocation dies, just before the call or just after it.
    pub crash: f64,
    /// The call takes effect, and its answer is lost.
    pub timeout: f64,
    pub throttle: f64,
    /// After the call, the invocation stands still for longer than the lease lasts.
    pub pause: f64,
    /// AWS answers from a few seconds ago.
    pub stale_read: f64,
    /// One group's details cannot be read.
    pub partial_read: f64,
    pub lost_event: f64,
    pub repeated_event: f64,
    /// The event comes up to a minute late, and so out of order.
    pub late_event: f64,
    /// A fleet stays `modifying` for minutes.
    pub stuck_fleet: f64,
    /// When the Kubernetes API, AWS's APIs and the table are down.
    pub downtime: [Range<SignedDuration>; 3],
    /// No event from AWS ever arrives, but the ticks do.
    pub loses_aws_events: bool,
    /// The other reading of two things that AWS does not document.
    pub launch_leaves_target: bool,
    pub decrement_is_one: bool,
    /// Shows that the referee can fail.
    pub broken: Option<Safeguard>,
}

/// Each is broken from outside, by a world that does not keep its side of the bargain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Safeguard {
    Lease,
    ProtectionBeforeLowering,
    OrdersCountAsSupply,
    FreshReadBeforeDrain,
    NoTermination,
    /// The engine is shown settings that allow every voluntary move at once, and no `spotfall/prepaid` tag.
    Settings,
}

/// An index into [`Faults::downtime`].
#[derive(Clone, Copy)]
pub(crate) enum Service {
    Kubernetes,
    Aws,
    Table,
}
