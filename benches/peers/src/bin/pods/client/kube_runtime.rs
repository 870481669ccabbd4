//! kube-runtime's watcher and reflector.

use std::borrow::Cow;
use std::fmt::Debug;
use std::pin::pin;

use futures_util::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;
use kube::runtime::watcher::{self, Event, watcher};
use kube::runtime::{WatchStreamExt, reflector};
use kube::{Api, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::view::{Spec, Status, Viewed, digest};
use super::{Digest, Start};
use crate::plan::{Form, Lists};

pub(super) fn start(start: Start) -> Digest {
    match start.form {
        Form::Whole => reflect::<Pod>(start, |_| {}),
        Form::Trimmed => reflect::<Pod>(start, |pod| pod.metadata.managed_fields = None),
        Form::Slim => reflect::<SlimPod>(start, |_| {}),
        Form::Packed | Form::Unpacking => unreachable!("it has no such form"),
    }
}

fn reflect<T>(start: Start, modify: fn(&mut T)) -> Digest
where
    T: Viewed
        + Resource<DynamicType = ()>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static,
{
    let Start { client, lists, page_size, mut handler, .. } = start;
    let config = match lists {
        Lists::Paged => watcher::Config::default().page_size(page_size),
        Lists::Streamed => watcher::Config::default().streaming_lists(),
    };
    let (store, writer) = reflector::store();
    let events = watcher(Api::all(client), config).default_backoff().modify(modify).reflect(writer);
    tokio::spawn(async move {
        let mut events = pin!(events);
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(pod) | Event::Delete(pod)) => handler.handle(&pod),
                // It does not say what a list changed, so a handler has to look at every Pod.
                Ok(Event::InitApply(pod)) => _ = std::hint::black_box(pod.view()),
                Ok(Event::InitDone) => handler.end_phase(),
                Ok(Event::Init) => {}
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => eprintln!("kube-runtime: {error}"),
            }
        }
    });
    Box::new(move || digest(store.state()))
}

/// `Resource` calls for an `ObjectMeta`, but only four of its fields are ever decoded.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WirePod")]
struct SlimPod {
    metadata: ObjectMeta,
    owner: Option<String>,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WirePod {
    metadata: WireMeta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireMeta {
    namespace: Option<String>,
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    owner_references: Vec<WireOwner>,
}

#[derive(Deserialize)]
struct WireOwner {
    name: String,
}

impl From<WirePod> for SlimPod {
    fn from(WirePod { metadata, spec, status }: WirePod) -> Self {
        let WireMeta { namespace, name, uid, resource_version, owner_references } = metadata;
        Self {
            metadata: ObjectMeta { namespace, name, uid, resource_version, ..Default::default() },
            owner: owner_references.into_iter().next().map(|owner| owner.name),
            spec,
            status,
        }
    }
}

impl Viewed for SlimPod {
    fn names(&self) -> [Option<&str>; 4] {
        super::view::names(self.meta())
    }

    fn view(&self) -> [Option<&str>; 4] {
        [&self.spec.node_name, &self.status.phase, &self.status.pod_ip, &self.owner]
            .map(Option::as_deref)
    }
}

impl Resource for SlimPod {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        Pod::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        Pod::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        Pod::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        Pod::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
