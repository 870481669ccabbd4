//! A typed, keyed queue of changes for controllers.
#![warn(missing_docs, missing_debug_implementations, unnameable_types, unreachable_pub)]
#![warn(clippy::missing_errors_doc)]
#![cfg_attr(
    not(test),
    warn(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::indexing_slicing,
        clippy::unreachable
    )
)]

mod clock;
mod delta;
mod error;
mod fifo;
mod guard;
pub mod informer;
mod key;
#[cfg(feature = "kube")]
pub mod kube;
mod log;
mod options;
mod state;
mod status;
mod store;
mod sync;
#[cfg(feature = "testing")]
pub mod testing;
mod time;
mod token;
mod wait;
mod work;

pub use delta::{Changes, Deleted, Delta, Deltas};
pub use error::{
    Closed, DeleteError, DeleteErrorKind, ListError, PushError, Refused, ReplaceError, TimedOut,
    Tombstone, TryError, WaitError, WriteError, WriteErrorKind,
};
pub use fifo::{
    Behind, Delivery, DeltaFifo, IntoIter, Lease, OrderedFifo, PopStream, SyncError, Syncing,
    wait_all_synced, wait_all_synced_async,
};
pub use key::Key;
pub use options::{Mode, Ordered, Priority, QueueOptions};
pub use status::{Health, Lookup, Parked, Phase, Refusal, Stats, Written};
pub use store::{Index, ListReport, Reader, Relist, Store, StoreBuilder, Sweep, Undecodable};
pub use token::Token;
pub use work::WorkQueue;
