//! A request in AWS's Query protocol.

use serde::Serialize;
use serde_json::{Value, json};
use spotfall_inventory::aws::Account;
use spotfall_inventory::aws::descriptions::Tag;

pub(super) struct Query(Vec<(String, String)>);

impl Query {
    pub(super) fn parse(body: &[u8]) -> Self {
        Self(form_urlencoded::parse(body).into_owned().collect())
    }

    pub(super) fn text(&self, name: &str) -> &str {
        self.0.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub(super) fn number(&self, name: &str) -> u32 {
        self.text(name).parse().unwrap_or_else(|_| panic!("{name} is required"))
    }

    /// The values of `name.1`, `name.2` and so on.
    pub(super) fn list(&self, name: &str) -> Vec<&str> {
        (1..).map(|index| self.text(&format!("{name}.{index}"))).take_while(|value| !value.is_empty()).collect()
    }

    /// Each filter's name and values, in either service's spelling.
    pub(super) fn filters(&self) -> Vec<(&str, Vec<&str>)> {
        let (filter, values) = if self.text("Filter.1.Name").is_empty() {
            ("Filters.member", "Values.member")
        } else {
            ("Filter", "Value")
        };
        let read =
            |index| (self.text(&format!("{filter}.{index}.Name")), self.list(&format!("{filter}.{index}.{values}")));
        (1..).map(read).take_while(|(name, _)| !name.is_empty()).collect()
    }

    /// Whether a value passes the list of ids or the filter with this name, if there is one.
    pub(super) fn selects(&self, name: &str, value: &str) -> bool {
        let wanted = self
            .filters()
            .into_iter()
            .find(|(filter, _)| *filter == name)
            .map_or_else(|| self.list(name), |(_, values)| values);
        wanted.is_empty() || wanted.contains(&value)
    }

    /// One page of a list, under `key`.
    pub(super) fn page(&self, key: &str, items: impl Iterator<Item = impl Serialize>, size: usize) -> Value {
        let (start, items): (usize, Vec<_>) = (self.text("NextToken").parse().unwrap_or(0), items.collect());
        let next = (start + size < items.len()).then(|| (start + size).to_string());
        json!({ key: items.iter().skip(start).take(size).collect::<Vec<_>>(), "NextToken": next })
    }

    /// The tags of the resource that the call is about.
    pub(super) fn resource_tags<'a>(&self, account: &'a Account) -> impl Iterator<Item = &'a Tag> {
        let (name, member) = (self.text("AutoScalingGroupName"), self.text("InstanceId"));
        let group = (account.auto_scaling_groups.values()).find(|group| {
            group.auto_scaling_group_name == name
                || group.instances.iter().any(|instance| instance.instance_id == member)
        });
        (group.map(|it| &it.tags))
            .or(account.fleets.get(self.text("FleetId")).map(|it| &it.tags))
            .or(account.spot_fleets.get(self.text("SpotFleetRequestId")).map(|it| &it.tags))
            .or(account.instances.get(self.text("InstanceId.1")).map(|it| &it.tags))
            .into_iter()
            .flatten()
    }
}
