//! One route: its handler, and the schemas that the handler's types give.

use api::ErrorKind;
use api::schema::Schema;
use axum::extract::{FromRequestParts, Query, RawPathParams, Request};
use axum::http::{Method, StatusCode, header};
use axum::response::Response;
use futures::future::BoxFuture;
use protocol::units::Bytes;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::shapes::{Payload, Reply, Takes};
use super::{Caller, Rights, validate};
use crate::refusal::Refusal;

/// The largest JSON body.
pub const MAX_JSON: Bytes = Bytes::mib(32);

type Answering = BoxFuture<'static, Result<Response, Refusal>>;
/// Takes the checked parameters and JSON body, and the rest of the request.
type Handler =
    Box<dyn Fn(Caller, Value, Value, &mut Request) -> Result<Answering, Refusal> + Send + Sync>;

pub struct Route {
    pub method: Method,
    /// Below the prefix, with `{name}` for a parameter.
    pub path: &'static str,
    /// OpenAPI's `operationId`.
    pub name: &'static str,
    pub summary: &'static str,
    pub is_for_dashboard: bool,
    /// The parameters of the path and the query, as one object.
    pub parameters: Schema,
    pub takes: Takes,
    /// The status of a success, and OpenAPI's description of that response.
    pub gives: fn(&mut SchemaGenerator) -> (StatusCode, Value),
    handler: Handler,
}

impl Route {
    pub fn new<P, B, R, F>(
        (method, path): (Method, &'static str),
        name: &'static str,
        summary: &'static str,
        handler: impl Fn(Caller, P, B) -> F + Send + Sync + 'static,
    ) -> Self
    where
        P: DeserializeOwned + JsonSchema + 'static,
        B: Payload,
        R: Reply,
        F: Future<Output = Result<R, Refusal>> + Send + 'static,
    {
        let handler = move |caller: Caller,
                            parameters: Value,
                            json: Value,
                            rest: &mut Request|
              -> Result<Answering, Refusal> {
            let parameters = serde_json::from_value(parameters).map_err(Refusal::malformed)?;
            let reader = caller.reader();
            let handling = handler(caller, parameters, B::take(json, rest)?);
            Ok(Box::pin(async move { handling.await.map(|reply| reply.respond(reader)) }))
        };
        Self {
            method,
            path,
            name,
            summary,
            is_for_dashboard: false,
            parameters: validate::parameters(api::schema::of::<P>()),
            takes: B::describe(),
            gives: R::describe,
            handler: Box::new(handler),
        }
    }

    /// Lets the dashboard use it too.
    pub fn for_dashboard(self) -> Self {
        Self { is_for_dashboard: true, ..self }
    }

    pub fn has_in_path(&self, parameter: &str) -> bool {
        self.path.contains(&format!("{{{parameter}}}"))
    }

    pub async fn answer(&self, caller: Caller, request: &mut Request) -> Result<Response, Refusal> {
        let parameters = self.read_parameters(request).await?;
        let mut json = Value::Null;
        if let Takes::Json { schema, .. } = &self.takes {
            json = read_json(request).await?;
            validate::check(schema, &mut json, "").map_err(Refusal::malformed)?;
        }
        let has_options = json.as_object().is_some_and(|fields| !fields.is_empty());
        if caller.rights == Rights::Dashboard && has_options {
            return Err(ErrorKind::NotAllowed.because("the dashboard cannot state options").into());
        }
        let answering = (self.handler)(caller, parameters, json, request)?;
        answering.await
    }

    async fn read_parameters(&self, request: &mut Request) -> Result<Value, Refusal> {
        let (mut head, body) = std::mem::take(request).into_parts();
        let in_path = RawPathParams::from_request_parts(&mut head, &()).await;
        *request = Request::from_parts(head, body);
        let in_path = in_path.map_err(Refusal::malformed)?;
        let Query(in_query) = Query::<Vec<(String, String)>>::try_from_uri(request.uri())
            .map_err(Refusal::malformed)?;
        // The prefix may have a parameter of its own.
        let in_path = in_path.iter().filter(|(name, _)| self.has_in_path(name));
        let in_query = in_query.iter().map(|(name, text)| (name.as_str(), text.as_str()));
        let mut fields = Map::new();
        for (name, text) in in_path.chain(in_query) {
            let value = validate::typed(&self.parameters, name, text);
            if fields.insert(name.into(), value).is_some() {
                return Err(Refusal::malformed(format_args!("`{name}` is given twice")));
            }
        }
        let mut parameters = Value::Object(fields);
        validate::check(&self.parameters, &mut parameters, "").map_err(Refusal::malformed)?;
        Ok(parameters)
    }
}

async fn read_json(request: &mut Request) -> Result<Value, Refusal> {
    let kind = crate::guard::text(request, header::CONTENT_TYPE).unwrap_or_default();
    let essence = kind.split(';').next().unwrap_or_default().trim();
    if !essence.eq_ignore_ascii_case("application/json") {
        let error = ErrorKind::Usage.because("send a body with `Content-Type: application/json`");
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, error));
    }
    let too_large = || {
        let error = ErrorKind::Usage.because(format_args!("the body is over {MAX_JSON}"));
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, error)
    };
    if crate::guard::stated_length(request).is_some_and(|length| length > MAX_JSON.0) {
        return Err(too_large());
    }
    // The only other failure is a lost connection, on which no answer arrives.
    let body = std::mem::take(request.body_mut());
    let bytes = axum::body::to_bytes(body, MAX_JSON.0 as usize).await.map_err(|_| too_large())?;
    serde_json::from_slice(&bytes)
        .map_err(|error| Refusal::malformed(format_args!("the body is not JSON: {error}")))
}
