//! Sources that have no watch.

use std::sync::Mutex;

use deltafifo::Lookup;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

/// An async API, whose driver the test polls by hand.
struct Api {
    store: TestStore,
    clock: ManualClock,
    /// Its objects, and how often it was called.
    state: Arc<Mutex<(&'static str, usize)>>,
    driver: Polled<'static, ()>,
}

impl Api {
    fn start(objects: &'static str, options: InformerOptions) -> Self {
        let ((store, clock), state) = (timed_store(), Arc::new(Mutex::new((objects, 0))));
        let shared = Arc::clone(&state);
        let list = move |request: ListRequest| {
            shared.lock().unwrap().1 += 1;
            let objects = shared.lock().unwrap().0;
            if objects == "panic at once" {
                quiet_panic("at once");
            }
            async move {
                match objects {
                    "panic later" => quiet_panic("later"),
                    "fail" => Err(SourceError::failed("it is down")),
                    "hang" => std::future::pending().await,
                    _ => Ok(page_of_one(objects, request.continue_token)),
                }
            }
        };
        let driver = Polled::pending(poll(store.clone(), options, list).unwrap());
        let mut api = Self { store, clock, state, driver };
        api.calls_after(Duration::ZERO);
        api
    }

    fn hourly(objects: &'static str) -> Self {
        Self::start(objects, InformerOptions::new().relist_every(HOUR))
    }

    fn set(&self, objects: &'static str) {
        self.state.lock().unwrap().0 = objects;
    }

    fn calls_after(&mut self, time: Duration) -> usize {
        self.clock.advance(time);
        while self.driver.is_woken() {
            assert!(self.driver.poll().is_pending());
        }
        std::mem::take(&mut self.state.lock().unwrap().1)
    }
}

fn page_of_one(objects: &str, token: Option<String>) -> Page<String, Obj> {
    let objects = token.as_deref().unwrap_or(objects);
    let (first, rest) = objects.split_once(' ').unzip();
    let mut page = Page::new([obj(first.unwrap_or(objects))], "");
    page.next = rest.map(str::to_owned);
    page
}

#[test]
fn an_async_api_is_listed_in_pages_at_its_period_and_not_between() {
    let mut api = Api::hourly("a1 b1 c1");
    let fifo = api.store.subscribe(Mode::History);
    assert_eq!(fifo.popped(), ["add a1", "add b1", "add c1"]);
    api.set("a1 b2");
    assert_eq!(api.calls_after(HOUR - SECOND), 0);
    assert_eq!((api.store.health().phase, api.store.health().failures), (Phase::Polling, 0));
    assert!(matches!(api.store.lookup("x"), Lookup::Absent));

    assert_eq!(api.calls_after(SECOND), 2);
    assert_eq!(fifo.popped(), ["update b1 b2", "tombstone c1"]);
}

#[test]
fn without_a_period_it_is_listed_about_every_half_minute() {
    let mut api = Api::start("a1", InformerOptions::new());
    assert_eq!([api.calls_after(29 * SECOND), api.calls_after(9 * SECOND)], [0, 1]);
}

#[test]
fn a_wait_for_a_write_and_a_request_for_a_list_do_not_wait_for_the_period() {
    let mut api = Api::hourly("a1");
    api.set("a2");
    let (store, key) = (api.store.clone(), "a".to_owned());
    let mut wait = Polled::pending(store.wait_for_version_async(&key, "2", HOUR));
    api.clock.advance(5 * SECOND);
    assert!(wait.poll().is_pending());
    assert_eq!(api.calls_after(Duration::ZERO), 1);
    assert!(wait.result().is_ok());

    api.store.request_relist();
    assert_eq!([api.calls_after(Duration::ZERO), api.calls_after(HOUR - SECOND)], [1, 0]);
}

#[test]
fn a_call_that_fails_panics_or_hangs_deletes_nothing_and_is_repeated() {
    let faults = [
        ("fail", "it is down"),
        ("panic at once", "the source panicked: at once"),
        ("panic later", "the source panicked: later"),
        ("hang", "the list timed out"),
    ];
    for (fault, message) in faults {
        let mut api = Api::hourly("a1");
        api.set(fault);
        assert_eq!(api.calls_after(HOUR), 1);
        api.calls_after(60 * SECOND);
        assert_eq!(api.store.health().last_error.as_deref(), Some(message));
        assert_eq!(contents(&api.store), ["a1"]);
        assert!(matches!(api.store.lookup("b"), Lookup::Unknown));

        api.set("b1");
        assert_eq!(api.calls_after(30 * SECOND), 1);
        assert_eq!(contents(&api.store), ["b1"]);
        assert_eq!(api.store.health().phase, Phase::Polling);
    }
}

#[test]
fn the_driver_ends_with_its_store_and_is_its_only_source() {
    let api = Api::hourly("a1");
    let second = poll(api.store.clone(), InformerOptions::new(), |_| std::future::pending());
    assert!(second.is_err());
    api.store.close();
    api.driver.result();
}

#[test]
fn a_blocking_source_without_a_watch_is_polled_too() {
    struct Counter(Mutex<u32>);

    impl ListWatch<String, Obj> for Counter {
        fn list(&self, _: ListRequest) -> Result<Page<String, Obj>, SourceError> {
            let mut count = self.0.lock().unwrap();
            *count += 1;
            Ok(Page::new([obj(&format!("a{count}"))], ""))
        }
    }

    let (store, clock) = timed_store();
    let hourly = InformerOptions::new().relist_every(HOUR);
    let _informer = Informer::spawn_with(store.clone(), Counter(Mutex::new(0)), hourly).unwrap();
    until("it rests", || store.health().phase == Phase::Polling);
    until("it sleeps for an hour", || clock.wait_for_sleeper(PATIENCE) == Ok(HOUR));
    assert_eq!(contents(&store), ["a1"]);
    clock.advance(HOUR);
    until("it has listed again", || contents(&store) == ["a2"]);
    assert_eq!(store.health().failures, 0);
}
