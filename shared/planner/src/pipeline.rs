//! Calls the phases, and assembles their results into the plan and the next stored state.

use spotfall_model::{Action, Group, PLAN_FORMAT, Plan, Snapshot, StoredState, Timestamp};

use crate::disruption::{self, Backoffs};
use crate::effects::Effects;
use crate::mode::Mode;
use crate::provision::{self, LaunchOptions, Timer};
use crate::reconcile::{self, Reconciled};
use crate::state_changes::StateChanges;
use crate::view::{ClusterView, Revisions};
use crate::{coexistence, demand, gangs, hooks, idle, protection, removal, report, targets, workloads};

pub struct Decision {
    pub plan: Plan,
    /// The stored state as it stands if the plan is carried out, apart from the calls' own results.
    pub memory: StoredState,
    /// As the plan took them: with what real nodes have shown, and with our own writes.
    pub groups: Vec<Group>,
}

pub fn plan(snapshot: &Snapshot, stored: &StoredState, mode: Mode, now: Timestamp) -> Decision {
    plan_in_time(snapshot, stored, mode, now, &|| false)
}

/// Stops placing pods once `must_stop` says so. What is placed by then is still ordered for, and
/// nothing is withdrawn or removed on the strength of a plan that is not whole.
pub fn plan_in_time(
    snapshot: &Snapshot,
    stored: &StoredState,
    mode: Mode,
    now: Timestamp,
    must_stop: &dyn Fn() -> bool,
) -> Decision {
    plan_groups(snapshot, snapshot.groups.clone(), stored, mode, now, must_stop)
}

/// As [`plan`], in less memory: groups that select by attributes have thousands of offerings, which are not copied.
pub fn into_plan(mut snapshot: Snapshot, stored: &StoredState, mode: Mode, now: Timestamp) -> Plan {
    let take = |group: &mut Group| Group { offerings: std::mem::take(&mut group.offerings), ..group.clone() };
    let groups = snapshot.groups.iter_mut().map(take).collect();
    plan_groups(&snapshot, groups, stored, mode, now, &|| false).plan
}

fn plan_groups(
    snapshot: &Snapshot,
    groups: Vec<Group>,
    stored: &StoredState,
    mode: Mode,
    now: Timestamp,
    must_stop: &dyn Fn() -> bool,
) -> Decision {
    let Reconciled { stored, groups } = reconcile::reconcile(snapshot, groups, stored, mode, now);
    let observed = ClusterView::new(&snapshot.cluster, &groups, &stored, mode, now);
    let forced = disruption::forced_removals(&observed);
    let mut view = observed.with_removals(forced);
    // Each round allows fewer drains or revises another removal, and none twice in the same way, so this ends.
    let (plan, changes) = loop {
        match decide(snapshot, &view, &Timer::new(must_stop)) {
            Ok(decided) => break decided,
            Err(revisions) => view = view.revised(revisions),
        }
    };
    let memory = changes.applied_to(stored, &groups);
    Decision { plan, memory, groups: groups.into_iter().map(Group::from).collect() }
}

/// Fails if a removal cannot begin, or go on as the view has it. To plan again without that removal is what
/// keeps a move from being bought for and undone in one pass.
fn decide(snapshot: &Snapshot, view: &ClusterView, timer: &Timer) -> Result<(Plan, StateChanges), Revisions> {
    let demands = demand::gather(view, disruption::displaced_by_removals(view));
    let options = LaunchOptions::new(view);
    let provision = provision::provision(view, &options, &demands, timer);
    let removals = removal::advance(view, &provision)?;
    let targets = targets::decide(view, &provision, &removals.ending);
    let hooks = hooks::plan(view, &removals);
    let protection = protection::plan(view, &provision, &targets);
    let workloads = workloads::remember(view, &provision, &targets);
    let gangs = gangs::follow(view, &demands, &provision);
    let ((pods, fail_overs), room) = (report::pods(&demands, &provision, &targets), report::room(&provision, &targets));
    let selection = disruption::select(view, provision, &workloads.stored, Backoffs::after_undoing(view));
    disruption::check_next_pass(view, &options, &selection, timer)?;
    let is_ordered = |name: &String| view.groups.iter().any(|it| it.name == *name && targets.orders_from(it));
    let unordered = provision::unordered(view).filter(|it| !is_ordered(&it.group)).cloned();
    let replacements = unordered.chain(selection.replacements).collect();

    let mut effects = Effects::default();
    effects.warnings.extend(coexistence::warning(snapshot, view.now));
    effects.warnings.extend(report::abridgement(&pods, view));
    for phase in [
        hooks.effects,
        targets.effects,
        removals.effects,
        selection.effects,
        protection.effects,
        workloads.effects,
        gangs.effects,
    ] {
        effects.append(phase);
    }
    let follow_ups = effects.actions.iter().filter_map(|action| follow_up(action, view));
    let plan = Plan {
        format: PLAN_FORMAT,
        look_again: follow_ups.chain(effects.look_again).chain(timer.has_run_out().then(|| view.soon())).min(),
        actions: effects.actions,
        pods,
        room,
        hourly_cost: report::cost(view, &selection.decisions, selection.new_nodes_price),
        nodes: report::nodes(view, selection.decisions),
        fail_overs,
        warnings: [effects.warnings, snapshot.warnings.clone()].concat(),
    };
    let changes = StateChanges {
        backoffs: selection.backoffs,
        unneeded_since: selection.unneeded_since,
        replacements,
        evicted: removals.evicted,
        recent_moves: disruption::recent_moves(view, &plan.actions),
        deleted_nodes: removals.deleted_nodes,
        hook_refusals: hooks.refusals,
        protections: protection.groups,
        workloads: workloads.stored,
        gangs: gangs.stored,
        quiet_until: idle::quiet_until(&plan, view),
        now: view.now,
    };
    Ok((plan, changes))
}

/// When an action's result is worth another pass.
fn follow_up(action: &Action, view: &ClusterView) -> Option<Timestamp> {
    match action {
        Action::ScaleUp { .. }
        | Action::Withdraw { .. }
        | Action::Adopt { .. }
        | Action::Shrink { .. }
        | Action::Remove { .. }
        | Action::Terminate { .. }
        | Action::SuspendAzRebalance { .. } => Some(view.now),
        Action::SetUnneeded { .. }
        | Action::SetConditions { .. }
        | Action::Heartbeat { .. }
        | Action::Unprotect { .. }
        | Action::AddHook { .. }
        | Action::RemoveHook { .. } => None,
        _ => Some(view.soon()),
    }
}
