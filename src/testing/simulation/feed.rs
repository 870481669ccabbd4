//! What a simulation can do to the watch of one store, and how a store follows the plain world.

use std::any::Any;
use std::iter::repeat_n;
use std::time::Duration;

use super::budget::RequestKind;
use super::object::Object;
use super::server::SharedServer;
use super::world::World;
use crate::informer::{InformerOptions, SourceError};
use crate::store::Reader;
use crate::testing::source::Received;
use crate::testing::{FakeSource, ManualClock, ManualInformer};
use crate::time::Time;
use crate::type_name::short_type_name;

/// The watch of one store.
pub(super) trait AnyFeed<S>: Any {
    fn name(&self) -> &str;
    /// Makes the requests that are due.
    fn tick(&mut self) {}
    fn deadline(&self, now: Time) -> Time;
    fn has_news(&self, world: &World<S>) -> bool;
    /// Delivers the next list or event, if there is one. Returns a description of it for the report.
    fn deliver(&mut self, server: &SharedServer<S>) -> Option<&'static str>;
    fn fail(&mut self, is_expired: bool);
    fn is_reconnecting(&self) -> bool;
    /// Returns `false` for a watch of the election, which steps leave alone.
    fn is_store(&self) -> bool {
        true
    }
}

/// Narrows a store to the objects that it accepts.
pub(super) struct Selector<T> {
    pub(super) name: String,
    pub(super) matches: Box<dyn Fn(&T) -> bool>,
}

pub(super) struct Feed<S, T: Object> {
    pub(super) selector: Option<Selector<T>>,
    pub(super) reader: Reader<T::Key, T>,
    /// It is `None` if no source can be attached to the store from the user's `Object::store`.
    informer: Option<ManualInformer<T::Key, T>>,
    source: FakeSource<T::Key, T>,
    server: SharedServer<S>,
}

impl<S: 'static, T: Object> Feed<S, T> {
    pub(super) fn new(
        server: &SharedServer<S>,
        clock: &ManualClock,
        selector: Option<Selector<T>>,
    ) -> Self {
        let name =
            selector.as_ref().map_or_else(short_type_name::<T>, |selector| selector.name.clone());
        let (store, source) =
            (T::store().name(name).clock(clock).build(), server.lock().world.source::<T>());
        // Only a watch that catches up is ever renewed, since other renewals would test nothing.
        let mut options = InformerOptions::new().ordered_versions().watch_timeout(Duration::MAX);
        options.traits.has_selector = selector.is_some();
        let (reader, informer) =
            (store.reader(), ManualInformer::new(store, source.clone(), options).ok());
        Self { selector, reader, informer, source, server: server.clone() }
    }

    /// Counts the requests that `step` makes.
    fn step<R>(
        &mut self,
        step: impl FnOnce(&mut ManualInformer<T::Key, T>, &dyn Fn(&T) -> bool) -> R,
    ) -> Option<R> {
        let selects =
            |object: &T| self.selector.as_ref().is_none_or(|selector| (selector.matches)(object));
        let before = self.source.activity();
        let result = step(self.informer.as_mut()?, &selects);
        let after = self.source.activity();
        let counts = [
            (RequestKind::List, after.lists - before.lists),
            (RequestKind::Read, after.reads - before.reads),
            (RequestKind::Watch, after.watches - before.watches),
        ];
        let requests = counts.into_iter().flat_map(|(kind, count)| repeat_n(kind, count as usize));
        requests.for_each(|kind| self.server.lock().count(kind));
        Some(result)
    }
}

impl<S: 'static, T: Object> AnyFeed<S> for Feed<S, T> {
    fn name(&self) -> &str {
        self.reader.name()
    }

    fn tick(&mut self) {
        self.step(|informer, selects| while informer.ask(selects) == Some(true) {});
    }

    fn deadline(&self, now: Time) -> Time {
        self.informer.as_ref().map_or(Time::NEVER, |informer| informer.deadline(now))
    }

    fn has_news(&self, _: &World<S>) -> bool {
        self.informer.as_ref().is_some_and(ManualInformer::has_input)
    }

    fn deliver(&mut self, _: &SharedServer<S>) -> Option<&'static str> {
        Some(match self.step(ManualInformer::receive)?? {
            Received::List => "gets a list",
            Received::Event => "gets its next event",
            Received::Other => "hears from its watch",
        })
    }

    fn fail(&mut self, is_expired: bool) {
        let error = match is_expired {
            true => SourceError::expired("the version has expired"),
            false => SourceError::failed("the watch was dropped"),
        };
        self.step(|informer, selects| informer.fail(error, selects));
    }

    fn is_reconnecting(&self) -> bool {
        self.informer.as_ref().is_some_and(ManualInformer::is_resting)
    }
}
