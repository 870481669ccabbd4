//! A kit for testing controllers: a clock that you move, a source that fails on cue, a
//! [`simulation`] of a whole controller and, with the `arbitrary` feature, operations for fuzz targets.
//!
//! For loom, build with `RUSTFLAGS="--cfg deltafifo_loom"`; that needs no feature.

mod clock;
mod faults;
#[cfg(feature = "arbitrary")]
mod ops;
pub mod simulation;
mod source;

pub use clock::ManualClock;
pub use faults::Fault;
#[cfg(feature = "arbitrary")]
pub use ops::{Op, Player};
pub use source::{Activity, FakeSource};
