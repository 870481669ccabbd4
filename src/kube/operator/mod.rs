//! The calls that every operator needs. Each is a thin use of the cache's client.

mod applied;
mod children;
mod events;
mod finalizer;
mod names;
mod ownership;
mod status;

use std::any::TypeId;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use applied::Stored;
pub use applied::{Applied, Child};
use kube::Resource;
use kube::client::Body;
use kube::core::{DynamicObject, Request};
use kube::runtime::events::Recorder;

use super::cache::Origin;
use super::storable::view;
use super::{ObjectKey, Storable, wire};
use crate::controller::{Context, Unknown};
use crate::store::Reader;
use crate::store::live_read::LiveObject;
use crate::time::Time;
use crate::token::Token;
use crate::type_name::short_type_name;
use crate::util::sync::OsMutex;
use crate::util::unwind::describe_chain;

/// The error from [`Context::apply`], [`prune`](Context::prune) or [`apply_status`](Context::apply_status).
/// Pass it on with `?`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ApplyError {
    /// The key has to wait, which counts as no failure.
    #[error(transparent)]
    Unknown(#[from] Unknown),
    /// A request has failed.
    #[error("cannot {verb} {resource} \"{key}\": {}", explain(error))]
    #[non_exhaustive]
    Request {
        /// The verb, as in a Role.
        verb: &'static str,
        /// The resource, as in `deployments.apps` or `shops.example.com/status`.
        resource: String,
        /// The object that the request was for.
        key: ObjectKey,
        /// kube's error.
        error: Box<kube::Error>,
    },
    /// Another owner controls the object that has the child's name.
    #[error("the {kind} \"{key}\" is controlled by {owner}")]
    #[non_exhaustive]
    Controlled {
        /// The child's kind.
        kind: String,
        /// The child's key.
        key: ObjectKey,
        /// The kind, the name and the uid of that owner.
        owner: String,
    },
    /// The call could do harm, or could not work, so nothing was sent.
    #[error("{0}")]
    Refused(String),
}

fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => {
            format!("{} ({} {})", status.message, status.code, status.reason)
        }
        error => describe_chain(error),
    }
}

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// The store of one type of child, and the time until which runs wait for its first list.
type Children = (Reader<ObjectKey, Stored>, Time);

/// What all runs of one controller share.
struct Operator {
    origin: Arc<Origin>,
    /// The names of the program and of the controller, in a form that a label can have.
    name: String,
    controller: String,
    /// It is set once no other controller of the cache can be mistaken for this one.
    claim: OnceLock<Arc<str>>,
    children: OsMutex<BTreeMap<TypeId, Children>>,
    recorder: OnceLock<Recorder>,
}

/// What a run has done. The key's next run starts from its `holding`.
#[derive(Default)]
struct Notes {
    /// A digest of each fact that needs no request while it holds, such as that a stored version has what
    /// was applied. They are sorted.
    holding: Vec<u64>,
    /// The digest of each object that it has applied, and whether that took a request.
    applied: BTreeMap<u64, bool>,
    /// How many of its applies have begun and not succeeded.
    unfinished: usize,
    /// The digest of each resource that it has pruned.
    pruned: Vec<u64>,
    /// It is set once the run has sent a status, and has the version in the answer if there was one.
    status_sent: Option<Option<String>>,
}

/// One run's view of its operator.
struct Work<'a, T> {
    cx: &'a Context<ObjectKey, T>,
    operator: &'a Operator,
}

impl<'a, T: Storable + Send + Sync + 'static> Work<'a, T> {
    fn of(cx: &'a Context<ObjectKey, T>) -> Result<Self, ApplyError> {
        const FOREIGN: &str =
            "this call needs a controller whose primary store comes from a `Cache`";

        let make = || {
            let origin: Arc<Origin> = cx.primary().owner.clone()?.downcast().ok()?;
            // What is stored must not change when someone renames a type, or packs it.
            let (own, kind) = (cx.controller_name(), origin.resource.kind.to_lowercase());
            let is_default = own == short_type_name::<T>().to_lowercase();
            let controller = names::label_value(if is_default { &kind } else { own });
            let name =
                origin.cache.operator.as_deref().map_or(controller.clone(), names::label_value);
            let (claim, children, recorder) = Default::default();
            Some(Operator { origin, name, controller, claim, children, recorder })
        };
        let operator = cx.extension(make).and_then(Option::as_ref);
        operator
            .map(|operator| Self { cx, operator })
            .ok_or(ApplyError::Refused(FOREIGN.to_owned()))
    }

    /// Like `of`, but fails if another controller would take what this one applies for its own.
    fn exclusive(cx: &'a Context<ObjectKey, T>) -> Result<Self, ApplyError> {
        let work = Self::of(cx)?;
        let Operator { origin, controller, claim, .. } = work.operator;
        match origin
            .cache
            .registry
            .claim(claim, || format!("{controller} {}", names::resource(&origin.resource)))
        {
            true => Ok(work),
            false => Err(ApplyError::Refused(format!(
                "two controllers of {} are named {controller:?}, so each could undo what the other applies; \
                 give them names with `Controller::name`",
                origin.resource.kind
            ))),
        }
    }

    fn notes<R>(&self, edit: impl FnOnce(&mut Notes) -> R) -> R {
        match self.cx.notes::<OsMutex<Notes>>() {
            Some(notes) => edit(&mut notes.lock()),
            None => edit(&mut Notes::default()),
        }
    }

    fn digest(&self, fact: impl Hash) -> u64 {
        self.cx.primary().hasher().hash(fact).hash
    }

    /// Returns `true` if the key's last run that made notes has noted this fact.
    fn recalls(&self, fact: impl Hash) -> bool {
        let (digest, notes) = (self.digest(fact), self.cx.last_notes::<OsMutex<Notes>>());
        notes.is_some_and(|notes| notes.lock().holding.binary_search(&digest).is_ok())
    }

    fn note(&self, fact: impl Hash) {
        let digest = self.digest(fact);
        self.notes(|Notes { holding, .. }| {
            _ = holding.binary_search(&digest).map_err(|position| holding.insert(position, digest))
        });
    }

    /// Sends a request, and returns the answer's JSON.
    async fn send(
        &self,
        verb: &'static str,
        resource: impl FnOnce() -> String,
        key: &ObjectKey,
        request: Built,
    ) -> Result<String, ApplyError> {
        let sending = async {
            let request = request.map_err(kube::Error::BuildRequest)?.map(Body::from);
            wire::status::text(self.operator.origin.cache.send(request).await?).await
        };
        let failed = |error| ApplyError::Request {
            verb,
            resource: resource(),
            key: key.clone(),
            error: Box::new(error),
        };
        self.cx.scope(sending).await.map_err(failed)
    }

    /// Patches the run's own object, or its subresource. Returns `None` if the object is gone.
    ///
    /// After a conflict, `build` is called again with the version that the same object has by then.
    async fn patch_own(
        &self,
        object: &T,
        subresource: &str,
        build: impl Fn(Request, Option<&str>) -> Built,
    ) -> Result<Option<String>, ApplyError> {
        const TRIES: u32 = 3;

        let (key, resource) = (self.cx.key(), &self.operator.origin.resource);
        let (mut version, mut tries) = (None, 1);
        loop {
            let request = build(
                Request::new(DynamicObject::url_path(resource, key.namespace())),
                version.as_deref(),
            );
            let error = match self
                .send("patch", || names::resource(resource) + subresource, key, request)
                .await
            {
                Err(error) if [404, 409, 422].contains(&error.code()) => error,
                answer => return answer.map(Some),
            };
            // Each of those has other causes too, such as a resource that has no status.
            let is_same = |live: &LiveObject| live.identity.matches(Token::from(view(object).uid));
            match self.read_own().await.map(|live| live.filter(is_same)) {
                Ok(None) => return Ok(None),
                Ok(Some(live)) if error.code() == 409 && tries < TRIES => {
                    (version, tries) = (Some(live.version), tries + 1)
                }
                _ => return Err(error),
            }
        }
    }

    /// Asks the server for the object that has the run's key now.
    async fn read_own(&self) -> Result<Option<LiveObject>, String> {
        let (sender, receiver) = futures_channel::oneshot::channel();
        self.cx.primary().read_live(self.cx.key(), move |live| _ = sender.send(live));
        receiver.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}

impl ApplyError {
    /// Returns the status code of the server's refusal, or zero.
    fn code(&self) -> u16 {
        let Self::Request { error, .. } = self else { return 0 };
        if let kube::Error::Api(status) = &**error { status.code } else { 0 }
    }
}
