//! Places demand on nodes that exist, then on what is ordered, then on new nodes.

mod assignment;
mod choice;
mod explain;
mod gangs;
mod headroom;
mod limits;
mod mix;
mod new_zones;
mod options;
mod order;
mod packer;
mod placer;
mod prepaid;
mod repack;
mod siblings;
mod state;
mod strategy;
mod supply;
mod tiers;
mod timer;
mod turns;
mod vacancies;

use std::collections::BTreeSet;

pub(crate) use assignment::{Assignment, Placement};
pub(crate) use headroom::HeadroomFit;
pub(crate) use mix::{Amounts, amounts, less, score};
pub(crate) use options::{LaunchOption, LaunchOptions};
pub(crate) use packer::Packer;
pub(crate) use repack::unordered;
pub(crate) use supply::{drains_in_turn, fit_at_once};
pub(crate) use timer::Timer;

use self::assignment::unplaced;
use self::turns::Turns;
use crate::demand::{Demand, Demands};
use crate::ids::NodeId;
use crate::view::ClusterView;

pub(crate) struct Provision<'a> {
    /// In the order in which they were made, which is one in which pods can be evicted.
    pub assignments: Vec<Assignment<'a, 'a>>,
    /// The cluster as it will be, with every assignment made.
    pub packer: Packer<'a>,
    /// The same without the headroom, if there is any. A move is rehearsed there, since the scheduler knows of none.
    pub without_headroom: Option<Packer<'a>>,
    pub headroom: HeadroomFit<'a>,
    /// The nodes that moved pods are kept off, for their headroom's sake.
    pub off_limits: BTreeSet<NodeId>,
    /// The nodes that could draw the first pod of a gang away from its room.
    pub decoys: BTreeSet<NodeId>,
    /// Time ran out, and some demand that has no placement might have had one.
    pub was_cut_short: bool,
    /// Every pod and node has been taken into account. Nothing is withdrawn or removed otherwise.
    pub is_whole: bool,
}

pub(crate) fn provision<'a>(
    view: &'a ClusterView<'a>,
    options: &'a LaunchOptions<'a>,
    demands: &'a Demands<'a>,
    timer: &'a Timer<'a>,
) -> Provision<'a> {
    let start = || Packer::new(view, options, timer);
    let first = place(start(), demands, timer);
    if let Some(enough) = with_arrivals_shuffled(&first, start, demands, timer) {
        return enough;
    }
    if let Some(even) = new_zones::opened_first(&first, start, |packer| place(packer, demands, timer)) {
        return even;
    }
    // Pods take whichever node is on its way, so the next pass would give them the headroom's and buy that again.
    let taken = first.without_headroom.as_ref().map(|it| first.packer.other_kinds_than(it)).unwrap_or_default();
    let again = (!taken.is_empty()).then(|| start().with_empty_nodes(&taken)).flatten();
    again.map(|packer| place(packer, demands, timer)).filter(|it| it.buys_less_for_pods_than(&first)).unwrap_or(first)
}

/// The first pod's node decides its followers' zone. It may be one that was bought for a gang or for the headroom, which
/// [`strategy::pack`] does not see.
fn with_arrivals_shuffled<'a>(
    first: &Provision<'a>,
    start: impl FnOnce() -> Packer<'a>,
    demands: &'a Demands<'a>,
    timer: &Timer,
) -> Option<Provision<'a>> {
    let is_mixed = !(demands.gangs.is_empty() && demands.headroom.is_empty());
    let has_followers = || first.assignments.iter().any(|it| strategy::is_follower(it.demand));
    let start = (is_mixed && first.packer.buys() && first.packer.arrivals() > 1 && first.is_small() && has_followers())
        .then(start)?;
    let seeds = (0..strategy::MOST_SHUFFLES).take_while(|_| !start.must_stop());
    let mut others = seeds.map(|seed| place(start.with_arrivals_shuffled(seed), demands, timer));
    others.find(|it| !it.packer.buys() && unplaced(&it.assignments) <= unplaced(&first.assignments))
}

impl Provision<'_> {
    /// Few enough pods to try other packings.
    fn is_small(&self) -> bool {
        self.assignments.iter().map(|it| it.replicas.len()).sum::<usize>() <= strategy::MOST_PODS
    }

    /// It has fewer nodes, or as many of fewer kinds.
    fn buys_less_for_pods_than(&self, other: &Self) -> bool {
        let kinds = |it: &Self| {
            let groups: BTreeSet<_> = it.packer.orders().map(|(option, _)| option.group.id).collect();
            (groups.len(), it.packer.orders().count())
        };
        (self.packer.node_count(), kinds(self)) < (other.packer.node_count(), kinds(other))
            && unplaced(&self.assignments) <= unplaced(&other.assignments)
    }
}

fn place<'a>(
    mut packer: Packer<'a>,
    Demands { pods, gangs, headroom, .. }: &'a Demands<'a>,
    timer: &Timer,
) -> Provision<'a> {
    let view = packer.view();
    let off_limits = headroom::in_the_way_of(pods, headroom.iter().collect(), &packer);
    packer.keep_moves_off(off_limits.clone());
    let Turns { mut packer, of_pods: mut assignments, of_gangs } = turns::pack(packer, pods, gangs, view);
    // One gang's decoy may be another's room, so they take turns.
    let mut decoys = gangs.iter().zip(&of_gangs).map(|(gang, placed)| gangs::decoys(&packer, gang, placed, view));
    let decoys = decoys.find(|nodes| !nodes.is_empty()).unwrap_or_default();
    assignments.extend(of_gangs.into_iter().flatten());
    let without_headroom = (!headroom.is_empty()).then(|| packer.clone());
    let (spare, headroom) = headroom::pack(&mut packer, headroom, gangs, &assignments);
    assignments.extend(spare);
    let was_cut_short = timer.has_run_out();
    let is_whole = !was_cut_short && !view.cluster.incomplete;
    Provision { assignments, packer, without_headroom, headroom, off_limits, decoys, was_cut_short, is_whole }
}

/// Whether every pod of `provision` keeps a place when the scheduler meets the same demands in another order.
pub(crate) fn holds_when_reordered<'a>(
    view: &'a ClusterView<'a>,
    options: &'a LaunchOptions<'a>,
    provision: &Provision<'a>,
    reordered: &[Demand<'a>],
    timer: &'a Timer<'a>,
) -> bool {
    let packer = provision.without_headroom.as_ref().unwrap_or(&provision.packer);
    let of_pods = provision.assignments.partition_point(|it| !it.demand.is_in_gang && !it.demand.pods.is_empty());
    !strategy::is_worth_repacking(reordered)
        || !Packer::new(view, options, timer).loses_to_scoring(packer, &provision.assignments[..of_pods], reordered)
}
