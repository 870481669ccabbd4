//! What a key can wait for, and what ends each wait. No wait takes up a worker.
//!
//! A key that is *blocked* is out of the work queue, so any trigger runs it again:
//!
//! | it waits for | which ends when |
//! |---|---|
//! | a source, which is unsynced, disconnected, catching up or not watched | that partition is in order; all of them, if the read needs all |
//! | an object that the store refused | the store accepts a later state, or the object is deleted |
//!
//! These have no time limit, because a run before then could only be told something untrue. A
//! key ends with its partition, though, and so does a clean-up that needs one which is not watched.
//!
//! A key that is *held* keeps its lease, so no trigger runs it:
//!
//! | it waits for | which ends when |
//! |---|---|
//! | the result of a write | the [`PendingWrite`](writes::PendingWrite) is reported or dropped |
//! | a version | the store has accepted, refused or passed it |
//! | a deletion | the object has left the store, or shows as much of the deletion as the answer promised |
//! | a lost write to a known object | one live read has found a version or an absence, which is then waited for |
//! | any other lost write | the store's sources have caught up, except those of other partitions that are failing; the key's reads wait for those |
//! | a live read, to tell a deletion from leaving a selector | the source answers, fails or times out |
//!
//! A version or a deletion that is late makes the source catch up, which also ends the wait. So a
//! wait for a write lasts only while its source is failing, and a store without a source has a time
//! limit. Removing the partition, closing the store or stopping the controller ends each of them.
//!
//! Every wait is in the [`list`], from which `explain`, the log and the metrics report it.

pub(super) mod holding;
pub(super) mod list;
pub(crate) mod shown;
pub(super) mod task;
pub(super) mod writes;
