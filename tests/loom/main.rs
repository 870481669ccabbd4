//! Races, checked in every interleaving on the shipped code. A lost wake-up shows as a deadlock.
//!
//! `RUSTFLAGS="--cfg deltafifo_loom" cargo test --test loom`
#![cfg(deltafifo_loom)]

mod controller;
mod following;
mod hand_over;
mod leases;
mod partitions;
mod popping;
mod store;
mod support;
