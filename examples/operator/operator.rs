//! The whole operator. The program and its simulations both call `run`.

use anyhow::Result;
use deltafifo::controller::{Action, Context, Controller};
use deltafifo::kube::manager::{Manager, Shards};
use deltafifo::kube::{EventType, ObjectKey};
use k8s_openapi::api::core::v1::ConfigMap;

use super::shop::{Shop, Voucher, VoucherStatus};
use super::{children, database::Databases};

pub async fn run(manager: Manager, databases: impl Databases) -> Result<()> {
    let mut manager = manager.shards(Shards::by_name(6));
    let cache = manager.cache().namespaces_with_labels("example.com/shops=true");
    let shops = Controller::new(&cache.reader()).finalizer("example.com/database").workers(4);
    manager.add(shops, move |_key, cx| reconcile(cx, databases.clone()));
    manager.add(Controller::new(&cache.reader()).optional(), |_key, cx| word_voucher(cx));
    Ok(manager.run().await?)
}

async fn reconcile(cx: Context<ObjectKey, Shop>, databases: impl Databases) -> Result<Action> {
    let Some(shop) = cx.object() else {
        databases.remove(cx.key()).await?;
        return Ok(Action::Done);
    };
    databases.ensure(cx.key()).await?;

    let page = cx.apply(children::page(&shop)?).await?;
    let web = cx.apply(children::deployment(&shop, &page)?).await?;
    cx.apply(children::service(&shop)?).await?;
    let is_ready = children::is_rolled_out(&web, shop.spec.replicas);
    if is_ready {
        cx.prune::<ConfigMap>().await?; // No Pod uses an earlier page any more.
    }

    let (reason, message) = match is_ready {
        true => ("RolledOut", "all Pods serve the current page"),
        false => ("RollingOut", "waiting for the Deployment's Pods"),
    };
    let mut status = shop.status.clone();
    let has_changed = cx.set_condition(&mut status.conditions, "Ready", is_ready, reason, message);
    cx.apply_status(status).await?;
    if has_changed {
        cx.event(EventType::Normal, reason, message).await;
    }
    Ok(Action::Done)
}

async fn word_voucher(cx: Context<ObjectKey, Voucher>) -> Result<Action> {
    if let Some(voucher) = cx.object() {
        cx.apply_status(VoucherStatus { text: format!("{}% off", voucher.spec.percent) }).await?;
    }
    Ok(Action::Done)
}
