//! kube's default client against a loopback server whose every answer the test gives by hand, for
//! what gateways and broken servers send. These tests start no cluster.

mod credentials;
mod decoding;
mod namespaces;
mod odd_objects;
mod other_servers;
mod packed;
mod partitions;
mod polling;
mod refusals;
mod repeats;
mod resuming;
mod slim;
mod store;
mod unchanged;
mod waits;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use deltafifo::kube::{Cache, KubeSource, ObjectKey};
use deltafifo::testing::ManualClock;
use deltafifo::{Health, Phase, Store};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, Config};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::{PATIENCE, key, until, within};

const SECOND: Duration = Duration::from_secs(1);

struct Rig {
    listener: TcpListener,
    store: Store<ObjectKey, ConfigMap>,
    clock: ManualClock,
}

impl Rig {
    async fn new() -> Self {
        Self::with(KubeSource::paged_lists).await
    }

    async fn with(choose: fn(KubeSource<ConfigMap>) -> KubeSource<ConfigMap>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let client = Client::try_from(Config::new(url.parse().unwrap())).unwrap();
        let clock = ManualClock::new();
        let store = Store::for_resource().clock(&clock).build();
        let source = choose(KubeSource::new(Api::default_namespaced(client)));
        tokio::spawn(source.attach(store.clone()).unwrap());
        Self { listener, store, clock }
    }

    /// Lists `a` at `version`, and opens the watch that follows.
    async fn watching(&self, version: &str) -> Call {
        self.call("limit=500").await.page(version, "", &["a"]);
        self.open_watch(version).await
    }

    async fn open_watch(&self, version: &str) -> Call {
        let mut watch = self.call(&format!("resourceVersion={version} ")).await;
        watch.begin_chunks();
        self.reach(Phase::Watching).await;
        watch
    }

    /// The next request, whose head must contain `part`.
    async fn call(&self, part: &str) -> Call {
        let (stream, _) = within(part, self.listener.accept()).await.unwrap();
        // The caller may be the task that has yet to send the request, so it must not block for that.
        within(part, stream.peek(&mut [0])).await.unwrap();
        let stream = stream.into_std().unwrap();
        stream.set_nonblocking(false).unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        assert!(head.contains(part), "no {part:?} in {head}");
        Call { head, stream }
    }

    async fn reach(&self, phase: Phase) -> Health {
        until(&format!("{phase:?}"), || self.store.health(), |health| health.phase == phase).await
    }

    /// Waits for a backoff and moves the clock past it. Returns the health and the wait.
    async fn sit_out(&self) -> (Health, Duration) {
        let health = self.reach(Phase::BackingOff).await;
        let wait = self.clock.wait_for_sleeper(PATIENCE).unwrap();
        self.clock.advance(wait);
        (health, wait)
    }

    async fn holds(&self, names: &[&str]) {
        let keys: Vec<_> = names.iter().map(|name| key(name)).collect();
        until("the store has them", || self.store.keys(), |held| *held == keys).await;
    }
}

struct Call {
    head: String,
    stream: TcpStream,
}

impl Call {
    /// `headers` has a line end after each.
    fn answer(mut self, status: u16, headers: &str, body: &str) {
        let headers = format!("{headers}connection: close\r\ncontent-length: {}", body.len());
        self.write(format!("HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{body}"));
    }

    fn page(self, version: &str, token: &str, names: &[&str]) {
        let items: Vec<_> = names.iter().map(|name| object(name, "1")).collect();
        let metadata = json!({"resourceVersion": version, "continue": token});
        self.answer(200, "", &json!({"items": items, "metadata": metadata}).to_string());
    }

    fn begin_chunks(&mut self) {
        self.write("HTTP/1.1 200 OK\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n");
    }

    /// An empty chunk ends the body.
    fn chunk(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        self.write([format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat());
    }

    fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.write_all(bytes.as_ref()).unwrap();
    }
}

/// A client of a server in memory. `answer` gives the body for a URI, or `None` to never answer.
fn client_of(answer: impl Fn(&str) -> Option<Vec<u8>> + Send + 'static) -> Client {
    let server = tower::service_fn(move |request: http::Request<_>| {
        let body = answer(&request.uri().to_string());
        async {
            let Some(body) = body else { return std::future::pending().await };
            Ok::<_, kube::Error>(http::Response::new(kube::client::Body::from(body)))
        }
    });
    Client::new(server, "default")
}

/// A cache whose server answers each list with `page`, and never answers a watch.
fn cache_of(page: impl Into<Vec<u8>>) -> Cache {
    let page = page.into();
    Cache::new(client_of(move |uri| (!uri.contains("watch=true")).then(|| page.clone())))
        .paged_lists()
}

fn object(name: &str, version: &str) -> Value {
    json!({"metadata": {"namespace": "default", "name": name, "resourceVersion": version}})
}

fn added(name: &str, version: &str) -> String {
    format!(r#"{{"type":"ADDED","object":{}}}"#, object(name, version)) + "\n"
}
