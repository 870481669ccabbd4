//! The fields that handlers read, and the digests that Go's `podserver` computes too.

use std::ops::Deref;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;
use serde::Deserialize;

/// What a slim type declares of a Pod's `spec`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Option<String>,
}

/// What a slim type declares of a Pod's `status`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub phase: Option<String>,
    #[serde(rename = "podIP")]
    pub pod_ip: Option<String>,
}

/// A Pod in any form.
pub trait Viewed {
    /// The namespace, the name, the uid and the version.
    fn names(&self) -> [Option<&str>; 4];

    /// The node, the phase, the IP address and the name of the first owner.
    fn view(&self) -> [Option<&str>; 4];

    /// What the digest covers besides, in a form that has more.
    fn rest(&self) -> Vec<String> {
        Vec::new()
    }
}

impl Viewed for Pod {
    fn names(&self) -> [Option<&str>; 4] {
        names(&self.metadata)
    }

    fn view(&self) -> [Option<&str>; 4] {
        let status = self.status.as_ref();
        [
            self.spec.as_ref().and_then(|spec| spec.node_name.as_deref()),
            status.and_then(|status| status.phase.as_deref()),
            status.and_then(|status| status.pod_ip.as_deref()),
            first_owner(&self.metadata),
        ]
    }

    fn rest(&self) -> Vec<String> {
        let container = self.status.as_ref().and_then(|it| it.container_statuses.as_ref()?.first());
        let id = container.and_then(|container| container.container_id.clone());
        let managers = self.metadata.managed_fields.as_ref().map_or(0, Vec::len);
        vec![id.unwrap_or_default(), managers.to_string()]
    }
}

pub fn names(
    ObjectMeta { namespace, name, uid, resource_version, .. }: &ObjectMeta,
) -> [Option<&str>; 4] {
    [namespace, name, uid, resource_version].map(Option::as_deref)
}

pub fn first_owner(metadata: &ObjectMeta) -> Option<&str> {
    Some(&metadata.owner_references.as_ref()?.first()?.name)
}

/// The sum of an FNV-1a hash for each Pod.
pub fn digest(pods: impl IntoIterator<Item: Deref<Target: Viewed>>) -> u64 {
    let hash = |text: String| {
        let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        text.bytes().fold(0xcbf2_9ce4_8422_2325, mix)
    };
    pods.into_iter().map(|pod| hash(text(&*pod))).fold(0, u64::wrapping_add)
}

fn text(pod: &(impl Viewed + ?Sized)) -> String {
    let (names, rest) = (pod.names(), pod.rest());
    let fields = names.into_iter().chain(pod.view()).map(Option::unwrap_or_default);
    fields.chain(rest.iter().map(String::as_str)).collect::<Vec<_>>().join(" ")
}
