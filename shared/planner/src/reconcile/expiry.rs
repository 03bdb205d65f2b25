//! Every entry of the stored state expires, or goes with the thing that it describes.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use spotfall_model::stored::StoredGroup;
use spotfall_model::{
    Backoff, ClusterState, Group, GroupFault, MemberState, Pod, Settings, SignedDuration, Snapshot, StoredState,
    Timestamp, after,
};

use crate::hold_offs::is_forgotten;
use crate::view::OVERDUE;

/// After this long a launch has either happened, and the group shows it, or never will. To replay
/// it then would buy for demand that may have gone.
const REPLAYED_FOR: SignedDuration = SignedDuration::from_secs(40);
/// Hooks are read from a cache, which shows a change within this time.
const HOOK_READ_LAG: SignedDuration = SignedDuration::from_mins(1);

pub(super) fn expire(stored: &mut StoredState, snapshot: &Snapshot, now: Timestamp) {
    let settings = &snapshot.cluster.settings;
    stored.groups.retain(|name, _| snapshot.groups.iter().any(|group| group.name == *name));
    stored.hold_offs.retain(|hold_off| !is_forgotten(&hold_off.backoff, settings, now));
    let is_node = |name: &String| snapshot.cluster.nodes.iter().any(|node| node.name == *name);
    stored.undone.retain(|name, backoff| !is_forgotten(backoff, settings, now) || is_node(name));
    stored.recent_launches.retain(|(at, _)| now < after(*at, SignedDuration::from_mins(1)));
    stored.failed_returns.take_if(|backoff| is_forgotten(backoff, settings, now));
    stored.node_deletion_refused.take_if(|refusal| now >= refusal.retry_at);
    let members = LazyCell::new(|| pods_by_gang(&snapshot.cluster));
    for (name, gang) in &mut stored.gangs {
        let overdue = gang.since.take_if(|since| now >= after(*since, settings.gang_timeout));
        if overdue.is_some_and(|since| !members.get(name).is_some_and(|pods| have_started_since(pods, since))) {
            gang.pause = Some(next_pause(gang.pause, settings, now));
        }
    }
    // Gone before an overdue removal is undone, or the notice would begin it again.
    stored.notices.retain(|_, notice| now < after(notice.deadline, OVERDUE));
}

/// A gang that does not start is kept no room for a while, in which its nodes are removed as any empty ones are.
fn next_pause(last: Option<Backoff>, settings: &Settings, now: Timestamp) -> Backoff {
    let strikes = last.map_or(0, |pause| pause.strikes);
    let least = settings.gang_timeout.max((settings.empty_time + settings.scale_down_interval) * 2);
    let wait = least.saturating_mul(1 << strikes.min(16)).min(settings.fruitless_pause.max(least));
    Backoff { until: after(now, wait), strikes: strikes + 1 }
}

fn pods_by_gang(cluster: &ClusterState) -> BTreeMap<&String, Vec<&Pod>> {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for pod in &cluster.pods {
        cluster.gang_of(&pod.spec).into_iter().for_each(|(name, _)| members.entry(name).or_default().push(pod));
    }
    members
}

/// A gang may have started and lost pods again with no pass in between.
fn have_started_since(pods: &[&Pod], since: Timestamp) -> bool {
    pods.iter().any(|pod| pod.node.is_some()) && pods.iter().all(|pod| pod.node.is_some() || pod.created > since)
}

/// Our own writes correct a read only for so long, since someone else may have changed the group after them.
pub(super) fn expire_group(stored: &mut StoredGroup, read: &Group, settings: &Settings, now: Timestamp) {
    let is_recent = |at: Timestamp| now < after(at, settings.stale_read_timeout);
    let awaits_adoption = |at: Timestamp| read.live() > read.target && now < after(at, settings.on_demand_patience);
    stored.write.take_if(|write| !is_recent(write.at) && !read.modifying);
    stored.earlier_writes.retain(|write| is_recent(write.at));
    stored.launched.retain(|_, launched| is_recent(launched.at) || launched.ours && awaits_adoption(launched.at));
    stored.ended.retain(|_, at| is_recent(*at));
    stored.failed_zones.retain(|_, until| now < *until);
    stored.launches.retain(|launch| now < after(launch.at, REPLAYED_FOR));
    stored.launch_denied_until.take_if(|until| *until <= now);
    stored.hook_changed.take_if(|at| now >= after(*at, HOOK_READ_LAG));
    let is_unreadable = matches!(read.fault, Some(GroupFault::Unreadable { .. }));
    stored.unreadable_since = is_unreadable.then(|| stored.unreadable_since.unwrap_or(now));
    stored.modifying_since = read.modifying.then(|| stored.modifying_since.unwrap_or(now));
}

/// Forgets the heartbeats and completions for members that no hook holds any more.
pub(super) fn forget_released(stored: &mut StoredGroup, group: &Group) {
    let is_held = |id: &String| group.members.iter().any(|it| it.id == *id && it.state == MemberState::AwaitingHook);
    stored.heartbeats.retain(|id, _| is_held(id));
    stored.released.retain(is_held);
}
