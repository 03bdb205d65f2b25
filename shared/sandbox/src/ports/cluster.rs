use std::collections::BTreeMap;

use futures::{Stream, stream};
use spotfall_engine::{Backup, Cluster, Eviction, Fault, Report, Sighting};
use spotfall_model::{
    ClusterState, DisruptionBudget, NodeAnnotations, Pod, PodRef, RequestCondition, RequestRef, RequestState,
    SignedDuration, Status, Step, Timestamp,
};

use super::{PassDeeds, Ports};
use crate::faults::Service::Kubernetes;
use crate::world::{STEP, World};
use crate::{Safeguard, Voice};

const LAX_SETTINGS: [(&str, &str); 6] = [
    ("consolidation", "true"),
    ("consolidate-after", "1s"),
    ("consolidation-payback", "24h"),
    ("replace-drifted", "true"),
    ("evict-jobs", "true"),
    ("disruption-budgets", "[]"),
];

impl Cluster for Ports<'_> {
    async fn read(&self) -> Result<ClusterState, Fault> {
        self.call(Kubernetes, |world| {
            world.passes += 1;
            self.has_seen_a_node.set(!world.cluster.state.nodes.is_empty());
            let leaving = world.cluster.state.nodes.iter().filter(|node| node.marks.removal.is_some()).count();
            // A call whose answer was lost is repeated, and that order is an earlier pass's.
            let has_one_mover = leaving == 1
                && world.store.memory.groups.values().all(|group| group.launches.is_empty())
                && !world.referee.has_other_demand(&world.cluster.state, &world.cloud);
            self.pass.set(PassDeeds { has_one_mover, ..PassDeeds::default() });
            let mut state = world.cluster.read();
            if world.is_broken(Safeguard::Settings) {
                state.settings_data.extend(LAX_SETTINGS.map(|(key, value)| (key.to_owned(), value.to_owned())));
            }
            if world.is_broken(Safeguard::FreshReadBeforeDrain) {
                // The pods of a tainted node are as they were some time before.
                let tainted: BTreeMap<_, _> =
                    state.nodes.iter().filter_map(|node| Some((node.name.clone(), node.marks.removal?))).collect();
                let is_unseen = |since: Timestamp, pod: &Pod| pod.created + SignedDuration::from_secs(90) > since;
                state.pods.retain(|pod| {
                    !pod.node
                        .as_ref()
                        .and_then(|node| tainted.get(node))
                        .is_some_and(|it| it.step == Step::Ending || is_unseen(it.since, pod))
                });
            }
            Ok(state)
        })
        .await
    }

    async fn has_unscheduled_pods(&self) -> Result<bool, Fault> {
        self.call(Kubernetes, |world| Ok(world.cluster.pending().next().is_some())).await
    }

    async fn has_open_requests(&self) -> Result<bool, Fault> {
        // A cluster without the resource is not asked.
        if self.world.borrow().cluster.state.requests.is_empty() {
            return Ok(false);
        }
        self.call(Kubernetes, |world| {
            Ok(world.cluster.state.requests.iter().any(|it| it.state() == RequestState::Open))
        })
        .await
    }

    async fn set_conditions(&self, request: &RequestRef, conditions: &[RequestCondition]) -> Result<(), Fault> {
        self.call(Kubernetes, |world| {
            if let Some(provisioned) = world.cluster.set_conditions(request, conditions)? {
                world.referee.judge_provisioning(&provisioned, &world.cluster.state, &world.cloud);
                world.referee.note_change(world.cloud.now);
            }
            let news = conditions
                .last()
                .map(|it| format!("marks {} {}={}: {}", request.name, it.r#type, it.status, it.message));
            news.into_iter().for_each(|news| world.say(Voice::Spotfall, news));
            Ok(())
        })
        .await
    }

    async fn node_of(&self, instance: &str) -> Result<Option<String>, Fault> {
        let find = |world: &mut World| world.cluster.node(instance).map(|node| node.name.clone());
        self.call(Kubernetes, |world| Ok(find(world))).await
    }

    async fn mark(&self, name: &str, change: impl Fn(&NodeAnnotations) -> NodeAnnotations) -> Result<(), Fault> {
        self.call(Kubernetes, |world| {
            if let Some(before) = world.cluster.node(name).map(|node| node.marks.clone()) {
                let after = change(&before);
                world.tell_of_marks(name, &before, &after);
                let undoes = before.removal.is_some() && after.removal.is_none();
                self.pass.update(|pass| PassDeeds { has_undone: pass.has_undone || undoes, ..pass });
                world.cluster.set_marks(name, after);
                world.referee.judge_marks(world.cluster.node(name), &world.cluster.state, &world.cloud);
            }
            Ok(())
        })
        .await
    }

    async fn evict(&self, pod: &PodRef) -> Result<Eviction, Fault> {
        self.remove_pod(pod, false).await
    }

    async fn delete(&self, pod: &PodRef) -> Result<(), Fault> {
        self.remove_pod(pod, true).await.map(drop)
    }

    async fn pods_on(&self, node: &str) -> Result<Vec<String>, Fault> {
        self.call(Kubernetes, |world| {
            let bound = world.cluster.state.pods.iter().filter(|pod| pod.node.as_deref() == Some(node));
            Ok(bound.map(|pod| pod.uid.clone()).collect())
        })
        .await
    }

    async fn disruptions_allowed(&self, budget: &DisruptionBudget) -> Result<u32, Fault> {
        self.call(Kubernetes, |world| {
            let found =
                world.cluster.budgets().find(|it| (&it.namespace, &it.name) == (&budget.namespace, &budget.name));
            Ok(found.map_or(u32::MAX, |it| it.disruptions_allowed))
        })
        .await
    }

    async fn delete_node(&self, node: &str) -> Result<(), Fault> {
        self.call(Kubernetes, |world| {
            let is_starting = |pod: &Pod| world.cluster.is_starting(pod);
            world.referee.judge_node_deletion(node, is_starting, &world.cluster.read(), &world.cloud);
            world.cluster.delete_node(node, world.cloud.now);
            world.say(Voice::Spotfall, format!("deletes the Node {node}, so that no pod lands on it"));
            Ok(())
        })
        .await
    }

    async fn report(&self, _: &Report) -> Result<(), Fault> {
        self.call(Kubernetes, |_| Ok(())).await
    }

    async fn publish_status(&self, _: &Status) -> Result<(), Fault> {
        self.call(Kubernetes, |_| Ok(())).await
    }

    async fn pods_version(&self) -> Result<String, Fault> {
        self.call(Kubernetes, |world| Ok(world.cluster.sightings.len().to_string())).await
    }

    async fn watch(&self, version: &str) -> Result<impl Stream<Item = Result<Sighting, Fault>>, Fault> {
        let seen: usize = self
            .call(Kubernetes, |_| version.parse().map_err(|_| Fault::Refused("no such version".to_owned())))
            .await?;
        Ok(stream::unfold(seen, async |seen| {
            loop {
                let next = self.world.borrow().cluster.sightings.get(seen).cloned();
                match next {
                    Some(_) if self.world.borrow_mut().strikes(|faults| faults.timeout) => {
                        return Some((Err(Fault::Unknown("dropped".to_owned())), seen));
                    }
                    Some(unschedulable) => {
                        return Some((Ok(Sighting { version: (seen + 1).to_string(), unschedulable }), seen + 1));
                    }
                    None => self.clock.sleep(STEP / 2).await,
                }
            }
        }))
    }

    async fn backup(&self) -> Result<Backup, Fault> {
        self.call(Kubernetes, |world| Ok(world.cluster.backup.clone())).await
    }

    async fn save_backup(&self, backup: &Backup) -> Result<(), Fault> {
        self.call(Kubernetes, |world| Ok(std::mem::replace(&mut world.cluster.backup, backup.clone()))).await.map(drop)
    }
}

impl Ports<'_> {
    async fn remove_pod(&self, pod: &PodRef, ignores_budget: bool) -> Result<Eviction, Fault> {
        self.call(Kubernetes, |world| {
            let Some(pod) = world.cluster.pod(&pod.uid).filter(|it| !it.is_terminating()).cloned() else {
                return Ok(Eviction::Done);
            };
            // The Eviction API asks no budget for a pod that has not started.
            let is_healthy = world.cluster.is_healthy(&pod);
            if !ignores_budget && is_healthy && world.cluster.disruptions_allowed(&pod.spec) == Some(0) {
                return Ok(Eviction::BlockedByBudget);
            }
            world.referee.judge_eviction(&pod, ignores_budget, &world.cluster.state, &world.cloud);
            world.evicted_pods += usize::from(!pod.spec.controller.is_per_node());
            world.cluster.terminate(&pod.uid, world.cloud.now);
            if ignores_budget {
                world.say(Voice::Spotfall, format!("deletes {} past its budget", pod.name));
            }
            Ok(Eviction::Done)
        })
        .await
    }
}

impl World {
    fn tell_of_marks(&mut self, node: &str, before: &NodeAnnotations, after: &NodeAnnotations) {
        let news = match (before.removal, after.removal) {
            (Some(_), None) => format!("keeps {node} after all"),
            (before, Some(after)) if before.is_none_or(|before| before.cause != after.cause) => {
                format!("{} {node}: {}", if after.cause.is_forced() { "cordons" } else { "taints" }, after.cause)
            }
            _ => return,
        };
        self.say(Voice::Spotfall, news);
    }
}
