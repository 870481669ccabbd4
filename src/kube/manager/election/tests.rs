//! One elector, one step at a time. The model tests many together.

use std::time::Duration;

use super::elector::{Answer, Command, Elector, Membership};
use super::lease::{LeaseId, Timing};
use super::record::{Note, Record};
use crate::time::Time;

const LEASE: LeaseId = LeaseId::Shard(0);

fn at(millis: u64) -> Time {
    Time::START + Duration::from_millis(millis)
}

fn record(holder: &str, term: u64, version: u32) -> Record {
    let (holder, version) = (holder.to_owned(), version.to_string());
    let note = Some(Note { term, right_ms: 10_000, ..Note::default() });
    Record { holder, term, note, renewed: version.clone(), version, ..Record::default() }
}

/// A candidate that has listed the Lease at time zero.
fn candidate(listed: Record) -> Elector {
    let [lease, renew_deadline, retry] = [15, 10, 2].map(Duration::from_secs);
    let mut elector = Elector::new("me".to_owned(), 1, Timing { lease, renew_deadline, retry });
    elector.advance_to(Membership::Joined);
    elector.listed([(LEASE, listed)].into(), at(0));
    elector
}

/// A candidate whose request for a free Lease has been answered, but not shown by the watch.
fn unconfirmed() -> Elector {
    let mut elector = candidate(record("", 2, 1));
    assert_eq!(step(&mut elector, 0), "Acquire 3 on 1");
    elector.answered(LEASE, Answer::Written(record("me", 3, 2).into()), at(0));
    elector
}

fn leader() -> Elector {
    let mut elector = unconfirmed();
    elector.observed(LEASE, Some(record("me", 3, 2)), at(0));
    assert_eq!(step(&mut elector, 0), "Open 3");
    elector
}

fn step(elector: &mut Elector, millis: u64) -> String {
    let describe = |command: Command| match command {
        Command::Write(write) => {
            format!("{:?} {} on {}", write.purpose, write.next.term, write.base.unwrap().version)
        }
        Command::Open { term, .. } => format!("Open {term}"),
        other => format!("{other:?}"),
    };
    Vec::from_iter(elector.step(at(millis), |_| false).into_iter().map(describe)).join(", ")
}

#[test]
fn a_standby_wakes_at_the_lapse_and_takes_the_lease_at_its_expiry() {
    let mut elector = candidate(record("other", 2, 1));
    assert_eq!([0, 10_000].map(|now| elector.deadline(at(now))), [at(10_000), at(15_000)]);
    assert_eq!([14_999, 15_000].map(|now| elector.owned_elsewhere(at(now))[0]), [true, false]);
    assert_eq!([14_999, 15_000].map(|now| step(&mut elector, now)), ["", "Acquire 3 on 1"]);
    assert_eq!(elector.latest_lapse(at(15_000)), Some(at(10_000)));
    elector.watch_ended();
    assert_eq!(elector.latest_lapse(at(15_000)), None);
}

#[test]
fn neither_our_own_lease_nor_a_new_one_is_owned_elsewhere() {
    for holder in ["me", "nobody-yet", ""] {
        assert!(!candidate(record(holder, 1, 1)).owned_elsewhere(at(0))[0], "{holder}");
    }
}

#[test]
fn work_begins_only_once_the_watch_or_a_list_has_shown_the_acquisition() {
    let mut elector = unconfirmed();
    assert_eq!([0, 1999, 2000].map(|now| step(&mut elector, now)), ["", "", "List"]);
    elector.listed([(LEASE, record("me", 3, 2))].into(), at(2000));
    assert_eq!(step(&mut elector, 2000), "Open 3, Renew 3 on 2");

    let mut elector = candidate(record("me", 2, 1));
    assert_eq!(step(&mut elector, 0), "Acquire 3 on 1");
    elector.answered(LEASE, Answer::Written(record("me", 3, 2).into()), at(0));
    assert_eq!(step(&mut elector, 0), "");
}

#[test]
fn a_replica_that_leaves_before_its_work_begins_releases_at_once() {
    let mut elector = unconfirmed();
    elector.advance_to(Membership::Leaving);
    elector.observed(LEASE, Some(record("me", 3, 2)), at(0));
    assert_eq!(step(&mut elector, 0), "Release 3 on 2");
}

#[test]
fn a_renewal_builds_on_the_last_answer_even_if_the_watch_shows_something_older() {
    let mut elector = leader();
    assert_eq!([1999, 2000].map(|now| step(&mut elector, now)), ["", "Renew 3 on 2"]);
    elector.observed(LEASE, Some(Record { version: "3".into(), ..record("me", 3, 2) }), at(2000));
    elector.answered(LEASE, Answer::Written(record("me", 3, 5).into()), at(2000));
    elector.observed(LEASE, Some(Record { version: "4".into(), ..record("me", 3, 2) }), at(3000));
    assert_eq!(step(&mut elector, 4000), "Renew 3 on 5");
}

#[test]
fn an_answer_that_the_watch_has_overtaken_is_not_believed() {
    let mut elector = leader();
    step(&mut elector, 2000);
    elector.observed(LEASE, Some(record("other", 4, 9)), at(2000));
    elector.answered(LEASE, Answer::Written(record("me", 3, 3).into()), at(2000));
    assert_eq!(step(&mut elector, 2000), "Close(0)");
}

#[test]
fn an_answer_extends_the_right_only_before_that_has_ended() {
    for (now, extends) in [(9999, true), (10_000, false)] {
        let mut elector = leader();
        step(&mut elector, 2000);
        let command = elector.answered(LEASE, Answer::Written(record("me", 3, 3).into()), at(now));
        assert_eq!(
            matches!(command, Some(Command::Extend { until, .. }) if until == at(12_000)),
            extends
        );
    }
}

#[test]
fn a_write_that_failed_is_repeated_after_the_retry_period_or_a_change() {
    for answer in [|| Answer::Failed, || Answer::Conflict] {
        for (seen, repeated_at) in [(2, 4000), (3, 2500)] {
            let mut elector = leader();
            step(&mut elector, 2000);
            elector.answered(LEASE, answer(), at(2000));
            assert_eq!(step(&mut elector, 2499), "");
            elector.observed(LEASE, Some(record("me", 3, seen)), at(2500));
            let first =
                [2500, 3999, 4000].into_iter().find(|&now| !step(&mut elector, now).is_empty());
            assert_eq!(first, Some(repeated_at));
        }
    }
}

#[test]
fn a_record_with_another_holder_or_another_term_ends_the_work() {
    for other in [record("other", 3, 3), record("me", 4, 3)] {
        let mut elector = leader();
        elector.observed(LEASE, Some(other), at(1));
        assert!(step(&mut elector, 1).starts_with("Close(0)"));
    }
}
