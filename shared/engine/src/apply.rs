//! Carries out a plan's actions. It decides nothing.

use futures::{StreamExt, TryStreamExt, stream};
use spotfall_model::{
    Action, ClusterState, Group, Instance, Launch, NodeAnnotations, Plan, PodRef, Removal, SignedDuration, Snapshot,
    Timestamp, Units, after,
};
use spotfall_planner::record::Recorder;

use crate::lease::Lease;
use crate::subjects::{Named, Subjects};
use crate::{Clock, Cloud, Cluster, Eviction, Fault, LaunchReply, Store};

pub(crate) const CONCURRENCY: usize = 16;
/// How long an instance is trusted to get no pods. Without a Node, it must register and become Ready first.
const WITHOUT_PODS_FOR: SignedDuration = SignedDuration::from_secs(4);

pub(crate) struct Applier<'a, K, C, S> {
    pub cluster: &'a K,
    pub cloud: &'a C,
    pub lease: &'a Lease<'a, S>,
    pub snapshot: &'a Snapshot,
    pub subjects: &'a Subjects<'a>,
    pub clock: Clock,
}

pub(crate) struct Applied<'p> {
    pub action: &'p Action,
    pub effect: Result<Effect<'p>, Fault>,
}

pub(crate) enum Effect<'p> {
    Done,
    Launches(Vec<(&'p Launch, Result<LaunchReply, Fault>)>),
    BlockedByBudget,
    DeletedPastBudget,
}

impl Applied<'_> {
    /// Whether the world is known to have changed.
    pub(crate) fn is_done(&self) -> bool {
        match &self.effect {
            Ok(Effect::Done | Effect::DeletedPastBudget) => true,
            Ok(Effect::Launches(launches)) => {
                launches.iter().any(|(_, reply)| reply.as_ref().is_ok_and(|it| !it.instances.is_empty()))
            }
            Ok(Effect::BlockedByBudget) | Err(_) => false,
        }
    }

    /// A definite no to an order is an answer that the next plan builds on, and not a failure.
    pub(crate) fn has_failed(&self) -> bool {
        match (&self.effect, self.action) {
            (Ok(Effect::Launches(launches)), _) => {
                launches.iter().all(|(_, reply)| matches!(reply, Err(Fault::Busy(_) | Fault::Unknown(_))))
            }
            (Ok(_), _) | (Err(Fault::Refused(_)), Action::ScaleUp { .. }) => false,
            (Err(_), _) => true,
        }
    }
}

pub(crate) fn has_grown(name: &str, results: &[Applied]) -> bool {
    results
        .iter()
        .any(|result| matches!(result.action, Action::ScaleUp { group, .. } if group == name) && result.is_done())
}

/// If the action completes a hook: why others of the same instance's were not completed.
fn failed_completions<'r>(action: &'r Action, results: &'r [Applied]) -> impl Iterator<Item = &'r Fault> {
    let released = |it: &'r Action| if let Action::CompleteHook { instance, .. } = it { Some(instance) } else { None };
    let of_instance = move |ours| results.iter().filter(move |it| released(it.action) == Some(ours));
    released(action).into_iter().flat_map(of_instance).filter_map(|it| it.effect.as_ref().err())
}

/// For a call that only prepares an action: however it failed, the action itself has not been taken.
fn without_doubt(fault: Fault) -> Fault {
    if let Fault::Unknown(reason) = fault { Fault::Busy(reason) } else { fault }
}

impl<'a, K: Cluster, C: Cloud, S: Store> Applier<'a, K, C, S> {
    pub(crate) fn intend(&self, plan: &Plan, recorder: &mut Recorder) {
        for action in &plan.actions {
            self.group_of(action).into_iter().for_each(|group| recorder.intend(action, group));
        }
    }

    /// One group's actions go in turn. Different groups, and the nodes, go side by side.
    pub(crate) async fn apply<'p>(&self, plan: &'p Plan) -> Vec<Applied<'p>> {
        let on = |group: Option<&'a str>| plan.actions.iter().filter(move |action| action.group() == group);
        let began = self.clock.now();
        let attempt = move |action| self.attempt(action, began);
        let of_group = |group: &'a Group| self.attempt_in_turn(on(Some(&group.name)), began);
        let of_groups = stream::iter(&self.snapshot.groups).map(of_group).buffered(CONCURRENCY).concat();
        let of_nodes = stream::iter(on(None)).map(attempt).buffered(CONCURRENCY).collect::<Vec<_>>();
        let (of_groups, of_nodes) = futures::join!(of_groups, of_nodes);
        of_groups.into_iter().chain(of_nodes).collect()
    }

    /// An instance's longer hook is not completed while a shorter one may still hold it.
    async fn attempt_in_turn<'p>(
        &self,
        actions: impl Iterator<Item = &'p Action>,
        began: Timestamp,
    ) -> Vec<Applied<'p>> {
        let mut results = Vec::new();
        for action in actions {
            results.push(if failed_completions(action, &results).any(|it| !matches!(it, Fault::Refused(_))) {
                let fault = Fault::Busy("another of its hooks may not have been completed".to_owned());
                Applied { action, effect: Err(fault) }
            } else {
                self.attempt(action, began).await
            });
        }
        results
    }

    pub(crate) fn record(&self, results: &[Applied], recorder: &mut Recorder) {
        for Applied { action, effect } in results {
            if let (Action::DeleteNode { .. }, Err(Fault::Refused(reason))) = (action, effect) {
                recorder.node_deletion_refused(reason);
            }
            let Some(group) = self.group_of(action) else { continue };
            match effect {
                Ok(Effect::Launches(launches)) => {
                    for (launch, reply) in launches {
                        match reply {
                            Ok(reply) => recorder.launched(group, launch, reply),
                            Err(Fault::Refused(reason)) => recorder.launch_refused(group, launch, reason),
                            // The intent stands, and the next pass replays it.
                            Err(Fault::Busy(_) | Fault::Unknown(_)) => {}
                        }
                    }
                }
                // The instance is not let go while another of our hooks may still hold it.
                Ok(_) if failed_completions(action, results).next().is_some() => {}
                Ok(_) => recorder.done(action, group),
                Err(Fault::Unknown(_)) => recorder.may_be_done(action, group),
                Err(fault) => {
                    recorder.not_done(action, group);
                    if let Fault::Refused(reason) = fault {
                        recorder.refused(action, group, reason);
                    }
                }
            }
        }
    }

    fn group_of(&self, action: &Action) -> Option<&'a Group> {
        let name = action.group()?;
        self.snapshot.groups.iter().find(|group| group.name == name)
    }

    /// Fails if the action ends an instance that slow calls have given time to get pods.
    async fn check_still_vacant(&self, action: &Action, began: Timestamp) -> Result<(), Fault> {
        let (Action::Terminate { instance, .. } | Action::CompleteHook { instance, .. }) = action else {
            return Ok(());
        };
        if self.clock.now() <= after(began, WITHOUT_PODS_FOR) {
            return Ok(());
        }
        match self.snapshot.cluster.nodes.iter().find(|node| node.instance.as_ref() == Some(instance)) {
            Some(node) => self.check_no_pod_has_landed(&node.name).await.map_err(without_doubt),
            None => Err(Fault::Busy("the instance may have joined by now".to_owned())),
        }
    }

    async fn attempt<'p>(&self, action: &'p Action, began: Timestamp) -> Applied<'p> {
        let effect = match (self.check_still_vacant(action, began).await, self.group_of(action)) {
            (Err(fault), _) => Err(fault),
            (Ok(()), Some(group)) => self.change_group(action, group).await,
            (Ok(()), None) => self.change_cluster(action).await,
        };
        let Named { node, instance, .. } = self.subjects.of(action);
        match &effect {
            Err(fault) => tracing::warn!(%fault, node, instance, "could not {action}"),
            Ok(Effect::DeletedPastBudget) => tracing::warn!(node, instance, "had to delete a pod, to {action}"),
            Ok(_) => {}
        }
        Applied { action, effect }
    }

    async fn change_group<'p>(&self, action: &'p Action, group: &Group) -> Result<Effect<'p>, Fault> {
        let cloud = self.cloud;
        match action {
            Action::ScaleUp { from, to, launches, .. } if !launches.is_empty() => {
                self.cover_members(group, *from, *to - launches.iter().map(|launch| launch.units).sum()).await?;
                return Ok(self.launch(group, launches).await);
            }
            Action::ConfirmLaunch { launch, .. } => return Ok(self.launch(group, std::slice::from_ref(launch)).await),
            Action::ScaleUp { to, .. } | Action::Adopt { to, .. } | Action::Shrink { to, .. } => {
                self.call(cloud.set_target(group, *to)).await
            }
            Action::Withdraw { to, protect, .. } => {
                self.protect(group, protect).await?;
                self.call(cloud.set_target(group, *to)).await
            }
            Action::Protect { instances, .. } => self.protect(group, instances).await,
            Action::Unprotect { instances, .. } => {
                self.set_protection(group, instances, false).await?;
                self.mark_protection(instances, None).await
            }
            Action::SuspendAzRebalance { .. } => self.call(cloud.suspend_az_rebalance(group)).await,
            Action::AddHook { timeout_seconds, .. } => {
                self.call(cloud.set_own_hook(group, Some(*timeout_seconds))).await
            }
            Action::RemoveHook { .. } => self.call(cloud.set_own_hook(group, None)).await,
            Action::Terminate { instance, decrement, .. } => {
                self.call(cloud.terminate(group, instance, !decrement.is_zero())).await
            }
            Action::Heartbeat { instance, hook, .. } => self.call(cloud.heartbeat(group, instance, hook)).await,
            Action::CompleteHook { instance, hook, .. } => self.call(cloud.complete_hook(group, instance, hook)).await,
            Action::Remove { .. }
            | Action::UndoRemoval { .. }
            | Action::Evict { .. }
            | Action::DeleteNode { .. }
            | Action::SetConditions { .. }
            | Action::SetUnneeded { .. } => Ok(()),
        }
        .map(|()| Effect::Done)
    }

    async fn change_cluster<'p>(&self, action: &'p Action) -> Result<Effect<'p>, Fault> {
        match action {
            Action::Remove { node, from, to } => self.replace_removal(node, *from, Some(*to)).await,
            Action::UndoRemoval { node, removal, .. } => self.replace_removal(node, Some(*removal), None).await,
            Action::Evict { pod, force, .. } => return self.evict(pod, *force).await,
            &Action::SetUnneeded { ref node, is_unneeded } => {
                self.call(self.cluster.mark(node, |marks| NodeAnnotations { is_unneeded, ..marks.clone() })).await
            }
            Action::DeleteNode { node } => self.delete_node(node).await,
            Action::SetConditions { request, conditions } => {
                self.call(self.cluster.set_conditions(request, conditions)).await
            }
            _ => Ok(()),
        }
        .map(|()| Effect::Done)
    }

    /// The plan holds for the pods that were read. If another has landed, the next plan decides.
    async fn check_no_pod_has_landed(&self, name: &str) -> Result<(), Fault> {
        let ClusterState { nodes, pods, .. } = &self.snapshot.cluster;
        let is_known = |uid: &String| pods.iter().any(|pod| pod.uid == *uid && pod.node.as_deref() == Some(name));
        // No later plan would know a pod that cannot be read, and this node has to go.
        let cannot_wait = nodes.iter().any(|node| {
            node.name == name && node.has_unreadable_pod && node.marks.removal.is_some_and(|it| it.cause.is_forced())
        });
        if !cannot_wait && !self.cluster.pods_on(name).await?.iter().all(is_known) {
            return Err(Fault::Busy(format!("a pod has just landed on {name}")));
        }
        Ok(())
    }

    /// The deletion asks no budget, so those that the plan counts on are read again.
    async fn delete_node(&self, name: &str) -> Result<(), Fault> {
        self.check_no_pod_has_landed(name).await?;
        let ClusterState { pods, budgets, .. } = &self.snapshot.cluster;
        let running: Vec<_> =
            pods.iter().filter(|it| it.node.as_deref() == Some(name) && !it.is_terminating()).collect();
        for budget in budgets {
            let covered = running.iter().filter(|pod| budget.covers(&pod.spec)).count() as u32;
            let counted_on = covered.min(budget.disruptions_allowed);
            if counted_on > 0 && self.cluster.disruptions_allowed(budget).await? < counted_on {
                return Err(Fault::Busy(format!("the budget {} has just been spent", budget.name)));
            }
        }
        self.call(self.cluster.delete_node(name)).await
    }

    /// A future does nothing until it is awaited, so the call starts only once the lease covers it.
    async fn call<T>(&self, call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        self.lease.cover_a_call().await?;
        call.await
    }

    /// A launch only adds to the target, so this call makes up the rest of the plan's `to`. It cannot be left
    /// to the next plan: AWS sheds a surplus within seconds, and might pick the instance just launched.
    async fn cover_members(&self, group: &Group, target: Units, members: Units) -> Result<(), Fault> {
        if members <= target {
            return Ok(());
        }
        // Whatever became of this call, nothing has been launched.
        self.call(self.cloud.set_target(group, members)).await.map_err(without_doubt)
    }

    async fn launch<'p>(&self, group: &Group, launches: &'p [Launch]) -> Effect<'p> {
        let mut replies = Vec::new();
        for launch in launches {
            let reply = self.call(self.cloud.launch(group, launch)).await;
            match &reply {
                Ok(reply) => {
                    tracing::info!(group.name, launch.zone, launched = reply.instances.len(), errors = ?reply.errors, "LaunchInstances answered")
                }
                Err(fault) => tracing::warn!(group.name, launch.zone, %fault, "LaunchInstances failed"),
            }
            replies.push((launch, reply));
        }
        Effect::Launches(replies)
    }

    /// The mark goes on first, so that no protection is ever without its record.
    async fn protect(&self, group: &Group, instances: &[Instance]) -> Result<(), Fault> {
        let until = after(self.clock.now(), self.snapshot.cluster.settings.protection_time);
        // Whatever became of a mark, the target has not been touched.
        self.mark_protection(instances, Some(until)).await.map_err(without_doubt)?;
        self.set_protection(group, instances, true).await.map_err(without_doubt)
    }

    async fn set_protection(&self, group: &Group, instances: &[Instance], protected: bool) -> Result<(), Fault> {
        /// The most that `SetInstanceProtection` takes.
        const BATCH: usize = 50;
        let ids: Vec<_> = instances.iter().map(|instance| instance.id.as_str()).collect();
        for batch in ids.chunks(BATCH) {
            self.call(self.cloud.set_protection(group, batch, protected)).await?;
        }
        Ok(())
    }

    async fn mark_protection(&self, instances: &[Instance], protected_until: Option<Timestamp>) -> Result<(), Fault> {
        let nodes = instances.iter().filter_map(|instance| instance.node.as_deref());
        let mark = |node| {
            self.call(self.cluster.mark(node, move |marks| NodeAnnotations { protected_until, ..marks.clone() }))
        };
        stream::iter(nodes).map(mark).buffered(CONCURRENCY).try_collect().await
    }

    /// A spot warning marks its node without the lease, and must not be overwritten.
    async fn replace_removal(&self, node: &str, from: Option<Removal>, to: Option<Removal>) -> Result<(), Fault> {
        self.call(
            self.cluster.mark(node, |marks| if marks.removal == from { marks.with_removal(to) } else { marks.clone() }),
        )
        .await
    }

    async fn evict<'p>(&self, pod: &PodRef, force: bool) -> Result<Effect<'p>, Fault> {
        match self.call(self.cluster.evict(pod)).await {
            Ok(Eviction::Done) => Ok(Effect::Done),
            // An admission webhook can refuse an eviction too.
            Ok(Eviction::BlockedByBudget) | Err(Fault::Refused(_)) if force => {
                self.call(self.cluster.delete(pod)).await.map(|()| Effect::DeletedPastBudget)
            }
            other => other.map(|_| Effect::BlockedByBudget),
        }
    }
}
