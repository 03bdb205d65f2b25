use std::cell::RefCell;
use std::ops::ControlFlow;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use spotfall_engine::Fault;
use spotfall_inventory::kubernetes::{
    AUTOSCALER_STATUS_CONFIG_MAP, ClusterReader, Kind, PRIORITIES_CONFIG_MAP, SETTINGS_CONFIG_MAP,
    autoscaler_namespace, read_node,
};
use spotfall_model::{ClusterState, DisruptionBudget};

use crate::api::{ApiError, escaped, timed};
use crate::list::as_text;
use crate::{KubeCluster, optional};

/// None of these names a `resourceVersion`, so none can be stale. Since Kubernetes 1.31 the API
/// server still answers such lists from its cache, once that has caught up.
const LISTS: [(Kind, &str); 10] = [
    (Kind::Pod, "/api/v1/pods?fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed"),
    (Kind::Node, "/api/v1/nodes"),
    (Kind::DaemonSet, "/apis/apps/v1/daemonsets"),
    (Kind::Namespace, "/api/v1/namespaces"),
    (Kind::PersistentVolumeClaim, "/api/v1/persistentvolumeclaims"),
    (Kind::PersistentVolume, "/api/v1/persistentvolumes"),
    (Kind::StorageClass, "/apis/storage.k8s.io/v1/storageclasses"),
    (Kind::CSINode, "/apis/storage.k8s.io/v1/csinodes"),
    (Kind::VolumeAttachment, "/apis/storage.k8s.io/v1/volumeattachments"),
    (Kind::PodDisruptionBudget, "/apis/policy/v1/poddisruptionbudgets"),
];

pub(crate) const UNSCHEDULED_PODS: &str = "/api/v1/pods?fieldSelector=spec.nodeName%3D,status.phase%3DPending";

pub(crate) async fn everything(cluster: &KubeCluster) -> Result<ClusterState, Fault> {
    let reader = RefCell::new(ClusterReader::default());
    let read_pod = |bytes: &[u8]| reader.borrow_mut().read_leading_pod(bytes);
    let failures = cluster.read_all(read_pod, |kind, json| reader.borrow_mut().read(kind, json)).await?;
    failures.into_iter().for_each(|(kind, error)| reader.borrow_mut().note_missing(kind, &error.message));
    Ok(reader.into_inner().finish())
}

impl KubeCluster {
    /// Every object that a plan depends on, as JSON.
    pub async fn each_object(&self, take: impl Fn(Kind, &str)) -> Result<(), Fault> {
        self.read_all(|_| None, take).await?.pop().map_or(Ok(()), |(_, error)| Err(error.into()))
    }

    /// A pod that `read_pod` gives no length for goes to `take`, as all other objects do. Returns the optional lists that failed.
    async fn read_all(
        &self,
        read_pod: impl Fn(&[u8]) -> Option<usize>,
        take: impl Fn(Kind, &str),
    ) -> Result<Vec<(Kind, ApiError)>, Fault> {
        let take_item = &|kind, bytes: &[u8]| match (kind == Kind::Pod).then(|| read_pod(bytes)).flatten() {
            Some(length) => Ok(ControlFlow::Continue(length)),
            None => as_text(bytes, |item| {
                take(kind, item);
                ControlFlow::Continue(())
            }),
        };
        let lists = LISTS.map(|(kind, path)| self.list(path, move |bytes| take_item(kind, bytes)));
        let config_map = async |namespace: &str, name: &str| {
            let path = format!("/api/v1/namespaces/{}/configmaps/{name}", escaped(namespace));
            Ok(self.get_if_present(&path).await?.inspect(|config_map| take(Kind::ConfigMap, &config_map.to_string())))
        };
        let config_maps = async {
            let settings = config_map("kube-system", SETTINGS_CONFIG_MAP).await?.unwrap_or_default();
            let namespace = autoscaler_namespace(|name| settings["data"][name].as_str());
            try_join_all([PRIORITIES_CONFIG_MAP, AUTOSCALER_STATUS_CONFIG_MAP].map(|name| config_map(namespace, name)))
                .await
        };
        let optional = async { Ok(optional::read_all(self, &take).await) };
        Ok(futures::try_join!(try_join_all(lists), config_maps, optional)?.2)
    }
}

/// From the cache, however stale: a pod that is missed here is found by the next tick.
pub(crate) async fn has_unscheduled_pods(cluster: &KubeCluster) -> Result<bool, Fault> {
    let mut found = false;
    let first = |_: &[u8]| {
        found = true;
        Ok(ControlFlow::Break(()))
    };
    cluster.list(&format!("{UNSCHEDULED_PODS}&resourceVersion=0"), first).await?;
    Ok(found)
}

pub(crate) async fn pods_on(cluster: &KubeCluster, node: &str) -> Result<Vec<String>, Fault> {
    let unfinished = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
    let (pods, params) = (Api::<Pod>::all(cluster.client.clone()), ListParams::default().fields(&unfinished));
    let found = timed(&format!("the list of {node}'s pods"), pods.list_metadata(&params)).await?;
    Ok(found.into_iter().filter_map(|pod| pod.metadata.uid).collect())
}

/// A list, since the role may not get one. A budget that has gone allows anything.
pub(crate) async fn disruptions_allowed(cluster: &KubeCluster, budget: &DisruptionBudget) -> Result<u32, Fault> {
    let (namespace, name) = (escaped(&budget.namespace), escaped(&budget.name));
    let path =
        format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets?fieldSelector=metadata.name%3D{name}");
    let mut reader = ClusterReader::default();
    let mut take = |item: &str| {
        reader.read(Kind::PodDisruptionBudget, item);
        ControlFlow::Continue(())
    };
    cluster.list(&path, |bytes| as_text(bytes, &mut take)).await?;
    let ClusterState { budgets, incomplete, .. } = reader.finish();
    Ok(if incomplete { 0 } else { budgets.first().map_or(u32::MAX, |it| it.disruptions_allowed) })
}

/// From the cache, however stale: a node that is missed here is cordoned by the pass that follows.
pub(crate) async fn node_of(cluster: &KubeCluster, instance: &str) -> Result<Option<String>, Fault> {
    let mut found = None;
    let mut matching = |item: &str| {
        let node = item.contains(instance).then(|| read_node(&serde_json::from_str(item).ok()?).ok()).flatten();
        found = node.filter(|node| node.instance.as_deref() == Some(instance)).map(|node| node.name);
        if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    cluster.list("/api/v1/nodes?resourceVersion=0", |bytes| as_text(bytes, &mut matching)).await?;
    Ok(found)
}
