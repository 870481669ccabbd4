//! The checks that an object of any kind has to pass before it is stored.

use serde_json::Value;

use super::json::{FINALIZERS, NAME, NAMESPACE, OWNERS, at, elements, members, text};
use super::kinds::CRD;
use super::resource::Resource;
use super::schema::Place;
use crate::kube::is_namespace_name;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const MAX_DATA_BYTES: usize = 1 << 20;

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

/// `old` is null for a new object. The error names the field and the cause.
pub(super) fn validate(resource: &Resource, old: &Value, new: &Value) -> Result<(), String> {
    if old.is_null() {
        check_name(resource, text(new, NAME))?;
        let namespace = text(new, NAMESPACE);
        ensure!(
            namespace.is_empty() || is_namespace_name(namespace),
            "metadata.namespace: {namespace:?} is not a DNS label"
        );
    } else if let Some(field) = resource.changed_immutable(old, new) {
        return Err(format!("{field}: field is immutable"));
    }
    for path in [
        &["metadata"][..],
        &["spec", "template", "metadata"],
        &["spec", "jobTemplate", "spec", "template", "metadata"],
    ] {
        if path.len() == 1 || !resource.is_custom() {
            check_maps(at(new, path)).map_err(|why| format!("{}.{why}", path.join(".")))?;
        }
    }
    check_lists(resource, new)?;
    match resource.built_in() {
        "" => resource.schema.check(new, old, Place::Root),
        "ConfigMap" | "Secret" => check_data(resource, new),
        CRD => check_definition(new),
        "Event" if !resource.group().is_empty() => {
            ensure!(text(new, &["note"]).len() <= 1024, "note: can have at most 1024 bytes");
            ensure!(text(new, &["reason"]).len() <= 128, "reason: can have at most 128 bytes");
            Ok(())
        }
        "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" | "Job" => {
            let labels = at(new, &["spec", "template", "metadata", "labels"]);
            let mut wanted = members(new, &["spec", "selector", "matchLabels"]);
            let is_match = wanted.all(|(key, value)| at(labels, &[key]) == value);
            ensure!(
                is_match,
                "spec.template.metadata.labels: `selector` does not match template `labels`"
            );
            Ok(())
        }
        _ => Ok(()),
    }
}

fn check_name(resource: &Resource, name: &str) -> Result<(), String> {
    let is_segment = || !["", ".", ".."].contains(&name) && !name.contains(['/', '%']);
    let (is_valid, what) = match resource.built_in() {
        _ if resource.group() == "rbac.authorization.k8s.io" => (is_segment(), "a path segment"),
        "APIService" | "CertificateSigningRequest" | "IPAddress" | "PodDisruptionBudget" => {
            (is_segment(), "a path segment")
        }
        "Event" if resource.group().is_empty() => (is_segment(), "a path segment"),
        "Service" => (
            is_namespace_name(name) && name.starts_with(char::is_alphabetic),
            "a DNS label that starts with a letter",
        ),
        "Namespace" | "StatefulSet" => (is_namespace_name(name), "a DNS label"),
        // Its Pods get the name as a label, and a CronJob's Jobs get a suffix too.
        "Job" => (is_subdomain(name) && name.len() <= 63, "a DNS subdomain of up to 63 characters"),
        "CronJob" => {
            (is_subdomain(name) && name.len() <= 52, "a DNS subdomain of up to 52 characters")
        }
        _ => (is_subdomain(name), "a DNS subdomain"),
    };
    ensure!(is_valid, "metadata.name: {name:?} is not {what}");
    Ok(())
}

fn check_maps(metadata: &Value) -> Result<(), String> {
    for (key, value) in members(metadata, &["labels"]) {
        let value = value.as_str().unwrap_or_default();
        ensure!(is_qualified(key), "labels: {key:?} is not a qualified name");
        ensure!(
            value.is_empty() || is_word(value),
            "labels: the value of {key:?} must be up to 63 letters, digits, '-', '_' and '.', and start and end with a letter or a digit"
        );
    }
    let mut bytes = 0;
    for (key, value) in members(metadata, &["annotations"]) {
        ensure!(is_qualified(&key.to_lowercase()), "annotations: {key:?} is not a qualified name");
        bytes += key.len() + value.as_str().map_or(0, str::len);
    }
    ensure!(
        bytes <= MAX_ANNOTATION_BYTES,
        "annotations: may not be more than {MAX_ANNOTATION_BYTES} bytes"
    );
    Ok(())
}

fn check_lists(resource: &Resource, object: &Value) -> Result<(), String> {
    // These groups check their metadata with code that does not ask for a domain.
    let is_lenient = resource.is_custom()
        || resource.is_lease()
        || matches!(
            resource.group(),
            "apiextensions.k8s.io" | "apiregistration.k8s.io" | "admissionregistration.k8s.io"
        );
    let finalizers = Vec::from_iter(elements(object, FINALIZERS).iter().filter_map(Value::as_str));
    for name in &finalizers {
        let is_standard = ["kubernetes", "orphan", "foregroundDeletion"].contains(name);
        ensure!(
            is_qualified(name) && (is_lenient || is_standard || name.contains('/')),
            "metadata.finalizers: {name:?} is not a fully qualified name, such as \"example.com/cleanup\""
        );
    }
    let has_both = finalizers.contains(&"orphan") && finalizers.contains(&"foregroundDeletion");
    ensure!(!has_both, "metadata.finalizers: orphan and foregroundDeletion cannot both be set");
    let owners = elements(object, OWNERS);
    for field in ["apiVersion", "kind", "name", "uid"] {
        let is_set = owners.iter().all(|owner| !text(owner, &[field]).is_empty());
        ensure!(is_set, "metadata.ownerReferences.{field}: must not be empty");
    }
    let controllers = owners.iter().filter(|owner| at(owner, &["controller"]) == true).count();
    ensure!(
        controllers <= 1,
        "metadata.ownerReferences: only one reference can have controller set to true"
    );
    Ok(())
}

fn check_data(resource: &Resource, object: &Value) -> Result<(), String> {
    let mut bytes = 0;
    for (field, is_encoded) in [("data", resource.kind == "Secret"), ("binaryData", true)] {
        for (key, value) in members(object, &[field]) {
            let is_key = (1..=253).contains(&key.len()) && key != "." && !key.starts_with("..");
            ensure!(is_key && key.bytes().all(is_word_byte), "{field}: {key:?} is not a valid key");
            let value = value.as_str().unwrap_or_default();
            bytes +=
                if is_encoded { value.trim_end_matches('=').len() * 3 / 4 } else { value.len() };
        }
    }
    ensure!(bytes <= MAX_DATA_BYTES, "data: may not be more than {MAX_DATA_BYTES} bytes");
    Ok(())
}

fn check_definition(definition: &Value) -> Result<(), String> {
    let (spec, versions) = (at(definition, &["spec"]), elements(definition, &["spec", "versions"]));
    let name = format!("{}.{}", text(spec, &["names", "plural"]), text(spec, &["group"]));
    ensure!(text(definition, NAME) == name, "metadata.name: must be {name:?}");
    ensure!(
        text(spec, &["group"]).contains('.'),
        "spec.group: must be a domain with at least one dot"
    );
    ensure!(
        matches!(text(spec, &["scope"]), "Namespaced" | "Cluster"),
        "spec.scope: must be Namespaced or Cluster"
    );
    let stored = versions.iter().filter(|version| at(version, &["storage"]) == true).count();
    ensure!(stored == 1, "spec.versions: exactly one must be for storage");
    Ok(())
}

fn is_subdomain(name: &str) -> bool {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let is_part = |part: &str| {
        !part.is_empty() && part.bytes().all(is_allowed) && part.trim_matches('-') == part
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')
}

fn is_word(word: &str) -> bool {
    (1..=63).contains(&word.len())
        && word.bytes().all(is_word_byte)
        && word.trim_matches(['-', '_', '.']) == word
}

fn is_qualified(name: &str) -> bool {
    name.split_once('/')
        .map_or_else(|| is_word(name), |(prefix, name)| is_subdomain(prefix) && is_word(name))
}
