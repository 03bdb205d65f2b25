//! What is so: the snapshot, corrected by the stored state. Nothing here decides anything.

mod budgets;
mod cluster;
mod group;
mod lifecycle;
mod node;
pub(crate) mod pods;
mod prepaid;
mod replacements;
pub(crate) mod taints;

pub(crate) use cluster::{ClusterView, Revisions};
pub(crate) use group::{GroupView, Membership, shape_key};
pub(crate) use lifecycle::{
    Lifecycle, OVERDUE, boot_timeout, failed_zone_time, group_boot_timeout, has_started, is_being_removed, is_doomed,
    is_imminent, is_young,
};
pub(crate) use node::NodeView;
