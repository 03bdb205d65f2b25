//! What forbids a voluntary eviction. The rules are Cluster Autoscaler's.

use spotfall_model::{Blocker, Budget, Consent, Controller, Kept, Pod};

use crate::observe::{NodeView, Scene};

/// The disruptions that each PodDisruptionBudget has left, shared by all drains.
pub(super) struct Budgets<'a> {
    left: Vec<(&'a Budget, u32)>,
}

impl<'a> Budgets<'a> {
    pub(super) fn new(budgets: &'a [Budget]) -> Self {
        Self { left: budgets.iter().map(|budget| (budget, budget.disruptions_allowed)).collect() }
    }

    /// One disruption is enough to begin: the drain then goes at the budget's pace.
    pub(super) fn check(&self, view: &NodeView) -> Result<(), Kept> {
        for pod in view.running_tenants() {
            let mut covering = self.left.iter().filter(|(budget, _)| budget.covers(&pod.spec));
            match (covering.next(), covering.next()) {
                (Some(_), Some(_)) => return Err(blocked(pod, Blocker::SeveralBudgets)),
                (Some((budget, 0)), None) => return Err(blocked(pod, Blocker::Budget { budget: budget.name.clone() })),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn claim(&mut self, view: &NodeView) {
        for pod in view.running_tenants() {
            self.left
                .iter_mut()
                .filter(|(budget, _)| budget.covers(&pod.spec))
                .for_each(|(_, left)| *left = left.saturating_sub(1));
        }
    }
}

/// Whether the node and all its pods may be disturbed, budgets aside.
pub(super) fn check_consent(view: &NodeView, scene: &Scene) -> Result<(), Kept> {
    if let Some(annotation) = view.node.pinned_by {
        return Err(Kept::Pinned { annotation });
    }
    if view.node.has_unreadable_pod {
        return Err(Kept::IncompleteData);
    }
    view.running_tenants().try_for_each(|pod| blocker(pod, scene).map_or(Ok(()), |blocker| Err(blocked(pod, blocker))))
}

fn blocker(pod: &Pod, scene: &Scene) -> Option<Blocker> {
    let (spec, settings) = (&pod.spec, scene.settings);
    match spec.eviction.consent {
        Consent::Given => return None,
        Consent::Refused { annotation } => return Some(Blocker::Annotation { annotation }),
        Consent::RefusedFor(age) if !scene.has_passed(pod.created, age) => {
            return Some(Blocker::Annotation { annotation: "karpenter.sh/do-not-disrupt" });
        }
        Consent::RefusedFor(_) | Consent::Unstated => {}
    }
    let is_unguarded_system_pod = || {
        spec.namespace == "kube-system"
            && !scene.has_passed(pod.created, settings.system_pod_timeout)
            && !scene.cluster.budgets.iter().any(|budget| budget.covers(spec))
    };
    match (spec.controller, &spec.eviction.local_volume) {
        (Controller::None, _) => Some(Blocker::NoController),
        (Controller::Custom, _) if settings.skip_custom_controllers => Some(Blocker::CustomController),
        (_, Some(volume)) if settings.skip_local_storage => Some(Blocker::LocalStorage { volume: volume.clone() }),
        _ => (settings.skip_system_pods && is_unguarded_system_pod()).then_some(Blocker::SystemPod),
    }
}

fn blocked(pod: &Pod, blocker: Blocker) -> Kept {
    Kept::Blocked { pod: pod.full_name(), blocker }
}
