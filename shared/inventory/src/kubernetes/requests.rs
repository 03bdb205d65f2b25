//! A pod's effective requests, as the scheduler adds them up.

use serde::Deserialize;
use spotfall_model::{CPU, HostPort, MEMORY, Resources};

use crate::quantity::{ResourceList, resources};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    name: String,
    resources: Requirements,
    ports: Vec<Port>,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Requirements {
    requests: ResourceList,
    limits: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    container_port: u16,
    host_port: u16,
    protocol: Option<String>,
    #[serde(rename = "hostIP")]
    host_ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    name: String,
    resources: Option<Requirements>,
    allocated_resources: ResourceList,
}

/// What the kubelet reports of a pod that may have been resized in place.
pub(super) struct Resize<'a> {
    pub statuses: [&'a [ContainerStatus]; 2],
    pub is_infeasible: bool,
}

pub(super) struct Containers<'a> {
    pub main: &'a [Container],
    pub init: &'a [Container],
}

impl Container {
    fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }

    /// The API server copies a limit into a missing request on a pod, but not on a template.
    fn declared(&self) -> Resources {
        let mut declared = resources(&self.resources.limits);
        self.resources.requests.iter().for_each(|(name, quantity)| declared.set(name, quantity.amount(name)));
        declared
    }

    fn current(&self, resize: &Resize) -> Resources {
        let status = resize.statuses.into_iter().flatten().find(|status| status.name == self.name);
        let Some((status, actual)) = status.and_then(|status| Some((status, status.resources.as_ref()?))) else {
            return self.declared();
        };
        let mut held = resources(&actual.requests);
        held.raise_to(&resources(&status.allocated_resources));
        if !resize.is_infeasible {
            held.raise_to(&self.declared());
        }
        held
    }
}

impl Containers<'_> {
    pub(super) fn requests(&self, pod_level: &Requirements, overhead: &ResourceList, resize: &Resize) -> Resources {
        let (mut running, mut starting) = (Resources::default(), Resources::default());
        for container in self.init {
            if container.is_sidecar() {
                running += &container.current(resize);
            } else {
                // An init container runs beside the sidecars that started before it.
                let mut peak = container.declared();
                peak += &running;
                starting.raise_to(&peak);
            }
        }
        self.main.iter().for_each(|container| running += &container.current(resize));
        running.raise_to(&starting);

        let from_limits: Vec<_> = pod_level.limits.iter().filter(|(name, _)| running.get(name) == 0).collect();
        for (name, quantity) in from_limits.into_iter().chain(&pod_level.requests) {
            if name == CPU || name == MEMORY || name.starts_with("hugepages-") {
                running.set(name, quantity.amount(name));
            }
        }
        running += &resources(overhead);
        running.pods = 1;
        running
    }

    /// On the host's network every container port is a host port.
    pub(super) fn host_ports(&self, host_network: bool) -> Vec<HostPort> {
        let lasting = self.main.iter().chain(self.init.iter().filter(|container| container.is_sidecar()));
        let on_host = |port: &Port| HostPort {
            port: if host_network { port.container_port } else { port.host_port },
            protocol: port.protocol.as_deref().unwrap_or("TCP").to_owned(),
            address: Some(port.host_ip.clone()).filter(|address| !address.is_empty() && address != "0.0.0.0"),
        };
        lasting.flat_map(|container| &container.ports).map(on_host).filter(|port| port.port != 0).collect()
    }
}
