//! An API server as a pure state machine. It is given each request and the time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::objects::{Change, Objects, Stored, key};
use super::request::{Call, Request, Target};
use super::resource::Resources;
use super::status::Status;
use super::watch::Watch;
use super::{Access, Permissions, discovery};
use crate::kube::SIMULATED_START;
use crate::util::sync::OsMutex;

#[derive(Clone)]
pub(crate) struct ApiServer {
    pub(super) resources: Resources,
    pub(super) objects: Objects,
    pub(super) deleted_namespaces: BTreeSet<String>,
    /// The time since the cluster started.
    pub(crate) now: Duration,
    /// When it started, if it keeps real time.
    started: Option<Timestamp>,
    /// Gives uids and generated names, which are in no order on a real server either.
    rng: fastrand::Rng,
    pub(crate) permissions: Permissions,
    pub(crate) warnings: BTreeSet<String>,
    /// The first thing that was asked of it and that it cannot do. A simulation fails with it.
    pub(crate) not_modelled: Option<String>,
}

pub(crate) enum Answer {
    /// A status code and a body.
    Whole(u16, String),
    Watch(Box<Watch>),
}

impl ApiServer {
    pub(super) fn new(started: Option<Timestamp>) -> Self {
        let (resources, objects, deleted_namespaces, now, permissions, warnings, not_modelled) =
            Default::default();
        let rng = fastrand::Rng::with_seed(0);
        Self {
            resources,
            objects,
            deleted_namespaces,
            now,
            started,
            rng,
            permissions,
            warnings,
            not_modelled,
        }
    }

    /// Reads a client's request, and notes the permission that it needs.
    pub(crate) fn receive(&mut self, request: &http::Request<Bytes>) -> Call {
        let call = Call::parse(&self.resources, request);
        self.need(&call.access);
        call
    }

    pub(crate) fn answer(&mut self, Call { access, target }: &Call) -> Result<Answer, Status> {
        let answer = match target {
            Target::Objects(request) => self.handle(request),
            Target::Discovery { is_aggregated } => {
                discovery::document(&self.resources, &access.resource, *is_aggregated)
                    .map(|document| Answer::Whole(200, document))
                    .ok_or_else(|| {
                        Status::not_found("the server could not find the requested resource")
                    })
            }
            Target::Refused(status) => Err(self.noted(status.clone())),
        };
        if access.verb != "create" && matches!(answer, Ok(Answer::Whole(201, _))) {
            self.need(&Access { verb: "create", ..access.clone() });
        }
        answer
    }

    pub(super) fn handle(&mut self, request: &Request) -> Result<Answer, Status> {
        let version = self.version();
        let answer = self.dispatch(request).map_err(|status| self.noted(status));
        self.collect_garbage(version);
        answer
    }

    pub(crate) fn version(&self) -> u64 {
        self.objects.version()
    }

    pub(crate) fn changes_after(&self, version: u64) -> &[Change] {
        self.objects.changes_after(version)
    }

    pub(crate) fn count_objects(&self) -> usize {
        self.objects.current.len()
    }

    pub(super) fn timestamp(&self) -> String {
        let simulated = self
            .started
            .unwrap_or(SIMULATED_START)
            .saturating_add(self.now)
            .unwrap_or(Timestamp::MAX);
        let time = self.started.map_or(simulated, |_| simulated.max(Timestamp::now()));
        format!("{time:.0}")
    }

    pub(super) fn random_suffix(&mut self) -> String {
        let letters = std::iter::repeat_with(|| self.rng.choice(*b"bcdfghjklmnpqrstvwxz2456789"));
        letters.take(5).flatten().map(char::from).collect()
    }

    pub(super) fn random_uid(&mut self) -> String {
        let (first, second, last) = (self.rng.u32(..), self.rng.u16(..), self.rng.u64(..1 << 48));
        format!("{first:08x}-{second:04x}-4000-8000-{last:012x}")
    }

    /// Remembers a warning, and prints it if this process has not yet.
    #[expect(clippy::print_stderr, reason = "a test has no log")]
    pub(super) fn warn(&mut self, warning: String) {
        static PRINTED: OsMutex<BTreeSet<String>> = OsMutex::new(BTreeSet::new());
        if self.warnings.insert(warning.clone()) && PRINTED.lock().insert(warning.clone()) {
            eprintln!("warning: in the simulated cluster, {warning}");
        }
    }

    pub(super) fn noted(&mut self, status: Status) -> Status {
        if status.is_not_modelled() {
            self.not_modelled.get_or_insert_with(|| status.message.clone());
        }
        status
    }

    fn need(&mut self, access: &Access) {
        let is_public =
            access.resource.starts_with('/') || access.resource.starts_with("selfsubject");
        if !is_public && !self.permissions.0.contains(access) {
            self.permissions.0.insert(access.clone());
        }
    }

    fn dispatch(&mut self, request: &Request) -> Result<Answer, Status> {
        let Request { resource, method, name, subresource, .. } = request;
        let serves = |verb: &str| resource.verbs.iter().any(|served| served == verb);
        if resource.is_custom() && !self.resources.serves(resource) {
            let resource = self.resources.by_plural(&resource.api_version, &resource.plural)?;
            return self.dispatch(&Request { resource, ..request.clone() });
        } else if !serves("watch") && resource.kind != "SelfSubjectAccessReview" {
            return Err(Status::not_modelled(&resource.kind));
        }
        let (code, object) = match (method, name.is_empty()) {
            (&Method::GET | &Method::PUT | &Method::PATCH, _) if subresource == "scale" => {
                return Ok(Answer::Whole(200, self.scale(request)?.to_string()));
            }
            (&Method::GET, true) if request.flag("watch") => {
                return Ok(Answer::Watch(Box::new(Watch::open(self, request)?)));
            }
            (&Method::GET, true) => return Ok(Answer::Whole(200, self.list(request)?.0)),
            (&Method::GET, false) => (200, self.stored(request)?),
            (&Method::POST, true) => self.post(request)?,
            (&Method::PUT, false) => self.replace(request)?,
            (&Method::PATCH, false) => self.patch(request)?,
            (&Method::DELETE, false) if subresource.is_empty() => {
                return Ok(Answer::Whole(200, self.delete(request, &self.stored(request)?)?));
            }
            (&Method::DELETE, true) if serves("deletecollection") => {
                let (list, objects) = self.list(request)?;
                objects.iter().try_for_each(|object| self.delete(request, object).map(drop))?;
                return Ok(Answer::Whole(200, list));
            }
            _ => return Err(Status::with_code(405, format_args!("{method} is not allowed here"))),
        };
        Ok(Answer::Whole(code, object.to_text(request.wants_metadata)))
    }

    /// Returns the text of one page, and its objects. A token is a version and the last key.
    fn list(&self, request: &Request) -> Result<(String, Vec<Arc<Stored>>), Status> {
        let (version, after) = match request.param("continue") {
            "" if request.param("resourceVersionMatch") == "Exact" => {
                (request.number("resourceVersion")?, "")
            }
            "" => (self.version(), ""),
            token => (token.split_once(' '))
                .and_then(|(version, key)| Some((version.parse().ok()?, key)))
                .ok_or_else(|| Status::bad_request("the continue token is not valid"))?,
        };
        if version < self.objects.oldest {
            return Err(Status::expired());
        }
        let (selector, resource) = (request.selector()?, &request.resource);
        let limit = usize::try_from(request.number("limit")?).ok().filter(|&limit| limit > 0);
        let all = self.objects.at(&key(resource, &request.namespace, ""), version).into_iter();
        let mut rest = all
            .map(|(key, object)| (key, object.in_version(resource)))
            .filter(|(key, object)| key.as_str() > after && selector.matches(&object.json));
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
        Ok((text, page.into_iter().map(|(_, object)| object).collect()))
    }
}
