//! What `do` says about the ways in which a command's run differed from a local one.

use api::record::Skipped;
use api::workspaces::Conflict;
use protocol::hint;
use protocol::hint::{Notice, Param};
use protocol::job::Ending;
use protocol::text::printable;
use protocol::workspace::exec::Program;

use crate::follow::attached::{End, Finished};
use crate::output::describe::{self, joined};

const MAX_NAMES_SHOWN: usize = 3;

pub fn conflict(Conflict { path, saved_as }: &Conflict) -> Notice {
    let path = printable(path);
    match saved_as {
        Some(copy) => Notice::new(
            format!(
                "conflict: {path} changed both here and in the workspace; yours is kept, and the \
                 workspace's is saved as {}",
                printable(copy)
            ),
            hint!["merge the two, then delete the copy"],
        ),
        None => {
            format!("conflict: {path} changed here and was deleted in the workspace; yours is kept")
                .into()
        }
    }
}

pub fn moved_refs() -> Notice {
    Notice::new(
        "the command made a commit or moved a git ref in the workspace, but nothing under .git \
         comes back, so your repository does not have that change",
        hint!["run git commands that write, such as commit and checkout, on this computer"],
    )
}

pub fn git_changes(paths: &[String]) -> Option<Notice> {
    let names = some_of(paths.iter())?;
    Some(Notice::new(
        format!(
            "the command made a git repository or staged a change in the workspace ({names}), but \
             nothing under .git comes back, so this computer does not have that"
        ),
        hint!["run git commands that write, such as init, clone and add, on this computer"],
    ))
}

pub fn skipped(skipped: &[Skipped]) -> Notice {
    format!("left behind:\n{}", describe::skipped(skipped).trim_end()).into()
}

/// One line on the ignored files that are only in the workspace `after` a command, and were not
/// `before` it.
pub fn newly_stayed(before: &[String], after: &[String]) -> Option<String> {
    let names = some_of(after.iter().filter(|path| !before.contains(path)))?;
    Some(format!("Ignored by git, so left in the workspace: {names}. --get GLOB fetches files."))
}

/// Names the ignored files that a failed command may have needed: those of `unsent` that its
/// `output` mentions, or else any.
pub fn maybe_wanted(unsent: &[String], output: &str) -> Option<Notice> {
    let is_mentioned = |path: &&String| {
        path.trim_end_matches('/').rsplit('/').next().is_some_and(|name| output.contains(name))
    };
    let names = some_of(unsent.iter().filter(is_mentioned)).or_else(|| some_of(unsent.iter()))?;
    Some(Notice::new(
        format!("ignored by git, so not sent: {names}"),
        hint![
            "if the command needs such a file, add ",
            Param::Include,
            " GLOB, or `include` in pitchin.toml"
        ],
    ))
}

/// The lines of `pitchin.toml` that would bring a program that the host image lacks.
pub fn missing_program(program: &Program, finished: &Finished) -> Option<Notice> {
    let name = match (&finished.end, program) {
        (End::Ended(Ending::CommandNotFound(_)), Program::Words(words)) => words.first()?.as_str(),
        (End::Ended(Ending::Exited(127)), Program::Words(_)) => not_found_in(&finished.tail)?,
        _ => return None,
    };
    // A path names one of the project's own files, which no image would bring.
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"+-._".contains(&byte);
    if name.is_empty() || !name.bytes().all(is_plain) {
        return None;
    }
    let (image, setup) = recipe(name);
    let text = format!(
        "{name} is not among the programs installed on {}. To use an image that has it, put lines \
         like these in pitchin.toml:\n  image = {image:?}\n  setup = {setup:?}\n  allow_hosts = [] \
         # the hosts that commands download from; a refused download names its host",
        printable(&finished.entered.ran_on)
    );
    Some(text.into())
}

/// The program that a shell's last complaint in `output` is about.
fn not_found_in(output: &str) -> Option<&str> {
    output.lines().rev().map(str::trim_end).find_map(|line| {
        let start = line.strip_suffix(": command not found").or(line.strip_suffix(": not found"))?;
        start.rsplit(' ').next()
    })
}

/// An image and a set-up step, for a project that uses `program`.
fn recipe(program: &str) -> (&'static str, String) {
    match program {
        "cargo" | "rustc" | "rustfmt" => ("rust:1", "rustup component add clippy rustfmt".into()),
        "node" | "npm" | "npx" | "pnpm" | "yarn" => ("node:22", "corepack enable".into()),
        "python" | "python3" | "pip" | "pip3" => {
            ("python:3.12", "pip install --upgrade pip".into())
        }
        "black" | "jupyter" | "mypy" | "poetry" | "pytest" | "ruff" | "tox" | "uv" => {
            ("python:3.12", format!("pip install {program}"))
        }
        _ => ("debian:stable-slim", format!("apt-get update && apt-get install -y {program}")),
    }
}

/// The first few of `paths` in one printable line, unless there are none.
fn some_of<'a>(paths: impl Iterator<Item = &'a String>) -> Option<String> {
    let paths: Vec<_> = paths.collect();
    let shown = joined(paths.iter().take(MAX_NAMES_SHOWN).map(|path| printable(path)), ", ");
    match paths.len() {
        0 => None,
        1..=MAX_NAMES_SHOWN => Some(shown),
        count => Some(format!("{shown} and {} more", count - MAX_NAMES_SHOWN)),
    }
}

#[cfg(test)]
mod tests {
    use api::workspaces::Entered;

    use super::*;

    fn strings(text: &str) -> Vec<String> {
        text.split(' ').map(String::from).collect()
    }

    #[test]
    fn a_file_that_the_output_mentions_is_the_one_named() {
        let unsent = strings(".idea .venv a/.env build data/");
        let named = |output| maybe_wanted(&unsent, output).unwrap().text;
        assert!(named("cat: .env: No such file").ends_with("sent: a/.env"));
        assert!(named("cannot open data/x.csv").ends_with("sent: data/"));
        assert!(named("1 failed").ends_with("sent: .idea, .venv, a/.env and 2 more"));
        assert_eq!(maybe_wanted(&[], "1 failed"), None);
    }

    #[test]
    fn what_stayed_is_said_once() {
        let line = newly_stayed(&strings("target"), &strings("dist target")).unwrap();
        assert!(line.contains("dist") && !line.contains("target"), "{line}");
        assert_eq!(newly_stayed(&strings("target"), &strings("target")), None);
    }

    #[test]
    fn a_missing_program_gets_three_lines_of_toml() {
        let advice = |command: &str, ending: Ending, tail: &str| {
            let entered = Entered { id: "0123456789ab".parse().unwrap(), ran_on: "desk".into() };
            let finished = Finished { entered, end: End::Ended(ending), tail: tail.into() };
            missing_program(&Program::Words(strings(command)), &finished).map(|it| it.text)
        };
        let not_found = || Ending::CommandNotFound(String::new());
        let text = advice("pytest -q", not_found(), "").unwrap();
        let lines: toml_edit::DocumentMut = text.split_once('\n').unwrap().1.parse().unwrap();
        assert_eq!((lines.len(), lines["setup"].as_str()), (3, Some("pip install pytest")));
        assert!(lines["allow_hosts"].as_array().unwrap().is_empty());

        let text = advice("sh build", Ending::Exited(127), "build: 2: cmake: not found\r\n");
        assert!(text.unwrap().contains("install -y cmake"));
        assert_eq!(advice("./build", not_found(), ""), None);
        assert_eq!(advice("sh build", Ending::Exited(127), ""), None);
    }
}
