//! Elects the owner of each shard through `coordination.k8s.io` Leases.

mod balance;
mod driver;
mod elector;
mod journal;
mod lease;
#[cfg(feature = "testing")]
mod lull;
#[cfg(test)]
mod model;
mod record;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, future, thread};

pub(super) use driver::LAST_RELEASES;
use driver::{Driver, Intent, Permissions, Status};
pub(super) use elector::Fitness;
use elector::{Elector, Membership};
use journal::Journal;
pub(super) use journal::{Cause, Trouble};
use kube::{Client, Config};
use lease::Timing;
use tokio::runtime;
use tokio::sync::watch;

use super::{Error, Shards, Term};
use crate::controller::gate::Gate;
use crate::kube::cache::is_namespace_name;
use crate::kube::wire::connection::Connection;
use crate::time::Time;
use crate::time::clock::Clock;

/// The settings of an election among the replicas of a program. A [`Manager`](super::Manager) runs
/// one for you. Use it directly in a program that has no controller:
///
/// ```no_run
/// use std::time::Duration;
/// use deltafifo::kube::manager::Election;
///
/// # async fn send_reports() {}
/// # async fn example() -> anyhow::Result<()> {
/// let candidate = Election::connect(kube::Config::infer().await?, "reporter").start()?;
/// loop {
///     let term = candidate.lead().await?;
///     tokio::select! {
///         () = term.ending() => println!("another replica will go on"),
///         () = send_reports() => break,
///     }
/// }
/// candidate.resign(Duration::from_secs(5)).await?;
/// # Ok(())
/// # }
/// ```
///
/// It needs the permissions to `list`, `watch`, `create` and `patch` Leases in one namespace. It can
/// contend for its Lease with client-go's `leaderelection`.
///
/// A Lease that does not exist yet may have just been deleted from under a leader. So the first
/// election under a new name takes one Lease duration.
#[must_use = "an election does nothing until it is started"]
pub struct Election {
    link: Link,
    name: String,
    namespace: String,
    timing: Timing,
}

enum Link {
    Shared(Client),
    Own(Box<Config>),
}

impl Election {
    /// Creates an election with its own connection and its own thread. Neither a handler that blocks
    /// the runtime nor a rate limit on your client can then delay a renewal.
    ///
    /// `name` is the name of the Lease, in the default namespace of `config`.
    pub fn connect(config: Config, name: impl Into<String>) -> Self {
        let namespace = config.default_namespace.clone();
        Self::over(Link::Own(Box::new(config)), namespace, name.into())
    }

    /// Creates an election that uses `client`, on the runtime in which it is started. Use it with a
    /// fake server, and prefer [`connect`](Self::connect) with a real one.
    pub fn new(client: Client, name: impl Into<String>) -> Self {
        let namespace = client.default_namespace().to_owned();
        Self::over(Link::Shared(client), namespace, name.into())
    }

    /// Keeps the Leases in another namespace. The election watches all Leases in it.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// Changes the times, which are 15 s, 10 s and 2 s by default, as in client-go.
    ///
    /// Others take a Lease that has not been renewed for `lease`, which must be whole seconds. Its
    /// holder stops working after `renew_deadline` without a renewal, which must be shorter by at
    /// least a tenth. The difference covers clocks that run at different rates, and requests on their
    /// way. The holder renews every `retry`, which must be at most half of `renew_deadline`.
    pub fn timing(mut self, lease: Duration, renew_deadline: Duration, retry: Duration) -> Self {
        self.timing = Timing { lease, renew_deadline, retry };
        self
    }

    /// Makes this replica a candidate.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Settings`] if the times are not safe or a name is not valid.
    pub fn start(self) -> Result<Candidate, Error> {
        let candidate = self.observe(&Shards::by_name(1), None)?;
        candidate.join();
        Ok(candidate)
    }

    /// Starts to watch the Leases, and takes none until the candidate joins.
    pub(super) fn observe(
        self,
        shards: &Shards,
        drain_timeout: Option<Duration>,
    ) -> Result<Candidate, Error> {
        self.check().and(shards.check()).map_err(|message| Error::Settings { message })?;
        let Self { link, name, namespace, timing } = self;
        let (clock, count) = (Clock::current(), shards.count());
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "replica".to_owned());
        let identity =
            format!("{}_{:016x}{}", host.replace('#', "-"), clock.rng().u64(..), shards.suffix());
        let gate = Gate::new(clock, count);
        let (report, status) = watch::channel(Status::default());
        let intent = watch::Sender::new(Intent {
            membership: Membership::Observing,
            fitness: Fitness::Fit,
            cancel_at: Time::NEVER,
            is_busy: drain_timeout.is_some(),
        });
        let mut driver = Driver {
            journal: Journal::new(name.clone(), count),
            name,
            namespace,
            shards: count,
            timing,
            drain_timeout,
            elector: Elector::new(identity, count, timing),
            gate: Arc::clone(&gate),
            status: report,
            permissions: Permissions::new(),
            forbidden: Default::default(),
        };
        let wishes = intent.subscribe();
        let cannot_start = |error: &dyn fmt::Display| Error::Election {
            message: format!("cannot start: {error}"),
        };
        match link {
            Link::Shared(client) => {
                let runtime =
                    runtime::Handle::try_current().map_err(|error| cannot_start(&error))?;
                runtime.spawn(driver.run(Ok(client), wishes));
            }
            Link::Own(config) => {
                driver.journal =
                    driver.journal.clone().on_own_thread().map_err(|error| cannot_start(&error))?;
                let run = async move {
                    // kube and hyper log too, and a subscriber may block.
                    let _silence =
                        tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
                    driver.run(connect(*config).await.map(Connection::into_client), wishes).await;
                };
                let runtime = move || runtime::Builder::new_current_thread().enable_all().build();
                let thread = thread::Builder::new().name("deltafifo-election".to_owned());
                let spawned = thread.spawn(move || runtime().map(|runtime| runtime.block_on(run)));
                spawned.map_err(|error| cannot_start(&error))?;
            }
        }
        Ok(Candidate { gate, intent, status })
    }

    fn over(link: Link, namespace: String, name: String) -> Self {
        let [lease, renew_deadline, retry] = [15, 10, 2].map(Duration::from_secs);
        Self { link, name, namespace, timing: Timing { lease, renew_deadline, retry } }
    }

    fn check(&self) -> Result<(), String> {
        let Self { name, namespace, timing: Timing { lease, renew_deadline, retry }, .. } = self;
        if name.len() > 200 || !name.split('.').all(is_namespace_name) {
            Err(format!(
                "{name:?} cannot name a Lease: use up to 63 of a-z, 0-9 and '-' between dots"
            ))
        } else if !is_namespace_name(namespace) {
            Err(format!("{namespace:?} is not a valid namespace name"))
        } else if lease.subsec_nanos() != 0 || !(1..=86_400).contains(&lease.as_secs()) {
            Err(format!("a Lease lasts whole seconds, from one to a day, and not {lease:?}"))
        } else if *renew_deadline > *lease * 9 / 10 {
            Err(format!(
                "the renew deadline, {renew_deadline:?}, is over nine tenths of the Lease's {lease:?}"
            ))
        } else if retry.is_zero() || *retry > *renew_deadline / 2 {
            Err(format!(
                "the retry period, {retry:?}, is zero or over half of the renew deadline, {renew_deadline:?}"
            ))
        } else {
            Ok(())
        }
    }
}

impl fmt::Debug for Election {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Election").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Returns a connection that sends each request once, because a repeated create can make a second object.
pub(super) async fn connect(mut config: Config) -> kube::Result<Connection> {
    config.default_retry = false;
    let mut connection =
        Connection::renewing(move || future::ready(Client::try_from(config.clone()))).await?;
    connection.may_repeat = false;
    Ok(connection)
}

/// A replica that takes part in an [`Election`]. If you drop it without
/// [resigning](Self::resign), its term ends at once and its Lease has to expire.
#[must_use = "dropping it leaves the election"]
pub struct Candidate {
    pub(super) gate: Arc<Gate>,
    intent: watch::Sender<Intent>,
    status: watch::Receiver<Status>,
}

impl Candidate {
    /// Waits until this replica leads. An outage of the API server only makes it wait longer.
    ///
    /// # Errors
    ///
    /// Returns an error if the server refuses a request that it has never allowed, for example for
    /// lack of a permission, and goes on refusing it for the renew deadline.
    pub async fn lead(&self) -> Result<Term, Error> {
        tokio::select! {
            biased;
            term = Term::next(&self.gate, "") => Ok(term),
            result = self.ended() => result.and(Err(stopped())),
        }
    }

    /// Leaves the election. It releases the Lease as soon as each [`Term`] has been dropped, so that
    /// another replica can lead at once. If one is still in use after `timeout`, the Lease has to
    /// expire.
    ///
    /// # Errors
    ///
    /// Returns the error that ended the election earlier, if one did.
    pub async fn resign(self, timeout: Duration) -> Result<(), Error> {
        self.leave(timeout);
        self.ended().await
    }

    pub(super) fn join(&self) {
        self.intent
            .send_modify(|intent| intent.membership = intent.membership.max(Membership::Joined));
    }

    /// Starts no more work, and cancels what is left after `timeout`.
    pub(super) fn leave(&self, timeout: Duration) {
        let cancel_at = self.gate.clock.after(timeout);
        self.intent.send_modify(|intent| {
            (intent.membership, intent.cancel_at) =
                (Membership::Leaving, cancel_at.min(intent.cancel_at))
        });
    }

    /// Says that no more mail is to come, so that the election can end once it has sent the rest.
    pub(super) fn finish(&self) {
        self.intent.send_modify(|intent| intent.is_busy = false);
    }

    pub(super) fn set_fitness(&self, fitness: Fitness) {
        self.intent
            .send_if_modified(|intent| std::mem::replace(&mut intent.fitness, fitness) != fitness);
    }

    pub(super) async fn ended(&self) -> Result<(), Error> {
        let mut status = self.status.clone();
        let status = status.wait_for(|status| status.result.is_some()).await;
        status.ok().and_then(|status| status.result.clone()).unwrap_or_else(|| Err(stopped()))
    }

    pub(super) fn trouble(&self) -> Option<Trouble> {
        self.status.borrow().trouble.clone()
    }
}

impl fmt::Debug for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Candidate").finish_non_exhaustive()
    }
}

fn stopped() -> Error {
    Error::Election { message: "its thread or its runtime has stopped".to_owned() }
}
