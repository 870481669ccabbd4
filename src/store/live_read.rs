//! Asks a source for its present state of one object, whatever its selector says.
//!
//! That tells a deleted object from one that only left the selection, and it is the cheapest way to
//! learn what became of a write whose response was lost.

use std::sync::Arc;

use super::Reader;
use crate::token::Token;
use crate::util::hash::Key;
use crate::util::unwind::contain;

/// The object that the source has under a key.
pub(crate) struct LiveObject {
    pub(crate) identity: Token,
    pub(crate) version: String,
}

#[derive(thiserror::Error, Debug)]
pub(crate) enum ReadError {
    #[error("{0}")]
    Failed(String),
    /// The source may not be asked, or there is no source to ask, so trying again would not help.
    #[error("{0}")]
    Impossible(String),
}

pub(crate) type LiveRead = Result<Option<LiveObject>, ReadError>;

/// Starts one read at the source, and returns without waiting for the result. The source must
/// answer or drop the reply within a time limit.
pub(crate) type LiveReader<K> = Arc<dyn Fn(K, Reply) + Send + Sync>;

/// Receives the result of a read. Dropping it without a result reports a failure.
pub(crate) struct Reply(Option<Box<dyn FnOnce(LiveRead) + Send>>);

impl Reply {
    /// Call it with no lock held.
    pub(crate) fn send(&mut self, result: LiveRead) {
        if let Some(receive) = self.0.take() {
            contain(|| receive(result));
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.send(Err(ReadError::Failed("the source has stopped".to_owned())));
    }
}

#[cfg(any(feature = "kube", feature = "testing"))]
impl<K: Key, T> super::Store<K, T> {
    /// Gives this handle's partition a way to read single objects.
    pub(crate) fn set_live_reader(&self, reader: LiveReader<K>) {
        let _old = self
            .shared
            .monitor
            .write(|state| state.replace_live_reader(self.partition, Arc::clone(&reader)));
    }
}

#[cfg(feature = "testing")]
impl<K: Key, T> super::Store<K, T> {
    /// Returns the answer of a source in memory that has `object` at `version`.
    pub(crate) fn live_object(&self, object: &T, version: u64) -> LiveRead {
        let identify = self.writer.pipeline.identity.as_ref();
        match crate::util::unwind::catch(|| identify.map_or(Token::NONE, |read| read(object))) {
            Ok(identity) => Ok(Some(LiveObject { identity, version: version.to_string() })),
            Err(panic) => Err(ReadError::Failed(format!("the identity function {panic}"))),
        }
    }
}

impl<K: Key, T> Reader<K, T> {
    /// Returns `true` if the key's source has a selector, so that an object may exist though the
    /// store lacks it.
    pub(crate) fn has_selector(&self, key: &K) -> bool {
        let name = self.locate(key);
        self.shared.read(|state| {
            let source = state.partition_of(key, name).and_then(|id| state.source(id));
            source.is_some_and(|source| source.traits().has_selector)
        })
    }

    /// Starts a read, whose result goes to `receive` on whichever thread has it.
    pub(crate) fn read_live(&self, key: &K, receive: impl FnOnce(LiveRead) + Send + 'static) {
        let name = self.locate(key);
        match self.shared.read(|state| state.live_reader(key, name)) {
            Some(read) => read(key.clone(), Reply(Some(Box::new(receive)))),
            None => {
                receive(Err(ReadError::Impossible("its source is no longer watched".to_owned())))
            }
        }
    }
}
