//! A source that is one async function, which lists.

use futures_util::FutureExt;
use futures_util::stream::{BoxStream, StreamExt};

use super::input::Input;
use super::state::Call;
use super::task::{Calls, Driver, drive};
use super::{AttachError, InformerOptions, ListRequest, Page, Session, SourceError};
use crate::store::Store;
use crate::util::hash::Key;
use crate::util::unwind::{catch, catch_async};

/// Keeps a store up to date with an async API that can be listed, but not watched. The returned future
/// does the work, on any runtime.
///
/// It calls `list` for each page, and lists again as a [`ListWatch`](super::ListWatch::watch) without a
/// watch does. A call that fails, panics or times out is repeated after a backoff.
///
/// ```
/// use std::time::Duration;
/// use deltafifo::Store;
/// use deltafifo::informer::{self, InformerOptions, Page};
///
/// async fn open_ports() -> std::io::Result<Vec<u16>> {
///     Ok(vec![80, 443])
/// }
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let ports = Store::keyed_by(|port: &u16| *port).version(|_| 1).build();
/// let hourly = InformerOptions::new().relist_every(Duration::from_secs(3600));
/// let list = |_request| async { Ok(Page::new(open_ports().await?, "")) };
/// tokio::spawn(informer::poll(ports.clone(), hourly, list)?);
/// ports.wait_synced_async(Duration::from_secs(30)).await?;
/// assert_eq!(ports.keys(), [80, 443]);
/// # Ok(())
/// # }
/// ```
///
/// # Errors
///
/// Fails if the store already has a source or is closed.
pub fn poll<K, T, R>(
    store: Store<K, T>,
    options: InformerOptions,
    list: impl FnMut(ListRequest) -> R + Send + 'static,
) -> Result<Driver, AttachError>
where
    K: Key,
    T: Send + Sync + 'static,
    R: Future<Output = Result<Page<K, T>, SourceError>> + Send + 'static,
{
    Ok(Driver::new(drive(Session::attach(store, options)?, Polled(list))))
}

struct Polled<F>(F);

impl<K: Key, T: Send + Sync + 'static, F, R> Calls<'static, Input<K, T>> for Polled<F>
where
    F: FnMut(ListRequest) -> R,
    R: Future<Output = Result<Page<K, T>, SourceError>> + Send + 'static,
{
    fn open(&mut self, call: Call) -> BoxStream<'static, Input<K, T>> {
        let listing = match call {
            Call::List(request) => catch(|| (self.0)(request)).map_err(SourceError::panicked),
            Call::Watch(_) => Err(SourceError::no_watch()),
        };
        let page = catch_async(async { listing?.await });
        let page = page.map(|it| it.unwrap_or_else(|it| Err(SourceError::panicked(it))));
        page.map(|page| page.map_or_else(Input::Failed, Input::Page)).into_stream().boxed()
    }
}
