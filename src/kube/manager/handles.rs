//! A manager's handles of its controllers, with the types of their keys erased.

use std::any::Any;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::controller::{self, Handle, KeyReport};
use crate::kube::ObjectKey;
use crate::store::key_text;
use crate::util::hash::Key;

/// A [`Handle`] with any type of key. It gives keys as text.
pub(super) trait AnyController: Send + Sync {
    fn name(&self) -> &str;
    fn ready(&self) -> Result<(), controller::Error>;
    fn synced(&self) -> BoxFuture<'_, ()>;
    fn stop(&self, timeout: Duration) -> BoxFuture<'_, ()>;
    fn explain(&self, key: &str) -> Option<KeyReport>;
    fn running(&self) -> Vec<String>;
    fn parked(&self) -> Vec<String>;
    fn hottest(&self) -> Vec<String>;
}

impl<K: Key> AnyController for Handle<K> {
    fn name(&self) -> &str {
        self.name()
    }

    fn ready(&self) -> Result<(), controller::Error> {
        self.ready()
    }

    fn synced(&self) -> BoxFuture<'_, ()> {
        self.synced().boxed()
    }

    fn stop(&self, timeout: Duration) -> BoxFuture<'_, ()> {
        self.stop_async(timeout).map(drop).boxed()
    }

    fn explain(&self, key: &str) -> Option<KeyReport> {
        self.keys().iter().find(|known| text(*known) == key).map(|key| self.explain(key))
    }

    fn running(&self) -> Vec<String> {
        self.running().iter().map(text).collect()
    }

    fn parked(&self) -> Vec<String> {
        let parked = self.parked().into_iter().take(100);
        parked
            .map(|parked| {
                format!(
                    "{} after attempt {}: {}",
                    text(&parked.work),
                    parked.attempts,
                    parked.error
                )
            })
            .collect()
    }

    fn hottest(&self) -> Vec<String> {
        let hottest = self.hottest(20).into_iter();
        hottest
            .map(|hot| {
                format!(
                    "{} runs {:.1} times a minute: {}",
                    text(&hot.key),
                    hot.runs_per_minute,
                    hot.reason
                )
            })
            .collect()
    }
}

fn text<K: Key>(key: &K) -> String {
    (key as &dyn Any).downcast_ref().map_or_else(|| key_text(key), ObjectKey::to_string)
}
