//! The least that a client of packed Pods does: it receives each event through kube's client, and compresses it.
//!
//! It parses no JSON and has no queue, and its handler reads nothing. Its dictionary is the best that there can be
//! and costs nothing to get: the Pod's own first state, which it keeps whole.

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result};
use foldhash::HashMap;
use futures_util::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::WatchParams;
use kube::core::{Request, WatchEvent};
use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use memchr::memmem;
use parking_lot::Mutex;

use super::view::digest;
use super::{Digest, Handler, Start};

/// The first event of a Pod, and its latest as a block if there was another.
struct Kept {
    first: Box<[u8]>,
    latest: Option<Vec<u8>>,
}

/// By uid.
type Pods = Mutex<HashMap<Box<[u8]>, Kept>>;

pub(super) fn start(Start { client, mut handler, .. }: Start) -> Digest {
    let pods = Arc::<Pods>::default();
    let written = Arc::clone(&pods);
    tokio::spawn(async move {
        loop {
            watch(&client, &written, &mut handler).await.expect("the server keeps to its script");
        }
    });
    Box::new(move || digest(pods.lock().values().map(decode)))
}

/// Streams a list, and follows it until its version expires.
async fn watch(client: &kube::Client, pods: &Pods, handler: &mut Handler) -> Result<()> {
    let request = Request::new("/api/v1/pods").watch(&WatchParams::streaming_lists(), "")?;
    let (mut body, mut line) = (pin!(client.request_stream(request).await?), Vec::new());
    let (mut is_listing, uid) = (true, memmem::Finder::new(r#""uid":""#));
    loop {
        line.clear();
        body.read_until(b'\n', &mut line).await?;
        let key = || uid.find(&line).and_then(|at| line.get(at..)?.split(|&it| it == b',').next());
        let mut pods = pods.lock();
        match line.get(r#"{"type":""#.len()).context("the watch has ended")? {
            b'A' => {
                let kept = Kept { first: line.as_slice().into(), latest: None };
                pods.insert(key().context("no uid")?.into(), kept);
            }
            b'M' => {
                let kept = key().and_then(|key| pods.get_mut(key)).context("no such Pod")?;
                kept.latest = Some(compress_prepend_size_with_dict(&line, &kept.first));
            }
            b'D' => drop(key().and_then(|key| pods.remove(key))),
            b'B' => {
                is_listing = false;
                handler.end_phase();
                continue;
            }
            _ => {
                pods.clear();
                return Ok(());
            }
        }
        if !is_listing {
            handler.count();
        }
    }
}

fn decode(Kept { first, latest }: &Kept) -> Box<Pod> {
    let expand = |block: &Vec<u8>| decompress_size_prepended_with_dict(block, first);
    let latest = latest.as_ref().map(|block| expand(block).expect("it was compressed here"));
    match serde_json::from_slice(latest.as_deref().unwrap_or(first)) {
        Ok(WatchEvent::Added(pod) | WatchEvent::Modified(pod)) => pod,
        _ => panic!("what is kept is not an event with a Pod"),
    }
}
