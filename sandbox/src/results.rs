//! What a job left in `/work` outside `out`: moves the files that `--get` asks for into `out`, and
//! names the job's new files if `out` stays empty. These calls block.
//!
//! The job has ended, but what it left is not trusted: no link is followed.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use protocol::files::{Skipped, TreePath};
use protocol::job::Ending;
use protocol::text::{counted, printable};
use protocol::units::Bytes;

use crate::room::free_space;
use crate::{Attached, Report};

const OUT: &str = "out";
/// The most files that are named in one report.
const MAX_NAMED: usize = 20;
const MAX_NAME_CHARS: usize = 300;
/// A larger input can be shared with other jobs, which move its time, so only its size is compared.
const MAX_PRIVATE_BYTES: u64 = 16 << 20;
/// The least that a copy of a file counts for.
const BLOCK: u64 = 4096;
/// What may be copied even on a disk that others have filled.
const MIN_ROOM: Bytes = Bytes::mib(1);

/// What bounds the copies that `--get` makes. Nothing watches the disk by then.
#[derive(Clone, Copy)]
pub(crate) struct DiskLimits {
    /// What the job may write, on top of its inputs.
    pub job: Bytes,
    /// The free space that must remain.
    pub reserve: Bytes,
}

/// The globs of `--get`. As for `--exclude`, one without a slash matches at any depth, and one that
/// matches a folder matches all that is in it.
pub struct Patterns {
    texts: Vec<String>,
    /// Two for each text: the path itself, and everything under it.
    globs: GlobSet,
}

/// A `--get` glob that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the output pattern {glob:?}: {cause}")]
pub struct PatternError {
    glob: String,
    cause: String,
}

impl Patterns {
    /// Compiles the globs.
    pub fn new(texts: &[String]) -> Result<Self, PatternError> {
        let mut globs = GlobSetBuilder::new();
        for text in texts {
            let refuse = |why: &str| PatternError { glob: text.clone(), cause: printable(why) };
            let trimmed = text.trim_end_matches('/');
            let glob = match trimmed.strip_prefix("/work/").or(trimmed.strip_prefix("./")) {
                Some(anchored) => anchored.to_owned(),
                None if matches!(trimmed, "." | "/work") => "*".to_owned(),
                None if trimmed.contains('/') || trimmed.is_empty() => trimmed.to_owned(),
                None => format!("**/{trimmed}"),
            };
            if glob.split('/').any(|name| matches!(name, "" | "..")) {
                return Err(refuse("it must name files under /work, such as dist/*.whl"));
            }
            for glob in [format!("{glob}/**"), glob] {
                let glob = GlobBuilder::new(&glob).literal_separator(true).build();
                globs.add(glob.map_err(|error| refuse(&error.kind().to_string()))?);
            }
        }
        let globs = globs.build().map_err(|error| PatternError {
            glob: texts.join(" "),
            cause: error.kind().to_string(),
        })?;
        Ok(Self { texts: texts.into(), globs })
    }
}

/// The files that were in `/work` before the job started, as hashes of their paths, sizes and times.
pub(crate) struct Inputs {
    hashes: HashSet<u64>,
    hasher: RandomState,
    whole_seconds: bool,
    /// What copies of them all would count for.
    size: u64,
}

impl Inputs {
    /// Lists `work`. An engine keeps times only in `whole_seconds`.
    pub fn list(work: &Path, whole_seconds: bool) -> io::Result<Self> {
        let (hashes, hasher) = (HashSet::new(), RandomState::new());
        let mut inputs = Self { hashes, hasher, whole_seconds, size: 0 };
        walk(&open(work)?, Path::new(""), false, &mut |file| {
            inputs.hashes.insert(inputs.hash(file.path, file.metadata.len(), file.modified()));
            inputs.size = inputs.size.saturating_add(file.copy_size());
            Ok(())
        })?;
        Ok(inputs)
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    fn hash(&self, path: &Path, size: u64, modified: Duration) -> u64 {
        let modified = if size > MAX_PRIVATE_BYTES { Duration::ZERO } else { modified };
        let nanoseconds = if self.whole_seconds { 0 } else { modified.subsec_nanos() };
        self.hasher.hash_one((path, size, modified.as_secs(), nanoseconds))
    }
}

/// Collects the files that a job made or changed, and keeps the names of those nearest the top.
pub(crate) struct NewFiles<'a> {
    inputs: &'a Inputs,
    named: BTreeSet<(usize, PathBuf)>,
    more: u64,
}

impl<'a> NewFiles<'a> {
    pub fn besides(inputs: &'a Inputs) -> Self {
        Self { inputs, named: BTreeSet::new(), more: 0 }
    }

    /// Looks at the file at `path` in `/work`, whose time is `modified` after 1970.
    pub fn consider(&mut self, path: &Path, size: u64, modified: Duration) {
        if !self.inputs.hashes.contains(&self.inputs.hash(path, size, modified)) {
            self.named.insert((path.components().count(), path.into()));
        }
        if self.named.len() > MAX_NAMED {
            self.named.pop_last();
            self.more += 1;
        }
    }

    pub fn finish(self) -> Vec<Skipped> {
        let reason = Skipped::NOT_IN_OUT;
        let mut all: Vec<_> = self.named.iter().map(|(_, path)| skipped(path, reason)).collect();
        if self.more > 0 {
            let reason = format!("and {} outside out/", counted(self.more, "more file"));
            all.push(Skipped { path: "...".into(), reason });
        }
        all
    }
}

/// Completes `work/out` with the files that `get` matches, and notes in `report` what stays behind.
pub(crate) fn gather(
    work: &Path,
    (get, attached): (&[String], &[Attached]),
    inputs: &Inputs,
    disk: DiskLimits,
    report: &mut Report,
) {
    let has_run = !report.usage.run_time.is_zero();
    if has_run && !get.is_empty() && report.ending != Ending::DiskLimit {
        let room = free_space(work).map_or(Bytes(u64::MAX), |free| Bytes(free) - disk.reserve);
        let budget = disk.job.0.saturating_add(inputs.size).min(room.max(MIN_ROOM).0);
        match fetch_matches(work, get, attached, budget) {
            Ok(skipped) => report.skipped = skipped,
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                let reason =
                    "the files that the output patterns match do not fit in the job's disk space";
                report.skipped.push(Skipped { path: "/work".into(), reason: reason.into() });
                if report.ending != Ending::Cancelled {
                    report.ending = Ending::DiskLimit;
                }
            }
            Err(error) => {
                let why = format!(
                    "could not collect the files that the output patterns match: {}",
                    printable(&error.to_string())
                );
                match report.ending {
                    Ending::Exited(0) => report.ending = Ending::Output(why),
                    _ => report.skipped.push(Skipped { path: "/work".into(), reason: why }),
                }
            }
        }
    }
    if matches!(report.ending, Ending::Exited(_)) && out_is_empty(work) {
        let mut new = NewFiles::besides(inputs);
        let mut consider = |file: Found| {
            if file.metadata.is_file() {
                new.consider(file.path, file.metadata.len(), file.modified());
            }
            Ok(())
        };
        // This is only a hint, so what could be read is enough.
        open(work).and_then(|work| walk(&work, Path::new(""), false, &mut consider)).ok();
        report.skipped.extend(new.finish());
    }
}

/// Whether `work/out` is missing, or is a folder with nothing in it.
pub(crate) fn out_is_empty(work: &Path) -> bool {
    match open(work).and_then(|work| work.open_dir_nofollow(OUT)?.entries()) {
        Ok(mut entries) => entries.next().is_none(),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

/// Returns the matches that cannot come back, and the globs that match nothing. Fails with
/// `StorageFull` rather than copy more than `budget` bytes.
fn fetch_matches(
    work: &Path,
    get: &[String],
    attached: &[Attached],
    mut budget: u64,
) -> io::Result<Vec<Skipped>> {
    let patterns = Patterns::new(get).map_err(io::Error::other)?;
    let work = open(work)?;
    if work.symlink_metadata(OUT).is_err() {
        work.create_dir(OUT)?;
    }
    let out = work.open_dir_nofollow(OUT)?;
    let (mut matched, mut left) = (vec![false; get.len()], Vec::new());
    let mut fetch = |file: Found, may_move: bool| {
        let matches = patterns.globs.matches(file.path);
        for index in &matches {
            matched[index / 2] = true;
        }
        if matches.is_empty() || file.path.starts_with(OUT) {
            return Ok(());
        }
        if let Some(reason) = place(&file, &out, may_move, &mut budget)?
            && left.len() < MAX_NAMED
        {
            left.push(skipped(file.path, reason));
        }
        Ok(())
    };
    walk(&work, Path::new(""), true, &mut |file| fetch(file, true))?;
    // The job saw these caches in /work, but their files are elsewhere, and must stay there.
    for cache in attached.iter().filter(|folder| folder.is_cache()) {
        if let Ok(path) = Path::new(&cache.path).strip_prefix("/work") {
            walk(&open(cache.source.as_ref())?, path, false, &mut |file| fetch(file, false))?;
        }
    }
    let unmatched = patterns.texts.into_iter().zip(matched).filter(|(_, matched)| !matched);
    let reason = "no file in /work matches this output pattern";
    left.extend(unmatched.map(|(path, _)| Skipped { path, reason: reason.into() }));
    Ok(left)
}

/// Puts `file` at the same path in `out`, or says why it cannot go there. A copy is taken out of
/// `budget`.
fn place(
    file: &Found,
    out: &Dir,
    may_move: bool,
    budget: &mut u64,
) -> io::Result<Option<&'static str>> {
    const TAKEN: &str = "out/ already has something else at this path";
    let mut target = out.try_clone()?;
    for name in file.path.parent().into_iter().flatten() {
        match target.symlink_metadata(name) {
            Ok(found) if found.is_dir() => allow_owner(&target, name, &found, 0o700)?,
            Ok(_) => return Ok(Some(TAKEN)),
            Err(_) => target.create_dir(name)?,
        }
        target = target.open_dir_nofollow(name)?;
    }
    if target.symlink_metadata(file.name).is_ok() {
        return Ok(Some(TAKEN));
    }
    // An input with a second name is shared with other jobs, and must not become an output.
    if may_move && !(file.metadata.is_file() && has_other_names(file.metadata)) {
        file.folder.rename(file.name, &target, file.name)?;
    } else if file.metadata.is_file() {
        *budget = budget.checked_sub(file.copy_size()).ok_or(io::ErrorKind::StorageFull)?;
        allow_owner(file.folder, file.name, file.metadata, 0o400)?;
        file.folder.copy(file.name, &target, file.name)?;
        target.set_mtime(file.name, file.metadata.modified()?.into())?;
    } else {
        return Ok(Some("it is in a cache, and is not a regular file"));
    }
    Ok(None)
}

/// Something that is not a folder.
struct Found<'a> {
    folder: &'a Dir,
    name: &'a OsStr,
    /// From `/work`.
    path: &'a Path,
    metadata: &'a Metadata,
}

impl Found<'_> {
    /// The copy of a sparse file may take its full length.
    fn copy_size(&self) -> u64 {
        self.metadata.len().max(BLOCK)
    }

    fn modified(&self) -> Duration {
        let time = self.metadata.modified().ok();
        time.and_then(|time| time.into_std().duration_since(UNIX_EPOCH).ok()).unwrap_or_default()
    }
}

/// Visits all that is under `folder`, which is at `path`, as deep as an output can be. A folder
/// that its owner cannot read is passed over, unless the walk is to `unlock` it.
fn walk(
    folder: &Dir,
    path: &Path,
    unlock: bool,
    visit: &mut dyn FnMut(Found) -> io::Result<()>,
) -> io::Result<()> {
    for entry in folder.entries()? {
        let entry = entry?;
        let (name, metadata) = (entry.file_name(), entry.metadata()?);
        let path = path.join(&name);
        if !metadata.is_dir() {
            visit(Found { folder, name: &name, path: &path, metadata: &metadata })?;
        } else if path.components().count() < TreePath::MAX_DEPTH {
            if unlock {
                allow_owner(folder, &name, &metadata, 0o700)?;
            }
            match folder.open_dir_nofollow(&name).and_then(|it| walk(&it, &path, unlock, visit)) {
                Err(error) if !unlock && error.kind() == io::ErrorKind::PermissionDenied => {}
                walked => walked?,
            }
        }
    }
    Ok(())
}

fn open(folder: &Path) -> io::Result<Dir> {
    Dir::open_ambient_dir(folder, cap_std::ambient_authority())
}

fn skipped(path: &Path, reason: &str) -> Skipped {
    let names: Vec<_> = path.iter().map(OsStr::to_string_lossy).collect();
    let path = format!("/work/{}", names.join("/")).chars().take(MAX_NAME_CHARS).collect();
    Skipped { path, reason: reason.into() }
}

/// Adds the permission bits `needed` to a file or folder that lacks them.
#[cfg(unix)]
fn allow_owner(folder: &Dir, name: &OsStr, found: &Metadata, needed: u32) -> io::Result<()> {
    use cap_std::fs::{Permissions, PermissionsExt};
    match found.permissions().mode() & 0o777 {
        mode if mode & needed == needed => Ok(()),
        mode => folder.set_permissions(name, Permissions::from_mode(mode | needed)),
    }
}

#[cfg(unix)]
fn has_other_names(file: &Metadata) -> bool {
    cap_std::fs::MetadataExt::nlink(file) > 1
}

#[cfg(windows)]
fn allow_owner(_: &Dir, _: &OsStr, _: &Metadata, _: u32) -> io::Result<()> {
    Ok(())
}

/// Here only an engine runs jobs, and it returns copies.
#[cfg(windows)]
fn has_other_names(_: &Metadata) -> bool {
    false
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::fs;

    use super::*;

    const ROOMY: DiskLimits = DiskLimits { job: Bytes::gib(1), reserve: Bytes::ZERO };
    const TIGHT: DiskLimits = DiskLimits { job: Bytes::mib(2), ..ROOMY };

    /// Makes a sparse file of 1 MiB that has four names.
    fn make_links(work: &Path) {
        fs::File::create(work.join("0")).unwrap().set_len(1 << 20).unwrap();
        for name in ["1", "2", "3"] {
            fs::hard_link(work.join("0"), work.join(name)).unwrap();
        }
    }

    /// The final ending, and the number of files in `out`.
    fn get_all(are_inputs: bool, disk: DiskLimits, ending: Ending) -> (Ending, usize) {
        let folder = tempfile::tempdir().unwrap();
        let work = folder.path();
        fs::create_dir(work.join(OUT)).unwrap();
        let none = Inputs::list(work, false).unwrap();
        make_links(work);
        let inputs = if are_inputs { Inputs::list(work, false).unwrap() } else { none };
        let mut report = Report::unstarted(ending, None);
        report.usage.run_time = Duration::from_secs(1);
        gather(work, (&["*".into()], &[]), &inputs, disk, &mut report);
        (report.ending, fs::read_dir(work.join(OUT)).unwrap().count())
    }

    #[test]
    fn copies_stop_at_the_disk_limit_plus_the_inputs() {
        assert_eq!(get_all(false, ROOMY, Ending::Exited(0)), (Ending::Exited(0), 4));
        assert_eq!(get_all(false, TIGHT, Ending::Exited(0)), (Ending::DiskLimit, 2));
        assert_eq!(get_all(false, TIGHT, Ending::Cancelled), (Ending::Cancelled, 2));
        assert_eq!(get_all(true, TIGHT, Ending::Exited(0)), (Ending::Exited(0), 4));
    }

    #[test]
    fn copies_stop_at_the_reserve() {
        let full = DiskLimits { reserve: Bytes(u64::MAX), ..ROOMY };
        assert_eq!(get_all(true, full, Ending::Exited(0)), (Ending::DiskLimit, 1));
    }

    #[test]
    fn nothing_is_fetched_for_a_job_that_passed_its_disk_limit() {
        assert_eq!(get_all(false, ROOMY, Ending::DiskLimit), (Ending::DiskLimit, 0));
    }
}
