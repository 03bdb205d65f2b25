//! Changes to a group's target: growing it, and taking back what did not come without ever
//! letting AWS pick a victim.

use std::collections::BTreeMap;

use spotfall_model::{
    Action, GroupKind, GroupMemory, Guard, Instance, Launch, Market, Member, MemberState, Memory, Step, Units,
};

use crate::draft::Draft;
use crate::observe::{GroupView, NodeView, Scene, Standing, order_deadline};
use crate::packing::{Channel, Packer};

/// The most instances that one `LaunchInstances` call brings.
const LAUNCH_LIMIT: u32 = 100;

pub(crate) fn plan(scene: &Scene, packer: &Packer, memory: &mut Memory, draft: &mut Draft) {
    let is_blind = is_blind(scene, memory);
    let mut nodes: Vec<BTreeMap<&str, &NodeView>> = vec![BTreeMap::new(); scene.groups.len()];
    for view in &scene.nodes {
        if let Some((group, member)) = view.home {
            nodes[group].insert(&member.id, view);
        }
    }
    for (group, nodes) in scene.groups.iter().zip(nodes) {
        let Some(memory) = memory.groups.get_mut(&group.name).filter(|_| group.is_writable()) else { continue };
        let (ordered, new): (Vec<_>, Vec<_>) = packer
            .lots()
            .filter(|(channel, _)| channel.group.name == group.name)
            .partition(|(channel, _)| channel.is_ordered());
        if !group.is_settled {
            draft.look_soon();
        }
        let mut resize = Resize { scene, group, nodes, memory, draft };
        resize.confirm_launches();
        resize.adopt();
        resize.withdraw(!ordered.is_empty() || !new.is_empty());
        resize.guard();
        if is_blind {
            resize.draft.look_soon()
        } else {
            resize.scale_up(&new)
        }
        if scene.settings.suspend_az_rebalance && !scene.settings.paused && group.rebalances_zones {
            draft.push(Action::SuspendAzRebalance { group: group.name.clone() });
        }
    }
}

/// Whether an order that is still on its way is in a group that cannot be read now. Its pods would
/// look unprovided for. A node that is about to be lost waits only a moment for the fault to pass.
fn is_blind(scene: &Scene, memory: &Memory) -> bool {
    let is_urgent =
        scene.nodes.iter().any(|view| matches!(view.standing, Standing::Leaving(removal) if removal.cause.is_forced()));
    let settings = scene.settings;
    memory.groups.values().filter_map(|group| group.unreadable_since.zip(group.last_order)).any(
        |(unreadable, ordered)| {
            !scene.has_passed(ordered, settings.on_demand_patience)
                && (!is_urgent || !scene.has_passed(unreadable, settings.interruption_margin))
        },
    )
}

struct Resize<'r> {
    scene: &'r Scene<'r>,
    group: &'r GroupView,
    /// By instance.
    nodes: BTreeMap<&'r str, &'r NodeView<'r>>,
    memory: &'r mut GroupMemory,
    draft: &'r mut Draft,
}

impl Resize<'_> {
    fn confirm_launches(&mut self) {
        for launch in &self.memory.launches {
            self.draft.push(Action::ConfirmLaunch { group: self.group.name.clone(), launch: launch.clone() });
        }
    }

    /// The target that would cover every member which is not on its way out, if it is not the target.
    fn covering_target(&self) -> Option<Units> {
        let is_drained = |id: &str| {
            self.nodes.get(id).is_some_and(|it| matches!(it.standing, Standing::Leaving(it) if it.step == Step::Ending))
        };
        let has_failed = |id: &str| self.memory.booting.get(id).is_some_and(|boot| boot.failed);
        let staying = self
            .group
            .live_members()
            .filter(|it| self.group.kind == GroupKind::AutoScaling || !(is_drained(&it.id) || has_failed(&it.id)));
        Some(staying.map(|member| member.weight).sum::<Units>().min(self.group.max))
            .filter(|size| *size > self.group.target)
    }

    /// A surplus is ours to adopt only just after we lowered the target or launched past it.
    fn adopt(&mut self) {
        if self.memory.guard.is_none() && self.nodes.values().any(|view| view.node.marks.protected_until.is_some()) {
            self.memory.guard = Some(Guard { quiet_since: self.scene.now, ..Guard::default() });
        }
        let Some(to) = self.covering_target() else { return };
        let (group, heaviest) =
            (self.group, self.group.live_members().map(|member| member.weight).max().unwrap_or_default());
        let is_ours = self.memory.guard.is_some() || self.memory.launched.values().any(|launched| launched.ours);
        // A fleet sheds nothing, but would not replace a member that its target does not cover.
        let is_uncovered =
            group.kind != GroupKind::AutoScaling && !group.replaces_at_risk_spot && to - group.target >= heaviest;
        if (is_ours || is_uncovered) && self.draft.may_resize(group) {
            self.draft.push(Action::Adopt { group: self.group.name.clone(), from: self.group.target, to });
        }
    }

    /// Takes back orders that have lapsed, and our own once no pod is waiting for them.
    fn withdraw(&mut self, is_wanted: bool) {
        let group = self.group;
        if group.fault.is_some() || self.scene.settings.paused {
            return;
        }
        let can_tell = self.scene.is_whole();
        let mut unwanted = Units::ZERO;
        for order in &self.memory.orders {
            if order.lapsed || (order.ours && can_tell && !is_wanted) {
                unwanted += order.units;
            } else {
                self.draft.look_at(order_deadline(order, self.scene.settings));
                self.draft.look_in_a_while();
            }
        }
        let to = (group.target - unwanted).max(group.min);
        if to < group.target && self.draft.may_resize(group) {
            let protect = self.instances(|member| !member.protected);
            self.draft.push(Action::Withdraw { group: group.name.clone(), from: group.target, to, protect });
            self.memory.guard.iter_mut().for_each(|guard| guard.quiet_since = self.scene.now);
        }
    }

    /// Keeps every member protected until the group has been quiet for a while.
    fn guard(&mut self) {
        let is_quiet = self.group.is_settled && !self.group.has_activity && self.covering_target().is_none();
        let Some(mut guard) = self.memory.guard.take() else { return };
        if !is_quiet {
            guard.quiet_since = self.scene.now;
        }
        let is_marked =
            |member: &Member| self.nodes.get(member.id.as_str()).map(|view| view.node.marks.protected_until.is_some());
        let is_ours = |member: &Member| guard.protected.contains(&member.id) || is_marked(member) == Some(true);
        let group = self.group.name.clone();

        if self.scene.has_passed(guard.quiet_since, self.scene.settings.protection_time) {
            let instances = self.instances(is_ours);
            if instances.is_empty() {
                return;
            }
            self.draft.push(Action::Unprotect { group, instances });
        } else {
            let instances =
                self.instances(|member| !member.protected || (is_ours(member) && is_marked(member) == Some(false)));
            if !instances.is_empty() && !self.draft.withdraws(&group) {
                self.draft.push(Action::Protect { group, instances });
            }
            self.draft.look_soon();
        }
        self.memory.guard = Some(guard);
    }

    fn scale_up(&mut self, lots: &[(&Channel, Units)]) {
        let group = self.group;
        if lots.is_empty() || !self.draft.may_resize(group) {
            return;
        }
        let launch = |(channel, units): &(&Channel, Units)| {
            let units = (*units).min(Units(channel.least_weight().0.saturating_mul(LAUNCH_LIMIT)));
            Some(Launch { token: String::new(), zone: channel.zone?.to_owned(), units, at: self.scene.now })
        };
        let launches: Vec<_> = lots.iter().filter(|_| group.launches_directly).filter_map(launch).collect();
        let added: Units = if launches.is_empty() {
            lots.iter().map(|lot| lot.1).sum()
        } else {
            launches.iter().map(|it| it.units).sum()
        };
        let market = lots.iter().map(|(channel, _)| channel.market).min().unwrap_or(Market::OnDemand);
        self.draft.push(Action::ScaleUp {
            group: group.name.clone(),
            from: group.target,
            to: group.size() + added,
            market,
            launches,
        });
    }

    /// Only Auto Scaling has scale-in protection, and only for members that are in service.
    fn instances(&self, wanted: impl Fn(&Member) -> bool) -> Vec<Instance> {
        let protectable =
            |member: &&Member| self.group.kind == GroupKind::AutoScaling && member.state == MemberState::InService;
        let node = |member: &Member| self.nodes.get(member.id.as_str()).map(|view| view.node.name.clone());
        let members = self.group.members.iter().filter(protectable).filter(|member| wanted(member));
        members.map(|member| Instance { id: member.id.clone(), node: node(member) }).collect()
    }
}
