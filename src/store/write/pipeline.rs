//! Runs the user's functions on an object, each once, before any lock is taken.

use std::error::Error;
use std::sync::{Arc, Weak};

use crate::error::{Cause, Refused, WriteError, WriteErrorKind};
use crate::store::Store;
use crate::store::state::{Incoming, IndexId, IndexValues, Rejected, Rejection, Stored, Values};
use crate::token::Token;
use crate::util::hash::{Hashed, Key};
use crate::util::unwind::catch;

type Reading<T, R> = Box<dyn Fn(&T) -> Result<R, Cause> + Send + Sync>;
pub(in crate::store) type IndexFn<T> = Reading<T, Values>;
type TokenFn<T> = Box<dyn Fn(&T) -> Token + Send + Sync>;
type Transform<T> = Box<dyn Fn(&mut T) -> Result<(), Cause> + Send + Sync>;

pub(in crate::store) struct Pipeline<K, T> {
    pub(in crate::store) key: Reading<T, K>,
    pub(in crate::store) identity: Option<TokenFn<T>>,
    pub(in crate::store) version: Option<TokenFn<T>>,
    pub(in crate::store) transform: Option<Transform<T>>,
    pub(in crate::store) indexes: Vec<(IndexId, IndexFn<T>)>,
}

/// An object that the store's functions have accepted or refused, and that is not written yet.
pub(crate) enum Prepared<K, T> {
    Accepted(Incoming<K, T>),
    Refused(Box<Refusal<K, T>>),
}

/// What the store records of a refused object, and what the writer is told.
type Refusal<K, T> = (Rejection<K>, WriteError<K, Arc<T>>);

impl<K, T> Prepared<K, T> {
    /// Returns the key's hash and the object as it will be stored, or `None` if it was refused.
    pub(crate) fn accepted(&self) -> Option<(u64, &Arc<T>)> {
        let Self::Accepted(incoming) = self else { return None };
        Some((incoming.key.hash, &incoming.stored.object))
    }
}

/// A form in which a source can hand over an object: as it is, or prepared some time before.
pub(crate) trait IntoPrepared<K, T> {
    fn into_prepared(self, store: &Store<K, T>) -> Prepared<K, T>;
}

impl<K: Key, T> IntoPrepared<K, T> for T {
    /// Moves the object to the heap first, because each move of a large object is a copy.
    #[inline(always)]
    fn into_prepared(self, store: &Store<K, T>) -> Prepared<K, T> {
        store.prepare(None, Arc::new(self), false)
    }
}

impl<K, T> IntoPrepared<K, T> for Prepared<K, T> {
    #[inline]
    fn into_prepared(self, _: &Store<K, T>) -> Self {
        self
    }
}

/// Unwraps an object that was put in an `Arc` before locking, but was never stored.
#[cold]
#[expect(clippy::expect_used, reason = "no clone of it was ever made")]
pub(super) fn reclaim<T>(object: Arc<T>) -> T {
    Arc::into_inner(object).expect("an object that was not stored is not shared")
}

/// Runs user code, and treats its panic as its error.
#[inline(always)]
pub(in crate::store) fn run<R>(function: impl FnOnce() -> Result<R, Cause>) -> Result<R, Cause> {
    catch(function).unwrap_or_else(|panic| Err(panic.into()))
}

pub(in crate::store) fn index_fn<T, I, E>(
    values: impl Fn(&T) -> Result<I, E> + Send + Sync + 'static,
) -> IndexFn<T>
where
    I: IntoIterator<Item: Key>,
    E: Into<Box<dyn Error + Send + Sync>>,
{
    Box::new(move |object| {
        let values: Vec<I::Item> = values(object).map_err(Into::into)?.into_iter().collect();
        Ok(Box::new(values))
    })
}

impl<K, T> Pipeline<K, T> {
    #[inline]
    #[expect(clippy::expect_used, reason = "no clone of it was made yet")]
    pub(super) fn transform(&self, object: &mut Arc<T>) -> Result<(), Cause> {
        let Some(transform) = &self.transform else { return Ok(()) };
        transform(Arc::get_mut(object).expect("an object that is not stored yet is not shared"))
    }

    #[inline]
    fn values(&self, object: &T) -> Result<Vec<IndexValues>, Cause> {
        let mut values = Vec::new();
        for (index, function) in &self.indexes {
            values.push(IndexValues { index: *index, values: Ok(function(object)?) });
        }
        Ok(values)
    }
}

impl<K: Key, T> Store<K, T> {
    /// Runs the store's functions on `object`. The key, identity and version are read before the
    /// transform, which may strip the fields that they come from.
    ///
    /// An object that comes with its `key` is from another store, and is not transformed again. Any
    /// other object must not be shared. A deletion needs only the key and the identity.
    #[inline(always)]
    #[allow(unused_assignments, reason = "`step` is also read after a panic")]
    pub(super) fn prepare(
        &self,
        key: Option<K>,
        object: Arc<T>,
        is_deletion: bool,
    ) -> Prepared<K, T> {
        let (pipeline, hasher, is_forwarded) =
            (&self.writer.pipeline, self.hasher(), key.is_some());
        let (mut step, mut key) = (WriteErrorKind::Unkeyable, key.map(|key| hasher.hash(key)));
        let mut stored = Stored { object, identity: Token::NONE, version: Token::NONE };
        let values = run(|| {
            let Stored { object, identity, version } = &mut stored;
            let key = match &mut key {
                Some(key) => key,
                unknown => unknown.insert(hasher.hash((pipeline.key)(object)?)),
            };
            step = WriteErrorKind::OutsidePartition;
            self.check_partition(&key.key)?;
            step = WriteErrorKind::Identity;
            *identity = pipeline.identity.as_ref().map_or(Token::NONE, |read| read(object));
            if is_deletion {
                return Ok(Vec::new());
            }
            step = WriteErrorKind::Version;
            *version = pipeline.version.as_ref().map_or(Token::NONE, |read| read(object));
            if !is_forwarded {
                step = WriteErrorKind::Transform;
                pipeline.transform(object)?;
            }
            step = WriteErrorKind::Index;
            pipeline.values(object)
        });
        match (key, values) {
            (Some(key), Ok(values)) => Prepared::Accepted(Incoming { key, stored, values }),
            (key, values) => self.refused(step, key, stored, values.err()),
        }
    }

    /// Prepares to write `object` again, if it is the same allocation that the store holds under
    /// `key`. Of the store's functions, only the index functions run.
    pub(crate) fn prepare_again(&self, key: Hashed<K>, object: &Weak<T>) -> Option<Prepared<K, T>> {
        let stored = self.shared().read(|state| {
            let stored = state.get(key.as_ref());
            stored.filter(|stored| Arc::as_ptr(&stored.object) == object.as_ptr()).cloned()
        })?;
        let values = run(|| self.writer.pipeline.values(&stored.object)).ok()?;
        Some(Prepared::Accepted(Incoming { key, stored, values }))
    }

    #[inline]
    pub(super) fn check_partition(&self, key: &K) -> Result<(), Cause> {
        let Some(own) = self.partition_name.as_deref() else { return Ok(()) };
        match self.locate(key).name() {
            Some(name) if name == own => Ok(()),
            Some(name) => Err(format!("it belongs to {name:?}, and not to {own:?}").into()),
            None => Err("the partition function panicked".into()),
        }
    }

    #[cold]
    fn refused(
        &self,
        step: WriteErrorKind,
        key: Option<Hashed<K>>,
        Stored { object, identity, version }: Stored<T>,
        cause: Option<Cause>,
    ) -> Prepared<K, T> {
        // With the owner known, the children of other owners are not in doubt.
        let owner = || self.metadata(&object).map(|metadata| Token::from(metadata.owner));
        let owner = catch(owner).ok().flatten();
        let rejected = Rejected { identity, version, owner, ..Rejected::at(step, cause.as_ref()) };
        let error = Refused::new(step, key.as_ref().map(|key| key.key.clone()), cause, object);
        Prepared::Refused(Box::new((Rejection::new(key, rejected), error)))
    }
}
