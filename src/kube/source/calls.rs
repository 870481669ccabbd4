//! Makes a session's calls to an API server.

use std::cmp::Ordering;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};

use super::events::{Events, answered_with_a_list};
use crate::informer::{Call, Calls, Input, ListRequest, SourceError, WatchRequest};
use crate::kube::decode::{Decoded, Decoder, Placement};
use crate::kube::wire::collection::Collection;
use crate::store::compare_versions;

pub(super) struct KubeCalls<'a, P: Placement> {
    collection: &'a Collection,
    decoder: &'a Decoder<P>,
    next_watch: NextWatch,
}

impl<'a, P: Placement> KubeCalls<'a, P> {
    pub(super) fn new(collection: &'a Collection, decoder: &'a Decoder<P>) -> Self {
        Self { collection, decoder, next_watch: NextWatch::Resumed }
    }
}

impl<'a, P: Placement> Calls<'a, Decoded<P>> for KubeCalls<'a, P> {
    fn open(&mut self, call: Call) -> BoxStream<'a, Decoded<P>> {
        match call {
            Call::List(request) => list(self.collection, self.decoder, request),
            Call::Watch(request) => watch(self.collection, self.decoder, request, self.next_watch),
        }
    }

    #[inline]
    fn note(&mut self, input: &Decoded<P>) {
        self.next_watch = self.next_watch.after(input);
    }
}

/// What the calls so far mean for the next watch.
#[derive(Clone, Copy, PartialEq)]
enum NextWatch {
    /// Its version is from the call just before, which was a list.
    AfterList,
    /// Its version is older, so the server may have been restored since.
    Resumed,
    /// The latest change had no version, so a watch could miss changes or repeat old ones.
    Unversioned,
    /// The server would answer it with the whole collection.
    Ignored,
}

impl NextWatch {
    #[inline]
    fn after<K, T, O>(self, input: &Input<K, T, O>) -> Self {
        match input {
            _ if self == Self::Ignored => self,
            Input::Failed(error) if *error == answered_with_a_list() => Self::Ignored,
            Input::Page(_) => Self::AfterList,
            Input::Connected | Input::Failed(_) if self == Self::AfterList => Self::Resumed,
            Input::Bookmark(version) if version.is_empty() => self,
            Input::Event(_, version) if version.is_empty() => Self::Unversioned,
            Input::Event(..) | Input::Bookmark(_) | Input::InitialEventsEnd(_) => Self::Resumed,
            _ => self,
        }
    }
}

fn list<'a, P: Placement>(
    collection: &'a Collection,
    decoder: &'a Decoder<P>,
    request: ListRequest,
) -> BoxStream<'a, Decoded<P>> {
    if request.continue_token.is_none() {
        decoder.fingerprints.lock().begin_list();
    }
    let page = async move { Ok(decoder.page(collection.page(request).await?).await?) };
    page.map(|page| page.unwrap_or_else(Input::Failed)).into_stream().boxed()
}

fn watch<'a, P: Placement>(
    collection: &'a Collection,
    decoder: &'a Decoder<P>,
    request: WatchRequest,
    next: NextWatch,
) -> BoxStream<'a, Decoded<P>> {
    if request.send_initial_events {
        decoder.fingerprints.lock().begin_list();
    }
    let open = async move {
        let current = check_start(collection, &request, next).await?;
        let body = collection.watch(&request).await?;
        let opening = current.map(Input::CurrentVersion).into_iter().chain([Input::Connected]);
        let events = Events::stream(body, decoder, request.send_initial_events);
        Ok(stream::iter(opening).chain(events).left_stream())
    };
    let failed = |error| stream::iter([Input::Failed(error)]).right_stream();
    open.map(move |events| events.unwrap_or_else(failed)).flatten_stream().boxed()
}

/// Checks that a watch can start from its version. Returns the server's current version if it was
/// read for that.
async fn check_start(
    collection: &Collection,
    request: &WatchRequest,
    next: NextWatch,
) -> Result<Option<String>, SourceError> {
    let seen = &request.version;
    match next {
        NextWatch::Ignored => Err(answered_with_a_list()),
        _ if request.send_initial_events => Ok(None),
        _ if seen.is_empty() => Err(SourceError::unwatchable("its lists have no resourceVersion")),
        NextWatch::Unversioned => {
            Err(SourceError::expired("an event had no resourceVersion to resume from"))
        }
        NextWatch::AfterList if !request.asks_version => Ok(None),
        // After etcd is restored, the server accepts a watch from a version that it has not reached,
        // and says nothing. So ask it where it is.
        NextWatch::AfterList | NextWatch::Resumed => {
            let current = collection.current_version().await?.unwrap_or_default();
            match compare_versions(&current, seen) {
                Some(Ordering::Less) => Err(SourceError::expired(format_args!(
                    "the server went back from version {seen} to {current}"
                ))),
                order => Ok(order.map(|_| current)),
            }
        }
    }
}
