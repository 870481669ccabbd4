//! The Rust side of the comparison: subjects, workloads, and how to build the Go side.

pub mod go;
pub mod request;
pub mod subjects;
pub mod threaded;
pub mod work;
#[path = "../../workloads/mod.rs"]
pub mod workloads;

/// The counterpart of Go's `metav1.PartialObjectMetadata`.
pub type Object = kube::core::PartialObjectMeta<k8s_openapi::api::core::v1::Pod>;
