//! Runs a script on this crate.

use deltafifo::{Delivery, Delta, Mode, Ordered, Store};

use crate::rules::Pairing;
use crate::script::{Object, Script, Step};
use crate::trace::{Call, Trace};

pub fn run(pairing: Pairing, script: &Script) -> Trace {
    match pairing {
        Pairing::History => run_in(Mode::History, 1, script),
        Pairing::Ordered => run_in(Ordered, 1, script),
        Pairing::Atomic => run_in(Ordered, usize::MAX, script),
    }
}

/// Each pop of the script takes up to `batch` entries from the queue.
pub fn run_in(mode: impl Delivery, batch: usize, script: &Script) -> Trace {
    let store = Store::keyed_by(|object: &Object| object.key)
        .identity(|object| object.identity)
        .version(|object| object.version)
        .build();
    let fifo = store.subscribe(mode);
    let pop = || fifo.try_iter().take(batch).flatten().map(call).collect();

    let mut pops = Vec::new();
    for (position, step) in script.steps.iter().enumerate() {
        match step {
            Step::Add(object) | Step::Update(object) => _ = store.update(*object).unwrap(),
            Step::Delete(object) => _ = store.delete(*object).unwrap(),
            // The two ways to apply a list take turns.
            Step::Replace(list) if position % 2 == 0 => _ = store.replace(list.clone()).unwrap(),
            Step::Replace(list) => {
                let mut relist = store.relist();
                list.iter().for_each(|item| relist.push(*item).unwrap());
                _ = relist.commit().unwrap();
            }
            Step::Resync => store.resync().unwrap(),
            Step::Pop => pops.push(pop()),
        }
    }
    Trace::drain(&mut pops, pop);
    Trace::new(pops, store.list().into_iter().map(|object| *object).collect())
}

fn call(delta: Delta<Object>) -> Call {
    match delta {
        Delta::Added(new) => Call::Add(*new),
        Delta::Updated { old, new } => Call::Update(*old, *new),
        Delta::Sync(same) => Call::Update(*same, *same),
        Delta::Deleted(gone) if gone.is_tombstone() => Call::Tombstone(**gone.last_known()),
        Delta::Deleted(gone) => Call::Delete(**gone.last_known()),
    }
}
