//! AWS's notices about instances. An event comes once, so the gravest for each instance is kept, with the
//! time of whatever ends the instance first.

use std::collections::BTreeMap;

use spotfall_model::{
    Group, MemberState, Node, Notice, NoticeKind, Scope, Settings, Snapshot, StoredState, Timestamp, after,
};

use crate::hold_offs::hold_off;
use crate::ids::InstanceId;
use crate::view::OVERDUE;

pub(super) fn note(stored: &mut StoredState, snapshot: &Snapshot, now: Timestamp) {
    let members = snapshot.groups.iter().filter(|_| !snapshot.notices.is_empty()).flat_map(|group| &group.members);
    let pools: BTreeMap<_, _> = members.map(|member| (&member.id, &member.pool)).collect();
    for notice in snapshot.notices.iter().filter(|notice| now < after(notice.deadline, OVERDUE)) {
        let Some(&pool) = pools.get(&notice.instance) else {
            // The next read may be an older one, and list it again.
            let reclaimed = Some(notice).filter(|it| has_just_ended(it, &snapshot.cluster.settings, now));
            stored.notices.extend(reclaimed.map(|it| (it.instance.clone(), it.clone())));
            continue;
        };
        match (stored.notices.get(&notice.instance).map(|known| known.kind), notice.kind) {
            // Maintenance can be put off to a new date, or end.
            (Some(NoticeKind::Maintenance), NoticeKind::Maintenance | NoticeKind::MaintenanceOver) => {}
            (Some(NoticeKind::Interruption), NoticeKind::Maintenance) if now < notice.deadline => {
                stored
                    .notices
                    .entry(notice.instance.clone())
                    .and_modify(|it| it.deadline = it.deadline.min(notice.deadline));
                continue;
            }
            (Some(known), new) if known >= new => continue,
            _ => {}
        }
        let is_overtaken = |it: &&Notice| it.kind == NoticeKind::Maintenance && notice.kind == NoticeKind::Interruption;
        let maintenance = stored.notices.get(&notice.instance).filter(is_overtaken).filter(|it| now < it.deadline);
        let deadline = maintenance.map_or(notice.deadline, |it| it.deadline.min(notice.deadline));
        stored.notices.insert(notice.instance.clone(), Notice { deadline, ..notice.clone() });
        if notice.kind == NoticeKind::Interruption {
            let cause = format!("AWS reclaimed a spot {} in {}", pool.instance_type, pool.zone);
            hold_off(&mut stored.hold_offs, Scope::Pool(pool.clone()), &cause, true, &snapshot.cluster.settings, now);
        }
    }
}

/// A read can still list an instance that AWS has reclaimed. An order on top of it would buy its replacement too.
pub(super) fn mark_reclaimed(
    group: &mut Group,
    stored: &StoredState,
    nodes: &BTreeMap<InstanceId, &Node>,
    settings: &Settings,
    now: Timestamp,
) {
    for member in group.members.iter_mut().filter(|it| it.is_live() && !nodes.contains_key(&InstanceId(&it.id))) {
        if stored.notices.get(&member.id).is_some_and(|it| has_just_ended(it, settings, now)) {
            member.state = MemberState::Terminating;
        }
    }
}

fn has_just_ended(notice: &Notice, settings: &Settings, now: Timestamp) -> bool {
    notice.kind == NoticeKind::Interruption
        && (notice.deadline..after(notice.deadline, settings.stale_read_timeout)).contains(&now)
}
