//! Reads of instances, templates, images, instance types and prices.
//!
//! Ids go in filters, because an id that is named directly and does not exist fails the whole call.

use std::collections::BTreeSet;

use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types as sdk;
use futures::future::try_join_all;
use spotfall_engine::Fault;
use spotfall_inventory::aws::descriptions::*;
use spotfall_inventory::aws::{TypeQuery, on_demand_price};
use spotfall_model::{Price, Timestamp};

use crate::Aws;
use crate::convert::*;
use crate::fault::failed;

/// EC2 takes at most 200 filter values in a call.
const FILTER_VALUES: usize = 100;

fn filter(name: &str, values: &[impl AsRef<str>]) -> sdk::Filter {
    sdk::Filter::builder()
        .name(name)
        .set_values(Some(values.iter().map(|value| value.as_ref().to_owned()).collect()))
        .build()
}

/// Calls once for each batch of values. With no values there is no call, which would match everything.
async fn in_batches<T>(
    name: &str,
    values: &BTreeSet<String>,
    call: impl AsyncFn(sdk::Filter) -> Result<Vec<T>, Fault>,
) -> Result<Option<Vec<T>>, Fault> {
    let values: Vec<_> = values.iter().collect();
    let batches = try_join_all(values.chunks(FILTER_VALUES).map(|batch| call(filter(name, batch)))).await?;
    Ok(Some(batches.into_iter().flatten().collect()))
}

macro_rules! paged {
    ($request:expr, $action:literal) => {
        $request.into_paginator().items().send().try_collect().await.map_err(failed($action))
    };
}

impl Aws {
    pub(crate) async fn instances(&self, ids: &BTreeSet<String>) -> Result<Vec<Instance>, Fault> {
        let reservations = in_batches("instance-id", ids, async |ids| {
            paged!(self.ec2.describe_instances().filters(ids), "ec2:DescribeInstances")
        });
        let instances = reservations.await?.into_iter().flatten().flat_map(|it| it.instances.into_iter().flatten());
        Ok(each(Some(instances.collect()), |it| Instance {
            instance_id: text(it.instance_id),
            instance_type: text(it.instance_type),
            instance_lifecycle: word(it.instance_lifecycle),
            placement: Placement { availability_zone: it.placement.and_then(|it| it.availability_zone) },
            state: InstanceState { name: text(it.state.and_then(|it| it.name)) },
            tags: tags!(it.tags),
        }))
    }

    pub(crate) async fn warned_spot_requests(&self) -> Result<Vec<SpotRequest>, Fault> {
        let warned = filter("status-code", &["marked-for-termination", "marked-for-stop", "marked-for-hibernation"]);
        let requests =
            paged!(self.ec2.describe_spot_instance_requests().filters(warned), "ec2:DescribeSpotInstanceRequests")?;
        let status = |it: sdk::SpotInstanceStatus| SpotRequestStatus {
            code: text(it.code),
            update_time: time(it.update_time).unwrap_or_default(),
        };
        Ok(each(Some(requests), |it| SpotRequest {
            instance_id: it.instance_id,
            status: it.status.map(status).unwrap_or_default(),
        }))
    }

    pub(crate) async fn template(&self, reference: &TemplateReference) -> Result<LaunchTemplateVersion, Fault> {
        let request =
            self.ec2.describe_launch_template_versions().versions(reference.version.as_deref().unwrap_or("$Default"));
        // The call takes an id or a name, and not both.
        let request = match &reference.launch_template_id {
            Some(id) => request.launch_template_id(id),
            None => request.set_launch_template_name(reference.launch_template_name.clone()),
        };
        let found =
            request.send().await.map_err(failed("ec2:DescribeLaunchTemplateVersions"))?.launch_template_versions;
        let it = found
            .into_iter()
            .flatten()
            .next()
            .ok_or_else(|| Fault::Refused("its launch template has no such version".to_owned()))?;
        Ok(LaunchTemplateVersion {
            launch_template_id: text(it.launch_template_id),
            launch_template_name: text(it.launch_template_name),
            version_number: it.version_number.unwrap_or(0),
            default_version: it.default_version.unwrap_or(false),
            launch_template_data: it.launch_template_data.map(launch_data).unwrap_or_default(),
        })
    }

    pub(crate) async fn images(&self, ids: &BTreeSet<String>) -> Result<Vec<Image>, Fault> {
        let request = || self.ec2.describe_images().include_deprecated(true);
        Ok(each(
            in_batches("image-id", ids, async |ids| paged!(request().filters(ids), "ec2:DescribeImages")).await?,
            |it| Image {
                image_id: text(it.image_id),
                name: text(it.name),
                architecture: text(it.architecture),
                platform: word(it.platform),
                root_device_name: it.root_device_name,
                block_device_mappings: disks!(it.block_device_mappings),
            },
        ))
    }

    pub(crate) async fn subnets(&self, ids: &BTreeSet<String>) -> Result<Vec<Subnet>, Fault> {
        let subnets = in_batches("subnet-id", ids, async |ids| {
            paged!(self.ec2.describe_subnets().filters(ids), "ec2:DescribeSubnets")
        });
        Ok(each(subnets.await?, |it| Subnet {
            subnet_id: text(it.subnet_id),
            availability_zone: text(it.availability_zone),
            availability_zone_id: it.availability_zone_id,
        }))
    }

    pub(crate) async fn matching_types(&self, query: &TypeQuery) -> Result<Vec<String>, Fault> {
        let request = (self.ec2.get_instance_types_from_instance_requirements())
            .set_architecture_types(enums(&query.architectures))
            .virtualization_types(sdk::VirtualizationType::Hvm)
            .instance_requirements(requirements_request(&query.requirements));
        Ok(each(Some(paged!(request, "ec2:GetInstanceTypesFromInstanceRequirements")?), |it| text(it.instance_type)))
    }

    pub(crate) async fn instance_types(&self, names: &BTreeSet<String>) -> Result<Vec<InstanceType>, Fault> {
        let describe =
            async |names| paged!(self.ec2.describe_instance_types().filters(names), "ec2:DescribeInstanceTypes");
        Ok(each(in_batches("instance-type", names, describe).await?, instance_type))
    }

    pub(crate) async fn type_offerings(&self, names: &BTreeSet<String>) -> Result<Vec<TypeOffering>, Fault> {
        let request = || self.ec2.describe_instance_type_offerings().location_type(sdk::LocationType::AvailabilityZone);
        let offerings = in_batches("instance-type", names, async |names| {
            paged!(request().filters(names), "ec2:DescribeInstanceTypeOfferings")
        });
        Ok(each(offerings.await?, |it| TypeOffering {
            instance_type: text(it.instance_type),
            location: text(it.location),
        }))
    }

    /// A history that starts now holds just the prices in force.
    pub(crate) async fn spot_prices(&self, names: &BTreeSet<String>) -> Result<Vec<SpotPrice>, Fault> {
        let request = || {
            (self.ec2.describe_spot_price_history().start_time(DateTime::from_secs(Timestamp::now().as_second())))
                .product_descriptions("Linux/UNIX")
                .product_descriptions("Linux/UNIX (Amazon VPC)")
        };
        let prices = in_batches("instance-type", names, async |names| {
            paged!(request().filters(names), "ec2:DescribeSpotPriceHistory")
        });
        Ok(each(prices.await?, |it| SpotPrice {
            instance_type: text(it.instance_type),
            availability_zone: text(it.availability_zone),
            spot_price: text(it.spot_price),
            timestamp: time(it.timestamp).unwrap_or_default(),
        }))
    }

    /// The Pricing API has endpoints in few regions, and none in GovCloud. China's is in yuan.
    pub(crate) async fn on_demand_prices(&self, names: &BTreeSet<String>) -> Result<Vec<(String, Price)>, Fault> {
        use aws_sdk_pricing::types::{Filter, FilterType};
        if names.is_empty() || self.region.starts_with("us-gov-") || self.region.starts_with("cn-") {
            return Ok(Vec::new());
        }
        let config = self.config.to_builder().region(aws_config::Region::from_static("us-east-1")).build();
        let client = aws_sdk_pricing::Client::new(&config);
        let matching =
            |kind, field: &str, value: &str| Filter::builder().r#type(kind).field(field).value(value).build().ok();
        let terms = [
            ("regionCode", self.region.as_str()),
            ("operatingSystem", "Linux"),
            ("preInstalledSw", "NA"),
            ("capacitystatus", "Used"),
            ("marketoption", "OnDemand"),
            ("tenancy", "Shared"),
        ];
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let batches = names.chunks(PRICED_AT_ONCE).map(async |batch| {
            let terms = terms.iter().map(|(field, value)| matching(FilterType::TermMatch, field, value));
            let filters = terms.chain([matching(FilterType::AnyOf, "instanceType", &batch.join(","))]).collect();
            paged!(client.get_products().service_code("AmazonEC2").set_filters(filters), "pricing:GetProducts")
        });
        Ok(try_join_all(batches)
            .await?
            .iter()
            .flatten()
            .filter_map(|product: &String| on_demand_price(product))
            .collect())
    }
}

/// A Pricing filter's value has at most 1,024 characters.
const PRICED_AT_ONCE: usize = 50;

fn enums<T: for<'a> From<&'a str>>(words: &[String]) -> Option<Vec<T>> {
    (!words.is_empty()).then(|| words.iter().map(|word| word.as_str().into()).collect())
}

fn requirements_request(it: &InstanceRequirements) -> sdk::InstanceRequirementsRequest {
    macro_rules! request {
        ($type:ident, $range:expr) => {
            $range.map(|range: &Range| {
                sdk::$type::builder().set_min(range.min.map(|it| it as _)).set_max(range.max.map(|it| it as _)).build()
            })
        };
    }
    sdk::InstanceRequirementsRequest::builder()
        .set_v_cpu_count(request!(VCpuCountRangeRequest, Some(&it.v_cpu_count)))
        .set_memory_mib(request!(MemoryMiBRequest, Some(&it.memory_mi_b)))
        .set_memory_gib_per_v_cpu(request!(MemoryGiBPerVCpuRequest, it.memory_gi_b_per_v_cpu.as_ref()))
        .set_network_interface_count(request!(NetworkInterfaceCountRequest, it.network_interface_count.as_ref()))
        .set_network_bandwidth_gbps(request!(NetworkBandwidthGbpsRequest, it.network_bandwidth_gbps.as_ref()))
        .set_total_local_storage_gb(request!(TotalLocalStorageGbRequest, it.total_local_storage_g_b.as_ref()))
        .set_baseline_ebs_bandwidth_mbps(request!(
            BaselineEbsBandwidthMbpsRequest,
            it.baseline_ebs_bandwidth_mbps.as_ref()
        ))
        .set_accelerator_count(request!(AcceleratorCountRequest, it.accelerator_count.as_ref()))
        .set_accelerator_total_memory_mib(request!(
            AcceleratorTotalMemoryMiBRequest,
            it.accelerator_total_memory_mi_b.as_ref()
        ))
        .set_cpu_manufacturers(enums(&it.cpu_manufacturers))
        .set_instance_generations(enums(&it.instance_generations))
        .set_allowed_instance_types(enums(&it.allowed_instance_types))
        .set_excluded_instance_types(enums(&it.excluded_instance_types))
        .set_local_storage_types(enums(&it.local_storage_types))
        .set_accelerator_types(enums(&it.accelerator_types))
        .set_accelerator_manufacturers(enums(&it.accelerator_manufacturers))
        .set_accelerator_names(enums(&it.accelerator_names))
        .set_bare_metal(it.bare_metal.as_deref().map(Into::into))
        .set_burstable_performance(it.burstable_performance.as_deref().map(Into::into))
        .set_local_storage(it.local_storage.as_deref().map(Into::into))
        .set_require_hibernate_support(it.require_hibernate_support)
        .build()
}

fn launch_data(it: sdk::ResponseLaunchTemplateData) -> LaunchData {
    LaunchData {
        instance_type: word(it.instance_type),
        instance_requirements: requirements!(it.instance_requirements),
        image_id: it.image_id,
        instance_market_options: it
            .instance_market_options
            .map(|it| MarketOptions { market_type: word(it.market_type) }),
        block_device_mappings: disks!(it.block_device_mappings),
        network_interfaces: each(it.network_interfaces, |it| NetworkInterface {
            subnet_id: it.subnet_id,
            interface_type: it.interface_type,
        }),
        placement: it.placement.map(|it| Placement { availability_zone: it.availability_zone }),
        cpu_options: (it.cpu_options).map(|it| CpuOptions {
            core_count: optional_count(it.core_count),
            threads_per_core: optional_count(it.threads_per_core),
        }),
        max_pods: text(it.user_data).into(),
    }
}

fn instance_type(it: sdk::InstanceTypeInfo) -> InstanceType {
    let processor = |it: sdk::ProcessorInfo| ProcessorInfo {
        supported_architectures: words(it.supported_architectures),
        manufacturer: it.manufacturer,
    };
    let network = |it: sdk::NetworkInfo| NetworkInfo {
        maximum_network_interfaces: count(it.maximum_network_interfaces),
        ipv4_addresses_per_interface: count(it.ipv4_addresses_per_interface),
        default_network_card_index: count(it.default_network_card_index),
        network_cards: each(it.network_cards, |it| NetworkCard {
            network_card_index: count(it.network_card_index),
            maximum_network_interfaces: count(it.maximum_network_interfaces),
        }),
    };
    let ebs = |it: sdk::EbsInfo| EbsInfo {
        maximum_ebs_attachments: optional_count(it.maximum_ebs_attachments),
        attachment_limit_type: word(it.attachment_limit_type),
    };
    let neuron = |it: sdk::NeuronDeviceInfo| NeuronDevice {
        count: count(it.count),
        core_info: NeuronCores { count: count(it.core_info.and_then(|it| it.count)) },
    };
    InstanceType {
        instance_type: text(it.instance_type),
        current_generation: it.current_generation.unwrap_or(true),
        bare_metal: it.bare_metal.unwrap_or(false),
        burstable_performance_supported: it.burstable_performance_supported.unwrap_or(false),
        instance_storage_supported: it.instance_storage_supported.unwrap_or(false),
        hypervisor: word(it.hypervisor),
        processor_info: it.processor_info.map(processor).unwrap_or_default(),
        v_cpu_info: VCpuInfo { default_v_cpus: count(it.v_cpu_info.and_then(|it| it.default_v_cpus)) },
        memory_info: MemoryInfo {
            size_in_mi_b: it.memory_info.and_then(|it| it.size_in_mib?.try_into().ok()).unwrap_or(0),
        },
        network_info: it.network_info.map(network).unwrap_or_default(),
        ebs_info: it.ebs_info.map(ebs).unwrap_or_default(),
        gpu_info: it.gpu_info.map(|it| GpuInfo {
            gpus: each(it.gpus, |it| Gpu { manufacturer: text(it.manufacturer), count: count(it.count) }),
        }),
        neuron_info: it.neuron_info.map(|it| NeuronInfo { neuron_devices: each(it.neuron_devices, neuron) }),
    }
}
