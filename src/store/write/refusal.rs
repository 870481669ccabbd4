//! Objects that a source could not decode, and how any refusal is reported.

use std::fmt::Display;

use super::Prepared;
use crate::store::Store;
use crate::store::state::RefusalRecord;
use crate::token::Token;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::unwind::{catch, describe};

/// An object that exists at the source but could not be decoded.
///
/// When you report such an object, the store keeps its last good state, does not delete it at the
/// end of a list, and includes it in [`refusals`](crate::Reader::refusals).
#[derive(Clone, Debug)]
pub struct Undecodable<K> {
    key: Option<K>,
    pub(crate) record: RefusalRecord<K>,
}

impl<K: Key> Undecodable<K> {
    /// Describes an object that could not be decoded. Pass `None` as `key` if even the key could
    /// not be read. `reason` appears in logs and refusals, so keep secrets out of it. Note that a
    /// decoder's errors can quote values.
    pub fn new(key: Option<K>, reason: impl Display) -> Self {
        let reason = format!("the object does not decode: {}", describe(reason));
        Self { key, record: RefusalRecord::new(None, reason) }
    }

    /// Sets the object's identity, if that could be read. Without an identity, the next delete of
    /// this key is assumed to refer to this object, and so also deletes any earlier object that the
    /// store still holds under the key.
    #[must_use]
    pub fn identity(mut self, identity: impl Into<Token>) -> Self {
        self.record.identity = identity.into();
        self
    }

    pub(crate) fn prepare<T>(self, store: &Store<K, T>) -> Prepared<K, T> {
        let key = self.key.map(|key| store.hasher().hash(key));
        Prepared::Refused(store.report(RefusalRecord { key, ..self.record }), None)
    }
}

/// Returns a key in its `Debug` form. That is user code, so no lock may be held.
pub(crate) fn key_text(key: &impl Key) -> String {
    catch(|| format!("{key:?}")).unwrap_or_default()
}

impl<K: Key, T> Store<K, T> {
    /// Reports a refusal. Returns it for the store to record, unless `ignore_unkeyable` applies.
    pub(super) fn report(&self, mut record: RefusalRecord<K>) -> Option<Box<RefusalRecord<K>>> {
        let (key, reason) = (record.key.as_ref().map(|key| &key.key), &record.reason);
        let name = key.map_or_else(|| "an object".to_owned(), key_text);
        log!(
            WARN,
            self.name(),
            "refused the object with key {key:?}: {reason}; correct or delete it at the source"
        );
        record.description = format!("{name}: {reason}").into();
        (key.is_some() || !self.writer.ignore_unkeyable).then(|| Box::new(record))
    }
}
