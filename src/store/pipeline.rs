//! Runs the user's functions on an object, each once, before any lock is taken.

use std::error::Error;
use std::sync::Arc;

use super::commit::Stored;
use super::state::{Incoming, IndexId, IndexValues, Rejected, Values};
use crate::error::{Cause, Refused, WriteError, WriteErrorKind};
use crate::token::Token;
use crate::util::hash::{Hashed, Hasher, Key};
use crate::util::unwind::{catch, describe_chain};

type Reading<T, R> = Box<dyn Fn(&T) -> Result<R, Cause> + Send + Sync>;
pub(super) type IndexFn<T> = Reading<T, Values>;
type TokenFn<T> = Box<dyn Fn(&T) -> Token + Send + Sync>;
type Transform<T> = Box<dyn Fn(&mut T) -> Result<(), Cause> + Send + Sync>;

pub(super) struct Pipeline<K, T> {
    pub(super) key: Reading<T, K>,
    pub(super) identity: Option<TokenFn<T>>,
    pub(super) version: Option<TokenFn<T>>,
    pub(super) transform: Option<Transform<T>>,
    pub(super) indexes: Vec<(IndexId, IndexFn<T>)>,
}

/// Which function failed, with the key and identity if they were known by then.
pub(super) struct Fault<K> {
    pub(super) kind: WriteErrorKind,
    key: Option<Hashed<K>>,
    identity: Token,
    version: Token,
    pub(super) owner: Option<Token>,
    cause: Cause,
}

impl<K: Clone> Fault<K> {
    /// Returns a boxed fault, so that the `Result` of a successful write stays small.
    #[cold]
    pub(super) fn new(
        kind: WriteErrorKind,
        key: Option<&Hashed<K>>,
        identity: Token,
        cause: Cause,
    ) -> Box<Self> {
        Box::new(Self {
            kind,
            key: key.cloned(),
            identity,
            version: Token::NONE,
            owner: None,
            cause,
        })
    }

    fn at(mut self: Box<Self>, version: Token) -> Box<Self> {
        self.version = version;
        self
    }

    pub(super) fn rejection(&self) -> (Option<Hashed<K>>, Rejected) {
        let reason = format!("{}: {}", self.kind, describe_chain(&*self.cause));
        let Self { identity, version, owner, .. } = *self;
        let is_misplaced = self.kind == WriteErrorKind::OutsidePartition;
        (self.key.clone(), Rejected { identity, version, owner, is_misplaced, reason })
    }

    pub(super) fn into_write_error<O>(self, object: O) -> WriteError<K, O> {
        let kind = self.kind;
        self.into_error(kind, object)
    }

    pub(super) fn into_error<O, Kind: Copy>(self, kind: Kind, object: O) -> Refused<K, O, Kind> {
        Refused::new(kind, self.key.map(|key| key.key), Some(self.cause), object)
    }
}

/// An object that was accepted, or the fault and the object.
pub(super) type Prepared<K, T> = Result<Incoming<K, T>, Box<(Fault<K>, T)>>;

/// Unwraps an object that was put in an `Arc` before locking, but was never stored.
#[cold]
#[expect(clippy::expect_used, reason = "no clone of it was ever made")]
pub(super) fn reclaim<T>(object: Arc<T>) -> T {
    Arc::into_inner(object).expect("an object that was not stored is not shared")
}

#[inline]
fn run<R>(function: impl FnOnce() -> Result<R, Cause>) -> Result<R, Cause> {
    catch(function).unwrap_or_else(|panic| Err(panic.into()))
}

pub(super) fn index_fn<T, I, E>(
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

#[inline]
pub(super) fn run_index<T>(function: &IndexFn<T>, object: &T) -> Result<Values, Cause> {
    run(|| function(object))
}

#[inline(always)]
fn token<T>(function: Option<&TokenFn<T>>, object: &T) -> Result<Token, Cause> {
    let Some(function) = function else { return Ok(Token::NONE) };
    catch(|| function(object)).map_err(Cause::from)
}

impl<K: Key, T> Pipeline<K, T> {
    /// Runs the remaining functions on `object`, which must not be shared. The key, identity and
    /// version are read before the transform, which may strip the fields that they come from.
    #[inline]
    pub(super) fn prepare(
        &self,
        key: Result<Hashed<K>, Box<Fault<K>>>,
        mut object: Arc<T>,
    ) -> Prepared<K, T> {
        let examine = || {
            let key = key?;
            let identity = self.identity(&key, &object)?;
            let version = self.version(&key, identity, &object)?;
            self.transform(&mut object).map_err(|cause| {
                Fault::new(WriteErrorKind::Transform, Some(&key), identity, cause).at(version)
            })?;
            let values = self.values(&key, identity, &object).map_err(|fault| fault.at(version))?;
            Ok::<_, Box<Fault<K>>>((key, identity, version, values))
        };
        match examine() {
            Ok((key, identity, version, values)) => {
                Ok(Incoming { key, stored: Stored { object, identity, version }, values })
            }
            Err(fault) => Err(Box::new((*fault, reclaim(object)))),
        }
    }

    /// Like `prepare`, but for an object that is already keyed and transformed.
    pub(super) fn prepare_shared(
        &self,
        key: Hashed<K>,
        object: &Arc<T>,
    ) -> Result<Incoming<K, T>, Box<Fault<K>>> {
        let identity = self.identity(&key, object)?;
        let version = self.version(&key, identity, object)?;
        let values = self.values(&key, identity, object).map_err(|fault| fault.at(version))?;
        Ok(Incoming {
            key,
            stored: Stored { object: Arc::clone(object), identity, version },
            values,
        })
    }

    #[inline]
    pub(super) fn key(&self, hasher: &Hasher, object: &T) -> Result<Hashed<K>, Box<Fault<K>>> {
        run(|| (self.key)(object))
            .map(|key| hasher.hash(key))
            .map_err(|cause| Fault::new(WriteErrorKind::Unkeyable, None, Token::NONE, cause))
    }

    #[inline]
    pub(super) fn identity(&self, key: &Hashed<K>, object: &T) -> Result<Token, Box<Fault<K>>> {
        token(self.identity.as_ref(), object)
            .map_err(|cause| Fault::new(WriteErrorKind::Identity, Some(key), Token::NONE, cause))
    }

    #[inline]
    #[expect(clippy::expect_used, reason = "no clone of it was made yet")]
    pub(super) fn transform(&self, object: &mut Arc<T>) -> Result<(), Cause> {
        let Some(transform) = &self.transform else { return Ok(()) };
        let object = Arc::get_mut(object).expect("an object that is not stored yet is not shared");
        run(|| transform(object))
    }

    #[inline]
    fn version(
        &self,
        key: &Hashed<K>,
        identity: Token,
        object: &T,
    ) -> Result<Token, Box<Fault<K>>> {
        token(self.version.as_ref(), object)
            .map_err(|cause| Fault::new(WriteErrorKind::Version, Some(key), identity, cause))
    }

    #[inline]
    pub(super) fn values(
        &self,
        key: &Hashed<K>,
        identity: Token,
        object: &T,
    ) -> Result<Vec<IndexValues>, Box<Fault<K>>> {
        let mut values = Vec::new();
        for (index, function) in &self.indexes {
            let fault = |cause| Fault::new(WriteErrorKind::Index, Some(key), identity, cause);
            let found = run_index(function, object).map_err(fault)?;
            values.push(IndexValues { index: *index, values: Ok(found) });
        }
        Ok(values)
    }
}
