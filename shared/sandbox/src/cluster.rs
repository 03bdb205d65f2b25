//! A cluster's controllers and kubelets, one step at a time.

mod admission;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spotfall_engine::Backup;
use spotfall_model::{
    ClusterState, DisruptionBudget, Effect, LabelSelector, Node, NodeAnnotations, Pod, PodSpec, REMOVAL_TAINT,
    Requirement, SignedDuration, Taint, Timestamp, UNNEEDED_TAINT, UNSCHEDULABLE_TAINT, after,
};

use spotfall_simulator::Profile;

use crate::budgets::Budget;
use crate::cloud::{CloudModel, Instance, State};
use crate::lookup::{claimed_devices, serial};
use crate::{Scenario, Workload, scheduler};

/// A node registers this long before it is Ready.
const REGISTRATION: SignedDuration = SignedDuration::from_secs(5);
/// A device plugin or driver advertises its devices this long after.
const PLUGIN_DELAY: SignedDuration = SignedDuration::from_secs(20);
/// Pods on an unready node are deleted after this long.
const TOLERATION: SignedDuration = SignedDuration::from_secs(300);
/// The pods of a Node that has been deleted are deleted after this long.
pub(crate) const ORPHAN_TIME: SignedDuration = SignedDuration::from_secs(50);
/// A gang's pods are tried again this often, whether or not anything has changed.
const GANG_RETRY_SECONDS: i64 = 10;
const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// Nodes and pods are kept in the order of their serial numbers.
pub(crate) struct ClusterModel {
    pub state: ClusterState,
    pub workloads: Vec<(Workload, Arc<PodSpec>)>,
    /// Nodes whose kubelets have stopped.
    pub broken: BTreeSet<String>,
    /// What a watch of unscheduled pods is sent, in order: a pod's refusal, or `None` for a binding.
    pub sightings: Vec<Option<(String, Timestamp)>>,
    pub backup: Backup,
    /// The scheduler's choices. They bind a step later, whatever has happened to the node since.
    bindings: Vec<(String, String)>,
    /// By instance: the Nodes that were deleted while it ran. A kubelet registers only as it starts.
    deleted: BTreeSet<String>,
    /// Those Nodes' names, each with the time at which its pods are deleted too.
    orphaned: Vec<(String, Timestamp)>,
    budgets: Vec<Budget>,
    /// By workload: its pods that run on working nodes.
    healthy: Vec<u32>,
    /// By a pod that is bound and has not started: when it does.
    starts: BTreeMap<String, Timestamp>,
    /// By a Job's pod: when it finishes, unless it is stopped first.
    finishes: BTreeMap<String, Timestamp>,
    /// Breaks the scheduler's ties.
    random: fastrand::Rng,
    has_changed: bool,
    serial: u32,
}

impl ClusterModel {
    pub(crate) fn new(scenario: &Scenario) -> Result<Self, String> {
        let mut state = scenario.templates()?;
        let templates = std::mem::take(&mut state.pods);
        let with_spec = |workload: &Workload| {
            Some((workload.clone(), Arc::clone(&templates.iter().find(|pod| pod.name == workload.name)?.spec)))
        };
        let workloads: Vec<_> = scenario.workloads.iter().filter_map(with_spec).collect();
        if workloads.len() != templates.len() {
            return Err("each workload needs a name of its own".to_owned());
        }
        let budget = |(index, (workload, spec)): (usize, &(Workload, Arc<PodSpec>))| {
            let selector = Some(LabelSelector(vec![Requirement::equals("app", &workload.name)]));
            let (namespace, name) = (spec.namespace.clone(), workload.name.clone());
            let object = DisruptionBudget { namespace, name, selector, disruptions_allowed: 0 };
            Some(Budget { object, max_unavailable: workload.max_unavailable?, workloads: vec![index] })
        };
        Ok(Self {
            state,
            budgets: workloads.iter().enumerate().filter_map(budget).collect(),
            healthy: vec![0; workloads.len()],
            workloads,
            broken: BTreeSet::new(),
            sightings: Vec::new(),
            backup: Backup::default(),
            bindings: Vec::new(),
            deleted: BTreeSet::new(),
            orphaned: Vec::new(),
            starts: BTreeMap::new(),
            finishes: BTreeMap::new(),
            random: fastrand::Rng::with_seed(scenario.seed),
            has_changed: true,
            serial: 0,
        })
    }

    /// Gives a workload a real pod's spec, and a pod for each of these nodes.
    pub(crate) fn adopt_workload(
        &mut self,
        index: usize,
        spec: Arc<PodSpec>,
        nodes: impl Iterator<Item = Option<String>>,
        now: Timestamp,
    ) {
        let name = self.workloads[index].0.name.clone();
        nodes.for_each(|node| self.create_pod(&name, Arc::clone(&spec), now).node = node);
        self.workloads[index].1 = spec;
    }

    /// Takes over what real pods depend on. A budget allows as many disruptions as it does now, beside pending pods.
    pub(crate) fn adopt_objects(&mut self, real: &ClusterState) {
        self.state.claims.extend(real.claims.clone());
        self.state.device_claims.extend(real.device_claims.clone());
        self.state.gangs.extend(real.gangs.clone());
        self.state
            .headroom
            .extend(real.headroom.iter().filter(|it| it.template.workload.contains("/CapacityBuffer/")).cloned());
        (self.state.namespaces, self.state.storage_classes) = (real.namespaces.clone(), real.storage_classes.clone());
        self.state.daemon_sets.clone_from(&real.daemon_sets);
        for object in real.budgets.iter().cloned() {
            let workloads =
                (0..self.workloads.len()).filter(|index| object.covers(&self.workloads[*index].1)).collect();
            let pending = self.pending().filter(|pod| object.covers(&pod.spec)).count() as u32;
            self.budgets.push(Budget { max_unavailable: object.disruptions_allowed + pending, object, workloads });
        }
    }

    /// Returns the running pods that died with an instance.
    pub(crate) fn step<'c>(&mut self, cloud: &'c CloudModel) -> Vec<(Pod, &'c Instance)> {
        let now = cloud.now;
        // A machine that is already off runs no pod that is bound to it now.
        let lost = self.drop_dead_nodes(cloud);
        // No pod starts in the step that binds it.
        self.starts.retain(|_, at| now < *at);
        self.bind(now);
        self.finish_jobs(now);
        let (registering, mut position) = (now + REGISTRATION, 0);
        for instance in cloud.running().filter(|it| it.ready_at.is_some_and(|ready| registering >= ready)) {
            if !self.deleted.contains(&instance.id) {
                self.run_kubelet(position, instance, cloud);
                position += 1;
            }
        }
        self.give_up_on_unready_nodes(now);
        let orphaned: BTreeSet<_> = self.orphaned.extract_if(.., |(_, at)| now >= *at).map(|(name, _)| name).collect();
        self.take_pods_of(&orphaned);
        self.stop_pods(now);
        (0..self.workloads.len()).for_each(|index| self.reconcile(index, now));
        self.allocate_devices();
        self.has_changed |= !self.state.gangs.is_empty() && now.as_second() % GANG_RETRY_SECONDS == 0;
        if std::mem::take(&mut self.has_changed) && self.pending().next().is_some() {
            self.schedule(now);
        }
        lost
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &Pod> {
        self.state.pods.iter().filter(|pod| pod.node.is_none())
    }

    pub(crate) fn read(&self) -> ClusterState {
        ClusterState { budgets: self.budgets().collect(), ..self.state.clone() }
    }

    pub(crate) fn budgets(&self) -> impl Iterator<Item = DisruptionBudget> {
        self.budgets.iter().map(|it| DisruptionBudget { disruptions_allowed: self.allowed_by(it), ..it.object.clone() })
    }

    /// `None` for a pod that has no budget.
    pub(crate) fn disruptions_allowed(&self, spec: &Arc<PodSpec>) -> Option<u32> {
        let index = self.workload_of(spec)?;
        self.budgets.iter().filter(|budget| budget.workloads.contains(&index)).map(|it| self.allowed_by(it)).min()
    }

    fn allowed_by(&self, budget: &Budget) -> u32 {
        budget.disruptions_allowed(|index| (self.workloads[index].0.replicas, self.healthy[index]))
    }

    fn workload_of(&self, spec: &Arc<PodSpec>) -> Option<usize> {
        self.workloads.iter().position(|(_, own)| Arc::ptr_eq(own, spec))
    }

    pub(crate) fn is_starting(&self, pod: &Pod) -> bool {
        self.starts.contains_key(&pod.uid)
    }

    /// Whether its budget counts it as available.
    pub(crate) fn is_healthy(&self, pod: &Pod) -> bool {
        let is_on_working_node = pod.node.as_ref().is_some_and(|node| !self.broken.contains(node));
        is_on_working_node && !pod.is_terminating() && !self.is_starting(pod)
    }

    /// By its name, or by its instance's id.
    pub(crate) fn node(&self, name: &str) -> Option<&Node> {
        Some(&self.state.nodes[self.node_position(name)?])
    }

    pub(crate) fn pod(&self, uid: &str) -> Option<&Pod> {
        Some(&self.state.pods[self.pod_position(uid)?])
    }

    fn node_position(&self, name: &str) -> Option<usize> {
        self.state.nodes.binary_search_by_key(&serial(name), |node| serial(&node.name)).ok()
    }

    fn pod_position(&self, uid: &str) -> Option<usize> {
        self.state.pods.binary_search_by_key(&serial(uid), |pod| serial(&pod.uid)).ok()
    }

    pub(crate) fn terminate(&mut self, uid: &str, now: Timestamp) {
        let Some(position) = self.pod_position(uid) else { return };
        let pod = &self.state.pods[position];
        if let Some(workload) = self.workload_of(&pod.spec).filter(|_| self.is_healthy(pod)) {
            self.healthy[workload] -= 1;
        }
        let pod = &mut self.state.pods[position];
        pod.deleted_by.get_or_insert(now + pod.spec.eviction.grace);
        self.has_changed = true;
    }

    pub(crate) fn set_marks(&mut self, name: &str, marks: NodeAnnotations) {
        let Some(node) = self.node_position(name).map(|position| &mut self.state.nodes[position]) else { return };
        set_taint(node, REMOVAL_TAINT, marks.removal.is_some());
        set_taint(node, UNSCHEDULABLE_TAINT, marks.cordon.is_on());
        node.shape.taints.retain(|taint| taint.key != UNNEEDED_TAINT);
        node.shape.taints.extend(marks.is_unneeded.then(|| Taint::prefer_no_schedule(UNNEEDED_TAINT)));
        (node.marks, self.has_changed) = (marks, true);
    }

    pub(crate) fn delete_node(&mut self, name: &str, now: Timestamp) {
        let Some(node) = self.node_position(name).map(|position| self.state.nodes.remove(position)) else { return };
        self.deleted.extend(node.instance);
        self.orphaned.push((node.name, now + ORPHAN_TIME));
        self.has_changed = true;
    }

    fn bind(&mut self, now: Timestamp) {
        for (uid, node) in std::mem::take(&mut self.bindings) {
            if let Some(position) = self.pod_position(&uid).filter(|_| self.node(&node).is_some()) {
                let pod = &mut self.state.pods[position];
                (pod.node, pod.unschedulable) = (Some(node), None);
                self.sightings.push(None);
                self.start_pod(position, now);
            }
            self.has_changed = true;
        }
    }

    fn start_pod(&mut self, position: usize, now: Timestamp) {
        let pod = &self.state.pods[position];
        let Some((workload, _)) = self.workload_of(&pod.spec).map(|index| &self.workloads[index]) else { return };
        let start = after(now, workload.start_time);
        self.starts.insert(pod.uid.clone(), start);
        if !workload.runs_for.is_zero() {
            self.finishes.insert(pod.uid.clone(), after(start, workload.runs_for));
        }
    }

    /// A pod that has finished takes no room, and Spotfall does not read it.
    fn finish_jobs(&mut self, now: Timestamp) {
        for (uid, _) in self.finishes.extract_if(.., |_, at| now >= *at).collect::<Vec<_>>() {
            let Some(position) = self.pod_position(&uid).filter(|it| self.is_healthy(&self.state.pods[*it])) else {
                continue;
            };
            let pod = self.state.pods.remove(position);
            if let Some((job, _)) = self.workload_of(&pod.spec).map(|index| &mut self.workloads[index]) {
                job.replicas = job.replicas.saturating_sub(1);
            }
            self.has_changed = true;
        }
    }

    fn drop_dead_nodes<'c>(&mut self, cloud: &'c CloudModel) -> Vec<(Pod, &'c Instance)> {
        let off = cloud.present().filter(|instance| matches!(instance.state, State::ShuttingDown(_)));
        let off: BTreeSet<_> = off.map(Instance::node_name).collect();
        self.state.nodes.retain(|node| !off.contains(&node.name));
        let pods = self.take_pods_of(&off).into_iter().filter(|pod| !pod.spec.controller.is_per_node());
        let with_instance = |pod: Pod| {
            let instance = cloud.instance_of_node(pod.node.as_ref().filter(|node| !self.broken.contains(*node))?)?;
            Some((pod, instance))
        };
        pods.filter_map(with_instance).collect()
    }

    fn take_pods_of(&mut self, nodes: &BTreeSet<String>) -> Vec<Pod> {
        if nodes.is_empty() {
            return Vec::new();
        }
        self.has_changed = true;
        self.state.pods.extract_if(.., |pod| pod.node.as_ref().is_some_and(|node| nodes.contains(node))).collect()
    }

    fn register(&mut self, position: usize, instance: &Instance, cloud: &CloudModel) {
        let ((name, mut shape), now) = (cloud.node_of(instance), cloud.now);
        shape.allocatable.extended.clear();
        shape.devices.clear();
        let bare = Profile::new([Cow::Borrowed(&shape)], &[]);
        let mut daemons = self.state.daemon_sets.clone();
        daemons.retain(|daemon| bare.admits(&name, daemon));
        shape.taints.push(Taint::no_schedule(NOT_READY));
        for daemon in daemons {
            self.create_pod("agent", daemon, now).node = Some(name.clone());
        }
        let instance = Some(instance.id.clone());
        let node = Node { name, instance, identified: true, created: now, since: now, shape, ..Node::default() };
        self.state.nodes.insert(position, node);
    }

    /// The instance's node is, or is to be, at this position.
    fn run_kubelet(&mut self, position: usize, instance: &Instance, cloud: &CloudModel) {
        let (now, ready_at) = (cloud.now, instance.ready_at.unwrap_or(Timestamp::MAX));
        if self.state.nodes.get(position).is_none_or(|node| node.instance.as_ref() != Some(&instance.id)) {
            self.register(position, instance, cloud);
        }
        let node = &mut self.state.nodes[position];
        let is_ready = now >= ready_at && !self.broken.contains(&node.name);
        if node.is_ready != is_ready {
            (node.is_ready, node.since, self.has_changed) = (is_ready, now, true);
            set_taint(node, NOT_READY, !is_ready);
        }
        if instance.machine.gpus > node.shape.gpus() && now >= ready_at + PLUGIN_DELAY {
            let (_, shape) = cloud.node_of(instance);
            (node.shape.allocatable, node.shape.devices, self.has_changed) = (shape.allocatable, shape.devices, true);
        }
    }

    /// A node's devices are all alike, so it does not matter which pod has which.
    fn allocate_devices(&mut self) {
        let (state, mut claimed) = (&self.state, BTreeMap::<_, usize>::new());
        for pod in state.pods.iter().filter(|pod| !pod.spec.device_claims.is_empty()) {
            *claimed.entry(pod.node.clone()).or_default() += claimed_devices(&pod.spec, state);
        }
        for node in self.state.nodes.iter_mut().filter(|node| !node.shape.devices.is_empty()) {
            node.taken_devices = (0..claimed.get(&Some(node.name.clone())).copied().unwrap_or(0)).collect();
        }
    }

    fn give_up_on_unready_nodes(&mut self, now: Timestamp) {
        let dead = self.state.nodes.iter().filter(|node| !node.is_ready && now >= node.since + TOLERATION);
        let dead: BTreeSet<_> = dead.map(|node| &node.name).collect();
        if !dead.is_empty() {
            let taint = Taint { effect: Effect::NoExecute, ..Taint::no_schedule(NOT_READY) };
            (self.state.pods.iter_mut())
                .filter(|pod| {
                    pod.node.as_ref().is_some_and(|it| dead.contains(it)) && taint.repels(&pod.spec.tolerations)
                })
                .for_each(|pod| pod.deleted_by = pod.deleted_by.or(Some(now + pod.spec.eviction.grace)));
        }
    }

    /// Only a working kubelet confirms that a pod has stopped.
    fn stop_pods(&mut self, now: Timestamp) {
        let before = self.state.pods.len();
        self.state.pods.retain(|pod| {
            let (Some(deadline), grace) = (pod.deleted_by, pod.spec.eviction.grace) else { return true };
            let workload = self.workloads.iter().find(|(_, spec)| Arc::ptr_eq(spec, &pod.spec));
            let stop_time = workload.map_or(SignedDuration::ZERO, |(workload, _)| workload.stop_time.min(grace));
            pod.node.as_ref().is_some_and(|node| self.broken.contains(node) || now < deadline - grace + stop_time)
        });
        self.has_changed |= self.state.pods.len() != before;
    }

    /// A StatefulSet replaces a pod only once it has gone. A surplus goes newest first.
    fn reconcile(&mut self, index: usize, now: Timestamp) {
        let (workload, spec) = &self.workloads[index];
        let own = || self.state.pods.iter().filter(|pod| Arc::ptr_eq(&pod.spec, spec));
        let counted = own().filter(|pod| workload.stateful || !pod.is_terminating()).count();
        let surplus: Vec<_> = own()
            .filter(|pod| !pod.is_terminating())
            .skip(workload.replicas as usize)
            .map(|pod| pod.uid.clone())
            .collect();
        self.healthy[index] = own().filter(|pod| self.is_healthy(pod)).count() as u32;
        for _ in counted..workload.replicas as usize {
            let (workload, spec) = self.workloads[index].clone();
            self.create_pod(&workload.name, spec, now);
        }
        surplus.iter().for_each(|uid| self.terminate(uid, now));
    }

    fn create_pod(&mut self, owner: &str, spec: Arc<PodSpec>, now: Timestamp) -> &mut Pod {
        let name = format!("{owner}-{}", self.serial);
        (self.serial, self.has_changed) = (self.serial + 1, true);
        self.state.pods.push_mut(Pod { uid: name.clone(), name, created: now, spec, ..Pod::default() })
    }

    fn schedule(&mut self, now: Timestamp) {
        for (pod, chosen) in scheduler::schedule(&self.state, &mut self.random) {
            let pod = &mut self.state.pods[pod];
            if let Some(node) = chosen {
                self.bindings.push((pod.uid.clone(), self.state.nodes[node].name.clone()));
            } else if pod.unschedulable.replace("no node is available".into()).is_none() {
                self.sightings.push(Some((pod.uid.clone(), now)));
            }
        }
    }
}

fn set_taint(node: &mut Node, key: &str, is_on: bool) {
    node.shape.taints.retain(|taint| taint.key != key);
    node.shape.taints.extend(is_on.then(|| Taint::no_schedule(key)));
}
