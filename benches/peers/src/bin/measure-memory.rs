//! Takes one memory measurement of one Rust subject.
//!
//! It is a program of its own so that counting allocations slows no timing. It counts the bytes
//! that were asked for, not the allocator's headers or free lists.

use std::hint::black_box;

use deltafifo::{Delivery, Mode, Ordered};
use peak_alloc::PeakAlloc;
use peers::snapshots::Viewed;
use peers::subjects::{BareStore, Floor, Identified, Reflector};
use peers::workloads::{Ours, PAGE, Relists, Size, Source, Subject, Tally, load, verify};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// The default of both client-go's pager and kube's watcher.
const LIST_PAGE: usize = 500;

fn main() -> anyhow::Result<()> {
    peers::request::serve(|peer, workload, size| {
        Some(match (peer, workload) {
            ("History", "bytes") => bytes_per_key(&Ours::new(Mode::History), size),
            ("Ordered", "bytes") => bytes_per_key(&Ours::new(Ordered), size),
            ("reflector", "bytes") => bytes_per_key(&Reflector::default(), size),
            ("HashMap", "bytes") => bytes_per_key(&<Floor>::default(), size),
            ("HashMap-identified", "bytes") => bytes_per_key(&Floor::<Identified>::default(), size),
            ("History", "peak") => relist_peak(&Ours::new(Mode::History), size),
            ("Ordered", "peak") => relist_peak(&Ours::new(Ordered), size),
            ("reflector", "peak") => relist_peak(&Reflector::default(), size),
            ("History", "burst") => burst(&Ours::new(Mode::History), size),
            ("Ordered", "burst") => burst(&Ours::new(Ordered), size),
            ("Store", "snapshot-held") => old_snapshot(size, |held, _| held),
            ("Store", "snapshot-dropped") => old_snapshot(size, |_, dropped| dropped),
            ("tracked", "edges") => bytes_per_edge(size),
            _ => return None,
        })
    })
}

/// What a drained store needs beyond its objects. The counts of an `Arc` are part of that.
fn bytes_per_key(subject: &impl Subject, size: Size) -> (f64, u64) {
    let (mut source, mut handler) = (Source::new(size.keys), Tally::default());
    let (each, base) = (object_bytes(), live_bytes());
    load(subject, &mut source, &mut handler);
    let bytes = (live_bytes() - base) / size.keys as f64 - each;
    (bytes, verify(subject, &source, handler))
}

/// Megabytes, objects included, while a list arrives a page at a time.
fn relist_peak(subject: &impl Relists, size: Size) -> (f64, u64) {
    let (mut source, mut handler) = (Source::new(size.keys), Tally::default());
    let base = live_bytes();
    load(subject, &mut source, &mut handler);
    HEAP.reset_peak_usage();
    subject.relist(paged(source.list()));
    subject.drain(&mut handler);
    let peak = HEAP.peak_usage() as f64 - base;
    (peak / 1e6, verify(subject, &source, handler))
}

fn paged<T>(mut items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    std::iter::repeat_with(move || items.by_ref().take(LIST_PAGE).collect::<Vec<_>>())
        .take_while(|page| !page.is_empty())
        .flatten()
}

/// What is kept once every key has been added and deleted, as a percentage of the peak beyond the
/// objects. As for Go, the peak is read before and after the adds are drained.
fn burst<M: Delivery>(ours: &Ours<M>, size: Size) -> (f64, u64) {
    let (mut source, mut handler) = (Source::new(size.keys), Tally::default());
    let (each, base) = (object_bytes(), live_bytes());
    (0..size.keys).for_each(|index| ours.update(source.write(index)));
    let queued = live_bytes();
    ours.drain(&mut handler);
    let peak = queued.max(live_bytes()) - base - each * size.keys as f64;
    for first in (0..size.keys).step_by(PAGE) {
        for index in first..size.keys.min(first + PAGE) {
            ours.store.delete(source.delete(index)).expect("the store is open");
        }
        ours.drain(&mut handler);
    }
    (100.0 * (live_bytes() - base) / peak, verify(ours, &source, handler))
}

/// Rewrites every key under a snapshot. `pick` chooses between the bytes per key that the snapshot
/// then holds beyond its objects, and those that are left once it is dropped.
fn old_snapshot(size: Size, pick: fn(f64, f64) -> f64) -> (f64, u64) {
    let (store, mut source) = (BareStore::default(), Source::new(size.keys));
    load(&store, &mut source, &mut Tally::default());
    let (each, base) = (object_bytes(), live_bytes());
    let growth = || (live_bytes() - base) / size.keys as f64;
    let snapshot = store.snapshot();
    load(&store, &mut source, &mut Tally::default());
    let held = growth() - each;
    drop(snapshot);
    (pick(held, growth()), source.check(&store.contents()))
}

/// What a settled controller needs more once each of its keys has read one key of another store.
fn bytes_per_edge(size: Size) -> (f64, u64) {
    let tracked = peers::controllers::tracked::Tracked::start(size.keys, 10);
    let base = live_bytes();
    tracked.read_configs();
    ((live_bytes() - base) / size.keys as f64, tracked.digest())
}

/// The size of one object with its strings.
fn object_bytes() -> f64 {
    let mut source = Source::new(1);
    let base = live_bytes();
    let _object = black_box(Box::new(source.write(0)));
    live_bytes() - base
}

fn live_bytes() -> f64 {
    HEAP.current_usage() as f64
}
