//! A flood of requests fails a simulation that has a budget.

use std::time::Duration;

use deltafifo::controller::{Action, Controller};
use deltafifo::testing::simulation::{Simulation, Violation};

use crate::bugs::{Other, Parent, item};
use crate::find;
use crate::mechanics::with_handler;

const MINUTE: Duration = Duration::from_secs(60);

fn flood(text: &str) -> Violation {
    Violation::Flood(text.to_owned())
}

fn writing_every(period: Duration) -> Simulation<u32> {
    with_handler(async move |_, client| {
        client.outside("report", |reports| *reports += 1).blocking()?;
        Ok(Action::RequeueAfter(period))
    })
}

#[test]
fn a_write_on_each_requeue_passes_without_a_budget_and_fails_with_one() {
    let busy = || writing_every(Duration::from_millis(500));
    busy().check(0..3).unwrap();
    let story = find(&busy().max_requests(100, MINUTE));
    let expected = "more than 100 requests in 60s (lists: 1, watches: 1, writes: 99)";
    assert_eq!((story.violation(), story.steps()), (&flood(expected), 0));
    assert!(include_str!("../../docs/simulation.md").contains(&story.violation().to_string()));
}

#[test]
fn only_the_requests_of_one_period_count() {
    // The first minute has a list, a watch and six writes.
    let calm = |requests| writing_every(MINUTE / 6).max_requests(requests, MINUTE).replay("");
    calm(8).unwrap();
    assert!(matches!(calm(7).unwrap_err().violation(), Violation::Flood(_)));
}

#[test]
fn each_process_has_its_own_budget() {
    let once = with_handler(async |_, _| Ok(Action::Done)).max_requests(2, Duration::MAX);
    once.replay("w0 c0 w0 c0 w0").unwrap();
    let relisted = once.replay("w0 x0 w1").unwrap_err();
    assert!(relisted.to_string().contains("(lists: 2, watches: 1)"), "{relisted}");
}

#[test]
fn a_flood_that_needs_a_fault_is_shrunk_to_that_fault() {
    // It asks the server again and again whether its write has happened.
    let simulation = with_handler(async |_, client| {
        if client.outside("report", |reports| *reports += 1).await.is_err() {
            (0..100).for_each(|_| client.read(|_| ()));
        }
        Ok(Action::Done)
    });
    let story = find(&simulation.max_requests(100, MINUTE));
    assert!(story.steps() == 1 && story.to_string().contains("reads: 98"), "{story}");
}

#[test]
fn writes_that_keep_getting_no_answer_cause_no_list_and_no_flood() {
    let simulation = || {
        Simulation::new(|process| {
            let (parents, children) = (process.reader::<Parent>(), process.reader::<Other>());
            let client = process.client();
            process.run(Controller::new(&parents).reads(&children), async move |name, cx| {
                if cx.get(&children, &name)?.is_none() {
                    client.create::<Other>(item(&name, 0)).through(&cx, &children).await?;
                }
                Ok(Action::Done)
            });
        })
        .setup(|world| drop(world.create::<Parent>(item("a", 0))))
    };
    // Starting takes four requests. A failing list is tried at most four times in two seconds, and
    // here each try comes with a write, a read of the version and a watch.
    let (budget, lost_writes) = (4 + 1 + 4 * 3, "q0 ".repeat(12) + "w3");
    let within =
        |requests, period| simulation().max_requests(requests, period).replay(&lost_writes);
    within(budget, Duration::from_secs(2)).unwrap();
    // All in all it makes more, but no list after the first of each store.
    let story = within(30, Duration::MAX).unwrap_err();
    assert!(story.to_string().contains("(lists: 2, "), "{story}");
}
