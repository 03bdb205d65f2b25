//! The Kubernetes adapter. It moves JSON to and from the API server; `inventory` gives it meaning.

mod access;
mod api;
mod contexts;
mod list;
mod optional;
mod read;
mod status;
mod watch;
mod write;

pub use access::Access;
pub use contexts::Contexts;
use futures::Stream;
use spotfall_engine::{Backup, Cluster, Eviction, Fault, Report, Sighting};
use spotfall_model::{ClusterState, DisruptionBudget, NodeAnnotations, PodRef, RequestCondition, RequestRef, Status};

#[derive(Clone)]
pub struct KubeCluster {
    client: kube::Client,
    absent: optional::Absent,
}

impl Cluster for KubeCluster {
    async fn read(&self) -> Result<ClusterState, Fault> {
        read::everything(self).await
    }

    async fn has_unscheduled_pods(&self) -> Result<bool, Fault> {
        read::has_unscheduled_pods(self).await
    }

    async fn has_open_requests(&self) -> Result<bool, Fault> {
        Ok(optional::has_open_requests(self).await)
    }

    async fn set_conditions(&self, request: &RequestRef, conditions: &[RequestCondition]) -> Result<(), Fault> {
        write::set_conditions(self, request, conditions).await
    }

    async fn node_of(&self, instance: &str) -> Result<Option<String>, Fault> {
        read::node_of(self, instance).await
    }

    async fn mark(&self, node: &str, change: impl Fn(&NodeAnnotations) -> NodeAnnotations) -> Result<(), Fault> {
        write::mark(self, node, change).await
    }

    async fn evict(&self, pod: &PodRef) -> Result<Eviction, Fault> {
        write::evict(self, pod).await
    }

    async fn delete(&self, pod: &PodRef) -> Result<(), Fault> {
        write::delete(self, pod).await
    }

    async fn pods_on(&self, node: &str) -> Result<Vec<String>, Fault> {
        read::pods_on(self, node).await
    }

    async fn disruptions_allowed(&self, budget: &DisruptionBudget) -> Result<u32, Fault> {
        read::disruptions_allowed(self, budget).await
    }

    async fn delete_node(&self, node: &str) -> Result<(), Fault> {
        write::delete_node(self, node).await
    }

    async fn report(&self, report: &Report) -> Result<(), Fault> {
        write::report(self, report).await
    }

    async fn publish_status(&self, status: &Status) -> Result<(), Fault> {
        status::publish(self, status).await
    }

    async fn pods_version(&self) -> Result<String, Fault> {
        watch::pods_version(self).await
    }

    async fn watch(&self, version: &str) -> Result<impl Stream<Item = Result<Sighting, Fault>>, Fault> {
        watch::unscheduled_pods(self, version).await
    }

    async fn backup(&self) -> Result<Backup, Fault> {
        status::backup(self).await
    }

    async fn save_backup(&self, backup: &Backup) -> Result<(), Fault> {
        status::save_backup(self, backup).await
    }
}
