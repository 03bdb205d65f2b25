//! The node that an instance will become, by the rules of EKS's own images.

use spotfall_model::{EBS_DRIVER, Effect, GIB, Labels, MIB, Market, NodeShape, Pool, Resources, Taint, VpcCni, labels};

use super::descriptions::{BlockDeviceMapping, Image, InstanceType, LaunchData, Nodegroup};
use super::tags::Declared;

const DEFAULT_DISK_GIB: u32 = 20;
const KUBELET_MAX_PODS: u32 = 110;

/// All that decides a node's shape apart from its pool.
pub(super) struct Recipe<'a> {
    pub launch: &'a LaunchData,
    pub image: Option<&'a Image>,
    pub nodegroup_name: Option<&'a str>,
    pub nodegroup: Option<&'a Nodegroup>,
    pub kops_group: Option<&'a str>,
    pub vpc_cni: Option<VpcCni>,
    pub declared: &'a Declared,
}

impl Recipe<'_> {
    pub(super) fn shape(&self, machine: &InstanceType, pool: &Pool, zone_id: Option<&str>) -> NodeShape {
        let from_nodegroup = self.nodegroup.iter().flat_map(|nodegroup| &nodegroup.taints).filter_map(|taint| {
            Some(Taint {
                key: taint.key.clone(),
                value: taint.value.clone().unwrap_or_default(),
                effect: Effect::named(&taint.effect)?,
            })
        });
        NodeShape {
            labels: self.labels(machine, pool, zone_id),
            taints: self.declared.taints.iter().cloned().chain(from_nodegroup).collect(),
            allocatable: self.allocatable(machine),
            volume_limits: [(EBS_DRIVER.to_owned(), self.volume_limit(machine))].into(),
        }
    }

    fn labels(&self, machine: &InstanceType, pool: &Pool, zone_id: Option<&str>) -> Labels {
        let arch = if is_arm(machine) { "arm64" } else { "amd64" };
        let is_windows = self
            .image
            .is_some_and(|image| image.platform.as_deref().is_some_and(|it| it.eq_ignore_ascii_case("windows")));
        let os = if is_windows || self.ami_type().starts_with("WINDOWS") { "windows" } else { "linux" };
        let capacity_type = if pool.market == Market::Spot { "SPOT" } else { "ON_DEMAND" };
        let well_known: [(&[&str], Option<&str>); 10] = [
            (&[labels::HOSTNAME], Some("(new node)")),
            (&[labels::ARCH, "beta.kubernetes.io/arch"], Some(arch)),
            (&[labels::OS, "beta.kubernetes.io/os"], Some(os)),
            (&[labels::INSTANCE_TYPE, "beta.kubernetes.io/instance-type"], Some(&pool.instance_type)),
            (&[labels::REGION, labels::BETA_REGION], Some(region(&pool.zone))),
            (&[labels::ZONE, labels::BETA_ZONE, labels::EBS_ZONE], Some(&pool.zone)),
            (&[labels::ZONE_ID], zone_id),
            (&["eks.amazonaws.com/nodegroup"], self.nodegroup_name),
            (&[labels::CAPACITY_TYPE], self.nodegroup_name.and(Some(capacity_type))),
            (&["kops.k8s.io/instancegroup"], self.kops_group),
        ];
        let mut all = Labels::new();
        for (keys, value) in well_known {
            all.extend(keys.iter().filter_map(|key| Some(((*key).to_owned(), value?.to_owned()))));
        }
        all.extend(self.declared.labels.clone());
        all.extend(self.nodegroup.iter().flat_map(|nodegroup| nodegroup.labels.clone()));
        all
    }

    fn allocatable(&self, machine: &InstanceType) -> Resources {
        let chosen_cpus =
            self.launch.cpu_options.as_ref().and_then(|it| Some(it.core_count?.saturating_mul(it.threads_per_core?)));
        let vcpus = i64::from(chosen_cpus.unwrap_or(machine.v_cpu_info.default_v_cpus));
        let pods = self.max_pods(machine);
        // Images differ in which of the two limits they reserve memory for.
        let reserved_mib = 255 + 11 * i64::from(pods.max(eni_pods(machine, VpcCni::default())));
        // The file system takes a little of the disk, the kubelet 1Gi, and eviction a tenth.
        let disk = i64::from(self.disk_gib()) * GIB / 100 * 98;
        let mut allocatable = Resources {
            milli_cpu: vcpus * 1000 - reserved_milli_cpu(vcpus),
            memory: (visible_mib(machine) - reserved_mib - 100).max(0) * MIB,
            ephemeral_storage: (disk - disk / 10 - GIB).max(0),
            pods: pods.into(),
            ..accelerators(machine)
        };
        let is_efa = |kind: &str| kind.starts_with("efa");
        let efa =
            self.launch.network_interfaces.iter().filter(|it| it.interface_type.as_deref().is_some_and(is_efa)).count();
        allocatable.set("vpc.amazonaws.com/efa", efa as i64);
        self.declared.resources.iter().for_each(|(name, amount)| allocatable.set(name, *amount));
        allocatable
    }

    fn max_pods(&self, machine: &InstanceType) -> u32 {
        if let Some(limit) = self.declared.max_pods.or(self.launch.max_pods.0) {
            return limit;
        }
        if self.kops_group.is_some() && self.vpc_cni.is_none() {
            return KUBELET_MAX_PODS;
        }
        // EKS works the limit out from the CNI's mode, but only for its own images in managed groups.
        let is_set_by_eks = self.nodegroup_name.is_some() && self.ami_type() != "CUSTOM";
        let mut cni = self.vpc_cni.filter(|_| is_set_by_eks).unwrap_or_default();
        cni.prefix_delegation = self.declared.prefix_delegation.unwrap_or(cni.prefix_delegation);
        let cap = if machine.v_cpu_info.default_v_cpus > 30 { 250 } else { KUBELET_MAX_PODS };
        eni_pods(machine, cni).min(if is_set_by_eks || cni.prefix_delegation { cap } else { u32::MAX })
    }

    fn disk_gib(&self) -> u32 {
        let is_bottlerocket = self.ami_type().starts_with("BOTTLEROCKET")
            || self.image.is_some_and(|image| image.name.contains("bottlerocket"));
        let root = self.image.and_then(|image| image.root_device_name.as_deref());
        let is_kubelet_disk = |device: &str| match root {
            _ if is_bottlerocket => device == "/dev/xvdb",
            Some(root) => device == root,
            None => matches!(device, "/dev/xvda" | "/dev/sda1"),
        };
        let size = self
            .disks()
            .filter(|disk| is_kubelet_disk(&disk.device_name))
            .find_map(|disk| disk.ebs.as_ref()?.volume_size);
        size.or_else(|| self.nodegroup?.disk_size).unwrap_or(DEFAULT_DISK_GIB)
    }

    /// The template's disks, then the image's.
    fn disks(&self) -> impl Iterator<Item = &BlockDeviceMapping> {
        self.launch.block_device_mappings.iter().chain(self.image.iter().flat_map(|image| &image.block_device_mappings))
    }

    fn volume_limit(&self, machine: &InstanceType) -> u32 {
        let disks: std::collections::BTreeSet<_> =
            self.disks().filter(|disk| disk.ebs.is_some()).map(|disk| &disk.device_name).collect();
        let is_shared = machine.ebs_info.attachment_limit_type.as_deref() != Some("dedicated") && is_nitro(machine);
        // The VPC CNI has a spare interface attached by the time that the driver counts.
        let interfaces = if is_shared { self.launch.network_interfaces.len().max(2) - 1 } else { 0 };
        let limit = machine.ebs_info.maximum_ebs_attachments.unwrap_or(if is_nitro(machine) { 27 } else { 39 });
        limit.saturating_sub((disks.len().max(1) + interfaces) as u32).max(1)
    }

    fn ami_type(&self) -> &str {
        self.nodegroup.and_then(|nodegroup| nodegroup.ami_type.as_deref()).unwrap_or_default()
    }
}

pub(super) fn accelerators(machine: &InstanceType) -> Resources {
    let mut resources = Resources::default();
    let mut add = |name: &str, count: u32| resources.set(name, resources.get(name) + i64::from(count));
    for gpu in machine.gpu_info.iter().flat_map(|info| &info.gpus) {
        match gpu.manufacturer.to_lowercase().as_str() {
            "nvidia" => add("nvidia.com/gpu", gpu.count),
            "amd" => add("amd.com/gpu", gpu.count),
            "habana" => add("habana.ai/gaudi", gpu.count),
            _ => {}
        }
    }
    for device in machine.neuron_info.iter().flat_map(|info| &info.neuron_devices) {
        add("aws.amazon.com/neuron", device.count);
        add("aws.amazon.com/neuroncore", device.count.saturating_mul(device.core_info.count));
    }
    resources
}

fn is_arm(machine: &InstanceType) -> bool {
    machine.processor_info.supported_architectures.iter().any(|architecture| architecture.starts_with("arm64"))
}

fn is_nitro(machine: &InstanceType) -> bool {
    machine.hypervisor.as_deref() != Some("xen")
}

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn reserved_milli_cpu(vcpus: i64) -> i64 {
    60 * vcpus.min(1) + 10 * (vcpus - 1).clamp(0, 1) + 5 * (vcpus - 2).clamp(0, 2) + 5 * (vcpus - 4).max(0) / 2
}

/// The hypervisor and the kernel keep up to 7.5% of the advertised memory, and Graviton 64 MiB more.
fn visible_mib(machine: &InstanceType) -> i64 {
    let advertised = i64::from(machine.memory_info.size_in_mi_b) - if is_arm(machine) { 64 } else { 0 };
    advertised * 925 / 1000
}

fn eni_pods(machine: &InstanceType, cni: VpcCni) -> u32 {
    let network = &machine.network_info;
    let default_card =
        network.network_cards.iter().find(|card| card.network_card_index == network.default_network_card_index);
    let interfaces = default_card.map_or(network.maximum_network_interfaces, |card| card.maximum_network_interfaces);
    if interfaces == 0 {
        return KUBELET_MAX_PODS;
    }
    let slots = (interfaces - u32::from(cni.custom_networking))
        .saturating_mul(network.ipv4_addresses_per_interface.saturating_sub(1));
    slots.saturating_mul(if cni.prefix_delegation && is_nitro(machine) { 16 } else { 1 }).saturating_add(2)
}

/// `us-east-1` of `us-east-1a`, and `us-west-2` of the Local Zone `us-west-2-lax-1a`.
fn region(zone: &str) -> &str {
    let after_number =
        zone.trim_start_matches(|it: char| !it.is_ascii_digit()).trim_start_matches(|it: char| it.is_ascii_digit());
    &zone[..zone.len() - after_number.len()]
}
