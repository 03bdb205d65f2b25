use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use spotfall_model::{Attachment, HostPort, PodSpec, Resources};

use crate::Profile;
use crate::topology::Domain;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostId(pub(crate) usize);

/// A node in a simulation.
#[derive(Clone)]
pub(crate) struct Host<'a> {
    pub name: Rc<str>,
    pub is_removed: bool,
    pub profile: Rc<Profile<'a>>,
    /// By topology key.
    pub domains: Rc<[Domain]>,
    pub free: Resources,
    pub ports: Vec<&'a HostPort>,
    pub attachments: BTreeSet<&'a Attachment>,
    /// For each of the profile's sets of devices: the positions of those that are not free.
    pub taken_devices: Vec<BTreeSet<usize>>,
    /// Those that run, then those that are terminating. Two lists take half the memory of one that says which is which.
    pub residents: [Vec<&'a Arc<PodSpec>>; 2],
}

#[derive(Clone, Copy)]
pub(crate) struct Resident<'a> {
    pub spec: &'a Arc<PodSpec>,
    pub is_terminating: bool,
}
