//! deltafifo's shared cache, with a queue that delivers every change, as the peers do.

use deltafifo::informer::InformerOptions;
use deltafifo::kube::{Cache, ObjectKey, Packed, Slim, SlimFields};
use deltafifo::{Mode, Reader};
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;

use super::view::{Spec, Status, Viewed, digest, first_owner, names};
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
        Form::Slim => consume(cache.reader::<Slim<PodFields<false>>>(), handler),
        Form::Packed => consume(cache.reader::<Packed<Pod, PodFields<true>>>(), handler),
        Form::Unpacking => {
            let unpack = |pod: &Packed<Pod>| pod.unpack().expect("each Pod decodes");
            let pods = cache.reader();
            let mut handler = handler;
            follow(&pods, move |pod| handler.handle(&unpack(pod)));
            Box::new(move || digest(pods.list().iter().map(|pod| Box::new(unpack(pod)))))
        }
    }
}

fn consume<T>(pods: Reader<ObjectKey, T>, mut handler: Handler) -> Digest
where
    T: Viewed + Send + Sync + 'static,
{
    follow(&pods, move |pod| handler.handle(pod));
    Box::new(move || digest(pods.list()))
}

fn follow<T: Send + Sync + 'static>(
    pods: &Reader<ObjectKey, T>,
    mut handle: impl FnMut(&T) + Send + 'static,
) {
    let queue = pods.subscribe(Mode::History);
    tokio::spawn(async move {
        while let Ok(changes) = queue.pop_async().await {
            changes.iter().for_each(|delta| handle(delta.object()));
        }
    });
}

#[derive(Deserialize)]
struct PodFields<const LABELS: bool> {
    spec: Spec,
    status: Status,
}

impl<const LABELS: bool> SlimFields for PodFields<LABELS> {
    type Resource = Pod;
    const LABELS: bool = LABELS;
    const ANNOTATIONS: bool = false;
}

impl Viewed for Packed<Pod, PodFields<true>> {
    fn names(&self) -> [Option<&str>; 4] {
        [self.namespace(), Some(self.name()), self.uid(), self.resource_version()]
    }

    fn view(&self) -> [Option<&str>; 4] {
        let owner = self.owner_references().first().map(|owner| owner.name.as_str());
        [
            self.spec.node_name.as_deref(),
            self.status.phase.as_deref(),
            self.status.pod_ip.as_deref(),
            owner,
        ]
    }

    fn rest(&self) -> Vec<String> {
        self.unpack().expect("each Pod decodes").rest()
    }
}

impl Viewed for Slim<PodFields<false>> {
    fn names(&self) -> [Option<&str>; 4] {
        names(&self.metadata)
    }

    fn view(&self) -> [Option<&str>; 4] {
        [
            self.spec.node_name.as_deref(),
            self.status.phase.as_deref(),
            self.status.pod_ip.as_deref(),
            first_owner(&self.metadata),
        ]
    }
}
