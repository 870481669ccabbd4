//! Counts and times requests, under client-go's names.

use http::{Request, Response};
use kube::Client;
use kube::client::Body;

/// Sends a request, and counts it unless a client further out does. `host` is empty if it is not known.
#[cfg(feature = "metrics")]
pub(crate) async fn send(
    client: &Client,
    host: &std::sync::Arc<str>,
    mut request: Request<Body>,
) -> kube::Result<Response<Body>> {
    use metrics::Label;

    use crate::time::clock::Clock;
    use crate::util::metrics::Metric;

    #[derive(Clone)]
    struct Counted;

    const TOTAL: Metric = Metric::lasting(
        "rest_client_requests_total",
        "Requests to the API server, by their status code, method and host.",
    );
    const DURATION: Metric = Metric::lasting(
        "rest_client_request_duration_seconds",
        "Time until the API server began its answer, for requests other than watches.",
    );

    if request.extensions_mut().insert(Counted).is_some() || Clock::current().is_simulated() {
        return client.send(request).await;
    }
    let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
    let (method, began) = (request.method().to_string(), std::time::Instant::now());
    let answer = client.send(request).await;
    let code =
        answer.as_ref().map_or_else(|_| "<error>".to_owned(), |it| it.status().as_str().to_owned());
    let host = Label::new("host", std::sync::Arc::clone(host));
    if !is_watch {
        DURATION
            .histogram(&[Label::new("verb", method.clone()), host.clone()])
            .record(began.elapsed());
    }
    _ = TOTAL.count(&[Label::new("code", code), Label::new("method", method), host], 1);
    answer
}

#[cfg(not(feature = "metrics"))]
pub(crate) async fn send(
    client: &Client,
    _host: &str,
    request: Request<Body>,
) -> kube::Result<Response<Body>> {
    client.send(request).await
}
