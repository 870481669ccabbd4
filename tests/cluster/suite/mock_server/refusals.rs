//! An answer that is no success is seen at once, judged by its HTTP status, and waited out.

use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::fmt::rfc2822::DateTimePrinter;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn minutes_of_429s_keep_the_pages_and_cause_no_list() {
    let rig = Rig::new().await;
    let throttle = async |part: &str| {
        let (began, mut requests) = (rig.clock.elapsed(), 0);
        while rig.clock.elapsed() - began < 120 * SECOND {
            rig.call(part).await.answer(429, "retry-after: 1\r\n", "Too many requests\n");
            requests += 1;
            let health = rig.sit_out().await.0.to_string();
            assert!(health.contains("throttled") && health.ends_with("429: Too many requests)"));
        }
        assert!(requests <= 14, "{requests} requests in two minutes");
    };
    rig.call("limit=500").await.page("10", "p2", &["a"]);
    throttle("continue=p2").await;
    rig.call("continue=p2").await.page("10", "", &["b"]);
    rig.call("watch=true").await.answer(429, "", "");
    rig.sit_out().await;
    throttle("limit=1 ").await;
    rig.call("limit=1 ").await.page("10", "", &[]);
    let _watch = rig.open_watch("10").await;
    rig.holds(&["a", "b"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn retry_after_is_honoured_from_the_header_or_the_body() {
    let rig = Rig::new().await;
    for (status, header, body, seconds) in [
        (429, "Retry-After: 40\r\n", "slow down", 40),
        (503, "Retry-After: 50\r\n", "<html>no upstream</html>", 50),
        (504, "Retry-After: 60\r\n", "", 60),
        (429, "Retry-After: soon\r\n", r#"{"details": {"retryAfterSeconds": 70}}"#, 70),
    ] {
        rig.call("limit=500").await.answer(status, header, body);
        assert_eq!(rig.sit_out().await.1, seconds * SECOND);
    }
    let date =
        DateTimePrinter::new().timestamp_to_rfc9110_string(&(Timestamp::now() + 500 * SECOND));
    rig.call("limit=500").await.answer(503, &format!("Retry-After: {}\r\n", date.unwrap()), "");
    let wait = rig.sit_out().await.1;
    assert!(400 * SECOND < wait && wait <= 500 * SECOND, "{wait:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateways_json_is_judged_by_its_http_status() {
    for (status, header, is_throttled) in
        [(401, "", false), (429, "", true), (503, "", false), (503, "retry-after: 1\r\n", true)]
    {
        let rig = Rig::new().await;
        rig.call("limit=500").await.page("10", "p2", &["a"]);
        rig.call("continue=p2").await.answer(status, header, r#"{"message": "not\nnow"}"#);
        let (health, _) = rig.sit_out().await;
        assert_eq!(health.last_error, Some(format!("{status}: not now")));
        assert_eq!(health.throttled, is_throttled);
        // After an expired token, the list would be unpaged.
        assert_eq!(rig.call("limit=500").await.head.contains("continue=p2"), is_throttled);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_is_a_plain_get_with_no_body() {
    let head = Rig::new().await.call("GET /api/v1/namespaces/default/configmaps?").await.head;
    assert!(!head.contains("transfer-encoding") && !head.contains("content-length"), "{head}");
}
