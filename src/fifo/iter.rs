//! A queue as an iterator and as a stream.

use std::fmt;
use std::iter::FusedIterator;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Fuse, FusedStream, Stream, StreamExt};

use super::{Delivery, DeltaFifo};
use crate::delta::Changes;
use crate::queue::options::Mode;
use crate::util::hash::Key;
use crate::wait::WaiterKind;

impl<K: Key, T: Send + Sync + 'static, M: Delivery> DeltaFifo<K, T, M> {
    /// Returns a blocking iterator that [pops](Self::pop) until the queue is closed and drained.
    pub fn iter(&self) -> IntoIter<K, T, M> {
        self.clone().into_iter()
    }

    /// Returns an iterator that pops without waiting, and ends when nothing is ready.
    pub fn try_iter(&self) -> impl Iterator<Item = Changes<K, T>> {
        std::iter::from_fn(|| self.try_pop().ok())
    }

    /// Returns a `Stream` that [pops](Self::pop_async) until the queue is closed and drained.
    /// Waiting for the next item is cancel-safe, and a stream that is no longer polled does not
    /// delay other consumers.
    pub fn into_stream(self) -> PopStream<K, T> {
        let pops = stream::unfold(self, |fifo| async {
            Some((fifo.pop_as(WaiterKind::Stream).await.ok()?, fifo))
        });
        PopStream(pops.boxed().fuse())
    }
}

/// An iterator that pops from a [`DeltaFifo`] until the queue is closed and drained. It blocks
/// while the queue is empty.
#[must_use = "iterators do nothing unless they are consumed"]
pub struct IntoIter<K, T, M = Mode>(Option<DeltaFifo<K, T, M>>);

impl<K: Key, T: Send + Sync + 'static, M> Iterator for IntoIter<K, T, M> {
    type Item = Changes<K, T>;

    fn next(&mut self) -> Option<Changes<K, T>> {
        let changes = self.0.as_ref()?.pop().ok();
        self.0.take_if(|_| changes.is_none());
        changes
    }
}

impl<K: Key, T: Send + Sync + 'static, M> FusedIterator for IntoIter<K, T, M> {}

impl<K: Key, T: Send + Sync + 'static, M> IntoIterator for DeltaFifo<K, T, M> {
    type Item = Changes<K, T>;
    type IntoIter = IntoIter<K, T, M>;

    fn into_iter(self) -> IntoIter<K, T, M> {
        IntoIter(Some(self))
    }
}

impl<K: Key, T: Send + Sync + 'static, M> IntoIterator for &DeltaFifo<K, T, M> {
    type Item = Changes<K, T>;
    type IntoIter = IntoIter<K, T, M>;

    fn into_iter(self) -> IntoIter<K, T, M> {
        self.clone().into_iter()
    }
}

impl<K, T, M> fmt::Debug for IntoIter<K, T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IntoIter").field(&self.0).finish()
    }
}

/// A `Stream` that pops from a [`DeltaFifo`], created by [`into_stream`](DeltaFifo::into_stream).
#[must_use = "streams do nothing unless they are polled"]
pub struct PopStream<K, T>(Fuse<BoxStream<'static, Changes<K, T>>>);

impl<K, T> Stream for PopStream<K, T> {
    type Item = Changes<K, T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Changes<K, T>>> {
        self.0.poll_next_unpin(cx)
    }
}

impl<K, T> FusedStream for PopStream<K, T> {
    fn is_terminated(&self) -> bool {
        self.0.is_terminated()
    }
}

impl<K, T> fmt::Debug for PopStream<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PopStream").finish_non_exhaustive()
    }
}
