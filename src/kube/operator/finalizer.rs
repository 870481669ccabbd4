//! Holds an object's deletion up until the handler has cleaned up after it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use serde_json::json;

use super::{ApplyError, Work};
use crate::controller::{Context, Controller, Failure, Finalizer};
use crate::kube::storable::view;
use crate::kube::{ObjectKey, Storable};

type Cx<T> = Context<ObjectKey, T>;

impl<T: Storable + Send + Sync + 'static> Controller<ObjectKey, T> {
    /// Keeps each object from going away until the handler has cleaned up after it, however long the program
    /// is down. `name` must have a domain, as in `example.com/database`.
    ///
    /// The finalizer is added before the handler first sees the object. Once the object's deletion has begun,
    /// the handler runs as for any deletion: [`object`](Context::object) is `None`, and
    /// [`deleted`](Context::deleted) has the object. The finalizer is removed when such a run succeeds with
    /// anything but [`NotReady`](crate::controller::Action::NotReady).
    ///
    /// The primary store must come from a [`Cache`](crate::kube::Cache), and the client needs `patch` on its
    /// type. An object that leaves the store's selector keeps the finalizer, because it is still owed its
    /// clean-up. Give each controller of a type its own finalizer.
    pub fn finalizer(mut self, name: impl Into<String>) -> Self {
        self.finalizer = Some(Arc::new(Named(name.into())));
        self
    }
}

struct Named(String);

/// The fact that the clean-up after the object with this uid has succeeded.
#[derive(Hash)]
struct CleanedUp<'a>(Option<&'a str>);

impl<T: Storable + Send + Sync + 'static> Finalizer<ObjectKey, T> for Named {
    fn before(&self, cx: Cx<T>) -> BoxFuture<'_, Result<Option<Cx<T>>, Failure>> {
        Box::pin(async move {
            let (work, Some(object)) = (Work::of(&cx)?, cx.last_known()) else {
                return Ok(Some(cx));
            };
            let meta = view(&**object);
            let is_clean = || work.recalls(CleanedUp(meta.uid));
            if cx.object().is_none() {
                return Ok((!is_clean()).then(|| cx.clone()));
            }
            match (meta.finalizers.contains(&self.0), meta.deletion) {
                (true, None) => return Ok(Some(cx)),
                (true, Some(_)) if !is_clean() => {
                    return Ok(Some(cx.as_deletion_of(Arc::clone(object))));
                }
                (true, Some(_)) => self.set(&work, object, false).await?,
                // That change brings the next run, which no filter hides.
                (false, None) => self.set(&work, object, true).await?,
                // It is too late to add one. Any clean-up that is still owed follows the deletion.
                (false, Some(_)) => {}
            }
            Ok(None)
        })
    }

    fn after(&self, cx: Cx<T>) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async move {
            if let Some(object) = cx.object().filter(|object| view(&**object).deletion.is_some()) {
                let work = Work::of(&cx)?;
                work.note(CleanedUp(view(&*object).uid));
                self.set(&work, &object, false).await?;
            }
            Ok(())
        })
    }
}

impl Named {
    /// Adds or removes the finalizer. It fails if the finalizers have changed, but after no other change.
    async fn set<T: Storable + Send + Sync + 'static>(
        &self,
        work: &Work<'_, T>,
        object: &T,
        is_wanted: bool,
    ) -> Result<(), ApplyError> {
        let (meta, path) = (view(object), "/metadata/finalizers");
        let others = meta.finalizers.iter().filter(|name| **name != self.0);
        let patch = Patch::Merge(json!([
            {"op": "test", "path": "/metadata/uid", "value": meta.uid},
            {"op": "test", "path": path, "value": Some(meta.finalizers).filter(|all| !all.is_empty())},
            {"op": "add", "path": path, "value": Vec::from_iter(others.chain(is_wanted.then_some(&self.0)))},
        ]));
        let build = |requests: Request, _: Option<&str>| {
            let mut request =
                requests.patch(work.cx.key().name(), &PatchParams::default(), &patch)?;
            request
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static("application/json-patch+json"));
            Ok(request)
        };
        work.patch_own(object, "", build).await.map(drop)
    }
}
