//! Which writes a store of the cache can show, and what a key then waits for.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::ListParams;

use super::{Answer, Target};
use crate::controller::{Caller, Deletion, PendingWrite};
use crate::kube::decode::json::Cursor;
use crate::kube::selector::{self, Requirement};
use crate::kube::{ObjectKey, writes};
use crate::store::{Reader, StoreId};
use crate::token::Token;

/// The objects that a store selects.
pub(crate) struct Selected {
    collection: Target,
    /// A requirement that is not understood is left out, so that it hides nothing.
    labels: Vec<Requirement>,
    fields: Vec<Requirement>,
    has_selector: bool,
}

/// A write that one store may have to show. Dropping it means that the answer was lost.
pub(crate) struct Watching {
    pub(super) store: StoreId,
    pub(super) report: Box<Report>,
}

/// Reports the answer, and returns `true` if the store's selector hides the object.
type Report = dyn FnOnce(&Target, &Answer<'_>) -> bool + Send;

impl Selected {
    pub(crate) fn new(path: &str, selectors: &ListParams) -> Self {
        let ListParams { label_selector: labels, field_selector: fields, .. } = selectors;
        Self {
            collection: Target::parse(path).unwrap_or_default(),
            labels: selector::labels(labels.as_deref().unwrap_or_default()).flatten().collect(),
            fields: selector::fields(fields.as_deref().unwrap_or_default()).flatten().collect(),
            has_selector: labels.is_some() || fields.is_some(),
        }
    }

    /// Holds the caller's key for a write to `target`, unless `store` cannot show it.
    pub(crate) fn begin_write<U: Send + Sync + 'static>(
        self: &Arc<Self>,
        store: &Reader<ObjectKey, U>,
        caller: &Caller,
        target: &Target,
    ) -> Option<Watching> {
        let is_covered = || store.covers(&ObjectKey::namespaced(&target.namespace, ""));
        if !self.collection.is_same_resource(target) || !is_covered() || store.is_closed() {
            return None;
        }
        let (mut write, mut before) =
            (PendingWrite::new(caller, store, Some(&target.namespace)), None);
        if let Some(key) = target.key() {
            before = store.read_key(store.hasher().hash(&key), 0).0.map(|stored| stored.identity);
            write = write.key(&key).hidden_if(target.is_delete && self.has_selector);
        }
        let (selected, caller) = (Arc::clone(self), caller.clone());
        let report = move |target: &Target, answer: &Answer<'_>| {
            selected.report(write, &caller, before, target, answer)
        };
        Some(Watching { store: store.id(), report: Box::new(report) })
    }

    /// `before` is the identity of the object that the store had when the write began.
    fn report<U: Send + Sync>(
        &self,
        write: PendingWrite<ObjectKey, U>,
        caller: &Caller,
        before: Option<Token>,
        target: &Target,
        answer: &Answer<'_>,
    ) -> bool {
        match answer {
            Answer::Refused => write.refused(),
            Answer::Unsaid => drop(write),
            Answer::Changed => drop(write.hidden_if(self.has_selector)),
            Answer::Version(object) => writes::written(write.hidden_if(self.has_selector), object),
            Answer::Object(object, json) => {
                let is_hidden = self.hides(target, object, *json);
                let report = if target.is_delete { writes::deleted } else { writes::written };
                report(write.hidden_if(is_hidden), object);
                return is_hidden;
            }
            Answer::Gone(uid) => match target.key().zip(uid.as_ref().map(Token::from).or(before)) {
                Some((key, identity)) => write.made(&key, None, Some(Deletion::of(identity))),
                None => write.refused(),
            },
            Answer::Deleted(objects) => {
                for (key, object) in objects.iter().filter_map(|it| Some((writes::key_of(it)?, it)))
                {
                    let begun = Deletion::begun(Token::from(&object.uid));
                    PendingWrite::new(caller, write.store(), None).made(&key, None, Some(begun));
                }
                write.refused();
            }
        }
        false
    }

    /// Returns `true` if it is certain that the selectors hide the object.
    fn hides(&self, target: &Target, object: &ObjectMeta, json: Option<&str>) -> bool {
        let label = |name: &str| object.labels.as_ref()?.get(name).map(String::as_str);
        // Another version may have other fields, and the server computes some of an Event's.
        let json =
            json.filter(|_| target.version == self.collection.version && !target.is_events());
        let lacks_field = |it: &Requirement| {
            let value = match it.key.as_str() {
                "metadata.name" => object.name.clone(),
                _ if it.is_of_scalar() => None,
                path => json.and_then(|json| text_at(json, path)),
            };
            value.is_some_and(|value| !it.accepts(Some(&value)))
        };
        self.labels.iter().any(|it| !it.accepts(label(&it.key)))
            || self.fields.iter().any(lacks_field)
    }
}

/// Returns the string at `path`, which is empty if it is missing, or `None` if something else is there.
fn text_at(json: &str, path: &str) -> Option<String> {
    let found = path.split('.').try_fold(Cursor::new(json), Cursor::member);
    found.map_or(Some(String::new()), |mut value| value.string().ok().map(String::from))
}
