//! One replica of the operator, from its first watch to its last run.

use std::time::Duration;

use deltafifo::controller::{Controller, Error, Handle, Stopped};
use deltafifo::kube::ObjectKey;
use kube::Client;

use super::app::App;
use super::election::Election;
use super::reconcile::{controller, reconcile};
use super::server::Server;

/// How long running handlers get to finish. A pod has 30 s after SIGTERM by default.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Replica {
    server: Server,
    controller: Controller<ObjectKey, App>,
    election: Election,
}

impl Replica {
    pub fn new(client: Client) -> Self {
        let server = Server::new(&client);
        let controller = controller(&server.stores)
            .workers(8)
            .timeout(Duration::from_secs(60))
            .deletion_ttl_while_paused(Duration::from_secs(600))
            .on_failure(|key, failure| eprintln!("{key}: {}", failure.message()));
        Self { server, controller, election: Election::new(client) }
    }

    pub fn handle(&self) -> Handle<ObjectKey> {
        self.controller.handle()
    }

    /// Runs until `shutdown` completes. The stores stay in sync throughout, and handlers run only
    /// while this replica is the leader.
    pub async fn run(self, shutdown: impl Future) -> Result<Stopped<ObjectKey>, Error> {
        let handle = self.handle();
        let Self { server, controller, mut election } = self;
        handle.pause();

        let work =
            controller.run_async(async move |_, cx| reconcile(&cx, &server.stores, &server).await);
        let stop = async {
            shutdown.await;
            Ok(handle.stop_async(STOP_TIMEOUT).await)
        };
        // The lease is renewed until the last handler has ended.
        let result = tokio::select! {
            result = async { tokio::try_join!(work, stop) } => result,
            never = election.steer(&handle) => match never {},
        };
        if let Err(error) = election.resign().await {
            eprintln!("cannot give the lease up, so it has to expire: {error}");
        }
        result.map(|((), stopped)| stopped)
    }
}
