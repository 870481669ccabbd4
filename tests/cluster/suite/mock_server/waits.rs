//! What a wait for a write makes of the version that the store has reached.

use super::*;

/// While no watch is open, the server may be restored without anyone noticing.
#[tokio::test(flavor = "multi_thread")]
async fn a_version_counts_as_passed_only_while_a_watch_is_open() {
    let rig = Rig::new().await;
    let has_passed = || rig.store.wait_for_version(&key("b"), "5", Duration::ZERO).is_ok();
    rig.call("limit=500").await.page("900", "", &["a"]);
    let mut watch = rig.call("resourceVersion=900 ").await;
    assert!(!has_passed());

    watch.write("HTTP/1.1 200 OK\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n");
    watch.chunk(added("a", "901"));
    until("the watch is open", has_passed, |has_passed| *has_passed).await;

    watch.chunk("");
    until("the watch has ended", has_passed, |has_passed| !has_passed).await;
    assert_eq!(rig.store.health().last_error, None);
}
