//! Makes a handler's writes, whose requests and answers can be late or lost.

use deltafifo::controller::PendingWrite;

use super::ops::{Change, Fate};
use super::{Day, flaw, source_of};
use crate::reference::Key;
use crate::reference::history::Object;

/// A change at a source, which the later runs of a key must see.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    pub source: usize,
    pub key: Key,
    pub version: usize,
    pub kind: &'static str,
}

pub struct Request {
    pub store: usize,
    pub key: Key,
    pub change: Change,
    pub fate: Fate,
    pub is_named: bool,
}

enum Stage {
    /// The request is on its way. A deletion is of the object that the handler knew.
    Request(Request, Option<Object>),
    Answer(Answer),
}

enum Answer {
    Committed(Object),
    Deleted(Object),
    Refused,
    Lost,
}

pub struct InFlight(PendingWrite<Key, Object>, Stage);

impl Day {
    /// Sends a request in the run of `app`, and lets `arrivals` of its two messages arrive.
    pub(super) fn write(&mut self, app: Key, request: Request, arrivals: usize) {
        let (store, state) = (&self.stores[request.store].store, &mut self.apps[usize::from(app)]);
        // A handler can delete only what it has just written, or has found in the store.
        let own = state.put.iter().rfind(|put| (put.0, put.1.key) == (request.store, request.key));
        let known = own.map(|put| put.1).or(store.get(&request.key).map(|object| *object));
        if matches!(request.change, Change::Delete) && known.is_none() {
            return;
        }
        let mut write = self.runs.get(app).expect("only a run writes").cx.begin_write(store);
        if request.is_named {
            write = write.key(&request.key);
        }
        state.in_flight.push(InFlight(write, Stage::Request(request, known)));
        let position = state.in_flight.len() - 1;
        for _ in 0..arrivals {
            self.arrive(app, position);
        }
    }

    pub(super) fn arrive(&mut self, app: Key, position: usize) {
        let InFlight(write, stage) = self.apps[usize::from(app)].in_flight.remove(position);
        match stage {
            Stage::Request(request, known) => {
                let answer = Stage::Answer(self.serve(app, &request, known));
                self.apps[usize::from(app)].in_flight.insert(position, InFlight(write, answer));
            }
            Stage::Answer(Answer::Committed(object)) => {
                write.committed(&object.key, &object.version.to_string());
            }
            Stage::Answer(Answer::Deleted(object)) => {
                write.deleted(&object.key, object.identity as u64)
            }
            Stage::Answer(Answer::Refused) => write.refused(),
            Stage::Answer(Answer::Lost) => drop(write),
        }
    }

    fn serve(&mut self, app: Key, request: &Request, known: Option<Object>) -> Answer {
        let (number, key) = (source_of(request.store, request.key), request.key);
        let (source, state) = (&mut self.sources[number], &mut self.apps[usize::from(app)]);
        let (answer, version, kind) = match (request.fate, request.change) {
            (Fate::Rejected, _) => return Answer::Refused,
            (Fate::RequestLost, _) => return Answer::Lost,
            (_, Change::Put(owner, number)) => {
                let object = source.put(key, owner.key(), flaw(number));
                state.put.push((request.store, object));
                (Answer::Committed(object), object.version, "a read after a write")
            }
            (_, Change::Delete) => {
                let known = known.expect("no other deletion is sent");
                match source.history.newest(key) {
                    Some(other) if other.identity != known.identity => return Answer::Refused,
                    _ => source.delete(key),
                }
                let version = source.history.deletion_of(known).expect("it is gone");
                (Answer::Deleted(known), version, "a read after a deletion")
            }
        };
        let (answer, kind) = match request.fate {
            Fate::AnswerLost => (Answer::Lost, "a read after a lost answer"),
            _ => (answer, kind),
        };
        if state.written.iter().any(|earlier| (earlier.source, earlier.key) == (number, key)) {
            self.reached.insert("a run wrote one object twice");
        }
        if state.written.iter().any(|earlier| earlier.source != number) {
            self.reached.insert("a run wrote to two partitions");
        }
        state.written.push(Written { source: number, key, version, kind });
        answer
    }
}
