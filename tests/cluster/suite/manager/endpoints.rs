//! What a manager answers over HTTP. These tests need no server.

use std::future::{pending, ready};
use std::net::TcpListener;

use deltafifo::Store;
use deltafifo::controller::{Action, Controller, Failure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::life_cycle::{manager, names};
use crate::harness::{eventually, within};

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

async fn ask(port: u16, request: &str) -> std::io::Result<String> {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).await?, String::new());
    stream.write_all(request.as_bytes()).await?;
    stream.read_to_string(&mut answer).await?;
    Ok(answer)
}

/// Waits until the page has this status and ends with `body`, and returns the whole answer.
async fn shows(port: u16, path: &str, status: u16, body: &str) -> String {
    eventually(path, async || {
        let answer = ask(port, &format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n")).await?;
        anyhow::ensure!(
            answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.ends_with(body),
            answer
        );
        Ok(answer)
    })
    .await
}

#[tokio::test]
async fn readiness_names_what_is_missing_and_health_does_not_depend_on_it() {
    let port = free_port();
    let mut manager = manager().serve_debug(free_port());
    let router = manager.router();
    let store = Store::keyed_by(String::clone).name("names").build();
    let database = names(&[]);
    let is_up = database.reader();
    manager.add(Controller::new(&store), |_, _| ready(anyhow::Ok(Action::Done)));
    manager
        .add_ready_check("database", move || if is_up.is_empty() { Err("down") } else { Ok(()) });
    let mut manager = manager.serve(format!("127.0.0.1:{port}"));
    let is_wedged = database.reader();
    manager
        .add_health_check("pool", move || if is_wedged.len() > 1 { Err("wedged") } else { Ok(()) });
    tokio::spawn(manager.run_until(pending::<()>()));

    let missing =
        "database: down\nnot synced: names (no source is attached, and nothing has listed it)\n";
    shows(port, "/readyz", 503, missing).await;
    shows(port, "/healthz", 200, "ok\n").await;
    assert!(store.replace([]).is_ok() && database.update("up".into()).is_ok());
    shows(port, "/readyz", 200, "ok\n").await;
    assert!(database.update("wedged".into()).is_ok());
    shows(port, "/healthz", 503, "pool: wedged\n").await;
    shows(port, "/debug/parked", 404, "").await;

    let request = http::Request::get("/readyz").body(String::new()).unwrap();
    assert_eq!(tower::ServiceExt::oneshot(router, request).await.unwrap().status(), 200);
}

#[tokio::test]
async fn names_and_errors_stay_text_and_requests_have_limits() {
    let (port, store) = (free_port(), names(&["<b>&web"]));
    let mut manager = manager().serve_debug(port);
    let fail = |_, _| ready(Err::<Action, _>(Failure::permanent("no\nok \u{1b}[2J<script>")));
    manager.add_everywhere(Controller::new(&store).name("pages"), fail);
    tokio::spawn(manager.run_until(pending::<()>()));

    let error = "no\\nok \\u{1b}[2J<script>\n";
    let answer =
        shows(port, "/debug/parked", 200, &format!("pages: <b>&web after attempt 1: {error}"))
            .await;
    assert!(answer.contains("content-type: text/plain") && answer.contains("nosniff"), "{answer}");
    let explained = shows(port, "/debug/explain?key=%3Cb%3E%26web", 200, error).await;
    assert!(explained.contains("pages: its state is Parked"), "{explained}");
    shows(port, "/debug/explain?key=a%0Ab", 404, "no controller knows \"a\\nb\"\n").await;
    shows(port, "/debug/hottest", 200, "times a minute: the first list\n").await;

    let large = format!("GET /debug/parked HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(40_000));
    let refusal = ask(port, &large).await;
    assert!(
        refusal.as_ref().map_or(true, |answer| answer.starts_with("HTTP/1.1 431")),
        "{refusal:?}"
    );
    tokio::time::pause();
    let unfinished = within("the connection is closed", ask(port, "GET /debug/par")).await;
    assert_eq!(unfinished.unwrap_or_default(), "");
}
