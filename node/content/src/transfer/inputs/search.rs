//! Searches the whole of a job's inputs for secrets, before a member's computer is offered the job.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::rc::Rc;

use flate2::bufread::GzDecoder;
use protocol::job::privacy::{Format, OVERLAP_BYTES, Secret, has_secret, holds_credentials};

use crate::transfer::Error;
use crate::transfer::manifest::{self, Item};
use crate::transfer::source::Source;

/// How much text is held at once.
const STEP_BYTES: u64 = 256 << 10;
/// How many layers of packing are opened. A `.tar.gz` has two.
const MAX_DEPTH: usize = 6;
/// The most that the headers of one file in a tar archive may take. They are held in memory.
const MAX_HEADER_BYTES: usize = 1 << 20;
/// The most that the sparse files in a tar archive may take together. Their holes are read too.
const MAX_SPARSE_BYTES: u64 = 256 << 20;

/// The first file in `manifest` that has a secret in it, or that cannot be searched. It fails once
/// the answer is no longer wanted. Blocks.
pub fn search_for_secrets(
    manifest: &Path,
    is_wanted: &dyn Fn() -> bool,
) -> Result<Option<Secret>, Error> {
    let mut source = Source::default();
    for item in manifest::read(manifest)? {
        let item = Rc::new(item?);
        let found = match search_listed(&mut source, &item, is_wanted) {
            // Its times have moved, so its hash must vouch for it first.
            Err(Error::Link(_)) => {
                source.read_all(&item, |_, _| go_on(&item, is_wanted))?;
                search_listed(&mut source, &item, is_wanted)?
            }
            found => found?,
        };
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

fn search_listed(
    source: &mut Source,
    item: &Rc<Item>,
    is_wanted: &dyn Fn() -> bool,
) -> Result<Option<Secret>, Error> {
    let path = item.entry.path.to_text();
    let mut file = Listed { source, item: Rc::clone(item), offset: 0, is_wanted, failure: None };
    match search(&path, &mut file, 0) {
        Ok(found) => Ok(found),
        // If the file itself could be read, then it is a damaged archive.
        Err(_) => file.failure.map_or(Ok(Some(Secret::Archive(path))), Err),
    }
}

/// Fails once the search is no longer wanted.
fn go_on(item: &Item, is_wanted: &dyn Fn() -> bool) -> Result<(), Error> {
    if is_wanted() {
        Ok(())
    } else {
        Err(Error::unreadable(&item.entry.path, "the search was stopped"))
    }
}

fn search(path: &str, file: &mut dyn Read, depth: usize) -> io::Result<Option<Secret>> {
    let head = read_up_to(file, Format::HEAD_BYTES)?;
    let mut file = head.as_slice().chain(file);
    match Format::of(path, &head) {
        Format::Binary => Ok(None),
        format @ (Format::Text | Format::Utf16) => {
            Ok(search_text(&mut file, format)?.then(|| Secret::InFile(path.into())))
        }
        Format::History => Ok(Some(Secret::History(path.into()))),
        Format::Gzip if depth < MAX_DEPTH => {
            let first = GzDecoder::new(BufReader::with_capacity(32 << 10, file));
            search_unpacked(path, &mut GzipStreams(Some(first)), depth + 1)
        }
        Format::Zstd if depth < MAX_DEPTH => {
            search_unpacked(path, &mut zstd::Decoder::new(file)?, depth + 1)
        }
        Format::Tar if depth < MAX_DEPTH => search_tar(path, &mut file, depth + 1),
        Format::Gzip | Format::Zstd | Format::Tar | Format::OtherArchive => {
            Ok(Some(Secret::Archive(path.into())))
        }
    }
}

/// A compressed text is judged as it would be unpacked, by its name and its format too.
fn search_unpacked(path: &str, file: &mut dyn Read, depth: usize) -> io::Result<Option<Secret>> {
    let start = read_up_to(file, STEP_BYTES as usize)?;
    let found = search(path, &mut start.as_slice().chain(file), depth)?;
    if found.is_some() || start.contains(&0) {
        return Ok(found);
    }
    let name = path.strip_suffix(".gz").or(path.strip_suffix(".zst")).unwrap_or(path);
    let read = |length: usize| io::Result::Ok(start[..length].to_vec());
    Ok(holds_credentials(&[name], start.len() as u64, read)?.then(|| Secret::File(path.into())))
}

fn search_text(file: &mut dyn Read, format: Format) -> io::Result<bool> {
    let mut text = Vec::new();
    while file.take(STEP_BYTES).read_to_end(&mut text)? > 0 {
        if format == Format::Utf16 {
            text.retain(|byte| *byte != 0);
        }
        if has_secret(&text) {
            return Ok(true);
        }
        text.drain(..text.len().saturating_sub(OVERLAP_BYTES));
    }
    Ok(false)
}

fn search_tar(path: &str, file: &mut dyn Read, depth: usize) -> io::Result<Option<Secret>> {
    let (header_bytes, mut sparse_bytes) = (Cell::new(Some(0)), 0_u64);
    let mut archive = tar::Archive::new(BoundedHeaders { file, header_bytes: &header_bytes });
    // Archives can be joined end to end.
    archive.set_ignore_zeros(true);
    for entry in archive.entries()? {
        let mut entry = entry?;
        header_bytes.set(None);
        let (kind, size) = (entry.header().entry_type(), entry.size());
        if kind.is_gnu_sparse() {
            sparse_bytes = sparse_bytes.saturating_add(size);
        }
        if sparse_bytes > MAX_SPARSE_BYTES {
            return Ok(Some(Secret::Archive(path.into())));
        }
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if !kind.is_dir()
            && let Some(found) = search_entry(path, &name, size, &mut entry, depth)?
        {
            return Ok(Some(found));
        }
        // What is left of it must not count as a part of the next headers.
        io::copy(&mut entry, &mut io::sink())?;
        header_bytes.set(Some(0));
    }
    Ok(None)
}

/// A file in an archive is judged as it would be outside.
fn search_entry(
    archive: &str,
    name: &str,
    size: u64,
    file: &mut dyn Read,
    depth: usize,
) -> io::Result<Option<Secret>> {
    let (path, mut start) = (format!("{archive}/{name}"), Vec::new());
    let read = |length| read_up_to(&mut *file, length).inspect(|it| start.clone_from(it));
    if holds_credentials(&[name], size, read)? {
        return Ok(Some(Secret::File(path)));
    }
    search(&path, &mut start.as_slice().chain(file), depth)
}

fn read_up_to(file: &mut dyn Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    file.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads a tar archive, and fails where one file's headers exceed [`MAX_HEADER_BYTES`].
struct BoundedHeaders<'a, R> {
    file: R,
    /// How much of them has been read, without the zeros before them. `None` within a file.
    header_bytes: &'a Cell<Option<usize>>,
}

impl<R: Read> Read for BoundedHeaders<'_, R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(bytes)?;
        if let Some(before) = self.header_bytes.get()
            && (before > 0 || bytes[..length].iter().any(|byte| *byte != 0))
        {
            if before + length > MAX_HEADER_BYTES {
                return Err(io::ErrorKind::InvalidData.into());
            }
            self.header_bytes.set(Some(before + length));
        }
        Ok(length)
    }
}

/// Unpacks gzip streams that are joined end to end. Zeros may follow each: bsdtar pads what it
/// writes to a pipe.
struct GzipStreams<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for GzipStreams<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        while let Some(stream) = &mut self.0 {
            let length = stream.read(bytes)?;
            if length > 0 || bytes.is_empty() {
                return Ok(length);
            }
            let has_more = skip_zeros(stream.get_mut())?;
            let ended = self.0.take().filter(|_| has_more);
            self.0 = ended.map(|ended| GzDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}

/// Returns whether anything follows them.
fn skip_zeros(file: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = file.fill_buf()?;
        let zeros = bytes.iter().take_while(|byte| **byte == 0).count();
        if zeros == 0 {
            return Ok(!bytes.is_empty());
        }
        file.consume(zeros);
    }
}

/// Reads a file as it was listed.
struct Listed<'a> {
    source: &'a mut Source,
    item: Rc<Item>,
    offset: u64,
    is_wanted: &'a dyn Fn() -> bool,
    /// Why a read failed.
    failure: Option<Error>,
}

impl Read for Listed<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let length = (self.item.entry.size() - self.offset).min(bytes.len() as u64) as usize;
        if length == 0 {
            return Ok(0);
        }
        let read = go_on(&self.item, self.is_wanted)
            .and_then(|()| self.source.read(&self.item, self.offset, &mut bytes[..length]));
        if let Err(failure) = read {
            self.failure = Some(failure);
            return Err(io::ErrorKind::Other.into());
        }
        self.offset += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::time::SystemTime;

    use api::jobs::Input;

    use super::*;
    use crate::transfer::{Inputs, list_inputs};

    fn tar(name: &str, bytes: &[u8]) -> Vec<u8> {
        let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, bytes).unwrap();
        archive.into_inner().unwrap()
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(bytes).unwrap();
        packed.finish().unwrap()
    }

    fn found(bytes: &[u8]) -> Option<Secret> {
        search("a", &mut &*bytes, 0).unwrap()
    }

    #[test]
    fn a_token_is_found_across_parts_in_utf_16_and_in_nested_archives() {
        let code = format!("login('ghp_{}')", "MadeUp".repeat(6));
        let long = " ".repeat(STEP_BYTES as usize - 20) + &code;
        let wide =
            Vec::from_iter(format!("\u{feff}{code}").encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [long.as_bytes(), &wide, &gzip(code.as_bytes())] {
            assert_eq!(found(bytes), Some(Secret::InFile("a".into())));
        }
        let inner = zstd::encode_all(&*tar("main.py", code.as_bytes()), 1).unwrap();
        let joined = [tar("rows.csv", b"1,2\n"), tar("b", &inner)].concat();
        assert_eq!(found(&gzip(&joined)), Some(Secret::InFile("a/b/main.py".into())));
    }

    #[test]
    fn an_archive_is_judged_by_its_files_unless_it_is_packed_too_deeply() {
        assert_eq!(found(&gzip(&tar("rows.csv", b"1,2\n"))), None);
        assert_eq!(found(&tar("app/.env", b"A=1")), Some(Secret::File("a/app/.env".into())));
        let deep = (0..=MAX_DEPTH).fold(b"1,2\n".to_vec(), |bytes, _| gzip(&bytes));
        assert_eq!(found(&deep), Some(Secret::Archive("a".into())));
    }

    #[test]
    fn zeros_may_follow_a_gzip_stream_and_hide_nothing() {
        let padded = [gzip(&tar("rows.csv", b"1,2\n")), vec![0; 100_000]].concat();
        assert_eq!(found(&padded), None);
        let joined = [padded.clone(), gzip(&tar(".env", b"A=1"))].concat();
        assert_eq!(found(&joined), Some(Secret::File("a/.env".into())));
        let damaged = [padded, b"this is no gzip stream".to_vec()].concat();
        assert!(search("a", &mut damaged.as_slice(), 0).is_err());
    }

    #[test]
    fn an_archives_headers_are_bounded_but_not_its_files_or_its_padding() {
        let long_name = tar(&"n".repeat(2 * MAX_HEADER_BYTES), b"1,2\n");
        assert!(search("a", &mut long_name.as_slice(), 0).is_err());

        let (binary, name) = (b"\0\x01".repeat(MAX_HEADER_BYTES), "n".repeat(200) + "/.env");
        let padding = vec![0; 2 * MAX_HEADER_BYTES];
        let joined = [tar("weights", &binary), padding, tar(&name, b"A=1")].concat();
        assert_eq!(found(&joined), Some(Secret::File(format!("a/{name}"))));
    }

    #[test]
    fn an_archives_sparse_files_are_bounded_together() {
        let hole = |size: u64| {
            let mut header = tar::Header::new_gnu();
            header.set_path("disk").unwrap();
            header.set_entry_type(tar::EntryType::GNUSparse);
            header.set_size(0);
            let gnu = header.as_gnu_mut().unwrap();
            gnu.set_real_size(size);
            gnu.sparse[0].set_offset(size);
            gnu.sparse[0].set_length(0);
            header.set_cksum();
            header.as_bytes().to_vec()
        };
        assert_eq!(found(&hole(1 << 20)), None);
        let both = [hole(1 << 20), hole(MAX_SPARSE_BYTES)].concat();
        assert_eq!(found(&both), Some(Secret::Archive("a".into())));
    }

    #[test]
    fn a_compressed_credentials_file_counts_by_its_name_or_its_format() {
        let netrc = gzip(b"machine a.net login ada password b\n");
        assert_eq!(found(&netrc), Some(Secret::File("a".into())));
        let named = search(".pgpass.gz", &mut gzip(b"a:1:b:c:d\n").as_slice(), 0).unwrap();
        assert_eq!(named, Some(Secret::File(".pgpass.gz".into())));
        assert_eq!(found(&gzip(b"1,2\n")), None);
    }

    #[test]
    fn a_file_that_was_only_touched_is_searched_and_an_edited_one_is_not() {
        let scratch = tempfile::tempdir().unwrap();
        let (rows, manifest) = (scratch.path().join("rows"), scratch.path().join("manifest"));
        // Too large to be copied into the manifest.
        let write = |row: &str| fs::write(&rows, row.repeat(1 << 19)).unwrap();
        let search_touched = || {
            let file = fs::File::options().write(true).open(&rows).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
            search_for_secrets(&manifest, &|| true)
        };
        write("1,2\n");
        let inputs = Inputs { files: vec![Input::anywhere(&rows, "rows")], ..Inputs::default() };
        list_inputs(&inputs, &manifest).unwrap();
        assert_eq!(search_touched().unwrap(), None);
        write("3,4\n");
        assert!(matches!(search_touched(), Err(Error::Source(_))));
    }
}
