//! Runs the user's functions on an object, each once, before any lock is taken.

use std::fmt::{Debug, Display};
use std::sync::Arc;

use crate::error::{Cause, Refused, WriteError, WriteErrorKind};
use crate::guard::{catch, describe_chain};
use crate::key::{Hashed, Hasher, Key};
use crate::state::{Incoming, Rejection, Values, Version};
use crate::token::Token;

pub(super) type Reading<T, R> = Box<dyn Fn(&T) -> Result<R, Cause> + Send + Sync>;
type TokenFn<T> = Box<dyn Fn(&T) -> Token + Send + Sync>;
type Transform<T> = Box<dyn Fn(&mut T) -> Result<(), Cause> + Send + Sync>;

pub(super) struct Pipeline<K, T> {
    pub(super) key: Reading<T, K>,
    pub(super) identity: Option<TokenFn<T>>,
    pub(super) version: Option<TokenFn<T>>,
    pub(super) transform: Option<Transform<T>>,
    pub(super) indexes: Vec<Reading<T, Values>>,
}

/// All that the functions said about an object that they accepted.
pub(super) struct Facts<K> {
    pub(super) key: Hashed<K>,
    identity: Token,
    version: Token,
    values: Vec<Values>,
}

impl<K> Facts<K> {
    #[inline]
    pub(super) fn about<T>(self, object: Arc<T>) -> Incoming<K, T> {
        let Self { key, identity, version, values } = self;
        Incoming { key, state: Version { object, identity, version }, values }
    }
}

/// Which function failed, and what was known by then.
pub(super) struct Fault<K> {
    pub(super) kind: WriteErrorKind,
    key: Option<Hashed<K>>,
    identity: Token,
    cause: Cause,
}

impl<K: Clone + Debug> Fault<K> {
    pub(super) fn rejection(&self) -> Rejection<K> {
        let reason = format!("{}: {}", self.kind, describe_chain(&*self.cause));
        Rejection { key: self.key.clone(), identity: self.identity, reason }
    }

    pub(super) fn into_write_error<O>(self, object: O) -> WriteError<K, O> {
        let kind = self.kind;
        self.into_error(kind, object)
    }

    pub(super) fn into_error<O, Kind: Display + Copy>(
        self,
        kind: Kind,
        object: O,
    ) -> Refused<K, O, Kind> {
        Refused::new(kind, self.key.map(|key| key.key), Some(self.cause), object)
    }
}

#[inline]
fn run<R>(function: impl FnOnce() -> Result<R, Cause>) -> Result<R, Cause> {
    catch(function).unwrap_or_else(|panic| Err(panic.into()))
}

#[inline]
fn token<T>(function: Option<&TokenFn<T>>, object: &T) -> Result<Token, Cause> {
    function.map_or(Ok(Token::NONE), |function| run(|| Ok(function(object))))
}

impl<K: Key, T> Pipeline<K, T> {
    /// Key, identity and version are read before the transform, which may strip what they read.
    #[inline]
    pub(super) fn prepare(&self, hasher: &Hasher, object: &mut T) -> Result<Facts<K>, Fault<K>> {
        let facts = self.facts(self.key(hasher, object)?, object)?;
        match self.transform(object) {
            Ok(()) => self.index(facts, object),
            Err(cause) => Err(facts.fault(WriteErrorKind::Transform, cause)),
        }
    }

    /// For an object that is already keyed and transformed.
    pub(super) fn prepare_shared(&self, key: Hashed<K>, object: &T) -> Result<Facts<K>, Fault<K>> {
        self.index(self.facts(key, object)?, object)
    }

    #[inline]
    pub(super) fn key(&self, hasher: &Hasher, object: &T) -> Result<Hashed<K>, Fault<K>> {
        match run(|| (self.key)(object)) {
            Ok(key) => Ok(hasher.hash(key)),
            Err(cause) => Err(Fault {
                kind: WriteErrorKind::Unkeyable,
                key: None,
                identity: Token::NONE,
                cause,
            }),
        }
    }

    #[inline]
    pub(super) fn identify(
        &self,
        key: Hashed<K>,
        object: &T,
    ) -> Result<(Hashed<K>, Token), Fault<K>> {
        match token(self.identity.as_ref(), object) {
            Ok(identity) => Ok((key, identity)),
            Err(cause) => Err(Fault {
                kind: WriteErrorKind::Identity,
                key: Some(key),
                identity: Token::NONE,
                cause,
            }),
        }
    }

    #[inline]
    pub(super) fn transform(&self, object: &mut T) -> Result<(), Cause> {
        self.transform.as_ref().map_or(Ok(()), |transform| run(|| transform(object)))
    }

    #[inline]
    fn facts(&self, key: Hashed<K>, object: &T) -> Result<Facts<K>, Fault<K>> {
        let (key, identity) = self.identify(key, object)?;
        let facts = Facts { key, identity, version: Token::NONE, values: Vec::new() };
        match token(self.version.as_ref(), object) {
            Ok(version) => Ok(Facts { version, ..facts }),
            Err(cause) => Err(facts.fault(WriteErrorKind::Version, cause)),
        }
    }

    #[inline]
    fn index(&self, mut facts: Facts<K>, object: &T) -> Result<Facts<K>, Fault<K>> {
        for index in &self.indexes {
            match run(|| index(object)) {
                Ok(values) => facts.values.push(values),
                Err(cause) => return Err(facts.fault(WriteErrorKind::Index, cause)),
            }
        }
        Ok(facts)
    }
}

impl<K> Facts<K> {
    fn fault(self, kind: WriteErrorKind, cause: Cause) -> Fault<K> {
        Fault { kind, key: Some(self.key), identity: self.identity, cause }
    }
}
