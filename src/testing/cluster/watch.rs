//! One open watch, and the next thing that it has to send.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::json::put;
use super::objects::{Change, Key, Stored, key};
use super::request::Request;
use super::resource::Resource;
use super::selector::Selector;
use super::server::ApiServer;
use super::status::Status;

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);

/// How long before its end a watch gets a last bookmark. A real server takes two seconds, and is up
/// to one late, so a watch of three seconds gets it after one or two. Here that watch gets it at once.
const LAST_BOOKMARK: Duration = Duration::from_secs(3);

pub(crate) struct Watch {
    resource: Arc<Resource>,
    prefix: Key,
    selector: Selector,
    wants_metadata: bool,
    /// The objects that it sends first, as if they were added.
    initial: VecDeque<Arc<Stored>>,
    marks_end_of_initial: bool,
    /// The version up to which it has sent every change.
    version: u64,
    next_bookmark: Duration,
    ends: Duration,
}

pub(crate) enum Next {
    /// A line to send.
    Event(String),
    /// The last line to send, which can be empty.
    End(String),
}

impl Watch {
    pub(super) fn open(server: &ApiServer, request: &Request) -> Result<Self, Status> {
        let (selector, from) = (request.selector()?, request.number("resourceVersion")?);
        let (prefix, streams) =
            (key(&request.resource, &request.namespace, ""), request.flag("sendInitialEvents"));
        let version = if streams || from == 0 { server.objects.version() } else { from };
        let initial =
            (streams || from == 0).then(|| server.objects.at(&prefix, version).into_values());
        let initial = initial
            .into_iter()
            .flatten()
            .map(|object| object.in_version(&request.resource))
            .filter(|object| selector.matches(&object.json))
            .collect();
        let seconds = Some(request.number("timeoutSeconds")?).filter(|&seconds| seconds > 0);
        let ends = server.now.saturating_add(Duration::from_secs(seconds.unwrap_or(1800)));
        let mut watch = Self {
            resource: Arc::clone(&request.resource),
            prefix,
            selector,
            wants_metadata: request.wants_metadata,
            initial,
            marks_end_of_initial: streams,
            version,
            next_bookmark: Duration::MAX,
            ends,
        };
        if request.flag("allowWatchBookmarks") {
            watch.next_bookmark =
                (server.now + BOOKMARK_PERIOD).min(ends.saturating_sub(LAST_BOOKMARK));
        }
        Ok(watch)
    }

    /// Returns when it has something to send, if nothing changes before then.
    pub(crate) fn deadline(&self) -> Duration {
        self.next_bookmark.min(self.ends)
    }

    pub(crate) fn has_next(&mut self, server: &ApiServer) -> bool {
        if self.version < server.objects.oldest {
            return true;
        }
        let changes = server.objects.changes_after(self.version);
        let skipped = changes.iter().take_while(|change| self.event(change).is_none()).count();
        self.version += skipped as u64;
        skipped < changes.len()
            || !self.initial.is_empty()
            || self.marks_end_of_initial
            || server.now >= self.deadline()
            || self.is_outdated(server)
    }

    pub(crate) fn next(&mut self, server: &ApiServer) -> Option<Next> {
        if let Some(object) = self.initial.pop_front() {
            return Some(self.line("ADDED", &object));
        } else if std::mem::take(&mut self.marks_end_of_initial) {
            return Some(self.bookmark(true));
        } else if !self.has_next(server) {
            return None;
        } else if self.version < server.objects.oldest {
            return Some(Self::failure(&Status::expired()));
        }
        if let Some(change) = server.objects.changes_after(self.version).first() {
            self.version += 1;
            return match (self.event(change)?, &change.old) {
                // An object that leaves the selection is shown as it last was in it.
                ("DELETED", Some(old)) => Some(
                    self.line("DELETED", &old.in_version(&self.resource).at_version(self.version)),
                ),
                (event, _) => Some(self.line(event, &change.new.in_version(&self.resource))),
            };
        } else if server.now < self.next_bookmark || self.is_outdated(server) {
            return Some(Next::End(String::new()));
        }
        let last = self.ends.saturating_sub(LAST_BOOKMARK);
        self.next_bookmark = if server.now < last {
            (server.now + BOOKMARK_PERIOD).min(last)
        } else {
            Duration::MAX
        };
        Some(self.bookmark(false))
    }

    pub(crate) fn failure(refusal: &Status) -> Next {
        Next::End(format!("{}\n", json!({"type": "ERROR", "object": refusal.to_json()})))
    }

    /// Returns `true` if the CRD that it was opened for has been changed or deleted.
    fn is_outdated(&self, server: &ApiServer) -> bool {
        self.resource.is_custom() && !server.resources.serves(&self.resource)
    }

    fn event(&self, change: &Change) -> Option<&'static str> {
        let selects = |object: &Arc<Stored>| {
            object.key.starts_with(&self.prefix)
                && self.selector.matches(&object.in_version(&self.resource).json)
        };
        match (
            change.old.as_ref().is_some_and(selects),
            !change.is_deletion && selects(&change.new),
        ) {
            (false, true) => Some("ADDED"),
            (true, true) => Some("MODIFIED"),
            (true, false) => Some("DELETED"),
            (false, false) => None,
        }
    }

    fn line(&self, event: &str, object: &Stored) -> Next {
        Next::Event(format!(
            "{{\"type\":\"{event}\",\"object\":{}}}\n",
            object.to_text(self.wants_metadata)
        ))
    }

    fn bookmark(&self, ends_initial: bool) -> Next {
        let Resource { api_version, kind, .. } = &*self.resource;
        let metadata = json!({"resourceVersion": self.version.to_string()});
        let mut json = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        put(
            &mut json,
            &["metadata", "annotations", "k8s.io/initial-events-end"],
            ends_initial.then_some("true"),
        );
        self.line("BOOKMARK", &Stored::new(&self.resource, json, Default::default()))
    }
}
