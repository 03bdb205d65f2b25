use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spotfall_model::{Device, FilterFailure, Labels, NodeSelector, NodeShape, PodSpec, Resources, Taint, labels};

/// Every form that one node may take, each with the DaemonSet pods that it would get.
#[derive(Debug)]
pub struct Profile<'a> {
    forms: Vec<Form<'a>>,
    /// The label keys on which the forms disagree. Attribute-based selection gives hundreds of forms, and few such keys.
    varying: BTreeSet<String>,
    /// The least of each resource that any form has for other pods.
    pub(crate) room: Resources,
    taints: Vec<Taint>,
    pub(crate) volume_limits: BTreeMap<String, u32>,
    /// One form for each set of devices that any has.
    device_forms: Vec<usize>,
    /// The DaemonSet pods of all forms.
    pub(crate) daemons: Vec<&'a Arc<PodSpec>>,
}

#[derive(Debug)]
struct Form<'a> {
    shape: Cow<'a, NodeShape>,
    room: Resources,
}

impl Form<'_> {
    fn label(&self, key: &str) -> String {
        self.shape.labels.get(key).map_or("the node", String::as_str).to_owned()
    }
}

impl<'a> Profile<'a> {
    /// `daemon_sets` are those whose pods the node does not have yet.
    pub fn new(shapes: impl IntoIterator<Item = Cow<'a, NodeShape>>, daemon_sets: &[&'a Arc<PodSpec>]) -> Self {
        let mut profile = Self {
            // A node that exists has just one, and there are thousands of those.
            forms: Vec::with_capacity(1),
            varying: BTreeSet::new(),
            room: Resources::default(),
            taints: Vec::new(),
            volume_limits: BTreeMap::new(),
            device_forms: Vec::new(),
            daemons: Vec::new(),
        };
        let mut runs = vec![false; daemon_sets.len()];
        for shape in shapes {
            let mut room = shape.allocatable.clone();
            for (daemon, runs) in daemon_sets.iter().zip(&mut runs).filter(|(it, _)| daemon_runs_on(it, &shape)) {
                room -= &daemon.requests;
                *runs = true;
            }
            if let Some(first) = profile.forms.first().map(|it| &it.shape.labels) {
                let differs = |key: &&String| !profile.varies_in(key) && first.get(*key) != shape.labels.get(*key);
                let more: Vec<_> = first.keys().chain(shape.labels.keys()).filter(differs).cloned().collect();
                profile.varying.extend(more);
            }
            profile.taints.extend(shape.taints.iter().cloned());
            if profile.device_sets().all(|known| known != shape.devices) {
                profile.device_forms.push(profile.forms.len());
            }
            profile.forms.push(Form { shape, room });
        }
        profile.daemons = daemon_sets.iter().zip(runs).filter(|(_, runs)| *runs).map(|(daemon, _)| *daemon).collect();
        profile.room = Resources::least(profile.rooms());
        profile.volume_limits = NodeShape::least_volume_limits(profile.forms.iter().map(|form| form.shape.as_ref()));
        profile.taints.sort();
        profile.taints.dedup();
        profile
    }

    /// What each form has left for other pods, in the order in which the shapes were given.
    pub fn rooms(&self) -> impl Iterator<Item = &Resources> {
        self.forms.iter().map(|form| &form.room)
    }

    /// What every form has left for other pods.
    pub fn room(&self) -> &Resources {
        &self.room
    }

    /// Each set of devices that the node may turn out to have.
    pub fn device_sets(&self) -> impl Iterator<Item = &[Arc<Device>]> {
        self.device_forms.iter().map(|form| self.forms[*form].shape.devices.as_slice())
    }

    /// The taints that any form has.
    pub fn taints(&self) -> &[Taint] {
        &self.taints
    }

    /// Whether the pod's tolerations, node selector and node affinity allow every form.
    pub fn admits(&self, name: &str, pod: &PodSpec) -> bool {
        self.repelling_taint(pod).is_none() && self.suits(name, pod)
    }

    pub(crate) fn repelling_taint(&self, pod: &PodSpec) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.repels(&pod.tolerations))
    }

    pub(crate) fn suits(&self, name: &str, pod: &PodSpec) -> bool {
        self.unsuited_form(name, pod).is_none()
    }

    fn unsuited_form(&self, name: &str, pod: &PodSpec) -> Option<&Form<'a>> {
        let keys =
            pod.node_selector.0.iter().map(|it| it.key.as_str()).chain(pod.node_affinity.iter().flat_map(keys_of));
        self.forms_under(keys).find(|form| !selects(pod, name, &form.shape.labels))
    }

    pub(crate) fn check_labels(&self, name: &str, pod: &PodSpec) -> Result<(), FilterFailure> {
        let Some(form) = self.unsuited_form(name, pod) else { return Ok(()) };
        let node = &form.shape.labels;
        let requirement = match pod.node_selector.0.iter().find(|requirement| !requirement.matches(node)) {
            Some(requirement) => requirement.to_string(),
            None => pod.node_affinity.iter().map(|affinity| unmet(affinity, name, node)).collect(),
        };
        Err(FilterFailure::Labels {
            requirement,
            instance_type: form.label(labels::INSTANCE_TYPE),
            zone: form.label(labels::ZONE),
        })
    }

    pub(crate) fn varies_in(&self, key: &str) -> bool {
        self.varying.contains(key)
    }

    /// Enough forms to stand for all, to one who reads only these keys.
    fn forms_under<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> impl Iterator<Item = &Form<'a>> {
        let do_differ = !self.varying.is_empty() && keys.into_iter().any(|key| self.varies_in(key));
        self.forms.iter().take(if do_differ { usize::MAX } else { 1 })
    }

    pub(crate) fn labels_under<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> impl Iterator<Item = &Labels> {
        self.forms_under(keys).map(|form| &form.shape.labels)
    }

    /// The instance type that has least of a resource.
    pub(crate) fn poorest_in(&self, resource: &str) -> String {
        let poorest = self.forms.iter().min_by_key(|form| form.room.get(resource));
        poorest.map(|form| form.label(labels::INSTANCE_TYPE)).unwrap_or_default()
    }
}

/// The label keys that a selector reads.
pub(crate) fn keys_of(selector: &NodeSelector) -> impl Iterator<Item = &str> {
    selector.terms.iter().flat_map(|term| &term.match_expressions).map(|it| it.key.as_str())
}

/// Whether the DaemonSet controller would put this pod on such a node.
fn daemon_runs_on(daemon: &PodSpec, shape: &NodeShape) -> bool {
    selects(daemon, "", &shape.labels) && !shape.taints.iter().any(|taint| taint.repels(&daemon.tolerations))
}

fn selects(pod: &PodSpec, name: &str, labels: &Labels) -> bool {
    pod.node_selector.matches(labels)
        && pod.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(name, labels))
}

/// The first thing that each of a selector's terms misses, in words.
pub(crate) fn unmet(selector: &NodeSelector, name: &str, labels: &Labels) -> String {
    let missed: Vec<_> =
        selector.terms.iter().filter_map(|term| term.first_unmet(name, labels)).map(ToString::to_string).collect();
    if missed.is_empty() { "an empty selector term, which nothing matches".to_owned() } else { missed.join(" or ") }
}
