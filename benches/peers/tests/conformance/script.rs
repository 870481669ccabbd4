//! Scripts, and their text as the Go program reads it.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    /// One digit, so that keys sort alike as numbers and as text.
    pub key: u32,
    pub identity: u32,
    pub version: u32,
    /// Tells apart two copies of one version, so that the test sees which a handler gets.
    pub copy: u32,
}

#[derive(Clone, Debug)]
pub enum Step {
    Add(Object),
    Update(Object),
    Delete(Object),
    Replace(Vec<Object>),
    Resync,
    Pop,
}

/// After its last step, the queue is popped until it is empty.
pub struct Script {
    pub seed: u64,
    pub steps: Vec<Step>,
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}.{}", self.key, self.identity, self.version, self.copy)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add(object) => write!(f, "add {object}"),
            Self::Update(object) => write!(f, "update {object}"),
            Self::Delete(object) => write!(f, "delete {object}"),
            Self::Replace(list) => {
                f.write_str("replace")?;
                list.iter().try_for_each(|object| write!(f, " {object}"))
            }
            Self::Resync => f.write_str("resync"),
            Self::Pop => f.write_str("pop"),
        }
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.steps.iter().map(Step::to_string).collect::<Vec<_>>().join(";"))
    }
}
