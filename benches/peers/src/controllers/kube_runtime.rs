//! kube-runtime's `Controller` on a reflector, wired as `Controller::new` wires it.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use kube::runtime::WatchStreamExt;
use kube::runtime::controller::{Action, Config, Controller};
use kube::runtime::reflector::{self, Store};
use kube::runtime::watcher::Event;

use super::{Handler, Runner, spawn};
use crate::Object;
use crate::feed::Feed;

pub struct KubeRuntime(Store<Object>);

impl Runner for KubeRuntime {
    fn start(Feed { list, mut updates }: Feed, workers: u16, handler: impl Handler) -> Self {
        let (store, writer) = reflector::store();
        let items = list.into_iter().map(Event::InitApply);
        let list = stream::iter([Event::Init].into_iter().chain(items).chain([Event::InitDone]));
        let watch = stream::poll_fn(move |cx| updates.poll_recv(cx)).map(Event::Apply);
        let objects = list.chain(watch).map(Ok).reflect(writer).applied_objects();
        let controller = Controller::for_stream(objects, store.clone())
            .with_config(Config::default().concurrency(workers));
        let reconcile = move |object: Arc<Object>, _| {
            handler(&object);
            ready(Ok::<_, Infallible>(Action::await_change()))
        };
        spawn(async move {
            let runs = controller.run(reconcile, |_, never, _| match *never {}, Arc::new(()));
            assert!(runs.all(|run| ready(run.is_ok())).await, "a run found no object");
        });
        Self(store)
    }

    fn contents(&self) -> Vec<Arc<Object>> {
        self.0.state()
    }
}
