//! Drives the real list/watch state machine on the caller's thread.

use crate::informer::{Command, Input, Session};
use crate::util::hash::Key;

/// Passes `input` to the session, and lets it finish the work that follows. Returns its last
/// command, or `None` if the call in progress goes on.
pub(crate) fn handle_fully<K: Key, T>(
    session: &mut Session<K, T>,
    input: Input<K, T>,
) -> Option<Command> {
    let mut command = session.handle(input);
    while session.is_busy() && !matches!(command, Some(Command::Stop)) {
        command = session.handle(Input::Tick).or(command);
    }
    command
}
