//! A client that is built again when its credentials have expired.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::lock::Mutex;
use http::StatusCode;
use k8s_openapi::jiff::Timestamp;
use kube::Client;

use crate::util::unwind::Panic;

/// The least time between two renewals, so that credentials that are never accepted do not make
/// each request run the plugin.
const PAUSE: Duration = Duration::from_secs(10);

/// Returns a client that calls `connect` again whenever its credentials have expired.
///
/// kube renews a token from an exec plugin, but not a client certificate. Once that has expired,
/// every request through a plain client fails for ever. Use this client instead, both for the
/// [`Cache`](crate::kube::Cache) and for your own requests:
///
/// ```no_run
/// use deltafifo::kube::{Cache, renewing_client};
///
/// # async fn example() -> kube::Result<()> {
/// let client = renewing_client(kube::Client::try_default).await?;
/// let cache = Cache::new(client.clone());
/// # Ok(())
/// # }
/// ```
///
/// `connect` is called before the first request after [`Client::valid_until`] has passed or the
/// server has answered 401, and at most once in 10 s. If it fails or panics, that request fails.
/// No request is repeated, and watches that are open stay open.
///
/// # Errors
///
/// Returns the error of the first call to `connect`.
pub async fn renewing_client<F, R>(mut connect: F) -> kube::Result<Client>
where
    F: FnMut() -> R + Send + 'static,
    R: Future<Output = kube::Result<Client>> + Send,
{
    let client = connect().await?;
    let namespace = client.default_namespace().to_owned();
    let current = Arc::new(Connection { client, is_rejected: false.into() });
    let renewer = Arc::new(Mutex::new(Renewer { connect, current, last_try: None }));
    let service = tower::service_fn(move |request| {
        let renewer = Arc::clone(&renewer);
        async move {
            let connection = renewer.lock().await.connection().await?;
            let response = connection.client.send(request).await?;
            connection.is_rejected.fetch_or(response.status() == StatusCode::UNAUTHORIZED, Relaxed);
            Ok::<_, kube::Error>(response)
        }
    });
    Ok(Client::new(service, namespace))
}

struct Connection {
    client: Client,
    is_rejected: AtomicBool,
}

struct Renewer<F> {
    connect: F,
    current: Arc<Connection>,
    last_try: Option<Instant>,
}

impl<F: FnMut() -> R, R: Future<Output = kube::Result<Client>>> Renewer<F> {
    async fn connection(&mut self) -> kube::Result<Arc<Connection>> {
        let has_expired =
            self.current.client.valid_until().is_some_and(|end| end <= Timestamp::now());
        if (has_expired || self.current.is_rejected.load(Relaxed))
            && self.last_try.is_none_or(|time| time.elapsed() >= PAUSE)
        {
            self.last_try = Some(Instant::now());
            let outcome = AssertUnwindSafe(async { (self.connect)().await }).catch_unwind().await;
            let client =
                outcome.map_err(|panic| kube::Error::Service(Panic::from(panic).into()))??;
            self.current = Arc::new(Connection { client, is_rejected: false.into() });
        }
        Ok(Arc::clone(&self.current))
    }
}
