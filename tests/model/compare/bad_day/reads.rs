//! Makes a handler's reads, and checks that no answer is untrue or older than the key's writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::ops::Query;
use super::{APPS, Day, source_of};
use crate::compare::input::{Below, KEYS};
use crate::compare::{Verdict, same};
use crate::reference::Key;
use crate::reference::controller::partition_of;
use crate::reference::history::{Flaw, Object};

/// A read with its answer, which is `None` if it was unknown.
#[derive(Clone, Debug)]
pub struct Read {
    pub store: usize,
    pub query: Query,
    pub answer: Option<Vec<Object>>,
}

impl Query {
    fn matches(self, object: &Object) -> bool {
        match self {
            Self::Key(key) => object.key == key.key(),
            Self::Owner(app) | Self::OwnerByLateIndex(app) => object.owner == app.key(),
            Self::All => true,
        }
    }

    /// The sources whose objects can be in the answer.
    fn sources(self, store: usize) -> Vec<usize> {
        match self {
            Self::Key(key) => vec![source_of(store, key.key())],
            _ => vec![source_of(store, 0), source_of(store, 1)],
        }
    }
}

impl Day {
    /// Reads in the run of `app`. Returns `None` if the answer is unknown.
    pub(super) fn read(
        &mut self,
        app: Key,
        store: usize,
        query: Query,
    ) -> Verdict<Option<Vec<Object>>> {
        let (mut run, read) = (self.runs.get(app).expect("only a run reads"), &self.stores[store]);
        let answer = match query {
            Query::Key(key) => run.cx.get(&read.store, &key.key()).map(Vec::from_iter),
            Query::Owner(owner) => run.cx.indexed(&read.index, &owner.key()),
            Query::OwnerByLateIndex(owner) => run.cx.indexed(&read.late_index, &owner.key()),
            Query::All => (run.cx.list(&read.store))
                .map(|all| all.iter().map(|(_, object)| Arc::clone(object)).collect()),
        };
        let answer = answer.map_err(|unknown| run.unknown = Some(unknown)).ok().map(|objects| {
            let mut objects: Vec<Object> = objects.iter().map(|object| **object).collect();
            objects.sort();
            objects
        });
        drop(run);
        self.judge(app, Read { store, query, answer: answer.clone() })?;
        Ok(answer)
    }

    /// Checks what a run that has just begun is told about its own object.
    pub(super) fn judge_subject(&mut self, app: Key) -> Verdict {
        let cx = self.runs.get(app).expect("the run has begun").cx.clone();
        if self.sources[source_of(APPS, app)].is_removed && cx.deleted().is_none() {
            return Err(format!("{app} runs, although its partition was removed"));
        }
        if cx.deleted().is_some() {
            return Ok(());
        }
        let answer = Some(cx.object().map(|object| *object).into_iter().collect());
        self.judge(app, Read { store: APPS, query: Query::Key(Below(app as u8)), answer })
    }

    pub(super) fn read_back(&mut self, app: Key) -> Verdict {
        let written = self.apps[usize::from(app)].must_see.iter();
        let objects: BTreeSet<_> = written.map(|write| (write.source / 2, write.key)).collect();
        for (store, key) in objects {
            let query = if key < KEYS.into() { Query::Key(Below(key as u8)) } else { Query::All };
            self.read(app, store, query)?;
        }
        Ok(())
    }

    /// The objects that match the query, in the version that each of the store's sources `has`.
    pub(super) fn truth(&self, read: &Read, has: impl Fn(usize) -> Option<usize>) -> Vec<Object> {
        let list = |source: usize| Some(self.sources[source].history.list(has(source)?));
        let objects = read.query.sources(read.store).into_iter().filter_map(list).flatten();
        let mut objects: Vec<Object> =
            objects.filter(|object| read.query.matches(object)).collect();
        objects.sort();
        objects
    }

    fn judge(&mut self, app: Key, read: Read) -> Verdict {
        let truth = self.truth(&read, |source| self.sources[source].received);
        let doubt = self.doubt(app, &read, &truth);
        match (&read.answer, doubt) {
            (None, _) => self.reached.extend(doubt),
            (Some(_), Some(doubt)) => return Err(format!("{app} got {read:?}, despite {doubt}")),
            (Some(answer), None) => {
                same(&format!("{app}'s answer to {:?}", read.query), answer, &truth)?;
                self.check_freshness(app, &read, answer)?;
            }
        }
        self.apps[usize::from(app)].reads.push(read);
        Ok(())
    }

    /// Why the store cannot know the answer, if it cannot.
    fn doubt(&self, app: Key, read: &Read, truth: &[Object]) -> Option<&'static str> {
        let has = |flaw| truth.iter().any(|object| object.flaw == flaw);
        let is_by_key = matches!(read.query, Query::Key(_));
        let doubt_of = |number: usize| match &self.sources[number] {
            source if source.is_removed => {
                (is_by_key || number % 2 == partition_of(app)).then_some("a removed partition")
            }
            source if source.received.is_none() => Some("an unsynced partition"),
            source if source.is_cut_off() && (!is_by_key || truth.is_empty()) => {
                Some("a partition that is cut off")
            }
            _ => None,
        };
        if has(Flaw::Refused) {
            Some("a refused object")
        } else if has(Flaw::Unindexable) && matches!(read.query, Query::OwnerByLateIndex(_)) {
            Some("a failed late index")
        } else {
            read.query.sources(read.store).into_iter().find_map(doubt_of)
        }
    }

    /// Checks that the answer shows each write that the run must see, or something later.
    fn check_freshness(&mut self, app: Key, read: &Read, answer: &[Object]) -> Verdict {
        for write in &self.apps[usize::from(app)].must_see {
            let source = &self.sources[write.source];
            if source.is_removed || !read.query.sources(read.store).contains(&write.source) {
                continue;
            }
            let state = answer.iter().find(|object| object.key == write.key).copied();
            let wanted = |object: &Object| read.query.matches(object);
            if !source.history.has_held_since((write.key, write.version), state, wanted) {
                return Err(format!("{app} got {read:?}, which is older than {write:?}"));
            }
            self.reached.insert(write.kind);
        }
        Ok(())
    }
}
