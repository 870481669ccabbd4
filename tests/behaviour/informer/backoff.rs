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
fn watches_that_keep_closing_with_no_event_lead_to_a_list() {
    for ending in [Ok(()), Err(SourceError::failed("reset"))] {
        let (rig, mut watch) = Rig::watching(options());
        for _ in 0..2 {
            for _ in 0..3 {
                watch.end(ending.clone());
                rig.sit_out();
                watch = rig.connect("10");
            }
            watch.end(ending.clone());
            rig.sit_out();
            rig.list().page("a2", "10", None);
            watch = rig.connect("10");
            assert_eq!(contents(&rig.store), ["a2"]);
        }
    }
}

#[test]
fn a_flapping_source_is_resumed_ever_more_slowly_and_never_listed() {
    let (rig, mut watch) = Rig::watching(options());
    for (version, full) in (11..).zip([1, 2, 4, 8, 8, 8]) {
        watch.send(move |sink| sink.update(obj("a2"), version.to_string()));
        watch.end(Err(SourceError::failed("reset")));
        assert_jittered(rig.sit_out(), full * SECOND);
        watch = rig.connect(&version.to_string());
    }
}

#[test]
fn two_healthy_minutes_start_the_backoff_over_and_progress_only_the_count() {
    type Progress = fn(&Rig, &WatchCall);
    let progress: [(Progress, u32, u32); 5] = [
        (|rig, _| rig.clock.advance(9 * SECOND), 2, 2),
        (|_, watch| watch.send(|sink| sink.bookmark("11")), 1, 2),
        (|rig, _| rig.clock.advance(10 * SECOND), 1, 2),
        (|rig, _| rig.clock.advance(119 * SECOND), 1, 2),
        (|rig, _| rig.clock.advance(120 * SECOND), 1, 1),
    ];
    for (make, failures, full) in progress {
        let (rig, watch) = Rig::watching(options());
        watch.end(Err(SourceError::failed("reset")));
        rig.sit_out();
        let watch = rig.connect("10");
        make(&rig, &watch);
        watch.end(Err(SourceError::failed("reset")));
        assert_jittered(rig.sit_out(), full * SECOND);
        assert_eq!(rig.store.health().failures, failures);
    }
}

#[test]
fn a_brief_watch_that_brings_events_is_no_failure_but_cannot_spin() {
    let (rig, mut watch) = Rig::watching(options());
    for version in 11..=16 {
        watch.send(move |sink| sink.update(obj("a2"), version.to_string()));
        watch.end(Ok(()));
        if version > 14 {
            until("it pauses", || rig.clock.wait_for_sleeper(PATIENCE).unwrap() <= SECOND);
            assert!(rig.calls.is_empty());
            rig.clock.advance(SECOND);
        }
        watch = rig.watch(&version.to_string());
        assert_eq!(rig.store.health().to_string(), "watching");
    }
}

#[test]
fn informers_that_start_together_ask_for_different_watch_time_outs() {
    let timeouts: std::collections::BTreeSet<_> =
        (0..20).map(|_| Rig::watching(options()).1.0.timeout).collect();
    assert!(timeouts.len() > 10, "{timeouts:?}");
    assert!(timeouts.iter().all(|&it| 90 * SECOND < it && it <= 120 * SECOND), "{timeouts:?}");
}

#[test]
fn health_says_throttled_until_a_watch_opens() {
    let rig = Rig::new(options());
    rig.list().fail(SourceError::throttled("429", SECOND));
    rig.reach(Phase::BackingOff);
    assert_eq!(rig.store.health().to_string(), "backing off, throttled (failure 1: 429)");
    rig.sit_out();
    rig.list().page("", "10", None);
    let _watch = rig.connect("10");
    assert!(!rig.store.health().throttled);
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
