//! Makes the record of what a job was given from the call that gave it.

use std::path::{MAIN_SEPARATOR, Path};
use std::time::Duration;

use protocol::files::SETUP_FOLDER;

use crate::jobs::{Input, Terms};
use crate::record::{Given, GivenFile, Limits};

/// The most files, and the most variables, that are listed.
const MAX_LISTED: usize = 100;
/// The most of one path or name.
const MAX_TEXT_BYTES: usize = 512;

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
