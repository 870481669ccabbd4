//! The five children of a shop, without a namespace or an owner.

use std::collections::BTreeMap;
use std::fmt::Write;

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec};
use k8s_openapi::api::core::v1::{
    ConfigMap, ConfigMapVolumeSource, Container, ContainerPort, EnvVar, HTTPGetAction, PodSpec,
    PodTemplateSpec, Probe, ResourceRequirements, Service, ServiceAccount, ServicePort,
    ServiceSpec, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::shop::Shop;

pub fn account(shop: &Shop) -> ServiceAccount {
    ServiceAccount {
        metadata: metadata(shop, ""),
        automount_service_account_token: Some(false),
        ..Default::default()
    }
}

pub fn settings(shop: &Shop) -> ConfigMap {
    let data = Some(shop.spec.settings.clone());
    ConfigMap { metadata: metadata(shop, "-settings"), data, ..Default::default() }
}

pub fn catalogue(shop: &Shop) -> ConfigMap {
    let mut rows = String::new();
    for product in &shop.spec.products {
        writeln!(rows, "{},{},{}", product.sku, product.title, product.cents).unwrap();
    }
    let data = Some([("products.csv".into(), rows)].into());
    ConfigMap { metadata: metadata(shop, "-catalogue"), data, ..Default::default() }
}

pub fn service(shop: &Shop) -> Service {
    let port = |name: &str, port| ServicePort {
        name: Some(name.into()),
        port,
        target_port: Some(IntOrString::String(name.into())),
        protocol: Some("TCP".into()),
        ..Default::default()
    };
    let spec = ServiceSpec {
        selector: Some(selector(shop)),
        ports: Some(vec![port("http", 80), port("metrics", 9090)]),
        ..Default::default()
    };
    Service { metadata: metadata(shop, ""), spec: Some(spec), status: None }
}

pub fn deployment(shop: &Shop) -> Deployment {
    let volume = |name: &str| Volume {
        name: name.into(),
        config_map: Some(ConfigMapVolumeSource {
            name: format!("{}-{name}", shop.name_any()),
            ..Default::default()
        }),
        ..Default::default()
    };
    let pod = PodSpec {
        service_account_name: Some(shop.name_any()),
        containers: vec![container(shop)],
        volumes: Some(vec![volume("settings"), volume("catalogue")]),
        ..Default::default()
    };
    let spec = DeploymentSpec {
        replicas: Some(shop.spec.replicas),
        selector: LabelSelector { match_labels: Some(selector(shop)), ..Default::default() },
        template: PodTemplateSpec {
            metadata: Some(ObjectMeta { labels: Some(labels(shop)), ..Default::default() }),
            spec: Some(pod),
        },
        ..Default::default()
    };
    Deployment { metadata: metadata(shop, ""), spec, status: None }
}

fn container(shop: &Shop) -> Container {
    let variable = |name: &str, value: &str| EnvVar {
        name: name.into(),
        value: Some(value.into()),
        value_from: None,
    };
    let port = |name: &str, container_port| ContainerPort {
        name: Some(name.into()),
        container_port,
        protocol: Some("TCP".into()),
        ..Default::default()
    };
    let mount = |name: &str| VolumeMount {
        name: name.into(),
        mount_path: format!("/etc/shop/{name}"),
        read_only: Some(true),
        ..Default::default()
    };
    Container {
        name: "web".into(),
        image: Some(shop.spec.image.clone()),
        args: Some(["serve", "--port=8080", "--metrics-port=9090"].map(String::from).into()),
        env: Some(vec![
            variable("SHOP_NAME", &shop.name_any()),
            variable("SHOP_DOMAIN", &shop.spec.domain),
            variable("SETTINGS_DIR", "/etc/shop/settings"),
            variable("CATALOGUE_DIR", "/etc/shop/catalogue"),
        ]),
        ports: Some(vec![port("http", 8080), port("metrics", 9090)]),
        resources: Some(ResourceRequirements {
            requests: Some(amounts("100m", "128Mi")),
            limits: Some(amounts("1", "512Mi")),
            ..Default::default()
        }),
        readiness_probe: Some(probe("/readyz")),
        liveness_probe: Some(probe("/healthz")),
        volume_mounts: Some(vec![mount("settings"), mount("catalogue")]),
        ..Default::default()
    }
}

fn amounts(cpu: &str, memory: &str) -> BTreeMap<String, Quantity> {
    [("cpu".into(), Quantity(cpu.into())), ("memory".into(), Quantity(memory.into()))].into()
}

fn probe(path: &str) -> Probe {
    let port = IntOrString::String("http".into());
    let get = HTTPGetAction { path: Some(path.into()), port, ..Default::default() };
    Probe { http_get: Some(get), ..Default::default() }
}

fn metadata(shop: &Shop, suffix: &str) -> ObjectMeta {
    let name = Some(shop.name_any() + suffix);
    ObjectMeta { name, labels: Some(labels(shop)), ..Default::default() }
}

fn selector(shop: &Shop) -> BTreeMap<String, String> {
    BTreeMap::from([
        ("app.kubernetes.io/name".into(), "shop".into()),
        ("app.kubernetes.io/instance".into(), shop.name_any()),
    ])
}

fn labels(shop: &Shop) -> BTreeMap<String, String> {
    let mut labels = selector(shop);
    labels.insert("app.kubernetes.io/part-of".into(), "storefront".into());
    labels
}
