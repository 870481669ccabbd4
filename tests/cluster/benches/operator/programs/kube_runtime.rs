//! The operator on kube-runtime's `Controller`, with server-side applies.

mod children;
mod shop;
mod tally;

use std::fmt::Debug;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Service, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::core::NamespaceResourceScope;
use kube::runtime::controller::{self, Action};
use kube::runtime::{Controller, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use shop::{READY, Shop, ShopStatus};
use tally::Tally;

struct State {
    client: Client,
    params: PatchParams,
    tally: Arc<Tally>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (tally, client) = (Tally::start()?, Client::try_default().await?);
    let all = watcher::Config::default;
    let controller = Controller::new(Api::<Shop>::all(client.clone()), all())
        .owns(Api::<Deployment>::all(client.clone()), all())
        .owns(Api::<Service>::all(client.clone()), all())
        .owns(Api::<ConfigMap>::all(client.clone()), all())
        .owns(Api::<ServiceAccount>::all(client.clone()), all())
        .with_config(controller::Config::default().concurrency(8));
    let state = State { client, params: PatchParams::apply("shop-operator").force(), tally };
    let retry = |_, _: &_, _| Action::requeue(Duration::from_secs(1));
    controller.run(reconcile, retry, Arc::new(state)).for_each(|_| ready(())).await;
    Ok(())
}

async fn reconcile(shop: Arc<Shop>, state: Arc<State>) -> kube::Result<Action> {
    state.apply(&shop, children::account(&shop)).await?;
    state.apply(&shop, children::settings(&shop)).await?;
    state.apply(&shop, children::catalogue(&shop)).await?;
    state.apply(&shop, children::deployment(&shop)).await?;
    state.apply(&shop, children::service(&shop)).await?;

    let status = status_of(&shop);
    if status != shop.status {
        let patch = json!({"apiVersion": "example.com/v1", "kind": "Shop", "status": status});
        let shops: Api<Shop> = state.api_beside(&shop);
        shops.patch_status(&shop.name_any(), &state.params, &Patch::Apply(patch)).await?;
    }
    Ok(state.tally.count(shop.name_any()).map_or_else(Action::await_change, Action::requeue))
}

fn status_of(shop: &Shop) -> ShopStatus {
    let (type_, reason, message) = READY;
    let old = shop.status.conditions.iter().find(|it| it.type_ == type_ && it.status == "True");
    let since = old.map_or_else(|| Time(Timestamp::now()), |it| it.last_transition_time.clone());
    let ready = Condition {
        type_: type_.into(),
        status: "True".into(),
        reason: reason.into(),
        message: message.into(),
        observed_generation: shop.metadata.generation,
        last_transition_time: since,
    };
    ShopStatus { observed_generation: shop.metadata.generation, conditions: vec![ready] }
}

impl State {
    async fn apply<T>(&self, shop: &Shop, mut child: T) -> kube::Result<T>
    where
        T: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        T: Clone + Debug + Serialize + DeserializeOwned,
    {
        child.owner_references_mut().extend(shop.controller_owner_ref(&()));
        self.api_beside(shop).patch(&child.name_any(), &self.params, &Patch::Apply(&child)).await
    }

    fn api_beside<T>(&self, shop: &Shop) -> Api<T>
    where
        T: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), &shop.namespace().unwrap_or_default())
    }
}
