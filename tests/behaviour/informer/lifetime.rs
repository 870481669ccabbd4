//! Attaching, stopping, and what the store says about its source.

use deltafifo::{Closed, Lookup, wait_all_synced};

use super::*;

fn attach(store: &TestStore) -> Result<Informer, AttachError> {
    Informer::spawn(store.clone(), Puppet(unbounded().0))
}

#[test]
fn a_store_has_one_source_at_a_time() {
    let (rig, _watch) = Rig::watching(InformerOptions::new());
    assert!(matches!(attach(&rig.store), Err(AttachError::HasSource)));
    rig.informer.stop();
    list(&rig.store, "");
    assert_eq!(
        (rig.store.health().phase, rig.store.lookup("x")),
        (Phase::Stopped, Lookup::Unknown)
    );
    let _second = attach(&rig.store).unwrap();
    assert!(matches!(attach(&rig.store), Err(AttachError::HasSource)));
}

#[test]
fn stopping_does_not_wait_for_a_hung_call_and_closes_a_store_with_no_other_writer() {
    let rig = Rig::new(InformerOptions::new());
    let _hung = rig.list();
    drop((rig.store, rig.informer));
    assert_eq!(rig.fifo.pop(), Err(Closed));
}

#[test]
fn closing_the_store_stops_the_informer() {
    let (rig, _watch) = Rig::watching(InformerOptions::new());
    rig.store.close();
    rig.reach(Phase::Stopped);
    assert!(matches!(attach(&rig.store), Err(AttachError::Closed)));
}

#[test]
fn a_time_out_names_the_store_and_its_source_s_last_error() {
    let rig = Rig::new(InformerOptions::new());
    rig.list().fail(std::io::Error::other("forbidden").into());
    rig.reach(Phase::BackingOff);
    let error = wait_all_synced(&[&rig.store], Duration::ZERO).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the wait timed out; not synced: behaviour::support::Obj (forbidden)"
    );
}
