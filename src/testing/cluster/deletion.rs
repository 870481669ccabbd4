//! Deletes objects, or begins to.

use std::sync::Arc;

use serde_json::{Value, json};

use super::json::{DELETION, FINALIZERS, GRACE, NAME, UID, VERSION, at, elements, put, text};
use super::kinds::CRD;
use super::objects::Stored;
use super::request::Request;
use super::server::ApiServer;
use super::status::Status;
use super::writes::raise_generation;

/// The finalizers with which a deletion waits for the garbage collector.
pub(super) const FOREGROUND: &str = "foregroundDeletion";
pub(super) const ORPHAN: &str = "orphan";
/// The one with which a CRD waits for its objects to go.
pub(super) const CLEAN_UP: &str = "customresourcecleanup.apiextensions.k8s.io";

impl ApiServer {
    /// Returns the text of the answer.
    pub(super) fn delete(
        &mut self,
        request: &Request,
        old: &Arc<Stored>,
    ) -> Result<String, Status> {
        let name = text(&old.json, NAME);
        if old.resource.built_in() == "Namespace"
            && ["default", "kube-system", "kube-public"].contains(&name)
        {
            return Err(Status::forbidden("this namespace may not be deleted"));
        }
        let policy = policy(request, old)?;
        for (name, path) in [("uid", UID), ("resourceVersion", VERSION)] {
            let expected = at(&request.body, &["preconditions", name]);
            if !expected.is_null() && expected != at(&old.json, path) {
                return Err(Status::conflict(format_args!(
                    "Precondition failed: the {name} has changed"
                )));
            }
        }
        let answer = match self.begin_deletion(old, policy) {
            new if new.is_released() => {
                let last = match (old.resource.built_in() == "Pod", request.is_dry_run()) {
                    // A Pod is first marked, even if it has no grace period.
                    (true, true) => Arc::new(new),
                    (true, false) => {
                        let marked = self.objects.store(new);
                        self.remove(&marked)
                    }
                    (false, true) => Arc::clone(old),
                    (false, false) => self.remove(old),
                };
                if !old.resource.delete_returns_object {
                    let details =
                        json!({"name": name, "kind": old.resource.plural, "uid": old.uid()});
                    return Ok(json!({"kind": "Status", "apiVersion": "v1", "status": "Success", "details": details}).to_string());
                }
                last
            }
            new if request.is_dry_run() => Arc::new(new),
            new if new.json == old.json => Arc::clone(old),
            new => self.objects.store(new),
        };
        Ok(answer.to_text(request.wants_metadata))
    }

    /// Returns the object as it is once its deletion has begun. `policy` is the garbage collector's finalizer.
    pub(super) fn begin_deletion(&self, old: &Stored, policy: Option<&str>) -> Stored {
        let (mut new, mut finalizers) =
            (old.json.clone(), elements(&old.json, FINALIZERS).to_vec());
        finalizers.retain(|name| (name != FOREGROUND && name != ORPHAN) || name.as_str() == policy);
        let clean_up = (old.resource.built_in() == CRD && !old.is_deleting()).then_some(CLEAN_UP);
        finalizers.extend(
            policy
                .into_iter()
                .chain(clean_up)
                .filter(|name| !old.has_finalizer(name))
                .map(Value::from),
        );
        if !old.is_deleting() {
            put(&mut new, DELETION, self.timestamp());
            if !["Namespace", CRD].contains(&old.resource.built_in()) {
                put(&mut new, GRACE, 0);
                raise_generation(&mut new);
            }
        }
        put(&mut new, FINALIZERS, Some(finalizers).filter(|all| !all.is_empty()));
        old.resource.keep_status(&mut new);
        Stored::new(&old.resource, new, old.managers.clone())
    }

    /// Takes an object out for good, and returns its last state.
    pub(super) fn remove(&mut self, object: &Stored) -> Arc<Stored> {
        match object.resource.built_in() {
            CRD => self.resources.remove(&object.json),
            "Namespace" => _ = self.deleted_namespaces.insert(text(&object.json, NAME).to_owned()),
            _ => {}
        }
        self.objects.remove(object)
    }
}

/// Returns the finalizer that the request asks for, or else that of the object or of its kind.
fn policy(request: &Request, old: &Stored) -> Result<Option<&'static str>, Status> {
    // The query counts only if there is no body.
    let (policy, orphans) = match &request.body {
        Value::Null => {
            (request.param("propagationPolicy"), request.param("orphanDependents").parse().ok())
        }
        body => (text(body, &["propagationPolicy"]), at(body, &["orphanDependents"]).as_bool()),
    };
    let finalizer = match (policy, orphans) {
        ("Foreground", None) => Some(FOREGROUND),
        ("Orphan", None) | ("", Some(true)) => Some(ORPHAN),
        ("Background", None) | ("", Some(false)) => None,
        ("", None) => old.own_policy().or(old.resource.orphans_by_default().then_some(ORPHAN)),
        _ => {
            return Err(Status::invalid(format_args!(
                "propagationPolicy: {policy:?} is not supported here"
            )));
        }
    };
    Ok(finalizer.filter(|_| !old.resource.is_event()))
}

impl Stored {
    pub(super) fn own_policy(&self) -> Option<&'static str> {
        [ORPHAN, FOREGROUND].into_iter().find(|name| self.has_finalizer(name))
    }
}
