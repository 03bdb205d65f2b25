//! The scheduler's default spreading of a workload's pods over nodes and zones, which can outweigh a node's free room.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use spotfall_model::PodSpec;
use typed_index_collections::{TiSlice, TiVec, ti_vec};

use super::supply::Slot;
use crate::ids::SlotId;
use crate::view::ClusterView;

/// The `maxSkew` of the two default constraints, less one each.
const SKEWS: f64 = 2.0 + 4.0;
/// PodTopologySpread has twice the weight of the plugins that score free room.
const FULL_SCORE: f64 = 200.0;

type Slots<'a> = TiSlice<SlotId, Slot<'a>>;

/// The slots that each workload's pods are on, once for each pod.
#[derive(Clone, Default)]
pub(super) struct Residents<'a> {
    /// Most passes never ask.
    usable: Rc<OnceCell<Rc<UsableSlots<'a>>>>,
    placed: Vec<(&'a str, SlotId)>,
}

#[derive(Default)]
struct UsableSlots<'a> {
    by_workload: BTreeMap<&'a str, Vec<SlotId>>,
    zones: Vec<Option<&'a str>>,
    /// Positions among the zones, since each pod's score asks for that of every slot.
    zone_of: TiVec<SlotId, usize>,
}

/// Where one workload's pods are.
pub(super) struct Siblings<'a> {
    usable: Rc<UsableSlots<'a>>,
    on_slot: TiVec<SlotId, u32>,
    /// The zones that have no usable node count as one, the last.
    in_zone: Vec<u32>,
}

impl<'a> Residents<'a> {
    pub(super) fn add(&mut self, pod: &'a PodSpec, slot: SlotId) {
        self.placed.push((&pod.workload, slot));
    }

    /// Those on the slots that `stays` picks. The defaults are for pods that have no constraints of their own, and a
    /// Job is not among the owners that get them.
    pub(super) fn siblings_of(
        &self,
        pod: &PodSpec,
        slots: &Slots<'a>,
        view: &ClusterView<'a>,
        stays: impl Fn(SlotId) -> bool,
    ) -> Option<Siblings<'a>> {
        if !pod.spread.is_empty() || pod.is_job() {
            return None;
        }
        let usable = self.usable.get_or_init(|| UsableSlots::new(slots, view).into());
        let (on_slot, in_zone) = (ti_vec![0; slots.len()], vec![0; usable.zones.len() + 1]);
        let mut siblings = Siblings { usable: Rc::clone(usable), on_slot, in_zone };
        let running = usable.by_workload.get(pod.workload.as_str()).into_iter().flatten();
        let placed = self.placed.iter().filter(|(workload, _)| *workload == pod.workload).map(|(_, slot)| slot);
        running.chain(placed).filter(|id| stays(**id)).for_each(|id| siblings.add(*id, slots));
        Some(siblings)
    }
}

impl<'a> UsableSlots<'a> {
    fn new(slots: &Slots<'a>, view: &ClusterView<'a>) -> Self {
        let mut usable = Self::default();
        for (node, zone) in slots.iter().map_while(|slot| Some((slot.placement.node()?, slot.zone))) {
            if !usable.zones.contains(&zone) {
                usable.zones.push(zone);
            }
            let id = usable.zone_of.push_and_get_key(usable.position_of(zone));
            for pod in view.nodes[node].running_pods() {
                usable.by_workload.entry(&pod.spec.workload).or_default().push(id);
            }
        }
        usable
    }

    fn position_of(&self, zone: Option<&str>) -> usize {
        self.zones.iter().position(|it| *it == zone).unwrap_or(self.zones.len())
    }

    fn zone(&self, id: SlotId, slots: &Slots) -> usize {
        self.zone_of.get(id).copied().unwrap_or_else(|| self.position_of(slots[id].zone))
    }
}

impl Siblings<'_> {
    pub(super) fn add(&mut self, id: SlotId, slots: &Slots) {
        self.on_slot.resize(slots.len(), 0);
        self.on_slot[id] += 1;
        self.in_zone[self.usable.zone(id, slots)] += 1;
    }

    /// For each of the slots that the next pod could go to: how far below the best of them it scores.
    pub(super) fn penalties(&self, feasible: &[SlotId], slots: &Slots) -> Vec<f64> {
        let zone = |id: &SlotId| self.usable.zone(*id, slots);
        let zones = (0..self.in_zone.len()).filter(|it| feasible.iter().any(|id| zone(id) == *it)).count();
        let [per_slot, per_zone] = [feasible.len(), zones].map(|domains| (domains as f64 + 2.0).ln());
        let crowding = |id: &SlotId| {
            (f64::from(self.on_slot[*id]) * per_slot + f64::from(self.in_zone[zone(id)]) * per_zone + SKEWS).round()
        };
        let all: Vec<_> = feasible.iter().map(crowding).collect();
        let (least, most) = all.iter().fold((f64::MAX, SKEWS), |(least, most), it| (least.min(*it), most.max(*it)));
        all.into_iter().map(|own| FULL_SCORE * (own - least) / most).collect()
    }
}
