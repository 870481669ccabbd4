//! The operator with a child that does not decode, and with a webhook that is down.

use deltafifo::controller::Handle;
use deltafifo::kube::ObjectKey;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::Request;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::app::{App, CHILD_LABEL};
use super::{install_crd, raw_apps, spawn_operator};
use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_does_not_decode_holds_up_only_its_app_and_is_not_replaced() {
    let cluster = Cluster::start_reporting_progress().await;
    let shop = Shop::open(&cluster).await;
    // The server accepts this time, and k8s-openapi's type cannot hold it.
    shop.set_time_of_child("9999-12-31T23:59:59Z").await;
    let (handle, _) = shop.start_operator();

    shop.add_app("blog", 2).await;
    shop.settles("blog", 2).await;
    let wait = || handle.explain(&key("shop")).waiting.map(|wait| wait.to_string());
    let names_it = |wait: &String| wait.contains("default/first") && wait.contains("managedFields");
    until("the app says what it waits for", wait, |wait| wait.iter().any(names_it)).await;
    assert_eq!(shop.children_of("shop").await, 1);

    shop.set_time_of_child("2020-01-01T00:00:00Z").await;
    shop.settles("shop", 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_that_is_down_causes_no_list_and_no_duplicate() {
    let cluster = Cluster::start_reporting_progress().await;
    let shop = Shop::open(&cluster).await;
    let (handle, tap) = shop.start_operator();
    shop.settles("shop", 1).await;

    // One app fails to create its children, and the other to update its child.
    let count_lists = || tap.seen("limit=500").len() + tap.seen("sendInitialEvents=true").len();
    let lists = count_lists();
    assert!(lists >= 3, "{lists} lists, in pages or streamed");
    create(&shop.maps, "other", json!({"data": {"colour": "blue"}})).await;
    let webhook = DeadWebhook::install(&shop.admin).await;
    shop.add_app("blog", 3).await;
    let attempts = |app| handle.explain(&key(app)).attempts;
    until("the create is retried", || attempts("blog"), |attempts| *attempts >= 3).await;
    edit(&raw_apps(&shop.admin, "default"), "shop", json!({"spec": {"config": "other"}})).await;
    until("the update is retried", || attempts("shop"), |attempts| *attempts >= 3).await;
    assert!(handle.explain(&key("shop")).last_error.unwrap().contains("failed calling webhook"));

    webhook.remove().await;
    shop.settles("blog", 3).await;
    shop.settles("shop", 1).await;
    assert_eq!(count_lists(), lists);
}

/// The default namespace, in which the app `shop` has the one child that it wants, `first`.
struct Shop {
    admin: Client,
    apps: Api<App>,
    maps: Api<ConfigMap>,
}

impl Shop {
    async fn open(cluster: &Cluster) -> Self {
        let (admin, maps) = (cluster.admin().await, cluster.config_maps().await);
        install_crd(&admin).await;
        let shop = Self { apps: Api::default_namespaced(admin.clone()), admin, maps };
        let theme = create(&shop.maps, "theme", json!({"data": {"colour": "green"}})).await;
        shop.add_app("shop", 1).await;
        let child = shop.apps.get("shop").await.unwrap().new_child(&theme);
        create(&shop.maps, "first", json!(child)).await;
        shop
    }

    fn start_operator(&self) -> (Handle<ObjectKey>, Tap) {
        let tap = Tap::default();
        (spawn_operator(tap.client(self.admin.clone())).1, tap)
    }

    async fn add_app(&self, name: &str, children: usize) {
        let spec = json!({"config": "theme", "children": children});
        let app = json!({"apiVersion": "example.com/v1", "kind": "App", "spec": spec});
        create(&raw_apps(&self.admin, "default"), name, app).await;
    }

    /// Rewrites the record of who last wrote the data of `first`, and when.
    async fn set_time_of_child(&self, time: &str) {
        let patch = Patch::Merge(json!({"metadata": {"managedFields": [{
            "manager": time,
            "time": time,
            "operation": "Update",
            "apiVersion": "v1",
            "fieldsType": "FieldsV1",
            "fieldsV1": {"f:data": {"f:colour": {}}},
        }]}}));
        let request = self.requests().patch("first", &PatchParams::default(), &patch);
        self.admin.request::<Value>(request.unwrap()).await.unwrap();
    }

    /// Counts them at the server, whether they decode or not.
    async fn children_of(&self, app: &str) -> usize {
        let uid = self.apps.get(app).await.unwrap().uid().unwrap();
        let params = ListParams::default().labels(&format!("{CHILD_LABEL}={uid}"));
        let list = self.admin.request::<Value>(self.requests().list(&params).unwrap()).await;
        list.unwrap()["items"].as_array().unwrap().len()
    }

    /// Waits until the app has this many ready children, and checks that it never has more.
    async fn settles(&self, name: &str, wanted: usize) {
        eventually("the app settles", async || {
            let app = self.apps.get(name).await.unwrap();
            assert!(self.children_of(name).await <= wanted);
            let is_seen = app.status.observed_generation == app.metadata.generation;
            if is_seen && app.status.ready == wanted { Ok(()) } else { Err(app) }
        })
        .await;
    }

    fn requests(&self) -> Request {
        Request::new(self.maps.resource_url())
    }
}
