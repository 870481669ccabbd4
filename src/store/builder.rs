//! Declares a store's functions and indexes.

use std::convert::Infallible;
use std::error::Error;
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use super::late_index::LateIndexes;
use super::partitions::Partitioner;
use super::pipeline::{Pipeline, index_fn};
use super::shared::{Locked, StoreShared};
use super::state::{
    AnyIndexTable, IndexId, IndexTable, Indexes, Layout, Locator, PartitionId, StoreState,
};
use super::subscribers::Subscribers;
use super::{Index, Partitions, Reader, Store, Writer};
use crate::time::clock::Clock;
use crate::token::Token;
use crate::util::hash::{Hasher, Key};
use crate::wait::{Monitor, Unlock};

/// Declares a [`Store`]. It comes from [`Store::builder`] or [`Store::keyed_by`].
///
/// On each write the functions run once, with no lock held, in this order: key, identity, version,
/// transform, indexes. If one fails or panics, that object is refused and nothing else changes.
#[must_use = "call `build` to get the store"]
pub struct StoreBuilder<K, T> {
    pipeline: Pipeline<K, T>,
    tables: Vec<(IndexId, Box<dyn AnyIndexTable<K>>)>,
    /// How the indexes that were handed out find the store.
    built: Arc<OnceLock<Reader<K, T>>>,
    name: Box<str>,
    ignore_unkeyable: bool,
    pub(crate) clock: Clock,
    lifecycle: Option<fn(&T, &T) -> bool>,
    key: PhantomData<K>,
}

impl<K: Key, T: Send + Sync + 'static> Store<K, T> {
    /// Starts a store whose key function can fail.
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
            clock: Clock::Real,
            lifecycle: None,
            key: PhantomData,
        }
    }

    /// Starts a store in which every object has a key.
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

    /// Tells an object from an earlier one under the same key, as a uid does. See [`Token`] for
    /// what it can return. Where either object has no identity, the key is the identity.
    pub fn identity<V: Into<Token>>(
        mut self,
        identity: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Self {
        self.pipeline.identity = Some(Box::new(move |object| identity(object).into()));
        self
    }

    /// Tells one state of an object from another, so that writing the same state again queues
    /// nothing. See [`Token`] for what it can return. Without a version, every write is a change.
    pub fn version<V: Into<Token>>(
        mut self,
        version: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Self {
        self.pipeline.version = Some(Box::new(move |object| version(object).into()));
        self
    }

    /// Edits each incoming object before it is stored, typically to drop what nobody reads.
    /// Several transforms run in the order in which they were declared.
    pub fn transform(self, transform: impl Fn(&mut T) + Send + Sync + 'static) -> Self {
        self.try_transform(move |object| {
            transform(object);
            Ok::<(), Infallible>(())
        })
    }

    /// A [`transform`](Self::transform) that can refuse the object.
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
    /// By default it could be any stored object, so a list that holds one deletes nothing and
    /// misses are [`Unknown`](crate::Lookup::Unknown). Either way the writer gets it back.
    pub fn ignore_unkeyable(mut self) -> Self {
        self.ignore_unkeyable = true;
        self
    }

    /// Declares an index, which changes in the same step as the store. `values` gives any number of
    /// values for an object: an `Option`, an array, a `Vec`. See [`Index`] for an example.
    pub fn index<I>(
        &mut self,
        values: impl Fn(&T) -> I + Send + Sync + 'static,
    ) -> Index<K, T, I::Item>
    where
        I: IntoIterator<Item: Key>,
    {
        self.try_index(move |object| Ok::<I, Infallible>(values(object)))
    }

    /// An [`index`](Self::index) whose function can refuse the object.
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

    /// Says which updates no filter of a controller may hide.
    #[cfg(feature = "kube")]
    pub(crate) fn lifecycle(mut self, differs: fn(&T, &T) -> bool) -> Self {
        self.lifecycle = Some(differs);
        self
    }

    /// Makes the store: empty, open, and not yet synced.
    #[must_use]
    pub fn build(self) -> Store<K, T> {
        Store {
            writer: self.into_writer(None),
            partition: PartitionId::FIRST,
            partition_name: None,
        }
    }

    /// Makes a store that is split into [`Partitions`], each with a source of its own. `partition`
    /// gives the name of the one that a key belongs to.
    #[must_use]
    pub fn build_partitioned(
        self,
        partition: impl Fn(&K) -> &str + Send + Sync + 'static,
    ) -> Partitions<K, T> {
        let partitioner = Partitioner { name_of: Box::new(partition), borrowed: Locator::Nowhere };
        Partitions { writer: self.into_writer(Some(partitioner)) }
    }

    /// [`build_partitioned`](Self::build_partitioned) for a function that returns the key's
    /// [`leading_text`](crate::util::hash::leading_text).
    #[cfg(feature = "kube")]
    pub(crate) fn build_by_leading_text(self, partition: fn(&K) -> &str) -> Partitions<K, T> {
        let partitioner =
            Partitioner { name_of: Box::new(partition), borrowed: Locator::LeadingText };
        Partitions { writer: self.into_writer(Some(partitioner)) }
    }

    fn into_writer(self, partitioner: Option<Partitioner<K>>) -> Arc<Writer<K, T>> {
        let Self { pipeline, tables, built, name, ignore_unkeyable, clock, lifecycle, .. } = self;
        let layout = if partitioner.is_some() { Layout::Partitioned } else { Layout::Whole };
        let totals = Arc::default();
        let state = StoreState::new(layout, Indexes::new(tables), Arc::clone(&totals));
        let shared = StoreShared {
            monitor: Monitor::new(Locked { state, subscribers: Subscribers::new() }),
            clock,
            hasher: Hasher::new(),
            name,
            totals,
            late_indexes: LateIndexes::new(),
            partitioner,
            presence_checks: Default::default(),
            lifecycle,
            publishing: AtomicBool::new(false),
        };
        let reader = built.get_or_init(|| Reader::new(shared)).clone();
        let close = |shared: &StoreShared<K, T>| shared.write(Unlock::Fast, StoreState::close);
        Arc::new(Writer { reader, pipeline, ignore_unkeyable, close })
    }
}

impl<K, T> fmt::Debug for StoreBuilder<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
