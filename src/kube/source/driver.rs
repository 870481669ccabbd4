//! Runs the list/watch state machine as a future.

use std::future::poll_fn;
use std::task::Poll;

use futures_util::{StreamExt, stream};

use super::calls::{self, NextWatch};
use super::ticker::Ticker;
use crate::informer::{Call, Command, Input, Session};
use crate::kube::decode::{Decoder, Placement, Ready};
use crate::kube::wire::collection::Collection;
use crate::wait::yield_now;

/// How many inputs in a row are handled before other tasks get a turn.
const INPUTS_PER_TURN: u32 = 32;

pub(super) async fn drive<P: Placement>(
    mut session: Session<P::Key, P::Object, Ready<P>>,
    collection: &Collection,
    decoder: &Decoder<P>,
) {
    let mut ticker = Ticker::new(session.clock().clone());
    let mut active = stream::pending().boxed();
    let mut next_watch = NextWatch::Resumed;
    let mut budget = INPUTS_PER_TURN;
    let mut input = Input::Tick;
    loop {
        next_watch = next_watch.after(&input);
        while session.can_hold(&input)
            && let Poll::Ready(next) = poll_fn(|cx| Poll::Ready(active.poll_next_unpin(cx))).await
        {
            session.hold(std::mem::replace(&mut input, next.unwrap_or(Input::Ended)));
            (next_watch, budget) = (next_watch.after(&input), budget.saturating_sub(1));
        }
        let is_tick = matches!(input, Input::Tick);
        match session.handle(input) {
            Some(Command::Call(Call::List(request))) => {
                active = calls::list(collection, decoder, request);
            }
            Some(Command::Call(Call::Watch(request))) => {
                active = calls::watch(collection, decoder, request, next_watch);
            }
            Some(Command::Rest) => active = stream::pending().boxed(),
            Some(Command::Stop) => return,
            None => {}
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
