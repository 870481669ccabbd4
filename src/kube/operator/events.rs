//! Records Events about a run's object.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder};

use super::{Operator, Work, explain};
use crate::controller::Context;
use crate::kube::storable::view;
use crate::kube::{ObjectKey, Storable};

/// The longest note that a server accepts, in bytes.
const MAX_NOTE: usize = 1024;

impl<T: Storable + Send + Sync + 'static> Context<ObjectKey, T> {
    /// Records an Event about this run's object, which `kubectl describe` shows. A failure to record it is
    /// logged, and fails no run.
    ///
    /// Each call is a write, so record a change and not a state. Events of the same type and reason that come
    /// within six minutes count as a series, which keeps its first note. A note is cut off at 1 KiB. It needs
    /// `create` and `patch` on `events.events.k8s.io`.
    pub async fn event(&self, type_: EventType, reason: &str, note: impl Into<String>) {
        let mut note: String = note.into();
        note.truncate(note.floor_char_boundary(MAX_NOTE));
        let (action, note) = ("Reconcile".to_owned(), Some(note));
        let event = Event { type_, reason: reason.to_owned(), note, action, secondary: None };
        if let Err(error) = self.publish(&event).await {
            self.caller()
                .warn(format_args!("cannot record {reason:?} in events.events.k8s.io: {error}"));
        }
    }

    async fn publish(&self, event: &Event) -> Result<(), String> {
        let Operator { origin, name, recorder, .. } =
            Work::of(self).map_err(|it| it.to_string())?.operator;
        let regarding = ObjectReference {
            api_version: Some(origin.resource.api_version.clone()),
            kind: Some(origin.resource.kind.clone()),
            namespace: self.key().namespace().map(str::to_owned),
            name: Some(self.key().name().to_owned()),
            uid: self.last_known().and_then(|object| view(&**object).uid.map(str::to_owned)),
            ..ObjectReference::default()
        };
        let recorder =
            recorder.get_or_init(|| Recorder::new(origin.cache.client(), name.as_str().into()));
        self.scope(recorder.publish(event, &regarding)).await.map_err(|error| explain(&error))
    }
}
