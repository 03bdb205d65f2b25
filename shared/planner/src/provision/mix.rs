//! Which sizes to buy for pods of unlike shapes.
//!
//! kube-scheduler does not pack. It takes pods in an order that we cannot know and spreads them,
//! so the tightest mix on paper strands large pods and needs a second purchase. A mix is therefore
//! judged by its mean bill, second purchase and its wait included, over several rehearsals of the scheduler.

use spotfall_model::{Price, Resources};

const REHEARSALS: usize = 12;
/// That some pods wait for a second boot is reckoned as this much on the bill: enough to choose among mixes of about one price.
const SECOND_BOOT_PERCENT: u64 = 3;
/// The same where consolidation will take back the room that turns out not to be needed.
const SECOND_BOOT_PERCENT_IF_CONSOLIDATED: u64 = 15;
/// Pods scored against nodes. It bounds the search at about half a second.
const EFFORT: usize = 20_000_000;

/// CPU, memory, disk and pod slots.
pub(crate) type Amounts = [i64; 4];

pub(crate) fn amounts(resources: &Resources) -> Amounts {
    [resources.milli_cpu, resources.memory, resources.ephemeral_storage, resources.pods]
}

/// A kind of node that can be bought.
#[derive(PartialEq)]
pub(super) struct Size {
    pub room: Amounts,
    /// By shape of pod.
    pub admits: Vec<bool>,
}

/// Pods that are alike. They are given largest first.
pub(super) struct Shape {
    pub needs: Amounts,
    pub worth: Price,
    pub count: usize,
}

/// How many nodes of each size.
pub(super) type Mix = Vec<usize>;

pub(super) struct Search<'m> {
    pub sizes: &'m [(Size, Price)],
    pub shapes: &'m [Shape],
    pub is_consolidated: bool,
}

#[derive(Clone)]
struct Node {
    size: usize,
    free: Amounts,
    /// By shape.
    held: Vec<u32>,
}

/// The scheduler's LeastAllocated and BalancedAllocation scores together, for a node that would
/// have `free` of its `room` left.
pub(crate) fn score(free: Amounts, room: Amounts) -> f64 {
    let [cpu, memory] = [0, 1].map(|index| free[index] as f64 / room[index].max(1) as f64);
    50.0 * (cpu + memory) + 100.0 - 50.0 * (cpu - memory).abs()
}

pub(crate) fn less(free: Amounts, needs: Amounts) -> Amounts {
    std::array::from_fn(|index| free[index] - needs[index])
}

impl Search<'_> {
    /// Improves on `start`, and on each mix of one size alone, by the best small change at a time.
    pub(super) fn cheapest(&self, start: &Mix, must_stop: impl Fn() -> bool) -> Mix {
        let orders: Vec<_> = (0..REHEARSALS as u64).map(|rehearsal| self.order(rehearsal)).collect();
        let mut effort = EFFORT;
        let mut bill = |mix: &Mix| {
            effort = effort
                .checked_sub(REHEARSALS * orders[0].len() * mix.iter().sum::<usize>())
                .filter(|_| !must_stop())?;
            Some((self.mean_bill(mix, &orders), mix.clone()))
        };
        let mut best = (self.mean_bill(start, &orders), start.clone());
        let of_one_size = (0..self.sizes.len()).filter_map(|size| self.of_one_size(size));
        for origin in [start.clone()].into_iter().chain(of_one_size) {
            let Some(mut here) = bill(&origin) else { break };
            while let Some(better) = neighbours(&here.1)
                .iter()
                .filter(|mix| self.holds_all(mix))
                .filter_map(&mut bill)
                .min()
                .filter(|next| next.0 < here.0)
            {
                here = better;
            }
            if here.0 < best.0 {
                best = here;
            }
        }
        best.1
    }

    fn of_one_size(&self, size: usize) -> Option<Mix> {
        let mixes = (1..=self.largest_first().count())
            .map(|count| (0..self.sizes.len()).map(|index| if index == size { count } else { 0 }).collect());
        mixes.take_while(|_| self.sizes[size].0.admits.iter().all(|admits| *admits)).find(|mix| self.holds_all(mix))
    }

    /// The next pass has to see room for every pod on these nodes, or it would buy more.
    fn holds_all(&self, mix: &Mix) -> bool {
        let mut nodes = self.nodes(mix);
        self.largest_first().all(|shape| self.schedule(shape, &mut nodes, false))
    }

    fn largest_first(&self) -> impl Iterator<Item = usize> {
        self.shapes.iter().enumerate().flat_map(|(index, shape)| std::iter::repeat_n(index, shape.count))
    }

    /// The pods shuffled, the same way every time. Controllers create pods in turn, so in a real
    /// queue a small workload is over early, and so it is in every other rehearsal.
    fn order(&self, rehearsal: u64) -> Vec<usize> {
        let mut random = fastrand::Rng::with_seed(rehearsal);
        let mut noise = || u64::from(random.u32(..));
        let mut pods: Vec<_> = self
            .largest_first()
            .map(|shape| (noise() * if rehearsal % 4 < 2 { self.shapes[shape].count as u64 } else { 1 }, shape))
            .collect();
        pods.sort();
        pods.into_iter().map(|(_, shape)| shape).collect()
    }

    /// In half of the rehearsals the nodes are ready together, and in the rest one by one.
    fn mean_bill(&self, mix: &Mix, orders: &[Vec<usize>]) -> u64 {
        let (mut total, empty) = (0, self.nodes(mix));
        let price: u64 = mix.iter().zip(self.sizes).map(|(count, (_, price))| *count as u64 * price.0).sum();
        let wait_percent = if self.is_consolidated { SECOND_BOOT_PERCENT_IF_CONSOLIDATED } else { SECOND_BOOT_PERCENT };
        for (rehearsal, order) in orders.iter().enumerate() {
            let (mut nodes, mut waiting) = (empty.clone(), order.clone());
            nodes.rotate_left(rehearsal * empty.len() / orders.len());
            for ready in nodes.chunks_mut(if rehearsal % 2 == 0 { usize::MAX } else { 1 }) {
                waiting.retain(|shape| !self.schedule(*shape, ready, true));
            }
            if !waiting.is_empty() {
                total += self.second_purchase(waiting) + price * wait_percent / 100;
            }
        }
        total / orders.len() as u64 + price
    }

    fn nodes(&self, mix: &Mix) -> Vec<Node> {
        mix.iter().enumerate().flat_map(|(size, count)| std::iter::repeat_n(self.node(size), *count)).collect()
    }

    fn node(&self, size: usize) -> Node {
        Node { size, free: self.sizes[size].0.room, held: vec![0; self.shapes.len()] }
    }

    #[inline(always)]
    fn fits(&self, shape: usize, node: &Node) -> bool {
        less(node.free, self.shapes[shape].needs).iter().all(|left| *left >= 0) && self.sizes[node.size].0.admits[shape]
    }

    /// Places a pod as the scheduler would. `spreads` adds its default spreading of a workload over nodes.
    fn schedule(&self, shape: usize, nodes: &mut [Node], spreads: bool) -> bool {
        let needs = self.shapes[shape].needs;
        let penalty = if spreads && self.shapes[shape].count > 1 { self.sibling_penalty(shape, nodes) } else { 0.0 };
        // This loop is most of the search's time.
        let (mut best, mut highest) = (None, f64::MIN);
        for node in nodes.iter_mut().filter(|node| self.fits(shape, node)) {
            let rating =
                score(less(node.free, needs), self.sizes[node.size].0.room) - penalty * f64::from(node.held[shape]);
            if rating >= highest {
                (best, highest) = (Some(node), rating);
            }
        }
        let Some(node) = best else { return false };
        (node.free, node.held[shape]) = (less(node.free, needs), node.held[shape] + 1);
        true
    }

    /// What each of a workload's pods on a node takes off its score for the next one.
    fn sibling_penalty(&self, shape: usize, nodes: &[Node]) -> f64 {
        let (mut feasible, mut most, mut placed) = (0.0f64, 0, 0);
        for node in nodes {
            placed += node.held[shape];
            if self.fits(shape, node) {
                (feasible, most) = (feasible + 1.0, most.max(node.held[shape]));
            }
        }
        // Common when nodes join one by one, and it saves the logarithm.
        if most == 0 {
            return 0.0;
        }
        // The plugin has twice the others' weight, and scales by the worst of its host and zone terms.
        let per_pod = (feasible + 2.0).ln();
        200.0 * per_pod / (f64::from(most) * per_pod + f64::from(placed) * 3f64.ln() + 6.0)
    }

    /// What the stranded pods would cost, bought for one best-filled node at a time.
    fn second_purchase(&self, mut stranded: Vec<usize>) -> u64 {
        stranded.sort();
        let mut bill = 0;
        while !stranded.is_empty() {
            let fill = |size: usize| {
                let (mut node, mut rest) = ([self.node(size)], stranded.clone());
                rest.retain(|shape| !self.schedule(*shape, &mut node, false));
                let worth: u64 = node[0]
                    .held
                    .iter()
                    .zip(self.shapes)
                    .map(|(held, shape)| u64::from(*held) * (shape.worth.0 + 1))
                    .sum();
                (worth * 1000 / self.sizes[size].1.0, self.sizes[size].1.0, rest)
            };
            let Some((_, price, rest)) =
                (0..self.sizes.len()).map(fill).filter(|(.., rest)| rest.len() < stranded.len()).max()
            else {
                break;
            };
            (bill, stranded) = (bill + price, rest);
        }
        bill
    }
}

/// Every mix that has up to two nodes fewer of one size, and up to two more of another.
fn neighbours(mix: &Mix) -> Vec<Mix> {
    let mut all = Vec::new();
    for (from, to) in (0..mix.len()).flat_map(|from| (0..mix.len()).map(move |to| (from, to))) {
        for (fewer, more) in
            [(1, 0), (0, 1), (1, 1), (1, 2), (2, 1)].into_iter().filter(|(fewer, _)| mix[from] >= *fewer)
        {
            let next = all.push_mut(mix.clone());
            next[from] -= fewer;
            next[to] += more;
        }
    }
    all.sort();
    all.dedup();
    all
}
