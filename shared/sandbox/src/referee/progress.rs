//! At all times: nothing waits long while room could be bought, and no node is paid for long for nothing.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use spotfall_model::{
    Cause, Headroom, Market, Node, Patience, PodSpec, ProvisioningRequest, RequestState, SignedDuration, Timestamp,
};

use super::{Sight, ahead, refuses_eviction, room};
use crate::cloud::{Failure, Outage};

const TICK: SignedDuration = SignedDuration::from_secs(60);
/// A GPU is advertised this long after its node is Ready, at the latest.
const DRIVER_TIME: SignedDuration = SignedDuration::from_secs(20);
/// Kubernetes leaves pods on an unready node for this long, and they may block its removal.
const TOLERATION: SignedDuration = SignedDuration::from_mins(5);
const INTERVAL: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub(super) struct Progress {
    last: Option<Timestamp>,
    /// By complaint: for how long it has been Spotfall's to put right.
    clocks: BTreeMap<String, Clock>,
}

#[derive(Clone, Copy, Default)]
struct Clock {
    elapsed: SignedDuration,
    /// The most that has been allowed. Time that was rightly spent is not held against Spotfall later.
    allowed: SignedDuration,
}

/// Something that is not as it should be.
struct Lag {
    complaint: String,
    can_be_helped: bool,
    allowed: SignedDuration,
}

impl Progress {
    pub(super) fn observe(&mut self, sight: Sight) -> Vec<String> {
        let now = sight.cloud.now;
        let passed = now.duration_since(*self.last.get_or_insert(now));
        if passed < INTERVAL {
            return Vec::new();
        }
        self.last = Some(now);
        // After a crash, the next tick takes over.
        let is_able = !sight.cluster.settings.paused && sight.weather.incapacity.is_none_or(|at| now > at + TICK);

        let (before, mut objections) = (std::mem::take(&mut self.clocks), Vec::new());
        let lags = waits(sight).chain(requests(sight)).chain(headroom(sight)).chain(empty(sight)).chain(dead(sight));
        for Lag { complaint, can_be_helped, allowed } in lags {
            let mut clock = before.get(&complaint).copied().unwrap_or_default();
            clock.elapsed += if is_able && can_be_helped { passed } else { SignedDuration::ZERO };
            clock.allowed = clock.allowed.max(allowed);
            if clock.elapsed > clock.allowed {
                objections.push(format!("{complaint} for {:#}", std::mem::take(&mut clock).elapsed));
            }
            self.clocks.insert(complaint, clock);
        }
        objections
    }
}

fn waits(sight: Sight<'_>) -> impl Iterator<Item = Lag> {
    room::for_pending_pods(sight).map(move |(pod, can_be_helped)| Lag {
        complaint: format!("{} was pending while room could be bought", pod.name),
        can_be_helped,
        allowed: allowed_wait(&pod.spec, pod.created, sight),
    })
}

fn requests(sight: Sight<'_>) -> impl Iterator<Item = Lag> {
    ahead::open_requests(sight.cluster).map(move |(request, (template, count))| Lag {
        complaint: format!("the request {} was open while room could be bought", request.name),
        can_be_helped: room::could_be_bought(template, *count, sight),
        allowed: allowed_wait(template, request.created, sight),
    })
}

fn headroom(sight @ Sight { cluster, cloud, weather, .. }: Sight) -> Option<Lag> {
    let all = ahead::headroom(cluster, cloud.now);
    if all.is_empty() || ahead::fit(&all, cluster, ahead::is_open_to_pods) || ahead::fit_once_drained(&all, cluster) {
        return None;
    }
    let (cluster, by_node) = (ahead::with_templates(&all, cluster), OnceCell::new());
    let could_be_bought = |it: &Headroom| {
        // Two entries for one workload repel each other as its replicas do.
        let is_alike =
            |other: &&Headroom| !it.template.labels.is_empty() && other.template.labels == it.template.labels;
        let count = cluster.headroom.iter().filter(is_alike).map(|it| it.count).sum::<usize>().max(it.count);
        room::could_be_bought(&it.template, count, Sight { cluster: &cluster, cloud, weather, by_node: &by_node })
    };
    Some(Lag {
        complaint: "the headroom was short while room could be bought".to_owned(),
        can_be_helped: !ahead::must_give_way(&cluster) && cluster.headroom.iter().all(could_be_bought),
        allowed: allowed_wait(&all[0].0, weather.began?, sight) + TICK,
    })
}

/// Two rounds of a tick and a boot, since the scheduler may give the first node to other pods. Changes
/// from outside can cost two more, and each outage costs the time that it takes to find it out.
fn allowed_wait(pod: &PodSpec, created: Timestamp, Sight { cluster, cloud, weather, .. }: Sight) -> SignedDuration {
    let (settings, round) = (&cluster.settings, TICK + cloud.boot_time + DRIVER_TIME);
    let changes = weather.changes.iter().rev().take(2).filter(|at| **at > created).count();
    let discovery = |outage: &Outage| {
        let patience = if outage.market == Market::Spot { settings.spot_patience } else { settings.on_demand_patience };
        let groups = cloud.groups.iter().map(|group| &group.spec);
        let affected = groups.filter(|group| group.market == outage.market || group.on_demand_base > 0);
        let of_group = affected.map(|group| match outage.launches {
            Failure::NeverJoin => settings.boot_timeout + settings.max_hold_off,
            _ if group.launches_synchronously() && settings.launch_instances => SignedDuration::ZERO,
            _ => patience,
        });
        of_group.sum::<SignedDuration>()
    };
    let own_patience = if let Patience::Fixed(wait) = pod.purchase.patience { wait } else { SignedDuration::ZERO };
    // An instance that will never join looks like room on its way until its time is up.
    let was_felt = |(outage, last): &&(Outage, Timestamp)| {
        let lingers = if outage.launches == Failure::NeverJoin { settings.boot_timeout } else { SignedDuration::ZERO };
        *last + lingers >= created
    };
    // A gang that trouble has kept from starting in time sits out a pause, and the next is twice as long.
    let has_met_trouble = weather.outages.iter().any(|it| was_felt(&it)) || weather.incapacity > Some(created);
    let pauses = if pod.gang.is_some() && has_met_trouble { settings.gang_timeout * 3 } else { SignedDuration::ZERO };
    round * (2 + changes as i32)
        + weather.outages.iter().filter(was_felt).map(|(outage, _)| discovery(outage)).sum()
        + own_patience
        + pod.purchase.delay
        + pauses
}

fn empty(sight: Sight) -> Vec<Lag> {
    let (Sight { cluster, cloud, .. }, settings) = (sight, &sight.cluster.settings);
    let (in_gangs, alone): (Vec<_>, Vec<_>) = cluster
        .pods
        .iter()
        .filter(|pod| pod.node.is_none())
        .partition(|pod| ahead::needed_with(&pod.spec, cluster) > 1);
    // A gang or a request may keep nodes for a time, and then has to give them back.
    let kept_for = |request: &ProvisioningRequest| match request.state() {
        RequestState::Open => settings.gang_timeout,
        RequestState::Booked(_) => settings.gang_timeout + ProvisioningRequest::BOOKING_TIME,
        RequestState::Over | RequestState::Failed => SignedDuration::ZERO,
    };
    let gangs = BTreeSet::from_iter(in_gangs.iter().map(|pod| &pod.spec.gang)).len() as i32;
    let kept_for = settings.gang_timeout * gangs + cluster.requests.iter().map(kept_for).sum();
    let headroom = ahead::headroom(cluster, cloud.now);
    let is_headroom = |node: &Node| {
        !headroom.is_empty()
            && ahead::fit_in_each_order(
                &headroom,
                &ahead::without(cluster, |it| it.name == node.name),
                ahead::is_open_to_pods,
            )
            .contains(&false)
    };
    let may_be_wanted = !alone.is_empty()
        || cluster.nodes.iter().any(|it| it.marks.removal.is_some() && sight.workload_pods(it).next().is_some());
    let is_hindered = is_much_unready(sight) || sight.weather.hindrance.is_some_and(|last| cloud.now < last + TICK);
    let mut sizes = BTreeMap::new();
    let lag = |node: &Node| {
        let instance = sight
            .instance_of(node)
            .filter(|it| it.is_live() && sight.workload_pods(node).next().is_none() && !is_headroom(node))?;
        let (group, members) = (&cloud.groups[instance.group].spec, cloud.members(instance.group));
        let (live, on_demand) = *sizes.entry(instance.group).or_insert_with(|| {
            (
                cloud.live_units(instance.group),
                members.filter(|it| it.market == Market::OnDemand).map(|it| it.weight).sum::<u32>(),
            )
        });
        let is_spare = live - instance.weight >= group.min.max(group.on_demand_base)
            && (instance.market == Market::Spot || on_demand - instance.weight >= group.on_demand_base);
        let is_left_alone = !settings.scale_down
            || settings.disruption_budgets.iter().any(|it| it.covers(Cause::Empty) && it.holds_at(cloud.now))
            || group.tags.contains_key("spotfall/scale-down")
            || cloud.is_upgrading(instance.group);
        // A fleet's open order would be cancelled with it.
        let is_filled = live >= cloud.latest_target(instance.group);
        Some(Lag {
            complaint: format!("{} was paid for while it was empty", node.name),
            can_be_helped: is_spare && is_filled && !is_left_alone && !is_hindered,
            allowed: settings.scale_down_interval + settings.empty_time + TICK * 4 + kept_for,
        })
    };
    cluster.nodes.iter().filter(|node| node.is_ready && !may_be_wanted).filter_map(lag).collect()
}

fn dead(sight: Sight) -> Vec<Lag> {
    let (settings, is_halted) = (&sight.cluster.settings, is_much_unready(sight));
    let lag = |node: &Node| {
        let instance = sight.instance_of(node).filter(|it| it.is_live())?;
        let is_pinned = sight.workload_pods(node).any(|pod| !pod.is_terminating() && refuses_eviction(pod));
        Some(Lag {
            complaint: format!("{} was left unready", node.name),
            can_be_helped: !is_pinned && !is_halted && !sight.cloud.is_upgrading(instance.group),
            allowed: settings.unready_time.max(TOLERATION) + settings.boot_timeout + TICK * 4,
        })
    };
    sight.cluster.nodes.iter().filter(|node| !node.is_ready).filter_map(lag).collect()
}

/// Removals then halt, as the settings ask.
fn is_much_unready(Sight { cluster, .. }: Sight) -> bool {
    let unready = cluster.nodes.iter().filter(|node| !node.is_ready).count();
    unready > cluster.settings.ok_unready_count as usize
        && unready * 100 > cluster.nodes.len() * cluster.settings.max_unready_percent as usize
}
