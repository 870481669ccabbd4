//! What the server's code does for particular built-in kinds. No document that it serves has these facts.

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::json::{DELETION, NAME, REPLICAS, STATUS, at, copy, elements, put, text};
use super::resource::Resource;

pub(super) const CRD: &str = "CustomResourceDefinition";

/// The names of an Event's fields in the core group, and in `events.k8s.io`.
const EVENT_FIELDS: [[&str; 2]; 7] = [
    ["message", "note"],
    ["involvedObject", "regarding"],
    ["reportingComponent", "reportingController"],
    ["source", "deprecatedSource"],
    ["count", "deprecatedCount"],
    ["firstTimestamp", "deprecatedFirstTimestamp"],
    ["lastTimestamp", "deprecatedLastTimestamp"],
];

impl Resource {
    fn is_one_of(&self, kinds: &str) -> bool {
        kinds.split(' ').any(|kind| kind == self.built_in())
    }

    pub(super) fn has_generation(&self) -> bool {
        self.is_custom()
            || (matches!(self.group(), "apps" | "batch" | "policy") && self.kind != "ControllerRevision")
            || matches!(self.group(), "admissionregistration.k8s.io" | "discovery.k8s.io" | "flowcontrol.apiserver.k8s.io")
            || self.is_one_of("Pod PodTemplate ReplicationController Ingress IngressClass NetworkPolicy PriorityClass CustomResourceDefinition")
    }

    /// Returns `true` if a replacement must name the version that it is based on.
    pub(super) fn needs_version(&self) -> bool {
        self.is_custom()
            || self.group() == "admissionregistration.k8s.io"
            || self.is_one_of(
                "Lease PodDisruptionBudget CustomResourceDefinition APIService RuntimeClass",
            )
    }

    pub(super) fn is_created_by_replacing(&self) -> bool {
        self.group() == "rbac.authorization.k8s.io"
            || self.is_one_of("Service Endpoints Event Lease LimitRange RuntimeClass")
    }

    pub(super) fn orphans_by_default(&self) -> bool {
        self.is_one_of("Job ReplicationController")
    }

    /// Returns the fields that can be selected, besides the name and the namespace.
    pub(super) fn selectable(&self) -> &'static str {
        match self.built_in() {
            "Pod" => "spec.nodeName spec.serviceAccountName status.phase",
            "Secret" => "type",
            "Namespace" => "status.phase",
            "Event" if self.group().is_empty() => {
                "reason type involvedObject.kind involvedObject.namespace involvedObject.name involvedObject.uid"
            }
            "Event" => {
                "reason type regarding.kind regarding.namespace regarding.name regarding.uid"
            }
            _ => "",
        }
    }

    /// Restores the metadata that a write to the status can neither change nor own.
    pub(super) fn keep_from_status(&self, old: &Value, new: &mut Value) {
        match self.built_in() {
            "Deployment" => copy(old, new, &["metadata", "labels"]),
            "Pod" => copy(old, new, &["metadata", "ownerReferences"]),
            _ => {}
        }
    }

    /// Turns an object of another version into one of this.
    pub(super) fn convert(&self, object: &mut Value, from: &Self) {
        put(object, &["apiVersion"], self.api_version.as_str());
        for [core, new] in EVENT_FIELDS.into_iter().filter(|_| self.group() != from.group()) {
            let (from, to) = if self.group().is_empty() { (new, core) } else { (core, new) };
            let value = object.as_object_mut().and_then(|members| members.remove(from));
            put(object, &[to], value);
        }
        self.schema.normalize(object);
    }

    /// Fills in what decoding an object does, beyond its schema.
    pub(super) fn complete(&self, object: &mut Value) {
        let or_else = |object: &mut Value, path: &[&str], default: String| {
            if text(object, path).is_empty() {
                put(object, path, default);
            }
        };
        match self.built_in() {
            "Secret" => {
                let strings =
                    object.as_object_mut().and_then(|members| members.remove("stringData"));
                for (name, string) in strings.iter().filter_map(Value::as_object).flatten() {
                    let bytes = ByteString(string.as_str().unwrap_or_default().into());
                    put(object, &["data", name], json!(bytes));
                }
                or_else(object, &["type"], "Opaque".to_owned());
            }
            CRD => {
                let kind = text(object, &["spec", "names", "kind"]).to_owned();
                or_else(object, &["spec", "names", "singular"], kind.to_lowercase());
                or_else(object, &["spec", "names", "listKind"], format!("{kind}List"));
            }
            "Deployment" | "ReplicaSet" | "StatefulSet" if at(object, REPLICAS).is_null() => {
                put(object, REPLICAS, 1);
            }
            "Job" if at(object, &["metadata", "labels"]).is_null() => {
                let labels = at(object, &["spec", "template", "metadata", "labels"]).clone();
                put(object, &["metadata", "labels"], labels);
            }
            "Namespace" => {
                let name = Some(text(object, NAME).to_owned()).filter(|name| !name.is_empty());
                put(object, &["metadata", "labels", "kubernetes.io/metadata.name"], name);
            }
            _ => {}
        }
    }

    /// Sets what only the server and its own controllers decide.
    pub(super) fn keep_status(&self, object: &mut Value) {
        let is_deleting = !at(object, DELETION).is_null();
        match self.built_in() {
            "Namespace" if is_deleting => put(object, &["status", "phase"], "Terminating"),
            "Namespace" => {
                put(object, &["status", "phase"], "Active");
                put(object, &["spec", "finalizers"], ["kubernetes"].as_slice());
            }
            CRD => {
                let since = at(object, super::json::CREATION);
                let condition = |(name, reason): (&str, &str)| json!({"type": name, "status": "True", "reason": reason, "lastTransitionTime": since});
                let conditions =
                    [("NamesAccepted", "NoConflicts"), ("Established", "InitialNamesAccepted")];
                let versions = elements(object, &["spec", "versions"]).iter();
                let storage =
                    versions.filter(|it| at(it, &["storage"]) == true).map(|it| at(it, &["name"]));
                let mut stored = elements(object, &["status", "storedVersions"]).to_vec();
                stored
                    .extend(Vec::from_iter(storage.filter(|name| !stored.contains(name)).cloned()));
                let names = at(object, &["spec", "names"]);
                let status = json!({"acceptedNames": names, "storedVersions": stored, "conditions": conditions.map(condition)});
                put(object, STATUS, status);
            }
            _ => {}
        }
    }

    /// Returns a field that differs between `old` and `new`, although it cannot be changed.
    pub(super) fn changed_immutable(&self, old: &Value, new: &Value) -> Option<&'static str> {
        let is_frozen = at(old, &["immutable"]) == true;
        let fields = match self.built_in() {
            "ConfigMap" if is_frozen => "immutable data binaryData",
            "Secret" if is_frozen => "immutable data type",
            "Secret" => "type",
            "Deployment" | "ReplicaSet" | "DaemonSet" => "spec.selector",
            "StatefulSet" => {
                "spec.selector spec.serviceName spec.volumeClaimTemplates spec.podManagementPolicy"
            }
            "Job" => "spec.selector spec.template spec.completionMode spec.podFailurePolicy",
            "Pod" => "spec",
            "Service"
                if [old, new].iter().all(|it| !text(it, &["spec", "clusterIP"]).is_empty()) =>
            {
                "spec.clusterIP"
            }
            "PersistentVolumeClaim" => {
                "spec.accessModes spec.selector spec.volumeMode spec.dataSource"
            }
            "RoleBinding" | "ClusterRoleBinding" => "roleRef",
            "StorageClass" => "provisioner parameters reclaimPolicy volumeBindingMode",
            "ControllerRevision" => "data",
            "Event" if !self.group().is_empty() => {
                "note reason type action regarding related eventTime"
            }
            CRD => "spec.scope spec.group spec.names.plural spec.names.kind",
            _ => "",
        };
        fields.split_terminator(' ').find(|field| {
            let path = Vec::from_iter(field.split('.'));
            let [before, after] = [old, new].map(|object| at(object, &path));
            let is_waiting_job = *field == "spec.template" && at(old, &["spec", "suspend"]) == true;
            before != after
                && match *field {
                    "spec" => fixed(before, POD_MUTABLE) != fixed(after, POD_MUTABLE),
                    _ if is_waiting_job => {
                        let [before, after] =
                            [before, after].map(|it| fixed(at(it, &["spec"]), SCHEDULING));
                        before != after
                    }
                    _ => true,
                }
        })
    }
}

const POD_MUTABLE: &str =
    "image activeDeadlineSeconds tolerations terminationGracePeriodSeconds schedulingGates";
const SCHEDULING: &str = "affinity nodeSelector tolerations schedulingGates";

/// Returns a Pod's spec without the fields in `mutable`, which can also be its containers'.
fn fixed(spec: &Value, mutable: &str) -> Value {
    let mut spec = spec.clone();
    for name in mutable.split(' ') {
        put(&mut spec, &[name], Value::Null);
        for list in ["containers", "initContainers"] {
            let containers = spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
            containers.for_each(|container| put(container, &[name], Value::Null));
        }
    }
    spec
}
