//! The list/watch state machine: which call comes next, and when. It does no I/O and reads no clock.

use std::collections::HashSet;
use std::time::Duration;

use super::InformerOptions;
use super::protocol::{Failure, ListRequest, SourceError, WatchRequest};
use crate::time::Time;
use crate::util::hash::Hasher;

/// A watch that ends sooner than this is not renewed without a backoff.
const BRIEF: Duration = Duration::from_secs(1);
/// A watch that stays open this long is progress, even with nothing to tell.
const STEADY: Duration = Duration::from_secs(10);
const LONGEST_THROTTLE: Duration = Duration::from_secs(600);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Call {
    List(ListRequest),
    Watch(WatchRequest),
}

#[derive(Clone, Copy, Debug)]
enum State {
    /// No call is out, and the next is due at this time.
    Between(Time),
    Listing {
        deadline: Time,
    },
    Connecting {
        deadline: Time,
    },
    Watching {
        since: Time,
        heard: Time,
    },
}

/// A list of which some pages have come.
struct Paging {
    version: String,
    next: String,
    tokens: HashSet<String>,
}

pub(super) struct ListWatchState {
    options: InformerOptions,
    state: State,
    /// Where a watch resumes.
    version: String,
    needs_list: bool,
    /// A list as new as `version` will not do: it must be the newest.
    needs_newest: bool,
    /// The last list outlived its continue token, and so might the next.
    unpaged: bool,
    paging: Option<Paging>,
    relist_at: Time,
    resync_at: Time,
    pub(super) failures: u32,
    jitter: Hasher,
}

impl ListWatchState {
    pub(super) fn new(options: InformerOptions, now: Time) -> Self {
        Self {
            resync_at: now + options.resync_every,
            options,
            state: State::Between(now),
            version: String::new(),
            needs_list: true,
            needs_newest: true,
            unpaged: false,
            paging: None,
            relist_at: Time::NEVER,
            failures: 0,
            jitter: Hasher::new(),
        }
    }

    /// When something is due although no input has come.
    pub(super) fn deadline(&self) -> Time {
        let own = match self.state {
            State::Between(time)
            | State::Listing { deadline: time }
            | State::Connecting { deadline: time } => time,
            State::Watching { heard, .. } => self.silent_at(heard).min(self.relist_at),
        };
        own.min(self.resync_at)
    }

    /// The call to make now, in place of any that is out.
    ///
    /// A list that is merely `wanted` waits until the last one has its watch, so that requests
    /// cannot keep the source from ever connecting, nor cut a backoff short.
    pub(super) fn next_call(&mut self, now: Time, wanted: bool) -> Option<Call> {
        match self.state {
            State::Between(due) if due <= now => {}
            State::Watching { .. } if wanted || self.relist_at <= now => self.needs_list = true,
            _ => return None,
        }
        let deadline = now + self.options.call_timeout;
        if !self.needs_list {
            self.state = State::Connecting { deadline };
            let (version, timeout) = (self.version.clone(), self.options.watch_timeout);
            return Some(Call::Watch(WatchRequest { version, timeout }));
        }
        self.state = State::Listing { deadline };
        let continue_token = self.paging.as_ref().map(|paging| paging.next.clone());
        let has_floor = continue_token.is_none() && !self.needs_newest && !wanted;
        Some(Call::List(ListRequest {
            limit: Some(self.options.page_size).filter(|&size| size > 0 && !self.unpaged),
            continue_token,
            not_older_than: has_floor.then(|| self.version.clone()),
        }))
    }

    pub(super) fn resync_is_due(&mut self, now: Time) -> bool {
        let due = self.resync_at <= now;
        if due {
            self.resync_at = now + self.options.resync_every;
        }
        due
    }

    /// The failure of a call that has run out of time.
    pub(super) fn overdue(&self, now: Time) -> Option<SourceError> {
        let why = match self.state {
            State::Listing { deadline } if deadline <= now => "the list timed out",
            State::Connecting { deadline } if deadline <= now => "opening the watch timed out",
            State::Watching { heard, .. } if self.silent_at(heard) <= now => {
                "the watch went silent"
            }
            _ => return None,
        };
        Some(SourceError::failed(why))
    }

    /// Whether a page belongs to the list under way, before its items are applied.
    pub(super) fn check_page(&self, version: &str, next: Option<&str>) -> Result<(), SourceError> {
        match &self.paging {
            Some(paging) if paging.version != version => {
                Err(SourceError::failed("the pages of one list differ in version"))
            }
            Some(paging) if next.is_some_and(|next| paging.tokens.contains(next)) => {
                Err(SourceError::failed("the pages of the list go round in a circle"))
            }
            _ => Ok(()),
        }
    }

    /// A page was applied, and the list committed if it was the last.
    pub(super) fn page_applied(&mut self, now: Time, version: String, next: Option<String>) {
        self.state = State::Between(now);
        let mut tokens = self.paging.take().map(|paging| paging.tokens).unwrap_or_default();
        if let Some(next) = next {
            tokens.insert(next.clone());
            self.paging = Some(Paging { version, next, tokens });
        } else {
            self.version = version;
            (self.needs_list, self.needs_newest, self.unpaged) = (false, false, false);
            self.relist_at = now + self.options.relist_every;
        }
    }

    /// The watch showed a sign of life. Says whether that was its first.
    pub(super) fn heard(&mut self, now: Time, version: Option<String>) -> bool {
        if let Some(version) =
            version.filter(|version| !version.is_empty() && *version != self.version)
        {
            self.version = version;
            self.failures = 0;
        }
        let since = self.watching_since();
        self.state = State::Watching { since: since.unwrap_or(now), heard: now };
        since.is_none()
    }

    /// The watch returned without an error. It is renewed at once unless this fails.
    pub(super) fn watch_ended(&mut self, now: Time) -> Result<(), SourceError> {
        if self.watching_since().is_none_or(|since| now - since < BRIEF) {
            return Err(SourceError::failed("the watch ended as soon as it began"));
        }
        self.credit_steady_watch(now);
        self.state = State::Between(now);
        Ok(())
    }

    /// The call that was out failed. Says whether the pages that have come are still good.
    pub(super) fn failed(&mut self, now: Time, error: &SourceError) -> bool {
        self.credit_steady_watch(now);
        self.failures = self.failures.saturating_add(1);
        let mut wait = self.jittered(self.options.backoff.delay(self.failures), now);
        match (error.kind, self.state) {
            (Failure::Throttled { retry_after }, _) => {
                wait = wait.max(retry_after.min(LONGEST_THROTTLE))
            }
            (Failure::Failed, State::Watching { .. }) => {}
            (kind, state) => {
                let paging = self.paging.take();
                if kind == Failure::Expired && matches!(state, State::Listing { .. }) {
                    self.needs_newest = true;
                    self.unpaged |= paging.is_some();
                }
                self.needs_list = true;
            }
        }
        self.state = State::Between(now + wait);
        self.paging.is_some()
    }

    fn watching_since(&self) -> Option<Time> {
        if let State::Watching { since, .. } = self.state { Some(since) } else { None }
    }

    fn credit_steady_watch(&mut self, now: Time) {
        if self
            .watching_since()
            .is_some_and(|since| now - since >= STEADY.min(self.options.watch_timeout))
        {
            self.failures = 0;
        }
    }

    fn silent_at(&self, heard: Time) -> Time {
        heard + self.options.watch_timeout + self.options.call_timeout
    }

    /// From half of `wait` up to all of it, so that replicas do not come back in step.
    fn jittered(&self, wait: Duration, now: Time) -> Duration {
        let random = self.jitter.hash((now - Time::START, self.failures)).hash as u8;
        wait - wait / 512 * u32::from(random)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_call_is_made_before_the_backoff_ends() {
        let mut state = ListWatchState::new(InformerOptions::new(), Time::START);
        assert!(state.next_call(Time::START, false).is_some());
        state.failed(Time::START, &SourceError::throttled("429", STEADY));
        assert_eq!(state.next_call(Time::START + (STEADY - Duration::from_nanos(1)), true), None);
        assert!(state.next_call(Time::START + STEADY, false).is_some());
    }

    #[test]
    fn a_watch_has_its_whole_time_to_open() {
        let mut state =
            ListWatchState::new(InformerOptions::new().call_timeout(STEADY), Time::START);
        state.page_applied(Time::START, "1".to_owned(), None);
        assert!(matches!(state.next_call(Time::START, false), Some(Call::Watch(_))));
        assert_eq!(state.overdue(Time::START + (STEADY - Duration::from_nanos(1))), None);
        assert!(state.overdue(Time::START + STEADY).is_some());
    }
}
