//! Scale-in protection, which keeps AWS from picking a member as its victim. Every member has it while
//! its group is guarded after a withdrawal. At other times, only nodes whose pods cannot move do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spotfall_model::stored::{Refusal, WithdrawalGuard};
use spotfall_model::{Action, GroupKind, Member, MemberState, Pod, PodSpec, Resources};
use typed_index_collections::TiVec;

use crate::demand::has_zone_rules;
use crate::disruption::{blocker, is_lasting, needs_shelter};
use crate::effects::Effects;
use crate::ids::{GroupId, InstanceId};
use crate::mode::Mode;
use crate::provision::{Assignment, Provision};
use crate::targets::Targets;
use crate::view::{ClusterView, GroupView, Lifecycle, Membership};

#[derive(Default)]
pub(crate) struct Protection {
    pub effects: Effects,
    pub groups: TiVec<GroupId, GroupProtection>,
}

/// What is stored, so that only our own protection is ever lifted.
pub(crate) struct GroupProtection {
    pub guard: Option<WithdrawalGuard>,
    /// Beside those of the guard.
    pub instances: BTreeSet<String>,
    pub refusal: Option<Refusal>,
}

pub(crate) fn plan<'a>(view: &ClusterView<'a>, provision: &Provision<'a>, targets: &Targets) -> Protection {
    let (needs, mut protection) = (Needs::new(view, provision), Protection::default());
    for (group, target) in view.groups.iter().zip(&targets.groups) {
        let stored = view.stored_group(group);
        let mut ours = GroupProtection {
            guard: target.guard.clone(),
            instances: &stored.protected | &target.unguarded,
            refusal: stored.protection_refused.clone(),
        };
        if group.kind == GroupKind::AutoScaling && group.is_writable() && !targets.protects_all_of(group) {
            protection.effects.append(ours.update(group, view, &needs));
        }
        protection.groups.push(ours);
    }
    protection
}

impl GroupProtection {
    fn update(&mut self, group: &GroupView, view: &ClusterView, needs: &Needs) -> Effects {
        let live: BTreeSet<_> = group.live_members().map(|member| &member.id).collect();
        self.instances.retain(|id| live.contains(id));
        let is_ours = |member: &Member| {
            self.instances.contains(&member.id)
                || self.guard.as_ref().is_some_and(|guard| guard.protected.contains(&member.id))
                || view.records_protection(member) == Some(true)
        };
        let least_room = Resources::least(group.offerings.iter().map(|offering| &offering.shape.allocatable));
        let wanted: BTreeSet<_> = (group.live_members())
            .filter(|member| self.guard.is_some() || needs.protection(member, is_ours(member), group, &least_room))
            .map(|member| &member.id)
            .collect();
        let is_wanted = |member: &Member| wanted.contains(&member.id);
        let lacks_record = |member: &Member| is_ours(member) && view.records_protection(member) == Some(false);
        let add = view.protectable(group, |member| is_wanted(member) && (!member.protected || lacks_record(member)));
        let lift = view.protectable(group, |member| is_ours(member) && !is_wanted(member));

        let mut effects = Effects::default();
        // A member cannot be protected until it is in service, and AZRebalance may be waiting for just such a one.
        if group.live_members().any(|member| is_wanted(member) && member.state == MemberState::Pending) {
            effects.look_at(if group.rebalances_zones { view.soon() } else { view.in_a_while() });
        }
        self.refusal.take_if(|_| add.is_empty());
        if let Some(Refusal { reason, .. }) = &self.refusal {
            effects.warnings.push(format!("{}: AWS may end nodes whose pods cannot move: {reason}", group.name));
        }
        if self.guard.is_none() {
            // One that only its Node records would begin another guard, and so on for ever.
            let recorded = group.live_members().filter(|it| view.records_protection(it) == Some(true)).map(|it| &it.id);
            self.instances.extend(add.iter().chain(&lift).map(|instance| &instance.id).chain(recorded).cloned());
        }
        if !add.is_empty() && self.refusal.as_ref().is_none_or(|it| view.now >= it.retry_at) {
            effects.actions.push(Action::Protect { group: group.name.clone(), instances: add });
        }
        if !lift.is_empty() {
            effects.actions.push(Action::Unprotect { group: group.name.clone(), instances: lift });
        }
        effects
    }
}

/// Which members need protection for their pods' sake.
struct Needs<'n, 'a> {
    view: &'n ClusterView<'a>,
    provision: &'n Provision<'a>,
    /// What is planned on each instance.
    expected: BTreeMap<InstanceId<'a>, Vec<&'n Assignment<'a, 'a>>>,
    /// Workloads that have pods on the move. That spends their budgets only for a moment.
    moving: BTreeSet<&'a str>,
}

impl<'n, 'a> Needs<'n, 'a> {
    fn new(view: &'n ClusterView<'a>, provision: &'n Provision<'a>) -> Self {
        let (mut expected, mut moving) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for assignment in provision.assignments.iter().filter(|it| it.placement.has_instance()) {
            let instance = assignment.placement.instance(view);
            moving.insert(assignment.demand.template.workload.as_str());
            instance.into_iter().for_each(|instance| expected.entry(instance).or_default().push(assignment));
        }
        Self { view, provision, expected, moving }
    }

    /// `has_it` says whether the member has our protection now. `least_room` is that of the group's smallest new node.
    fn protection(&self, member: &Member, has_it: bool, group: &GroupView, least_room: &Resources) -> bool {
        let (view, node) = (self.view, self.view.node_of(member));
        if !view.settings.protect_nodes {
            return false;
        }
        let keeps_what_it_has = match node.map(|node| node.lifecycle) {
            Some(Lifecycle::Leaving(_)) => true,
            None if view.boot_of(Some(Membership { group, member })).is_some_and(|boot| boot.failed) => false,
            None | Some(Lifecycle::Joining) => has_it,
            Some(_) => false,
        };
        let cannot_tell =
            !self.provision.is_whole || group.fault.is_some() || node.is_some_and(|it| it.node.has_unreadable_pod);
        // A shadow plan is about sizes, and a paused one changes as little as it can.
        let is_passive = view.mode == Mode::Shadow || view.settings.paused;
        if keeps_what_it_has || cannot_tell || is_passive {
            return has_it;
        }
        let failed_zones = &view.stored_group(group).failed_zones;
        let would_move_to_failed_zone = !failed_zones.is_empty() && !failed_zones.contains_key(&member.pool.zone);
        let needs_this_zone = |pod: &Arc<PodSpec>| {
            would_move_to_failed_zone || is_tied_to_zone(pod, view) || self.provision.packer.is_followed(pod)
        };
        // AZRebalance's new node is in another zone, so Spotfall would have to undo its work.
        let needs_this_node =
            |pod: &Arc<PodSpec>| !pod.requests.fits_in(least_room) || (group.rebalances_zones && needs_this_zone(pod));
        let is_stuck = |pod: &Pod| blocker(pod, view).as_ref().is_some_and(is_lasting) || needs_this_node(&pod.spec);
        let will_be_stuck = |it: &&Assignment| match it.pods().first() {
            Some(pod) => is_stuck(pod),
            // Entries of the headroom trade nodes, so one that is tied to a zone has a stake in them all.
            None => {
                it.demand.is_in_gang
                    || needs_this_node(it.demand.template)
                    || (group.rebalances_zones && self.provision.headroom.templates().any(needs_this_zone))
            }
        };
        let expected = self.expected.get(&InstanceId(&member.id)).into_iter().flatten().any(will_be_stuck);
        let Some(node) = node.filter(|node| node.node.is_ready) else { return expected };
        expected
            || node.node.pinned_by.is_some()
            || node.running_pods().any(|pod| is_stuck(pod) || self.is_held_by_budget(pod, has_it))
            || (group.rebalances_zones && node.running_pods().any(|pod| needs_shelter(pod, view)))
    }

    fn is_held_by_budget(&self, pod: &Pod, is_protected: bool) -> bool {
        self.view.budgets_of(pod).iter().any(|budget| budget.disruptions_allowed == 0)
            && (is_protected || !self.moving.contains(pod.spec.workload.as_str()))
    }
}

fn is_tied_to_zone(pod: &PodSpec, view: &ClusterView) -> bool {
    let is_zonal = |name: &String| {
        view.cluster.claim(pod, name).is_some_and(|claim| claim.reach.is_some() || !claim.zone_labels.is_empty())
    };
    !pod.affinity.is_empty() || has_zone_rules(pod) || pod.claims.iter().any(is_zonal)
}
