//! When a run counts as settled, and what its story says if it is not.

use std::time::Duration;

use deltafifo::controller::{Action, Controller};
use deltafifo::testing::simulation::{Simulation, Violation, World};

use crate::bugs::{Parent, item};
use crate::mechanics::with_handler;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_slow_handler_that_asks_to_run_again_has_settled_unless_it_hangs() {
    let periodic = |later_runs_take: Duration| {
        with_handler(async move |cx, client| {
            let is_first = client.outside("count", |runs| std::mem::replace(runs, 1) == 0).await?;
            cx.wait_cancelled_async(if is_first { 2 * SECOND } else { later_runs_take }).await;
            Ok(Action::RequeueAfter(10 * SECOND))
        })
    };
    periodic(2 * SECOND).check(0..50).unwrap();
    for seconds in 300..312 {
        periodic(2 * SECOND).settle_time(seconds * SECOND).replay("").unwrap();
    }
    let story = periodic(Duration::MAX).replay("").unwrap_err();
    assert!(matches!(story.violation(), Violation::NeverSettles(_)), "{story}");
}

#[test]
fn with_no_limit_on_the_time_a_run_ends_when_all_is_done() {
    let slow = || {
        let simulation = with_handler(async |cx, client| {
            cx.wait_cancelled_async(1000 * SECOND).await;
            client.outside("finish", |done| *done = 1).await?;
            Ok(Action::Done)
        });
        simulation.settled("it has finished", |world| world.outside == 1)
    };
    assert!(slow().replay("").is_err());
    slow().settle_time(Duration::MAX).replay("").unwrap();
    let never = slow().settled("never", |_| false).settle_time(Duration::MAX).replay("");
    assert_eq!(never.unwrap_err().violation(), &Violation::Settled("never".into()));
}

#[test]
fn the_story_says_when_a_filter_hides_an_edit() {
    let simulation = Simulation::new(|process| {
        let parents = process.reader::<Parent>();
        process.run(Controller::new(&parents).filter(|_| ()), async |_, _| Ok(Action::Done));
    })
    .setup(|world| drop(world.create::<Parent>(item("a", 0))))
    .edit("change it", |world: &mut World, _| {
        world.patch(&"a".to_owned(), |parent: &mut Parent| *parent = item("a", 1)).unwrap();
    })
    .settled("false", |_| false);
    let story = simulation.replay("w0 e0").unwrap_err().to_string();
    assert!(story.contains("the controller's filter hides that change"), "{story}");
}
