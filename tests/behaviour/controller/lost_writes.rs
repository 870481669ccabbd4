//! Which lists a key waits for when the answer to its write is lost, and writes that leave no trace.

use deltafifo::Reader;
use deltafifo::testing::ManualClock;

use super::*;

/// Its first run writes to `pods` and loses the answer. The key is then triggered again.
fn after_a_lost_write<'a>(apps: &Reader<String, Obj>, pods: &'a Reader<String, Obj>) -> Rig<'a> {
    let is_first = Cell::new(true);
    let mut rig = Rig::new(Controller::new(apps), async move |cx| {
        if is_first.replace(false) {
            drop(cx.begin_write(pods));
        }
        DONE
    })
    .after(["a1"]);
    rig.handle.trigger("a".to_owned());
    assert_eq!((rig.runs(), rig.explain("a").state), (vec![], KeyState::WaitingForWrite));
    rig
}

#[test]
fn a_lost_write_waits_for_a_healthy_partition_other_than_its_own() {
    let clock = ManualClock::new();
    let [apps, pods] = [(); 2].map(|()| builder().clock(&clock).build_partitioned(|key| &key[..1]));
    list(&apps.add("a"), "a1");
    let other = Server::listing(&pods.add("b"), "");
    list(&pods.add("a"), "");
    let mut rig = after_a_lost_write(&apps, &pods);
    other.list("");
    assert_eq!(rig.next_runs(), ["a1"]);
}

#[test]
fn a_lost_write_waits_for_a_source_that_has_synced_and_is_now_failing() {
    let (apps, clock) = listed("a1");
    let pods = unlisted("pods", &clock);
    let server = Server::listing(&pods, "");
    pods.request_relist();
    server.refuse("it is down");
    let mut rig = after_a_lost_write(&apps, &pods);
    clock.advance(30 * SECOND);
    server.list("");
    assert_eq!(rig.next_runs(), ["a1"]);
}

#[test]
fn a_key_runs_again_if_what_it_created_is_gone_before_the_store_has_seen_it() {
    let ((apps, clock), is_first) = (listed("a1"), Cell::new(true));
    let pods = named("pods", "", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        if is_first.replace(false) {
            cx.begin_write(&pods).committed(&"p".to_owned(), "7");
        }
        DONE
    })
    .after(["a1"]);
    list(&pods, "");
    assert_eq!(rig.runs(), ["a1"]);
}
