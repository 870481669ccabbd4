//! The `Object` of the benchmarks that are built without kube.

/// The fields of a Kubernetes object that the workloads use.
#[derive(Default)]
pub struct Object {
    pub metadata: Metadata,
}

#[derive(Default)]
pub struct Metadata {
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub uid: Option<String>,
    pub resource_version: Option<String>,
}
