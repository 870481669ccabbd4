//! The client that knows which run it is sending for. It fences each write, and holds the run's key until
//! the cache shows it.
//!
//! kube's `Client` calls its service on another task, but polls the future that it gets on the caller's. So
//! everything here happens inside that future, where the caller's thread-locals can be seen.

mod answer;
mod selected;
mod target;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(super) use answer::{Answer, Head, is_refusal};
use http::{Request, Response};
use kube::Client;
use kube::client::Body;
pub(super) use selected::{Selected, Watching};
pub(super) use target::Target;
use tokio::runtime::Handle;

use super::cache::Registry;
use super::decode::json::Cursor;
use super::decode::metadata;
use super::wire::connection::Connection;
use crate::controller::Caller;
use crate::store::StoreId;
use crate::token::Token;
use crate::util::sync::OsMutex;

tokio::task_local! {
    /// Tells whether the task that is being polled may still write.
    pub(super) static IS_LEADING: Box<dyn Fn() -> bool + Send + Sync>;

    /// Collects the stores that a client holds the key for, so that the caller need not.
    pub(super) static HELD_FOR: Arc<OsMutex<Vec<StoreId>>>;
}

/// Returns a client that calls [`send_within`].
pub(super) fn tracking(connection: Connection, registry: Arc<Registry>, runtime: Handle) -> Client {
    let (namespace, valid_until) =
        (connection.first.default_namespace().to_owned(), connection.valid_until());
    let (_entered, shared) = (runtime.enter(), Arc::new((connection, registry, runtime.clone())));
    let service = tower::service_fn(move |request: Request<Body>| {
        let shared = Arc::clone(&shared);
        async move { send_within(Some(&shared.2), &shared.0, &shared.1, request).await }
    });
    Client::new(service, namespace).with_valid_until(valid_until)
}

/// Sends a request for the current run. A caller that is outside any runtime does so within `runtime`.
pub(super) async fn send_within(
    runtime: Option<&Handle>,
    connection: &Connection,
    registry: &Registry,
    request: Request<Body>,
) -> kube::Result<Response<Body>> {
    let mut sending = pin!(send(connection, registry, request));
    poll_fn(|task| {
        let _entered = runtime.filter(|_| Handle::try_current().is_err()).map(Handle::enter);
        sending.as_mut().poll(task)
    })
    .await
}

/// Fails if the run or the task that this thread is working for has lost its shard.
pub(super) fn fence(caller: Option<&Caller>) -> kube::Result<()> {
    const LOST: &str =
        "the request was not sent, because this replica has lost the shard that it is for";

    let is_leading = IS_LEADING.try_with(|is_leading| is_leading()).unwrap_or(true);
    match is_leading && !caller.is_some_and(Caller::has_lost_shard) {
        true => Ok(()),
        false => Err(kube::Error::Service(LOST.into())),
    }
}

async fn send(
    connection: &Connection,
    registry: &Registry,
    request: Request<Body>,
) -> kube::Result<Response<Body>> {
    let Some(mut target) = Target::of(&request) else {
        return connection.send(request).await;
    };
    let caller = Caller::current();
    fence(caller.as_ref())?;
    let Some(caller) = caller else { return connection.send(request).await };

    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body.collect_bytes().await?);
    if target.needs_body() {
        target.read_body(
            str::from_utf8(request.body()).ok().and_then(Head::read).unwrap_or_default(),
        );
    }
    let stores = registry.stores().into_iter().filter(|_| !target.is_dry_run);
    let writes = Vec::from_iter(stores.filter_map(|store| store.begin_write(&caller, &target)));
    if writes.is_empty() {
        return connection.send_once(request).await;
    }
    _ = HELD_FOR.try_with(|stores| stores.lock().extend(writes.iter().map(|write| write.store)));

    let (head, body) = connection.send_once(request).await?.into_parts();
    let body = body.collect_bytes().await?;
    let answer = Answer::read(&target, head.status.as_u16(), &body);
    let hidden =
        Vec::from_iter(writes.into_iter().map(|it| (it.store, (it.report)(&target, &answer))));
    if let Answer::Object(_, Some(json)) = answer
        && !target.is_delete
    {
        warn_of_hidden_child(&caller, &hidden, &Cursor::new(json));
    }
    Ok(Response::from_parts(head, Body::from(body)))
}

/// Warns once for each store whose selector hides a child, if no store of the controller shows that child.
fn warn_of_hidden_child(caller: &Caller, hidden: &[(StoreId, bool)], object: &Cursor<'_>) {
    let is_shown =
        |&(store, is_hidden): &(StoreId, bool)| !is_hidden && caller.watched(store).is_some();
    if hidden.iter().any(is_shown) || !metadata::owner(object).is_some_and(Token::is_some) {
        return;
    }
    let stores = hidden.iter().filter_map(|&(store, _)| caller.watched(store));
    for store in stores.filter(|store| store.reports_hidden_child.swap(false, Relaxed)) {
        let child = metadata::key(object).map(|key| key.to_string()).unwrap_or_default();
        let store = store.name();
        caller.warn(format_args!("wrote the child {child:?}, which the selector of {store} hides, so no change to it runs the key"));
    }
}
