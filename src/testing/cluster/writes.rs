//! Creates, replaces and patches objects.

use std::sync::Arc;

use json_patch::PatchOperation;
use serde::Deserialize;
use serde_json::{Value, json};

use super::fields::Managers;
use super::json::{
    CREATION, FINALIZERS, GENERATION, MANAGED_FIELDS, NAME, NAMESPACE, SET_BY_SERVER, STATUS, UID,
    VERSION, at, copy, elements, members, put, text,
};
use super::kinds::CRD;
use super::merge::{Style, directive, merge};
use super::objects::{Stored, key};
use super::request::Request;
use super::resource::Resource;
use super::schema::Place;
use super::server::ApiServer;
use super::status::Status;
use super::validation::validate;

pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";
pub(super) const APPLY_PATCH: &str = "application/apply-patch+yaml";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

/// What etcd accepts by default.
const MAX_OBJECT_BYTES: usize = 1536 << 10;

/// The status code and the object to answer with.
pub(super) type Written = Result<(u16, Arc<Stored>), Status>;

impl ApiServer {
    pub(super) fn stored(&self, request: &Request) -> Result<Arc<Stored>, Status> {
        let Request { resource, namespace, name, .. } = request;
        let stored = self.objects.current.get(&key(resource, namespace, name));
        let missing = || Status::not_found(format_args!("{} {name:?} not found", resource.plural));
        Ok(stored.ok_or_else(missing)?.in_version(resource))
    }

    pub(super) fn post(&mut self, request: &Request) -> Written {
        let mut new = request.body.clone();
        let prefix = text(&new, &["metadata", "generateName"]);
        if text(&new, NAME).is_empty() && !prefix.is_empty() {
            let name = format!("{prefix:.58}{}", self.random_suffix());
            put(&mut new, NAME, name);
        }
        self.decode(request, &mut new)?;
        if request.resource.built_in() == "SelfSubjectAccessReview" {
            put(&mut new, STATUS, json!({"allowed": true}));
            return Ok((201, Arc::new(Stored::new(&request.resource, new, Managers::default()))));
        } else if !text(&new, VERSION).is_empty() {
            return Err(Status::internal(
                "resourceVersion should not be set on objects to be created",
            ));
        }
        self.create(request, new, None)
    }

    pub(super) fn replace(&mut self, request: &Request) -> Written {
        let mut new = request.body.clone();
        self.decode(request, &mut new)?;
        let (old, uid) = (self.stored(request), text(&new, UID));
        let may_create =
            request.resource.is_created_by_replacing() && request.subresource.is_empty();
        match old {
            Err(missing) if !may_create => Err(missing),
            _ if !uid.is_empty() && old.as_ref().ok().is_none_or(|old| old.uid() != uid) => {
                Err(Status::conflict("Precondition failed: the uid has changed"))
            }
            Ok(old) => self.update(request, &old, new, None),
            Err(_) => self.create(request, new, None),
        }
    }

    pub(super) fn patch(&mut self, request: &Request) -> Written {
        if request.content_type == APPLY_PATCH {
            return self.apply(request);
        }
        request.check_patch_type()?;
        let old = self.stored(request)?;
        let mut new = request.patched(&old.json)?;
        self.decode(request, &mut new)?;
        self.update(request, &old, new, None)
    }

    pub(super) fn apply(&mut self, request: &Request) -> Written {
        let (resource, old) = (&request.resource, self.stored(request));
        // Most of an operator's applies repeat its last one.
        if let Ok(old) = &old
            && old.last_apply.lock().as_ref().is_some_and(|last| last.is_same_as(request))
        {
            return Ok((200, Arc::clone(old)));
        }
        if !request.subresource.is_empty() {
            old.as_ref().map_err(Status::clone)?;
        }
        let wanted = restrict_to_subresource(request, &json!({}), applied(request)?);
        let (json, mut managers) = match &old {
            Ok(old) => (&old.json, old.managers.clone()),
            Err(_) => (&json!({}), Managers::default()),
        };
        let (manager, is_forced) = (request.manager(true), request.flag("force"));
        let mut new = managers.apply(manager, [json, &wanted], is_forced, &resource.schema)?;
        // Only a plain write has its nulls pruned. `load` stands for both kinds of `kubectl apply`.
        if let Some(field) =
            resource.schema.stray_null(&new, Place::Root).filter(|_| !request.is_direct)
        {
            return Err(Status::invalid(format_args!("{field}: must not be null")));
        }
        self.decode(request, &mut new)?;
        let written = match old {
            Ok(old) => self.update(request, &old, new, Some(managers)),
            Err(_) if !text(&new, UID).is_empty() => {
                Err(Status::conflict("uid mismatch: the object does not exist"))
            }
            Err(_) => self.create(request, new, Some(managers)),
        };
        let is_repeatable = text(&wanted, VERSION).is_empty() && !request.is_dry_run();
        written.inspect(|(_, new)| *new.last_apply.lock() = is_repeatable.then(|| request.clone()))
    }

    /// `managers` is given if the object comes from an apply.
    fn create(&mut self, request: &Request, mut new: Value, managers: Option<Managers>) -> Written {
        let (resource, mut blank) = (&request.resource, json!({"metadata": {}}));
        self.check_container(request)?;
        resource.schema.normalize(&mut blank);
        let is_cleared = |path: &&&[&str]| **path != VERSION || !request.is_dry_run();
        SET_BY_SERVER.iter().filter(is_cleared).for_each(|path| put(&mut new, path, Value::Null));
        if resource.has_status() && resource.built_in() != "Node" {
            copy(&blank, &mut new, STATUS);
        }
        let before = if resource.is_custom() { json!({"metadata": {}}) } else { blank };
        let managers =
            managers.unwrap_or_else(|| updated(Managers::default(), request, &before, &new));
        put(&mut new, UID, self.random_uid());
        put(&mut new, CREATION, self.timestamp());
        put(&mut new, GENERATION, resource.has_generation().then_some(1));
        resource.keep_status(&mut new);
        validate(resource, &Value::Null, &new).map_err(Status::invalid)?;
        let new = Stored::new(resource, new, managers);
        if self.objects.current.contains_key(&new.key) {
            let (plural, name) = (&resource.plural, text(&new.json, NAME));
            return Err(Status::new(
                409,
                "AlreadyExists",
                format_args!("{plural} {name:?} already exists"),
            ));
        }
        Ok((201, self.commit(request, new)?))
    }

    pub(super) fn update(
        &mut self,
        request: &Request,
        old: &Arc<Stored>,
        new: Value,
        managers: Option<Managers>,
    ) -> Written {
        let resource = &request.resource;
        match text(&new, VERSION) {
            "" if resource.needs_version() => {
                return Err(Status::invalid(
                    "metadata.resourceVersion must be specified for an update",
                ));
            }
            version if !["", text(&old.json, VERSION)].contains(&version) => {
                return Err(Status::conflict(
                    "the object has been modified; please apply your changes to the latest version and try again",
                ));
            }
            _ => {}
        }
        let mut new = restrict_to_subresource(request, &old.json, new);
        let has_other_uid = ![old.uid(), ""].contains(&text(&new, UID));
        SET_BY_SERVER.iter().for_each(|path| copy(&old.json, &mut new, path));
        let managers =
            managers.unwrap_or_else(|| updated(old.managers.clone(), request, &old.json, &new));
        if request.subresource == "status" && (resource.is_custom() || resource.built_in() == CRD) {
            copy(&old.json, &mut new, &["metadata"]);
        } else if has_other_uid {
            return Err(Status::invalid("metadata.uid: field is immutable"));
        }
        let is_known = |finalizer: &Value| elements(&old.json, FINALIZERS).contains(finalizer);
        if old.is_deleting() && !elements(&new, FINALIZERS).iter().all(is_known) {
            return Err(Status::invalid(
                "metadata.finalizers: no new finalizers can be added if the object is being deleted",
            ));
        }
        resource.keep_status(&mut new);
        if new == old.json && managers == old.managers {
            return Ok((200, Arc::clone(old)));
        }
        validate(resource, &request.as_scheduled(&old.json), &new).map_err(Status::invalid)?;
        if !at(&new, GENERATION).is_null()
            && !spec_of(resource, &new).eq(spec_of(resource, &old.json))
        {
            raise_generation(&mut new);
        }
        let new = Stored::new(resource, new, managers);
        if new.is_released() && !request.is_dry_run() {
            // The answer has the version from before the write.
            self.remove(old);
            return Ok((200, Arc::new(new)));
        }
        Ok((200, self.commit(request, new)?))
    }

    fn commit(&mut self, request: &Request, new: Stored) -> Result<Arc<Stored>, Status> {
        if request.body_bytes > MAX_OBJECT_BYTES && new.json.to_string().len() > MAX_OBJECT_BYTES {
            return Err(Status::internal("etcdserver: request is too large"));
        } else if request.is_dry_run() {
            return Ok(Arc::new(new));
        }
        let spec = |crd: &Stored| crd.json.get("spec").cloned();
        if new.resource.built_in() == CRD
            && self.objects.current.get(&new.key).is_none_or(|old| spec(old) != spec(&new))
        {
            self.define(&new.json)?;
        }
        Ok(self.objects.store(new))
    }

    /// Serves a CRD. A real server applies its schema to each object that it reads.
    fn define(&mut self, definition: &Value) -> Result<(), Status> {
        if self.resources.define(definition)? {
            self.warn(format!("the CEL rules of {} are not evaluated", text(definition, NAME)));
        }
        if let Some(resource) = self.resources.all().find(|it| it.is_defined_by(definition)) {
            let objects = self.objects.current.values_mut();
            let objects = objects.filter(|object| object.resource.is_defined_by(definition));
            objects.for_each(|object| *object = object.in_version(resource));
        }
        Ok(())
    }

    /// Refuses a new object if its Namespace or its CRD is being deleted, or has been.
    fn check_container(&self, Request { resource, namespace, .. }: &Request) -> Result<(), Status> {
        let is_deleting = |key: String| self.objects.current.get(&key).map(|it| it.is_deleting());
        let crd = || {
            format!(
                "apiextensions.k8s.io customresourcedefinitions {}.{}",
                resource.plural,
                resource.group()
            )
        };
        match is_deleting(format!(" namespaces {namespace}")) {
            Some(true) => Err(Status::forbidden(format_args!(
                "unable to create new content in namespace {namespace} because it is being terminated"
            ))),
            None if self.deleted_namespaces.contains(namespace) => {
                Err(Status::not_found(format_args!("namespaces {namespace:?} not found")))
            }
            _ if resource.is_custom() && is_deleting(crd()) == Some(true) => {
                Err(Status::forbidden(
                    "create not allowed while custom resource definition is terminating",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Checks that an object is the one that the request names, and gives it the form that a server stores.
    pub(super) fn decode(&mut self, request: &Request, object: &mut Value) -> Result<(), Status> {
        check_identity(request, object)?;
        put(object, MANAGED_FIELDS, Value::Null);
        let findings = request.resource.schema.normalize(object);
        request.resource.complete(object);
        match (findings.undecodable, findings.unknown, request.param("fieldValidation")) {
            // What a patch leaves undecodable counts as invalid.
            (Some(why), ..) if request.method == http::Method::PATCH => {
                return Err(Status::invalid(why));
            }
            (Some(why), ..) | (_, Some(why), "Strict") => return Err(Status::bad_request(why)),
            (_, Some(why), "" | "Warn") => {
                self.warn(format!("a {} had the {why}, which was dropped", request.resource.kind))
            }
            _ => {}
        }
        Ok(())
    }
}

/// Returns the object in an apply, which has to fit its schema exactly.
fn applied(request: &Request) -> Result<Value, Status> {
    let mut wanted = request.body.clone();
    if request.param("fieldManager").is_empty() {
        return Err(Status::invalid("fieldManager is required for an apply"));
    } else if ["apiVersion", "kind"].iter().any(|name| text(&wanted, &[name]).is_empty()) {
        return Err(Status::bad_request("an apply must name its apiVersion and its kind"));
    } else if !at(&wanted, MANAGED_FIELDS).is_null() {
        return Err(Status::bad_request("metadata.managedFields must be nil"));
    } else if text(&wanted, NAME).is_empty() {
        put(&mut wanted, NAME, request.name.as_str());
    }
    check_identity(request, &mut wanted)?;
    let findings = request.resource.schema.normalize(&mut wanted.clone());
    match findings.unknown.or(findings.mistyped).or(findings.undecodable) {
        Some(why) => {
            Err(Status::new(500, "", format_args!("failed to create typed patch object: {why}")))
        }
        None => Ok(wanted),
    }
}

fn check_identity(
    Request { resource, namespace, name, .. }: &Request,
    object: &mut Value,
) -> Result<(), Status> {
    let expected: [(&[&str], &str); 4] = [
        (&["apiVersion"], &resource.api_version),
        (&["kind"], &resource.kind),
        (NAMESPACE, namespace),
        (NAME, name),
    ];
    for (path, expected) in expected.into_iter().filter(|(_, expected)| !expected.is_empty()) {
        let may_be_missing = path == NAMESPACE || (path != NAME && !resource.is_custom());
        match text(object, path) {
            "" if may_be_missing => put(object, path, expected),
            found if found == expected => {}
            found => {
                let path = path.join(".");
                return Err(Status::bad_request(format_args!(
                    "{path} is {found:?}, and not {expected:?}"
                )));
            }
        }
    }
    if !resource.is_namespaced {
        put(object, NAMESPACE, Value::Null);
    }
    Ok(())
}

pub(super) fn raise_generation(object: &mut Value) {
    put(object, GENERATION, at(object, GENERATION).as_u64().map(|generation| generation + 1));
}

/// Nothing applies to a Lease in practice, and elections write them all the time.
fn updated(mut managers: Managers, request: &Request, old: &Value, new: &Value) -> Managers {
    if !request.resource.is_lease() {
        managers.update(request.manager(false), old, new, &request.resource.schema);
    }
    managers
}

/// Returns `new`, but with what the request's subresource cannot own as it is in `old`. As on a real
/// server, a write to the status comes to own the metadata that it names.
fn restrict_to_subresource(request: &Request, old: &Value, mut new: Value) -> Value {
    if request.subresource == "status" {
        let mut only_status = old.clone();
        [STATUS, &["metadata"]].iter().for_each(|path| copy(&new, &mut only_status, path));
        request.resource.keep_from_status(old, &mut only_status);
        return only_status;
    } else if request.resource.has_status() {
        copy(old, &mut new, STATUS);
    }
    new
}

/// Returns the parts of an object whose change raises its generation.
fn spec_of<'a>(
    resource: &Resource,
    object: &'a Value,
) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let counts = |(name, _): &(&str, _)| {
        *name != "metadata" && !(resource.has_status() && *name == "status")
    };
    let annotations = (resource.built_in() == "Deployment")
        .then(|| ("", at(object, &["metadata", "annotations"])));
    let members = members(object, &[]).map(|(name, value)| (name.as_str(), value));
    let mut spec: Vec<_> = members.filter(counts).chain(annotations).collect();
    spec.sort_by_key(|(name, _)| *name);
    spec.into_iter()
}

impl Request {
    pub(super) fn check_patch_type(&self) -> Result<(), Status> {
        match self.content_type.as_str() {
            MERGE_PATCH | "application/json-patch+json" => Ok(()),
            STRATEGIC_PATCH if !self.resource.is_custom() => {
                directive(&self.body).map_or(Ok(()), |name| {
                    Err(Status::not_modelled(format_args!(
                        "the directives of a strategic merge patch, such as {name}"
                    )))
                })
            }
            other => Err(Status::new(
                415,
                "UnsupportedMediaType",
                format_args!("it takes no patch of the type {other:?}"),
            )),
        }
    }

    /// Returns `old` with this patch applied.
    pub(super) fn patched(&self, old: &Value) -> Result<Value, Status> {
        let mut new = old.clone();
        match self.content_type.as_str() {
            MERGE_PATCH | APPLY_PATCH => json_patch::merge(&mut new, &self.body),
            STRATEGIC_PATCH => merge(&mut new, &self.body, &self.resource.schema, Style::Strategic),
            _ => {
                for operation in
                    Vec::<PatchOperation>::deserialize(&self.body).map_err(Status::bad_request)?
                {
                    // Unlike the standard, the server lets a missing value pass a test for null. kube's
                    // `finalizer` relies on that.
                    let tests_absence = matches!(&operation, PatchOperation::Test(test) if test.value.is_null() && new.pointer(test.path.as_str()).is_none());
                    if !tests_absence {
                        json_patch::patch(&mut new, &[operation]).map_err(Status::invalid)?;
                    }
                }
            }
        }
        Ok(new)
    }

    /// A test may play the scheduler, and give a Pod its node with a patch.
    fn as_scheduled<'a>(&self, old: &'a Value) -> std::borrow::Cow<'a, Value> {
        let (mut old, node) = (std::borrow::Cow::Borrowed(old), ["spec", "nodeName"]);
        if self.is_direct && self.resource.built_in() == "Pod" && text(&old, &node).is_empty() {
            copy(&self.body, old.to_mut(), &node);
        }
        old
    }
}
