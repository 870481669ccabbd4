//! The workloads that show whether a cost grows faster than the work.

use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use deltafifo::informer::InformerOptions;
use deltafifo::{Delivery, Mode, QueueOptions, WorkQueue};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use crate::Object;
use crate::feed::Feed;
use crate::subjects::BareStore;
use crate::workloads::{Ours, Size, Source, Subject, Tally, Timed, load, store_builder, verify};

const PATIENCE: Duration = Duration::from_secs(120);

/// Adds objects to a store that `size.keys` work queues follow.
pub fn followers(size: Size) -> Timed {
    let (store, mut source) = (BareStore::default(), Source::new(size.events));
    let queues: Vec<_> = (0..size.keys).map(|_| WorkQueue::new()).collect();
    for queue in &queues {
        queue.follow(&store.0, |key, _| [key.clone()]);
    }
    let elapsed = load(&store, &mut source, &mut Tally::default());
    for queue in &queues {
        let leases = std::iter::from_fn(|| queue.try_lease().ok().map(|lease| lease.done()));
        assert_eq!(leases.count(), size.events);
    }
    Timed { elapsed, digest: source.check(&store.contents()) }
}

/// Updates and pops while `size.keys` tasks wait for a list that does not come, half of them on the
/// store and half on the queue. The tasks that a write wakes are polled as part of its cost.
pub fn waiters(size: Size) -> Timed {
    let (ours, mut source) = (Ours::new(Mode::History), Source::new(100));
    let (feed, _) = Feed::new(&mut source);
    feed.attach(&ours.store, InformerOptions::new());
    ours.store.wait_synced(PATIENCE).expect("the list is in memory");
    let mut handler = Tally::default();
    ours.drain(&mut handler);
    let wait = async |n: usize| match n % 2 {
        0 => ours.store.wait_caught_up_async(PATIENCE).await,
        _ => ours.fifo.wait_caught_up_async(PATIENCE).await,
    };
    let mut tasks: FuturesUnordered<_> = (0..size.keys).map(wait).collect();
    let mut poll_woken = || assert!(tasks.next().now_or_never().is_none(), "a wait has ended");
    poll_woken();

    let writes: Vec<_> = (0..size.events).map(|_| source.write_any()).collect();
    let start = Instant::now();
    for object in writes {
        ours.update(object);
        ours.drain(&mut handler);
        poll_woken();
    }
    Timed { elapsed: start.elapsed(), digest: verify(&ours, &source, handler) }
}

/// Updates, leases and fails one key, whose history grows by one delta in each round.
pub fn failing(size: Size) -> Timed {
    let (store, mut source) = (BareStore::default(), Source::new(1));
    let options = QueueOptions::new().backoff(Duration::ZERO, Duration::ZERO);
    let fifo = store.0.subscribe_with(Mode::History, options);
    let writes: Vec<_> = (0..size.events).map(|_| source.write(0)).collect();
    let start = Instant::now();
    for (round, object) in (1..).zip(writes) {
        store.update(object);
        let lease = fifo.lease_timeout(PATIENCE).expect("the key is ready");
        assert_eq!(lease.len(), round);
        lease.fail("on purpose");
    }
    Timed { elapsed: start.elapsed(), digest: source.check(&store.contents()) }
}

/// The longest write while a store with an index grows. Its queue is drained after each `burst`.
pub fn longest_add<M: Delivery>(mode: M, size: Size, burst: usize) -> Timed {
    let mut builder = store_builder();
    let by_namespace = builder.index(|object: &Object| object.metadata.namespace.clone());
    let store = builder.build();
    let ours = ManuallyDrop::new(Ours { fifo: store.subscribe(mode), store });
    let (mut source, mut handler) = (Source::new(size.keys), Tally::default());
    let mut longest = Duration::ZERO;
    for first in (0..size.keys).step_by(burst) {
        for index in first..size.keys.min(first + burst) {
            let object = source.write(index);
            let start = Instant::now();
            ours.update(object);
            longest = longest.max(start.elapsed());
        }
        ours.drain(&mut handler);
    }
    let indexed = by_namespace.values().into_iter().map(|value| by_namespace.get(&value).len());
    assert_eq!(indexed.sum::<usize>(), size.keys);
    Timed { elapsed: longest, digest: verify(&*ours, &source, handler) }
}
