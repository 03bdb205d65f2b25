//! What is remembered of each workload: its wait for spot, and whether buying for it does any good.

use std::collections::BTreeMap;

use spotfall_model::stored::{StoredWorkload, Unbound};
use spotfall_model::{Market, Obstacle, Timestamp, Unplaced};

use crate::demand::purchases::{Purchase, is_overdue, last_purchase};
use crate::demand::{MarketPolicy, Source};
use crate::effects::Effects;
use crate::ids::InstanceId;
use crate::provision::{Assignment, LaunchOption, Packer, Placement, Provision};
use crate::targets::Targets;
use crate::view::ClusterView;

/// Workloads past this many are not remembered, and fail over when their groups are held off.
const MOST_WORKLOADS: usize = 10_000;
/// A few instances are enough to tell whether a purchase was used.
const PURCHASE_SAMPLE: usize = 8;

#[derive(Default)]
pub(crate) struct Workloads {
    pub effects: Effects,
    pub stored: BTreeMap<String, StoredWorkload>,
}

pub(crate) fn remember<'a>(view: &'a ClusterView<'a>, provision: &Provision<'a>, targets: &Targets) -> Workloads {
    let mut by_workload: BTreeMap<_, Vec<_>> = view.stored.workloads.keys().map(|name| (name, Vec::new())).collect();
    for assignment in &provision.assignments {
        by_workload.entry(&assignment.demand.template.workload).or_default().push(assignment);
    }
    let mut workloads = Workloads::default();
    workloads.effects.look_again = may_be_robbed(provision).then(|| view.in_a_while());
    let is_headroom = |it: &&Assignment| it.demand.source == Source::Headroom;
    let has_all_headroom = provision.assignments.iter().filter(is_headroom).all(|it| it.placement.has_instance());
    for (name, all) in by_workload {
        let pending = all.iter().copied().filter(|it| it.demand.waits_alone()).collect();
        // Entries of the headroom can trade nodes, and would take turns at having tries left.
        let is_supplied =
            all.iter().all(|it| if is_headroom(it) { has_all_headroom } else { it.placement.has_instance() });
        let pass = WorkloadPass { view, packer: &provision.packer, targets, name, all, pending, is_supplied };
        let mut stored = view.stored.workloads.get(name).cloned().unwrap_or_default();
        pass.note_wait(&mut stored).into_iter().for_each(|time| workloads.effects.look_at(time));
        pass.note_purchase(&mut stored);
        pass.note_zone_attempts(&mut stored);
        pass.note_last_resort(&mut stored);
        pass.note_unbound(&mut stored);
        if stored != StoredWorkload::default() && workloads.stored.len() < MOST_WORKLOADS {
            workloads.stored.insert(name.clone(), stored);
        }
    }
    workloads
}

/// The scheduler gives a node that is coming for one pod just as gladly to another, for which none may be bought.
fn may_be_robbed(provision: &Provision) -> bool {
    let pending = || provision.assignments.iter().filter(|it| it.demand.source == Source::Pending);
    let mut obstacles = pending().flat_map(|it| it.placement.obstacles());
    obstacles.any(|it| matches!(it.obstacle.0, Obstacle::OnDemandForbidden | Obstacle::StillPatient { .. }))
        && pending().any(|it| matches!(it.placement, Placement::Arriving(_)))
}

/// What this pass has done for one workload.
struct WorkloadPass<'w, 'a> {
    view: &'a ClusterView<'a>,
    packer: &'w Packer<'a>,
    targets: &'w Targets,
    name: &'w str,
    all: Vec<&'w Assignment<'a, 'a>>,
    /// Those of its assignments that are for pending pods. A gang's pods rightly leave room unused, and have a clock of their own.
    pending: Vec<&'w Assignment<'a, 'a>>,
    /// Every replica has an instance.
    is_supplied: bool,
}

impl<'a> WorkloadPass<'_, 'a> {
    /// The option through which this plan orders the assignment's node, if it does.
    fn bought_through(&self, assignment: &Assignment) -> Option<&'a LaunchOption<'a>> {
        self.packer.option_of(&assignment.placement).filter(|it| !it.is_ordered && self.targets.orders_from(it.group))
    }

    /// Starts or stops the clock for failing over. Returns the times at which the wait may end.
    fn note_wait(&self, stored: &mut StoredWorkload) -> Vec<Timestamp> {
        if self.is_supplied {
            (stored.spot_since, stored.spot_groups) = Default::default();
        }
        let mut times = Vec::new();
        for assignment in self.all.iter().filter(|it| it.demand.source.can_fail_over()) {
            match &assignment.placement {
                Placement::Planned { option, .. } => {
                    let option = self.packer.option(*option);
                    if option.market != Market::Spot || !(option.is_ordered || self.targets.orders_from(option.group)) {
                        continue;
                    }
                    stored.spot_groups.insert(option.group.name.clone());
                }
                nowhere if !nowhere.obstacles().is_empty() && !assignment.passed_over.is_empty() => {
                    times.extend(nowhere.obstacles().iter().filter_map(|group| match group.obstacle.0 {
                        Obstacle::HeldOff { until, .. } => Some(until),
                        _ => None,
                    }));
                }
                Placement::Nowhere(reason) if let Unplaced::LeftToAutoscaler { until, .. } = &**reason => {
                    times.push(*until)
                }
                Placement::Nowhere(reason) if **reason == Unplaced::Untried => {
                    times.push(self.view.soon());
                    continue;
                }
                _ => continue,
            }
            stored.spot_since.get_or_insert(self.view.now);
            if let MarketPolicy::SpotFirst { deadline: Some(deadline) } | MarketPolicy::SpotUntil(deadline) =
                assignment.demand.market
            {
                times.push(deadline);
            }
        }
        times
    }

    fn note_purchase(&self, stored: &mut StoredWorkload) {
        let Self { view, pending, .. } = self;
        let buys = pending.iter().any(|it| self.bought_through(it).is_some());
        let is_paused = pending.iter().any(|it| matches!(it.placement.reason(), Some(Unplaced::Fruitless { .. })));
        let has_cooled = stored.last_miss.is_some_and(|miss| view.has_passed(miss, view.settings.fruitless_pause));
        let purchase = last_purchase(stored, self.name, pending.first().map(|it| &it.demand.template.requests), view);
        if has_cooled || matches!(purchase, Purchase::Used) {
            (stored.fruitless, stored.zone_attempts, stored.last_miss) = Default::default();
        }
        let is_counted_on = || {
            let on_nodes = pending.iter().filter(|it| it.placement.node().is_some());
            on_nodes.filter_map(|it| it.placement.instance(view)).any(|InstanceId(id)| stored.bought.contains(id))
        };
        match purchase {
            Purchase::Used | Purchase::Void => stored.bought.clear(),
            // Until we are about to buy again for the same pods, the scheduler may simply not have got to them.
            Purchase::Unused if (is_paused || buys) && !is_counted_on() => {
                stored.bought.clear();
                (stored.fruitless, stored.last_miss) = (stored.fruitless + 1, Some(view.now));
            }
            Purchase::Unused | Purchase::Open => {}
        }
        // A place that depends on where other pods go proves nothing while their nodes are only ordered.
        let awaits_order = pending.iter().any(|it| it.placement.option().is_some());
        for assignment in pending.iter().filter(|it| !(awaits_order && it.demand.template.has_topology_rules())) {
            if let Placement::Arriving(Some(InstanceId(instance))) = assignment.placement
                && stored.bought.len() < PURCHASE_SAMPLE
            {
                stored.bought.insert(instance.to_owned());
            }
        }
    }

    /// Notes the orders that are placed in the hope of a zone, until all of the workload's pods have a node or have gone.
    fn note_zone_attempts(&self, stored: &mut StoredWorkload) {
        // A drain that was hurried for want of more attempts would begin them all over again.
        let is_hurried = !self.view.revisions.all_at_once.is_empty();
        let (cluster, has_tried) = (self.view.cluster, !stored.zone_attempts.is_empty());
        let is_gone = || !cluster.incomplete && cluster.pods.iter().all(|pod| pod.spec.workload != self.name);
        let is_over = if self.all.is_empty() { has_tried && is_gone() } else { !is_hurried && self.is_supplied };
        if is_over {
            (stored.zone_attempts, stored.open_zone_attempts) = Default::default();
        }
        let speculative = self.all.iter().filter_map(|it| self.bought_through(it)).filter(|it| it.is_speculative);
        stored.open_zone_attempts.extend(speculative.map(|option| (option.group.name.clone(), self.view.now)));
    }

    /// The pods that it was bought for may be replaced while it boots, and those have the same claim on it.
    fn note_last_resort(&self, stored: &mut StoredWorkload) {
        stored.last_resort.take_if(|at| self.view.has_passed(*at, self.view.settings.boot_timeout));
        if self.all.iter().filter_map(|it| self.bought_through(it)).any(|option| option.may_not_join) {
            stored.last_resort = Some(self.view.now);
        }
    }

    /// Times a pod that the scheduler refuses although it seems to fit. While nodes are on their way for
    /// its workload, the refusal may have a cause that is about to pass.
    fn note_unbound(&self, stored: &mut StoredWorkload) {
        let Self { view, pending, .. } = self;
        if pending.iter().flat_map(|it| it.pods()).any(|pod| is_overdue(stored, pod, view)) {
            return;
        }
        let is_calm = pending.iter().all(|it| matches!(it.placement, Placement::Usable(_) | Placement::Nowhere(_)));
        let fitting = pending.iter().filter(|it| is_calm && it.placement.node().is_some());
        let refused: Vec<_> = fitting.flat_map(|it| it.pods()).filter(|pod| pod.unschedulable.is_some()).collect();
        stored.unbound = (stored.unbound.take().filter(|unbound| refused.iter().any(|pod| pod.uid == unbound.pod)))
            .or_else(|| refused.first().map(|pod| Unbound { pod: pod.uid.clone(), since: view.now }));
    }
}
