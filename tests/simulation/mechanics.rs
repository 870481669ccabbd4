//! Each perturbation does its part, runs repeat exactly, and every kind of failure is reported.

use std::time::Duration;

use deltafifo::controller::{Action, Context, Controller, Failure};
use deltafifo::testing::simulation::{Client, Perturbation, Simulation, Violation};

use crate::bugs::*;
use crate::find;
use crate::replicas::{self, Writes};
use crate::variations::Variation::Plain;

const ALL: [Perturbation; 7] = [
    Perturbation::Lag,
    Perturbation::DroppedWatch,
    Perturbation::Recreation,
    Perturbation::FailedWrite,
    Perturbation::Crash,
    Perturbation::Interleaving,
    Perturbation::Pause,
];

fn only<S: Clone + Send + 'static>(
    kept: Option<Perturbation>,
    simulation: Simulation<S>,
) -> Simulation<S> {
    ALL.into_iter().filter(|&it| Some(it) != kept).fold(simulation, Simulation::without)
}

/// One parent, one worker for it, and a handler that is given a client with a counter outside.
pub fn with_handler(
    handler: impl AsyncFn(&Context<String, Parent>, &Client<u32>) -> Result<Action, Failure>
    + Clone
    + Send
    + Sync
    + 'static,
) -> Simulation<u32> {
    Simulation::with_outside(0, move |process| {
        let (parents, client, handler) = (process.reader(), process.client(), handler.clone());
        process.run(Controller::new(&parents), async move |_, cx| handler(&cx, &client).await);
    })
    .setup(|world| drop(world.create::<Parent>(item("a", 0))))
}

#[test]
fn each_perturbation_alone_exposes_a_bug_that_a_calm_run_hides() {
    fn check<S: Clone + Send + 'static>(
        cause: Perturbation,
        tells: &str,
        faulty: impl Fn() -> Simulation<S>,
    ) {
        only(None, faulty()).check(0..50).unwrap();
        let story = find(&only(Some(cause), faulty())).to_string();
        assert!(story.contains(tells), "{story}");
    }
    let duplicates = || replicas::simulation(Writes::Unannounced, 1);
    let intermediate = || clean_up_on_an_intermediate_state(Twin::Faulty, Plain);
    check(Perturbation::Lag, "The Pod store starts to lag", duplicates);
    check(Perturbation::Interleaving, "random order", duplicates);
    check(Perturbation::DroppedWatch, "store's watch", intermediate);
    check(Perturbation::Pause, "paused", intermediate);
    check(Perturbation::Recreation, "created again", || clean_up_by_name(Twin::Faulty, Plain));
    check(Perturbation::Crash, "the process crashes", || {
        leak_between_two_writes(Twin::Faulty, Plain)
    });
    check(Perturbation::FailedWrite, "the answer is lost", || {
        let count = async |_: &Context<String, Parent>, client: &Client<u32>| {
            client.outside("charge the card", |charges| *charges += 1).blocking()?;
            Ok(Action::Done)
        };
        with_handler(count).invariant("the card is charged once", |world| world.outside <= 1)
    });
}

#[test]
fn a_run_repeats_exactly_although_each_store_hashes_differently() {
    let simulation =
        || replicas::simulation(Writes::ThroughTheContext, 4).settled("never", |_| false);
    let line = "s7 w0 e1 a1 e2 l1 e3 n2 x0 e4 o0 k2 w2 z0 e5 r0 u0 e6 h0 e7 g0";
    let story = || simulation().replay(line).unwrap_err().to_string();
    let first = story();
    assert!(first.lines().count() > 60, "{first}");
    (0..20).for_each(|_| assert_eq!(story(), first));
}

/// The story was recorded in another process. If this fails, lines in users' tests have changed.
#[test]
fn a_recorded_line_keeps_its_meaning() {
    let story = replicas::simulation(Writes::Unannounced, 1).replay("w0 l1 e2 e2").unwrap_err();
    assert_eq!(format!("{story}\n"), include_str!("../data/duplicate-child.story"));
}

#[test]
fn a_key_that_keeps_failing_or_hangs_never_settles() {
    let failing = with_handler(async |_, _| Err("no".into())).check(0..1).unwrap_err();
    assert_eq!(failing.violation(), &Violation::NeverSettles("\"a\" keeps failing: no".into()));
    assert_eq!(failing.steps(), 0);
    let hanging = with_handler(async |_, _| std::future::pending().await).check(0..1).unwrap_err();
    assert_eq!(
        hanging.violation(),
        &Violation::NeverSettles("\"a\" stays in the state Running".into())
    );
}

#[test]
fn a_key_that_is_requeued_or_parked_has_settled() {
    with_handler(async |_, _| Ok(Action::RequeueAfter(Duration::from_secs(30))))
        .check(0..20)
        .unwrap();
    with_handler(async |_, _| Err(Failure::permanent("no"))).check(0..20).unwrap();
}

#[test]
fn a_panic_is_a_failure_even_if_a_retry_would_succeed() {
    let story = with_handler(async |cx, _| match cx.attempt() {
        1 => crate::quiet_panic(),
        _ => Ok(Action::Done),
    });
    let expected = Violation::Panic("the handler for \"a\" panicked: boom".into());
    assert_eq!(story.check(0..1).unwrap_err().violation(), &expected);
}

#[test]
fn a_process_that_has_crashed_writes_nothing_more() {
    let three_writes = async |_: &Context<String, Parent>, client: &Client<u32>| {
        (0..3).for_each(|_| _ = client.outside("count", |count| *count += 1).blocking());
        Ok(Action::Done)
    };
    with_handler(three_writes)
        .settled("one write, then three", |world| world.outside == 4)
        .replay("k0")
        .unwrap();
    with_handler(three_writes)
        .settled("no write, then three", |world| world.outside == 3)
        .replay("b0")
        .unwrap();
}

#[test]
fn any_bytes_are_a_run_and_a_bad_line_is_an_error() {
    let (faulty, mut rng) =
        (replicas::simulation(Writes::Unannounced, 1), fastrand::Rng::with_seed(1));
    let bytes = |len| (0..len).map(|_| rng.u8(..)).collect::<Vec<u8>>();
    assert!((0..300).map(bytes).any(|bytes| faulty.check_bytes(&bytes).is_err()));
    for (line, word) in [("w0 y1", "y1"), ("e", "e"), ("e-1", "e-1"), ("é1", "é1")] {
        assert_eq!(
            faulty.replay(line).unwrap_err().violation(),
            &Violation::InvalidReplay(word.into())
        );
    }
}
