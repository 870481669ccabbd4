//! What the crate promises, one file for each behaviour, through the public API.

mod callbacks;
mod coalescing;
mod controller;
mod errors;
mod following;
mod indexes;
mod informer;
mod leases;
mod lists;
#[cfg(feature = "tracing")]
mod logging;
mod lookups;
#[cfg(feature = "metrics")]
mod metering;
mod popping;
mod simulation;
mod stress;
mod support;
mod syncing;
mod test_kit;
mod tokens;
mod work_queue;
mod workers;
mod writes;
