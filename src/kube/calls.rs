//! Lists and watches over kube's `Api`, as streams of inputs for the session.

use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Status;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::ObjectKey;
use super::raw::Raw;
use crate::informer::{Event, Input, ListRequest, Page, SourceError, WatchRequest};

pub(super) type ActiveCall<T> = BoxStream<'static, Input<ObjectKey, T>>;

/// A collection and its selectors.
pub(super) struct Calls<T> {
    pub(super) api: Api<Raw<T>>,
    pub(super) labels: Option<String>,
    pub(super) fields: Option<String>,
}

impl<T: Resource + DeserializeOwned + Send + 'static> Calls<T> {
    /// Names no `resourceVersion`, which makes it a consistent read. That is as new as anything
    /// seen before, whichever replica answers, and stays right after etcd is restored.
    pub(super) fn list(&self, request: ListRequest) -> ActiveCall<T> {
        let params = ListParams {
            label_selector: self.labels.clone(),
            field_selector: self.fields.clone(),
            limit: request.limit,
            continue_token: request.continue_token,
            ..ListParams::default()
        };
        let api = self.api.clone();
        let page = async move {
            let list = match api.list(&params).await {
                Ok(list) => list,
                Err(error) => return Input::Failed(classify(error)),
            };
            Input::Page(Page {
                items: list
                    .items
                    .into_iter()
                    .map(|raw| raw.decode().map_err(|broken| broken.undecodable))
                    .collect(),
                version: list.metadata.resource_version.unwrap_or_default(),
                next: list.metadata.continue_,
            })
        };
        page.into_stream().boxed()
    }

    /// `resumed` says that the version is from an earlier watch, not from a list just made.
    pub(super) fn watch(&self, request: WatchRequest, resumed: bool) -> ActiveCall<T> {
        let params = WatchParams {
            label_selector: self.labels.clone(),
            field_selector: self.fields.clone(),
            timeout: Some(u32::try_from(request.timeout.as_secs()).unwrap_or(u32::MAX)),
            ..WatchParams::default()
        };
        let api = self.api.clone();
        let open = async move {
            if resumed {
                check_not_rewound(&api, &params, &request.version).await?;
            }
            api.watch(&params, &request.version).await.map_err(classify)
        };
        let line = open.map(|opened| match opened {
            Ok(events) => stream::iter([Input::Connected]).chain(events.map(input)).boxed(),
            Err(error) => stream::iter([Input::Failed(error)]).boxed(),
        });
        line.flatten_stream().boxed()
    }
}

/// After etcd is restored, the server accepts a watch from a version that it has not reached, and
/// says nothing. So ask it where it is. This is the one place that orders versions.
async fn check_not_rewound<T: Resource>(
    api: &Api<Raw<T>>,
    watch: &WatchParams,
    seen: &str,
) -> Result<(), SourceError> {
    // Permissions can depend on the field selector. Without the labels, the first object will do.
    let params = ListParams {
        field_selector: watch.field_selector.clone(),
        limit: Some(1),
        ..ListParams::default()
    };
    let current =
        api.list(&params).await.map_err(classify)?.metadata.resource_version.unwrap_or_default();
    match (current.parse::<u128>(), seen.parse::<u128>()) {
        (Ok(current), Ok(seen)) if current < seen => Err(SourceError::expired(format_args!(
            "the server went back from version {seen} to {current}"
        ))),
        _ => Ok(()),
    }
}

fn input<T: Resource + DeserializeOwned>(
    event: kube::Result<WatchEvent<Raw<T>>>,
) -> Input<ObjectKey, T> {
    let (raw, deleted) = match event {
        Ok(WatchEvent::Added(raw) | WatchEvent::Modified(raw)) => (raw, false),
        Ok(WatchEvent::Deleted(raw)) => (raw, true),
        Ok(WatchEvent::Bookmark(bookmark)) => {
            return Input::Event(Event::Bookmark, bookmark.metadata.resource_version);
        }
        Ok(WatchEvent::Error(status)) => return Input::Failed(from_status(&status)),
        Err(error) => return Input::Failed(classify(error)),
    };
    match raw.decode() {
        Ok(object) => {
            let version = object.meta().resource_version.clone().unwrap_or_default();
            Input::Event(
                if deleted { Event::Delete(object) } else { Event::Update(object) },
                version,
            )
        }
        Err(broken) => match broken.key {
            Some(key) if deleted => Input::Event(Event::DeleteKey(key), broken.version),
            _ => Input::Event(Event::Refuse(broken.undecodable), broken.version),
        },
    }
}

/// kube's default client retries some refusals inside one call, for minutes, and offers no way to
/// learn of that or to opt one request out.
pub(super) fn unanswered(timed_out: &SourceError) -> SourceError {
    SourceError::failed(format_args!(
        "{timed_out}: the server is slow or away, or kube's client is retrying a 429, 503 or 504 \
         (set `Config::default_retry` to false to see those)"
    ))
}

/// Resuming would meet the same line again, so only a list gets past one that cannot be read.
fn unreadable() -> SourceError {
    SourceError::expired("the server's answer is not a list or a watch event")
}

fn classify(error: kube::Error) -> SourceError {
    match error {
        kube::Error::Api(status) => from_status(&status),
        kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => unreadable(),
        other => other.into(),
    }
}

fn from_status(status: &Status) -> SourceError {
    let Status { code, reason, message, .. } = status;
    // A real reason is one word. For a plain-text answer, as a 429 is, kube makes up a sentence.
    let why = if reason.is_empty() || reason.contains(' ') {
        format!("{code}: {message}")
    } else {
        format!("{code} {reason}: {message}")
    };
    let details = status.details.as_ref();
    let from_the_future = details.is_some_and(|details| {
        details.causes.iter().any(|cause| cause.reason == "ResourceVersionTooLarge")
    });
    match code {
        // kube reads any object that is no event as a status, which then has no code.
        0 => unreadable(),
        410 => SourceError::expired(why),
        429 => SourceError::throttled(
            why,
            Duration::from_secs(details.map_or(0, |details| details.retry_after_seconds.into())),
        ),
        _ if from_the_future => SourceError::expired(why),
        _ => SourceError::failed(why),
    }
}
