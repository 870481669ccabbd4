//! One run of a handler, from the lease of its key to the result.

pub(super) mod attempt;
pub(super) mod state;
pub(super) mod workers;
