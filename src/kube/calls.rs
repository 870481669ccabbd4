//! Lists and watches over kube's `Client`, as streams of inputs for the session.

use std::any::TypeId;
use std::cmp::Ordering;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use http::HeaderValue;
use http::header::ACCEPT_ENCODING;
use kube::api::{ListParams, WatchParams};
use kube::client::Body;
use kube::core::{ListMeta, NamespaceResourceScope, Request};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use super::decoder::{Decoded, Decoder};
use super::events::{Events, Stage};
use super::json::Envelope;
use super::placement::Placement;
use super::transport::{read, send_once};
use super::window::not_a_list;
use super::{page, status};
use crate::informer::{Input, ListRequest, SourceError, WatchRequest};
use crate::store::compare_versions;

pub(super) type ActiveCall<K, T> = BoxStream<'static, Decoded<K, T>>;

/// A collection on a server, and the selectors that narrow it.
pub(super) struct Collection {
    client: Client,
    requests: Request,
    metadata_only: bool,
    /// It is known to hold objects of all namespaces.
    spans_namespaces: bool,
    pub(super) labels: Option<String>,
    pub(super) fields: Option<String>,
}

/// Where the version that a watch starts from was learnt.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Start {
    /// From the call just before, which was a list.
    AfterList,
    /// Longer ago, so the server may have been restored since.
    Resumed,
}

impl Collection {
    pub(super) fn new<T: Resource + 'static>(api: Api<T>) -> Self {
        let is_namespaced = TypeId::of::<T::Scope>() == TypeId::of::<NamespaceResourceScope>();
        Self {
            spans_namespaces: is_namespaced && api.namespace().is_none(),
            requests: Request::new(api.resource_url()),
            client: api.into_client(),
            metadata_only: T::metadata_api(),
            labels: None,
            fields: None,
        }
    }

    pub(super) fn list<T, P: Placement<T>>(
        self: Arc<Self>,
        request: ListRequest,
        decoder: Arc<Decoder<T, P>>,
    ) -> ActiveCall<P::Key, P::Object>
    where
        T: Resource + DeserializeOwned + Send + 'static,
    {
        let ListRequest { limit, continue_token, .. } = request;
        if continue_token.is_none() {
            decoder.begin_list();
        }
        let page = async move {
            let body = self.open_list(self.fields.clone(), limit, continue_token).await?;
            page::decode(body, &decoder).await
        };
        page.map(|page| page.map_or_else(Input::Failed, Input::Page)).into_stream().boxed()
    }

    pub(super) fn watch<T, P: Placement<T>>(
        self: Arc<Self>,
        request: WatchRequest,
        start: Start,
        decoder: Arc<Decoder<T, P>>,
    ) -> ActiveCall<P::Key, P::Object>
    where
        T: Resource + DeserializeOwned + Send + 'static,
    {
        let events = async move {
            let stage = if request.send_initial_events {
                decoder.begin_list();
                Stage::List
            } else {
                Stage::Changes
            };
            match self.open_watch(request, start).await {
                Ok(body) => stream::iter([Input::Connected])
                    .chain(Events::new(body, decoder, stage))
                    .left_stream(),
                Err(error) => stream::iter([Input::Failed(error)]).right_stream(),
            }
        };
        events.flatten_stream().boxed()
    }

    /// Names no `resourceVersion`, which makes it a consistent read. That is as new as anything
    /// seen before, whichever replica answers, and stays right after etcd is restored.
    async fn open_list(
        &self,
        field_selector: Option<String>,
        limit: Option<u32>,
        continue_token: Option<String>,
    ) -> Result<Body, SourceError> {
        let params = ListParams {
            label_selector: self.labels.clone(),
            field_selector,
            limit,
            continue_token,
            ..ListParams::default()
        };
        let build = if self.metadata_only { Request::list_metadata } else { Request::list };
        self.send("list", build(&self.requests, &params)?).await
    }

    /// The metadata of what `fields` selects, whatever the collection's own selectors say.
    pub(super) async fn list_unselected(&self, fields: String) -> Result<Vec<u8>, SourceError> {
        let params = ListParams { field_selector: Some(fields), ..ListParams::default() };
        let body = self.send("list", self.requests.list_metadata(&params)?).await?;
        Ok(read(body, usize::MAX).await?)
    }

    /// A streamed list has an empty version, which makes it a consistent read too.
    async fn open_watch(&self, request: WatchRequest, start: Start) -> Result<Body, SourceError> {
        if request.version.is_empty() && !request.send_initial_events {
            return Err(SourceError::unwatchable("its lists have no resourceVersion"));
        }
        if start == Start::Resumed && !request.send_initial_events {
            self.check_not_rewound(&request.version).await?;
        }
        let params = WatchParams {
            label_selector: self.labels.clone(),
            field_selector: self.fields.clone(),
            timeout: Some(u32::try_from(request.timeout.as_secs()).unwrap_or(u32::MAX)),
            send_initial_events: request.send_initial_events,
            ..WatchParams::default()
        };
        let build = if self.metadata_only { Request::watch_metadata } else { Request::watch };
        let mut request = build(&self.requests, &params, &request.version)?;
        // A server may gzip each event by itself, and kube's client unpacks only the first.
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        self.send("watch", request).await
    }

    /// After etcd is restored, the server accepts a watch from a version that it has not reached,
    /// and says nothing. So ask it where it is, with both selectors, as permissions can depend on
    /// them.
    async fn check_not_rewound(&self, seen: &str) -> Result<(), SourceError> {
        let body = self.open_list(self.fields_for_check(), Some(1), None).await?;
        let json = read(body, usize::MAX).await?;
        let list: Envelope<ListMeta> = serde_json::from_slice(&json).map_err(|_| not_a_list())?;
        let current = list.metadata.resource_version.unwrap_or_default();
        match compare_versions(&current, seen) {
            Some(Ordering::Less) => Err(SourceError::expired(format_args!(
                "the server went back from version {seen} to {current}"
            ))),
            _ => Ok(()),
        }
    }

    /// To find one object with a label, the server may read them all. If the check also names an
    /// object, which need not exist, the server reads only that key.
    fn fields_for_check(&self) -> Option<String> {
        let own = self.fields.as_deref().filter(|fields| !fields.is_empty());
        if self.labels.is_none() || own.is_some_and(|fields| fields.contains("metadata.name=")) {
            return self.fields.clone();
        }
        let namespace = self.spans_namespaces.then_some("metadata.namespace=default");
        let terms = [own, namespace, Some("metadata.name=deltafifo-restore-check")];
        Some(terms.into_iter().flatten().collect::<Vec<_>>().join(","))
    }

    /// `verb` names the request in kube's traces.
    async fn send(
        &self,
        verb: &'static str,
        mut request: http::Request<Vec<u8>>,
    ) -> Result<Body, SourceError> {
        request.extensions_mut().insert(verb);
        let response = send_once(&self.client, request).await?;
        if response.status().is_success() {
            Ok(response.into_body())
        } else {
            Err(status::from_response(response).await)
        }
    }
}
