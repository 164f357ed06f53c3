//! The kinds of body that a route takes and gives. Each both does the work and describes it.

use api::ErrorKind;
use api::schema::Schema;
use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hints::Reader;
use hyper::upgrade::OnUpgrade;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::validate;
use crate::guard;
use crate::refusal::Refusal;

pub const BYTES: &str = "application/octet-stream";
/// What `Upgrade` must name.
const PROTOCOL: &str = "pitchin";

/// No parameters, or an answer that says nothing more.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Empty {}

pub enum Takes {
    Nothing,
    Json { name: String, schema: Schema },
    Bytes,
}

/// What a handler takes of a request besides its parameters.
pub trait Payload: Sized + 'static {
    fn describe() -> Takes;
    /// `json` has been checked against the description.
    fn take(json: Value, rest: &mut Request) -> Result<Self, Refusal>;
}

impl Payload for () {
    fn describe() -> Takes {
        Takes::Nothing
    }

    fn take(_: Value, _: &mut Request) -> Result<Self, Refusal> {
        Ok(())
    }
}

impl<T: DeserializeOwned + JsonSchema + 'static> Payload for Json<T> {
    fn describe() -> Takes {
        let schema = validate::body(api::schema::of::<T>());
        Takes::Json { name: T::schema_name().into_owned(), schema }
    }

    fn take(json: Value, _: &mut Request) -> Result<Self, Refusal> {
        serde_json::from_value(json).map(Json).map_err(Refusal::malformed)
    }
}

/// A body of raw bytes, which is read as it arrives.
pub struct Upload {
    pub body: Body,
    pub stated_length: Option<u64>,
}

impl Payload for Upload {
    fn describe() -> Takes {
        Takes::Bytes
    }

    fn take(_: Value, rest: &mut Request) -> Result<Self, Refusal> {
        let stated_length = guard::stated_length(rest);
        Ok(Self { body: std::mem::take(rest.body_mut()), stated_length })
    }
}

/// A payload, and the connection once it has been [`Switched`].
pub struct Upgrade<B>(pub B, pub OnUpgrade);

impl<B: Payload> Payload for Upgrade<B> {
    fn describe() -> Takes {
        B::describe()
    }

    fn take(json: Value, rest: &mut Request) -> Result<Self, Refusal> {
        if !guard::text(rest, header::UPGRADE).is_some_and(|it| it.eq_ignore_ascii_case(PROTOCOL)) {
            let why = format!("this route needs `Connection: Upgrade` and `Upgrade: {PROTOCOL}`");
            return Err(ErrorKind::Usage.because(why).into());
        }
        let payload = B::take(json, rest)?;
        Ok(Self(payload, hyper::upgrade::on(rest)))
    }
}

/// What a handler answers with.
pub trait Reply: 'static {
    fn describe(schemas: &mut SchemaGenerator) -> (StatusCode, Value);
    fn respond(self, reader: Reader) -> Response;
}

impl<T: Serialize + JsonSchema + 'static> Reply for Json<T> {
    fn describe(schemas: &mut SchemaGenerator) -> (StatusCode, Value) {
        describe_json(schemas.subschema_for::<T>().to_value())
    }

    fn respond(self, reader: Reader) -> Response {
        respond_json(reader.json(&self.0))
    }
}

fn describe_json(schema: Value) -> (StatusCode, Value) {
    let content = json!({ "application/json": { "schema": schema } });
    (StatusCode::OK, json!({ "description": "It was carried out.", "content": content }))
}

fn respond_json(mut reply: Value) -> Response {
    name_activity(&mut reply);
    if let Some(Value::Array(jobs)) = reply.get_mut("jobs") {
        jobs.iter_mut().for_each(name_activity);
    }
    Json(reply).into_response()
}

/// Makes the activity of a job's record a plain word. `--json` gives some as `{"waiting": […]}`.
fn name_activity(record: &mut Value) {
    if let Some(activity) = record.pointer_mut("/progress/activity")
        && let Some(word) = activity.as_object().and_then(|fields| fields.keys().next().cloned())
    {
        *activity = word.into();
    }
}

/// The answer after which the connection is no longer HTTP.
pub struct Switched;

impl Reply for Switched {
    fn describe(_: &mut SchemaGenerator) -> (StatusCode, Value) {
        let description = format!(
            "The request had `Connection: Upgrade` and `Upgrade: {PROTOCOL}`. The connection now \
             carries frames: a byte for the kind, the payload's length as 4 bytes big-endian, and \
             the payload. The guide to the HTTP API lists the kinds."
        );
        (StatusCode::SWITCHING_PROTOCOLS, json!({ "description": description }))
    }

    fn respond(self, _: Reader) -> Response {
        let headers = [(header::CONNECTION, "Upgrade"), (header::UPGRADE, PROTOCOL)];
        (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
    }
}
