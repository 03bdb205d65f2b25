//! Tries a command's drain in the simulation.

use spotfall_model::{KeepReason, Market, Pod};

use super::Selector;
use crate::demand::{self, Demand, Destination, MarketPolicy, Source};
use crate::disruption::rules::{GroupSize, Rules};
use crate::ids::{NodeId, OptionId};
use crate::provision::{Assignment, HeadroomFit, LaunchOption, Packer, Placement};
use crate::view::{Membership, NodeView};

/// Where a rehearsal has put each pod.
pub(crate) type Placements<'a> = Vec<(&'a Pod, Placement<'a>)>;

impl<'a> Selector<'_, 'a> {
    /// Rehearses the drain, and keeps the result if every pod finds a place. The pods of a dead node
    /// have nothing to lose, and their place may be the very one that it takes up in its group.
    pub(super) fn rehearse(
        &mut self,
        nodes: &[&'a NodeView<'a>],
        rules: &Rules,
        buys: &[OptionId],
    ) -> Result<Placements<'a>, KeepReason> {
        let (view, ids): (_, Vec<_>) = (self.view, nodes.iter().map(|node| node.id).collect());
        let of_node = |(turn, node): (usize, &&NodeView<'a>)| {
            let source = (rules.source)(node.owner).in_turn(turn);
            demand::displaced_pods(node, view).map(|pod| (pod, source)).collect::<Vec<_>>()
        };
        let displaced: Vec<_> = nodes.iter().enumerate().flat_map(of_node).collect();
        let Some(&(first, _)) = displaced.first() else {
            return self.remove_without_drain(&ids, rules).map(|()| Vec::new());
        };
        self.rehearsals_left = self.rehearsals_left.checked_sub(1).ok_or(KeepReason::Queued)?;

        let needs_room = nodes.iter().any(|node| node.node.is_ready);
        let may_let_in = |(pod, source): &(&Pod, Source)| {
            !pod.spec.affinity.is_empty() || matches!(source.destination(), Destination::Spot { .. })
        };
        let kept_out = if displaced.iter().any(may_let_in) { self.kept_out.as_slice() } else { &[] };
        let demands = demand::from_pods([kept_out, &displaced].concat(), view, self.workloads);
        self.spare_headroom(&ids, &demands, rules)?;
        let Some((packer, assignments)) = self.packer.rehearse_drain(&ids, &demands, buys) else {
            return if needs_room { Err(KeepReason::NoRoom { pod: first.full_name() }) } else { Ok(Vec::new()) };
        };
        // A move that only hopes for the right zone would be bought for, and undone if AWS picked another.
        let saved: u64 = nodes.iter().filter_map(|node| node.owner).map(|it| it.member.price.0).sum();
        let mut new = assignments.iter().filter_map(|it| packer.option_of(&it.placement));
        let may_open_unknown_zone = new.any(LaunchOption::may_open_unknown_zone);
        let is_unsure = |it: &&Assignment| {
            // Its volume would keep it out of a zone that AWS may pick for another pod's node, and spread out of the others.
            let fears_new_zone = !it.demand.template.claims.is_empty() && it.demand.zonal_spread_key().is_some();
            // If a pending pod took its share of another pod's on-demand node, it could not buy one of its own.
            let is_guest = |of: &LaunchOption| it.demand.market == MarketPolicy::SpotOnly && of.market != Market::Spot;
            // The pod would soon be moved again.
            let is_due_to_go = |to: &NodeView| {
                let is_off_spot =
                    || view.may_return_to_spot(to) && !nodes.iter().any(|from| view.may_return_to_spot(from));
                rules.drains_in_order && (is_off_spot() || view.outdated(to).is_some())
            };
            it.placement.is_nowhere()
                || (fears_new_zone && may_open_unknown_zone)
                || it.placement.node().is_some_and(|node| is_due_to_go(&view.nodes[node]))
                || packer.option_of(&it.placement).is_some_and(|it| it.is_speculative || is_guest(it))
                || it
                    .placement
                    .node()
                    .is_some_and(|node| it.demand.source.shrinks() && self.could_go_instead(node, saved))
        };
        let stranded = assignments
            .iter()
            .filter(|it| it.demand.source != Source::Pending)
            .find(is_unsure)
            .filter(|_| needs_room)
            .and_then(|it| it.pods().first().copied());
        let headroom = self.headroom.in_state(&packer);
        let spent = (packer.bill().0 + headroom.price.0).saturating_sub(self.packer.bill().0 + self.headroom.price.0);
        let saves_nothing = rules.must_save && spent >= saved;
        if let Some(pod) = stranded.or(saves_nothing.then_some(first)) {
            return Err(KeepReason::NoRoom { pod: pod.full_name() });
        }
        self.check_headroom(&headroom, rules)?;
        self.receiving.extend(assignments.iter().filter_map(|it| it.placement.node()));
        (self.packer, self.headroom) = (packer, headroom);
        Ok(assignments.iter().flat_map(|it| it.pods().iter().map(|pod| (*pod, it.placement.clone()))).collect())
    }

    fn remove_without_drain(&mut self, nodes: &[NodeId], rules: &Rules) -> Result<(), KeepReason> {
        let remove = |packer: &mut Packer| nodes.iter().for_each(|node| packer.remove_node(*node));
        if nodes.iter().any(|node| self.headroom.holders.contains(node) || self.stopgaps.contains(node)) {
            // Until the nodes that are coming for it have joined, it is a guess how much of it has room without them.
            let awaited = self.headroom.awaited().filter(|_| rules.group_size == GroupSize::Shrinks);
            awaited.map_or(Ok(()), |name| Err(KeepReason::Headroom { name: name.to_owned() }))?;
            self.rehearsals_left = self.rehearsals_left.checked_sub(1).ok_or(KeepReason::Queued)?;
            let mut packer = self.packer.clone();
            remove(&mut packer);
            let headroom = self.headroom.in_state(&packer);
            self.check_headroom(&headroom, rules)?;
            self.headroom = headroom;
        }
        remove(&mut self.packer);
        Ok(())
    }

    /// A removal that is meant to shrink the cluster must leave the headroom whole. After any other it is bought
    /// anew, and the next such removal waits for that. What cannot be bought now has no price, and is no saving.
    fn check_headroom(&self, after: &HeadroomFit, rules: &Rules) -> Result<(), KeepReason> {
        let must_stay_whole = rules.group_size == GroupSize::Shrinks
            || (rules.must_save && after.has_lost_for_good(&self.headroom))
            || (self.headroom.awaited().is_some() && !rules.gives_up_dead_pods);
        after
            .loser(&self.headroom)
            .filter(|_| must_stay_whole)
            .map_or(Ok(()), |name| Err(KeepReason::Headroom { name: name.to_owned() }))
    }

    /// Finds the headroom its places first, and keeps the pods of a shrinking cluster off them.
    fn spare_headroom(&mut self, nodes: &[NodeId], demands: &[Demand<'a>], rules: &Rules) -> Result<(), KeepReason> {
        if self.headroom.is_wanted() && demands.iter().any(|it| it.source.shrinks()) {
            let (headroom, off_limits) = self.headroom.in_the_way_of(demands, &self.packer.draining(nodes));
            self.check_headroom(&headroom, rules)?;
            let mut owners = nodes.iter().filter_map(|node| self.view.nodes[*node].owner);
            let would_be_rebought = owners.any(|it| self.full_for_headroom.contains(&it.group.id));
            // A node that is on its way for it would be the emptiest by the time of the evictions.
            let short = self.headroom.awaited().or(self.headroom.name().filter(|_| would_be_rebought));
            short.map_or(Ok(()), |name| Err(KeepReason::Headroom { name: name.to_owned() }))?;
            self.packer.keep_moves_off(off_limits);
        }
        Ok(())
    }

    /// Whether removing this node would save about as much, and evict nothing.
    fn could_go_instead(&self, node: NodeId, saved: u64) -> bool {
        let (view, node) = (self.view, &self.view.nodes[node]);
        let is_wanted = self.receiving.contains(&node.id) || self.headroom.holders.contains(&node.id);
        let is_empty = node.workload_pods().next().is_none() && !is_wanted;
        node.owner.filter(|_| is_empty && node.node.pinned_by.is_none()).is_some_and(|Membership { group, member }| {
            member.price.0 * 6 >= saved * 5
                && group.may_scale_down(view.settings)
                && group.fault.is_none()
                && self.groups[group.id].check_spare(member, GroupSize::Shrinks).is_ok()
                && (group.has_terminate_hook || self.groups[group.id].check_balance(member).is_ok())
        })
    }
}
