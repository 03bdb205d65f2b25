use std::collections::BTreeSet;

use spotfall_engine::{Announcement, Cloud, EVENT_SOURCE, Fault, LaunchReply, Subject};
use spotfall_inventory::aws::Account;
use spotfall_model::{Group, GroupKind, Launch, OWN_HOOK, SignedDuration, Units, counted};

use super::{PassDeeds, Ports};
use crate::cloud::{Actor, AwsError, CloudModel, envelope};
use crate::faults::Service::Aws;
use crate::world::World;
use crate::{Safeguard, Voice};

impl Cloud for Ports<'_> {
    async fn list_groups(&self, _: &str) -> Result<Account, Fault> {
        self.call(Aws, |world| {
            let mut account = world.cloud_as_read().list_groups();
            if world.is_broken(Safeguard::Settings) {
                let groups = account.auto_scaling_groups.values_mut();
                groups.for_each(|group| group.tags.retain(|tag| tag.key != "spotfall/prepaid"));
            }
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
            self.has_missed_members.set(false);
            if world.strikes(|faults| faults.partial_read) {
                let unlucky = world.cloud.groups[world.random.usize(..world.cloud.groups.len())].id.clone();
                world.referee.note_hindrance(world.cloud.now);
                self.has_missed_members.set(account.fleet_members.remove(&unlucky).is_some_and(|it| !it.is_empty()));
                account.hooks.retain(|hook| hook.auto_scaling_group_name != unlucky);
                account.hooks_described.remove(&unlucky);
                account.faults.insert(unlucky, "it could not be read".to_owned());
            }
            Ok(())
        })
        .await
    }

    async fn manages(&self, _: &str, subject: Subject<'_>) -> Result<bool, Fault> {
        self.call(Aws, |world| match subject {
            Subject::Group(name) => Ok(world.cloud.group_index(name).is_some()),
            Subject::Instance(id) => Ok(world.cloud.index_of(id).is_some()),
        })
        .await
    }

    async fn launch(&self, group: &Group, Launch { token, zone, units, at }: &Launch) -> Result<LaunchReply, Fault> {
        self.resize(group, |world| {
            world.referee.judge_launch(zone, *at, world.cloud.now);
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
            let before = group.subdivision.rounded_down(group.target).0;
            world.referee.judge_target(&group.name, target, &world.cloud);
            if group.kind == GroupKind::AutoScaling {
                world.cloud.set_desired_capacity(&group.name, target, Actor::Spotfall)?;
            } else {
                let is_stuck = world.strikes(|faults| faults.stuck_fleet);
                world.cloud.modification_time = SignedDuration::from_secs(if is_stuck { 150 } else { 2 });
                if is_stuck {
                    world.referee.note_hindrance(world.cloud.now + world.cloud.modification_time);
                }
                world.cloud.modify_fleet(
                    &group.name,
                    target,
                    world.is_broken(Safeguard::NoTermination),
                    Actor::Spotfall,
                )?;
            }
            let verb = if target > before { "raises" } else { "lowers" };
            Ok(((), format!("{verb} {} from {before} to {target}", group.name)))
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
            let node = world.cloud.index_of(id).map(|index| world.cloud.instances[index].node_name());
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

    async fn set_own_hook(&self, group: &Group, timeout: Option<u32>) -> Result<(), Fault> {
        self.call(Aws, |world| {
            match timeout {
                Some(seconds) => world.cloud.put_hook(&group.name, OWN_HOOK, SignedDuration::from_secs(seconds.into())),
                None => world.cloud.delete_hook(&group.name, OWN_HOOK),
            }
            .map_err(fault)
        })
        .await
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

impl Ports<'_> {
    /// A call that may change a group's size, told in the timeline and shown to the referee.
    async fn resize<T>(
        &self,
        group: &Group,
        effect: impl FnOnce(&mut World) -> Result<(T, String), AwsError>,
    ) -> Result<T, Fault> {
        self.call(Aws, |world| {
            let index =
                world.cloud.group_index(&group.name).ok_or_else(|| Fault::Refused("no such group".to_owned()))?;
            let (before, target) = (world.cloud.size(index), world.cloud.latest_target(index));
            let (answer, news) = effect(world).map_err(fault)?;
            world.say(Voice::Spotfall, news.replace(&group.name, &world.cloud.groups[index].spec.name));
            // A launch that lands as its order is withdrawn makes the group grow too.
            let is_order = world.cloud.size(index) > before && world.cloud.latest_target(index) >= target;
            // The pass reads AWS a moment after the cluster, and may have seen a warning that came in between.
            let is_for_move = is_order && !world.cloud.running().any(|it| it.warned.is_some());
            self.pass.update(|pass| PassDeeds { has_ordered: pass.has_ordered || is_for_move, ..pass });
            world.referee.judge_resize(index, before, &world.cluster.state, &world.cloud);
            Ok(answer)
        })
        .await
    }
}

impl World {
    fn cloud_as_read(&mut self) -> &CloudModel {
        let is_stale = self.strikes(|faults| faults.stale_read);
        self.stale_cloud.as_ref().filter(|_| is_stale).unwrap_or(&self.cloud)
    }
}

fn fault(AwsError { code, message }: AwsError) -> Fault {
    if code == "FleetNotInModifiableState" { Fault::Busy(message) } else { Fault::Refused(message) }
}
