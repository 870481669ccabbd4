//! What the crate promises, one file for each behaviour, through the public API.

mod batches;
mod callbacks;
mod coalescing;
mod controller;
mod costs;
mod drops;
mod errors;
mod fairness;
mod following;
mod hand_over;
mod indexes;
mod informer;
mod interleaving;
mod jitter;
mod late_indexes;
mod leases;
mod lists;
#[cfg(feature = "tracing")]
mod logging;
mod lookups;
mod mappers;
#[cfg(feature = "metrics")]
mod metering;
mod own_writes;
mod pacing;
mod partitions;
mod popping;
mod probe;
mod releasing;
mod simulation;
mod snapshots;
mod streams;
mod stress;
mod support;
mod syncing;
mod test_kit;
mod tokens;
mod work_queue;
mod workers;
mod writes;
