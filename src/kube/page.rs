//! Decodes one page of a list.

use kube::core::ListMeta;
use serde::de::DeserializeOwned;

use super::json::{Cursor, Malformed, Member};
use super::placement::Placement;
use crate::informer::Page;
use crate::store::Undecodable;
use crate::wait::yield_now;

/// How much JSON is decoded before other tasks get a turn.
const BYTES_PER_TURN: usize = 64 * 1024;

/// The members may come in any order: for a custom resource, `metadata` follows `items`.
pub(super) async fn decode<T: DeserializeOwned, P: Placement<T>>(
    json: &str,
    placement: &P,
) -> Result<Page<P::Key, P::Object>, Malformed> {
    let (mut items, mut metadata) = (None, ListMeta::default());
    let mut cursor = Cursor::new(json);
    cursor.enter("{")?;
    while let Some(member) = cursor.next_member()? {
        match member {
            Member::Items => items = Some(decode_items(&mut cursor, placement).await?),
            Member::Metadata => metadata = cursor.value()?,
            _ => _ = cursor.raw()?,
        }
    }
    cursor.end()?;
    Ok(Page {
        // Taking an answer without `items` for an empty list would delete everything.
        items: items.ok_or(Malformed)?,
        version: metadata.resource_version.unwrap_or_default(),
        next: metadata.continue_,
    })
}

async fn decode_items<T: DeserializeOwned, P: Placement<T>>(
    cursor: &mut Cursor<'_>,
    placement: &P,
) -> Result<Vec<Result<P::Object, Undecodable<P::Key>>>, Malformed> {
    let mut items = Vec::new();
    if cursor.skip("null") {
        return Ok(items);
    }
    cursor.enter("[")?;
    let mut turn_began = cursor.remaining();
    while cursor.has_next("]")? {
        let item = cursor.object()?.map(|object| placement.object(object));
        items.push(item.map_err(|broken| broken.undecodable(placement)));
        if turn_began - cursor.remaining() >= BYTES_PER_TURN {
            turn_began = cursor.remaining();
            yield_now().await;
        }
    }
    Ok(items)
}
