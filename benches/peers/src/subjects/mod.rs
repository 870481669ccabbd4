//! The Rust peers.

mod floor;
mod reflector;

pub use floor::Floor;
pub use reflector::Reflector;
