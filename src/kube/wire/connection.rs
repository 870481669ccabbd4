//! The way to an API server. Its client is built again when its credentials have expired.
//!
//! A `Client` hands each request to a task of its own, which costs a wake-up. So the crate's own requests go
//! straight to the innermost one, and only what users get is wrapped in another.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::lock::Mutex;
use http::{Request, Response, StatusCode};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::client::Body;

use crate::time::clock::Clock;
use crate::util::unwind::catch_async;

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
pub async fn renewing_client<F, R>(connect: F) -> kube::Result<Client>
where
    F: FnMut() -> R + Send + 'static,
    R: Future<Output = kube::Result<Client>> + Send + 'static,
{
    Ok(Connection::renewing(connect).await?.into_client())
}

#[derive(Clone)]
pub(crate) struct Connection {
    /// It is used only for its settings once it has been renewed.
    pub(crate) first: Client,
    /// The server's host and port, or nothing if they are not known.
    #[cfg_attr(not(feature = "metrics"), expect(dead_code))]
    pub(crate) host: Arc<str>,
    /// It is `false` if the client is known to send each request only once.
    pub(crate) may_repeat: bool,
    renewer: Option<Arc<Mutex<Renewer>>>,
}

impl Connection {
    pub(crate) fn new(client: Client) -> Self {
        let may_repeat = !Clock::current().is_simulated();
        Self { first: client, host: Arc::default(), may_repeat, renewer: None }
    }

    pub(crate) async fn renewing<R>(
        mut connect: impl FnMut() -> R + Send + 'static,
    ) -> kube::Result<Self>
    where
        R: Future<Output = kube::Result<Client>> + Send + 'static,
    {
        let client = connect().await?;
        let (connect, current) =
            (Box::new(move || connect().boxed()), Credentials::of(client.clone()));
        let renewer = Mutex::new(Renewer { connect, current, last_try: None });
        Ok(Self { renewer: Some(Arc::new(renewer)), ..Self::new(client) })
    }

    /// Returns when requests will begin to fail, if they ever will.
    pub(crate) fn valid_until(&self) -> Option<Timestamp> {
        self.first.valid_until().filter(|_| self.renewer.is_none())
    }

    /// Returns a client whose requests are not counted.
    pub(crate) fn into_client(self) -> Client {
        let (namespace, shared) = (self.first.default_namespace().to_owned(), Arc::new(self));
        let service = tower::service_fn(move |request| {
            let connection = Arc::clone(&shared);
            async move { connection.send_uncounted(request).await }
        });
        Client::new(service, namespace)
    }

    pub(super) async fn send_uncounted(
        &self,
        request: Request<Body>,
    ) -> kube::Result<Response<Body>> {
        let Some(renewer) = &self.renewer else { return self.first.send(request).await };
        let credentials = renewer.lock().await.credentials().await?;
        let response = credentials.client.send(request).await?;
        credentials.are_rejected.fetch_or(response.status() == StatusCode::UNAUTHORIZED, Relaxed);
        Ok(response)
    }
}

struct Credentials {
    client: Client,
    are_rejected: AtomicBool,
}

impl Credentials {
    fn of(client: Client) -> Arc<Self> {
        Arc::new(Self { client, are_rejected: false.into() })
    }
}

struct Renewer {
    connect: Box<dyn FnMut() -> BoxFuture<'static, kube::Result<Client>> + Send>,
    current: Arc<Credentials>,
    last_try: Option<Instant>,
}

impl Renewer {
    async fn credentials(&mut self) -> kube::Result<Arc<Credentials>> {
        let has_expired =
            self.current.client.valid_until().is_some_and(|end| end <= Timestamp::now());
        if (has_expired || self.current.are_rejected.load(Relaxed))
            && self.last_try.is_none_or(|time| time.elapsed() >= PAUSE)
        {
            self.last_try = Some(Instant::now());
            let outcome = catch_async(async { (self.connect)().await }).await;
            self.current =
                Credentials::of(outcome.map_err(|panic| kube::Error::Service(panic.into()))??);
        }
        Ok(Arc::clone(&self.current))
    }
}
