//! Decodes one page of a list while it arrives.

use kube::Resource;
use kube::client::Body;
use kube::core::ListMeta;
use serde::de::DeserializeOwned;

use super::decoder::{Decoder, Item};
use super::json::{Cursor, Malformed};
use super::placement::Placement;
use super::window::{Window, not_a_list};
use crate::informer::{Items, Page, SourceError};
use crate::store::Prepared;

/// What a list's next member turned out to be.
enum Member {
    /// The cursor is now at the first of them.
    Items,
    NoItems,
    Metadata(ListMeta),
    Other,
}

/// The members may come in any order: for a custom resource, `metadata` follows `items`.
pub(super) async fn decode<T: Resource + DeserializeOwned, P: Placement<T>>(
    body: Body,
    decoder: &Decoder<T, P>,
) -> Result<Page<P::Key, Prepared<P::Key, P::Object>>, SourceError> {
    let (mut window, mut items, mut metadata) = (Window::new(body), None, ListMeta::default());
    window.parse(|cursor| cursor.enter("{")).await?;
    while let Some(member) = window.parse(next_member).await? {
        match member {
            Member::Items => items = Some(decode_items(&mut window, decoder).await?),
            Member::NoItems => items = Some(Items([].into())),
            Member::Metadata(read) => metadata = read,
            Member::Other => {}
        }
    }
    window.end().await?;
    // Taking an answer without `items` for an empty list would delete everything.
    let items = std::mem::take(&mut items.ok_or_else(not_a_list)?.0).into();
    if metadata.continue_.as_ref().is_none_or(String::is_empty) {
        decoder.end_list();
    }
    let version = metadata.resource_version.unwrap_or_default();
    Ok(Page { items, version, next: metadata.continue_ })
}

fn next_member(cursor: &mut Cursor<'_>) -> Result<Option<Member>, Malformed> {
    let Some(name) = cursor.next_member()? else { return Ok(None) };
    Ok(Some(match &*name {
        "items" if cursor.skip("null") => Member::NoItems,
        "items" => cursor.enter("[").map(|()| Member::Items)?,
        "metadata" => Member::Metadata(cursor.value()?),
        _ => cursor.skip_value().map(|_| Member::Other)?,
    }))
}

async fn decode_items<T: Resource + DeserializeOwned, P: Placement<T>>(
    window: &mut Window,
    decoder: &Decoder<T, P>,
) -> Result<Items<Item<P::Key, P::Object>>, SourceError> {
    let mut items = Items([].into());
    let mut read_item = |cursor: &mut Cursor<'_>| {
        let has_next = cursor.has_next("]")?;
        if has_next {
            items.0.push_back(decoder.item(cursor)?);
        }
        Ok(has_next)
    };
    while window.parse(&mut read_item).await? {}
    Ok(items)
}
