//! Admission webhooks that are out of order. They judge each write to a ConfigMap of the default namespace.

use std::net::SocketAddr;

use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::{Api, Client};
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};

use super::{create, delete, eventually};

const NAME: &str = "dead.example.com";

/// It is down, so the server answers writes with a 500.
pub struct DeadWebhook {
    admin: Client,
    /// Holds the webhook's port without listening on it, so every connection is refused.
    _socket: TcpSocket,
}

impl DeadWebhook {
    /// Returns once every write fails.
    pub async fn install(admin: &Client) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        configure(admin, socket.local_addr().unwrap()).await;
        eventually("the webhook fails writes", async || match try_a_write(admin).await {
            Err(kube::Error::Api(status)) if status.code == 500 => Ok(()),
            other => Err(other),
        })
        .await;
        Self { admin: admin.clone(), _socket: socket }
    }

    pub async fn remove(self) {
        delete(&configurations(&self.admin), NAME).await;
        eventually("writes succeed again", async || try_a_write(&self.admin).await).await;
    }
}

/// It never answers, so each write keeps its seat in the server until the call times out.
pub struct SlowWebhook {
    _listener: TcpListener,
}

impl SlowWebhook {
    /// Returns once writes wait for it.
    pub async fn install(admin: &Client) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        configure(admin, listener.local_addr().unwrap()).await;
        eventually("the server calls the webhook", async || {
            tokio::select! {
                call = listener.accept() => Ok(call.unwrap()),
                answer = try_a_write(admin) => Err(answer),
            }
        })
        .await;
        Self { _listener: listener }
    }
}

async fn configure(admin: &Client, address: SocketAddr) {
    let configuration = json!({"webhooks": [{
        "name": NAME,
        "clientConfig": {"url": format!("https://{address}/")},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]},
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }]});
    create(&configurations(admin), NAME, configuration).await;
}

fn configurations(admin: &Client) -> Api<ValidatingWebhookConfiguration> {
    Api::all(admin.clone())
}

async fn try_a_write(admin: &Client) -> kube::Result<ConfigMap> {
    let mut map = ConfigMap::default();
    map.metadata.name = Some("trial".to_owned());
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    Api::default_namespaced(admin.clone()).create(&dry_run, &map).await
}
