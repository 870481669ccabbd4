//! Client certificates from an exec plugin, which kube does not renew.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use deltafifo::kube::renewing_client;
use k8s_openapi::jiff::Timestamp;

use super::*;
use crate::harness::Scratch;

const PAST: &str = "2001-01-01T00:00:00Z";
const FUTURE: &str = "2999-01-01T00:00:00Z";

/// An exec plugin that prints a certificate, with the time of expiry that the test sets.
struct Plugin(Scratch);

impl Plugin {
    fn new(expiry: &str) -> Self {
        let plugin = Self(Scratch::new());
        let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=me \
                         -keyout key -out certificate";
        let mut openssl = Command::new("openssl");
        openssl.args(arguments.split_whitespace()).current_dir(plugin.0.path());
        assert!(openssl.output().unwrap().status.success());
        plugin.expire_at(expiry);
        plugin
    }

    fn expire_at(&self, expiry: &str) {
        let read = |name| fs::read_to_string(self.0.path().join(name)).unwrap();
        let status = json!({
            "clientCertificateData": read("certificate"),
            "clientKeyData": read("key"),
            "expirationTimestamp": expiry,
        });
        fs::write(self.0.path().join("credential"), json!({"status": status}).to_string()).unwrap();
    }

    /// A store that is fed through a renewing client. The clients that the plugin is run for are
    /// numbered, and each sends its number in a header.
    async fn rig(&self) -> Rig {
        let (rig, _) = partitions::idle_server().await;
        let url = format!("http://{}", rig.listener.local_addr().unwrap());
        let mut config = Config::new(url.parse().unwrap());
        let exec = json!({"command": "cat", "args": [self.0.path().join("credential")]});
        config.auth_info.exec = serde_json::from_value(exec).unwrap();
        let mut number = 0;
        let connect = move || {
            number += 1;
            config.headers = vec![("client".parse().unwrap(), number.into())];
            std::future::ready(Client::try_from(config.clone()))
        };
        let api = Api::default_namespaced(renewing_client(connect).await.unwrap());
        let store = Store::for_resource().clock(&rig.clock).build();
        self.expire_at(FUTURE);
        tokio::spawn(KubeSource::new(api).paged_lists().attach(store.clone()).unwrap());
        Rig { store, ..rig }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_that_has_expired_is_replaced_before_the_next_request() {
    let plugin = Plugin::new(PAST);
    let rig = plugin.rig().await;
    rig.call("client: 2").await.page("10", "", &["a"]);
    assert!(rig.call("watch=true").await.head.contains("client: 2"));
    rig.holds(&["a"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_that_is_rejected_is_replaced_but_not_for_each_request() {
    let plugin = Plugin::new(FUTURE);
    let rig = plugin.rig().await;
    for client in ["client: 1", "client: 2"] {
        rig.call(client).await.answer(401, "", "");
        rig.sit_out().await;
    }
    rig.call("client: 2").await.page("10", "", &["a"]);
    rig.holds(&["a"]).await;
}

#[tokio::test]
async fn a_renewal_that_panics_fails_one_request_and_the_old_client_serves_the_next() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    let connect = move || {
        assert_eq!(counter.fetch_add(1, Relaxed), 0, "the plugin is gone");
        let client = client_of(|_| Some(object("a", "1").to_string().into_bytes()));
        std::future::ready(Ok(client.with_valid_until(Some(Timestamp::UNIX_EPOCH))))
    };
    let api = Api::<ConfigMap>::default_namespaced(renewing_client(connect).await.unwrap());
    assert!(api.get("a").await.unwrap_err().to_string().contains("the plugin is gone"));
    api.get("a").await.unwrap();
    assert_eq!(calls.load(Relaxed), 2);
}
