pub(crate) mod plan;
pub(crate) mod simulate;
