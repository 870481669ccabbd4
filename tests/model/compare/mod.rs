//! Runs operations on the library and on the reference, and stops where they first differ.

pub mod bad_day;
mod callbacks;
mod consumer;
pub mod controller;
pub mod input;
mod queues;
mod runs;
mod snapshots;
pub mod store;
pub mod store_ops;
mod waits;
pub mod work;
mod writes;

use std::fmt::Debug;

/// The error says what differed. It is a value, not a panic, so that a failing run can be shrunk.
pub type Verdict<T = ()> = Result<T, String>;

fn same<T: PartialEq + Debug>(what: &str, library: T, reference: T) -> Verdict {
    if library == reference {
        return Ok(());
    }
    Err(format!("{what} differs\n  library:   {library:?}\n  reference: {reference:?}"))
}
