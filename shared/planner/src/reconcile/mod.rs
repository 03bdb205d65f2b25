//! Brings the stored state up to date with the snapshot: what has expired, what has failed, and what real
//! nodes have taught. Failures become hold-offs here, so that every later phase sees the same ones.

mod boots;
mod devices;
mod expiry;
mod notices;
mod orders;
mod shapes;
mod tolerations;

use std::collections::BTreeMap;

use spotfall_model::{Group, Snapshot, StoredState, Timestamp};
use typed_index_collections::TiVec;

use crate::coexistence;
use crate::ids::{GroupId, InstanceId};
use crate::mode::Mode;
use crate::view::GroupView;

pub(crate) struct Reconciled {
    pub stored: StoredState,
    pub groups: TiVec<GroupId, GroupView>,
}

/// `read` holds the snapshot's groups, for the views to own.
pub(crate) fn reconcile(
    snapshot: &Snapshot,
    read: Vec<Group>,
    last: &StoredState,
    mode: Mode,
    now: Timestamp,
) -> Reconciled {
    let (cluster, settings) = (&snapshot.cluster, &snapshot.cluster.settings);
    let autoscaler = cluster.autoscaler.clone().filter(|_| !coexistence::theirs(cluster, now).is_empty());
    let mut stored = StoredState { good_settings: snapshot.good_settings.clone(), autoscaler, ..last.clone() };
    expiry::expire(&mut stored, snapshot, now);
    notices::note(&mut stored, snapshot, now);
    stored.tolerant_pod_seen = tolerations::last_seen(last.tolerant_pod_seen, cluster, now);

    let nodes: BTreeMap<_, _> =
        cluster.nodes.iter().filter_map(|node| Some((InstanceId(node.instance.as_deref()?), node))).collect();
    let (static_pods, mut groups) = (shapes::StaticPods::of(cluster), TiVec::new());
    for mut read in read {
        notices::mark_reclaimed(&mut read, &stored, &nodes, settings, now);
        let of_group = stored.groups.entry(read.name.clone()).or_default();
        expiry::expire_group(of_group, &read, settings, now);
        let group = GroupView::new(groups.next_key(), read, of_group, cluster, mode, now);
        shapes::learn(of_group, &group, &nodes, &static_pods, settings, now);
        devices::learn(of_group, &group, &nodes, cluster, now);
        let group = group.with_learned_shapes(&of_group.shapes, settings).with_devices(of_group, settings);
        expiry::forget_released(of_group, &group);
        boots::start_clocks(of_group, &group, &nodes, last.last_pass, settings, now);
        boots::count_zone_attempts(&mut stored, &group, &nodes, now);
        orders::reconcile(&mut stored, &group, &snapshot.failures, settings, now);
        groups.push(group);
    }
    for group in &groups {
        boots::stop_clocks(&mut stored, group, &nodes, settings, now);
    }
    Reconciled { stored, groups }
}
