use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// AWS saying that it could not launch, whether in a reply, an event or a group's history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LaunchFailure {
    pub group: String,
    pub at: Timestamp,
    /// The error's code, if it has one, and its text.
    pub message: String,
    pub zone: Option<String>,
    pub subnet: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureClass {
    Capacity,
    SpotQuota,
    OnDemandQuota,
    Subnet,
    /// The group's configuration, or something that has not been seen before.
    Other,
}

impl LaunchFailure {
    /// Activities have no field for the code, and some messages leave it out, so both codes and
    /// fragments of text are matched.
    pub fn class(&self) -> FailureClass {
        const SIGNS: [(FailureClass, &[&str]); 4] = [
            (
                FailureClass::SpotQuota,
                &["spotinstancecountexceeded", "spotinstancecountlimitexceeded", "max spot instance count"],
            ),
            (FailureClass::OnDemandQuota, &["vcpulimitexceeded", "current vcpu limit of"]),
            (FailureClass::Subnet, &["insufficientfreeaddressesinsubnet", "not enough free addresses"]),
            (
                FailureClass::Capacity,
                &[
                    "insufficientinstancecapacity",
                    "unfulfillablecapacity",
                    "spotmaxpricetoolow",
                    "no spot capacity",
                    "unable to fulfill capacity",
                    "do not have sufficient",
                    "minimum required spot",
                    "less than spot market price",
                    "not supported in your requested availability zone",
                ],
            ),
        ];
        let message = self.message.to_lowercase();
        let found = SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| message.contains(sign)));
        found.map_or(FailureClass::Other, |(class, _)| *class)
    }
}

/// AWS saying that an instance will end, or may.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub instance: String,
    pub kind: NoticeKind,
    /// When the instance ends or, for a recommendation, when that goes stale.
    pub deadline: Timestamp,
}

/// In order of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoticeKind {
    /// Maintenance that was announced has been done, or called off.
    MaintenanceOver,
    Rebalance,
    Maintenance,
    Interruption,
}

/// The time from a spot warning to the instance's end.
pub const SPOT_NOTICE: crate::SignedDuration = crate::SignedDuration::from_secs(120);

#[cfg(test)]
mod tests {
    use super::FailureClass::*;
    use super::*;

    #[test]
    fn failures_are_classed_with_or_without_their_code() {
        for (message, class) in [
            (
                "Could not launch Spot Instances. InsufficientInstanceCapacity - There is no Spot capacity available",
                Capacity,
            ),
            ("We currently do not have sufficient m5.xlarge capacity in the Availability Zone you requested", Capacity),
            (
                "Your Spot request price of 0.01 is lower than the minimum required Spot request fulfillment price",
                Capacity,
            ),
            ("Max spot instance count exceeded. Launching EC2 instance failed.", SpotQuota),
            ("spotInstanceCountLimitExceeded", SpotQuota),
            ("You have requested more vCPU capacity than your current vCPU limit of 32 allows", OnDemandQuota),
            ("There are not enough free addresses in subnet 'subnet-1' to satisfy the request", Subnet),
            ("The image id '[ami-1]' does not exist", Other),
        ] {
            assert_eq!(LaunchFailure { message: message.into(), ..Default::default() }.class(), class, "{message}");
        }
    }
}
