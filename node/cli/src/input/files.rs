//! `--file SRC[:DEST]`: which file is meant, and what it is called in the job.
//!
//! A name may hold colons itself, so `SRC` is the longest start of the text that exists.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Component, Path, PathBuf};

use api::ErrorKind;
use api::jobs::{Input, Submit};
use protocol::hint;

// A doc comment here would become the help of each command that takes it.
#[derive(Debug, clap::Args)]
pub struct FileArgs {
    /// Send a file or a folder; repeatable
    #[arg(short, long, value_name = "SRC[:DEST]", allow_hyphen_values = true)]
    file: Vec<OsString>,
    /// Leave out the files that match; repeatable
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Leave out what git ignores
    #[arg(long)]
    gitignore: bool,
}

impl FileArgs {
    pub fn add_to(self, job: &mut Submit) -> Result<(), api::Error> {
        for text in &self.file {
            job.files.push(parse(text)?);
        }
        job.exclude = self.exclude;
        job.gitignore = self.gitignore;
        Ok(())
    }
}

/// Reads one `--file`, relative to the working folder.
pub fn parse(text: &OsStr) -> Result<Input, api::Error> {
    parse_in(Path::new(""), text)
}

fn parse_in(folder: &Path, text: &OsStr) -> Result<Input, api::Error> {
    let whole = (text, OsStr::new(""));
    let readings = || std::iter::once(whole).chain(os::splits_at_colons(text));
    let exists = |typed: &OsStr| !typed.is_empty() && folder.join(typed).symlink_metadata().is_ok();
    let likeliest = || readings().nth(1).filter(|(typed, _)| !typed.is_empty()).unwrap_or(whole);
    let (typed, stated) = readings().find(|(typed, _)| exists(typed)).unwrap_or_else(likeliest);
    let refuse = |why: &dyn std::fmt::Display| {
        ErrorKind::Input.because(format!("cannot send {typed:?}: {why}"))
    };

    // The node has neither our working folder nor our descriptors, which links may lead through.
    let path = folder.join(typed);
    let kind = fs::metadata(&path).map_err(|error| refuse(&error))?.file_type();
    if !kind.is_file() && !kind.is_dir() {
        return Err(refuse(&"it is neither a file nor a folder")
            .with_hint(hint!["pipe a stream in with --stdin"]));
    }
    let source = fs::canonicalize(&path).map_err(|error| refuse(&error))?;

    let typed = Path::new(typed);
    let name = match typed.file_name() {
        None if typed.components().all(|part| part == Component::CurDir) => Some(OsStr::new("")),
        name => name.or(source.file_name()),
    };
    let mut destination = under_work(stated)?;
    let into_folder = stated.as_encoded_bytes().ends_with(b"/") || destination == Path::new("");
    if stated.is_empty() || (kind.is_file() && into_folder) {
        destination.push(name.ok_or_else(|| {
            refuse(&"it has no name").with_hint(hint!["give it one, as SRC:DEST"])
        })?);
    }
    Ok(Input::anywhere(source, destination))
}

/// The first file in `folder` that `command` names, and that none of `files` puts in its place.
pub fn first_unsent(folder: &Path, command: &[String], files: &[Input]) -> Option<String> {
    let is_break = |character: char| character.is_whitespace() || "<|;&=()'\"".contains(character);
    let words =
        command.iter().flat_map(|word| [word.as_str()].into_iter().chain(word.split(is_break)));
    let is_unsent = |name: &&str| {
        let path = Path::new(name);
        path.components().all(|part| matches!(part, Component::Normal(_)))
            && !path.starts_with("out")
            && !files.iter().any(|file| path.starts_with(&file.destination))
            && folder.join(path).is_file()
    };
    words.map(|word| word.trim_start_matches("./")).find(is_unsent).map(String::from)
}

/// `stated` as a plain path under `/work`.
fn under_work(stated: &OsStr) -> Result<PathBuf, api::Error> {
    Input::place(stated.as_ref()).ok_or_else(|| {
        ErrorKind::Usage
            .because(format!("a job's files go under /work, and {stated:?} is not there"))
            .with_hint(hint!["write DEST like data/a.csv"])
    })
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    fn folder() -> (tempfile::TempDir, PathBuf) {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().canonicalize().unwrap().join("project/here");
        fs::create_dir_all(folder.join("data")).unwrap();
        for name in [&b"a"[..], b"a:b", b"-n", b"\xff:\xfe", b"data/x.csv"] {
            fs::write(folder.join(OsStr::from_bytes(name)), "").unwrap();
        }
        std::os::unix::fs::symlink("data", folder.join("latest")).unwrap();
        (scratch, folder)
    }

    #[test]
    fn each_way_to_name_a_file_finds_it() {
        let (_scratch, folder) = folder();
        let cases: [[&[u8]; 3]; 17] = [
            [b"data/x.csv", b"data/x.csv", b"x.csv"],
            [b"../here/data//", b"data", b"data"],
            [b".", b".", b""],
            [b"./", b".", b""],
            [b"..", b"..", b"project"],
            [b".:src", b".", b"src"],
            [b"data:.", b"data", b""],
            [b"data:in/", b"data", b"in"],
            [b"latest", b"data", b"latest"],
            [b"a:in/", b"a", b"in/a"],
            [b"a:/work", b"a", b"a"],
            [b"a:/work/./x/y", b"a", b"x/y"],
            [b"a:b", b"a:b", b"a:b"],
            [b"a:./b", b"a", b"b"],
            [b"a:b:c:d", b"a:b", b"c:d"],
            [b"-n", b"-n", b"-n"],
            [b"\xff:\xfe:\xfd", b"\xff:\xfe", b"\xfd"],
        ];
        for [text, source, destination] in cases.map(|case| case.map(OsStr::from_bytes)) {
            let source = folder.join(source).canonicalize().unwrap();
            let expected = Input::anywhere(source, destination);
            assert_eq!(parse_in(&folder, text), Ok(expected), "{text:?}");
        }
    }

    #[test]
    fn a_file_that_is_named_and_not_sent_is_noticed() {
        let (_scratch, folder) = folder();
        for (script, sent, expected) in [
            ("./a", "data", Some("a")),
            ("sort <'data/x.csv'", "data/x.csv", Some("data/x.csv")),
            ("cat a data/x.csv", ".", None),
            ("cat data/x.csv", "data", None),
            ("ls data missing /etc/passwd ../here/a", "-n", None),
        ] {
            let files = [parse_in(&folder, sent.as_ref()).unwrap()];
            let command = ["sh", "-c", script].map(String::from);
            assert_eq!(first_unsent(&folder, &command, &files).as_deref(), expected, "{script}");
        }
    }

    #[test]
    fn each_refusal_names_its_cause() {
        let (_scratch, folder) = folder();
        for (text, expected) in [
            ("missing:x", r#"cannot send "missing": No such file"#),
            ("a:../x", r#""../x" is not there"#),
            ("a:/etc/x", "under /work"),
            ("/dev/null", "--stdin"),
            ("/", "has no name"),
        ] {
            let refusal = hints::Reader::Terminal
                .sentence(&parse_in(&folder, text.as_ref()).unwrap_err().into());
            assert!(refusal.contains(expected), "{refusal}");
        }
    }
}
