//! The workloads of a whole controller: informer, store, triggers, queue and workers.

mod kube_runtime;
mod ours;
pub mod tracked;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use self::kube_runtime::KubeRuntime;
pub use self::ours::{AsTasks, Managed, OnThreads};
use crate::feed::Feed;
use crate::threaded::spin;
use crate::workloads::{Size, Source, Timed};
use crate::{Object, median};

const HANDLER_TIME: Duration = Duration::from_micros(10);
const RUNS_PER_EDIT: usize = 100;
const PATIENCE: Duration = Duration::from_secs(120);

/// What a run does with the object that it has read from the store.
pub trait Handler: Fn(&Object) + Send + Sync + 'static {}

impl<F: Fn(&Object) + Send + Sync + 'static> Handler for F {}

/// A controller that runs in the background until the process ends.
pub trait Runner {
    fn start(feed: Feed, workers: u16, handler: impl Handler) -> Self;

    fn contents(&self) -> Vec<Arc<Object>>;
}

/// From the start until each listed key has run.
pub fn first_list<C: Runner>(size: Size, workers: u16) -> Timed {
    let mut source = Source::new(size.keys);
    let (feed, _watch) = Feed::new(&mut source);
    let (handler, wait) = count_to([size.keys]);
    let start = Instant::now();
    let controller = C::start(feed, workers, handler);
    wait();
    Timed { elapsed: start.elapsed(), digest: source.check(&controller.contents()) }
}

/// Edits each of `size.events` keys of a settled controller once, until each has run again.
pub fn edits<C: Runner>(size: Size) -> Timed {
    let mut source = Source::new(size.keys);
    let (feed, watch) = Feed::new(&mut source);
    let (handler, wait) = count_to([size.keys, size.keys + size.events]);
    let controller = C::start(feed, 1, handler);
    wait();
    let writes: Vec<_> = (0..size.events).map(|index| source.write(index)).collect();
    let start = Instant::now();
    writes.into_iter().for_each(|object| watch.send(object).expect("the watch is open"));
    wait();
    Timed { elapsed: start.elapsed(), digest: source.check(&controller.contents()) }
}

/// The median wait of an edit, from the watch to the handler, early in the runs of the first list.
/// The edited keys are spread evenly over the list, so that no order of running it is favoured.
pub fn edit_wait<C: Runner>(size: Size) -> Timed {
    let mut source = Source::new(size.keys);
    let (feed, watch) = Feed::new(&mut source);
    let edit = |n| source.write((2 * n + 1) * size.keys / (2 * size.events));
    let writes: Vec<_> = (0..size.events).map(edit).collect();
    let first_edit = version(&writes[0]);

    let (waited, waits) = mpsc::channel();
    let state = Mutex::new((0, writes.into_iter(), Vec::<Option<Instant>>::new()));
    let controller = C::start(feed, 1, move |object| {
        let (runs, writes, sent) = &mut *state.lock();
        if let Some(at) = version(object).checked_sub(first_edit).and_then(|n| sent[n].take()) {
            waited.send(at.elapsed()).expect("the workload waits for every edit");
        }
        *runs += 1;
        if *runs % RUNS_PER_EDIT == 0
            && let Some(object) = writes.next()
        {
            sent.push(Some(Instant::now()));
            watch.send(object).expect("the watch is open");
        }
        spin(HANDLER_TIME);
    });
    let wait = |_| waits.recv_timeout(PATIENCE).expect("every edit is run");
    let elapsed = median((0..size.events).map(wait).collect());
    Timed { elapsed, digest: source.check(&controller.contents()) }
}

/// An empty handler, and a function that waits until its runs reach the next goal.
fn count_to<const N: usize>(goals: [usize; N]) -> (impl Handler, impl Fn()) {
    let (runs, (reach, reached)) = (AtomicUsize::new(0), mpsc::channel());
    let handler = move |_: &Object| {
        if goals.contains(&(runs.fetch_add(1, Ordering::SeqCst) + 1)) {
            reach.send(()).expect("the workload waits for every goal");
        }
    };
    (handler, move || reached.recv_timeout(PATIENCE).expect("every key is run"))
}

fn version(object: &Object) -> usize {
    object
        .metadata
        .resource_version
        .as_deref()
        .and_then(|text| text.parse().ok())
        .expect("a number")
}

/// Runs a task on a multi-threaded runtime until the process ends.
fn spawn(task: impl Future<Output: Send> + Send + 'static) {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_time().build();
    Box::leak(Box::new(runtime.expect("threads can be started"))).spawn(task);
}
