//! Which keys of a controller are due: those for which an operation changed the answer to a read.

use super::{Key, Reached};

/// The second store has a filter, which looks only at an object's colour.
pub const FILTERED: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    pub key: Key,
    /// Its one index value.
    pub group: u8,
    pub colour: u8,
}

pub fn partition_of(key: Key) -> usize {
    usize::from(key % 2)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    Key(Key),
    Group(u8),
    All,
    /// What a read waits for if the store could not answer it: one partition, or all of them.
    Source(Option<usize>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Partition {
    #[default]
    Unwatched,
    Unsynced,
    Synced,
}

#[derive(Clone, Default)]
pub struct Store {
    pub objects: Vec<Object>,
    pub partitions: [Partition; 2],
}

impl Store {
    fn matches(&self, query: Query) -> Vec<Object> {
        let is_match = |object: &&Object| match query {
            Query::Key(key) => object.key == key,
            Query::Group(group) => object.group == group,
            Query::All => true,
            Query::Source(_) => false,
        };
        let mut objects: Vec<Object> = self.objects.iter().filter(is_match).copied().collect();
        objects.sort();
        objects
    }

    fn is_complete(&self) -> bool {
        let has = |it| self.partitions.contains(&it);
        has(Partition::Synced) && !has(Partition::Unsynced)
    }

    /// The error is what the read has to wait for.
    fn answer(&self, query: Query) -> Result<Vec<Object>, Query> {
        let objects = self.matches(query);
        match query {
            Query::Key(key) => match partition_of(key) {
                own if objects.is_empty() && self.partitions[own] != Partition::Synced => {
                    Err(Query::Source(Some(own)))
                }
                _ => Ok(objects),
            },
            _ if self.is_complete() => Ok(objects),
            _ => Err(Query::Source(None)),
        }
    }

    /// Whether a wait for the source has ended since `before`.
    fn ends_wait(&self, before: &Self, query: Query) -> bool {
        let has_moved = |partition: usize| {
            let state = self.partitions[partition];
            state != before.partitions[partition] && state != Partition::Unsynced
        };
        match query {
            Query::Source(Some(partition)) => has_moved(partition),
            Query::Source(None) => self.is_complete() && !before.is_complete(),
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Object,
    Deletion,
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Done,
    /// The clock stands still, so only a change brings a retry.
    Failed,
    FailedForGood,
    Cancelled,
}

#[derive(Clone, Copy)]
pub struct Read {
    store: usize,
    query: Query,
    /// A read of many objects that was unknown waits only for the end of the doubt.
    is_muted: bool,
}

impl Read {
    fn is(&self, other: &Self) -> bool {
        (self.store, self.query) == (other.store, other.query)
    }
}

#[derive(Default)]
pub struct App {
    pub exists: bool,
    pub is_due: bool,
    /// Something has changed that its last run read, and the one under way has not read so far. The
    /// library may run it again, but need not.
    pub may_be_due: bool,
    /// How many deletions have yet to be cleaned up after.
    pub deletions: u32,
    /// What its last run read, and what the one under way has read so far.
    pub reads: Vec<Read>,
    pub run: Option<(Subject, Vec<Read>)>,
}

impl App {
    /// How many things it depends on. All that it waits for in one store is that store's source.
    pub fn dependencies(&self) -> usize {
        let is_wait = |read: &&Read| matches!(read.query, Query::Source(_));
        let waits_for =
            |store: &usize| self.reads.iter().filter(is_wait).any(|it| it.store == *store);
        self.reads.iter().filter(|read| !is_wait(read)).count() + (0..2).filter(waits_for).count()
    }
}

#[derive(Default)]
pub struct Controller {
    pub stores: [Store; 2],
    pub apps: [App; 3],
    pub reached: Reached,
}

impl Controller {
    pub fn change(&mut self, store: usize, change: impl FnOnce(&mut Store)) {
        let before = self.stores[store].clone();
        change(&mut self.stores[store]);
        let after = &self.stores[store];
        let view = |state: &Store, query| -> Vec<Object> {
            let filter =
                |it: Object| if store == FILTERED { Object { group: 0, ..it } } else { it };
            state.matches(query).into_iter().map(filter).collect()
        };
        for app in &mut self.apps {
            for read in app.reads.iter().filter(|read| read.store == store && !read.is_muted) {
                let query = read.query;
                let changed =
                    after.ends_wait(&before, query) || view(&before, query) != view(after, query);
                let is_inherited = |(_, own): &(_, Vec<Read>)| !own.iter().any(|it| it.is(read));
                if app.run.as_ref().is_some_and(is_inherited) {
                    app.may_be_due |= changed || matches!(query, Query::Source(_));
                    continue;
                }
                if !changed && before.matches(query) != after.matches(query) {
                    self.reached.insert("a filter hid a change");
                }
                if changed && !app.is_due {
                    app.is_due = true;
                    self.reached.extend(app.run.as_ref().map(|_| "a change during a run"));
                    self.reached.insert(match query {
                        Query::Key(_) => "due for a key",
                        Query::Group(_) => "due for an index value",
                        Query::All => "due for a whole store",
                        Query::Source(_) => "due for what was unknown",
                    });
                }
            }
        }
    }

    /// Starts each key that is due and not running.
    pub fn start(&mut self) -> Vec<(usize, Subject)> {
        let due = self.apps.iter_mut().enumerate().filter(|(_, it)| it.is_due && it.run.is_none());
        let start = |(key, app): (usize, &mut App)| {
            // Each start follows a pause, in which another leader may have handled a successor.
            app.deletions = app.deletions.min(u32::from(!app.exists));
            let subject = match (app.deletions, app.exists) {
                (1.., _) => Subject::Deletion,
                (0, true) => Subject::Object,
                (0, false) => Subject::Absent,
            };
            (app.is_due, app.may_be_due, app.run) = (false, false, Some((subject, Vec::new())));
            (key, subject)
        };
        due.map(start).collect()
    }

    pub fn read(&mut self, key: usize, store: usize, query: Query) -> Option<Vec<Object>> {
        let (answer, app) = (self.stores[store].answer(query), &mut self.apps[key]);
        let (_, reads) = app.run.as_mut().expect("only a run reads");
        let is_muted = answer.is_err() && !matches!(query, Query::Key(_));
        let wait = answer.as_ref().err().map(|&query| Read { store, query, is_muted: false });
        for read in [Read { store, query, is_muted }].into_iter().chain(wait) {
            for list in [&mut app.reads, &mut *reads] {
                list.retain(|other| !other.is(&read));
                list.push(read);
            }
        }
        answer.ok()
    }

    /// `None` is a run that passed on a read which was unknown.
    pub fn end(&mut self, key: usize, ending: Option<Ending>) {
        let app = &mut self.apps[key];
        let Some((subject, reads)) = app.run.take() else { return };
        if reads.len() < app.reads.len() {
            self.reached.insert("a read was given up");
        }
        app.reads = reads;
        let has_successor = app.deletions > 1 || app.exists;
        let is_over = ending == Some(Ending::Done)
            || (ending == Some(Ending::FailedForGood) && has_successor);
        if subject == Subject::Deletion && is_over {
            app.deletions -= 1;
            app.is_due |= has_successor;
        }
        app.is_due |= ending == Some(Ending::Cancelled);
        if ending == Some(Ending::Done) && subject != Subject::Object && !app.is_due {
            self.reached.extend(app.reads.drain(..).map(|_| "reads went with their key"));
        }
        if !app.is_due && !app.reads.is_empty() {
            self.reached.extend(match ending {
                None => Some("waiting for a store"),
                Some(Ending::Failed | Ending::FailedForGood) => Some("a failed run is tracked"),
                Some(Ending::Done | Ending::Cancelled) => None,
            });
        }
    }
}
