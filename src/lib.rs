//! A typed, keyed queue of changes, with a controller on top, for Kubernetes or for any source that
//! can be listed and watched.
//!
//! A [`Store`] holds the current objects, and a [`DeltaFifo`] delivers each change to them. If the
//! watch missed a deletion, the next list turns it into a typed tombstone with the object's last
//! known state. An object without a valid key is refused with an error that returns the object.
//! Neither can cause a panic.
//!
//! ```
//! use deltafifo::{Delta, Mode, Store};
//!
//! struct Pod { name: Option<&'static str>, node: &'static str }
//!
//! let pods = Store::builder(|pod: &Pod| pod.name.ok_or("the pod has no name")).build();
//! let fifo = pods.subscribe(Mode::History);
//! pods.update(Pod { name: Some("web"), node: "node-a" })?;
//!
//! let unkeyable = pods.update(Pod { name: None, node: "node-b" }).unwrap_err();
//! assert_eq!(unkeyable.into_object().node, "node-b");
//!
//! // The watch broke, and the new list lacks the pod.
//! let _ = pods.replace([])?;
//!
//! let changes = fifo.pop()?;
//! let [Delta::Added(_), Delta::Deleted(gone)] = &changes[..] else { panic!() };
//! assert!(gone.is_tombstone());
//! assert_eq!(gone.last_known().node, "node-a");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # The controller
//!
//! A `controller::Controller` calls your handler with a key whenever that key's
//! object changes, or anything else that the handler read. It retries failures, delivers deletions
//! with the object's last state, and can hold a key back until the stores show the handler's own
//! writes.
//!
//! ```
//! use deltafifo::Store;
//! use deltafifo::controller::{Action, Controller};
//!
//! struct App { name: String, config: String }
//! struct Config { name: String, colour: String }
//!
//! // In a real program, `kube::Cache` or an informer keeps these stores up to date.
//! let apps = Store::keyed_by(|app: &App| app.name.clone()).build();
//! let configs = Store::keyed_by(|config: &Config| config.name.clone()).build();
//! let _ = apps.replace([App { name: "shop".into(), config: "theme".into() }])?;
//! let _ = configs.replace([Config { name: "theme".into(), colour: "green".into() }])?;
//!
//! let controller = Controller::new(&apps)
//!     .reads(&configs)
//!     .workers(4)
//!     .on_failure(|name, failure| eprintln!("{name}: {}", failure.message()));
//! # let handle = controller.handle();
//!
//! // This blocks until the controller is stopped. `run_async` takes an async handler.
//! controller.run(|name, cx| {
//! #   handle.stop(std::time::Duration::ZERO);
//!     let Some(app) = cx.object() else {
//!         println!("{name} was deleted");
//!         return Ok(Action::Done);
//!     };
//!     // The read is tracked, so the app runs again when its config changes.
//!     if let Some(config) = cx.get(&configs, &app.config)? {
//!         println!("{name} is {}", config.colour);
//!     }
//!     Ok(Action::Done)
//! })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Where to look
//!
//! | to | use |
//! |---|---|
//! | hold objects and write to them | [`Store`], [`Store::write_batch`] for many writes, and [`Relist`] for a list in pages |
//! | read them from a handler | [`Reader`], [`Index`], [`Snapshot`] |
//! | give one store several sources | [`Partitions`] |
//! | read your own write | [`Reader::wait_for_version`] |
//! | be told of each change | [`Reader::subscribe`], with a [`Mode`] or [`Ordered`] |
//! | work on changes in parallel, with retries | [`DeltaFifo::run`], or a [`Lease`] by hand |
//! | reconcile by key, across stores | [`WorkQueue`] and its [`follow`](WorkQueue::follow) |
//! | keep one tenant from holding up the others | [`Fairness`] |
//! | fill a store from a source | [`informer`], or the `kube` module |
//! | clean up what went away during a restart | [`QueueOptions::skip_existing`] |
//! | wait for start-up | [`Reader::wait_synced`], [`wait_all_synced`] |
//! | write a controller | the `controller` module |
//! | watch Kubernetes objects | `kube::Cache`, with the `kube` feature |
//! | test a controller | the `testing` module |
//!
//! Each call that can wait has a blocking version, and an `_async` version that works on any
//! runtime. A time-out of `Duration::MAX` means no limit.
//!
//! # The informer and the work queue
//!
//! An [`Informer`](informer::Informer) keeps a store up to date, and a [`WorkQueue`] hands the keys
//! of its changes to workers.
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
//! Your key, index and transform functions, your handlers, wakers and an object's `Drop` all run
//! with no lock held. They may call back into this crate, and their panics are caught. The only
//! exception is the trait methods of a [`Key`], which must not panic or call back in.
//!
//! # Features
//!
//! Only `controller` is on by default, and each feature only adds to the API.
//!
//! | feature | adds |
//! |---|---|
//! | `controller` | the `controller` module. Without it, the crate is the store, its queues and the informer. |
//! | `kube` | the `kube` module: a shared cache, a source and controller helpers for kube 5 |
//! | `manager` | `kube::manager`: an election, shards, probes and signals. It turns on `kube`, `tracing` and `metrics`. |
//! | `tracing` | events for refusals, failures and parked keys, and a span for each run of a controller |
//! | `metrics` | client-go's workqueue metrics for each [named](QueueOptions::name) queue, and controller-runtime's reconcile metrics |
//! | `testing` | the `testing` module: a manual clock, a faulty source and the simulation |
//! | `kube-testing` | `kube` and `testing`, with an API server in memory for tests and simulations |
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

#[cfg(feature = "controller")]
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
#[cfg(feature = "controller")]
mod type_name;
mod util;
mod wait;
mod work_queue;

pub use delta::{Changes, Deleted, Delta, Deltas};
pub use error::{
    Closed, ListError, PushError, Refused, ReplaceError, TimedOut, Tombstone, TryError, WaitError,
    WriteError, WriteErrorKind,
};
pub use fifo::{
    Behind, Delivery, DeltaFifo, IntoIter, OrderedFifo, PopStream, SyncError, Syncing,
    wait_all_synced, wait_all_synced_async,
};
pub use queue::fairness::Fairness;
pub use queue::lease::Lease;
pub use queue::options::{Mode, Ordered, Priority, QueueOptions};
pub use status::{Health, Lookup, Parked, PartitionStatus, Phase, Refusal, Stats, Written};
pub use store::{
    Index, IndexSnapshot, ListReport, Partitions, Reader, Relist, Snapshot, Store, StoreBuilder,
    Sweep, Undecodable, Write,
};
pub use token::Token;
pub use util::hash::Key;
pub use work_queue::WorkQueue;

/// Compiles and runs the snippets in the manual.
#[cfg(doctest)]
mod manual {
    #[cfg(feature = "kube-examples")]
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/choosing.md")]
    mod choosing {}
    #[cfg(feature = "kube-examples")]
    #[doc = include_str!("../docs/how-to.md")]
    mod how_to {}
    #[cfg(feature = "kube-examples")]
    #[doc = include_str!("../docs/kubernetes.md")]
    mod kubernetes {}
    #[doc = include_str!("../docs/testing.md")]
    mod testing {}
}
