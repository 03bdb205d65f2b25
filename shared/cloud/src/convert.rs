//! Helpers for turning the SDK's types, in which every field is optional, into descriptions.

use aws_sdk_ec2::primitives::DateTime;
use spotfall_model::Timestamp;

pub(crate) fn count(number: Option<i32>) -> u32 {
    optional_count(number).unwrap_or(0)
}

pub(crate) fn optional_count(number: Option<i32>) -> Option<u32> {
    number?.try_into().ok()
}

/// The wire form of an enum, known to this SDK or not.
pub(crate) fn word(value: Option<impl AsRef<str>>) -> Option<String> {
    value.map(|value| value.as_ref().to_owned())
}

pub(crate) fn text(value: Option<impl AsRef<str>>) -> String {
    word(value).unwrap_or_default()
}

pub(crate) fn words(values: Option<Vec<impl AsRef<str>>>) -> Vec<String> {
    each(values, |value| value.as_ref().to_owned())
}

pub(crate) fn each<T, U>(items: Option<Vec<T>>, convert: impl Fn(T) -> U) -> Vec<U> {
    items.into_iter().flatten().map(convert).collect()
}

pub(crate) fn time(time: Option<DateTime>) -> Option<Timestamp> {
    Timestamp::from_second(time?.secs()).ok()
}

// Auto Scaling and EC2 have separate types of the same shape, which only a macro can serve at once.

macro_rules! tags {
    ($tags:expr) => {
        each($tags, |tag| Tag { key: text(tag.key), value: text(tag.value) })
    };
}

macro_rules! template_reference {
    ($reference:expr) => {
        $reference.map(|it| TemplateReference {
            launch_template_id: it.launch_template_id,
            launch_template_name: it.launch_template_name,
            version: it.version,
        })
    };
}

macro_rules! disks {
    ($mappings:expr) => {
        each($mappings, |it| BlockDeviceMapping {
            device_name: text(it.device_name),
            ebs: it.ebs.map(|ebs| Ebs { volume_size: optional_count(ebs.volume_size) }),
        })
    };
}

macro_rules! range {
    ($range:expr) => {
        $range.map(|it| Range { min: it.min.map(Into::into), max: it.max.map(Into::into) })
    };
}

macro_rules! requirements {
    ($requirements:expr) => {
        $requirements.map(|it| InstanceRequirements {
            v_cpu_count: range!(it.v_cpu_count).unwrap_or_default(),
            memory_mi_b: range!(it.memory_mib).unwrap_or_default(),
            memory_gi_b_per_v_cpu: range!(it.memory_gib_per_v_cpu),
            network_interface_count: range!(it.network_interface_count),
            network_bandwidth_gbps: range!(it.network_bandwidth_gbps),
            total_local_storage_g_b: range!(it.total_local_storage_gb),
            baseline_ebs_bandwidth_mbps: range!(it.baseline_ebs_bandwidth_mbps),
            accelerator_count: range!(it.accelerator_count),
            accelerator_total_memory_mi_b: range!(it.accelerator_total_memory_mib),
            cpu_manufacturers: words(it.cpu_manufacturers),
            instance_generations: words(it.instance_generations),
            allowed_instance_types: words(it.allowed_instance_types),
            excluded_instance_types: words(it.excluded_instance_types),
            local_storage_types: words(it.local_storage_types),
            accelerator_types: words(it.accelerator_types),
            accelerator_manufacturers: words(it.accelerator_manufacturers),
            accelerator_names: words(it.accelerator_names),
            bare_metal: word(it.bare_metal),
            burstable_performance: word(it.burstable_performance),
            local_storage: word(it.local_storage),
            require_hibernate_support: it.require_hibernate_support,
        })
    };
}

pub(crate) use {disks, range, requirements, tags, template_reference};
