//! One elector, one step at a time. The model tests many together.

use std::time::Duration;

use super::elector::{Answer, Command, Elector, Fitness, Membership};
use super::journal::Cause;
use super::lease::{LeaseId, Timing};
use super::record::{Mailbox, Note, Record};
use crate::controller::gate::Handover;
use crate::controller::mail::Mail;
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
    candidate_among("me", [(LEASE, listed)])
}

fn candidate_among<const N: usize>(identity: &str, listed: [(LeaseId, Record); N]) -> Elector {
    let [lease, renew_deadline, retry] = [15, 10, 2].map(Duration::from_secs);
    let mut elector = Elector::new(identity.to_owned(), 1, Timing { lease, renew_deadline, retry });
    elector.advance_to(Membership::Joined);
    elector.listed(listed.into(), at(0));
    elector
}

/// Steps, and returns the record that its first write stores, at the next version.
fn written(elector: &mut Elector, millis: u64) -> Option<Record> {
    elector.step(at(millis), |_| false).into_iter().find_map(|command| {
        let Command::Write(write) = command else { return None };
        let version = write.base.map_or(0, |base| base.version.parse().unwrap()) + 1_u32;
        Some(Record { version: version.to_string(), ..write.next })
    })
}

/// Lets a candidate take the Lease, and returns whether it believes that a clean-up is owed. It returns `None` if
/// it does not begin to work.
fn believes_mail(elector: &mut Elector, meanwhile: impl FnOnce(&mut Elector)) -> Option<bool> {
    let ours = written(elector, 20_000).unwrap();
    meanwhile(elector);
    elector.answered(LEASE, Answer::Written(ours.clone().into()), at(20_000));
    elector.observed(LEASE, Some(ours), at(20_000));
    elector.step(at(20_000), |_| false).into_iter().find_map(|command| {
        let Command::Open { mail, .. } = command else { return None };
        Some(mail == Mail::owing(0..1))
    })
}

/// A leader that is leaving, and has drained its shard.
fn drained(owed: Mail) -> Elector {
    let mut elector = leader();
    elector.advance_to(Membership::Leaving);
    assert!(step(&mut elector, 0).starts_with("Drain"));
    elector.drained(0, Handover { versions: None, mail: owed });
    elector
}

/// The Lease as a leader releases it that owes one clean-up.
fn released() -> Record {
    written(&mut drained(Mail::owing(0..1)), 0).unwrap()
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

#[test]
fn a_claim_to_a_clean_up_counts_only_after_a_release_that_no_stranger_has_followed() {
    let other_shard = LeaseId::Shard(3);
    let stranger = |term: u64| Record { note: None, ..record("", term, 9) };
    assert_eq!(believes_mail(&mut candidate(released()), |_| ()), Some(true));

    let mut crashed = Record { holder: "other".into(), ..released() };
    crashed.note.as_mut().unwrap().is_released = false;
    assert_eq!(believes_mail(&mut candidate(crashed), |_| ()), Some(false));

    let mut elector = candidate_among("me", [(LEASE, released()), (other_shard, stranger(7))]);
    assert_eq!(believes_mail(&mut elector, |_| ()), Some(false));

    // A stranger that came and went during the acquisition may have had a higher term.
    for (term, belief) in [(1, Some(false)), (7, None)] {
        let visit =
            |elector: &mut Elector| elector.observed(other_shard, Some(stranger(term)), at(20_000));
        assert_eq!(believes_mail(&mut candidate(released()), visit), belief);
    }
}

#[test]
fn a_handover_is_posted_unless_the_watch_shows_its_own_release() {
    for (term, is_released, unsent) in [(3, true, 0), (4, true, 2), (3, false, 2)] {
        let mut elector = drained(Mail::owing(0..2));
        assert_eq!((elector.count_unsent_clean_ups(), elector.is_holding()), (2, true));
        let mut seen = record("", term, 5);
        seen.note.as_mut().unwrap().is_released = is_released;
        elector.observed(LEASE, Some(seen), at(0));
        step(&mut elector, 0);
        assert_eq!((elector.count_unsent_clean_ups(), elector.is_holding()), (unsent, false));
    }
}

#[test]
fn each_clean_up_that_finds_no_room_is_counted_as_lost() {
    const MANY: usize = 10_000;
    let full = |first: usize| Mail::owing(first..first + MANY).bounded();
    let room = full(0).count_clean_ups();
    let is_accounted_for = |elector: &Elector, held: usize, all: usize| {
        assert!(held < all);
        assert_eq!(elector.lost_clean_ups + held, all);
    };

    let mut elector = candidate(record("other", 2, 1));
    elector.post(0, Mail::owing(0..MANY));
    is_accounted_for(&elector, elector.count_unsent_clean_ups(), MANY);

    // A post fails, and the outbox has filled up again meanwhile.
    let mut elector = candidate(record("other", 2, 1));
    elector.post(0, full(0));
    assert_eq!(step(&mut elector, 0), "Post 2 on 1");
    elector.post(0, full(MANY));
    elector.answered(LEASE, Answer::Failed, at(0));
    is_accounted_for(&elector, elector.count_unsent_clean_ups(), 2 * room);

    // The Lease is lost before its release.
    let mut elector = drained(full(0));
    elector.post(0, full(MANY));
    elector.observed(LEASE, Some(record("other", 4, 5)), at(0));
    step(&mut elector, 0);
    is_accounted_for(&elector, elector.count_unsent_clean_ups(), 2 * room);

    // A release finds mail that nobody has read.
    let mut elector = drained(full(0));
    let mailbox = Some(Mailbox { id: "new".into(), mail: full(MANY), has_offer: false });
    elector.observed(LEASE, Some(Record { mailbox, ..record("me", 3, 5) }), at(0));
    let left = written(&mut elector, 0).unwrap().mailbox.unwrap().mail;
    is_accounted_for(&elector, left.count_clean_ups(), 2 * room);
}

#[test]
fn a_missing_lease_is_created_for_nobody_in_the_replica_s_layout() {
    for (identity, holder) in [("me", "nobody-yet"), ("me#1 shard", "nobody-yet#1 shard")] {
        let mut elector = candidate_among(identity, []);
        assert_eq!(written(&mut elector, 0).unwrap().holder, holder);
    }
}

#[test]
fn a_shard_is_vacant_without_a_live_holder_and_is_reported_after_a_lease_s_time() {
    for (holder, vacant) in [("other", 0), ("other#2 shards", 0), ("nobody-yet", 1), ("", 1)] {
        assert_eq!(candidate(record(holder, 2, 1)).count_vacant(at(0)), vacant, "{holder}");
    }
    let mut elector = candidate(record("", 2, 1));
    step(&mut elector, 0);
    let is_reported = |now| elector.obstacle(at(now)).is_some_and(|it| it.cause == Cause::Vacancy);
    assert_eq!([14_999, 15_000].map(is_reported), [false, true]);
}

#[test]
fn mail_for_a_shard_that_has_no_lease_goes_to_the_first() {
    let mut elector = candidate(record("other", 2, 1));
    elector.post(5, Mail::owing(0..1));
    assert_eq!(written(&mut elector, 0).unwrap().mailbox.unwrap().mail.count_clean_ups(), 1);
}

#[test]
fn mail_waits_while_the_holder_may_be_renewing_but_not_for_a_lease_that_is_free() {
    for (holder, posted) in [("other", ""), ("", "Post 2 on 1")] {
        let mut elector = candidate(record(holder, 2, 1));
        elector.advance_to(Membership::Leaving);
        elector.post(0, Mail::owing(0..1));
        assert_eq!(step(&mut elector, 2000), posted);
    }
}

#[test]
fn only_a_fit_replica_offers_to_relieve_a_stalled_holder_and_only_once() {
    for (fitness, has_offer, posted) in [
        (Fitness::Fit, false, "Post 2 on 1"),
        (Fitness::Fit, true, ""),
        (Fitness::Doubtful, false, ""),
    ] {
        let mut stalled = Record {
            mailbox: Some(Mailbox { has_offer, ..Mailbox::default() }),
            ..record("other", 2, 1)
        };
        stalled.note.as_mut().unwrap().is_stalled = true;
        let mut elector = candidate(stalled);
        elector.set_fitness(fitness);
        assert_eq!(step(&mut elector, 0), posted);
    }
}
