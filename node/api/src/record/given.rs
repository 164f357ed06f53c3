//! What a job was given: its files, the names of its variables, and its limits.

use std::path::{MAIN_SEPARATOR, Path};
use std::time::Duration;

use protocol::files::SETUP_FOLDER;
use serde::{Deserialize, Serialize};

use crate::jobs::{Input, Terms};

/// The most files, and the most variables, that are listed.
const MAX_LISTED: usize = 100;
/// The most of one path or name.
const MAX_TEXT_BYTES: usize = 512;

/// What a job, or every item of a batch, was given. It never holds a variable's value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Given {
    /// The first of the files and folders that were named.
    pub files: Vec<GivenFile>,
    /// How many were named.
    pub file_count: u64,
    /// Whether it has a standard input.
    pub stdin: bool,
    /// The first of the names of its environment variables, in alphabetical order.
    pub env: Vec<String>,
    /// How many variables it has.
    pub env_count: u64,
    pub limits: Limits,
}

/// A file or a folder that was named as an input.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GivenFile {
    /// Its place under `/work`, or `.` for the contents of `/work`.
    pub path: String,
    /// Its path on the computer that started the job, or its id in the file store. Only that
    /// computer knows it.
    pub source: Option<String>,
    /// Whether it is for the set-up step.
    pub setup: bool,
}

/// The limits that were stated. One that is `None` has its default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
    pub gpus: Option<u32>,
    pub timeout_ms: Option<u64>,
    pub grace_ms: Option<u64>,
    pub queue_timeout_ms: Option<u64>,
    pub attempts: Option<u32>,
    /// In credits.
    pub max_cost: Option<f64>,
}

impl Given {
    /// The record of these inputs, variables and terms, within the bounds.
    pub fn new<'a>(
        files: &[Input],
        stdin: bool,
        env_names: impl ExactSizeIterator<Item = &'a String>,
        terms: &Terms,
    ) -> Self {
        Self {
            files: files.iter().take(MAX_LISTED).map(GivenFile::of).collect(),
            file_count: files.len() as u64,
            stdin,
            env_count: env_names.len() as u64,
            env: env_names.take(MAX_LISTED).map(|name| shortened(name)).collect(),
            limits: Limits::of(terms),
        }
    }

    /// Forgets where the files came from.
    pub fn drop_sources(&mut self) {
        for file in &mut self.files {
            file.source = None;
        }
    }
}

impl GivenFile {
    fn of(input: &Input) -> Self {
        let destination = Path::new(&input.destination);
        let for_setup = destination.strip_prefix(SETUP_FOLDER).ok();
        let path = for_setup.unwrap_or(destination).to_string_lossy().replace(MAIN_SEPARATOR, "/");
        Self {
            path: if path.is_empty() { ".".into() } else { shortened(&path) },
            source: Some(shortened(&input.source.to_string_lossy())),
            setup: for_setup.is_some(),
        }
    }
}

impl Limits {
    fn of(Terms { wants, queue_timeout, max_cost, grace, attempts, .. }: &Terms) -> Self {
        let millis = |time: Duration| time.as_millis().try_into().unwrap_or(u64::MAX);
        Self {
            cpus: wants.cpus.map(|cpus| cpus.as_cores()),
            memory_bytes: wants.memory.map(|size| size.0),
            disk_bytes: wants.disk.map(|size| size.0),
            gpus: wants.gpus,
            timeout_ms: wants.timeout.map(millis),
            grace_ms: grace.map(millis),
            queue_timeout_ms: queue_timeout.map(millis),
            attempts: attempts.map(Into::into),
            max_cost: *max_cost,
        }
    }
}

/// Keeps the end of a long text, which for a path has the file's name.
fn shortened(text: &str) -> String {
    match text.len().saturating_sub(MAX_TEXT_BYTES) {
        0 => text.into(),
        excess => format!("…{}", &text[text.ceil_char_boundary(excess)..]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_is_bounded_however_much_was_given() {
        let long = "é".repeat(2000) + "/name";
        let (files, names) = (vec![Input::anywhere(&long, &long); 10_000], vec![long; 500]);
        let given = Given::new(&files, false, names.iter(), &Terms::default());
        assert_eq!((given.file_count, given.files.len()), (10_000, MAX_LISTED));
        assert_eq!((given.env_count, given.env.len()), (500, MAX_LISTED));
        assert!(given.files[0].path.starts_with("…é") && given.files[0].path.ends_with("/name"));
        assert!(serde_json::to_vec(&given).unwrap().len() < 160 << 10);
    }
}
