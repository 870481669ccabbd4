//! Compares one queue of deltas with its reference.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use deltafifo::{
    Changes, Closed, Delta, DeltaFifo, Lease, Ordered, OrderedFifo, Parked, Reader, Stats, TryError,
};

use super::consumer::{Consumer, Contents, contents};
use super::input::{Options, Outcome};
use super::{Verdict, same};
use crate::reference::Key;
use crate::reference::object::{Change, Object};
use crate::reference::queue::{Mode, Queue, Work};

enum Handle {
    Keyed(DeltaFifo<Key, Object>),
    Ordered(OrderedFifo<Key, Object>),
    /// Its leases keep the queue in the store.
    Dropped,
}

/// Runs code that is the same for both types of queue, or returns if the handle was dropped.
macro_rules! either {
    ($handle:expr, $fifo:ident => $code:expr) => {
        match &$handle {
            Handle::Keyed($fifo) => $code,
            Handle::Ordered($fifo) => $code,
            Handle::Dropped => return Ok(()),
        }
    };
}

pub struct Subscriber {
    handle: Handle,
    pub leases: Vec<Lease<Changes<Key, Object>>>,
    consumer: Consumer,
    /// What the store held when the queue was closed.
    frozen: Option<Contents>,
}

fn work(changes: &Changes<Key, Object>) -> Work {
    let change = |delta: &Delta<Object>| match delta {
        Delta::Added(new) => Change::Added(**new),
        Delta::Updated { old, new } => Change::Updated(**old, **new),
        Delta::Deleted(gone) if gone.is_unwatched() => Change::Unwatched(**gone.last_known()),
        Delta::Deleted(gone) if gone.is_tombstone() => Change::Tombstone(**gone.last_known()),
        Delta::Deleted(gone) => Change::Deleted(**gone.last_known()),
        Delta::Sync(object) => Change::Sync(**object),
    };
    (*changes.key(), changes.iter().map(change).collect())
}

fn parked(parked: &[Parked<Changes<Key, Object>>]) -> Vec<(Work, u32, String)> {
    parked.iter().map(|it| (work(&it.work), it.attempts, it.error.clone())).collect()
}

fn poll_once<T>(future: impl Future<Output = Result<T, Closed>>) -> Result<T, TryError> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result.map_err(|Closed| TryError::Closed),
        Poll::Pending => Err(TryError::Empty),
    }
}

impl Subscriber {
    pub fn new(store: &Reader<Key, Object>, mode: Mode, options: Options) -> Self {
        let keyed = |mode| Handle::Keyed(store.subscribe_with(mode, options.library()));
        let handle = match mode {
            Mode::History => keyed(deltafifo::Mode::History),
            Mode::Bounded(limit) => keyed(deltafifo::Mode::BoundedHistory(limit)),
            Mode::Coalesce => keyed(deltafifo::Mode::Coalesce),
            Mode::Ordered => Handle::Ordered(store.subscribe_with(Ordered, options.library())),
        };
        let known = if options.skip_existing { contents(store) } else { Contents::new() };
        Self { handle, leases: Vec::new(), consumer: Consumer::new(known), frozen: None }
    }

    pub fn drop_handle(&mut self) {
        self.handle = Handle::Dropped;
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.handle, Handle::Dropped) && self.leases.is_empty()
    }

    pub fn close(&mut self, model: &mut Queue, store: &Reader<Key, Object>) -> Verdict {
        either!(self.handle, fifo => fifo.close());
        model.line.close();
        self.frozen.get_or_insert_with(|| contents(store));
        Ok(())
    }

    pub fn pop(&mut self, model: &mut Queue) -> Verdict {
        let popped = either!(self.handle, fifo => fifo.try_pop());
        popped.iter().try_for_each(|changes| self.consumer.apply(changes))?;
        same("pop", popped.map(|changes| work(&changes)), model.pop())
    }

    pub fn pop_batch(&mut self, model: &mut Queue, max: usize) -> Verdict {
        let popped = either!(self.handle, fifo => poll_once(fifo.pop_batch_async(max)));
        popped.iter().flatten().try_for_each(|changes| self.consumer.apply(changes))?;
        let expected = model.pop().map(|first| {
            let rest = (1..max).map_while(|_| model.pop().ok());
            std::iter::once(first).chain(rest).collect::<Vec<_>>()
        });
        same("pop_batch", popped.map(|batch| batch.iter().map(work).collect()), expected)
    }

    pub fn lease(&mut self, model: &mut Queue) -> Verdict {
        let Handle::Keyed(fifo) = &self.handle else { return Ok(()) };
        let lease = fifo.try_lease();
        let lent = lease.as_ref().map(|lease| (work(lease), lease.attempt())).map_err(|&it| it);
        self.leases.extend(lease);
        same("lease", lent, model.lease())
    }

    pub fn end(&mut self, model: &mut Queue, lease: usize, outcome: Outcome) -> Verdict {
        let lease = self.leases.remove(lease);
        let changes = (*lease).clone();
        if let Some(error) = outcome.end(lease) {
            model.fail(*changes.key(), &error);
            self.consumer.fail(&changes);
            return Ok(());
        }
        model.done(*changes.key());
        self.consumer.apply(&changes)
    }

    pub fn retry_parked(&mut self, model: &mut Queue, key: Key) -> Verdict {
        let Handle::Keyed(fifo) = &self.handle else { return Ok(()) };
        same("retry_parked", fifo.retry_parked(&key), model.retry_parked(key))
    }

    pub fn take_parked(&mut self, model: &mut Queue) -> Verdict {
        let Handle::Keyed(fifo) = &self.handle else { return Ok(()) };
        let taken = fifo.take_parked();
        taken.iter().try_for_each(|parked| self.consumer.apply(&parked.work))?;
        same("take_parked", parked(&taken), model.take_parked())
    }

    pub fn check(&self, model: &Queue, stats: Stats, store: &Reader<Key, Object>) -> Verdict {
        let (idle, synced, has_synced, closed, actual) = either!(self.handle, fifo => (
            fifo.wait_idle(Duration::ZERO).is_ok(),
            fifo.wait_synced(Duration::ZERO),
            fifo.has_synced(),
            fifo.is_closed(),
            fifo.stats(),
        ));
        if idle && actual.parked == 0 {
            self.consumer.check_drained(&self.frozen.clone().unwrap_or_else(|| contents(store)))?;
        }
        if let Handle::Keyed(fifo) = &self.handle {
            same("parked", parked(&fifo.parked()), model.parked())?;
        }
        same("the queue's stats", actual, stats)?;
        same("idleness", idle, model.is_idle())?;
        same("the queue's wait_synced", synced, model.synced())?;
        same("the queue's has_synced", has_synced, model.synced().is_ok())?;
        same("the queue's is_closed", closed, model.line.closed)
    }
}
