//! Any gap between a group's target and its live members is an order, whoever caused it.

use spotfall_model::stored::{Order, StoredGroup};
use spotfall_model::{LaunchFailure, Market, Scope, Settings, SignedDuration, StoredState, Timestamp, Units, after};

use crate::hold_offs::{hold_off, implicated, order_deadline};
use crate::view::GroupView;

/// AWS stamps failures in whole seconds.
const CLOCK_GRAIN: SignedDuration = SignedDuration::from_secs(1);
/// A gap that we did not cause is often first seen because its failure woke us.
const WAKE_DELAY: SignedDuration = SignedDuration::from_secs(15);

/// Makes the group's orders add up to its gap, and lapses those that failed or ran out of time.
pub(super) fn reconcile(
    stored: &mut StoredState,
    group: &GroupView,
    failures: &[LaunchFailure],
    settings: &Settings,
    now: Timestamp,
) {
    let Some(of_group) = stored.groups.get_mut(&group.name) else { return };
    match_gap(group, of_group, now);
    if group.fault.is_some() {
        // Another tool's order is supply until its deadline too, but its failure is not ours to act on.
        of_group
            .orders
            .iter_mut()
            .for_each(|order| order.lapsed |= group.is_others() && now >= order_deadline(order, settings));
        return;
    }
    for order in of_group.orders.iter_mut().filter(|order| !order.lapsed) {
        let earliest = after(order.since, -if order.ours { CLOCK_GRAIN } else { WAKE_DELAY });
        let failure = failures.iter().filter(|it| it.group == group.name && it.at >= earliest).max_by_key(|it| it.at);
        let deadline = order_deadline(order, settings);
        let (mut scopes, cause) = match failure {
            Some(failure) => (implicated(failure, group, order.market), failure.message.clone()),
            None if now >= deadline => {
                (Vec::new(), format!("its request stayed open for {:#}", deadline.duration_since(order.since)))
            }
            None => continue,
        };
        // Where AWS picks the zone and type, a new order could not avoid what has just failed.
        if scopes.is_empty() || !group.launches_directly {
            scopes.push(Scope::Group(group.name.clone()));
        }
        scopes.into_iter().for_each(|scope| hold_off(&mut stored.hold_offs, scope, &cause, false, settings, now));
        for workload in stored.workloads.values_mut() {
            workload.zone_attempts.remove(&group.name);
        }
        order.lapsed = true;
    }
}

/// Launches fill the oldest orders first.
fn match_gap(group: &GroupView, stored: &mut StoredGroup, now: Timestamp) {
    let ordered: Units = stored.orders.iter().map(|order| order.units).sum();
    let mut filled = ordered - group.gap();
    stored.orders.retain_mut(|order| {
        (order.units, filled) = (order.units - filled, filled - order.units);
        !order.units.is_zero()
    });
    let found = group.gap() - ordered;
    if !found.is_zero() {
        let lacks_on_demand = group.distribution.on_demand_at(group.target) - group.live_on_demand() >= found;
        let is_on_demand = lacks_on_demand || group.distribution.spot_percent == 0;
        // Whether a decrement takes off an instance's whole weight is undocumented. Any rest is ours,
        // and was never meant as an order.
        let ours = !stored.ended.is_empty() && stored.write.is_some_and(|write| group.target > write.to);
        let market = if is_on_demand { Market::OnDemand } else { Market::Spot };
        stored.orders.push(Order { units: found, market, since: now, ours, lapsed: ours });
    }
}
