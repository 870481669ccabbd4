//! Writes to the server, in few words.

use std::fmt::Debug;

use deltafifo::kube::ObjectKey;
use futures_util::{StreamExt, stream};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::eventually;

pub trait Object: Resource + Clone + Debug + Serialize + DeserializeOwned {}

impl<T: Resource + Clone + Debug + Serialize + DeserializeOwned> Object for T {}

pub async fn create<T: Object>(api: &Api<T>, name: &str, mut body: Value) -> T {
    body["metadata"]["name"] = name.into();
    api.create(&PostParams::default(), &serde_json::from_value(body).unwrap()).await.unwrap()
}

/// Named `item-0000` and so on.
pub async fn create_many(api: &Api<ConfigMap>, count: usize) {
    let one = async |n| drop(create(api, &format!("item-{n:04}"), json!({})).await);
    stream::iter(0..count).for_each_concurrent(16, one).await;
}

pub async fn edit<T: Object>(api: &Api<T>, name: &str, patch: Value) -> T {
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap()
}

pub async fn delete<T: Object>(api: &Api<T>, name: &str) {
    api.delete(name, &DeleteParams::default()).await.unwrap();
}

/// The body of an object that has these owners.
pub fn owned_by(owners: &[&dyn Owner]) -> Value {
    let references: Vec<Value> = owners.iter().map(|owner| owner.reference()).collect();
    json!({"metadata": {"ownerReferences": references}})
}

pub trait Owner {
    fn reference(&self) -> Value;
}

impl<T: Serialize> Owner for T {
    fn reference(&self) -> Value {
        let it = serde_json::to_value(self).unwrap();
        let (name, uid) = (&it["metadata"]["name"], &it["metadata"]["uid"]);
        json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "name": name, "uid": uid})
    }
}

/// Gives the guest `verbs` on core `resources`, and waits until that is in force.
pub async fn grant(admin: &Client, verbs: &[&str], resources: &[&str]) {
    grant_in(admin, "", verbs, resources).await;
}

pub async fn grant_in(admin: &Client, group: &str, verbs: &[&str], resources: &[&str]) {
    let name = [verbs, resources].concat().join("-");
    let role = json!({"rules": [{"apiGroups": [group], "resources": resources, "verbs": verbs}]});
    create(&Api::<ClusterRole>::all(admin.clone()), &name, role).await;
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "User", "name": "guest"}],
    });
    create(&Api::<ClusterRoleBinding>::all(admin.clone()), &name, binding).await;

    let reviews = Api::<SubjectAccessReview>::all(admin.clone());
    let action = json!({"verb": verbs[0], "group": group, "resource": resources[0]});
    let review = json!({"spec": {"user": "guest", "resourceAttributes": action}});
    eventually("the permission is in force", async || {
        let status = create(&reviews, "", review.clone()).await.status;
        status.filter(|status| status.allowed).ok_or("denied")
    })
    .await;
}

/// In the default namespace.
pub fn key(name: &str) -> ObjectKey {
    ObjectKey::namespaced("default", name)
}
