//! What a controller needs a real server for: selectors, owners, and kube's helpers.

use deltafifo::controller::{Action, Controller, KeyState};
use deltafifo::kube::Cache;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use k8s_openapi::api::events::v1::Event;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::discovery::Scope;
use kube::runtime::events::{self, EventType, Recorder};
use kube::runtime::{controller, finalizer};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use crate::harness::*;

/// Starting a server takes longer than these checks do, so they share one.
#[tokio::test(flavor = "multi_thread")]
async fn selectors_owners_and_kubes_helpers_work_in_a_controller() {
    let cluster = Cluster::start().await;
    let admin = cluster.admin().await;
    leaving_a_selector_is_not_a_deletion(&admin).await;
    kubes_finalizer_and_recorder_work_in_a_handler(&admin).await;
    dynamic_types_own_each_other(&admin).await;
}

async fn leaving_a_selector_is_not_a_deletion(admin: &Client) {
    let maps = Api::<ConfigMap>::default_namespaced(admin.clone());
    let cache = Cache::new(admin.clone());
    let store = cache.select::<ConfigMap>().labels("app=web").reader();
    let (on_tasks, on_threads) = (Controller::new(&store), Controller::new(&store));
    let reporting = Controller::new(&store).report_left_selection();
    let handles = [on_tasks.handle(), on_threads.handle(), reporting.handle()];
    let logs = [(); 3].map(|()| Log::default());
    let [first, second, third] = logs.clone();
    tokio::spawn(on_tasks.run_async(async move |_, cx| first.note_fate(&cx)));
    let threads = std::thread::spawn(move || on_threads.run(|_, cx| second.note_fate(&cx)));
    tokio::spawn(reporting.run_async(async move |_, cx| third.note_fate(&cx)));
    let all_say = async |line| {
        for log in &logs {
            log.says(line).await;
        }
    };

    let web = json!({"metadata": {"labels": {"app": "web"}}});
    create(&maps, "leaves", web.clone()).await;
    all_say("leaves exists").await;
    create(&maps, "goes", web).await;
    all_say("goes exists").await;
    edit(&maps, "leaves", json!({"metadata": {"labels": {"app": null}}})).await;
    logs[2].says("leaves left the selection").await;
    delete(&maps, "goes").await;
    all_say("goes was deleted").await;
    for handle in &handles {
        let state = || handle.explain(&key("leaves")).state;
        until("it is done with the object", state, |state| *state == KeyState::Idle).await;
        handle.stop_async(PATIENCE).await;
    }
    threads.join().unwrap().unwrap();

    let about_leaves = logs.map(|log| {
        let mut lines = log.lines();
        lines.retain(|line| line.starts_with("leaves"));
        lines.dedup();
        lines.join(", ")
    });
    let told = "leaves exists, leaves left the selection";
    assert_eq!(about_leaves, ["leaves exists", "leaves exists", told]);
}

async fn kubes_finalizer_and_recorder_work_in_a_handler(admin: &Client) {
    const FINALIZER: &str = "example.com/test";
    let maps = Api::<ConfigMap>::default_namespaced(admin.clone());
    let cache = Cache::new(admin.clone());
    let store = cache.select::<ConfigMap>().fields("metadata.name=guarded").reader();
    let (api, recorder) = (maps.clone(), Recorder::new(admin.clone(), "test".into()));
    tokio::spawn(Controller::new(&store).run_async(async move |_, cx| {
        let Some(map) = cx.object() else { return Ok(Action::Done) };
        finalizer(&api, FINALIZER, map, async |event| {
            let (reason, map) = match event {
                finalizer::Event::Apply(map) => ("Applied", map),
                finalizer::Event::Cleanup(map) => ("CleanedUp", map),
            };
            let (reason, action) = (reason.to_owned(), "Reconcile".to_owned());
            let type_ = EventType::Normal;
            let event = events::Event { type_, reason, action, note: None, secondary: None };
            recorder.publish(&event, &map.object_ref(&())).await?;
            Ok::<_, kube::Error>(controller::Action::await_change())
        })
        .await?;
        Ok(Action::Done)
    }));
    let events = Api::<Event>::default_namespaced(admin.clone());
    let is_recorded = async |reason: &str| {
        eventually(reason, async || {
            let events = events.list(&ListParams::default()).await.unwrap().items;
            let found = events.iter().any(|event| event.reason.as_deref() == Some(reason));
            if found { Ok(()) } else { Err(events) }
        })
        .await;
    };

    create(&maps, "guarded", json!({})).await;
    is_recorded("Applied").await;
    assert_eq!(maps.get("guarded").await.unwrap().finalizers(), [FINALIZER]);
    delete(&maps, "guarded").await;
    is_recorded("CleanedUp").await;
    eventually("it is gone", async || maps.get_opt("guarded").await.unwrap().map_or(Ok(()), Err))
        .await;
}

/// The handler reads nothing through its context, so only `owns` can run it for a child.
async fn dynamic_types_own_each_other(admin: &Client) {
    let widgets = Widget::install(admin).await;
    let cache = Cache::new(admin.clone());
    let dynamic =
        |resource, scope| cache.select_dynamic::<DynamicObject>(&resource, &scope).reader();
    let owners = dynamic(ApiResource::erase::<Node>(&()), Scope::Cluster);
    let children = dynamic(ApiResource::erase::<Widget>(&()), Scope::Namespaced);
    let log = Log::default();
    let (controller, handler_log) = (Controller::new(&owners).owns(&children), log.clone());
    tokio::spawn(controller.run_async(async move |key, _| {
        handler_log.note(format!("{key} runs with {} widgets", children.len()))
    }));

    let nodes = Api::<Node>::all(admin.clone());
    let owner = create(&nodes, "owner", json!({})).await;
    create(&nodes, "other", json!({})).await;
    log.says("owner runs with 0 widgets").await;
    log.says("other runs with 0 widgets").await;
    let mut child = Widget::sized(1);
    child["metadata"] = json!({"ownerReferences": [owner.controller_owner_ref(&())]});
    create(&widgets, "child", child).await;
    log.says("owner runs with 1 widgets").await;
    assert!(!log.lines().contains(&"other runs with 1 widgets".to_owned()));
}
