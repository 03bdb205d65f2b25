//! Whether some nodes' pods would find room, by arithmetic alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use spotfall_model::{PodSpec, Price};
use spotfall_simulator::Profile;

use super::purchase::{Purchase, purchases};
use crate::demand::displaced_pods;
use crate::ids::{NodeId, OptionId};
use crate::provision::{Amounts, Packer, amounts, less, score};
use crate::view::{ClusterView, NodeView};

/// The scheduler prefers the emptiest nodes, so only so many of those are considered for a pod.
const ROOMIEST: usize = 24;

pub(super) struct Estimator<'e, 'a> {
    view: &'a ClusterView<'a>,
    packer: &'e Packer<'a>,
    /// Cheapest first.
    purchases: Vec<Purchase>,
    /// The usable nodes, roomiest first.
    hosts: Vec<Host<'e, 'a>>,
    pods: BTreeMap<*const PodSpec, Rc<PodFit<'a>>>,
    /// No pod has come for so long that none is expected to take the free room.
    is_quiet: bool,
}

/// The pods go to the other nodes, and to these new ones.
#[derive(Clone, Copy)]
pub(super) struct Way {
    pub buys: Option<Purchase>,
    /// With a purchase, what the room that they take on the other nodes is worth. Any pod that comes during the boot
    /// gets that room first, and the move is then undone with its node paid for.
    pub rent: Price,
}

impl Way {
    pub(super) fn price(self) -> Price {
        self.buys.map_or(Price(0), Purchase::price)
    }
}

struct Host<'e, 'a> {
    node: NodeId,
    profile: &'e Profile<'a>,
    room: Amounts,
    free: Amounts,
}

/// Where pods that are alike may go.
struct PodFit<'a> {
    spec: &'a PodSpec,
    needs: Amounts,
    /// Positions among the hosts.
    hosts: Vec<usize>,
    options: BTreeSet<OptionId>,
}

impl<'e, 'a> Estimator<'e, 'a> {
    pub(super) fn new(view: &'a ClusterView<'a>, packer: &'e Packer<'a>) -> Self {
        let mut usable: Vec<_> = packer.usable_nodes().collect();
        usable.sort_by_cached_key(|(.., free)| Reverse(Price::estimate(free)));
        let hosts = usable.into_iter().map(|(node, profile, free)| Host {
            node,
            profile,
            room: amounts(profile.room()),
            free: amounts(free),
        });
        let is_quiet =
            view.nodes.iter().all(|it| view.has_passed(it.last_arrival(), view.settings.consolidation_payback));
        Self { view, packer, purchases: purchases(packer), hosts: hosts.collect(), pods: BTreeMap::new(), is_quiet }
    }

    /// The cheapest way. It may rely on room that the pods' rules forbid, so the cheapest purchase that holds them all
    /// comes with it.
    pub(super) fn ways_to_hold(&mut self, nodes: &[&NodeView<'a>], ceiling: Price) -> Vec<Way> {
        let pods: Vec<_> = nodes.iter().flat_map(|node| self.in_order_of_eviction(node)).collect();
        let affordable = self.purchases.iter().take_while(|it| it.price() < ceiling);
        let allowed: Vec<_> = affordable.filter(|it| it.may_replace(nodes, self.packer, self.view)).copied().collect();
        let way = |buys| Some(Way { buys, rent: self.rent(&pods, buys, |host| nodes.iter().all(|it| it.id != host))? });
        let alone = allowed.iter().copied().find(|buys| self.rent(&pods, Some(*buys), |_| false).is_some());

        let without_purchase = way(None).filter(|_| ceiling > Price(0)).map(|it| Way { rent: Price(0), ..it });
        let cheaper = allowed.iter().take_while(|buys| Some(**buys) != alone);
        let repays = |it: &Way| self.is_quiet || it.price().0 + it.rent.0 < ceiling.0;
        let cheapest = without_purchase.or_else(|| cheaper.filter_map(|buys| way(Some(*buys))).find(repays));
        let alone = alone.map(|buys| way(Some(buys)).unwrap_or(Way { buys: Some(buys), rent: Price(0) }));
        cheapest.into_iter().chain(alone).collect()
    }

    fn in_order_of_eviction(&mut self, node: &NodeView<'a>) -> Vec<Rc<PodFit<'a>>> {
        let mut pods: Vec<_> = displaced_pods(node, self.view).map(|pod| self.fit(&pod.spec)).collect();
        pods.sort_by_cached_key(|pod| Reverse((pod.spec.priority, Price::estimate(&pod.spec.requests))));
        pods
    }

    fn fit(&mut self, spec: &'a Arc<PodSpec>) -> Rc<PodFit<'a>> {
        let Self { view, packer, purchases, hosts, pods, .. } = self;
        let fit = pods.entry(Arc::as_ptr(spec)).or_insert_with(|| {
            let needs = amounts(&spec.requests);
            let admits = |host: &Host| {
                is_room(less(host.free, needs))
                    && spec.requests.fits_in(host.profile.room())
                    && host.profile.admits(view.nodes[host.node].name(), spec)
            };
            let hosts = (0..hosts.len()).filter(|position| admits(&hosts[*position])).take(ROOMIEST).collect();
            let options = purchases.iter().filter(|it| it.count == 1).map(|it| it.size.option);
            let options = options.filter(|id| packer.option(*id).admits(spec)).collect();
            Rc::new(PodFit { spec, needs, hosts, options })
        });
        Rc::clone(fit)
    }

    /// Places each pod where the scheduler would score highest: on the new nodes, or on those that `stays` picks.
    /// Returns what the room on the latter is worth, or `None` if some pod has no place.
    fn rent(&self, pods: &[Rc<PodFit>], buys: Option<Purchase>, stays: impl Fn(NodeId) -> bool) -> Option<Price> {
        let new_nodes = self.hosts.len()..self.hosts.len() + buys.map_or(0, |it| it.count);
        let new_room = buys.map(|it| it.size.room).unwrap_or_default();
        let mut filled: Vec<(usize, Amounts)> = new_nodes.clone().map(|host| (host, new_room)).collect();
        let mut rent = 0;
        for pod in pods {
            let staying = pod.hosts.iter().copied().filter(|host| stays(self.hosts[*host].node));
            let new = new_nodes.clone().filter(|_| buys.is_some_and(|it| pod.options.contains(&it.size.option)));
            let rated = staying.chain(new).filter_map(|host| {
                let known = filled.iter().rfind(|(position, _)| *position == host);
                let left = less(known.map_or_else(|| self.hosts[host].free, |(_, free)| *free), pod.needs);
                let room = self.hosts.get(host).map_or(new_room, |it| it.room);
                is_room(left).then(|| (score(left, room), host, left))
            });
            let (_, host, left) = rated.max_by(|left, right| left.0.total_cmp(&right.0))?;
            filled.push((host, left));
            rent += self.hosts.get(host).map_or(0, |host| self.share_of_price(pod, host));
        }
        Some(Price(rent))
    }

    /// Room that is paid for in any case, or that is not ours to give up, costs nothing.
    fn share_of_price(&self, pod: &PodFit, host: &Host) -> u64 {
        let owner = self.view.nodes[host.node].owner.filter(|it| !it.group.is_prepaid(it.member));
        let share = Price::estimate(&pod.spec.requests).0 as f64 / Price::estimate(host.profile.room()).0.max(1) as f64;
        owner.map_or(0, |it| (it.member.price.0 as f64 * share) as u64)
    }
}

fn is_room(left: Amounts) -> bool {
    left.iter().all(|amount| *amount >= 0)
}
