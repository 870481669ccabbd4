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
