//! No source makes the informer spin.

use super::*;

#[track_caller]
fn assert_jittered(wait: Duration, full: Duration) {
    assert!(full / 2 < wait && wait <= full, "{wait:?} is not in the upper half of {full:?}");
}

fn options() -> InformerOptions {
    InformerOptions::new().backoff(SECOND, 8 * SECOND)
}

#[test]
fn each_failure_waits_longer_up_to_the_cap_with_jitter_whatever_is_requested() {
    let rig = Rig::new(options());
    let mut capped = std::collections::BTreeSet::new();
    for failures in 1..=60 {
        rig.list().fail(SourceError::failed("403"));
        rig.store.request_relist();
        rig.reach(Phase::BackingOff);
        assert_eq!(rig.store.health().failures, failures);
        let wait = rig.sit_out();
        assert_jittered(wait, SECOND * (1 << (failures - 1).min(3)));
        capped.extend((failures > 3).then_some(wait));
    }
    assert!(
        capped.first().unwrap() < &(6 * SECOND) && capped.last().unwrap() > &(6 * SECOND),
        "{capped:?}"
    );
}

#[test]
fn lists_that_work_and_watches_that_bring_nothing_are_no_progress() {
    let rig = Rig::new(options());
    for full in [1, 2, 4] {
        rig.list().page("", "10", None);
        let watch = rig.connect("10");
        watch.send(|sink| sink.bookmark("10"));
        watch.end(Err(SourceError::expired("410")));
        assert_jittered(rig.sit_out(), full * SECOND);
    }
}

#[test]
fn a_watch_that_returns_at_once_backs_off() {
    let (rig, mut watch) = Rig::watching(options());
    for full in [1, 2, 4] {
        watch.end(Ok(()));
        assert_jittered(rig.sit_out(), full * SECOND);
        watch = rig.connect("10");
    }
}

#[test]
fn news_or_a_watch_that_stays_open_starts_the_backoff_over() {
    type Progress = fn(&Rig, &WatchCall);
    let progress: [(Progress, u32); 3] = [
        (|_, watch| watch.send(|sink| sink.bookmark("11")), 1),
        (|rig, _| rig.clock.advance(10 * SECOND), 1),
        (|rig, _| rig.clock.advance(9 * SECOND), 2),
    ];
    for (make, full) in progress {
        let (rig, watch) = Rig::watching(options());
        watch.end(Err(SourceError::failed("reset")));
        rig.sit_out();
        let watch = rig.connect("10");
        make(&rig, &watch);
        watch.end(Err(SourceError::failed("reset")));
        assert_jittered(rig.sit_out(), full * SECOND);
    }
}

#[test]
fn the_source_s_own_delay_is_honoured_within_reason() {
    let rig = Rig::new(options());
    for (asked, waited) in [(20 * SECOND, 20 * SECOND), (Duration::MAX, 600 * SECOND)] {
        rig.list().fail(SourceError::throttled("429", asked));
        assert_eq!(rig.sit_out(), waited);
    }
}

#[test]
fn health_reads_as_one_line() {
    assert_eq!(store().health().to_string(), "no source");
    let rig = Rig::new(options());
    rig.list().fail(SourceError::failed("403"));
    rig.reach(Phase::BackingOff);
    assert_eq!(rig.store.health().to_string(), "backing off (failure 1: 403)");
    rig.sit_out();
    rig.list().page("", "10", None);
    let _watch = rig.connect("10");
    assert_eq!(rig.store.health().to_string(), "watching");
}

#[test]
fn even_a_backoff_of_zero_waits() {
    let rig = Rig::new(InformerOptions::new().backoff(Duration::ZERO, Duration::ZERO));
    rig.list().fail(SourceError::failed("no"));
    assert_jittered(rig.sit_out(), Duration::from_millis(1));
}
