//! `/files`: the file store.

use api::files::{Adopt, Delete, FileInfo, GetLimits, List, Listing, Open};
use api::{Error, ErrorKind};
use axum::Json;
use axum::body::Body;
use protocol::ids::FileId;
use protocol::units::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::io::ReaderStream;

use super::{Answer, MAX_OFFSET, MAX_PAGE};
use crate::refusal::Refusal;
use crate::v1::download::Download;
use crate::v1::shapes::Upload;
use crate::v1::{Caller, spool};

const PIECE_BYTES: usize = 256 << 10;

#[derive(Deserialize, JsonSchema)]
pub struct Naming {
    /// The file's name, such as `sales.csv`. Its ending gives the media type.
    #[schemars(length(min = 1, max = 255))]
    name: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Filter {
    /// Only names that match, such as `*.csv`.
    glob: Option<String>,
    /// How many matches to pass over.
    #[schemars(range(max = MAX_OFFSET))]
    offset: Option<usize>,
    /// The most to return: 100 by default.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
pub struct File {
    /// The id of a file in the store.
    file_id: String,
}

impl File {
    fn id(&self) -> Result<FileId, Error> {
        let parsed = self.file_id.parse::<FileId>();
        parsed.map_err(|error| ErrorKind::NotFound.because(format!("that is no file id: {error}")))
    }
}

pub async fn upload(caller: Caller, Naming { name }: Naming, upload: Upload) -> Answer<FileInfo> {
    let room = Bytes(caller.ask(GetLimits {}).await?.store.largest_file_bytes);
    let spooled = spool::receive(&caller.home, upload, room).await?;
    Ok(Json(caller.ask(Adopt { spooled: spooled.as_os_str().to_owned(), name }).await?))
}

pub async fn list(
    caller: Caller,
    Filter { glob, offset, limit }: Filter,
    (): (),
) -> Answer<Listing> {
    Ok(Json(caller.ask(List { path: None, glob, offset, limit }).await?))
}

pub async fn read(caller: Caller, file: File, (): ()) -> Result<Download, Refusal> {
    let file_id = file.id()?;
    let (FileInfo { name, size, .. }, content) = caller.open(Open { file_id }).await?;
    let body = Body::from_stream(ReaderStream::with_capacity(content, PIECE_BYTES));
    Ok(Download { name, size: Some(size), body })
}

pub async fn delete(caller: Caller, file: File, (): ()) -> Answer<FileInfo> {
    let file_id = file.id()?;
    Ok(Json(caller.ask(Delete { file_id }).await?))
}
