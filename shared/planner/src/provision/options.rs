//! The ways in which a node can come from a group.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use spotfall_model::stored::StoredGroup;
use spotfall_model::{
    GPU_RESOURCES, HoldOff, Market, Obstacle, Offering, Operator, PRIVATE_IPV4_ADDRESS, PodSpec, Price, Resources,
    Units, labels,
};
use spotfall_simulator::Profile;
use typed_index_collections::TiVec;

use super::prepaid::{Cover, covers};
use crate::hold_offs::blocking;
use crate::ids::{LimitId, OptionId};
use crate::view::{ClusterView, GroupView, Membership};

/// One group, one market and perhaps one zone, with every offering that AWS may pick from there.
#[derive(Clone)]
pub(crate) struct LaunchOption<'a> {
    pub group: &'a GroupView,
    pub market: Market,
    /// `None` where AWS picks among several.
    pub zone: Option<&'a str>,
    /// AWS picks the zone, and `zone` is only hoped for.
    pub is_speculative: bool,
    /// Its nodes have been asked for already, and not yet delivered.
    pub is_ordered: bool,
    /// What it draws on, with the group's other options: an open order, or the room below the maximum.
    pub(super) limit: LimitId,
    pub(super) offerings: Rc<[&'a Offering]>,
    /// One offering of each size and weight, with its room, smallest first. Hundreds of types come in few sizes.
    pub(super) sizes: Rc<[(&'a Offering, Resources)]>,
    pub(super) profile: Rc<Profile<'a>>,
    pub(super) is_ordered_in_rounds: bool,
    is_windows: bool,
    /// What room for one smallest node costs, on average.
    pub(super) price: Price,
    /// What may have paid for its nodes already.
    pub(super) prepaid: Rc<[Cover<'a>]>,
    /// Why nothing can be ordered through it now.
    pub(super) closed: Option<Obstacle>,
    /// Why it is best avoided.
    pub(super) discouraged: Option<Obstacle>,
    /// Its node could land where the group's last one never joined.
    pub may_not_join: bool,
    /// The group has less in no other zone.
    pub(super) is_emptiest_zone: bool,
    /// The cluster has no node in the zone, or only empty ones that are leaving.
    pub(super) opens_zone: bool,
    /// The same for some zone of the group.
    group_opens_zone: bool,
    /// In the zone, and with a Node.
    pub(super) has_unprotected_node: bool,
    /// In the zone, if only booting.
    pub(super) has_unprotected_member: bool,
    /// The units that the group has in the zone.
    pub(super) zone_size: Units,
    /// Kept here because counting it walks the group's members.
    pub(super) group_size: Units,
    /// What the group's on-demand share lacks, beyond its open orders. AWS makes that up before it launches spot.
    pub(super) on_demand_shortfall: Units,
}

pub(crate) struct LaunchOptions<'a> {
    pub(super) all: TiVec<OptionId, LaunchOption<'a>>,
    pub(super) limits: TiVec<LimitId, Units>,
}

impl<'a> LaunchOption<'a> {
    pub(crate) fn offerings(&self) -> &[&'a Offering] {
        &self.offerings
    }

    /// The least of each resource that any of its nodes has for pods.
    pub(crate) fn room(&self) -> &Resources {
        self.profile.room()
    }

    pub(super) fn promised_zone(&self) -> Option<&'a str> {
        self.zone.filter(|_| !self.is_speculative)
    }

    /// Whether its node could be the cluster's first in some zone.
    pub(crate) fn may_open_zone(&self) -> bool {
        if self.promised_zone().is_some() { self.opens_zone } else { self.group_opens_zone }
    }

    /// Whether its node could bring the cluster's first in a zone that nobody chose, by AWS's pick or by AZRebalance.
    pub(crate) fn may_open_unknown_zone(&self) -> bool {
        match self.zone {
            None => self.may_open_zone(),
            Some(_) => self.group.rebalances_zones && self.group_opens_zone && !self.is_emptiest_zone,
        }
    }

    /// Of the dearest instance that AWS may pick.
    pub(crate) fn worst_price(&self) -> Price {
        self.offerings.iter().map(|offering| offering.price).max().unwrap_or_default()
    }

    /// Whether the pod fits on an empty node of it, other pods' places and volumes aside.
    pub(crate) fn admits(&self, pod: &PodSpec) -> bool {
        let may_have_devices = pod.device_claims.is_empty() || self.least_devices() > 0;
        pod.requests.fits_in(self.room())
            && may_have_devices
            && self.profile.admits("", pod)
            && self.check_system(pod).is_ok()
    }

    pub(super) fn least_devices(&self) -> usize {
        self.profile.device_sets().map(<[_]>::len).min().unwrap_or(0)
    }

    /// Accelerators that are paid for are kept for the pods that need them.
    pub(crate) fn is_meant_for(&self, pod: &PodSpec) -> bool {
        let publishes_gpus = self.profile.device_sets().flatten().any(|device| device.gpu_resource().is_some());
        !(has_gpus(self.room()) || publishes_gpus) || may_need_gpus(pod)
    }

    /// Whether an order of so many units is sure to bring so many nodes.
    pub(super) fn is_one_bin_an_instance(&self) -> bool {
        !self.is_speculative
            && !self.is_ordered_in_rounds
            && self.sizes.iter().all(|(offering, _)| offering.weight == self.offerings[0].weight)
    }

    /// The scheduler would put any pod on a Windows node, where only one that is meant for it can run.
    pub(super) fn check_system(&self, pod: &PodSpec) -> Result<(), Obstacle> {
        let picks_nodes = || {
            let by_affinity = pod.node_affinity.iter().flat_map(|it| &it.terms).flat_map(|it| &it.match_expressions);
            let mut wanted = pod.node_selector.0.iter().chain(by_affinity).filter(|it| it.operator == Operator::In);
            wanted.any(|it| !labels::is_zonal(&it.key) && ![labels::ARCH, labels::REGION].contains(&it.key.as_str()))
        };
        let is_meant = !self.is_windows || pod.requests.get(PRIVATE_IPV4_ADDRESS) > 0 || picks_nodes();
        if is_meant { Ok(()) } else { Err(Obstacle::Windows) }
    }

    /// While any subnet has room, AWS has a choice.
    fn full_subnet(&self) -> Option<Obstacle> {
        let full = |offering: &&Offering| offering.subnet.clone().filter(|it| self.group.full_subnets.contains(it));
        let subnet = self.offerings.first().and_then(full)?;
        self.offerings.iter().all(|offering| full(offering).is_some()).then_some(Obstacle::SubnetFull { subnet })
    }

    /// How many units more than were ordered AWS may deliver.
    pub(super) fn overshoot(&self) -> Units {
        self.sizes.iter().map(|(offering, _)| offering.weight).max().unwrap_or_default() - self.least_weight()
    }

    pub(crate) fn least_weight(&self) -> Units {
        self.sizes.iter().map(|(offering, _)| offering.weight).min().unwrap_or(Units(1))
    }
}

fn has_gpus(resources: &Resources) -> bool {
    GPU_RESOURCES.iter().any(|gpu| resources.get(gpu) > 0)
}

pub(super) fn may_need_gpus(pod: &PodSpec) -> bool {
    has_gpus(&pod.requests) || !pod.device_claims.is_empty()
}

impl<'a> LaunchOptions<'a> {
    pub(crate) fn new(view: &ClusterView<'a>) -> Self {
        let mut options = Self { all: TiVec::new(), limits: TiVec::new() };
        let active: Vec<_> = view.stored.hold_offs.iter().filter(|it| it.backoff.until > view.now).collect();
        let zones_with_nodes = (view.nodes.iter().filter(|node| node.removal().is_none() || node.has_running_pods()))
            .filter_map(|node| node.shape.labels.get(labels::ZONE));
        let zones_with_nodes = zones_with_nodes.map(String::as_str).collect();
        for group in view.groups {
            let below_maximum = options.limits.push_and_get_key(group.max - group.size());
            for &market in group.distribution.markets() {
                let by_zone = by_zone(view, group, market, below_maximum, &zones_with_nodes);
                options.add_ordered(&by_zone, view.stored_group(group));
                options.add_new(by_zone, view.stored_group(group), &active);
            }
        }
        options
    }

    pub(crate) fn get(&self, id: OptionId) -> &LaunchOption<'a> {
        &self.all[id]
    }

    fn add_ordered(&mut self, by_zone: &[LaunchOption<'a>], stored: &StoredGroup) {
        let Some(first) = by_zone.first().filter(|it| it.group.fault.is_none() || it.group.is_others()) else { return };
        let open = stored.orders.iter().filter(|order| !order.lapsed && order.market == first.market);
        let open: Units = open.map(|order| order.units).sum();
        if !open.is_zero() {
            // AWS covers the last unit with a whole instance.
            let limit = self.limits.push_and_get_key(open + first.least_weight() - Units(1));
            self.all.extend(by_zone.iter().map(|it| LaunchOption { is_ordered: true, limit, ..it.clone() }));
        }
        for launch in &stored.launches {
            let limit = self.limits.push_and_get_key(launch.units);
            let in_zone = by_zone.iter().find(|it| it.zone == Some(&launch.zone)).cloned();
            self.all.extend(in_zone.map(|it| LaunchOption { is_ordered: true, limit, is_speculative: false, ..it }));
        }
    }

    fn add_new(&mut self, by_zone: Vec<LaunchOption<'a>>, stored: &StoredGroup, hold_offs: &[&HoldOff]) {
        let unfilled: Units = stored.orders.iter().filter(|order| order.lapsed).map(|order| order.units).sum();
        for option in by_zone.into_iter().filter(|it| it.zone.is_some() || !it.group.launches_directly) {
            let group = option.group;
            let held = |with_advisory: bool| {
                let counted = hold_offs.iter().copied().filter(move |hold_off| with_advisory || !hold_off.advisory);
                blocking(counted, &group.name, &option.offerings)
                    .map(|it| Obstacle::HeldOff { until: it.backoff.until, cause: it.cause.clone() })
            };
            // What the minimum keeps from being withdrawn would take the next launch for itself.
            let is_stalled = !unfilled.is_zero() && group.target - unfilled < group.min;
            let closed = (group.fault.clone().map(Obstacle::Fault))
                .or_else(|| held(false))
                .or_else(|| option.full_subnet())
                .or(is_stalled.then_some(Obstacle::Stalled { unfilled: group.subdivision.rounded_up(unfilled) }));
            let is_speculative = option.is_speculative && !group.launches_directly;
            let may_land_in = |zone: &str| !group.launches_directly || option.zone == Some(zone);
            let failed_boot = stored.failed_zones.iter().find(|(zone, _)| may_land_in(zone)).map(|(zone, &until)| {
                Obstacle::HeldOff { until, cause: format!("an instance in {zone} did not become a usable node") }
            });
            let (may_not_join, discouraged) = (failed_boot.is_some(), held(true).or(failed_boot));
            self.all.push(LaunchOption { closed, discouraged, may_not_join, is_speculative, ..option });
        }
    }
}

/// An option for each zone and, if there are several, one more for wherever AWS puts the node.
fn by_zone<'a>(
    view: &ClusterView<'a>,
    group: &'a GroupView,
    market: Market,
    limit: LimitId,
    zones_with_nodes: &BTreeSet<&str>,
) -> Vec<LaunchOption<'a>> {
    let offered: Vec<_> = group.offerings.iter().filter(|offering| offering.market == market).collect();
    let mut zones: BTreeMap<Option<&str>, Vec<&Offering>> = BTreeMap::new();
    offered.iter().for_each(|offering| zones.entry(Some(&offering.zone)).or_default().push(offering));
    let has_many_zones = zones.len() > 1;
    if has_many_zones {
        zones.insert(None, offered);
    }
    let (daemon_sets, mut sizes): (Vec<_>, _) = (view.cluster.daemon_sets.iter().collect(), group.zone_sizes());
    // A node's successor belongs in its zone, or AZRebalance would move the pods a second time.
    let renewed = view.leaving().into_iter().filter(|(_, it)| it.cause.is_renewal()).filter_map(|(node, _)| node.owner);
    for Membership { member, .. } in renewed.filter(|it| it.group.id == group.id && it.member.is_live()) {
        sizes.entry(&member.pool.zone).and_modify(|size| *size -= member.weight);
    }
    let (group_size, group_opens_zone) = (group.size(), sizes.keys().any(|zone| !zones_with_nodes.contains(zone)));
    let on_demand_shortfall = match group.distribution.markets() {
        [_, _] => group.distribution.on_demand_at(group.live()) - group.live_on_demand() - group.gap(),
        _ => Units::ZERO,
    };
    let option = |(zone, offerings): (Option<&'a str>, Vec<&'a Offering>)| {
        let least_weight = offerings.iter().map(|offering| offering.weight.0).min().unwrap_or(1);
        let total: u64 = offerings.iter().map(|it| it.price.0 * u64::from(least_weight) / u64::from(it.weight.0)).sum();
        let profile = Profile::new(offerings.iter().map(|it| Cow::Borrowed(&it.shape)), &daemon_sets);
        let by_size: BTreeMap<_, _> = offerings
            .iter()
            .zip(profile.rooms())
            .map(|(it, room)| ((it.vcpus, it.memory_mib, it.weight, room), *it))
            .collect();
        let unprotected = || group.live_members().filter(|it| !it.protected && zone == Some(&it.pool.zone));
        LaunchOption {
            group,
            market,
            zone,
            is_speculative: has_many_zones && zone.is_some(),
            is_ordered: false,
            limit,
            sizes: by_size.into_iter().map(|((.., room), offering)| (offering, room.clone())).collect(),
            profile: Rc::new(profile),
            price: Price((total / offerings.len() as u64).max(1)),
            is_ordered_in_rounds: Offering::vary_widely(offerings.iter().copied()),
            is_windows: offerings.iter().any(|offering| offering.shape.is_windows()),
            prepaid: covers(group, &offerings).into(),
            closed: None,
            discouraged: None,
            may_not_join: false,
            is_emptiest_zone: zone.and_then(|zone| sizes.get(zone)) == sizes.values().min(),
            opens_zone: zone.is_some_and(|zone| !zones_with_nodes.contains(zone)),
            group_opens_zone,
            has_unprotected_node: unprotected().any(|it| view.node_of(it).is_some()),
            has_unprotected_member: unprotected().next().is_some(),
            zone_size: zone.filter(|_| has_many_zones).and_then(|zone| sizes.get(zone).copied()).unwrap_or(group_size),
            group_size,
            on_demand_shortfall,
            offerings: offerings.into(),
        }
    };
    zones.into_iter().map(option).collect()
}
