//! Polls a controller by hand, with handlers that wait to be told what to read and return.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Poll, Wake, Waker};

use deltafifo::controller::{Action, Context, Controller, Failure, Handle, Unknown};

use crate::reference::Key;

pub struct Run<T> {
    pub cx: Context<Key, T>,
    /// The run's last read that was unknown.
    pub unknown: Option<Unknown>,
    waker: Waker,
    result: Option<Result<Action, Failure>>,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

pub struct Runs<T> {
    pub handle: Handle<Key>,
    controller: Pin<Box<dyn Future<Output = ()>>>,
    woken: Arc<Woken>,
    running: Rc<RefCell<BTreeMap<Key, Run<T>>>>,
    started: Rc<RefCell<Vec<Key>>>,
}

impl<T: Send + Sync + 'static> Runs<T> {
    pub fn new(controller: Controller<Key, T>) -> Self {
        let (running, started) =
            (Rc::new(RefCell::new(BTreeMap::new())), Rc::<RefCell<Vec<_>>>::default());
        let (runs, starts) = (Rc::clone(&running), Rc::clone(&started));
        let handler = async move |key: Key, cx| {
            let waker = poll_fn(|task| Poll::Ready(task.waker().clone())).await;
            let other =
                runs.borrow_mut().insert(key, Run { cx, unknown: None, waker, result: None });
            assert!(other.is_none(), "{key} runs twice at once");
            starts.borrow_mut().push(key);
            let result = || {
                let result = runs.borrow_mut().get_mut(&key)?.result.take()?;
                runs.borrow_mut().remove(&key);
                Some(result)
            };
            poll_fn(|_| result().map_or(Poll::Pending, Poll::Ready)).await
        };
        let handle = controller.handle();
        let controller = Box::pin(async { controller.run_async(handler).await.unwrap() });
        Self { handle, controller, woken: Arc::new(Woken(true.into())), running, started }
    }

    /// Lets the controller do all that it can. Returns the keys whose runs began, in order of key.
    pub fn poll(&mut self) -> Vec<Key> {
        let waker = Waker::from(Arc::clone(&self.woken));
        for _ in 0..10_000 {
            if !self.woken.0.swap(false, SeqCst) {
                let mut started = self.started.take();
                started.sort_unstable();
                return started;
            }
            let task = &mut std::task::Context::from_waker(&waker);
            assert!(self.controller.as_mut().poll(task).is_pending());
        }
        panic!("the controller spins");
    }

    pub fn get(&self, key: Key) -> Option<RefMut<'_, Run<T>>> {
        RefMut::filter_map(self.running.borrow_mut(), |running| running.get_mut(&key)).ok()
    }

    /// Makes the key's handler return at the next poll.
    pub fn end(&self, key: Key, result: Result<Action, Failure>) {
        let mut run = self.get(key).expect("only a run can end");
        run.result = Some(result);
        run.waker.wake_by_ref();
    }

    /// Has the controller drop every handler at the next poll.
    pub fn cancel_all(&self) {
        self.handle.cancel_running();
        self.running.take();
    }
}
