//! The hosts that a simulation starts with: usable nodes, and instances on their way.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use spotfall_model::{Market, Pod, Price, Step, Timestamp, after, labels};
use spotfall_simulator::{HostId, Profile, Simulation};
use typed_index_collections::TiVec;

use super::assignment::{Assignment, Placement};
use crate::ids::{GroupId, NodeId, SlotId};
use crate::view::{ClusterView, Lifecycle, Membership, NodeView, failed_zone_time, group_boot_timeout};

/// A host that pods may be placed on.
#[derive(Clone)]
pub(super) struct Slot<'a> {
    pub host: HostId,
    pub placement: Placement<'a>,
    /// `None` where AWS has yet to pick it.
    pub zone: Option<&'a str>,
    pub market: Option<Market>,
    /// When a usable node became ready, or an instance was first seen.
    pub since: Timestamp,
    /// Its instance is in a zone where the group's last one never joined.
    pub may_not_join: bool,
    /// Its group, unless it is out of date.
    pub fresh_in: Option<GroupId>,
}

pub(super) struct Supply<'a> {
    pub simulation: Simulation<'a>,
    /// In the order in which they are filled: the fullest usable nodes first, so that the emptiest
    /// stay free to be removed.
    pub slots: TiVec<SlotId, Slot<'a>>,
    /// By node name: the hosts that take no pod, and from which each pod is evicted as it is placed elsewhere.
    pub draining: BTreeMap<&'a str, HostId>,
}

pub(super) fn simulate<'a>(view: &'a ClusterView<'a>) -> Supply<'a> {
    let (mut simulation, mut draining) = (Simulation::new(view.cluster), BTreeMap::new());
    let (mut usable, mut arriving) = (Vec::new(), Vec::new());
    // A group that cannot be read shows no member as drifted.
    let fresh_in = |Membership { group, member }: Membership| {
        (group.fault.is_none() && !group.is_drifted(member, view.settings)).then_some(group.id)
    };
    for node in &view.nodes {
        if drains_in_turn(node, view) || waits_for_replacements(node, view) {
            let pods: Vec<_> = node.pods.iter().copied().filter(|pod| !pod.is_terminating()).collect();
            draining.insert(node.name().as_str(), simulation.add_node(node.node, profile(node, view), &pods));
        } else if lingers(node, view) {
            draining.insert(node.name().as_str(), simulation.add_node(node.node, profile(node, view), &node.pods));
        }
        if matches!(node.lifecycle, Lifecycle::Leaving(_) | Lifecycle::Gone) {
            continue;
        }
        // An unready node takes no pods, but it and its pods still count for spread and affinity.
        let host = simulation.add_node(node.node, profile(node, view), &node.pods);
        let market = node.owner.map(|it| it.member.pool.market);
        let fresh_in = node.owner.and_then(fresh_in).filter(|_| view.outdated(node).is_none());
        let (zone, since) = (node.shape.labels.get(labels::ZONE).map(String::as_str), node.node.since);
        let slot = |placement| Slot { host, placement, zone, market, since, may_not_join: false, fresh_in };
        match node.lifecycle {
            Lifecycle::Usable => usable.push((load(node, &simulation, host), slot(Placement::Usable(node.id)))),
            Lifecycle::Joining => arriving.push(slot(Placement::Arriving(node.instance()))),
            _ => {}
        }
    }
    let daemon_sets: Vec<_> = view.cluster.daemon_sets.iter().collect();
    let booting = view.unregistered.iter().filter(|it| it.lifecycle == Lifecycle::Booting).map(|it| it.owner);
    for owner in booting.filter(|owner| !is_written_off(*owner, view)) {
        let shapes: Vec<_> = owner.offerings().into_iter().map(|it| Cow::Borrowed(&it.shape)).collect();
        if !shapes.is_empty() {
            let host = simulation.add_planned(Rc::new(Profile::new(shapes, &daemon_sets)));
            let placement = Placement::Arriving(Some(owner.instance()));
            let may_not_join = view.stored_group(owner.group).failed_zones.contains_key(&owner.member.pool.zone);
            let (zone, market) = (Some(owner.member.pool.zone.as_str()), Some(owner.member.pool.market));
            arriving.push(Slot {
                host,
                placement,
                zone,
                market,
                since: view.boot_of(Some(owner)).map_or(view.now, |boot| boot.since),
                may_not_join,
                fresh_in: fresh_in(owner),
            });
        }
    }
    usable.sort_by_key(|(load, _)| Reverse(*load));
    Supply { simulation, slots: usable.into_iter().map(|(_, slot)| slot).chain(arriving).collect(), draining }
}

/// In a zone whose boot has failed, an instance is counted on only if we ordered it in spite of that, or it came just before.
/// AWS can keep launching others there. Pods would wait for each in turn, and pods with spread would want more beside it.
fn is_written_off(owner @ Membership { group, member }: Membership, view: &ClusterView) -> bool {
    let stored = view.stored_group(group);
    stored.failed_zones.get(&member.pool.zone).zip(view.boot_of(Some(owner))).is_some_and(|(until, boot)| {
        let may_be_ours = stored.last_order.is_some() && !stored.unasked.contains(&member.id);
        let against_failure = after(boot.since, failed_zone_time(group, view.settings)).cmp(until);
        let is_young = !view.has_passed(boot.since, group_boot_timeout(group, view.settings) / 2);
        !(boot.witnessed && may_be_ours && against_failure.is_ge() || is_young && against_failure.is_le())
    })
}

/// Whether a leaving node's pods go one after another, each once the last has been replaced. The
/// scheduler counts such a node, and the pods that it still has, for spread and affinity all the while.
/// Any other is emptied at once, and has gone within moments.
pub(crate) fn drains_in_turn(node: &NodeView, view: &ClusterView) -> bool {
    let has_budget = |pod: &Pod| !view.budgets_of(pod).is_empty();
    node.removal().is_some_and(|removal| {
        node.node.is_ready
            && !view.revisions.all_at_once.contains(&node.id)
            && node.running_pods().any(|pod| !removal.cause.is_forced() || has_budget(pod))
    })
}

/// A voluntary drain keeps its node, which is a topology domain, until the evicted pods' replacements are bound.
fn waits_for_replacements(node: &NodeView, view: &ClusterView) -> bool {
    let is_draining = node.removal().is_some_and(|it| it.step == Step::Draining && !it.cause.is_forced());
    is_draining && view.stored.evicted.contains_key(node.name())
}

/// The scheduler counts a node and its stuck pods until its instance has gone, which a load balancer or another tool's
/// hook can put off for long.
fn lingers(node: &NodeView, view: &ClusterView) -> bool {
    let will_be_held = !node.node.is_ready && node.owner.is_some_and(|it| it.group.has_other_hooks);
    node.removal().is_some_and(|it| will_be_held || (it.step == Step::Ending && view.is_slow_to_end(it)))
}

/// A young node keeps room for the DaemonSet pods that have not reached it yet.
fn profile<'a>(node: &'a NodeView<'a>, view: &ClusterView<'a>) -> Profile<'a> {
    let is_young = matches!(node.shape, Cow::Owned(_));
    let awaited = (view.cluster.daemon_sets.iter())
        .filter(|daemon| is_young && node.pods.iter().all(|pod| pod.spec.workload != daemon.workload));
    Profile::new([Cow::Borrowed(node.shape.as_ref())], &awaited.collect::<Vec<_>>())
}

/// In thousandths of the node's worth.
fn load(node: &NodeView, simulation: &Simulation, host: HostId) -> u64 {
    let whole = Price::estimate(&node.shape.allocatable).0.max(1);
    1000 - (Price::estimate(simulation.free(host)).0.min(whole) as u128 * 1000 / whole as u128) as u64
}

/// Whether the scheduler could bind all of these at this moment. A plan counts on pods that are not bound yet, and
/// leaves out nodes that are still topology domains.
pub(crate) fn fit_at_once<'a>(view: &ClusterView<'a>, planned: &[&Assignment<'a, 'a>]) -> bool {
    let mut simulation = Simulation::new(view.cluster);
    let add = |node: &NodeView<'a>| {
        simulation.add_node(node.node, Profile::new([Cow::Borrowed(&node.node.shape)], &[]), &node.pods)
    };
    let hosts: TiVec<NodeId, _> = view.nodes.iter().map(add).collect();
    let usable = view.nodes.iter().filter(|node| node.lifecycle == Lifecycle::Usable).map(|node| node.id);
    planned.iter().all(|it| {
        let Ok(mut placer) = simulation.placer(it.demand.template) else { return false };
        it.replicas.clone().all(|_| {
            let mut in_turn = it.placement.node().into_iter().chain(usable.clone()).map(|node| hosts[node]);
            let host = in_turn.find(|host| placer.has_room(*host) && placer.check(*host).is_ok());
            host.map(|host| placer.place(host)).is_some()
        })
    })
}
