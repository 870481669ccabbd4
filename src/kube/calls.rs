//! Lists and watches over kube's `Client`, as streams of inputs for the session.

use std::cmp::Ordering;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use http::header::ACCEPT_ENCODING;
use http::{HeaderValue, Response};
use http_body_util::BodyExt;
use kube::Client;
use kube::api::{ListParams, WatchParams};
use kube::client::Body;
use kube::core::{Request, TypeMeta};

use super::ObjectKey;
use super::broken::{live_object, peek_key};
use super::decoder::{Decoded, Decoder};
use super::events::{Events, answered_with_a_list};
use super::fingerprints::Fingerprints;
use super::json::{Cursor, PageReader};
use super::placement::Placement;
use super::status;
use super::transport::send_once;
use crate::informer::{Event, Input, Items, ListRequest, Page, SourceError, WatchRequest};
use crate::store::compare_versions;
use crate::store::live_read::{LiveRead, ReadError};
use crate::util::log::log;
use crate::util::sync::OsMutex;

/// The least of a page that is read ahead of the object that is being decoded.
const LOOKAHEAD: usize = 16 * 1024;

pub(super) type ActiveCall<P> = BoxStream<'static, Decoded<P>>;

/// A collection on a server, and the selectors that narrow it.
pub(super) struct Collection {
    client: Client,
    requests: Request,
    metadata_only: bool,
    pub(super) span: Span,
    pub(super) selectors: Selectors,
    version_probe: OsMutex<VersionProbe>,
}

/// The namespaces whose objects a collection holds.
pub(super) enum Span {
    Namespace(Box<str>),
    AllNamespaces,
    /// Its type is cluster-scoped, or its scope is not known.
    Cluster,
}

impl Span {
    pub(super) fn new(namespace: Option<&str>, is_namespaced: bool) -> Self {
        match namespace.filter(|name| !name.is_empty()) {
            Some(namespace) => Self::Namespace(namespace.into()),
            None if is_namespaced => Self::AllNamespaces,
            None => Self::Cluster,
        }
    }
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Selectors {
    pub(super) labels: Option<String>,
    pub(super) fields: Option<String>,
}

/// The cheapest way to learn its version that the server has been seen to support.
#[derive(Clone, Copy, PartialEq)]
enum VersionProbe {
    /// List one name, which need not exist, so that the server reads only that key.
    OneName,
    /// List one item. To find it, the server may read them all.
    OneItem,
    /// There is none, as the server answers each list with the whole collection.
    None,
}

/// What the calls so far mean for the next watch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NextWatch {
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
    /// Returns it for a watch that begins now. The watch after that one follows no list.
    pub(super) fn take(&mut self) -> Self {
        let later = if *self == Self::AfterList { Self::Resumed } else { *self };
        std::mem::replace(self, later)
    }

    #[inline]
    pub(super) fn after<K, T, O>(self, input: &Input<K, T, O>) -> Self {
        match input {
            _ if self == Self::Ignored => self,
            Input::Failed(error) if *error == answered_with_a_list() => Self::Ignored,
            Input::Page(_) => Self::AfterList,
            Input::Event(Event::Bookmark, version) if version.is_empty() => self,
            Input::Event(_, version) if version.is_empty() => Self::Unversioned,
            Input::Event(..) | Input::InitialEventsEnd(_) => Self::Resumed,
            _ => self,
        }
    }
}

impl Collection {
    pub(super) fn new(client: Client, path: String, metadata_only: bool, span: Span) -> Self {
        let (requests, version_probe) = (Request::new(path), OsMutex::new(VersionProbe::OneName));
        Self {
            client,
            requests,
            metadata_only,
            span,
            selectors: Selectors::default(),
            version_probe,
        }
    }

    pub(super) fn list<P: Placement>(
        self: Arc<Self>,
        ListRequest { limit, continue_token, .. }: ListRequest,
        decoder: Arc<Decoder<P>>,
    ) -> ActiveCall<P> {
        if continue_token.is_none() {
            decoder.with_fingerprints(Fingerprints::begin_list);
        }
        let page = async move {
            let response =
                self.send_list(self.selectors.fields.clone(), limit, continue_token).await?;
            let mut page = page_reader(self.body(response).await?);
            let mut item_type = None;
            if decoder.needs_item_type()
                && let Some(list_kind) = page.peek("kind").await?
                && let Some(kind) = list_kind.strip_suffix("List").filter(|kind| !kind.is_empty())
                && let Some(api_version) = page.peek("apiVersion").await?
            {
                item_type = Some(TypeMeta { api_version, kind: kind.to_owned() });
            }
            let mut items = Items([].into());
            let metadata = page
                .read(|cursor| {
                    decoder.item(cursor, item_type.as_ref()).map(|item| items.0.push_back(item))
                })
                .await?;
            let (version, next) =
                (metadata.resource_version.unwrap_or_default(), metadata.continue_token);
            if next.as_ref().is_none_or(String::is_empty) {
                decoder.with_fingerprints(Fingerprints::end_list);
            }
            Ok(Input::Page(Page { items: std::mem::take(&mut items.0).into(), version, next }))
        };
        page.map(|page| page.unwrap_or_else(Input::Failed)).into_stream().boxed()
    }

    pub(super) fn watch<P: Placement>(
        self: Arc<Self>,
        request: WatchRequest,
        next: NextWatch,
        decoder: Arc<Decoder<P>>,
    ) -> ActiveCall<P> {
        let is_list = request.send_initial_events;
        if is_list {
            decoder.with_fingerprints(Fingerprints::begin_list);
        }
        let events = async move {
            match self.open_watch(request, next).await {
                Ok((current, body)) => stream::iter(current.map(Input::CurrentVersion))
                    .chain(stream::iter([Input::Connected]))
                    .chain(Events::stream(body, decoder, is_list))
                    .left_stream(),
                Err(error) => stream::iter([Input::Failed(error)]).right_stream(),
            }
        };
        events.flatten_stream().boxed()
    }

    /// Reads one object's metadata, whatever the collection's own selectors say. It lists by name
    /// instead of using `get`, so the source needs no further permission.
    pub(super) async fn read_live(&self, key: &ObjectKey) -> LiveRead {
        let escape = |text: &str| text.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let mut fields = format!("metadata.name={}", escape(key.name()));
        fields.extend(key.namespace().map(|name| format!(",metadata.namespace={}", escape(name))));
        let params = ListParams { field_selector: Some(fields), ..ListParams::default() };
        let (mut found, mut status) = (None, 0);
        let read = async {
            let response = self.send("list", self.requests.list_metadata(&params)?).await?;
            status = response.status().as_u16();
            // A server may ignore the selector.
            let find = |cursor: &mut Cursor<'_>| {
                if peek_key(cursor).as_ref() == Some(key) {
                    found = Some(live_object(cursor));
                }
                cursor.skip_value().map(drop)
            };
            page_reader(self.body(response).await?).read(find).await
        };
        match (read.await, status) {
            // When a resource is removed, so are its objects.
            (Ok(_), _) | (_, 404) => Ok(found),
            (Err(error), 403) => Err(ReadError::Impossible(error.to_string())),
            (Err(error), _) => Err(ReadError::Failed(error.to_string())),
        }
    }

    /// Returns the server's current version, if it was read first, and the watch. A streamed list has
    /// an empty version, which makes it a consistent read too.
    async fn open_watch(
        &self,
        request: WatchRequest,
        next: NextWatch,
    ) -> Result<(Option<String>, Body), SourceError> {
        let mut current = None;
        match next {
            NextWatch::Ignored => return Err(answered_with_a_list()),
            _ if request.send_initial_events => {}
            _ if request.version.is_empty() => {
                return Err(SourceError::unwatchable("its lists have no resourceVersion"));
            }
            NextWatch::Unversioned => {
                return Err(SourceError::expired("an event had no resourceVersion to resume from"));
            }
            NextWatch::AfterList if !request.asks_version => {}
            _ => current = self.version_unless_rewound(&request.version).await?,
        }
        let params = WatchParams {
            label_selector: self.selectors.labels.clone(),
            field_selector: self.selectors.fields.clone(),
            timeout: Some(u32::try_from(request.timeout.as_secs()).unwrap_or(u32::MAX)),
            send_initial_events: request.send_initial_events,
            ..WatchParams::default()
        };
        let build = if self.metadata_only { Request::watch_metadata } else { Request::watch };
        let mut request = build(&self.requests, &params, &request.version)?;
        // A server may gzip each event by itself, and kube's client unpacks only the first.
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        Ok((current, self.body(self.send("watch", request).await?).await?))
    }

    /// After etcd is restored, the server accepts a watch from a version that it has not reached,
    /// and says nothing. So ask it where it is.
    async fn version_unless_rewound(&self, seen: &str) -> Result<Option<String>, SourceError> {
        let current = self.current_version().await?.unwrap_or_default();
        match compare_versions(&current, seen) {
            Some(Ordering::Less) => Err(SourceError::expired(format_args!(
                "the server went back from version {seen} to {current}"
            ))),
            order => Ok(order.map(|_| current)),
        }
    }

    /// Asks the server for its version, unless that would cost a whole list. The request keeps both
    /// selectors, as permissions can depend on them.
    async fn current_version(&self) -> Result<Option<String>, SourceError> {
        let mut probe = *self.version_probe.lock();
        let response = loop {
            let fields = match probe {
                VersionProbe::OneName => Some(self.fields_with_a_name()),
                VersionProbe::OneItem => self.selectors.fields.clone(),
                VersionProbe::None => return Ok(None),
            };
            let response = self.send_list(fields, Some(1), None).await?;
            match (probe, response.status().as_u16()) {
                (VersionProbe::OneName, 400 | 403 | 422) => probe = VersionProbe::OneItem,
                _ => break response,
            }
        };
        let (page, mut items) = (page_reader(self.body(response).await?), 0);
        let metadata = page.read(|cursor| cursor.skip_value().map(|_| items += 1)).await?;
        if items > 1 {
            probe = VersionProbe::None;
            log!(
                WARN,
                self.requests.url_path,
                "the server ignores `limit`, so it is not checked for a restore"
            );
        }
        *self.version_probe.lock() = probe;
        Ok(metadata.resource_version)
    }

    /// Adds a name to the field selector, and a namespace if a key needs one, unless it has them.
    fn fields_with_a_name(&self) -> String {
        let own = self.selectors.fields.as_deref().filter(|fields| !fields.is_empty());
        let lacks = |field| !own.unwrap_or_default().split(',').any(|term| term.starts_with(field));
        let name = lacks("metadata.name=").then_some("metadata.name=deltafifo-restore-check");
        let needs_namespace =
            matches!(self.span, Span::AllNamespaces) && lacks("metadata.namespace=");
        let terms = [own, needs_namespace.then_some("metadata.namespace=default"), name];
        Vec::from_iter(terms.into_iter().flatten()).join(",")
    }

    /// Names no `resourceVersion`, which makes it a consistent read. That is as new as anything
    /// seen before, whichever replica answers, and stays right after etcd is restored.
    async fn send_list(
        &self,
        field_selector: Option<String>,
        limit: Option<u32>,
        continue_token: Option<String>,
    ) -> Result<Response<Body>, SourceError> {
        let params = ListParams {
            label_selector: self.selectors.labels.clone(),
            field_selector,
            limit,
            continue_token,
            ..ListParams::default()
        };
        let build = if self.metadata_only { Request::list_metadata } else { Request::list };
        self.send("list", build(&self.requests, &params)?).await
    }

    /// `verb` names the request in kube's traces.
    async fn send(
        &self,
        verb: &'static str,
        mut request: http::Request<Vec<u8>>,
    ) -> Result<Response<Body>, SourceError> {
        request.extensions_mut().insert(verb);
        Ok(send_once(&self.client, request).await?)
    }

    async fn body(&self, response: Response<Body>) -> Result<Body, SourceError> {
        if response.status().is_success() {
            Ok(response.into_body())
        } else {
            Err(status::from_response(response, &self.requests.url_path).await)
        }
    }
}

fn page_reader(body: Body) -> PageReader<impl Stream<Item = Result<Bytes, SourceError>>> {
    PageReader::new(body.into_data_stream().map_err(SourceError::from), LOOKAHEAD)
}
