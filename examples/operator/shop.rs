//! The custom resources. `crd.yaml` and `voucher-crd.yaml` describe them to the server.
//!
//! kube's `CustomResource` derive can write these types and those files for you.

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

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Voucher {
    pub metadata: ObjectMeta,
    pub spec: VoucherSpec,
    #[serde(default)]
    pub status: VoucherStatus,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct VoucherSpec {
    pub percent: u8,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct VoucherStatus {
    #[serde(default)]
    pub text: String,
}

macro_rules! resource {
    ($kind:ident, $plural:literal) => {
        impl k8s_openapi::Resource for $kind {
            const API_VERSION: &str = "example.com/v1";
            const GROUP: &str = "example.com";
            const VERSION: &str = "v1";
            const KIND: &str = stringify!($kind);
            const URL_PATH_SEGMENT: &str = $plural;
            type Scope = k8s_openapi::NamespaceResourceScope;
        }

        impl k8s_openapi::Metadata for $kind {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

resource!(Shop, "shops");
resource!(Voucher, "vouchers");
