//! Moves files between callers, the store and the allowed folders.

use std::fs::File;
use std::io::{Read as _, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, path};

use api::files::{
    Adopt, AllowedFolder, Delete, FileInfo, GetLimits, Kind, Limits, List, Listed, Listing,
    MAX_INLINE, Open, Page, PathPage, Read, ReadPath, Save, Saved, StoreUse, Upload,
};
use api::node::GetStatus;
use api::{Error, ErrorKind, Updates};
use content::allowed;
use content::allowed::{Allowed, Found};
use content::files::{FileError, Files, Name, decode};
use data_encoding::BASE64;
use os::blocking;
use os::frames::Stream;
use protocol::hint;
use protocol::hint::{Action, Param};
use protocol::ids::Blake3;
use protocol::units::Bytes;
use store::home::Home;

use crate::status::StatusService;

const USUAL_PAGE_BYTES: u64 = 32 << 10;
const USUAL_LISTED: usize = 100;
const MAX_LISTED: usize = 1000;

/// Moves files between callers, the file store and the allowed folders.
#[derive(Clone)]
pub(crate) struct FileService {
    pub home: Home,
    pub files: Files,
    pub status: Arc<StatusService>,
}

impl FileService {
    pub(crate) async fn upload_file(&self, call: Upload, _: &Updates) -> Result<FileInfo, Error> {
        self.with_files(|home, files| upload(home, files, call)).await
    }

    pub(crate) async fn adopt_file(&self, call: Adopt, _: &Updates) -> Result<FileInfo, Error> {
        self.with_files(|home, files| adopt(home, files, call)).await
    }

    pub(crate) async fn open_file(
        &self,
        call: Open,
        _: &Updates,
    ) -> Result<(FileInfo, Stream), Error> {
        let (info, file) = self.with_files(move |_, files| Ok(files.read(call.file_id)?)).await?;
        let content: Stream = Box::new(tokio::fs::File::from_std(file));
        Ok((info, content))
    }

    pub(crate) async fn list_files(&self, call: List, _: &Updates) -> Result<Listing, Error> {
        self.with_files(|home, files| list(home, files, call)).await
    }

    pub(crate) async fn read_file(&self, call: Read, _: &Updates) -> Result<Page, Error> {
        self.with_files(|_, files| read(files, call)).await
    }

    pub(crate) async fn read_path(&self, call: ReadPath, _: &Updates) -> Result<PathPage, Error> {
        self.with_files(|home, _| read_in_folder(home, call)).await
    }

    pub(crate) async fn save_file(&self, call: Save, _: &Updates) -> Result<Saved, Error> {
        self.with_files(|home, files| save(home, files, call)).await
    }

    pub(crate) async fn delete_file(&self, call: Delete, _: &Updates) -> Result<FileInfo, Error> {
        self.with_files(move |_, files| Ok(files.remove(call.file_id)?)).await
    }

    pub(crate) async fn file_limits(&self, _: GetLimits, to: &Updates) -> Result<Limits, Error> {
        let mut computers = self.status.status(GetStatus, to).await?.computers;
        computers.retain(|computer| computer.online && computer.cpus > 0.0);
        let roomiest = |own: bool| {
            let those = computers.iter().filter(|computer| computer.relation.is_own() == own);
            those.map(|computer| computer.free_disk_bytes).max().unwrap_or(0)
        };
        let (own_job_bytes, community_job_bytes) = (roomiest(true), roomiest(false));
        self.with_files(move |home, files| {
            let free = |path: &Path| os::disk::free_space(path).map_or(0, |disk| disk.available.0);
            let (stored, bounds) = (files.list()?, files.bounds());
            let store = StoreUse {
                files: stored.len(),
                max_files: bounds.count,
                bytes: stored.iter().map(|file| file.size).sum(),
                max_bytes: bounds.size.0,
                largest_file_bytes: bounds.size.min(Bytes(free(home.path())) - bounds.reserve).0,
                retention_days: bounds.retention.as_secs() / (24 * 3600),
            };
            let allowed = Allowed::load(home)?;
            let folder = |path: &Path| AllowedFolder {
                path: text(path),
                free_bytes: free(path),
                mine: allowed.is_mine(path),
            };
            Ok(Limits {
                own_job_bytes,
                community_job_bytes,
                inline_bytes: MAX_INLINE.0,
                store,
                allowed_folders: allowed.folders().iter().map(|p| folder(p)).collect(),
            })
        })
        .await
    }

    async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Home, &Files) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (home, files) = (self.home.clone(), self.files.clone());
        blocking::run(move || work(&home, &files)).await
    }
}

fn upload(home: &Home, files: &Files, call: Upload) -> Result<FileInfo, Error> {
    let name = call.name.as_deref().map(Name::new).transpose()?;
    let content = match (call.text, call.base64, call.path) {
        (Some(text), None, None) => text.into_bytes(),
        (None, Some(base64), None) => decode(&base64)?,
        (None, None, Some(path)) => {
            let unreadable =
                |cause| ErrorKind::Input.because(format_args!("cannot read {path:?}: {cause}"));
            let allowed = Allowed::load(home)?;
            let place = allowed.check(path.as_ref())?;
            let file = place.open_file().map_err(unreadable)?;
            files.draft()?.check_room(Bytes(file.metadata().map_err(unreadable)?.len()))?;
            let own_name = Path::new(&path).file_name().unwrap_or_default().to_string_lossy();
            let name = name.unwrap_or_else(|| Name::from_any(&own_name));
            return Ok(files.put(file, name.mine_if(allowed.is_mine(place.path())))?);
        }
        _ => return Err(ErrorKind::Usage.because("give exactly one of text, base64 and path")),
    };
    if content.len() as u64 > MAX_INLINE.0 {
        return Err(ErrorKind::Usage
            .because(format_args!(
                "the content is {}, and at most {MAX_INLINE} may be given inline",
                Bytes(content.len() as u64)
            ))
            .with_hint(hint!["put the file in an allowed folder and give its path"]));
    }
    Ok(files.put(&content[..], name.ok_or(FileError::Name)?)?)
}

fn adopt(home: &Home, files: &Files, call: Adopt) -> Result<FileInfo, Error> {
    let (name, path) = (Name::new(&call.name)?, PathBuf::from(call.spooled));
    if path.parent() != Some(home.spool().as_path()) {
        return Err(ErrorKind::Usage.because("the file is not in the home's spool folder"));
    }
    let sync_and_hash = || -> io::Result<Blake3> {
        let file = File::options().read(true).write(true).open(&path)?;
        file.sync_all()?;
        Ok(blake3::Hasher::new().update_reader(file)?.finalize().into())
    };
    let hash = sync_and_hash().map_err(FileError::Io)?;
    Ok(files.adopt([(path, hash, name)])?.swap_remove(0))
}

fn list(home: &Home, files: &Files, call: List) -> Result<Listing, Error> {
    let pattern = allowed::pattern(call.glob.as_deref().unwrap_or("*"))?;
    let (all, incomplete): (Vec<_>, _) = match &call.path {
        Some(path) => {
            let place = Allowed::load(home)?.check(path.as_ref())?;
            let allowed::Listing { found, incomplete } = place.list(&pattern).map_err(|cause| {
                ErrorKind::Input.because(format_args!("cannot list the folder {path:?}: {cause}"))
            })?;
            (found.into_iter().map(|found| in_folder(place.path(), found)).collect(), incomplete)
        }
        None => {
            let matches = |file: &FileInfo| {
                file.other_names.iter().chain([&file.name]).any(|name| pattern.is_match(name))
            };
            (files.list()?.into_iter().filter(matches).map(in_store).collect(), false)
        }
    };
    let (total, offset) = (all.len(), call.offset.unwrap_or(0));
    let limit = call.limit.unwrap_or(USUAL_LISTED).clamp(1, MAX_LISTED);
    let next_offset = offset.checked_add(limit).filter(|&next| next < total);
    let files = all.into_iter().skip(offset).take(limit).collect();
    Ok(Listing { files, total, next_offset, incomplete })
}

fn in_store(FileInfo { file_id, name, media_type, size, .. }: FileInfo) -> Listed {
    let (file_id, media_type) = (Some(file_id), Some(media_type));
    Listed { name, kind: Kind::File, size, file_id, media_type, path: None, modified_at: None }
}

fn in_folder(folder: &Path, Found { path, metadata }: Found) -> Listed {
    let (kind, size) = match metadata.file_type() {
        kind if kind.is_file() => (Kind::File, metadata.len()),
        kind if kind.is_dir() => (Kind::Folder, 0),
        kind if kind.is_symlink() => (Kind::Link, 0),
        _ => (Kind::Other, 0),
    };
    let modified_at = metadata.modified().ok().and_then(|time| time.into_std().try_into().ok());
    let (name, path) = (text(&path), Some(text(&folder.join(&path))));
    Listed { name, kind, size, file_id: None, media_type: None, path, modified_at }
}

fn read(files: &Files, call: Read) -> Result<Page, Error> {
    let ((file, content), offset) = (files.read(call.file_id)?, call.offset.unwrap_or(0));
    check_offset(offset, file.size)?;
    let Part { next_offset, text, base64 } =
        Part::read(content, file.size, offset, call.length).map_err(FileError::Io)?;
    Ok(Page { file, offset, next_offset, text, base64 })
}

fn read_in_folder(home: &Home, call: ReadPath) -> Result<PathPage, Error> {
    let place = Allowed::load(home)?.check(call.path.as_ref())?;
    let unreadable = |cause: io::Error| {
        ErrorKind::Input
            .because(format_args!("cannot read {:?}: {cause}", call.path))
            .with_hint(hint![Action::ListFiles, " shows what a folder holds"])
    };
    let (path, content) = (text(place.path()), place.open_file().map_err(unreadable)?);
    let (size, offset) = (content.metadata().map_err(unreadable)?.len(), call.offset.unwrap_or(0));
    check_offset(offset, size)?;
    let Part { next_offset, text, base64 } =
        Part::read(content, size, offset, call.length).map_err(unreadable)?;
    Ok(PathPage { path, size, offset, next_offset, text, base64 })
}

fn check_offset(offset: u64, size: u64) -> Result<(), Error> {
    if offset > size {
        let why = format!("offset {offset} is past the end: the file has {size} bytes");
        return Err(ErrorKind::Usage.because(why));
    }
    Ok(())
}

/// The content of one page of a file.
struct Part {
    next_offset: Option<u64>,
    text: Option<String>,
    base64: Option<String>,
}

impl Part {
    fn read(mut content: File, size: u64, offset: u64, length: Option<u64>) -> io::Result<Self> {
        let (length, mut bytes) = (length.unwrap_or(USUAL_PAGE_BYTES), Vec::new());
        content.seek(SeekFrom::Start(offset))?;
        content.take(length.clamp(1, MAX_INLINE.0)).read_to_end(&mut bytes)?;
        // A character that the page cuts in two is left for the next page.
        if let Err(error) = str::from_utf8(&bytes)
            && (error.error_len().is_none() && error.valid_up_to() > 0)
            && offset + (bytes.len() as u64) < size
        {
            bytes.truncate(error.valid_up_to());
        }
        let next_offset = Some(offset + bytes.len() as u64).filter(|&next| next < size);
        let text =
            str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0')).map(String::from);
        let base64 = text.is_none().then(|| BASE64.encode(&bytes));
        Ok(Self { next_offset, text, base64 })
    }
}

fn save(home: &Home, files: &Files, call: Save) -> Result<Saved, Error> {
    let allowed = Allowed::load(home)?;
    let mut place = allowed.check_for_writing(call.path.as_ref())?;
    let (file, content) = files.read(call.file_id)?;
    if call.path.ends_with(path::is_separator) || place.is_folder() {
        place = allowed.check_for_writing(&place.path().join(&file.name))?;
    }
    if files.is_mine(call.file_id) {
        Allowed::mark_mine(home, place.path())?;
    }
    let path = text(place.path());
    place.write(content, call.overwrite).map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => ErrorKind::Conflict
            .because(format_args!("{path:?} exists"))
            .with_hint(hint!["give another path, or set ", Param::Overwrite]),
        _ => ErrorKind::Output.because(format_args!("cannot write {path:?}: {cause}")),
    })?;
    Ok(Saved { file_id: file.file_id, path, size: file.size })
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}
