//! The calls about the file store and the allowed folders. Every path must lie in an allowed folder.
//!
//! These types give MCP its schemas, so their comments are written for an assistant.

use std::ffi::OsString;

use jiff::Timestamp;
use protocol::ids::FileId;
use protocol::units::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{StreamCall, calls};

calls! {
    Upload = "file.upload" => FileInfo;
    Adopt = "file.adopt" => FileInfo;
    Open = "file.open" => FileInfo;
    List = "file.list" => Listing;
    Read = "file.read" => Page;
    ReadPath = "file.read_path" => PathPage;
    Save = "file.save" => Saved;
    Delete = "file.delete" => FileInfo;
    GetLimits = "file.limits" => Limits;
}

impl StreamCall for Open {}

/// The most that may be given as `text` or `base64`, and the most that one [`Read`] returns.
pub const MAX_INLINE: Bytes = Bytes::mib(8);

/// A file in the store.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FileInfo {
    /// Names the file to other tools: the first 32 digits of its BLAKE3 hash.
    #[schemars(with = "String")]
    pub file_id: FileId,
    /// The name that it was given last.
    pub name: String,
    /// Other names that the same bytes were stored under.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_names: Vec<String>,
    /// Such as `text/csv`.
    pub media_type: String,
    /// In bytes.
    pub size: u64,
    /// When it is deleted, unless it is used before. A full store drops it sooner.
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
}

/// Puts a file in the store. Give exactly one of `text`, `base64` and `path`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    /// The file's name, such as `sales.csv`; its ending gives the media type. With `path`, it
    /// defaults to that file's name.
    pub name: Option<String>,
    /// The content as text, up to 8 MiB.
    pub text: Option<String>,
    /// The content in base64, up to 8 MiB once decoded.
    pub base64: Option<String>,
    /// The absolute path of a file in an allowed folder, of any size that the store can hold.
    pub path: Option<String>,
}

/// Puts a file in the store with no copy. The caller then deletes its own name for it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Adopt {
    /// A file in the home's spool folder, which is never written again.
    pub spooled: OsString,
    /// As in [`Upload::name`].
    pub name: String,
}

/// The stream is the content of a file in the store.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Open {
    pub file_id: FileId,
}

/// Lists the store, the most recently used first, or an allowed folder by name.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// The absolute path of an allowed folder, or of a folder in one. Leave it out for the store.
    pub path: Option<String>,
    /// Only names that match, such as `*.csv`. In a folder, `**/*.csv` looks in subfolders too.
    pub glob: Option<String>,
    /// How many matches to pass over: the `next_offset` of the page before.
    pub offset: Option<usize>,
    /// The most to return: 100 by default, and at most 1,000.
    pub limit: Option<usize>,
}

/// A page of files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    /// This page.
    pub files: Vec<Listed>,
    /// How many match, on all pages.
    pub total: usize,
    /// The `offset` of the next page, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<usize>,
    /// Whether part of the folder was too large, too deep or closed. List a subfolder for the rest.
    pub incomplete: bool,
}

/// A file in the store, or something in an allowed folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    /// Its name; in a folder, its path from there.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// In bytes; 0 for all but a file.
    pub size: u64,
    /// In the store: its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub file_id: Option<FileId>,
    /// In the store: its media type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub media_type: Option<String>,
    /// In a folder: its absolute path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// In a folder: when it was last written.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub modified_at: Option<Timestamp>,
}

/// What something in a folder is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link.
    Link,
    /// A pipe, a socket or a device.
    Other,
}

/// Reads part of a file in the store.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Read {
    /// Which file.
    #[schemars(with = "String")]
    pub file_id: FileId,
    /// The first byte to return: the `next_offset` of the page before.
    pub offset: Option<u64>,
    /// The most bytes to return: 32 KiB by default, and at most 8 MiB.
    pub length: Option<u64>,
}

/// Part of a file, as `text` if it is text and else as `base64`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Page {
    /// The whole file.
    #[serde(flatten)]
    pub file: FileInfo,
    /// Where this part starts.
    pub offset: u64,
    /// Where the next part starts, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<u64>,
    /// The part, if it is UTF-8 text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The part, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
}

/// Reads part of a file in an allowed folder, as [`Read`] does.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReadPath {
    pub path: String,
    pub offset: Option<u64>,
    pub length: Option<u64>,
}

/// Part of a file in an allowed folder. Its fields mean what those of a [`Page`] do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathPage {
    /// Where the path has led.
    pub path: String,
    pub size: u64,
    pub offset: u64,
    pub next_offset: Option<u64>,
    pub text: Option<String>,
    pub base64: Option<String>,
}

/// Copies a file from the store to an allowed folder.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Save {
    /// Which file.
    #[schemars(with = "String")]
    pub file_id: FileId,
    /// An absolute path in an allowed folder. If it is a folder or ends with a slash, the file
    /// keeps its name. Missing folders are made.
    pub path: String,
    /// Whether it may replace a file that is there.
    #[serde(default)]
    pub overwrite: bool,
}

/// A file that was saved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Saved {
    /// Which file. It is still in the store.
    #[schemars(with = "String")]
    pub file_id: FileId,
    /// Where the copy is.
    pub path: String,
    /// In bytes.
    pub size: u64,
}

/// Deletes a file from the store, unless an unfinished job needs it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    /// Which file.
    #[schemars(with = "String")]
    pub file_id: FileId,
}

/// How much can be carried and kept right now.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct GetLimits {}

/// How much can be carried and kept right now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    /// The most that one job can hold, inputs and outputs together, on the roomiest of the
    /// person's own computers that is online.
    pub own_job_bytes: u64,
    /// The same on a community member's computer; 0 if there is none.
    pub community_job_bytes: u64,
    /// The most that one file may be as `text` or `base64`. Give a larger one by its path.
    pub inline_bytes: u64,
    /// The file store.
    pub store: StoreUse,
    /// The only folders whose paths may be used. The person adds one with `pitchin allow DIR`.
    pub allowed_folders: Vec<AllowedFolder>,
}

/// How full the store is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StoreUse {
    /// How many files it holds.
    pub files: usize,
    /// Past this, the least recently used go.
    pub max_files: usize,
    /// Their total size.
    pub bytes: u64,
    /// Past this, the least recently used go.
    pub max_bytes: u64,
    /// The largest file that it and its disk can take now.
    pub largest_file_bytes: u64,
    /// How long a file stays after its last use.
    pub retention_days: u64,
}

/// A folder that may be read and written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AllowedFolder {
    /// Its absolute path.
    pub path: String,
    /// What its disk has free.
    pub free_bytes: u64,
    /// Whether work with any of its files stays on the person's own computers.
    #[serde(default)]
    pub mine: bool,
}
