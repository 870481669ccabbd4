//! client-go's observable behaviour, with a switch for each rule.
//!
//! One difference shifts every later pop, so two traces cannot be lined up afterwards without
//! forgiving too much. The model carries each difference forward instead.

use std::collections::VecDeque;

use crate::rules::{Pairing, Rule};
use crate::script::{Object, Script, Step};
use crate::trace::{Call, Trace};

#[derive(Clone)]
pub struct Model<'a> {
    pairing: Pairing,
    rules: &'a [Rule],
    /// The store once all that is queued has been popped, in the order of first storing.
    latest: Vec<Object>,
    /// A key and its calls for each pop to come.
    queue: VecDeque<(u32, Vec<Call>)>,
}

pub fn predict(pairing: Pairing, rules: &[Rule], script: &Script) -> Trace {
    let mut model = Model::new(pairing, rules);
    let mut pops = script.steps.iter().filter_map(|step| model.apply(step)).collect();
    Trace::drain(&mut pops, || model.pop());
    Trace::new(pops, model.latest)
}

impl<'a> Model<'a> {
    pub fn new(pairing: Pairing, rules: &'a [Rule]) -> Self {
        Self { pairing, rules, latest: Vec::new(), queue: VecDeque::new() }
    }

    /// Returns the calls if the step is a pop.
    pub fn apply(&mut self, step: &Step) -> Option<Vec<Call>> {
        match step {
            Step::Add(object) | Step::Update(object) => self.put(*object),
            Step::Delete(object) => self.delete(*object),
            Step::Replace(list) => self.replace(list),
            Step::Resync => self.resync(),
            Step::Pop => return Some(self.pop()),
        }
        None
    }

    pub fn stored(&self, key: u32) -> Option<Object> {
        self.latest.iter().find(|object| object.key == key).copied()
    }

    pub fn has_same_queue(&self, other: &Self) -> bool {
        self.queue == other.queue
    }

    fn follows(&self, rule: Rule) -> bool {
        self.rules.contains(&rule)
    }

    fn put(&mut self, new: Object) {
        let Some(at) = self.latest.iter().position(|old| old.key == new.key) else {
            self.latest.push(new);
            return self.push(new.key, Call::Add(new));
        };
        let old = std::mem::replace(&mut self.latest[at], new);
        let unchanged = (old.identity, old.version) == (new.identity, new.version);
        if old.identity != new.identity && self.follows(Rule::NewIdentity) {
            self.push(new.key, Call::Tombstone(old));
            self.push(new.key, Call::Add(new));
        } else if !(unchanged && self.follows(Rule::UnchangedVersion)) {
            self.push(new.key, Call::Update(old, new));
        }
    }

    fn delete(&mut self, object: Object) {
        let (key, call) = (object.key, Call::Delete(object));
        if let Some(stored) = self.stored(key) {
            if !(stored.identity != object.identity && self.follows(Rule::ForeignDelete)) {
                self.remove(key, call);
            }
            return;
        }
        // The key is gone, so whatever is queued for it ends with its deletion.
        match (self.place(key), self.pairing) {
            (Some(_), _) if self.follows(Rule::DuplicateDelete) => {}
            (None, _) if self.follows(Rule::UnknownDelete) => {}
            (_, Pairing::Ordered | Pairing::Atomic) => self.push(key, call),
            (Some(at), Pairing::History) => {
                if let Some(last @ Call::Tombstone(_)) = self.queue[at].1.last_mut() {
                    *last = call;
                }
            }
            (None, Pairing::History) => {}
        }
    }

    fn replace(&mut self, list: &[Object]) {
        let mut gone = self.latest.clone();
        gone.retain(|stored| list.iter().all(|item| item.key != stored.key));
        if !self.follows(Rule::TombstoneOrder) {
            // An atomic list is compared with the store when it is popped, not with the queue.
            let place = |key| self.place(key).filter(|_| self.pairing != Pairing::Atomic);
            gone.sort_by_key(|object| (place(object.key).unwrap_or(usize::MAX), object.key));
        }
        let last = self.pairing == Pairing::History || self.follows(Rule::TombstonesLast);
        let (before, after) = list.split_at(if last { list.len() } else { 0 });
        before.iter().for_each(|&item| self.put(item));
        gone.into_iter().for_each(|object| self.remove(object.key, Call::Tombstone(object)));
        after.iter().for_each(|&item| self.put(item));
    }

    fn resync(&mut self) {
        let mut idle = self.latest.clone();
        if self.pairing != Pairing::Atomic || self.follows(Rule::ResyncSkipsQueued) {
            idle.retain(|object| self.place(object.key).is_none());
        }
        if !self.follows(Rule::ResyncOrder) {
            idle.sort();
        }
        idle.into_iter().for_each(|object| self.push(object.key, Call::Update(object, object)));
    }

    fn pop(&mut self) -> Vec<Call> {
        if self.pairing == Pairing::Atomic {
            return self.queue.drain(..).flat_map(|(_, calls)| calls).collect();
        }
        self.queue.pop_front().map(|(_, calls)| calls).unwrap_or_default()
    }

    fn remove(&mut self, key: u32, call: Call) {
        self.latest.retain(|object| object.key != key);
        self.push(key, call);
    }

    fn push(&mut self, key: u32, call: Call) {
        match (self.place(key), self.pairing) {
            (Some(at), Pairing::History) => self.queue[at].1.push(call),
            _ => self.queue.push_back((key, vec![call])),
        }
    }

    fn place(&self, key: u32) -> Option<usize> {
        self.queue.iter().position(|&(queued, _)| queued == key)
    }
}
