//! An operator for tests, which keeps copies of a ConfigMap. This adds its two controllers to a manager.

use std::sync::Arc;
use std::time::Duration;

use deltafifo::controller::{Controller, Handle};
use deltafifo::kube::ObjectKey;
use deltafifo::kube::manager::Manager;
use kube::Api;

use super::backup;
use super::reconcile::Apps;

/// Returns the handle of the apps' controller.
pub fn add_to(manager: &mut Manager) -> Handle<ObjectKey> {
    let client = manager.client();
    let cache = manager.cache().namespaces([client.default_namespace()]);
    let apps = Apps::new(&cache);

    let (configs, api) = (apps.configs.clone(), Api::default_namespaced(client));
    let backups = Controller::new(&cache.reader()).reads(&configs);
    manager.add(backups, move |_, cx| backup::reconcile(cx, configs.clone(), api.clone()));

    let controller = apps.controller().workers(8).timeout(Duration::from_secs(60));
    let handle = controller.handle();
    manager.add(controller, move |_, cx| Arc::clone(&apps).reconcile(cx));
    handle
}
