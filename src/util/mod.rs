//! Small building blocks that know nothing of stores or queues.

pub(crate) mod hash;
pub(crate) mod log;
pub(crate) mod map;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
pub(crate) mod sync;
pub(crate) mod unwind;
