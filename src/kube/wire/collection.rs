//! The requests for one collection: a page, a watch, its version, and one of its objects.

use http::header::ACCEPT_ENCODING;
use http::{HeaderValue, Response};
use kube::api::{ListParams, WatchParams};
use kube::client::Body;
use kube::core::Request;

use super::connection::Connection;
use super::status;
use super::transport::{BodyReader, reader};
use crate::informer::{ListRequest, SourceError, WatchRequest};
use crate::kube::ObjectKey;
use crate::kube::decode::json::{Cursor, PageReader};
use crate::kube::decode::metadata;
use crate::store::live_read::{LiveObject, LiveRead, ReadError};
use crate::util::log::log;
use crate::util::sync::OsMutex;

/// A collection on a server, and the selectors that narrow it.
pub(crate) struct Collection {
    pub(crate) connection: Connection,
    pub(crate) requests: Request,
    pub(crate) metadata_only: bool,
    /// It is `false` if the type is cluster-scoped, or if its scope is not known.
    pub(crate) is_namespaced: bool,
    pub(crate) namespace: Option<Box<str>>,
    /// Only its label and field selectors are set.
    pub(crate) selectors: ListParams,
    pub(crate) version_probe: OsMutex<VersionProbe>,
}

/// The cheapest way to learn its version that the server has been seen to support.
#[derive(Clone, Copy, Default)]
pub(crate) enum VersionProbe {
    /// List one name, which need not exist, so that the server reads only that key.
    #[default]
    OneName,
    /// List one item. To find it, the server may read them all.
    OneItem,
    /// There is none, as the server answers each list with the whole collection.
    None,
}

impl Collection {
    pub(crate) async fn page(
        &self,
        ListRequest { limit, continue_token, .. }: ListRequest,
    ) -> Result<PageReader<BodyReader>, SourceError> {
        let params = ListParams { limit, continue_token, ..self.selectors.clone() };
        self.body(self.list(params, self.metadata_only).await?).await.map(PageReader::new)
    }

    /// A streamed list has an empty version, which makes it a consistent read too.
    pub(crate) async fn watch(&self, request: &WatchRequest) -> Result<BodyReader, SourceError> {
        let params = WatchParams {
            label_selector: self.selectors.label_selector.clone(),
            field_selector: self.selectors.field_selector.clone(),
            timeout: Some(u32::try_from(request.timeout.as_secs()).unwrap_or(u32::MAX)),
            send_initial_events: request.send_initial_events,
            ..WatchParams::default()
        };
        let build = if self.metadata_only { Request::watch_metadata } else { Request::watch };
        let mut request = build(&self.requests, &params, &request.version)?;
        // A server may gzip each event by itself, and kube's client unpacks only the first.
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        self.body(self.send("watch", request).await?).await
    }

    /// Reads one object's metadata, whatever the collection's own selectors say. It lists by name
    /// instead of using `get`, so the source needs no further permission.
    pub(crate) async fn read_live(&self, key: &ObjectKey) -> LiveRead {
        let escape = |text: &str| text.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let mut fields = format!("metadata.name={}", escape(key.name()));
        fields.extend(key.namespace().map(|name| format!(",metadata.namespace={}", escape(name))));
        let (mut found, mut status) = (None, 0);
        let read = async {
            let response = self.list(ListParams::default().fields(&fields), true).await?;
            status = response.status().as_u16();
            if status == 404 {
                // When a resource is removed, so are its objects.
                let why = "404: a gateway answered, and not the API server";
                let is_removed = status::is_from_api_server(response).await;
                return if is_removed { Ok(()) } else { Err(SourceError::failed(why)) };
            }
            // A server may ignore the selector.
            let find = |cursor: &mut Cursor<'_>| {
                if metadata::key(cursor).as_ref() == Some(key) {
                    let (identity, version) = (metadata::uid(cursor), metadata::version(cursor));
                    found = Some(LiveObject { identity, version });
                }
                cursor.skip_value().map(drop)
            };
            PageReader::new(self.body(response).await?).read(find).await?;
            Ok(())
        };
        match (read.await, status) {
            (Ok(()), _) => Ok(found),
            (Err(error), 403) => Err(ReadError::Impossible(error.to_string())),
            (Err(error), _) => Err(ReadError::Failed(error.to_string())),
        }
    }

    /// Asks the server for its version, unless that would cost a whole list. The request keeps both
    /// selectors, as permissions can depend on them.
    pub(crate) async fn current_version(&self) -> Result<Option<String>, SourceError> {
        let mut probe = *self.version_probe.lock();
        let response = loop {
            let params = match probe {
                VersionProbe::OneName => self.selectors.clone().fields(&self.fields_with_a_name()),
                VersionProbe::OneItem => self.selectors.clone(),
                VersionProbe::None => return Ok(None),
            };
            let response = self.list(params.limit(1), self.metadata_only).await?;
            match (probe, response.status().as_u16()) {
                (VersionProbe::OneName, 400 | 403 | 422) => probe = VersionProbe::OneItem,
                _ => break response,
            }
        };
        let (page, mut items) = (PageReader::new(self.body(response).await?), 0);
        let metadata = page.read(|cursor| cursor.skip_value().map(|_| items += 1)).await?;
        if items > 1 {
            probe = VersionProbe::None;
            let path = &self.requests.url_path;
            log!(WARN, path, "the server ignores `limit`, so it is not checked for a restore");
        }
        *self.version_probe.lock() = probe;
        Ok(metadata.resource_version)
    }

    /// Adds a name to the field selector, and a namespace if a key needs one, unless it has them.
    fn fields_with_a_name(&self) -> String {
        let own = self.selectors.field_selector.as_deref().filter(|fields| !fields.is_empty());
        let lacks = |field| !own.unwrap_or_default().split(',').any(|term| term.starts_with(field));
        let name = lacks("metadata.name=").then_some("metadata.name=deltafifo-restore-check");
        let needs_namespace =
            self.is_namespaced && self.namespace.is_none() && lacks("metadata.namespace=");
        let terms = [own, needs_namespace.then_some("metadata.namespace=default"), name];
        Vec::from_iter(terms.into_iter().flatten()).join(",")
    }

    /// Names no `resourceVersion`, which makes it a consistent read. That is as new as anything
    /// seen before, whichever replica answers, and stays right after etcd is restored.
    async fn list(
        &self,
        params: ListParams,
        metadata_only: bool,
    ) -> Result<Response<Body>, SourceError> {
        let build = if metadata_only { Request::list_metadata } else { Request::list };
        Ok(self.send("list", build(&self.requests, &params)?).await?)
    }

    /// `verb` names the request in kube's traces.
    async fn send(
        &self,
        verb: &'static str,
        mut request: http::Request<Vec<u8>>,
    ) -> kube::Result<Response<Body>> {
        request.extensions_mut().insert(verb);
        self.connection.send_once(request.map(Into::into)).await
    }

    async fn body(&self, response: Response<Body>) -> Result<BodyReader, SourceError> {
        if response.status().is_success() {
            Ok(reader(response.into_body()))
        } else {
            Err(status::from_response(response, &self.requests.url_path).await)
        }
    }
}
