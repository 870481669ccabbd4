//! The state machines. They hold no lock, read no clock and call no user code.
//!
//! Time comes in as an argument. The objects that they let go of leave through a [`Trash`], and
//! whom to wake is a function of the state ([`Waitable`]), so the caller can do both after it has
//! unlocked.

mod doubts;
mod hub;
mod index;
mod ledger;
mod link;
mod log;
mod map;
mod objects;
mod pace;
mod queue;
mod scheduler;
mod steps;
mod topic;
mod trash;

pub(crate) use doubts::Rejection;
pub(crate) use hub::{Hub, Incoming};
pub(crate) use index::{Table, Values};
pub(crate) use ledger::Load;
pub(crate) use objects::{ListId, Origin, Version};
pub(crate) use queue::Queue;
pub(crate) use scheduler::Scheduler;
pub(crate) use steps::Steps;
pub(crate) use topic::{Due, QueueId, Signal, Topic, Waitable};
pub(crate) use trash::Trash;
