//! Nothing that a packed store has learned outlives its use.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use deltafifo::kube::{Cache, Packed, Storable};
use http::{Request, Response};
use http_body_util::{BodyExt, Either, Full, StreamBody};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use kube::client::Body;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{alone, growth};

/// Returns what a store holds on to after it has listed `all`, and then only `survivors`.
fn kept<T>(all: impl Iterator<Item = Value>, survivors: impl Iterator<Item = Value>) -> usize
where
    T: Storable<Resource = ConfigMap> + DeserializeOwned + Send + Sync + 'static,
{
    let page = |items: Vec<Value>| {
        bytes::Bytes::from(
            json!({"metadata": {"resourceVersion": "1"}, "items": items}).to_string(),
        )
    };
    let pages = [Vec::new(), all.collect(), survivors.collect()].map(page);
    let current = Arc::new(Mutex::new(pages[0].clone()));
    let served = Arc::clone(&current);
    let server = tower::service_fn(move |request: Request<Body>| {
        let body = match request.uri().to_string().contains("watch=true") {
            true => Either::Left(StreamBody::new(futures_util::stream::pending::<
                Result<_, Infallible>,
            >())),
            false => Either::Right(Full::new(served.lock().unwrap().clone())),
        };
        std::future::ready(Ok::<_, Infallible>(Response::new(body.boxed())))
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _inside = runtime.enter();
    let store = Cache::new(Client::new(server, "shop")).paged_lists().reader::<T>();
    let list = |page: &bytes::Bytes| {
        *current.lock().unwrap() = page.clone();
        runtime.block_on(store.wait_caught_up_async(Duration::from_secs(60))).unwrap();
    };
    list(&pages[0]);
    growth(|| pages[1..].iter().for_each(list))
}

fn config_map(number: u64, data: String) -> Value {
    let metadata =
        json!({"namespace": "shop", "name": format!("map-{number}"), "resourceVersion": "1"});
    json!({"metadata": metadata, "data": {"text": data}})
}

#[test]
fn objects_with_their_own_owners_come_and_go_and_leave_nothing() {
    const OBJECTS: u64 = 20_000;
    let _alone = alone();
    let owned = |number| {
        let mut map = config_map(number, String::new());
        let owner =
            json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": format!("u{number}")});
        map["metadata"]["ownerReferences"] = json!([owner]);
        map
    };
    let kept = kept::<Packed<ConfigMap>>((0..OBJECTS).map(owned), std::iter::empty());
    assert!(kept < 3 * OBJECTS as usize, "{kept} bytes are kept");
}

#[test]
fn a_lone_survivor_of_many_similar_objects_takes_at_most_twice_its_decoded_size() {
    let _alone = alone();
    for length in [100, 1000, 4000] {
        let similar = |number: u64| {
            let mut rng = fastrand::Rng::with_seed(number / 200);
            config_map(number, (0..length).map(|_| rng.alphanumeric()).collect())
        };
        let survivors = || (199..10_000).step_by(200).map(similar);
        let packed = kept::<Packed<ConfigMap>>((0..10_000).map(similar), survivors());
        let decoded = kept::<ConfigMap>(survivors(), survivors());
        assert!(packed <= 2 * decoded, "{packed} bytes against {decoded}, for {length}");
    }
}
