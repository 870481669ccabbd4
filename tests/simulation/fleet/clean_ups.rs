//! A handover neither harms a live object nor loses a clean-up.

use super::*;

/// A leader that has made the row of `db`.
async fn leader_of_db(fleet: &Fleet, link: Link) -> (Replica, Rows) {
    let rows = Rows::default();
    fleet.create("db");
    let (leader, _) = fleet.keeper(link, 1, &rows);
    rows.reach(1).await;
    (leader, rows)
}

#[test]
fn a_new_owner_does_not_repeat_a_clean_up_on_the_successor() {
    for (delay, crashes) in [(15 * MINUTE, false), (SECOND, false), (SECOND, true)] {
        scenario(async move |fleet| {
            let (leader, rows) = leader_of_db(&fleet, Link::default()).await;
            let _standby = fleet.keeper(Link::default(), 1, &rows);
            sleep(5 * SECOND).await;
            fleet.delete("db");
            fleet.create("db");
            sleep(delay).await;
            rows.take_runs();
            if crashes {
                leader.crash()
            } else {
                leader.terminate().await.unwrap()
            }
            sleep(MINUTE).await;
            assert_eq!((rows.take_runs().len(), rows.0.lock().removed.len()), (1, 1));
        });
    }
}

#[test]
fn a_clean_up_that_is_still_owed_runs_on_the_new_owner_before_the_successor() {
    for standby_saw_it in [true, false] {
        scenario(async move |fleet| {
            let (leader, rows) = leader_of_db(&fleet, Link::default()).await;
            let start = || fleet.keeper(Link::default(), 1, &rows);
            let (early, old) = (standby_saw_it.then(start), fleet.uid(&key("db")).unwrap());
            sleep(5 * SECOND).await;
            rows.0.lock().clean_ups_fail = true;
            fleet.delete("db");
            fleet.create("db");
            let _standby = early.unwrap_or_else(start);
            sleep(5 * SECOND).await;
            leader.terminate().await.unwrap();
            rows.0.lock().clean_ups_fail = false;
            sleep(MINUTE).await;
            let table = rows.0.lock();
            assert_eq!(table.removed, [(key("db"), old)]);
            assert_eq!(table.rows.get(&key("db")), fleet.uid(&key("db")).as_ref());
            assert_eq!(table.stateless, usize::from(!standby_saw_it));
        });
    }
}

#[test]
fn a_scale_up_leaves_no_row_and_each_clean_up_has_its_last_state() {
    scenario(async |fleet| {
        let rows = Rows::default();
        names(60).for_each(|name| fleet.create(&name));
        let _first = fleet.keeper(Link::default(), 12, &rows);
        rows.reach(60).await;
        rows.0.lock().clean_up_time = SECOND;
        names(60).for_each(|name| fleet.delete(&name));
        sleep(2 * SECOND).await;
        let _second = fleet.keeper(Link::default(), 12, &rows);
        rows.reach(0).await;
        sleep(10 * SECOND).await;
        let holders = fleet.leases();
        let shards = holders.iter().filter(|(name, _)| !name.contains("replica"));
        let of_first = shards.filter(|(_, holder)| **holder == holders["op-replica-0"]);
        assert_eq!((of_first.count(), rows.0.lock().stateless), (6, 0));
    });
}

#[test]
fn a_new_leader_finishes_a_clean_up_that_has_failed_for_long() {
    for shards in [1, 3] {
        scenario(async move |fleet| {
            let (leader, rows) = leader_of_db(&fleet, Link::default()).await;
            let _standby = fleet.keeper(Link::default(), shards, &rows);
            rows.0.lock().clean_ups_fail = true;
            fleet.delete("db");
            sleep(35 * MINUTE).await;
            leader.terminate().await.unwrap();
            rows.0.lock().clean_ups_fail = false;
            rows.reach(0).await;
        });
    }
}

#[test]
fn a_deletion_that_the_old_leader_sees_only_after_its_release_is_cleaned_up() {
    scenario(async |fleet| {
        let link = Link::default().with("watch", "configmaps", Fault::Lag(4 * SECOND));
        let (leader, rows) = leader_of_db(&fleet, link).await;
        fleet.delete("db");
        let _standby = fleet.keeper(Link::default(), 1, &rows);
        sleep(SECOND).await;
        leader.terminate().await.unwrap();
        rows.reach(0).await;
    });
}

#[test]
fn a_leader_that_wins_its_lease_back_still_owes_its_clean_up() {
    scenario(async |fleet| {
        let (leader, rows) = leader_of_db(&fleet, Link::default()).await;
        rows.0.lock().clean_ups_fail = true;
        fleet.delete("db");
        fleet.create("db");
        sleep(SECOND).await;
        leader.link.block(true);
        sleep(30 * SECOND).await;
        leader.link.block(false);
        rows.0.lock().clean_ups_fail = false;
        sleep(MINUTE).await;
        assert_eq!((rows.len(), rows.0.lock().removed.len()), (1, 1));
    });
}

#[test]
fn controllers_that_share_a_name_do_not_take_on_each_others_clean_ups() {
    scenario(async |fleet| {
        let (failing, working) = (Rows::default(), Rows::default());
        let start = || {
            fleet.start(Link::default(), Shards::by_name(1), |mut manager| {
                let maps = manager.cache().reader();
                failing.keep(&mut manager, Controller::new(&maps));
                working.keep(&mut manager, Controller::new(&maps));
                manager
            })
        };
        fleet.create("db");
        let leader = start();
        working.reach(1).await;
        let _standby = start();
        sleep(5 * SECOND).await;
        failing.0.lock().clean_ups_fail = true;
        fleet.delete("db");
        fleet.create("db");
        sleep(5 * SECOND).await;
        leader.terminate().await.unwrap();
        sleep(MINUTE).await;
        assert_eq!((working.len(), working.0.lock().removed.len()), (1, 1));
    });
}

#[test]
fn too_many_clean_ups_for_a_lease_are_an_error_that_says_how_many() {
    scenario(async |fleet| {
        let (rows, names) = (Rows::default(), || (0..1000).map(|n| format!("{n:a>200}")));
        names().for_each(|name| fleet.create(&name));
        let (leader, _) = fleet.keeper(Link::default(), 1, &rows);
        rows.reach(1000).await;
        rows.0.lock().clean_ups_fail = true;
        names().for_each(|name| fleet.delete(&name));
        sleep(SECOND / 10).await;
        let error = leader.terminate().await.unwrap_err().to_string();
        rows.0.lock().clean_ups_fail = false;
        let _next = fleet.keeper(Link::default(), 1, &rows);
        sleep(MINUTE).await;
        assert!((1..1000).contains(&rows.len()));
        assert!(error.starts_with(&format!("{} clean-ups", rows.len())), "{error}");
    });
}

#[test]
fn known_keys_are_asked_for_again_at_a_takeover_until_they_are_given() {
    scenario(async |fleet| {
        let (leader, rows) = leader_of_db(&fleet, Link::default()).await;
        fleet.create("late");
        rows.reach(2).await;
        rows.0.lock().clean_ups_fail = true;
        fleet.delete("late");
        let _standby = fleet.start(Link::default(), Shards::by_name(1), |mut manager| {
            let table = rows.clone();
            let controller =
                Controller::new(&manager.cache().reader()).known_keys_with(move || {
                    let table = table.0.lock();
                    let keys = Vec::from_iter(table.rows.keys().cloned());
                    std::future::ready(if table.clean_ups_fail {
                        Err("it is down")
                    } else {
                        Ok(keys)
                    })
                });
            rows.keep(&mut manager, controller);
            manager
        });
        leader.crash();
        sleep(MINUTE).await;
        rows.0.lock().clean_ups_fail = false;
        rows.reach(1).await;
    });
}

#[test]
fn a_gateways_404_proves_no_deletion() {
    scenario(async |fleet| {
        let (rows, link) = (Rows::default(), Link::default());
        let label = |value| {
            let patch = json!({"metadata": {"labels": {"managed": value}}});
            fleet.cluster.patch::<ConfigMap>("default/db", patch).unwrap();
        };
        fleet.create("db");
        label("yes");
        let _leader = fleet.start(link.clone(), Shards::by_name(1), |mut manager| {
            let maps = manager.cache().select().labels("managed=yes").reader();
            rows.keep(&mut manager, Controller::new(&maps));
            manager
        });
        rows.reach(1).await;
        link.add(|request| request.is("list", "configmaps").then_some(Fault::Gateway(404)));
        label("no");
        sleep(MINUTE).await;
        assert!(link.count(|request| request.uri.contains("name%3Ddb")) > 1);
        assert_eq!(rows.len(), 1);
    });
}
