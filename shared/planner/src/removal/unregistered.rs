//! Members that have no Node: whether it is certain that they run no pods, and so may be ended.

use std::collections::{BTreeMap, BTreeSet};

use spotfall_model::{Action, Node};

use crate::effects::Effects;
use crate::view::pods::orphans;
use crate::view::taints::would_come_back;
use crate::view::{ClusterView, GroupView, Lifecycle, Membership};

/// How far the drain of a member that a hook holds has come.
#[derive(PartialEq)]
pub(crate) enum Drain {
    UnderWay,
    Done,
    /// It has no Node that we know of, but may have one or get one. The hook is left to time out.
    Unknown,
}

/// Of the Nodes whose provider IDs do not say what they are, the newest.
fn unidentified<'a>(view: &ClusterView<'a>) -> Option<&'a Node> {
    view.cluster.nodes.iter().filter(|node| !node.identified).max_by_key(|node| node.created)
}

/// Were our hook to let go of a member while another's does not, it could still join and get pods.
pub(super) fn drain(group: &GroupView, view: &ClusterView) -> Drain {
    match () {
        () if !orphans(view).is_empty() => Drain::UnderWay,
        () if view.cluster.incomplete || unidentified(view).is_some() || group.has_other_hooks => Drain::Unknown,
        () => Drain::Done,
    }
}

/// Evicts the pods that are left on members whose Nodes we have deleted. Returns those members once the
/// pods have stopped, and bindings that were in flight have settled.
pub(super) fn vacate<'a>(view: &ClusterView<'a>) -> (Vec<Membership<'a>>, Effects) {
    let (mut deleted, mut effects) = (Vec::new(), Effects::default());
    for group in view.groups {
        let deleted_nodes = &view.stored_group(group).deleted_nodes;
        let members = group.members.iter().filter_map(|member| Some((member, *deleted_nodes.get(&member.id)?)));
        let without_node = members.filter(|(member, _)| view.node_of(member).is_none());
        deleted.extend(without_node.map(|(member, at)| (Membership { group, member }, at)));
    }
    if deleted.is_empty() {
        return Default::default();
    }
    let notices = deleted.iter().filter_map(|(it, _)| view.stored.notices.get(&it.member.id));
    let (soonest_end, orphans) = (notices.map(|notice| notice.deadline).min(), orphans(view));
    for &pod in orphans.iter().filter(|pod| !pod.is_terminating() && would_come_back(pod)) {
        let needs = pod.spec.eviction.grace + view.settings.interruption_margin;
        let force = soonest_end.is_some_and(|end| view.has_passed(end, -needs));
        effects.actions.push(Action::Evict { pod: pod.into(), node: pod.node.clone().unwrap_or_default(), force });
    }
    let is_vacant = |at| orphans.is_empty() && view.has_passed(at, view.settings.settle_time);
    let (vacant, waiting): (Vec<_>, Vec<_>) = deleted.into_iter().partition(|(_, at)| is_vacant(*at));
    effects.look_again = (!waiting.is_empty()).then(|| view.soon());
    (vacant.into_iter().map(|(owner, _)| owner).collect(), effects)
}

/// Members that did not join in time. If none ever has, we may be looking at the wrong cluster, and
/// only those that are known to be meant for this one are ours to end.
pub(super) fn never_joined<'a>(view: &ClusterView<'a>) -> (Vec<Membership<'a>>, Effects) {
    let (has_joined_members, unidentified) = (view.nodes.iter().any(|node| node.owner.is_some()), unidentified(view));
    let (mut ending, mut doubts) = (Vec::new(), BTreeMap::<_, BTreeSet<&str>>::new());
    for instance in view.unregistered.iter().filter(|it| it.lifecycle == Lifecycle::FailedBoot) {
        let could_be_it = |node: &&Node| instance.launched_after.is_none_or(|launch| node.created >= launch);
        let doubt = match unidentified.filter(could_be_it) {
            Some(Node { name, .. }) => {
                format!(
                    "the Node {name} has no AWS provider ID, and could be one of them; if it is not, terminate them"
                )
            }
            None if instance.boot.witnessed || has_joined_members => {
                ending.push(instance.owner);
                continue;
            }
            None => "no member of any group has been seen to join this cluster; check that Spotfall reaches the right \
                     cluster and, if it does, terminate them"
                .to_owned(),
        };
        doubts.entry(doubt).or_default().insert(&instance.owner.group.name);
    }
    let warning = |(doubt, groups): (String, BTreeSet<&str>)| {
        format!("instances of {} have no Node, and are left running because {doubt}", Vec::from_iter(groups).join(", "))
    };
    (ending, Effects { warnings: doubts.into_iter().map(warning).collect(), ..Effects::default() })
}
