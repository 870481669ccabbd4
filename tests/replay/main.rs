//! The `replay` example, run as a user runs it.

mod command_line;
mod faults;
mod formats;
mod lists;
mod outage;
mod pipes;
mod support;
