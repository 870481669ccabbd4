//! Serves a router, with limits on what a client can make the process spend.

use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Error;
use crate::util::log::log;

const MAX_CONNECTIONS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 * 1024;
/// Each connection carries one request, so this limits the request too.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn listen(address: &str) -> Result<TcpListener, Error> {
    let listener = TcpListener::bind(address).await;
    let listener =
        listener.map_err(|error| Error::Listen { message: format!("on {address}: {error}") })?;
    if let Ok(address) = listener.local_addr() {
        log!(INFO, "manager", "listening on {address}");
    }
    Ok(listener)
}

pub(super) async fn serve(listener: TcpListener, router: Router) {
    let mut connections = JoinSet::new();
    let mut server = http1::Builder::new();
    server.keep_alive(false).max_buf_size(MAX_HEADER_BYTES);
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, _)) => {
                let service = TowerToHyperService::new(router.clone());
                let connection = server.serve_connection(TokioIo::new(stream), service);
                connections.spawn(timeout(CONNECTION_TIMEOUT, connection));
            }
            // The process may have run out of file descriptors for a moment.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}
