//! `(snapshot, memory, now) -> plan`. Every decision that Spotfall makes is made here.
//!
//! 1. `observe` corrects the snapshot by what is remembered, and memory by what is observed.
//! 2. `demand` finds the pods that need a node, and what each may have bought for it.
//! 3. `packing` places them on what exists, on what is ordered, and on new nodes.
//! 4. `resize` turns that into changes of the groups' targets.
//! 5. `removal` carries removals on and begins new ones.
//!
//! [`record`] then notes in memory what the calls to AWS came to.

mod demand;
mod draft;
mod hold_offs;
mod idle;
mod observe;
mod packing;
pub mod record;
mod removal;
mod report;
mod resize;
mod workloads;

pub use idle::is_idle;
use spotfall_model::{Memory, PLAN_FORMAT, Plan, Snapshot, Timestamp};

use crate::draft::Draft;
use crate::observe::Scene;
use crate::packing::{Channels, Packer};

pub struct Decision {
    pub plan: Plan,
    /// Memory as it stands if the plan is carried out, apart from the calls' own results.
    pub memory: Memory,
}

pub fn plan(snapshot: &Snapshot, memory: &Memory, now: Timestamp) -> Decision {
    let mut memory = memory.clone();
    let groups = observe::groups(snapshot, &mut memory, now);
    let scene = Scene::new(snapshot, &groups, &mut memory, now);
    let mut draft = Draft::new(&scene);

    let demand = demand::gather(&scene, &memory);
    let channels = Channels::new(&scene, &memory);
    let mut packer = Packer::new(&scene, &channels);
    let placements = packer.pack(&demand.batches);

    resize::plan(&scene, &packer, &mut memory, &mut draft);
    let (pods, fail_overs) = report::pods(&demand, &placements, &packer, &draft);
    workloads::remember(&scene, &placements, &packer, &mut memory, &mut draft);
    let nodes = removal::plan(&scene, &placements, packer, &mut memory, &mut draft);

    let (actions, look_again) = draft.finish();
    let warnings = snapshot.warnings.clone();
    let plan = Plan { format: PLAN_FORMAT, actions, pods, nodes, fail_overs, warnings, look_again };
    memory.quiet_until = idle::quiet_until(&plan, &scene);
    Decision { plan, memory }
}
