//! Chooses the modification times that the inputs of a job with a `--cache` get.
//!
//! A build tool rebuilds what is older than its sources. The submitter's times cannot be trusted
//! for that: a file may have been edited before the last build finished, restored from an older
//! copy, or dated by a slower clock. So each cache records the inputs of the last job that wrote to
//! it. An input that is in that record gets the same time as before, and any other gets a time that
//! is later than everything in the cache. These calls block.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io, thread};

use cap_fs_ext::{DirExt, MetadataExt, SystemTimeSpec};
use cap_std::fs::{Dir, Metadata};
use os::{direct, tree};
use protocol::codec;
use protocol::files::{Modified, STAGING_PREFIX, STDIN_NAME};
use protocol::ids::Blake3;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Lease;

/// The longest wait for the clock to pass a time. Anything later counts as dated in the future.
const MAX_WAIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(10);

/// The inputs of one job, as a cache remembers them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InputRecord {
    /// The time that each input was given, by its [`Input::version`].
    times: BTreeMap<Blake3, Modified>,
    /// The content hashes of large shared files by their inodes, to save reading them again.
    shared_files: BTreeMap<Blake3, Blake3>,
}

/// A file, folder or link in the job's `/work`.
struct Input {
    path: PathBuf,
    /// The time that it arrived with.
    arrived: SystemTime,
    /// A hash that changes whenever a build tool should see this input as changed.
    version: Blake3,
}

/// Sets the times of the inputs in `work`, for a job that holds `leases` and runs in the image that
/// `image` identifies. Returns notes for the job's record.
pub fn set_input_times(
    work: &Path,
    image: Blake3,
    leases: &mut [Lease],
    stop: &CancellationToken,
) -> io::Result<(InputRecord, Vec<String>)> {
    let earlier: Vec<_> = leases.iter().map(Lease::input_record).collect();
    let mut record = InputRecord::default();
    let mut lister = Lister { work, earlier: &earlier, record: &mut record, stop };
    let inputs = lister.list(image)?;

    let horizon = clock(work)? + MAX_WAIT;
    let (mut caches, mut notes) = (Vec::new(), Vec::new());
    for (lease, record) in leases.iter_mut().zip(&earlier) {
        let Some((newest, path)) = lease.newest().cloned() else { continue };
        let given = record.times.values().filter_map(|time| time.to_system_time());
        let cache = Cache { record, newest: given.fold(newest, SystemTime::max) };
        let has_changes = || inputs.iter().any(|input| cache.time_of(input).is_none());
        // Whatever the job built now would look older than that, and be used too late or never.
        if cache.newest > horizon && has_changes() {
            lease.clear()?;
            let what = if newest > horizon { format!("{path:?} in it") } else { "it".into() };
            notes.push(format!(
                "the cache {} was emptied before the job, because {what} was dated in the future \
                 and would have hidden changed inputs from a build",
                lease.name()
            ));
        } else {
            caches.push(cache);
        }
    }

    let times = choose_times(work, &inputs, &caches)?;
    let folder = direct::open_folder(&direct::resolve(work))?;
    // Folders come after their contents, since replacing a file changes its folder's time.
    for (input, time) in inputs.iter().zip(times).rev() {
        set_time(work, &folder, &input.path, time)?;
        record.times.insert(input.version, time.into());
    }
    Ok((record, notes))
}

/// A cache that is not empty.
struct Cache<'a> {
    record: &'a InputRecord,
    /// The latest time of its files, and of the inputs that they were made from.
    newest: SystemTime,
}

impl Cache<'_> {
    /// The time that `input` had when this cache was last written, if it is unchanged since.
    fn time_of(&self, input: &Input) -> Option<SystemTime> {
        self.record.times.get(&input.version)?.to_system_time()
    }

    /// The earliest time that every tool takes for newer, also one that compares whole seconds.
    fn first_newer_time(&self) -> SystemTime {
        whole_second(self.newest) + Duration::from_secs(1)
    }
}

/// The time for each of `inputs`. None that is new lies in the future when this returns.
fn choose_times(work: &Path, inputs: &[Input], caches: &[Cache]) -> io::Result<Vec<SystemTime>> {
    let is_safe = |input: &Input, time: SystemTime| {
        caches.iter().all(|it| it.time_of(input).is_some() || time >= it.first_newer_time())
    };
    let kept_time = |input: &Input| {
        caches.iter().filter_map(|it| it.time_of(input)).max().filter(|time| is_safe(input, *time))
    };
    let kept: Vec<_> = inputs.iter().map(kept_time).collect();
    let changed = || inputs.iter().zip(&kept).filter(|(_, time)| time.is_none()).map(|it| it.0);

    // Changed inputs keep their own times where they can, and their order among themselves always.
    let now = clock(work)?;
    let moves_all = changed().any(|input| !is_safe(input, input.arrived));
    let moved = changed().filter(|input| moves_all || input.arrived > now);
    let moved: BTreeSet<_> = moved.map(|input| input.arrived).collect();
    let mut new_times = BTreeMap::new();
    if !moved.is_empty() {
        let lacks_any = |cache: &&Cache| changed().any(|input| cache.time_of(input).is_none());
        let earliest = caches.iter().filter(lacks_any).map(Cache::first_newer_time);
        let mut next = earliest.fold(now, SystemTime::max);
        for arrived in moved {
            next += Duration::from_nanos(1);
            new_times.insert(arrived, next);
        }
        wait_until(work, next)?;
    }
    let new_time = |input: &Input| new_times.get(&input.arrived).copied().unwrap_or(input.arrived);
    Ok(inputs.iter().zip(kept).map(|(input, kept)| kept.unwrap_or(new_time(input))).collect())
}

struct Lister<'a> {
    work: &'a Path,
    earlier: &'a [InputRecord],
    record: &'a mut InputRecord,
    stop: &'a CancellationToken,
}

impl Lister<'_> {
    /// Every input, with each folder before its contents.
    fn list(&mut self, image: Blake3) -> io::Result<Vec<Input>> {
        // Another image, or a link that leads elsewhere, can change what any input compiles to.
        let mut context = blake3::Hasher::new();
        context.update(&image.0);
        let mut inputs = Vec::new();
        let mut walk = ignore::WalkBuilder::new(self.work);
        for entry in walk.standard_filters(false).sort_by_file_name(Ord::cmp).build().skip(1) {
            let whole_path = entry.map_err(io::Error::other)?.into_path();
            let path = whole_path.strip_prefix(self.work).map_err(io::Error::other)?;
            if path == Path::new(STDIN_NAME) {
                continue;
            }
            let metadata = fs::symlink_metadata(&whole_path)?;
            let arrived = metadata.modified()?;
            let state = if metadata.is_file() {
                // A file that was only touched counts as changed, as it would for a local build.
                codec::encode(&(self.hash_file(&whole_path)?, Modified::from(arrived)))
            } else if metadata.is_dir() {
                let names = fs::read_dir(&whole_path)?.map(|entry| Ok(entry?.file_name()));
                codec::encode(&names.collect::<io::Result<BTreeSet<_>>>()?)
            } else {
                let target = fs::read_link(&whole_path)?;
                context.update(&codec::encode(&(path.as_os_str(), target.as_os_str())));
                Vec::new()
            };
            let version = Blake3::of(&codec::encode(&(path.as_os_str(), state)));
            inputs.push(Input { path: path.into(), arrived, version });
        }
        let context = context.finalize();
        for input in &mut inputs {
            input.version = blake3::keyed_hash(context.as_bytes(), &input.version.0).into();
        }
        Ok(inputs)
    }

    fn hash_file(&mut self, path: &Path) -> io::Result<Blake3> {
        const STEP_BYTES: u64 = 64 << 20;
        let file = fs::File::open(path)?;
        let inode = shared_inode(&Metadata::from_file(&file)?);
        let recall = |inode| self.earlier.iter().find_map(|it| it.shared_files.get(&inode));
        let hash = match inode.and_then(recall) {
            Some(hash) => *hash,
            None => {
                let mut hasher = blake3::Hasher::new();
                loop {
                    if self.stop.is_cancelled() {
                        return Err(io::Error::other("the job was stopped"));
                    }
                    let before = hasher.count();
                    hasher.update_reader(io::Read::take(&file, STEP_BYTES))?;
                    if hasher.count() - before < STEP_BYTES {
                        break hasher.finalize().into();
                    }
                }
            }
        };
        self.record.shared_files.extend(inode.map(|inode| (inode, hash)));
        Ok(hash)
    }
}

/// Identifies a file that jobs share by a hard link, and that is therefore never written again. The
/// time of creation tells it from a later file that gets the same inode number.
fn shared_inode(metadata: &Metadata) -> Option<Blake3> {
    let created = metadata.created().ok().filter(|_| tree::is_shared(metadata))?.into_std();
    let identity = (metadata.dev(), metadata.ino(), metadata.len(), Modified::from(created));
    Some(Blake3::of(&codec::encode(&identity)))
}

fn set_time(work: &Path, folder: &Dir, path: &Path, time: SystemTime) -> io::Result<()> {
    let metadata = folder.symlink_metadata(path)?;
    if metadata.modified()?.into_std() == time {
        return Ok(());
    }
    // Other jobs must not see the time of a shared file change.
    if tree::is_shared(&metadata) {
        let copy = work.join(format!("{STAGING_PREFIX}copy"));
        fs::copy(work.join(path), &copy)?;
        fs::rename(copy, work.join(path))?;
    }
    let time = SystemTimeSpec::Absolute(cap_std::time::SystemTime::from_std(time));
    folder.set_symlink_times(path, None, Some(time))
}

/// The time that a file gets if it is written in `folder` now. It lags behind the system clock.
fn clock(folder: &Path) -> io::Result<SystemTime> {
    tempfile::tempfile_in(folder)?.metadata()?.modified()
}

/// Returns once a file that is written in `folder` is newer than `time`.
fn wait_until(folder: &Path, time: SystemTime) -> io::Result<()> {
    loop {
        match time.duration_since(clock(folder)?) {
            Err(_) => return Ok(()),
            Ok(left) if left > 2 * MAX_WAIT => {
                return Err(io::Error::other("the clock was set back"));
            }
            Ok(left) => thread::sleep(left.max(POLL)),
        }
    }
}

fn whole_second(time: SystemTime) -> SystemTime {
    time - Duration::from_nanos(Modified::from(time).nanoseconds.into())
}
