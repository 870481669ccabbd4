//! Store operations as values, so that a fuzzer can generate them.

use std::fmt;

use arbitrary::Arbitrary;

use crate::store::{Relist, Store, Undecodable};
use crate::util::hash::Key;

/// One operation that a source can perform on a store. Any sequence of operations is valid.
///
/// Keep the range of keys small, so that the fuzzer often uses the same key again.
#[derive(Arbitrary, Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op<K, T> {
    /// Calls [`Store::update`].
    Update(T),
    /// Calls [`Store::delete`].
    Delete(T),
    /// Calls [`Store::delete_key`].
    DeleteKey(K),
    /// Calls [`Store::refuse`], with or without a key.
    Refuse(Option<K>),
    /// Calls [`Store::replace`].
    Replace(Vec<T>),
    /// Calls [`Store::relist`]. The new relist replaces any that is open.
    BeginRelist,
    /// Calls [`Relist::push`] if a relist is open.
    Push(T),
    /// Calls [`Relist::commit`] if a relist is open.
    Commit,
    /// Drops the open relist.
    AbandonRelist,
    /// Calls [`Store::resync`].
    Resync,
}

/// Applies [`Op`]s to a store, and holds the open relist from one operation to the next.
///
/// ```
/// use arbitrary::{Arbitrary, Unstructured};
/// use deltafifo::testing::{Op, Player};
/// use deltafifo::{Mode, Store};
///
/// # let bytes_from_the_fuzzer = [1, 0, 0, 0, 0, 7];
/// let store = Store::keyed_by(|n: &u8| n % 4).build();
/// let fifo = store.subscribe(Mode::Coalesce);
/// let mut player = Player::new(store.clone());
/// for op in Vec::<Op<u8, u8>>::arbitrary(&mut Unstructured::new(&bytes_from_the_fuzzer))? {
///     player.play(op);
/// }
/// assert_eq!(fifo.try_iter().count(), store.len());
/// # Ok::<(), arbitrary::Error>(())
/// ```
pub struct Player<K, T> {
    store: Store<K, T>,
    relist: Option<Relist<K, T>>,
}

impl<K: Key, T> Player<K, T> {
    /// Creates a player that writes to `store`.
    #[must_use]
    pub fn new(store: Store<K, T>) -> Self {
        Self { store, relist: None }
    }

    /// Applies `op`, and returns `true` if the store accepted the call.
    pub fn play(&mut self, op: Op<K, T>) -> bool {
        match op {
            Op::Update(object) => self.store.update(object).is_ok(),
            Op::Delete(object) => self.store.delete(object).is_ok(),
            Op::DeleteKey(key) => self.store.delete_key(&key).is_ok(),
            Op::Refuse(key) => {
                self.store.refuse(Undecodable::new(key, "made up"));
                true
            }
            Op::Replace(list) => self.store.replace(list).is_ok(),
            Op::BeginRelist => {
                self.relist = Some(self.store.relist());
                true
            }
            Op::Push(object) => {
                self.relist.as_mut().is_some_and(|relist| relist.push(object).is_ok())
            }
            Op::Commit => self.relist.take().is_some_and(|relist| relist.commit().is_ok()),
            Op::AbandonRelist => self.relist.take().is_some(),
            Op::Resync => self.store.resync().is_ok(),
        }
    }
}

impl<K: fmt::Debug, T> fmt::Debug for Player<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Player").field("store", &self.store).field("relist", &self.relist).finish()
    }
}
