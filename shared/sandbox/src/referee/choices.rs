//! What Spotfall does by choice is what the user has asked for, and when. It saves money or renews a node, and
//! costs no capacity that is paid for or that nothing can replace.

use std::collections::BTreeMap;

use spotfall_model::{Cause, Market, Node, Pod, Timestamp};

use super::{HINDSIGHT, Sight, ahead, is_doomed, thrift};
use crate::cloud::Instance;

#[derive(Default)]
pub(super) struct Choices {
    /// By node: the cause for which it was last seen leaving.
    leaving: BTreeMap<String, Cause>,
    most_nodes: usize,
    /// When a pod was last without a node.
    last_wait: Timestamp,
    /// By group: since when EKS has been upgrading it.
    upgrades: BTreeMap<usize, Timestamp>,
}

fn cause_of(node: &Node) -> Option<Cause> {
    node.marks.removal.map(|removal| removal.cause)
}

impl Choices {
    pub(super) fn note(&mut self, Sight { cluster, cloud, .. }: Sight) {
        self.most_nodes = self.most_nodes.max(cluster.nodes.len());
        if cluster.pods.iter().any(|pod| pod.node.is_none()) {
            self.last_wait = cloud.now;
        }
        self.upgrades.retain(|group, _| cloud.is_upgrading(*group));
        for group in (0..cloud.groups.len()).filter(|group| cloud.is_upgrading(*group)) {
            self.upgrades.entry(group).or_insert(cloud.now);
        }
    }

    pub(super) fn judge_marks(&mut self, node: &Node, sight: Sight) -> Option<String> {
        let Some(cause) = cause_of(node) else {
            self.leaving.remove(&node.name);
            return None;
        };
        let instance = sight.instance_of(node).filter(|_| self.leaving.insert(node.name.clone(), cause).is_none())?;
        let problem = unwanted(cause, node, instance, sight)
            .or_else(|| self.ill_timed(cause, node, instance, sight))
            .or_else(|| self.passed_budget(cause, sight))?;
        Some(format!("{} was to leave because {cause}, but {problem}", node.name))
    }

    fn ill_timed(&self, cause: Cause, node: &Node, instance: &Instance, sight: Sight) -> Option<&'static str> {
        let (Sight { cluster, cloud, .. }, is_known) = (sight, |at: Timestamp| at + HINDSIGHT < sight.cloud.now);
        let own_wait = cloud.groups[instance.group].spec.tags.get("spotfall/consolidate-after");
        let wait = own_wait.and_then(|it| it.parse().ok()).unwrap_or(cluster.settings.consolidate_after);
        // A pod that has waited may have come to the node after Spotfall's read.
        let pods = sight.workload_pods(node).map(|pod| pod.created).filter(|at| is_known(self.last_wait.max(*at)));
        let is_quiet = pods.chain([node.created]).all(|at| at + wait <= cloud.now);
        let is_upgrading = self.upgrades.get(&instance.group).copied().is_some_and(is_known);
        match cause {
            Cause::Consolidation if !is_quiet => Some("it had not been quiet"),
            Cause::Consolidation | Cause::Drifted | Cause::Expired if is_upgrading => {
                Some("EKS was upgrading its group")
            }
            _ => None,
        }
    }

    fn passed_budget(&self, cause: Cause, sight @ Sight { cluster, cloud, .. }: Sight) -> Option<&'static str> {
        let live = cluster.nodes.iter().filter(|node| sight.instance_of(node).is_some_and(|it| !is_doomed(it)));
        let mut holding = (cluster.settings.disruption_budgets.iter())
            .filter(|it| it.covers(cause) && it.holds_at(cloud.now) && it.holds_at(cloud.now - HINDSIGHT));
        let leaving =
            |covers: &dyn Fn(Cause) -> bool| live.clone().filter_map(cause_of).filter(|it| covers(*it)).count();
        (holding.any(|budget| leaving(&|cause| budget.covers(cause)) > budget.nodes.of(self.most_nodes)))
            .then_some("a disruption budget forbade it")
    }
}

fn unwanted(cause: Cause, node: &Node, instance: &Instance, sight: Sight) -> Option<&'static str> {
    let (Sight { cluster, cloud, .. }, group) = (sight, &sight.cloud.groups[instance.group]);
    let is_on = |setting: bool, tag: &str| group.spec.tags.get(tag).map_or(setting, |value| value == "true");
    let is_reserved = cloud.reservation_of(instance).is_some_and(|(_, since)| since + HINDSIGHT < cloud.now);
    let is_refreshing = cloud.refresh_began(instance.group).is_some_and(|began| began + HINDSIGHT < cloud.now);
    let own_lifetime = group.spec.tags.get("spotfall/max-node-age").map(|it| it.parse().unwrap_or_default());
    let lifetime = own_lifetime.unwrap_or(cluster.settings.max_node_age);
    // A tag names no members. It is sure to cover this one if it has covered all that the group ever had.
    let all_launched = cloud.instances.iter().filter(|it| it.group == instance.group).map(|it| it.weight);
    let is_declared =
        instance.market == Market::OnDemand && all_launched.sum::<u32>() <= thrift::prepaid_units(&group.spec);
    Some(match cause {
        Cause::ReturnToSpot | Cause::Consolidation | Cause::Underused if is_reserved || is_declared => {
            "it was paid for"
        }
        Cause::Empty if ahead::was_headroom(node, sight) => "the headroom was on it",
        Cause::Consolidation if !is_on(cluster.settings.consolidation, "spotfall/consolidation") => "nobody asked",
        Cause::Drifted if !is_on(cluster.settings.replace_drifted, "spotfall/replace-drifted") => "nobody asked",
        Cause::Drifted if instance.template_version == group.template_version => "it was up to date",
        Cause::Expired if lifetime.is_zero() || cloud.now < node.created + lifetime => "it was not that old",
        Cause::Drifted | Cause::Expired if is_refreshing => "its group was in an instance refresh",
        _ => return None,
    })
}

pub(super) fn judge_eviction(pod: &Pod, sight @ Sight { cluster, cloud, .. }: Sight) -> Option<String> {
    let node = cluster.nodes.iter().find(|node| pod.node.as_ref() == Some(&node.name))?;
    let (cause, instance) = (cause_of(node).filter(|_| !pod.spec.controller.is_per_node())?, sight.instance_of(node)?);
    let is_shut = cluster.settings.disruption_budgets.iter().any(|budget| {
        let has_held = budget.holds_at(cloud.now) && budget.holds_at(cloud.now - HINDSIGHT);
        budget.covers(cause) && budget.nodes.of(1) == 0 && has_held
    });
    // One that has gone since shows as well as any that the version works.
    let has_joined = |it: &Instance| {
        it.group == instance.group
            && it.template_version > instance.template_version
            && it.ready_at.is_some_and(|ready| ready <= cloud.now)
    };
    // A version that was published a moment ago leaves the one before it in Spotfall's sight.
    let is_new = cloud.now < cloud.template_since(instance.group) + HINDSIGHT;
    let problem = match cause {
        // Its mark is changed in the same pass.
        _ if !instance.is_live() || instance.warned.is_some() => return None,
        _ if is_shut => "in a window that forbids it",
        Cause::Drifted if !is_new && !cloud.instances.iter().any(has_joined) => "before any newer node had joined",
        _ => return None,
    };
    Some(format!("{} was evicted from {} {problem}", pod.name, node.name))
}
