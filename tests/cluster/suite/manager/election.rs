//! One leader among several replicas.

use std::time::{Duration, Instant};

use deltafifo::kube::manager::Election;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{Site, outlast, timing};
use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn there_are_never_two_leaders() {
    Replica::build_go();
    let cluster = Cluster::start().await;
    let site = async |name| Site::new(&cluster, name).await;
    tokio::join!(
        Box::pin(ours_and_client_go_take_turns_when_each_is_killed(site("go").await)),
        Box::pin(a_frozen_leader_sends_no_write_when_it_thaws(site("frozen").await)),
        Box::pin(a_holder_whose_clock_is_an_hour_off_keeps_its_lease(site("clocks").await)),
        Box::pin(a_handler_that_blocks_the_runtime_does_not_cost_the_lease(site("blocked").await)),
        Box::pin(sigterm_releases_the_lease_after_the_handler_ends(site("sigterm").await)),
        Box::pin(a_second_signal_ends_the_wait(site("twice").await)),
        Box::pin(a_lease_that_is_deleted_or_loses_its_duration_does_no_harm(site("deleted").await)),
        Box::pin(a_missing_permission_is_named(site("forbidden").await)),
        Box::pin(a_program_without_a_manager_can_hold_an_election(site("alone").await)),
    );
}

async fn ours_and_client_go_take_turns_when_each_is_killed(site: Site<'_>) {
    let [lease, renew, retry] = timing();
    let go = || Replica::go(site.cluster, &format!("client-go go {lease}s {renew}s {retry}s"));
    let mut replicas = vec![go()];
    replicas[0].says("start", "lead").await;
    for (turn, signal) in ["KILL", "KILL", "TERM", "TERM"].into_iter().enumerate() {
        let next = if turn % 2 == 0 { site.start("") } else { go() };
        next.says("ready", "-").await;
        if signal == "KILL" {
            site.renewed_for(1).await;
        }
        replicas[turn].halt(signal);
        next.says("start", "lead").await;
        replicas.push(next);
        assert_eq!(site.lease().await.lease_transitions, Some(turn as i32 + 1));
    }
    assert_eq!(assert_no_overlap(&replicas), 5);
}

async fn a_frozen_leader_sends_no_write_when_it_thaws(site: Site<'_>) {
    let (mut leader, standby) = site.pair().await;
    site.add("signed", json!({"block-until": site.file(), "sign": ""})).await;
    leader.says("start", "signed").await;
    let frozen = Instant::now();
    leader.halt("STOP");
    site.let_handlers_go_on();
    standby.says("signed", "signed").await;
    outlast(frozen, 2).await;

    leader.program.signal("CONT");
    leader.says("refused", "signed").await;
    let data = site.maps.get("signed").await.unwrap().data.unwrap();
    assert_eq!(Vec::from_iter(data.keys()), ["block-until", "sign", "signed-in-term-2"]);
    assert_no_overlap([&leader, &standby]);

    // It has lived on as a standby.
    standby.program.terminate();
    leader.says("signed", "signed").await;
}

async fn a_holder_whose_clock_is_an_hour_off_keeps_its_lease(site: Site<'_>) {
    let [lease, ..] = timing();
    let record = |hours| {
        let time = format!("{:.6}", Timestamp::now() + SignedDuration::from_hours(hours));
        json!({"spec": {"holderIdentity": "other", "leaseDurationSeconds": lease, "renewTime": time}})
    };
    create(&site.leases, site.name, record(-1)).await;
    let replica = site.start("");
    replica.says("ready", "-").await;
    let start = Instant::now();
    while start.elapsed().as_secs() < 2 * lease {
        edit(&site.leases, site.name, record(-1)).await;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    // A time in the future does not delay the takeover either.
    let last_renewal = micros();
    edit(&site.leases, site.name, record(1)).await;
    assert!(replica.says("start", "lead").await >= last_renewal + u128::from(lease) * 1_000_000);
}

async fn a_handler_that_blocks_the_runtime_does_not_cost_the_lease(site: Site<'_>) {
    let (leader, standby) = site.pair().await;
    site.add("blocking", json!({"block-until": site.file(), "sign": ""})).await;
    leader.says("start", "blocking").await;
    site.renewed_for(4).await;
    site.let_handlers_go_on();
    leader.says("signed", "blocking").await;
    assert_eq!(standby.said("start"), []);
}

/// The two also have the same host name, as all of these replicas do.
async fn sigterm_releases_the_lease_after_the_handler_ends(site: Site<'_>) {
    let (mut leader, standby) = site.pair().await;
    site.add("slow", json!({"wait-until": site.file(), "sign": ""})).await;
    leader.says("start", "slow").await;
    leader.program.terminate();
    leader.says("end", "lead").await;
    assert_eq!(leader.get("/readyz").await.0, "503 Service Unavailable");
    site.add("late", json!({})).await;
    site.renewed_for(1).await;

    site.let_handlers_go_on();
    leader.program.exits_with(0).await;
    standby.says("signed", "slow").await;
    standby.says("start", "late").await;
    assert!(leader.has_said("signed", "slow") && !leader.has_said("start", "late"));
    assert_no_overlap([&leader, &standby]);
}

async fn a_second_signal_ends_the_wait(site: Site<'_>) {
    let mut leader = site.start("");
    site.add("endless", json!({"wait-until": site.file()})).await;
    tokio::join!(leader.says("start", "endless"), leader.says("start", "lead"));
    leader.program.terminate();
    let first_signal = leader.says("end", "lead").await;
    leader.program.signal("INT");
    leader.program.exits_with(0).await;
    assert!(leader.says("end", "endless").await - first_signal < 19_000_000, "it waited its 20 s");
    assert_eq!(site.lease().await.holder_identity.unwrap(), "");
}

async fn a_lease_that_is_deleted_or_loses_its_duration_does_no_harm(site: Site<'_>) {
    let (leader, standby) = site.pair().await;
    for duration in [json!(0), json!(null)] {
        // A server refuses zero if it validates that field.
        let patch = kube::api::Patch::Merge(json!({"spec": {"leaseDurationSeconds": duration}}));
        let edited = site.leases.patch(site.name, &Default::default(), &patch).await;
        assert!(edited.is_ok() || duration == 0);
    }
    site.renewed_for(1).await;

    // This leader cannot see the deletion, and the newcomer has never seen the Lease.
    leader.program.signal("STOP");
    let deleted = micros();
    delete(&site.leases, site.name).await;
    let newcomer = site.start("");
    let first = || [&standby, &newcomer].map(|it| it.said("start")).concat().pop();
    let (_, leads) = until("another leads", first, Option::is_some).await.unwrap();
    assert!(leads >= deleted + u128::from(timing()[0]) * 1_000_000);
    leader.program.signal("CONT");
    leader.says("end", "lead").await;
    assert_eq!(assert_no_overlap([&standby, &newcomer]), 1);
}

async fn a_missing_permission_is_named(site: Site<'_>) {
    let replica = site.start_as(User::Guest, "");
    replica.program.fails_with("cannot list leases.coordination.k8s.io in default").await;
}

async fn a_program_without_a_manager_can_hold_an_election(site: Site<'_>) {
    let [lease, renew, retry] = timing().map(Duration::from_secs);
    let config = site.cluster.config(User::Admin).await;
    let start = || Election::connect(config.clone(), site.name).timing(lease, renew, retry).start();
    let first = start().unwrap();
    let term = within("the first leads", first.lead()).await.unwrap();
    let second = start().unwrap();
    assert!(term.is_valid() && term.number() == 1);

    let finish = async {
        term.ending().await;
        site.renewed_for(1).await;
        drop(term);
    };
    let (resigned, ()) = tokio::join!(first.resign(PATIENCE), finish);
    assert_eq!(resigned, Ok(()));
    assert_eq!(within("the second leads", second.lead()).await.unwrap().number(), 2);
}
