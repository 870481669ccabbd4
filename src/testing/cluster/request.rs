//! What an HTTP request asks of the server.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE, HeaderName};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::Access;
use super::fields::Manager;
use super::json::{NAME, elements, text};
use super::objects::{Stored, describe, key};
use super::resource::{Resource, Resources};
use super::selector::Selector;
use super::status::Status;

const MAX_BODY_BYTES: usize = 3 << 20;

/// Any request, with what it does.
pub(crate) struct Call {
    pub(crate) access: Access,
    pub(super) target: Target,
}

pub(super) enum Target {
    Objects(Request),
    Discovery { is_aggregated: bool },
    Refused(Status),
}

impl Call {
    pub(super) fn parse(resources: &Resources, http: &http::Request<Bytes>) -> Self {
        let path = http.uri().path();
        let decoded = path
            .split('/')
            .filter(|part| !part.is_empty())
            .map(|part| percent_decode_str(part).decode_utf8_lossy());
        let parts: Vec<Cow<'_, str>> = decoded.collect();
        let parts: Vec<&str> = parts.iter().map(Cow::as_ref).collect();
        let header = |name: HeaderName| {
            http.headers().get(name).and_then(|it| it.to_str().ok()).unwrap_or_default()
        };
        let (group, api_version, rest) = match parts.as_slice() {
            ["api", version, rest @ ..] if !rest.is_empty() => ("", (*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] if !rest.is_empty() => {
                (*group, format!("{group}/{version}"), rest)
            }
            _ => {
                let target = match parts.first() {
                    Some(&("api" | "apis" | "version" | "healthz" | "livez" | "readyz")) => {
                        Target::Discovery {
                            is_aggregated: header(ACCEPT).contains("as=APIGroupDiscoveryList"),
                        }
                    }
                    _ => Target::Refused(Status::not_modelled(format_args!("the path {path}"))),
                };
                return Self {
                    access: Access { verb: "get", resource: path.to_owned(), ..Access::default() },
                    target,
                };
            }
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..]
                if !matches!(rest, [] | ["status" | "finalize"]) =>
            {
                (*namespace, rest)
            }
            _ => ("", rest),
        };
        let [plural, name, subresource] =
            [0, 1, 2].map(|at| rest.get(at).copied().unwrap_or_default());
        let query: BTreeMap<String, String> =
            form_urlencoded::parse(http.uri().query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect();
        let verb = match (http.method(), name.is_empty()) {
            (&Method::GET, true)
                if query.get("watch").is_some_and(|it| it == "true" || it == "1") =>
            {
                "watch"
            }
            (&Method::GET, true) => "list",
            (&Method::POST, _) => "create",
            (&Method::PUT, _) => "update",
            (&Method::PATCH, _) => "patch",
            (&Method::DELETE, true) => "deletecollection",
            (&Method::DELETE, false) => "delete",
            _ => "get",
        };
        let selected = query.get("fieldSelector").and_then(|it| it.strip_prefix("metadata.name="));
        let access = Access {
            group: group.to_owned(),
            resource: if subresource.is_empty() {
                plural.to_owned()
            } else {
                format!("{plural}/{subresource}")
            },
            verb,
            namespace: namespace.to_owned(),
            name: selected
                .filter(|it| name.is_empty() && !it.contains(','))
                .unwrap_or(name)
                .to_owned(),
        };
        let request = resources.by_plural(&api_version, plural).and_then(|resource| {
            let is_everywhere = namespace.is_empty() && matches!(verb, "list" | "watch");
            if (!subresource.is_empty() && !resource.subresources.contains_key(subresource))
                || (resource.is_namespaced == namespace.is_empty() && !is_everywhere)
            {
                return Err(Status::not_found("the server could not find the requested resource"));
            } else if !["", "status", "scale"].contains(&subresource) {
                return Err(Status::not_modelled(format_args!("the path {path}")));
            }
            Ok(Request {
                subresource: subresource.to_owned(),
                query,
                content_type: header(CONTENT_TYPE).to_owned(),
                wants_metadata: header(ACCEPT).contains("as=PartialObjectMetadata"),
                body: body(http.body())?,
                body_bytes: http.body().len(),
                is_direct: false,
                ..Request::new(http.method().clone(), resource, namespace, name)
            })
        });
        Self { access, target: request.map_or_else(Target::Refused, Target::Objects) }
    }

    pub(crate) fn request(&self) -> Option<&Request> {
        if let Target::Objects(request) = &self.target { Some(request) } else { None }
    }

    /// A review of access is sent like a write, but stores nothing.
    pub(crate) fn is_write(&self) -> bool {
        !matches!(self.access.verb, "get" | "list" | "watch")
            && self.access.group != "authorization.k8s.io"
    }

    pub(crate) fn is_for_lease(&self) -> bool {
        self.request().is_some_and(|request| request.resource.is_lease())
    }

    /// Describes it, as in `update App "default/shop"`.
    pub(crate) fn describe(&self) -> String {
        let Some(request) = self.request() else { return self.access.to_string() };
        let verb = match self.access.verb {
            verb @ ("list" | "watch" | "deletecollection") => {
                return format!("{verb} {}", request.selection());
            }
            "get" => "read",
            verb @ ("create" | "delete") => verb,
            _ if request.subresource == "status" => "update the status of",
            _ => "update",
        };
        let name = if request.name.is_empty() { text(&request.body, NAME) } else { &request.name };
        format!("{verb} {}", describe(&request.resource, &request.namespace, name))
    }
}

fn body(bytes: &[u8]) -> Result<Value, Status> {
    match bytes {
        [] => Ok(Value::Null),
        _ if bytes.len() > MAX_BODY_BYTES => Err(Status::new(
            413,
            "RequestEntityTooLarge",
            format_args!("the limit is {MAX_BODY_BYTES} bytes"),
        )),
        _ => serde_json::from_slice(bytes).map_err(Status::bad_request),
    }
}

/// A request for objects.
#[derive(Clone)]
pub(crate) struct Request {
    pub(super) method: Method,
    pub(crate) resource: Arc<Resource>,
    /// Empty for a cluster-scoped resource, and for a list of all namespaces.
    pub(super) namespace: String,
    /// Empty for a collection.
    pub(super) name: String,
    pub(super) subresource: String,
    pub(super) query: BTreeMap<String, String>,
    pub(super) content_type: String,
    pub(super) wants_metadata: bool,
    pub(super) body: Value,
    pub(super) body_bytes: usize,
    /// Whether it comes from a method of the cluster, and not from a client.
    pub(super) is_direct: bool,
}

impl Request {
    pub(super) fn new(
        method: Method,
        resource: Arc<Resource>,
        namespace: &str,
        name: &str,
    ) -> Self {
        let namespace = if resource.is_namespaced { namespace } else { "" }.to_owned();
        let (subresource, query, content_type, wants_metadata, body, body_bytes) =
            Default::default();
        let (name, is_direct) = (name.to_owned(), true);
        Self {
            method,
            resource,
            namespace,
            name,
            subresource,
            query,
            content_type,
            wants_metadata,
            body,
            body_bytes,
            is_direct,
        }
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        (&self.subresource, &self.query, &self.body)
            == (&other.subresource, &other.query, &other.body)
    }

    /// Names the objects that a list or a watch is of, as in `ConfigMap [app=web]`.
    pub(crate) fn selection(&self) -> String {
        let details = [&self.namespace, self.param("labelSelector"), self.param("fieldSelector")];
        let details =
            Vec::from_iter(details.into_iter().filter(|detail| !["", "default"].contains(detail)));
        let kind = &self.resource.kind;
        if details.is_empty() { kind.clone() } else { format!("{kind} [{}]", details.join("; ")) }
    }

    /// Returns whether its selector accepts an object, if that is of its kind and namespace.
    pub(crate) fn selects(&self, object: &Arc<Stored>) -> Option<bool> {
        let selector = self
            .selector()
            .ok()
            .filter(|_| object.key.starts_with(&key(&self.resource, &self.namespace, "")));
        Some(selector?.matches(&object.in_version(&self.resource).json))
    }

    pub(super) fn param(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        matches!(self.param(name), "true" | "1")
    }

    /// Returns zero if the parameter is missing.
    pub(super) fn number(&self, name: &str) -> Result<u64, Status> {
        match self.param(name) {
            "" => Ok(0),
            text => text
                .parse()
                .map_err(|_| Status::bad_request(format_args!("invalid {name}: {text:?}"))),
        }
    }

    pub(super) fn is_dry_run(&self) -> bool {
        match self.method {
            Method::DELETE if !self.body.is_null() => !elements(&self.body, &["dryRun"]).is_empty(),
            _ => self.param("dryRun") == "All",
        }
    }

    pub(super) fn selector(&self) -> Result<Selector, Status> {
        Selector::parse(&self.resource, self.param("labelSelector"), self.param("fieldSelector"))
    }

    pub(super) fn manager(&self, applies: bool) -> Manager {
        let name =
            Some(self.param("fieldManager")).filter(|name| !name.is_empty()).unwrap_or("unknown");
        Manager { name: name.to_owned(), applies, subresource: self.subresource.clone() }
    }
}
