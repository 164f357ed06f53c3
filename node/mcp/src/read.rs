//! `files_read`, for a stored file or for a path in an allowed folder.

use api::files::{Read, ReadPath, Upload};
use api::{Error, schema};
use protocol::ids::FileId;
use schemars::JsonSchema;
use serde::Deserialize;

use super::caller::Caller;
use super::picture;
use super::present::Answer;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    /// A file in the store.
    #[schemars(with = "Option<String>")]
    file_id: Option<FileId>,
    /// Or the absolute path of a file in an allowed folder.
    path: Option<String>,
    /// The first byte to return: the `next_offset` of the page before.
    offset: Option<u64>,
    /// The most bytes to return: 32 KiB by default, and at most 8 MiB.
    length: Option<u64>,
}

impl Caller {
    pub async fn read_file(&self, call: ReadFile) -> Result<Answer, Error> {
        let ReadFile { file_id, path, offset, length } = call;
        let file_id = match (file_id, path) {
            (Some(file_id), None) => file_id,
            (None, Some(path)) => {
                let page = self.ask(ReadPath { path: path.clone(), offset, length }).await?;
                let is_picture = mime_guess::from_path(&path).first_raw().is_some_and(|kind| {
                    matches!(kind, "image/png" | "image/jpeg" | "image/gif" | "image/webp")
                });
                if !is_picture || offset.or(length).is_some() || page.size > picture::MAX_FILE.0 {
                    return Ok(Answer::of(page));
                }
                self.ask(Upload { path: Some(path), ..Upload::default() }).await?.file_id
            }
            _ => return Err(schema::refusal("give exactly one of file_id and path")),
        };
        self.read_stored(Read { file_id, offset, length }).await
    }
}
