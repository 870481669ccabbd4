//! Applies an owner's children, and deletes those that it no longer wants.

use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::{ApiResource, DeleteParams, Patch, PatchParams, Preconditions};
use kube::core::Request;
use kube::discovery::Scope;

use super::applied::{Applied, Child, Stored};
use super::{ApplyError, Operator, Work, names, ownership};
use crate::controller::Context;
use crate::kube::cache::is_namespace_name;
use crate::kube::decode::json::edit;
use crate::kube::key::scope_of;
use crate::kube::storable::view;
use crate::kube::{ObjectKey, Storable};
use crate::store::Reader;

/// How long runs wait for the first list of a type of child. After that, they give their workers up.
const FIRST_LIST: Duration = Duration::from_secs(5);

impl<T: Storable + Send + Sync + 'static> Context<ObjectKey, T> {
    /// Makes `child` exist as a child of this run's object, and returns it as the server has it.
    ///
    /// This is a server-side apply, which adds the owner reference, the labels `deltafifo/operator` and
    /// `deltafifo/controller`, and the owner's namespace if the child names none. Its type is watched from then
    /// on, and any change to the child runs the key again. **Nothing is sent if it would change nothing.** An
    /// object of that name which has no controller is adopted.
    ///
    /// It needs `list`, `watch`, `create` and `patch` on the child's type. The admission plugin
    /// OwnerReferencesPermissionEnforcement also asks for `update` on the owner's `finalizers`, and for `delete` on
    /// an object that is adopted.
    ///
    /// # Errors
    ///
    /// Fails if another owner controls the object, or if Kubernetes would not honour the reference because the
    /// child is outside a namespaced owner's namespace. The key waits if the store of children cannot answer
    /// yet, or if the owner's deletion has begun.
    pub async fn apply<U: Child>(&self, mut child: U) -> Result<Applied<U>, ApplyError> {
        let work = Work::exclusive(self)?;
        let resource_id = work.resource_id::<U>();
        let is_pruned = work.notes(|notes| {
            notes.unfinished += 1;
            notes.pruned.contains(&resource_id)
        });
        let refuse =
            |why: &str| ApplyError::Refused(format!("cannot apply a {}: {why}", U::kind(&())));
        let owner = match self.object() {
            _ if is_pruned => return Err(refuse("call `prune` after all applies of that type")),
            None => return Err(refuse("the run has no object to own it")),
            // It would undo the work of the garbage collector, or adopt what the user wants to orphan.
            Some(owner) if view(&*owner).deletion.is_some() => {
                return Err(self
                    .wait_because("its deletion has begun, so it applies no child".into())
                    .into());
            }
            Some(owner) => owner,
        };
        let key = work.adopt(&mut child, &owner).map_err(refuse)?;
        let wanted =
            with_type::<U>(serde_json::to_string(&child).map_err(|it| refuse(&it.to_string()))?);
        let (id, stored) =
            (work.digest((resource_id, &key)), self.get(&work.children::<U>().await, &key)?);
        if let Some(stored) = &stored {
            work.check_owner(&owner, stored, &U::kind(&()), &key).await?;
        }

        let Operator { name, origin, .. } = work.operator;
        let manager = || names::field_manager(name, &origin.resource, self.key().name());
        // After a request, the store's state is out of date for the rest of the run.
        let stored = stored.filter(|_| work.notes(|notes| notes.applied.get(&id) != Some(&true)));
        let mark = |is_sent: bool| work.notes(|notes| notes.applied.insert(id, is_sent));
        let applied = match stored {
            Some(stored) if work.recalls((&wanted, stored.resource_version())) => {
                mark(false);
                work.note((&wanted, stored.resource_version()));
                Applied::later(stored, child)
            }
            stored => {
                let unchanged = stored
                    .map(|it| it.json())
                    .filter(|json| ownership::is_applied(&wanted, json, &manager()));
                mark(unchanged.is_none());
                let json = match unchanged {
                    Some(json) => json,
                    None => {
                        let params = PatchParams::apply(&manager()).force();
                        let request =
                            requests::<U>(&key).patch(key.name(), &params, &Patch::Apply(()));
                        let request = request.map(|it| it.map(|_| wanted.clone().into_bytes()));
                        work.send("patch", resource::<U>, &key, request).await?
                    }
                };
                let applied = Applied::<U>::decode(json).map_err(|why| {
                    refuse(&format!("the server's object does not decode: {why}"))
                })?;
                work.note((&wanted, applied.meta().resource_version.as_deref()));
                applied
            }
        };
        work.notes(|notes| notes.unfinished -= 1);
        Ok(applied)
    }

    /// Deletes the children of type `U` which this controller has [applied](Self::apply) for this run's object,
    /// but not in this run. Call it after all applies of that type.
    ///
    /// A child is deleted only if it is unchanged since the store saw it, so neither its successor nor one that
    /// someone has just adopted is harmed. If the run has no object, or the object's deletion has begun, this
    /// leaves the children to Kubernetes. It needs `list`, `watch` and `delete` on `U`.
    ///
    /// # Errors
    ///
    /// Deletes nothing, and fails, if an apply of this run has not succeeded. The key waits if any read of this
    /// run could not be answered, since the handler may have skipped an apply for that.
    pub async fn prune<U: Child>(&self) -> Result<(), ApplyError> {
        let work = Work::exclusive(self)?;
        if self.object().is_none_or(|owner| view(&*owner).deletion.is_some()) {
            return Ok(());
        }
        let mut children = self.owned(&work.children::<U>().await)?;
        self.first_unknown().map_or(Ok(()), Err)?;
        let resource_id = work.resource_id::<U>();
        work.notes(|notes| {
            notes.pruned.push(resource_id);
            children.retain(|child| {
                let id = ObjectKey::of(&**child).map(|key| work.digest((resource_id, key)));
                id.is_some_and(|id| !notes.applied.contains_key(&id))
                    && child.deletion_timestamp().is_none()
            });
            let why = || {
                format!(
                    "no {} is pruned, because an apply of this run has not succeeded",
                    U::kind(&())
                )
            };
            if notes.unfinished > 0 { Err(ApplyError::Refused(why())) } else { Ok(()) }
        })?;
        let label = ["metadata", "labels", names::CONTROLLER];
        children.retain(|it| {
            ownership::text_at(&it.json(), &label).is_some_and(|it| it == work.operator.controller)
        });
        for (key, child) in children.iter().filter_map(|it| Some((ObjectKey::of(&**it)?, it))) {
            let [uid, resource_version] =
                [child.uid(), child.resource_version()].map(|it| it.map(str::to_owned));
            // By default, a Job would leave its Pods behind.
            let params =
                DeleteParams::background().preconditions(Preconditions { uid, resource_version });
            match work
                .send(
                    "delete",
                    resource::<U>,
                    &key,
                    requests::<U>(&key).delete(key.name(), &params),
                )
                .await
            {
                Err(error) if error.code() == 409 => {
                    return Err(self
                        .wait_because(format!("the store has an old state of a child: {error}"))
                        .into());
                }
                Err(error) if error.code() != 404 => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

impl<T: Storable + Send + Sync + 'static> Work<'_, T> {
    /// Returns a digest of the child's resource. Several types can stand for one resource, as its versions do.
    fn resource_id<U: Child>(&self) -> u64 {
        self.digest((U::group(&()), U::plural(&())))
    }

    /// Returns the store of the operator's children of this type, which is watched from the first call on.
    async fn children<U: Child>(&self) -> Reader<ObjectKey, Stored> {
        let Operator { origin, name, children, .. } = self.operator;
        let known = children.lock().get(&TypeId::of::<U>()).cloned();
        let (store, deadline) =
            known.filter(|(store, _)| !store.is_closed()).unwrap_or_else(|| {
                let cache = origin.cache.for_children(self.cx.key().namespace().is_some());
                let mut all =
                    cache.select_dynamic(&ApiResource::erase::<U>(&()), &scope_of::<U::Scope>());
                all.form = Some("children");
                let store = all.labels(format!("{}={name}", names::OPERATOR)).reader();
                let new = (store.clone(), store.clock().after(FIRST_LIST));
                let _replaced = children.lock().insert(TypeId::of::<U>(), new.clone());
                new
            });
        // Otherwise each key would run once more for each type, whenever the program starts.
        if !store.has_synced() && !store.clock().has_reached(deadline) {
            _ = store.wait_synced_async(deadline - store.clock().now()).await;
        }
        store
    }

    /// Gives the child its namespace, its owner and its labels, and returns its key.
    fn adopt<U: Child>(&self, child: &mut U, owner: &T) -> Result<ObjectKey, &'static str> {
        let (home, is_namespaced) =
            (self.cx.key().namespace(), scope_of::<U::Scope>() == Scope::Namespaced);
        let namespace = child.meta_mut().namespace.take().filter(|name| !name.is_empty());
        child.meta_mut().namespace = match (namespace.as_deref().or(home), is_namespaced) {
            (Some(_), false) if home.is_some() => {
                return Err("a namespaced owner cannot own a cluster-scoped object");
            }
            (_, false) => None,
            (None, true) => {
                return Err("the child of a cluster-scoped owner must name its namespace");
            }
            (Some(name), true) if home.is_some_and(|home| home != name) => {
                return Err("a namespaced owner cannot own an object in another namespace");
            }
            (Some(name), true) if !is_namespace_name(name) => {
                return Err("its namespace is not a valid name");
            }
            (Some(name), true) => Some(name.to_owned()),
        };
        let Operator { origin, name, controller, .. } = self.operator;
        let uid = view(owner).uid.ok_or("its owner has no uid")?;
        child.owner_references_mut().retain(|reference| reference.uid != uid);
        if view(child).controller().is_some() {
            return Err("it names another controller");
        }
        child.owner_references_mut().push(OwnerReference {
            api_version: origin.resource.api_version.clone(),
            kind: origin.resource.kind.clone(),
            name: self.cx.key().name().to_owned(),
            uid: uid.to_owned(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        });
        let labels = [(names::OPERATOR, name), (names::CONTROLLER, controller)];
        child.labels_mut().extend(labels.map(|(label, value)| (label.to_owned(), value.clone())));
        ObjectKey::of(child).ok_or("it has no name")
    }

    /// Fails unless `owner` controls the stored child, or may adopt it.
    async fn check_owner(
        &self,
        owner: &Arc<T>,
        stored: &Stored,
        kind: &str,
        key: &ObjectKey,
    ) -> Result<(), ApplyError> {
        match view(stored).controller() {
            Some(other) if Some(other.uid.as_str()) == view(&**owner).uid => Ok(()),
            Some(OwnerReference { kind: of, name, uid, .. }) => {
                let owner = format!("the {of} {name:?} with the uid {uid}");
                Err(ApplyError::Controlled { kind: kind.to_owned(), key: key.clone(), owner })
            }
            // It may have been orphaned by a deletion of the owner that the store does not show yet.
            None => {
                let why = match self.read_own().await {
                    Ok(Some(live)) if Some(live.version.as_str()) == view(&**owner).version => {
                        return Ok(());
                    }
                    Ok(_) => "its owner has changed since this run began".to_owned(),
                    Err(error) => error,
                };
                Err(ApplyError::Refused(format!("cannot adopt the {kind} \"{key}\" yet: {why}")))
            }
        }
    }
}

/// Adds the `apiVersion` and the `kind`, which a type that was written by hand may leave out.
fn with_type<U: Child>(json: String) -> String {
    let members = [("kind", U::kind(&())), ("apiVersion", U::api_version(&()))];
    members
        .iter()
        .fold(json, |json, (name, value)| edit::with_member(&json, name, value).unwrap_or(json))
}

fn requests<U: Child>(key: &ObjectKey) -> Request {
    Request::new(U::url_path(&(), key.namespace()))
}

fn resource<U: Child>() -> String {
    names::resource(&ApiResource::erase::<U>(&()))
}
