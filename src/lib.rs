//! The queue between a list/watch source and a controller's handlers: a typed, keyed delta FIFO
//! with its store, indexes, work queue and informer. On top of it is a [`controller`] that tracks
//! what it reads and sees its own writes.
//!
//! ```
//! use deltafifo::{Delta, Mode, Store};
//!
//! struct Pod { name: Option<String>, uid: u64 }
//!
//! let pods = Store::builder(|pod: &Pod| pod.name.clone().ok_or("the pod has no name"))
//!     .identity(|pod| pod.uid)
//!     .build();
//! let fifo = pods.subscribe(Mode::History);
//!
//! pods.update(Pod { name: Some("web".into()), uid: 1 })?;
//! // The watch broke, and the new list holds another pod of that name.
//! let report = pods.replace([Pod { name: Some("web".into()), uid: 2 }])?;
//! assert!(report.refused.is_empty());
//!
//! let changes = fifo.pop()?;
//! let [Delta::Added(_), Delta::Deleted(gone), Delta::Added(new)] = &changes[..] else { panic!() };
//! assert!(gone.is_tombstone());
//! assert_eq!((gone.last_known().uid, new.uid), (1, 2));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Where to look
//!
//! | to | use |
//! |---|---|
//! | write a controller | [`controller`] |
//! | hold objects and write to them | [`Store`], and [`Relist`] for a list in pages |
//! | read them from a handler | [`Reader`], [`Index`], [`Snapshot`] |
//! | give one store several sources | [`Partitions`] |
//! | read your own write | [`Reader::wait_for_version`] |
//! | be told of each change | [`Reader::subscribe`], with a [`Mode`] or [`Ordered`] |
//! | work on changes in parallel, with retries | [`DeltaFifo::run`], or a [`Lease`] by hand |
//! | reconcile by key, across stores | [`WorkQueue`] and its [`follow`](WorkQueue::follow) |
//! | fill a store from a source | [`informer`], or the `kube` module |
//! | clean up what went away during a restart | [`QueueOptions::skip_existing`] |
//! | wait for start-up | [`Reader::wait_synced`], [`wait_all_synced`] |
//! | test a controller | the `testing` module |
//!
//! A call that can wait blocks under its plain name, and has an `_async` twin that needs no
//! particular runtime. Where it takes a time-out, `Duration::MAX` means none.
//!
//! # Informer, work queue, workers
//!
//! ```
//! use std::time::Duration;
//! use deltafifo::informer::Informer;
//! use deltafifo::{Store, WorkQueue};
//!
//! # #[derive(Clone)]
//! struct Pod { name: String, owner: Option<String> }
//!
//! # let source = deltafifo::testing::FakeSource::new();
//! # source.update("web-1".to_owned(), Pod { name: "web-1".into(), owner: Some("web".into()) });
//! let mut builder = Store::keyed_by(|pod: &Pod| pod.name.clone());
//! let by_owner = builder.index(|pod| pod.owner.clone());
//! let pods = builder.build();
//!
//! let work = WorkQueue::new();
//! work.follow(&pods, |_name, pod| pod.owner.clone());
//! let _informer = Informer::spawn(pods.clone(), source)?;
//! pods.wait_synced(Duration::from_secs(60))?;
//!
//! # work.close();
//! // Returns once another thread has called `work.close()`.
//! work.run(4, |owner| {
//!     println!("{owner} has {} pods", by_owner.get(&owner).len());
//!     anyhow::Ok(())
//! });
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # User code
//!
//! A store's functions, handlers, wakers and an object's `Drop` run with no lock held, so they may
//! call back in, and their panics are caught. Only the traits of a [`Key`] are trusted.
//!
//! # Features
//!
//! None is on by default, and each only adds.
//!
//! | feature | adds |
//! |---|---|
//! | `kube` | the `kube` module: a Kubernetes source over kube 5 |
//! | `tracing` | events for refusals, failures and parked keys |
//! | `metrics` | client-go's workqueue metrics for each [named](QueueOptions::name) queue |
//! | `testing` | the `testing` module: a manual clock, a faulty source and the simulation |
//! | `arbitrary` | `testing`, with operations for fuzz targets |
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

pub mod controller;
mod delta;
mod error;
mod fifo;
pub mod informer;
#[cfg(feature = "kube")]
pub mod kube;
mod queue;
mod status;
mod store;
#[cfg(feature = "testing")]
pub mod testing;
mod time;
mod token;
mod type_name;
mod util;
mod wait;
mod work_queue;

pub use delta::{Changes, Deleted, Delta, Deltas};
pub use error::{
    Closed, DeleteError, DeleteErrorKind, ListError, PushError, Refused, ReplaceError, TimedOut,
    Tombstone, TryError, WaitError, WriteError, WriteErrorKind,
};
pub use fifo::{
    Behind, Delivery, DeltaFifo, IntoIter, OrderedFifo, PopStream, SyncError, Syncing,
    wait_all_synced, wait_all_synced_async,
};
pub use queue::lease::Lease;
pub use queue::options::{Mode, Ordered, Priority, QueueOptions};
pub use status::{Health, Lookup, Parked, PartitionStatus, Phase, Refusal, Stats, Written};
pub use store::{
    Index, IndexSnapshot, ListReport, Partitions, Reader, Relist, Snapshot, Store, StoreBuilder,
    Sweep, Undecodable,
};
pub use token::Token;
pub use util::hash::Key;
pub use work_queue::{Follower, WorkQueue};

/// Compiles and runs the snippets in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[cfg(feature = "kube-examples")]
    #[doc = include_str!("../docs/cache.md")]
    mod cache {}
    #[cfg(feature = "kube-examples")]
    #[doc = include_str!("../docs/comparison.md")]
    mod comparison {}
    #[doc = include_str!("../docs/controller.md")]
    mod controller {}
    #[cfg(feature = "kube-examples")]
    #[doc = include_str!("../docs/kubernetes.md")]
    mod kubernetes {}
    #[doc = include_str!("../docs/observability.md")]
    mod observability {}
    #[doc = include_str!("../docs/testing.md")]
    mod testing {}
    #[doc = include_str!("../docs/simulation.md")]
    mod simulation {}
}
