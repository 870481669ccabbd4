//! Writes whose answer is not the object's next state. The next run waits for exactly what they did.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deltafifo::Reader;
use deltafifo::controller::{Action, Context, Controller, KeyState};
use deltafifo::informer::InformerOptions;
use deltafifo::kube::{Cache, KnownScope, ObjectKey};
use either::Either;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod};
use kube::api::{DeleteParams, EvictParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::harness::*;

/// Starting a server takes longer than these checks do, so they share one.
#[tokio::test(flavor = "multi_thread")]
async fn the_next_run_waits_for_what_the_write_did_and_costs_no_request() {
    let cluster = Cluster::start().await;
    let admin = cluster.admin().await;
    removing_the_last_finalizer_waits_for_the_deletion(&admin).await;
    deleting_a_namespace_waits_until_it_is_terminating(&admin).await;
    an_eviction_waits_until_the_pod_is_terminating(&admin).await;
    a_dry_run_waits_for_nothing(&admin).await;
}

async fn removing_the_last_finalizer_waits_for_the_deletion(admin: &Client) {
    let maps = Api::<ConfigMap>::default_namespaced(admin.clone());
    create(&maps, "guarded", json!({"metadata": {"finalizers": ["example.com/test"]}})).await;
    delete(&maps, "guarded").await;
    let (params, patch) = (PatchParams::default(), json!({"metadata": {"finalizers": null}}));
    let next = next_run(admin, key("guarded"), Watch::Lags, async |cx, store| {
        let request = async { maps.patch("guarded", &params, &Patch::Merge(&patch)).await };
        let answer = cx.write(store, request).await.unwrap();
        let before: Arc<ConfigMap> = cx.object().unwrap();
        assert_eq!(answer.metadata.resource_version, before.metadata.resource_version);
    });
    assert_eq!(next.await, None);
}

async fn deleting_a_namespace_waits_until_it_is_terminating(admin: &Client) {
    let namespaces = Api::<Namespace>::all(admin.clone());
    let doomed = create(&namespaces, "doomed", json!({})).await;
    let next = next_run(admin, ObjectKey::of(&doomed).unwrap(), Watch::Lags, async |cx, store| {
        let params = DeleteParams::default();
        cx.delete(store, &doomed, namespaces.delete("doomed", &params)).await.unwrap();
    });
    assert!(next.await.unwrap().metadata.deletion_timestamp.is_some());
}

async fn an_eviction_waits_until_the_pod_is_terminating(admin: &Client) {
    // A pod on a node stays until its kubelet confirms the deletion, and this node has none.
    let pods = Api::<Pod>::default_namespaced(admin.clone());
    let spec = json!({"nodeName": "node", "containers": [{"name": "main", "image": "none"}]});
    let pod = create(&pods, "evicted", json!({"spec": spec})).await;
    let next = next_run(admin, key("evicted"), Watch::Lags, async |cx, store| {
        let params = EvictParams::default();
        let request = async { pods.evict("evicted", &params).await.map(Either::<Pod, _>::Right) };
        cx.delete(store, &pod, request).await.unwrap();
    });
    assert!(next.await.unwrap().metadata.deletion_timestamp.is_some());
}

async fn a_dry_run_waits_for_nothing(admin: &Client) {
    let maps = Api::<ConfigMap>::default_namespaced(admin.clone());
    let original = create(&maps, "original", json!({})).await;
    let next = next_run(admin, key("original"), Watch::StaysSilent, async |cx, store| {
        let (params, mut copy) =
            (PostParams { dry_run: true, field_manager: None }, ConfigMap::default());
        copy.metadata.name = Some("copy".to_owned());
        let answer = cx.write(store, maps.create(&params, &copy)).await.unwrap();
        assert_eq!(answer.metadata.resource_version, None);
    });
    assert_eq!(next.await.as_deref(), Some(&original));
}

#[derive(PartialEq)]
enum Watch {
    /// It brings the write only once the key is waiting for it.
    Lags,
    StaysSilent,
}

/// Makes a write in the first run of `subject`, which asks to run again at once. Returns the object
/// that the second run gets, and checks that the store needed no list to get that far.
async fn next_run<T>(
    admin: &Client,
    subject: ObjectKey,
    watch: Watch,
    write: impl AsyncFn(&Context<ObjectKey, T>, &Reader<ObjectKey, T>),
) -> Option<Arc<T>>
where
    T: Resource<DynamicType = (), Scope: KnownScope>
        + DeserializeOwned
        + Debug
        + Send
        + Sync
        + 'static,
{
    // With this patience, a wait for the wrong thing does not end.
    let options = InformerOptions::new().write_patience(PATIENCE * 10);
    let tap = Tap::default();
    let cache = Cache::new(tap.client(admin.clone())).options(options).paged_lists();
    let store = cache.reader::<T>();
    tap.watching().await;
    tap.cut();
    tap.holding("").await;

    let (has_written, (sender, mut later_runs)) =
        (AtomicBool::new(false), tokio::sync::mpsc::unbounded_channel());
    let controller = Controller::new(&store);
    let handle = controller.handle();
    let run = controller.run_async(async |key, cx| {
        if key == subject && !has_written.swap(true, Ordering::Relaxed) {
            write(&cx, &store).await;
            return Ok(Action::RequeueAfter(Duration::ZERO));
        } else if key == subject {
            sender.send(cx.object()).unwrap();
        }
        Ok(Action::Done)
    });
    let second_run = async {
        if watch == Watch::Lags {
            let state = || handle.explain(&subject).state;
            until("the key waits", state, |state| *state == KeyState::WaitingForWrite).await;
            tap.release();
        }
        within("the key runs again", later_runs.recv()).await.unwrap()
    };
    let object = tokio::select! {
        object = second_run => object,
        result = run => panic!("the controller ended: {result:?}"),
    };
    assert_eq!(tap.seen("limit=500").len(), 1);
    object
}
