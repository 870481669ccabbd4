//! A controller's own object stops decoding, and is later deleted.

use deltafifo::controller::{Controller, KeyState};
use deltafifo::kube::Cache;
use serde_json::json;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_stops_decoding_is_not_run_and_is_named_until_it_is_gone() {
    let cluster = Cluster::start().await;
    let admin = cluster.admin().await;
    let loose = Widget::install(&admin).await;
    let mut guarded = Widget::sized(1);
    guarded["metadata"] = json!({"finalizers": ["example.com/test"]});
    create(&loose, "spoilt", guarded).await;

    let (cache, log) = (Cache::new(admin), Log::default());
    let store = cache.reader::<Widget>();
    let (controller, handler_log) = (Controller::new(&store), log.clone());
    let handle = controller.handle();
    tokio::spawn(controller.run_async(async move |_, cx| handler_log.note_fate(&cx)));
    log.says("spoilt exists").await;

    let names_it = |text: &str| text.contains("default/spoilt") && text.contains("`size`");
    let is_explained = async || {
        let wait = || handle.explain(&key("spoilt")).waiting.map(|wait| wait.to_string());
        until("explain names it", wait, |wait| wait.as_deref().is_some_and(names_it)).await;
    };
    edit(&loose, "spoilt", Widget::sized("large")).await;
    until("it is refused", || store.health().refused, |count| *count == 1).await;
    handle.trigger(key("spoilt"));
    is_explained().await;
    assert!(names_it(&store.health().to_string()), "{}", store.health());
    assert!(names_it(&cache.health().to_string()), "{}", cache.health());

    // The finalizer holds the deletion up. Other keys go on meanwhile.
    delete(&loose, "spoilt").await;
    create(&loose, "sound", Widget::sized(2)).await;
    log.says("sound exists").await;
    is_explained().await;

    edit(&loose, "spoilt", json!({"metadata": {"finalizers": null}})).await;
    log.says("spoilt was deleted").await;
    let state = || handle.explain(&key("spoilt")).state;
    until("the key ends", state, |state| *state == KeyState::Idle).await;
    assert_eq!(log.lines(), ["spoilt exists", "sound exists", "spoilt was deleted"]);
    assert_eq!(store.health().refused, 0);
}
