//! `/metrics`, for Prometheus.

use api::node::GetMetrics;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::sync::mpsc;

use super::Web;

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn show(State(web): State<Web>) -> Response {
    let (unheard, _) = mpsc::channel(1);
    match web.api.ask(GetMetrics, unheard).await {
        Ok(page) => ([(header::CONTENT_TYPE, FORMAT)], page).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.message).into_response(),
    }
}
