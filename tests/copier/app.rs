//! The custom resource. `crd.yaml` describes it to the server.

use std::borrow::Cow;

use deltafifo::kube::ObjectKey;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::{NamespaceResourceScope, ObjectMeta};
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};

/// The finalizer that delays an app's deletion until its children are gone.
pub const FINALIZER: &str = "example.com/children";

/// Each child has this label, with its app's uid as the value.
pub const CHILD_LABEL: &str = "example.com/app";

/// Asks for a number of copies of a ConfigMap. The copies are its children.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct App {
    pub metadata: ObjectMeta,
    pub spec: AppSpec,
    #[serde(default)]
    pub status: AppStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct AppSpec {
    /// The name of a ConfigMap in the app's namespace.
    pub config: String,
    pub children: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AppStatus {
    pub observed_generation: Option<i64>,
    pub config_found: bool,
    /// How many children have the ConfigMap's present data.
    pub ready: usize,
}

impl App {
    pub fn config_key(&self) -> ObjectKey {
        ObjectKey::namespaced(&self.namespace().unwrap_or_default(), &self.spec.config)
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers().iter().any(|it| it == FINALIZER)
    }

    pub fn other_finalizers(&self) -> Vec<String> {
        self.finalizers().iter().filter(|it| *it != FINALIZER).cloned().collect()
    }

    pub fn finalizers_with_ours(&self) -> Vec<String> {
        [self.other_finalizers(), vec![FINALIZER.to_owned()]].concat()
    }

    /// Returns a copy of `config` that this app owns. The server generates its name.
    pub fn new_child(&self, config: &ConfigMap) -> ConfigMap {
        let metadata = ObjectMeta {
            generate_name: Some(format!("{}-", self.name_any())),
            namespace: self.namespace(),
            labels: Some([(CHILD_LABEL.to_owned(), self.uid().unwrap_or_default())].into()),
            owner_references: self.controller_owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        ConfigMap { metadata, data: config.data.clone(), ..ConfigMap::default() }
    }

    /// Returns the status for these children. `config` is the app's ConfigMap, if it exists.
    pub fn status_of(
        &self,
        children: &[impl AsRef<ConfigMap>],
        config: Option<&ConfigMap>,
    ) -> AppStatus {
        let is_ready = |child: &ConfigMap| config.is_some_and(|config| config.data == child.data);
        AppStatus {
            observed_generation: self.metadata.generation,
            config_found: config.is_some(),
            ready: children.iter().filter(|child| is_ready(child.as_ref())).count(),
        }
    }
}

impl Resource for App {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }

    fn group(_: &()) -> Cow<'_, str> {
        Cow::Borrowed("example.com")
    }

    fn version(_: &()) -> Cow<'_, str> {
        Cow::Borrowed("v1")
    }

    fn kind(_: &()) -> Cow<'_, str> {
        Cow::Borrowed("App")
    }

    fn plural(_: &()) -> Cow<'_, str> {
        Cow::Borrowed("apps")
    }
}
