//! The Rust peers, and our store without a queue.

mod bare_store;
mod floor;
mod reflector;

pub use bare_store::BareStore;
pub use floor::{Floor, Identified};
pub use reflector::Reflector;
