//! Takes one timing of one Rust subject.

use std::hash::RandomState;
use std::mem::ManuallyDrop;
use std::time::Duration;

use deltafifo::{Delivery, Mode, Ordered};
use peers::subjects::{Floor, Reflector};
use peers::threaded::{latency, stall, stall_control, threads};
use peers::work::work;
use peers::workloads::{Ours, Relists, Size, Subject, Timed, add, churn, relist, update};

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Measured = Option<(f64, u64)>;

fn main() -> anyhow::Result<()> {
    peers::request::serve(|peer, workload, size| match peer {
        "History" => ours(&kept(Ours::new(Mode::History)), workload, size),
        "Ordered" => ours(&kept(Ours::new(Ordered)), workload, size),
        "kube-runtime" => listing(&*kept(Reflector::default()), workload, size),
        "floor" => plain(&*kept(Floor::<RandomState>::default()), workload, size),
        "floor-foldhash" => {
            plain(&*kept(Floor::<foldhash::fast::RandomState>::default()), workload, size)
        }
        "WorkQueue" if workload == "work" => per_event(work(size), size),
        _ => None,
    })
}

/// Freeing a large store just before the process ends would only lengthen the run.
fn kept<S>(subject: S) -> ManuallyDrop<S> {
    ManuallyDrop::new(subject)
}

fn ours<M: Delivery>(ours: &Ours<M>, workload: &str, size: Size) -> Measured {
    match workload {
        "threads-1" => per_event(threads(ours, size, 1), size),
        "threads-4" => per_event(threads(ours, size, 4), size),
        "latency" => microseconds(latency(ours, size, Duration::ZERO)),
        "latency-slow" => microseconds(latency(ours, size, Duration::from_millis(1))),
        "stall" => microseconds(stall(ours, size)),
        "stall-control" => microseconds(stall_control(ours, size)),
        _ => listing(ours, workload, size),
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
