//! The objects of `resource.k8s.io/v1`, joined into each node's devices and each claim's demands.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use spotfall_model::{Device, DeviceAttribute, DeviceClaim, DeviceClaimName, DeviceRequest, Node, NodeSelector, Pod};

use super::cel::Selector;
use super::meta::{Ignored, Object};
use super::schedules::plain;

/// The most that one claim can be allocated.
const MOST_DEVICES: usize = 32;

#[derive(Default)]
pub(super) struct Devices {
    /// A list has failed, so that taken devices could look free, or a node look as if it had none.
    pub is_partial: bool,
    /// Each by its name.
    pub slices: BTreeMap<String, Slice>,
    pub classes: BTreeMap<String, ClassSpec>,
    /// By namespace and name. A template has no status.
    pub claims: BTreeMap<(String, DeviceClaimName), Claim>,
}

pub(super) type Claim = Object<ClaimSpec, ClaimStatus>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Slice {
    driver: String,
    pool: Pool,
    node_name: Option<String>,
    devices: Vec<SliceDevice>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    name: String,
    generation: i64,
    resource_slice_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceDevice {
    name: String,
    attributes: BTreeMap<String, DeviceAttribute>,
    capacity: BTreeMap<String, Capacity>,
    taints: Vec<DeviceTaint>,
    consumes_counters: Vec<Ignored>,
    allow_multiple_allocations: bool,
    binding_conditions: Vec<String>,
}

#[derive(Deserialize)]
struct Capacity {
    value: Value,
}

#[derive(Deserialize)]
struct DeviceTaint {
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ClassSpec {
    selectors: Vec<RawSelector>,
}

#[derive(Deserialize)]
struct RawSelector {
    cel: Cel,
}

#[derive(Deserialize)]
struct Cel {
    expression: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TemplateSpec {
    pub spec: ClaimSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ClaimSpec {
    devices: Requests,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requests {
    requests: Vec<Request>,
    constraints: Vec<Ignored>,
}

#[derive(Deserialize)]
struct Request {
    exactly: Option<ExactRequest>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExactRequest {
    device_class_name: String,
    selectors: Vec<RawSelector>,
    allocation_mode: Option<String>,
    count: Option<usize>,
    admin_access: bool,
    tolerations: Vec<Ignored>,
    capacity: Option<Ignored>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClaimStatus {
    allocation: Option<Allocation>,
    reserved_for: Vec<Consumer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocation {
    devices: Results,
    node_selector: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Results {
    results: Vec<Allocated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocated {
    driver: String,
    pool: String,
    device: String,
    admin_access: bool,
}

#[derive(Deserialize)]
struct Consumer {
    uid: String,
}

/// A device that only a feature which is not modelled can allocate, with that feature.
type Unmodelled = (Device, &'static str);
type Compiled<'a> = BTreeMap<&'a str, Result<Arc<Selector>, String>>;

impl Devices {
    /// Gives the nodes their devices, and returns the claims that a pod could name.
    pub(super) fn finish(
        &self,
        nodes: &mut BTreeMap<String, Node>,
        pods: &[Pod],
    ) -> BTreeMap<(String, DeviceClaimName), DeviceClaim> {
        let (unmodelled, mut compiled) = (self.equip(nodes, &self.allocated(pods)), Compiled::new());
        let named = self.claims.iter().filter(|(_, claim)| !is_for_one_pod(claim) && !self.is_partial);
        named.map(|(name, claim)| (name.clone(), self.demands(claim, &unmodelled, &mut compiled))).collect()
    }

    /// By driver, pool and name. The scheduler allocates a moment before it binds, and a pod that still
    /// reads as pending must not find its own devices taken.
    fn allocated(&self, pods: &[Pod]) -> BTreeSet<[&str; 3]> {
        let waiting = pods.iter().filter(|pod| pod.node.is_none() && !pod.spec.device_claims.is_empty());
        let waiting: BTreeSet<_> = waiting.map(|pod| &pod.uid).collect();
        let is_being_bound =
            |it: &Claim| is_for_one_pod(it) && it.status.reserved_for.iter().any(|pod| waiting.contains(&pod.uid));
        let allocations = self.claims.values().filter(|it| !is_being_bound(it)).flat_map(|it| &it.status.allocation);
        let results = allocations.flat_map(|it| &it.devices.results).filter(|it| !it.admin_access);
        results.map(|it| [&it.driver, &it.pool, &it.device].map(String::as_str)).collect()
    }

    fn equip(&self, nodes: &mut BTreeMap<String, Node>, allocated: &BTreeSet<[&str; 3]>) -> Vec<Unmodelled> {
        let mut unmodelled = Vec::new();
        for (slice, raw) in self.current_slices().flat_map(|slice| slice.devices.iter().map(move |it| (slice, it))) {
            let mut device = Device::default();
            (device.driver, device.attributes) = (slice.driver.clone(), raw.attributes.clone());
            device.capacity = raw.capacity.iter().map(|(name, it)| (name.clone(), plain(&it.value))).collect();
            if let Some(feature) = raw.unmodelled(slice) {
                unmodelled.push((device, feature));
            } else if let Some(node) = slice.node_name.as_ref().and_then(|name| nodes.get_mut(name)) {
                let is_tainted = raw.taints.iter().any(|it| matches!(it.effect.as_str(), "NoSchedule" | "NoExecute"));
                if is_tainted || allocated.contains(&[&slice.driver, &slice.pool.name, &raw.name].map(String::as_str)) {
                    node.taken_devices.insert(node.shape.devices.len());
                }
                node.shape.devices.push(device.into());
            }
        }
        unmodelled
    }

    /// Each pool's newest generation, once all of it is there.
    fn current_slices(&self) -> impl Iterator<Item = &Slice> {
        let mut pools = BTreeMap::<_, BTreeMap<_, Vec<&Slice>>>::new();
        for slice in self.slices.values() {
            pools
                .entry((&slice.driver, &slice.pool.name))
                .or_default()
                .entry(slice.pool.generation)
                .or_default()
                .push(slice);
        }
        let newest = pools.into_values().filter_map(|generations| generations.into_values().next_back());
        newest.filter(|slices| slices.len() >= slices[0].pool.resource_slice_count).flatten()
    }

    fn demands<'a>(&'a self, claim: &'a Claim, unmodelled: &[Unmodelled], compiled: &mut Compiled<'a>) -> DeviceClaim {
        let (Requests { requests, constraints }, mut demands) = (&claim.spec.devices, DeviceClaim::default());
        if let Some(allocation) = &claim.status.allocation {
            demands.reach.clone_from(&allocation.node_selector);
            return demands;
        }
        let exact = || requests.iter().flat_map(|request| &request.exactly);
        match exact().map(|request| self.request(request, compiled)).collect() {
            Ok(requests) => demands.requests = requests,
            Err(fault) => demands.fault = Some(fault),
        }
        if demands.requests.iter().map(|it| it.count).fold(0, usize::saturating_add) > MOST_DEVICES {
            demands.fault = Some(format!("asks for more than the {MOST_DEVICES} devices that one claim can have"));
        }
        let is_selected = |device| demands.requests.iter().any(|request| request.selects(device) == Ok(true));
        demands.unmodelled = (exact().find_map(ExactRequest::unmodelled))
            .or((exact().count() < requests.len()).then_some("a device request with alternatives"))
            .or(constraints.first().map(|_| "a device claim with constraints"))
            .or_else(|| unmodelled.iter().find(|(device, _)| is_selected(device)).map(|(_, feature)| *feature));
        demands
    }

    fn request<'a>(&'a self, request: &'a ExactRequest, compiled: &mut Compiled<'a>) -> Result<DeviceRequest, String> {
        let name = &request.device_class_name;
        let class =
            self.classes.get(name).ok_or_else(|| format!("names the DeviceClass {name}, which does not exist"))?;
        let compile = |RawSelector { cel }: &'a RawSelector| {
            let known =
                compiled.entry(&cel.expression).or_insert_with(|| Selector::compile(&cel.expression).map(Arc::new));
            known.clone().map_err(|problem| format!("has a selector that cannot be read: {problem}"))
        };
        let selectors: Vec<_> =
            class.selectors.iter().chain(&request.selectors).map(compile).collect::<Result<_, _>>()?;
        let selects = move |device: &Device| {
            selectors.iter().map(|it| it.selects(device)).find(|verdict| *verdict != Ok(true)).unwrap_or(Ok(true))
        };
        Ok(DeviceRequest::new(name, request.count.unwrap_or(1), selects))
    }
}

/// It was made from a template, and its pod is planned by that.
fn is_for_one_pod(claim: &Claim) -> bool {
    claim.metadata.annotation(POD_CLAIM_NAME).is_some()
}

pub(crate) const POD_CLAIM_NAME: &str = "resource.kubernetes.io/pod-claim-name";

impl SliceDevice {
    fn unmodelled(&self, slice: &Slice) -> Option<&'static str> {
        first_of([
            (slice.node_name.is_none(), "devices that belong to no one node"),
            (!self.consumes_counters.is_empty(), "partitionable devices"),
            (self.allow_multiple_allocations, "devices that several claims share"),
            (!self.binding_conditions.is_empty(), "devices with binding conditions"),
        ])
    }
}

impl ExactRequest {
    fn unmodelled(&self) -> Option<&'static str> {
        first_of([
            (
                self.allocation_mode.as_ref().is_some_and(|it| it != "ExactCount"),
                "a request for all of a node's devices",
            ),
            (self.admin_access, "admin access to devices"),
            (!self.tolerations.is_empty(), "tolerations of device taints"),
            (self.capacity.is_some(), "a request for part of a device"),
        ])
    }
}

fn first_of(features: [(bool, &'static str); 4]) -> Option<&'static str> {
    features.into_iter().find_map(|(is_used, feature)| is_used.then_some(feature))
}
