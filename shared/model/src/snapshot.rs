use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Budget, Claim, Group, Labels, LaunchFailure, Node, Notice, Pod, PodSpec, Settings};

/// Everything that one pass observed.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub cluster: ClusterState,
    pub groups: Vec<Group>,
    pub failures: Vec<LaunchFailure>,
    pub notices: Vec<Notice>,
    /// What could not be read or had to be assumed, with the remedy.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ClusterState {
    pub nodes: Vec<Node>,
    /// Pods that have not finished.
    pub pods: Vec<Pod>,
    /// The pod that each DaemonSet puts on a node.
    pub daemon_sets: Vec<Arc<PodSpec>>,
    pub namespaces: BTreeMap<String, Labels>,
    /// By `namespace/name`.
    pub claims: BTreeMap<String, Claim>,
    pub budgets: Vec<Budget>,
    pub settings: Settings,
    /// Cluster Autoscaler's priority expander: a priority, and a pattern for group names.
    pub priorities: Vec<(i32, String)>,
    /// `None` if the cluster does not run the Amazon VPC CNI.
    pub vpc_cni: Option<VpcCni>,
    /// Something that a removal depends on could not be read.
    pub incomplete: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct VpcCni {
    pub prefix_delegation: bool,
    pub custom_networking: bool,
}
