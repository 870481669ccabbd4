//! What the driver tells the store about itself, and the work that it does for it between events.

use deltafifo::informer::InformerOptions;
use deltafifo::{Lookup, Mode, QueueOptions};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_miss_outside_the_sources_namespace_is_unknown() {
    let rig = Rig::new().await;
    let _watch = rig.watching("10").await;
    assert_eq!(rig.store.lookup(&key("x")), Lookup::Absent);
    assert_eq!(rig.store.lookup(&ObjectKey::namespaced("other", "x")), Lookup::Unknown);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resync_of_many_steps_ends_while_the_watch_is_quiet() {
    let rig = Rig::with(|source| {
        source.paged_lists().options(InformerOptions::new().resync_every(SECOND))
    })
    .await;
    let names: Vec<_> = (0..1000).map(|n| n.to_string()).collect();
    rig.call("limit=500").await.page("10", "", &names.iter().map(|it| &**it).collect::<Vec<_>>());
    let _watch = rig.open_watch("10").await;
    let fifo = rig.store.subscribe_with(Mode::Coalesce, QueueOptions::new().skip_existing());
    rig.clock.advance(SECOND);
    until("each key is synced", || fifo.stats().depth, |&depth| depth == 1000).await;
}
