//! The workloads that the criterion benches, the instruction counts and the side-by-side harness
//! share.
//!
//! The crate that includes this module defines `Object` at its root. Each workload checks its
//! result, and panics if the subject lost or invented anything.

mod measure;
mod ours;
mod source;
mod subject;
mod timed;
mod work;

pub use measure::{end_set_up, measure};
pub use ours::{Ours, key, store_builder};
pub use source::{PAGE, Source, index_of};
pub use subject::{Relists, Subject, Tally};
pub use timed::{Size, Timed, add, churn, load, relist, update, verify};
pub use work::work;
