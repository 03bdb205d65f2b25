use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use spotfall_model::{ClusterState, Controller, Node, Pod, PodSpec};

use super::meta::{Metadata, Object};
use super::pod::{self, PodObject};
use super::storage::{AttachmentSpec, CsiNodeSpec, Storage, StorageClass, VolumeSpec};
use super::{
    AUTOSCALER_STATUS_CONFIG_MAP, Kind, PRIORITIES_CONFIG_MAP, SETTINGS_CONFIG_MAP, annotations, node, policy,
};

/// Takes objects one at a time, in any order, and keeps only what the model holds. An object that
/// is read twice counts once. One that cannot be read is reported and skipped.
#[derive(Default)]
pub struct ClusterReader {
    state: ClusterState,
    nodes: BTreeMap<String, Node>,
    pods: BTreeMap<String, Pod>,
    daemon_sets: BTreeMap<String, PodSpec>,
    storage: Storage,
    specs: BTreeSet<Arc<PodSpec>>,
    refusals: BTreeSet<Arc<str>>,
    nodes_with_unreadable_pods: BTreeSet<String>,
    warnings: BTreeSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DaemonSetSpec {
    template: PodObject,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigMap {
    metadata: Metadata,
    data: BTreeMap<String, Value>,
}

impl ClusterReader {
    pub fn read(&mut self, kind: Kind, json: &str) {
        if let Err(problem) = self.try_read(kind, json) {
            let object: Value = serde_json::from_str(json).unwrap_or_default();
            let name: Vec<_> =
                ["namespace", "name"].iter().filter_map(|field| object["metadata"][field].as_str()).collect();
            self.warnings
                .insert(format!("{kind:?} {} is skipped, because it cannot be read: {problem}", name.join("/")));
            match kind {
                Kind::Pod => {
                    self.nodes_with_unreadable_pods.extend(object["spec"]["nodeName"].as_str().map(str::to_owned))
                }
                _ => self.state.incomplete = true,
            }
        }
    }

    pub fn finish(mut self) -> ClusterState {
        self.storage.equip(&mut self.nodes);
        for (name, node) in &mut self.nodes {
            node.has_unreadable_pod = self.nodes_with_unreadable_pods.contains(name);
        }
        // Admission can raise a DaemonSet pod's requests above its template's.
        for spec in self.specs.iter().filter(|spec| spec.controller == Controller::DaemonSet) {
            if let Some(template) = self.daemon_sets.get_mut(&spec.workload) {
                template.requests.raise_to(&spec.requests);
            }
        }
        ClusterState {
            nodes: self.nodes.into_values().collect(),
            pods: self.pods.into_values().collect(),
            daemon_sets: self.daemon_sets.into_values().map(Arc::new).collect(),
            claims: self.storage.claims(),
            storage_classes: self.storage.classes(),
            warnings: self.warnings.into_iter().collect(),
            ..self.state
        }
    }

    fn try_read(&mut self, kind: Kind, json: &str) -> Result<(), String> {
        match kind {
            Kind::Pod => self.add_pod(decode(json)?),
            Kind::Node => {
                let node = node::node(decode(json)?);
                self.nodes.insert(node.name.clone(), node);
            }
            Kind::DaemonSet => {
                let Object::<DaemonSetSpec> { metadata, spec, .. } = decode(json)?;
                if metadata.full_name() == "kube-system/aws-node" {
                    self.state.vpc_cni = Some(policy::vpc_cni(&decode(json)?));
                }
                let daemon = pod::daemon_spec(&metadata, spec.template);
                self.daemon_sets.insert(daemon.workload.clone(), daemon);
            }
            Kind::Namespace => {
                let namespace: Object = decode(json)?;
                self.state.namespaces.insert(namespace.metadata.name, namespace.metadata.labels);
            }
            Kind::PersistentVolumeClaim => self.storage.claims.push(decode(json)?),
            Kind::PersistentVolume => {
                let volume: Object<VolumeSpec> = decode(json)?;
                self.storage.volumes.insert(volume.metadata.name.clone(), volume);
            }
            Kind::StorageClass => {
                let class: StorageClass = decode(json)?;
                self.storage.classes.insert(class.metadata.name.clone(), class);
            }
            Kind::CSINode => {
                let node: Object<CsiNodeSpec> = decode(json)?;
                self.storage.drivers.insert(node.metadata.name, node.spec);
            }
            Kind::VolumeAttachment => self.storage.attachments.push(decode::<Object<AttachmentSpec>>(json)?.spec),
            Kind::PodDisruptionBudget => {
                let budget = policy::budget(decode(json)?);
                self.state.budgets.retain(|known| (&known.namespace, &known.name) != (&budget.namespace, &budget.name));
                self.state.budgets.push(budget);
            }
            Kind::ConfigMap => self.add_config_map(decode(json)?),
        }
        Ok(())
    }

    fn add_pod(&mut self, Object { metadata, mut spec, status }: PodObject) {
        if status.has_finished() {
            return;
        }
        let node = spec.node_name.take().filter(|name| !name.is_empty());
        let spec = intern(&mut self.specs, pod::pod_spec(&metadata, spec, &status));
        for complaint in annotations::misspelt(&metadata).chain(spec.purchase.fault.clone()) {
            self.warnings.insert(format!("{}: {complaint}", spec.workload));
        }
        let full_name = metadata.full_name();
        let pod = Pod {
            name: metadata.name,
            uid: metadata.uid,
            created: metadata.creation_timestamp.unwrap_or_default(),
            node,
            deleted_by: metadata.deletion_timestamp,
            unschedulable: status.scheduler_refusal().map(|message| intern(&mut self.refusals, message)),
            nominated_node: status.nominated_node_name.filter(|name| !name.is_empty()),
            spec,
        };
        self.pods.insert(full_name, pod);
    }

    fn add_config_map(&mut self, ConfigMap { metadata, data }: ConfigMap) {
        // A manifest that has not been applied yet may leave `true` or `10` unquoted.
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let data: BTreeMap<_, _> = data.into_iter().map(|(key, value)| (key, text(value))).collect();
        let mut complaints = Vec::new();
        match (metadata.namespace(), metadata.name.as_str()) {
            ("kube-system", SETTINGS_CONFIG_MAP) => self.state.settings_data = data,
            ("kube-system", AUTOSCALER_STATUS_CONFIG_MAP) => {
                self.state.autoscaler = policy::autoscaler(&metadata, &data)
            }
            ("kube-system", PRIORITIES_CONFIG_MAP) => match data.get("priorities").map(|yaml| policy::priorities(yaml))
            {
                Some(Ok(priorities)) => self.state.priorities = priorities,
                Some(Err(problem)) => {
                    complaints.push(format!("it is ignored until `priorities` is corrected: {problem}"))
                }
                None => complaints.push("it is ignored until it has the key `priorities`".to_owned()),
            },
            _ => {}
        }
        self.warnings
            .extend(complaints.iter().map(|complaint| format!("ConfigMap {}: {complaint}", metadata.full_name())));
    }
}

/// Tracking the path is slow, so it is done only to explain a failure.
fn decode<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).or_else(|_| {
        let object: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
        serde_path_to_error::deserialize(object).map_err(|error| error.to_string())
    })
}

fn intern<T: Ord + ?Sized, V: std::borrow::Borrow<T> + Into<Arc<T>>>(known: &mut BTreeSet<Arc<T>>, value: V) -> Arc<T> {
    if let Some(shared) = known.get(value.borrow()) {
        return Arc::clone(shared);
    }
    let shared = value.into();
    known.insert(Arc::clone(&shared));
    shared
}
