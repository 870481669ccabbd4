//! Tools for testing controllers: a manual clock, an in-memory source with injected faults, and a
//! [`simulation`] of a whole controller. The `arbitrary` feature adds operations for fuzz targets.
//!
//! To test with loom, build with `RUSTFLAGS="--cfg deltafifo_loom"`. That needs no feature.

mod clock;
mod faults;
#[cfg(feature = "arbitrary")]
mod ops;
pub mod simulation;
mod source;
pub(crate) mod stepping;

pub use clock::ManualClock;
pub use faults::Fault;
#[cfg(feature = "arbitrary")]
pub use ops::{Op, Player};
pub use source::{Activity, FakeSource, ManualInformer};
