//! One run of a handler, from the lease of its key to the result.

mod attempt;
pub(super) mod runner;
pub(super) mod state;
pub(super) mod workers;
