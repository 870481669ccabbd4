//! The operator on deltafifo.

mod children;
mod shop;
mod tally;

use std::sync::Arc;

use deltafifo::controller::{Action, Context, Controller};
use deltafifo::kube::ObjectKey;
use deltafifo::kube::manager::Manager;
use kube::{Config, ResourceExt};
use shop::{READY, Shop};
use tally::Tally;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let tally = Tally::start()?;
    let manager = Manager::connect(Config::infer().await?, "shop-operator").await?;
    let mut manager = manager.without_election().serve("127.0.0.1:0");
    let controller = Controller::new(&manager.cache().reader()).workers(8);
    manager.add(controller, move |_, cx| reconcile(cx, Arc::clone(&tally)));
    Ok(manager.run().await?)
}

async fn reconcile(cx: Context<ObjectKey, Shop>, tally: Arc<Tally>) -> anyhow::Result<Action> {
    let Some(shop) = cx.object() else { return Ok(Action::Done) };
    cx.apply(children::account(&shop)).await?;
    cx.apply(children::settings(&shop)).await?;
    cx.apply(children::catalogue(&shop)).await?;
    cx.apply(children::deployment(&shop)).await?;
    cx.apply(children::service(&shop)).await?;

    let (type_, reason, message) = READY;
    let mut status = shop.status.clone();
    status.observed_generation = shop.metadata.generation;
    cx.set_condition(&mut status.conditions, type_, true, reason, message);
    cx.apply_status(status).await?;
    Ok(tally.count(shop.name_any()).map_or(Action::Done, Action::RequeueAfter))
}
