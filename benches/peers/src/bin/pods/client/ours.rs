//! deltafifo's shared cache, with a coalescing queue.

use deltafifo::informer::InformerOptions;
use deltafifo::kube::{Cache, ObjectKey, strip_managed_fields};
use deltafifo::{Mode, Reader};
use k8s_openapi::api::core::v1::Pod;

use super::kube_runtime::SlimPod;
use super::view::{Viewed, digest};
use super::{Digest, Handler, Start};
use crate::plan::{Form, Lists};

pub(super) fn start(Start { client, form, lists, page_size, handler }: Start) -> Digest {
    let cache = Cache::new(client).options(InformerOptions::new().page_size(page_size));
    let cache = match lists {
        Lists::Paged => cache.paged_lists(),
        Lists::Streamed => cache,
    };
    let digest = match form {
        Form::Whole => consume(cache.reader::<Pod>(), handler),
        Form::Trimmed => {
            consume(cache.select::<Pod>().transform(strip_managed_fields).reader(), handler)
        }
        Form::Slim => consume(cache.reader::<SlimPod>(), handler),
    };
    std::mem::forget(cache);
    digest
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
