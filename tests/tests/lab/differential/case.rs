//! The cases in `cases/`, whose format `cases/run.sh` describes, and what a run of one gives.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use pitchin_tests::images::digest;
use pitchin_tests::lab::Ran;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/differential/cases");

/// Each file in `cases/`, as its name and its text.
pub fn files() -> BTreeMap<String, String> {
    let entries = fs::read_dir(FOLDER).unwrap().map(Result::unwrap);
    let read = |path| fs::read_to_string(path).unwrap();
    entries.map(|it| (it.file_name().into_string().unwrap(), read(it.path()))).collect()
}

#[derive(Default)]
pub struct Case {
    pub name: String,
    pub options: Vec<String>,
    pub stdin: String,
    file: String,
    exits: i32,
    prints: Vec<String>,
    writes: Vec<PathBuf>,
}

impl Case {
    pub fn all() -> Vec<Self> {
        let mut cases = Vec::new();
        for (file, text) in files() {
            let mut case = Self::default();
            for line in text.lines() {
                if let Some(note) = line.strip_prefix("#: ") {
                    case.add(note);
                } else if let Some(name) = line.strip_prefix("case_") {
                    assert!(!case.prints.is_empty(), "{line} does not say what it prints");
                    (case.name, case.file) = (name.trim_end_matches("() {").into(), file.clone());
                    cases.push(std::mem::take(&mut case));
                }
            }
        }
        cases
    }

    fn add(&mut self, note: &str) {
        match note.split_once(' ').unwrap_or_default() {
            ("with", options) => self.options.extend(options.split(' ').map(String::from)),
            ("stdin", text) => self.stdin = text.into(),
            ("exits", code) => self.exits = code.parse().unwrap(),
            ("prints", text) => self.prints.push(text.into()),
            ("writes", path) => self.writes.push(path.into()),
            _ => panic!("a case has the unknown note {note:?}"),
        }
    }

    /// The script is in a file, so that pitchin learns nothing from the command's words.
    pub fn command(&self) -> [&str; 4] {
        ["bash", "/work/cases/run.sh", &self.file, &self.name]
    }

    /// A complaint unless Docker's run did the real thing, so that two equal failures do not pass.
    pub fn unmet_by(&self, docker: &Outcome) -> Option<String> {
        let met = docker.ran.code == self.exits
            && self.prints.iter().all(|text| docker.ran.text().contains(text))
            && self.writes.iter().all(|path| docker.files.contains_key(path));
        (!met).then(|| format!("== {} fails under Docker: {:?}", self.name, docker.ran))
    }

    /// The names of CPython's tests whose verdicts differ, or else the case's if anything does.
    pub fn differences(&self, docker: &Outcome, ours: &Outcome) -> BTreeSet<String> {
        let [theirs, mine] = [docker, ours].map(Outcome::lines);
        let verdicts = theirs.symmetric_difference(&mine).filter(|_| self.file == "cpython.sh");
        let tests = verdicts.filter_map(|line| line.strip_prefix("stdout: ")?.split(' ').next());
        let mut names: BTreeSet<_> = tests.map(String::from).collect();
        if names.is_empty() && docker.compared() != ours.compared() {
            names.insert(self.name.clone());
        }
        names
    }
}

pub struct Outcome {
    ran: Ran,
    /// What is in `out/`, with each entry's kind, mode and contents.
    files: BTreeMap<PathBuf, String>,
}

impl Outcome {
    pub fn new(ran: Ran, out: &Path) -> Self {
        let (mut files, mut folders) = (BTreeMap::new(), vec![out.to_owned()]);
        while let Some(folder) = folders.pop() {
            // pitchin makes no folder for a job that has no outputs.
            for entry in fs::read_dir(folder).into_iter().flatten().map(Result::unwrap) {
                let (path, metadata) = (entry.path(), entry.metadata().unwrap());
                let contents = if metadata.is_dir() {
                    folders.push(path.clone());
                    "a folder".into()
                } else if let Ok(target) = path.read_link() {
                    format!("a link to {}", target.display())
                } else {
                    digest(&fs::read(&path).unwrap())
                };
                let described = format!("{:o} {contents}", metadata.permissions().mode() & 0o777);
                files.insert(path.strip_prefix(out).unwrap().into(), described);
            }
        }
        Self { ran, files }
    }

    /// `name` is the case's, or that of one of CPython's tests, which has a verdict of its own.
    pub fn fails_unlike(&self, docker: &Self, name: &str) -> bool {
        let text = self.ran.text();
        match text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')) {
            Some(verdict) if name.starts_with("test_") => verdict == "failed",
            _ => ![0, docker.ran.code].contains(&self.ran.code),
        }
    }

    pub fn says(&self, message: &str) -> bool {
        self.ran.stderr.contains(message)
    }

    /// The lines that only one of the two has.
    pub fn contrast(&self, docker: &Self) -> String {
        let (theirs, mine) = (docker.lines(), self.lines());
        let only = [("Docker ", theirs.difference(&mine)), ("pitchin", mine.difference(&theirs))];
        let lines = only.into_iter().flat_map(|(who, lines)| {
            lines.take(12).map(move |line| format!("   {who} {line:.300}\n"))
        });
        lines.collect()
    }

    /// All but the lines that pitchin itself adds to stderr.
    fn compared(&self) -> (i32, &[u8], String, &BTreeMap<PathBuf, String>) {
        let stderr = self.ran.stderr.split_inclusive('\n');
        let stderr = stderr.filter(|line| !line.starts_with("pitchin: ")).collect();
        (self.ran.code, &self.ran.stdout, stderr, &self.files)
    }

    fn lines(&self) -> BTreeSet<String> {
        let mut lines = BTreeSet::from([format!("exit {}", self.ran.code)]);
        lines.extend(self.ran.text().lines().map(|line| format!("stdout: {line}")));
        lines.extend(self.ran.stderr.lines().map(|line| format!("stderr: {line}")));
        lines.extend(self.files.iter().map(|(path, it)| format!("out/{}: {it}", path.display())));
        lines
    }
}
