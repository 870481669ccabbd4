//! Prepares a cluster, and creates and edits its shops.

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::harness::{Cluster, User, create, edit, eventually};
use crate::shop::Shop;

const NAMESPACES: usize = 20;

pub struct Shops {
    pub admin: Client,
    pub count: usize,
}

impl Shops {
    /// Also lets the guest do anything.
    pub async fn create(cluster: &Cluster, count: usize) -> Self {
        let admin = cluster.admin().await;
        let definitions = Api::<CustomResourceDefinition>::all(admin.clone());
        let definition = serde_saphyr::from_str(include_str!("crd.yaml")).unwrap();
        create(&definitions, "shops.example.com", definition).await;
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": "guest"}],
        });
        create(&Api::<ClusterRoleBinding>::all(admin.clone()), "operator", binding).await;
        for n in 0..NAMESPACES {
            create(&Api::<Namespace>::all(admin.clone()), &namespace(n), json!({})).await;
        }
        let as_guest = Api::<Shop>::all(cluster.client(User::Guest).await);
        eventually("shops are served", async || as_guest.list(&ListParams::default()).await).await;

        let shops = Self { admin, count };
        let one = async |n| drop(create(&shops.api(n), &name(n), body(n)).await);
        stream::iter(0..count).for_each_concurrent(8, one).await;
        shops
    }

    /// Changes what each shop's Deployment and one of its ConfigMaps must hold.
    pub async fn edit_all(&self) {
        let spec = json!({"image": image("2.0.0"), "settings": {"theme": "winter"}});
        let one = async |n| drop(edit(&self.api(n), &name(n), json!({"spec": spec})).await);
        stream::iter(0..self.count).for_each_concurrent(8, one).await;
    }

    fn api(&self, n: usize) -> Api<DynamicObject> {
        Api::namespaced_with(self.admin.clone(), &namespace(n), &ApiResource::erase::<Shop>(&()))
    }
}

fn namespace(n: usize) -> String {
    format!("team-{:02}", n % NAMESPACES)
}

fn name(n: usize) -> String {
    format!("shop-{n:04}")
}

fn image(version: &str) -> String {
    format!("registry.example.com/storefront/web:{version}")
}

fn body(n: usize) -> Value {
    let name = name(n);
    let product = |item: usize| {
        let title = format!("Article {item} from the collection of {name}");
        json!({"sku": format!("SKU-{n:04}-{item:03}"), "title": title, "cents": 499 + 37 * item + n})
    };
    let spec = json!({
        "image": image("1.9.3"),
        "replicas": 2 + n % 3,
        "domain": format!("{name}.shops.example.com"),
        "settings": {
            "theme": "autumn",
            "currency": "EUR",
            "locales": "en-GB,de-DE,fr-FR",
            "database-url": format!("postgres://db.{}.svc:5432/{name}", namespace(n)),
            "assets-url": format!("https://assets.example.com/{name}"),
            "support-address": format!("help@{name}.example.com"),
            "session-timeout": "30m",
            "log-level": "info",
        },
        "products": Vec::from_iter((0..10).map(product)),
    });
    json!({"apiVersion": "example.com/v1", "kind": "Shop", "spec": spec})
}
