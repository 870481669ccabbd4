//! Declares a store's functions and indexes.

use std::convert::Infallible;
use std::error::Error;
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::inbox::Inboxes;
use super::late_index::LateIndexes;
use super::partitions::Partitioner;
use super::shared::StoreShared;
use super::state::{AnyIndexTable, IndexId, IndexTable, Indexes, Layout, PartitionId, StoreState};
use super::write::{Pipeline, index_fn};
use super::{Index, Partitions, Reader, Store, Writer};
use crate::time::clock::Clock;
use crate::token::Token;
use crate::util::hash::{Hasher, Key};
use crate::wait::Monitor;

/// Configures a [`Store`]. Created by [`Store::builder`] or [`Store::keyed_by`].
///
/// On each write, the functions that you give it run once, with no lock held, in this order: key,
/// identity, version, transform, indexes. If a function fails or panics, the object is refused and
/// nothing else changes.
#[must_use = "call `build` to get the store"]
pub struct StoreBuilder<K, T> {
    pipeline: Pipeline<K, T>,
    tables: Vec<(IndexId, Box<dyn AnyIndexTable<K>>)>,
    /// Set by `build`, so that `Index` handles that were returned earlier can find the store.
    built: Arc<OnceLock<Reader<K, T>>>,
    name: Box<str>,
    ignore_unkeyable: bool,
    pub(crate) clock: Clock,
    #[cfg(feature = "controller")]
    pub(super) metadata: Option<super::metadata::MetadataFn<T>>,
}

impl<K: Key, T: Send + Sync + 'static> Store<K, T> {
    /// Returns a builder for a store whose key function can fail.
    ///
    /// ```
    /// # struct Pod { name: Option<String> }
    /// let pods = deltafifo::Store::builder(|pod: &Pod| pod.name.clone().ok_or("no name")).build();
    /// assert!(pods.update(Pod { name: None }).is_err());
    /// ```
    pub fn builder<E>(
        key: impl Fn(&T) -> Result<K, E> + Send + Sync + 'static,
    ) -> StoreBuilder<K, T>
    where
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        StoreBuilder {
            pipeline: Pipeline {
                key: Box::new(move |object| key(object).map_err(Into::into)),
                identity: None,
                version: None,
                transform: None,
                indexes: Vec::new(),
            },
            tables: Vec::new(),
            built: Arc::default(),
            name: std::any::type_name::<T>().into(),
            ignore_unkeyable: false,
            clock: Clock::current(),
            #[cfg(feature = "controller")]
            metadata: None,
        }
    }

    /// Returns a builder for a store whose key function cannot fail.
    pub fn keyed_by(key: impl Fn(&T) -> K + Send + Sync + 'static) -> StoreBuilder<K, T> {
        Self::builder(move |object| Ok::<K, Infallible>(key(object)))
    }
}

impl<K: Key, T: Send + Sync + 'static> StoreBuilder<K, T> {
    /// Names the store in logs and errors. The default is the name of `T`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into().into();
        self
    }

    /// Sets the function that distinguishes an object from an earlier object with the same key, as
    /// a Kubernetes uid does. See [`Token`] for what it can return. If either object has no
    /// identity, the two count as the same object.
    pub fn identity<V: Into<Token>>(
        mut self,
        identity: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Self {
        self.pipeline.identity = Some(Box::new(move |object| identity(object).into()));
        self
    }

    /// Sets the function that distinguishes the states of an object, so that writing the same state
    /// again queues nothing. See [`Token`] for what it can return. Without a version, every write
    /// counts as a change.
    pub fn version<V: Into<Token>>(
        mut self,
        version: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Self {
        self.pipeline.version = Some(Box::new(move |object| version(object).into()));
        self
    }

    /// Adds a function that edits each incoming object before it is stored, typically to drop
    /// unused fields. Transforms run in the order in which they were added.
    pub fn transform(self, transform: impl Fn(&mut T) + Send + Sync + 'static) -> Self {
        self.try_transform(move |object| {
            transform(object);
            Ok::<(), Infallible>(())
        })
    }

    /// Like [`transform`](Self::transform), but the function can refuse the object with an error.
    pub fn try_transform<E>(
        mut self,
        transform: impl Fn(&mut T) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self
    where
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let earlier = self.pipeline.transform.take();
        self.pipeline.transform = Some(Box::new(move |object| {
            earlier.as_ref().map_or(Ok(()), |earlier| earlier(object))?;
            transform(object).map_err(Into::into)
        }));
        self
    }

    /// Lets a relist delete missing objects even when the key function fails on some items.
    ///
    /// By default, a list that contains an item without a key deletes nothing, because that item
    /// could be any stored object, and looking up a missing key returns
    /// [`Unknown`](crate::Lookup::Unknown). With or without this option, the item is returned to
    /// the writer as refused.
    pub fn ignore_unkeyable(mut self) -> Self {
        self.ignore_unkeyable = true;
        self
    }

    /// Adds an index, which is updated atomically with the store. `values` returns any number of
    /// index values for an object, for example in an `Option`, an array or a `Vec`. See [`Index`]
    /// for an example.
    pub fn index<I>(
        &mut self,
        values: impl Fn(&T) -> I + Send + Sync + 'static,
    ) -> Index<K, T, I::Item>
    where
        I: IntoIterator<Item: Key>,
    {
        self.try_index(move |object| Ok::<I, Infallible>(values(object)))
    }

    /// Like [`index`](Self::index), but the function can refuse the object with an error.
    pub fn try_index<I, E>(
        &mut self,
        values: impl Fn(&T) -> Result<I, E> + Send + Sync + 'static,
    ) -> Index<K, T, I::Item>
    where
        I: IntoIterator<Item: Key>,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let id = IndexId::new();
        self.tables.push((id, IndexTable::<K, I::Item>::boxed()));
        self.pipeline.indexes.push((id, index_fn(values)));
        Index::new(Arc::clone(&self.built), id, None)
    }

    /// Builds the store, which starts empty, open and not yet synced.
    #[must_use]
    pub fn build(self) -> Store<K, T> {
        Store {
            writer: self.into_writer(None),
            partition: PartitionId::FIRST,
            partition_name: None,
        }
    }

    /// Builds a store that is split into [`Partitions`], each with its own source. `partition`
    /// returns the name of the partition that a key belongs to.
    #[must_use]
    pub fn build_partitioned(
        self,
        partition: impl Fn(&K) -> &str + Send + Sync + 'static,
    ) -> Partitions<K, T> {
        let partitioner = Partitioner { name_of: Box::new(partition), is_by_namespace: false };
        Partitions { writer: self.into_writer(Some(partitioner)) }
    }

    /// [`build_partitioned`](Self::build_partitioned) for a function that returns the key's
    /// namespace.
    #[cfg(feature = "kube")]
    pub(crate) fn build_namespaced(self, partition: fn(&K) -> &str) -> Partitions<K, T> {
        let partitioner = Partitioner { name_of: Box::new(partition), is_by_namespace: true };
        Partitions { writer: self.into_writer(Some(partitioner)) }
    }

    fn into_writer(self, partitioner: Option<Partitioner<K>>) -> Arc<Writer<K, T>> {
        let Self { pipeline, tables, built, name, ignore_unkeyable, clock, .. } = self;
        let layout = if partitioner.is_some() { Layout::Partitioned } else { Layout::Whole };
        let totals = Arc::default();
        let state = StoreState::new(layout, Indexes::new(tables), Arc::clone(&totals));
        let shared = StoreShared {
            #[cfg(feature = "controller")]
            id: super::StoreId::new(),
            monitor: Monitor::new(state),
            inboxes: Inboxes::new(),
            clock,
            hasher: Hasher::new(),
            name,
            totals,
            late_indexes: LateIndexes::new(),
            partitioner,
            #[cfg(feature = "controller")]
            metadata: self.metadata,
        };
        let reader = built.get_or_init(|| Reader { shared: Arc::new(shared), owner: None }).clone();
        #[cfg(feature = "metrics")]
        super::metrics::register(&reader.shared);
        let close = |shared: &StoreShared<K, T>| shared.write(StoreState::close);
        Arc::new(Writer { reader, pipeline, ignore_unkeyable, close })
    }
}

impl<K, T> fmt::Debug for StoreBuilder<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
