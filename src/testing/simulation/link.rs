//! The network between one process and the simulated cluster: its requests, and its watches.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_channel::{mpsc, oneshot};

use super::budget::RequestKind;
use super::feed::AnyFeed;
use super::server::{Arrival, Injected, Server, SharedServer, Ticket};
use super::world::{Actor, World, WorldError};
use crate::controller::hooks;
use crate::testing::cluster::objects::Stored;
use crate::testing::cluster::request::{Call, Request};
use crate::testing::cluster::status::Status;
use crate::testing::cluster::transport::{self, Response, no_answer};
use crate::testing::cluster::watch::{Next, Watch};
use crate::time::Time;
use crate::util::sync::OsMutex;

type Reply = oneshot::Sender<io::Result<Response>>;

#[derive(Clone)]
pub(super) struct Link {
    process: u64,
    /// The process's name in a story.
    name: Arc<str>,
    pub(super) state: Arc<OsMutex<LinkState>>,
}

#[derive(Default)]
pub(super) struct LinkState {
    /// Whether something has reached the process since it was last polled.
    pub(super) is_woken: bool,
    pub(super) has_sent: bool,
    pub(super) is_frozen: bool,
    pub(super) is_cut_off: bool,
    streams: Vec<Stream>,
    /// How many of the streams have been given out as feeds.
    feeds: usize,
}

/// The watches of one selection, which usually feed one store.
struct Stream {
    selection: String,
    /// The request for the first of them.
    request: Request,
    watches: Vec<(Box<Watch>, mpsc::UnboundedSender<io::Result<String>>)>,
}

impl Link {
    pub(super) fn new(process: u64, name: &str) -> Self {
        let state = LinkState { is_woken: true, ..LinkState::default() };
        Self { process, name: name.into(), state: Arc::new(OsMutex::new(state)) }
    }

    pub(super) fn client<S: Send + 'static>(&self, server: SharedServer<S>) -> kube::Client {
        let link = self.clone();
        transport::client(move |request| {
            let answer = link.send(&mut server.lock(), &request);
            async { answer.await.unwrap_or_else(|_| Err(no_answer())) }
        })
    }

    /// Returns a feed for each selection that has been watched for the first time.
    pub(super) fn new_feeds<S: 'static>(&self) -> Vec<Box<dyn AnyFeed<S>>> {
        let LinkState { streams, feeds, .. } = &mut *self.state.lock();
        let new = streams.iter().enumerate().skip(std::mem::replace(feeds, streams.len()));
        let feed = |(position, stream): (usize, &Stream)| -> Box<dyn AnyFeed<S>> {
            let (name, is_lease) = (stream.selection.clone(), stream.request.resource.is_lease());
            Box::new(Feed { link: self.clone(), position, name, is_lease })
        };
        new.map(feed).collect()
    }

    pub(super) fn cut(&self) {
        let mut state = self.state.lock();
        (state.is_cut_off, state.is_woken) = (true, true);
        state.streams.iter_mut().for_each(|stream| stream.fail(false));
    }

    /// Describes each of `written` that the selectors of this process's stores hide from all of them.
    pub(super) fn hidden(&self, written: &[Arc<Stored>]) -> Vec<String> {
        let state = self.state.lock();
        let cause = |object: &Arc<Stored>| {
            let verdicts = state
                .streams
                .iter()
                .filter_map(|it| Some((&it.selection, it.request.selects(object)?)));
            let verdicts = Vec::from_iter(verdicts);
            let (store, _) = verdicts
                .first()
                .filter(|_| verdicts.iter().all(|(_, is_selected)| !is_selected))?;
            Some(format!(
                "the program wrote {}, which the selector of the store {store} hides",
                object.describe()
            ))
        };
        written.iter().filter_map(cause).collect()
    }

    fn send<S: 'static>(
        &self,
        server: &mut Server<S>,
        http: &http::Request<Bytes>,
    ) -> oneshot::Receiver<io::Result<Response>> {
        let (link, (reply, answer)) = (self.clone(), oneshot::channel());
        self.state.lock().has_sent = true;
        server.world.journal.hear(hooks::take_notes());
        let call = server.world.cluster.with(|cluster| cluster.receive(http));
        let kind = match call.access.verb {
            _ if call.is_write() => RequestKind::Write,
            "list" => RequestKind::List,
            "watch" => RequestKind::Watch,
            _ => RequestKind::Read,
        };
        // The election has perturbations of its own, and would otherwise take nearly every fault.
        let ticket = (!call.is_for_lease()).then(|| server.send(self.process, kind));
        let (fault, mut reply) = (ticket.and_then(|ticket| ticket.fault), Some(reply));
        if let Some(reply) = reply.take_if(|_| fault == Some(Injected::LandsLate)) {
            server.world.journal.note(|| {
                format!("{} asks to {}, and gives up waiting", self.name, call.describe())
            });
            self.answer(server, reply, Err(no_answer()), false);
        }
        let is_delayed = matches!(fault, Some(Injected::RequestDelayed | Injected::LandsLate));
        let is_write = ticket.is_some() && call.is_write();
        server.post(
            is_delayed,
            is_write,
            Arrival::Effect(Box::new(move |server| link.arrive(server, &call, ticket, reply))),
        );
        answer
    }

    fn arrive<S: 'static>(
        &self,
        server: &mut Server<S>,
        call: &Call,
        ticket: Option<Ticket>,
        reply: Option<Reply>,
    ) {
        let (is_frozen, is_cut_off) = {
            let state = self.state.lock();
            (state.is_frozen, state.is_cut_off)
        };
        let is_late = is_frozen
            || !server.is_live(self.process)
            || reply.as_ref().is_none_or(Reply::is_canceled);
        let serve = |world: &mut World<S>| {
            let answer = world.cluster.with(|cluster| cluster.answer(call));
            if let Some(Status { code, reason, .. }) =
                answer.as_ref().err().filter(|_| ticket.is_some() && call.is_write())
            {
                world.journal.act(Actor::Program, || {
                    format!("asks to {}, and gets {code} {reason}", call.describe())
                });
            }
            answer
        };
        server
            .world
            .journal
            .enter(|| format!("{}{}", if is_late { "a late request of " } else { "" }, self.name));
        let served = match ticket {
            _ if is_cut_off || (is_late && !(server.allows_late_writes && call.is_write())) => {
                Err(WorldError::NoAnswer)
            }
            Some(ticket) => server.serve(ticket, &|| call.describe(), serve),
            None => {
                let answer = serve(&mut server.world);
                server.world.read_history(Actor::Program);
                Ok(answer)
            }
        };
        let answer = match served {
            Ok(answer) => Ok(answer),
            Err(WorldError::Refused) => Ok(Err(Status::with_code(
                if call.is_write() { 403 } else { 500 },
                "the simulation refuses it",
            ))),
            Err(_) => Err(no_answer()),
        };
        if let Some(reply) = reply.filter(|_| server.is_live(self.process)) {
            let response =
                answer.map(|answer| transport::response(answer, |watch| self.open(call, watch)));
            self.answer(
                server,
                reply,
                response,
                ticket.is_some_and(|it| it.fault == Some(Injected::AnswerDelayed)),
            );
        }
    }

    fn answer<S: 'static>(
        &self,
        server: &mut Server<S>,
        reply: Reply,
        response: io::Result<Response>,
        is_delayed: bool,
    ) {
        let state = Arc::clone(&self.state);
        let effect = move |_: &mut Server<S>| state.lock().is_woken |= reply.send(response).is_ok();
        server.post(is_delayed, false, Arrival::Effect(Box::new(effect)));
    }

    fn open(&self, call: &Call, watch: Box<Watch>) -> Response {
        let (streams, (sender, lines)) = (&mut self.state.lock().streams, mpsc::unbounded());
        if let Some((selection, request)) =
            call.request().map(|request| (request.selection(), request))
        {
            match streams.iter_mut().find(|stream| stream.selection == selection) {
                Some(stream) => stream.watches.push((watch, sender)),
                None => streams.push(Stream {
                    selection,
                    request: request.clone(),
                    watches: vec![(watch, sender)],
                }),
            }
        }
        transport::streamed(lines)
    }
}

impl Stream {
    fn fail(&mut self, is_expired: bool) {
        for (_, sender) in self.watches.drain(..) {
            let (Next::Event(line) | Next::End(line)) = Watch::failure(&Status::expired());
            let _ = sender.unbounded_send(if is_expired {
                Ok(line)
            } else {
                Err(io::Error::other("the watch was dropped"))
            });
        }
    }
}

struct Feed {
    link: Link,
    position: usize,
    name: String,
    is_lease: bool,
}

impl Feed {
    fn with<R: Default>(&self, change: impl FnOnce(&mut Stream, &mut bool) -> R) -> R {
        let LinkState { streams, is_woken, is_frozen, .. } = &mut *self.link.state.lock();
        streams
            .get_mut(self.position)
            .filter(|_| !*is_frozen)
            .map(|stream| change(stream, is_woken))
            .unwrap_or_default()
    }
}

impl<S> AnyFeed<S> for Feed {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_store(&self) -> bool {
        !self.is_lease
    }

    fn is_reconnecting(&self) -> bool {
        let is_cut_off = self.link.state.lock().is_cut_off;
        !is_cut_off && self.with(|stream, _| stream.watches.is_empty())
    }

    fn deadline(&self, now: Time) -> Time {
        let next = self.with(|stream, _| {
            stream
                .watches
                .iter()
                .map(|(watch, _)| Time::START + watch.deadline())
                .filter(|&time| time > now)
                .min()
        });
        next.unwrap_or(Time::NEVER)
    }

    fn has_news(&self, world: &World<S>) -> bool {
        self.with(|stream, _| {
            stream.watches.retain(|(_, sender)| !sender.is_closed());
            world
                .cluster
                .with(|cluster| stream.watches.iter_mut().any(|(watch, _)| watch.has_next(cluster)))
        })
    }

    fn deliver(&mut self, server: &SharedServer<S>) -> Option<&'static str> {
        let cluster = server.lock().world.cluster.clone();
        let has_delivered = self.with(|stream, is_woken| {
            let mut watches = stream.watches.iter_mut().enumerate();
            let next = watches.find_map(|(at, (watch, _))| {
                Some((at, cluster.with(|cluster| watch.next(cluster))?))
            });
            let _ = match next {
                Some((at, Next::Event(line))) => {
                    stream.watches.get(at).map(|(_, sender)| sender.unbounded_send(Ok(line)))
                }
                Some((at, Next::End(line))) => {
                    Some(stream.watches.remove(at).1.unbounded_send(Ok(line)))
                }
                None => return false,
            };
            *is_woken = true;
            true
        });
        (has_delivered && !self.is_lease).then_some("gets its next event")
    }

    fn fail(&mut self, is_expired: bool) {
        self.with(|stream, is_woken| {
            *is_woken = true;
            stream.fail(is_expired);
        });
    }
}
