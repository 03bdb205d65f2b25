//! Carries on the removals that are under way, whatever their causes.
//!
//! A removal's record is on its Node, so any pass can take it up. Its pods are demand like any other, and
//! their placements say when each may be evicted. `steps` has the table of what happens next.

mod advance;
mod deadlines;
mod evictions;
mod facts;
mod moves;
mod node_deletion;
mod steps;
mod unregistered;

pub(crate) use advance::{Evicted, Removals, advance};
pub(crate) use unregistered::Drain;
