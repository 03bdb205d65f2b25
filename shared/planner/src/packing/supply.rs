//! The hosts that a simulation starts with: usable nodes, and instances on their way.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::rc::Rc;

use spotfall_model::{Market, Price, Timestamp};
use spotfall_simulator::{HostId, Profile, Simulation};

use super::Berth;
use crate::observe::{NodeView, Scene, Standing};

/// A host that pods may be placed on.
#[derive(Clone)]
pub(super) struct Slot<'a> {
    pub host: HostId,
    pub berth: Berth<'a>,
    pub market: Option<Market>,
    /// When a usable node became ready.
    pub since: Timestamp,
}

/// The slots come in the order in which they are filled: the fullest usable nodes first, so that
/// the emptiest stay free to be removed.
pub(super) fn simulate<'a>(scene: &'a Scene<'a>) -> (Simulation<'a>, Vec<Slot<'a>>) {
    let mut simulation = Simulation::new(scene.cluster);
    let (mut usable, mut arriving) = (Vec::new(), Vec::new());
    for (index, view) in scene.nodes.iter().enumerate() {
        if matches!(view.standing, Standing::Leaving(_) | Standing::RemovedByOthers) {
            continue;
        }
        // An unready node takes no pods, but it and its pods still count for spread and affinity.
        let host = simulation.add_node(view.node, profile(view, scene), &view.pods);
        let slot = |berth| Slot {
            host,
            berth,
            market: view.home.map(|(_, member)| member.pool.market),
            since: view.node.since,
        };
        match view.standing {
            Standing::Usable => usable.push((load(view, &simulation, host), slot(Berth::Usable(index)))),
            Standing::Arriving => arriving.push(slot(Berth::Arriving(view.node.instance.as_deref()))),
            _ => {}
        }
    }
    let daemon_sets: Vec<_> = scene.cluster.daemon_sets.iter().collect();
    for newcomer in scene.newcomers.iter().filter(|it| !it.boot.failed && !it.is_doomed) {
        let forms = scene.groups[newcomer.group].forms_of(newcomer.member);
        if !forms.is_empty() {
            let host = simulation
                .add_planned(Rc::new(Profile::new(forms.iter().map(|it| Cow::Borrowed(&it.shape)), &daemon_sets)));
            let berth = Berth::Arriving(Some(&newcomer.member.id));
            arriving.push(Slot { host, berth, market: Some(newcomer.member.pool.market), since: scene.now });
        }
    }
    usable.sort_by_key(|(load, _)| Reverse(*load));
    (simulation, usable.into_iter().map(|(_, slot)| slot).chain(arriving).collect())
}

/// A young node keeps room for the DaemonSet pods that have not reached it yet.
fn profile<'a>(view: &'a NodeView<'a>, scene: &Scene<'a>) -> Profile<'a> {
    let is_young = matches!(view.shape, Cow::Owned(_));
    let awaited = scene
        .cluster
        .daemon_sets
        .iter()
        .filter(|daemon| is_young && view.pods.iter().all(|pod| pod.spec.workload != daemon.workload));
    Profile::new([Cow::Borrowed(view.shape.as_ref())], &awaited.collect::<Vec<_>>())
}

/// In thousandths of the node's worth.
fn load(view: &NodeView, simulation: &Simulation, host: HostId) -> u64 {
    let whole = Price::estimate(&view.shape.allocatable).0.max(1);
    1000 - (Price::estimate(simulation.free(host)).0.min(whole) as u128 * 1000 / whole as u128) as u64
}
