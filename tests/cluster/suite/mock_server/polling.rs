//! Resources that can be listed but not watched, as those of metrics.k8s.io.

use deltafifo::informer::InformerOptions;
use deltafifo::{Lookup, Mode};

use super::*;

const CANNOT_WATCH: &str = r#"{"reason": "MethodNotAllowed", "message": "watch is not supported"}"#;

impl Call {
    fn page_without_versions(self, items: &[(&str, &str)]) {
        let items = items.iter().map(|(name, value)| {
            json!({"metadata": {"namespace": "default", "name": name}, "data": {"cpu": value}})
        });
        self.answer(200, "", &json!({"items": Vec::from_iter(items), "metadata": {}}).to_string());
    }
}

impl Rig {
    /// Checks that the source is polled, and moves the clock to the next poll. Returns the wait.
    pub(super) async fn await_poll(&self) -> Duration {
        let health = self.reach(Phase::Polling).await;
        assert_eq!(health.to_string(), "polling, as the source cannot be watched");
        let is_poll = |wait: &Option<Duration>| wait.is_some_and(|wait| wait < 40 * SECOND);
        let wait =
            until("a poll is due", || self.clock.wait_for_sleeper(PATIENCE).ok(), is_poll).await;
        self.clock.advance(wait.unwrap());
        wait.unwrap()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resource_without_versions_or_watches_syncs_and_is_polled() {
    let rig = Rig::with(|streaming| streaming).await;
    rig.call("sendInitialEvents=true").await.answer(405, "", CANNOT_WATCH);
    rig.call("limit=500").await.page_without_versions(&[("a", "1"), ("b", "1"), ("c", "1")]);
    rig.store.wait_synced_async(PATIENCE).await.unwrap();
    let fifo = rig.store.subscribe(Mode::Coalesce);
    while fifo.try_pop().is_ok() {}

    assert!(rig.await_poll().await >= 30 * SECOND);
    let poll = rig.call("limit=500").await;
    assert_eq!(rig.store.health().phase, Phase::Polling);
    assert_eq!(rig.store.lookup(&key("x")), Lookup::Absent);
    poll.page_without_versions(&[("a", "1"), ("b", "2")]);
    until("b has changed and c is gone", || fifo.stats().depth, |depth| *depth == 2).await;
    assert_eq!([(); 2].map(|()| fifo.try_pop().unwrap().key().clone()), [key("b"), key("c")]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_for_a_list_waits_for_the_next_poll_which_serves_it() {
    let rig = Rig::new().await;
    rig.call("limit=500").await.page_without_versions(&[("a", "1")]);
    rig.reach(Phase::Polling).await;
    let fifo =
        rig.store.subscribe_with(Mode::Coalesce, deltafifo::QueueOptions::new().skip_existing());
    let serve = async {
        assert!(rig.await_poll().await >= 30 * SECOND);
        rig.call("limit=500").await.page_without_versions(&[("a", "2")]);
        fifo.pop_async().await.unwrap();
    };
    let both = async { tokio::join!(biased; fifo.wait_caught_up_async(Duration::MAX), serve) };
    within("the queue catches up", both).await.0.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_poll_that_fails_makes_misses_unknown_until_the_next_one_succeeds() {
    let rig = Rig::with(|source| {
        source.paged_lists().options(InformerOptions::new().relist_every(5 * SECOND))
    })
    .await;
    rig.call("limit=500").await.page_without_versions(&[("a", "1")]);
    assert_eq!(rig.await_poll().await, 5 * SECOND);
    rig.call("limit=500").await.answer(503, "", "");
    assert_eq!(rig.sit_out().await.0.failures, 1);
    assert_eq!(rig.store.lookup(&key("x")), Lookup::Unknown);

    rig.call("limit=500").await.page_without_versions(&[]);
    assert_eq!(rig.reach(Phase::Polling).await.failures, 0);
    assert_eq!(rig.store.lookup(&key("a")), Lookup::Absent);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resource_with_versions_is_polled_only_while_its_watch_is_refused() {
    let rig = Rig::new().await;
    rig.call("limit=500").await.page("10", "", &["a"]);
    rig.call("watch=true").await.answer(405, "", CANNOT_WATCH);
    assert!(rig.await_poll().await >= 30 * SECOND);
    rig.watching("11").await.chunk(added("b", "12"));
    rig.holds(&["a", "b"]).await;
}
