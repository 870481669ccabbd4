//! Criterion benches of each way in and out of a queue, with the writer and the consumer on their
//! own threads.
//!
//! A name such as `history/pop/1000000/long` gives the mode, the way out, the number of objects and
//! the type of key. The time runs until the consumer has seen the last update.

use std::convert::Infallible;
use std::hint::black_box;
use std::thread;
use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{
    BenchmarkGroup, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use deltafifo::{Delivery, DeltaFifo, Key, Mode, Ordered, QueueOptions, Store, WorkQueue, Write};
use futures_executor::{block_on, block_on_stream};

/// An unoptimized build only checks that the benches run.
const IS_CHECK: bool = cfg!(debug_assertions);
const UPDATES: usize = if IS_CHECK { 200 } else { 50_000 };
const SIZES: [usize; 2] = [100, if IS_CHECK { 1_000 } else { 1_000_000 }];
const BATCH: usize = 64;
/// A prime, so that the updates visit every key, in no useful order.
const STRIDE: usize = 7_919;

struct Object<K> {
    key: K,
}

type Objects<K> = Store<K, Object<K>>;
type Fifo<K, M = Mode> = DeltaFifo<K, Object<K>, M>;
type WayOut<K, M> = (&'static str, fn(Fifo<K, M>));

fn handle<W>(work: W) -> Result<(), Infallible> {
    black_box(work);
    Ok(())
}

fn pops<K: Key, M: Delivery>() -> [WayOut<K, M>; 5] {
    [
        ("pop", |fifo| while fifo.pop().is_ok() {}),
        ("pop_batch", |fifo| while fifo.pop_batch(BATCH).is_ok() {}),
        ("pop_async", |fifo| block_on(async { while fifo.pop_async().await.is_ok() {} })),
        ("pop_batch_async", |fifo| {
            block_on(async { while fifo.pop_batch_async(BATCH).await.is_ok() {} });
        }),
        ("stream", |fifo| block_on_stream(fifo.into_stream()).for_each(drop)),
    ]
}

fn leases<K: Key>() -> [WayOut<K, Mode>; 3] {
    [
        ("lease", |fifo| {
            while let Ok(lease) = fifo.lease() {
                lease.done();
            }
        }),
        ("run", |fifo| fifo.run(2, handle)),
        ("run_async", |fifo| block_on(fifo.run_async(2, |changes| async { handle(changes) }))),
    ]
}

/// A full store, and the updates that it gets.
struct Source<K> {
    store: Objects<K>,
    keys: Vec<K>,
    name: String,
}

impl<K: Key> Source<K> {
    fn new(size: usize, kind: &str, key: fn(usize) -> K) -> Self {
        let store = Store::keyed_by(|object: &Object<K>| object.key.clone()).build();
        let list = store.replace((0..size).map(|n| Object { key: key(n) }));
        assert!(list.is_ok_and(|report| report.refused.is_empty()));
        let keys = (0..UPDATES).map(|n| key(n * STRIDE % size)).collect();
        Self { store, keys, name: format!("{size}/{kind}") }
    }

    fn updates(&self) -> impl Iterator<Item = Object<K>> {
        self.keys.iter().map(|key| Object { key: key.clone() })
    }

    fn update(&self) {
        self.updates().for_each(|object| assert!(self.store.update(object).is_ok()));
    }

    fn write_batch(&self) {
        assert!(self.store.write_batch(self.updates().map(Write::Update)).is_empty());
    }

    fn bench<M: Delivery>(
        &self,
        group: &mut BenchmarkGroup<'_, WallTime>,
        mode: M,
        write: fn(&Self),
        ways_out: &[WayOut<K, M>],
    ) {
        for &(way_out, consume) in ways_out {
            group.bench_function(format!("{way_out}/{}", self.name), |bencher| {
                bencher.iter(|| {
                    let fifo = self.store.subscribe_with(mode, QueueOptions::new().skip_existing());
                    thread::scope(|scope| {
                        scope.spawn(|| consume(fifo.clone()));
                        write(self);
                        fifo.close();
                    });
                });
            });
        }
    }

    fn bench_follow(&self, group: &mut BenchmarkGroup<'_, WallTime>) {
        let work = WorkQueue::new();
        work.follow(&self.store, |key, _| Some(key.clone()));
        thread::scope(|scope| {
            scope.spawn(|| work.run(1, handle));
            work.wait_idle(Duration::MAX).unwrap();
            group.bench_function(format!("run/{}", self.name), |bencher| {
                bencher.iter(|| {
                    self.update();
                    work.wait_idle(Duration::MAX).unwrap();
                });
            });
            work.close();
        });
    }

    fn bench_all(&self, criterion: &mut Criterion) {
        let keyed = [
            ("history", Mode::History),
            ("bounded", Mode::BoundedHistory(4)),
            ("coalesce", Mode::Coalesce),
        ];
        for (name, mode) in keyed {
            let mut group = group(criterion, name);
            self.bench(&mut group, mode, Self::update, &pops());
            self.bench(&mut group, mode, Self::update, &leases());
        }
        self.bench(&mut group(criterion, "ordered"), Ordered, Self::update, &pops());
        self.bench(&mut group(criterion, "write_batch"), Ordered, Self::write_batch, &pops()[..2]);
        self.bench_follow(&mut group(criterion, "follow"));
    }
}

fn group<'a>(criterion: &'a mut Criterion, name: &str) -> BenchmarkGroup<'a, WallTime> {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(UPDATES as u64));
    group
}

fn hand_over(criterion: &mut Criterion) {
    let long =
        |n| format!("a-namespace-of-a-tenant/a-deployment-with-a-long-name-7d9c6b5f4-{n:08}");
    for size in SIZES {
        Source::new(size, "integer", |n| n as u64).bench_all(criterion);
        Source::new(size, "long", long).bench_all(criterion);
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .nresamples(1_000)
        .warm_up_time(Duration::from_millis(30))
        .measurement_time(Duration::from_millis(200));
    targets = hand_over
}
criterion_main!(benches);
