//! What `DeltaFifo` and `WorkQueue` share: the scheduler, fairness, leases, worker loops and metrics.

pub(crate) mod fairness;
pub(crate) mod lease;
pub(crate) mod methods;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
pub(crate) mod options;
pub(crate) mod scheduler;
pub(crate) mod shared;
pub(crate) mod storage;
pub(crate) mod subscriber;
pub(crate) mod workers;
