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
use super::lease::{LeaseId, Purpose, Record};

/// The annotation in which a holder that releases a Lease leaves its term and its note. Another
/// program keeps the annotation when it takes the Lease, but raises the term.
const NOTE: &str = "deltafifo/handover";

/// The length of a time up to its seconds, which is all that client-go compares.
const WHOLE_SECONDS: usize = "2000-01-01T00:00:00".len();

/// The Leases of one election.
pub(super) struct Leases {
    client: Client,
    requests: Request,
    name: String,
    seconds: u64,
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
        let term = number(spec.lease_transitions);
        let note =
            metadata.annotations.get(NOTE).and_then(|text| text.strip_prefix(&format!("{term} ")));
        Self {
            holder: spec.holder_identity.unwrap_or_default(),
            duration: Duration::from_secs(number(spec.lease_duration_seconds)),
            term,
            renewed: spec.renew_time.unwrap_or_default(),
            note: note.map(str::to_owned),
            version: metadata.resource_version,
        }
    }
}

impl Leases {
    pub(super) fn new(client: Client, namespace: &str, name: &str, duration: Duration) -> Self {
        let requests = Request::new(Lease::url_path(&(), Some(namespace)));
        Self { client, requests, name: name.to_owned(), seconds: duration.as_secs() }
    }

    /// Returns the election's Leases, and the version to watch from. It has no selector, because a
    /// Lease that client-go created has no labels.
    pub(super) async fn list(&self) -> kube::Result<(BTreeMap<LeaseId, Record>, String)> {
        let request =
            self.requests.list(&ListParams::default()).map_err(kube::Error::BuildRequest)?;
        let list: Stored = self.client.request(request).await?;
        let items = list.items.into_iter().flatten();
        let ours = items.filter_map(|lease| Some((self.id(&lease.metadata.name)?, lease.into())));
        Ok((ours.collect(), list.metadata.resource_version))
    }

    pub(super) async fn watch(
        &self,
        version: &str,
    ) -> kube::Result<BoxStream<'_, kube::Result<(LeaseId, Option<Record>)>>> {
        let params = WatchParams::default().disable_bookmarks();
        let request = self.requests.watch(&params, version).map_err(kube::Error::BuildRequest)?;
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
        let (name, mut body) = (self.name(write.lease), self.body(write, Timestamp::now()));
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

    fn body(&self, write: &Write, now: Timestamp) -> Value {
        let base = write.base.as_ref();
        let time = next_renew_time(base.map_or("", |base| &base.renewed), now);
        let mut spec = json!({
            "holderIdentity": write.holder,
            "leaseDurationSeconds": if write.purpose == Purpose::Release { 1 } else { self.seconds },
            "leaseTransitions": write.term,
            "renewTime": time,
        });
        if let Some(spec) = spec.as_object_mut().filter(|_| write.purpose == Purpose::Acquire) {
            spec.insert("acquireTime".to_owned(), time.into());
        }
        let note = write.note.as_ref().map(|note| format!("{} {note}", write.term));
        let version = base.map(|base| &base.version);
        json!({
            "apiVersion": Lease::api_version(&()),
            "kind": Lease::kind(&()),
            "metadata": {"resourceVersion": version, "annotations": {NOTE: note}},
            "spec": spec,
        })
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

    #[test]
    fn a_note_counts_only_in_the_term_that_left_it() {
        let note = |term: i32| {
            let lease = json!({"metadata": {"annotations": {NOTE: "7 hello"}}, "spec": {"leaseTransitions": term}});
            Record::from(serde_json::from_value::<Stored>(lease).unwrap()).note
        };
        assert_eq!([note(7), note(8), note(-1)], [Some("hello".to_owned()), None, None]);
    }
}
