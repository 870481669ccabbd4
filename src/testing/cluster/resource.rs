//! The resources that the server serves: the built-in ones, and those that CRDs define.
//!
//! `built_in.json` is generated from a real server's discovery and OpenAPI documents, by the test that
//! checks it in `tests/cluster/suite/built_in_kinds.rs`.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{at, elements, text};
use super::schema::Schema;
use super::status::Status;

#[derive(Deserialize)]
struct Table {
    version: Value,
    resources: Vec<Resource>,
    schemas: BTreeMap<String, Schema>,
}

struct BuiltIn {
    version: Value,
    resources: Vec<Arc<Resource>>,
    schemas: BTreeMap<String, Schema>,
}

#[expect(clippy::expect_used, reason = "the file is part of the crate")]
static BUILT_IN: LazyLock<BuiltIn> = LazyLock::new(|| {
    let Table { version, resources, schemas } =
        serde_json::from_str(include_str!("built_in.json")).expect("the table is valid");
    BuiltIn { version, resources: resources.into_iter().map(Arc::new).collect(), schemas }
});

#[expect(clippy::expect_used, reason = "a CRD cannot have a reference, and the table is complete")]
pub(super) fn built_in_schema(name: &str) -> &'static Schema {
    BUILT_IN.schemas.get(name).expect("each reference names a built-in type")
}

pub(super) fn server_version() -> &'static Value {
    &BUILT_IN.version
}

/// One version of a resource.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Resource {
    #[serde(rename = "groupVersion")]
    pub(super) api_version: String,
    pub(crate) kind: String,
    #[serde(rename = "name")]
    pub(super) plural: String,
    #[serde(rename = "namespaced")]
    pub(super) is_namespaced: bool,
    pub(super) verbs: Vec<String>,
    pub(super) singular_name: String,
    pub(super) short_names: Vec<String>,
    pub(super) categories: Vec<String>,
    /// Their entries in the discovery document, by name.
    pub(super) subresources: BTreeMap<String, Value>,
    pub(super) schema: Schema,
    pub(super) delete_returns_object: bool,
    /// Whether objects have to be converted for this version, in a way that is not modelled.
    needs_conversion: bool,
    /// This version's entry in its CRD, without the schema.
    pub(super) definition: Value,
}

impl Resource {
    pub(super) fn is_custom(&self) -> bool {
        !self.schema.is_built_in()
    }

    /// Returns its kind if it is built in, and otherwise an empty text.
    pub(crate) fn built_in(&self) -> &str {
        if self.is_custom() { "" } else { &self.kind }
    }

    pub(crate) fn is_lease(&self) -> bool {
        self.built_in() == "Lease"
    }

    pub(super) fn is_event(&self) -> bool {
        self.built_in() == "Event"
    }

    pub(super) fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    pub(super) fn has_status(&self) -> bool {
        self.subresources.contains_key("status")
    }

    /// Returns `true` if `definition` is this resource's CRD.
    pub(super) fn is_defined_by(&self, definition: &Value) -> bool {
        self.is_custom()
            && self.group() == text(definition, &["spec", "group"])
            && self.plural == text(definition, &["spec", "names", "plural"])
    }
}

pub(super) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

#[derive(Clone, Default)]
pub(super) struct Resources {
    custom: Vec<Arc<Resource>>,
}

impl Resources {
    /// Returns each resource, with the preferred version of a group before its others.
    pub(super) fn all(&self) -> impl Iterator<Item = &Arc<Resource>> {
        BUILT_IN.resources.iter().chain(&self.custom)
    }

    pub(super) fn by_plural(
        &self,
        api_version: &str,
        plural: &str,
    ) -> Result<Arc<Resource>, Status> {
        self.find(api_version, plural, |resource| resource.plural == plural)
    }

    pub(super) fn by_kind(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Status> {
        self.find(api_version, kind, |resource| resource.kind == kind)
    }

    fn find(
        &self,
        api_version: &str,
        name: &str,
        has_name: impl Fn(&Resource) -> bool,
    ) -> Result<Arc<Resource>, Status> {
        let mut all = self.custom.iter().chain(&BUILT_IN.resources);
        match all.find(|known| has_name(known) && known.api_version == api_version) {
            Some(found) if found.needs_conversion => {
                Err(Status::not_modelled(format_args!("the conversion of {name} to {api_version}")))
            }
            Some(found) => Ok(Arc::clone(found)),
            None => Err(Status::not_found(format_args!(
                "{name} in {api_version} is not built in, and no CRD defines it as served"
            ))),
        }
    }

    /// Returns `true` if a custom resource is still defined as it was.
    pub(super) fn serves(&self, resource: &Arc<Resource>) -> bool {
        self.custom.iter().any(|known| Arc::ptr_eq(known, resource))
    }

    pub(super) fn remove(&mut self, definition: &Value) {
        self.custom.retain(|resource| !resource.is_defined_by(definition));
    }

    /// Serves the versions of a CustomResourceDefinition. Returns `true` if it has CEL rules.
    pub(super) fn define(&mut self, definition: &Value) -> Result<bool, Status> {
        let (spec, mut has_cel, mut served) = (at(definition, &["spec"]), false, Vec::new());
        let name = |which: &str| text(spec, &["names", which]).to_owned();
        let names = |which: &str| Vec::deserialize(at(spec, &["names", which])).unwrap_or_default();
        for version in elements(spec, &["versions"]).iter().filter(|it| at(it, &["served"]) == true)
        {
            let schema = Schema::custom(at(version, &["schema", "openAPIV3Schema"]));
            let (schema, has_rules) = schema.map_err(|error| {
                Status::invalid(format_args!("spec.versions: the schema is not valid: {error}"))
            })?;
            has_cel |= has_rules;
            let (subresources, verbs) =
                (at(version, &["subresources"]), ["get", "patch", "update"]);
            let entries = [
                ("status", json!({"kind": name("kind"), "verbs": verbs})),
                (
                    "scale",
                    json!({"group": "autoscaling", "version": "v1", "kind": "Scale", "verbs": verbs}),
                ),
            ];
            let entries = entries.into_iter().filter(|(name, _)| subresources.get(name).is_some());
            let verbs = "delete deletecollection get list patch create update watch".split(' ');
            served.push(Arc::new(Resource {
                api_version: format!("{}/{}", text(spec, &["group"]), text(version, &["name"])),
                kind: name("kind"),
                plural: name("plural"),
                is_namespaced: text(spec, &["scope"]) == "Namespaced",
                verbs: verbs.map(str::to_owned).collect(),
                singular_name: name("singular"),
                short_names: names("shortNames"),
                categories: names("categories"),
                subresources: entries.map(|(name, entry)| (name.to_owned(), entry)).collect(),
                schema,
                delete_returns_object: false,
                needs_conversion: text(spec, &["conversion", "strategy"]) == "Webhook"
                    && at(version, &["storage"]) != true,
                definition: json!({
                    "name": at(version, &["name"]),
                    "scale": at(subresources, &["scale"]),
                    "selectableFields": at(version, &["selectableFields"]),
                }),
            }));
        }
        self.remove(definition);
        self.custom.append(&mut served);
        self.custom.sort_by_cached_key(|resource| {
            let version = kube::core::Version::parse(text(&resource.definition, &["name"]));
            (resource.group().to_owned(), std::cmp::Reverse(version.priority()))
        });
        Ok(has_cel)
    }
}
