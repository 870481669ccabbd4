//! What a request does in the terms of RBAC, and whether a manifest's roles allow it.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use super::json::{NAME, NAMESPACE, elements, text};
use super::manifest;

/// What a request does, in the words of a Role. It displays as in `patch apps/status in example.com`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Access {
    /// The API group, which is empty for the core group.
    pub group: String,
    /// The plural, with the subresource if there is one, as in `deployments/status`. For discovery it is
    /// the path, as in `/apis`.
    pub resource: String,
    /// The verb, such as `list` or `patch`.
    pub verb: &'static str,
    /// The namespace. It is empty for a cluster-scoped resource, and for all namespaces.
    pub namespace: String,
    /// The object's name, if the request's path or field selector has one.
    pub name: String,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if self.group.is_empty() { Ok(()) } else { write!(f, " in {}", self.group) }
    }
}

/// The permissions that a program's requests have needed. It displays as one line for each verb and resource.
///
/// Discovery and a review of the program's own access are left out, since every user is allowed them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Permissions(pub(crate) BTreeSet<Access>);

impl Permissions {
    /// Returns each distinct access, in order.
    pub fn iter(&self) -> impl Iterator<Item = &Access> {
        self.0.iter()
    }

    /// Returns those that the roles in a manifest do not grant. A role counts only as far as a binding in
    /// the same manifest binds it, to whatever subject. An object that names no namespace is in `default`.
    ///
    /// # Errors
    ///
    /// Returns an error that names the line if the text is not YAML.
    pub fn missing_from(&self, manifest: &str) -> kube::Result<Self> {
        let objects =
            Vec::from_iter(manifest::objects(manifest)?.into_iter().map(|(_, object)| object));
        let namespace =
            |object| Some(text(object, NAMESPACE)).filter(|it| !it.is_empty()).unwrap_or("default");
        let is_granted = |access: &Access| {
            let bindings = objects.iter().filter(|binding| match text(binding, &["kind"]) {
                "RoleBinding" => namespace(binding) == access.namespace,
                kind => kind == "ClusterRoleBinding",
            });
            let roles =
                bindings.filter(|it| !elements(it, &["subjects"]).is_empty()).flat_map(|binding| {
                    objects.iter().filter(move |role| {
                        let kind = text(role, &["kind"]);
                        [kind, text(role, NAME)]
                            == ["kind", "name"].map(|it| text(binding, &["roleRef", it]))
                            && (kind == "ClusterRole" || namespace(role) == namespace(binding))
                    })
                });
            roles.flat_map(|role| elements(role, &["rules"])).any(|rule| allows(rule, access))
        };
        Ok(Self(self.iter().filter(|access| !is_granted(access)).cloned().collect()))
    }

    /// Returns `true` if there are none.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn allows(rule: &Value, Access { group, resource, verb, name, .. }: &Access) -> bool {
    let lists = |field: &str, wanted: &str| {
        elements(rule, &[field]).iter().any(|it| it == wanted || it == "*")
    };
    let any_parent = resource.split_once('/').map(|(_, subresource)| format!("*/{subresource}"));
    let names = elements(rule, &["resourceNames"]);
    lists("apiGroups", group)
        && lists("verbs", verb)
        && (lists("resources", resource) || any_parent.is_some_and(|it| lists("resources", &it)))
        && (names.is_empty() || names.iter().any(|it| it == name))
}

impl fmt::Display for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::from_iter(self.iter().map(Access::to_string));
        lines.dedup();
        f.write_str(&lines.join("\n"))
    }
}
