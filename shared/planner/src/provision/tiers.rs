//! The order in which a demand turns to launch options. Within a tier, priority and price decide.

use spotfall_model::Market;

use super::options::LaunchOption;
use crate::demand::{Demand, Destination, MarketPolicy};

#[derive(Clone, Copy)]
pub(super) struct Tier {
    /// Nodes that AWS has been asked for already, as against new ones.
    is_ordered: bool,
    market: Option<Market>,
    /// Only options whose launches answer at once.
    direct_only: bool,
    is_speculative: bool,
    /// Only where AWS, which evens a group's zones out, is likely to pick the zone that is hoped for.
    likely_only: bool,
    /// Pools that were lately interrupted will do.
    pub despite_advice: bool,
}

impl Tier {
    const ORDERED: Self = Self {
        is_ordered: true,
        market: None,
        direct_only: false,
        is_speculative: false,
        likely_only: false,
        despite_advice: false,
    };
    const NEW: Self = Self { is_ordered: false, ..Self::ORDERED };

    fn on(self, market: Market) -> Self {
        Self { market: Some(market), ..self }
    }

    /// Capacity that is paid for comes before any that is bought, whatever its market.
    pub(super) fn takes_prepaid(&self, option: &LaunchOption) -> bool {
        !(self.is_ordered || option.is_ordered || option.is_speculative)
    }

    pub(super) fn buys(self) -> bool {
        !self.is_ordered
    }

    /// To any pool of either market.
    pub(super) fn widen(&mut self) {
        (self.despite_advice, self.market, self.direct_only) = (true, None, false);
    }

    fn speculative(self) -> Self {
        Self { is_speculative: true, ..self }
    }

    pub(super) fn includes(&self, option: &LaunchOption) -> bool {
        self.is_ordered == option.is_ordered
            && self.is_speculative == option.is_speculative
            && self.market.is_none_or(|market| market == option.market)
            && (!self.direct_only || option.group.launches_directly)
            && (!self.likely_only || option.is_emptiest_zone)
    }
}

/// What is ordered comes before what is not, and a promised zone before a hoped-for one.
pub(super) fn tiers(demand: &Demand) -> Vec<Tier> {
    let (ordered, new) = (Tier::ORDERED, Tier::NEW);
    let any_market = [ordered, new, ordered.speculative(), new.speculative()];
    // Once a try has missed, the odds count for more than the market. Each miss holds a place under any limit.
    let likely = (!demand.stored.zone_attempts.is_empty()).then_some(Tier { likely_only: true, ..new.speculative() });
    let last_resort = [new, new.speculative()].map(|tier| Tier { despite_advice: true, ..tier });
    match (demand.source.destination(), demand.market) {
        (Destination::UsableNodes, _) => Vec::new(),
        (Destination::Supply, _) => vec![ordered],
        (Destination::Fresh { .. }, _) => vec![ordered, new],
        (Destination::Spot { .. }, _) => vec![ordered.on(Market::Spot), new.on(Market::Spot)],
        (Destination::Anywhere, MarketPolicy::Urgent { may_try_spot }) => {
            let [ordered, on_demand, hoped_for, new_hope] = any_market.map(|tier| tier.on(Market::OnDemand));
            let direct_spot = Tier { direct_only: true, ..new.on(Market::Spot) };
            // Spot in the right zone is surer than on-demand in a zone of AWS's choosing.
            // After a miss, so is spot that does not answer at once. A likely try may be on spot, so those that are
            // on order there count first.
            let likely = likely.into_iter().flat_map(|tier| [new.on(Market::Spot), Tier::ORDERED.speculative(), tier]);
            let rest = [on_demand, hoped_for, Tier::ORDERED, direct_spot].into_iter().chain(likely).chain([new_hope]);
            let first = [ordered].into_iter().chain(may_try_spot.then_some(direct_spot));
            first.chain(rest).chain(any_market).chain(last_resort).collect()
        }
        (Destination::Anywhere, _) => {
            let [sure @ .., new_hope] = any_market;
            sure.into_iter().chain(likely).chain([new_hope]).chain(last_resort).collect()
        }
    }
}
