//! Which lists a key waits for when the answer to its write is lost, and writes that leave no trace.

use deltafifo::informer::InformerOptions;
use deltafifo::testing::{FakeSource, Fault, ManualClock, ManualInformer};
use deltafifo::{Reader, Store};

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

/// A store of names, which are their own keys, with a source that the test steps.
struct Stepped {
    source: FakeSource<String, String>,
    informer: ManualInformer<String, String>,
}

impl Stepped {
    fn new(store: Store<String, String>) -> Self {
        let source = FakeSource::new();
        let informer = ManualInformer::new(store, source.clone(), InformerOptions::new()).unwrap();
        let mut stepped = Self { source, informer };
        stepped.catch_up();
        stepped
    }

    fn catch_up(&mut self) {
        while self.informer.step() {}
    }
}

#[test]
fn writes_that_keep_failing_cost_a_handful_of_lists_and_ever_fewer() {
    let (apps, clock) = timed_store();
    assert!(apps.replace((0..50).map(|n| Obj(format!("k{n}k1")))).is_ok());
    let pods = Store::keyed_by(String::clone).clock(&clock).build();
    let mut server = Stepped::new(pods.clone());
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        drop(cx.begin_write(&pods));
        Err("the webhook is down".into())
    });
    let mut lists_in = |seconds: u32| {
        let before = server.source.activity().lists;
        for _ in 0..seconds * 20 {
            rig.runs();
            server.catch_up();
            clock.advance(50 * MILLI);
        }
        server.source.activity().lists - before
    };
    let (first, _, later) = (lists_in(5), lists_in(55), lists_in(60));
    assert!((1..=5).contains(&first) && (1..=4).contains(&later), "{first}, then {later}");
}

#[test]
fn a_lost_write_to_another_partition_whose_watch_broke_is_not_repeated() {
    let clock = ManualClock::new();
    let apps = split("apps", &clock);
    list(&apps.add("a"), "ax1");
    let pods = Store::keyed_by(String::clone).clock(&clock).build_partitioned(|key| &key[..1]);
    let (mut home, mut other) = (Stepped::new(pods.add("a")), Stepped::new(pods.add("b")));
    let (source, created) = (other.source.clone(), Cell::new(0));
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        if cx.get(&pods, "bx")?.is_some() {
            return DONE;
        }
        let _lost = cx.begin_write(&pods);
        created.set(created.get() + 1);
        source.update("bx".to_owned(), "bx".to_owned());
        Err("the connection was reset".into())
    });
    other.source.inject(Fault::DroppedWatch);
    other.catch_up();
    // The watch resumes, but the child has not arrived yet.
    clock.advance(30 * SECOND);
    other.catch_up();
    other.source.inject(Fault::DroppedWatch);
    assert_eq!(rig.runs(), ["ax1"]);
    other.informer.step();
    for _ in 0..200 {
        home.catch_up();
        clock.advance(SECOND);
        rig.runs();
        other.informer.step();
        rig.runs();
    }
    assert_eq!((created.get(), rig.explain("ax").state), (1, KeyState::Idle));
}

#[test]
fn a_lost_write_to_a_named_object_catches_up_only_its_partition() {
    let (apps, clock) = listed("a1");
    let pods = Store::keyed_by(String::clone).clock(&clock).build_partitioned(|key| &key[..1]);
    let mut servers = ["a", "b"].map(|name| Stepped::new(pods.add(name)));
    let rig = Rig::new(Controller::new(&apps), async |cx| {
        drop(cx.begin_write(&pods).key(&"bx".to_owned()));
        DONE
    })
    .after(["a1"]);
    assert!(rig.wait_of("a").contains(r#"its write to "bx""#), "{}", rig.wait_of("a"));
    servers.iter_mut().for_each(Stepped::catch_up);
    assert_eq!(servers.each_ref().map(|server| server.source.activity().lists), [1, 2]);
    assert_eq!(rig.explain("a").state, KeyState::Idle);
}

#[test]
fn a_key_whose_new_objects_never_appear_slows_down() {
    let (apps, clock) = listed("a1");
    let pods = named("pods", "", &clock);
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        cx.begin_write(&pods).committed(&"p".to_owned(), "7");
        DONE
    });
    let runs = (0..100).flat_map(|_| (list(&pods, ""), rig.runs()).1).count();
    assert_eq!((runs, rig.explain("a").state), (5, KeyState::Delayed));
    assert_eq!(rig.runs_at(&clock, 10 * SECOND), ["a1"]);
}

#[test]
fn a_lost_write_stops_waiting_for_another_partition_that_fails_but_reads_of_it_do_not() {
    let clock = ManualClock::new();
    let apps = split("apps", &clock);
    list(&apps.add("a"), "ax1");
    let pods = Store::keyed_by(String::clone).clock(&clock).build_partitioned(|key| &key[..1]);
    let (mut home, mut other) = (Stepped::new(pods.add("a")), Stepped::new(pods.add("b")));
    other.source.update("bx".to_owned(), "bx".to_owned());
    other.catch_up();
    let can_read = RefCell::new(Vec::new());
    let mut rig = Rig::new(Controller::new(&apps), async |cx| {
        if can_read.borrow().is_empty() {
            drop(cx.begin_write(&pods));
        }
        can_read.borrow_mut().push(cx.get(&pods, "bx").is_ok());
        DONE
    })
    .after(["ax1"]);
    rig.handle.trigger("ax".to_owned());
    home.catch_up();
    assert_eq!(rig.runs(), NOTHING);

    other.source.disconnect();
    other.catch_up();
    assert_eq!(rig.runs(), ["ax1"]);
    other.source.heal();
    clock.advance(60 * SECOND);
    other.catch_up();
    assert_eq!(rig.runs(), ["ax1"]);
    assert_eq!(*can_read.borrow(), [true, false, true]);
}
