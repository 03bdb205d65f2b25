//! Places the replicas of one demand, one after another.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use spotfall_model::{
    Explained, FilterFailure, GroupObstacle, Market, Obstacle, Removal, SignedDuration, Unplaced, after, labels,
};
use spotfall_simulator::Placer;

use super::assignment::{Assignment, Placement};
use super::choice::{Waiting, choose};
use super::options::LaunchOption;
use super::siblings::Siblings;
use super::state::{Filling, PackingState};
use super::tiers::{Tier, tiers};
use super::{explain, mix};
use crate::coexistence;
use crate::demand::{Demand, Destination, MarketPolicy, Source};
use crate::ids::{OptionId, SlotId};
use crate::mode::Mode;
use crate::view::NodeView;

/// In points of the scheduler's score, which has 200.
const JITTER: f64 = 10.0;
/// What a `PreferNoSchedule` taint takes off that score.
const SOFT_TAINT: f64 = 300.0;
/// The queue of the slots that cost nothing. Each tier's follows it.
const FREE: usize = 0;
const FIRST_TIER: usize = 1;
const USUAL_BOOT: SignedDuration = SignedDuration::from_mins(3);
const PODS_BETWEEN_LOOKS_AT_THE_TIME: usize = 256;

/// The replicas are alike, so a node that refuses one is not asked about the next. That keeps placing
/// linear in pods plus nodes.
pub(super) struct DemandPlacer<'p, 'd, 'a> {
    state: &'p mut PackingState<'a>,
    filters: Placer<'p, 'a>,
    demand: &'d Demand<'a>,
    tiers: Vec<Tier>,
    /// Slots that may yet take a pod: those that cost nothing first, then those of each tier.
    queues: Vec<VecDeque<SlotId>>,
    /// The slots before this position are in the queues, or have no room.
    looked_at: usize,
    /// The options whose nodes are large enough. Most pods get a slot that is open, and never need them.
    roomy_options: Option<Rc<[OptionId]>>,
    /// Whether a pod fits on an option's nodes, where no later placement can change that.
    fits: BTreeMap<OptionId, Result<(), FilterFailure>>,
    passed_over: Option<Rc<[(i32, GroupObstacle)]>>,
    /// If the scores count them.
    siblings: Option<Siblings<'a>>,
}

impl<'p, 'd, 'a> DemandPlacer<'p, 'd, 'a> {
    pub(super) fn new(state: &'p mut PackingState<'a>, filters: Placer<'p, 'a>, demand: &'d Demand<'a>) -> Self {
        let mut tiers = tiers(demand);
        if state.confinement.is_last_resort {
            tiers.iter_mut().for_each(Tier::widen);
        }
        let (queues, fits) = (vec![VecDeque::new(); tiers.len() + 1], BTreeMap::new());
        let PackingState { residents, slots, view, vacancies, filling, .. } = &*state;
        let siblings = || residents.siblings_of(demand.template, slots, view, |slot| vacancies.is_open(slot));
        let siblings = (*filling == Filling::AsScheduler).then(siblings).flatten();
        Self {
            state,
            filters,
            demand,
            tiers,
            queues,
            looked_at: 0,
            roomy_options: None,
            fits,
            passed_over: None,
            siblings,
        }
    }

    /// Enqueues the next slot that has room. Returns whether there was one.
    fn look_further(&mut self) -> bool {
        let next = self.state.vacancies.next(self.looked_at, &self.demand.template.requests);
        self.looked_at = next.map_or(self.state.slots.len(), |id| usize::from(id) + 1);
        next.map(|id| self.enqueue(id)).is_some()
    }

    fn roomy_options(&mut self) -> Rc<[OptionId]> {
        let (options, requests) = (self.state.options, &self.demand.template.requests);
        let roomy = || options.keys().filter(|id| requests.fits_in(options[*id].profile.room())).collect();
        Rc::clone(self.roomy_options.get_or_insert_with(roomy))
    }

    fn enqueue(&mut self, id: SlotId) {
        let (slot, view, demand) = (&self.state.slots[id], self.state.view, self.demand);
        let first_that =
            |is_it: &dyn Fn(&Tier) -> bool| self.tiers.iter().position(is_it).map(|tier| FIRST_TIER + tier);
        let of_tier = |option: &OptionId| first_that(&|tier| tier.includes(&self.state.options[*option]));
        let had_no_choice = || demand.since <= slot.since || demand.stored.last_resort.is_some();
        let is_exposed =
            || !slot.may_not_join && slot.placement.instance(view).is_some_and(|it| self.state.exposed.contains(&it));
        let queue = match (&slot.placement, demand.source.destination()) {
            _ if self.state.confinement.zone.is_some_and(|zone| slot.zone != Some(zone)) => None,
            _ if !self.state.confinement.is_room(self.filters.free(slot.host)) => None,
            (Placement::Usable(node), _) if demand.source.shrinks() && self.state.off_limits.contains(node) => None,
            (Placement::Usable(node), _) if demand.is_in_gang && self.state.taken_by_pods.contains(node) => None,
            _ if demand.source == Source::Held && is_exposed() && demand.goes_anywhere() => Some(FIRST_TIER),
            // A move begins once its new nodes have joined, and the scheduler then weighs them with the old ones.
            (Placement::Planned { option, .. }, Destination::Spot { .. }) => {
                of_tier(option).map(|queue| if self.state.filling == Filling::FirstFit { queue } else { FREE })
            }
            (_, Destination::Supply) => (!slot.may_not_join).then_some(FREE),
            (_, Destination::Fresh { group }) => (slot.fresh_in == Some(group) && !slot.may_not_join).then_some(FREE),
            // It was bought for pods that had no other choice. Those give it the time of a boot, though they now have one.
            (Placement::Arriving(_), Destination::Anywhere)
                if slot.may_not_join && had_no_choice() && !view.has_passed(slot.since, USUAL_BOOT) =>
            {
                first_that(&|tier| tier.buys())
            }
            (_, Destination::Anywhere) if slot.may_not_join => first_that(&|tier| tier.despite_advice),
            (&Placement::Planned { option, bin }, _) if bin < self.state.orders[option].prepaid_bins => {
                (demand.source.destination() == Destination::Anywhere).then_some(FREE)
            }
            // An on-demand node that is sure to be bought is as good as one that is ordered.
            (Placement::Planned { option, .. }, _) if demand.market.is_urgent() => {
                let is_sure = slot.market == Some(Market::OnDemand) && !self.state.options[*option].is_speculative;
                of_tier(option).map(|queue| if is_sure { FIRST_TIER } else { queue })
            }
            (_, Destination::Spot { .. }) => (slot.market == Some(Market::Spot)).then_some(FREE),
            (Placement::Usable(_), _) => {
                (!demand.doubts_old_nodes || !view.has_passed(slot.since, view.settings.bind_timeout)).then_some(FREE)
            }
            (_, Destination::UsableNodes) => None,
            (_, Destination::Anywhere) => Some(FREE),
        };
        queue.into_iter().for_each(|queue| self.queues[queue].push_back(id));
    }

    pub(super) fn place_all(mut self, replicas: Range<usize>, later: &'d [Demand<'a>]) -> Vec<Assignment<'d, 'a>> {
        let (demand, mut runs) = (self.demand, Vec::<(Placement, Range<usize>)>::new());
        for replica in replicas.clone() {
            match (self.place_one(Waiting { demand, remaining: replicas.end - replica, later }), runs.last_mut()) {
                (Err(reason), _) => {
                    runs.push((Placement::Nowhere(reason.into()), replica..replicas.end));
                    break;
                }
                (Ok(placement), Some((last, run))) if *last == placement => run.end += 1,
                (Ok(placement), _) => {
                    self.note_stake(&placement);
                    self.state.confinement.room = None;
                    runs.push((placement, replica..replica + 1));
                }
            }
        }
        let passed_over = self.passed_over.unwrap_or_default();
        runs.into_iter()
            .map(|(placement, replicas)| Assignment {
                demand,
                replicas,
                placement,
                passed_over: Rc::clone(&passed_over),
            })
            .collect()
    }

    fn place_one(&mut self, waiting: Waiting<'d, 'a>) -> Result<Placement<'a>, Unplaced> {
        if waiting.remaining.is_multiple_of(PODS_BETWEEN_LOOKS_AT_THE_TIME) && self.state.timer.must_stop() {
            return Err(Unplaced::OutOfTime);
        }
        for queue in 0..self.queues.len() {
            if self.state.filling != Filling::FirstFit {
                self.sort_by_score(queue);
            }
            if let Some(placement) = self.first_fit(queue) {
                return Ok(placement);
            }
            let Some(&tier) = queue.checked_sub(FIRST_TIER).map(|tier| &self.tiers[tier]) else { continue };
            let viable: Vec<_> = (self.roomy_options().iter().copied())
                .filter(|&id| self.is_in_tier(id, tier) && self.check_option(id, tier.despite_advice).is_ok())
                .collect();
            if let Some(option) = choose(&viable, self.state, waiting) {
                return self.open_bin(option);
            }
        }
        Err(self.explain(waiting.remaining))
    }

    fn is_in_tier(&self, id: OptionId, tier: Tier) -> bool {
        let option = &self.state.options[id];
        tier.includes(option)
            || (self.state.is_prepaid(id) && tier.takes_prepaid(option) && option.is_meant_for(self.demand.template))
    }

    /// Real and planned nodes are scored alike. Otherwise pods that fitted on an order could stop fitting
    /// once its nodes had joined, and be bought for again.
    fn sort_by_score(&mut self, queue: usize) {
        while self.look_further() {}
        let (view, needs) = (self.state.view, mix::amounts(&self.demand.template.requests));
        // To plan a pod there would stop the node's clock and lift its taint, and so bring the pod there.
        let is_next_to_go =
            |it: &NodeView| it.node.marks.is_unneeded && view.stored.unneeded_since.contains_key(it.name());
        let slots = self.queues[queue].make_contiguous();
        let crowding = self.siblings.as_ref().map(|it| it.penalties(slots, &self.state.slots)).unwrap_or_default();
        let score = |(position, id): (usize, &SlotId)| {
            let host = self.state.slots[*id].host;
            let (free, room) = (mix::amounts(self.filters.free(host)), mix::amounts(self.filters.room(host)));
            let jitter = self.state.jitter.as_mut().map_or(0.0, |random| JITTER * random.f64());
            let node = self.state.slots[*id].placement.node().map(|node| &view.nodes[node]);
            let penalty = if node.is_some_and(is_next_to_go) { SOFT_TAINT } else { 0.0 };
            (mix::score(mix::less(free, needs), room) + jitter - penalty - crowding.get(position).unwrap_or(&0.0), *id)
        };
        let mut scored: Vec<_> = slots.iter().enumerate().map(score).collect();
        scored.sort_by(|left, right| right.0.total_cmp(&left.0));
        self.queues[queue] = scored.into_iter().map(|(_, id)| id).collect();
    }

    /// The options through which a new node could be ordered for the demand now.
    pub(super) fn viable_new(&mut self) -> Vec<OptionId> {
        let options = self.state.options;
        options.keys().filter(|id| !options[*id].is_ordered && self.check_option(*id, false).is_ok()).collect()
    }

    fn first_fit(&mut self, queue: usize) -> Option<Placement<'a>> {
        let (mut position, pod) = (0, self.demand.template);
        while position < self.queues[queue].len() || self.look_further() {
            let Some(&id) = self.queues[queue].get(position) else { continue };
            let (host, option) = (self.state.slots[id].host, self.state.slots[id].placement.option());
            match self.filters.has_room(host).then(|| self.filters.check(host)) {
                Some(Ok(())) if option.is_none_or(|it| self.state.grow(it, pod, self.filters.free(host), false)) => {
                    self.place_on(id);
                    if option.is_some_and(|option| !self.state.options[option].is_ordered) {
                        self.passed_over();
                    }
                    return Some(self.state.slots[id].placement.clone());
                }
                // Placing a pod elsewhere can even out the spread. No other refusal is ever lifted.
                Some(Err(FilterFailure::Spread { .. })) => position += 1,
                _ => _ = self.queues[queue].remove(position),
            }
        }
        None
    }

    fn open_bin(&mut self, id: OptionId) -> Result<Placement<'a>, Unplaced> {
        let option = &self.state.options[id];
        if !option.is_ordered {
            self.check_purchase(option)?;
            self.passed_over();
        }
        let placement = Placement::Planned { option: id, bin: self.state.orders[id].bins };
        self.state.grow(id, self.demand.template, option.profile.room(), true);
        let host = self.filters.add_planned(&option.profile);
        let slot = self.state.add_slot(host, self.filters.free(host), placement.clone(), option.market);
        self.place_on(slot);
        Ok(placement)
    }

    fn place_on(&mut self, id: SlotId) {
        let host = self.state.slots[id].host;
        self.filters.place(host);
        self.state.vacancies.set(id, Some(self.filters.free(host)));
        if let Some(siblings) = &mut self.siblings {
            siblings.add(id, &self.state.slots);
            self.state.residents.add(self.demand.template, id);
        }
    }

    /// Whether anything may be bought for the demand yet.
    fn check_purchase(&mut self, option: &LaunchOption) -> Result<(), Unplaced> {
        if let Some(pause) = self.demand.pause {
            let refusal = self.demand.pods.iter().find_map(|pod| pod.unschedulable.as_deref());
            return Err(Unplaced::Fruitless {
                purchases: pause.purchases,
                until: pause.until,
                group: option.group.name.clone(),
                scheduler: refusal.unwrap_or("nothing yet").to_owned(),
            });
        }
        if self.demand.is_untried {
            return Err(Unplaced::Untried);
        }
        self.left_to_autoscaler().or_else(|| self.vanishing_zone()).map_or(Ok(()), Err)
    }

    /// The simulation leaves out drained nodes, and the scheduler counts their zones until they have gone. A pod
    /// that its volume keeps out of such a zone would be refused its new node, which would be removed unused.
    fn vanishing_zone(&self) -> Option<Unplaced> {
        let (view, pod) = (self.state.view, self.demand.template);
        let key = self.demand.zonal_spread_key()?;
        if pod.claims.is_empty() || self.demand.source != Source::Pending {
            return None;
        }
        let is_drained = |node: &NodeView, removal: Removal| {
            !removal.cause.is_forced() && !node.has_running_pods() && !view.is_slow_to_end(removal)
        };
        let is_last = |node: &NodeView| {
            view.nodes.iter().all(|it| it.removal().is_some() || it.shape.labels.get(key) != node.shape.labels.get(key))
        };
        (view.leaving().into_iter().any(|(node, it)| is_drained(node, it) && is_last(node)))
            .then(|| Unplaced::Blocked(FilterFailure::Spread { topology_key: key.clone() }))
    }

    /// Cluster Autoscaler buys for any pod that fits one of its groups, so it gets until the
    /// fail-over deadline. A group of its that is not tagged for Spotfall is known only by name.
    fn left_to_autoscaler(&mut self) -> Option<Unplaced> {
        let (view, options) = (self.state.view, self.state.options);
        let until = after(self.demand.since, view.settings.spot_patience);
        if view.mode == Mode::Shadow || self.demand.source != Source::Pending || view.now >= until {
            return None;
        }
        let group = coexistence::theirs(view.cluster, view.now).iter().find(|name| {
            let mut own = options.iter_enumerated().filter(|(_, it)| it.group.name == **name).peekable();
            own.peek().is_none() || own.any(|(id, it)| it.group_size < it.group.max && self.check_fit(id).is_ok())
        })?;
        Some(Unplaced::LeftToAutoscaler { group: group.clone(), until })
    }

    /// Whether the next pod can have a node of its own from this option.
    fn check_option(&mut self, id: OptionId, despite_advice: bool) -> Result<(), Obstacle> {
        let (option, demand) = (&self.state.options[id], self.demand);
        self.check_fit(id).map_err(Obstacle::Misfit)?;
        option.check_system(demand.template)?;
        self.check_confinement(option).map_err(Obstacle::Misfit)?;
        if let Destination::Spot { priority, except } = demand.source.destination()
            && (option.group.priority < priority
                || option.offerings.iter().any(|it| it.is_in(except))
                || self.state.would_displace_member(id, !demand.goes_anywhere()))
        {
            return Err(Obstacle::NoBetter);
        }
        if matches!(demand.source.destination(), Destination::Fresh { group } if group != option.group.id) {
            return Err(Obstacle::NoBetter);
        }
        if !option.is_ordered {
            if let Some(obstacle) = option.closed.as_ref().or(option.discouraged.as_ref().filter(|_| !despite_advice)) {
                return Err(obstacle.clone());
            }
            if self.state.view.settings.paused && !demand.source.buys_while_paused() {
                return Err(Obstacle::Paused);
            }
            self.state.check_launch(id)?;
            self.check_market(option.market)?;
            self.check_miss(id)?;
            self.check_new_domain(option)?;
        }
        self.state.resized(id, demand.template, option.profile.room(), true)?;
        // Where AWS picks the zone, there are as many tries for the right one as the group has zones.
        let attempts = demand.stored.zone_attempts.get(&option.group.name).copied().unwrap_or(0);
        let is_out_of_tries = attempts > 0
            && !option.is_ordered
            && option.is_speculative
            && attempts as usize >= option.group.zones().len();
        if is_out_of_tries && !self.fits_in_every_zone(option) {
            return Err(Obstacle::ZoneMissed { attempts });
        }
        Ok(())
    }

    /// A gang that must share a zone cannot hope for one: AWS would spread its nodes over them all.
    fn check_confinement(&self, option: &LaunchOption) -> Result<(), FilterFailure> {
        if !self.state.confinement.is_room(option.profile.room()) {
            return Err(FilterFailure::Affinity { topology_key: labels::HOSTNAME.to_owned() });
        }
        let topology_key = || labels::ZONE.to_owned();
        match (self.state.confinement.zone, option.promised_zone()) {
            (Some(_), None) => Err(FilterFailure::UncertainTopology { topology_key: topology_key() }),
            (Some(wanted), Some(zone)) if wanted != zone => {
                Err(FilterFailure::Affinity { topology_key: topology_key() })
            }
            _ => Ok(()),
        }
    }

    fn note_stake(&mut self, placement: &Placement) {
        // Room for other replicas that do not exist yet can be found again in a new zone.
        // A check for room buys none, and may fit only because a zone's last nodes are leaving.
        let is_check_at_stake = self.demand.source == Source::Booking && !self.state.view.leaving().is_empty();
        if !self.demand.pods.is_empty() || !self.demand.template.affinity.is_empty() || is_check_at_stake {
            self.state.spread_in_motion = self.state.spread_in_motion.or(self.demand.zonal_spread_key());
        }
        // Every new node is a domain for spread over nodes.
        let over_nodes =
            self.demand.template.spread.iter().map(|it| &it.topology_key).find(|it| *it == labels::HOSTNAME);
        self.state.spread_in_motion = over_nodes.filter(|_| is_check_at_stake).or(self.state.spread_in_motion);
        let (pod, is_coming) = (self.demand.template, placement.node().is_none());
        let is_sure = placement.option().is_none_or(|id| !self.state.options[id].is_speculative);
        if is_coming && is_sure && !pod.claims.is_empty() && self.demand.zonal_spread_key().is_some() {
            self.state.harmed_by_new_zone.insert(&pod.workload);
        }
    }

    /// A try for a zone can land in one that has no node yet. Spread would then keep pods that their volumes
    /// tie down off the nodes that are coming for them, so the try waits until they are bound. A gang's pods are bound
    /// only together, so it gets no second node in one zone while AWS, which evens zones out, would open another with it.
    fn check_miss(&self, id: OptionId) -> Result<(), Obstacle> {
        let (PackingState { options, orders, harmed_by_new_zone, .. }, pod) = (&*self.state, self.demand.template);
        let is_try = options[id].is_speculative && self.demand.source == Source::Pending;
        let Some(key) = self.demand.zonal_spread_key().filter(|_| is_try) else { return Ok(()) };
        let is_harmed = harmed_by_new_zone.contains(pod.workload.as_str());
        let is_second_for_gang = self.demand.is_in_gang && !pod.claims.is_empty() && orders[id].bins > 0;
        let would_upset = |it: &LaunchOption| {
            let opens_other_zone = it.group.id == options[id].group.id && it.opens_zone && it.zone != options[id].zone;
            let is_hoped_for = || options.iter().zip(orders).any(|(of, order)| of.zone == it.zone && order.bins > 0);
            opens_other_zone && (is_harmed || is_second_for_gang && !is_hoped_for())
        };
        if options.iter().any(would_upset) {
            return Err(Obstacle::Misfit(FilterFailure::Spread { topology_key: key.clone() }));
        }
        Ok(())
    }

    /// A zone counts for spread from its first node on, which would upset the places of pods that came first.
    fn check_new_domain(&self, of: &LaunchOption) -> Result<(), Obstacle> {
        let opens = |key: &&String| *key == labels::HOSTNAME || of.may_open_zone();
        let at_stake = self.state.spread_in_motion.filter(|key| self.demand.source == Source::Headroom && opens(key));
        let at_stake = at_stake.or(self.state.spread_against_growth);
        at_stake.map_or(Ok(()), |key| Err(Obstacle::Misfit(FilterFailure::Spread { topology_key: key.clone() })))
    }

    fn fits_in_every_zone(&mut self, of: &LaunchOption) -> bool {
        let is_sibling = |it: &LaunchOption| it.group.id == of.group.id && it.market == of.market && it.zone.is_some();
        self.state.options.iter_enumerated().filter(|(_, it)| is_sibling(it)).all(|(id, _)| self.check_fit(id).is_ok())
    }

    fn check_fit(&mut self, id: OptionId) -> Result<(), FilterFailure> {
        if let Some(known) = self.fits.get(&id) {
            return known.clone();
        }
        let (verdict, pod) = (self.filters.check_planned(&self.state.options[id].profile), self.demand.template);
        let is_lasting = match verdict {
            Ok(()) => !pod.has_topology_rules() && pod.claims.is_empty() && pod.device_claims.is_empty(),
            Err(ref failure) => !matches!(failure, FilterFailure::Spread { .. }),
        };
        self.fits.extend(is_lasting.then(|| (id, verdict.clone())));
        verdict
    }

    fn check_market(&mut self, market: Market) -> Result<(), Obstacle> {
        match (market, self.demand.market) {
            (Market::OnDemand, MarketPolicy::SpotOnly) => Err(Obstacle::OnDemandForbidden),
            (Market::OnDemand, MarketPolicy::SpotUntil(until)) if !self.passed_over().is_empty() => {
                Err(Obstacle::StillPatient { until })
            }
            _ => Ok(()),
        }
    }

    /// The spot groups that would hold the pod if they delivered, each with its priority.
    fn passed_over(&mut self) -> Rc<[(i32, GroupObstacle)]> {
        if let Some(known) = &self.passed_over {
            return Rc::clone(known);
        }
        let (options, mut groups) = (self.state.options, Vec::<(i32, GroupObstacle)>::new());
        let roomy = self.roomy_options();
        let new = roomy.iter().map(|id| (*id, &options[*id])).filter(|(_, it)| !it.is_ordered);
        // Nothing else can be passed over, and to ask costs as much as placing the pod.
        let is_urgent = self.demand.market.is_urgent();
        let is_in_doubt = |it: &LaunchOption| is_urgent || it.closed.is_some() || it.discouraged.is_some();
        for (id, option) in new.filter(|(_, it)| it.market == Market::Spot && is_in_doubt(it)) {
            let obstacle = match self.check_option(id, false) {
                Err(it @ (Obstacle::HeldOff { .. } | Obstacle::Stalled { .. } | Obstacle::SubnetFull { .. })) => {
                    Explained(it)
                }
                Ok(()) if is_urgent => Explained(Obstacle::OutOfPatience),
                _ => continue,
            };
            if groups.last().is_none_or(|(_, last)| last.group != option.group.name) {
                groups.push((option.group.priority, GroupObstacle { group: option.group.name.clone(), obstacle }));
            }
        }
        Rc::clone(self.passed_over.insert(groups.into()))
    }

    fn explain(&mut self, replicas: usize) -> Unplaced {
        let (view, options) = (self.state.view, self.state.options);
        if matches!(self.demand.source.destination(), Destination::UsableNodes | Destination::Supply) {
            return if self.demand.source == Source::Booking { Unplaced::NotBoughtFor } else { Unplaced::NoRoom };
        }
        self.passed_over();
        let groups = explain::groups_to_name(self.state, self.demand, replicas);
        let asked = options.iter_enumerated().filter(|(_, it)| !it.is_ordered && groups.contains(&it.group.id));
        let obstacles = asked.filter_map(|(id, it)| Some((it.group.id, self.check_option(id, false).err()?))).collect();
        explain::reason(view, groups, obstacles)
    }
}
