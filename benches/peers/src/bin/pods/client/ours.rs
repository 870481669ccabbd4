//! deltafifo's shared cache, with a coalescing queue.

use deltafifo::informer::InformerOptions;
use deltafifo::kube::{Cache, ObjectKey, Slim, SlimFields};
use deltafifo::{Mode, Reader};
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;

use super::view::{Spec, Status, Viewed, digest, first_owner};
use super::{Digest, Handler, Start};
use crate::plan::{Form, Lists};

pub(super) fn start(Start { client, form, lists, page_size, handler }: Start) -> Digest {
    let cache = Cache::new(client).options(InformerOptions::new().page_size(page_size));
    let cache = match lists {
        Lists::Paged => cache.paged_lists(),
        Lists::Streamed => cache,
    };
    match form {
        Form::Whole => consume(cache.reader::<Pod>(), handler),
        Form::Trimmed => consume(cache.skip_managed_fields().reader::<Pod>(), handler),
        Form::Slim => consume(cache.reader::<Slim<PodFields>>(), handler),
    }
}

fn consume<T>(pods: Reader<ObjectKey, T>, mut handler: Handler) -> Digest
where
    T: Viewed + Send + Sync + 'static,
{
    let queue = pods.subscribe(Mode::Coalesce);
    tokio::spawn(async move {
        while let Ok(changes) = queue.pop_async().await {
            changes.iter().for_each(|delta| handler.handle(&**delta.object()));
        }
    });
    Box::new(move || digest(pods.list()))
}

#[derive(Deserialize)]
struct PodFields {
    spec: Spec,
    status: Status,
}

impl SlimFields for PodFields {
    type Resource = Pod;
    const LABELS: bool = false;
    const ANNOTATIONS: bool = false;
}

impl Viewed for Slim<PodFields> {
    fn view(&self) -> [Option<&str>; 4] {
        [
            self.spec.node_name.as_deref(),
            self.status.phase.as_deref(),
            self.status.pod_ip.as_deref(),
            first_owner(&self.metadata),
        ]
    }
}
