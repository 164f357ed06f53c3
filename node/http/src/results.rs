//! A batch's `results_page` and `csv_url`.

use api::batches::{Format, Render};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use hints::Reader;
use serde::Deserialize;

use super::refusal::Refusal;
use super::{Web, guard};

#[derive(Deserialize)]
pub struct Paging {
    #[serde(default)]
    offset: usize,
}

/// `name` is `ID` or `ID/POSITION`, and ends with `.csv` for the CSV.
pub async fn show(
    State(web): State<Web>,
    Path((key, name)): Path<(String, String)>,
    Query(Paging { offset }): Query<Paging>,
) -> Response {
    let call = parse(&name, offset);
    let Some(call) = call.filter(|call| guard::is_same(&key, &web.address.results_key(call.batch)))
    else {
        let why = "this link is incomplete or out of date; `pitchin job ID` gives a batch's own\n";
        return (StatusCode::FORBIDDEN, why).into_response();
    };
    let format = call.format;
    match web.ask(call).await {
        Ok(csv) if format == Format::Csv => {
            let file = format!("attachment; filename=\"{}\"", name.replace('/', "-"));
            let kind = "text/csv; charset=utf-8".to_owned();
            ([(header::CONTENT_TYPE, kind), (header::CONTENT_DISPOSITION, file)], csv)
                .into_response()
        }
        Ok(page) => Html(page).into_response(),
        Err(error) => {
            let Refusal { status, error } = Refusal::from(error);
            (status, Reader::Terminal.sentence(&error.into())).into_response()
        }
    }
}

fn parse(name: &str, offset: usize) -> Option<Render> {
    let (name, format) = match name.strip_suffix(".csv") {
        Some(name) => (name, Format::Csv),
        None => (name, Format::Page { offset }),
    };
    let (batch, position) = match name.split_once('/') {
        Some((batch, position)) => (batch, Some(position.parse().ok()?)),
        None => (name, None),
    };
    Some(Render { batch: batch.parse().ok()?, position, format })
}
