//! The ways in which a node can come from a group.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use spotfall_model::{GroupMemory, HoldOff, Market, Memory, Obstacle, Offering, Price, Units};
use spotfall_simulator::Profile;

use crate::hold_offs::blocking;
use crate::observe::{GroupView, Scene};

/// One group, one market and perhaps one zone, with every offering that AWS may pick from there.
#[derive(Clone)]
pub(crate) struct Channel<'a> {
    pub group: &'a GroupView,
    pub market: Market,
    /// `None` where AWS picks among several.
    pub zone: Option<&'a str>,
    /// AWS picks the zone, and `zone` is only hoped for.
    pub is_gamble: bool,
    pub(super) source: Source,
    /// The index of the budget that it draws on.
    pub(super) purse: usize,
    pub(super) offerings: Rc<[&'a Offering]>,
    pub(super) profile: Rc<Profile<'a>>,
    pub(super) is_ordered_in_rounds: bool,
    /// What room for one smallest node costs, on average.
    pub(super) price: Price,
    /// Why nothing can be ordered through it now.
    pub(super) closed: Option<Obstacle>,
    /// Why it is best avoided.
    pub(super) discouraged: Option<Obstacle>,
    /// The units that the group has in the zone.
    pub(super) population: Units,
    /// Kept here because counting it walks the group's members.
    pub(super) group_size: Units,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// Asked for already, and not yet delivered.
    Ordered,
    New,
}

pub(crate) struct Channels<'a> {
    pub(super) all: Vec<Channel<'a>>,
    pub(super) purses: Vec<Units>,
}

impl Channel<'_> {
    pub(crate) fn is_ordered(&self) -> bool {
        self.source == Source::Ordered
    }

    /// Whether an order of so many units is sure to bring so many nodes.
    pub(super) fn is_one_bin_an_instance(&self) -> bool {
        !self.is_gamble
            && !self.is_ordered_in_rounds
            && self.offerings.iter().all(|offering| offering.weight == self.offerings[0].weight)
    }

    pub(crate) fn least_weight(&self) -> Units {
        self.offerings.iter().map(|offering| offering.weight).min().unwrap_or(Units(1))
    }
}

impl<'a> Channels<'a> {
    pub(crate) fn new(scene: &Scene<'a>, memory: &Memory) -> Self {
        let mut channels = Self { all: Vec::new(), purses: Vec::new() };
        let active: Vec<_> = memory.hold_offs.iter().filter(|hold_off| hold_off.backoff.until > scene.now).collect();
        for group in scene.groups {
            let Some(remembered) = memory.groups.get(&group.name) else { continue };
            let headroom = channels.add_purse(group.max - group.size());
            for &market in group.distribution.markets() {
                let routes = routes(scene, group, market);
                channels.add_ordered(&routes, remembered);
                channels.add_new(routes, headroom, remembered, &active);
            }
        }
        channels
    }

    fn add_purse(&mut self, units: Units) -> usize {
        self.purses.push(units);
        self.purses.len() - 1
    }

    fn add_ordered(&mut self, routes: &[Channel<'a>], memory: &GroupMemory) {
        let Some(first) = routes.first().filter(|route| route.group.fault.is_none() || route.group.is_others()) else {
            return;
        };
        let open = memory.orders.iter().filter(|order| !order.lapsed && order.market == first.market);
        let open: Units = open.map(|order| order.units).sum();
        if !open.is_zero() {
            // AWS covers the last unit with a whole instance.
            let purse = self.add_purse(open + first.least_weight() - Units(1));
            self.all.extend(routes.iter().map(|route| Channel { source: Source::Ordered, purse, ..route.clone() }));
        }
        for launch in &memory.launches {
            let purse = self.add_purse(launch.units);
            let route = routes.iter().find(|route| route.zone == Some(&launch.zone));
            self.all.extend(route.map(|route| Channel {
                source: Source::Ordered,
                purse,
                is_gamble: false,
                ..route.clone()
            }));
        }
    }

    fn add_new(&mut self, routes: Vec<Channel<'a>>, purse: usize, memory: &GroupMemory, hold_offs: &[&HoldOff]) {
        let unfilled: Units = memory.orders.iter().filter(|order| order.lapsed).map(|order| order.units).sum();
        for route in routes.into_iter().filter(|route| route.zone.is_some() || !route.group.launches_directly) {
            let group = route.group;
            let held = |with_advisory: bool| {
                let counted = hold_offs.iter().copied().filter(move |hold_off| with_advisory || !hold_off.advisory);
                blocking(counted, &group.name, &route.offerings)
                    .map(|it| Obstacle::HeldOff { until: it.backoff.until, cause: it.cause.clone() })
            };
            // What the minimum keeps from being withdrawn would take the next launch for itself.
            let is_stalled = !unfilled.is_zero() && group.target - unfilled < group.min;
            let closed = (group.fault.clone().map(Obstacle::Fault))
                .or_else(|| held(false))
                .or(is_stalled.then_some(Obstacle::Stalled { unfilled }));
            let (discouraged, is_gamble) = (held(true), route.is_gamble && !group.launches_directly);
            self.all.push(Channel { purse, closed, discouraged, is_gamble, ..route });
        }
    }
}

/// A channel for each zone and, if there are several, one more for "wherever AWS puts it".
fn routes<'a>(scene: &Scene<'a>, group: &'a GroupView, market: Market) -> Vec<Channel<'a>> {
    let offered: Vec<_> = group.offerings.iter().filter(|offering| offering.market == market).collect();
    let mut by_zone: BTreeMap<Option<&str>, Vec<&Offering>> = BTreeMap::new();
    offered.iter().for_each(|offering| by_zone.entry(Some(&offering.zone)).or_default().push(offering));
    let has_many_zones = by_zone.len() > 1;
    if has_many_zones {
        by_zone.insert(None, offered);
    }
    let (daemon_sets, sizes): (Vec<_>, _) = (scene.cluster.daemon_sets.iter().collect(), group.zone_sizes());
    let group_size = group.size();
    let route = |(zone, offerings): (Option<&'a str>, Vec<&'a Offering>)| {
        let least_weight = offerings.iter().map(|offering| offering.weight.0).min().unwrap_or(1);
        let total: u64 = offerings.iter().map(|it| it.price.0 * u64::from(least_weight) / u64::from(it.weight.0)).sum();
        Channel {
            group,
            market,
            zone,
            is_gamble: has_many_zones && zone.is_some(),
            source: Source::New,
            purse: 0,
            profile: Rc::new(Profile::new(
                offerings.iter().map(|offering| Cow::Borrowed(&offering.shape)),
                &daemon_sets,
            )),
            price: Price((total / offerings.len() as u64).max(1)),
            is_ordered_in_rounds: Offering::vary_widely(offerings.iter().copied()),
            closed: None,
            discouraged: None,
            population: zone.filter(|_| has_many_zones).and_then(|zone| sizes.get(zone).copied()).unwrap_or(group_size),
            group_size,
            offerings: offerings.into(),
        }
    };
    by_zone.into_iter().map(route).collect()
}
