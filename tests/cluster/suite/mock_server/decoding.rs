//! Any valid spelling of a list or an event is read, and nothing else is taken for one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt;
use kube::api::ObjectMeta;
use serde::{Deserialize, Deserializer};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn events_are_read_in_any_order_of_members_and_any_cut_of_chunks() {
    let rig = Rig::new().await;
    let mut watch = rig.watching("10").await;
    let (b, a) = (object("b", "11"), object("a", "12"));
    watch.chunk(format!("{{\"object\":{b},\"type\":\"ADDED\"}}\r\n\n"));
    watch.chunk(format!(" {{ \"x\" : [1], \"type\" : \"DELETED\" , \"object\" : {a} }}\n"));
    added("é", "13").bytes().for_each(|byte| watch.chunk([byte]));
    watch.chunk(added("c", "14").trim_end());
    watch.chunk("");
    rig.holds(&["b", "é", "c"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_line_that_is_no_event_leads_to_a_list_and_a_bare_status_is_heeded() {
    for (line, next) in [
        (r#"{"type":"ADDED","object":{"metadata":"#, "limit=500"),
        (r#"{"type":"RENAMED","object":{}}"#, "limit=500"),
        (r#"{"type":"ADDED"}"#, "limit=500"),
        (r#"{"code":410}"#, "limit=500"),
        (r#"{"code":500}"#, "limit=1 "),
    ] {
        let rig = Rig::new().await;
        let mut watch = rig.watching("10").await;
        watch.chunk(format!("{line}\n"));
        rig.sit_out().await;
        rig.call(next).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_that_is_no_whole_list_fails_and_deletes_nothing() {
    let rig = Rig::new().await;
    let _watch = rig.watching("10").await;
    rig.store.request_relist();
    for (body, error) in [
        (r#"{"items": [], "metadata": {}}"#, "has no version"),
        (r#"{"items": []}"#, "has no version"),
        (r#"{"metadata": {"resourceVersion": "11"}}"#, "is not a list"),
        (r#"{"metadata": {"resourceVersion": "11"}, "items": [{}"#, "is not a list"),
        (r#"{"metadata": {"resourceVersion": "11"}, "items": [{},]}"#, "is not a list"),
        (r#"{"metadata": {"resourceVersion": "11"}, "items": []} {}"#, "is not a list"),
        ("<html>Please log in</html>", "is not a list"),
    ] {
        rig.call("limit=500").await.answer(200, "", body);
        assert!(rig.sit_out().await.0.last_error.unwrap().contains(error), "{body}");
        assert_eq!(rig.store.len(), 1);
    }
    let empty = r#"{"metadata": {"resourceVersion": "11"}, "items": null}"#;
    rig.call("limit=500").await.answer(200, "", empty);
    rig.holds(&[]).await;
}

static DECODED: AtomicUsize = AtomicUsize::new(0);

/// A config map that counts how often it is decoded.
struct Counted(ObjectMeta);

impl<'de> Deserialize<'de> for Counted {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        DECODED.fetch_add(1, Relaxed);
        ConfigMap::deserialize(deserializer).map(|map| Self(map.metadata))
    }
}

impl k8s_openapi::Resource for Counted {
    const API_VERSION: &str = "v1";
    const GROUP: &str = "";
    const KIND: &str = "ConfigMap";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "configmaps";
    type Scope = k8s_openapi::NamespaceResourceScope;
}

impl k8s_openapi::Metadata for Counted {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.0
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0
    }
}

/// The runtime has one thread, so the test runs only when the driver lets it.
#[tokio::test]
async fn a_large_page_is_decoded_once_and_other_tasks_run_meanwhile() {
    const OBJECTS: usize = 10_000;
    let items: Vec<_> = (0..OBJECTS).map(|n| object(&n.to_string(), "1")).collect();
    let page = json!({"items": items, "metadata": {"resourceVersion": "1"}}).to_string();
    let server = tower::service_fn(move |_| {
        let body = kube::client::Body::from(page.clone().into_bytes());
        async { Ok::<_, kube::Error>(http::Response::new(body)) }
    });
    let api = Api::<Counted>::all(Client::new(server, "default"));
    let store = Store::for_resource().build();
    let mut driver = KubeSource::new(api).paged_lists().attach(store.clone()).unwrap();

    let mut progress = 0;
    within("the store syncs", async {
        while !store.has_synced() {
            assert!((&mut driver).now_or_never().is_none());
            let before = std::mem::replace(&mut progress, DECODED.load(Relaxed) + store.len());
            assert!(progress - before < OBJECTS / 10, "one turn went from {before} to {progress}");
            tokio::task::yield_now().await;
        }
    })
    .await;
    assert_eq!((DECODED.load(Relaxed), store.len()), (OBJECTS, OBJECTS));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_is_read_whatever_the_sizes_of_its_objects_and_chunks() {
    let sizes = [0, 5_000, 10, 40_000, 40_000, 300_000, 1, 7_000];
    let items = sizes.iter().enumerate().map(|(n, size)| {
        let metadata = &object(&n.to_string(), "1")["metadata"];
        json!({"metadata": metadata, "data": {"k": "é€".repeat(*size)}})
    });
    let page =
        json!({"items": Vec::from_iter(items), "metadata": {"resourceVersion": "1"}, "z": 12});
    for chunk_size in [1_001, 65_536, usize::MAX] {
        let rig = Rig::new().await;
        let mut list = rig.call("limit=500").await;
        list.write("HTTP/1.1 200 OK\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n");
        format!("{page:#}\n").as_bytes().chunks(chunk_size).for_each(|chunk| list.chunk(chunk));
        list.chunk("");
        rig.store.wait_synced_async(PATIENCE).await.unwrap();
        let values = rig.store.list().into_iter().map(|it| it.data.as_ref().unwrap()["k"].clone());
        assert!(values.eq(sizes.map(|size| "é€".repeat(size))));
    }
}
