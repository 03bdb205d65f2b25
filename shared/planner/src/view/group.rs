use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use spotfall_model::stored::{Learned, StoredGroup, Write};
use spotfall_model::{
    ClusterState, DeclaredDevices, Group, GroupFault, Market, Member, MemberState, OWN_HOOK, Offering, Settings,
    Timestamp, Units, after,
};

use super::taints::is_startup;
use crate::coexistence;
use crate::ids::{GroupId, InstanceId};
use crate::mode::Mode;

/// A group as it will read once AWS shows everything that we have done to it. AWS's reads lag its
/// writes, and a plan made from the bare read would order or terminate twice.
pub(crate) struct GroupView {
    group: Group,
    pub id: GroupId,
    /// The read shows our last write, and no call's answer is outstanding.
    pub shows_our_writes: bool,
    /// Members that an earlier read showed, and this one lacks. They are new, or else have just gone.
    pub unseen: Units,
    /// Members that count as terminating only because we meant to end them.
    pub presumed_ended: BTreeSet<String>,
    /// It grows through `LaunchInstances`.
    pub launches_directly: bool,
    /// A member that AWS chooses to end is drained first, by a hook that the group has or is about to get.
    pub has_terminate_hook: bool,
}

/// An instance, and the group that owns it.
#[derive(Clone, Copy)]
pub(crate) struct Membership<'a> {
    pub group: &'a GroupView,
    pub member: &'a Member,
}

/// Nodes are alike if they have the same launch template version and instance type.
pub(crate) fn shape_key(template: &str, instance_type: &str) -> String {
    format!("{template}/{instance_type}")
}

impl GroupView {
    pub(crate) fn new(
        id: GroupId,
        read: Group,
        stored: &StoredGroup,
        cluster: &ClusterState,
        mode: Mode,
        now: Timestamp,
    ) -> Self {
        let settings = &cluster.settings;
        let mut view = Self {
            id,
            shows_our_writes: !read.modifying && stored.launches.is_empty(),
            unseen: Units::ZERO,
            presumed_ended: BTreeSet::new(),
            launches_directly: read.supports_launch_instances
                && settings.launch_instances
                && stored.launch_denied_until.is_none(),
            has_terminate_hook: if settings.terminate_hook {
                !read.hooks.is_empty() || stored.hook_refused.is_none()
            } else {
                read.hooks.iter().any(|hook| hook.name != OWN_HOOK)
            },
            group: read,
        };
        view.add_our_writes(stored);
        view.add_recent_launches(stored, settings, now);
        super::prepaid::attribute(&mut view.group, now);
        if stored.modifying_since.is_some_and(|since| now >= after(since, settings.spot_patience)) {
            view.group.fault.get_or_insert(GroupFault::StuckModifying);
        }
        view.group.fault = coexistence::fault(&view, cluster, mode, now);
        view
    }

    fn add_our_writes(&mut self, stored: &StoredGroup) {
        let writes = || stored.earlier_writes.iter().chain(&stored.write);
        let is_from_before_one = writes().any(|write| self.target == write.from);
        // A decrement may take off less than the instance's weight.
        let shows = |write: &Write| self.target == write.to || (write.to..write.from).contains(&self.target);
        if let Some(last) = writes().last().filter(|last| is_from_before_one && !shows(last)) {
            self.group.target = last.to;
            self.shows_our_writes = false;
        }
        let ending = if self.hooks.is_empty() { MemberState::Terminating } else { MemberState::BeforeHook };
        for member in self.group.members.iter_mut().filter(|it| it.is_live() && stored.ended.contains_key(&it.id)) {
            member.state = ending;
            self.presumed_ended.insert(member.id.clone());
            self.shows_our_writes = false;
        }
    }

    fn add_recent_launches(&mut self, stored: &StoredGroup, settings: &Settings, now: Timestamp) {
        let recent = stored.launched.iter().filter(|(_, it)| now < after(it.at, settings.stale_read_timeout));
        let mut missing: BTreeMap<_, _> = recent.collect();
        self.members.iter().for_each(|member| _ = missing.remove(&member.id));
        for (id, launched) in missing {
            let offering = self.offerings.iter().find(|offering| offering.is_in(&launched.pool));
            let (vcpus, price) = offering.map(|it| (it.vcpus, it.price)).unwrap_or_default();
            let (pool, weight) = (launched.pool.clone(), self.weight_of(&launched.pool.instance_type));
            let state = MemberState::Pending;
            self.group.members.push(Member { id: id.clone(), pool, weight, vcpus, price, state, ..Member::default() });
            if launched.ours { self.shows_our_writes = false } else { self.unseen += weight }
        }
    }

    /// Corrects each offering's predicted shape by what real nodes have shown.
    pub(crate) fn with_learned_shapes(mut self, known: &BTreeMap<String, Learned>, settings: &Settings) -> Self {
        // Taints come from the template's user data, so one type's are every type's.
        let mut taints: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (key, learned) in known {
            taints.entry(key.rsplit_once('/').unwrap_or_default().0).or_default().extend(&learned.shape.taints);
        }
        for offering in &mut self.group.offerings {
            offering.shape.taints.retain(|taint| !is_startup(taint, settings));
            let Some(template) = &offering.template else { continue };
            let Some(seen) = taints.get(template.as_str()) else { continue };
            offering.shape.taints.retain(|taint| !self.group.registered_taints.contains(taint));
            for &taint in seen {
                if !offering.shape.taints.contains(taint) {
                    offering.shape.taints.push(taint.clone());
                }
            }
            let Some(Learned { shape: real, .. }) = known.get(&shape_key(template, &offering.instance_type)) else {
                continue;
            };
            for (name, amount) in real.allocatable.iter() {
                let declared = Some(self.group.declared_resources.get(name)).filter(|declared| *declared > 0);
                offering.shape.allocatable.set(name, declared.map_or(amount, |declared| declared.min(amount)));
            }
            offering.shape.volume_limits.extend(real.volume_limits.clone());
            for (key, value) in &real.labels {
                offering.shape.labels.entry(key.clone()).or_insert_with(|| value.clone());
            }
        }
        self
    }

    /// For each driver, what real nodes have published or else what the settings declare.
    pub(crate) fn with_devices(mut self, stored: &StoredGroup, settings: &Settings) -> Self {
        let declared: Vec<_> = settings.devices.iter().filter(|it| it.group == self.name).collect();
        for Offering { instance_type, shape, .. } in &mut self.group.offerings {
            let seen = stored.devices.get(instance_type);
            let is_needed = |it: &&&DeclaredDevices| {
                it.instance_type.as_ref().is_none_or(|named| named == instance_type)
                    && seen.is_none_or(|seen| !seen.contains_key(&it.device.driver))
            };
            let declared = declared.iter().filter(is_needed).flat_map(|it| std::iter::repeat_n(&it.device, it.count));
            shape.devices = seen.into_iter().flat_map(|it| it.values().flatten()).chain(declared).cloned().collect();
            // A GPU is offered by a driver or by a device plugin, and not by both.
            let published: BTreeSet<_> = shape.devices.iter().filter_map(|it| it.gpu_resource()).collect();
            let has_plugin = |gpu: &str| stored.shapes.values().any(|it| it.shape.allocatable.get(gpu) > 0);
            for gpu in
                published.into_iter().filter(|gpu| !has_plugin(gpu) && self.group.declared_resources.get(gpu) == 0)
            {
                shape.allocatable.set(gpu, 0);
            }
        }
        self
    }

    pub(crate) fn is_prepaid(&self, member: &Member) -> bool {
        self.prepaid.iter().any(|prepaid| prepaid.members.contains(&member.id))
    }

    pub(crate) fn may_scale_down(&self, settings: &Settings) -> bool {
        settings.scale_down && self.removal.scale_down.unwrap_or(true)
    }

    pub(crate) fn may_consolidate(&self, settings: &Settings) -> bool {
        self.may_scale_down(settings) && self.removal.consolidation.unwrap_or(settings.consolidation)
    }

    /// Whether the member differs from what the group launches, and the user wants such members replaced.
    pub(crate) fn is_drifted(&self, member: &Member, settings: &Settings) -> bool {
        self.removal.replace_drifted.unwrap_or(settings.replace_drifted) && self.drifted.contains(&member.id)
    }

    pub(crate) fn live_on_demand(&self) -> Units {
        self.live_members().filter(|member| member.pool.market == Market::OnDemand).map(|member| member.weight).sum()
    }

    /// The live units in each zone that the group can launch in.
    pub(crate) fn zone_sizes(&self) -> BTreeMap<&str, Units> {
        let in_zone = |zone: &str| {
            self.live_members().filter(|member| member.pool.zone == zone).map(|member| member.weight).sum()
        };
        self.zones().into_iter().map(|zone| (zone, in_zone(zone))).collect()
    }
}

impl<'a> Membership<'a> {
    pub(crate) fn instance(self) -> InstanceId<'a> {
        InstanceId(&self.member.id)
    }

    /// What the member's node will be like. One of a type that the group no longer offers could be like any.
    pub(crate) fn offerings(self) -> Vec<&'a Offering> {
        let pool = &self.member.pool;
        let in_zone = self.group.offerings.iter().filter(|it| pool.zone.is_empty() || it.zone == pool.zone);
        let of_type = in_zone.clone().filter(|it| it.instance_type == pool.instance_type && it.market == pool.market);
        if of_type.clone().next().is_some() { of_type.collect() } else { in_zone.collect() }
    }
}

impl Deref for GroupView {
    type Target = Group;
    fn deref(&self) -> &Group {
        &self.group
    }
}

impl From<GroupView> for Group {
    fn from(view: GroupView) -> Self {
        view.group
    }
}
