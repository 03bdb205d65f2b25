//! What becomes of each gang: its clock, and for a ProvisioningRequest, its conditions.

use std::collections::{BTreeMap, BTreeSet};

use spotfall_model::stored::StoredGang;
use spotfall_model::{Action, ProvisioningRequest, RequestCondition, RequestState, SignedDuration, Unplaced};

use crate::demand::{Demands, Requests, Source};
use crate::effects::Effects;
use crate::provision::{Assignment, Provision, fit_at_once};
use crate::view::{ClusterView, Lifecycle, NodeView};

/// A request's PodTemplates may be created just after it.
const TEMPLATE_WAIT: SignedDuration = SignedDuration::from_mins(2);
/// In characters. A reason can name hundreds of groups.
const LONGEST_MESSAGE: usize = 1000;

pub(crate) struct Gangs {
    pub effects: Effects,
    pub stored: BTreeMap<String, StoredGang>,
    /// Pods that have waited are about to be bound to nodes that have just joined, and may take a request's.
    is_settling: bool,
}

/// Where one gang's replicas have been placed.
#[derive(Default)]
struct Placed<'p, 'a>(Vec<&'p Assignment<'a, 'a>>);

pub(crate) fn follow<'a>(view: &ClusterView<'a>, demands: &Demands<'a>, provision: &Provision<'a>) -> Gangs {
    // A gang that was not reached would look as if it had no room.
    if provision.was_cut_short {
        return Gangs { effects: Effects::default(), stored: view.stored.gangs.clone(), is_settling: false };
    }
    let names =
        demands.gangs.iter().flat_map(|gang| gang.demands.iter().map(|it| (std::ptr::from_ref(it), &gang.name)));
    let (names, mut placed) = (BTreeMap::from_iter(names), BTreeMap::<_, Placed>::new());
    for assignment in provision.assignments.iter().filter(|it| it.demand.is_in_gang) {
        placed.entry(names[&std::ptr::from_ref(assignment.demand)]).or_default().0.push(assignment);
    }

    let of_source = |source| provision.assignments.iter().filter(move |it| it.demand.source == source);
    let mut nodes = of_source(Source::Pending).chain(of_source(Source::Request)).filter_map(|it| it.placement.node());
    let is_settling = of_source(Source::Pending).next().is_some()
        && nodes.any(|node| !view.has_passed(view.nodes[node].node.since, view.settings.settle_time));
    let mut gangs = Gangs { effects: Effects::default(), stored: view.stored.gangs.clone(), is_settling };
    gangs.stored.retain(|name, _| placed.contains_key(name) || view.cluster.incomplete);
    for (name, placed) in &placed {
        // The time in which a gang lacks pods is not AWS's or the scheduler's to answer for.
        let lacks_pods = matches!(placed.reason(), Some(Unplaced::GangFault { .. })) && !view.cluster.incomplete;
        if lacks_pods || placed.0.iter().any(|it| it.demand.source == Source::Booking) {
            gangs.stored.entry((*name).clone()).and_modify(|it| it.since = None);
        } else if placed.0.iter().any(|it| !it.placement.is_nowhere()) {
            gangs.stored.entry((*name).clone()).or_default().since.get_or_insert(view.now);
        }
    }
    for (request, consumers) in Requests::new(view).iter() {
        let (name, nothing) = (request.full_name(), Placed::default());
        gangs.answer(request, placed.get(&name).unwrap_or(&nothing), !consumers.is_empty(), view);
    }
    gangs
}

impl Gangs {
    fn answer<'a>(
        &mut self,
        request: &ProvisioningRequest,
        placed: &Placed<'_, 'a>,
        is_consumed: bool,
        view: &ClusterView<'a>,
    ) {
        let mut conditions = request.conditions.clone();
        let mut set = |r#type, holds, reason, message: &str| {
            let message: String = message.chars().take(LONGEST_MESSAGE).collect();
            put(&mut conditions, RequestCondition::new(r#type, holds, reason, &message, view.now));
        };
        match request.state() {
            RequestState::Open if !view.cluster.incomplete || request.fault.is_none() => {
                set(RequestCondition::ACCEPTED, true, "Accepted", "Spotfall has taken the request");
                let (r#type, holds, reason, message) = self.verdict(request, placed, view);
                set(r#type, holds, reason, &message);
            }
            RequestState::Booked(at) if view.has_passed(at, ProvisioningRequest::BOOKING_TIME) => {
                let message = "its room is no longer kept";
                set(RequestCondition::BOOKING_EXPIRED, true, "CapacityReservationTimeExpired", message);
            }
            // Kueue deactivates a workload for this, so pods that exist are bought for instead.
            RequestState::Booked(_) if request.buys && !is_consumed && placed.reason().is_some() => {
                if let Some(node) = self.lost_node(request, view) {
                    set(
                        RequestCondition::CAPACITY_REVOKED,
                        true,
                        "CapacityIsLost",
                        &format!("its node {node} is lost"),
                    );
                }
            }
            _ => {}
        }
        if conditions != request.conditions {
            self.effects.actions.push(Action::SetConditions { request: request.into(), conditions });
        }
    }

    /// For an open request: a condition's type, status, reason and message.
    fn verdict<'a>(
        &mut self,
        request: &ProvisioningRequest,
        placed: &Placed<'_, 'a>,
        view: &ClusterView<'a>,
    ) -> (&'static str, bool, &'static str, String) {
        let (failed, provisioned) = (RequestCondition::FAILED, RequestCondition::PROVISIONED);
        match (&request.fault, placed.reason()) {
            (Some(fault), _) if view.has_passed(request.created, TEMPLATE_WAIT) => {
                (failed, true, "FailedToCreatePods", format!("it {fault}"))
            }
            (Some(fault), _) => {
                self.effects.look_at(view.in_a_while());
                (provisioned, false, "FailedToCreatePods", format!("it {fault}"))
            }
            _ if view.now >= request.valid_until => (failed, true, "Expired", "it was not provisioned in time".into()),
            (_, Some(Unplaced::GangTimedOut { .. })) => {
                (failed, true, "CapacityIsNotFound", "not all of its nodes came within `gang-timeout`".into())
            }
            (_, Some(reason)) if request.is_tried_once && !view.cluster.incomplete => {
                (failed, true, "CapacityIsNotFound", reason.to_string())
            }
            (_, Some(reason)) => (provisioned, false, "CapacityIsNotFound", reason.to_string()),
            _ if (self.is_settling && request.buys) || !placed.could_start(view) => {
                self.effects.look_at(view.in_a_while());
                (provisioned, false, "CapacityIsRequested", "its nodes are on their way".into())
            }
            _ => {
                let nodes =
                    placed.0.iter().filter_map(|it| it.placement.node()).map(|id| view.nodes[id].name().clone());
                self.stored.entry(request.full_name()).or_default().nodes = nodes.collect();
                let reason = if request.buys { "CapacityIsProvisioned" } else { "CapacityIsFound" };
                (provisioned, true, reason, "every pod has room on a usable node".into())
            }
        }
    }

    fn lost_node(&self, request: &ProvisioningRequest, view: &ClusterView) -> Option<&String> {
        let is_usable = |node: &&NodeView| node.lifecycle == Lifecycle::Usable;
        let usable: BTreeSet<_> = view.nodes.iter().filter(is_usable).map(NodeView::name).collect();
        let nodes = &self.stored.get(&request.full_name()).filter(|_| !view.cluster.incomplete)?.nodes;
        nodes.iter().find(|name| !usable.contains(name))
    }
}

impl<'a> Placed<'_, 'a> {
    fn could_start(&self, view: &ClusterView<'a>) -> bool {
        // A node that is given back has its taint until this plan has been carried out.
        self.0.iter().all(|it| it.placement.node().is_some_and(|node| !view.revisions.undone.contains_key(&node)))
            && (!self.0.iter().any(|it| it.demand.template.has_topology_rules()) || fit_at_once(view, &self.0))
    }

    /// Why some replica has no room.
    fn reason(&self) -> Option<&Unplaced> {
        self.0.iter().find_map(|it| it.placement.reason())
    }
}

/// A condition that changes goes to the end. It keeps its time unless its status changes.
fn put(conditions: &mut Vec<RequestCondition>, mut new: RequestCondition) {
    let old = conditions.iter().find(|it| it.r#type == new.r#type && it.status == new.status);
    new.last_transition_time = old.map_or(new.last_transition_time, |old| old.last_transition_time);
    if old != Some(&new) {
        conditions.retain(|it| it.r#type != new.r#type);
        conditions.push(new);
    }
}
