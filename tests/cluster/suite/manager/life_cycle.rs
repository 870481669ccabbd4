//! How a manager starts and stops. These tests need no server.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::time::Duration;

use deltafifo::Store;
use deltafifo::controller::{self, Action, Context, Controller};
use deltafifo::kube::manager::{Error, Manager, Shards, Term};
use kube::Client;
use kube::client::Body;

use crate::harness::{Log, within};

/// A manager whose server never answers.
pub fn manager() -> Manager {
    let silent = tower::service_fn(|_| pending::<Result<http::Response<Body>, Infallible>>());
    Manager::new(Client::new(silent, "default"), "test")
}

pub fn names(names: &[&str]) -> Store<String, String> {
    let store = Store::keyed_by(String::clone).name("names").build();
    assert!(store.replace(names.iter().map(|name| name.to_string())).is_ok());
    store
}

/// Unlike `Log::says`, this can run in a task.
async fn heard(log: &Log, line: &str) {
    while !log.lines().iter().any(|said| said == line) {
        tokio::task::yield_now().await;
    }
}

#[tokio::test]
async fn a_task_that_fails_stops_the_rest_in_order_and_is_the_error() {
    for panics in [false, true] {
        let (mut manager, log, store) = (manager(), Log::default(), names(&["web"]));
        let (for_handler, for_task, for_failure) = (log.clone(), log.clone(), log.clone());
        manager.add_everywhere(Controller::new(&store), move |_, _| {
            let log = for_handler.clone();
            async move {
                log.note("the handler starts".into())?;
                heard(&log, "the task ends").await;
                log.note("the handler ends".into())
            }
        });
        manager.add_task_everywhere("patient", async move |term: Term| {
            term.ending().await;
            for_task
                .note("the task ends".into())
                .map(drop)
                .map_err(|failure| failure.message().to_owned())
        });
        manager.add_task_everywhere("doomed", async move |_| {
            heard(&for_failure, "the handler starts").await;
            if panics { std::panic::resume_unwind(Box::new("boom")) } else { Err("boom") }
        });
        let error = within("it stops", tokio::spawn(manager.run_until(pending::<()>()))).await;
        let cause = if panics { "panicked: boom" } else { "boom" };
        assert_eq!(
            error.unwrap().unwrap_err().to_string(),
            format!("the task doomed failed: {cause}")
        );
        assert_eq!(log.lines(), ["the handler starts", "the task ends", "the handler ends"]);
    }
}

#[tokio::test]
async fn a_controller_that_fails_is_the_error() {
    let (mut manager, store) = (manager(), names(&[]));
    manager.add(Controller::new(&store).name("web"), |_, _| ready(anyhow::Ok(Action::Done)));
    store.close();
    let closed = controller::Error::StoreClosed("names".into());
    let result = within("it stops", manager.run_until(pending::<()>())).await;
    assert!(
        matches!(result, Err(Error::Controller { name, error, .. }) if name == "web" && error == closed)
    );
}

#[tokio::test]
async fn work_that_never_ends_is_dropped_at_the_deadline() {
    let (mut manager, store) = (manager().drain_timeout(Duration::from_millis(1)), names(&["web"]));
    let log = Log::default();
    let (for_handler, for_task) = (log.clone(), log.clone());
    manager.add_everywhere(Controller::new(&store), move |key, _| {
        let _ = for_handler.note(key);
        pending::<anyhow::Result<Action>>()
    });
    manager.add_task_everywhere("endless", move |_| {
        let _ = for_task.note("task".into());
        pending::<anyhow::Result<()>>()
    });
    let both_run = async { tokio::join!(log.says("web"), log.says("task")) };
    assert_eq!(within("it stops", manager.run_until(both_run)).await, Ok(()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_handler_that_blocks_past_the_deadline_is_named_in_the_error() {
    let (mut manager, store) = (manager().drain_timeout(Duration::ZERO), names(&["web"]));
    let (log, exit) = (Log::default(), std::sync::Arc::new(std::sync::Barrier::new(2)));
    let (for_handler, blocks) = (log.clone(), exit.clone());
    manager.add_everywhere(Controller::new(&store).name("slow"), move |key, _| {
        let _ = for_handler.note(key);
        tokio::task::block_in_place(|| blocks.wait());
        ready(anyhow::Ok(Action::Done))
    });
    let result = within("it stops", manager.run_until(log.says("web"))).await;
    exit.wait();
    let error = result.unwrap_err().to_string();
    assert!(error.contains("web in the controller slow"), "{error}");
}

#[tokio::test]
async fn a_handler_can_return_any_error() {
    #[derive(Debug)]
    struct Own;

    impl std::fmt::Display for Own {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("my own")
        }
    }

    impl std::error::Error for Own {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&std::fmt::Error)
        }
    }

    async fn with_boxed(_: String, _: Context<String, String>) -> Result<Action, tower::BoxError> {
        Err("boxed".into())
    }

    async fn with_anyhow(_: String, _: Context<String, String>) -> anyhow::Result<Action> {
        Err(anyhow::anyhow!("the cause").context("the context"))
    }

    async fn with_own(_: String, _: Context<String, String>) -> Result<Action, Own> {
        Err(Own)
    }

    let (mut manager, log, store) = (manager(), Log::default(), names(&["web"]));
    let controller = || {
        let log = log.clone();
        Controller::new(&store).on_failure(move |_, failure| drop(log.note(format!("{failure}"))))
    };
    manager.add_everywhere(controller(), with_anyhow);
    manager.add_everywhere(controller(), with_own);
    manager.add_everywhere(controller(), with_boxed);
    let own = format!("my own: {}", std::fmt::Error);
    let all_fail = async {
        tokio::join!(log.says("the context: the cause"), log.says(&own), log.says("boxed"))
    };
    assert_eq!(manager.run_until(all_fail).await, Ok(()));
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_at_the_start() {
    let timed = |times: [u64; 3]| {
        let [lease, renew, retry] = times.map(Duration::from_millis);
        manager().election(|election| election.timing(lease, renew, retry))
    };
    let mut divided = manager().shards(Shards::by_name(2));
    let _ = divided.sharded_cache();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let cases = [
        (timed([10_000, 10_000, 2000]), "over nine tenths"),
        (timed([1500, 1000, 200]), "whole seconds"),
        (timed([15_000, 10_000, 6000]), "over half"),
        (timed([15_000, 10_000, 0]), "is zero"),
        (manager().shards(Shards::by_name(0)), "1 to 1024 shards"),
        (
            manager().shards(Shards::by(2, "a#b", ToString::to_string)),
            "cannot name a shard function",
        ),
        (manager().election(|election| election.namespace("a/b")), "not a valid namespace"),
        (Manager::new(manager().client(), "Shop?watch"), "cannot name a Lease"),
        (divided, "needs shards by namespace"),
        (manager().serve(&address), &format!("cannot listen on {address}: Address already in use")),
        (manager().serve("8081"), "cannot listen on 8081"),
    ];
    for (mut manager, cause) in cases {
        manager.add_task("idle", |_| ready(anyhow::Ok(())));
        let error = within("it fails", manager.run_until(pending::<()>())).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
