//! Runs the list/watch state machine as a future.

use std::any::TypeId;
use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, Fuse, select};
use futures_util::{FutureExt, StreamExt, stream};
use kube::core::NamespaceResourceScope;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::calls::{ActiveCall, Collection, NextWatch, Selectors, Span};
use super::decoder::{Decoder, Ready};
use super::fingerprints::Fingerprints;
use super::json::ManagedFields;
use super::placement::{OneCluster, Placement};
use super::ticker::Ticker;
use super::{ObjectKey, live_reads};
use crate::informer::{AttachError, Call, Command, InformerOptions, Input, Session};
use crate::store::Store;
use crate::util::sync::OsMutex;
use crate::wait::yield_now;

/// How many inputs in a row are handled before other tasks get a turn.
const INPUTS_PER_TURN: u32 = 32;

/// A source that lists and watches one collection on a Kubernetes API server.
///
/// `T` can be a built-in type, a custom resource or `DynamicObject`. With `PartialObjectMeta<_>`,
/// only metadata is fetched. With [`Slim`](super::Slim), only the fields that you declare are
/// decoded.
#[must_use = "call `attach` and spawn what it returns"]
pub struct KubeSource<T> {
    pub(super) collection: Collection,
    pub(super) settings: Settings,
    pub(super) decodes_to: PhantomData<fn() -> T>,
}

/// How a source lists, watches and decodes.
#[derive(Clone)]
pub(super) struct Settings {
    pub(super) options: InformerOptions,
    pub(super) streaming_lists: bool,
    pub(super) managed_fields: ManagedFields,
    pub(super) skip_unchanged: bool,
}

impl<T: Resource + DeserializeOwned + Send + Sync + 'static> KubeSource<T> {
    /// Creates a source of every object that `api` can list. It needs the `list` and `watch`
    /// permissions.
    ///
    /// If `api` is limited to one namespace, looking up a missing key in any other namespace
    /// returns [`Unknown`](crate::Lookup::Unknown).
    pub fn new(api: Api<T>) -> Self {
        let is_namespaced = TypeId::of::<T::Scope>() == TypeId::of::<NamespaceResourceScope>();
        let span = Span::new(api.namespace(), is_namespaced);
        let path = api.resource_url().to_owned();
        let collection = Collection::new(api.into_client(), path, T::metadata_api(), span);
        let settings = Settings {
            options: InformerOptions::new(),
            streaming_lists: false,
            managed_fields: ManagedFields::Keep,
            skip_unchanged: false,
        };
        Self { collection, settings, decodes_to: PhantomData }
    }

    /// Watches only the objects that match a label selector, such as `app=web,tier!=db`. An object
    /// that stops matching is reported as deleted.
    pub fn labels(mut self, selector: impl Into<String>) -> Self {
        self.collection.selectors.labels = Some(selector.into());
        self
    }

    /// Watches only the objects that match a field selector, such as `spec.nodeName=n1`. An object
    /// that stops matching is reported as deleted.
    pub fn fields(mut self, selector: impl Into<String>) -> Self {
        self.collection.selectors.fields = Some(selector.into());
        self
    }

    /// Fetches every list as a stream through the watch. The server then sends one object at a
    /// time, so neither side holds a whole page in memory.
    ///
    /// A list is fetched in pages instead if the server refuses to stream it, as it does when its
    /// `WatchList` feature gate is off, or if the stream breaks before its end marker.
    pub fn streaming_lists(mut self) -> Self {
        self.settings.streaming_lists = true;
        self
    }

    /// Skips each object's `metadata.managedFields` instead of decoding it. Few controllers read
    /// that field, and it can take more time and memory than the rest of the object.
    pub fn skip_managed_fields(mut self) -> Self {
        self.settings.managed_fields = ManagedFields::Skip;
        self
    }

    /// Makes a relist keep each stored object whose JSON has not changed, instead of decoding it
    /// again. A [`Cache`](super::Cache) always does this.
    ///
    /// The JSON is compared by its length and a 64-bit hash, which take about 60 bytes for each
    /// object. The store's transform does not run again for an object that is kept, so its result
    /// should depend only on the object.
    pub fn skip_unchanged(mut self) -> Self {
        self.settings.skip_unchanged = true;
        self
    }

    /// Sets the page size, the time-outs, the backoff, and the relist and resync periods.
    pub fn options(mut self, options: InformerOptions) -> Self {
        self.settings.options = options;
        self
    }

    /// Makes this the source of `store`, which should come from [`Store::for_resource`]. Nothing
    /// happens until the returned [`Driver`] is spawned or awaited.
    ///
    /// # Errors
    ///
    /// Fails if the store already has a source or is closed.
    pub fn attach(self, store: Store<ObjectKey, T>) -> Result<Driver, AttachError> {
        self.attach_placed(store, OneCluster(PhantomData))
    }

    pub(super) fn attach_placed<P: Placement<Resource = T>>(
        self,
        store: Store<P::Key, P::Object>,
        placement: P,
    ) -> Result<Driver, AttachError> {
        let Settings { options, streaming_lists, managed_fields, skip_unchanged } = self.settings;
        let mut options = options.ordered_versions();
        options.streaming_lists = streaming_lists;
        (options.may_lack_versions, options.reports_version) = (true, true);
        options.traits.has_selector = self.collection.selectors != Selectors::default();
        if let Span::Namespace(namespace) = &self.collection.span {
            options.traits.namespace = Some(namespace.clone());
        }
        let session = Session::attach(store.clone(), options)?;
        let collection = Arc::new(self.collection);
        let (read, answers) = live_reads::serve(Arc::clone(&collection), store.clock().clone());
        store.set_live_reader(Arc::new(move |key, reply| read(P::key_at_source(key), reply)));
        let fingerprints = skip_unchanged.then(|| OsMutex::new(Fingerprints::new()));
        let decoder = Arc::new(Decoder { store, placement, managed_fields, fingerprints });
        let both = async move {
            select(pin!(drive(session, collection, decoder)), pin!(answers)).await;
        };
        Ok(Driver(both.boxed().fuse()))
    }
}

impl<T> fmt::Debug for KubeSource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Selectors { labels, fields } = &self.collection.selectors;
        f.debug_struct("KubeSource")
            .field("labels", labels)
            .field("fields", fields)
            .finish_non_exhaustive()
    }
}

/// A future that keeps a store up to date with an API server. Like kube's client, it needs a tokio
/// runtime.
///
/// The driver never fails. It retries after each error, which the store's
/// [`health`](crate::Reader::health) reports, and it completes when the store is closed. It is safe
/// to drop at any point: an unfinished list deletes nothing, and the store is closed if the driver
/// held its last `Store` handle.
#[must_use = "the driver does nothing unless it is spawned or awaited"]
pub struct Driver(Fuse<BoxFuture<'static, ()>>);

impl Future for Driver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll_unpin(cx)
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}

async fn drive<P: Placement>(
    mut session: Session<P::Key, P::Object, Ready<P>>,
    collection: Arc<Collection>,
    decoder: Arc<Decoder<P>>,
) {
    let mut ticker = Ticker::new(session.clock().clone());
    let mut active: ActiveCall<P> = stream::pending().boxed();
    let mut next_watch = NextWatch::Resumed;
    let mut budget = INPUTS_PER_TURN;
    let mut input = Input::Tick;
    loop {
        let is_tick = matches!(input, Input::Tick);
        next_watch = next_watch.after(&input);
        match session.handle(input) {
            Some(Command::Call(Call::List(request))) => {
                active = Arc::clone(&collection).list(request, Arc::clone(&decoder));
            }
            Some(Command::Call(Call::Watch(request))) => {
                active =
                    Arc::clone(&collection).watch(request, next_watch.take(), Arc::clone(&decoder));
            }
            Some(Command::Rest) => active = stream::pending().boxed(),
            Some(Command::Stop) => return,
            None => {}
        }
        if is_tick {
            session.wake_on_demand(ticker.waker());
        }
        budget -= 1;
        if budget == 0 {
            budget = INPUTS_PER_TURN;
            yield_now().await;
        }
        if session.holds_up_input() {
            yield_now().await;
            input = Input::Tick;
            continue;
        }
        let (deadline, is_busy) = (session.deadline(), session.is_busy());
        let mut has_yielded = false;
        input = poll_fn(|cx| match active.poll_next_unpin(cx) {
            Poll::Ready(input) => {
                ticker.interrupt();
                Poll::Ready(input.unwrap_or(Input::Ended))
            }
            Poll::Pending if !is_busy => ticker.poll_until(deadline, cx).map(|()| Input::Tick),
            Poll::Pending if has_yielded => Poll::Ready(Input::Tick),
            // The connection's task gets a turn before each step, so that events go first.
            Poll::Pending => {
                has_yielded = true;
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        })
        .await;
    }
}
