use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use spotfall_model::{ClusterState, Controller, DeviceClaimName, DisruptionBudget, Node, Pod, PodSpec};

use super::ahead::Ahead;
use super::classes::Classes;
use super::devices::{Claim, Devices, TemplateSpec};
use super::gangs::{self, PodGroup, gang_name};
use super::meta::{Metadata, Object};
use super::pod::{self, PodObject};
use super::provisioning::PodTemplate;
use super::storage::{AttachmentSpec, CsiNodeSpec, Storage, StorageClass, VolumeSpec};
use super::{
    AUTOSCALER_STATUS_CONFIG_MAP, CONFIG_MAPS, Kind, PRIORITIES_CONFIG_MAP, SETTINGS_CONFIG_MAP, annotations,
    autoscaler_namespace, node, policy,
};

/// Takes objects one at a time, in any order, and keeps only what the model holds. An object that
/// is read twice counts once. One that cannot be read is reported and skipped.
#[derive(Default)]
pub struct ClusterReader {
    state: ClusterState,
    nodes: BTreeMap<String, Node>,
    /// As they were read. A map that is filled in order stays half empty.
    pods: Vec<Pod>,
    daemon_sets: BTreeMap<String, PodSpec>,
    storage: Storage,
    devices: Devices,
    ahead: Ahead,
    lacks_pod_groups: bool,
    config_maps: BTreeMap<String, ConfigMap>,
    budgets: BTreeMap<(String, String), DisruptionBudget>,
    classes: Classes,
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
                .insert(format!("{kind:?} {} is skipped, because it cannot be read: {problem}; correct it, or report this if the API server accepts it", name.join("/")));
            match kind {
                Kind::Pod => {
                    self.nodes_with_unreadable_pods.extend(object["spec"]["nodeName"].as_str().map(str::to_owned))
                }
                Kind::PodGroup => {
                    let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].as_str());
                    let name = gang_name(namespace.unwrap_or("default"), name.unwrap_or_default());
                    self.state.gangs.insert(name, gangs::unreadable());
                }
                // Without one of these, no node looks safer to remove than it is.
                Kind::PodTemplate
                | Kind::ProvisioningRequest
                | Kind::CapacityBuffer
                | Kind::DeviceClass
                | Kind::ResourceSlice
                | Kind::ResourceClaimTemplate => {}
                _ => self.state.incomplete = true,
            }
        }
    }

    /// For a kind that pods can be planned without, and whose list has failed.
    pub fn note_missing(&mut self, kind: Kind, problem: &str) {
        self.warnings.insert(format!("no node is removed until every {kind:?} can be read: {problem}"));
        self.state.incomplete = true;
        self.lacks_pod_groups |= kind == Kind::PodGroup;
        self.devices.is_partial |= kind.is_in("resource.k8s.io");
    }

    /// Reads the pod that `bytes` start with, if it is whole and sound, and gives its length. Pods are
    /// most of what is read, and this saves going through each once more to find its end.
    pub fn read_leading_pod(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut pods = serde_json::Deserializer::from_slice(bytes).into_iter();
        self.add_pod(pods.next()?.ok()?);
        Some(pods.byte_offset())
    }

    pub fn finish(mut self) -> ClusterState {
        self.take_in_config_maps();
        keep_last_by_name(&mut self.pods);
        self.storage.equip(&mut self.nodes);
        for (name, node) in &mut self.nodes {
            node.has_unreadable_pod = self.nodes_with_unreadable_pods.contains(name);
        }
        // Admission can raise a DaemonSet pod's requests above its template's.
        for spec in self.classes.specs().filter(|spec| spec.controller == Controller::DaemonSet) {
            if let Some(template) = self.daemon_sets.get_mut(&spec.workload) {
                template.requests.raise_to(&spec.requests);
            }
        }
        for member in self.classes.specs().filter(|_| self.lacks_pod_groups).flat_map(|spec| &spec.gang) {
            self.state.gangs.entry(member.gang.clone()).or_insert_with(gangs::unreadable);
        }
        let mut state = ClusterState {
            device_claims: self.devices.finish(&mut self.nodes, &self.pods),
            nodes: self.nodes.into_values().collect(),
            budgets: self.budgets.into_values().collect(),
            pods: self.pods,
            daemon_sets: self.daemon_sets.into_values().map(Arc::new).collect(),
            claims: self.storage.claims(),
            storage_classes: self.storage.classes(),
            warnings: self.warnings.into_iter().collect(),
            ..self.state
        };
        self.classes.finish(&mut state);
        self.ahead.finish(&mut state);
        if state.requests.iter().flat_map(|it| &it.pod_sets).any(|(template, _)| template.has_topology_rules()) {
            super::restore_read_labels(&mut state);
        }
        state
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
                self.budgets.insert((budget.namespace.clone(), budget.name.clone()), budget);
            }
            Kind::ConfigMap => {
                let config_map: ConfigMap = decode(json)?;
                if CONFIG_MAPS.contains(&config_map.metadata.name.as_str()) {
                    self.config_maps.insert(config_map.metadata.full_name(), config_map);
                }
            }
            Kind::PodTemplate => self.ahead.templates.extend([decode::<PodTemplate>(json)?.into_entry()]),
            Kind::ProvisioningRequest => self.ahead.requests.extend([by_full_name(decode(json)?)]),
            Kind::CapacityBuffer => self.ahead.buffers.extend([by_full_name(decode(json)?)]),
            Kind::PodGroup => {
                let group: PodGroup = decode(json)?;
                let name = gang_name(group.metadata.namespace(), &group.metadata.name);
                self.state.gangs.extend(group.into_gang().map(|gang| (name, gang)));
            }
            Kind::DeviceClass => self.devices.classes.extend([spec_by_name(decode(json)?)]),
            Kind::ResourceSlice => self.devices.slices.extend([spec_by_name(decode(json)?)]),
            Kind::ResourceClaim => self.add_device_claim(DeviceClaimName::Shared, decode(json)?),
            Kind::ResourceClaimTemplate => {
                let Object::<TemplateSpec> { metadata, spec, .. } = decode(json)?;
                self.add_device_claim(
                    DeviceClaimName::Template,
                    Claim { metadata, spec: spec.spec, ..Claim::default() },
                );
            }
        }
        Ok(())
    }

    fn add_device_claim(&mut self, named: fn(String) -> DeviceClaimName, claim: Claim) {
        self.devices.claims.insert((claim.metadata.namespace().to_owned(), named(claim.metadata.name.clone())), claim);
    }

    fn add_pod(&mut self, Object { metadata, mut spec, status }: PodObject) {
        if status.has_finished() {
            return;
        }
        let node = spec.node_name.take().filter(|name| !name.is_empty());
        let (spec, labels) = self.classes.add(pod::pod_spec(&metadata, spec, &status));
        let complaints: Vec<_> = annotations::misspelt(&metadata).chain(spec.purchase.fault.clone()).collect();
        let pod = Pod {
            name: metadata.name,
            uid: metadata.uid,
            created: metadata.creation_timestamp.unwrap_or_default(),
            node,
            deleted_by: metadata.deletion_timestamp,
            unschedulable: status.scheduler_refusal().map(|message| intern(&mut self.refusals, message)),
            nominated_node: status.nominated_node_name.filter(|name| !name.is_empty()),
            spec,
            labels,
        };
        self.warnings.extend(complaints.iter().map(|complaint| format!("{}: {complaint}", pod.workload())));
        self.pods.push(pod);
    }

    /// The settings say where the other two are, so these are taken in only once all have been read.
    fn take_in_config_maps(&mut self) {
        if let Some(settings) = self.config_maps.remove(&format!("kube-system/{SETTINGS_CONFIG_MAP}")) {
            self.state.settings_data = settings.into_parts().1;
        }
        let namespace = autoscaler_namespace(|name| self.state.settings_data.get(name).map(String::as_str));
        let mut take = |name: &str| self.config_maps.remove(&format!("{namespace}/{name}")).map(ConfigMap::into_parts);
        if let Some((metadata, data)) = take(AUTOSCALER_STATUS_CONFIG_MAP) {
            self.state.autoscaler = policy::autoscaler(&metadata, &data);
        }
        if let Some((metadata, data)) = take(PRIORITIES_CONFIG_MAP) {
            match data.get("priorities").map_or(Err("there is none".to_owned()), |yaml| policy::priorities(yaml)) {
                Ok(priorities) => self.state.priorities = priorities,
                Err(problem) => {
                    let name = metadata.full_name();
                    self.warnings
                        .insert(format!("ConfigMap {name} is ignored; correct its key `priorities`: {problem}"));
                }
            }
        }
    }
}

impl ConfigMap {
    /// A manifest that has not been applied yet may leave `true` or `10` unquoted.
    fn into_parts(self) -> (Metadata, BTreeMap<String, String>) {
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        (self.metadata, self.data.into_iter().map(|(key, value)| (key, text(value))).collect())
    }
}

/// Sorts them by their full names, as the API server does. Of a pod that was read twice, the later reading stays.
fn keep_last_by_name(pods: &mut Vec<Pod>) {
    fn full_name(pod: &Pod) -> impl Iterator<Item = u8> {
        pod.spec.namespace.bytes().chain([b'/']).chain(pod.name.bytes())
    }
    pods.reverse();
    pods.sort_by(|one, other| full_name(one).cmp(full_name(other)));
    pods.dedup_by(|one, other| full_name(one).eq(full_name(other)));
}

fn by_full_name<Spec, Status>(object: Object<Spec, Status>) -> (String, Object<Spec, Status>) {
    (object.metadata.full_name(), object)
}

fn spec_by_name<Spec>(object: Object<Spec>) -> (String, Spec) {
    (object.metadata.name, object.spec)
}

/// Tracking the path is slow, so it is done only to explain a failure.
pub(super) fn decode<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).or_else(|_| {
        let object: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
        serde_path_to_error::deserialize(object).map_err(|error| error.to_string())
    })
}

fn intern(known: &mut BTreeSet<Arc<str>>, text: &str) -> Arc<str> {
    if let Some(shared) = known.get(text) {
        return Arc::clone(shared);
    }
    let shared = text.into();
    known.insert(Arc::clone(&shared));
    shared
}
