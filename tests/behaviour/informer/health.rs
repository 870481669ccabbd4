//! What a store says about its sources, and which versions it vouches for.

use deltafifo::WaitError;

use super::*;

#[test]
fn health_counts_no_failures_once_a_watch_has_made_progress() {
    let (rig, watch) = Rig::watching(InformerOptions::new());
    watch.end(Err(SourceError::failed("reset")));
    rig.sit_out();
    let watch = rig.connect("10");
    assert_eq!(rig.store.health().failures, 1);
    watch.send(|sink| sink.bookmark("11"));
    watch.end(Ok(()));
    let _renewed = rig.watch("11");
    assert_eq!(rig.store.health().failures, 0);
}

#[test]
fn a_split_store_is_not_watching_while_any_partition_still_lists() {
    for listed in 0..2 {
        let store = builder().clock(&ManualClock::new()).build_partitioned(|key| &key[..1]);
        let rigs = ["a", "b"].map(|name| {
            let (store, (sender, calls)) = (store.add(name), unbounded());
            let informer = Informer::spawn(store.clone(), Puppet(sender)).unwrap();
            let fifo = store.subscribe(Mode::History);
            Rig { store, fifo, clock: ManualClock::new(), calls, informer }
        });
        rigs[listed].list().page("", "10", None);
        let watch = rigs[listed].watch("10");
        watch.send(Sink::connected);
        until("it watches", || store.partitions()[listed].health.phase == Phase::Watching);
        assert_eq!(store.health().phase, Phase::Listing);
    }
}

#[test]
fn a_source_vouches_for_no_version_between_two_watches() {
    let (rig, watch) = Rig::watching(InformerOptions::new().ordered_versions());
    let wait = || rig.store.wait_for_version(&"hidden".to_owned(), "9", Duration::ZERO);
    assert_eq!(wait(), Ok(()));
    rig.clock.advance(SECOND);
    watch.end(Ok(()));
    let renewed = rig.watch("10");
    assert_eq!(wait(), Err(WaitError::TimedOut));
    renewed.send(Sink::connected);
    until("it vouches again", || wait().is_ok());
}

#[test]
fn a_moving_watch_earns_a_wait_no_more_time_unless_it_can_prove_the_version() {
    let unordered = InformerOptions::new().write_patience(SECOND);
    let ordered = unordered.clone().ordered_versions();
    for (options, version) in [(unordered, "99"), (ordered, "not a number")] {
        let ((rig, watch), key) = (Rig::watching(options), "hidden".to_owned());
        let mut wait =
            Polled::pending(rig.store.wait_for_version_async(&key, version, Duration::MAX));
        watch.send(|sink| sink.update(obj("a2"), "11").and(sink.update(obj("b2"), "11")));
        assert_eq!([rig.next(), rig.next()], [["update a1 a2"], ["update b1 b2"]]);
        rig.clock.advance(SECOND);
        assert!(wait.poll().is_pending());
        rig.list().page("", "12", None);
        until("the wait is woken", || wait.is_woken());
        assert_eq!(wait.result(), Ok(()));
    }
}
