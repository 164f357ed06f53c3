//! A job or a batch in the form in which it travels: with no path of either computer.
//!
//! The origin lists each job's inputs as a *set*, laid out as they will be in `/work`, and the order
//! names them by their place among the sets. Whatever an order says, the holder reads nothing but
//! those sets, and writes nowhere but in the hand-over's own folder.

use std::collections::BTreeMap;
use std::mem::take;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use api::batches::{Start, Work};
use api::jobs::{Input, Out, Submit, Terms};
use api::{Error, ErrorKind};
use content::transfer::{Inputs, name_of_set};
use os::direct;
use protocol::files::{STDIN_NAME, TreePath};
use protocol::ids::JobId;
use protocol::image::ImageRef;
use protocol::job::privacy::Secret;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};

/// What is handed over.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Load {
    Job(Box<Submit>),
    /// A batch of a command, or of jobs that are made already.
    Batch(Box<Start>),
}

/// A [`Load`], and what the holder must fetch for it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Order {
    load: Load,
    /// For each of its jobs, each input's place among the sets and its place in `/work`.
    files: Vec<Vec<(String, String)>>,
    /// The place of the standard input among the sets.
    stdin: Option<String>,
    /// The images that its jobs name, as the origin knows them.
    pub images: Vec<ImageRef>,
    /// Whether the holder keeps the inputs for later hand-overs.
    pub keep: bool,
    /// How many files, folders and links the sets have.
    pub entries: u64,
    pub size: Bytes,
}

impl Load {
    /// The job, a batch's job with placeholders, or the jobs of its items.
    pub fn jobs(&mut self) -> Vec<&mut Submit> {
        match self {
            Self::Job(job) => vec![job],
            Self::Batch(start) => match &mut start.work {
                Work::Command(job) => vec![job],
                Work::Jobs { jobs, .. } => jobs.iter_mut().flatten().collect(),
                Work::Task { .. } => Vec::new(),
            },
        }
    }

    /// The paths of `--each`, where a command takes them, each with its name in the job.
    fn each(&mut self) -> Vec<(&mut String, &str)> {
        match self {
            Self::Batch(start) if matches!(start.work, Work::Command(_)) => {
                let names = start.items.rows.iter().map(|row| row.first()?.as_str());
                let names = names.map(|name| name.unwrap_or_default().trim_start_matches("./"));
                start.items.files.iter_mut().zip(names).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Takes away all that only the origin may decide, and sends the outputs to hand-over `id`.
    fn confine(&mut self, id: JobId) {
        for job in self.jobs() {
            (job.out, job.overwrite, job.via, job.key) = (Out::Held(id, None), false, None, None);
            (job.files, job.exclude, job.gitignore) = Default::default();
            (job.stdin, job.shared, job.assistant) = (None, None, false);
        }
        if let Self::Batch(start) = self {
            (start.out, start.overwrite) = (Out::Held(id, None), false);
            (start.via, start.key) = (None, None);
        }
    }
}

#[derive(Default)]
struct Sets(Vec<Inputs>);

impl Sets {
    /// Gives the place of `inside` in the new set.
    fn add(&mut self, set: Inputs, inside: &str) -> String {
        self.0.push(set);
        format!("{}/{inside}", name_of_set(self.0.len() - 1))
    }
}

impl Order {
    /// The order for `load`, without its images and totals, and the sets to list for it.
    pub fn pack(mut load: Load, id: JobId) -> (Self, Vec<Inputs>) {
        let is_made = matches!(&load, Load::Batch(it) if matches!(it.work, Work::Jobs { .. }));
        let (mut sets, mut known) = (Sets::default(), BTreeMap::new());
        let (mut files, mut stdin, mut keep, mut filter) = (vec![], None, false, Inputs::default());
        for job in load.jobs() {
            let (exclude, gitignore) = (take(&mut job.exclude), job.gitignore);
            filter = Inputs { exclude, gitignore, ..Inputs::default() };
            let set = |files| Inputs { files, ..filter.clone() };
            files.push(if is_made {
                // Each is a set of its own, so that what items share is sent once.
                let alone = job.files.drain(..).map(|input| {
                    let place = input.destination.to_string_lossy().replace(MAIN_SEPARATOR, "/");
                    let entry = known.entry((input.source.clone(), place.clone()));
                    (entry.or_insert_with(|| sets.add(set(vec![input]), &place)).clone(), place)
                });
                alone.collect()
            } else {
                let all = Some(take(&mut job.files)).filter(|files| !files.is_empty());
                Vec::from_iter(all.map(|files| (sets.add(set(files), ""), String::new())))
            });
            if let Some(path) = job.stdin.take() {
                let set = Inputs { stdin: Some(path.into()), ..Inputs::default() };
                stdin = Some(sets.add(set, STDIN_NAME));
            }
            keep |= job.keep;
        }
        for (path, name) in load.each() {
            let files = vec![Input::anywhere(take(path), name)];
            *path = sets.add(Inputs { files, ..filter.clone() }, name);
        }
        load.confine(id);
        let (images, entries, size) = (Vec::new(), 0, Bytes::ZERO);
        (Self { load, files, stdin, images, keep, entries, size }, sets.0)
    }

    /// Marks every job as having `secret`. The holder sees only the names that files have in a job.
    pub fn declare(&mut self, secret: &Secret) {
        for job in self.load.jobs() {
            job.secret.get_or_insert_with(|| secret.clone());
        }
    }

    /// Adds the origin's `settings` to each of its jobs.
    pub fn carry(&mut self, settings: &Terms) {
        for job in self.load.jobs() {
            job.terms.carry(settings);
        }
    }

    /// The load with its inputs in `sets`, and the file there that is its standard input. Blocks.
    pub fn unpack(self, id: JobId, sets: &Path) -> Result<(Load, Option<PathBuf>), Error> {
        let Self { mut load, files, stdin, .. } = self;
        if matches!(&load, Load::Batch(start) if matches!(start.work, Work::Task { .. })) {
            return Err(ErrorKind::NotAllowed.because("its tasks are for its own batches"));
        }
        load.confine(id);
        let sets = direct::resolve(sets);
        let find = |place: &str| {
            let plain = TreePath::typed(place.as_bytes()).ok();
            let path = plain.map(|plain| direct::resolve(&sets.join(plain.to_text())));
            // A link that is left leads nowhere from here, but may from wherever it is moved to.
            path.filter(|path| path.starts_with(&sets) && !path.is_symlink()).ok_or_else(|| {
                ErrorKind::NotAllowed.because(format_args!("{place:?} is not among the inputs"))
            })
        };
        for (job, files) in load.jobs().into_iter().zip(files) {
            for (place, destination) in files {
                job.files.push(Input::anywhere(find(&place)?, destination));
            }
        }
        if let Load::Batch(start) = &mut load
            && let Work::Command(_) = start.work
        {
            for path in &mut start.items.files {
                *path = find(path)?.to_string_lossy().into();
            }
        }
        Ok((load, stdin.as_deref().map(find).transpose()?))
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    const ID: JobId = JobId([1; 6]);

    fn order() -> Order {
        let mut job = Submit::new(Out::Folder("/results".into()));
        job.files = vec![Input::anywhere("/project", "src")];
        job.stdin = Some("/spooled".into());
        Order::pack(Load::Job(Box::new(job)), ID).0
    }

    #[test]
    fn an_order_carries_no_path_of_its_origin() {
        let text = serde_json::to_string(&order()).unwrap();
        // Which is also how a path is written that another system could not read.
        assert!(!text.contains("Unix") && !text.contains("project"), "{text}");
    }

    #[test]
    fn an_order_reaches_nothing_outside_its_inputs() {
        let folder = tempfile::tempdir().unwrap();
        let sets = folder.path().canonicalize().unwrap().join("inputs");
        std::fs::create_dir(&sets).unwrap();
        std::os::unix::fs::symlink("..", sets.join("link")).unwrap();
        std::os::unix::fs::symlink("keyring/identity", sets.join("dangling")).unwrap();
        for place in ["/etc", "../keyring", "link/keyring", "dangling"] {
            let files = vec![vec![(place.into(), "x".into())]];
            for order in
                [Order { files, ..order() }, Order { stdin: Some(place.into()), ..order() }]
            {
                assert_eq!(order.unpack(ID, &sets).unwrap_err().code, ErrorKind::NotAllowed);
            }
        }

        let mut job = Submit::new(Out::Folder("/etc".into()));
        (job.files, job.stdin) = (vec![Input::anywhere("/etc", "etc")], Some("/etc/shadow".into()));
        let order = Order { load: Load::Job(Box::new(job)), ..order() };
        let (mut load, _) = order.unpack(ID, &sets).unwrap();
        let job = load.jobs().remove(0);
        assert_eq!(job.files, [Input::anywhere(sets.join("00000000"), "")]);
        assert_eq!((&job.out, &job.stdin), (&Out::Held(ID, None), &None));
    }
}
