//! The controller, through its public API. Most tests poll it by hand, on a manual clock.

mod deletions;
mod explaining;
mod handler_forms;
#[cfg(feature = "kube")]
mod kubernetes;
mod life_cycle;
mod lost_writes;
mod outcomes;
mod own_writes;
#[cfg(feature = "kube")]
mod owners_in_trouble;
mod pace;
mod partitions;
mod refusals;
mod reports;
mod requeues;
mod resuming;
mod rig;
#[cfg(feature = "kube")]
mod selectors;
mod stopping;
mod store_lifetimes;
mod threads;
mod tracked_reads;
mod triggers;
mod waiting;

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::time::Duration;

use deltafifo::controller::*;
use rig::*;

use crate::support::*;
