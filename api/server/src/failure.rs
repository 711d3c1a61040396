//! Every way in which a request fails, and its form as a Kubernetes `Status`.

use std::fmt::Display;

use coracle_client::transport::Body;
use coracle_model::{FieldError, Kind};
use http::{Response, StatusCode, header::RETRY_AFTER};
use serde::Serialize;
use serde_json::{Value, json};

use crate::present::json_response;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    code: StatusCode,
    reason: &'static str,
    message: String,
    details: Option<Box<Details>>,
}

#[derive(Debug, Default, Serialize)]
struct Details {
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    group: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    kind: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    causes: Vec<Value>,
    #[serde(rename = "retryAfterSeconds", skip_serializing_if = "Option::is_none")]
    retry_after: Option<u32>,
    /// It goes into the metadata of the `Status`.
    #[serde(skip)]
    continue_token: Option<String>,
}

impl Failure {
    pub(crate) fn new(code: StatusCode, message: impl Display) -> Self {
        let reason = match code.as_u16() {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            406 => "NotAcceptable",
            408 | 504 => "Timeout",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            507 => "InsufficientStorage",
            _ => "InternalError",
        };
        Self { code, reason, message: message.to_string(), details: None }
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn no_such_path() -> Self {
        Self::new(StatusCode::NOT_FOUND, "the server could not find the requested resource")
    }

    pub(crate) fn method_not_allowed() -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "the server does not allow this method on the requested resource")
    }

    pub(crate) fn not_found(kind: &Kind, name: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format_args!("{} {name:?} not found", kind.resource())).about(kind, name)
    }

    pub(crate) fn already_exists(kind: &Kind, name: &str, being_deleted: bool) -> Self {
        let prefix = if being_deleted { "object is being deleted: " } else { "" };
        let message = format!("{prefix}{} {name:?} already exists", kind.resource());
        Self { reason: "AlreadyExists", ..Self::new(StatusCode::CONFLICT, message) }.about(kind, name)
    }

    pub(crate) fn conflict(kind: &Kind, name: &str, why: impl Display) -> Self {
        let message = format!("Operation cannot be fulfilled on {} {name:?}: {why}", kind.resource());
        Self::new(StatusCode::CONFLICT, message).about(kind, name)
    }

    pub(crate) fn forbidden(kind: &Kind, name: &str, why: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, format_args!("{} {name:?} is forbidden: {why}", kind.resource()))
            .about(kind, name)
    }

    /// A 422 for these errors, unless there are none. `kind` is a name such as `Pod` or `ListOptions`.
    pub(crate) fn check(
        group: &'static str,
        kind: &'static str,
        name: &str,
        errors: &[FieldError],
    ) -> Result<(), Self> {
        if errors.is_empty() { Ok(()) } else { Err(Self::invalid(group, kind, name, errors)) }
    }

    /// A 422 for a well-formed patch whose result cannot be read. Kubernetes quotes that result, which may be a
    /// Secret; here the value stays empty, so that the message is safe to log.
    pub(crate) fn bad_patch_result(why: impl Display) -> Self {
        Self::invalid("", "", "", &[FieldError::invalid("patch", &"".into(), why.to_string())])
    }

    fn invalid(group: &'static str, kind: &'static str, name: &str, errors: &[FieldError]) -> Self {
        let lines: Vec<_> = errors.iter().map(FieldError::to_string).collect();
        let listed = match &lines[..] {
            [only] => only.clone(),
            _ => format!("[{}]", lines.join(", ")),
        };
        let dot = if group.is_empty() { "" } else { "." };
        let cause =
            |error: &FieldError| json!({"reason": error.reason(), "message": error.message(), "field": error.path});
        let details = Details {
            name: name.to_owned(),
            group: group.to_owned(),
            kind: kind.to_owned(),
            causes: errors.iter().map(cause).collect(),
            ..Details::default()
        };
        let message = format!("{kind}{dot}{group} {name:?} is invalid: {listed}");
        Self { details: Some(Box::new(details)), ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, message) }
    }

    /// A 422 for a wrong parameter of a request.
    pub(crate) fn check_options(options: &'static str, error: Option<FieldError>) -> Result<(), Self> {
        Self::check("meta.k8s.io", options, "", error.as_slice())
    }

    pub(crate) fn with_cause(mut self, reason: &str, field: &str, message: String) -> Self {
        let mut cause = json!({"message": message});
        for (key, value) in [("reason", reason), ("field", field)].into_iter().filter(|(_, value)| !value.is_empty()) {
            cause[key] = value.into();
        }
        self.details.get_or_insert_default().causes.push(cause);
        self
    }

    /// Has clients repeat the request by themselves.
    pub(crate) fn retry_after(mut self, seconds: u32) -> Self {
        self.details.get_or_insert_default().retry_after = Some(seconds);
        self
    }

    pub(crate) fn without_reason(self) -> Self {
        Self { reason: "", ..self }
    }

    /// Offers a way on from a page that has expired.
    pub(crate) fn continuing_at(mut self, token: String) -> Self {
        self.details.get_or_insert_default().continue_token = Some(token);
        self
    }

    fn about(self, kind: &Kind, name: &str) -> Self {
        self.naming(kind.group, kind.plural, name)
    }

    pub(crate) fn naming(self, group: &str, resource: &str, name: &str) -> Self {
        let details = Details { name: name.into(), group: group.into(), kind: resource.into(), ..Details::default() };
        Self { details: Some(Box::new(details)), ..self }
    }

    pub(crate) fn code(&self) -> StatusCode {
        self.code
    }

    pub(crate) fn status(&self) -> Value {
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "code": self.code.as_u16(),
        });
        if !self.reason.is_empty() {
            status["reason"] = self.reason.into();
        }
        match self.details.as_deref() {
            Some(Details { continue_token: Some(token), .. }) => status["metadata"]["continue"] = json!(token),
            Some(details) => status["details"] = json!(details),
            None => {}
        }
        status
    }

    pub(crate) fn into_response(self) -> Response<Body> {
        let mut response = json_response(self.code, &self.status());
        if let Some(seconds) = self.details.and_then(|details| details.retry_after) {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}

impl From<coracle_store::Error> for Failure {
    fn from(error: coracle_store::Error) -> Self {
        use coracle_store::Error::{Conflict, Full, Gone, Unavailable};
        match error {
            Conflict => Self::new(StatusCode::CONFLICT, error),
            Gone(revision) => {
                Self::new(StatusCode::GONE, format_args!("too old resource version: {revision}; list again"))
            }
            Full(message) => Self::new(StatusCode::INSUFFICIENT_STORAGE, message),
            Unavailable(message) => Self::new(StatusCode::SERVICE_UNAVAILABLE, message).retry_after(1),
        }
    }
}

/// The `Status` that answers a request with no object to return.
pub(crate) fn success(details: Option<Value>) -> Value {
    let mut status = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success"});
    if let Some(details) = details {
        status["details"] = details;
    }
    status
}
