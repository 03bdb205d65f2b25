use std::ops::Range;
use std::rc::Rc;

use spotfall_model::{GroupObstacle, Pod, Unplaced};

use crate::demand::Demand;
use crate::ids::{InstanceId, NodeId, OptionId};
use crate::view::ClusterView;

/// Some replicas of one demand, and where they go.
#[derive(Clone)]
pub(crate) struct Assignment<'d, 'a> {
    pub demand: &'d Demand<'a>,
    pub replicas: Range<usize>,
    pub placement: Placement<'a>,
    /// Spot groups that would hold the pods and are not delivering, each with its priority.
    pub passed_over: Rc<[(i32, GroupObstacle)]>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Placement<'a> {
    Usable(NodeId),
    /// An instance that is booting or joining.
    Arriving(Option<InstanceId<'a>>),
    /// The `bin`th node that is planned through a launch option.
    Planned {
        option: OptionId,
        bin: usize,
    },
    /// Boxed, since it is rare and several times the size of the others.
    Nowhere(Box<Unplaced>),
}

impl<'d, 'a> Assignment<'d, 'a> {
    pub(super) fn nowhere(demand: &'d Demand<'a>, replicas: Range<usize>, reason: Unplaced) -> Self {
        Self { demand, replicas, placement: Placement::Nowhere(reason.into()), passed_over: Rc::default() }
    }

    /// None, if the demand is for pods that do not exist yet.
    pub(crate) fn pods(&self) -> &'d [&'a Pod] {
        self.demand.pods.get(self.replicas.clone()).unwrap_or_default()
    }
}

/// How many replicas are in the assignments that `counts` picks.
pub(super) fn replicas(assignments: &[Assignment], counts: impl Fn(&Assignment) -> bool) -> usize {
    assignments.iter().filter(|it| counts(it)).map(|it| it.replicas.len()).sum()
}

/// How many replicas have no place.
pub(super) fn unplaced(assignments: &[Assignment]) -> usize {
    replicas(assignments, |it| it.placement.is_nowhere())
}

impl<'a> Placement<'a> {
    pub(crate) fn instance(&self, view: &ClusterView<'a>) -> Option<InstanceId<'a>> {
        match *self {
            Self::Usable(node) => view.nodes[node].instance(),
            Self::Arriving(instance) => instance,
            Self::Planned { .. } | Self::Nowhere(_) => None,
        }
    }

    pub(crate) fn option(&self) -> Option<OptionId> {
        if let Self::Planned { option, .. } = self { Some(*option) } else { None }
    }

    pub(crate) fn node(&self) -> Option<NodeId> {
        if let Self::Usable(node) = self { Some(*node) } else { None }
    }

    pub(crate) fn has_instance(&self) -> bool {
        matches!(self, Self::Usable(_) | Self::Arriving(_))
    }

    /// What keeps each group from taking the pods, if none can.
    pub(crate) fn obstacles(&self) -> &[GroupObstacle] {
        if let Some(Unplaced::NoGroup { groups }) = self.reason().map(Unplaced::cause) { groups } else { &[] }
    }

    pub(crate) fn reason(&self) -> Option<&Unplaced> {
        if let Self::Nowhere(reason) = self { Some(reason) } else { None }
    }

    pub(crate) fn is_nowhere(&self) -> bool {
        matches!(self, Self::Nowhere(_))
    }
}
