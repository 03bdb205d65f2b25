//! What the cluster would cost once Spotfall had settled, with consolidation on and nothing left to wait for.

mod settle;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;
use spotfall_model::{
    Cause, Consent, Explained, KeepReason, Market, PodSpec, Price, REMOVAL_TAINT, SignedDuration, Snapshot,
    StoredState, Taint, Timestamp, Toleration,
};

use self::settle::{Settled, settle};

/// Prices are in US dollars an hour, for the managed groups. Capacity that is paid for already counts as free.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Savings {
    pub now: f64,
    pub settled: f64,
    /// Some prices are not AWS's own.
    pub is_estimated: bool,
    /// Time ran out, so more may be saved.
    pub is_partial: bool,
    /// In order. A later one may take a node that an earlier one has bought.
    pub moves: Vec<SavingMove>,
    /// The nodes that could go for less, were it not for a pod, a budget or an annotation.
    pub blocked: Vec<BlockedSaving>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SavingMove {
    /// `None` for room that pending pods, or removals under way, need.
    pub cause: Option<Cause>,
    pub removes: Vec<String>,
    pub buys: Vec<NewNode>,
    pub evicts: usize,
    pub saves: f64,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NewNode {
    pub name: String,
    pub group: String,
    pub instance_type: String,
    pub market: Market,
    pub price: f64,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BlockedSaving {
    pub node: String,
    pub reason: Explained<KeepReason>,
    pub would_save: f64,
}

/// Stops looking for more once `must_stop` says so.
pub fn savings(snapshot: &Snapshot, stored: &StoredState, now: Timestamp, must_stop: &dyn Fn() -> bool) -> Savings {
    let is_estimated = snapshot.groups.iter().any(|group| group.has_estimated_prices);
    let stored = StoredState {
        undone: BTreeMap::new(),
        refuted: BTreeMap::new(),
        recent_moves: BTreeMap::new(),
        replacements: Vec::new(),
        ..stored.clone()
    };
    let mut cluster = without_waits(snapshot.clone());
    let Settled { before, after, moves, mut kept } = settle(&mut cluster, &stored, now, must_stop);

    kept.retain(|_, reason| matches!(reason, KeepReason::Blocked { .. } | KeepReason::Pinned { .. }));
    let mut blocked = Vec::new();
    let unblocked = (!kept.is_empty()).then(|| settle(&mut without_blockers(cluster), &stored, now, must_stop));
    for it in unblocked.into_iter().flat_map(|settled| settled.moves) {
        let own: Vec<_> = it.removes.iter().filter_map(|node| kept.remove_entry(node)).collect();
        let would_save = Price::from_dollars(it.saves / own.len().max(1) as f64).dollars();
        blocked.extend(own.into_iter().map(|(node, reason)| BlockedSaving {
            node,
            reason: Explained(reason),
            would_save,
        }));
    }
    blocked.sort_by(|left, right| right.would_save.total_cmp(&left.would_save));
    Savings { now: before.dollars(), settled: after.dollars(), is_estimated, is_partial: must_stop(), moves, blocked }
}

/// A group's own tag still keeps it out of consolidation.
fn without_waits(mut snapshot: Snapshot) -> Snapshot {
    let (settings, none) = (&mut snapshot.cluster.settings, SignedDuration::ZERO);
    (settings.consolidation, settings.paused, settings.replace_drifted) = (true, false, false);
    (settings.consolidate_after, settings.empty_time, settings.unneeded_time) = (none, none, none);
    (settings.on_demand_stay, settings.system_pod_timeout, settings.max_node_age) = (none, none, none);
    (settings.disruption_percent, settings.disruption_budgets) = (100, Vec::new());
    for options in snapshot.groups.iter_mut().map(|group| &mut group.removal) {
        (options.consolidate_after, options.unneeded_time) = (None, None);
        (options.replace_drifted, options.max_node_age) = (None, None);
    }
    snapshot
}

fn without_blockers(mut snapshot: Snapshot) -> Snapshot {
    let offered = snapshot.groups.iter().flat_map(|group| &group.offerings).map(|offering| &offering.shape);
    let shapes = snapshot.cluster.nodes.iter().map(|node| &node.shape).chain(offered);
    let taints: BTreeSet<_> = shapes.flat_map(|it| &it.taints).filter(|it| it.key != REMOVAL_TAINT).cloned().collect();
    let (cluster, mut consenting) = (&mut snapshot.cluster, BTreeMap::new());
    cluster.budgets.clear();
    cluster.gangs.clear();
    cluster.nodes.iter_mut().for_each(|node| node.pinned_by = None);
    for pod in cluster.pods.iter_mut().filter(|pod| !pod.spec.controller.is_per_node()) {
        let consent = |spec: &Arc<PodSpec>| {
            let mut spec = PodSpec::clone(spec);
            // A pod that nothing recreates would have to be given a controller, and then needs room like any.
            (spec.eviction.consent, spec.controller) = (Consent::Given, spotfall_model::Controller::Replicated);
            // It would no longer tolerate Spotfall's taint, and still every other that it did.
            let tolerated = taints.iter().filter(|taint| !taint.repels(&spec.tolerations));
            spec.tolerations = tolerated.map(toleration_of).collect();
            Arc::new(spec)
        };
        pod.spec = Arc::clone(consenting.entry(Arc::clone(&pod.spec)).or_insert_with_key(consent));
    }
    snapshot
}

fn toleration_of(taint: &Taint) -> Toleration {
    Toleration { key: Some(taint.key.clone()), value: Some(taint.value.clone()), effect: Some(taint.effect) }
}
