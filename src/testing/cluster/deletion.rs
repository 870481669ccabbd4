//! Deletes objects, and collects the garbage that this leaves.

use std::sync::Arc;

use serde_json::{Value, json};

use super::json::{DELETION, FINALIZERS, GRACE, OWNERS, UID, VERSION, at, elements, put, text};
use super::objects::Stored;
use super::request::Request;
use super::server::ApiServer;
use super::status::Refusal;
use super::writes::raise_generation;

/// The finalizers with which a deletion waits for the garbage collector.
const FOREGROUND: &str = "foregroundDeletion";
const ORPHAN: &str = "orphan";

impl ApiServer {
    /// Returns the text of the answer.
    pub(super) fn delete(
        &mut self,
        request: &Request,
        old: &Arc<Stored>,
    ) -> Result<String, Refusal> {
        if let Some(kind) = ["Namespace", "CustomResourceDefinition"]
            .iter()
            .find(|kind| old.resource.is_built_in(kind))
        {
            return Err(Refusal::not_modelled(format_args!("the deletion of a {kind}")));
        }
        for (name, path) in [("uid", UID), ("resourceVersion", VERSION)] {
            let expected = at(&request.body, &["preconditions", name]);
            if !expected.is_null() && expected != at(&old.json, path) {
                return Err(Refusal::conflict(format_args!(
                    "Precondition failed: the {name} has changed"
                )));
            }
        }
        let policy = match text(&request.body, &["propagationPolicy"]) {
            "Foreground" => Some(FOREGROUND),
            "Orphan" => Some(ORPHAN),
            _ => None,
        };
        let answer = match self.begin_deletion(old, policy) {
            Some(new) if request.is_dry_run() => Arc::new(new),
            Some(new) if new.json == old.json => Arc::clone(old),
            Some(new) => self.objects.store(new),
            None => {
                let last =
                    if request.is_dry_run() { Arc::clone(old) } else { self.objects.remove(old) };
                if !old.resource.returns_deleted {
                    return Ok(json!({"kind": "Status", "apiVersion": "v1", "status": "Success"})
                        .to_string());
                }
                last
            }
        };
        Ok(answer.to_text(request.wants_metadata))
    }

    /// Returns the object as it is while finalizers delay its deletion, if it has any.
    fn begin_deletion(&self, old: &Stored, policy: Option<&str>) -> Option<Stored> {
        let (mut new, mut finalizers) =
            (old.json.clone(), elements(&old.json, FINALIZERS).to_vec());
        if let Some(policy) = policy.filter(|policy| !finalizers.iter().any(|name| name == policy))
        {
            finalizers.retain(|name| name != FOREGROUND && name != ORPHAN);
            finalizers.push(policy.into());
        }
        if finalizers.is_empty() {
            return None;
        } else if at(&new, DELETION).is_null() {
            put(&mut new, DELETION, self.timestamp());
            put(&mut new, GRACE, 0);
            raise_generation(&mut new);
        }
        put(&mut new, FINALIZERS, finalizers);
        Some(Stored::new(&old.resource, new, old.managers.clone()))
    }

    /// Does at once all that the garbage collector would do.
    pub(super) fn collect_garbage(&mut self) {
        self.objects.is_collecting = true;
        let mut version = 0;
        while version != self.objects.version() {
            version = self.objects.version();
            let is_involved = |object: &&Arc<Stored>| {
                !owners(object).is_empty()
                    || waits_for(object, FOREGROUND)
                    || waits_for(object, ORPHAN)
            };
            let involved: Vec<Arc<Stored>> =
                self.objects.current.values().filter(is_involved).cloned().collect();
            for object in &involved {
                self.collect(object, &involved);
            }
        }
        self.objects.is_collecting = false;
    }

    /// Makes at most one change to `object`.
    fn collect(&mut self, object: &Arc<Stored>, involved: &[Arc<Stored>]) {
        let is_waiting = |owner: &Value, finalizer: &str| {
            involved
                .iter()
                .any(|other| other.uid() == text(owner, &["uid"]) && waits_for(other, finalizer))
        };
        let is_gone = |owner: &Value| {
            self.objects.deleted_uids.contains(text(owner, &["uid"]))
                || is_waiting(owner, FOREGROUND)
        };
        let kept: Vec<Value> = owners(object)
            .iter()
            .filter(|owner| !is_gone(owner) && !is_waiting(owner, ORPHAN))
            .cloned()
            .collect();
        let dependents = || {
            involved
                .iter()
                .flat_map(|other| owners(other))
                .filter(|owner| text(owner, &["uid"]) == object.uid())
        };
        let has_waited = |finalizer: &Value| match finalizer.as_str() {
            Some(ORPHAN) => waits_for(object, ORPHAN) && dependents().next().is_none(),
            Some(FOREGROUND) => {
                waits_for(object, FOREGROUND)
                    && dependents().all(|owner| at(owner, &["blockOwnerDeletion"]) != true)
            }
            _ => false,
        };
        let (mut finalizers, is_deleting) =
            (elements(&object.json, FINALIZERS).to_vec(), !at(&object.json, DELETION).is_null());
        let is_garbage = !owners(object).is_empty() && owners(object).iter().all(is_gone);
        let with = |path: &[&str], list: Vec<Value>| {
            let mut json = object.json.clone();
            put(&mut json, path, Some(list).filter(|list| !list.is_empty()));
            Stored::new(&object.resource, json, object.managers.clone())
        };
        let new = if is_garbage && !is_deleting {
            let is_awaited = owners(object).iter().any(|owner| is_waiting(owner, FOREGROUND));
            self.begin_deletion(
                object,
                (is_awaited && dependents().next().is_some()).then_some(FOREGROUND),
            )
        } else if !is_garbage && kept.len() < owners(object).len() {
            Some(with(OWNERS, kept))
        } else if finalizers.extract_if(.., |name| has_waited(name)).count() > 0 {
            (!finalizers.is_empty()).then(|| with(FINALIZERS, finalizers))
        } else {
            return;
        };
        match new {
            Some(new) => self.objects.store(new),
            None => self.objects.remove(object),
        };
    }
}

fn owners(object: &Stored) -> &[Value] {
    elements(&object.json, OWNERS)
}

fn waits_for(object: &Stored, finalizer: &str) -> bool {
    !at(&object.json, DELETION).is_null()
        && elements(&object.json, FINALIZERS).iter().any(|name| name == finalizer)
}
