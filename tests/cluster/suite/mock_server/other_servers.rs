//! Aggregated APIs and proxies that leave out a part of the protocol, and resources that are not
//! served at all.

use kube::api::{ApiResource, DynamicObject, TypeMeta};
use kube::discovery::Scope;

use super::*;
use crate::harness::Widget;

#[tokio::test(flavor = "multi_thread")]
async fn a_resource_that_is_not_served_is_named() {
    let (server, client) = partitions::idle_server().await;
    let cache = Cache::new(client).paged_lists();
    let widgets = cache.clone().namespaces(["shop"]).reader::<Widget>();
    server.call("/widgets?").await.answer(404, "", "404 page not found\n");
    let error = until("it fails", || widgets.health().last_error, Option::is_some).await;
    assert_eq!(
        error.unwrap(),
        "shop: 404: the server does not serve `widgets` in example.com/v1 (404 page not found)"
    );
}

#[tokio::test]
async fn a_dynamic_object_from_a_page_has_its_type_as_one_from_a_watch_does() {
    let (list, own) = (r#""kind":"ConfigMapList","apiVersion":"v1""#, object("a", "1"));
    let other =
        r#"{"kind":"Other","apiVersion":"x/v2","metadata":{"namespace":"default","name":"b"}}"#;
    let rest = format!(r#""metadata":{{"resourceVersion":"1"}},"items":[{own},{other}]"#);
    for page in [format!("{{{list},{rest}}}"), format!("{{{rest},{list}}}")] {
        let resource = ApiResource::erase::<ConfigMap>(&());
        let store =
            cache_of(page).select_dynamic::<DynamicObject>(&resource, &Scope::Namespaced).reader();
        store.wait_synced_async(PATIENCE).await.unwrap();
        let types = |name| store.get(&key(name)).unwrap().types.clone();
        assert_eq!(types("a"), Some(TypeMeta::resource::<ConfigMap>()));
        assert_eq!(types("b").unwrap().kind, "Other");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_answers_a_watch_with_a_list_is_polled() {
    let rig = Rig::new().await;
    rig.call("limit=500").await.page("10", "", &["a"]);
    rig.call("watch=true").await.page("10", "", &["a"]);
    // Each further watch would be another whole list, so there is none.
    for name in ["b", "c"] {
        assert!(rig.await_poll().await >= 30 * SECOND);
        rig.call("limit=500").await.page("11", "", &[name]);
        rig.holds(&[name]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_whose_events_have_no_version_is_followed_by_a_list_and_health_says_why() {
    let rig = Rig::new().await;
    let mut watch = rig.watching("10").await;
    watch.chunk(added("b", ""));
    rig.holds(&["a", "b"]).await;
    rig.clock.advance(2 * SECOND);
    watch.chunk("");
    let error = rig.sit_out().await.0.last_error.unwrap();
    assert!(error.contains("no resourceVersion"), "{error}");
    rig.call("limit=500").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_ignores_selectors_and_paging_syncs_and_is_not_listed_at_each_renewal() {
    let rig = Rig::with(|source| source.paged_lists().labels("app").fields("x=y")).await;
    rig.call("limit=500").await.page("10", "", &["a", "b"]);
    for renewal in 0..3 {
        if renewal == 1 {
            rig.call("limit=1 ").await.page("10", "", &["a", "b"]);
        }
        let mut watch = rig.call("watch=true").await;
        watch.begin_chunks();
        watch.chunk(added("a", &format!("1{}", renewal + 1)) + &added("b", "10"));
        watch.chunk("");
    }
    rig.holds(&["a", "b"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_refuses_to_select_by_name_is_checked_without_it_and_not_listed_again() {
    for status in [400, 403] {
        let rig = Rig::with(|source| source.paged_lists().labels("app")).await;
        drop(rig.watching("10").await);
        rig.sit_out().await;
        rig.call("restore-check").await.answer(status, "", "field label not supported");
        for _ in 0..2 {
            rig.call("?&labelSelector=app&limit=1 ").await.page("10", "", &["a"]);
            drop(rig.open_watch("10").await);
            rig.sit_out().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_that_outlasts_its_time_out_is_used_until_it_is_silent_and_then_resumed() {
    let rig = Rig::new().await;
    let mut watch = rig.watching("10").await;
    rig.clock.advance(170 * SECOND);
    watch.chunk(added("b", "11"));
    rig.holds(&["a", "b"]).await;
    let silence = || rig.clock.wait_for_sleeper(PATIENCE);
    rig.clock.advance(until("it waits", silence, |wait| *wait == Ok(180 * SECOND)).await.unwrap());
    assert_eq!(rig.sit_out().await.0.last_error.unwrap(), "the watch went silent");
    rig.call("limit=1 ").await.page("11", "", &[]);
    rig.open_watch("11").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_ignores_continue_tokens_is_named_in_health() {
    let rig = Rig::new().await;
    for part in ["limit=500", "continue=p2"] {
        rig.call(part).await.page("10", "p2", &["a"]);
    }
    assert!(rig.sit_out().await.0.last_error.unwrap().contains("go round in a circle"));
}
