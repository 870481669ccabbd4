//! Passes a store's commits on to its queues, followers and controllers.

mod mappers;
mod observer;
mod subscribers;
mod subscription;

pub(crate) use mappers::{Consumer, run_consumers};
pub(crate) use observer::Observer;
pub(crate) use subscribers::Subscriber;
pub(super) use subscribers::Subscribers;
pub(crate) use subscription::{Start, Subscription};
