//! The handle through which a simulated handler writes to the world.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::budget::RequestKind;
use super::object::Object;
use super::server::{Arrival, Message, SharedServer, WriteFault};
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
            world.journal.act(Actor::Handler, || format!("asks to {told}, and that is done"));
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

    fn take_fault(&self) -> Option<WriteFault> {
        let mut server = self.server.lock();
        if server.is_live(self.process) { server.take_fault() } else { None }
    }

    /// Waits until the simulation delivers a message. After the process has crashed, it never
    /// returns.
    async fn travel(&self, fault: Option<WriteFault>, delayed_by: WriteFault) {
        let is_delayed = fault == Some(delayed_by);
        let mut sent: Option<InFlight<'_, S>> = None;
        poll_fn(|task| {
            let mut server = self.server.lock();
            let Some(InFlight(_, id)) = &sent else {
                server.messages += 1;
                let (id, waker) = (server.messages, task.waker().clone());
                server.in_flight.push(Message {
                    id,
                    is_delayed,
                    is_write: false,
                    arrival: Arrival::Wake(waker),
                });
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
        let fault = self.client.take_fault();
        self.arrive(fault)
    }

    async fn send(self) -> Result<R, WorldError> {
        let (client, fault) = (self.client, self.client.take_fault());
        client.travel(fault, WriteFault::RequestDelayed).await;
        let answer = self.arrive(fault);
        client.travel(fault, WriteFault::AnswerDelayed).await;
        answer
    }

    fn arrive(self, fault: Option<WriteFault>) -> Result<R, WorldError> {
        let mut server = self.client.server.lock();
        if !server.is_live(self.client.process) {
            return Err(WorldError::NoAnswer);
        }
        server.count(RequestKind::Write);
        let answer = match fault {
            Some(WriteFault::Refused) => Err(WorldError::Refused),
            Some(WriteFault::RequestLost | WriteFault::CrashBefore) => Err(WorldError::NoAnswer),
            _ => server.change(Actor::Handler, self.write),
        };
        let (journal, describe) = (&mut server.world.journal, self.describe);
        match (fault, &answer) {
            (Some(WriteFault::CrashBefore), _) => {
                journal.act(Actor::Handler, || format!("is about to {}", describe()))
            }
            (_, Err(error)) => {
                journal.act(Actor::Handler, || format!("asks to {}, but {error}", describe()))
            }
            _ => {}
        }
        match fault {
            Some(WriteFault::AnswerLost) => journal.note(|| "the answer is lost".to_owned()),
            Some(WriteFault::CrashBefore | WriteFault::CrashAfter) => {
                journal.note(|| "the process crashes".to_owned());
                server.crash(self.client.process);
            }
            _ => return answer,
        }
        Err(WorldError::NoAnswer)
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
