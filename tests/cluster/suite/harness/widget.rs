//! A custom resource whose schema lets in more than its Rust type does.

use std::borrow::Cow;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, ListParams, ObjectMeta};
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{create, eventually};

#[derive(Clone, Debug, Deserialize)]
pub struct Widget {
    pub metadata: ObjectMeta,
    pub size: u32,
}

impl Widget {
    /// Defines the resource. What is written through the `Api` that it returns need not decode.
    pub async fn install(admin: &Client) -> Api<DynamicObject> {
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let definition = json!({"spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [
                {"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}},
            ],
        }});
        let definitions = Api::<CustomResourceDefinition>::all(admin.clone());
        create(&definitions, "widgets.example.com", definition).await;
        let api = Api::default_namespaced_with(admin.clone(), &ApiResource::erase::<Self>(&()));
        eventually("widgets are served", async || api.list(&ListParams::default()).await).await;
        api
    }

    pub fn sized(size: impl Into<Value>) -> Value {
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "size": size.into()})
    }
}

impl Resource for Widget {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Widget".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "example.com".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "widgets".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
