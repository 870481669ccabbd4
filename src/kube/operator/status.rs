//! Writes the status of a run's object, and keeps its conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use serde::Serialize;
use serde_json::json;

use super::{ApplyError, Operator, Work, ownership};
use crate::controller::Context;
use crate::kube::client::Head;
use crate::kube::storable::view;
use crate::kube::{KnownMetadata, ObjectKey, Storable, wall_time};

impl<T: KnownMetadata + Send + Sync + 'static> Context<ObjectKey, T> {
    /// Gives this run's object a status, unless it already has that one.
    ///
    /// This is a server-side apply, so a field that you no longer set is removed, and the fields of other
    /// writers stay. It never writes to a later object of the same name. If the object is gone, it succeeds. It
    /// needs `patch` on the `status` subresource.
    ///
    /// # Errors
    ///
    /// Returns the request's error.
    pub async fn apply_status(&self, status: impl Serialize) -> Result<(), ApplyError> {
        let work = Work::exclusive(self)?;
        let (Some(object), Operator { origin, name, controller, .. }) =
            (self.last_known(), work.operator)
        else {
            return Ok(());
        };
        let status = serde_json::to_value(status).map_err(|error| {
            ApplyError::Refused(format!("cannot serialize the status: {error}"))
        })?;
        let (meta, manager) = (view(&**object), || format!("{name}/{controller}"));
        // The status of a custom resource ignores a uid, so only a version keeps it off a successor.
        let wanted = |version: Option<&str>| {
            let (resource, metadata) = (
                &origin.resource,
                json!({"name": meta.name, "resourceVersion": version.or(meta.version)}),
            );
            json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "status": status})
        };
        let is_stored = || {
            let stored = T::to_json(object).unwrap_or_default();
            ownership::at(&stored, &["status"])
                .is_some_and(|it| ownership::is_same(it, &status.to_string()))
                || ownership::is_applied(&wanted(None).to_string(), &stored, &manager())
        };
        let sent = work.notes(|notes| notes.status_sent.clone());
        if sent.is_none() && (work.recalls((&status, meta.version)) || is_stored()) {
            work.note((&status, meta.version));
            return Ok(());
        }
        work.notes(|notes| notes.status_sent = Some(None));
        let (params, sent) = (PatchParams::apply(&manager()).force(), sent.flatten());
        let build = |requests: Request, live: Option<&str>| {
            let patch = Patch::Apply(wanted(live.or(sent.as_deref())));
            requests.patch_subresource("status", self.key().name(), &params, &patch)
        };
        if let Some(answer) =
            work.patch_own(object, "/status", build).await?.as_deref().and_then(Head::read)
        {
            let version = answer.into_metadata().resource_version;
            work.note((&status, version.as_deref()));
            work.notes(|notes| notes.status_sent = Some(version));
        }
        Ok(())
    }
}

impl<T: Storable> Context<ObjectKey, T> {
    /// Sets the condition of this type among `conditions`, and returns `true` if it is new or its status has
    /// changed. A `status` of `None` stands for `Unknown`.
    ///
    /// The condition gets the generation of this run's object as its `observedGeneration`. Its
    /// `lastTransitionTime` moves only when its status does, so start from the conditions that the object has.
    /// Leave out those of other writers, which an apply would take over.
    pub fn set_condition(
        &self,
        conditions: &mut Vec<Condition>,
        type_: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: impl Into<String>,
    ) -> bool {
        let status =
            status.into().map_or("Unknown", |is_true| if is_true { "True" } else { "False" });
        let old = conditions.iter_mut().find(|condition| condition.type_ == type_);
        let since = old
            .as_ref()
            .filter(|old| old.status == status)
            .map(|old| old.last_transition_time.clone());
        let has_changed = since.is_none();
        // A server keeps only whole seconds.
        let now = || {
            Time(
                Timestamp::from_second(wall_time(self.primary().clock()).as_second())
                    .unwrap_or_default(),
            )
        };
        let new = Condition {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message.into(),
            observed_generation: self.last_known().and_then(|object| view(&**object).generation),
            last_transition_time: since.unwrap_or_else(now),
        };
        match old {
            Some(old) => *old = new,
            None => conditions.push(new),
        }
        has_changed
    }
}
