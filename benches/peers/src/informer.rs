//! The workloads from a watch, through an informer and a queue, to a handler.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use deltafifo::informer::InformerOptions;
use deltafifo::{Delivery, Delta};

use crate::feed::Feed;
use crate::threaded::{Piped, STRIDE, WRITE_GAP, spin};
use crate::workloads::{Ours, Size, Source, Subject, Tally, Timed, load, verify};
use crate::{Object, median};

/// Far shorter than a resync of a large store takes.
pub const RESYNC_PERIOD: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(120);

/// From the first event of a burst until the handler has been told of the last.
pub fn watch<M: Delivery>(ours: &Ours<M>, size: Size, resync: Option<Duration>) -> Timed {
    let options = resync.into_iter().fold(InformerOptions::new(), InformerOptions::resync_every);
    watching(ours, size, options, size.events, |updates, send, handled| {
        let start = Instant::now();
        updates.into_iter().for_each(send);
        handled.recv_timeout(PATIENCE).expect("every event is handled") - start
    })
}

/// The median time from an event until the handler has been told of it. Each finds every thread idle.
pub fn delivery<M: Delivery>(ours: &Ours<M>, size: Size) -> Timed {
    watching(ours, size, InformerOptions::new(), 1, |updates, send, handled| {
        let deliver = |object| {
            spin(WRITE_GAP);
            let start = Instant::now();
            send(object);
            handled.recv_timeout(PATIENCE).expect("every event is handled") - start
        };
        median(updates.into_iter().map(deliver).collect())
    })
}

/// Runs `measure` once the first list is handled. It gets the updates, the function that sends one into
/// the watch, and the time at which the handler had been told of each `burst` of them.
fn watching<M: Delivery>(
    ours: &Ours<M>,
    size: Size,
    options: InformerOptions,
    burst: usize,
    measure: impl FnOnce(Vec<Object>, &dyn Fn(Object), mpsc::Receiver<Instant>) -> Duration,
) -> Timed {
    let mut source = Source::new(size.keys);
    let (feed, watch) = Feed::new(&mut source);
    let (report, handled) = mpsc::channel();
    feed.attach(&ours.store, options);
    let elapsed = thread::scope(|scope| {
        scope.spawn(|| {
            let mut updated = 0;
            while let Ok(batch) = ours.fifo.pop_batch(1_000) {
                for delta in batch.into_iter().flatten() {
                    let Delta::Updated { old, new } = delta else { continue };
                    updated +=
                        usize::from(old.metadata.resource_version != new.metadata.resource_version);
                    if updated % burst == 0 {
                        report.send(Instant::now()).expect("the workload waits for every burst");
                    }
                }
            }
        });
        ours.fifo.wait_synced(PATIENCE).expect("the list is in memory");
        let updates = (0..size.events).map(|n| source.write(n * STRIDE % size.keys)).collect();
        let elapsed = measure(updates, &|it| watch.send(it).expect("the watch is open"), handled);
        ours.store.close();
        elapsed
    });
    Timed { elapsed, digest: source.check(&ours.contents()) }
}

/// Like [`watch`], with one thread that writes whatever has arrived, and no informer.
pub fn watch_directly(subject: &impl Piped, size: Size) -> Timed {
    let (mut source, mut handler) = (Source::new(size.keys), Tally::default());
    load(subject, &mut source, &mut handler);
    let updates: Vec<_> = (0..size.events).map(|n| source.write(n * STRIDE % size.keys)).collect();
    let (watch, mut events) = tokio::sync::mpsc::unbounded_channel();
    let start = Instant::now();
    thread::scope(|scope| {
        scope.spawn(|| while subject.pop_batch(&mut handler, || ()) {});
        scope.spawn(move || {
            let mut batch = Vec::new();
            while events.blocking_recv_many(&mut batch, 64) > 0 {
                subject.update_all(batch.drain(..));
            }
            subject.close();
        });
        updates.into_iter().for_each(move |it| watch.send(it).expect("the watch is open"));
    });
    Timed { elapsed: start.elapsed(), digest: verify(subject, &source, handler) }
}
