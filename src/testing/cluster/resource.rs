//! The resources that the server serves, and what sets them apart.

use std::sync::{Arc, LazyLock};

use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;

use super::json::{at, elements, text};
use super::status::Refusal;

/// Each line has an API version and its kinds. After a kind's colon, `c` means cluster-scoped, `s`
/// that it has a status subresource, `g` that it has a generation, `d` that a delete answers with the
/// object, and `v` that a replacement must name a version.
const BUILT_IN: &str = "\
v1 ConfigMap Secret Event Endpoints LimitRange PodTemplate:gd ServiceAccount:d Pod:sgd Service:sd
v1 PersistentVolumeClaim:sd PersistentVolume:csd Namespace:csd Node:cs ResourceQuota:sd
apps/v1 Deployment:sg StatefulSet:sg DaemonSet:sg ReplicaSet:sg ControllerRevision
batch/v1 Job:sg CronJob:sg
autoscaling/v2 HorizontalPodAutoscaler:s
policy/v1 PodDisruptionBudget:sgv
networking.k8s.io/v1 Ingress:sg NetworkPolicy:g IngressClass:cg
discovery.k8s.io/v1 EndpointSlice:g
storage.k8s.io/v1 StorageClass:cd
rbac.authorization.k8s.io/v1 Role RoleBinding ClusterRole:c ClusterRoleBinding:c
coordination.k8s.io/v1 Lease:v
events.k8s.io/v1 Event
apiextensions.k8s.io/v1 CustomResourceDefinition:csgv";

pub(crate) struct Resource {
    pub(super) api_version: String,
    pub(crate) kind: String,
    pub(super) plural: String,
    pub(super) is_namespaced: bool,
    pub(super) has_status: bool,
    pub(super) has_generation: bool,
    pub(super) returns_deleted: bool,
    pub(super) needs_version: bool,
    /// The schema of a custom resource. It is `None` for a built-in one.
    pub(super) schema: Option<Value>,
    /// Whether it has other versions, which would need a conversion.
    has_other_versions: bool,
}

impl Resource {
    pub(crate) fn is_built_in(&self, kind: &str) -> bool {
        self.schema.is_none() && self.kind == kind
    }

    pub(crate) fn is_lease(&self) -> bool {
        self.is_built_in("Lease")
    }

    pub(crate) fn is_event(&self) -> bool {
        self.is_built_in("Event")
    }
}

#[derive(Default)]
pub(super) struct Resources {
    custom: Vec<Arc<Resource>>,
}

impl Resources {
    pub(super) fn by_plural(
        &self,
        api_version: &str,
        plural: &str,
    ) -> Result<Arc<Resource>, Refusal> {
        self.find(api_version, plural, |resource| resource.plural == plural)
    }

    pub(super) fn by_kind(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Refusal> {
        self.find(api_version, kind, |resource| resource.kind == kind)
    }

    /// Serves the storage version of a CustomResourceDefinition.
    pub(super) fn define(&mut self, definition: &Value) -> Result<(), Refusal> {
        let (spec, versions) =
            (at(definition, &["spec"]), elements(definition, &["spec", "versions"]));
        let version = versions.iter().find(|version| at(version, &["storage"]) == true);
        let version =
            version.ok_or_else(|| Refusal::invalid("spec.versions: one must be for storage"))?;
        self.custom.push(Arc::new(Resource {
            api_version: format!("{}/{}", text(spec, &["group"]), text(version, &["name"])),
            kind: text(spec, &["names", "kind"]).to_owned(),
            plural: text(spec, &["names", "plural"]).to_owned(),
            is_namespaced: text(spec, &["scope"]) == "Namespaced",
            has_status: !at(version, &["subresources", "status"]).is_null(),
            has_generation: true,
            returns_deleted: false,
            needs_version: true,
            schema: Some(at(version, &["schema", "openAPIV3Schema"]).clone()),
            has_other_versions: versions.len() > 1,
        }));
        Ok(())
    }

    fn find(
        &self,
        api_version: &str,
        name: &str,
        has_name: impl Fn(&Resource) -> bool,
    ) -> Result<Arc<Resource>, Refusal> {
        static ALL_BUILT_IN: LazyLock<Vec<Arc<Resource>>> = LazyLock::new(built_in);
        let named = || self.custom.iter().chain(&*ALL_BUILT_IN).filter(|known| has_name(known));
        if let Some(resource) = named().find(|known| known.api_version == api_version) {
            return Ok(Arc::clone(resource));
        }
        let group = group_of(api_version);
        Err(
            if named()
                .any(|known| known.has_other_versions && group_of(&known.api_version) == group)
            {
                Refusal::not_modelled(format_args!("the conversion of {name} to {api_version}"))
            } else if !group.contains('.')
                || ALL_BUILT_IN.iter().any(|known| group_of(&known.api_version) == group)
            {
                Refusal::not_modelled(format_args!("{name} in {api_version}"))
            } else if group.ends_with(".k8s.io") {
                Refusal::not_modelled(format_args!(
                    "{name} in {api_version}, unless you load a CRD for it"
                ))
            } else {
                Refusal::new(
                    404,
                    "NotFound",
                    format_args!("no CRD defines {name} in {api_version}"),
                )
            },
        )
    }
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

fn built_in() -> Vec<Arc<Resource>> {
    let resource = |api_version: &str, entry: &str| {
        let (kind, flags) = entry.split_once(':').unwrap_or((entry, ""));
        Arc::new(Resource {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            plural: ApiResource::from_gvk(&GroupVersionKind::gvk("", "", kind)).plural,
            is_namespaced: !flags.contains('c'),
            has_status: flags.contains('s'),
            has_generation: flags.contains('g'),
            returns_deleted: flags.contains('d'),
            needs_version: flags.contains('v'),
            schema: None,
            has_other_versions: false,
        })
    };
    let lines = BUILT_IN.lines().filter_map(|line| line.split_once(' '));
    lines
        .flat_map(|(version, kinds)| kinds.split(' ').map(move |kind| resource(version, kind)))
        .collect()
}
