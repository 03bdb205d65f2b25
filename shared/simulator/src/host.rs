use std::collections::BTreeSet;
use std::rc::Rc;

use spotfall_model::{Attachment, HostPort, Resources, labels};

use crate::profile::{Domain, Profile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostId(pub(crate) usize);

/// A node in a simulation, with what is on it.
#[derive(Clone)]
pub(crate) struct Host<'a> {
    pub name: Rc<str>,
    /// A node yet to be launched has no hostname label to go by, only the certainty of its own.
    pub is_planned: bool,
    pub is_removed: bool,
    pub profile: Rc<Profile<'a>>,
    pub free: Resources,
    pub ports: Vec<&'a HostPort>,
    pub attachments: BTreeSet<&'a Attachment>,
    pub residents: Vec<Resident>,
}

#[derive(Clone, Copy)]
pub(crate) struct Resident {
    /// An index into the simulation's kinds of pod.
    pub kind: usize,
    pub is_terminating: bool,
}

impl Host<'_> {
    pub(crate) fn domain(&self, key: &str) -> Domain<'_> {
        if self.is_planned && key == labels::HOSTNAME { Domain::Known(&self.name) } else { self.profile.domain(key) }
    }
}
