//! Whether pods or gangs choose their room first.

use super::assignment::{Assignment, unplaced};
use super::packer::Packer;
use super::{gangs, repack};
use crate::demand::{Demand, Destination, GangDemand, Source};
use crate::view::ClusterView;

pub(super) struct Turns<'a> {
    pub packer: Packer<'a>,
    pub of_pods: Vec<Assignment<'a, 'a>>,
    /// For each gang.
    pub of_gangs: Vec<Vec<Assignment<'a, 'a>>>,
}

/// The scheduler binds a pod that can start alone at once, so a gang gets what those leave. But what could go anywhere
/// must not take the nodes that the last pass ordered for a gang which can use no others.
pub(super) fn pack<'a>(
    packer: Packer<'a>,
    pods: &'a [Demand<'a>],
    gangs: &'a [GangDemand<'a>],
    view: &ClusterView,
) -> Turns<'a> {
    let has_room = |gang: &usize| view.stored.gangs.get(&gangs[*gang].name).is_some_and(|it| it.since.is_some());
    let mut early: Vec<_> = (0..gangs.len()).filter(has_room).collect();
    early.sort_by_cached_key(|gang| gangs[*gang].choosiness());
    let start = (!early.is_empty()).then(|| packer.clone());
    let usual = Turns::new(packer, &[], pods, gangs, view);
    let other = start.filter(|_| usual.packer.buys()).map(|mut packer| {
        packer.keep_gangs_off(usual.about_to_be_bound().filter_map(|it| it.placement.node()).collect());
        Turns::new(packer, &early, pods, gangs, view)
    });
    other.filter(|it| it.is_better_than(&usual)).unwrap_or(usual)
}

impl<'a> Turns<'a> {
    /// `early` holds the positions of the gangs that go before all else.
    fn new(
        mut packer: Packer<'a>,
        early: &[usize],
        pods: &'a [Demand<'a>],
        gangs: &'a [GangDemand<'a>],
        view: &ClusterView,
    ) -> Self {
        let mut placed = vec![None; gangs.len()];
        early.iter().for_each(|gang| placed[*gang] = Some(gangs::pack(&mut packer, &gangs[*gang])));
        let (first, repacked) =
            pods.split_at(pods.partition_point(|it| it.source.destination() != Destination::Supply));
        let (mut packer, of_pods) = repack::pack_after(packer, view, first, repacked);
        let of_gangs =
            placed.into_iter().zip(gangs).map(|(it, gang)| it.unwrap_or_else(|| gangs::pack(&mut packer, gang)));
        Self { of_gangs: of_gangs.collect(), of_pods, packer }
    }

    /// Other pods are evicted only once their room is usable, and taints then steer them there.
    fn about_to_be_bound(&self) -> impl Iterator<Item = &Assignment<'a, 'a>> {
        let pressed = self.of_pods.iter().filter(|it| matches!(it.demand.source, Source::Pending | Source::Rescue));
        pressed.filter(|it| it.placement.node().is_some())
    }

    /// It costs less, and no pod is down for longer for that.
    fn is_better_than(&self, other: &Self) -> bool {
        let ready = |turns: &Self| turns.about_to_be_bound().map(|it| it.replicas.len()).sum::<usize>();
        self.packer.bill() < other.packer.bill()
            && ready(self) >= ready(other)
            && unplaced(&self.of_pods) <= unplaced(&other.of_pods)
            && self.of_gangs.iter().zip(&other.of_gangs).all(|(own, other)| unplaced(own) <= unplaced(other))
    }
}
