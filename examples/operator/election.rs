//! Lets a controller work only while this replica holds a Lease.

use std::convert::Infallible;
use std::time::Duration;

use deltafifo::controller::Handle;
use deltafifo::kube::ObjectKey;
use kube::Client;
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder, LeaseManagerError};
use tokio::time::{sleep, timeout};

const LEASE: &str = "app-operator";
const LEASE_SECONDS: u64 = 15;
/// The leader renews the lease when this much of it is left.
const GRACE_SECONDS: u64 = 10;
/// A renewal takes two requests. With this time-out, a leader that gets no response steps down
/// before its lease ends.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Election {
    client: Client,
    candidate: Option<LeaseManager>,
}

impl Election {
    pub fn new(client: Client) -> Self {
        let namespace = client.default_namespace().to_owned();
        let impatient = tower::service_fn(move |request| {
            let client = client.clone();
            async move { anyhow::Ok(timeout(REQUEST_TIMEOUT, client.send(request)).await??) }
        });
        Self { client: Client::new(impatient, namespace), candidate: None }
    }

    /// Resumes `controller` when this replica becomes the leader, and pauses it as soon as it may
    /// no longer be.
    pub async fn steer(&mut self, controller: &Handle<ObjectKey>) -> Infallible {
        loop {
            let Err(error) = self.stand(controller).await;
            step_down(controller);
            eprintln!("cannot take part in the election: {error}");
            sleep(Duration::from_secs(2)).await;
        }
    }

    /// Gives the lease up, if this replica holds it.
    pub async fn resign(self) -> Result<(), LeaseManagerError> {
        let Some(candidate) = self.candidate else { return Ok(()) };
        candidate.release().await
    }

    /// Takes part in the election. Each call uses a new identity, so a leader whose renewal failed
    /// has to win the lease again.
    async fn stand(
        &mut self,
        controller: &Handle<ObjectKey>,
    ) -> Result<Infallible, LeaseManagerError> {
        let candidate = LeaseManagerBuilder::new(self.client.clone(), LEASE)
            .with_namespace(self.client.default_namespace())
            .with_duration(LEASE_SECONDS)
            .with_grace(GRACE_SECONDS);
        let candidate = self.candidate.insert(candidate.build().await?);
        loop {
            if candidate.changed().await? {
                println!("this replica leads");
                controller.resume();
            } else {
                step_down(controller);
            }
        }
    }
}

fn step_down(controller: &Handle<ObjectKey>) {
    if !controller.is_paused() {
        println!("this replica no longer leads");
    }
    controller.pause();
    controller.cancel_running();
}
