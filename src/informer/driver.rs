//! The informer's thread, which makes the calls that the session requests and waits for input.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread;

use crossbeam_channel::{Receiver, RecvError, Sender, after, bounded, never, select_biased};

use super::input::{Command, Input};
use super::session::Session;
use super::state::Call;
use super::{ListWatch, Sink, SourceError};
use crate::store::Store;
use crate::util::hash::Key;
use crate::util::unwind::{catch, discard};

/// How many events a watch may queue for the store. Each time that they are too many, its thread sleeps
/// and has to be woken.
const BACKLOG: usize = 1024;

struct ChannelWaker(Sender<()>);

impl Wake for ChannelWaker {
    fn wake(self: Arc<Self>) {
        // If the channel is full, a wake-up is already pending.
        let _ = self.0.try_send(());
    }
}

/// Returns a waker, and a channel that receives its wake-ups and can be used in `select!`.
pub(crate) fn channel_waker() -> (Waker, Receiver<()>) {
    let (sender, wake_ups) = bounded(1);
    (Waker::from(Arc::new(ChannelWaker(sender))), wake_ups)
}

/// The informer's side of a call to the source. Dropping it closes the call's `Sink`.
struct ActiveCall<K, T> {
    inputs: Receiver<Input<K, T>>,
    /// Inputs are received in batches, so that a source which is ahead is woken once for many.
    received: VecDeque<Input<K, T>>,
    _hangup: Option<Sender<()>>,
}

impl<K, T> Drop for ActiveCall<K, T> {
    fn drop(&mut self) {
        self.received
            .drain(..)
            .chain(self.inputs.try_iter().take(BACKLOG + 1))
            .for_each(Input::discard);
    }
}

impl<K: Key, T: Send + Sync + 'static> ActiveCall<K, T> {
    fn dead() -> Self {
        Self { inputs: never(), received: VecDeque::new(), _hangup: None }
    }

    /// Starts a call on its own thread, so that the informer can abandon a call that hangs.
    fn open(source: Arc<impl ListWatch<K, T>>, call: Call, store: &Store<K, T>) -> Self {
        let ((sender, inputs), (hangup, hung_up)) = (bounded(BACKLOG), bounded(0));
        let (clock, store) = (store.clock().clone(), Box::new(store.downgrade()));
        let sink = Sink { inputs: sender, store, hangup: hung_up, clock };
        let run = move || {
            let answer = catch(|| match call {
                Call::List(request) => source.list(request).map(Input::Page),
                Call::Watch(request) => source.watch(request, &sink).map(|()| Input::Ended),
            });
            let answer = answer.unwrap_or_else(|panic| Err(SourceError::panicked(panic)));
            let _ = sink.send(answer.unwrap_or_else(Input::Failed));
        };
        // If the thread cannot start, `run` is dropped, which disconnects `inputs`.
        let _ = thread::Builder::new().name("deltafifo-source".to_owned()).spawn(run);
        Self { inputs, received: VecDeque::new(), _hangup: Some(hangup) }
    }
}

/// Runs until `stop` disconnects or the store is closed.
pub(super) fn drive<K: Key, T: Send + Sync + 'static>(
    mut session: Session<K, T>,
    source: impl ListWatch<K, T>,
    stop: &Receiver<()>,
) {
    let (source, clock) = (Arc::new(source), session.clock().clone());
    let (waker, wake_ups) = channel_waker();
    let mut active = ActiveCall::dead();
    let mut input = Input::Tick;
    loop {
        while session.can_hold(&input)
            && let Some(next) = active.received.pop_front()
        {
            session.hold(std::mem::replace(&mut input, next));
        }
        let is_tick = matches!(input, Input::Tick);
        if let Some(command) = session.handle(input) {
            discard(std::mem::replace(&mut active, ActiveCall::dead()));
            match command {
                Command::Call(call) => {
                    active = ActiveCall::open(Arc::clone(&source), call, session.store());
                }
                Command::Rest => {}
                Command::Stop => break,
            }
        }
        if is_tick {
            session.wake_on_demand(&waker);
        }
        if let Some(next) = active.received.pop_front() {
            input = next;
            continue;
        }
        // Under load the next input is ready, and needs no timer.
        let next = select_biased! {
            recv(stop) -> _ => None,
            recv(active.inputs) -> input => Some(input.unwrap_or_else(no_thread)),
            default => match session.is_busy() {
                true => Some(Input::Tick),
                false => clock.block_until(session.deadline(), &waker, |timeout| select_biased! {
                    recv(stop) -> _ => None,
                    recv(active.inputs) -> input => Some(input.unwrap_or_else(no_thread)),
                    recv(wake_ups) -> _ => Some(Input::Tick),
                    recv(timeout.map_or_else(never, after)) -> _ => Some(Input::Tick),
                }),
            },
        };
        let Some(next) = next else { break };
        input = next;
        active.received.extend(active.inputs.try_iter().take(BACKLOG));
    }
    discard(active);
}

fn no_thread<K, T>(_: RecvError) -> Input<K, T> {
    Input::Failed(SourceError::failed("cannot start a thread for the call"))
}
