//! Puts a file or a folder where `cp -R` would.
//!
//! All of it is gathered in a staging folder first, so only whole files are moved into place. The
//! sender has no say in where that is.

use std::io;
use std::path::{self, Path, PathBuf};

use cap_fs_ext::{DirExt, SystemTimeSpec};
use cap_std::fs::Dir;
use os::frames::Stream;
use os::random;
use protocol::files::{Entry, Kind, Modified, TreePath};
use protocol::ids::JobId;
use protocol::units::Bytes;
use protocol::workspace::copy::{Root, Shape};
use protocol::workspace::merge::names::may_mean_git;

use crate::transfer::error::shown;
use crate::transfer::gate::Gate;
use crate::transfer::listing::Listing;
use crate::transfer::receive::Supply;
use crate::transfer::sink::{Purpose, Sink};
use crate::transfer::staging::Staging;
use crate::transfer::{ByteCounter, Error, Expect, Origin, disk};

/// What arrives, and where it goes.
#[derive(Debug, Clone)]
pub struct Placement {
    /// As typed: a folder to copy into, or the new name.
    pub to: PathBuf,
    /// The name that it gets inside an existing folder. Without one, it is merged with that folder.
    pub name: Option<TreePath>,
    pub shape: Shape,
    pub trust: Trust,
}

/// Where the files come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// From the person. They keep their modes.
    Own,
    /// From a sandbox. They are treated as a job's results: the umask holds, and they are synced.
    Untrusted,
}

/// Receives a transfer, and tells its sender that it is done only once all is in place.
pub async fn place(
    stream: Stream,
    placement: Placement,
    counter: &ByteCounter,
) -> Result<Shape, Error> {
    let counter = counter.clone();
    let work = move |supply: Supply, gate: &Gate| {
        supply.conclude(|supply| placement.receive(supply, gate, &counter))
    };
    Origin::Peer(stream).open(work).await
}

/// The place of the copy. Its folder is resolved.
enum Target {
    /// A folder that is there, and takes the contents of the source.
    Merge(PathBuf),
    /// A name in a folder.
    Name(PathBuf, PathBuf),
}

impl Placement {
    fn receive(
        &self,
        supply: &mut Supply,
        gate: &Gate,
        counter: &ByteCounter,
    ) -> Result<Shape, Error> {
        let target = self.target().map_err(|cause| self.unwritable(cause))?;
        let (Target::Merge(folder) | Target::Name(folder, _)) = &target;
        let staging = Staging::new(folder, JobId(random::bytes()));
        let placed = self.gather(supply, &staging, gate, counter).and_then(|mut listing| {
            self.move_in(&staging, &mut listing, &target, gate)?;
            Ok(Shape { entries: listing.totals.entries, size: listing.totals.size, ..self.shape })
        });
        staging.remove().ok();
        placed
    }

    /// Follows the links in the path that was typed, and none after that.
    fn target(&self) -> io::Result<Target> {
        let (to, is_file) = (path::absolute(&self.to)?, self.shape.root == Root::File);
        let (folder, name) = match (to.is_dir(), &self.name) {
            (true, Some(name)) => (to.as_path(), disk::native(name.as_bytes())?),
            (true, None) if !is_file => return Ok(Target::Merge(to.canonicalize()?)),
            (true, None) => return Err(io::ErrorKind::IsADirectory.into()),
            (false, _) if is_file && to.to_string_lossy().ends_with(path::is_separator) => {
                return Err(io::Error::other("there is no such folder"));
            }
            (false, _) => {
                let split = to.parent().zip(to.file_name().map(Path::new));
                split.ok_or(io::ErrorKind::NotFound)?
            }
        };
        let folder = folder.canonicalize()?;
        let path = folder.join(name);
        let clash = |what: &str| Err(io::Error::other(format!("{} is {what}", shown(&path))));
        match path.symlink_metadata().ok().map(|found| found.is_dir()) {
            Some(true) if is_file => clash("a folder, which a file cannot replace"),
            Some(true) => Ok(Target::Merge(path.clone())),
            Some(false) if !is_file => clash("a file or a link, which a folder cannot replace"),
            Some(false) | None => Ok(Target::Name(folder, name.into())),
        }
    }

    fn gather(
        &self,
        supply: &mut Supply,
        staging: &Staging,
        gate: &Gate,
        counter: &ByteCounter,
    ) -> Result<Listing, Error> {
        let failed = |cause| self.unwritable(cause);
        let Shape { entries, size, .. } = self.shape;
        let expect = Expect { entries, size, reserve: Bytes::ZERO };
        let purpose = match self.trust {
            Trust::Own => Purpose::Inputs,
            Trust::Untrusted => Purpose::Results,
        };
        staging.create(gate).map_err(failed)?;
        let mut listing = supply.listing(expect, &staging.path(), gate)?;
        let tree = staging.create_tree(listing.digest, gate).map_err(failed)?;
        let sink = Sink::prepare(&tree, &mut listing, (purpose, expect.reserve), gate, counter)?;
        supply.fill(sink, &mut listing, counter)?;
        if self.trust == Trust::Untrusted {
            staging.sync(listing.digest, listing.totals.entries).map_err(failed)?;
        }
        Ok(listing)
    }

    fn move_in(
        &self,
        staging: &Staging,
        listing: &mut Listing,
        target: &Target,
        gate: &Gate,
    ) -> Result<(), Error> {
        let failed = |cause| self.unwritable(cause);
        let tree = staging.tree(listing.digest);
        let (folder, new_name) = match target {
            Target::Name(folder, name) => (disk::open_folder(folder).map_err(failed)?, name),
            Target::Merge(folder) => {
                if self.trust == Trust::Untrusted
                    && let Some(dot_git) = existing_repository(listing, folder)?
                {
                    return Err(failed(io::Error::other(format!(
                        "the copy would overwrite the git repository in {dot_git}; copy into a new \
                         folder, or name the files that you need"
                    ))));
                }
                if let Some(clash) = staging.find_clash(listing.entries()?, true)? {
                    return Err(failed(io::Error::other(format!(
                        "{clash} is in the way: a folder is merged only with a writable folder on \
                         the same disk, and no file replaces one"
                    ))));
                }
                return staging.merge(listing.digest, true, gate).map_err(failed);
            }
        };
        let new_name = new_name.as_os_str();
        let moved = match self.shape.root {
            Root::File => {
                let file = only_file(listing)?;
                let name = disk::native(file.as_bytes()).map_err(failed)?.as_os_str();
                let tree = disk::open_folder(&tree).map_err(failed)?;
                gate.create(|| disk::replace(&tree, name, &folder, new_name))
            }
            Root::Folder { mode, modified } => {
                let name = tree.file_name().unwrap_or_default();
                let staging = disk::open_folder(&staging.path()).map_err(failed)?;
                // Some file systems keep neither.
                self.set_mode_and_time(&staging, name.as_ref(), mode, modified).ok();
                gate.create(|| disk::move_new(&staging, name, &folder, new_name))
            }
        };
        moved.and_then(|()| disk::sync_folder(&folder)).map_err(failed)
    }

    fn set_mode_and_time(
        &self,
        parent: &Dir,
        folder: &Path,
        mode: u32,
        modified: Modified,
    ) -> io::Result<()> {
        let allowed = match self.trust {
            Trust::Own => Entry::MODE_BITS,
            // It was made with all that the umask allows.
            Trust::Untrusted => disk::mode(&parent.symlink_metadata(folder)?) & Entry::MODE_BITS,
        };
        disk::set_mode(parent, folder, mode & allowed | 0o700)?;
        let time = modified.to_system_time().map(cap_std::time::SystemTime::from_std);
        parent.set_symlink_times(folder, None, time.map(SystemTimeSpec::Absolute))
    }

    fn unwritable(&self, cause: io::Error) -> Error {
        Error::unwritable(shown(&self.to), cause)
    }
}

/// The first `.git` in `listing` that `folder` has too.
fn existing_repository(listing: &mut Listing, folder: &Path) -> Result<Option<TreePath>, Error> {
    for entry in listing.entries()? {
        let path = entry?.path;
        let exists = |native: &Path| folder.join(native).symlink_metadata().is_ok();
        if path.names().any(may_mean_git) && disk::native(path.as_bytes()).is_ok_and(exists) {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// The path of the one regular file that `listing` must consist of.
fn only_file(listing: &mut Listing) -> Result<TreePath, Error> {
    let is_alone = listing.totals.entries == 1;
    match listing.entries()?.next().transpose()? {
        Some(Entry { path, kind: Kind::File(_), .. }) if is_alone => Ok(path),
        _ => Err(Error::invalid("one file was announced, and something else was sent")),
    }
}
