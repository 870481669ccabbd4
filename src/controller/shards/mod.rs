//! Lets a controller run only the keys of the shards that its replica owns.
//!
//! An election opens and closes the [`Gates`](gates::Gates). Each controller follows them, and each
//! run passes its shard's gate.

pub(crate) mod gates;
pub(crate) mod takeover;
#[cfg(test)]
mod tests;
