//! What tracked reads cost. No peer has them.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use deltafifo::Store;
use deltafifo::controller::{Action, Controller, Handle};

use super::PATIENCE;
use crate::workloads::{Size, Source, Timed, index_of, key, store_builder};
use crate::{Object, median};

/// A settled controller, each of whose objects names one config in another store.
pub struct Tracked {
    configs: ManuallyDrop<Store<String, Object>>,
    source: Source,
    keys: usize,
    handle: Handle<String>,
    progress: Arc<Progress>,
    finished: mpsc::Receiver<()>,
}

struct Progress {
    /// Whether a run reads its config.
    reads: AtomicBool,
    runs_left: AtomicUsize,
}

impl Tracked {
    /// Runs each of `keys` objects once, with no read. `dependents` of them share each config.
    pub fn start(keys: usize, dependents: usize) -> Self {
        let (objects, _) = listed(keys);
        let (configs, source) = listed(keys.div_ceil(dependents));
        let names: Vec<_> = configs.list().iter().map(|config| key(config)).collect();
        let progress = Arc::new(Progress { reads: false.into(), runs_left: keys.into() });
        let (finish, finished) = mpsc::channel();

        let controller = Controller::new(&objects).workers(1).reads(&configs);
        let (handle, reader, shared) =
            (controller.handle(), configs.reader(), Arc::clone(&progress));
        thread::spawn(move || {
            controller.run(|key, cx| {
                if shared.reads.load(Ordering::SeqCst) {
                    assert!(cx.get(&reader, &names[index_of(&key) / dependents])?.is_some());
                }
                if shared.runs_left.fetch_sub(1, Ordering::SeqCst) == 1 {
                    finish.send(())?;
                }
                Ok(Action::Done)
            })
        });
        finished.recv_timeout(PATIENCE).expect("every key is run");
        Self { configs, source, keys, handle, progress, finished }
    }

    /// Runs each object again, and now it reads its config, which makes one edge for each.
    pub fn read_configs(&self) {
        self.progress.reads.store(true, Ordering::SeqCst);
        self.expect_runs(self.keys, || self.handle.trigger_all());
    }

    pub fn digest(&self) -> u64 {
        self.source.check(&self.configs.list())
    }

    fn expect_runs(&self, count: usize, cause: impl FnOnce()) {
        let surplus = self.progress.runs_left.swap(count, Ordering::SeqCst);
        assert_eq!(surplus, 0, "a key ran without a cause");
        cause();
        self.finished.recv_timeout(PATIENCE).expect("every key is run");
    }
}

/// The median time from a change of one config until each of its dependents has run.
pub fn change(size: Size, dependents: usize) -> Timed {
    let mut tracked = Tracked::start(size.keys, dependents);
    tracked.read_configs();
    let time = |_| {
        let config = tracked.source.write_any();
        let before = index_of(&key(&config)) * dependents;
        let start = Instant::now();
        tracked.expect_runs(dependents.min(size.keys - before), || {
            tracked.configs.update(config).expect("the store is open");
        });
        start.elapsed()
    };
    Timed { elapsed: median((0..size.events).map(time).collect()), digest: tracked.digest() }
}

/// The store stays open until the process ends.
fn listed(keys: usize) -> (ManuallyDrop<Store<String, Object>>, Source) {
    let (store, mut source) = (store_builder().build(), Source::new(keys));
    let report = store.replace((0..keys).map(|index| source.write(index)));
    assert!(report.expect("the store is open").refused.is_empty());
    (ManuallyDrop::new(store), source)
}
