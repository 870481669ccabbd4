//! Checks on the server that an operator has done all of its work.

use std::collections::HashMap;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Service, ServiceAccount};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use crate::children;
use crate::shop::{READY, Shop};
use crate::shops::Shops;

/// Panics if a child or a status is missing or wrong. Returns the number of surplus children.
pub async fn verify(shops: &Shops) -> usize {
    let list = Api::<Shop>::all(shops.admin.clone()).list(&ListParams::default()).await.unwrap();
    assert_eq!(list.items.len(), shops.count);
    let mut found = children_on_server(shops).await;
    for shop in &list {
        let (generation, (type_, reason, message)) = (shop.metadata.generation, READY);
        let ready = json!({
            "type": type_, "status": "True", "reason": reason, "message": message,
            "observedGeneration": generation,
        });
        let status = json!({"observedGeneration": generation, "conditions": [ready]});
        assert!(holds(&json!(shop.status), &status), "the status is wrong: {shop:?}");

        for mut child in [
            json!(children::account(shop)),
            json!(children::settings(shop)),
            json!(children::catalogue(shop)),
            json!(children::deployment(shop)),
            json!(children::service(shop)),
        ] {
            child["metadata"]["namespace"] = json!(shop.namespace());
            child["metadata"]["ownerReferences"] = json!([{"uid": shop.uid(), "controller": true}]);
            let actual = found.remove(&identity(&child)).unwrap_or_default();
            assert!(holds(&actual, &child), "wanted {child}, found {actual}");
        }
    }
    found.len()
}

async fn children_on_server(shops: &Shops) -> HashMap<String, Value> {
    let params = ListParams::default().labels("app.kubernetes.io/name=shop");
    let mut found = HashMap::new();
    for kind in
        [erase::<ServiceAccount>(), erase::<ConfigMap>(), erase::<Deployment>(), erase::<Service>()]
    {
        let api = Api::<DynamicObject>::all_with(shops.admin.clone(), &kind);
        for child in api.list(&params).await.unwrap() {
            let mut child = json!(child);
            child["apiVersion"] = json!(kind.api_version);
            child["kind"] = json!(kind.kind);
            found.insert(identity(&child), child);
        }
    }
    found
}

fn erase<T: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<T>(&())
}

fn identity(child: &Value) -> String {
    format!("{} {} {}", child["kind"], child["metadata"]["namespace"], child["metadata"]["name"])
}

/// Whether `actual` equals `wanted`, apart from fields that `wanted` does not have.
fn holds(actual: &Value, wanted: &Value) -> bool {
    match (actual, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, it)| holds(&actual[name], it)),
        (Value::Array(actual), Value::Array(wanted)) => {
            actual.len() == wanted.len() && actual.iter().zip(wanted).all(|(a, b)| holds(a, b))
        }
        _ => actual == wanted,
    }
}
