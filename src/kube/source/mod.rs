//! The source that feeds a store from one collection, and the task that runs it.

mod calls;
mod events;
mod live_reads;

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;

use calls::KubeCalls;
use futures_util::future::select;
use kube::api::ListParams;
use kube::core::Request;
use kube::discovery::Scope;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::decode::{Decoder, Fingerprints, OneCluster, Placement, packed};
use super::key::scope_of;
use super::wire::collection::Collection;
use super::wire::connection::Connection;
use super::{ObjectKey, Packed, Storable};
use crate::informer::{AttachError, Driver, InformerOptions, Session, drive};
use crate::store::{Namespace, Store};
use crate::util::sync::OsMutex;

/// A source that lists and watches one collection on a Kubernetes API server.
///
/// `T` can be a built-in type, a custom resource or `DynamicObject`. With `PartialObjectMeta<_>`,
/// only metadata is fetched. With [`Slim`](super::Slim), only the fields that you declare are
/// decoded. Call [`packed`](Self::packed) to keep whole objects compressed.
///
/// A list comes as a stream through the watch, so neither side holds a whole page in memory. It is
/// fetched in pages instead if the server refuses that, as it does when its `WatchList` feature gate is
/// off, or if the stream breaks before its end marker.
///
/// A relist keeps each stored object whose JSON has not changed, instead of decoding it again. The JSON
/// is compared by its length and a 64-bit hash, which take about 60 bytes for each object. The store's
/// transform does not run again for such an object, so its result should depend only on the object.
#[must_use = "call `attach` and spawn what it returns"]
pub struct KubeSource<T> {
    pub(super) collection: Collection,
    pub(super) settings: Settings,
    decodes_to: PhantomData<fn() -> T>,
}

/// How a source lists, watches and decodes.
#[derive(Clone, Default)]
pub(super) struct Settings {
    pub(super) options: InformerOptions,
    pub(super) paged_lists: bool,
    pub(super) skip_managed_fields: bool,
}

impl<T: Resource + DeserializeOwned + Send + Sync + 'static> KubeSource<T> {
    /// Creates a source of every object that `api` can list. It needs the `list` and `watch`
    /// permissions.
    ///
    /// If `api` is limited to one namespace, looking up a missing key in any other namespace
    /// returns [`Unknown`](crate::Lookup::Unknown).
    pub fn new(api: Api<T>) -> Self {
        let path = api.resource_url().to_owned();
        let namespace = api.namespace().filter(|name| !name.is_empty()).map(Box::from);
        Self::at(Connection::new(api.into_client()), path, namespace, &scope_of::<T::Scope>())
    }

    /// Makes this a source of [`Packed`] objects.
    pub fn packed<F>(self) -> KubeSource<Packed<T, F>> {
        KubeSource { collection: self.collection, settings: self.settings, decodes_to: PhantomData }
    }
}

impl<T: Storable + DeserializeOwned + Send + Sync + 'static> KubeSource<T> {
    /// `path` is that of the collection, within `namespace` if there is one.
    pub(super) fn at(
        connection: Connection,
        path: String,
        namespace: Option<Box<str>>,
        scope: &Scope,
    ) -> Self {
        let collection = Collection {
            connection,
            requests: Request::new(path),
            metadata_only: T::Resource::metadata_api(),
            is_namespaced: *scope == Scope::Namespaced,
            namespace,
            selectors: ListParams::default(),
            version_probe: OsMutex::default(),
        };
        Self { collection, settings: Settings::default(), decodes_to: PhantomData }
    }

    /// Watches only the objects that match a label selector, such as `app=web,tier!=db`. An object
    /// that stops matching is reported as deleted.
    pub fn labels(mut self, selector: impl Into<String>) -> Self {
        self.collection.selectors.label_selector = Some(selector.into());
        self
    }

    /// Watches only the objects that match a field selector, such as `spec.nodeName=n1`. An object
    /// that stops matching is reported as deleted.
    pub fn fields(mut self, selector: impl Into<String>) -> Self {
        self.collection.selectors.field_selector = Some(selector.into());
        self
    }

    /// Fetches lists in pages, without first trying to stream them. Use it with a mock server that
    /// cannot stream a list.
    pub fn paged_lists(mut self) -> Self {
        self.settings.paged_lists = true;
        self
    }

    /// Skips each object's `metadata.managedFields` instead of decoding it. Few controllers read
    /// that field, and it can take more time and memory than the rest of the object.
    pub fn skip_managed_fields(mut self) -> Self {
        self.settings.skip_managed_fields = true;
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
        let Settings { options, paged_lists, skip_managed_fields } = self.settings;
        let mut options = options.ordered_versions();
        options.streaming_lists = !paged_lists;
        // The server keeps no watch cache of Events, so a quiet watch of them gets no bookmarks.
        let has_bookmarks = !self.collection.requests.url_path.ends_with("/events");
        (options.may_lack_versions, options.reports_version) = (true, has_bookmarks);
        options.traits.has_selector = self.collection.selectors != ListParams::default();
        let limit = |name| -> Namespace { (name, namespace_of::<P>) };
        options.traits.namespace = self.collection.namespace.clone().map(limit);
        let session = Session::attach(store.clone(), options)?;
        let (sender, reads) = futures_channel::mpsc::unbounded();
        // A request that cannot be sent is dropped, and its reply then reports the failure.
        let request_read =
            move |key, reply| drop(sender.unbounded_send((P::key_at_source(&key).clone(), reply)));
        store.set_live_reader(Arc::new(request_read));
        let fingerprints = OsMutex::new(Fingerprints::new());
        let is_secret = self.collection.requests.url_path.ends_with("/secrets");
        let packing = OsMutex::new(Some(packed::Source::new(is_secret)));
        let decoder = Decoder { store, placement, skip_managed_fields, fingerprints, packing };
        let both = async move {
            let reads = live_reads::serve(&self.collection, decoder.store.clock(), reads);
            select(pin!(drive(session, KubeCalls::new(&self.collection, &decoder))), pin!(reads))
                .await;
        };
        Ok(Driver::new(both))
    }
}

fn namespace_of<P: Placement>(key: &dyn Any) -> Option<&str> {
    Some(P::key_at_source(key.downcast_ref()?).namespace().unwrap_or_default())
}

impl<T> fmt::Debug for KubeSource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ListParams { label_selector, field_selector, .. } = &self.collection.selectors;
        f.debug_struct("KubeSource")
            .field("labels", label_selector)
            .field("fields", field_selector)
            .finish_non_exhaustive()
    }
}
