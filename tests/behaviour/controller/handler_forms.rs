//! The usual ways to write a handler compile as a user first types them, and run.

use std::error::Error;
use std::sync::{Arc, Barrier};

use deltafifo::Reader;
use deltafifo::controller::{Action, Context, Controller, Failure};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::support::*;

fn listed(objects: &str) -> TestStore {
    let store = store();
    list(&store, objects);
    store
}

#[tokio::test]
async fn an_async_closure_may_borrow_and_use_the_question_mark_on_any_error() {
    let (apps, configs) = (listed("a1"), listed("c7"));
    let controller = Controller::new(&apps);
    let (handle, (seen, mut sights)) = (controller.handle(), unbounded_channel());
    let run = controller.run_async(async |key, cx| {
        let config = cx.get(&configs, "c")?.ok_or("there is no config")?;
        let version: u8 = config.version().parse()?;
        anyhow::Ok(())?;
        Ok::<(), Box<dyn Error>>(())?;
        Ok::<(), Box<dyn Error + Send + Sync>>(()).map_err(Failure::new)?;
        seen.send((key, version))?;
        Ok(Action::Done)
    });
    let check = async {
        assert_eq!(sights.recv().await, Some(("a".to_owned(), 7)));
        handle.stop_async(PATIENCE).await
    };
    let (result, stopped) = tokio::join!(run, check);
    assert_eq!((result, stopped.unfinished), (Ok(()), vec![]));
}

struct Shared {
    configs: Reader<String, Obj>,
    seen: UnboundedSender<String>,
}

async fn reconcile(cx: &Context<String, Obj>, shared: &Shared) -> Result<Action, Failure> {
    let config = cx.get(&shared.configs, cx.key())?;
    tokio::task::yield_now().await;
    shared.seen.send(format!("{} {}", cx.key(), config.is_some()))?;
    Ok(Action::Done)
}

async fn do_nothing(_: String, _: Context<String, Obj>) -> Result<Action, Failure> {
    Ok(Action::Done)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_controller_can_be_spawned_with_each_form_of_handler() {
    let (apps, configs) = (listed("a1"), listed("a1"));
    let (seen, mut sights) = unbounded_channel();
    let shared = || Arc::new(Shared { configs: configs.reader(), seen: seen.clone() });
    let [first, second, third] = [(); 3].map(|()| Controller::new(&apps));
    let handles = [first.handle(), second.handle(), third.handle()];

    let (owned, cloned) = (shared(), shared());
    let tasks = [
        tokio::spawn(first.run_async(async move |_, cx| reconcile(&cx, &owned).await)),
        tokio::spawn(second.run_async(move |_, cx| {
            let shared = Arc::clone(&cloned);
            async move { reconcile(&cx, &shared).await }
        })),
        tokio::spawn(async move { third.run_async(do_nothing).await }),
    ];
    assert_eq!([sights.recv().await.unwrap(), sights.recv().await.unwrap()], ["a true"; 2]);
    for (handle, task) in handles.iter().zip(tasks) {
        handle.stop_async(PATIENCE).await;
        assert_eq!(task.await.unwrap(), Ok(()));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn spawned_workers_run_on_several_threads_at_once() {
    let apps = listed("a1 b1");
    let controller = Controller::new(&apps).workers(2);
    let (handle, (seen, mut sights)) = (controller.handle(), unbounded_channel());
    // It blocks its thread, so both keys get past it only if they are on different threads.
    let barrier = Barrier::new(2);
    let task = tokio::spawn(controller.run_spawned(
        async move |_, _| {
            tokio::task::block_in_place(|| barrier.wait());
            seen.send(std::thread::current().id())?;
            Ok(Action::Done)
        },
        |worker| tokio::spawn(worker.run()),
    ));
    assert_ne!(sights.recv().await, sights.recv().await);
    handle.stop_async(PATIENCE).await;
    assert_eq!(task.await.unwrap(), Ok(()));
}
