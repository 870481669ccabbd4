//! The errors that the server answers with.

use std::fmt::Display;

use serde_json::{Value, json};

/// The status code of a request that a real server would serve, and this one does not.
const NOT_MODELLED: u16 = 501;

#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) code: u16,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl Refusal {
    pub(crate) fn new(code: u16, reason: &'static str, message: impl Display) -> Self {
        Self { code, reason, message: message.to_string() }
    }

    pub(super) fn bad_request(message: impl Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub(super) fn conflict(message: impl Display) -> Self {
        Self::new(409, "Conflict", message)
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new(422, "Invalid", message)
    }

    pub(crate) fn expired() -> Self {
        Self::new(410, "Expired", "the resource version is too old")
    }

    pub(super) fn not_modelled(what: impl Display) -> Self {
        Self::new(
            NOT_MODELLED,
            "NotModelled",
            format_args!("the simulated cluster does not model {what}"),
        )
    }

    pub(crate) fn is_not_modelled(&self) -> bool {
        self.code == NOT_MODELLED
    }

    pub(crate) fn to_json(&self) -> Value {
        let Self { code, reason, message } = self;
        json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": message})
    }
}

impl From<Refusal> for kube::Error {
    fn from(Refusal { code, reason, message }: Refusal) -> Self {
        Self::Api(kube::core::Status::failure(&message, reason).with_code(code).boxed())
    }
}
