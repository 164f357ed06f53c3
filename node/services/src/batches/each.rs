//! `run_batch`'s `each`: turns a glob in an allowed folder into the batch that `batch --each` makes.

use std::ffi::OsString;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use api::batches::{MAX_EACH_FILES, RunBatch, Start, Table, Work};
use api::jobs::{Out, Submit};
use api::{Error, ErrorKind, schema};
use content::allowed;
use content::allowed::{Allowed, Found, Listing, Place};
use os::blocking;
use protocol::hint;
use protocol::hint::Action;
use serde::Deserialize;

use super::BatchService;
use crate::tasks;
use crate::tasks::{Asker, Task};

/// The part of `defaults` that belongs to the batch, whatever its task.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Destination {
    output_folder: Option<PathBuf>,
    #[serde(default)]
    overwrite: bool,
}

impl BatchService {
    /// Only the folder is checked here. Each match is checked as an input of its item, when the
    /// batch is admitted and again when that item starts.
    pub(super) async fn start_for_each(
        &self,
        glob: String,
        call: &RunBatch,
    ) -> Result<Start, Error> {
        let mut defaults = call.defaults.clone().unwrap_or_default();
        let Destination { output_folder, overwrite } = schema::read(defaults.clone())?;
        defaults.retain(|name, _| name != "outputFolder" && name != "overwrite");
        let task = self.tasks.task(&call.id).await?;
        let (mut tag, mut shared) = (call.tag.clone(), Vec::new());
        let work = match &*task {
            Task::Own(_) => {
                let (id, folder) = (call.id.clone(), OsString::new());
                Work::Task { id, defaults, folder, terms: Box::default() }
            }
            Task::Web(_) => return Err(takes_no_file(&call.id)),
            Task::RunJob | Task::CodeRun => {
                let work = self.tasks.work_of_task(&task, defaults, Asker::Assistant).await?;
                let tasks::Work::Job(mut job) = work else { return Err(takes_no_file(&call.id)) };
                if matches!(*task, Task::CodeRun) {
                    job.command.push("{}".into());
                }
                tag = tag.or(job.tag.take());
                shared.clone_from(&job.files);
                Work::Command(Box::new(Submit { key: None, ..*job }))
            }
        };
        let service = self.clone();
        let finding = blocking::run(move || {
            service.jobs.confine_inputs(&mut shared)?;
            let allowed = Allowed::load(&service.home)?;
            Ok::<_, Error>((destination(&allowed, output_folder)?, matches(&allowed, &glob)?))
        });
        let ((out, out_below), items) = finding.await?;
        // The key and the bounds are taken from the call itself.
        Ok(Start {
            work,
            items,
            out,
            out_below,
            overwrite,
            tag,
            key: None,
            deterministic: false,
            concurrency: None,
            max_cost: None,
            via: None,
        })
    }
}

fn takes_no_file(task: &str) -> Error {
    ErrorKind::Usage
        .because(format_args!("{task} takes no file, so it cannot run with each"))
        .with_hint(hint!["give it ", hint::Param::Items])
}

/// The fixed part of the output folder, and the part with placeholders. Blocks.
fn destination(allowed: &Allowed, folder: Option<PathBuf>) -> Result<(Out, Option<String>), Error> {
    let Some(folder) = folder else { return Ok((Out::STORE, None)) };
    let (fixed, below) = match api::each::split_out(&folder) {
        Some((fixed, below)) => (fixed, Some(below.to_string_lossy().into_owned())),
        None => (folder, None),
    };
    Ok((Out::Allowed(allowed.check_for_results(&fixed)?.path().into()), below))
}

/// The files that `glob` matches, in order of path. Their `{path}` starts at the glob's folder.
/// Blocks.
fn matches(allowed: &Allowed, glob: &str) -> Result<Table, Error> {
    let no_match = || {
        ErrorKind::NotFound
            .because(format_args!("no file matches {glob:?}"))
            .with_hint(hint![Action::ListFiles, " shows what a folder holds"])
    };
    allowed.check(glob.as_ref())?;
    let (folder, pattern) = split(allowed, glob.as_ref()).ok_or_else(no_match)?;
    let Listing { found, incomplete } =
        folder.list(&allowed::pattern(&pattern)?).map_err(|cause| {
            ErrorKind::Input.because(format_args!("cannot list {:?}: {cause}", folder.path()))
        })?;
    if incomplete {
        return Err(ErrorKind::Input
            .because(format_args!("part of {:?} is too large, too deep or closed", folder.path()))
            .with_hint(hint!["start the glob in one of its subfolders"]));
    }
    let (mut table, wants_hidden) = (Table::of_files(), is_hidden(pattern.as_ref()));
    for Found { path, metadata } in found {
        let source = folder.path().join(&path);
        // A link that leaves the allowed folders becomes an item, which is refused with that reason.
        let is_file = match metadata.is_symlink() {
            true => !allowed.check(&source).is_ok_and(|place| place.is_folder()),
            false => metadata.is_file(),
        };
        if is_file && (wants_hidden || !is_hidden(&path)) {
            table.push_file(&path, &source, false).map_err(|why| {
                ErrorKind::Input.because(format_args!("cannot send {source:?}: {why}"))
            })?;
        }
    }
    match table.rows.len() {
        0 => Err(no_match()),
        1..=MAX_EACH_FILES => Ok(table),
        count => Err(ErrorKind::Usage
            .because(format_args!("each matches {count} files, and the limit is {MAX_EACH_FILES}"))
            .with_hint(hint!["make several calls with narrower globs"])),
    }
}

/// The longest start of `glob` that is a folder, and the pattern after it. So a folder's name may
/// hold a bracket or a star.
fn split(allowed: &Allowed, glob: &Path) -> Option<(Place, String)> {
    glob.ancestors().skip(1).find_map(|above| {
        let folder = allowed.check(above).ok().filter(Place::is_folder)?;
        Some((folder, glob.strip_prefix(above).ok()?.to_str()?.replace(MAIN_SEPARATOR, "/")))
    })
}

fn is_hidden(path: &Path) -> bool {
    path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."))
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use store::home::Home;

    use super::*;

    #[test]
    fn a_glob_matches_the_visible_files_of_an_allowed_folder() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let (home, open) = (Home::open(&root.join("home")).unwrap(), root.join("open [1]"));
        for file in ["open [1]/b.png", "open [1]/.c.png", "open [1]/in/-a.png", "closed/d.png"] {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), "").unwrap();
        }
        symlink(root.join("closed"), open.join("out")).unwrap();
        symlink(open.join("in"), open.join("same")).unwrap();
        Allowed::add(&home, &open).unwrap();
        let allowed = Allowed::load(&home).unwrap();
        let table = |glob: &str| matches(&allowed, open.join(glob).to_str().unwrap());

        let all = table("**/*.png").unwrap();
        assert_eq!(all.paths, ["b.png", "in/-a.png"]);
        assert_eq!(all.rows[1], ["./-a.png", "-a"]);
        assert_eq!(table("*").unwrap().paths, ["b.png", "out"]);
        assert_eq!(table(".*").unwrap().paths, [".c.png"]);
        assert_eq!(table("same/*").unwrap().paths, ["-a.png"]);
        for (glob, code) in [
            ("out/*", ErrorKind::NotAllowed),
            ("../closed/*", ErrorKind::Usage),
            ("*/d.png", ErrorKind::NotFound),
        ] {
            assert_eq!(table(glob).unwrap_err().code, code, "{glob}");
        }
    }
}
