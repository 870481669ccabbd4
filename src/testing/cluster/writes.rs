//! Creates, replaces and patches objects.

use std::sync::Arc;

use json_patch::PatchOperation;
use serde_json::{Value, json};

use super::fields::{Managers, Shape, merge};
use super::json::{
    CREATION, DELETION, FINALIZERS, GENERATION, MANAGED_FIELDS, NAME, NAMESPACE, OWNERS,
    SET_BY_SERVER, STATUS, UID, VERSION, at, copy, elements, is_empty, put, remove_nulls, text,
};
use super::objects::{Stored, key};
use super::request::Request;
use super::resource::Resource;
use super::server::ApiServer;
use super::status::Refusal;

pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";
pub(super) const APPLY_PATCH: &str = "application/apply-patch+yaml";

/// The status code and the object to answer with.
type Written = Result<(u16, Arc<Stored>), Refusal>;

impl ApiServer {
    pub(super) fn stored(&self, request: &Request) -> Result<Arc<Stored>, Refusal> {
        let key = key(&request.resource, &request.namespace, &request.name);
        self.objects.current.get(&key).cloned().ok_or_else(|| request.not_found())
    }

    /// `managers` is given if the object comes from an apply.
    pub(super) fn create(
        &mut self,
        request: &Request,
        mut new: Value,
        managers: Option<Managers>,
    ) -> Written {
        let resource = &request.resource;
        self.serial += 1;
        if let ("", prefix) = (text(&new, NAME), text(&new, &["metadata", "generateName"]))
            && !prefix.is_empty()
        {
            let name = format!("{prefix:.58}{:05}", self.serial);
            put(&mut new, NAME, name);
        }
        tidy(request, &mut new)?;
        let (name, has_version) = (text(&new, NAME), !text(&new, VERSION).is_empty());
        let allows_any_name = resource.api_version.starts_with("rbac.") && !name.is_empty();
        if !allows_any_name && (name.len() > 253 || !name.split('.').all(is_label)) {
            return Err(Refusal::invalid(format_args!(
                "metadata.name: {name:?} is not a DNS subdomain"
            )));
        } else if has_version && managers.is_none() {
            return Err(Refusal::new(
                500,
                "InternalError",
                "resourceVersion should not be set on objects to be created",
            ));
        } else if self.objects.current.contains_key(&key(resource, &request.namespace, name)) {
            return Err(Refusal::new(
                409,
                "AlreadyExists",
                format_args!("{} {name:?} already exists", resource.plural),
            ));
        }
        let is_cleared = |path: &&&[&str]| **path != VERSION || !request.is_dry_run();
        SET_BY_SERVER.iter().filter(is_cleared).for_each(|path| put(&mut new, path, Value::Null));
        put(&mut new, UID, format!("00000000-0000-4000-8000-{:012}", self.serial));
        put(&mut new, CREATION, self.timestamp());
        put(&mut new, GENERATION, resource.has_generation.then_some(1));
        if resource.has_status {
            put(&mut new, STATUS, Value::Null);
        }
        let managers =
            managers.unwrap_or_else(|| updated(Managers::default(), request, &Value::Null, &new));
        let new = Stored::new(resource, new, managers);
        if request.is_dry_run() {
            return Ok((201, Arc::new(new)));
        } else if resource.is_built_in("CustomResourceDefinition") {
            self.resources.define(&new.json)?;
        }
        Ok((201, self.objects.store(new)))
    }

    pub(super) fn replace(&mut self, request: &Request) -> Written {
        let mut new = request.body.clone();
        tidy(request, &mut new)?;
        let old = self.stored(request)?;
        if ![old.uid(), ""].contains(&text(&new, UID)) {
            return Err(Refusal::conflict("Precondition failed: the uid has changed"));
        }
        self.update(request, &old, new, None)
    }

    pub(super) fn patch(&mut self, request: &Request) -> Written {
        let (patch, resource) = (&request.body, &request.resource);
        if request.content_type == APPLY_PATCH {
            return self.apply(request);
        } else if request.content_type.contains("strategic") && resource.schema.is_some() {
            return Err(Refusal::new(
                415,
                "UnsupportedMediaType",
                "a custom resource takes no strategic merge patch",
            ));
        }
        let old = self.stored(request)?;
        let mut new = old.json.clone();
        match request.content_type.as_str() {
            MERGE_PATCH => json_patch::merge(&mut new, patch),
            "application/json-patch+json" => json_patch(&mut new, patch)?,
            "application/strategic-merge-patch+json" if patch.to_string().contains("\"$") => {
                return Err(Refusal::not_modelled(
                    "the directives of a strategic merge patch, such as $patch",
                ));
            }
            "application/strategic-merge-patch+json" => merge(&mut new, patch, Shape::of(resource)),
            other => {
                return Err(Refusal::not_modelled(format_args!("a patch of the type {other:?}")));
            }
        }
        tidy(request, &mut new)?;
        self.update(request, &old, new, None)
    }

    fn apply(&mut self, request: &Request) -> Written {
        let (mut wanted, resource) = (request.body.clone(), &request.resource);
        if request.param("fieldManager").is_empty() {
            return Err(Refusal::invalid("fieldManager is required for an apply"));
        } else if ["apiVersion", "kind"].iter().any(|name| text(&wanted, &[name]).is_empty()) {
            return Err(Refusal::bad_request("an apply must name its apiVersion and its kind"));
        } else if !at(&wanted, MANAGED_FIELDS).is_null() {
            return Err(Refusal::bad_request("metadata.managedFields must be nil"));
        }
        if text(&wanted, NAME).is_empty() {
            put(&mut wanted, NAME, request.name.as_str());
        }
        tidy(request, &mut wanted)?;
        let old = self.stored(request);
        let wanted = claimed(request, &json!({}), wanted);
        let (json, mut managers) = old.as_ref().map_or_else(
            |_| (json!({}), Managers::default()),
            |old| (old.json.clone(), old.managers.clone()),
        );
        let (manager, is_forced) = (request.manager(true), request.flag("force"));
        let mut new = managers.apply(&manager, &json, &wanted, is_forced, Shape::of(resource))?;
        match old {
            Ok(old) => {
                tidy(request, &mut new)?;
                self.update(request, &old, new, Some(managers))
            }
            Err(missing) if request.is_status => Err(missing),
            Err(_) if !text(&new, UID).is_empty() => {
                Err(Refusal::conflict("uid mismatch: the object does not exist"))
            }
            Err(_) => self.create(request, new, Some(managers)),
        }
    }

    fn update(
        &mut self,
        request: &Request,
        old: &Arc<Stored>,
        new: Value,
        managers: Option<Managers>,
    ) -> Written {
        let resource = &request.resource;
        match text(&new, VERSION) {
            "" if resource.needs_version => {
                return Err(Refusal::invalid(
                    "metadata.resourceVersion must be specified for an update",
                ));
            }
            version if !["", text(&old.json, VERSION)].contains(&version) => {
                return Err(Refusal::conflict(
                    "the object has been modified; please apply your changes to the latest version and try again",
                ));
            }
            _ => {}
        }
        let mut new = claimed(request, &old.json, new);
        let managers =
            managers.unwrap_or_else(|| updated(old.managers.clone(), request, &old.json, &new));
        if request.is_status {
            copy(&old.json, &mut new, &["metadata"]);
        }
        let is_deleting = !at(&old.json, DELETION).is_null();
        let is_known = |finalizer: &Value| elements(&old.json, FINALIZERS).contains(finalizer);
        if ![old.uid(), ""].contains(&text(&new, UID)) {
            return Err(Refusal::invalid("metadata.uid: field is immutable"));
        } else if is_deleting && !elements(&new, FINALIZERS).iter().all(is_known) {
            return Err(Refusal::invalid(
                "metadata.finalizers: no new finalizers can be added if the object is being deleted",
            ));
        }
        SET_BY_SERVER.iter().for_each(|path| copy(&old.json, &mut new, path));
        if resource.has_generation && spec_of(resource, &new) != spec_of(resource, &old.json) {
            if resource.is_built_in("CustomResourceDefinition") {
                return Err(Refusal::not_modelled("a change to a CustomResourceDefinition"));
            }
            raise_generation(&mut new);
        }
        let new = Stored::new(resource, new, managers);
        Ok((
            200,
            match () {
                () if request.is_dry_run() => Arc::new(new),
                // The answer has the version from before the write.
                () if is_deleting && elements(&new.json, FINALIZERS).is_empty() => {
                    self.objects.remove(old);
                    Arc::new(new)
                }
                () if new.json == old.json && new.managers == old.managers => Arc::clone(old),
                () => self.objects.store(new),
            },
        ))
    }
}

fn is_label(label: &str) -> bool {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    !label.is_empty() && label.bytes().all(is_allowed) && label.trim_matches('-') == label
}

pub(super) fn raise_generation(object: &mut Value) {
    put(object, GENERATION, at(object, GENERATION).as_u64().map(|generation| generation + 1));
}

/// Nothing applies to a Lease in practice, and elections write them all the time.
fn updated(mut managers: Managers, request: &Request, old: &Value, new: &Value) -> Managers {
    if !request.resource.is_lease() {
        managers.update(&request.manager(false), old, new, Shape::of(&request.resource));
    }
    managers
}

/// Returns `new`, but with what the request's subresource cannot own as it is in `old`. As on a real
/// server, a write to the status comes to own the metadata that it names, without changing it.
fn claimed(request: &Request, old: &Value, mut new: Value) -> Value {
    if request.is_status {
        let mut only_status = old.clone();
        [STATUS, &["metadata"]].iter().for_each(|path| copy(&new, &mut only_status, path));
        return only_status;
    } else if request.resource.has_status {
        copy(old, &mut new, STATUS);
    }
    new
}

/// Returns the parts of an object whose change raises its generation.
fn spec_of<'a>(resource: &Resource, object: &'a Value) -> Vec<(&'a str, &'a Value)> {
    let members =
        object.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
    let counts =
        |(name, _): &(&str, _)| *name != "metadata" && !(resource.has_status && *name == "status");
    let annotations =
        resource.is_built_in("Deployment").then(|| ("", at(object, &["metadata", "annotations"])));
    let mut spec: Vec<_> = members.filter(counts).chain(annotations).collect();
    spec.sort_by_key(|(name, _)| *name);
    spec
}

/// Checks that an object is the one that the request names, and drops what a server would not store.
fn tidy(request: &Request, object: &mut Value) -> Result<(), Refusal> {
    let Request { resource, namespace, name, .. } = request;
    let expected: [(&[&str], &str); 4] = [
        (&["apiVersion"], &resource.api_version),
        (&["kind"], &resource.kind),
        (NAMESPACE, namespace),
        (NAME, name),
    ];
    for (path, expected) in expected.into_iter().filter(|(_, expected)| !expected.is_empty()) {
        let may_be_missing = path == NAMESPACE || (path != NAME && resource.schema.is_none());
        match text(object, path) {
            "" if may_be_missing => put(object, path, expected),
            found if found == expected => {}
            found => {
                return Err(Refusal::bad_request(format_args!(
                    "{} is {found:?}, and not {expected:?}",
                    path.join(".")
                )));
            }
        }
    }
    if !resource.is_namespaced {
        put(object, NAMESPACE, Value::Null);
    }
    if resource.is_built_in("Secret") && !at(object, &["stringData"]).is_null() {
        let strings = at(object, &["stringData"]).as_object().cloned().unwrap_or_default();
        for (name, string) in strings {
            let bytes = k8s_openapi::ByteString(string.as_str().unwrap_or_default().into());
            put(object, &["data", &name], json!(bytes));
        }
        put(object, &["stringData"], Value::Null);
    }
    put(object, MANAGED_FIELDS, Value::Null);
    remove_nulls(object);
    let optional: [&[&str]; 4] =
        [&["metadata", "labels"], &["metadata", "annotations"], FINALIZERS, OWNERS];
    for path in optional.into_iter().chain(resource.schema.is_none().then_some(["data"].as_slice()))
    {
        if is_empty(at(object, path)) {
            put(object, path, Value::Null);
        }
    }
    Ok(())
}

/// Unlike the standard, the server lets a missing value pass a test for null. kube's `finalizer`
/// relies on that.
fn json_patch(object: &mut Value, patch: &Value) -> Result<(), Refusal> {
    let operations: Vec<PatchOperation> =
        serde_json::from_value(patch.clone()).map_err(Refusal::bad_request)?;
    for operation in operations {
        let tests_absence = matches!(&operation, PatchOperation::Test(test) if test.value.is_null() && object.pointer(test.path.as_str()).is_none());
        if !tests_absence {
            json_patch::patch(object, &[operation]).map_err(Refusal::invalid)?;
        }
    }
    Ok(())
}
