//! The network between one process and the simulated cluster: its requests, and its watches.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_channel::{mpsc, oneshot};

use super::budget::RequestKind;
use super::feed::AnyFeed;
use super::server::{Server, SharedServer, WriteFault};
use super::world::{Actor, World};
use crate::testing::cluster::request::Request;
use crate::testing::cluster::server::Answer;
use crate::testing::cluster::status::Refusal;
use crate::testing::cluster::transport::{self, Response};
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
    is_lease: bool,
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
            let (name, is_lease) = (stream.selection.clone(), stream.is_lease);
            Box::new(Feed { link: self.clone(), position, name, is_lease })
        };
        new.map(feed).collect()
    }

    pub(super) fn cut(&self) {
        let mut state = self.state.lock();
        (state.is_cut_off, state.is_woken) = (true, true);
        state.streams.iter_mut().for_each(|stream| stream.fail(false));
    }

    fn send<S: 'static>(
        &self,
        server: &mut Server<S>,
        http: &http::Request<Bytes>,
    ) -> oneshot::Receiver<io::Result<Response>> {
        let (link, (reply, answer)) = (self.clone(), oneshot::channel());
        self.state.lock().has_sent = true;
        let request = match server.world.cluster.with(|cluster| cluster.parse(http)) {
            Ok(request) => request,
            Err(refusal) => {
                server
                    .world
                    .journal
                    .note(|| format!("{} is refused: {}", self.name, refusal.message));
                server.check_cluster();
                self.answer(server, reply, Ok(transport::refused(&refusal)), false);
                return answer;
            }
        };
        // The election has perturbations of its own, and would otherwise take nearly every fault.
        let is_write = request.is_write() && !request.resource.is_lease();
        let fault = is_write.then(|| server.take_fault()).flatten();
        let mut reply = Some(reply);
        if let Some(reply) = reply.take_if(|_| fault == Some(WriteFault::LandsLate)) {
            server.world.journal.note(|| {
                format!("{} asks to {}, and gives up waiting", self.name, request.describe())
            });
            self.answer(server, reply, Err(no_answer()), false);
        }
        let is_delayed = matches!(fault, Some(WriteFault::RequestDelayed | WriteFault::LandsLate));
        server.post(
            is_delayed,
            is_write,
            Box::new(move |server| link.arrive(server, &request, fault, reply)),
        );
        answer
    }

    fn arrive<S: 'static>(
        &self,
        server: &mut Server<S>,
        request: &Request,
        fault: Option<WriteFault>,
        reply: Option<Reply>,
    ) {
        let (is_frozen, is_cut_off) = {
            let state = self.state.lock();
            (state.is_frozen, state.is_cut_off)
        };
        let is_late = is_frozen
            || !server.is_live(self.process)
            || reply.as_ref().is_none_or(Reply::is_canceled);
        let is_lost = is_cut_off || (is_late && !(server.allows_late_writes && request.is_write()));
        let tell = |server: &mut Server<S>, event: &dyn Fn() -> String| {
            if !request.resource.is_lease() {
                server.world.journal.note(|| format!("{} {}", self.name, event()));
            }
        };
        let served = match fault {
            _ if is_lost => None,
            Some(WriteFault::Refused) => {
                Some(Err(Refusal::new(403, "Forbidden", "the simulation refuses it")))
            }
            Some(WriteFault::RequestLost) => {
                tell(server, &|| {
                    format!("asks to {}, but the request is lost", request.describe())
                });
                None
            }
            Some(WriteFault::CrashBefore) => {
                tell(server, &|| format!("is about to {}", request.describe()));
                None
            }
            _ => Some(self.serve(server, request, is_late)),
        };
        let response = served.map(|served| match served {
            Ok(Answer::Whole(code, body)) => transport::whole(code, body),
            Ok(Answer::Watch(watch)) => self.open(request, watch),
            Err(refusal) => {
                if request.is_write() {
                    tell(server, &|| {
                        format!(
                            "asks to {}, and gets {} {}",
                            request.describe(),
                            refusal.code,
                            refusal.reason
                        )
                    });
                }
                transport::refused(&refusal)
            }
        });
        match fault {
            _ if is_lost || is_late => {}
            Some(WriteFault::AnswerLost) => {
                server.world.journal.note(|| "the answer is lost".to_owned())
            }
            Some(WriteFault::CrashBefore | WriteFault::CrashAfter) => {
                tell(server, &|| "crashes".to_owned());
                return server.crash(self.process);
            }
            _ => {}
        }
        if let Some(reply) = reply {
            let response =
                response.filter(|_| fault != Some(WriteFault::AnswerLost)).ok_or_else(no_answer);
            self.answer(server, reply, response, fault == Some(WriteFault::AnswerDelayed));
        }
    }

    fn serve<S: 'static>(
        &self,
        server: &mut Server<S>,
        request: &Request,
        is_late: bool,
    ) -> Result<Answer, Refusal> {
        let handle = |world: &mut World<S>| world.cluster.with(|cluster| cluster.handle(request));
        if request.resource.is_lease() {
            return handle(&mut server.world);
        }
        server.count(match () {
            () if request.is_write() => RequestKind::Write,
            () if request.is_watch() => RequestKind::Watch,
            () if request.is_list() => RequestKind::List,
            () => RequestKind::Read,
        });
        if request.is_write() {
            let late = if is_late { "a late request of " } else { "" };
            server.world.journal.enter(|| format!("{late}{}", self.name));
            return server.change(Actor::Operator, handle);
        }
        let answer = handle(&mut server.world);
        server.check_cluster();
        answer
    }

    fn answer<S: 'static>(
        &self,
        server: &mut Server<S>,
        reply: Reply,
        response: io::Result<Response>,
        is_delayed: bool,
    ) {
        let state = Arc::clone(&self.state);
        server.post(
            is_delayed,
            false,
            Box::new(move |_| state.lock().is_woken |= reply.send(response).is_ok()),
        );
    }

    fn open(&self, request: &Request, watch: Box<Watch>) -> Response {
        let (streams, selection) = (&mut self.state.lock().streams, request.selection());
        if streams.iter().all(|stream| stream.selection != selection) {
            let (selection, is_lease) = (selection.clone(), request.resource.is_lease());
            streams.push(Stream { selection, is_lease, watches: Vec::new() });
        }
        let (sender, lines) = mpsc::unbounded();
        if let Some(stream) = streams.iter_mut().find(|stream| stream.selection == selection) {
            stream.watches.push((watch, sender));
        }
        transport::streamed(lines)
    }
}

fn no_answer() -> io::Error {
    io::Error::other("the request got no answer")
}

impl Stream {
    fn fail(&mut self, is_expired: bool) {
        for (_, sender) in self.watches.drain(..) {
            let (Next::Event(line) | Next::End(line)) = Watch::failure(&Refusal::expired());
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

    fn tick(&mut self) {}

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

    fn deliver(&mut self, server: &SharedServer<S>) -> Option<Box<dyn FnOnce() -> String>> {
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
        (has_delivered && !self.is_lease)
            .then(|| Box::new(|| "gets its next event".to_owned()) as _)
    }

    fn fail(&mut self, is_expired: bool) {
        self.with(|stream, is_woken| {
            *is_woken = true;
            stream.fail(is_expired);
        });
    }
}
