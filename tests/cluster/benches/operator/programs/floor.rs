//! The least that a cold start and an edit take with kube's client: one list, the writes, and five watches.
//!
//! It does only what the operator's signature forces on any library: it keeps each shop, and decodes the answer to
//! each apply. It neither reads nor keeps the children's events, runs each shop once, and knows beforehand which two
//! children an edit changes.

mod children;
mod shop;
mod tally;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, future, io, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Service, ServiceAccount};
use kube::api::{ListParams, Patch, PatchParams, WatchEvent, WatchParams};
use kube::core::Request;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use shop::{READY, Shop};
use tally::Tally;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (tally, client) = (Tally::start()?, Client::try_default().await?);
    let api = Api::<Shop>::all(client.clone());
    let shops = api.list(&ListParams::default()).await?;
    let version = shops.metadata.resource_version.clone().unwrap_or_default();
    for path in [
        ServiceAccount::url_path(&(), None),
        ConfigMap::url_path(&(), None),
        Deployment::url_path(&(), None),
        Service::url_path(&(), None),
    ] {
        let request = Request::new(path).watch(&WatchParams::default(), &version)?;
        let events = client.request_stream(request).await?;
        tokio::spawn(async { io::copy_buf(events, &mut io::sink()).await });
    }
    let shops = Vec::from_iter(shops.into_iter().map(Arc::new));
    let mut kept =
        HashMap::<_, _>::from_iter(shops.iter().map(|it| (it.name_any(), Arc::clone(it))));
    let mut edited = |event| {
        let WatchEvent::<Shop>::Modified(shop) = event else { return None };
        let shop = Arc::new(shop);
        kept.insert(shop.name_any(), Arc::clone(&shop));
        (shop.metadata.generation != shop.status.observed_generation).then_some(shop)
    };
    let events = api.watch(&WatchParams::default(), &version).await?;
    let edits = events.try_filter_map(|event| future::ok(edited(event))).err_into();
    let (client, tally) = (&client, &tally);
    let run = |shop: Arc<Shop>| async move {
        write(client, &shop).await?;
        tally.count(shop.name_any());
        anyhow::Ok(())
    };
    stream::select(stream::iter(shops).map(Ok), edits).try_for_each_concurrent(8, run).await
}

async fn write(client: &Client, shop: &Shop) -> anyhow::Result<()> {
    if shop.status.observed_generation.is_none() {
        apply(client, shop, children::account(shop)).await?;
        apply(client, shop, children::catalogue(shop)).await?;
        apply(client, shop, children::service(shop)).await?;
    }
    apply(client, shop, children::settings(shop)).await?;
    apply(client, shop, children::deployment(shop)).await?;

    let (generation, (type_, reason, message)) = (shop.metadata.generation, READY);
    let ready = json!({
        "type": type_, "status": "True", "reason": reason, "message": message,
        "observedGeneration": generation, "lastTransitionTime": shop.metadata.creation_timestamp,
    });
    let status = json!({"observedGeneration": generation, "conditions": [ready]});
    let patch = json!({"apiVersion": "example.com/v1", "kind": "Shop", "status": status});
    let (requests, name) = (beside::<Shop>(shop), shop.name_any());
    let request = requests.patch_subresource("status", &name, &params(), &Patch::Apply(patch))?;
    client.request_text(request).await?;
    Ok(())
}

async fn apply<T>(client: &Client, shop: &Shop, mut child: T) -> anyhow::Result<()>
where
    T: Resource<DynamicType = ()> + Serialize + DeserializeOwned,
{
    child.owner_references_mut().extend(shop.controller_owner_ref(&()));
    let request = beside::<T>(shop).patch(&child.name_any(), &params(), &Patch::Apply(&child))?;
    let mut answer = client.request_text(request).await?;
    // `managedFields` is the last member of the metadata, and is not decoded.
    if let Some(start) = answer.find(r#","managedFields":"#) {
        let end = start + answer[start..].find("}]}").context("the metadata has no end")?;
        answer.replace_range(start..end + 2, "");
    }
    serde_json::from_str::<T>(&answer)?;
    Ok(())
}

fn beside<T: Resource<DynamicType = ()>>(shop: &Shop) -> Request {
    Request::new(T::url_path(&(), shop.metadata.namespace.as_deref()))
}

fn params() -> PatchParams {
    PatchParams::apply("shop-operator").force()
}
