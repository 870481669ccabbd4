//! What a request writes to.

use http::{Method, Request};
use percent_encoding::percent_decode_str;

use super::answer::Head;
use crate::kube::ObjectKey;

/// The subresources that carry a stream, or a request for another server.
const STREAMS: [&str; 5] = ["attach", "exec", "log", "portforward", "proxy"];

/// The parts of a request's path.
#[derive(Default)]
pub(crate) struct Target {
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) plural: String,
    pub(crate) namespace: String,
    /// It is `None` for a whole collection, and for an object whose name the server chooses.
    pub(super) name: Option<String>,
    pub(super) subresource: Option<String>,
    pub(super) is_delete: bool,
    pub(super) is_dry_run: bool,
}

impl Target {
    /// Returns `None` if the request writes to no resource.
    pub(super) fn of<B>(request: &Request<B>) -> Option<Self> {
        let method = request.method();
        let target = (!method.is_safe()).then(|| Self::parse(request.uri().path()))??;
        let mut query = request.uri().query().unwrap_or_default().split('&');
        let is_stream = target.subresource.as_deref().is_some_and(|it| STREAMS.contains(&it));
        (!is_stream).then(|| Self {
            is_delete: method == Method::DELETE,
            is_dry_run: query.any(|parameter| parameter == "dryRun=All"),
            ..target
        })
    }

    pub(crate) fn parse(path: &str) -> Option<Self> {
        let segments = Vec::from_iter(path.split('/').filter(|segment| !segment.is_empty()));
        let (group, version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] => ("", version, rest),
            ["apis", group, version, rest @ ..] => (*group, version, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let mut rest =
            rest.iter().map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned());
        Some(Self {
            group: group.to_owned(),
            version: (*version).to_owned(),
            plural: rest.next()?,
            namespace: namespace.to_owned(),
            name: rest.next(),
            subresource: rest.next(),
            ..Self::default()
        })
    }

    /// Returns `true` if the request's body may have the object's name, or options.
    pub(super) fn needs_body(&self) -> bool {
        self.name.is_none() || self.is_delete || self.subresource.as_deref() == Some("eviction")
    }

    pub(super) fn read_body(&mut self, body: Head) {
        self.is_dry_run |= body.is_dry_run();
        self.name = self.name.take().or(body.into_metadata().name.filter(|name| !name.is_empty()));
    }

    pub(super) fn key(&self) -> Option<ObjectKey> {
        ObjectKey::from_parts(Some(&self.namespace), self.name.as_deref())
    }

    /// Returns `true` if both name the same objects, in whichever version.
    pub(super) fn is_same_resource(&self, other: &Self) -> bool {
        self.plural == other.plural
            && (self.group == other.group || self.is_events() && other.is_events())
    }

    /// Events are served in two groups, with different names for their fields.
    pub(super) fn is_events(&self) -> bool {
        self.plural == "events" && ["", "events.k8s.io"].contains(&self.group.as_str())
    }
}
