//! The second controller. For each `Backup`, it copies a ConfigMap once, under the backup's name.

use std::borrow::Cow;

use deltafifo::Reader;
use deltafifo::controller::{Action, Context};
use deltafifo::kube::ObjectKey;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::core::{NamespaceResourceScope, ObjectMeta};
use kube::{Api, Resource, ResourceExt};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Backup {
    pub metadata: ObjectMeta,
    pub spec: BackupSpec,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct BackupSpec {
    /// The name of a ConfigMap in the backup's namespace.
    pub config: String,
}

pub async fn reconcile(
    cx: Context<ObjectKey, Backup>,
    configs: Reader<ObjectKey, ConfigMap>,
    api: Api<ConfigMap>,
) -> anyhow::Result<Action> {
    let Some(backup) = cx.object() else { return Ok(Action::Done) };
    if cx.get(&configs, cx.key())?.is_some() {
        return Ok(Action::Done);
    }
    let source =
        ObjectKey::namespaced(&backup.namespace().unwrap_or_default(), &backup.spec.config);
    // If the source does not exist yet, this read makes the backup run again when it does.
    if let Some(source) = cx.get(&configs, &source)? {
        let mut copy = ConfigMap { data: source.data.clone(), ..ConfigMap::default() };
        copy.metadata.name = Some(backup.name_any());
        copy.owner_references_mut().extend(backup.controller_owner_ref(&()));
        api.create(&PostParams::default(), &copy).await?;
    }
    Ok(Action::Done)
}

impl Resource for Backup {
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
        Cow::Borrowed("Backup")
    }

    fn plural(_: &()) -> Cow<'_, str> {
        Cow::Borrowed("backups")
    }
}
