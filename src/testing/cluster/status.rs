//! The errors that the server answers with.

use std::fmt::Display;

use serde_json::{Value, json};

/// The status code of a request that a real server would serve, and this one does not.
const NOT_MODELLED: u16 = 501;

#[derive(Clone, Debug)]
pub(crate) struct Status {
    pub(crate) code: u16,
    pub(crate) reason: String,
    pub(crate) message: String,
}

impl Status {
    pub(crate) fn new(code: u16, reason: &str, message: impl Display) -> Self {
        Self { code, reason: reason.to_owned(), message: message.to_string() }
    }

    /// Returns a status with the reason that a real server gives for `code`.
    pub(crate) fn with_code(code: u16, message: impl Display) -> Self {
        let usual = || http::StatusCode::from_u16(code).ok()?.canonical_reason();
        let reason = match code {
            410 => "Expired",
            422 => "Invalid",
            500 => "InternalError",
            NOT_MODELLED => "NotModelled",
            504 => "Timeout",
            _ => usual().unwrap_or_default(),
        };
        Self::new(code, &reason.replace(' ', ""), message)
    }

    pub(super) fn bad_request(message: impl Display) -> Self {
        Self::with_code(400, message)
    }

    pub(super) fn forbidden(message: impl Display) -> Self {
        Self::with_code(403, message)
    }

    pub(super) fn not_found(message: impl Display) -> Self {
        Self::with_code(404, message)
    }

    pub(super) fn conflict(message: impl Display) -> Self {
        Self::with_code(409, message)
    }

    pub(crate) fn expired() -> Self {
        Self::with_code(410, "the resource version is too old")
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Self::with_code(422, message)
    }

    pub(super) fn internal(message: impl Display) -> Self {
        Self::with_code(500, message)
    }

    pub(super) fn not_modelled(what: impl Display) -> Self {
        Self::with_code(NOT_MODELLED, format_args!("the simulated cluster does not model {what}"))
    }

    pub(crate) fn is_not_modelled(&self) -> bool {
        self.code == NOT_MODELLED
    }

    pub(crate) fn to_json(&self) -> Value {
        let Self { code, reason, message } = self;
        let reason = Some(reason).filter(|reason| !reason.is_empty());
        json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": message})
    }
}

impl From<Status> for kube::Error {
    fn from(Status { code, reason, message }: Status) -> Self {
        Self::Api(kube::core::Status::failure(&message, &reason).with_code(code).boxed())
    }
}
