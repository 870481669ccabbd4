//! The workloads with more than one thread.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use deltafifo::{Delivery, Write};

use crate::Object;
use crate::workloads::{Ours, Relists, Size, Source, Subject, Tally, Timed, key, load, verify};

/// A prime, so that stepping by it visits every key before any comes again.
pub(crate) const STRIDE: usize = 48_271;
pub(crate) const WRITE_GAP: Duration = Duration::from_micros(100);
/// Lets the scheduler give a new thread a core of its own.
const SETTLE: Duration = Duration::from_millis(30);
/// About as long as a relist.
const CONTROL: Duration = Duration::from_millis(100);

/// A subject whose producers and consumers can be on different threads.
pub trait Piped: Subject + Sync {
    fn update_all(&self, objects: impl Iterator<Item = Object>);

    /// Waits for changes, and tells `handler` of them, with a call of `after` for each. Returns `false`
    /// once the subject is closed and drained.
    fn pop_batch(&self, handler: &mut Tally, after: impl Fn()) -> bool;

    fn close(&self);
}

impl<M: Delivery> Piped for Ours<M> {
    fn update_all(&self, objects: impl Iterator<Item = Object>) {
        assert!(self.store.write_batch(objects.map(Write::Update)).is_empty());
    }

    fn pop_batch(&self, handler: &mut Tally, after: impl Fn()) -> bool {
        // client-go's informers pop in batches of this size too.
        let Ok(batch) = self.fifo.pop_batch(1_000) else { return false };
        for changes in batch {
            handler.handle(&changes);
            changes.iter().for_each(|_| after());
        }
        true
    }

    fn close(&self) {
        self.store.close();
    }
}

#[derive(Clone, Copy)]
pub enum Writes {
    Single,
    /// A producer hands over 64 objects with each call.
    Batched,
}

/// Updates with `each` producers and as many consumers.
///
/// The updates come in waves over half the keys. A wave is built while every thread is idle, and
/// timed until its last update has been handled. No key is in a wave twice, since producers would
/// race for it, and client-go's unlocked pops would too.
pub fn threads(ours: &impl Piped, size: Size, each: usize, writes: Writes) -> Timed {
    let (mut source, mut handler) = loaded(ours, size);
    let pending = AtomicUsize::new(0);
    let (handled, wave_handled) = mpsc::channel();
    let count_down = || {
        if pending.fetch_sub(1, Ordering::SeqCst) == 1 {
            handled.send(()).expect("the receiver outlives the consumers");
        }
    };

    let mut elapsed = Duration::ZERO;
    handler += consume(ours, each, count_down, || {
        let mut shares: Vec<_> = (0..each).map(|_| Vec::new()).collect();
        for first in (0..size.events).step_by(size.keys / 2) {
            let length = (size.keys / 2).min(size.events - first);
            for n in 0..length {
                let object = source.write((first + n) * STRIDE % size.keys);
                shares[n / length.div_ceil(each)].push(object);
            }
            pending.store(length, Ordering::SeqCst);
            let start = Instant::now();
            thread::scope(|scope| {
                for share in &mut shares {
                    scope.spawn(|| {
                        let mut objects = share.drain(..);
                        match writes {
                            Writes::Single => objects.for_each(|object| ours.update(object)),
                            Writes::Batched => {
                                while objects.len() > 0 {
                                    ours.update_all(objects.by_ref().take(64));
                                }
                            }
                        }
                    });
                }
            });
            wave_handled.recv_timeout(Duration::from_secs(60)).expect("every update is handled");
            elapsed += start.elapsed();
        }
    });
    Timed { elapsed, digest: verify(ours, &source, handler) }
}

/// The 99th percentile of a write, while each call of the handler sleeps for `delay`.
pub fn latency<M: Delivery>(ours: &Ours<M>, size: Size, delay: Duration) -> Timed {
    let (mut source, mut handler) = loaded(ours, size);
    let writes: Vec<_> = (0..size.events).map(|_| source.write_any()).collect();
    let over = AtomicBool::new(false);
    let dawdle = || {
        if !delay.is_zero() && !over.load(Ordering::SeqCst) {
            thread::sleep(delay);
        }
    };

    let mut times = Vec::with_capacity(size.events);
    handler += consume(ours, 1, dawdle, || {
        for object in writes {
            spin(WRITE_GAP);
            let start = Instant::now();
            ours.update(object);
            times.push(start.elapsed());
        }
        over.store(true, Ordering::SeqCst);
    });
    times.sort();
    Timed { elapsed: times[(size.events - 1) * 99 / 100], digest: verify(ours, &source, handler) }
}

/// A percentile of the time from the start of a write until the handler has been told of it. Each
/// write finds the consumer idle.
pub fn delivery<M: Delivery>(ours: &Ours<M>, size: Size, percentile: usize) -> Timed {
    let (mut source, mut handler) = loaded(ours, size);
    let writes: Vec<_> = (0..size.events).map(|_| source.write_any()).collect();
    let (handled, handled_at) = mpsc::channel();
    let report = || handled.send(Instant::now()).expect("the receiver outlives the consumer");

    let mut times = Vec::with_capacity(size.events);
    handler += consume(ours, 1, report, || {
        for object in writes {
            spin(WRITE_GAP);
            let start = Instant::now();
            ours.update(object);
            // The writer stays busy, as in `latency`, so the consumer must wake on another core.
            let end = std::iter::repeat_with(|| handled_at.try_recv()).find_map(Result::ok);
            times.extend(end.map(|end| end - start));
        }
    });
    times.sort();
    let elapsed = times[(size.events - 1) * percentile / 100];
    Timed { elapsed, digest: verify(ours, &source, handler) }
}

/// The longest read during a relist.
pub fn stall<M: Delivery>(ours: &Ours<M>, size: Size) -> Timed {
    let (mut source, mut handler) = loaded(ours, size);
    let mut list: Vec<_> = source.list().collect();
    let elapsed = longest_read(ours, &key(&list[0]), || {
        ours.relist(list.drain(..));
        ours.drain(&mut handler);
    });
    Timed { elapsed, digest: verify(ours, &source, handler) }
}

/// The longest read while the other thread only spins: the part of a stall that is the machine's.
pub fn stall_control<M: Delivery>(ours: &Ours<M>, size: Size) -> Timed {
    let (source, handler) = loaded(ours, size);
    let elapsed = longest_read(ours, &ours.store.keys()[0], || spin(CONTROL));
    Timed { elapsed, digest: verify(ours, &source, handler) }
}

/// Reads one key without a pause, on another thread, while `busy` runs.
fn longest_read<M: Delivery>(ours: &Ours<M>, key: &str, busy: impl FnOnce()) -> Duration {
    let begun = AtomicBool::new(false);
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let begun = &begun;
        let reader = scope.spawn(move || {
            let mut longest = Duration::ZERO;
            while ended.try_recv() == Err(TryRecvError::Empty) {
                let start = Instant::now();
                let found = ours.store.get(key);
                if begun.load(Ordering::SeqCst) {
                    longest = longest.max(start.elapsed());
                }
                assert!(found.is_some(), "a listed key went missing");
            }
            longest
        });
        spin(SETTLE);
        begun.store(true, Ordering::SeqCst);
        busy();
        drop(running);
        reader.join().expect("the reader finishes")
    })
}

pub(crate) fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

fn loaded(subject: &impl Subject, size: Size) -> (Source, Tally) {
    let (mut source, mut handler) = (Source::new(size.keys), Tally::default());
    load(subject, &mut source, &mut handler);
    (source, handler)
}

/// Runs consumers beside `produce`, lets them finish and adds up their counts. Each call of the
/// handler ends with `after`.
fn consume(
    ours: &impl Piped,
    count: usize,
    after: impl Fn() + Sync,
    produce: impl FnOnce(),
) -> Tally {
    let consumer = || {
        let mut handler = Tally::default();
        while ours.pop_batch(&mut handler, &after) {}
        handler
    };
    thread::scope(|scope| {
        let consumers: Vec<_> = (0..count).map(|_| scope.spawn(consumer)).collect();
        let closing = CloseOnDrop(ours);
        produce();
        drop(closing);
        let mut total = Tally::default();
        for consumer in consumers {
            total += consumer.join().expect("the consumer finishes");
        }
        total
    })
}

/// Ends the consumers even if the producer panics, so that a failed check does not hang.
struct CloseOnDrop<'a, S: Piped>(&'a S);

impl<S: Piped> Drop for CloseOnDrop<'_, S> {
    fn drop(&mut self) {
        self.0.close();
    }
}
