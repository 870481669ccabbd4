//! Workloads whose cost for each event must not grow with their size. Each runs at a size n, and at
//! ten times that.

use std::cell::Cell;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use deltafifo::controller::{Action, Controller};
use deltafifo::{Fairness, QueueOptions, Store, Syncing, WorkQueue, wait_all_synced_async};

use crate::polling::settle;
use crate::workloads::measure;

/// A name, a title, the size n, and the workload.
type Workload = (&'static str, &'static str, usize, fn(usize) -> Duration);

pub const WORKLOADS: &[Workload] = &[
    ("tenants", "a key of one of n tenants: add, take and finish", 1_000, tenants),
    ("all-synced", "one of n stores syncs under `wait_all_synced`", 40, all_synced),
    ("partitions", "one of n partitions syncs under a controller", 500, partitions),
    ("list", "one of n objects is replaced, and n keys read `cx.list`", 400, list),
    ("stores", "a controller reads one of n stores", 200, stores),
    ("recreate", "a key is deleted and recreated, n times during a list", 6_400, recreate),
];

fn numbers() -> Store<usize, usize> {
    Store::keyed_by(|number: &usize| *number).build()
}

fn listed(numbers: std::ops::Range<usize>) -> Store<usize, usize> {
    let store = self::numbers();
    assert!(store.replace(numbers).is_ok());
    store
}

/// Each tenant has a second key waiting, and is at its limit of workers when the first is finished.
fn tenants(events: usize) -> Duration {
    let fairness = Fairness::by(move |key: &usize| key % events).max_workers(1);
    let queue = WorkQueue::with_fairness(QueueOptions::new(), fairness);
    (0..events).for_each(|key| queue.add(key).expect("the queue is open"));
    measure(|| {
        (events..2 * events).for_each(|key| queue.add(key).expect("the queue is open"));
        for key in 0..events {
            let lease = queue.try_lease().expect("a key is ready");
            assert_eq!(*lease, key);
            lease.done();
        }
    })
}

fn all_synced(count: usize) -> Duration {
    let stores: Vec<_> = (0..count).map(|_| numbers()).collect();
    let members: Vec<&dyn Syncing> = stores.iter().map(|store| store as _).collect();
    let mut wait = pin!(wait_all_synced_async(&members, Duration::MAX));
    measure(|| {
        for store in &stores {
            assert!(settle(wait.as_mut()).is_pending());
            assert!(store.replace([]).is_ok());
        }
        assert_eq!(settle(wait), Poll::Ready(Ok(())));
    })
}

fn partitions(count: usize) -> Duration {
    let partitions = Store::keyed_by(String::clone).build_partitioned(|name| name);
    let names = (0..count).map(|number| number.to_string());
    let stores: Vec<_> = names.map(|name| (partitions.add(&name), name)).collect();
    let runs = Cell::new(0);
    let mut controller = pin!(Controller::new(&partitions.reader()).run_async(async |_, _| {
        runs.set(runs.get() + 1);
        Ok(Action::Done)
    }));
    let elapsed = measure(|| {
        for (store, name) in &stores {
            assert!(store.replace([name.clone()]).is_ok());
            assert!(settle(controller.as_mut()).is_pending());
        }
    });
    assert_eq!(runs.get(), count);
    elapsed
}

fn list(count: usize) -> Duration {
    let (keys, objects, saw_all) = (listed(0..count), listed(0..0), Cell::new(0));
    let mut controller = pin!(Controller::new(&keys).run_async(async |_, cx| {
        saw_all.set(saw_all.get() + usize::from(cx.list(&objects)?.len() == count));
        Ok(Action::Done)
    }));
    assert!(settle(controller.as_mut()).is_pending());
    let elapsed = measure(|| {
        assert!(objects.replace(0..count).is_ok());
        assert!(settle(controller.as_mut()).is_pending());
    });
    assert_eq!(saw_all.get(), count);
    elapsed
}

/// Each key reads a store of its own.
fn stores(count: usize) -> Duration {
    let stores: Vec<_> = (0..count).map(|number| listed(number..number + 1)).collect();
    let (keys, found) = (listed(0..count), Cell::new(0));
    let mut controller = pin!(Controller::new(&keys).run_async(async |key, cx| {
        found.set(found.get() + usize::from(cx.get(&stores[key], &key)?.is_some()));
        Ok(Action::Done)
    }));
    let elapsed = measure(|| assert!(settle(controller.as_mut()).is_pending()));
    assert_eq!(found.get(), count);
    elapsed
}

fn recreate(count: usize) -> Duration {
    let store = Store::keyed_by(|_: &usize| ()).identity(|identity| *identity).build();
    let mut list = store.relist();
    let elapsed = measure(|| {
        for identity in 0..count {
            assert!(store.update(identity).is_ok() && store.delete(identity).is_ok());
        }
    });
    assert!(list.push(count / 2).is_ok() && list.commit().is_ok());
    assert!(store.is_empty(), "the list brought a deleted object back");
    elapsed
}
