//! What a group would be left with, counting every removal that is under way.

use std::collections::BTreeMap;

use spotfall_model::{Cause, GroupKind, Kept, Market, Member, Units};

use crate::observe::GroupView;

pub(super) struct Ledger<'a> {
    group: &'a GroupView,
    size: Units,
    on_demand: Units,
    zones: BTreeMap<&'a str, Units>,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(group: &'a GroupView) -> Self {
        let on_demand = group
            .live_members()
            .filter(|member| member.pool.market == Market::OnDemand)
            .map(|member| member.weight)
            .sum();
        Self { group, size: group.live(), on_demand, zones: group.zone_sizes() }
    }

    pub(super) fn remove(&mut self, member: &Member) {
        self.size -= member.weight;
        if member.pool.market == Market::OnDemand {
            self.on_demand -= member.weight;
        }
        self.zones.get_mut(member.pool.zone.as_str()).into_iter().for_each(|size| *size -= member.weight);
    }

    /// Whether the group can do without the member, and would not simply replace it.
    pub(super) fn check_spare(&self, member: &Member, cause: Cause) -> Result<(), Kept> {
        let (group, rest) = (self.group, self.size - member.weight);
        if rest < group.min {
            return Err(Kept::AtMinimum { min: group.min });
        }
        let is_mixed = group.distribution.markets().len() > 1;
        let required = match (group.kind, cause) {
            // The pods are still there, and the base was chosen to keep some of them on demand.
            (GroupKind::AutoScaling, Cause::ReturnToSpot) => group.distribution.on_demand_at(self.size),
            (GroupKind::AutoScaling, _) => group.distribution.on_demand_at(rest),
            (GroupKind::Ec2Fleet | GroupKind::SpotFleet, _) => group.distribution.on_demand_base,
        };
        if is_mixed && member.pool.market == Market::OnDemand && self.on_demand - member.weight < required {
            return Err(Kept::RequiredByDistribution);
        }
        Ok(())
    }

    /// Only a fullest zone can lose a member without AZRebalance evening things out.
    pub(super) fn check_balance(&self, member: &Member) -> Result<(), Kept> {
        let own = self.zones.get(member.pool.zone.as_str());
        if self.group.rebalances_zones && own.is_some_and(|own| self.zones.values().any(|size| size > own)) {
            return Err(Kept::WouldUnbalance { group: self.group.name.clone() });
        }
        Ok(())
    }
}
