//! Our `Controller` on an informer, with its handlers on threads or as tasks.

use std::sync::Arc;
use std::thread;

use deltafifo::Reader;
use deltafifo::controller::{Action, Context, Controller, Failure};
use deltafifo::informer::InformerOptions;

use super::{Handler, Runner, spawn};
use crate::Object;
use crate::feed::Feed;
use crate::workloads::store_builder;

pub struct OnThreads(Reader<String, Object>);

pub struct AsTasks(Reader<String, Object>);

impl Runner for OnThreads {
    fn start(feed: Feed, workers: u16, handler: impl Handler) -> Self {
        let (store, controller) = set_up(feed, workers);
        thread::spawn(move || controller.run(|_, cx| run(&cx, &handler)));
        Self(store)
    }

    fn contents(&self) -> Vec<Arc<Object>> {
        self.0.list()
    }
}

impl Runner for AsTasks {
    fn start(feed: Feed, workers: u16, handler: impl Handler) -> Self {
        let (store, controller) = set_up(feed, workers);
        let handler = async move |_, cx| run(&cx, &handler);
        spawn(controller.run_spawned(handler, |worker| tokio::spawn(worker.run())));
        Self(store)
    }

    fn contents(&self) -> Vec<Arc<Object>> {
        self.0.list()
    }
}

/// Under a manager that serves its metrics. It has no election, since there is no server.
pub struct Managed(Reader<String, Object>);

impl Runner for Managed {
    fn start(feed: Feed, workers: u16, handler: impl Handler) -> Self {
        let (store, controller) = set_up(feed, workers);
        spawn(async move {
            type Answer = std::io::Result<http::Response<kube::client::Body>>;
            let no_server = tower::service_fn(|_| std::future::pending::<Answer>());
            let client = kube::Client::new(no_server, "default");
            let mut manager =
                deltafifo::kube::manager::Manager::new(client, "bench").without_election();
            let _metrics = manager.router();
            manager.add(controller, move |_, cx| std::future::ready(run(&cx, &handler)));
            manager.run_until(std::future::pending::<()>()).await
        });
        Self(store)
    }

    fn contents(&self) -> Vec<Arc<Object>> {
        self.0.list()
    }
}

fn set_up(feed: Feed, workers: u16) -> (Reader<String, Object>, Controller<String, Object>) {
    let store = store_builder().build();
    let controller = Controller::new(&store).workers(workers.into());
    feed.attach(&store, InformerOptions::new());
    (store.reader(), controller)
}

fn run(cx: &Context<String, Object>, handler: &impl Handler) -> Result<Action, Failure> {
    handler(&cx.object().expect("no object is deleted"));
    Ok(Action::Done)
}
