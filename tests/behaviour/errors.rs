//! A refused write changes nothing, says why, and hands the object back without printing it.

use std::error::Error;

use deltafifo::{Closed, ListError, Store, WriteErrorKind};

use crate::support::*;

#[test]
fn each_function_s_error_or_panic_refuses_just_that_object() {
    in_every_mode(|store, queue| {
        put(store, "a1");
        queue.popped();
        for (text, kind, cause) in [
            ("a2!key", WriteErrorKind::Unkeyable, "key said no"),
            ("a2?key", WriteErrorKind::Unkeyable, "panicked: key blew up"),
            ("a2?identity", WriteErrorKind::Identity, "panicked: identity blew up"),
            ("a2?version", WriteErrorKind::Version, "panicked: version blew up"),
            ("a2!transform", WriteErrorKind::Transform, "transform said no"),
            ("a2?transform", WriteErrorKind::Transform, "panicked: transform blew up"),
            ("a2!index", WriteErrorKind::Index, "index said no"),
            ("a2?index", WriteErrorKind::Index, "panicked: index blew up"),
        ] {
            let error = store.update(obj(text)).unwrap_err();
            assert_eq!(error.kind(), kind);
            assert_eq!(error.source().unwrap().to_string(), cause);
            assert_eq!(
                error.key().map(String::as_str),
                (kind != WriteErrorKind::Unkeyable).then_some("a")
            );
            assert_eq!(error.into_object(), obj(text));
        }
        assert_eq!((contents(store), queue.popped()), (vec!["a1".to_owned()], vec![]));
        assert_eq!(store.stats().refusals, 8);
    });
}

#[test]
fn a_delete_that_cannot_name_its_object_is_refused() {
    let store = store();
    put(&store, "a1");
    assert_eq!(store.delete(obj("a2!key")).unwrap_err().kind(), WriteErrorKind::Unkeyable);
    let error = store.delete(obj("a2?identity")).unwrap_err();
    assert_eq!((error.kind(), error.into_object()), (WriteErrorKind::Identity, obj("a2?identity")));
    assert_eq!(contents(&store), ["a1"]);
}

#[test]
fn a_closed_store_hands_everything_back() {
    let store = store();
    put(&store, "a1");
    let mut relist = store.relist();
    store.close();

    let error = store.update(obj("a2")).unwrap_err();
    assert_eq!((error.kind(), error.into_object()), (WriteErrorKind::Closed, obj("a2")));
    let error = store.delete(obj("a2")).unwrap_err();
    assert_eq!((error.kind(), error.into_object()), (WriteErrorKind::Closed, obj("a2")));
    let error = store.replace(["b1", "c1!key"].map(obj)).unwrap_err();
    assert_eq!(error.into_object(), ["b1", "c1!key"].map(obj));
    assert_eq!(relist.push(obj("b1")).unwrap_err().kind(), ListError::Closed);
    assert_eq!(relist.commit().unwrap_err(), ListError::Closed);
    assert_eq!((store.delete_key("a"), store.resync()), (Err(Closed), Err(Closed)));
    assert_eq!(contents(&store), ["a1"]);
}

#[test]
fn errors_name_the_key_and_never_the_object() {
    let store =
        Store::keyed_by(|secret: &(u8, &str)| secret.0).try_transform(|_| Err("no")).build();
    let error = store.update((7, "hunter2")).unwrap_err();
    assert_eq!(error.to_string(), "cannot write 7: the transform failed");
    let report = store.replace([(7, "hunter2")]).unwrap();
    let printed = format!("{error:?} {error:#?} {report:?} {:?} {store:?}", store.refusals());
    assert!(printed.contains("Transform") && !printed.contains("hunter2"), "{printed}");
}

#[test]
fn errors_convert_with_a_question_mark_although_the_object_has_no_debug() {
    struct Opaque;
    let store = Store::builder(|_: &Opaque| Err::<u8, _>("no name")).build();
    let boxed = || -> Result<_, Box<dyn Error + Send + Sync>> { Ok(store.delete(Opaque)?) };
    let anyhow = || -> anyhow::Result<_> { Ok(store.update(Opaque)?) };
    assert_eq!(
        boxed().unwrap_err().to_string(),
        "cannot write to the store: the object has no key"
    );
    assert_eq!(
        format!("{:#}", anyhow().unwrap_err()),
        "cannot write to the store: the object has no key: no name"
    );
}
