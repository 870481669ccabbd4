//! What only the crate's own sources and controllers can see of a store's state.

use super::partition::Partition;
use super::refusals::Refusals;
use super::*;
use crate::store::source::Attachment;
use crate::store::{AnyStore, Batch, IntoPrepared, Reader, Store, Sweep, Undecodable};
use crate::{Ordered, QueueOptions};

type Name = (&'static str, u8);

fn names() -> crate::StoreBuilder<Name, Name> {
    Store::keyed_by(|name: &Name| *name)
}

fn attach(store: &Store<Name, Name>, traits: SourceTraits) -> Attachment<Name, Name> {
    let source = Attachment::new(store.clone(), traits).unwrap();
    assert!(store.replace([]).is_ok());
    source
}

fn doubt(store: &Reader<Name, Name>, key: Name, since: u64) -> Option<String> {
    store.read_key(store.hasher().hash(&key), since).1.map(|doubt| doubt.to_string())
}

#[test]
fn a_key_outside_the_namespace_of_a_source_is_named_as_unwatched() {
    let split = names().build_partitioned(|key| ["east"][usize::from(key.1)]);
    let shop: sources::Namespace = ("shop".into(), |key| Some(key.downcast_ref::<Name>()?.0));
    let in_shop = SourceTraits { namespace: Some(shop), ..SourceTraits::default() };
    let _source = attach(&split.add("east"), in_shop);
    assert_eq!(doubt(&split, ("shop", 0), 0), None);
    assert_eq!(doubt(&split, ("bank", 0), 0).unwrap(), r#""bank" is not watched"#);
    assert_eq!(doubt(&split, ("shop", 1), 0).unwrap(), "no source covers it");
}

#[test]
fn an_object_without_a_key_does_not_hide_that_the_source_is_behind() {
    let store = names().build();
    let _source = attach(&store, SourceTraits::default());
    store.refuse(Undecodable::new(None, "no"));
    let request = store.request(Request::CatchUp);
    assert_eq!(doubt(&store, ("a", 0), request).unwrap(), "the source is catching up");
}

#[test]
fn a_repeated_request_reaches_a_partition_that_was_added_since() {
    let split = names().build_partitioned(|key| key.0);
    let first = split.request(Request::CatchUp);
    let source = Attachment::new(split.add("a"), SourceTraits::default()).unwrap();
    assert_eq!(split.request(Request::CatchUp), first);
    assert_eq!(source.update(|_| ()).unwrap().catch_up, first);
}

#[test]
fn the_version_of_the_latest_change_ignores_bookmarks() {
    let store = names().build();
    let source = attach(&store, SourceTraits { ordered_versions: true, ..SourceTraits::default() });
    let after = |is_change: bool, version: &str| {
        match is_change {
            true => source
                .apply(&mut Batch::from_iter([("a", 0).into_prepared(&store)]), &[version.into()]),
            false => source.update(|source| source.passed(version)),
        };
        store.latest_changes(0).remove(0).1.unwrap()
    };
    let events = [(true, "1"), (false, "2"), (false, "3"), (true, "4")];
    assert_eq!(events.map(|(event, version)| after(event, version)), ["1", "1", "1", "4"]);
}

#[test]
fn a_refusal_ends_a_wait_if_it_has_the_version_or_nothing_else_could_tell() {
    for (has_source, ends) in [(false, [true, false, true]), (true, [true, false, false])] {
        let refuses = |version: &'static str| {
            let store = crate::Store::keyed_by(|_: &&str| 0).version(|it| *it);
            let store = store.try_transform(|_| Err("no")).build();
            let _source =
                has_source.then(|| Attachment::new(store.clone(), SourceTraits::default()));
            assert!(store.update(version).is_err());
            store.has_refused(&0, "7")
        };
        assert_eq!(["7", "6", ""].map(refuses), ends);
    }
}

#[test]
fn a_refusal_is_announced_again_only_if_it_is_a_different_one() {
    let (mut refusals, partition) =
        (Refusals::new(), Partition::<u8>::new(PartitionId::FIRST, "".into()));
    let notices = ["x", "x", "y"].map(|reason| {
        let (key, mut notices) = (Some(Hashed { hash: 0, key: 0 }), Vec::new());
        let record = RefusalRecord::new(key, reason.into());
        refusals.insert(record, partition.epoch(Origin::Live), &mut notices);
        notices.len()
    });
    assert_eq!(notices, [1, 0, 2]);
}

#[test]
fn a_list_counts_its_items_and_needs_no_sweep_once_it_has_seen_them_all() {
    let mut partition = Partition::<u8>::new(PartitionId::FIRST, "".into());
    let mut marks = [(); 2].map(|()| partition.enter(Origin::Live));
    partition.begin_list(Freshness::Newest, 0);
    let progress = marks.each_mut().map(|mark| {
        partition.renew(mark, Origin::List);
        (partition.items_listed(), partition.is_swept())
    });
    assert_eq!(progress, [(1, false), (2, true)]);
}

#[test]
fn versions_are_remembered_from_the_start_of_a_write_until_none_is_open() {
    let mut recent = RecentVersions::default();
    let first = recent.open();
    recent.record(0, 1.into());
    let second = recent.open();
    recent.record(0, 2.into());
    recent.close();
    assert_eq!([first, second].map(|since| recent.of(0, since).count()), [2, 1]);
    recent.close();
    assert_eq!((recent.is_recording(), recent.of(0, first).count()), (false, 0));
}

#[test]
fn a_sweep_a_resync_and_a_removal_visit_no_other_partition() {
    let split = Store::keyed_by(|&key: &(u16, u8)| (key.0.to_string(), key.1))
        .build_partitioned(|key| &key.0);
    let parts = Vec::from_iter((0..1000).map(|number| split.add(&number.to_string())));
    // Their objects are interleaved in the store.
    for (item, number) in (0..20).flat_map(|item| (0..1000).map(move |number| (item, number))) {
        parts[usize::from(number)].update((number, item)).unwrap();
    }
    let (last, fifo) =
        (&parts[999], split.subscribe_with(Ordered, QueueOptions::new().skip_existing()));
    assert_eq!(last.begin_resync().step(), Ok(true));

    let mut list = last.relist();
    (0..19).for_each(|item| list.push((999, item)).unwrap());
    assert_eq!(list.commit_step(), Ok(Some(Sweep::Done { tombstones: 1 })));

    let is_removed_in_one_step = split.shared.write(|state| {
        state.remove_partition(last.partition);
        state.scan(last.partition, 20)
    });
    assert!(is_removed_in_one_step && fifo.try_iter().all(|changes| changes.key().0 == "999"));
    assert_eq!((split.len(), fifo.stats().enqueued), (999 * 20, 20 + 20 + 19));
}
