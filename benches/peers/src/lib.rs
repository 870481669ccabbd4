//! The Rust side of the comparison: subjects, workloads, and how to build the Go side.

pub mod controllers;
pub mod feed;
pub mod figures;
pub mod go;
pub mod growth;
pub mod informer;
pub mod request;
pub mod snapshots;
pub mod subjects;
pub mod threaded;
#[path = "../../workloads/mod.rs"]
pub mod workloads;

use std::time::Duration;

use workloads::Size;

/// The counterpart of Go's `metav1.PartialObjectMetadata`.
pub type Object = kube::core::PartialObjectMeta<k8s_openapi::api::core::v1::Pod>;

/// Ends a workload in which a subject may be thousands of times slower than another.
const TIME_LIMIT: Duration = Duration::from_secs(1);

/// How long all the events would take, at the pace of the `done` that took `elapsed`.
fn extrapolate(elapsed: Duration, done: usize, size: Size) -> Duration {
    elapsed.mul_f64(size.events as f64 / done.max(1) as f64)
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
