//! The objects that a shop consists of.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::ResourceExt;
use serde_json::{Result, from_value, json};

use super::shop::Shop;

/// The name has a hash of the content, so that a new greeting makes the Deployment roll out.
pub fn page(shop: &Shop) -> Result<ConfigMap> {
    let fnv = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = shop.spec.greeting.bytes().fold(0x811c_9dc5, fnv);
    from_value(json!({
        "metadata": {"name": format!("{}-{hash:08x}", shop.name_any())},
        "data": {"index.html": shop.spec.greeting},
    }))
}

pub fn deployment(shop: &Shop, page: &ConfigMap) -> Result<Deployment> {
    let labels = json!({"example.com/shop": shop.name_any()});
    let mount = json!({"name": "page", "mountPath": "/usr/share/nginx/html"});
    let pod = json!({
        "containers": [{"name": "web", "image": "nginx:1.29", "volumeMounts": [mount]}],
        "volumes": [{"name": "page", "configMap": {"name": page.name_any()}}],
    });
    from_value(json!({
        "metadata": {"name": shop.name_any()},
        "spec": {
            "replicas": shop.spec.replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }))
}

pub fn service(shop: &Shop) -> Result<Service> {
    from_value(json!({
        "metadata": {"name": shop.name_any()},
        "spec": {
            "selector": {"example.com/shop": shop.name_any()},
            "ports": [{"port": 80, "protocol": "TCP"}],
        },
    }))
}

/// Returns `true` if the Deployment has just `replicas` Pods, all up to date and available.
pub fn is_rolled_out(web: &Deployment, replicas: i32) -> bool {
    web.status.as_ref().is_some_and(|status| {
        let counts = [status.replicas, status.updated_replicas, status.available_replicas];
        status.observed_generation == web.metadata.generation
            && counts.map(Option::unwrap_or_default) == [replicas; 3]
    })
}
