//! Keeps the list of the `.git` folders that a workspace should have. These calls block.
//!
//! Git never changes a loose object, so a folder of them is read again only if its stamp has
//! changed. Git itself is asked again only if its settings or its index have.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Take};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use protocol::files::TreePath;
use protocol::workspace::merge::{Item, Listing, PathMap, Stamp, git};

use super::inputs::Settings;
use super::lister::{Generated, Lister, Source, is_common, is_object, is_per_work_tree};
use super::{Repository, join, open};
use crate::transfer::error::shown;
use crate::transfer::gate::Gate;
use crate::transfer::{Error, disk};
use crate::workspace::hashes::{self, Hashes};
use crate::workspace::tree::{is_absent, native, read_file};

#[derive(Default)]
pub struct GitMetadata {
    pub items: PathMap<Item>,
    /// By the path of their `.git`.
    mirrors: BTreeMap<TreePath, Mirror>,
}

/// What is known of one repository.
struct Mirror {
    settings: Settings,
    config: Generated,
    /// The version of the repository's index for which the project's was made, and the result.
    project_index: Option<(Option<Item>, Option<Generated>)>,
    /// Of all that is not in `objects`.
    sources: BTreeMap<TreePath, Source>,
    object_folders: Vec<PathBuf>,
    subfolders: Subfolders,
}

/// The folders in `objects`, each with its stamps in those object folders that have it. `None` if
/// it could change and keep them.
type Subfolders = BTreeMap<String, Option<Vec<(usize, Stamp)>>>;

/// What a refresh works with.
struct Refresh<'a> {
    items: &'a mut PathMap<Item>,
    hashes: &'a mut Hashes,
    /// A resolved folder for temporary files.
    scratch: &'a Path,
    gate: &'a Gate,
}

impl GitMetadata {
    /// Makes it list these repositories as they are now. `scratch` is a resolved folder for
    /// temporary files. After a failure it is of no use.
    pub fn refresh(
        &mut self,
        repositories: &[Repository],
        scratch: &Path,
        hashes: &mut Hashes,
        gate: &Gate,
    ) -> Result<(), Error> {
        let (is_first, mut earlier) = (self.items.is_empty(), std::mem::take(&mut self.mirrors));
        let mut refresh = Refresh { items: &mut self.items, hashes, scratch, gate };
        for repository in repositories {
            let refreshed = join(&repository.at, ".git").and_then(|dot_git| {
                Ok((refresh.repository(repository, &dot_git, earlier.remove(&dot_git))?, dot_git))
            });
            let (mirror, dot_git) = refreshed.map_err(|cause| {
                Error::unreadable(format!("the git repository {}", shown(&repository.top)), cause)
            })?;
            self.mirrors.insert(dot_git, mirror);
        }
        for dot_git in earlier.keys() {
            refresh.replace(dot_git, Listing::new());
        }
        if is_first && !self.items.is_empty() {
            let is_needed =
                |path: &TreePath| !git::is_metadata(path) || self.items.contains_key(path);
            hashes.prune(&TreePath::ROOT, &is_needed);
        }
        Ok(())
    }

    /// The contents of the file that is listed as `path`.
    pub fn read(&self, path: &TreePath) -> Option<Box<dyn Read + '_>> {
        match self.mirrors.values().find_map(|mirror| mirror.sources.get(path)) {
            Some(Source::Generated(bytes)) => Some(Box::new(&bytes[..])),
            _ => Some(Box::new(self.open_file(path)?)),
        }
    }

    /// When the file that is listed as `path` was written.
    pub fn modified(&self, path: &TreePath) -> Option<SystemTime> {
        self.open_file(path)?.get_ref().metadata().ok()?.modified().ok()
    }

    fn open_file(&self, path: &TreePath) -> Option<Take<File>> {
        let (within, mirror) =
            self.mirrors.iter().find_map(|(dot_git, it)| Some((path.under(dot_git)?, it)))?;
        match (mirror.sources.get(path), within.names().collect::<Vec<_>>().as_slice()) {
            (Some(Source::File(file)), _) => {
                read_file(&open(file.parent()?).ok()?, file.file_name()?).ok()
            }
            // Where several object folders have it, the last was listed.
            (None, &[b"objects", folder, name]) => {
                mirror.object_folders.iter().rev().find_map(|objects| {
                    let dir = open(objects).ok()?.open_dir_nofollow(native(folder).ok()?).ok()?;
                    read_file(&dir, native(name).ok()?).ok()
                })
            }
            _ => None,
        }
    }
}

impl Refresh<'_> {
    fn repository(
        &mut self,
        repository: &Repository,
        dot_git: &TreePath,
        earlier: Option<Mirror>,
    ) -> io::Result<Mirror> {
        let mut mirror = match earlier {
            Some(mirror) if mirror.settings.is_current(repository) => mirror,
            earlier => {
                let settings = Settings::read(repository);
                let config = Generated::new(repository.config()?.as_bytes(), 0o644);
                let (sources, object_folders, subfolders) = earlier
                    .map(|it| (it.sources, it.object_folders, it.subfolders))
                    .unwrap_or_default();
                Mirror {
                    settings,
                    config,
                    project_index: None,
                    sources,
                    object_folders,
                    subfolders,
                }
            }
        };
        // Refs come first, so that the objects include all that a concurrent commit has made.
        self.all_but_objects(repository, dot_git, &mut mirror)?;
        self.objects(repository.object_folders(), &join(dot_git, "objects")?, &mut mirror)?;
        Ok(mirror)
    }

    fn all_but_objects(
        &mut self,
        repository: &Repository,
        dot_git: &TreePath,
        mirror: &mut Mirror,
    ) -> io::Result<()> {
        let mut lister = Lister::new(self.hashes, self.gate);
        lister.add_folder(dot_git.clone());
        for name in ["hooks", "info", "objects", "refs"] {
            lister.add_folder(join(dot_git, name)?);
        }
        for (name, file) in [
            ("config", &mirror.config),
            ("hooks/reference-transaction", &Generated::new(git::HOOK.as_bytes(), 0o755)),
            ("info/exclude", &Generated::new(repository.excludes().as_bytes(), 0o644)),
        ] {
            lister.add_generated(join(dot_git, name)?, file);
        }
        let (own, common) = (&repository.own, &repository.common);
        lister.copy(&open(own)?, own, dot_git, &[], is_per_work_tree)?;
        if !repository.project.is_root() {
            let path = join(dot_git, "index")?;
            let version = lister.items.get(&path).cloned();
            mirror.project_index.take_if(|(made_for, _)| *made_for != version);
            let (_, index) = mirror.project_index.get_or_insert_with(|| {
                let index = repository.index_for_project(self.scratch).ok();
                (version, index.map(|bytes| Generated::new(&bytes, 0o644)))
            });
            if let Some(index) = index {
                lister.add_generated(path, index);
            }
        }
        lister.copy(&open(common)?, common, dot_git, &[], is_common)?;

        let Lister { items, sources, .. } = lister;
        for gone in mirror.sources.keys().filter(|path| !items.contains_key(*path)) {
            self.replace(gone, Listing::new());
        }
        for (path, item) in items {
            self.items.set(&path, Some(item));
        }
        mirror.sources = sources;
        Ok(())
    }

    fn objects(
        &mut self,
        folders: Vec<PathBuf>,
        objects: &TreePath,
        mirror: &mut Mirror,
    ) -> io::Result<()> {
        // Git, too, goes on without an alternate that has gone.
        let opened: Vec<_> = folders.iter().filter_map(|it| Some((it, open(it).ok()?))).collect();
        let mut subfolders = Subfolders::new();
        for (number, (_, dir)) in opened.iter().enumerate() {
            add_subfolders(dir, number, &mut subfolders)?;
        }
        for gone in mirror.subfolders.keys().filter(|name| !subfolders.contains_key(*name)) {
            self.replace(&join(objects, gone)?, Listing::new());
        }
        let has_same_folders = folders == mirror.object_folders;
        for (name, stamps) in &subfolders {
            if has_same_folders && stamps.is_some() && mirror.subfolders.get(name) == Some(stamps) {
                continue;
            }
            let (path, mut lister) = (join(objects, name)?, Lister::new(self.hashes, self.gate));
            for (folder, dir) in &opened {
                let copied = dir.open_dir_nofollow(name).and_then(|inner| {
                    lister.copy(&inner, &folder.join(name), &path, &[name.as_str()], is_object)
                });
                if dir.symlink_metadata(name).is_ok_and(|it| it.is_dir()) {
                    disk::ignore_error(copied, ErrorKind::NotFound)?;
                }
            }
            lister.add_folder(path.clone());
            let items = lister.items;
            self.replace(&path, items);
        }
        mirror.subfolders = subfolders;
        mirror.object_folders = folders;
        Ok(())
    }

    fn replace(&mut self, top: &TreePath, items: Listing) {
        self.hashes.prune(top, &|path| items.contains_key(path));
        self.items.replace(top, items);
    }
}

/// Adds the folders in `dir`, which is the object folder with this `number`.
fn add_subfolders(dir: &Dir, number: usize, subfolders: &mut Subfolders) -> io::Result<()> {
    let now = SystemTime::now();
    let has_ctime = disk::has_ctime(&dir.try_clone()?.into_std_file());
    for entry in dir.entries()? {
        let Ok(name) = entry?.file_name().into_string() else { continue };
        if !is_object(&[name.as_str()]) {
            continue;
        }
        let stamp = match dir.symlink_metadata(&name) {
            Ok(metadata) if metadata.is_dir() => hashes::stamp(&metadata),
            Err(error) if !is_absent(&error) => return Err(error),
            _ => continue,
        };
        // A pack is large enough to be seen while a program copies it into place.
        let is_telling = has_ctime && name != "pack" && stamp.is_settled(now.into());
        let stamps = subfolders.entry(name).or_insert_with(|| Some(Vec::new()));
        if !is_telling {
            *stamps = None;
        } else if let Some(stamps) = stamps {
            stamps.push((number, stamp));
        }
    }
    Ok(())
}
