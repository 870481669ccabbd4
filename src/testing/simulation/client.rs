//! The handle through which a simulated handler writes to the world.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::budget::RequestKind;
use super::object::Object;
use super::server::{Arrival, Injected, SharedServer, Ticket};
use super::world::{Actor, World, WorldError};
use crate::controller::Context;
use crate::store::Reader;
use crate::type_name::short_type_name;
use crate::util::hash::Key;

/// A handler's connection to the [`World`], from [`Process::client`](super::Process::client).
///
/// At each write the simulation can run other handlers, fail the write, lose its response, or crash
/// the process. The write methods match those of `World`. A client is cheap to clone.
pub struct Client<S = ()> {
    server: SharedServer<S>,
    process: u64,
}

impl<S: Send + 'static> Client<S> {
    pub(super) fn new(server: &SharedServer<S>, process: u64) -> Self {
        Self { server: Arc::clone(server), process }
    }

    /// Reads the world directly, so the result is not affected by any store's lag.
    pub fn read<R>(&self, read: impl FnOnce(&World<S>) -> R) -> R {
        let mut server = self.server.lock();
        if server.is_live(self.process) {
            server.count(RequestKind::Read);
        }
        read(&server.world)
    }

    /// Returns a new name, as [`World::generate_name`] does.
    #[must_use]
    pub fn generate_name(&self, prefix: &str) -> String {
        self.server.lock().world.generate_name(prefix)
    }

    /// Returns a request that calls [`World::create`].
    pub fn create<T: Object>(&self, object: T) -> Request<'_, S, Arc<T>> {
        self.object_request("create", object.key(), |world| world.create(object))
    }

    /// Returns a request that calls [`World::update`].
    pub fn update<T: Object>(&self, object: T) -> Request<'_, S, Arc<T>> {
        self.object_request("update", object.key(), |world| world.update(object))
    }

    /// Returns a request that calls [`World::patch`].
    pub fn patch<'a, T: Object>(
        &'a self,
        key: &'a T::Key,
        edit: impl FnOnce(&mut T) + Send + 'a,
    ) -> Request<'a, S, Arc<T>> {
        self.object_request("update", key.clone(), |world| world.patch(key, edit))
    }

    /// Returns a request that calls [`World::delete`].
    pub fn delete<'a, T: Object>(&'a self, object: &'a T) -> Request<'a, S, Arc<T>> {
        self.object_request("delete", object.key(), |world| world.delete(object))
    }

    /// Returns a request that calls [`World::delete_key`].
    pub fn delete_key<'a, T: Object>(&'a self, key: &'a T::Key) -> Request<'a, S, Arc<T>> {
        self.object_request("delete", key.clone(), |world| world.delete_key(key))
    }

    /// Returns a request that changes the [external state](World::outside). `action` describes the
    /// change for a failure report, in words that can follow "asks to", such as `"insert a row"`.
    pub fn outside<'a, R>(
        &'a self,
        action: impl Into<String>,
        change: impl FnOnce(&mut S) -> R + Send + 'a,
    ) -> Request<'a, S, R> {
        let action = action.into();
        let told = action.clone();
        let write = move |world: &mut World<S>| {
            world.journal.act(Actor::Program, || format!("asks to {told}, and that is done"));
            world.outside_writes += 1;
            Ok(change(&mut world.outside))
        };
        Request { client: self, describe: Box::new(move || action.clone()), write: Box::new(write) }
    }

    fn object_request<'a, T: Object>(
        &'a self,
        verb: &'static str,
        key: T::Key,
        write: impl FnOnce(&mut World<S>) -> Result<Arc<T>, WorldError> + Send + 'a,
    ) -> Request<'a, S, Arc<T>> {
        let describe = Box::new(move || format!("{verb} {} {key:?}", short_type_name::<T>()));
        Request { client: self, describe, write: Box::new(write) }
    }

    fn ticket(&self) -> Ticket {
        let ticket = self.server.lock().send(self.process, RequestKind::Write);
        // The write belongs to its sender, so it cannot land once that has gone on.
        let fault = ticket
            .fault
            .map(|it| if it == Injected::LandsLate { Injected::AnswerLost } else { it });
        Ticket { fault, ..ticket }
    }

    /// Waits until the simulation delivers a message. After the process has crashed, it never
    /// returns.
    async fn travel(&self, fault: Option<Injected>, delayed_by: Injected) {
        let is_delayed = fault == Some(delayed_by);
        let mut sent: Option<InFlight<'_, S>> = None;
        poll_fn(|task| {
            let mut server = self.server.lock();
            let Some(InFlight(_, id)) = &sent else {
                let (is_write, arrival) =
                    (delayed_by == Injected::RequestDelayed, Arrival::Wake(task.waker().clone()));
                let id = server.post(is_delayed, is_write, arrival);
                sent = Some(InFlight(&self.server, id));
                return Poll::Pending;
            };
            let is_on_its_way = server.in_flight.iter().any(|message| message.id == *id);
            if is_on_its_way || !server.is_live(self.process) {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        })
        .await;
    }
}

/// Withdraws a message if its handler is cancelled.
struct InFlight<'a, S>(&'a SharedServer<S>, u64);

impl<S> Drop for InFlight<'_, S> {
    fn drop(&mut self) {
        self.0.lock().in_flight.retain(|message| message.id != self.1);
    }
}

type Write<'a, S, R> = Box<dyn FnOnce(&mut World<S>) -> Result<R, WorldError> + Send + 'a>;

/// A write that has not been sent yet. Await it, or use one of its methods.
#[must_use = "a request does nothing until it is awaited"]
pub struct Request<'a, S, R> {
    client: &'a Client<S>,
    describe: Box<dyn Fn() -> String + Send>,
    write: Write<'a, S, R>,
}

impl<S: Send + 'static, R> Request<'_, S, R> {
    /// Makes the write immediately, for a handler that is not async. The write can still fail or
    /// crash the process, but no other handler runs meanwhile.
    ///
    /// # Errors
    ///
    /// Returns the error of the [`World`]'s method, or an injected fault. After a crash, every
    /// write fails.
    pub fn blocking(self) -> Result<R, WorldError> {
        let ticket = self.client.ticket();
        self.arrive(ticket)
    }

    async fn send(self) -> Result<R, WorldError> {
        let (client, ticket) = (self.client, self.client.ticket());
        client.travel(ticket.fault, Injected::RequestDelayed).await;
        let answer = self.arrive(ticket);
        client.travel(ticket.fault, Injected::AnswerDelayed).await;
        answer
    }

    fn arrive(self, ticket: Ticket) -> Result<R, WorldError> {
        let (mut server, Self { describe, write, .. }) = (self.client.server.lock(), self);
        if !server.is_live(ticket.process) {
            return Err(WorldError::NoAnswer);
        }
        server.serve(ticket, &describe, |world| {
            let tell = |error: &WorldError| format!("asks to {}, but {error}", describe());
            write(world).inspect_err(|error| world.journal.act(Actor::Program, || tell(error)))
        })?
    }
}

impl<S: Send + 'static, T: Object> Request<'_, S, Arc<T>> {
    /// Makes the write and announces it to the handler's context, so that the key's next run sees
    /// it. `Context::write` does the same for a request to Kubernetes.
    ///
    /// # Errors
    ///
    /// Returns the error of the [`World`]'s method, or an injected fault.
    pub async fn through<K: Key, U>(
        self,
        cx: &Context<K, U>,
        store: &Reader<T::Key, T>,
    ) -> Result<Arc<T>, WorldError> {
        let write = cx.begin_write(store);
        let answer = self.send().await;
        match &answer {
            Ok(object) => write.committed(&object.key(), &object.stamp().version.to_string()),
            Err(WorldError::NoAnswer) => drop(write),
            Err(_) => write.refused(),
        }
        answer
    }
}

impl<'a, S: Send + 'static, R: Send + 'a> IntoFuture for Request<'a, S, R> {
    type Output = Result<R, WorldError>;
    type IntoFuture = std::pin::Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send())
    }
}

impl<S> Clone for Client<S> {
    fn clone(&self) -> Self {
        Self { server: Arc::clone(&self.server), ..*self }
    }
}

impl<S> fmt::Debug for Client<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

impl<S, R> fmt::Debug for Request<'_, S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&(self.describe)()).finish()
    }
}
