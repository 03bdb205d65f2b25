//! What AWS does by itself as time passes.

use spotfall_model::{Market, SPOT_NOTICE, SignedDuration, Timestamp};

use super::{Actor, CloudModel, End, Failure, Instance, Kind, Pick, State, zone_name};

const fn seconds(count: i64) -> SignedDuration {
    SignedDuration::from_secs(count)
}

const LAUNCH_DELAY: SignedDuration = seconds(1);
const RETRY_DELAY: SignedDuration = seconds(60);
const PENDING_TIME: SignedDuration = seconds(3);
const SHUTDOWN_TIME: SignedDuration = seconds(3);
/// From a lowered target to the end of the victim.
pub(crate) const SHED_DELAY: SignedDuration = seconds(20);
const REBALANCE_DELAY: SignedDuration = seconds(30);
pub(super) const HOOK_TIMEOUT: SignedDuration = seconds(120);

impl CloudModel {
    pub fn advance(&mut self, now: Timestamp) {
        self.now = now;
        (0..self.instances.len()).for_each(|index| self.age(index));
        for group in 0..self.groups.len() {
            self.finish_modification(group);
            self.close_gap(group);
            if self.groups[group].spec.kind == Kind::AutoScaling {
                self.shed_surplus(group);
                self.rebalance_zones(group);
            }
        }
    }

    fn age(&mut self, index: usize) {
        let (now, instance) = (self.now, &mut self.instances[index]);
        let reclaimed = instance.warned.filter(|warned| now >= *warned + SPOT_NOTICE).map(|_| End::Reclaimed);
        let fated = reclaimed.or(instance.maintenance.filter(|start| now >= *start).map(|_| End::Maintenance));
        match instance.state {
            State::Terminated => {}
            State::ShuttingDown(since) if now >= since + SHUTDOWN_TIME => instance.state = State::Terminated,
            State::ShuttingDown(_) => {}
            // No hook can delay these.
            _ if fated.is_some() => (instance.state, instance.ended_by) = (State::ShuttingDown(now), fated),
            State::Held(until) if now >= until => instance.state = State::ShuttingDown(now),
            State::Pending if now >= instance.launched + PENDING_TIME => instance.state = State::InService,
            _ => {}
        }
    }

    fn finish_modification(&mut self, group: usize) {
        let now = self.now;
        let Some((target, _, terminates)) = self.groups[group].modification.take_if(|(_, at, _)| now >= *at) else {
            return;
        };
        self.retarget(group, target);
        while let Some(victim) = self.victim(group).filter(|_| terminates) {
            self.end(victim, End::Shed(self.groups[group].lowered_by));
        }
    }

    pub(super) fn retarget(&mut self, group: usize, target: u32) {
        self.groups[group].was_lowered = target < self.groups[group].target;
        if self.groups[group].was_lowered {
            self.land_late_launches(group);
        }
        (self.groups[group].target, self.groups[group].next_attempt) = (target, None);
        if self.live_units(group) <= target {
            self.groups[group].surplus_since = None;
        }
    }

    fn land_late_launches(&mut self, group: usize) {
        let (zone, market) = (self.groups[group].spec.zones[0].clone(), self.next_market(group));
        while let Some(outage) = self.outage(group, &zone, market).filter(|outage| self.outages[*outage].late > 0) {
            if self.live_units(group) >= self.groups[group].target {
                return;
            }
            self.outages[outage].late -= 1;
            let late = self.start(group, &zone, market, true);
            self.instances[late].is_late = true;
        }
    }

    fn close_gap(&mut self, group: usize) {
        let (now, has_gap) = (self.now, self.live_units(group) < self.groups[group].target);
        match self.groups[group].next_attempt {
            _ if !has_gap => self.groups[group].next_attempt = None,
            None => self.groups[group].next_attempt = Some(now + LAUNCH_DELAY),
            Some(due) if now < due => {}
            Some(_) => {
                let refusal = self.fill(group);
                self.groups[group].next_attempt =
                    Some(now + if refusal.is_some() { RETRY_DELAY } else { LAUNCH_DELAY });
                refusal.into_iter().for_each(|(zone, message)| self.report_failure(group, &zone, &message));
            }
        }
    }

    /// Launches toward the target, in the emptiest zone that has capacity. Returns any last refusal.
    pub(super) fn fill(&mut self, group: usize) -> Option<(String, String)> {
        while self.live_units(group) < self.groups[group].target {
            self.groups[group].was_lowered = false;
            let mut refusal = None;
            let has_launched = self.zones_by_size(group).into_iter().any(|(_, zone)| {
                self.try_launch(group, &zone)
                    .map_err(|message| refusal = message.map(|message| (zone, message)))
                    .is_ok()
            });
            if !has_launched {
                return refusal;
            }
        }
        None
    }

    /// Fails with the error's code and text, or with nothing if the request just stays open.
    pub(super) fn try_launch(&mut self, group: usize, zone: &str) -> Result<usize, Option<String>> {
        let market = self.next_market(group);
        let Some(outage) = self.outage(group, zone, market).map(|index| &mut self.outages[index]) else {
            return Ok(self.start(group, zone, market, true));
        };
        let message = match (outage.launches, market) {
            _ if outage.spare > 0 => {
                outage.spare -= 1;
                return Ok(self.start(group, zone, market, true));
            }
            (Failure::NeverJoin, _) => return Ok(self.start(group, zone, market, false)),
            (Failure::StayOpen, _) => return Err(None),
            (Failure::Fail, Market::Spot) => {
                "InsufficientInstanceCapacity - There is no Spot capacity available that matches your request."
            }
            (Failure::Fail, Market::OnDemand) => {
                "InsufficientInstanceCapacity - We currently do not have sufficient capacity."
            }
            (Failure::HitQuota, Market::Spot) => "MaxSpotInstanceCountExceeded - Max spot instance count exceeded.",
            (Failure::HitQuota, Market::OnDemand) => {
                "VcpuLimitExceeded - You have requested more than your current vCPU limit of 32 allows."
            }
        };
        Err(Some(message.to_owned()))
    }

    fn outage(&self, group: usize, zone: &str, market: Market) -> Option<usize> {
        self.outages.iter().rposition(|outage| {
            outage.market == market
                && outage.zone.as_ref().is_none_or(|named| zone_name(named) == zone)
                && outage.group.as_ref().is_none_or(|named| *named == self.groups[group].spec.name)
        })
    }

    pub fn next_market(&self, group: usize) -> Market {
        let on_demand: u32 = self.members(group).filter(|it| it.market == Market::OnDemand).map(|it| it.weight).sum();
        if on_demand < self.groups[group].spec.on_demand_base {
            Market::OnDemand
        } else {
            self.groups[group].spec.market
        }
    }

    fn start(&mut self, group: usize, zone: &str, market: Market, joins: bool) -> usize {
        let (chance, spec) = (self.random.usize(..1 << 16), &self.groups[group].spec);
        let machines = self.machines_of(spec);
        let machine = machines[match spec.picks {
            Pick::Smallest => 0,
            Pick::Largest => machines.len() - 1,
            Pick::Any => chance % machines.len(),
        }];
        self.instances.push(Instance {
            id: format!("i-{:017}", self.instances.len() + 1),
            group,
            zone: zone.to_owned(),
            market,
            weight: spec.weight(machine),
            price: machine.price_in(zone, market),
            machine: machine.clone(),
            template_version: self.groups[group].template_version,
            launched: self.now,
            ready_at: joins.then(|| self.now + self.boot_time),
            is_late: false,
            protected: false,
            warned: None,
            maintenance: None,
            state: State::Pending,
            ended_by: None,
        });
        self.instances.len() - 1
    }

    fn zones_by_size(&self, group: usize) -> Vec<(u32, String)> {
        let size = |zone: &String| self.members(group).filter(|it| it.zone == *zone).map(|it| it.weight).sum();
        let mut zones: Vec<_> = self.groups[group].spec.zones.iter().map(|zone| (size(zone), zone.clone())).collect();
        zones.sort();
        zones
    }

    /// The oldest unprotected member that the target does not need.
    fn victim(&self, group: usize) -> Option<usize> {
        let surplus = self.live_units(group).saturating_sub(self.groups[group].target);
        self.instances.iter().position(|it| it.group == group && it.is_live() && !it.protected && it.weight <= surplus)
    }

    fn shed_surplus(&mut self, group: usize) {
        // Weights may overshoot a target, by less than the largest. Only a lowering trims that.
        let heaviest = self.members(group).map(|instance| instance.weight).max().unwrap_or(1);
        let tolerated = if self.groups[group].was_lowered { 0 } else { heaviest - 1 };
        let (now, has_surplus) = (self.now, self.live_units(group) > self.groups[group].target + tolerated);
        let since = &mut self.groups[group].surplus_since;
        *since = has_surplus.then(|| since.unwrap_or(now));
        if since.is_some_and(|since| now >= since + SHED_DELAY)
            && let Some(victim) = self.victim(group)
        {
            self.end(victim, End::Shed(self.groups[group].lowered_by));
            // A surplus that arises after this one has gone has a delay of its own.
            if self.live_units(group) <= self.groups[group].target + tolerated {
                self.groups[group].surplus_since = None;
            }
        }
    }

    pub(crate) fn is_unbalanced(&self, group: usize) -> bool {
        let (zones, heaviest) = (self.zones_by_size(group), self.members(group).map(|instance| instance.weight).max());
        zones[zones.len() - 1].0 - zones[0].0 > heaviest.unwrap_or(1)
    }

    /// Launches in the emptiest zone, then terminates in the fullest.
    fn rebalance_zones(&mut self, group: usize) {
        if !self.groups[group].spec.az_rebalance || self.groups[group].spec.zones.len() < 2 {
            return;
        }
        let (now, zones, is_unbalanced) = (self.now, self.zones_by_size(group), self.is_unbalanced(group));
        let ((_, emptiest), (_, fullest)) = (&zones[0], &zones[zones.len() - 1]);
        let since = &mut self.groups[group].unbalanced_since;
        *since = is_unbalanced.then(|| since.unwrap_or(now));
        if since.take_if(|since| now >= *since + REBALANCE_DELAY).is_some()
            && let Some(victim) = self
                .instances
                .iter()
                .position(|it| it.group == group && it.is_live() && !it.protected && it.zone == *fullest)
            && self.try_launch(group, emptiest).is_ok()
        {
            // If the new instance is the heavier, any surplus is AWS's own.
            self.groups[group].lowered_by = Actor::SomeoneElse;
            self.end(victim, End::AzRebalance);
        }
    }

    pub(super) fn end(&mut self, index: usize, by: End) {
        let has_hooks = !self.groups[self.instances[index].group].spec.hooks.is_empty();
        let instance = &mut self.instances[index];
        instance.ended_by = Some(by);
        instance.state = if has_hooks { State::Held(self.now + HOOK_TIMEOUT) } else { State::ShuttingDown(self.now) };
        self.report_hooks(index);
    }
}
