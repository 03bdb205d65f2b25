use std::borrow::Borrow;
use std::cmp::Reverse;
use std::sync::Arc;

use spotfall_model::stored::StoredWorkload;
use spotfall_model::{AffinityTerm, Pod, PodSpec, Price, Timestamp, labels};

use super::policy::{Destination, MarketPolicy, Source};
use super::purchases::Pause;
use crate::view::ClusterView;

/// Room for so many replicas of one pod template, and what may be bought for them.
pub(crate) struct Demand<'a> {
    pub template: &'a Arc<PodSpec>,
    pub count: usize,
    /// A pod for each replica, or none at all if the room is for pods that do not exist yet.
    pub pods: Vec<&'a Pod>,
    /// When the oldest of them was created.
    pub since: Timestamp,
    pub source: Source<'a>,
    pub market: MarketPolicy,
    pub stored: StoredWorkload,
    pub pause: Option<Pause>,
    /// The scheduler has long refused usable nodes on which the pods seem to fit.
    pub doubts_old_nodes: bool,
    /// The pods are new, and the scheduler may yet find room for them that we do not know of.
    pub is_untried: bool,
    /// Its room is of use only together with that of other replicas.
    pub is_in_gang: bool,
}

/// Whether its node selector, node affinity, anti-affinity or spread is about zones.
pub(crate) fn has_zone_rules(pod: &PodSpec) -> bool {
    let terms = pod.node_affinity.iter().flat_map(|affinity| &affinity.terms).flat_map(|term| &term.match_expressions);
    (pod.node_selector.0.iter().chain(terms).map(|requirement| &requirement.key))
        .chain(pod.anti_affinity.iter().map(|term| &term.topology_key))
        .chain(pod.spread.iter().map(|constraint| &constraint.topology_key))
        .any(|key| labels::is_zonal(key))
}

/// Whether its volumes, its rules or the pods that it follows may keep it to some zones.
pub(crate) fn is_tied(pod: &PodSpec) -> bool {
    !pod.claims.is_empty() || has_zone_rules(pod) || !pod.affinity.is_empty()
}

pub(crate) fn are_of_unlike_sizes(demands: &[Demand]) -> bool {
    demands.iter().any(|demand| demand.template.requests != demands[0].template.requests)
}

/// The topology keys over which these pods have affinity for each other. The first pod's place then decides the others'.
pub(crate) fn shared_keys<'a>(demands: &[impl Borrow<Demand<'a>>]) -> impl Iterator<Item = &'a str> {
    let templates = || demands.iter().map(|demand| demand.borrow().template);
    let is_several = demands.iter().map(|demand| demand.borrow().count).sum::<usize>() > 1;
    let terms = templates().flat_map(|pod| &pod.affinity).filter(move |_| is_several);
    let mutual = terms.filter(move |term| templates().any(|pod| selects(term, pod)));
    mutual.map(|term| term.topology_key.as_str())
}

/// Namespaces aside, so it errs towards yes.
fn selects(term: &AffinityTerm, pod: &PodSpec) -> bool {
    term.selector.iter().any(|selector| selector.matches(&pod.labels))
}

impl<'a> Demand<'a> {
    /// For pods that do not exist yet.
    pub(super) fn of_template(
        template: &'a Arc<PodSpec>,
        count: usize,
        since: Timestamp,
        source: Source<'a>,
        view: &ClusterView,
    ) -> Self {
        let stored = view.stored.workloads.get(&template.workload).cloned().unwrap_or_default();
        Self {
            template,
            count,
            pods: Vec::new(),
            since,
            source,
            market: MarketPolicy::of(template, since, source, &stored, view),
            stored,
            pause: None,
            doubts_old_nodes: false,
            is_untried: false,
            is_in_gang: false,
        }
    }

    /// Whether its pods are pending, and each is bound as soon as it has room.
    pub(crate) fn waits_alone(&self) -> bool {
        self.source == Source::Pending && !self.is_in_gang
    }

    /// Whether it must be near such pods, so that their places decide its own.
    pub(crate) fn follows(&self, pod: &PodSpec) -> bool {
        self.template.affinity.iter().any(|term| selects(term, pod))
    }

    /// Whether a node in any zone would do.
    pub(crate) fn goes_anywhere(&self) -> bool {
        self.template.claims.is_empty() && !has_zone_rules(self.template)
    }

    /// The label by which its pods are spread over zones, if they are.
    pub(crate) fn zonal_spread_key(&self) -> Option<&'a String> {
        self.template.spread.iter().map(|it| &it.topology_key).find(|key| labels::is_zonal(key))
    }

    /// Lowest is placed first. Pods that are tied to a zone choose before others, and the large before
    /// the small that fill the gaps. Those with spread come after the other tied ones, whose zones they must reckon with.
    pub(super) fn rank(&self) -> impl Ord + use<'a> {
        let pod = self.template;
        let is_spread = pod.claims.is_empty() && self.zonal_spread_key().is_some();
        // Consolidation's new nodes draw whichever pod comes first, so there size alone decides.
        let ties = (self.source.destination() != Destination::Supply).then_some((self.goes_anywhere(), is_spread));
        (self.source, Reverse(pod.priority), ties, Reverse(Price::estimate(&pod.requests)))
    }
}
