//! The design restated as naively as possible. It shares no logic with the library.
//!
//! Time is in milliseconds, every collection is a `Vec`, and every search is linear.

pub mod coalesce;
pub mod controller;
pub mod history;
pub mod index;
pub mod line;
pub mod object;
pub mod pace;
pub mod partition;
pub mod queue;
pub mod store;
pub mod wait;
pub mod work;

use std::collections::BTreeSet;

pub type Key = u16;
pub type Millis = u64;

/// The names of the rare states that a run got into, which show that the tests go deep enough.
pub type Reached = BTreeSet<&'static str>;

/// Removes the first element that `wanted` accepts.
fn extract<T>(items: &mut Vec<T>, wanted: impl Fn(&T) -> bool) -> Option<T> {
    items.iter().position(wanted).map(|at| items.remove(at))
}
