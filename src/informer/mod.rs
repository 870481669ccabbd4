//! Keeps a store up to date with any source that can be listed and watched.
//!
//! Implement [`ListWatch`] and pass it to an [`Informer`]. The informer lists in pages, watches
//! from the list's version, and resumes the watch when it drops. It lists again when the version
//! has expired or the source was unreachable. The store's [`health`](crate::Reader::health) reports
//! the informer's state and its last error. For an async API that can only be listed, use [`poll`].
//!
//! ```
//! use std::time::Duration;
//! use deltafifo::Store;
//! use deltafifo::informer::{Informer, ListRequest, ListWatch, Page, Sink, SourceError, WatchRequest};
//!
//! struct Ports;
//!
//! impl ListWatch<u16, u16> for Ports {
//!     fn list(&self, _: ListRequest) -> Result<Page<u16, u16>, SourceError> {
//!         Ok(Page::new([80, 443], "1"))
//!     }
//!
//!     fn watch(&self, request: WatchRequest, sink: &Sink<u16, u16>) -> Result<(), SourceError> {
//!         sink.connected()?;
//!         // A real source sends each change after `request.version` here.
//!         let _ = sink.wait_closed(request.timeout);
//!         Ok(())
//!     }
//! }
//!
//! let ports = Store::keyed_by(|port: &u16| *port).build();
//! let informer = Informer::spawn(ports.clone(), Ports)?;
//! ports.wait_synced(Duration::from_secs(30))?;
//! assert_eq!(ports.keys(), [80, 443]);
//! informer.stop();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod catch_up;
mod driver;
mod input;
mod options;
mod pacing;
mod paging;
mod polled;
mod protocol;
mod session;
mod sink;
mod state;
mod task;
mod ticker;

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Sender, bounded};
#[cfg(feature = "testing")]
pub(crate) use driver::channel_waker;
#[cfg(feature = "testing")]
pub(crate) use input::Command;
#[cfg(feature = "kube")]
pub(crate) use input::Items;
pub use options::InformerOptions;
pub use polled::poll;
pub use protocol::{ListRequest, Page, SourceError, WatchRequest};
pub(crate) use session::Session;
pub use sink::Sink;
pub use task::Driver;
#[cfg(feature = "kube")]
pub(crate) use task::{Calls, drive};
#[cfg(any(feature = "kube", feature = "testing"))]
pub(crate) use {input::Input, state::Call};

pub use crate::error::AttachError;
use crate::store::Store;
use crate::util::hash::Key;

/// A source of objects that can be listed and watched. Its versions are only compared for equality,
/// unless you [declare them to be ordered](InformerOptions::ordered_versions).
///
/// Each call runs on its own thread and may block. A call that fails, panics or times out is
/// retried after a backoff. A call that hangs occupies its thread until it returns, but does not
/// prevent further calls.
pub trait ListWatch<K, T>: Send + Sync + 'static {
    /// Returns one page of a consistent snapshot.
    ///
    /// # Errors
    ///
    /// Return the kind of [`SourceError`] that tells the informer how to recover.
    fn list(&self, request: ListRequest) -> Result<Page<K, T>, SourceError>;

    /// Sends each change after `request.version` to `sink`, until `request.timeout` has passed or
    /// the sink is closed.
    ///
    /// A source that cannot be watched leaves this out, and is [polled](crate::Phase::Polling). It is listed
    /// again after [`relist_every`](InformerOptions::relist_every), or else about every 30 s, and whenever the
    /// store has to catch up with a write. Give that store a [version](crate::StoreBuilder::version), or each
    /// list counts as a change to every object.
    ///
    /// # Errors
    ///
    /// Return the kind of [`SourceError`] that tells the informer how to recover.
    fn watch(&self, request: WatchRequest, sink: &Sink<K, T>) -> Result<(), SourceError> {
        let _ = (request, sink);
        Err(SourceError::no_watch())
    }

    /// Returns `true` if [`watch`](Self::watch) supports [`WatchRequest::send_initial_events`]. The
    /// informer calls this once, when it starts. The default is `false`.
    ///
    /// If this returns `true`, the informer first requests each list as a stream. It fetches that
    /// list in pages instead if the source refuses, or if the stream breaks or stalls before its
    /// end marker.
    ///
    /// ```
    /// use std::time::Duration;
    /// use deltafifo::Store;
    /// use deltafifo::informer::{Informer, ListRequest, ListWatch, Page, Sink, SourceError, WatchRequest};
    ///
    /// struct Ports;
    ///
    /// impl ListWatch<u16, u16> for Ports {
    ///     fn list(&self, _: ListRequest) -> Result<Page<u16, u16>, SourceError> {
    ///         Ok(Page::new([80], "1"))
    ///     }
    ///
    ///     fn watch(&self, request: WatchRequest, sink: &Sink<u16, u16>) -> Result<(), SourceError> {
    ///         sink.connected()?;
    ///         if request.send_initial_events {
    ///             sink.update(80, "")?;
    ///             sink.initial_events_end("1")?;
    ///         }
    ///         let _ = sink.wait_closed(request.timeout);
    ///         Ok(())
    ///     }
    ///
    ///     fn streams_lists(&self) -> bool {
    ///         true
    ///     }
    /// }
    ///
    /// let ports = Store::keyed_by(|port: &u16| *port).build();
    /// let _informer = Informer::spawn(ports.clone(), Ports)?;
    /// ports.wait_synced(Duration::from_secs(30))?;
    /// assert_eq!(ports.keys(), [80]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    fn streams_lists(&self) -> bool {
        false
    }
}

impl<K, T, S: ListWatch<K, T> + ?Sized> ListWatch<K, T> for Arc<S> {
    fn list(&self, request: ListRequest) -> Result<Page<K, T>, SourceError> {
        S::list(self, request)
    }

    fn watch(&self, request: WatchRequest, sink: &Sink<K, T>) -> Result<(), SourceError> {
        S::watch(self, request, sink)
    }

    fn streams_lists(&self) -> bool {
        S::streams_lists(self)
    }
}

/// A thread that keeps a store up to date with a [`ListWatch`].
///
/// The thread runs until this handle is stopped or dropped, or the store is closed. The thread then
/// drops its [`Store`] handle, which closes the store if no other `Store` handle is left.
#[derive(Debug)]
#[must_use = "dropping the informer stops it"]
pub struct Informer {
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Informer {
    /// Starts an informer with the default [`InformerOptions`].
    ///
    /// # Errors
    ///
    /// Fails if the store already has a source or is closed, or if the thread cannot be started.
    pub fn spawn<K: Key, T: Send + Sync + 'static>(
        store: Store<K, T>,
        source: impl ListWatch<K, T>,
    ) -> Result<Self, AttachError> {
        Self::spawn_with(store, source, InformerOptions::new())
    }

    /// Starts an informer with the given options.
    ///
    /// # Errors
    ///
    /// Returns the same errors as [`spawn`](Self::spawn).
    pub fn spawn_with<K: Key, T: Send + Sync + 'static>(
        store: Store<K, T>,
        source: impl ListWatch<K, T>,
        options: InformerOptions,
    ) -> Result<Self, AttachError> {
        let options = InformerOptions { streaming_lists: source.streams_lists(), ..options };
        let session = Session::attach(store, options)?;
        let (stop, stopped) = bounded(0);
        let thread = thread::Builder::new().name("deltafifo-informer".to_owned());
        let thread = thread
            .spawn(move || driver::drive(session, source, &stopped))
            .map_err(AttachError::Thread)?;
        Ok(Self { running: Some((stop, thread)) })
    }

    /// Stops the informer, which is the same as dropping it. Once this returns, the informer makes
    /// no more writes, and another source can be attached to the store. This does not wait for a
    /// `list` or `watch` call that is still running.
    pub fn stop(self) {}
}

impl Drop for Informer {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.running.take() else { return };
        drop(stop);
        // A transform runs on the informer's thread and may drop this handle. A thread cannot join
        // itself.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}
