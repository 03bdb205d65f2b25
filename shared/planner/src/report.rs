//! What the plan says of each pod, each node and the bill.

use std::borrow::Cow;
use std::collections::BTreeMap;

use spotfall_model::{
    Cause, Cost, Explained, FailOver, KeepReason, Market, NodeDecision, NodePlan, Outcome, Pod, PodPlan, Price,
    RoomPlan, Unplaced, counted,
};
use typed_index_collections::{TiSlice, TiVec};

use crate::demand::Demands;
use crate::ids::{GroupId, NodeId};
use crate::provision::{Assignment, Packer, Placement, Provision};
use crate::targets::Targets;
use crate::view::{ClusterView, Membership, NodeView};

/// An outcome can name a pod's own claim, so a workload can have as many as it has pods.
const OUTCOMES_COMPARED: usize = 256;

pub(crate) fn pods<'a>(
    demands: &Demands<'a>,
    provision: &Provision<'a>,
    targets: &Targets,
) -> (Vec<PodPlan>, Vec<FailOver>) {
    let mut by_workload: BTreeMap<String, Vec<(Outcome, Vec<&Pod>)>> = BTreeMap::new();
    let mut add = |pods: &[&'a Pod], workload: &str, outcome: &Outcome| {
        let plans = by_workload.entry(workload.to_owned()).or_default();
        let mut recent = plans.iter().enumerate().rev().take(OUTCOMES_COMPARED);
        let position = recent.find(|(_, (known, _))| known == outcome).map(|it| it.0).unwrap_or_else(|| {
            plans.push((outcome.clone(), Vec::new()));
            plans.len() - 1
        });
        plans[position].1.extend(pods);
    };
    let mut fail_overs: BTreeMap<_, FailOver> = BTreeMap::new();
    for assignment in &provision.assignments {
        let outcome = outcome(&assignment.placement, &provision.packer, targets);
        let fail_over = fail_over(assignment, &provision.packer).filter(|_| matches!(outcome, Outcome::Ordered { .. }));
        for (workload, pods, count) in by_owner(assignment) {
            if let Some(fail_over) = &fail_over {
                let first = || FailOver { workload: workload.to_string(), ..fail_over.clone() };
                fail_overs.entry((workload.clone(), fail_over.to.clone())).or_insert_with(first).pods += count;
            }
            if !pods.is_empty() {
                add(pods, &workload, &outcome);
            }
        }
    }
    for (pod, reason) in &demands.excused {
        add(&[pod], &pod.workload(), &Outcome::Unplaced { reason: Explained(reason.clone()) });
    }
    let plans = by_workload.into_iter().flat_map(|(workload, outcomes)| {
        outcomes.into_iter().map(move |(outcome, pods)| PodPlan {
            workload: workload.clone(),
            pods: pods.into_iter().map(Into::into).collect(),
            outcome: Explained(outcome),
        })
    });
    (plans.collect(), fail_overs.into_values().collect())
}

/// The outcomes for pods that do not exist yet.
pub(crate) fn room(provision: &Provision, targets: &Targets) -> Vec<RoomPlan> {
    let mut by_name = BTreeMap::<_, Vec<RoomPlan>>::new();
    for assignment in provision.assignments.iter().filter(|it| it.demand.pods.is_empty()) {
        let (name, outcome) =
            (&assignment.demand.template.workload, outcome(&assignment.placement, &provision.packer, targets));
        let plans = by_name.entry(name).or_default();
        match plans.iter_mut().find(|plan| plan.outcome.0 == outcome) {
            Some(plan) => plan.pods += assignment.replicas.len(),
            None => plans.push(RoomPlan::new(name, assignment.replicas.len(), outcome)),
        }
    }
    by_name.into_values().flatten().collect()
}

/// An assignment's pods and replicas, by workload. Pods without an owner are placed together, and each is its own.
fn by_owner<'d>(assignment: &Assignment<'d, '_>) -> Vec<(Cow<'d, str>, &'d [&'d Pod], usize)> {
    let (template, pods) = (assignment.demand.template, assignment.pods());
    if template.is_ownerless() {
        return pods.chunks(1).map(|pod| (pod[0].workload(), pod, 1)).collect();
    }
    vec![(template.workload.as_str().into(), pods, assignment.replicas.len())]
}

/// A warning, if some workloads' reasons name only some of the groups.
pub(crate) fn abridgement(pods: &[PodPlan], view: &ClusterView) -> Option<String> {
    let is_abridged = |it: &&PodPlan| matches!(&it.outcome.0, Outcome::Unplaced { reason: Explained(Unplaced::NoGroup { groups }) } if groups.len() < view.groups.len());
    let count = Some(pods.iter().filter(is_abridged).count()).filter(|count| *count > 0)?;
    Some(format!(
        "only the nearest groups are named for {} that no group can take, and `spotfall explain pod/NAME` names all",
        counted(count, "workload")
    ))
}

pub(crate) fn nodes(view: &ClusterView, decisions: TiVec<NodeId, Result<Cause, KeepReason>>) -> Vec<NodePlan> {
    let plan = |(node, decision): (&NodeView, Result<Cause, KeepReason>)| NodePlan {
        name: node.name().clone(),
        group: node.owner.map(|it| it.group.name.clone()),
        fate: Explained(match decision {
            Ok(cause) => NodeDecision::Leaves { cause },
            Err(reason) => NodeDecision::Stays { reason: Explained(reason) },
        }),
    };
    view.nodes.iter().zip(decisions).map(plan).collect()
}

pub(crate) fn cost(
    view: &ClusterView,
    decisions: &TiSlice<NodeId, Result<Cause, KeepReason>>,
    new_nodes: Price,
) -> Cost {
    let now: u64 = view.groups.iter().flat_map(|group| group.live_members()).map(|member| member.price.0).sum();
    let leaving = view.nodes.iter().filter(|node| decisions[node.id].is_ok()).filter_map(|node| node.owner);
    let mut spare: TiVec<GroupId, _> = view.groups.iter().map(|group| group.live() - group.min).collect();
    let mut saved = 0;
    for Membership { group, member } in leaving.filter(|it| it.member.is_live()) {
        // At its minimum a group replaces the member, unless new nodes do.
        if member.weight <= spare[group.id] || new_nodes.0 > 0 {
            spare[group.id] -= member.weight;
            saved += member.price.0;
        }
    }
    Cost { now: Price(now).dollars(), planned: Price((now + new_nodes.0).saturating_sub(saved)).dollars() }
}

fn outcome(placement: &Placement, packer: &Packer, targets: &Targets) -> Outcome {
    let (id, bin) = match *placement {
        Placement::Usable(_) => return Outcome::Fits,
        Placement::Arriving(_) => return Outcome::Arriving,
        Placement::Nowhere(ref reason) => return Outcome::Unplaced { reason: Explained(Unplaced::clone(reason)) },
        Placement::Planned { option, bin } => (option, bin),
    };
    let option = packer.option(id);
    let (group, market) = (option.group.name.clone(), option.market);
    if option.is_ordered {
        Outcome::Awaiting { group, market }
    } else if !targets.orders_from(option.group) {
        Outcome::Deferred { group }
    } else if !packer.is_sure(id, bin) {
        Outcome::NextRound { group }
    } else {
        let zone_promised = option.zone.is_some() && !option.is_speculative;
        Outcome::Ordered { group, market, zone: option.zone.map(str::to_owned), zone_promised }
    }
}

/// Going to on-demand in place of spot is a fail-over. So is going to the next spot group, but
/// only from one that these very pods were waiting on.
fn fail_over(assignment: &Assignment, packer: &Packer) -> Option<FailOver> {
    let (demand, option) = (assignment.demand, packer.option_of(&assignment.placement)?);
    let passed_over = assignment.passed_over.iter().filter(|(priority, spot)| match option.market {
        Market::OnDemand => *priority >= option.group.priority,
        Market::Spot => demand.stored.spot_groups.contains(&spot.group) && spot.group != option.group.name,
    });
    let from: Vec<_> = passed_over.map(|(_, spot)| spot.clone()).collect();
    (!from.is_empty() && demand.source.can_fail_over()).then(|| FailOver {
        workload: demand.template.workload.clone(),
        pods: 0,
        from,
        to: option.group.name.clone(),
        market: option.market,
    })
}
