//! A replica that has lost its Lease sends no write, through any `Api`.

use std::future::pending;
use std::time::Duration;

use deltafifo::controller::{Action, Controller};
use deltafifo::kube::manager::{Manager, Term};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::json;
use tokio::sync::mpsc;

use crate::cases::rig::*;

/// The election shares the test's one thread, so code that blocks it freezes the whole replica.
async fn thaws_and_writes(add: impl FnOnce(&mut Manager, Writer)) {
    let site = crate::site("fence").await;
    site.create::<Owner>("a", json!({})).await;
    let [lease, renew, retry] = [1000, 800, 100].map(Duration::from_millis);
    let mut manager =
        Manager::new(site.admin.clone(), "op").election(|it| it.timing(lease, renew, retry));
    let (results, mut result) = mpsc::unbounded_channel();
    let writer = Writer(Api::namespaced(manager.client(), &site.namespace), results);
    add(&mut manager, writer);
    tokio::spawn(manager.run_until(pending::<()>()));
    let error = result.recv().await.unwrap().unwrap_err().to_string();
    assert!(error.contains("was not sent"), "{error}");
    assert_eq!(site.maps().await, [""; 0]);
}

#[derive(Clone)]
struct Writer(Api<ConfigMap>, mpsc::UnboundedSender<kube::Result<ConfigMap>>);

impl Writer {
    async fn once(self, has_lost: impl Fn() -> bool) {
        while !has_lost() && !self.1.is_closed() {
            std::thread::yield_now();
        }
        _ = self.1.send(self.0.create(&Default::default(), &map("m")).await);
    }
}

#[tokio::test]
async fn work_of_a_handler_sends_nothing_after_a_freeze() {
    thaws_and_writes(|manager, writer| {
        manager.add(Controller::new(&manager.cache().reader()), move |_, cx: Cx| {
            let run = cx.clone();
            let work = tokio::spawn(cx.scope(writer.clone().once(move || run.is_cancelled())));
            async { work.await.map(|()| Action::Done) }
        });
    })
    .await;
}

#[tokio::test]
async fn work_of_a_task_sends_nothing_after_a_freeze() {
    thaws_and_writes(|manager, writer| {
        manager.add_task("sweep", move |term: Term| {
            let term = std::sync::Arc::new(term);
            let held = std::sync::Arc::clone(&term);
            tokio::spawn(term.scope(writer.clone().once(move || !held.is_valid())))
        });
    })
    .await;
}
