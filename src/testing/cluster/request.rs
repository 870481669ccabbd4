//! What an HTTP request asks of the server.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE, HeaderName};
use serde_json::Value;

use super::fields::Manager;
use super::resource::{Resource, Resources};
use super::selector::Selector;
use super::status::Refusal;

pub(crate) struct Request {
    pub(super) method: Method,
    pub(crate) resource: Arc<Resource>,
    /// It is empty for a cluster-scoped resource, and for a list of all namespaces.
    pub(super) namespace: String,
    /// It is empty for a collection.
    pub(super) name: String,
    pub(super) is_status: bool,
    pub(super) query: BTreeMap<String, String>,
    pub(super) content_type: String,
    pub(super) wants_metadata: bool,
    pub(super) body: Value,
}

impl Request {
    pub(super) fn new(
        method: Method,
        resource: Arc<Resource>,
        namespace: &str,
        name: &str,
    ) -> Self {
        let namespace = if resource.is_namespaced { namespace } else { "" }.to_owned();
        let (query, content_type, body) = Default::default();
        let (name, is_status, wants_metadata) = (name.to_owned(), false, false);
        Self {
            method,
            resource,
            namespace,
            name,
            is_status,
            query,
            content_type,
            wants_metadata,
            body,
        }
    }

    pub(super) fn parse(
        resources: &Resources,
        http: &http::Request<Bytes>,
    ) -> Result<Self, Refusal> {
        let path = http.uri().path();
        let unknown = || Refusal::not_modelled(format_args!("the path {path}"));
        let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
        let (api_version, rest) = match parts.as_slice() {
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return Err(unknown()),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..]
                if !matches!(rest, [] | ["status" | "finalize"]) =>
            {
                (*namespace, rest)
            }
            _ => ("", rest),
        };
        let (plural, name, is_status) = match *rest {
            [plural] => (plural, "", false),
            [plural, name] => (plural, name, false),
            [plural, name, "status"] => (plural, name, true),
            _ => return Err(unknown()),
        };
        let resource = resources.by_plural(&api_version, plural)?;
        let is_list = name.is_empty() && http.method() == Method::GET;
        if (is_status && !resource.has_status)
            || (resource.is_namespaced == namespace.is_empty()
                && !(is_list && namespace.is_empty()))
        {
            return Err(Refusal::new(
                404,
                "NotFound",
                "the server could not find the requested resource",
            ));
        }
        let header = |name: HeaderName| {
            http.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
        };
        let query = form_urlencoded::parse(http.uri().query().unwrap_or_default().as_bytes());
        Ok(Self {
            is_status,
            query: query.into_owned().collect(),
            content_type: header(CONTENT_TYPE).to_owned(),
            wants_metadata: header(ACCEPT).contains("as=PartialObjectMetadata"),
            body: match &**http.body() {
                [] => Value::Null,
                body => serde_json::from_slice(body).map_err(Refusal::bad_request)?,
            },
            ..Self::new(http.method().clone(), resource, namespace, name)
        })
    }

    pub(crate) fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    pub(crate) fn is_watch(&self) -> bool {
        self.is_list() && self.flag("watch")
    }

    pub(crate) fn is_list(&self) -> bool {
        !self.is_write() && self.name.is_empty()
    }

    /// Names the objects that a list or a watch is of, as in `ConfigMap [app=web]`.
    pub(crate) fn selection(&self) -> String {
        let details = [&self.namespace, self.param("labelSelector"), self.param("fieldSelector")];
        let details =
            Vec::from_iter(details.into_iter().filter(|detail| !["", "default"].contains(detail)));
        let kind = &self.resource.kind;
        if details.is_empty() { kind.clone() } else { format!("{kind} [{}]", details.join("; ")) }
    }

    /// Describes a write, as in `update App "default/shop"`.
    pub(crate) fn describe(&self) -> String {
        let verb = match self.method {
            Method::GET => "read",
            Method::POST => "create",
            Method::DELETE => "delete",
            _ if self.is_status => "update the status of",
            _ => "update",
        };
        let name = if self.name.is_empty() {
            super::json::text(&self.body, super::json::NAME)
        } else {
            &self.name
        };
        format!("{verb} {}", super::objects::describe(&self.resource, &self.namespace, name))
    }

    pub(super) fn param(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        matches!(self.param(name), "true" | "1")
    }

    /// Returns zero if the parameter is missing.
    pub(super) fn number(&self, name: &str) -> Result<u64, Refusal> {
        match self.param(name) {
            "" => Ok(0),
            text => text
                .parse()
                .map_err(|_| Refusal::bad_request(format_args!("invalid {name}: {text:?}"))),
        }
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.param("dryRun") == "All" || !super::json::elements(&self.body, &["dryRun"]).is_empty()
    }

    pub(super) fn selector(&self) -> Result<Selector, Refusal> {
        Selector::parse(&self.resource, self.param("labelSelector"), self.param("fieldSelector"))
    }

    pub(super) fn manager(&self, applies: bool) -> Manager {
        let name =
            Some(self.param("fieldManager")).filter(|name| !name.is_empty()).unwrap_or("unknown");
        Manager { name: name.to_owned(), applies, writes_status: self.is_status }
    }

    pub(super) fn not_found(&self) -> Refusal {
        Refusal::new(
            404,
            "NotFound",
            format_args!("{} {:?} not found", self.resource.plural, self.name),
        )
    }
}
