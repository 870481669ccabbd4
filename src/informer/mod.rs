//! Keeps a store in step with any source that can be listed and watched.
//!
//! Implement [`ListWatch`] and give it to an [`Informer`]. That lists in pages, watches from the
//! list's version, resumes a watch that drops, and lists again when the version has expired or the
//! source was away. The store's [`health`](crate::Reader::health) says how it is going.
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

mod driver;
mod input;
mod options;
mod pacing;
mod paging;
mod protocol;
mod session;
mod sink;
mod state;

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Sender, bounded};
#[cfg(feature = "testing")]
pub(crate) use driver::channel_waker;
pub use options::InformerOptions;
pub use protocol::{ListRequest, Page, SourceError, WatchRequest};
pub(crate) use session::Session;
pub use sink::Sink;
#[cfg(any(feature = "kube", feature = "testing"))]
pub(crate) use {
    crate::store::source::Event,
    input::{Command, Input},
    state::Call,
};

pub use crate::error::AttachError;
use crate::store::Store;
use crate::util::hash::Key;

/// A source of objects with versions, which are only compared for equality unless they are
/// [declared to be ordered](InformerOptions::ordered_versions).
///
/// Each call runs on a thread of its own and may block. One that fails, panics or outlasts its
/// deadline is retried after a backoff. A call that hangs keeps its thread until it returns, and
/// others are made meanwhile.
pub trait ListWatch<K, T>: Send + Sync + 'static {
    /// Returns one page of a consistent snapshot.
    ///
    /// # Errors
    ///
    /// See [`SourceError`] for what each kind leads to.
    fn list(&self, request: ListRequest) -> Result<Page<K, T>, SourceError>;

    /// Puts each change after `request.version` into `sink`, until `request.timeout` has passed or
    /// the sink is closed.
    ///
    /// # Errors
    ///
    /// See [`SourceError`] for what each kind leads to.
    fn watch(&self, request: WatchRequest, sink: &Sink<K, T>) -> Result<(), SourceError>;

    /// Whether [`watch`](Self::watch) honours [`WatchRequest::send_initial_events`]. The informer
    /// asks once, when it starts. The default is `false`.
    ///
    /// If so, each list is first asked for as a stream. If the source refuses that, or the stream
    /// breaks or stalls before its end marker, that list is fetched in pages.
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

/// A thread that keeps a store in step with a [`ListWatch`].
///
/// It runs until this handle is stopped or dropped, or the store is closed. It then drops its
/// handle to the store, which closes the store if that was the last.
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
    /// If the store already has a source or is closed, or no thread can be started.
    pub fn spawn<K: Key, T: Send + Sync + 'static>(
        store: Store<K, T>,
        source: impl ListWatch<K, T>,
    ) -> Result<Self, AttachError> {
        Self::spawn_with(store, source, InformerOptions::new())
    }

    /// [`spawn`](Self::spawn) with other options.
    ///
    /// # Errors
    ///
    /// As for `spawn`.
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

    /// Stops it, as dropping it does. Once this returns it writes no more, and another source can
    /// be attached. It does not wait for a call to the source that is still out.
    pub fn stop(self) {}
}

impl Drop for Informer {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.running.take() else { return };
        drop(stop);
        // A transform runs on that thread and may be the caller.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}
