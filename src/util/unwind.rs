//! Runs user code, and keeps its panics from unwinding through the crate.

use std::any::Any;
use std::error::Error;
use std::fmt::Display;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;

use futures_util::FutureExt;
use smallvec::SmallVec;

/// A caught panic.
#[derive(Debug, thiserror::Error)]
#[error("panicked: {0}")]
pub(crate) struct Panic(String);

impl From<Box<dyn Any + Send>> for Panic {
    #[cold]
    fn from(payload: Box<dyn Any + Send>) -> Self {
        let message = match (payload.downcast_ref::<&str>(), payload.downcast_ref::<String>()) {
            (Some(text), _) => (*text).to_owned(),
            (_, Some(text)) => text.clone(),
            _ => "no message".to_owned(),
        };
        // Dropping the payload may panic with another such payload, so the second is leaked.
        if let Err(again) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
            std::mem::forget(again);
        }
        Self(message)
    }
}

/// Runs `code` and catches its panic. This is unwind-safe because callers hold no lock and have no
/// half-changed state.
#[inline]
pub(crate) fn catch<R>(code: impl FnOnce() -> R) -> Result<R, Panic> {
    catch_unwind(AssertUnwindSafe(code)).map_err(Panic::from)
}

/// Like [`catch`], for each poll of a future.
pub(crate) async fn catch_async<R>(future: impl Future<Output = R>) -> Result<R, Panic> {
    AssertUnwindSafe(future).catch_unwind().await.map_err(Panic::from)
}

/// Runs `code` and ignores its panic, which the panic hook has already reported.
#[inline]
pub(crate) fn contain(code: impl FnOnce()) {
    let _ = catch(code);
}

#[inline]
pub(crate) fn discard<T>(value: T) {
    contain(|| drop(value));
}

/// A value of the user's, whose `Drop` may panic. That panic is caught, so a collection of these is
/// dropped like any other. Without it, a second panic during the first would abort the process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DropGuard<X>(Option<X>);

/// Objects that were displaced under a lock, and are dropped once it is released.
pub(crate) type Displaced<T> = SmallVec<[DropGuard<Arc<T>>; 2]>;

#[expect(clippy::expect_used, reason = "only the end of a guard empties it")]
fn guarded<X>(value: Option<X>) -> X {
    value.expect("a guard holds its value")
}

impl<X> DropGuard<X> {
    #[inline]
    pub(crate) fn new(value: X) -> Self {
        Self(Some(value))
    }

    #[inline]
    pub(crate) fn into_inner(mut self) -> X {
        guarded(self.0.take())
    }
}

impl<X> Deref for DropGuard<X> {
    type Target = X;

    #[inline]
    fn deref(&self) -> &X {
        guarded(self.0.as_ref())
    }
}

impl<X> DerefMut for DropGuard<X> {
    #[inline]
    fn deref_mut(&mut self) -> &mut X {
        guarded(self.0.as_mut())
    }
}

impl<X> Drop for DropGuard<X> {
    #[inline]
    fn drop(&mut self) {
        discard(self.0.take());
    }
}

pub(crate) fn wake_all(wakers: impl IntoIterator<Item = Waker>) {
    for waker in wakers {
        contain(|| waker.wake());
    }
}

/// Formats an error in the alternate form, in which `anyhow` and similar types print their causes.
pub(crate) fn describe(error: impl Display) -> String {
    catch(move || format!("{error:#}")).unwrap_or_else(|panic| panic.to_string())
}

/// Formats an error and its causes on one line.
pub(crate) fn describe_chain(error: &dyn Error) -> String {
    /// Limits the number of causes, because a chain of `source`s may be cyclic.
    const DEPTH: usize = 8;

    let chain = || {
        let mut line = error.to_string();
        for cause in std::iter::successors(error.source(), |&cause| cause.source()).take(DEPTH) {
            let text = cause.to_string();
            if !line.contains(&text) {
                line = format!("{line}: {text}");
            }
        }
        line
    };
    catch(chain).unwrap_or_else(|panic| panic.to_string())
}
