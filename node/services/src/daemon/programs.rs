//! Which programs the `host` image has here, and which one a failed job was missing.

use std::io::Read;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use os::frames::Stream;
use os::{blocking, frames};
use protocol::ids::ComputerId;
use protocol::image::ImageRef;
use protocol::job::{Ending, JobSpec, Outcome, Program};
use protocol::units::Bytes;
use protocol::wire::{Matches, Search};
use tokio::io::AsyncWriteExt;

use super::folders::WorkFolder;
use super::logs::{Channel, Logs};
use super::transport::Transport;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// How much of the end of standard error is searched for a shell's complaint.
const STDERR_TAIL_BYTES: usize = 4096;
/// The most of a `#!` line that Linux reads.
const SHEBANG_BYTES: u64 = 256;
/// How shells, `env`, `timeout` and their like end the line that names a missing program.
const COMPLAINTS: [&str; 3] = [": not found", ": command not found", ": No such file or directory"];

/// Asks the own computer `computer` whether it has `program`.
pub(super) async fn ask(
    transport: &Transport,
    computer: ComputerId,
    program: Program,
) -> io::Result<bool> {
    let asking = async {
        let mut stream = transport.open(computer, Search::Program(program)).await?;
        Ok(matches!(frames::receive(&mut stream).await?, Matches::Some(_)))
    };
    tokio::time::timeout(LOOKUP_TIMEOUT, asking).await?
}

pub(super) async fn answer(program: Program, mut stream: Stream) -> io::Result<()> {
    if let Some(path) = blocking::run(move || locate(&program)).await {
        frames::send(&mut stream, &Matches::Some(vec![path])).await?;
    }
    frames::send(&mut stream, &Matches::End(())).await?;
    stream.shutdown().await
}

/// Fills in [`Outcome::missing_program`].
///
/// Any script can exit with 127, so that code counts only if standard error names a program that
/// is really not installed here. A member's job is told nothing about this computer's files beyond
/// what is on the default `PATH`.
pub(super) async fn diagnose(
    spec: &JobSpec,
    folder: WorkFolder,
    is_members: bool,
    outcome: Outcome,
) -> Outcome {
    let never_started = matches!(outcome.ending, Ending::CommandNotFound(_));
    if spec.image != ImageRef::Host || !(never_started || outcome.ending == Ending::Exited(127)) {
        return outcome;
    }
    let (typed, search_path) = (spec.program().cloned(), spec.env.get("PATH").cloned());
    let stderr_size = outcome.logs.stderr;
    let missing_program = blocking::run(move || {
        if never_started {
            let script = typed.as_ref().filter(|_| !is_members).map(|it| folder.work().join(it));
            // A file of the job's own that cannot start here would not start elsewhere either.
            let is_input =
                |name: &String| !name.contains('/') && folder.work().join(name).is_file();
            let interpreter = script.and_then(|script| interpreter(&script));
            let name = interpreter.or(typed.filter(|name| !is_input(name)));
            return name.filter(|name| Program::is_valid_name(name));
        }
        let start = stderr_size - Bytes(STDERR_TAIL_BYTES as u64);
        let tail = Logs(folder.0).read_at(Channel::Stderr, start, STDERR_TAIL_BYTES).ok()?;
        let name = named_as_missing(&String::from_utf8_lossy(&tail))?.to_owned();
        let is_private = is_members && (name.contains('/') || search_path.is_some());
        let program = Program { name, search_path };
        (!is_private && locate(&program).is_none()).then_some(program.name)
    });
    Outcome { missing_program: missing_program.await, ..outcome }
}

fn locate(program: &Program) -> Option<String> {
    let folders = program.search_path.as_deref().unwrap_or(Program::DEFAULT_PATH).split(':');
    let mut paths = folders.map(|folder| Path::new(folder).join(&program.name));
    let found = paths.find(|path| path.is_absolute() && path.is_file())?;
    Some(found.to_string_lossy().into())
}

/// The program in the `#!` line of `script`.
fn interpreter(script: &Path) -> Option<String> {
    fs::metadata(script).ok().filter(fs::Metadata::is_file)?;
    let mut start = Vec::new();
    fs::File::open(script).ok()?.take(SHEBANG_BYTES).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    Some(str::from_utf8(line).ok()?.split([' ', '\t']).find(|word| !word.is_empty())?.into())
}

/// The program that the last complaint in `stderr` names.
fn named_as_missing(stderr: &str) -> Option<&str> {
    let name = stderr.lines().rev().find_map(|line| {
        let of_zsh = line.split_once("command not found: ").map(|(_, name)| name);
        of_zsh.or_else(|| COMPLAINTS.iter().find_map(|end| line.strip_suffix(end)))
    })?;
    let name = name.rsplit(' ').next()?.trim_matches(['\'', '`', '‘', '’']);
    Program::is_valid_name(name).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_missing_program_is_read_from_each_tools_complaint() {
        for stderr in [
            "sh: 1: jq: not found\n",
            "./a.sh: line 3: jq: command not found\ncleaning up\n",
            "zsh:1: command not found: jq\n",
            "/usr/bin/env: ‘jq’: No such file or directory\n",
            "timeout: failed to run command 'jq': No such file or directory\n",
        ] {
            assert_eq!(named_as_missing(stderr), Some("jq"), "{stderr}");
        }
        for stderr in ["", "giving up\n", "sh: 1: ./build/tool: not found\n"] {
            assert_eq!(named_as_missing(stderr), None, "{stderr}");
        }
    }
}
