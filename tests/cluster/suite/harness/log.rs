//! What a handler has said.

use std::sync::{Arc, Mutex};

use deltafifo::controller::{Action, Context, Failure};
use deltafifo::kube::ObjectKey;

use super::until;

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub fn note(&self, line: String) -> Result<Action, Failure> {
        self.0.lock().unwrap().push(line);
        Ok(Action::Done)
    }

    pub fn note_fate<T>(&self, cx: &Context<ObjectKey, T>) -> Result<Action, Failure> {
        let fate = match (cx.object(), cx.deleted(), cx.has_left_selection()) {
            (Some(_), None, false) => "exists",
            (None, Some(_), false) => "was deleted",
            (None, None, true) => "left the selection",
            _ => "is in no known state",
        };
        self.note(format!("{} {fate}", cx.key().name()))
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    pub async fn says(&self, line: &str) {
        until(line, || self.lines(), |lines| lines.iter().any(|it| it == line)).await;
    }
}
