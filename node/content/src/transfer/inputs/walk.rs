//! Walks all inputs as the one tree that they will be in `/work`.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};
use protocol::files::Skipped;
use protocol::files::{
    Entry, Kind, LinkTarget, MAX_ENTRIES, SETUP_FOLDER, STAGING_PREFIX, STDIN_NAME, TreePath,
    Version,
};
use protocol::hint;
use protocol::hint::{Notice, Param};
use protocol::units::Bytes;

use super::filter::{Excludes, GitFilter};
use super::layout::{Layout, clash};
use super::{Inputs, name_of_set};
use crate::transfer::error::shown;
use crate::transfer::manifest::{Anchor, Item, Writer};
use crate::transfer::names::Names;
use crate::transfer::{Error, Summary, disk};

/// Where results go by default. Sending it would make each run carry all earlier ones.
const RESULTS: &str = "pitchin-out";

/// Writes the manifest of `inputs`, laid out as `work`.
pub fn list(inputs: &Inputs, work: &Layout, manifest: &Path) -> Result<Summary, Error> {
    let (mut allowances, mut manifest) = (Allowances::ALL, Writer::create(manifest)?);
    walk(inputs, work, TreePath::ROOT, &mut allowances, &mut manifest)?;
    manifest.finish()
}

/// Writes one manifest of all `sets`, with each in a folder of its own.
pub fn list_apart(sets: &[Inputs], manifest: &Path) -> Result<Summary, Error> {
    let (mut allowances, mut manifest) = (Allowances::ALL, Writer::create(manifest)?);
    for (index, inputs) in sets.iter().enumerate() {
        let work = Layout::of(inputs)?;
        let top = join(&TreePath::ROOT, name_of_set(index).as_bytes(), work.any_source())?;
        manifest.add(Item::new(new_folder(top.clone()), None))?;
        walk(inputs, &work, top, &mut allowances, &mut manifest)?;
    }
    manifest.finish()
}

fn walk(
    inputs: &Inputs,
    work: &Layout,
    top: TreePath,
    allowances: &mut Allowances,
    manifest: &mut Writer,
) -> Result<(), Error> {
    let excludes = Excludes::new(&inputs.exclude)?;
    let private = inputs.private.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let gitignore = inputs.gitignore;
    let mut walk = Walk { work, top, excludes, gitignore, private, allowances, manifest };
    walk.named(&TreePath::ROOT, work, 0)
}

struct Walk<'a> {
    work: &'a Layout,
    /// Where `/work` lies in the manifest.
    top: TreePath,
    excludes: Excludes,
    gitignore: bool,
    private: Vec<PathBuf>,
    allowances: &'a mut Allowances,
    manifest: &'a mut Writer,
}

/// What is read while the inputs are listed.
struct Allowances {
    /// Named files are copied within an allowance of their own, so that a large folder cannot use up
    /// a script's.
    named: Allowance,
    found: Allowance,
    /// The rest is hashed once the job is accepted, so that large inputs start to travel at once.
    hashed: Allowance,
}

impl Allowances {
    const ALL: Self = Self {
        named: Allowance { each: 1 << 20, left: 4 << 20 },
        found: Allowance { each: 64 << 10, left: 1 << 20 },
        hashed: Allowance { each: 16 << 20, left: 64 << 20 },
    };
}

/// How many bytes may be read, of one file and in all.
struct Allowance {
    each: u64,
    left: u64,
}

impl Allowance {
    fn take(&mut self, size: u64) -> bool {
        let granted = size <= self.each.min(self.left);
        self.left -= if granted { size } else { 0 };
        granted
    }
}

/// An open folder of an input.
struct Folder {
    dir: Dir,
    source: PathBuf,
    anchor: Rc<Anchor>,
    git: Option<GitFilter>,
}

/// Something in a [`Folder`] that is to be sent.
struct Found {
    name: OsString,
    source: PathBuf,
    entry: Entry,
    version: Option<Version>,
}

impl Walk<'_> {
    /// Lists a place that is an input, or that only leads to some.
    fn named(&mut self, path: &TreePath, place: &Layout, in_memory: usize) -> Result<(), Error> {
        let Some(source) = &place.source else {
            let entry = new_folder(path.clone());
            self.add(place.any_source(), Item::new(entry, None))?;
            return place.inside.iter().try_for_each(|inner| self.named_in(path, inner, in_memory));
        };
        let unreadable = |cause| Error::unreadable(shown(source), cause);
        let metadata = Metadata::from_just_metadata(source.metadata().map_err(unreadable)?);
        let results = source.ends_with(RESULTS) && path.as_bytes() == RESULTS.as_bytes();
        let is_own = |top: &[u8]| top == STDIN_NAME.as_bytes() || top == SETUP_FOLDER.as_bytes();
        let chosen = path.is_root() || path.names().next().is_some_and(is_own);
        if !chosen && (results || self.excludes.cover(path, metadata.is_dir())) {
            let reason =
                if results { "it holds earlier results" } else { "an exclude pattern matches it" };
            self.manifest.skips.add(path.to_text(), reason);
            return Ok(());
        }
        let anchor = |folder: &Path, name: &OsStr| {
            Rc::new(Anchor { folder: folder.into(), path: name.into(), listed_as: path.clone() })
        };
        if metadata.is_dir() {
            let folder = Folder {
                dir: disk::open_folder(source).map_err(unreadable)?,
                source: source.clone(),
                anchor: anchor(source, OsStr::new("")),
                git: self.gitignore.then(|| GitFilter::of(source)).transpose()?,
            };
            let entry = disk::entry(path.clone(), Kind::Folder, &metadata);
            return self.folder(entry, &folder, place, in_memory);
        }
        let (Some(parent), Some(name), true) =
            (source.parent(), source.file_name(), metadata.is_file())
        else {
            return Err(Error::unreadable(shown(source), "it is not a file or a folder"));
        };
        if let Some(inner) = place.inside.values().next() {
            return Err(clash(source, inner.any_source(), path));
        }
        let entry = disk::entry(path.clone(), Kind::File(Bytes(metadata.len())), &metadata);
        let copy = self.allowances.named.take(entry.size());
        let dir = disk::open_folder(parent).map_err(unreadable)?;
        let found = Found {
            name: name.into(),
            source: source.clone(),
            entry,
            version: disk::version(&metadata),
        };
        self.file(&dir, found, anchor(parent, name), copy)
    }

    fn named_in(
        &mut self,
        folder: &TreePath,
        (name, place): (&Vec<u8>, &Layout),
        in_memory: usize,
    ) -> Result<(), Error> {
        self.named(&join(folder, name, place.any_source())?, place, in_memory)
    }

    /// Lists a folder, merging what is in it with the inputs that were given places inside it.
    fn folder(
        &mut self,
        entry: Entry,
        folder: &Folder,
        place: &Layout,
        in_memory: usize,
    ) -> Result<(), Error> {
        let path = entry.path.clone();
        self.add(&folder.source, Item::new(entry, Some(Rc::clone(&folder.anchor))))?;
        let names =
            Names::new(&folder.dir, in_memory).map_err(|cause| closed(&folder.source, cause))?;
        let in_memory = names.in_memory();
        let mut places = place.inside.iter().peekable();
        for name in names {
            let name = name.map_err(|cause| closed(&folder.source, cause))?;
            let (bytes, source) = (disk::portable(&name), folder.source.join(&name));
            while let Some(before) = places.next_if(|(other, _)| **other < bytes) {
                self.named_in(&path, before, in_memory)?;
            }
            let inner = join(&path, &bytes, &source)?;
            let Some((_, place)) = places.next_if(|(other, _)| **other == bytes) else {
                if let Some(found) = self.consider(folder, name, source, inner)? {
                    self.found(folder, found, &Layout::default(), in_memory)?;
                }
                continue;
            };
            // Naming a thing that its folder would bring along anyway is no clash.
            let same = place.source.is_some() && source.canonicalize().ok() == place.source;
            match if same { None } else { self.consider(folder, name, source, inner.clone())? } {
                None => self.named(&inner, place, in_memory)?,
                Some(found) if place.source.is_none() && found.entry.kind == Kind::Folder => {
                    self.found(folder, found, place, in_memory)?;
                }
                Some(found) => return Err(clash(&found.source, place.any_source(), &inner)),
            }
        }
        places.try_for_each(|after| self.named_in(&path, after, in_memory))
    }

    /// Decides whether `name` in `folder` is sent.
    fn consider(
        &mut self,
        folder: &Folder,
        name: OsString,
        source: PathBuf,
        path: TreePath,
    ) -> Result<Option<Found>, Error> {
        let metadata = match folder.dir.symlink_metadata(&name) {
            Err(gone) if gone.kind() == io::ErrorKind::NotFound => return Ok(None),
            metadata => metadata.map_err(|cause| closed(&source, cause))?,
        };
        let is_folder = metadata.is_dir();
        let ours =
            name == RESULTS || name.as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes());
        let excluded = |path: &TreePath| self.excludes.cover(path, is_folder);
        if ours
            || excluded(&path)
            || path.under(&folder.anchor.listed_as).is_some_and(|within| excluded(&within))
            || folder.git.as_ref().is_some_and(|git| git.cover(&source, is_folder))
        {
            return Ok(None);
        }
        // Inputs that lie in the home were chosen on the computer that sent them here.
        let is_received = || self.is_in_home(&source);
        let kind = if path.as_bytes() == STDIN_NAME.as_bytes() {
            Err("pitchin keeps this name for itself")
        } else if self.private.contains(&source) {
            Err("it holds pitchin's keys")
        } else if is_folder && path.as_bytes() == b"out" && !is_received() {
            Err(Skipped::WOULD_BE_RESULTS)
        } else if is_folder {
            Ok(Kind::Folder)
        } else if metadata.is_file() {
            Ok(Kind::File(Bytes(metadata.len())))
        } else if metadata.is_symlink() {
            let text = folder.dir.read_link_contents(&name).map_err(|why| closed(&source, why))?;
            let target = LinkTarget(disk::portable(text.as_os_str()));
            let inside = target.resolve(&path).is_some_and(|to| self.work.covers(&to));
            if inside { Ok(Kind::Link(target)) } else { Err(Skipped::LEAVES_INPUTS) }
        } else {
            Err("it is a pipe, a socket or a device")
        };
        let kind = kind.inspect_err(|&reason| self.manifest.skips.add(path.to_text(), reason));
        let entry = kind.ok().map(|kind| disk::entry(path, kind, &metadata));
        Ok(entry.map(|entry| Found { name, source, entry, version: disk::version(&metadata) }))
    }

    fn is_in_home(&self, source: &Path) -> bool {
        self.private.iter().any(|home| source.starts_with(home))
    }

    fn found(
        &mut self,
        folder: &Folder,
        found: Found,
        place: &Layout,
        in_memory: usize,
    ) -> Result<(), Error> {
        let anchor = Rc::clone(&folder.anchor);
        match found.entry.kind {
            Kind::File(size) => {
                let copy = self.allowances.found.take(size.0);
                self.file(&folder.dir, found, anchor, copy)
            }
            Kind::Folder => {
                let Found { name, source, entry, .. } = found;
                let dir = folder.dir.open_dir_nofollow(name).map_err(|why| closed(&source, why))?;
                let git = folder.git.as_ref().map(|git| git.within(&source)).transpose()?;
                self.folder(entry, &Folder { dir, source, anchor, git }, place, in_memory)
            }
            Kind::Link(_) => self.add(&found.source, Item::new(found.entry, None)),
        }
    }

    /// Lists a file, once it is known to open.
    fn file(
        &mut self,
        dir: &Dir,
        found: Found,
        anchor: Rc<Anchor>,
        copy: bool,
    ) -> Result<(), Error> {
        let Found { name, source, entry, version } = found;
        let file = disk::open_file(dir, name).map_err(|cause| closed(&source, cause))?;
        let (mut snapshot, mut pin) = (None, None);
        // Nothing edits the files in the home, and pitchin's own hard links move their ctime.
        let may_be_edited = !copy && entry.size() > 0 && !self.is_in_home(&source);
        // A ctime in whole seconds misses a second write within the same one.
        let version = version
            .filter(|it| may_be_edited && it.changed.nanoseconds != 0 && disk::has_ctime(&file));
        // With no ctime, an edit before a later hash could not be noticed.
        if may_be_edited && (version.is_none() || self.allowances.hashed.take(entry.size())) {
            let mut hasher = blake3::Hasher::new();
            let content = file.take(entry.size() + 1);
            if hasher.update_reader(content).map_err(|why| closed(&source, why))?.count()
                != entry.size()
            {
                return Err(Error::changed(shown(&source)));
            }
            pin = Some(hasher.finalize().into());
        } else if copy {
            let content = snapshot.insert(Vec::with_capacity(entry.size() as usize + 1));
            file.take(entry.size() + 1).read_to_end(content).map_err(|why| closed(&source, why))?;
            if content.len() as u64 != entry.size() {
                return Err(Error::changed(shown(&source)));
            }
        }
        self.add(&source, Item { snapshot, version, pin, ..Item::new(entry, Some(anchor)) })
    }

    fn add(&mut self, source: &Path, mut item: Item) -> Result<(), Error> {
        if item.entry.path.as_bytes() == b"out" && item.entry.kind != Kind::Folder {
            let text =
                format!("{} cannot be /work/out, which is the folder for results", shown(source));
            let hint = hint![
                "leave it out with ",
                Param::Exclude,
                " /out, or send it elsewhere with ",
                Param::FileAt
            ];
            return Err(Error::Source(Notice::new(text, hint)));
        }
        if self.manifest.is_full() {
            return Err(Error::Source(
                format!("the inputs hold over {MAX_ENTRIES} files; pack them into an archive")
                    .into(),
            ));
        }
        if item.entry.path.is_root() {
            return Ok(());
        }
        if !self.top.is_root() {
            let lower = |path: &TreePath| {
                path.names().try_fold(self.top.clone(), |above, name| join(&above, name, source))
            };
            item.entry.path = lower(&item.entry.path)?;
            if let Some(anchor) = item.anchor.as_mut().map(Rc::make_mut) {
                anchor.listed_as = lower(&anchor.listed_as)?;
            }
        }
        self.manifest.add(item)
    }
}

fn new_folder(path: TreePath) -> Entry {
    Entry { path, kind: Kind::Folder, mode: 0o755, modified: SystemTime::now().into() }
}

fn join(folder: &TreePath, name: &[u8], source: &Path) -> Result<TreePath, Error> {
    folder
        .join(name)
        .map_err(|why| Error::Source(format!("cannot send {}: {why}", shown(source)).into()))
}

fn closed(source: &Path, cause: io::Error) -> Error {
    let text = format!("cannot read {}: {cause}", shown(source));
    Error::Source(Notice::new(text, hint!["fix that, or leave it out with ", Param::Exclude]))
}
