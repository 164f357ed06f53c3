//! Merges the outputs of a batch's items into one folder, each item as it ends. These calls block.
//!
//! An item's job delivers to a hidden folder of its own in the destination, its stage. A [`Layout`]
//! says where each file goes from there, and which earlier outputs must make way. Then:
//!
//! 1. Those earlier outputs are moved into the stage.
//! 2. The new claims are written to disk.
//! 3. All that is in the stage is moved to its place.
//!
//! No path is filled before its claim is on disk, so after a crash or a full disk a second call
//! moves what is left. A claim binds only this batch, so a move replaces a file only with
//! `overwrite`, or if an earlier try of the same item put it there.

use std::io;
use std::path::{Path, PathBuf};

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use os::disk::is_disk_full;
use protocol::files::STAGING_PREFIX;
use protocol::ids::JobId;

use super::claims::{Claims, Layout, aside};
use super::disk;
use super::error::shown;

/// Holds a folder for each try that did not succeed.
pub(super) const FAILED: &str = "failed";
/// The folder in a stage that holds displaced outputs, as `POSITION/NAME`. No job can make it.
const DISPLACED: &str = STAGING_PREFIX;
/// Ends the name of an empty file in a stage whose merge has begun. No job can make that either.
const BEGUN: &str = "begun";

/// One item's outputs, on their way from its stage into a folder.
#[derive(Debug, Clone)]
pub struct Merge {
    /// The folder, resolved.
    pub out: PathBuf,
    pub job: JobId,
    /// The name of its stage in `out`.
    pub stage: String,
    pub position: usize,
    /// Whether its files may replace those that were there before the batch.
    pub overwrite: bool,
}

/// Where an item's outputs went.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Merged {
    /// The folder that holds them, or most of them.
    pub path: PathBuf,
    /// If some had no place: a sentence that says where they are.
    pub diverted: Option<String>,
}

impl Merge {
    /// The name of the folder that `job` must deliver to, inside the destination.
    pub fn stage(job: JobId) -> String {
        format!("{STAGING_PREFIX}item-{job}")
    }

    /// The same merge for a copy of the outputs, from a stage of its own. The job's stage may still
    /// hold the originals.
    pub fn for_copy(self) -> Self {
        Self { stage: format!("{STAGING_PREFIX}copy-{}", self.job), ..self }
    }

    /// Where the files that were merged into `path` may be by now, the likeliest first. A later item
    /// may have moved some aside, and a clash others. Another item's file may have the same name.
    pub fn places(path: &Path, position: usize) -> [PathBuf; 4] {
        let (position, parent) = (position.to_string(), path.with_file_name(""));
        [path.join(&position), path.into(), parent.join(position), parent]
    }

    /// The item's stage.
    pub fn stage_path(&self) -> PathBuf {
        self.out.join(&self.stage)
    }

    /// Whether the stage holds outputs of other items, which are on their way to a new place.
    pub fn holds_others(&self) -> bool {
        self.stage_path().join(DISPLACED).exists()
    }

    /// Moves the files of an item that succeeded. Those that would replace something that they may
    /// not go to a folder named after its job.
    pub fn succeeded(&self, claims: &mut impl Claims) -> io::Result<Merged> {
        let (out, stage) = (disk::open_folder(&self.out)?, self.stage.clone());
        let (mut path, spare) = (self.out.clone(), self.job.to_string());
        let mut clash = None;
        if out.exists(&stage) {
            let mut names = Vec::new();
            list(&out.open_dir_nofollow(&stage)?, Path::new(""), &mut names)?;
            let marker_name = format!("{STAGING_PREFIX}{BEGUN}");
            let marker = Path::new(&stage).join(&marker_name);
            names.retain(|(name, _)| !name.to_string_lossy().starts_with(STAGING_PREFIX));
            let mut layout = Layout::new(&out, &self.out, self.overwrite, claims);
            // A merge that was cut off has left claims on places that it never filled.
            let is_resumed = out.exists(&marker);
            let may_replace = |(name, _): &(PathBuf, _)| {
                Ok(self.overwrite || !is_resumed && layout.place(self.position, name)?.1)
            };
            let may_replace = names.iter().map(may_replace).collect::<io::Result<Vec<_>>>()?;
            out.create(&marker)?;
            let mut folders = Vec::new();
            for (name, leaf) in &names {
                folders.push(match leaf {
                    Leaf::FileOrLink => layout.add_file(self.position, name).map(|()| None)?,
                    Leaf::EmptyFolder => Some(layout.add_folder(self.position, name)?),
                });
            }
            clash = self.make_way(&out, &mut layout)?;
            let mut places = Vec::new();
            for (((name, leaf), folder), replace) in names.iter().zip(folders).zip(may_replace) {
                let (place, is_claimed) = match folder {
                    Some(place) => (place, true),
                    None => layout.place(self.position, name)?,
                };
                let from = Path::new(&stage).join(name);
                if !(is_claimed && has_moved(relocate(&out, &from, &place, replace))?) {
                    if is_claimed && *leaf == Leaf::FileOrLink {
                        give_up(&out, &mut layout, &place);
                    }
                    clash.get_or_insert(place.clone());
                }
                places.push(place);
            }
            if names.iter().zip(&places).all(|((name, _), place)| name != place) {
                path.push(self.position.to_string());
            }
            sync(&out, places.iter().map(PathBuf::as_path))?;
            match clash {
                Some(_) => {
                    layout.commit();
                    self.rename_stage(&out, spare.as_ref())?;
                    out.remove_file(Path::new(&spare).join(&marker_name))?;
                }
                None => out.remove_dir_all(&stage)?,
            }
        }
        if clash.is_none() && !out.exists(&spare) {
            return Ok(Merged { path, diverted: None });
        }
        let (taken, path) = (clash.as_deref().map_or("a name".into(), shown), self.out.join(spare));
        let why = format!(
            "{taken} already exists in {}, so that result is in {}; choose another folder, or let \
             results overwrite",
            shown(&self.out),
            shown(&path)
        );
        Ok(Merged { path, diverted: Some(why) })
    }

    /// Moves the files of an item that did not succeed to `failed/POSITION`, or beside that if it
    /// is taken.
    pub fn failed(&self, claims: &mut impl Claims) -> io::Result<Merged> {
        let (out, stage) = (disk::open_folder(&self.out)?, self.stage.clone());
        let Self { position, job, .. } = self;
        let [first, later] =
            [format!("{position}"), format!("{position}-{job}")].map(|n| Path::new(FAILED).join(n));
        if out.exists(&stage) {
            let mut layout = Layout::new(&out, &self.out, self.overwrite, claims);
            let place = if layout.add_failure(&first)? { &first } else { &later };
            layout.pin(place);
            self.make_way(&out, &mut layout)?;
            self.rename_stage(&out, place)?;
        }
        let path = self.out.join(if out.exists(&later) { later } else { first });
        Ok(Merged { path, diverted: None })
    }

    /// Moves the outputs that `layout` displaces, and commits it. If one found its new place taken
    /// after all, it stays in the stage and that place is returned.
    fn make_way(
        &self,
        out: &Dir,
        layout: &mut Layout<'_, impl Claims>,
    ) -> io::Result<Option<PathBuf>> {
        let holding = Path::new(&self.stage).join(DISPLACED);
        let mut touched = Vec::new();
        for (name, position) in layout.displaced.clone() {
            let held = holding.join(aside(position, &name));
            match relocate(out, &name, &held, false) {
                Ok(()) => touched.extend([name, held]),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) if is_disk_full(&error) => return Err(error),
                Err(_) => layout.pin(&name),
            }
        }
        if !touched.is_empty() {
            sync(out, touched.iter().map(PathBuf::as_path))?;
        }
        layout.commit();
        if !out.exists(&holding) {
            return Ok(None);
        }
        let (mut places, mut clash) = (Vec::new(), None);
        list(&out.open_dir_nofollow(&holding)?, Path::new(""), &mut places)?;
        places.retain(|(_, leaf)| *leaf == Leaf::FileOrLink);
        for (place, _) in &places {
            let position = place.iter().next().and_then(|first| first.to_str()?.parse().ok());
            let is_claimed = position.map_or(Ok(false), |it| layout.is_aside_of(it, place))?;
            let replace = is_claimed && self.overwrite;
            if !has_moved(relocate(out, &holding.join(place), place, replace))? {
                if is_claimed {
                    give_up(out, layout, place);
                }
                clash.get_or_insert(place.clone());
            }
        }
        sync(out, places.iter().map(|(place, _)| place.as_path()))?;
        if clash.is_none() {
            out.remove_dir_all(&holding)?;
        } else {
            layout.commit();
        }
        Ok(clash)
    }

    /// Makes the stage, which is private, an ordinary folder at `place`.
    fn rename_stage(&self, out: &Dir, place: &Path) -> io::Result<()> {
        relocate(out, self.stage.as_ref(), place, false)?;
        // Some file systems keep no modes.
        disk::set_mode(out, place, disk::mode(&out.dir_metadata()?) & 0o755 | 0o700).ok();
        sync(out, [place])
    }
}

/// Gives up the claim on a place that someone else has filled, so that no later merge takes that
/// file for the batch's own.
fn give_up(out: &Dir, layout: &mut Layout<'_, impl Claims>, place: &Path) {
    if out.symlink_metadata(place).is_ok() {
        layout.pin(place);
    }
}

/// Whether a move succeeded. A full disk is an error, since the move can be made later.
fn has_moved(moved: io::Result<()>) -> io::Result<bool> {
    match moved {
        Err(error) if is_disk_full(&error) => Err(error),
        moved => Ok(moved.is_ok()),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Leaf {
    FileOrLink,
    EmptyFolder,
}

fn list(folder: &Dir, path: &Path, leaves: &mut Vec<(PathBuf, Leaf)>) -> io::Result<()> {
    for entry in folder.entries()? {
        let (entry, before) = (entry?, leaves.len());
        let inner = path.join(entry.file_name());
        if !entry.file_type()?.is_dir() {
            leaves.push((inner, Leaf::FileOrLink));
            continue;
        }
        list(&folder.open_dir_nofollow(entry.file_name())?, &inner, leaves)?;
        if leaves.len() == before {
            leaves.push((inner, Leaf::EmptyFolder));
        }
    }
    Ok(())
}

/// Renames within `out`, through no link: another item may have made one.
fn relocate(out: &Dir, from: &Path, to: &Path, replace: bool) -> io::Result<()> {
    let (Some(name), Some(new_name)) = (from.file_name(), to.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let source = parent(out, from, false)?;
    let is_folder = source.symlink_metadata(name)?.is_dir();
    let target = parent(out, to, true)?;
    match disk::move_new(&source, name, &target, new_name) {
        Err(taken) if taken.kind() == io::ErrorKind::AlreadyExists => {
            match (is_folder, target.symlink_metadata(new_name)?.is_dir()) {
                (false, false) if replace => disk::replace(&source, name, &target, new_name),
                (true, true) => source.remove_dir(name),
                _ => Err(taken),
            }
        }
        moved => moved,
    }
}

fn parent(out: &Dir, path: &Path, make: bool) -> io::Result<Dir> {
    path.parent().into_iter().flatten().try_fold(out.try_clone()?, |folder, name| {
        if make {
            disk::ignore_error(folder.create_dir(name), io::ErrorKind::AlreadyExists)?;
        }
        folder.open_dir_nofollow(name)
    })
}

/// Returns once every folder on the way to `paths` is on disk.
fn sync<'a>(out: &Dir, paths: impl IntoIterator<Item = &'a Path>) -> io::Result<()> {
    let folders: std::collections::BTreeSet<_> =
        paths.into_iter().flat_map(|path| path.ancestors().skip(1)).collect();
    // One that cannot be opened is `out` itself, or took nothing.
    let opened = folders.into_iter().flat_map(|folder| out.open_dir(folder));
    opened.into_iter().try_for_each(|folder| disk::sync_folder(&folder))?;
    disk::sync_folder(out)
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::collections::BTreeMap;
    use std::fs;

    use protocol::ids::Blake3;
    use store::Claim;

    use super::*;

    /// Stages files that each hold the item's position.
    fn staged(out: &Path, position: usize, names: &[&str]) -> Merge {
        let (out, job) = (out.canonicalize().unwrap(), JobId([position as u8; 6]));
        for path in names.iter().map(|name| out.join(Merge::stage(job)).join(name)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, position.to_string()).unwrap();
        }
        Merge { out, job, stage: Merge::stage(job), position, overwrite: false }
    }

    fn contents(out: &Path) -> String {
        let mut leaves = Vec::new();
        list(&disk::open_folder(&out.canonicalize().unwrap()).unwrap(), "".as_ref(), &mut leaves)
            .unwrap();
        leaves.retain(|(_, leaf)| *leaf == Leaf::FileOrLink);
        leaves.sort_by(|a, b| a.0.cmp(&b.0));
        let read = |name| fs::read_to_string(out.join(name)).unwrap_or_default();
        let lines = leaves.iter().map(|(name, _)| format!("{}={}", name.display(), read(name)));
        lines.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_layout_is_the_same_in_any_order_and_after_a_second_call() {
        let made = [&["log", "pics/a"][..], &["log", "pics/b"], &["log"], &["log", "half"]];
        for order in [[0, 1, 2, 3], [3, 2, 1, 0], [1, 3, 0, 2]] {
            let (out, mut claims) = (tempfile::tempdir().unwrap(), BTreeMap::new());
            for position in order {
                let merge = staged(out.path(), position, made[position]);
                for _ in 0..2 {
                    let merged = if position == 3 {
                        merge.failed(&mut claims)
                    } else {
                        merge.succeeded(&mut claims)
                    };
                    assert_eq!(merged.unwrap().diverted, None);
                }
            }
            let expected =
                "0/log=0 1/log=1 2/log=2 failed/3/half=3 failed/3/log=3 pics/a=0 pics/b=1";
            assert_eq!(contents(out.path()), expected);
        }
    }

    /// Every order of four items.
    fn orders() -> impl Iterator<Item = [usize; 4]> {
        let all = (0..256).map(|n| [n & 3, n >> 2 & 3, n >> 4 & 3, n >> 6]);
        all.filter(|order| (0..4).all(|position| order.contains(&position)))
    }

    #[test]
    fn outputs_that_are_named_like_positions_or_folders_all_survive_in_any_order() {
        let cases = [
            (
                [&["log", "1/log"][..], &["log", "2/log"], &["log", "0/1/log"], &["3/log", "log"]],
                "0/1/log=0 0/log=0 1/2/log=1 1/log=1 2/0/1/log=2 2/log=2 3/3/log=3 3/log=3",
            ),
            (
                [&["0", "log"][..], &["2", "log"], &["1", "a"], &["a/b"]],
                "0/0=0 0/log=0 1/2=1 1/log=1 2/1=2 2/a=2 a/b=3",
            ),
        ];
        for (made, expected) in cases {
            for (order, overwrite) in orders().flat_map(|order| [(order, false), (order, true)]) {
                let (out, mut claims) = (tempfile::tempdir().unwrap(), BTreeMap::new());
                for position in order {
                    let merge = Merge { overwrite, ..staged(out.path(), position, made[position]) };
                    assert_eq!(merge.succeeded(&mut claims).unwrap().diverted, None, "{order:?}");
                }
                assert_eq!(contents(out.path()), expected, "{order:?}");
            }
        }
    }

    #[test]
    fn the_files_of_a_failed_try_and_of_a_folder_inside_another_are_not_replaced() {
        let (out, mut claims) = (tempfile::tempdir().unwrap(), BTreeMap::new());
        staged(out.path(), 0, &["log"]).failed(&mut claims).unwrap();
        fs::create_dir(out.path().join("inner")).unwrap();
        staged(&out.path().join("inner"), 1, &["x"]).succeeded(&mut claims).unwrap();
        let merge =
            Merge { overwrite: true, ..staged(out.path(), 2, &["failed/0/log", "inner/x"]) };
        assert_eq!(merge.succeeded(&mut claims).unwrap().diverted, None);
        assert_eq!(contents(out.path()), "2/failed/0/log=2 2/inner/x=2 failed/0/log=0 inner/x=1");
    }

    /// Claims whose writing is cut off, as by a crash.
    struct Crashing<'a>(&'a BTreeMap<Blake3, Claim>);

    impl Claims for Crashing<'_> {
        fn get(&self, path: Blake3) -> io::Result<Option<Claim>> {
            Claims::get(self.0, path)
        }

        fn put(&mut self, _: &[(Blake3, Claim)]) {
            std::panic::resume_unwind(Box::new(()));
        }
    }

    #[test]
    fn a_crash_while_outputs_make_way_loses_none_whichever_item_goes_on_first() {
        for order in [[1, 2], [2, 1]] {
            let (out, mut claims) = (tempfile::tempdir().unwrap(), BTreeMap::new());
            let made = [&["log", "1/log"][..], &["log"], &["0/log"]];
            let merges = [0, 1, 2].map(|position| Merge {
                overwrite: true,
                ..staged(out.path(), position, made[position])
            });
            merges[0].succeeded(&mut claims).unwrap();
            std::panic::catch_unwind(|| merges[1].succeeded(&mut Crashing(&claims))).unwrap_err();
            for position in order {
                assert_eq!(merges[position].succeeded(&mut claims).unwrap().diverted, None);
            }
            assert_eq!(contents(out.path()), "0/1/log=0 0/log=0 1/log=1 2/0/log=2", "{order:?}");
        }
    }

    /// Claims during whose writing someone else makes a file, and which may then crash.
    struct Racing<'a> {
        claims: &'a mut BTreeMap<Blake3, Claim>,
        file: PathBuf,
        crashes: bool,
    }

    impl Claims for Racing<'_> {
        fn get(&self, path: Blake3) -> io::Result<Option<Claim>> {
            Claims::get(&*self.claims, path)
        }

        fn put(&mut self, claims: &[(Blake3, Claim)]) {
            self.claims.put(claims);
            if !self.file.exists() {
                fs::create_dir_all(self.file.parent().unwrap()).unwrap();
                fs::write(&self.file, "mine").unwrap();
            }
            if self.crashes {
                std::panic::resume_unwind(Box::new(()));
            }
        }
    }

    #[test]
    fn a_file_that_appears_after_its_place_was_claimed_is_not_replaced() {
        for crashes in [false, true] {
            let (out, mut claims) = (tempfile::tempdir().unwrap(), BTreeMap::new());
            let merge = staged(out.path(), 1, &["log"]);
            let mut racing = Racing { claims: &mut claims, file: out.path().join("log"), crashes };
            let first = std::panic::AssertUnwindSafe(|| merge.succeeded(&mut racing));
            let merged = std::panic::catch_unwind(first);
            let merged = merged.unwrap_or_else(|_| merge.succeeded(&mut claims)).unwrap();
            assert!(merged.diverted.unwrap().contains("already exists"));
            assert_eq!(contents(out.path()), "010101010101/log=1 log=mine");

            let retry = Merge { job: JobId([9; 6]), ..staged(out.path(), 1, &["log"]) };
            retry.succeeded(&mut claims).unwrap();
            assert_eq!(contents(out.path()), "010101010101/log=1 1/log=1 log=mine");
        }
    }

    #[test]
    fn a_displaced_output_does_not_replace_a_file_that_appears_at_its_new_place() {
        let (out, mut claims) = (tempfile::tempdir().unwrap(), BTreeMap::new());
        staged(out.path(), 0, &["log"]).succeeded(&mut claims).unwrap();
        let file = out.path().join("0/log");
        let mut racing = Racing { claims: &mut claims, file, crashes: false };
        let merged = staged(out.path(), 1, &["log"]).succeeded(&mut racing).unwrap();
        assert!(merged.diverted.is_some());
        let expected = format!("0/log=mine 010101010101/{DISPLACED}/0/log=0 1/log=1");
        assert_eq!(contents(out.path()), expected);
    }

    #[test]
    fn a_later_try_replaces_the_files_of_an_earlier_one() {
        let (out, mut claims) = (tempfile::tempdir().unwrap(), BTreeMap::new());
        staged(out.path(), 1, &["log"]).succeeded(&mut claims).unwrap();
        fs::write(out.path().join("log"), "earlier").unwrap();
        assert_eq!(staged(out.path(), 1, &["log"]).succeeded(&mut claims).unwrap().diverted, None);
        assert_eq!(contents(out.path()), "log=1");
    }

    #[test]
    fn what_was_there_is_neither_replaced_nor_followed() {
        let (out, mut claims) = (tempfile::tempdir().unwrap(), BTreeMap::new());
        fs::create_dir(out.path().join("real")).unwrap();
        fs::write(out.path().join("real/mine"), "mine").unwrap();
        std::os::unix::fs::symlink("real", out.path().join("link")).unwrap();
        let merged = staged(out.path(), 1, &["real/mine", "link/x", "new"]).succeeded(&mut claims);
        assert!(merged.unwrap().diverted.unwrap().contains("already exists"));
        let expected = "010101010101/link/x=1 010101010101/real/mine=1 link= new=1 real/mine=mine";
        assert_eq!(contents(out.path()), expected);

        let merge = Merge { overwrite: true, ..staged(out.path(), 2, &["real/mine"]) };
        assert_eq!(merge.succeeded(&mut claims).unwrap().diverted, None);
        assert!(contents(out.path()).ends_with("real/mine=2"));
    }
}
