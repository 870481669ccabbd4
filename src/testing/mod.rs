//! Tools for testing controllers: a manual clock, an in-memory source with injected faults, and a
//! [`simulation`] of a whole controller. The `arbitrary` feature adds operations for fuzz targets.
//!
//! To test with loom, build with `RUSTFLAGS="--cfg deltafifo_loom"`. That needs no feature.

mod clock;
#[cfg(feature = "kube-testing")]
mod cluster;
mod faults;
mod once;
#[cfg(feature = "arbitrary")]
mod ops;
pub mod simulation;
mod source;

pub use clock::ManualClock;
#[cfg(feature = "kube-testing")]
pub use cluster::{Access, Cluster, Permissions, RequestFault};
pub use faults::Fault;
pub use once::run_once;
#[cfg(feature = "arbitrary")]
pub use ops::{Op, Player};
pub use source::{Activity, FakeSource, ManualInformer};
