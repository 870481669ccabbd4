//! A client whose traffic can be read, altered, held up and cut. Every answer is the real server's.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt};
use http::{Method, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use kube::Client;
use kube::client::Body;
use tokio::sync::{Notify, watch};

use super::until;

#[derive(Clone, Debug)]
pub struct Exchange {
    pub method: Method,
    pub uri: String,
    pub asked: Instant,
    pub status: Option<u16>,
    pub body: String,
}

#[derive(Clone, Default)]
pub struct Tap {
    log: Arc<Mutex<Vec<Exchange>>>,
    hold: watch::Sender<Option<&'static str>>,
    cut: Arc<Notify>,
    withheld: Arc<Mutex<Option<&'static str>>>,
    rewrite: Arc<Mutex<Option<(&'static str, &'static str)>>>,
}

impl Tap {
    pub fn client(&self, inner: Client) -> Client {
        let tap = self.clone();
        let service = tower::service_fn(move |mut request: Request<Body>| {
            let (tap, inner) = (tap.clone(), inner.clone());
            async move {
                let uri = request.uri().to_string();
                let rewrite = tap.rewrite.lock().unwrap().take_if(|(from, _)| uri.contains(*from));
                if let Some((from, to)) = rewrite {
                    *request.uri_mut() = uri.replace(from, to).parse().unwrap();
                }
                let withheld = *tap.withheld.lock().unwrap();
                let number = tap.admit(request.method().clone(), request.uri().to_string()).await;
                let (head, body) = inner.send(request).await?.into_parts();
                tap.log.lock().unwrap()[number].status = Some(head.status.as_u16());
                let cut = Arc::clone(&tap.cut).notified_owned();
                let frames = body.into_data_stream().take_until(cut).map_ok(move |mut bytes| {
                    let body = &mut tap.log.lock().unwrap()[number].body;
                    let passed = body.len();
                    *body += &String::from_utf8_lossy(&bytes);
                    if let Some(end) = withheld.and_then(|part| body.find(part)) {
                        bytes.truncate(end.saturating_sub(passed));
                    }
                    Frame::data(bytes)
                });
                Ok::<_, kube::Error>(Response::from_parts(head, StreamBody::new(frames)))
            }
        });
        Client::new(service, "default")
    }

    /// From now on, exactly the requests whose URI contains `part` wait. All contain "".
    pub fn hold(&self, part: &'static str) {
        self.hold.send_replace(Some(part));
    }

    /// The answers to later requests stall where `part` first comes in their body.
    pub fn withhold_from(&self, part: &'static str) {
        *self.withheld.lock().unwrap() = Some(part);
    }

    /// Replaces `from` in the URI of the next request that has it.
    pub fn rewrite_once(&self, from: &'static str, to: &'static str) {
        *self.rewrite.lock().unwrap() = Some((from, to));
    }

    /// Lets held requests go on, and withholds nothing from later ones.
    pub fn release(&self) {
        *self.withheld.lock().unwrap() = None;
        self.hold.send_replace(None);
    }

    /// Ends every open watch, and holds all further requests.
    pub fn cut(&self) {
        self.hold("");
        self.cut.notify_waiters();
    }

    /// The exchanges whose URI contains `part`, answered or not, in order.
    pub fn seen(&self, part: &str) -> Vec<Exchange> {
        self.log.lock().unwrap().iter().filter(|it| it.uri.contains(part)).cloned().collect()
    }

    /// How many answers have held the object with this name. For an object that nobody writes or
    /// asks for, that is the number of full lists, whether they were paged or streamed.
    pub fn deliveries_of(&self, name: &str) -> usize {
        let field = format!(r#""name":"{name}""#);
        self.log.lock().unwrap().iter().filter(|it| it.body.contains(&field)).count()
    }

    /// Waits until the latest request is an open watch that follows a list in pages.
    pub async fn watching(&self) {
        let is_watch = |uri: &str| uri.contains("watch=true") && !uri.contains("sendInitialEvents");
        let is_open = |it: &Exchange| is_watch(&it.uri) && it.status == Some(200);
        until("a watch is open", || self.seen("").pop(), |last| last.iter().any(is_open)).await;
    }

    /// Waits for a request with `part` in its URI that has no answer.
    pub async fn holding(&self, part: &str) -> Exchange {
        let held = || self.seen(part).pop().filter(|it| it.status.is_none());
        until("a request is held", held, Option::is_some).await.unwrap()
    }

    async fn admit(&self, method: Method, uri: String) -> usize {
        let number = {
            let mut log = self.log.lock().unwrap();
            let (uri, asked) = (uri.clone(), Instant::now());
            log.push(Exchange { method, uri, asked, status: None, body: String::new() });
            log.len() - 1
        };
        let mut hold = self.hold.subscribe();
        hold.wait_for(|part| part.is_none_or(|part| !uri.contains(part))).await.unwrap();
        number
    }
}
