//! The scheduler's default spreading of a workload's pods over nodes and zones, which outweighs a node's free room.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use spotfall_model::PodSpec;
use typed_index_collections::TiSlice;

use super::supply::Slot;
use crate::ids::SlotId;
use crate::view::ClusterView;

/// The `maxSkew` of the two default constraints, less one each.
const SKEWS: f64 = 2.0 + 4.0;
/// PodTopologySpread has twice the weight of the plugins that score free room.
const FULL_SCORE: f64 = 200.0;

/// The slots that each workload's pods are on, once for each pod.
#[derive(Clone, Default)]
pub(super) struct Residents<'a> {
    /// Most passes never ask.
    running: Rc<OnceCell<BTreeMap<&'a str, Vec<SlotId>>>>,
    placed: Vec<(&'a str, SlotId)>,
}

/// Where one workload's pods are.
#[derive(Default)]
pub(super) struct Siblings<'a> {
    on_slot: BTreeMap<SlotId, f64>,
    in_zone: BTreeMap<Option<&'a str>, f64>,
}

/// The defaults are for pods that have no constraints of their own, and a Job is not among the owners that get them.
pub(super) fn are_spread_by_default(pod: &PodSpec) -> bool {
    pod.spread.is_empty() && !pod.is_job()
}

impl<'a> Residents<'a> {
    pub(super) fn add(&mut self, pod: &'a PodSpec, slot: SlotId) {
        self.placed.push((&pod.workload, slot));
    }

    pub(super) fn of(&self, pod: &PodSpec, slots: &TiSlice<SlotId, Slot<'a>>, view: &ClusterView<'a>) -> Vec<SlotId> {
        let running = self.running.get_or_init(|| {
            let mut by_workload = BTreeMap::<_, Vec<_>>::new();
            for (id, slot) in slots.iter_enumerated() {
                let pods = slot.placement.node().into_iter().flat_map(|node| view.nodes[node].running_pods());
                pods.for_each(|pod| by_workload.entry(pod.spec.workload.as_str()).or_default().push(id));
            }
            by_workload
        });
        let placed = self.placed.iter().filter(|(workload, _)| *workload == pod.workload).map(|(_, slot)| slot);
        running.get(pod.workload.as_str()).into_iter().flatten().chain(placed).copied().collect()
    }
}

impl<'a> Siblings<'a> {
    pub(super) fn add(&mut self, id: SlotId, slots: &TiSlice<SlotId, Slot<'a>>) {
        *self.on_slot.entry(id).or_default() += 1.0;
        *self.in_zone.entry(slots[id].zone).or_default() += 1.0;
    }

    /// For each of the slots that the next pod could go to: how far below the best of them it scores.
    pub(super) fn penalties(&self, feasible: &[SlotId], slots: &TiSlice<SlotId, Slot<'a>>) -> Vec<f64> {
        if self.on_slot.is_empty() {
            return vec![0.0; feasible.len()];
        }
        let mut zones = BTreeSet::new();
        feasible.iter().for_each(|id| _ = zones.insert(slots[*id].zone));
        let [per_slot, per_zone] = [feasible.len(), zones.len()].map(|domains| (domains as f64 + 2.0).ln());
        let crowding = |id: &SlotId| {
            let (on_slot, in_zone) = (self.on_slot.get(id), self.in_zone.get(&slots[*id].zone));
            (on_slot.unwrap_or(&0.0) * per_slot + in_zone.unwrap_or(&0.0) * per_zone + SKEWS).round()
        };
        let all: Vec<_> = feasible.iter().map(crowding).collect();
        let (least, most) = all.iter().fold((f64::MAX, SKEWS), |(least, most), it| (least.min(*it), most.max(*it)));
        all.into_iter().map(|own| FULL_SCORE * (own - least) / most).collect()
    }
}
