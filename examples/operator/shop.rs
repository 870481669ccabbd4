//! The custom resource. `crd.yaml` describes it to the server.
//!
//! kube's `CustomResource` derive can write both for you.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Shop {
    pub metadata: ObjectMeta,
    pub spec: ShopSpec,
    #[serde(default)]
    pub status: ShopStatus,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ShopSpec {
    /// The text of the shop's front page.
    pub greeting: String,
    pub replicas: i32,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct ShopStatus {
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

impl k8s_openapi::Resource for Shop {
    const API_VERSION: &str = "example.com/v1";
    const GROUP: &str = "example.com";
    const VERSION: &str = "v1";
    const KIND: &str = "Shop";
    const URL_PATH_SEGMENT: &str = "shops";
    type Scope = k8s_openapi::NamespaceResourceScope;
}

impl k8s_openapi::Metadata for Shop {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
