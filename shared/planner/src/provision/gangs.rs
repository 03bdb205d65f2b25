//! Room for all of a gang, or for none. What a failed attempt has placed is dropped, so the next gang can have it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use spotfall_model::{Effect, Explained, Resources, Toleration, Unplaced, labels};
use spotfall_simulator::Profile;

use super::assignment::{Assignment, replicas};
use super::packer::Packer;
use super::state::Confinement;
use crate::demand::{GangDemand, shared_keys};
use crate::ids::NodeId;
use crate::view::ClusterView;

struct Attempt<'d, 'a> {
    packer: Packer<'a>,
    assignments: Vec<Assignment<'d, 'a>>,
}

pub(super) fn pack<'d, 'a>(packer: &mut Packer<'a>, gang: &'d GangDemand<'a>) -> Vec<Assignment<'d, 'a>> {
    if let Some(reason) = gang.refusal.clone().or(packer.must_stop().then_some(Unplaced::OutOfTime)) {
        return gang.demands.iter().map(|it| Assignment::nowhere(it, 0..it.count, reason.clone())).collect();
    }
    let mut best = best_attempt(packer, gang, false);
    // Under a limit, small nodes can use up the room that larger ones would have been enough in: from a pool best avoided,
    // or from spot once patience with it has run out.
    let has_passed_over = || {
        packer.options().any(|(_, option, _)| option.discouraged.is_some())
            || (best.placed() > 0 && gang.demands.iter().any(|it| it.market.is_urgent()))
    };
    if !best.suffices(gang) && has_passed_over() {
        best = Some(best_attempt(packer, gang, true)).filter(|it| it.suffices(gang)).unwrap_or(best);
    }
    if !best.suffices(gang) {
        return best.into_refusal(gang);
    }
    *packer = best.packer;
    best.assignments
}

fn best_attempt<'d, 'a>(packer: &Packer<'a>, gang: &'d GangDemand<'a>, is_last_resort: bool) -> Attempt<'d, 'a> {
    // The first pod's place decides the others' zone, so each zone is tried for the whole gang.
    let shares_zone = shared_keys(&gang.demands).any(labels::is_zonal);
    let zones = if shares_zone { packer.zones() } else { BTreeSet::new() };
    let room = shared_keys(&gang.demands).any(|key| key == labels::HOSTNAME).then(|| gang.least_requests());
    let attempt = |zone| {
        let mut packer = packer.clone();
        Attempt {
            assignments: packer.pack_in(Confinement { zone, room: room.clone(), is_last_resort }, &gang.demands),
            packer,
        }
    };
    let drawn_to = shares_zone.then(|| zone_of_first_pod(packer, gang)).flatten();
    // A new node is the emptiest, and draws the pod in its turn.
    let is_shunned = |zone, it: &Attempt| {
        drawn_to.is_some_and(|it| it != zone) && it.count(|it| it.placement.option().is_some()) == 0
    };
    let best_of = |zones: BTreeSet<_>| {
        let attempts = zones.into_iter().map(|zone| (zone, attempt(Some(zone))));
        attempts.min_by_key(|(zone, it)| (!it.suffices(gang), is_shunned(*zone, it), it.rank())).map(|(_, it)| it)
    };
    let mut best = best_of(zones).unwrap_or_else(|| attempt(None));
    // A zone counts for spread only once it has a node, so one that has too little room is better left without.
    if !shares_zone && !best.suffices(gang) && gang.demands.iter().any(|it| it.zonal_spread_key().is_some()) {
        best = best_of(packer.zones()).filter(|it| it.suffices(gang)).unwrap_or(best);
    }
    best
}

/// Where the scheduler will put it, if it tolerates the taint that would steer it away from [`decoys`].
fn zone_of_first_pod<'a>(packer: &Packer<'a>, gang: &GangDemand<'a>) -> Option<&'a str> {
    let tolerates_all = |it: &Toleration| it.key.is_none() && it.effect.is_none_or(|it| it == Effect::PreferNoSchedule);
    let first =
        gang.demands.first().filter(|it| !it.pods.is_empty() && it.template.tolerations.iter().any(tolerates_all))?;
    let mut packer = packer.clone();
    let placed = packer.pack_as_scheduler(std::slice::from_ref(first));
    packer.zone_of(&placed.first()?.placement)
}

/// Where a gang's room is ready, the nodes elsewhere that could take its first pod. If the scheduler scores one of them
/// highest, the others cannot follow, and it does the same at every try.
pub(super) fn decoys(
    packer: &Packer,
    gang: &GangDemand,
    placed: &[Assignment],
    view: &ClusterView,
) -> BTreeSet<NodeId> {
    let first = placed.first().filter(|it| !it.pods().is_empty() && shared_keys(&gang.demands).next().is_some());
    let is_ready = placed.iter().all(|it| it.placement.node().is_some() || it.placement.is_nowhere());
    let Some(home) = first.and_then(|it| it.placement.node()).filter(|_| is_ready) else { return BTreeSet::new() };
    let domain = |node: NodeId, key| view.nodes[node].shape.labels.get(key);
    let elsewhere = packer
        .usable_nodes()
        .filter(|(node, ..)| shared_keys(&gang.demands).any(|key| domain(*node, key) != domain(home, key)));
    let takes_pod = |(node, profile, free): &(NodeId, &Profile, &Resources)| {
        let mut pods = gang.demands.iter().map(|it| it.template);
        pods.any(|pod| pod.requests.fits_in(free) && profile.admits(view.nodes[*node].name(), pod))
    };
    elsewhere.filter(takes_pod).map(|(node, ..)| node).collect()
}

impl<'d, 'a> Attempt<'d, 'a> {
    fn count(&self, counts: impl Fn(&Assignment) -> bool) -> usize {
        replicas(&self.assignments, counts)
    }

    fn placed(&self) -> usize {
        self.count(|it| !it.placement.is_nowhere())
    }

    fn suffices(&self, gang: &GangDemand) -> bool {
        let placed_of = |task| {
            let is_of_task =
                |it: &Assignment| it.demand.template.gang.iter().any(|it| it.task.as_deref() == Some(task));
            self.count(|it| is_of_task(it) && !it.placement.is_nowhere())
        };
        self.placed() >= gang.needed && gang.needed_by_task.iter().all(|&(task, needed)| placed_of(task) >= needed)
    }

    /// Lowest is best. What has been bought is used before more is, and what has come before what is on its way.
    fn rank(&self) -> impl Ord + use<> {
        let options = self.assignments.iter().filter_map(|it| self.packer.option_of(&it.placement));
        let new_priority =
            options.filter(|option| !option.is_ordered).map(|option| Reverse(option.group.priority)).max();
        let (ordered, arriving) =
            (self.count(|it| !it.placement.has_instance()), self.count(|it| it.placement.node().is_none()));
        (Reverse(self.placed()), new_priority, self.packer.bill(), ordered, arriving)
    }

    fn into_refusal(self, gang: &'d GangDemand<'a>) -> Vec<Assignment<'d, 'a>> {
        let stuck = self.assignments.iter().find_map(|it| Some((it.placement.reason()?.clone(), &it.passed_over)));
        let (name, passed_over) = (gang.name.clone(), stuck.as_ref().map(|(_, it)| (*it).clone()).unwrap_or_default());
        let reason = match stuck {
            Some((passing @ (Unplaced::Untried | Unplaced::OutOfTime), _)) => passing,
            Some((cause, _)) => Unplaced::NotAll {
                gang: name,
                needed: gang.needed,
                possible: self.placed(),
                cause: Explained(cause).into(),
            },
            None => Unplaced::GangFault { gang: name, problem: "has too few pods of one of its tasks".to_owned() },
        };
        let refuse = |it| Assignment {
            passed_over: passed_over.clone(),
            ..Assignment::nowhere(it, 0..it.count, reason.clone())
        };
        gang.demands.iter().map(refuse).collect()
    }
}
