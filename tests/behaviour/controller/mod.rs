//! The controller, through its public API.

mod handler_forms;
