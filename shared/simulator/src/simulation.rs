use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use spotfall_model::{ClusterState, FilterFailure, Node, Pod, PodSpec, Resources};

use crate::census::{Census, Eligibility};
use crate::devices::SharedClaims;
use crate::host::{Host, HostId, Resident};
use crate::pod_sets::{PodSet, PodSets};
use crate::presence::{Presence, Tally, TallyId};
use crate::topology::{Key, Topology};
use crate::{Placer, Profile};

/// Hosts and the pods on them. Clone it to try something out: a clone shares each part until it changes it.
#[derive(Clone)]
pub struct Simulation<'a> {
    pub(crate) state: &'a ClusterState,
    pub(crate) sets: Rc<PodSets<'a>>,
    /// It only ever grows, so clones can share it.
    topology: Rc<RefCell<Topology<'a>>>,
    pub(crate) hosts: Vec<Rc<Host<'a>>>,
    /// By set of pods.
    presences: Vec<Rc<Presence<'a>>>,
    pub(crate) censuses: Vec<Census<'a>>,
    pub(crate) shared_claims: SharedClaims<'a>,
}

impl<'a> Simulation<'a> {
    /// A simulation with no hosts, for the pods and pod templates of `state`.
    pub fn new(state: &'a ClusterState) -> Self {
        let (mut seen, mut topology) = (BTreeSet::new(), Topology::default());
        let specs = state.pods.iter().map(|pod| &pod.spec).chain(state.templates());
        let distinct: Vec<_> = specs.filter(|spec| seen.insert(Arc::as_ptr(spec))).map(Arc::as_ref).collect();
        distinct.iter().for_each(|spec| topology.register(spec));
        let sets = PodSets::new(&distinct, state);
        Self {
            state,
            presences: sets.all.iter().map(|_| Rc::default()).collect(),
            sets: Rc::new(sets),
            topology: Rc::new(topology.into()),
            hosts: Vec::new(),
            censuses: Vec::new(),
            shared_claims: SharedClaims::new(),
        }
    }

    /// Adds a node that exists, with its pods.
    pub fn add_node(&mut self, node: &'a Node, profile: Profile<'a>, pods: &[&'a Pod]) -> HostId {
        let id = self.push(node.name.as_str().into(), false, Rc::new(profile));
        let host = Rc::make_mut(&mut self.hosts[id.0]);
        host.attachments.extend(&node.attachments);
        host.taken_devices.extend(Some(&node.taken_devices).filter(|taken| !taken.is_empty()).cloned());
        if node.has_unreadable_pod {
            host.free.pods = 0;
        }
        for pod in pods {
            self.settle(id, &pod.spec, pod.is_terminating());
        }
        id
    }

    /// Adds a node that does not exist yet.
    pub fn add_planned(&mut self, profile: Rc<Profile<'a>>) -> HostId {
        self.push(format!("(new node {})", self.hosts.len()).into(), true, profile)
    }

    /// Takes a host and its pods out of the cluster.
    pub fn remove(&mut self, id: HostId) {
        let host = Rc::make_mut(&mut self.hosts[id.0]);
        if !std::mem::replace(&mut host.is_removed, true) {
            self.censuses.iter_mut().for_each(|census| census.note_removal(id.0, host));
            for (specs, is_terminating) in std::mem::take(&mut host.residents).into_iter().zip([false, true]) {
                specs.into_iter().for_each(|spec| self.count(id, Resident { spec, is_terminating }, -1));
            }
        }
    }

    /// Takes a pod off its host, as an eviction does. The host stays a topology domain, and gets no
    /// room back, since it is about to go. Returns whether the pod was there.
    pub fn evict(&mut self, host: HostId, pod: &Pod) -> bool {
        let (is_terminating, list) = (pod.is_terminating(), usize::from(pod.is_terminating()));
        let position = self.hosts[host.0].residents[list].iter().position(|spec| Arc::ptr_eq(spec, &pod.spec));
        let Some(position) = position else { return false };
        let spec = Rc::make_mut(&mut self.hosts[host.0]).residents[list].swap_remove(position);
        self.count(host, Resident { spec, is_terminating }, -1);
        true
    }

    /// Takes back an [eviction](Self::evict).
    pub fn restore(&mut self, host: HostId, pod: &'a Pod) {
        self.admit(host, Resident { spec: &pod.spec, is_terminating: pod.is_terminating() });
    }

    pub fn profile(&self, host: HostId) -> &Profile<'a> {
        &self.hosts[host.0].profile
    }

    pub fn free(&self, host: HostId) -> &Resources {
        &self.hosts[host.0].free
    }

    /// Whether some pod's affinity requires it to be near such a pod.
    pub fn is_followed(&self, pod: &Arc<PodSpec>) -> bool {
        !self.sets.attracting.is_empty() && self.sets.of(pod).iter().any(|set| self.sets.attracting.contains(set))
    }

    /// Prepares to place pods of one spec, or says why no node at all would do.
    pub fn placer<'s>(&'s mut self, pod: &'a Arc<PodSpec>) -> Result<Placer<'s, 'a>, FilterFailure> {
        Placer::new(self, pod)
    }

    fn push(&mut self, name: Rc<str>, is_planned: bool, profile: Rc<Profile<'a>>) -> HostId {
        let id = HostId(self.hosts.len());
        self.hosts.push(Rc::new(Host {
            domains: self.topology.borrow_mut().locate(&profile, is_planned.then_some(&name)).into(),
            name,
            is_removed: false,
            free: profile.room.clone(),
            ports: profile.daemons.iter().flat_map(|daemon| &daemon.host_ports).collect(),
            attachments: Default::default(),
            taken_devices: Vec::new(),
            residents: Default::default(),
            profile: Rc::clone(&profile),
        }));
        profile.daemons.iter().for_each(|spec| self.admit(id, Resident { spec, is_terminating: false }));
        id
    }

    /// Takes back the host that was added last, before any pod was placed on it.
    pub(crate) fn pop(&mut self, last: HostId) {
        self.remove(last);
        self.hosts.truncate(last.0);
        self.censuses.iter_mut().for_each(|census| census.truncate(last.0));
    }

    pub(crate) fn settle(&mut self, id: HostId, spec: &'a Arc<PodSpec>, is_terminating: bool) {
        let (state, host) = (self.state, Rc::make_mut(&mut self.hosts[id.0]));
        host.free -= &spec.requests;
        host.ports.extend(&spec.host_ports);
        host.attachments.extend(spec.claims.iter().filter_map(|it| state.claim(spec, it)?.attachment.as_ref()));
        self.admit(id, Resident { spec, is_terminating });
    }

    fn admit(&mut self, id: HostId, resident: Resident<'a>) {
        Rc::make_mut(&mut self.hosts[id.0]).residents[usize::from(resident.is_terminating)].push(resident.spec);
        self.count(id, resident, 1);
    }

    fn count(&mut self, id: HostId, Resident { spec, is_terminating }: Resident, pods: i32) {
        for &set in self.sets.of(spec) {
            if !is_terminating || self.sets.all[set].counts_terminating_pods() {
                Rc::make_mut(&mut self.presences[set]).count(id, &self.hosts[id.0], pods);
            }
        }
    }

    pub(crate) fn has_any_of(&self, set: PodSet<'a>) -> bool {
        self.sets.number(set).is_some_and(|number| self.presences[number].total > 0)
    }

    /// From here on the set's pods are counted in this way too.
    pub(crate) fn tally(&mut self, set: PodSet<'a>, eligibility: Eligibility<'a>) -> Option<TallyId> {
        let set = self.sets.number(set)?;
        let presence = &mut self.presences[set];
        let known = presence.position_of(&eligibility);
        Some(TallyId {
            set,
            position: known.unwrap_or_else(|| Rc::make_mut(presence).add_tally(eligibility, &self.hosts)),
        })
    }

    pub(crate) fn counts(&self, id: TallyId) -> &Tally<'a> {
        &self.presences[id.set].tallies[id.position]
    }

    pub(crate) fn census(&mut self, eligibility: &Eligibility<'a>) -> usize {
        self.censuses.iter().position(|known| known.eligibility == *eligibility).unwrap_or_else(|| {
            self.censuses.push(Census::new(eligibility.clone()));
            self.censuses.len() - 1
        })
    }

    pub(crate) fn key(&self, name: &'a str) -> Key<'a> {
        self.topology.borrow().key(name)
    }
}
