//! What is played: groups, workloads, and what happens to them when. `docs/cli.md` gives the format.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, json};
use spotfall_inventory::kubernetes::{ClusterReader, Kind, apply_settings};
use spotfall_model::{ClusterState, SignedDuration};

use crate::Faults;
use crate::cloud::{self, GPU_DRIVER, GroupSpec, LARGEST_TARGET, Machine, Outage};

const FORMAT: u32 = 1;
const LONGEST: SignedDuration = SignedDuration::from_hours(7 * 24);
const MOST_REPLICAS: u32 = 20_000;
const MOST_STEPS: usize = 200_000;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Scenario {
    pub format: u32,
    pub title: String,
    pub seed: u64,
    #[serde(deserialize_with = "duration")]
    pub duration: SignedDuration,
    /// From an instance's launch to its node being Ready.
    #[serde(deserialize_with = "duration")]
    pub boot_time: SignedDuration,
    /// Whether the `watch` function is deployed.
    pub watch: bool,
    pub shadow: bool,
    /// The data of the ConfigMap `kube-system/spotfall`.
    pub settings: BTreeMap<String, Value>,
    /// Types beyond those that are built in.
    pub instance_types: Vec<Machine>,
    pub groups: Vec<GroupSpec>,
    pub workloads: Vec<Workload>,
    #[serde(deserialize_with = "repeated_steps")]
    pub timeline: Vec<Step>,
    #[serde(skip)]
    pub faults: Faults,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            format: FORMAT,
            title: "A simulation".to_owned(),
            seed: 0,
            duration: SignedDuration::from_mins(30),
            boot_time: SignedDuration::from_secs(45),
            watch: true,
            shadow: false,
            settings: BTreeMap::new(),
            instance_types: Vec::new(),
            groups: Vec::new(),
            workloads: Vec::new(),
            timeline: Vec::new(),
            faults: Faults::default(),
        }
    }
}

/// A Deployment, a StatefulSet or a Job.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Workload {
    pub name: String,
    pub replicas: u32,
    pub stateful: bool,
    /// Makes it a Job: each pod finishes once it has run for this long, and the replicas are then one fewer.
    #[serde(deserialize_with = "duration")]
    pub runs_for: SignedDuration,
    pub cpu: Option<Value>,
    pub memory: Option<Value>,
    /// Gives it a PodDisruptionBudget.
    pub max_unavailable: Option<u32>,
    /// Gives its pods an EBS volume in this zone.
    pub volume_zone: Option<String>,
    /// How long a pod takes to start once it is bound. Until then its budget counts it as unavailable.
    #[serde(deserialize_with = "duration")]
    pub start_time: SignedDuration,
    /// How long a pod takes to stop, within its grace period.
    #[serde(deserialize_with = "duration")]
    pub stop_time: SignedDuration,
    /// Puts its pods in a PodGroup with this minimum.
    pub gang: Option<u32>,
    /// Its pods are created only once a ProvisioningRequest for all of them has been provisioned.
    pub provisioning_request: Option<Admission>,
    /// Each pod claims this many GPUs, of a group that has `publishes-devices`.
    pub devices: u32,
    pub annotations: BTreeMap<String, String>,
    /// Any fields of a pod's spec. Its pods have the label `app=<name>`.
    pub spec: serde_json::Map<String, Value>,
}

/// A ProvisioningRequest's class.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Admission {
    Atomic,
    CheckCapacity,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Step {
    #[serde(deserialize_with = "duration")]
    pub at: SignedDuration,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub enum Change {
    Scale {
        workload: String,
        replicas: u32,
    },
    Outage(Outage),
    /// Ends every outage.
    Recover {},
    /// Sends the two-minute warning to this many spot instances.
    Interrupt {
        nodes: usize,
    },
    RecommendRebalance {
        nodes: usize,
    },
    ScheduleMaintenance {
        #[serde(rename = "in", deserialize_with = "duration")]
        notice: SignedDuration,
    },
    /// This many nodes' kubelets stop.
    BreakNodes {
        nodes: usize,
    },
    /// A person, or Terraform, sets a group's target.
    SetTarget {
        group: String,
        to: u32,
    },
    WipeTable {},
    /// Auto Scaling replaces this many instances, as an instance refresh or a maximum lifetime makes it do.
    ReplaceNodes {
        nodes: usize,
    },
    /// EKS adds two units to a managed node group, and takes them back at the end of the upgrade.
    Upgrade {
        group: String,
        #[serde(rename = "for", deserialize_with = "duration")]
        lasting: SignedDuration,
    },
    /// Sends the two-minute warning to a group's spot instances: this many, or all.
    InterruptGroup {
        group: String,
        nodes: Option<usize>,
    },
    /// The same for the spot instances that run a workload's pods.
    InterruptWorkload {
        workload: String,
        nodes: Option<usize>,
    },
    /// A group gets a new launch template version, with a new image.
    NewTemplate {
        group: String,
        /// Its instances never join.
        #[serde(default)]
        broken: bool,
    },
    /// An instance refresh replaces a group's members of older versions.
    RefreshInstances {
        group: String,
    },
}

/// A step as a file has it.
#[derive(Deserialize)]
struct RepeatedStep {
    #[serde(default, deserialize_with = "duration")]
    every: SignedDuration,
    times: Option<u32>,
    #[serde(flatten)]
    first: Step,
}

/// Without `times`, a step repeats for as long as any scenario can last.
fn repeated_steps<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Step>, D::Error> {
    let mut steps = Vec::new();
    for RepeatedStep { every, times, first } in Vec::deserialize(deserializer)? {
        if times.is_some() && every.is_zero() {
            return Err(de::Error::custom("a step has `times` and no `every`; say how often it repeats, such as 1h"));
        }
        let later = |at: &SignedDuration| at.checked_add(every).filter(|next| !every.is_zero() && *next <= LONGEST);
        let moments = std::iter::successors(Some(first.at), later).take(times.map_or(MOST_STEPS + 1, |it| it as usize));
        steps.extend(moments.take(MOST_STEPS + 1).map(|at| Step { at, change: first.change.clone() }));
        if !every.is_zero() && steps.len() > MOST_STEPS {
            return Err(de::Error::custom(format!("its steps repeat over {MOST_STEPS} times; give them `times`")));
        }
    }
    Ok(steps)
}

pub(crate) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SignedDuration, D::Error> {
    let value = Value::deserialize(deserializer)?;
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    spotfall_inventory::parse_duration(&text)
        .map_err(|expected| de::Error::custom(format!("{text:?} is not {expected}")))
}

impl Scenario {
    /// Reads a scenario from JSON or YAML.
    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        let documents = spotfall_inventory::documents(bytes).map_err(|error| error.to_string())?;
        let [document] =
            <[Value; 1]>::try_from(documents).map_err(|_| "it holds several documents; give one scenario at a time")?;
        if document["format"].as_u64().is_some_and(|format| format > FORMAT.into()) {
            return Err(format!("it has format {}, which needs a newer Spotfall", document["format"]));
        }
        serde_path_to_error::deserialize(document).map_err(|error| error.to_string())
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if self.duration > LONGEST {
            return Err("its duration is over a week; shorten it".to_owned());
        }
        if let Some(Workload { name, .. }) = self.workloads.iter().find(|it| it.stateful && !it.runs_for.is_zero()) {
            return Err(format!("{name} is stateful and has `runs-for`; make it a StatefulSet or a Job"));
        }
        let mut replicas: Vec<_> = self.workloads.iter().map(|workload| workload.replicas).collect();
        for Step { change, .. } in &self.timeline {
            match change {
                Change::InterruptWorkload { workload, .. } if self.workloads.iter().all(|it| it.name != *workload) => {
                    return Err(format!("the timeline interrupts {workload:?}, which is not among the workloads"));
                }
                Change::RefreshInstances { group }
                    if !self.groups.iter().any(|it| it.name == *group && it.kind == cloud::Kind::AutoScaling) =>
                {
                    return Err(format!("the timeline refreshes {group:?}, which is not an Auto Scaling group"));
                }
                Change::Scale { workload, .. } if self.workloads.iter().all(|known| known.name != *workload) => {
                    return Err(format!("the timeline scales {workload:?}, which is not among the workloads"));
                }
                Change::Upgrade { group, .. } if !self.groups.iter().any(|it| it.name == *group && it.managed) => {
                    return Err(format!("the timeline upgrades {group:?}, which is not a group with `managed: true`"));
                }
                Change::SetTarget { group, .. }
                | Change::InterruptGroup { group, .. }
                | Change::NewTemplate { group, .. }
                | Change::Outage(Outage { group: Some(group), .. })
                    if self.groups.iter().all(|known| known.name != *group) =>
                {
                    return Err(format!("the timeline names {group:?}, which is not among the groups"));
                }
                Change::SetTarget { group, to } if *to > LARGEST_TARGET => {
                    return Err(format!("the timeline sets {group:?} to {to}; set it to at most {LARGEST_TARGET}"));
                }
                Change::Scale { replicas: count, .. } => replicas.push(*count),
                _ => {}
            }
        }
        if replicas.iter().any(|count| *count > MOST_REPLICAS) {
            Err(format!("a workload has over {MOST_REPLICAS} replicas"))
        } else {
            Ok(())
        }
    }

    /// The settings, one DaemonSet, and one pod of each workload, through the reader that real ones go through.
    pub(crate) fn templates(&self) -> Result<ClusterState, String> {
        let mut reader = ClusterReader::default();
        let settings = json!({ "metadata": { "namespace": "kube-system", "name": "spotfall" }, "data": self.settings });
        reader.read(Kind::ConfigMap, &settings.to_string());
        let agent = json!({ "tolerations": [{ "operator": "Exists" }], "containers": [{ "resources": { "requests": { "cpu": "150m", "memory": "200Mi" } } }] });
        reader.read(
            Kind::DaemonSet,
            &json!({ "metadata": { "name": "agent" }, "spec": { "template": { "spec": agent } } }).to_string(),
        );
        if self.workloads.iter().any(|workload| workload.devices > 0) {
            let selector = json!({ "cel": { "expression": format!("device.driver == '{GPU_DRIVER}'") } });
            let class = json!({ "metadata": { "name": GPU_DRIVER }, "spec": { "selectors": [selector] } });
            reader.read(Kind::DeviceClass, &class.to_string());
        }
        self.workloads.iter().for_each(|workload| workload.describe_to(&mut reader));
        let mut state = reader.finish();
        apply_settings(&mut state, &BTreeMap::new());
        state.warnings.first().cloned().map_or(Ok(state), Err)
    }
}

impl Workload {
    fn describe_to(&self, reader: &mut ClusterReader) {
        let (name, mut spec) = (&self.name, self.spec.clone());
        let requests = json!({ "cpu": self.cpu.as_ref().unwrap_or(&json!(1)), "memory": self.memory.as_ref().unwrap_or(&json!("1Gi")) });
        spec.entry("containers").or_insert(json!([{ "resources": { "requests": requests } }]));
        if let Some(zone) = &self.volume_zone {
            spec.insert(
                "volumes".to_owned(),
                json!([{ "name": "data", "persistentVolumeClaim": { "claimName": name } }]),
            );
            let in_zone = json!({ "key": spotfall_model::labels::EBS_ZONE, "operator": "In", "values": [crate::cloud::zone_name(zone)] });
            let affinity = json!({ "required": { "nodeSelectorTerms": [{ "matchExpressions": [in_zone] }] } });
            reader.read(
                Kind::PersistentVolume,
                &json!({ "metadata": { "name": name }, "spec": { "nodeAffinity": affinity } }).to_string(),
            );
            reader.read(
                Kind::PersistentVolumeClaim,
                &json!({ "metadata": { "name": name }, "spec": { "volumeName": name } }).to_string(),
            );
        }
        let (mut annotations, named) = (self.annotations.clone(), json!({ "name": name }));
        if let Some(minimum) = self.gang {
            annotations.insert("scheduling.k8s.io/group-name".to_owned(), name.clone());
            reader.read(Kind::PodGroup, &json!({ "metadata": named, "spec": { "minMember": minimum } }).to_string());
        }
        if self.provisioning_request.is_some() {
            annotations.insert("autoscaling.x-k8s.io/consume-provisioning-request".to_owned(), name.clone());
        }
        if self.devices > 0 {
            spec.insert("resourceClaims".to_owned(), json!([{ "name": "gpus", "resourceClaimTemplateName": name }]));
            let requests =
                json!([{ "name": "gpus", "exactly": { "deviceClassName": GPU_DRIVER, "count": self.devices } }]);
            let template = json!({ "metadata": named, "spec": { "spec": { "devices": { "requests": requests } } } });
            reader.read(Kind::ResourceClaimTemplate, &template.to_string());
        }
        let kind = match () {
            () if self.stateful => "StatefulSet",
            () if self.runs_for.is_zero() => "ReplicaSet",
            () => "Job",
        };
        let owner = json!({ "kind": kind, "name": name, "controller": true });
        let metadata =
            json!({ "name": name, "labels": { "app": name }, "annotations": annotations, "ownerReferences": [owner] });
        reader.read(Kind::Pod, &json!({ "metadata": metadata, "spec": spec }).to_string());
    }
}
