//! Plain `Api` calls through the client of a manager.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use deltafifo::Reader;
use deltafifo::controller::{Action, Controller, KeyState};
use deltafifo::informer::InformerOptions;
use deltafifo::kube::{Cache, ObjectKey};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret, ServiceAccount};
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams,
};
use kube::runtime::finalizer::{Event, finalizer};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::rig::*;

type Step = Box<dyn FnOnce(Cx, Client) -> BoxFuture<'static, ()> + Send>;

/// A controller whose one key runs the steps that it is given.
struct Stepper {
    running: Running,
    cache: Cache,
    key: ObjectKey,
    next: Arc<Mutex<Option<Step>>>,
}

impl Stepper {
    async fn start(site: &Site) -> Self {
        site.create::<Owner>("a", json!({})).await;
        let (replica, next) = (site.replica(), Arc::<Mutex<Option<Step>>>::default());
        // A catch-up would end a wait that is wrong.
        let cache = replica
            .cache
            .clone()
            .options(InformerOptions::new().write_patience(Duration::from_secs(3600)));
        let (steps, client) = (Arc::clone(&next), replica.manager.client());
        let running = replica.run(Controller::new(&cache.reader()), move |cx| {
            let step = steps.lock().unwrap().take().map(|step| step(cx, client.clone()));
            futures_util::future::OptionFuture::from(step).map(|_| Ok(Action::Done))
        });
        running.reaches(&site.key("a"), KeyState::Idle).await;
        Self { running, cache, key: site.key("a"), next }
    }

    /// Runs `step` while all watches are held up, and returns the key's state after it.
    async fn state_after<R>(&self, step: impl FnOnce(Cx, Client) -> R + Send + 'static) -> KeyState
    where
        R: Future<Output = ()> + Send + 'static,
    {
        let Running { handle, wire, .. } = &self.running;
        self.cache.wait_synced_async(Duration::from_secs(60)).await.unwrap();
        wire.hold("");
        let (done, is_done) = tokio::sync::oneshot::channel();
        *self.next.lock().unwrap() =
            Some(Box::new(|cx, client| step(cx, client).map(|()| done.send(()).unwrap()).boxed()));
        handle.trigger(self.key.clone());
        is_done.await.unwrap();
        until(async || handle.explain(&self.key).state, |state| *state != KeyState::Running).await
    }

    /// Checks that the key waits after `step`, and that the store shows the write once it no longer does.
    async fn holds<R>(
        &self,
        step: impl FnOnce(Cx, Client) -> R + Send + 'static,
        shows: impl Fn() -> bool,
    ) where
        R: Future<Output = ()> + Send + 'static,
    {
        let what = std::any::type_name_of_val(&step);
        assert_eq!(self.state_after(step).await, KeyState::WaitingForWrite, "{what}");
        assert!(!shows());
        self.running.wire.release();
        self.running.reaches(&self.key, KeyState::Idle).await;
        assert!(shows());
    }

    async fn frees<R>(&self, step: impl FnOnce(Cx, Client) -> R + Send + 'static)
    where
        R: Future<Output = ()> + Send + 'static,
    {
        self.state_after(step).await;
        self.running.reaches(&self.key, KeyState::Idle).await;
    }
}

fn api<T: Namespaced>(client: Client) -> Api<T> {
    Api::default_namespaced(client)
}

async fn create<T: Namespaced>(client: Client, object: T) {
    api(client).create(&PostParams::default(), &object).await.unwrap();
}

async fn patch(client: Client, patch: Patch<serde_json::Value>) {
    let params =
        PatchParams { force: matches!(patch, Patch::Apply(_)), ..PatchParams::apply("test") };
    api::<ConfigMap>(client).patch("m", &params, &patch).await.unwrap();
}

async fn delete(client: Client, name: &str, params: DeleteParams) {
    api::<ConfigMap>(client).delete(name, &params).await.unwrap();
}

pub async fn each_kind_of_write_holds_the_key_until_the_store_shows_it(site: Site) {
    let it = Stepper::start(&site).await;
    let (maps, webs) = (it.cache.reader::<ConfigMap>(), it.cache.reader::<Deployment>());
    let labelled = it.cache.select::<Secret>().labels("tier in (web, db),!old").reader();
    let has = |name: &'static str| {
        let (maps, key) = (maps.clone(), site.key(name));
        move || maps.get(&key).is_some()
    };
    let is = |colour: &'static str| {
        let (maps, key) = (maps.clone(), site.key("m"));
        move || maps.get(&key).is_some_and(|map| json!(map.data)["colour"] == colour)
    };
    let colour =
        |colour: &str| json!(object::<ConfigMap>("m", json!({"data": {"colour": colour}})));

    it.holds(|_, client| create(client, map("m")), is("green")).await;
    it.holds(move |_, client| patch(client, Patch::Merge(colour("a"))), is("a")).await;
    it.holds(move |_, client| patch(client, Patch::Strategic(colour("b"))), is("b")).await;
    it.holds(move |_, client| patch(client, Patch::Apply(colour("c"))), is("c")).await;
    let steps =
        serde_json::from_value(json!([{"op": "add", "path": "/data/colour", "value": "d"}]))
            .unwrap();
    it.holds(|_, client| patch(client, Patch::Json(steps)), is("d")).await;
    let replace = async |_, client| {
        drop(api(client).replace("m", &PostParams::default(), &map("m")).await.unwrap())
    };
    it.holds(replace, is("green")).await;
    let of_metadata = async move |_, client| {
        api::<ConfigMap>(client)
            .patch_metadata("m", &Default::default(), &Patch::Merge(colour("e")))
            .await
            .unwrap();
    };
    it.holds(of_metadata, is("e")).await;
    let dynamic = async move |_, client| {
        let api = Api::<DynamicObject>::default_namespaced_with(
            client,
            &ApiResource::erase::<ConfigMap>(&()),
        );
        api.patch("m", &Default::default(), &Patch::Merge(colour("f"))).await.unwrap();
    };
    it.holds(dynamic, is("f")).await;
    let spawned = async move |cx: Cx, client| {
        tokio::spawn(cx.scope(patch(client, Patch::Merge(colour("g"))))).await.unwrap()
    };
    it.holds(spawned, is("g")).await;
    it.holds(|_, client| delete(client, "m", DeleteParams::default()), || !has("m")()).await;

    let generated: ConfigMap =
        serde_json::from_value(json!({"metadata": {"generateName": "m-"}})).unwrap();
    it.holds(|_, client| create(client, generated), || maps.len() == 1).await;
    let slow =
        object::<ConfigMap>("slow", json!({"metadata": {"finalizers": ["example.com/slow"]}}));
    it.holds(|_, client| create(client, slow), has("slow")).await;
    let is_going = || maps.get(&site.key("slow")).unwrap().metadata.deletion_timestamp.is_some();
    it.holds(|_, client| delete(client, "slow", DeleteParams::default()), is_going).await;
    let delete_all = async |_, client| {
        api::<ConfigMap>(client)
            .delete_collection(&DeleteParams::default(), &ListParams::default())
            .await
            .unwrap();
    };
    it.holds(delete_all, || maps.len() == 1).await;

    let web = || json!(webs.get(&site.key("web")).as_deref());
    it.holds(
        |_, client| create(client, object::<Deployment>("web", deployment())),
        || !web().is_null(),
    )
    .await;
    let scale = async |_, client| {
        let patch = Patch::Merge(json!({"spec": {"replicas": 2}}));
        api::<Deployment>(client).patch_scale("web", &Default::default(), &patch).await.unwrap();
    };
    it.holds(scale, || web()["spec"]["replicas"] == 2).await;
    let status = async |_, client| {
        let patch = Patch::Merge(json!({"status": {"replicas": 2}}));
        api::<Deployment>(client).patch_status("web", &Default::default(), &patch).await.unwrap();
    };
    it.holds(status, || web()["status"]["replicas"] == 2).await;

    let secret = object::<Secret>("s", json!({"metadata": {"labels": {"tier": "db"}}}));
    it.holds(|_, client| create(client, secret), || labelled.len() == 1).await;
    let hide = async |_, client| {
        let patch = Patch::Merge(json!({"metadata": {"labels": {"old": "yes"}}}));
        api::<Secret>(client).patch("s", &Default::default(), &patch).await.unwrap();
    };
    it.holds(hide, || labelled.is_empty()).await;
}

pub async fn a_write_that_no_store_can_show_holds_nothing(site: Site) {
    let (it, elsewhere) = (Stepper::start(&site).await, site.add_namespace("2").await);
    site.create::<ConfigMap>("m", json!({})).await;
    site.create::<Deployment>("web", deployment()).await;
    let _stores = (
        it.cache.reader::<ConfigMap>(),
        it.cache.select::<Secret>().labels("tier=web").reader(),
        it.cache.select::<Pod>().fields("spec.nodeName=n1").reader(),
        it.cache.select::<Deployment>().labels("tier=web").reader(),
    );
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    it.frees(async move |_, client| drop(api(client).create(&dry_run, &map("n")).await.unwrap()))
        .await;
    it.frees(|_, client| delete(client, "m", DeleteParams::default().dry_run())).await;
    it.frees(async |_, client| {
        drop(api(client).create(&Default::default(), &map("m")).await.unwrap_err())
    })
    .await;
    it.frees(async |_, client| drop(api::<ConfigMap>(client).get("m").await.unwrap())).await;
    it.frees(|_, client| create(client, object::<ServiceAccount>("unwatched", json!({})))).await;
    it.frees(|_, client| create(client, object::<Secret>("hidden", json!({})))).await;
    let pod = json!({"spec": {"containers": [{"name": "a", "image": "a"}]}});
    it.frees(|_, client| create(client, object::<Pod>("hidden", pod))).await;
    it.frees(async |_, client| {
        let patch = Patch::Merge(json!({"spec": {"replicas": 2}}));
        api::<Deployment>(client).patch_scale("web", &Default::default(), &patch).await.unwrap();
    })
    .await;
    it.frees(async move |_, client| {
        Api::namespaced(client, &elsewhere).create(&Default::default(), &map("m")).await.unwrap();
    })
    .await;
    it.frees(async |_, client| tokio::spawn(create(client, map("outside"))).await.unwrap()).await;
    assert_eq!(site.maps().await, ["m", "outside"]);
}

pub async fn a_lost_answer_costs_one_read_even_if_the_handler_reports_it_too(site: Site) {
    let it = Stepper::start(&site).await;
    let maps: Reader<ObjectKey, ConfigMap> = it.cache.reader();
    let (wire, store) = (Arc::clone(&it.running.wire), maps.clone());
    let lose = async move |cx: Cx, client| {
        wire.take_requests();
        wire.loses_next_answer.store(true, SeqCst);
        cx.write(&store, api(client).create(&Default::default(), &map("m"))).await.unwrap_err();
    };
    it.holds(lose, || maps.len() == 1).await;
    let requests = it.running.wire.take_requests();
    let requests = Vec::from_iter(requests.iter().filter(|it| !it.contains("watch=true")));
    assert!(requests.len() == 2 && requests[1].contains("metadata.name%3Dm"), "{requests:#?}");
}

pub async fn a_handler_on_a_thread_is_held_too(site: Site) {
    site.create::<Owner>("a", json!({})).await;
    let Replica { cache, wire, .. } = site.replica();
    let (maps, client) = (cache.reader::<ConfigMap>(), cache.client());
    let controller = Controller::new(&cache.reader::<Owner>()).finalizer("example.com/row");
    cache.wait_synced_async(Duration::from_secs(60)).await.unwrap();
    wire.hold("configmaps");
    let (handle, store) = (controller.handle(), maps.clone());
    let thread = std::thread::spawn(move || {
        controller.run(|_, cx| {
            if cx.object().is_some() && store.is_empty() {
                futures_executor::block_on(create(client.clone(), map("m")));
            }
            Ok(Action::Done)
        })
    });
    site.sees::<ConfigMap>("m", |map| !map.is_null()).await;
    until(async || handle.explain(&site.key("a")).state, |it| *it == KeyState::WaitingForWrite)
        .await;
    wire.release();
    site.delete::<Owner>("a", DeleteParams::default()).await;
    site.sees::<Owner>("a", |owner| owner.is_null()).await;
    handle.stop_async(Duration::from_secs(60)).await;
    assert_eq!((thread.join().unwrap(), maps.len()), (Ok(()), 1));
}

pub async fn kubes_finalizer_helper_cleans_up_once_while_the_watch_lags(site: Site) {
    let (replica, clean_ups) = (site.replica(), Arc::new(AtomicUsize::new(0)));
    let (owners, wire, count) =
        (api::<Owner>(replica.manager.client()), Arc::clone(&replica.wire), Arc::clone(&clean_ups));
    let controller = Controller::new(&replica.cache.reader());
    let running = replica.run(controller, move |cx: Cx| {
        let (owners, wire, count) = (owners.clone(), Arc::clone(&wire), Arc::clone(&count));
        async move {
            let Some(owner) = cx.object() else { return Ok(Action::Done) };
            let reconcile = async |event| {
                if let Event::Cleanup(_) = event {
                    count.fetch_add(1, SeqCst);
                    wire.hold("");
                }
                Ok::<_, Infallible>(kube::runtime::controller::Action::await_change())
            };
            finalizer(&owners, "example.com/row", owner, reconcile).await?;
            Ok(Action::Done)
        }
    });
    let key = ObjectKey::of(&site.create::<Owner>("a", json!({})).await).unwrap();
    until(async || site.api::<Owner>().get("a").await.unwrap(), |it| !it.finalizers().is_empty())
        .await;
    site.delete::<Owner>("a", DeleteParams::default()).await;
    site.sees::<Owner>("a", |owner| owner.is_null()).await;
    running.reaches(&key, KeyState::WaitingForWrite).await;
    running.handle.trigger(key.clone());
    running.wire.release();
    until(async || running.handle.explain(&key), |it| it.reason.is_none()).await;
    assert_eq!(clean_ups.load(SeqCst), 1);
}
