//! Writes each message to a store, and pops its queue as a controller would.

use std::io::Read;

use anyhow::Result;
use deltafifo::{
    Delivery, DeltaFifo, Mode, Ordered, Relist, Store, Sweep, Token, Undecodable, Written,
};

use crate::console::Console;
use crate::message::{Event, Flaw, Item, Message, Object, Page};
use crate::reader::documents;
use crate::report::{Report, count, or_none};

#[derive(Clone, Copy)]
pub struct Options {
    pub mode: QueueMode,
    pub drain: Drain,
    pub json: bool,
}

#[derive(Clone, Copy)]
pub enum QueueMode {
    History,
    Coalesce,
    Ordered,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Drain {
    Each,
    End,
}

/// Replays `input` to its end or its first error. What came before an error is still delivered.
pub fn replay(input: impl Read, options: Options, console: &mut Console) -> Result<()> {
    let store = Store::keyed_by(|object: &Object| object.key.clone())
        .identity(|object| Token::from(&object.uid))
        .version(|object| Token::from(&object.version))
        .build();
    let report = Report::new(console, options.json);
    let feed = Feed { store: &store, list: None, next_list: NextList::MayLackPages, report };

    match options.mode {
        QueueMode::History => feed.run(input, &store.subscribe(Mode::History), options.drain),
        QueueMode::Coalesce => feed.run(input, &store.subscribe(Mode::Coalesce), options.drain),
        QueueMode::Ordered => feed.run(input, &store.subscribe(Ordered), options.drain),
    }
}

struct Feed<'a, 'c> {
    store: &'a Store<String, Object>,
    list: Option<OpenList>,
    next_list: NextList,
    report: Report<'a, 'c>,
}

/// A list whose last page is still to come.
struct OpenList {
    relist: Relist<String, Object>,
    version: Option<String>,
    first_key: Option<String>,
    pages: u64,
    /// Whether this is the rest of a list that was abandoned.
    is_remainder: bool,
}

/// What the recording shows about the next list. A page itself does not say whether it is the first
/// of its list.
enum NextList {
    /// No list has begun, so the recording may have started in the middle of one.
    MayLackPages,
    /// The list with this version and first key was abandoned, and its later pages may yet come.
    MayContinue {
        version: Option<String>,
        first_key: Option<String>,
    },
    FromItsStart,
}

impl Feed<'_, '_> {
    fn run(
        mut self,
        input: impl Read,
        fifo: &DeltaFifo<String, Object, impl Delivery>,
        drain: Drain,
    ) -> Result<()> {
        let mut documents = documents(input);
        let outcome = loop {
            let document = match documents.next().transpose() {
                Ok(Some(document)) => document,
                Ok(None) => break Ok(()),
                // If nothing was read, a summary would only distract from the error.
                Err(error) if self.report.is_blank() => return Err(error),
                Err(error) => break Err(error),
            };
            // An array is a stream too, as `jq -s .` and `jq .items` write it.
            for value in document.values() {
                self.report.begin_value(value.line())?;
                self.apply(Message::new(value), value.line())?;
                if drain == Drain::Each {
                    fifo.try_iter().try_for_each(|changes| self.report.popped(&changes))?;
                }
            }
            self.report.flush()?;
        };

        self.report.begin_end();
        self.abandon_list("the input ended")?;
        if drain == Drain::End {
            self.report.step("the controller drains the queue")?;
            fifo.try_iter().try_for_each(|changes| self.report.popped(&changes))?;
        }
        self.report.summary(self.store.len())?;
        self.report.flush()?;
        outcome
    }

    fn apply(&mut self, message: Message, line: u64) -> Result<()> {
        match message {
            Message::Page(page) => self.page(page, line),
            Message::Event(event) => {
                self.abandon_list("a watch event came")?;
                self.event(event)
            }
            Message::Bare(item) => self.update("object", item),
            Message::Status(status) => {
                self.report.warn(line, format_args!("skipped a Status from the server: {status}"));
                Ok(())
            }
        }
    }

    fn page(&mut self, page: Page, line: u64) -> Result<()> {
        if self.list.as_ref().is_some_and(|list| list.version != page.version) {
            self.abandon_list("a page of another version came")?;
        }
        let may_lack_pages = matches!(self.next_list, NextList::MayLackPages);
        let mut list = self.list.take().unwrap_or_else(|| self.open_list(&page));
        list.pages += 1;
        self.report.step(format_args!(
            "{}{}, page {}: {}, {}",
            if self.store.has_synced() { "relist" } else { "list" },
            list.version.as_ref().map_or(String::new(), |version| format!(" at version {version}")),
            list.pages,
            count(page.items.len() as u64, "item"),
            if page.is_last { "complete" } else { "more to come" },
        ))?;

        if may_lack_pages {
            self.spare_earlier_keys(&mut list)?;
        }
        for item in page.items {
            match item {
                Ok(object) => list.relist.push(object)?,
                Err(flaw) => list.relist.refuse(self.skip(flaw))?,
            }
        }
        if !page.is_last {
            self.list = Some(list);
            return Ok(());
        }
        if list.is_remainder {
            return self.report.step("this is the rest of the abandoned list; it deletes nothing");
        }
        match list.relist.commit()?.sweep {
            Sweep::Done { tombstones: 0 } => Ok(()),
            Sweep::Done { tombstones } => self.report.step(format_args!(
                "the list lacks {}, which must have been deleted",
                count(tombstones as u64, "known object"),
            )),
            withheld => {
                self.report.warn(line, withheld);
                Ok(())
            }
        }
    }

    fn open_list(&mut self, page: &Page) -> OpenList {
        let first = page.items.iter().flatten().next().map(|object| object.key.clone());
        let is_remainder = matches!(
            std::mem::replace(&mut self.next_list, NextList::FromItsStart),
            NextList::MayContinue { version, first_key }
                if version == page.version && first_key != first
        );
        let (relist, version) = (self.store.relist(), page.version.clone());
        OpenList { relist, version, first_key: first, pages: 0, is_remainder }
    }

    /// The server lists in the order of keys, so missing pages held only keys before the first.
    fn spare_earlier_keys(&mut self, list: &mut OpenList) -> Result<()> {
        let mut earlier = self.store.keys();
        earlier.retain(|key| list.first_key.as_ref().is_some_and(|first| key < first));
        if earlier.is_empty() {
            return Ok(());
        }
        self.report.step(format_args!(
            "the recording may lack earlier pages, so the list keeps {} before its first",
            count(earlier.len() as u64, "known object"),
        ))?;
        for key in earlier {
            list.relist.refuse(Undecodable::new(Some(key), "its page was not recorded"))?;
        }
        Ok(())
    }

    /// Abandons the open list. Its items are kept and nothing is deleted, because only a complete
    /// list shows which objects are gone.
    fn abandon_list(&mut self, why: &str) -> Result<()> {
        let Some(OpenList { version, first_key, pages, is_remainder, .. }) = self.list.take()
        else {
            return Ok(());
        };
        let first_key = first_key.filter(|_| !is_remainder);
        self.next_list = NextList::MayContinue { version, first_key };
        self.report
            .step(format_args!("list abandoned after page {pages}: {why}; it deletes nothing"))
    }

    fn event(&mut self, event: Event) -> Result<()> {
        // A list that follows a failed watch begins after it, and so within the recording.
        if matches!((&event, &self.next_list), (Event::Error(_), NextList::MayLackPages)) {
            self.next_list = NextList::FromItsStart;
        }
        match event {
            Event::Added(item) => self.update("watch: ADDED", item),
            Event::Modified(item) => self.update("watch: MODIFIED", item),
            Event::Deleted(item) => self.delete(item),
            Event::Bookmark { version } => {
                self.report.step(format_args!("watch: BOOKMARK at version {}", or_none(&version)))
            }
            Event::Error(status) if status.is_expired() => {
                self.report.step(format_args!("watch expired: {status}"))?;
                self.report.step("changes were missed, and only a new list can show which")
            }
            Event::Error(status) => self.report.step(format_args!("watch failed: {status}")),
            Event::Unknown(flaw) => {
                self.report.skipped(&flaw);
                Ok(())
            }
        }
    }

    fn update(&mut self, label: &str, item: Item) -> Result<()> {
        match item {
            Ok(object) => {
                let key = object.key.clone();
                let remark = match self.store.update(object)? {
                    Written::Unchanged => " (already at this version)",
                    Written::Replaced => " (another uid: it was deleted and created again)",
                    _ => "",
                };
                self.report.step(format_args!("{label} {key}{remark}"))
            }
            Err(flaw) => {
                self.store.refuse(self.skip(flaw));
                Ok(())
            }
        }
    }

    fn delete(&mut self, item: Item) -> Result<()> {
        let (key, was_held) = match item {
            Ok(object) => (object.key.clone(), self.store.delete(object)?),
            // The deletion is applied even though the object's final state cannot be read.
            Err(Flaw { key: Some(key), line, problem }) => {
                self.report.warn(line, format_args!("deleting {key} by its key alone: {problem}"));
                let was_held = self.store.delete_key(&key)?;
                (key, was_held)
            }
            Err(flaw) => {
                self.store.refuse(self.skip(flaw));
                return Ok(());
            }
        };
        let remark = if was_held { "" } else { " (not a known object)" };
        self.report.step(format_args!("watch: DELETED {key}{remark}"))
    }

    fn skip(&mut self, flaw: Flaw) -> Undecodable<String> {
        self.report.skipped(&flaw);
        Undecodable::new(flaw.key, flaw.problem)
    }
}
