//! The file store as MCP resources.

use api::files::{List, Listed, MAX_INLINE, Page, Read};
use api::{Error, ErrorKind};
use hints::Reader;
use rmcp::ErrorData;
use rmcp::model::{
    ListResourcesResult, ReadResourceResult, Resource, ResourceContents, ResourceTemplate,
};
use serde_json::json;

use super::caller::Caller;

const PREFIX: &str = "pitchin://files/";

pub fn template() -> ResourceTemplate {
    ResourceTemplate::new(format!("{PREFIX}{{file_id}}"), "file")
        .with_description(format!("A file of up to {MAX_INLINE} in the file store."))
}

pub async fn list(
    caller: &Caller,
    cursor: Option<String>,
) -> Result<ListResourcesResult, ErrorData> {
    let offset = cursor.map(|cursor| cursor.parse()).transpose();
    let offset = offset.map_err(|_| ErrorData::invalid_params("that is no cursor", None))?;
    let page = caller.ask(List { offset, ..List::default() }).await.map_err(internal)?;
    let resource = |Listed { file_id, name, media_type, size, .. }| {
        let resource = Resource::new(format!("{PREFIX}{}", file_id?), name);
        Some(resource.with_mime_type(media_type?).with_size(size))
    };
    let resources = page.files.into_iter().filter_map(resource).collect();
    let next_cursor = page.next_offset.map(|offset| offset.to_string());
    Ok(ListResourcesResult { next_cursor, ..ListResourcesResult::with_all_items(resources) })
}

pub async fn read(caller: &Caller, uri: String) -> Result<ReadResourceResult, ErrorData> {
    let unknown = |why: String| ErrorData::resource_not_found(why, Some(json!({ "uri": uri })));
    let file_id = uri.strip_prefix(PREFIX).and_then(|id| id.parse().ok());
    let file_id = file_id.ok_or_else(|| unknown(format!("a resource is {PREFIX}FILE_ID")))?;
    let page = caller.ask(Read { file_id, offset: None, length: Some(MAX_INLINE.0) }).await;
    let Page { file, next_offset, text, base64, .. } = page.map_err(|error| match error.code {
        ErrorKind::NotFound => unknown(Reader::Assistant.sentence(&error.into())),
        _ => internal(error),
    })?;
    if next_offset.is_some() {
        let why = format!("the file is over {MAX_INLINE}; use files_read or files_save");
        return Err(ErrorData::invalid_params(why, None));
    }
    let contents = match text {
        Some(text) => ResourceContents::text(text, uri),
        None => ResourceContents::blob(base64.unwrap_or_default(), uri),
    };
    Ok(ReadResourceResult::new(vec![contents.with_mime_type(file.media_type)]))
}

fn internal(error: Error) -> ErrorData {
    ErrorData::internal_error(Reader::Assistant.sentence(&error.into()), None)
}
