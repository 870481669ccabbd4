//! Leases that a replica of version 0.3.0 with three shards wrote to a real server, while it worked and
//! when it left.

use super::*;

const HELD: &str = include_str!("leases-0.3.0/held.jsonl");
const RELEASED: &str = include_str!("leases-0.3.0/released.jsonl");

/// Each Lease as version 0.3.0 reads it: its name, its holder's layout, its term, and the term of its note.
fn as_read_by_0_3_0(fleet: &Fleet) -> Vec<(String, Option<String>, i32, Option<i32>)> {
    let read = |lease: Arc<Lease>| {
        let Lease { metadata, spec } = Lease::clone(&lease);
        let (spec, annotations) = (spec.unwrap(), metadata.annotations.unwrap_or_default());
        let layout = spec.holder_identity.unwrap().split_once('#').map(|(_, it)| it.to_owned());
        let note = annotations.get("deltafifo/handover");
        let noted = note.map(|note| note.split_once(' ').unwrap().0.parse().unwrap());
        (metadata.name.unwrap(), layout, spec.lease_transitions.unwrap(), noted)
    };
    fleet.cluster.list::<Lease>().into_iter().map(read).collect()
}

fn start(fleet: &Fleet, leases: &str, shards: u16) -> (Replica, Rows) {
    names(12).for_each(|name| fleet.create(&name));
    leases.lines().for_each(|lease| fleet.cluster.load(lease).unwrap());
    let rows = Rows::default();
    (fleet.keeper(Link::default(), shards, &rows).0, rows)
}

#[test]
fn leases_that_the_last_release_holds_are_respected_in_any_layout() {
    for shards in [1, 2, 3] {
        scenario(async move |fleet| {
            let (_replica, rows) = start(&fleet, HELD, shards);
            sleep(15 * SECOND - SECOND / 100).await;
            assert_eq!(rows.take_runs().len(), 0);
            rows.reach(12).await;
            assert!(rows.take_runs().values().all(|&term| term > 1));
        });
    }
}

#[test]
fn leases_that_it_has_released_are_taken_at_once_and_stay_readable_to_it() {
    scenario(async |fleet| {
        let (replica, rows) = start(&fleet, RELEASED, 3);
        assert!(rows.reach(12).await < 5 * SECOND);
        let held = as_read_by_0_3_0(&fleet);
        replica.terminate().await.unwrap();
        for (leases, holder) in [(held, Some("3 shards by name")), (as_read_by_0_3_0(&fleet), None)]
        {
            let names = Vec::from_iter(leases.iter().map(|lease| &lease.0));
            assert_eq!(names, ["op", "op-replica-0", "op-shard-1", "op-shard-2"]);
            for (name, layout, term, noted) in leases {
                // It believes a note only in the term that the note names.
                assert!(layout.as_deref() == holder && term > 1 && noted != Some(term), "{name}");
            }
        }
    });
}
