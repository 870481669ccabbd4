//! The check for a restore that comes before a watch is resumed.

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn only_decimal_versions_of_any_length_can_show_that_the_server_went_back() {
    let (long, longer) = ("8".repeat(50), "9".repeat(50));
    for (seen, current, went_back) in [
        ("10", "9", true),
        ("9", "10", false),
        ("10", "10", false),
        ("10", "0", false),
        ("10", "007", false),
        ("007", "5", false),
        (&longer, &long, true),
        (&long, &longer, false),
    ] {
        let rig = Rig::new().await;
        drop(rig.watching(seen).await);
        rig.sit_out().await;
        rig.call("limit=1 ").await.page(current, "", &[]);
        if went_back {
            assert!(rig.sit_out().await.0.last_error.unwrap().contains("went back"));
            rig.call("limit=500").await;
        } else {
            rig.open_watch(seen).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_check_keeps_both_selectors_and_names_one_object() {
    type Select = fn(KubeSource<ConfigMap>) -> KubeSource<ConfigMap>;
    let selections: [(Select, &str); 2] = [
        (
            |source| source.paged_lists().labels("app").fields("metadata.name=a"),
            "metadata.name%3Da",
        ),
        (
            |source| source.paged_lists().labels("app").fields("x=y"),
            "x%3Dy%2Cmetadata.name%3Ddeltafifo-restore-check",
        ),
    ];
    for (select, fields) in selections {
        let rig = Rig::with(select).await;
        drop(rig.watching("10").await);
        rig.sit_out().await;
        rig.call(&format!("fieldSelector={fields}&labelSelector=app&limit=1 ")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_that_is_cut_in_mid_line_resumes_from_its_last_whole_event_with_no_failure() {
    let rig = Rig::new().await;
    let mut watch = rig.watching("10").await;
    watch.chunk(added("b", "11") + &added("c", "12")[..30]);
    drop(watch);
    rig.call("limit=1 ").await.page("12", "", &[]);
    assert_eq!(rig.store.health().to_string(), "watching");
    rig.open_watch("11").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_check_names_one_object_with_a_field_selector_alone_or_with_none() {
    type Select = fn(KubeSource<ConfigMap>) -> KubeSource<ConfigMap>;
    let selections: [(Select, &str); 2] = [
        (|source| source.paged_lists().fields("spec.nodeName=n1"), "spec.nodeName%3Dn1%2C"),
        (|source| source.paged_lists(), ""),
    ];
    for (select, own) in selections {
        let rig = Rig::with(select).await;
        drop(rig.watching("10").await);
        rig.sit_out().await;
        rig.call(&format!("fieldSelector={own}metadata.name%3Ddeltafifo-restore-check&limit=1 "))
            .await;
    }
}
