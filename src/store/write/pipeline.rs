//! Runs the user's functions on an object, each once, before any lock is taken.

use std::error::Error;
use std::sync::Arc;

use super::{Undecodable, Write};
use crate::error::{Cause, Refused, WriteError, WriteErrorKind};
use crate::store::Store;
use crate::store::state::{Incoming, IndexId, IndexValues, RefusalRecord, Stored, Values};
use crate::token::Token;
use crate::util::hash::{Hashed, Key};
use crate::util::unwind::{DropGuard, catch, describe_chain};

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

/// The error of a write of any kind.
pub(super) type Unwritten<K, T> = WriteError<K, Write<K, T>>;

/// A write that the store's functions have accepted or refused, and that is not applied yet.
pub(crate) enum Prepared<K, T> {
    Update(Incoming<K, T>),
    Delete {
        key: Hashed<K>,
        identity: Token,
        /// `None` for a deletion by key.
        object: Option<DropGuard<Arc<T>>>,
        /// Whether the transform has succeeded on `object`. If not, consumers get a tombstone.
        is_final: bool,
    },
    /// What the store records, unless it ignores unkeyable objects, and what the writer is told, unless
    /// it has reported the object itself.
    Refused(Option<Box<RefusalRecord<K>>>, Option<Box<Unwritten<K, T>>>),
}

impl<K, T> Prepared<K, T> {
    /// Returns the key's hash and the object as it will be stored, or `None` if it was refused.
    #[cfg(feature = "kube")]
    pub(crate) fn accepted(&self) -> Option<(u64, &Arc<T>)> {
        let Self::Update(incoming) = self else { return None };
        Some((incoming.key.hash, &incoming.stored.object))
    }

    /// Makes an update count as a change even if the store has its version.
    #[cfg(feature = "kube")]
    pub(crate) fn mark_as_changed(&mut self) {
        if let Self::Update(incoming) = self {
            incoming.is_changed = true;
        }
    }

    #[inline]
    pub(super) fn key(&self) -> Option<&Hashed<K>> {
        match self {
            Self::Update(Incoming { key, .. }) | Self::Delete { key, .. } => Some(key),
            Self::Refused(..) => None,
        }
    }

    /// Returns the error of this write if the store is closed.
    #[cold]
    pub(super) fn into_error(self) -> Option<Unwritten<K, T>>
    where
        K: Clone,
    {
        let (key, write) = match self {
            Self::Update(Incoming { key, stored, .. }) => {
                (key.key, Write::Update(reclaim(stored.object)))
            }
            Self::Delete { key, object: Some(last), .. } => (key.key, Write::Delete(reclaim(last))),
            Self::Delete { key, .. } => (key.key.clone(), Write::DeleteKey(key.key)),
            Self::Refused(_, error) => return error.map(|error| *error),
        };
        Some(Refused::new(WriteErrorKind::Closed, Some(key), None, write))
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
        store.prepare(Arc::new_cyclic(|_| self), false)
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
fn reclaim<T>(object: DropGuard<Arc<T>>) -> T {
    Arc::into_inner(object.into_inner()).expect("an object that was not stored is not shared")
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
    fn transform(&self, object: &mut Arc<T>) -> Result<(), Cause> {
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
    #[inline]
    pub(crate) fn prepare_item(
        &self,
        item: Result<impl IntoPrepared<K, T>, Undecodable<K>>,
    ) -> Prepared<K, T> {
        item.map_or_else(|refused| refused.prepare(self), |object| object.into_prepared(self))
    }

    pub(crate) fn prepare_write(&self, write: Write<K, T>) -> Prepared<K, T> {
        let key = match write {
            Write::Update(object) => return object.into_prepared(self),
            Write::Delete(object) => return self.prepare(Arc::new(object), true),
            Write::DeleteKey(key) => self.hasher().hash(key),
        };
        let Err(cause) = self.check_partition(&key.key) else {
            return Prepared::Delete { key, identity: Token::NONE, object: None, is_final: false };
        };
        let (write, step) = (Write::DeleteKey(key.key.clone()), WriteErrorKind::OutsidePartition);
        self.failed(step, Some(cause), RefusalRecord::new(Some(key), String::new()), write)
    }

    /// Runs the store's functions on `object`, which must not be shared. The key, identity and version
    /// are read before the transform, which may strip the fields that they come from. A deletion needs
    /// only the key and the identity.
    #[inline(always)]
    #[allow(unused_assignments, reason = "`step` is also read after a panic")]
    fn prepare(&self, mut object: Arc<T>, is_deletion: bool) -> Prepared<K, T> {
        let (pipeline, mut step, mut key) =
            (&self.writer.pipeline, WriteErrorKind::Unkeyable, None);
        let (mut identity, mut version) = (Token::NONE, Token::NONE);
        let values = run(|| {
            let key = key.insert(self.hasher().hash((pipeline.key)(&object)?));
            step = WriteErrorKind::OutsidePartition;
            self.check_partition(&key.key)?;
            step = WriteErrorKind::Identity;
            identity = pipeline.identity.as_ref().map_or(Token::NONE, |read| read(&object));
            if is_deletion {
                return Ok(Vec::new());
            }
            step = WriteErrorKind::Version;
            version = pipeline.version.as_ref().map_or(Token::NONE, |read| read(&object));
            step = WriteErrorKind::Transform;
            pipeline.transform(&mut object)?;
            step = WriteErrorKind::Index;
            pipeline.values(&object)
        });
        let mut object = DropGuard::new(object);
        match (key, values) {
            (Some(key), Ok(_)) if is_deletion => {
                let is_final = run(|| pipeline.transform(&mut object)).is_ok();
                Prepared::Delete { key, identity, object: Some(object), is_final }
            }
            (Some(key), Ok(values)) => Prepared::Update(Incoming {
                key,
                stored: Stored { object, identity, version },
                values,
                is_changed: false,
            }),
            (key, values) => {
                let owner = None;
                // With the owner known, the children of other owners are not in doubt.
                #[cfg(feature = "controller")]
                let owner = catch(|| Some(self.metadata(&object)?.owner.into())).unwrap_or(owner);
                let record = RefusalRecord {
                    identity,
                    version,
                    owner,
                    ..RefusalRecord::new(key, String::new())
                };
                let write = if is_deletion { Write::Delete } else { Write::Update };
                self.failed(step, values.err(), record, write(reclaim(object)))
            }
        }
    }

    /// Prepares to write `object` again, if it is the same allocation that the store holds under
    /// `key`. Of the store's functions, only the index functions run.
    #[cfg(feature = "kube")]
    pub(crate) fn prepare_again(
        &self,
        key: Hashed<K>,
        object: &std::sync::Weak<T>,
    ) -> Option<Prepared<K, T>> {
        let stored = self.shared.read(|state| {
            let stored = state.get(key.as_ref());
            stored.filter(|stored| Arc::as_ptr(&stored.object) == object.as_ptr()).cloned()
        })?;
        let values = run(|| self.writer.pipeline.values(&stored.object)).ok()?;
        Some(Prepared::Update(Incoming { key, stored, values, is_changed: false }))
    }

    #[inline]
    fn check_partition(&self, key: &K) -> Result<(), Cause> {
        let Some(own) = self.partition_name.as_deref() else { return Ok(()) };
        match self.locate(key) {
            Some(name) if name == own => Ok(()),
            Some(name) => Err(format!("it belongs to {name:?}, and not to {own:?}").into()),
            None => Err("the partition function panicked".into()),
        }
    }

    /// Refuses a write, one step of which has failed.
    #[cold]
    fn failed(
        &self,
        step: WriteErrorKind,
        cause: Option<Cause>,
        mut record: RefusalRecord<K>,
        write: Write<K, T>,
    ) -> Prepared<K, T> {
        let why = cause.as_ref().map(|cause| describe_chain(&**cause)).unwrap_or_default();
        record.reason = format!("{step}: {why}");
        record.is_misplaced = step == WriteErrorKind::OutsidePartition;
        let error = Refused::new(step, record.key.clone().map(|key| key.key), cause, write);
        Prepared::Refused(self.report(record), Some(Box::new(error)))
    }
}
