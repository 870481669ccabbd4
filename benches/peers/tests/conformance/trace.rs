//! What a run of a script is compared by, and its text as the Go program writes it.

use crate::script::Object;

/// One call of a handler. A resync is an update from an object to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Add(Object),
    Update(Object, Object),
    Delete(Object),
    Tombstone(Object),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    /// The calls of each pop. A pop that finds the queue empty has none.
    pub pops: Vec<Vec<Call>>,
    /// Sorted.
    pub store: Vec<Object>,
}

impl Trace {
    /// Ends a run: pops until a pop finds nothing, that one included.
    pub fn drain(pops: &mut Vec<Vec<Call>>, mut pop: impl FnMut() -> Vec<Call>) {
        loop {
            pops.push(pop());
            if pops.last().is_some_and(Vec::is_empty) {
                return;
            }
        }
    }

    pub fn new(pops: Vec<Vec<Call>>, mut store: Vec<Object>) -> Self {
        store.sort();
        Self { pops, store }
    }

    pub fn parse(line: &str) -> Option<Self> {
        let (pops, store) = line.split_once('=')?;
        let pop = |calls: &str| calls.split_terminator(',').map(call).collect();
        Some(Self::new(
            pops.split(';').map(pop).collect::<Option<_>>()?,
            store.split_terminator(' ').map(object).collect::<Option<_>>()?,
        ))
    }
}

fn call(text: &str) -> Option<Call> {
    match text.split_once(' ')? {
        ("add", new) => object(new).map(Call::Add),
        ("update", both) => {
            let (old, new) = both.split_once(' ')?;
            Some(Call::Update(object(old)?, object(new)?))
        }
        ("delete", last) => object(last).map(Call::Delete),
        ("tombstone", last) => object(last).map(Call::Tombstone),
        _ => None,
    }
}

fn object(text: &str) -> Option<Object> {
    let mut fields = text.split('.');
    let mut next = || fields.next()?.parse().ok();
    Some(Object { key: next()?, identity: next()?, version: next()?, copy: next()? })
}
