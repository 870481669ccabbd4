//! Serves the fake source's lists and watches, and applies its faults.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{after, never, select};

use super::{FakeSource, State};
use crate::informer::{
    ListRequest, ListWatch, Page, Sink, SourceError, WatchRequest, channel_waker,
};
use crate::store::Undecodable;
use crate::testing::Fault;
use crate::util::hash::Key;

/// An event that is chosen under the lock, and sent after unlocking.
pub(super) struct Outgoing<K, T> {
    pub(super) object: Result<Arc<T>, Undecodable<K>>,
    pub(super) deleted: bool,
    pub(super) version: u64,
    pub(super) copies: usize,
}

/// What the source does with a call that it does not fail.
pub(super) enum Reception {
    Answer,
    Hang,
    Panic,
}

impl<K: Key, T> State<K, T> {
    pub(super) fn count_list(&mut self, request: &ListRequest) {
        self.activity.lists += u64::from(request.continue_token.is_none());
    }

    /// Returns the number of the watch.
    pub(super) fn count_watch(&mut self, request: &WatchRequest) -> u64 {
        self.activity.lists += u64::from(request.send_initial_events);
        self.activity.watches += 1;
        self.sent = None;
        self.activity.watches
    }

    /// Applies the faults that can affect any call.
    pub(super) fn receive_call(&mut self) -> Result<Reception, SourceError> {
        self.check_reachable()?;
        if self.faults.strikes(Fault::Panic) {
            return Ok(Reception::Panic);
        }
        if self.faults.strikes(Fault::Throttled) {
            return Err(SourceError::throttled("the source is busy", Duration::ZERO));
        }
        Ok(if self.faults.strikes(Fault::Hang) { Reception::Hang } else { Reception::Answer })
    }

    /// Returns the version after which the watch begins.
    pub(super) fn open_watch(&mut self, request: &WatchRequest) -> Result<u64, SourceError> {
        let version = request.version.parse().map_err(SourceError::expired)?;
        self.resume_at(version)?;
        Ok(version)
    }

    /// Returns the object under `key`, and a version at which the source had it.
    pub(super) fn read(&mut self, key: &K) -> Result<Option<(Arc<T>, u64)>, SourceError> {
        self.check_reachable()?;
        self.activity.reads += 1;
        let last = self.history.iter().rfind(|change| change.key == *key);
        let version = last.map_or(self.compacted, |change| change.version);
        Ok(self.objects.get(key).map(|(_, object)| (Arc::clone(object), version)))
    }

    pub(super) fn close_watch(&mut self, watch: u64) {
        if self.activity.watches == watch {
            self.sent = None;
        }
    }

    fn check_reachable(&self) -> Result<(), SourceError> {
        self.reachable.then_some(()).ok_or_else(|| SourceError::failed("the source is unreachable"))
    }

    fn maybe_spoil(&mut self, key: K, object: Arc<T>) -> Result<Arc<T>, Undecodable<K>> {
        if !self.faults.strikes(Fault::BadObject) {
            return Ok(object);
        }
        self.spoiled.push(key.clone());
        Err(Undecodable::new(Some(key), "an injected fault"))
    }

    fn page(&mut self, request: &ListRequest) -> Result<Page<K, Arc<T>>, SourceError> {
        let start = match request.continue_token.as_deref() {
            None => {
                self.snapshot = (self.version(), self.listing());
                0
            }
            Some(token) => (token
                .strip_prefix(&format!("{}/", self.snapshot.0))
                .and_then(|at| at.parse().ok()))
            .ok_or_else(|| SourceError::expired("the continue token has expired"))?,
        };
        let (version, all) = (self.snapshot.0, &self.snapshot.1);
        let limit = request.limit.map_or(usize::MAX, |limit| limit as usize);
        let items: Vec<(K, Arc<T>)> = all.iter().skip(start).take(limit).cloned().collect();
        let end = start + items.len();
        let next = (end < all.len()).then(|| format!("{version}/{end}"));
        if next.is_none() && self.faults.strikes(Fault::ListCutShort) {
            return Err(SourceError::failed("the list was cut short"));
        }
        let items = items.into_iter().map(|(key, object)| self.maybe_spoil(key, object)).collect();
        Ok(Page { items, version: version.to_string(), next })
    }

    /// Returns the position in the history of the first change after `version`.
    fn resume_at(&mut self, version: u64) -> Result<usize, SourceError> {
        self.check_reachable()?;
        let known = (self.compacted..=self.version()).contains(&version);
        if !known || self.faults.strikes(Fault::ExpiredVersion) {
            return Err(SourceError::expired(format_args!("version {version} has expired")));
        }
        Ok(self.history.partition_point(|change| change.version <= version))
    }

    /// Returns the next event for the watch with this number, which has sent all up to `version`.
    pub(super) fn event_after(
        &mut self,
        watch: u64,
        version: u64,
    ) -> Result<Option<Outgoing<K, T>>, SourceError> {
        let at = self.resume_at(version)?;
        if self.faults.strikes(Fault::DroppedWatch) {
            return Err(SourceError::failed("the watch was dropped"));
        }
        let Some(change) = self.history.get(at) else {
            if self.activity.watches == watch {
                self.sent = Some(version);
            }
            return Ok(None);
        };
        let (key, object, deleted, version) =
            (change.key.clone(), Arc::clone(&change.object), change.deleted, change.version);
        let object = if deleted { Ok(object) } else { self.maybe_spoil(key, object) };
        let copies = 1 + usize::from(self.faults.strikes(Fault::DuplicateEvent));
        Ok(Some(Outgoing { object, deleted, version, copies }))
    }
}

impl<K: Key, T: Clone> FakeSource<K, T> {
    pub(super) fn page(&self, request: &ListRequest) -> Result<Page<K, T>, SourceError> {
        let Page { items, version, next } = self.0.lock().page(request)?;
        let items = items.into_iter().map(|item| item.map(Arc::unwrap_or_clone)).collect();
        Ok(Page { items, version, next })
    }

    /// Receives a call on its own thread, which a fault may block or unwind.
    fn pick_up(&self) -> Result<(), SourceError> {
        let mut state = self.0.lock();
        match state.receive_call()? {
            Reception::Answer => return Ok(()),
            // Unlike `panic!`, this does not fill the test's output.
            Reception::Panic => std::panic::resume_unwind(Box::new("an injected fault")),
            Reception::Hang => {}
        }
        let (heals, (waker, wake_ups)) = (state.heals, channel_waker());
        state.activity.hanging += 1;
        while state.heals == heals {
            state.waiting.push(waker.clone());
            drop(state);
            let _ = wake_ups.recv();
            state = self.0.lock();
        }
        state.activity.hanging -= 1;
        Err(SourceError::failed("the call hung"))
    }

    /// Sends the objects and the end marker, and returns the version of that list.
    fn send_initial_events(&self, sink: &Sink<K, T>) -> Result<u64, SourceError> {
        let mut state = self.0.lock();
        if state.faults.strikes(Fault::StreamRefused) {
            return Err(SourceError::unsupported("the source does not stream this list"));
        }
        let (version, objects) = (state.version(), state.listing());
        let is_cut_short = state.faults.strikes(Fault::ListCutShort);
        let count = if is_cut_short { objects.len() / 2 } else { objects.len() };
        let objects = objects.into_iter().take(count);
        let items: Vec<_> = objects.map(|(key, object)| state.maybe_spoil(key, object)).collect();
        drop(state);

        sink.connected()?;
        for item in items {
            match item {
                Ok(object) => sink.update(Arc::unwrap_or_clone(object), "")?,
                Err(undecodable) => sink.refuse(undecodable, "")?,
            }
        }
        if is_cut_short {
            return Err(SourceError::failed("the list was cut short"));
        }
        sink.initial_events_end(version.to_string())?;
        Ok(version)
    }

    fn stream(
        &self,
        number: u64,
        request: &WatchRequest,
        sink: &Sink<K, T>,
    ) -> Result<(), SourceError> {
        self.pick_up()?;
        let (end, (waker, wake_ups)) = (sink.clock.after(request.timeout), channel_waker());
        let mut version = if request.send_initial_events {
            self.send_initial_events(sink)?
        } else {
            let version = self.0.lock().open_watch(request)?;
            sink.connected()?;
            version
        };

        while !sink.clock.has_reached(end) && !sink.wait_closed(Duration::ZERO) {
            let mut state = self.0.lock();
            let Some(Outgoing { object, deleted, version: next, copies }) =
                state.event_after(number, version)?
            else {
                state.waiting.push(waker.clone());
                drop(state);
                sink.clock.block_until(end, &waker, |timeout| {
                    select! {
                        recv(wake_ups) -> _ => {}
                        recv(sink.hangup) -> _ => {}
                        recv(timeout.map_or_else(never, after)) -> _ => {}
                    }
                });
                continue;
            };
            drop(state);
            version = next;
            for object in std::iter::repeat_n(object, copies) {
                match object {
                    Ok(object) if deleted => sink.delete(T::clone(&object), version.to_string())?,
                    Ok(object) => sink.update(T::clone(&object), version.to_string())?,
                    Err(undecodable) => sink.refuse(undecodable, version.to_string())?,
                }
            }
        }
        Ok(())
    }
}

impl<K: Key, T: Clone + Send + Sync + 'static> ListWatch<K, T> for FakeSource<K, T> {
    fn list(&self, request: ListRequest) -> Result<Page<K, T>, SourceError> {
        self.0.lock().count_list(&request);
        self.pick_up()?;
        self.page(&request)
    }

    fn watch(&self, request: WatchRequest, sink: &Sink<K, T>) -> Result<(), SourceError> {
        let number = self.0.lock().count_watch(&request);
        let result = self.stream(number, &request, sink);
        self.0.lock().close_watch(number);
        result
    }

    fn streams_lists(&self) -> bool {
        self.0.lock().streams_lists
    }
}
