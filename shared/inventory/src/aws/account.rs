use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use spotfall_model::{OWN_HOOK, Price, Settings, StoredState};

use super::TypeQuery;
use super::descriptions::*;

/// Everything that was described of an AWS account. Maps are keyed by name or id.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    pub auto_scaling_groups: BTreeMap<String, AutoScalingGroup>,
    pub fleets: BTreeMap<String, Fleet>,
    pub spot_fleets: BTreeMap<String, SpotFleet>,
    /// By fleet.
    pub fleet_members: BTreeMap<String, Vec<ActiveInstance>>,
    /// By fleet.
    pub fleet_history: BTreeMap<String, Vec<HistoryRecord>>,
    pub instances: BTreeMap<String, Instance>,
    pub activities: Vec<Activity>,
    pub hooks: Vec<LifecycleHook>,
    /// The groups whose hooks are all in `hooks`.
    pub hooks_described: BTreeSet<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instance_refreshes: Vec<InstanceRefresh>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity_reservations: BTreeMap<String, CapacityReservation>,
    /// They could not be read for now, so a reserved node would look like one that is worth leaving.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lacks_reservations: bool,
    pub spot_requests: Vec<SpotRequest>,
    /// Of instances for which AWS has scheduled something.
    pub instance_statuses: Vec<InstanceStatus>,
    pub templates: Vec<LaunchTemplateVersion>,
    pub launch_configurations: BTreeMap<String, LaunchConfiguration>,
    pub nodegroups: BTreeMap<String, Nodegroup>,
    pub images: BTreeMap<String, Image>,
    pub subnets: BTreeMap<String, Subnet>,
    pub instance_types: BTreeMap<String, InstanceType>,
    /// By instance type: the zones that offer it. A type that is not here is taken to be everywhere.
    pub type_zones: BTreeMap<String, BTreeSet<String>>,
    /// AWS's own answers to attribute-based selection.
    pub matched_types: Vec<(TypeQuery, Vec<String>)>,
    /// By instance type, then zone.
    pub spot_prices: BTreeMap<String, BTreeMap<String, SpotPrice>>,
    pub on_demand_prices: BTreeMap<String, Price>,
    /// By group: a call that failed. Such a group is left alone rather than guessed at.
    pub faults: BTreeMap<String, String>,
    /// By name or id: what could not be read of a description in a file. The groups that use it are left alone.
    pub odd_values: BTreeMap<String, String>,
    pub warnings: Vec<String>,
}

impl Account {
    /// The version that a reference means, among those that were described.
    pub fn template(&self, reference: &TemplateReference) -> Option<&LaunchTemplateVersion> {
        let mut versions = self.templates.iter().filter(|version| match &reference.launch_template_id {
            Some(id) => *id == version.launch_template_id,
            None => reference.launch_template_name.as_ref() == Some(&version.launch_template_name),
        });
        match reference.version.as_deref().unwrap_or("$Default") {
            "$Default" => versions.rfind(|version| version.default_version),
            "$Latest" => versions.max_by_key(|version| version.version_number),
            number => versions.find(|version| number.parse() == Ok(version.version_number)),
        }
    }

    /// A group's terminate hooks, whoever they are for.
    pub(super) fn terminate_hooks<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a LifecycleHook> {
        self.hooks
            .iter()
            .filter(move |it| it.auto_scaling_group_name == group && it.lifecycle_transition.ends_with("TERMINATING"))
    }

    /// With each hook that we have just put on, and a stale read lacks. Without it, a terminating member would
    /// seem to have no time for a drain.
    pub(crate) fn with_new_hooks(&self, stored: &StoredState, settings: &Settings) -> Cow<'_, Self> {
        let mut account = Cow::Borrowed(self);
        for (name, _) in stored.groups.iter().filter(|(_, it)| settings.terminate_hook && it.hook_changed.is_some()) {
            if self.terminate_hooks(name).all(|hook| hook.lifecycle_hook_name != OWN_HOOK) {
                account.to_mut().hooks.push(LifecycleHook {
                    auto_scaling_group_name: name.clone(),
                    lifecycle_hook_name: OWN_HOOK.to_owned(),
                    lifecycle_transition: "autoscaling:EC2_INSTANCE_TERMINATING".to_owned(),
                    heartbeat_timeout: settings.hook_timeout.as_secs() as u32,
                });
            }
        }
        account
    }

    pub fn add_type_offerings(&mut self, offerings: impl IntoIterator<Item = TypeOffering>) {
        for offering in offerings {
            self.type_zones.entry(offering.instance_type).or_default().insert(offering.location);
        }
    }

    /// Keeps the newest price of each pool.
    pub fn add_spot_prices(&mut self, prices: impl IntoIterator<Item = SpotPrice>) {
        for price in prices {
            let zones = self.spot_prices.entry(price.instance_type.clone()).or_default();
            if zones.get(&price.availability_zone).is_none_or(|known| known.timestamp < price.timestamp) {
                zones.insert(price.availability_zone.clone(), price);
            }
        }
    }
}
