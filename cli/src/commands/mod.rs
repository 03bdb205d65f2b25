pub(crate) mod doctor;
pub(crate) mod explain;
pub(crate) mod migrate;
pub(crate) mod plan;
pub(crate) mod simulate;
#[cfg(feature = "live")]
pub(crate) mod snapshot;
pub(crate) mod status;
