//! Applies what a source says to its store. Both drivers do only I/O around this.

use super::InformerOptions;
use super::protocol::{Page, SourceError};
use super::state::{Call, ListWatchState};
use crate::error::{AttachError, Closed};
use crate::status::Phase;
use crate::store::resync::ResyncProgress;
pub(crate) use crate::store::source::Event;
use crate::store::source::{Attachment, Demand};
use crate::store::{Freshness, Reader, Relist, SourceTraits, Store};
use crate::time::Time;
use crate::util::hash::Key;
use crate::util::log::log;
use crate::util::unwind::discard;
use crate::wait::Poller;

pub(crate) enum Input<K, T> {
    /// The deadline has come, or the store may want something.
    Tick,
    Page(Page<K, T>),
    Connected,
    /// With the version to resume from.
    Event(Event<K, T>, String),
    /// The watch returned.
    Ended,
    Failed(SourceError),
}

/// Each order ends the call that is out, whose further inputs must not be passed on.
pub(crate) enum Command {
    Call(Call),
    Rest,
    Stop,
}

/// A store's one source. Dropping it lets another attach.
pub(crate) struct Session<K: Key, T> {
    source: Attachment<K, T>,
    state: ListWatchState,
    relist: Option<Relist<K, T>>,
    /// The latest request for a list that the session has noticed.
    noticed: u64,
    /// The latest that came before its last list began.
    serving: u64,
}

impl<K: Key, T> Session<K, T> {
    pub(crate) fn attach(
        store: Store<K, T>,
        options: InformerOptions,
    ) -> Result<Self, AttachError> {
        let source = Attachment::new(store, SourceTraits::default())?;
        let state = ListWatchState::new(options, source.reader().clock().now());
        Ok(Self { source, state, relist: None, noticed: 0, serving: 0 })
    }

    pub(crate) fn reader(&self) -> Reader<K, T> {
        self.source.reader().clone()
    }

    /// When a `Tick` is due.
    pub(crate) fn deadline(&self) -> Time {
        self.state.deadline()
    }

    /// The failure that a `Tick` would bring now, for a driver that can say more about it.
    #[cfg(feature = "kube")]
    pub(crate) fn overdue(&self) -> Option<SourceError> {
        self.state.overdue(self.now())
    }

    /// Done when the store has news that calls for a `Tick`.
    pub(crate) fn recall<'a>(
        &self,
        store: &'a Reader<K, T>,
    ) -> impl Poller<Result<(), Closed>> + use<'a, K, T> {
        self.source.list_wanted(store, self.noticed)
    }

    /// `None` means that the call that is out, or the rest, goes on.
    pub(crate) fn handle(&mut self, input: Input<K, T>) -> Option<Command> {
        let failure = self.apply(input).err().or_else(|| self.state.overdue(self.now()));
        let failures = self.state.failures;
        let Demand::Open { requested } = self.source.update(|it| it.set_failures(failures)) else {
            return Some(Command::Stop);
        };
        self.noticed = requested;
        if self.state.resync_is_due(self.now()) {
            let mut resync = self.source.begin_resync();
            while resync.step() == Ok(ResyncProgress::Unfinished) {}
        }
        if let Some(error) = failure {
            self.fail(error);
            return Some(Command::Rest);
        }
        let call = self.state.next_call(self.now(), requested > self.serving)?;
        self.begin(&call);
        Some(Command::Call(call))
    }

    fn now(&self) -> Time {
        self.source.reader().clock().now()
    }

    fn apply(&mut self, input: Input<K, T>) -> Result<(), SourceError> {
        match input {
            Input::Tick => {}
            Input::Page(page) => self.apply_page(page)?,
            Input::Connected => self.heard(None),
            Input::Event(event, version) => {
                self.source.apply(event, &version);
                self.heard(Some(version));
            }
            Input::Ended => self.state.watch_ended(self.now())?,
            Input::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn apply_page(&mut self, Page { items, version, next }: Page<K, T>) -> Result<(), SourceError> {
        let next = next.filter(|token| !token.is_empty());
        let mut items = items.into_iter();
        let applied = self.state.check_page(&version, next.as_deref()).and_then(|()| {
            let relist =
                self.relist.as_mut().ok_or_else(|| SourceError::failed("no list is under way"))?;
            items.try_for_each(|item| match item {
                Ok(object) => relist.push(object).map_err(|refused| {
                    let kind = refused.kind();
                    discard(refused);
                    kind
                }),
                Err(undecodable) => relist.refuse(undecodable),
            })?;
            if let Some(relist) = self.relist.take_if(|_| next.is_none()) {
                // The store remembers the refusals, so the report can go.
                relist.commit()?.refused.into_iter().for_each(discard);
                self.source.update(|source| source.reached(&version));
            }
            Ok(())
        });
        items.for_each(discard);
        applied.map(|()| self.state.page_applied(self.now(), version, next))
    }

    fn heard(&mut self, version: Option<String>) {
        if self.state.heard(self.now(), version) {
            self.source.update(|source| source.connected(self.serving));
        }
    }

    fn begin(&mut self, call: &Call) {
        if let Call::List(request) = call
            && request.continue_token.is_none()
        {
            self.serving = self.noticed;
            let freshness = match request.not_older_than {
                None => Freshness::Newest,
                Some(_) => Freshness::NotOlderThanSeen,
            };
            discard(self.relist.replace(self.source.relist(freshness)));
        }
        self.source.update(|source| {
            source.set_phase(match (call, source.health().phase) {
                (Call::List(_), _) => Phase::Listing,
                (Call::Watch(_), Phase::Watching) => Phase::Watching,
                (Call::Watch(_), _) => Phase::Connecting,
            });
        });
    }

    fn fail(&mut self, error: SourceError) {
        if !self.state.failed(self.now(), &error) {
            discard(self.relist.take());
        }
        let failures = self.state.failures;
        log!(WARN, self.source.reader().name(), "the source failed ({failures} in a row): {error}");
        self.source.update(|source| source.failed(failures, error.message));
    }
}

impl<K: Key, T> Drop for Session<K, T> {
    fn drop(&mut self) {
        discard(self.relist.take());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wait::Progress;

    #[test]
    fn a_request_recalls_the_driver_once_so_that_it_does_not_spin() {
        let store = Store::keyed_by(|n: &u8| *n).build();
        let mut session = Session::attach(store.clone(), InformerOptions::new()).unwrap();
        let is_recalled =
            |session: &Session<u8, u8>| matches!(session.recall(&store)(None), Progress::Done(_));
        assert!(!is_recalled(&session));
        store.request_relist();
        assert!(is_recalled(&session));
        session.handle(Input::Tick);
        assert!(!is_recalled(&session));
    }
}
