//! A manager's handles of its controllers, with the types of their keys erased.

use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::jobs::{parse, print};
use crate::controller::{self, Handle, KeyReport};
use crate::kube::{ClusterKey, ObjectKey};
use crate::store::{AnyStore, key_text};
use crate::util::hash::Key;

/// A [`Handle`] with any type of key. It gives keys as text.
pub(super) trait AnyController: Send + Sync {
    /// Returns its name, with a number if another controller has that too.
    fn label(&self) -> &str;
    fn is_optional(&self) -> bool;
    fn has_ended(&self) -> bool;
    fn declared(&self) -> Vec<Arc<dyn AnyStore>>;
    fn ready(&self) -> Result<(), controller::Error>;
    fn synced(&self) -> BoxFuture<'_, ()>;
    fn stop(&self, timeout: Duration) -> BoxFuture<'_, ()>;
    fn explain(&self, key: &str) -> Option<KeyReport>;
    fn running(&self) -> Vec<(String, Duration)>;
    fn parked(&self) -> Vec<String>;
    fn hottest(&self) -> Vec<String>;
}

impl<K: Key> AnyController for Handle<K> {
    fn label(&self) -> &str {
        self.label()
    }

    fn is_optional(&self) -> bool {
        self.is_optional()
    }

    fn has_ended(&self) -> bool {
        self.has_ended()
    }

    fn declared(&self) -> Vec<Arc<dyn AnyStore>> {
        self.declared()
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
        // Only a key of the program's own type has to be searched for.
        let search = || self.keys().into_iter().find(|known| key_text(known) == key);
        let key = if has_text::<K>() { parse(key) } else { search() }?;
        Some(self.explain(&key)).filter(|report| report.reason.is_some())
    }

    fn running(&self) -> Vec<(String, Duration)> {
        self.running().iter().map(|(key, age)| (text(key), *age)).collect()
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
    print(key).unwrap_or_else(|| key_text(key))
}

fn has_text<K: Key>() -> bool {
    [TypeId::of::<ObjectKey>(), TypeId::of::<ClusterKey>(), TypeId::of::<String>()]
        .contains(&TypeId::of::<K>())
}
