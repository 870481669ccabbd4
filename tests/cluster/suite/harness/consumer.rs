//! A consumer that knows only what its queue told it, to be compared with the server.

use std::collections::BTreeMap;
use std::fmt::Debug;

use deltafifo::kube::{KubeSource, ObjectKey};
use deltafifo::{Delta, DeltaFifo, Health, Mode, Phase, Reader, Store};
use kube::api::ListParams;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::{eventually, until};

/// Each object's uid and version.
pub type State = BTreeMap<ObjectKey, (String, String)>;

pub struct Consumer<T> {
    pub store: Reader<ObjectKey, T>,
    fifo: DeltaFifo<ObjectKey, T>,
    state: State,
    told: Vec<String>,
}

impl<T: Resource + DeserializeOwned + Send + Sync + 'static> Consumer<T> {
    /// The driver ends with the test's runtime.
    pub fn start(source: KubeSource<T>) -> Self {
        Self::start_on(Store::for_resource().build(), source)
    }

    pub fn start_on(store: Store<ObjectKey, T>, source: KubeSource<T>) -> Self {
        let (reader, fifo) = (store.reader(), store.subscribe(Mode::History));
        tokio::spawn(source.attach(store).unwrap());
        Self { store: reader, fifo, state: State::new(), told: Vec::new() }
    }

    pub async fn watching(&self) {
        self.health("the watch is open", |health| health.phase == Phase::Watching).await;
    }

    /// Waits until health gives a reason that contains `part`, and returns the whole of it.
    pub async fn complains_of(&self, part: &str) -> String {
        let has_it = |health: &Health| health.last_error.iter().any(|why| why.contains(part));
        self.health(part, has_it).await.last_error.unwrap()
    }

    pub async fn health(&self, what: &str, wanted: impl Fn(&Health) -> bool) -> Health {
        until(what, || self.store.health(), wanted).await
    }

    /// Waits, with no nudge to the driver, until it has what `api` lists and is watching.
    pub async fn agrees_with<U>(&mut self, api: &Api<U>)
    where
        U: Resource + Clone + Debug + DeserializeOwned,
    {
        self.agrees_on(api, &ListParams::default()).await;
    }

    pub async fn agrees_on<U>(&mut self, api: &Api<U>, selection: &ListParams)
    where
        U: Resource + Clone + Debug + DeserializeOwned,
    {
        let server = server_state(api, selection).await;
        eventually("the consumer has the server's state", async || {
            self.drain();
            let differing = server.keys().chain(self.state.keys());
            let mut differing = differing.filter(|key| server.get(key) != self.state.get(key));
            differing.next().map_or(Ok(()), |key| Err((key.clone(), self.store.health())))
        })
        .await;
        self.watching().await;
    }

    /// The deltas since the last call, such as `added web`, by name and then in order.
    pub fn news(&mut self) -> Vec<String> {
        self.drain();
        let mut told = std::mem::take(&mut self.told);
        told.sort_by_key(|line| line.split_once(' ').map(|(_, name)| name.to_owned()));
        told
    }

    /// Panics at an impossible step.
    fn drain(&mut self) {
        while let Ok(changes) = self.fifo.try_pop() {
            let key = changes.key();
            for delta in &changes {
                let before = match delta {
                    Delta::Deleted(_) => self.state.remove(key),
                    _ => self.state.insert(key.clone(), stamp(&**delta.object())),
                };
                let (word, expected) = match delta {
                    Delta::Added(_) => ("added", None),
                    Delta::Updated { old, .. } => ("updated", Some(old)),
                    Delta::Sync(same) => ("synced", Some(same)),
                    Delta::Deleted(gone) if gone.is_tombstone() => {
                        ("tombstone", Some(gone.last_known()))
                    }
                    Delta::Deleted(gone) => ("deleted", Some(gone.last_known())),
                };
                let expected = expected.and_then(|object| object.uid());
                assert_eq!(before.map(|(uid, _)| uid), expected, "impossible: {word} {key}");
                self.told.push(format!("{word} {}", key.name()));
            }
        }
    }
}

pub async fn server_state<T>(api: &Api<T>, selection: &ListParams) -> State
where
    T: Resource + Clone + Debug + DeserializeOwned,
{
    let list = eventually("the server lists", async || api.list(selection).await).await;
    list.iter().map(|object| (ObjectKey::of(object).unwrap(), stamp(object))).collect()
}

fn stamp(object: &impl Resource) -> (String, String) {
    (object.uid().unwrap(), object.resource_version().unwrap())
}
