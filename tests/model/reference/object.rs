//! The stored object, which carries the instructions for its own callbacks.

use super::Key;

/// The callbacks, in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Key,
    Identity,
    Version,
    Transform,
    Tags,
    Zone,
}

impl Stage {
    pub const ALL: [Self; 6] =
        [Self::Key, Self::Identity, Self::Version, Self::Transform, Self::Tags, Self::Zone];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    /// Unique, so that two copies of one version can be told apart.
    pub serial: u32,
    pub key: Key,
    pub identity: Option<u8>,
    pub version: Option<u8>,
    /// The values of the first index. They may repeat.
    pub tags: [Option<u8>; 2],
    /// The value of the second index.
    pub zone: Option<u8>,
    pub fails_at: Option<Stage>,
    pub panics: bool,
    pub transforms: u8,
}

impl Object {
    pub fn values(&self, index: usize) -> Vec<u8> {
        let values = if index == 0 { self.tags } else { [self.zone, None] };
        values.into_iter().flatten().collect()
    }

    /// Its values in the late index, or `None` if that index fails on it.
    pub fn late_values(&self) -> Option<Vec<u8>> {
        (self.zone != Some(2))
            .then(|| self.tags.into_iter().chain([self.version]).flatten().collect())
    }
}

/// A missing identity matches any.
pub fn matching(a: Option<u8>, b: Option<u8>) -> bool {
    a.is_none() || b.is_none() || a == b
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added(Object),
    Updated(Object, Object),
    Deleted(Object),
    Tombstone(Object),
    Unwatched(Object),
    Sync(Object),
}

impl Change {
    /// The object as this change leaves it.
    pub fn after(self) -> Option<Object> {
        match self {
            Self::Added(new) | Self::Updated(_, new) | Self::Sync(new) => Some(new),
            Self::Deleted(_) | Self::Tombstone(_) | Self::Unwatched(_) => None,
        }
    }
}
