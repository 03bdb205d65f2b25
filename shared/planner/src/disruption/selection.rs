//! Decides which nodes begin a voluntary removal, and why each of the others stays.

mod rehearsal;
mod search;

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use spotfall_model::stored::{Replacement, StoredWorkload};
use spotfall_model::{Action, Cause, KeepReason, Pod, Price, Removal, Timestamp, after};
use typed_index_collections::TiVec;

use self::rehearsal::Placements;
use super::backoffs::Backoffs;
use super::blockers::{check_consent, to_evict};
use super::budgets::Budgets;
use super::causes::{CAUSES, rules};
use super::halt::halt;
use super::node_budgets::NodeBudgets;
use super::remaining::RemainingGroup;
use super::renewal::{Renewal, renewals};
use super::rules::{Balance, Candidate, Command, OnRefusal, Proposal, Rules, Trigger};
use super::turns::{Traffic, is_tolerant_pod_moving};
use super::waiting::{full_groups, kept_out};
use super::{refutation, rest, soft_taints};
use crate::demand::Source;
use crate::effects::Effects;
use crate::idle::TICK_JITTER;
use crate::ids::{GroupId, NodeId};
use crate::provision::{HeadroomFit, Packer, Provision};
use crate::view::{ClusterView, GroupView, Lifecycle, Membership, NodeView, boot_timeout};

/// The most drains that one pass rehearses. Nodes past it take their turn in later passes.
const REHEARSALS: usize = 100;
/// The most removals of nodes without pods that one pass begins.
const EMPTY_REMOVALS: usize = 100;

pub(crate) struct Selection<'a> {
    pub effects: Effects,
    pub begun: Vec<(NodeId, Removal)>,
    /// The same by command, each with where its pods are to go.
    pub commands: Vec<(Vec<NodeId>, Placements<'a>)>,
    /// What the next pass orders for them.
    pub replacements: Vec<Replacement>,
    /// Each node's cause for leaving, or its reason to stay.
    pub decisions: TiVec<NodeId, Result<Cause, KeepReason>>,
    /// Of every planned node, those for the pods of the removals that begin now included.
    pub new_nodes_price: Price,
    /// By node name: since when it could have been removed.
    pub unneeded_since: BTreeMap<String, Timestamp>,
    pub backoffs: Backoffs,
}

pub(crate) fn select<'a>(
    view: &'a ClusterView<'a>,
    provision: Provision<'a>,
    workloads: &BTreeMap<String, StoredWorkload>,
    backoffs: Backoffs,
) -> Selection<'a> {
    let shunned = soft_taints::Shunned::new(&provision);
    let mut selector = Selector::new(view, provision, workloads, backoffs);
    let (decisions, mut effects, mut begun) = (selector.decide_all(), Effects::default(), Vec::new());
    for (node, decision) in view.nodes.iter().zip(&decisions) {
        match *decision {
            Ok(cause) if node.removal().is_none() => {
                let to = Removal::begin(cause, view.now, after(view.now, boot_timeout(&node.shape, view.settings)));
                effects.actions.push(Action::Remove { node: node.name().clone(), from: node.node.marks.removal, to });
                begun.push((node.id, to));
            }
            // A tick that comes a moment too early must not cost a whole minute.
            Err(KeepReason::NotYet { until }) if view.has_passed(until, -TICK_JITTER) => effects.look_at(until),
            _ => {}
        }
    }
    let Selector { packer, headroom, unneeded_since, backoffs, commands, replacements, .. } = selector;
    effects.actions.extend(soft_taints::changes(view, &decisions, &unneeded_since, &shunned));
    let new_nodes_price = Price(packer.bill().0 + headroom.price.0);
    Selection { effects, begun, commands, replacements, decisions, new_nodes_price, unneeded_since, backoffs }
}

/// The cluster as it will be after every command so far, so that no two count on the same room or budget.
struct Selector<'s, 'a> {
    view: &'a ClusterView<'a>,
    workloads: &'s BTreeMap<String, StoredWorkload>,
    halt: Option<KeepReason>,
    full_groups: BTreeSet<GroupId>,
    /// Groups that would buy for the headroom again as soon as they had a node less.
    full_for_headroom: BTreeSet<GroupId>,
    kept_out: Vec<(&'a Pod, Source<'a>)>,
    /// Without the headroom, which is placed anew after each command.
    packer: Packer<'a>,
    headroom: HeadroomFit<'a>,
    /// See [`HeadroomFit::stopgaps`].
    stopgaps: BTreeSet<NodeId>,
    budgets: Budgets<'a>,
    node_budgets: NodeBudgets<'a>,
    groups: TiVec<GroupId, RemainingGroup<'a>>,
    renewals: TiVec<GroupId, Renewal>,
    /// The nodes that consolidation may take.
    searched: BTreeSet<NodeId>,
    commands: Vec<(Vec<NodeId>, Placements<'a>)>,
    replacements: Vec<Replacement>,
    backoffs: Backoffs,
    /// See [`refutation::load`].
    load: OnceCell<u64>,
    /// Nodes that pods are planned on.
    receiving: BTreeSet<NodeId>,
    /// Nodes that count as gone, with what has been decided for them.
    spoken_for: BTreeMap<NodeId, Result<Cause, KeepReason>>,
    unneeded_since: BTreeMap<String, Timestamp>,
    drains_left: usize,
    empties_left: usize,
    rehearsals_left: usize,
    /// Groups that have a node which can go without unbalancing their zones.
    shrinking_evenly: BTreeSet<GroupId>,
    may_unbalance: bool,
    /// Some node is on its way, and would draw the pods that are moved.
    is_scaling_up: bool,
    /// A removal is under way, or begins in this pass.
    is_draining: bool,
    /// What those removals are doing.
    traffic: Traffic,
    is_tolerant_pod_moving: bool,
}

impl<'s, 'a> Selector<'s, 'a> {
    fn new(
        view: &'a ClusterView<'a>,
        provision: Provision<'a>,
        workloads: &'s BTreeMap<String, StoredWorkload>,
        backoffs: Backoffs,
    ) -> Self {
        let leaving = view.leaving();
        let stopgaps = provision.headroom.stopgaps(provision.without_headroom.as_ref().unwrap_or(&provision.packer));
        let mut selector = Self {
            stopgaps,
            view,
            workloads,
            halt: halt(view, &provision),
            full_groups: full_groups(view, &provision.assignments, &[Source::Pending, Source::Request]),
            full_for_headroom: full_groups(view, &provision.assignments, &[Source::Headroom]),
            kept_out: kept_out(&provision.assignments),
            receiving: (provision.assignments.iter().filter(|it| it.demand.source != Source::Headroom))
                .filter_map(|it| it.placement.node())
                .collect(),
            is_scaling_up: provision.packer.expects_nodes(),
            packer: provision.without_headroom.unwrap_or(provision.packer),
            headroom: provision.headroom,
            budgets: Budgets::new(view),
            node_budgets: NodeBudgets::new(view),
            groups: view.groups.iter().map(RemainingGroup::new).collect(),
            renewals: renewals(view, &backoffs),
            searched: BTreeSet::new(),
            commands: Vec::new(),
            replacements: Vec::new(),
            backoffs,
            load: OnceCell::new(),
            spoken_for: BTreeMap::new(),
            unneeded_since: BTreeMap::new(),
            drains_left: (view.nodes.len() * view.settings.disruption_percent as usize).div_ceil(100),
            empties_left: EMPTY_REMOVALS,
            rehearsals_left: REHEARSALS,
            shrinking_evenly: BTreeSet::new(),
            may_unbalance: false,
            is_draining: !leaving.is_empty(),
            is_tolerant_pod_moving: is_tolerant_pod_moving(view),
            traffic: leaving.iter().fold(Traffic::default(), |all, (node, it)| all.with(node, rules(it.cause))),
        };
        for (node, Removal { cause, .. }) in leaving {
            selector.spoken_for.insert(node.id, Ok(cause));
            selector.budgets.reserve(node);
            // The call that was to end it may not have been made, or its fleet's members could not be listed.
            let may_be_live = |it: Membership| it.member.is_live() || it.group.presumed_ended.contains(&it.member.id);
            selector.node_budgets.spend(cause, node.owner.is_none_or(may_be_live).into());
            if let Some(Membership { group, member }) = node.owner.filter(|it| it.member.is_live()) {
                selector.groups[group.id].remove(member);
                let is_voluntary_drain = !cause.is_forced() && rules(cause).evicts;
                selector.drains_left = selector.drains_left.saturating_sub(is_voluntary_drain.into());
            }
        }
        // The call that undoes a removal may fail, so its place in a budget is free only in the next pass.
        for removal in view.revisions.undone.keys().filter_map(|id| view.nodes[*id].node.marks.removal) {
            selector.node_budgets.spend(removal.cause, 1);
        }
        selector.drains_left = selector.drains_left.min(view.revisions.most_drains.unwrap_or(usize::MAX));
        for doomed in view.unregistered.iter().filter(|it| it.lifecycle == Lifecycle::Gone) {
            selector.groups[doomed.owner.group.id].remove(doomed.owner.member);
        }
        selector
    }

    /// A removal that would unbalance a group's zones waits for those that do not. The zones then take
    /// turns, since each removal can make another's even.
    fn decide_all(&mut self) -> TiVec<NodeId, Result<Cause, KeepReason>> {
        let is_uneven = |it: &Result<Cause, KeepReason>| matches!(it, Err(KeepReason::WouldUnbalance { .. }));
        let (mut decisions, mut by_zone) = (BTreeMap::new(), BTreeMap::<_, VecDeque<&NodeView>>::new());
        for node in self.order() {
            let decision = self.decide(node);
            if let Some(Membership { group, member }) = node.owner.filter(|_| is_uneven(&decision)) {
                by_zone.entry((group.id, &member.pool.zone)).or_default().push_back(node);
            }
            decisions.insert(node.id, decision);
        }
        for may_unbalance in [false, true] {
            self.may_unbalance = may_unbalance;
            let mut take_turn = |zone: &mut VecDeque<&'a NodeView<'a>>| {
                let decision = Some(self.decide(zone.front()?)).filter(|it| !is_uneven(it))?;
                decisions.insert(zone.pop_front()?.id, decision)
            };
            while by_zone.values_mut().filter_map(&mut take_turn).count() > 0 {}
        }
        decisions.append(&mut self.consolidate());
        // A command may have taken in a node that was kept when its own turn came.
        decisions.append(&mut self.spoken_for);
        decisions.into_values().collect()
    }

    /// Nodes that were removable at the last pass come first, then the dearest. In a cluster with more
    /// candidates than rehearsals, the rest start from a different place each minute.
    fn order(&self) -> Vec<&'a NodeView<'a>> {
        let mut order: Vec<_> = self.view.nodes.iter().collect();
        let is_fresh = |node: &NodeView| !self.view.stored.unneeded_since.contains_key(node.name());
        order.sort_by_cached_key(|node| {
            (is_fresh(node), Reverse(node.owner.map(|it| it.member.price)), node.workload_pods().count())
        });
        let running = order.iter().take_while(|node| !is_fresh(node)).count();
        let fresh = &mut order[running..];
        if fresh.len() > REHEARSALS {
            fresh.rotate_left((self.view.now.as_second().unsigned_abs() / 60) as usize * REHEARSALS % fresh.len());
        }
        order
    }

    /// Asks each cause in turn.
    fn decide(&mut self, node: &'a NodeView<'a>) -> Result<Cause, KeepReason> {
        if let Some(decision) = self.spoken_for.get(&node.id) {
            return decision.clone();
        }
        let (view, owner @ Membership { group, member }) = (self.view, self.check_eligible(node)?);
        if self.packer.must_stop() {
            self.keep_clock(node);
            return Err(KeepReason::Queued);
        }
        let (is_group_full, mut fallback) = (self.full_groups.contains(&group.id), None);
        for &cause in CAUSES {
            let Trigger::Voluntary(propose) = rules(cause).trigger else { continue };
            let (backoffs, renewal) = (&self.backoffs, self.renewals[group.id]);
            let reason = match propose(Candidate { view, node, group, member, backoffs, is_group_full, renewal }) {
                Proposal::Search => self.enter_search(node, owner),
                Proposal::NotApplicable => continue,
                Proposal::Keep(reason) => reason,
                Proposal::Remove(command) => match self.attempt(cause, &command) {
                    Ok(()) => return Ok(cause),
                    Err(reason) => reason,
                },
            };
            match (rules(cause).on_refusal)(&reason) {
                // That an outdated node waits its turn says more than that it is not worth consolidating.
                OnRefusal::Stop if cause == Cause::Consolidation => return Err(fallback.unwrap_or(reason)),
                OnRefusal::Stop => return Err(reason),
                OnRefusal::Continue => _ = fallback.get_or_insert(reason),
                OnRefusal::Skip => {}
            }
        }
        Err(fallback.unwrap_or(KeepReason::Disabled))
    }

    /// Whether any cause may remove the node now.
    fn check_eligible(&self, node: &NodeView<'a>) -> Result<Membership<'a>, KeepReason> {
        let owner @ Membership { group, .. } = node.owner.ok_or(KeepReason::Unmanaged)?;
        let backoff = self.backoffs.undone.get(node.name()).filter(|backoff| backoff.until > self.view.now);
        match (node.lifecycle, &self.halt, backoff) {
            (Lifecycle::Joining, ..) => Err(KeepReason::Arriving),
            (Lifecycle::Gone, ..) => Err(KeepReason::RemovedByOthers),
            (_, Some(halt), _) => Err(halt.clone()),
            _ if group.fault.is_some() || group.termination_suspended || group.is_upgrading || !group.is_writable() => {
                Err(KeepReason::GroupUnavailable)
            }
            (.., Some(backoff)) => Err(KeepReason::BackingOff { until: backoff.until }),
            _ if self.spoken_for.contains_key(&node.id) => Err(KeepReason::Queued),
            _ => Ok(owner),
        }
    }

    /// Accepts a command if everything allows it, for all of its nodes or for none.
    fn attempt(&mut self, cause: Cause, command: &Command) -> Result<(), KeepReason> {
        let (view, rules) = (self.view, rules(cause));
        let nodes: Vec<_> = command.nodes.iter().map(|id| &view.nodes[*id]).collect();
        let (mut groups, mut even) = (BTreeMap::new(), Vec::new());
        for node in &nodes {
            let Membership { group, member } = self.check_eligible(node)?;
            view.revisions.not_begun.get(&node.id).map_or(Ok(()), |reason| Err(reason.clone()))?;
            if self.receiving.contains(&node.id) {
                return Err(KeepReason::Receiving);
            }
            let remaining = groups.entry(group.id).or_insert_with(|| self.groups[group.id].clone());
            remaining.check_spare(member, rules.group_size)?;
            match remaining.check_balance(member) {
                Ok(()) => even.push(group.id),
                Err(reason) if self.minds_balance(rules, group) => return Err(reason),
                Err(_) => {}
            }
            remaining.remove(member);
            check_consent(node, view)?;
            if rules.is_optional {
                self.check_patience(node)?;
            }
            self.check_budgets(node)?;
        }
        let drains = nodes.iter().filter(|node| to_evict(node).next().is_some()).count();
        // Such nodes drain one after another, so several can be replaced by one in a small cluster too.
        let goes_alone = rules.drains_in_order && !self.is_draining && view.revisions.most_drains.is_none();
        let drains = if goes_alone { drains.min(self.drains_left.max(1)) } else { drains };
        if command.after.is_none() {
            self.check_allowance(cause, drains, nodes.len())?;
        }
        self.check_turn(&nodes, rules)?;

        // From here on the nodes count as gone, so that no other node's clock runs on their room.
        let placements = self.rehearse(&nodes, rules, &command.buys)?;
        groups.into_iter().for_each(|(id, remaining)| self.groups[id] = remaining);
        self.shrinking_evenly.extend(even);
        let outcome = self.check_due(&nodes, command).and_then(|()| self.take_allowance(cause, drains, nodes.len()));
        self.spoken_for.extend(nodes.iter().map(|node| (node.id, outcome.clone().map(|()| cause))));
        outcome?;
        nodes.iter().for_each(|node| self.budgets.reserve(node));
        for Membership { group, .. } in nodes.iter().filter_map(|node| node.owner) {
            self.renewals[group.id].is_leaving |= cause.is_renewal();
        }
        self.commands.push((command.nodes.clone(), placements));
        self.is_draining = true;
        self.traffic = nodes.iter().fold(self.traffic, |all, node| all.with(node, rules));
        (rules.on_begin)(&mut self.backoffs, view);
        Ok(())
    }

    /// Whether the node's pods have been through enough for now.
    fn check_patience(&self, node: &NodeView) -> Result<(), KeepReason> {
        let refuted = self.backoffs.refuted.get(node.name()).filter(|_| node.has_running_pods());
        match refuted.filter(|it| it.load == *self.load.get_or_init(|| refutation::load(self.view))) {
            Some(refutation) => Err(KeepReason::BackingOff { until: refutation.until }),
            None => rest::check_rested(node, self.view),
        }
    }

    fn minds_balance(&self, rules: &Rules, group: &GroupView) -> bool {
        match rules.balance {
            _ if rules.needs_balance(group) => true,
            Balance::Ignored | Balance::UnlessHooked => false,
            Balance::Preferred => !self.may_unbalance,
            // AZRebalance could pick a reserved member, and launch its successor at the full price.
            Balance::LastResort if group.prepaid.iter().any(|it| it.pool.is_some() && !it.members.is_empty()) => true,
            Balance::LastResort => !self.may_unbalance || self.shrinking_evenly.contains(&group.id),
        }
    }

    /// Our own drain spends a budget only for a moment, which must not start every other node's clock again.
    fn check_budgets(&mut self, node: &NodeView) -> Result<(), KeepReason> {
        let verdict = self.budgets.check(node);
        if verdict.is_err() && self.is_draining {
            self.keep_clock(node);
        }
        verdict
    }

    fn check_turn(&mut self, nodes: &[&NodeView], rules: &Rules) -> Result<(), KeepReason> {
        let collides = |node: &&NodeView| Traffic::default().with(node, rules).collides_with(self.traffic);
        if (rules.is_optional && self.is_tolerant_pod_moving) || nodes.iter().any(collides) {
            nodes.iter().for_each(|node| self.keep_clock(node));
            return Err(KeepReason::Queued);
        }
        Ok(())
    }

    fn keep_clock(&mut self, node: &NodeView) {
        let running = self.view.stored.unneeded_since.get(node.name());
        self.unneeded_since.extend(running.map(|since| (node.name().clone(), *since)));
    }

    /// Keeps the nodes' clocks running, or starts them.
    fn check_due(&mut self, nodes: &[&NodeView], command: &Command) -> Result<(), KeepReason> {
        let (view, Some(wait)) = (self.view, command.after) else { return Ok(()) };
        let mut until = Timestamp::MIN;
        for node in nodes {
            let since = view.stored.unneeded_since.get(node.name()).copied().unwrap_or(view.now);
            self.unneeded_since.insert(node.name().clone(), since);
            until = until.max(after(since, wait));
        }
        if view.now < until { Err(KeepReason::NotYet { until }) } else { Ok(()) }
    }

    fn check_allowance(&self, cause: Cause, drains: usize, nodes: usize) -> Result<(), KeepReason> {
        self.node_budgets.check(cause, nodes)?;
        if drains > self.drains_left || nodes - drains > self.empties_left { Err(KeepReason::Queued) } else { Ok(()) }
    }

    fn take_allowance(&mut self, cause: Cause, drains: usize, nodes: usize) -> Result<(), KeepReason> {
        self.check_allowance(cause, drains, nodes)?;
        self.node_budgets.spend(cause, nodes);
        (self.drains_left, self.empties_left) = (self.drains_left - drains, self.empties_left - (nodes - drains));
        Ok(())
    }
}

#[cfg(test)]
mod tests;
