//! One replica's connection to the cluster, with the faults that a test gives it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

pub struct Request {
    /// As in a Role, such as `list` or `patch`.
    pub verb: &'static str,
    pub uri: String,
}

impl Request {
    pub fn is(&self, verbs: &str, resource: &str) -> bool {
        verbs.contains(self.verb) && self.uri.contains(&format!("/{resource}"))
    }
}

#[derive(Clone, Copy)]
pub enum Fault {
    /// The request takes this long to arrive.
    Slow(Duration),
    /// Each event of the watch comes this late.
    Lag(Duration),
    NoBookmarks,
    /// It also ends a watch that is open.
    Forbidden,
    /// A proxy answers with this code and a page of its own.
    Gateway(u16),
}

type Rule = Box<dyn Fn(&Request) -> Option<Fault> + Send>;

#[derive(Default)]
struct State {
    rules: Vec<Rule>,
    /// Nothing passes in either direction.
    is_blocked: bool,
    sent: Vec<Arc<Request>>,
}

#[derive(Clone, Default)]
pub struct Link {
    state: Arc<Mutex<State>>,
    changes: watch::Sender<()>,
}

impl Link {
    pub fn with(self, verbs: &'static str, resource: &'static str, fault: Fault) -> Self {
        self.add(move |request| request.is(verbs, resource).then_some(fault));
        self
    }

    pub fn add(&self, rule: impl Fn(&Request) -> Option<Fault> + Send + 'static) {
        self.change(|state| state.rules.push(Box::new(rule)));
    }

    pub fn heal(&self) {
        self.change(|state| state.rules.clear());
    }

    pub fn block(&self, is_blocked: bool) {
        self.change(|state| state.is_blocked = is_blocked);
    }

    pub async fn unblocked(&self) {
        self.until(|| !self.state.lock().is_blocked).await;
    }

    /// Returns `true` if a change to `resource` would come through at once.
    pub fn shows(&self, resource: &str) -> bool {
        let watch = Request { verb: "watch", uri: format!("/{resource}") };
        !self.state.lock().is_blocked && self.faults(&watch).is_empty()
    }

    pub fn count(&self, matches: impl Fn(&Request) -> bool) -> usize {
        self.state.lock().sent.iter().filter(|request| matches(request)).count()
    }

    pub fn client(&self, server: Client) -> Client {
        let link = self.clone();
        let serve = move |request| link.clone().serve(server.clone(), request);
        Client::new(tower::service_fn(serve), "default")
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changes.send_replace(());
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        self.changes.subscribe().wait_for(|()| holds()).await.unwrap();
    }

    fn faults(&self, request: &Request) -> Vec<Fault> {
        self.state.lock().rules.iter().filter_map(|rule| rule(request)).collect()
    }

    async fn serve(
        self,
        server: Client,
        sent: http::Request<Body>,
    ) -> kube::Result<http::Response<impl http_body::Body<Data = Bytes, Error = io::Error>>> {
        let uri = sent.uri().to_string();
        let verb = match sent.method().as_str() {
            "GET" if uri.contains("watch=true") => "watch",
            "GET" => "list",
            "POST" => "create",
            "DELETE" => "delete",
            _ => "patch",
        };
        let request = Arc::new(Request { verb, uri });
        self.state.lock().sent.push(Arc::clone(&request));
        let (lines, mut received) = mpsc::unbounded_channel();
        let mut refusal = None;
        for fault in self.faults(&request) {
            match fault {
                Fault::Slow(delay) => sleep(delay).await,
                Fault::Forbidden => {
                    let status = r#"{"kind":"Status","status":"Failure","code":403,"reason":"Forbidden","message":"no"}"#;
                    refusal = Some((403, status));
                }
                Fault::Gateway(code) => refusal = Some((code, "<html>no route</html>")),
                Fault::Lag(_) | Fault::NoBookmarks => {}
            }
        }
        self.unblocked().await;
        let code = if let Some((code, body)) = refusal {
            lines.send((Instant::now(), Some(Bytes::from(body)))).unwrap();
            code
        } else {
            let (head, body) = server.send(sent).await?.into_parts();
            tokio::spawn(self.clone().forward(request, body, lines));
            head.status.as_u16()
        };
        let frames =
            stream::poll_fn(move |cx| received.poll_recv(cx)).filter_map(move |(due, line)| {
                let link = self.clone();
                async move {
                    if due > Instant::now() {
                        sleep_until(due).await;
                    }
                    link.unblocked().await;
                    line.map(|line| Ok(Frame::data(line)))
                }
            });
        Ok(http::Response::builder().status(code).body(StreamBody::new(frames.boxed())).unwrap())
    }

    /// Passes each line on with the time at which it is due, and then the end of the body.
    async fn forward(
        self,
        request: Arc<Request>,
        mut body: Body,
        lines: mpsc::UnboundedSender<(Instant, Option<Bytes>)>,
    ) {
        let is_forbidden =
            || self.faults(&request).iter().any(|fault| matches!(fault, Fault::Forbidden));
        loop {
            let frame = tokio::select! {
                biased;
                () = lines.closed() => return,
                () = self.until(is_forbidden) => None,
                frame = body.frame() => frame,
            };
            let mut line = frame.map(|frame| frame.unwrap().into_data().unwrap());
            let (mut due, is_last) = (Instant::now(), line.is_none());
            for fault in self.faults(&request) {
                match fault {
                    Fault::Lag(lag) => due += lag,
                    Fault::NoBookmarks => {
                        line.take_if(|line| {
                            let line = String::from_utf8_lossy(line);
                            line.contains("BOOKMARK") && !line.contains("initial-events-end")
                        });
                    }
                    _ => {}
                }
            }
            if lines.send((due, line)).is_err() || is_last {
                return;
            }
        }
    }
}
