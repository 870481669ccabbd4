//! Takes one timing of one Rust subject.

use std::mem::ManuallyDrop;
use std::time::Duration;

use deltafifo::{Delivery, Mode, Ordered, WorkQueue};
use peers::growth;
use peers::informer::{self, RESYNC_PERIOD};
use peers::snapshots::{self, Listed, Viewed};
use peers::subjects::{BareStore, Floor, Identified, Reflector};
use peers::threaded::{Piped, Writes, delivery, latency, stall, stall_control, threads};
use peers::workloads::{
    Ours, PAGE, Relists, Size, Subject, Timed, add, churn, relist, update, work,
};

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Measured = Option<(f64, u64)>;

fn main() -> anyhow::Result<()> {
    peers::request::serve(|peer, workload, size| match peer {
        "History" => ours(Mode::History, workload, size),
        "Ordered" => ours(Ordered, workload, size),
        "Store" => viewed::<BareStore>(workload, size).or_else(|| scaling(workload, size)),
        "reflector" => viewed::<Reflector>(workload, size)
            .or_else(|| listing(&*kept(Reflector::default()), workload, size)),
        "HashMap" => floor(&*kept(<Floor>::default()), workload, size),
        "HashMap-identified" => floor(&*kept(Floor::<Identified>::default()), workload, size),
        "WorkQueue" if workload == "work" => per_event(work(&WorkQueue::new(), size), size),
        "threads" => controller::<peers::controllers::OnThreads>(workload, size),
        "tasks" => controller::<peers::controllers::AsTasks>(workload, size),
        "manager" => controller::<peers::controllers::Managed>(workload, size),
        "tracked" => {
            let dependents = workload.strip_prefix("change-")?.parse().ok()?;
            microseconds(peers::controllers::tracked::change(size, dependents))
        }
        "kube-controller" => controller::<peers::controllers::KubeRuntime>(workload, size),
        _ => None,
    })
}

/// Freeing a large store just before the process ends would only lengthen the run.
fn kept<S>(subject: S) -> ManuallyDrop<S> {
    ManuallyDrop::new(subject)
}

fn ours<M: Delivery>(mode: M, workload: &str, size: Size) -> Measured {
    let ours = &*kept(Ours::new(mode));
    match workload {
        "longest-add" => microseconds(growth::longest_add(mode, size, PAGE)),
        "longest-add-unread" => microseconds(growth::longest_add(mode, size, size.keys)),
        "watch" => per_event(informer::watch(ours, size, None), size),
        "watch-resyncs" => per_event(informer::watch(ours, size, Some(RESYNC_PERIOD)), size),
        "watch-delivery" => microseconds(informer::delivery(ours, size)),
        "latency" => microseconds(latency(ours, size, Duration::ZERO)),
        "latency-slow" => microseconds(latency(ours, size, Duration::from_millis(1))),
        "delivery-50" => microseconds(delivery(ours, size, 50)),
        "delivery-99" => microseconds(delivery(ours, size, 99)),
        "stall" => microseconds(stall(ours, size)),
        "stall-control" => microseconds(stall_control(ours, size)),
        _ => listing(ours, workload, size).or_else(|| piped(ours, workload, size)),
    }
}

fn floor(floor: &impl Piped, workload: &str, size: Size) -> Measured {
    match workload {
        "watch" => per_event(informer::watch_directly(floor, size), size),
        _ => plain(floor, workload, size).or_else(|| piped(floor, workload, size)),
    }
}

fn piped(subject: &impl Piped, workload: &str, size: Size) -> Measured {
    let (writes, each) = match workload.split_once('-')? {
        ("threads", each) => (Writes::Single, each),
        ("batches", each) => (Writes::Batched, each),
        _ => return None,
    };
    per_event(threads(subject, size, each.parse().ok()?, writes), size)
}

fn viewed<S: Viewed>(workload: &str, size: Size) -> Measured {
    match workload {
        "listed-other" => per_event(snapshots::write_while::<S>(Listed::Other, size), size),
        "listed-same" => per_event(snapshots::write_while::<S>(Listed::Same, size), size),
        "snapshot" => microseconds(snapshots::snapshot::<S>(size)),
        "snapshot-write" => per_event(snapshots::snapshot_and_write::<S>(size), size),
        _ => None,
    }
}

fn scaling(workload: &str, size: Size) -> Measured {
    let run = match workload {
        "followers" => growth::followers,
        "waiters" => growth::waiters,
        "failing" => growth::failing,
        _ => return None,
    };
    per_event(run(size), size)
}

fn controller<C: peers::controllers::Runner>(workload: &str, size: Size) -> Measured {
    use peers::controllers::{edit_wait, edits, first_list};
    match workload {
        "first-list-1" => per_event(first_list::<C>(size, 1), size),
        "first-list-4" => per_event(first_list::<C>(size, 4), size),
        "edits" => per_event(edits::<C>(size), size),
        "edit-wait" => microseconds(edit_wait::<C>(size)),
        _ => None,
    }
}

fn listing(subject: &impl Relists, workload: &str, size: Size) -> Measured {
    match workload {
        "relist" => per_event(relist(subject, size), size),
        _ => plain(subject, workload, size),
    }
}

fn plain(subject: &impl Subject, workload: &str, size: Size) -> Measured {
    match workload {
        "add" => per_event(add(subject, size), size),
        "update" => per_event(update(subject, size), size),
        "churn" => per_event(churn(subject, size), size),
        _ => None,
    }
}

fn per_event(timed: Timed, size: Size) -> Measured {
    Some((timed.elapsed.as_secs_f64() * 1e9 / size.events as f64, timed.digest))
}

fn microseconds(timed: Timed) -> Measured {
    Some((timed.elapsed.as_secs_f64() * 1e6, timed.digest))
}
