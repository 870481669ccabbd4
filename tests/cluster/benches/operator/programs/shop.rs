//! The custom resource. `crd.yaml` describes it to the server.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::Resource;
use kube::core::{NamespaceResourceScope, ObjectMeta};
use serde::{Deserialize, Serialize};

/// The type, the reason and the message of a shop's one condition.
pub const READY: (&str, &str, &str) = ("Ready", "Applied", "All children are up to date");

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Shop {
    pub metadata: ObjectMeta,
    pub spec: ShopSpec,
    #[serde(default)]
    pub status: ShopStatus,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ShopSpec {
    pub image: String,
    pub replicas: i32,
    pub domain: String,
    pub settings: BTreeMap<String, String>,
    pub products: Vec<Product>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Product {
    pub sku: String,
    pub title: String,
    pub cents: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ShopStatus {
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
}

impl Resource for Shop {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }

    fn group(_: &()) -> Cow<'_, str> {
        Cow::Borrowed("example.com")
    }

    fn version(_: &()) -> Cow<'_, str> {
        Cow::Borrowed("v1")
    }

    fn kind(_: &()) -> Cow<'_, str> {
        Cow::Borrowed("Shop")
    }

    fn plural(_: &()) -> Cow<'_, str> {
        Cow::Borrowed("shops")
    }
}
