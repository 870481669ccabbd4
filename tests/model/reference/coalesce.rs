//! The net change of a key, from the state before its deltas and the state after them.

use super::object::{Change, Object, matching};

/// A pending delta.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// What the consumer has when it comes to this step.
    pub before: Option<Object>,
    pub change: Change,
    /// That of the stored object which the step is about. A final state may have another.
    pub identity: Option<u8>,
    /// A failed lease held this object, so the consumer may have half of it.
    pub exposed: bool,
}

impl Step {
    pub fn new(before: Option<Object>, change: Change) -> Self {
        let identity = change.after().or(before).and_then(|object| object.identity);
        Self { before, change, identity, exposed: false }
    }
}

/// What a queue would hold that had coalesced these steps as they came.
pub fn coalesce(steps: &[Step]) -> Vec<Step> {
    steps.iter().fold(Vec::new(), |so_far, &step| reduce(&[so_far, vec![step]].concat()))
}

fn reduce(steps: &[Step]) -> Vec<Step> {
    // One step for each object that held the key, less those that came and went unseen.
    let mut lives: Vec<Step> = steps
        .split_inclusive(|step| step.change.after().is_none())
        .map(net)
        .filter(|life| life.before.is_some() || life.change.after().is_some() || life.exposed)
        .collect();

    // Of repeated deletions of one identity, the first and the last say all there is to say.
    if let [.., first, middle, last] = lives[..]
        && last.change.after().is_none()
        && (first.identity, middle.identity) == (last.identity, last.identity)
    {
        lives.remove(lives.len() - 2);
    }

    if let [gone, back] = lives[..]
        && let (Some(old), Change::Added(new)) = (gone.before, back.change)
        && !gone.exposed
        && matching(old.identity, new.identity)
        && matching(gone.identity, new.identity)
    {
        lives = vec![Step { before: Some(old), change: Change::Updated(old, new), ..back }];
    }

    // Updates by way of a missing identity can lead from one object to another.
    if let [life] = lives[..]
        && let Change::Updated(old, new) = life.change
        && !matching(old.identity, new.identity)
    {
        let exposed = steps[steps.len() - 1].exposed;
        lives = vec![
            Step { change: Change::Tombstone(old), identity: old.identity, ..life },
            Step { before: None, change: Change::Added(new), exposed, ..life },
        ];
    }
    lives
}

/// The net change of steps of which only the last can be a deletion.
fn net(life: &[Step]) -> Step {
    let (before, last) = (life[0].before, life[life.len() - 1]);
    let real = life.iter().map(|step| step.change).rfind(|it| !matches!(it, Change::Sync(_)));
    let change = match (before, real.and_then(Change::after)) {
        (None, Some(new)) => Change::Added(new),
        (Some(old), Some(new)) => Change::Updated(old, new),
        (_, None) => last.change,
    };
    Step { before, change, exposed: life.iter().any(|step| step.exposed), ..last }
}
