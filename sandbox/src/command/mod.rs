//! Decides which program a job starts, with which arguments and in which folder.
//!
//! That depends on the image's files, which some back ends can see only from inside the job. So a
//! [`Command`] is a list of choices, and the back end takes the first whose conditions hold.

mod diagnosis;
mod format;
#[cfg(test)]
mod tests;

use std::io::Read;
use std::path::Path;

use cap_fs_ext::OpenOptionsSyncExt;
use cap_std::fs::{Dir, OpenOptions};
pub(crate) use diagnosis::CANNOT_ENTER;
pub(crate) use format::{Format, HEAD_BYTES};
use protocol::job::Ending;
use serde::{Deserialize, Serialize};

use crate::Job;
use crate::image::Config;

/// Where a job's inputs are.
pub(crate) const WORK: &str = "/work";
pub(crate) const SHELL: &str = "/bin/sh";

/// Programs whose first operand is the real program. A version may follow the name.
const INTERPRETERS: &str =
    "Rscript ash bash bun dash deno dotnet java julia lua node perl php pypy python ruby sh zsh";
/// A longer word is code or data, and is not looked for as a file.
const MAX_PATH_BYTES: usize = 1024;
/// How many of an image's own words, and of the folders on a `PATH`, are looked at.
const MAX_LOOKUPS: usize = 32;

/// What a job starts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Command {
    /// Tried in order, before [`Self::otherwise`].
    pub choices: Vec<(Vec<Condition>, Start)>,
    pub otherwise: Start,
    /// They follow the words of whichever start is chosen.
    pub arguments: Vec<String>,
}

/// One way to start a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Start {
    /// The program and its first arguments. Never empty.
    pub words: Vec<String>,
    /// An absolute path.
    pub workdir: String,
}

/// A test of absolute paths in the job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Condition {
    /// One of these is an executable file.
    Executable(Vec<String>),
    File(String),
    Missing(String),
}

/// What a path in a job leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entry {
    Missing,
    File { executable: bool },
    Folder,
    Special,
}

/// A job's file system, as far as a back end can look into it.
pub(crate) trait Files: Sync {
    fn entry(&self, path: &str) -> impl Future<Output = Entry> + Send;

    /// The first [`HEAD_BYTES`] of a regular file, or none if it cannot be read.
    fn head(&self, path: &str) -> impl Future<Output = Vec<u8>> + Send;
}

impl Command {
    /// What `job`, whose inputs are in place, starts on an image with this `config`.
    pub fn new(job: &Job, config: &Config, search_path: &str) -> Result<Self, Ending> {
        let is_images_own = job.command.is_empty() && job.launch.entrypoint.is_none();
        let of_image = join("/", &config.workdir);
        let (workdir, other) = match (&job.mode.project, &job.launch.workdir) {
            (Some(project), _) => (project_folder(project)?, None),
            (None, Some(stated)) => (join(WORK, stated), None),
            _ if job.mode.workspace => (WORK.into(), None),
            _ if is_images_own && !config.workdir.is_empty() => (of_image, None),
            _ => (WORK.into(), Some(of_image).filter(|folder| folder != WORK)),
        };
        let arguments = job.command.get(1..).unwrap_or_default();
        let planner = Planner { work: &job.work(), search_path, workdir, other, arguments };

        let first = &job.command[..job.command.len().min(1)];
        let (entrypoint, typed) = match &job.launch.entrypoint {
            Some(_) => (&[][..], job.launch.program().into_iter().chain(first).cloned().collect()),
            None => (config.entrypoint.as_slice(), first.to_vec()),
        };
        let own = if is_images_own { &[entrypoint, &config.cmd].concat() } else { entrypoint };
        match (own, typed.as_slice()) {
            ([], []) if job.mode.idle => Ok(Self::plain(vec![SHELL.into()], &planner.workdir)),
            ([], []) => {
                let advice = "the image has no command of its own, and the job gives none";
                Err(Ending::CommandNotFound(advice.into()))
            }
            ([], typed) => Ok(planner.without_entrypoint(typed)),
            (own, []) => Ok(planner.plan(None, own, &[])),
            (own, typed) => Ok(planner.with_entrypoint(own, typed)),
        }
    }

    /// Exactly these `words`, of which there is at least one.
    pub fn plain(words: Vec<String>, workdir: &str) -> Self {
        let otherwise = Start { words, workdir: workdir.into() };
        Self { choices: Vec::new(), otherwise, arguments: Vec::new() }
    }

    /// `bash` if it is on the `search_path`, and else `sh`.
    pub fn shell(search_path: &str, workdir: &str) -> Self {
        let places = search(search_path, workdir, "bash").take(MAX_LOOKUPS).collect();
        let bash = Start { words: vec!["bash".into()], workdir: workdir.into() };
        let choices = vec![(vec![Condition::Executable(places)], bash)];
        Self { choices, ..Self::plain(vec![SHELL.into()], workdir) }
    }

    /// Has it start in `workdir`, whichever start is chosen.
    pub fn move_to(&mut self, workdir: &str) {
        for start in self.choices.iter_mut().map(|(_, start)| start).chain([&mut self.otherwise]) {
            start.workdir = workdir.into();
        }
    }

    /// The first start whose conditions hold.
    pub async fn choose(&self, files: &impl Files) -> &Start {
        'choices: for (conditions, start) in &self.choices {
            for condition in conditions {
                if !condition.holds(files).await {
                    continue 'choices;
                }
            }
            return start;
        }
        &self.otherwise
    }

    /// The program and all of its arguments.
    pub fn argv(&self, start: &Start) -> Vec<String> {
        [start.words.as_slice(), &self.arguments].concat()
    }
}

impl Condition {
    async fn holds(&self, files: &impl Files) -> bool {
        match self {
            Self::Executable(paths) => {
                for path in paths {
                    if files.entry(path).await == (Entry::File { executable: true }) {
                        return true;
                    }
                }
                false
            }
            Self::File(path) => matches!(files.entry(path).await, Entry::File { .. }),
            Self::Missing(path) => files.entry(path).await == Entry::Missing,
        }
    }
}

struct Planner<'a> {
    /// This computer's folder that becomes `/work`.
    work: &'a Path,
    search_path: &'a str,
    workdir: String,
    /// The image's working folder, where the job starts instead if its program exists only there.
    other: Option<String>,
    arguments: &'a [String],
}

impl Planner<'_> {
    /// An input may be named without `./`, unless the `PATH` has a program of that name.
    fn without_entrypoint(&self, typed: &[String]) -> Command {
        let name = &typed[0];
        if name.contains('/') || self.input(&join(&self.workdir, name)).is_none() {
            return self.plan(None, &[], typed);
        }
        let local = [&[format!("./{name}")], &typed[1..]].concat();
        self.plan(Some((self.on_path(name), typed)), &[], &local)
    }

    /// The typed word replaces the entry point if it names a program, and else is its argument.
    fn with_entrypoint(&self, entrypoint: &[String], typed: &[String]) -> Command {
        let name = &typed[0];
        let path = join(&self.workdir, name);
        let is_program = if name.starts_with('-') || name.len() > MAX_PATH_BYTES {
            None
        } else if !name.contains('/') {
            Some(self.on_path(name))
        } else if let Some(input) = self.input(&path) {
            // Data can have the executable bit too, if it comes from Windows or a memory card.
            if input.executable && input.format.is_program() {
                return self.plan(None, &[], typed);
            }
            None
        } else {
            let elsewhere = self.other.iter().map(|folder| join(folder, name));
            Some(Condition::Executable([path].into_iter().chain(elsewhere).collect()))
        };
        self.plan(is_program.map(|condition| (condition, typed)), entrypoint, typed)
    }

    fn on_path(&self, name: &str) -> Condition {
        Condition::Executable(
            search(self.search_path, &self.workdir, name).take(MAX_LOOKUPS).collect(),
        )
    }

    /// Starts the `preferred` words if their condition holds, and else `own` followed by `typed`.
    fn plan(
        &self,
        preferred: Option<(Condition, &[String])>,
        own: &[String],
        typed: &[String],
    ) -> Command {
        let here = |words: &[String]| Start { words: words.into(), workdir: self.workdir.clone() };
        let mut choices = Vec::new();
        if let Some((condition, words)) = preferred {
            for (mut conditions, start) in self.elsewhere(&[], words) {
                conditions.push(condition.clone());
                choices.push((conditions, start));
            }
            choices.push((vec![condition], here(words)));
        }
        choices.extend(self.elsewhere(own, typed));
        Command {
            choices,
            otherwise: here(&[own, typed].concat()),
            arguments: self.arguments.into(),
        }
    }

    /// A start in the image's working folder for each file of the program that may be only there.
    fn elsewhere(&self, own: &[String], typed: &[String]) -> Vec<(Vec<Condition>, Start)> {
        let Some(other) = &self.other else { return Vec::new() };
        let words = [own, typed].concat();
        let mut files = program_files(&[words.as_slice(), self.arguments].concat());
        files.extend(own.iter().skip(1).take(MAX_LOOKUPS).cloned());
        files.dedup();
        let is_relative = |file: &String| {
            !file.is_empty() && file.len() <= MAX_PATH_BYTES && !file.starts_with(['/', '-'])
        };
        let files = files.into_iter().filter(is_relative);
        let files = files.filter(|file| self.input(&join(WORK, file)).is_none());
        let choice = |file: String| {
            let only_there =
                vec![Condition::File(join(other, &file)), Condition::Missing(join(WORK, &file))];
            (only_there, Start { words: words.clone(), workdir: other.clone() })
        };
        files.map(choice).collect()
    }

    /// The regular file among the inputs that is at `path` in the job.
    fn input(&self, path: &str) -> Option<Input> {
        let path = path.strip_prefix(WORK)?.strip_prefix('/')?;
        let work = Dir::open_ambient_dir(self.work, cap_std::ambient_authority()).ok()?;
        let file = work.open_with(path, OpenOptions::new().read(true).nonblock(true)).ok()?;
        let file = file.into_std();
        let metadata = file.metadata().ok().filter(std::fs::Metadata::is_file)?;
        let mut head = Vec::new();
        file.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
        Some(Input { executable: is_executable(&metadata), format: Format::of(&head) })
    }
}

struct Input {
    executable: bool,
    format: Format,
}

/// The working folder of a workspace whose project is at `path`.
fn project_folder(path: &str) -> Result<String, Ending> {
    let folder = join("/", path);
    if !path.starts_with('/') || folder == "/" || folder.split('/').any(|name| name == "..") {
        return Err(Ending::Input(format!(
            "a project cannot be at {path:?}; its path must be absolute, below /, and free of `..`"
        )));
    }
    Ok(folder)
}

/// The paths at which `argv` may find its code: the program, and an interpreter's script or module.
fn program_files(argv: &[String]) -> Vec<String> {
    let [program, arguments @ ..] = argv else { return Vec::new() };
    let mut files = Vec::from_iter(program.contains('/').then(|| program.clone()));
    let name = program.rsplit('/').next().unwrap_or_default();
    let name = name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
    if INTERPRETERS.split(' ').any(|interpreter| interpreter == name)
        && let Some(operand) = arguments.iter().position(|word| !word.starts_with('-'))
    {
        let option = arguments[..operand].last().map(String::as_str);
        let operand = &arguments[operand];
        match option {
            Some("-c") => {}
            Some("-m") => {
                let module = operand.replace('.', "/");
                files.extend([format!("{module}.py"), format!("{module}/__main__.py")]);
            }
            _ => files.push(operand.clone()),
        }
    }
    files
}

/// Where a program called `name` is looked for, in order.
fn search<'a>(
    search_path: &'a str,
    workdir: &'a str,
    name: &'a str,
) -> impl Iterator<Item = String> + 'a {
    search_path.split(':').map(move |folder| join(&join(workdir, folder), name))
}

/// `path` as a job sees it from `folder`. A job's paths are Linux's, on whichever system this runs.
pub(crate) fn join(folder: &str, path: &str) -> String {
    let folder = if path.starts_with('/') { "" } else { folder };
    let names = folder.split('/').chain(path.split('/')).filter(|name| !matches!(*name, "" | "."));
    format!("/{}", names.collect::<Vec<_>>().join("/"))
}

/// Windows has no such bit, and every file from there gets it.
pub(crate) fn is_executable(metadata: &std::fs::Metadata) -> bool {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::mode(metadata) & 0o111 != 0;
    #[cfg(not(unix))]
    metadata.is_file()
}
