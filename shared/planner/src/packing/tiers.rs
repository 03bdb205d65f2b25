//! The order in which a batch turns to channels. Within a tier, `choice` decides.

use spotfall_model::Market;

use super::Channel;
use super::channel::Source;
use crate::demand::{Appetite, Batch, Errand};

#[derive(Clone, Copy)]
pub(super) struct Tier {
    source: Source,
    market: Option<Market>,
    /// Only channels whose launches answer at once.
    direct_only: bool,
    gambles: bool,
    /// Pools that were lately interrupted will do.
    pub despite_advice: bool,
}

impl Tier {
    const ORDERED: Self =
        Self { source: Source::Ordered, market: None, direct_only: false, gambles: false, despite_advice: false };
    const NEW: Self = Self { source: Source::New, ..Self::ORDERED };

    fn on(self, market: Market) -> Self {
        Self { market: Some(market), ..self }
    }

    fn gambling(self) -> Self {
        Self { gambles: true, ..self }
    }

    pub(super) fn includes(&self, channel: &Channel) -> bool {
        self.source == channel.source
            && self.gambles == channel.is_gamble
            && self.market.is_none_or(|market| market == channel.market)
            && (!self.direct_only || channel.group.launches_directly)
    }
}

/// What is ordered comes before what is not, and a promised zone before a hoped-for one.
pub(super) fn tiers(batch: &Batch) -> Vec<Tier> {
    let (ordered, new) = (Tier::ORDERED, Tier::NEW);
    let any_market = [ordered, new, ordered.gambling(), new.gambling()];
    let last_resort = [new, new.gambling()].map(|tier| Tier { despite_advice: true, ..tier });
    match (batch.errand, batch.appetite) {
        (Errand::Consolidate, _) => Vec::new(),
        (Errand::ToSpot { .. }, _) => vec![ordered.on(Market::Spot), new.on(Market::Spot)],
        (_, Appetite::Urgent { may_try_spot }) => {
            let [ordered, new, ordered_gamble, new_gamble] = any_market.map(|tier| tier.on(Market::OnDemand));
            let one_try = may_try_spot.then_some(Tier { direct_only: true, ..Tier::NEW.on(Market::Spot) });
            [ordered]
                .into_iter()
                .chain(one_try)
                .chain([new, ordered_gamble, new_gamble])
                .chain(any_market)
                .chain(last_resort)
                .collect()
        }
        _ => any_market.into_iter().chain(last_resort).collect(),
    }
}
