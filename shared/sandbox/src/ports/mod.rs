//! One invocation's connections to the world, through which every fault is injected.

mod cloud;
mod cluster;
mod store;

use std::cell::{Cell, RefCell};

use spotfall_engine::{CALL_TIMEOUT, Clock, Engine, Fault, Mode};
use spotfall_model::{SignedDuration, Timestamp};
use tokio::sync::Notify;

use crate::Safeguard;
use crate::cloud::CLUSTER;
use crate::faults::Service;
use crate::world::World;

const PAUSE: SignedDuration = SignedDuration::from_secs(25);

pub(crate) struct Ports<'w> {
    world: &'w RefCell<World>,
    clock: Clock,
    frozen_until: Cell<Timestamp>,
    /// The last read of the cluster showed a node.
    has_seen_a_node: Cell<bool>,
    /// Its last read of AWS lacked some group's members, so that Node may have seemed to be nobody's.
    has_missed_members: Cell<bool>,
    pass: Cell<PassDeeds>,
    /// Notified when the invocation crashes.
    pub crashed: Notify,
}

/// What the invocation has done since it last read the cluster.
#[derive(Clone, Copy, Default)]
struct PassDeeds {
    /// The read showed one node leaving, and no other reason to buy.
    has_one_mover: bool,
    has_ordered: bool,
    has_undone: bool,
}

impl<'w> Ports<'w> {
    pub(crate) fn new(world: &'w RefCell<World>, clock: Clock) -> Self {
        Self {
            world,
            clock,
            frozen_until: Cell::new(Timestamp::MIN),
            has_seen_a_node: Cell::new(false),
            has_missed_members: Cell::new(false),
            pass: Cell::default(),
            crashed: Notify::new(),
        }
    }

    pub(crate) fn engine(&self, mode: Mode) -> Engine<'_, Self, Self, Self> {
        Engine { cluster_name: CLUSTER, mode, cluster: self, cloud: self, store: self }
    }

    async fn call<T>(&self, service: Service, effect: impl FnOnce(&mut World) -> Result<T, Fault>) -> Result<T, Fault> {
        let strikes = |rate: fn(&crate::Faults) -> f64| self.world.borrow_mut().strikes(rate);
        let latency = SignedDuration::from_millis(self.world.borrow_mut().random.i64(5..60));
        self.clock.sleep(latency).await;
        self.crash_perhaps().await;
        let is_down =
            { self.world.borrow().faults.downtime[service as usize].contains(&self.world.borrow().elapsed()) };
        let answer = if is_down {
            Err(Fault::Unknown("the service is down".to_owned()))
        } else if strikes(|faults| faults.throttle) {
            Err(Fault::Busy("throttled".to_owned()))
        } else {
            effect(&mut self.world.borrow_mut())
        };
        if let PassDeeds { has_one_mover: true, has_ordered: true, has_undone: true } = self.pass.get() {
            self.pass.take();
            self.world.borrow_mut().referee.object(self.clock.now(), "a move was bought for and undone in one pass");
        }
        self.crash_perhaps().await;
        let (pauses, is_lost) = (strikes(|faults| faults.pause), strikes(|faults| faults.timeout));
        if pauses || is_lost || is_down {
            self.world.borrow_mut().referee.note_incapacity(self.clock.now());
        }
        if pauses {
            self.frozen_until.set(self.clock.now() + PAUSE);
        }
        if is_lost {
            self.clock.sleep(CALL_TIMEOUT).await;
        }
        while self.clock.now() < self.frozen_until.get() {
            self.clock.sleep_until(self.frozen_until.get()).await;
        }
        if is_lost { Err(Fault::Unknown("timed out".to_owned())) } else { answer }
    }

    async fn crash_perhaps(&self) {
        if self.world.borrow_mut().strikes(|faults| faults.crash) {
            self.world.borrow_mut().referee.note_incapacity(self.clock.now());
            self.crashed.notify_one();
            std::future::pending::<()>().await;
        }
    }
}

impl World {
    fn is_broken(&self, safeguard: Safeguard) -> bool {
        self.faults.broken == Some(safeguard)
    }
}
