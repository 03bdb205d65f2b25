//! Times each member from when it is first seen until its node has started.

use std::collections::BTreeMap;

use spotfall_model::stored::{Boot, Launched, StoredGroup};
use spotfall_model::{Group, GroupKind, Member, MemberState, Node, Scope, Settings, StoredState, Timestamp, after};

use crate::hold_offs::hold_off;
use crate::ids::InstanceId;
use crate::view::{
    GroupView, Membership, failed_zone_time, group_boot_timeout, has_started, is_being_removed, is_doomed, is_young,
};

/// For each member that has no Node yet, a young one, or one left from its last time in the group.
pub(super) fn start_clocks(
    stored: &mut StoredGroup,
    group: &Group,
    nodes: &BTreeMap<InstanceId, &Node>,
    last_pass: Option<Timestamp>,
    settings: &Settings,
    now: Timestamp,
) {
    if !group.unlisted.is_zero() {
        return;
    }
    let is_member = |id: &String| group.members.iter().any(|member| member.id == *id);
    stored.deleted_nodes.retain(|id, _| !nodes.contains_key(&InstanceId(id)) && is_member(id));
    let mut known = std::mem::take(&mut stored.booting);
    let is_unready = |member: &&Member| nodes.get(&InstanceId(&member.id)).is_some_and(|node| !node.is_ready);
    let was_unready = stored.unready.replace(group.live_members().filter(is_unready).map(|it| it.id.clone()).collect());
    let last_look = last_pass.filter(|_| was_unready.is_some()).map(|at| after(at, -settings.stale_read_timeout));
    for member in group.live_members() {
        let node = nodes.get(&InstanceId(&member.id)).copied();
        let witnessed = !stored.orders.is_empty()
            || stored.last_order.is_some_and(|at| Some(at) >= last_pass)
            || stored.launches.iter().any(|launch| launch.zone == member.pool.zone)
            || stored.launched.get(&member.id).is_some_and(|it| it.ours);
        if node.is_none() && !known.contains_key(&member.id) {
            let launched = Launched { pool: member.pool.clone(), at: now, ours: false };
            stored.launched.entry(member.id.clone()).or_insert(launched);
            stored.launched_after.extend(last_look.filter(|_| witnessed).map(|at| (member.id.clone(), at)));
            let may_be_ours = stored.last_order.is_some_and(|at| now <= after(at, settings.spot_patience));
            if !may_be_ours && stored.failed_zones.contains_key(&member.pool.zone) {
                stored.unasked.insert(member.id.clone());
            }
        }
        // Had it been a member at the last look, it would have been unready then. So it is out of a warm pool.
        let is_back = node.filter(|node| !node.is_ready && group.kind == GroupKind::AutoScaling).is_some_and(|node| {
            member.state == MemberState::Pending
                || last_look.is_some_and(|at| node.since < at)
                    && !was_unready.iter().any(|ids| ids.contains(&member.id))
        });
        let since = match node {
            Some(node) if is_young(node, settings, now) => Some(node.created),
            _ => (node.is_none() || is_back).then_some(now),
        };
        let boot = known.remove(&member.id).or(since.map(|since| Boot { since, witnessed, failed: false }));
        stored.booting.extend(boot.map(|boot| (member.id.clone(), boot)));
    }
    stored.launched_after.retain(|id, _| stored.booting.contains_key(id));
    stored.unasked.retain(|id| stored.booting.contains_key(id));
}

/// A try for a zone counts once it has brought an instance, since an order that was planned may never have been placed.
pub(super) fn count_zone_attempts(
    stored: &mut StoredState,
    group: &Group,
    nodes: &BTreeMap<InstanceId, &Node>,
    now: Timestamp,
) {
    let Some(StoredGroup { booting, .. }) = stored.groups.get(&group.name) else { return };
    let newest = booting.values().map(|boot| boot.since).max();
    let newest_node = booting.keys().filter_map(|id| nodes.get(&InstanceId(id))).map(|node| node.created).max();
    for workload in stored.workloads.values_mut() {
        let Some(planned) = workload.open_zone_attempts.get_mut(&group.name) else { continue };
        if newest > Some(*planned) {
            workload.open_zone_attempts.remove(&group.name);
            *workload.zone_attempts.entry(group.name.clone()).or_default() += 1;
            workload.last_miss = Some(now);
        } else {
            // An earlier instance that has started is timed from its Node from here on, and must not pass for a new one.
            *planned = newest_node.map_or(*planned, |created| created.max(*planned));
        }
    }
}

/// Ends the boots that have succeeded. One that runs out of time holds off its group, once.
pub(super) fn stop_clocks(
    stored: &mut StoredState,
    group: &GroupView,
    nodes: &BTreeMap<InstanceId, &Node>,
    settings: &Settings,
    now: Timestamp,
) {
    let timeout = group_boot_timeout(group, settings);
    for member in &group.members {
        let Some(mut boot) = stored.groups[&group.name].booting.get(&member.id).copied() else { continue };
        let problem = match nodes.get(&InstanceId(&member.id)) {
            // That an instance on its way out does not start says nothing of its group.
            None if is_doomed(Membership { group, member }, stored, settings, now) => continue,
            Some(node) if node.marks.removal.is_some() || is_being_removed(node, Some(member), settings, now) => {
                continue;
            }
            None => Some("did not join the cluster"),
            Some(node) => (!has_started(node, settings)).then_some("did not become ready"),
        };
        let StoredGroup { booting, failed_zones, .. } = stored.groups.entry(group.name.clone()).or_default();
        match problem {
            None => _ = booting.remove(&member.id),
            Some(problem) if !boot.failed && now >= after(boot.since, timeout) => {
                boot.failed = true;
                booting.insert(member.id.clone(), boot);
                let in_zone = || group.members.iter().filter(|it| it.pool.zone == member.pool.zone);
                let failed = in_zone().filter(|it| booting.get(&it.id).is_some_and(|boot| boot.failed));
                let joined_since = in_zone()
                    .filter_map(|it| nodes.get(&InstanceId(&it.id)))
                    .filter(|node| node.created >= boot.since && has_started(node, settings));
                if failed.count() >= joined_since.count() {
                    failed_zones.insert(member.pool.zone.clone(), after(now, failed_zone_time(group, settings)));
                }
                let id = &member.id;
                let cause = format!("{id} {problem} within {timeout:#}; check its user data, role and network");
                hold_off(&mut stored.hold_offs, Scope::Group(group.name.clone()), &cause, false, settings, now);
            }
            Some(_) => {}
        }
    }
}
