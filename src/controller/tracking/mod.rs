//! Records what each key has read, and turns the changes of stores into runs.

pub(super) mod departures;
pub(super) mod edges;
pub(super) mod filters;
pub(super) mod keys;
pub(super) mod primary;
pub(super) mod reads;
pub(super) mod stores;
pub(super) mod triggers;
