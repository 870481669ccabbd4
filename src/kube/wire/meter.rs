//! Counts and times requests, under client-go's names.

use http::{Request, Response};
use kube::client::Body;

use super::connection::Connection;

impl Connection {
    /// Sends a request, and counts it unless a client further out does.
    #[cfg(feature = "metrics")]
    pub(crate) async fn send(&self, mut request: Request<Body>) -> kube::Result<Response<Body>> {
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
            return self.send_uncounted(request).await;
        }
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let (method, began) = (request.method().as_str().to_owned(), std::time::Instant::now());
        let answer = self.send_uncounted(request).await;
        let code = answer
            .as_ref()
            .map_or_else(|_| "<error>".to_owned(), |it| it.status().as_str().to_owned());
        let host = Label::new("host", std::sync::Arc::clone(&self.host));
        if !is_watch {
            DURATION
                .histogram(&[Label::new("verb", method.clone()), host.clone()])
                .record(began.elapsed());
        }
        _ = TOTAL.count(&[Label::new("code", code), Label::new("method", method), host], 1);
        answer
    }

    #[cfg(not(feature = "metrics"))]
    pub(crate) async fn send(&self, request: Request<Body>) -> kube::Result<Response<Body>> {
        self.send_uncounted(request).await
    }
}
