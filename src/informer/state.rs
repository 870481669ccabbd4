//! The list/watch state machine, which decides what to call next and when. It does no I/O and reads
//! no clock.

use std::time::Duration;

use super::InformerOptions;
use super::catch_up::{CatchUp, PROBING_WATCH};
use super::pacing::Pacing;
use super::paging::Paging;
use super::protocol::{Failure, ListRequest, SourceError, WatchRequest};
use crate::store::Request;
use crate::time::Time;

/// A watch that ends sooner than this counts as failed, unless it reported a new version.
const BRIEF: Duration = Duration::from_secs(1);
/// A watch that stays open this long counts as progress, even if it has no events.
const STEADY: Duration = Duration::from_secs(10);
/// After this many failed watches in a row without progress, the informer lists again.
const MAX_FAILED_WATCHES: u32 = 4;
/// This many brief watches in a row are renewed at once, and further ones after a pause.
const MAX_BRIEF_WATCHES: u32 = 4;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Call {
    List(ListRequest),
    Watch(WatchRequest),
}

impl Call {
    pub(super) fn begins_list(&self) -> bool {
        match self {
            Self::List(request) => request.continue_token.is_none(),
            Self::Watch(request) => request.send_initial_events,
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum State {
    /// No call is running, and the next call is due at this time.
    Between(Time),
    Listing {
        deadline: Time,
    },
    /// A page has arrived, and its items are being written to the store.
    Applying,
    /// A watch is delivering a list. Each item extends `deadline`, but not past `limit`.
    Streaming {
        since: Time,
        deadline: Time,
        limit: Time,
    },
    Connecting {
        deadline: Time,
    },
    Watching {
        since: Time,
        /// Whether the watch has reported a new version.
        advanced: bool,
    },
}

pub(super) struct ListWatchState {
    options: InformerOptions,
    state: State,
    /// The version from which the next watch resumes.
    version: String,
    needs_list: bool,
    /// The next list must be of the newest state, and not merely as new as `version`.
    needs_newest: bool,
    /// Streaming failed, so the next list is fetched in pages.
    needs_pages: bool,
    /// The last list's continue token expired, so the next list is requested as a single page.
    unpaged: bool,
    paging: Option<Paging>,
    /// When the source will have been silent for too long.
    silent_at: Time,
    relist_at: Time,
    /// Failures since the last progress.
    pub(super) failures: u32,
    failed_watches: u32,
    brief_watches: u32,
    pacing: Pacing,
    catch_up: CatchUp,
}

impl ListWatchState {
    pub(super) fn new(options: InformerOptions, now: Time) -> Self {
        Self {
            pacing: Pacing::new(options.backoff, options.jitter_seed),
            catch_up: CatchUp::new(options.traits.write_patience),
            options,
            state: State::Between(now),
            version: String::new(),
            needs_list: true,
            needs_newest: true,
            needs_pages: false,
            unpaged: false,
            paging: None,
            silent_at: Time::NEVER,
            relist_at: Time::NEVER,
            failures: 0,
            failed_watches: 0,
            brief_watches: 0,
        }
    }

    /// Returns the time at which the state machine must run again, even without input.
    pub(super) fn deadline(&self) -> Time {
        let own = match self.state {
            State::Between(deadline)
            | State::Listing { deadline }
            | State::Streaming { deadline, .. }
            | State::Connecting { deadline } => deadline,
            State::Applying => Time::NEVER,
            State::Watching { .. } => self.relist_at.min(self.catch_up.due()),
        };
        own.min(self.silent_at)
    }

    /// Returns `true` if the current watch is still delivering its initial list.
    pub(super) fn is_streaming(&self) -> bool {
        matches!(self.state, State::Streaming { .. })
    }

    /// Returns the call to make now, if any. It replaces the call that is running.
    ///
    /// A list that the store has requested waits until a watch has opened after the previous list.
    /// Otherwise, repeated requests could keep the source from ever connecting, or cut a backoff
    /// short.
    pub(super) fn next_call(&mut self, now: Time, list: Option<Request>) -> Option<Call> {
        self.catch_up.set_demand(list);
        let (wanted, is_due) = (list == Some(Request::List), self.catch_up.due() <= now);
        let can_probe = self.options.reports_version && self.catch_up.may_probe(now);
        match self.state {
            State::Between(due) if due <= now => {}
            State::Watching { .. } if wanted || self.relist_at <= now => self.needs_list = true,
            State::Watching { .. } if is_due && can_probe => {}
            State::Watching { .. } if is_due => {
                self.catch_up.begin_list(now);
                self.needs_list = true;
            }
            _ => return None,
        }
        let deadline = now + self.options.call_timeout;
        if !self.needs_list {
            self.state = State::Connecting { deadline };
            let asks_version = is_due && can_probe;
            if asks_version {
                self.catch_up.begin_probe(now);
            }
            let longest = if self.catch_up.is_probing() { PROBING_WATCH } else { Duration::MAX };
            return Some(Call::Watch(WatchRequest {
                version: self.version.clone(),
                timeout: self.watch_timeout().min(longest),
                send_initial_events: false,
                asks_version,
            }));
        }
        self.needs_newest |= list.is_some();
        if self.options.streaming_lists && !self.needs_pages {
            let (version, timeout) = (String::new(), self.watch_timeout());
            self.state = State::Streaming { since: now, deadline, limit: deadline + timeout };
            return Some(Call::Watch(WatchRequest {
                version,
                timeout,
                send_initial_events: true,
                asks_version: false,
            }));
        }
        self.state = State::Listing { deadline };
        let continue_token = self.paging.as_ref().and_then(|paging| paging.next.clone());
        let has_floor = continue_token.is_none() && !self.needs_newest;
        Some(Call::List(ListRequest {
            limit: Some(self.options.page_size).filter(|&size| size > 0 && !self.unpaged),
            continue_token,
            not_older_than: has_floor.then(|| self.version.clone()),
        }))
    }

    /// Records that the source has answered a request to catch up.
    pub(super) fn caught_up(&mut self, now: Time) {
        self.catch_up.end(now, |rounds| self.pacing.delay(rounds));
    }

    /// Returns an error if the current call has timed out.
    pub(super) fn overdue(&self, now: Time) -> Option<SourceError> {
        let why = match self.state {
            State::Listing { deadline } if deadline <= now => "the list timed out",
            State::Streaming { deadline, .. } if deadline <= now => {
                "the streamed list timed out before its end marker"
            }
            State::Connecting { deadline } if deadline <= now => "opening the watch timed out",
            State::Watching { .. } if self.silent_at <= now => "the watch went silent",
            _ => return None,
        };
        Some(SourceError::failed(why))
    }

    /// Returns `true`, once, if the source has been silent for too long during a call that has not
    /// timed out yet.
    pub(super) fn take_silence(&mut self, now: Time) -> bool {
        let is_silent = self.silent_at <= now;
        if is_silent {
            self.silent_at = Time::NEVER;
        }
        is_silent
    }

    /// Records a page. The caller may apply its items only if this succeeds.
    pub(super) fn page_received(
        &mut self,
        now: Time,
        items: usize,
        version: &str,
        next: Option<String>,
    ) -> Result<(), SourceError> {
        self.check_list_version(version)?;
        let paging = self.paging.get_or_insert_with(|| Paging::new(version.to_owned()));
        paging.add_page(items, version, next)?;
        self.state = State::Applying;
        self.heard(now);
        Ok(())
    }

    /// Returns the list's version if the latest page is the last page.
    pub(super) fn final_version(&self) -> Option<&str> {
        self.paging.as_ref().filter(|paging| paging.next.is_none()).map(|paging| &*paging.version)
    }

    /// Records that a page was applied and, if it was the last page, that the list was committed.
    pub(super) fn page_applied(&mut self, now: Time) {
        self.state = State::Between(now);
        if let Some(paging) = self.paging.take_if(|paging| paging.next.is_none()) {
            self.list_committed(now, paging.version);
        }
    }

    /// Records that a streamed list has delivered an item.
    pub(super) fn item_streamed(&mut self, now: Time) {
        if let State::Streaming { deadline, limit, .. } = &mut self.state {
            *deadline = (now + self.options.call_timeout).min(*limit);
        }
        self.heard(now);
    }

    /// Rejects an empty version if versions are ordered, because no watch could start from it. A
    /// source that may lack versions is excused as long as it has never had one.
    pub(super) fn check_list_version(&self, version: &str) -> Result<(), SourceError> {
        let is_excused = self.options.may_lack_versions && self.version.is_empty();
        if version.is_empty() && self.options.traits.ordered_versions && !is_excused {
            return Err(SourceError::failed("the list has no version to watch from"));
        }
        Ok(())
    }

    /// Records that a streamed list was committed. Its watch stays open.
    pub(super) fn stream_committed(&mut self, now: Time, version: String) {
        debug_assert!(self.is_streaming());
        if let State::Streaming { since, .. } = self.state {
            self.state = State::Watching { since, advanced: false };
        }
        self.pacing.watch_opened(now);
        self.heard(now);
        self.list_committed(now, version);
    }

    /// Records a sign of life from the watch. `version` may be empty. Returns `true` if this was
    /// the watch's first sign of life.
    pub(super) fn watch_advanced(&mut self, now: Time, version: String) -> bool {
        let (since, mut advanced, is_first) = match self.state {
            State::Watching { since, advanced } => (since, advanced, false),
            _ => (now, false, true),
        };
        if !version.is_empty() && version != self.version {
            (self.version, advanced) = (version, true);
            self.made_progress();
            self.catch_up.watch_advanced(now);
        }
        self.state = State::Watching { since, advanced };
        self.pacing.watch_opened(now);
        self.heard(now);
        is_first
    }

    /// Records that the watch returned `Ok`. Schedules its renewal, or fails if it ended too early.
    pub(super) fn watch_ended(&mut self, now: Time) -> Result<(), SourceError> {
        let brief = BRIEF.min(self.options.longest_watch() / 2);
        self.brief_watches = match self.state {
            State::Watching { since, .. } if now - since >= brief => 0,
            State::Watching { advanced: true, .. } => self.brief_watches.saturating_add(1),
            State::Streaming { .. } => {
                return Err(SourceError::failed("the streamed list ended before its end marker"));
            }
            _ => return Err(SourceError::failed("the watch ended as soon as it began")),
        };
        self.credit_steady_watch(now);
        let is_spinning = self.brief_watches > MAX_BRIEF_WATCHES;
        self.state = State::Between(if is_spinning { now + self.pacing.delay(1) } else { now });
        Ok(())
    }

    /// Returns `true` if `error` only means that the source does not stream lists. In that case,
    /// schedules a paged list at once.
    pub(super) fn fall_back(&mut self, now: Time, error: &SourceError) -> bool {
        let is_refusal = self.is_streaming()
            && matches!(error.kind, Failure::Unsupported | Failure::Unwatchable);
        if is_refusal {
            (self.needs_pages, self.state) = (true, State::Between(now));
        }
        is_refusal
    }

    /// Returns `true` if `error` only means that the source cannot be watched. In that case,
    /// schedules the next poll.
    pub(super) fn poll_instead(&mut self, now: Time, error: &SourceError) -> bool {
        let is_watch = matches!(self.state, State::Connecting { .. } | State::Watching { .. });
        if !is_watch || !matches!(error.kind, Failure::Unwatchable | Failure::NoWatch) {
            return false;
        }
        self.made_progress();
        self.pacing.watch_opened(now);
        self.heard(now);
        (self.needs_list, self.needs_newest, self.needs_pages) = (true, true, true);
        let next_poll = now + self.pacing.poll_interval();
        if error.kind == Failure::NoWatch {
            // It rests as under a quiet watch, so that it keeps to its period, and can be asked for a list.
            self.state = State::Watching { since: now, advanced: false };
            self.silent_at = Time::NEVER;
            if self.options.relist_every == Duration::MAX {
                self.relist_at = next_poll;
            }
        } else {
            self.state = State::Between(self.relist_at.min(next_poll));
        }
        true
    }

    /// Records that the current call failed. Returns `true` if the pages so far are still valid.
    pub(super) fn failed(&mut self, now: Time, error: &SourceError) -> bool {
        let was_steady = self.credit_steady_watch(now);
        self.failures = self.failures.saturating_add(1);
        if self.catch_up.is_probing() {
            self.catch_up.end(now, |rounds| self.pacing.delay(rounds));
        }
        match (error.kind, self.state) {
            (Failure::Throttled, _) => {}
            (_, State::Streaming { .. }) => self.needs_pages = true,
            (kind, State::Listing { .. } | State::Applying) => {
                let (is_expired, had_token) =
                    (kind == Failure::Expired, self.paging.take().is_some());
                self.needs_newest |= is_expired;
                self.unpaged = is_expired && had_token;
                self.needs_pages = false;
            }
            (Failure::Failed | Failure::Unsupported, State::Watching { advanced, .. }) => {
                self.failed_watches += u32::from(!advanced && !was_steady);
                self.needs_list = self.failed_watches >= MAX_FAILED_WATCHES;
            }
            // An unreachable source may come back with a different history that has already passed
            // our version. Comparing versions would not detect that, so list again.
            _ => self.needs_list = true,
        }
        let wait = self.pacing.after_failure(now).max(error.retry_after.min(LONGEST_RETRY_AFTER));
        (self.state, self.silent_at) = (State::Between(now + wait), Time::NEVER);
        self.paging.is_some()
    }

    fn list_committed(&mut self, now: Time, version: String) {
        self.version = version;
        (self.needs_list, self.needs_newest) = (false, false);
        (self.needs_pages, self.unpaged) = (false, false);
        self.failed_watches = 0;
        self.relist_at = now + self.options.relist_every;
    }

    fn heard(&mut self, now: Time) {
        self.silent_at = now + self.options.longest_silence();
    }

    fn made_progress(&mut self) {
        (self.failures, self.failed_watches) = (0, 0);
    }

    fn credit_steady_watch(&mut self, now: Time) -> bool {
        // A watch that runs to its time-out still ends early, because of jitter and rounding.
        let steady = STEADY.min(self.options.longest_watch() / 2);
        let is_steady =
            matches!(self.state, State::Watching { since, .. } if now - since >= steady);
        if is_steady {
            self.made_progress();
        }
        is_steady
    }

    fn watch_timeout(&mut self) -> Duration {
        self.pacing.shorten(self.options.longest_watch(), 4).max(InformerOptions::SHORTEST_WATCH)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_call_is_made_before_the_backoff_ends() {
        let mut state = ListWatchState::new(InformerOptions::new(), Time::START);
        assert!(state.next_call(Time::START, None).is_some());
        state.failed(Time::START, &SourceError::throttled("429", STEADY));
        assert_eq!(
            state.next_call(Time::START + (STEADY - Duration::from_nanos(1)), Some(Request::List)),
            None
        );
        assert!(state.next_call(Time::START + STEADY, None).is_some());
    }

    #[test]
    fn a_watch_has_its_whole_time_to_open() {
        let mut state =
            ListWatchState::new(InformerOptions::new().call_timeout(STEADY), Time::START);
        state.page_received(Time::START, 0, "1", None).unwrap();
        state.page_applied(Time::START);
        assert!(matches!(state.next_call(Time::START, None), Some(Call::Watch(_))));
        assert_eq!(state.overdue(Time::START + (STEADY - Duration::from_nanos(1))), None);
        assert!(state.overdue(Time::START + STEADY).is_some());
    }

    #[test]
    fn a_source_that_cannot_be_watched_is_polled_no_faster_than_a_failing_list_is_retried() {
        let (cap, refusal) = (Duration::from_secs(30), SourceError::unwatchable("405"));
        let mut state = ListWatchState::new(InformerOptions::new(), Time::START);
        for _ in 0..100 {
            let now = state.deadline();
            let call = state.next_call(now, None);
            assert!(matches!(call, Some(Call::List(ListRequest { not_older_than: None, .. }))));
            assert!(!state.poll_instead(now, &refusal), "a list that is refused has failed");
            state.page_received(now, 0, "1", None).unwrap();
            state.page_applied(now);
            assert!(matches!(state.next_call(now, None), Some(Call::Watch(_))));
            assert!(!state.poll_instead(now, &SourceError::failed("500")));
            assert!(state.poll_instead(now, &refusal));
            assert_eq!(state.next_call(now + cap, Some(Request::List)), None);
            assert!(state.deadline() <= now + (cap + cap / 4));
        }
    }

    #[test]
    fn a_seed_fixes_the_jitter() {
        let waits = |seed| {
            let options = InformerOptions { jitter_seed: Some(seed), ..InformerOptions::new() };
            let mut state = ListWatchState::new(options, Time::START);
            [(); 8].map(|()| {
                state.failed(Time::START, &SourceError::failed("down"));
                state.deadline()
            })
        };
        assert_eq!(waits(1), waits(1));
        assert_ne!(waits(1), waits(2));
    }
}
