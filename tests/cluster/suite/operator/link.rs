//! A client whose watches lag, and whose watches and creates can be held up.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use http::{Method, Request, Response};
use http_body_util::{BodyStream, StreamBody};
use kube::Client;
use kube::client::Body;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

/// How late each event of a watch arrives.
pub const LAG: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Link(Arc<watch::Sender<State>>);

struct State {
    watches_held: bool,
    /// How many more creates of a ConfigMap may pass.
    creates_left: usize,
    /// When the last write to anything but a Lease was sent.
    last_write: Instant,
}

impl Link {
    pub fn new() -> Self {
        let state =
            State { watches_held: false, creates_left: usize::MAX, last_write: Instant::now() };
        Self(Arc::new(watch::Sender::new(state)))
    }

    pub fn client(&self, inner: Client, namespace: &str) -> Client {
        let link = self.clone();
        let service = tower::service_fn(move |request| link.clone().send(inner.clone(), request));
        Client::new(service, namespace)
    }

    /// Requests for new watches wait until they are released.
    pub fn hold_watches(&self) {
        self.0.send_modify(|state| state.watches_held = true);
    }

    pub fn release_watches(&self) {
        self.0.send_modify(|state| state.watches_held = false);
    }

    /// Lets this many more creates pass, and holds the rest.
    pub fn allow_creates(&self, count: usize) {
        self.0.send_modify(|state| state.creates_left = count);
    }

    pub fn creates_left(&self) -> usize {
        self.0.borrow().creates_left
    }

    pub fn time_without_writes(&self) -> Duration {
        self.0.borrow().last_write.elapsed()
    }

    async fn send(self, inner: Client, request: Request<Body>) -> kube::Result<Response<Frames>> {
        let (method, uri) = (request.method(), request.uri());
        let is_watch = uri.query().is_some_and(|query| query.contains("watch=true"));
        let is_create = method == Method::POST && uri.path().ends_with("/configmaps");
        let is_write = method != Method::GET && !uri.path().contains("/leases");
        let is_held = |state: &State| {
            (is_watch && state.watches_held) || (is_create && state.creates_left == 0)
        };
        self.0.subscribe().wait_for(|state| !is_held(state)).await.unwrap();
        if is_write {
            self.0.send_modify(|state| {
                state.creates_left = state.creates_left.saturating_sub(is_create.into());
                state.last_write = Instant::now();
            });
        }
        let response = inner.send(request).await?;
        Ok(response.map(|body| {
            let frames = BodyStream::new(body);
            StreamBody::new(if is_watch { delayed(frames).boxed() } else { frames.boxed() })
        }))
    }
}

type Frame = http_body::Frame<<Body as http_body::Body>::Data>;
type Frames = StreamBody<stream::BoxStream<'static, kube::Result<Frame>>>;

/// Gives each frame `LAG` after it came. As with a server that is behind, those that are still on
/// their way are lost if the connection breaks.
fn delayed(
    frames: impl Stream<Item = kube::Result<Frame>> + Send + 'static,
) -> impl Stream<Item = kube::Result<Frame>> {
    let (sender, receiver) = mpsc::unbounded_channel();
    let (report_break, broken) = watch::channel(false);
    tokio::spawn(async move {
        let pass_on = async |frame: kube::Result<Frame>| {
            report_break.send_modify(|broken| *broken |= frame.is_err());
            let _ = sender.send((Instant::now() + LAG, frame));
        };
        frames.take_until(sender.closed()).for_each(pass_on).await;
    });
    let late = stream::unfold(receiver, async |mut receiver| {
        let (due, frame) = receiver.recv().await?;
        sleep_until(due).await;
        Some((frame, receiver))
    });
    late.filter(move |frame| ready(frame.is_err() || !*broken.borrow()))
}
