//! One invocation's connections to the world, through which every fault is injected.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use futures::{Stream, stream};
use spotfall_engine::{
    Announcement, CALL_TIMEOUT, Claim, Clock, Cloud, Cluster, Condition, EVENT_SOURCE, Engine, Eviction, Fault,
    LaunchReply, Mode, Report, Sighting, Signal, Store, Subject,
};
use spotfall_inventory::aws::Account;
use spotfall_model::{
    ClusterState, Group, GroupKind, Launch, Marks, Memory, PodRef, SignedDuration, Status, Step, Timestamp, Units,
};
use tokio::sync::Notify;

use crate::cloud::{Actor, AwsError, CLUSTER, CloudModel, envelope};
use crate::faults::Service::{self, Aws, Kubernetes, Table};
use crate::world::{STEP, World, counted};
use crate::{Safeguard, Voice};

const PAUSE: SignedDuration = SignedDuration::from_secs(25);

pub(crate) struct Ports<'w> {
    world: &'w RefCell<World>,
    clock: Clock,
    frozen_until: Cell<Timestamp>,
    /// Notified when the invocation crashes.
    pub crashed: Notify,
}

impl<'w> Ports<'w> {
    pub(crate) fn new(world: &'w RefCell<World>, clock: Clock) -> Self {
        Self { world, clock, frozen_until: Cell::new(Timestamp::MIN), crashed: Notify::new() }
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

    /// A call that may change a group's size, told in the timeline and shown to the referee.
    async fn resize<T>(
        &self,
        group: &Group,
        effect: impl FnOnce(&mut World) -> Result<(T, String), AwsError>,
    ) -> Result<T, Fault> {
        self.call(Aws, |world| {
            let index =
                world.cloud.group_index(&group.name).ok_or_else(|| Fault::Refused("no such group".to_owned()))?;
            let before = world.cloud.latest_target(index).max(world.cloud.live_units(index));
            let (answer, news) = effect(world).map_err(fault)?;
            world.say(Voice::Spotfall, news.replace(&group.name, &world.cloud.groups[index].spec.name));
            world.referee.note_demand(&world.cluster, &world.cloud);
            world.referee.judge_order(index, before, &world.cloud);
            Ok(answer)
        })
        .await
    }

    async fn remove_pod(&self, pod: &PodRef, ignores_budget: bool) -> Result<Eviction, Fault> {
        self.call(Kubernetes, |world| {
            let Some(pod) =
                world.cluster.state.pods.iter().find(|it| it.uid == pod.uid && !it.is_terminating()).cloned()
            else {
                return Ok(Eviction::Done);
            };
            let is_healthy = pod.node.as_ref().is_some_and(|node| !world.cluster.broken.contains(node));
            if !ignores_budget && is_healthy && world.cluster.disruptions_allowed(&pod.spec) == Some(0) {
                return Ok(Eviction::BlockedByBudget);
            }
            world.referee.judge_eviction(&pod, ignores_budget, &world.cluster, &world.cloud);
            world.cluster.terminate(&pod.uid, world.cloud.now);
            if ignores_budget {
                world.say(Voice::Spotfall, format!("deletes {} past its budget", pod.name));
            }
            Ok(Eviction::Done)
        })
        .await
    }
}

fn fault(AwsError { code, message }: AwsError) -> Fault {
    if code == "FleetNotInModifiableState" { Fault::Busy(message) } else { Fault::Refused(message) }
}

impl World {
    fn is_broken(&self, safeguard: Safeguard) -> bool {
        self.faults.broken == Some(safeguard)
    }

    fn cloud_as_read(&mut self) -> &CloudModel {
        let is_stale = self.strikes(|faults| faults.stale_read);
        self.stale_cloud.as_ref().filter(|_| is_stale).unwrap_or(&self.cloud)
    }

    fn tell_of_marks(&mut self, node: &str, before: &Marks, after: &Marks) {
        let news = match (before.removal, after.removal) {
            (Some(_), None) => format!("keeps {node} after all"),
            (before, Some(after)) if before.is_none_or(|before| before.cause != after.cause) => {
                format!("{} {node}: {}", if after.cause.is_forced() { "cordons" } else { "taints" }, after.cause)
            }
            _ => return,
        };
        self.say(Voice::Spotfall, news);
    }
}

impl Cluster for Ports<'_> {
    async fn read(&self) -> Result<ClusterState, Fault> {
        self.call(Kubernetes, |world| {
            world.passes += 1;
            let mut state = world.cluster.read();
            if world.is_broken(Safeguard::FreshReadBeforeDrain) {
                // The pods of a tainted node are as they were some time before.
                let tainted: BTreeMap<_, _> =
                    state.nodes.iter().filter_map(|node| Some((node.name.clone(), node.marks.removal?))).collect();
                let is_unseen =
                    |since: Timestamp, pod: &spotfall_model::Pod| pod.created + SignedDuration::from_secs(90) > since;
                state.pods.retain(|pod| {
                    !pod.node
                        .as_ref()
                        .and_then(|node| tainted.get(node))
                        .is_some_and(|it| it.step == Step::Ending || is_unseen(it.since, pod))
                });
            }
            Ok(state)
        })
        .await
    }

    async fn has_unscheduled_pods(&self) -> Result<bool, Fault> {
        self.call(Kubernetes, |world| Ok(world.cluster.pending().next().is_some())).await
    }

    async fn node_of(&self, instance: &str) -> Result<Option<String>, Fault> {
        let find = |world: &mut World| {
            world
                .cluster
                .state
                .nodes
                .iter()
                .find(|node| node.instance.as_deref() == Some(instance))
                .map(|node| node.name.clone())
        };
        self.call(Kubernetes, |world| Ok(find(world))).await
    }

    async fn mark(&self, name: &str, change: impl Fn(&Marks) -> Marks) -> Result<(), Fault> {
        self.call(Kubernetes, |world| {
            if let Some(before) =
                world.cluster.state.nodes.iter().find(|node| node.name == name).map(|node| node.marks.clone())
            {
                let after = change(&before);
                world.tell_of_marks(name, &before, &after);
                world.cluster.set_marks(name, after);
            }
            Ok(())
        })
        .await
    }

    async fn evict(&self, pod: &PodRef) -> Result<Eviction, Fault> {
        self.remove_pod(pod, false).await
    }

    async fn delete(&self, pod: &PodRef) -> Result<(), Fault> {
        self.remove_pod(pod, true).await.map(drop)
    }

    async fn report(&self, _: &Report) -> Result<(), Fault> {
        self.call(Kubernetes, |_| Ok(())).await
    }

    async fn publish_status(&self, _: &Status) -> Result<(), Fault> {
        self.call(Kubernetes, |_| Ok(())).await
    }

    async fn pods_version(&self) -> Result<String, Fault> {
        self.call(Kubernetes, |world| Ok(world.cluster.refusals.len().to_string())).await
    }

    async fn watch(&self, version: &str) -> Result<impl Stream<Item = Result<Sighting, Fault>>, Fault> {
        let seen: usize = self
            .call(Kubernetes, |_| version.parse().map_err(|_| Fault::Refused("no such version".to_owned())))
            .await?;
        Ok(stream::unfold(seen, async |seen| {
            loop {
                let next = self.world.borrow().cluster.refusals.get(seen).cloned();
                match next {
                    Some(_) if self.world.borrow_mut().strikes(|faults| faults.timeout) => {
                        return Some((Err(Fault::Unknown("dropped".to_owned())), seen));
                    }
                    Some(refusal) => {
                        return Some((
                            Ok(Sighting { version: (seen + 1).to_string(), unschedulable: Some(refusal) }),
                            seen + 1,
                        ));
                    }
                    None => self.clock.sleep(STEP / 2).await,
                }
            }
        }))
    }
}

impl Cloud for Ports<'_> {
    async fn list_groups(&self, _: &str) -> Result<Account, Fault> {
        self.call(Aws, |world| {
            let mut account = world.cloud_as_read().list_groups();
            if world.is_broken(Safeguard::OrdersCountAsSupply) {
                account
                    .auto_scaling_groups
                    .values_mut()
                    .for_each(|group| group.instances.retain(|it| it.lifecycle_state != "Pending"));
                account.auto_scaling_groups.values_mut().for_each(|group| {
                    group.desired_capacity = group.desired_capacity.min(group.instances.len() as u32)
                });
            }
            Ok(account)
        })
        .await
    }

    async fn describe(&self, _: &str, account: &mut Account, _: &BTreeSet<String>) -> Result<(), Fault> {
        self.call(Aws, |world| {
            world.cloud_as_read().describe(account);
            if world.strikes(|faults| faults.partial_read) {
                let unlucky = world.cloud.groups[world.random.usize(..world.cloud.groups.len())].id.clone();
                account.fleet_members.remove(&unlucky);
                account.faults.insert(unlucky, "it could not be read".to_owned());
            }
            Ok(())
        })
        .await
    }

    async fn manages(&self, _: &str, subject: Subject<'_>) -> Result<bool, Fault> {
        self.call(Aws, |world| match subject {
            Subject::Group(name) => Ok(world.cloud.group_index(name).is_some()),
            Subject::Instance(id) => Ok(world.cloud.instances.iter().any(|instance| instance.id == id)),
        })
        .await
    }

    async fn launch(&self, group: &Group, Launch { token, zone, units, .. }: &Launch) -> Result<LaunchReply, Fault> {
        self.resize(group, |world| {
            let reply = world.cloud.launch_instances(&group.name, units.0, zone, token)?;
            let (name, market, nodes) =
                (&group.name, group.distribution.next_market(Units::ZERO), reply.instances.len());
            let news = match reply.errors.first().and_then(|error| error.split(' ').next()) {
                None => format!("launches {} in {name}", counted(nodes, &format!("{market} node"))),
                Some(code) => format!("asks {name} for {units} and gets {nodes}: {code}"),
            };
            Ok((reply, news))
        })
        .await
    }

    async fn set_target(&self, group: &Group, Units(target): Units) -> Result<(), Fault> {
        self.resize(group, |world| {
            if group.kind == GroupKind::AutoScaling {
                world.cloud.set_desired_capacity(&group.name, target, Actor::Spotfall)?;
            } else {
                world.cloud.modification_time =
                    SignedDuration::from_secs(if world.strikes(|faults| faults.stuck_fleet) { 150 } else { 2 });
                world.cloud.modify_fleet(
                    &group.name,
                    target,
                    world.is_broken(Safeguard::NoTermination),
                    Actor::Spotfall,
                )?;
            }
            Ok((
                (),
                format!(
                    "{} {} from {} to {target}",
                    if target > group.target.0 { "raises" } else { "lowers" },
                    group.name,
                    group.target
                ),
            ))
        })
        .await
    }

    async fn set_protection(&self, group: &Group, instances: &[&str], protected: bool) -> Result<(), Fault> {
        self.call(Aws, |world| {
            let protected = protected && !world.is_broken(Safeguard::ProtectionBeforeLowering);
            world.cloud.set_instance_protection(&group.name, instances, protected).map_err(fault)
        })
        .await
    }

    async fn suspend_az_rebalance(&self, group: &Group) -> Result<(), Fault> {
        self.call(Aws, |world| world.cloud.suspend_az_rebalance(&group.name).map_err(fault)).await
    }

    async fn terminate(&self, group: &Group, id: &str, decrement: bool) -> Result<(), Fault> {
        self.resize(group, |world| {
            match group.kind {
                GroupKind::AutoScaling => world.cloud.terminate_in_group(id, decrement, Actor::Spotfall)?,
                GroupKind::Ec2Fleet | GroupKind::SpotFleet => world.cloud.terminate_instance(id, Actor::Spotfall)?,
            }
            let node = world
                .cloud
                .instances
                .iter()
                .find(|instance| instance.id == id)
                .map(|instance| world.cloud.node_of(instance).0);
            Ok(((), format!("terminates {} in {}", node.unwrap_or_default(), group.name)))
        })
        .await
    }

    async fn heartbeat(&self, group: &Group, instance: &str, hook: &str) -> Result<(), Fault> {
        self.call(Aws, |world| world.cloud.answer_hook(&group.name, instance, hook, false).map_err(fault)).await
    }

    async fn complete_hook(&self, group: &Group, instance: &str, hook: &str) -> Result<(), Fault> {
        self.call(Aws, |world| world.cloud.answer_hook(&group.name, instance, hook, true).map_err(fault)).await
    }

    async fn announce(&self, Announcement { detail_type, detail }: &Announcement) -> Result<(), Fault> {
        self.call(Aws, |world| {
            match (
                detail["pods"].as_u64(),
                detail["workload"].as_str().and_then(|it| it.rsplit('/').next()),
                detail["market"].as_str(),
            ) {
                (Some(pods), Some(workload), Some(market)) => {
                    let next = if market == "spot" { "the next spot group" } else { market };
                    world.say(
                        Voice::Spotfall,
                        format!("fails {} of {workload} over to {next}", counted(pods as usize, "pod")),
                    );
                }
                _ => world.cloud.events.push(envelope(EVENT_SOURCE, detail_type, "", detail.clone(), world.cloud.now)),
            }
            Ok(())
        })
        .await
    }
}

impl Store for Ports<'_> {
    async fn claim(&self, claim: Claim, owner: &str, until: Timestamp, condition: Condition) -> Result<bool, Fault> {
        let is_granted = |world: &mut World| {
            let is_open =
                claim == Claim::Lease && world.is_broken(Safeguard::Lease) && matches!(condition, Condition::FreeAt(_));
            world.store.claim(claim, owner, until, if is_open { Condition::Always } else { condition })
        };
        self.call(Table, |world| Ok(is_granted(world))).await
    }

    async fn last_holder(&self, claim: Claim) -> Result<Option<String>, Fault> {
        self.call(Table, |world| Ok(world.store.claims.get(&claim).map(|(holder, _)| holder.clone()))).await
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

    async fn load(&self) -> Result<Memory, Fault> {
        self.call(Table, |world| {
            let mut memory = world.store.memory.clone();
            if world.is_broken(Safeguard::OrdersCountAsSupply) {
                memory.groups.clear();
            }
            Ok(memory)
        })
        .await
    }

    async fn save(&self, owner: &str, memory: &Memory, _: Timestamp) -> Result<(), Fault> {
        self.call(Table, |world| {
            if world.store.claims.get(&Claim::Lease).is_none_or(|(holder, _)| holder != owner)
                && !world.is_broken(Safeguard::Lease)
            {
                return Err(Fault::Refused("the lease has passed to another invocation".to_owned()));
            }
            world.store.memory.clone_from(memory);
            Ok(())
        })
        .await
    }
}
