//! Does at once all that the garbage collector, the namespace controller and a CRD's clean-up would do.

use std::sync::Arc;

use serde_json::Value;

use super::deletion::{CLEAN_UP, FOREGROUND, ORPHAN};
use super::json::{FINALIZERS, NAME, NAMESPACE, OWNERS, at, elements, put, text};
use super::kinds::CRD;
use super::objects::{Stored, key};
use super::resource::group_of;
use super::server::ApiServer;

/// What has become of the object that an owner reference names.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Present,
    Gone,
    /// It is being deleted, and waits for its dependents to go.
    Waiting,
    Orphaning,
    /// Its kind is not served, or it is namespaced and its dependent is not.
    Unresolvable,
}

impl ApiServer {
    /// Follows up the changes after `version`.
    pub(super) fn collect_garbage(&mut self, mut version: u64) {
        self.objects.is_collecting = true;
        while let Some(change) = self.objects.changes_after(version).first() {
            let (new, old) = (&change.new, change.old.as_ref());
            let has_other_owners = old.map_or(&[][..], |old| owners(old)) != owners(new);
            let concerns_others = change.is_deletion
                || new.is_deleting()
                || new.resource.built_in() == CRD
                || (old.is_some() && has_other_owners);
            let keys = if concerns_others {
                version = self.version();
                // Dependents go first, while they can still see that their owner waits for them.
                let all = || self.objects.current.values();
                let dependents = all().filter(|it| !it.is_deleting() && !owners(it).is_empty());
                Vec::from_iter(
                    dependents.chain(all().filter(|it| it.is_deleting())).map(|it| it.key.clone()),
                )
            } else {
                version += 1;
                Vec::from_iter(has_other_owners.then(|| new.key.clone()))
            };
            for key in keys {
                self.objects.current.get(&key).cloned().inspect(|object| self.collect(object));
            }
        }
        self.objects.is_collecting = false;
    }

    /// Takes one step for `object`, if one is due.
    fn collect(&mut self, object: &Stored) {
        let states = Vec::from_iter(owners(object).iter().map(|owner| self.owner(object, owner)));
        let without = |is_dropped: fn(Owner) -> bool| {
            let kept = owners(object).iter().zip(&states).filter(|(_, state)| !is_dropped(**state));
            with(object, OWNERS, kept.map(|(owner, _)| owner.clone()).collect())
        };
        if states.contains(&Owner::Orphaning) {
            self.put(object, without(|state| state == Owner::Orphaning));
        } else if object.is_deleting() {
            self.finalize(object);
        } else if states.contains(&Owner::Unresolvable)
            || states.iter().all(|&it| it == Owner::Present)
        {
        } else if states.contains(&Owner::Present) {
            self.put(object, without(|state| state != Owner::Present));
        } else {
            let is_awaited =
                states.contains(&Owner::Waiting) && self.references_to(object).next().is_some();
            self.put(
                object,
                self.begin_deletion(
                    object,
                    is_awaited.then_some(FOREGROUND).or(object.own_policy()),
                ),
            );
        }
    }

    fn finalize(&mut self, object: &Stored) {
        let is_inside = |other: &&Arc<Stored>| match object.resource.built_in() {
            "Namespace" => text(&other.json, NAMESPACE) == text(&object.json, NAME),
            CRD => other.resource.is_defined_by(&object.json),
            _ => false,
        };
        let contents = Vec::from_iter(self.objects.current.values().filter(is_inside).cloned());
        // Nothing else in a Namespace is deleted while it has a Pod.
        let is_pod = |inside: &Arc<Stored>| inside.resource.built_in() == "Pod";
        let has_pods = contents.iter().any(is_pod);
        for inside in
            contents.iter().filter(|inside| !inside.is_deleting() && is_pod(inside) == has_pods)
        {
            self.put(inside, self.begin_deletion(inside, None));
        }
        let is_done = |finalizer: &Value| match finalizer.as_str() {
            Some(ORPHAN) => self.references_to(object).next().is_none(),
            Some(FOREGROUND) => {
                self.references_to(object).all(|it| at(it, &["blockOwnerDeletion"]) != true)
            }
            Some(CLEAN_UP) => contents.is_empty(),
            _ => false,
        };
        let finalizers = elements(&object.json, FINALIZERS);
        if finalizers.iter().any(is_done) {
            let left = finalizers.iter().filter(|name| !is_done(name)).cloned().collect();
            self.put(object, with(object, FINALIZERS, left));
        } else if object.waits_for_contents() && contents.is_empty() {
            self.put(object, with(object, &["spec", "finalizers"], Vec::new()));
        }
    }

    fn owner(&self, dependent: &Stored, reference: &Value) -> Owner {
        let (kind, group) =
            (text(reference, &["kind"]), group_of(text(reference, &["apiVersion"])));
        let resource = self.resources.all().find(|it| it.kind == kind && it.group() == group);
        let Some(resource) =
            resource.filter(|it| !it.is_namespaced || dependent.resource.is_namespaced)
        else {
            return Owner::Unresolvable;
        };
        let namespace = if resource.is_namespaced { text(&dependent.json, NAMESPACE) } else { "" };
        let owner = self.objects.current.get(&key(resource, namespace, text(reference, &["name"])));
        match owner.filter(|owner| owner.uid() == text(reference, &["uid"])) {
            None => Owner::Gone,
            Some(owner) => match owner.own_policy().filter(|_| owner.is_deleting()) {
                Some(ORPHAN) => Owner::Orphaning,
                Some(_) => Owner::Waiting,
                None => Owner::Present,
            },
        }
    }

    fn references_to(&self, owner: &Stored) -> impl Iterator<Item = &Value> {
        let dependents = self.objects.current.values();
        let references =
            dependents.flat_map(|it| owners(it).iter().map(move |reference| (it, reference)));
        references
            .filter(|(it, reference)| {
                text(reference, &["uid"]) == owner.uid()
                    && self.owner(it, reference) != Owner::Unresolvable
            })
            .map(|(_, reference)| reference)
    }

    fn put(&mut self, old: &Stored, new: Stored) {
        if new.is_released() {
            self.remove(old)
        } else {
            self.objects.store(new)
        };
    }
}

/// The garbage collector does not watch Events.
fn owners(object: &Stored) -> &[Value] {
    if object.resource.is_event() { &[] } else { elements(&object.json, OWNERS) }
}

fn with(object: &Stored, path: &[&str], list: Vec<Value>) -> Stored {
    let mut json = object.json.clone();
    put(&mut json, path, Some(list).filter(|list| !list.is_empty()));
    Stored::new(&object.resource, json, object.managers.clone())
}
