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
    /// It stands in for a read that the store could not answer.
    Source,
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
    /// How many lists it has completed and partitions it has lost.
    pub lessons: u32,
}

impl Store {
    fn matches(&self, query: Query) -> Vec<Object> {
        let is_match = |object: &&Object| match query {
            Query::Key(key) => object.key == key,
            Query::Group(group) => object.group == group,
            Query::All => true,
            Query::Source => false,
        };
        let mut objects: Vec<Object> = self.objects.iter().filter(is_match).copied().collect();
        objects.sort();
        objects
    }

    /// `None` is unknown.
    fn answer(&self, query: Query) -> Option<Vec<Object>> {
        let (objects, has) = (self.matches(query), |it| self.partitions.contains(&it));
        let is_known = match query {
            Query::Key(key) => {
                !objects.is_empty() || self.partitions[partition_of(key)] == Partition::Synced
            }
            _ => has(Partition::Synced) && !has(Partition::Unsynced),
        };
        is_known.then_some(objects)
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

type Read = (usize, Query);

#[derive(Default)]
pub struct App {
    pub exists: bool,
    pub is_due: bool,
    /// How many deletions have yet to be cleaned up after.
    pub deletions: u32,
    /// What its last run read, and what the one under way has read so far.
    pub reads: Vec<Read>,
    pub run: Option<(Subject, Vec<Read>)>,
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
            for &(_, query) in app.reads.iter().filter(|read| read.0 == store) {
                let learned = query == Query::Source && before.lessons != after.lessons;
                let changed = learned || view(&before, query) != view(after, query);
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
                        Query::Source => "due for what was unknown",
                    });
                }
            }
        }
    }

    /// Starts each key that is due and not running.
    pub fn start(&mut self) -> Vec<(usize, Subject)> {
        let due = self.apps.iter_mut().enumerate().filter(|(_, it)| it.is_due && it.run.is_none());
        let start = |(key, app): (usize, &mut App)| {
            let subject = match (app.deletions, app.exists) {
                (1.., _) => Subject::Deletion,
                (0, true) => Subject::Object,
                (0, false) => Subject::Absent,
            };
            (app.is_due, app.run) = (false, Some((subject, Vec::new())));
            (key, subject)
        };
        due.map(start).collect()
    }

    pub fn read(&mut self, key: usize, store: usize, query: Query) -> Option<Vec<Object>> {
        let (answer, app) = (self.stores[store].answer(query), &mut self.apps[key]);
        let (_, reads) = app.run.as_mut().expect("only a run reads");
        for query in [query].into_iter().chain(answer.is_none().then_some(Query::Source)) {
            for list in [&mut app.reads, &mut *reads] {
                list.retain(|read| *read != (store, query));
                list.push((store, query));
            }
        }
        answer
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
