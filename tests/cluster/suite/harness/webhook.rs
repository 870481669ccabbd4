//! An admission webhook that is down, so that the server answers writes with a 500.

use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::{Api, Client};
use serde_json::json;
use tokio::net::TcpSocket;

use super::{create, delete, eventually};

const NAME: &str = "dead.example.com";

pub struct DeadWebhook {
    admin: Client,
    /// Holds the webhook's port without listening on it, so every connection is refused.
    _socket: TcpSocket,
}

impl DeadWebhook {
    /// Returns once every write to a ConfigMap of the default namespace fails.
    pub async fn install(admin: &Client) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let configuration = json!({"webhooks": [{
            "name": NAME,
            "clientConfig": {"url": format!("https://{}/", socket.local_addr().unwrap())},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]},
            ],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }]});
        let webhook = Self { admin: admin.clone(), _socket: socket };
        create(&webhook.configurations(), NAME, configuration).await;
        eventually("the webhook fails writes", async || match webhook.try_a_write().await {
            Err(kube::Error::Api(status)) if status.code == 500 => Ok(()),
            other => Err(other),
        })
        .await;
        webhook
    }

    pub async fn remove(self) {
        delete(&self.configurations(), NAME).await;
        eventually("writes succeed again", async || self.try_a_write().await).await;
    }

    fn configurations(&self) -> Api<ValidatingWebhookConfiguration> {
        Api::all(self.admin.clone())
    }

    async fn try_a_write(&self) -> kube::Result<ConfigMap> {
        let mut map = ConfigMap::default();
        map.metadata.name = Some("trial".to_owned());
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        Api::default_namespaced(self.admin.clone()).create(&dry_run, &map).await
    }
}
