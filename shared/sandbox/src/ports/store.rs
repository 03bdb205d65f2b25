use spotfall_engine::{Condition, Expectation, Fault, Lock, Signal, Store};
use spotfall_model::{StoredState, Timestamp};

use super::Ports;
use crate::Safeguard;
use crate::faults::Service::Table;
use crate::world::World;

impl Store for Ports<'_> {
    async fn claim(&self, lock: Lock, owner: &str, until: Timestamp, condition: Condition) -> Result<bool, Fault> {
        let is_granted = |world: &mut World| {
            let is_open =
                lock == Lock::Lease && world.is_broken(Safeguard::Lease) && matches!(condition, Condition::FreeAt(_));
            world.store.claim(lock, owner, until, if is_open { Condition::Always } else { condition })
        };
        self.call(Table, |world| Ok(is_granted(world))).await
    }

    async fn last_holder(&self, lock: Lock) -> Result<Option<String>, Fault> {
        self.call(Table, |world| Ok(world.store.locks.get(&lock).map(|(holder, _)| holder.clone()))).await
    }

    async fn note(&self, key: &str, signal: &Signal, _: Timestamp) -> Result<(), Fault> {
        self.call(Table, |world| Ok(world.store.signals.insert(key.to_owned(), signal.clone()))).await.map(drop)
    }

    async fn signals(&self) -> Result<Vec<(String, Signal)>, Fault> {
        self.call(Table, |world| Ok(world.store.signals.clone().into_iter().collect())).await
    }

    async fn forget(&self, keys: &[&str]) -> Result<(), Fault> {
        self.call(Table, |world| Ok(keys.iter().filter_map(|key| world.store.signals.remove(*key)).count()))
            .await
            .map(drop)
    }

    async fn load(&self) -> Result<StoredState, Fault> {
        self.call(Table, |world| {
            let mut stored = world.store.memory.clone();
            if world.is_broken(Safeguard::OrdersCountAsSupply) {
                stored.groups.clear();
            }
            Ok(stored)
        })
        .await
    }

    async fn save(&self, owner: &str, stored: &StoredState, _: Timestamp) -> Result<(), Fault> {
        self.call(Table, |world| {
            if world.store.locks.get(&Lock::Lease).is_none_or(|(holder, _)| holder != owner)
                && !world.is_broken(Safeguard::Lease)
            {
                return Err(Fault::Refused("the lease has passed to another invocation".to_owned()));
            }
            world.store.memory.clone_from(stored);
            world.referee.knows_its_cluster |= self.has_seen_a_node.get() && !self.has_missed_members.get();
            Ok(())
        })
        .await
    }

    async fn expectation(&self) -> Result<Option<Expectation>, Fault> {
        self.call(Table, |world| Ok(world.store.expectation)).await
    }

    async fn save_expectation(&self, expectation: Option<Expectation>, _: Timestamp) -> Result<(), Fault> {
        self.call(Table, |world| Ok(std::mem::replace(&mut world.store.expectation, expectation))).await.map(drop)
    }
}
