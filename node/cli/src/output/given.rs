//! Formats what a job was given, in the terms of the options that state it.

use api::record::{Given, GivenFile, Limits};
use protocol::credits;
use protocol::text::printable;
use protocol::units::Bytes;

use super::describe::{joined, millis, place};

const MAX_FILES_SHOWN: usize = 10;

/// The rows of a record, each a name and a printable value, which is empty if there is nothing to say.
pub fn rows(given: &Given) -> [(&'static str, String); 3] {
    let more = |count: u64, shown: usize| {
        count
            .checked_sub(shown as u64)
            .filter(|more| *more > 0)
            .map(|more| format!("and {more} more"))
    };
    let files: Vec<_> = given.files.iter().take(MAX_FILES_SHOWN).map(file).collect();
    let more_files = more(given.file_count, files.len());
    let stdin = given.stdin.then(|| "standard input".into());
    let names = given.env.iter().map(|name| printable(name));
    [
        ("Files", joined(files.into_iter().chain(more_files).chain(stdin), "\n")),
        ("Variables", joined(names.chain(more(given.env_count, given.env.len())), ", ")),
        ("Limits", limits(&given.limits)),
    ]
}

fn file(GivenFile { path, source, setup }: &GivenFile) -> String {
    let mut text = printable(path);
    if let Some(source) = source.as_deref().map(place).filter(|source| *source != text) {
        text += &format!(", from {source}");
    }
    if *setup {
        text += ", for --setup";
    }
    text
}

fn limits(limits: &Limits) -> String {
    let size = |bytes| Bytes(bytes).to_string();
    let all = [
        ("cpus", limits.cpus.map(|cores| cores.to_string())),
        ("memory", limits.memory_bytes.map(size)),
        ("disk", limits.disk_bytes.map(size)),
        ("gpus", limits.gpus.map(|count| count.to_string())),
        ("timeout", limits.timeout_ms.map(millis)),
        ("grace", limits.grace_ms.map(millis)),
        ("queue-timeout", limits.queue_timeout_ms.map(millis)),
        ("attempts", limits.attempts.map(|count| count.to_string())),
        ("max-cost", limits.max_cost.map(credits::show)),
    ];
    joined(all.into_iter().filter_map(|(name, value)| Some(format!("{name} {}", value?))), ", ")
}
