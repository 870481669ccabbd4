//! Static and dynamic types, both scopes, and fetching or keeping less than the whole object.

use deltafifo::Store;
use deltafifo::kube::{KubeSource, ObjectKey};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta};
use serde_json::json;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn owners_of_either_scope_are_found_in_static_and_dynamic_stores() {
    let cluster = Cluster::start().await;
    let admin = cluster.admin().await;
    let (maps, nodes) = (cluster.config_maps().await, Api::<Node>::all(admin.clone()));
    let widgets = Widget::install(&admin).await;
    let node = create(&nodes, "n1", json!({})).await;
    let any_nodes = Api::<DynamicObject>::all_with(admin, &ApiResource::erase::<Node>(&()));
    let mut typed = Consumer::start(KubeSource::new(nodes.clone()));
    let mut dynamic = Consumer::start(KubeSource::new(any_nodes));
    let mut custom = Consumer::start(KubeSource::new(widgets.clone()));
    custom.watching().await;
    let widget = create(&widgets, "w", Widget::sized(7)).await;
    let child = create(&maps, "child", owned_by(&[&node, &widget])).await;
    typed.agrees_with(&nodes).await;
    dynamic.agrees_with(&nodes).await;
    custom.agrees_with(&widgets).await;

    assert_eq!(typed.store.keys(), [ObjectKey::cluster("n1")]);
    assert_eq!(ObjectKey::owners::<Node>(&child), typed.store.keys());
    assert_eq!(ObjectKey::owners::<Node>(&child), dynamic.store.keys());
    assert_eq!(ObjectKey::owners::<Widget>(&child), custom.store.keys());
    assert_eq!(ObjectKey::owners::<ConfigMap>(&child), []);
    assert_eq!(custom.store.get(&key("w")).unwrap().data["size"], 7);

    delete(&nodes, "n1").await;
    dynamic.agrees_with(&nodes).await;
    assert_eq!(dynamic.news(), ["added n1", "deleted n1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn metadata_only_fetches_no_data_and_managed_fields_can_be_stripped() {
    let cluster = Cluster::start().await;
    let maps = cluster.config_maps().await;
    let body = json!({"data": {"content": "payload"}});
    create(&maps, "listed", body.clone()).await;
    let (thin, full) = (Tap::default(), Tap::default());
    let metadata: Api<PartialObjectMeta<ConfigMap>> =
        Api::default_namespaced(thin.client(cluster.admin().await));
    let whole = Api::<ConfigMap>::default_namespaced(full.client(cluster.admin().await));
    let mut plain = Consumer::start(KubeSource::new(metadata).paged_lists());
    let store = Store::for_resource()
        .transform(|it: &mut ConfigMap| it.metadata.managed_fields = None)
        .build();
    let mut stripped = Consumer::start_on(store, KubeSource::new(whole).paged_lists());
    plain.watching().await;
    stripped.watching().await;

    create(&maps, "watched", body).await;
    plain.agrees_with(&maps).await;
    stripped.agrees_with(&maps).await;
    for (call, name) in [("limit=500", "listed"), ("watch=true", "watched")] {
        let wire = |tap: &Tap| tap.seen(call).into_iter().map(|it| it.body).collect::<String>();
        assert!(wire(&thin).contains(name) && !wire(&thin).contains("payload"));
        assert!(wire(&full).contains("payload"));
        assert!(plain.store.get(&key(name)).unwrap().metadata.managed_fields.is_some());
        assert!(stripped.store.get(&key(name)).unwrap().metadata.managed_fields.is_none());
    }
}
