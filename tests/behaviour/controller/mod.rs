//! The controller, through its public API. Most tests poll it by hand, on a manual clock.

mod deletions;
mod explaining;
mod handler_forms;
#[cfg(feature = "kube")]
mod kubernetes;
mod life_cycle;
mod outcomes;
mod own_writes;
mod pace;
mod partitions;
mod rig;
#[cfg(feature = "kube")]
mod selectors;
mod threads;
mod tracked_reads;
mod triggers;

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::time::Duration;

use deltafifo::controller::*;
use rig::*;

use crate::support::*;
