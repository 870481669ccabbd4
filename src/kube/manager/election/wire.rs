//! The election's requests to the API server.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{ListParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams};
use kube::core::Request;
use kube::{Client, Resource};
use serde::Deserialize;
use serde_json::{Value, json};

use super::elector::Write;
use super::lease::{LeaseId, Purpose};
use super::record::Record;

/// The annotations that hold a record's note and its mailbox, as JSON.
const NOTE: &str = "deltafifo/note";
const MAILBOX: &str = "deltafifo/mailbox";

/// The length of a time up to its seconds, which is all that client-go compares.
const WHOLE_SECONDS: usize = "2000-01-01T00:00:00".len();

/// The Leases of one election.
pub(super) struct Leases {
    client: Client,
    requests: Request,
    name: String,
    is_plain: bool,
}

/// The version and the field selector of a list.
pub(super) struct Bookmark {
    version: String,
    fields: Option<String>,
}

/// The fields of a Lease that the election reads. Times stay text, so that no Lease in the
/// namespace can fail to decode.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: Metadata,
    spec: Spec,
    items: Option<Vec<Stored>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
    annotations: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: Option<String>,
    lease_duration_seconds: Option<i64>,
    lease_transitions: Option<i64>,
    renew_time: Option<String>,
}

impl From<Stored> for Record {
    fn from(Stored { metadata, spec, .. }: Stored) -> Self {
        let number = |field: Option<i64>| u64::try_from(field.unwrap_or(0)).unwrap_or(0);
        let annotation = |name: &str| metadata.annotations.get(name).map_or("", String::as_str);
        Self {
            holder: spec.holder_identity.unwrap_or_default(),
            duration: Duration::from_secs(number(spec.lease_duration_seconds)),
            term: number(spec.lease_transitions),
            renewed: spec.renew_time.unwrap_or_default(),
            note: serde_json::from_str(annotation(NOTE)).ok(),
            mailbox: serde_json::from_str(annotation(MAILBOX)).ok(),
            version: metadata.resource_version,
        }
    }
}

impl Leases {
    pub(super) fn new(client: Client, namespace: &str, name: &str, shards: u16) -> Self {
        let requests = Request::new(Lease::url_path(&(), Some(namespace)));
        Self { client, requests, name: name.to_owned(), is_plain: shards == 1 }
    }

    /// Returns the election's Leases, and where to watch from. It has no label selector, because a
    /// Lease that client-go created has no labels.
    ///
    /// A plain election makes do with its own Lease, if its Role names only that. It then cannot see
    /// the shards of another layout, so it does not if their first Lease is its own.
    pub(super) async fn list(&self) -> kube::Result<(BTreeMap<LeaseId, Record>, Bookmark)> {
        match self.list_selected(None).await {
            Err(kube::Error::Api(status)) if status.code == 403 && self.is_plain => {
                let (records, bookmark) =
                    self.list_selected(Some(format!("metadata.name={}", self.name))).await?;
                let is_sharded = |record: &Record| {
                    let noted = record.note.as_ref().filter(|note| note.term == record.term);
                    !noted.map_or(record.layout(), |note| &note.layout).is_empty()
                };
                if records.values().any(is_sharded) {
                    Err(kube::Error::Api(status))
                } else {
                    Ok((records, bookmark))
                }
            }
            listed => listed,
        }
    }

    async fn list_selected(
        &self,
        fields: Option<String>,
    ) -> kube::Result<(BTreeMap<LeaseId, Record>, Bookmark)> {
        let params = ListParams { field_selector: fields.clone(), ..ListParams::default() };
        let request = self.requests.list(&params).map_err(kube::Error::BuildRequest)?;
        let list: Stored = self.client.request(request).await?;
        let items = list.items.into_iter().flatten();
        let ours = items.filter_map(|lease| Some((self.id(&lease.metadata.name)?, lease.into())));
        Ok((ours.collect(), Bookmark { version: list.metadata.resource_version, fields }))
    }

    pub(super) async fn watch(
        &self,
        Bookmark { version, fields }: Bookmark,
    ) -> kube::Result<BoxStream<'_, kube::Result<(LeaseId, Option<Record>)>>> {
        let params =
            WatchParams { field_selector: fields, ..WatchParams::default() }.disable_bookmarks();
        let request = self.requests.watch(&params, &version).map_err(kube::Error::BuildRequest)?;
        let events = self.client.request_events::<Stored>(request).await?;
        let change = |event: kube::Result<WatchEvent<Stored>>| match event {
            Ok(WatchEvent::Added(lease) | WatchEvent::Modified(lease)) => {
                self.id(&lease.metadata.name).map(|id| Ok((id, Some(lease.into()))))
            }
            Ok(WatchEvent::Deleted(lease)) => {
                self.id(&lease.metadata.name).map(|id| Ok((id, None)))
            }
            Ok(WatchEvent::Bookmark(_)) => None,
            Ok(WatchEvent::Error(status)) => Some(Err(kube::Error::Api(status))),
            Err(error) => Some(Err(error)),
        };
        Ok(events.flat_map(move |event| stream::iter(change(event))).boxed())
    }

    /// Creates the Lease, or patches it, which keeps whatever else others have put in it.
    pub(super) async fn write(&self, write: &Write) -> kube::Result<Record> {
        let (name, mut body) = (self.name(write.lease), body(write, Timestamp::now()));
        let request = match (&write.base, body.as_object_mut()) {
            (None, Some(fields)) => {
                fields.insert("metadata".to_owned(), json!({"name": name}));
                self.requests.create(&PostParams::default(), body.to_string().into_bytes())
            }
            _ => self.requests.patch(&name, &PatchParams::default(), &Patch::Merge(body)),
        };
        let stored: Stored =
            self.client.request(request.map_err(kube::Error::BuildRequest)?).await?;
        Ok(stored.into())
    }

    /// Asks whether the first Lease may be patched, and changes nothing.
    pub(super) async fn try_patch(&self) -> kube::Result<()> {
        let request = self.requests.patch(
            &self.name,
            &PatchParams::default().dry_run(),
            &Patch::Merge(json!({})),
        );
        self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await.map(drop)
    }

    /// The first shard's Lease has the election's own name, so that client-go can contend for it.
    fn name(&self, id: LeaseId) -> String {
        match id {
            LeaseId::Shard(0) => self.name.clone(),
            LeaseId::Shard(shard) => format!("{}-shard-{shard}", self.name),
            LeaseId::Replica(slot) => format!("{}-replica-{slot}", self.name),
        }
    }

    fn id(&self, name: &str) -> Option<LeaseId> {
        let number = name.rsplit('-').next().and_then(|number| number.parse().ok()).unwrap_or(0);
        let ids = [LeaseId::Shard(0), LeaseId::Shard(number), LeaseId::Replica(number)];
        ids.into_iter().find(|&id| self.name(id) == name)
    }
}

fn body(Write { purpose, base, next, .. }: &Write, now: Timestamp) -> Value {
    let time = next_renew_time(&next.renewed, now);
    let mut spec = json!({
        "holderIdentity": next.holder,
        "leaseDurationSeconds": next.duration.as_secs(),
        "leaseTransitions": next.term,
        "renewTime": time,
    });
    match (purpose, spec.as_object_mut()) {
        (Purpose::Acquire, Some(spec)) => _ = spec.insert("acquireTime".to_owned(), time.into()),
        (Purpose::Post | Purpose::Collect, Some(spec)) => spec.clear(),
        _ => {}
    }
    let note = next.note.as_ref().map(|note| json!(note).to_string());
    let mailbox = next.mailbox.as_ref().map(|mailbox| json!(mailbox).to_string());
    let version = base.as_ref().map(|base| &base.version);
    json!({
        "apiVersion": Lease::api_version(&()),
        "kind": Lease::kind(&()),
        "metadata": {"resourceVersion": version, "annotations": {NOTE: note, MAILBOX: mailbox}},
        "spec": spec,
    })
}

/// Returns a time that client-go can parse, and can tell from `previous`.
fn next_renew_time(previous: &str, now: Timestamp) -> String {
    let format = |time: Timestamp| format!("{time:.6}");
    match format(now) {
        time if time.get(..WHOLE_SECONDS) != previous.get(..WHOLE_SECONDS) => time,
        _ => format(now.checked_add(SignedDuration::from_secs(1)).unwrap_or(now)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_renewal_is_in_another_second_and_has_six_digits() {
        let now = "2026-03-01T10:00:00.5Z".parse().unwrap();
        assert_eq!(next_renew_time("", now), "2026-03-01T10:00:00.500000Z");
        assert_eq!(
            next_renew_time("2026-03-01T10:00:00.100000Z", now),
            "2026-03-01T10:00:01.500000Z"
        );
    }
}
