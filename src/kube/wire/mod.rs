//! The requests to an API server, and what its refusals mean. Nothing here knows an object's type.

pub(super) mod collection;
pub(super) mod connection;
mod meter;
pub(super) mod status;
pub(super) mod transport;
