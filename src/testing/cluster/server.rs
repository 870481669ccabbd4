//! An API server as a pure state machine. It is given each request and the time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::objects::{Change, Objects, Stored, key};
use super::request::Request;
use super::resource::Resources;
use super::status::Refusal;
use super::watch::Watch;

/// The seconds from 1970 to the start of 2026, which is when every cluster starts.
const START: i64 = 1_767_225_600;

#[derive(Default)]
pub(crate) struct ApiServer {
    pub(super) resources: Resources,
    pub(super) objects: Objects,
    /// The time since the cluster started.
    pub(crate) now: Duration,
    /// Makes uids and generated names unique.
    pub(super) serial: u64,
    /// The first thing that was asked of it and that it cannot do. A simulation fails with it.
    pub(crate) not_modelled: Option<String>,
}

pub(crate) enum Answer {
    /// A status code and a body.
    Whole(u16, String),
    Watch(Box<Watch>),
}

impl ApiServer {
    pub(crate) fn parse(&mut self, request: &http::Request<Bytes>) -> Result<Request, Refusal> {
        Request::parse(&self.resources, request).inspect_err(|refusal| self.note(refusal))
    }

    pub(crate) fn handle(&mut self, request: &Request) -> Result<Answer, Refusal> {
        let version = self.version();
        let answer = self.dispatch(request).inspect_err(|refusal| self.note(refusal));
        if self.version() != version && !request.resource.is_lease() {
            self.collect_garbage();
        }
        answer
    }

    pub(crate) fn version(&self) -> u64 {
        self.objects.version()
    }

    pub(crate) fn changes_after(&self, version: u64) -> &[Change] {
        self.objects.changes_after(version)
    }

    pub(super) fn timestamp(&self) -> String {
        let seconds = START.saturating_add_unsigned(self.now.as_secs());
        Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX).to_string()
    }

    pub(super) fn note(&mut self, refusal: &Refusal) {
        if refusal.is_not_modelled() {
            self.not_modelled.get_or_insert_with(|| refusal.message.clone());
        }
    }

    fn dispatch(&mut self, request: &Request) -> Result<Answer, Refusal> {
        let (code, object) = match (&request.method, request.name.is_empty()) {
            _ if request.is_watch() => {
                return Ok(Answer::Watch(Box::new(Watch::open(self, request)?)));
            }
            (&Method::GET, true) => return Ok(Answer::Whole(200, self.list(request)?.0)),
            (&Method::GET, false) => (200, self.stored(request)?),
            (&Method::POST, true) => self.create(request, request.body.clone(), None)?,
            (&Method::PUT, false) => self.replace(request)?,
            (&Method::PATCH, false) => self.patch(request)?,
            (&Method::DELETE, false) if !request.is_status => {
                return Ok(Answer::Whole(200, self.delete(request, &self.stored(request)?)?));
            }
            (&Method::DELETE, true) => {
                let (list, objects) = self.list(request)?;
                objects.iter().try_for_each(|object| self.delete(request, object).map(drop))?;
                return Ok(Answer::Whole(200, list));
            }
            (method, _) => {
                return Err(Refusal::new(
                    405,
                    "MethodNotAllowed",
                    format_args!("{method} is not allowed here"),
                ));
            }
        };
        Ok(Answer::Whole(code, object.to_text(request.wants_metadata)))
    }

    /// Returns the text of one page, and its objects. A token is a version and the last key.
    fn list(&self, request: &Request) -> Result<(String, Vec<Arc<Stored>>), Refusal> {
        let (version, after) = match request.param("continue") {
            "" if request.param("resourceVersionMatch") == "Exact" => {
                (request.number("resourceVersion")?, "")
            }
            "" => (self.version(), ""),
            token => (token.split_once(' '))
                .and_then(|(version, key)| Some((version.parse().ok()?, key)))
                .ok_or_else(|| Refusal::bad_request("the continue token is not valid"))?,
        };
        if version < self.objects.oldest {
            return Err(Refusal::expired());
        }
        let (selector, resource) = (request.selector()?, &request.resource);
        let limit = usize::try_from(request.number("limit")?).ok().filter(|&limit| limit > 0);
        let all = self.objects.at(&key(resource, &request.namespace, ""), version).into_iter();
        let mut rest =
            all.filter(|(key, object)| key.as_str() > after && selector.matches(&object.json));
        let page: Vec<_> = rest.by_ref().take(limit.unwrap_or(usize::MAX)).collect();
        let token = rest.next().and(page.last()).map(|(key, _)| format!("{version} {key}"));

        let (api_version, kind) = match request.wants_metadata {
            true => ("meta.k8s.io/v1", "PartialObjectMetadata"),
            false => (resource.api_version.as_str(), resource.kind.as_str()),
        };
        let items =
            Vec::from_iter(page.iter().map(|(_, object)| object.to_text(request.wants_metadata)))
                .join(",");
        let (kind, metadata) = (
            format!("{kind}List"),
            json!({"resourceVersion": version.to_string(), "continue": token}),
        );
        let (api_version, kind) = (json!(api_version), json!(kind));
        let text = format!(
            r#"{{"apiVersion":{api_version},"kind":{kind},"metadata":{metadata},"items":[{items}]}}"#
        );
        Ok((text, page.into_iter().map(|(_, object)| Arc::clone(object)).collect()))
    }
}
