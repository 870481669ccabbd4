//! Drives the real list/watch state machine of one store from the simulated world.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::budget::RequestKind;
use super::object::Object;
use super::server::SharedServer;
use super::world::World;
use crate::informer::{Call, Command, InformerOptions, Input, Page, Session, SourceError};
use crate::store::live_read::{LiveReader, Reply};
use crate::store::{Reader, Write};
use crate::testing::ManualClock;
use crate::testing::stepping::handle_fully;
use crate::time::Time;
use crate::type_name::short_type_name;

/// The list or watch call that is in progress.
#[derive(Clone, Copy)]
enum ActiveCall {
    None,
    List,
    /// This and the later variants hold the version after which the watch reports changes.
    Connecting(u64),
    Watching(u64),
}

/// Narrows a store to the objects that it accepts.
pub(super) struct Selector<T> {
    pub(super) name: String,
    pub(super) matches: Box<dyn Fn(&T) -> bool>,
}

pub(super) struct Feed<T: Object> {
    pub(super) selector: Option<Selector<T>>,
    /// It is `None` if no source can be attached to the store from the user's `Object::store`.
    session: Option<Session<T::Key, T>>,
    pub(super) reader: Reader<T::Key, T>,
    call: ActiveCall,
    /// Whether the store is catching up, and has asked for the world's version.
    asks_version: bool,
    /// Whether a bookmark has to take the watch to that version, after its last event.
    owes_bookmark: bool,
    watch_ends: Time,
}

/// A [`Feed`] of any kind.
pub(super) trait AnyFeed<S>: Any {
    fn name(&self) -> &str;
    /// Lets the state machine check the time and its store's requests for a list.
    fn tick(&mut self);
    fn deadline(&self, now: Time) -> Time;
    fn has_news(&self, world: &World<S>) -> bool;
    /// Delivers the next list or event, if there is one. Returns a description of it for the
    /// report.
    fn deliver(&mut self, server: &SharedServer<S>) -> Option<Box<dyn FnOnce() -> String>>;
    fn fail(&mut self, is_expired: bool);
    /// Returns `true` if it is an operator's, and has no watch open.
    fn is_reconnecting(&self) -> bool {
        false
    }
    /// Returns `false` for a watch of the election, which steps leave alone.
    fn is_store(&self) -> bool {
        true
    }
}

impl<T: Object> Feed<T> {
    pub(super) fn new<S: Send + 'static>(
        server: &SharedServer<S>,
        clock: &ManualClock,
        selector: Option<Selector<T>>,
    ) -> Self {
        let name =
            selector.as_ref().map_or_else(short_type_name::<T>, |selector| selector.name.clone());
        let store = T::store().name(name).clock(clock).build();
        store.set_live_reader(live_read::<T, S>(Arc::clone(server)));
        // Only a watch that catches up is ever renewed, since other renewals would test nothing.
        let mut options = InformerOptions::new().ordered_versions().watch_timeout(Duration::MAX);
        (options.jitter_seed, options.traits.has_selector) = (Some(0), selector.is_some());
        options.reports_version = true;
        Self {
            selector,
            reader: store.reader(),
            session: Session::attach(store, options).ok(),
            call: ActiveCall::None,
            asks_version: false,
            owes_bookmark: false,
            watch_ends: Time::NEVER,
        }
    }

    fn selects(&self, object: &T) -> bool {
        self.selector.as_ref().is_none_or(|selector| (selector.matches)(object))
    }

    fn end_of_watch(&self) -> Time {
        if matches!(self.call, ActiveCall::Watching(_)) { self.watch_ends } else { Time::NEVER }
    }

    fn handle(&mut self, input: Input<T::Key, T>) {
        let Some(session) = &mut self.session else { return };
        self.call = match handle_fully(session, input) {
            Some(Command::Call(Call::List(_))) => ActiveCall::List,
            Some(Command::Call(Call::Watch(request))) => {
                self.asks_version = request.asks_version;
                self.owes_bookmark |= request.asks_version;
                self.watch_ends = session.clock().after(request.timeout);
                ActiveCall::Connecting(request.version.parse().unwrap_or_default())
            }
            Some(Command::Rest | Command::Stop) => ActiveCall::None,
            None => self.call,
        };
    }
}

/// Reads an object at once, whatever a store's selection is.
fn live_read<T: Object, S: Send + 'static>(server: SharedServer<S>) -> LiveReader<T::Key> {
    Arc::new(move |key: T::Key, mut reply: Reply| {
        server.lock().count(RequestKind::Read);
        let Some(object) = server.lock().world.get::<T>(&key) else { return reply.send(Ok(None)) };
        // The form of an identity depends on the store's identity function, so a store has to
        // compute it.
        reply.send(T::store().build().live_object(&object, object.stamp().version));
    })
}

impl<T: Object, S: 'static> AnyFeed<S> for Feed<T> {
    fn name(&self) -> &str {
        self.reader.name()
    }

    fn tick(&mut self) {
        if self.reader.clock().has_reached(self.end_of_watch()) {
            self.handle(Input::Ended);
        }
        self.handle(Input::Tick);
    }

    fn deadline(&self, _: Time) -> Time {
        self.session.as_ref().map_or(Time::NEVER, Session::deadline).min(self.end_of_watch())
    }

    fn has_news(&self, world: &World<S>) -> bool {
        match self.call {
            ActiveCall::None => false,
            ActiveCall::List | ActiveCall::Connecting(_) => true,
            ActiveCall::Watching(version) => {
                self.owes_bookmark || world.event_after::<T>(version).is_some()
            }
        }
    }

    fn deliver(&mut self, server: &SharedServer<S>) -> Option<Box<dyn FnOnce() -> String>> {
        let mut server = server.lock();
        let (input, told): (_, Box<dyn FnOnce() -> String>) = match self.call {
            ActiveCall::None => return None,
            ActiveCall::List => {
                server.count(RequestKind::List);
                let objects =
                    server.world.list::<T>().into_iter().filter(|object| self.selects(object));
                let objects = objects.map(Arc::unwrap_or_clone);
                let page = Page::new(objects, server.world.version().to_string());
                (Input::Page(page), Box::new(|| "gets a list".to_owned()))
            }
            ActiveCall::Connecting(_) if self.asks_version => {
                server.count(RequestKind::Read);
                self.asks_version = false;
                let current = Input::CurrentVersion(server.world.version().to_string());
                (current, Box::new(|| "learns the current version".to_owned()))
            }
            ActiveCall::Connecting(version) => {
                server.count(RequestKind::Watch);
                self.call = ActiveCall::Watching(version);
                (Input::Connected, Box::new(|| "opens its watch".to_owned()))
            }
            ActiveCall::Watching(version)
                if self.owes_bookmark && server.world.event_after::<T>(version).is_none() =>
            {
                let current = server.world.version();
                (self.call, self.owes_bookmark) = (ActiveCall::Watching(current), false);
                let bookmark = Input::Bookmark(current.to_string());
                (bookmark, Box::new(|| "hears that it is up to date".to_owned()))
            }
            ActiveCall::Watching(version) => {
                let event = server.world.event_after::<T>(version)?;
                let (object, key) = (T::clone(&event.object), event.object.key());
                let version = object.stamp().version;
                self.call = ActiveCall::Watching(version);
                let what = if event.is_deletion { "the deletion of" } else { "a write to" };
                // An object that leaves the selection is delivered as a deletion. For an object
                // that was never selected, that deletion has no effect.
                let is_there = !event.is_deletion && self.selects(&object);
                let event = if is_there { Write::Update(object) } else { Write::Delete(object) };
                let event = self.session.as_ref()?.store().prepare_write(event);
                (
                    Input::Event(event, version.to_string()),
                    Box::new(move || format!("hears of {what} {key:?}")),
                )
            }
        };
        // The store runs the controller's filters and mappings, which may read the world.
        drop(server);
        self.handle(input);
        Some(told)
    }

    fn fail(&mut self, is_expired: bool) {
        let error = match is_expired {
            true => SourceError::expired("the version has expired"),
            false => SourceError::failed("the watch was dropped"),
        };
        if !matches!(self.call, ActiveCall::None) {
            self.handle(Input::Failed(error));
        }
    }
}
