//! Drives the real list/watch state machine of one store from the simulated world.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::budget::RequestKind;
use super::object::Object;
use super::server::SharedServer;
use super::world::World;
use crate::informer::{Call, Command, Event, InformerOptions, Input, Page, Session, SourceError};
use crate::store::Reader;
use crate::store::Stored;
use crate::store::live_read::{LiveObject, LiveReader, Reply};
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
}

/// A [`Feed`] of any kind.
pub(super) trait AnyFeed<S>: Any {
    fn name(&self) -> &str;
    /// Lets the state machine check the time and its store's requests for a list.
    fn tick(&mut self);
    fn deadline(&self) -> Time;
    fn has_news(&self, world: &World<S>) -> bool;
    /// Delivers the next list or event, if there is one. Returns a description of it for the
    /// report.
    fn deliver(&mut self, server: &SharedServer<S>) -> Option<Box<dyn FnOnce() -> String>>;
    fn fail(&mut self, error: SourceError);
}

impl<T: Object> Feed<T> {
    pub(super) fn new<S: Send + 'static>(
        server: &SharedServer<S>,
        clock: &ManualClock,
        selector: Option<Selector<T>>,
    ) -> Self {
        let name = selector.as_ref().map_or_else(short_type_name::<T>, |it| it.name.clone());
        let store = T::store().name(name).clock(clock).build();
        store.set_live_reader(live_read::<T, S>(Arc::clone(server)));
        // Watches are never renewed, since a renewal would test nothing.
        let mut options = InformerOptions::new().ordered_versions().watch_timeout(Duration::MAX);
        (options.jitter_seed, options.traits.has_selector) = (Some(0), selector.is_some());
        Self {
            selector,
            reader: store.reader(),
            session: Session::attach(store, options).ok(),
            call: ActiveCall::None,
        }
    }

    fn selects(&self, object: &T) -> bool {
        self.selector.as_ref().is_none_or(|selector| (selector.matches)(object))
    }

    fn handle(&mut self, input: Input<T::Key, T>) {
        let Some(session) = &mut self.session else { return };
        self.call = match handle_fully(session, input) {
            Some(Command::Call(Call::List(_))) => ActiveCall::List,
            Some(Command::Call(Call::Watch(request))) => {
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
        // The form of an identity depends on the store's identity function, so a store has to
        // compute it.
        let (object, store) = (server.lock().world.get::<T>(&key), T::store().build());
        let version = object.as_ref().map(|object| object.stamp().version.to_string());
        object.into_iter().for_each(|object| _ = store.update(Arc::unwrap_or_clone(object)));
        let (stored, _) = store.read_key(store.hasher().hash(&key), 0);
        let live =
            |(stored, version): (Stored<T>, _)| LiveObject { identity: stored.identity, version };
        reply.send(Ok(stored.zip(version).map(live)));
    })
}

impl<T: Object, S: 'static> AnyFeed<S> for Feed<T> {
    fn name(&self) -> &str {
        self.reader.name()
    }

    fn tick(&mut self) {
        self.handle(Input::Tick);
    }

    fn deadline(&self) -> Time {
        self.session.as_ref().map_or(Time::NEVER, Session::deadline)
    }

    fn has_news(&self, world: &World<S>) -> bool {
        match self.call {
            ActiveCall::None => false,
            ActiveCall::List | ActiveCall::Connecting(_) => true,
            ActiveCall::Watching(version) => world.event_after::<T>(version).is_some(),
        }
    }

    fn deliver(&mut self, server: &SharedServer<S>) -> Option<Box<dyn FnOnce() -> String>> {
        let mut server = server.lock();
        let (input, told): (_, Box<dyn FnOnce() -> String>) = match self.call {
            ActiveCall::None => return None,
            ActiveCall::List => {
                server.count(RequestKind::List);
                let objects = server.world.list::<T>().into_iter().filter(|it| self.selects(it));
                let objects = objects.map(Arc::unwrap_or_clone);
                let page = Page::new(objects, server.world.version().to_string());
                (Input::Page(page), Box::new(|| "gets a list".to_owned()))
            }
            ActiveCall::Connecting(version) => {
                server.count(RequestKind::Watch);
                self.call = ActiveCall::Watching(version);
                (Input::Connected, Box::new(|| "opens its watch".to_owned()))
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
                let event = if is_there { Event::Update(object) } else { Event::Delete(object) };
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

    fn fail(&mut self, error: SourceError) {
        if !matches!(self.call, ActiveCall::None) {
            self.handle(Input::Failed(error));
        }
    }
}
