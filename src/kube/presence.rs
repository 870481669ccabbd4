//! Asks the server whether an object that left the store was deleted, or only stopped matching the
//! selector.

use std::pin::pin;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{Either, select};
use kube::core::ObjectMeta;
use serde::Deserialize;

use super::ObjectKey;
use super::calls::Collection;
use crate::informer::SourceError;
use crate::store::presence::{Presence, PresenceCheck, Reply};
use crate::time::Time;
use crate::time::clock::Clock;
use crate::token::Token;
use crate::wait::{Progress, suspend};

/// How many reads may be in progress at once. One relist can remove thousands of objects.
const CONCURRENT: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct List {
    items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
struct Item {
    metadata: ObjectMeta,
}

/// Returns a check for the store to call, and the future that serves those calls. The reads run on
/// the source's task, so a controller on plain threads can use the check too.
pub(super) fn serve(
    collection: Arc<Collection>,
    clock: Clock,
) -> (PresenceCheck<ObjectKey>, impl Future<Output = ()>) {
    let (sender, requests) = futures_channel::mpsc::unbounded::<(ObjectKey, Reply)>();
    // A request that cannot be sent is dropped, and its reply then reports the failure.
    let check = Arc::new(move |key, reply| drop(sender.unbounded_send((key, reply))));
    let answer = async move {
        let answer = async |(key, reply): (ObjectKey, Reply)| {
            reply.send(read(&collection, &clock, &key).await)
        };
        requests.for_each_concurrent(CONCURRENT, answer).await;
        std::future::pending().await
    };
    (check, answer)
}

async fn read(collection: &Collection, clock: &Clock, key: &ObjectKey) -> Presence {
    let timeout = suspend(clock, TIMEOUT, |_: Option<&Waker>| Progress::<()>::Until(Time::NEVER));
    match select(pin!(identity(collection, key)), pin!(timeout)).await {
        Either::Left((identity, _)) => identity.map_err(|error| error.to_string()),
        Either::Right(_) => Err("the read timed out".to_owned()),
    }
}

/// Returns the uid of the object under `key`, if it exists. It lists by name instead of using
/// `get`, so the source needs no further permission.
async fn identity(collection: &Collection, key: &ObjectKey) -> Result<Option<Token>, SourceError> {
    let escape = |value: &str| value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    let mut fields = format!("metadata.name={}", escape(key.name()));
    fields.extend(key.namespace().map(|it| format!(",metadata.namespace={}", escape(it))));
    let list: List = serde_json::from_slice(&collection.list_unselected(fields).await?)?;
    Ok(list.items.unwrap_or_default().first().map(|item| Token::from(&item.metadata.uid)))
}
