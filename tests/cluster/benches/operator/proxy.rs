//! A proxy on loopback through which every event of a watch arrives late.

use std::fs;
use std::path::PathBuf;

use http::{Request, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use kube::{Client, Config};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::harness::{Cluster, Scratch, User};
use crate::link::Link;

/// It passes each request on as the guest.
pub struct Proxy {
    dir: Scratch,
    _server: JoinSet<()>,
}

impl Proxy {
    pub async fn start(cluster: &Cluster) -> Self {
        let mut config: Config = cluster.config(User::Guest).await;
        config.default_retry = false;
        let client = Link::new().client(config.try_into().unwrap(), "default");
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": url}}],
            "users": [{"name": "guest", "user": {}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "guest"}}],
        });
        let proxy =
            Self { dir: Scratch::new(), _server: JoinSet::from_iter([serve(listener, client)]) };
        fs::write(proxy.kubeconfig(), kubeconfig.to_string()).unwrap();
        proxy
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }
}

async fn serve(listener: TcpListener, client: Client) {
    let mut connections = JoinSet::new();
    loop {
        let (socket, _) = listener.accept().await.unwrap();
        socket.set_nodelay(true).unwrap();
        let client = client.clone();
        let service = service_fn(move |request| pass_on(client.clone(), request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

async fn pass_on(
    client: Client,
    request: Request<Incoming>,
) -> anyhow::Result<http::Response<Body>> {
    let (mut head, body) = request.into_parts();
    head.headers.remove(header::HOST);
    let body = Body::from(body.collect().await?.to_bytes());
    Ok(client.send(Request::from_parts(head, body)).await?)
}
