//! Runs the list/watch state machine as a future.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, Fuse};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};

use super::input::{Command, Input};
use super::session::Session;
use super::state::Call;
use super::ticker::Ticker;
use crate::store::IntoPrepared;
use crate::util::hash::Key;
use crate::util::unwind::discard;
use crate::wait::yield_now;

/// How many inputs in a row are handled before other tasks get a turn.
const INPUTS_PER_TURN: u32 = 32;

/// A future that keeps a store up to date with its source. For Kubernetes it needs a tokio runtime, as
/// kube's client does.
///
/// The driver never fails. It retries after each error, which the store's
/// [`health`](crate::Reader::health) reports, and it completes when the store is closed. It is safe
/// to drop at any point: an unfinished list deletes nothing, and the store is closed if the driver
/// held its last `Store` handle.
#[must_use = "the driver does nothing unless it is spawned or awaited"]
pub struct Driver(Fuse<BoxFuture<'static, ()>>);

impl Driver {
    pub(crate) fn new(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(work.boxed().fuse())
    }
}

impl Future for Driver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll_unpin(cx)
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}

/// Makes the calls that a session asks for, as streams of its inputs.
pub(crate) trait Calls<'a, I> {
    fn open(&mut self, call: Call) -> BoxStream<'a, I>;

    /// Sees each input before the session does.
    #[inline]
    fn note(&mut self, _: &I) {}
}

pub(crate) async fn drive<'a, K: Key, T: Send + Sync + 'a, O: IntoPrepared<K, T> + Send + 'a>(
    mut session: Session<K, T, O>,
    mut calls: impl Calls<'a, Input<K, T, O>>,
) {
    let mut ticker = Ticker::new(session.clock().clone());
    let mut active = stream::pending().boxed();
    let mut budget = INPUTS_PER_TURN;
    let mut input = Input::Tick;
    loop {
        calls.note(&input);
        while session.can_hold(&input)
            && let Poll::Ready(next) = poll_fn(|cx| Poll::Ready(active.poll_next_unpin(cx))).await
        {
            session.hold(std::mem::replace(&mut input, next.unwrap_or(Input::Ended)));
            calls.note(&input);
            budget = budget.saturating_sub(1);
        }
        let is_tick = matches!(input, Input::Tick);
        if let Some(command) = session.handle(input) {
            discard(std::mem::replace(&mut active, stream::pending().boxed()));
            match command {
                Command::Call(call) => active = calls.open(call),
                Command::Rest => {}
                Command::Stop => return,
            }
        }
        if is_tick {
            session.wake_on_demand(ticker.waker());
        }
        budget = budget.saturating_sub(1);
        if budget == 0 {
            budget = INPUTS_PER_TURN;
            yield_now().await;
        }
        if session.holds_up_input() {
            yield_now().await;
            input = Input::Tick;
            continue;
        }
        let (deadline, is_busy) = (session.deadline(), session.is_busy());
        let mut has_yielded = false;
        input = poll_fn(|cx| match active.poll_next_unpin(cx) {
            Poll::Ready(input) => {
                ticker.interrupt();
                Poll::Ready(input.unwrap_or(Input::Ended))
            }
            Poll::Pending if !is_busy => ticker.poll_until(deadline, cx).map(|()| Input::Tick),
            Poll::Pending if has_yielded => Poll::Ready(Input::Tick),
            // The connection's task gets a turn before each step, so that events go first.
            Poll::Pending => {
                has_yielded = true;
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        })
        .await;
    }
}
