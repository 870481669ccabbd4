//! A queue as a stream of triggers for kube's own `Controller`.

use std::convert::Infallible;
use std::sync::Arc;

use deltafifo::kube::KubeSource;
use deltafifo::{Mode, Store};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::controller::Action;
use kube::runtime::{Controller, watcher};
use serde_json::json;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_triggers_kubes_controller() {
    let cluster = Cluster::start().await;
    let maps = cluster.config_maps().await;
    create(&maps, "web", json!({})).await;
    let store = Store::<_, ConfigMap>::for_resource().build();
    let triggers = store.subscribe(Mode::Coalesce).into_object_refs(());

    let mut reconciled = Controller::new(maps.clone(), watcher::Config::default())
        .reconcile_on(triggers)
        .run(
            async |_, _| Ok::<_, Infallible>(Action::await_change()),
            |_, _, _| Action::await_change(),
            Arc::new(()),
        )
        .map(|result| result.unwrap().0.name)
        .boxed();
    assert_eq!(within("the first reconcile", reconciled.next()).await.unwrap(), "web");

    // Nothing changes on the server, so each further reconcile is the queue's doing.
    tokio::spawn(KubeSource::new(maps).attach(store.clone()).unwrap());
    assert_eq!(within("a reconcile for the list", reconciled.next()).await.unwrap(), "web");
    store.resync().unwrap();
    assert_eq!(within("a reconcile for the resync", reconciled.next()).await.unwrap(), "web");
}
