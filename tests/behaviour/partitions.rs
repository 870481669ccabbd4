//! A store that is split between sources. Here a key's first letter names its partition.

use std::sync::Arc;

use deltafifo::informer::{
    Informer, ListRequest, ListWatch, Page, Sink, SourceError, WatchRequest,
};
use deltafifo::testing::ManualClock;
use deltafifo::{
    Delta, ListError, Lookup, Mode, Ordered, Partitions, Phase, Sweep, WaitError, WriteErrorKind,
};

use crate::support::*;

fn split() -> Partitions<String, Obj> {
    builder().clock(&ManualClock::new()).build_partitioned(|key| &key[..1])
}

fn lookup(store: &Partitions<String, Obj>, key: &str) -> Lookup<Obj> {
    store.lookup(key)
}

/// A source that holds these objects and never changes, or that is forbidden if there are none.
struct Fixed(&'static str);

impl ListWatch<String, Obj> for Fixed {
    fn list(&self, _: ListRequest) -> Result<Page<String, Obj>, SourceError> {
        match self.0 {
            "" => Err(SourceError::failed("forbidden")),
            objects => Ok(Page::new(objects.split_whitespace().map(obj), "1")),
        }
    }

    fn watch(&self, _: WatchRequest, sink: &Sink<String, Obj>) -> Result<(), SourceError> {
        sink.connected()?;
        let _ = sink.wait_closed(PATIENCE);
        Ok(())
    }
}

#[test]
fn a_list_deletes_only_within_its_partition() {
    let store = split();
    let (a, b) = (store.add("a"), store.add("b"));
    list(&a, "ax1 ay1");
    list(&b, "bx1 by1");
    let mut open = b.relist();
    open.push(obj("by2")).unwrap();
    assert_eq!(list(&a, "ay1"), Sweep::Done { tombstones: 1 });
    assert_eq!(contents(&a), ["ay1", "bx1", "by2"]);
    assert_eq!(open.commit().unwrap().sweep, Sweep::Done { tombstones: 1 });
    assert_eq!(contents(&a), ["ay1", "by2"]);
}

#[test]
fn an_object_from_outside_is_refused_and_reported() {
    let store = split();
    let (a, b) = (store.add("a"), store.add("b"));
    list(&b, "bx1");
    let report = a.replace(["ax1", "bx2", "by1"].map(obj)).unwrap();
    assert!(report.refused.iter().map(|it| it.kind()).eq([WriteErrorKind::OutsidePartition; 2]));
    assert_eq!(a.update(obj("bx3")).unwrap_err().into_object(), obj("bx3"));
    assert_eq!(a.delete(obj("bx1")).unwrap_err().kind(), WriteErrorKind::OutsidePartition);
    assert_eq!(a.delete_key("bx"), Ok(false));
    assert_eq!((contents(&a), store.refusals().len()), (vec!["bx1".into(), "ax1".into()], 2));
    assert_eq!(lookup(&store, "by"), Lookup::Absent);
}

#[test]
fn a_key_that_the_partition_function_panics_on_is_in_no_partition() {
    let store = builder().build_partitioned(|_| quiet_panic("boom"));
    let a = store.add("a");
    list(&a, "");
    assert_eq!(a.update(obj("a1")).unwrap_err().kind(), WriteErrorKind::OutsidePartition);
    assert_eq!(lookup(&store, "b"), Lookup::Unknown);
}

#[test]
fn sync_and_absence_are_per_partition() {
    let store = split();
    let (a, b) = (store.add("a"), store.add("b"));
    let whole = Polled::pending(store.wait_synced_async(PATIENCE));
    list(&a, "");
    assert_eq!((store.partitions()[0].synced, whole.is_woken()), (true, false));
    let misses = || ["ax", "bx", "cx"].map(|key| lookup(&store, key));
    assert_eq!(misses(), [Lookup::Absent, Lookup::Unknown, Lookup::Unknown]);

    list(&b, "");
    assert!(a.update(obj("ax1!key")).is_err());
    assert_eq!(whole.result(), Ok(()));
    assert_eq!(misses(), [Lookup::Unknown, Lookup::Absent, Lookup::Unknown]);
}

#[test]
fn a_forbidden_source_holds_up_no_other_and_health_names_it() {
    let store = split();
    let sources = [(store.add("a"), Fixed("ax1")), (store.add("b"), Fixed(""))];
    let _informers = sources.map(|(part, it)| Informer::spawn(part, Arc::new(it)).unwrap());
    let phases =
        || Vec::from_iter(store.partitions().iter().map(|it| (it.synced, it.health.phase)));
    until("both settle", || phases() == [(true, Phase::Watching), (false, Phase::BackingOff)]);
    assert_eq!((lookup(&store, "ay"), lookup(&store, "by")), (Lookup::Absent, Lookup::Unknown));
    let error = store.health().last_error.unwrap();
    assert!(error.starts_with("b: ") && error.contains("forbidden"), "{error}");

    assert!(!store.has_synced() && store.remove("b") && store.has_synced());
    assert_eq!(store.health().last_error, None);
}

#[test]
fn a_partition_has_one_source_which_stops_when_it_is_removed() {
    let (store, source) = (split(), Arc::new(Fixed("ax1")));
    let _first = Informer::spawn(store.add("a"), source.clone()).unwrap();
    assert!(Informer::spawn(store.add("a"), source.clone()).is_err());
    until("it has listed", || store.len() == 1);
    store.remove("a");
    until("the informer lets go of its source", || Arc::strong_count(&source) == 1);
    let _second = Informer::spawn(store.add("a"), source).unwrap();
    until("it has listed again", || store.len() == 1);
}

#[test]
fn removal_makes_objects_unwatched_and_unknown_but_not_deleted() {
    let store = split();
    let (a, b, index) = (store.add("a"), store.add("b"), store.add_index(|_| [()]));
    list(&a, "ax1 ay1");
    list(&b, "bx1");
    let fifo = store.subscribe(Ordered);
    fifo.popped();
    a.delete_key("ay").unwrap();
    assert!(store.remove("a") && !store.remove("a"));

    let is_unwatched = |delta| matches!(delta, Delta::Deleted(gone) if gone.is_unwatched());
    assert!(fifo.try_iter().flatten().map(is_unwatched).eq([false, true]));
    assert_eq!((lookup(&store, "ax"), lookup(&store, "ay")), (Lookup::Unknown, Lookup::Unknown));
    assert_eq!((index.keys(&()), store.stats().tombstones), (vec!["bx".into()], 1));
}

#[test]
fn old_handles_and_waits_end_with_a_removal_even_if_the_name_comes_back() {
    let store = split();
    let old = store.add("a");
    let (open, key) = (old.relist(), "ax".to_owned());
    let written = Polled::pending(store.wait_for_version_async(&key, "1", PATIENCE));
    old.close();
    let new = store.add("a");
    assert_eq!(written.result(), Err(WaitError::Closed));
    assert_eq!(old.update(obj("ax1")).unwrap_err().kind(), WriteErrorKind::Closed);
    assert_eq!(open.commit().unwrap_err(), ListError::Closed);
    old.close();
    put(&new, "ax1");
}

#[test]
fn a_resync_covers_only_its_own_partition() {
    let store = split();
    let (a, fifo) = (store.add("a"), store.subscribe(Mode::History));
    put(&a, "ax1");
    put(&store.add("b"), "bx1");
    fifo.popped();
    a.resync().unwrap();
    assert_eq!(fifo.popped(), ["sync ax1"]);
}

#[test]
fn the_store_closes_with_its_last_writing_handle() {
    let store = split();
    let (a, reader) = (store.add("a"), store.reader());
    drop(store);
    put(&a, "ax1");
    drop(a);
    assert_eq!((reader.is_closed(), reader.len()), (true, 1));
}

#[cfg(feature = "kube")]
#[test]
fn a_store_that_is_split_by_namespace_answers_a_plain_lookup() {
    use deltafifo::kube::ObjectKey;
    use k8s_openapi::api::core::v1::ConfigMap;

    let store = deltafifo::Store::<_, ConfigMap>::for_resource().build_by_namespace();
    let _unsynced = store.add("billing");
    let mut config = ConfigMap::default();
    (config.metadata.namespace, config.metadata.name) = (Some("shop".into()), Some("web".into()));
    assert!(store.add("shop").replace([config.clone()]).unwrap().refused.is_empty());
    assert_eq!(store.add("").replace([config]).unwrap().refused.len(), 1);

    let lookup = |namespace, name| store.lookup(&ObjectKey::namespaced(namespace, name));
    assert!(matches!(lookup("shop", "web"), Lookup::Found(_)));
    assert_eq!([lookup("shop", "db"), lookup("", "db")], [Lookup::Absent, Lookup::Absent]);
    assert_eq!([lookup("billing", "db"), lookup("sho", "pdb")], [Lookup::Unknown, Lookup::Unknown]);
}

#[test]
fn a_partition_that_is_added_back_in_the_middle_of_its_removal_keeps_what_it_lists() {
    let store = deltafifo::Store::keyed_by(|n: &u32| *n).build_partitioned(|_| "all");
    drop(store.add("all").replace(0..1000).unwrap());
    let (work, same) = (deltafifo::WorkQueue::new(), store.clone());
    // A mapper runs between the steps of a removal.
    work.follow(&store, move |&key, _| {
        if same.partitions().is_empty() {
            assert!((1..1000).contains(&same.len()));
            drop(same.add("all").replace([5, 900]).unwrap());
        }
        [key]
    });
    assert!(store.remove("all"));
    assert_eq!((store.keys(), store.lookup(&901)), (vec![900, 5], Lookup::Absent));
    work.close();
    assert!(store.remove("all") && store.is_empty());
}
