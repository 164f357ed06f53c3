//! What a notebook cell has beyond a command: files from the store, and outputs that go there.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use api::builtin::CodeRun;
use api::jobs::{Input, Language};
use api::record::{Output, Skipped};
use api::{Error, Updates};
use content::files::{FileError, Files, Name};
use os::blocking;
use protocol::eviction::Usage;
use protocol::ids::{Blake3, JobId};
use protocol::job::Ending;
use protocol::units::Bytes;
use store::home::Home;
use tempfile::TempDir;

use super::run::Order;
use crate::jobs::cannot_record;
use crate::runtimes::notebook;
use crate::workspaces::assistant::Confined;

/// Where a cell's outputs are gathered in the workspace. Cells take turns, so they can share it.
const OUT: &str = "/tmp/.pitchin-cell";
/// The name of the folder for a cell's files, here and in the workspace's root.
const INPUT: &str = "input";
/// The most that comes back from one cell.
const MAX_OUTPUTS: Usage = Usage { size: Bytes::gib(1), entries: 1000 };
/// What `cell.sh` adds to an exit code of 0 or 1 if there is nothing to fetch.
const NO_OUTPUTS: u8 = 100;

pub(super) struct Cell {
    pub language: &'static str,
    pub inputs: Vec<Input>,
    /// A folder in the home, for its files on their way in and out.
    scratch: TempDir,
}

/// The command that runs `call` as a cell. Blocks.
pub(super) fn order(
    workspace: JobId,
    call: &CodeRun,
    timeout: Duration,
    home: &Home,
    store: &Files,
) -> Result<Order, Error> {
    let scratch = tempfile::tempdir_in(home.spool()).map_err(cannot_record)?;
    let inputs = store.inputs(call.files.as_deref().unwrap_or_default(), INPUT)?;
    fs::create_dir(scratch.path().join(INPUT)).map_err(cannot_record)?;
    for input in &inputs {
        let Some(id) = input.file_id() else { continue };
        let (content, _lease) = store.lend(id)?;
        fs::hard_link(content, scratch.path().join(&input.destination)).map_err(cannot_record)?;
    }

    let language = match call.language {
        Language::Python => "python",
        Language::Node => "node",
    };
    let (inner, stdin) = notebook::cell(call.language, &call.code, call.stdin.as_deref(), OUT);
    let script = [notebook::ASK_STANDBY, include_str!("cell.sh")].concat();
    let wrapper = ["sh", "-c", script.as_str(), "pitchin", language, OUT];
    let words = wrapper.into_iter().map(String::from).chain(inner).collect();
    let cell = Some(Cell { language, inputs, scratch });
    Ok(Order { workspace, words, stdin, timeout, cell })
}

/// How a cell ended whose command ended so, and whether it may have outputs.
pub(super) fn read_ending(ending: Ending) -> (Ending, bool) {
    match ending {
        Ending::Exited(code) if matches!(code.checked_sub(NO_OUTPUTS), Some(0 | 1)) => {
            (Ending::Exited(code - NO_OUTPUTS), false)
        }
        other => (other, true),
    }
}

impl Cell {
    pub async fn send_inputs(&self, workspace: &Confined, updates: &Updates) -> Result<(), Error> {
        if self.inputs.is_empty() {
            return Ok(());
        }
        let scratch = self.scratch.path();
        workspace.upload(&scratch.join(INPUT), "/", scratch, updates).await
    }

    /// Puts the figures and files of the cell that has just run into the `store`.
    pub async fn fetch_outputs(
        &self,
        workspace: &Confined,
        store: &Files,
        updates: &Updates,
    ) -> Result<(Vec<Output>, Vec<Skipped>), Error> {
        let (folder, store) = (self.scratch.path().join("out"), store.clone());
        let skipped = workspace.download(OUT, folder.clone(), MAX_OUTPUTS, updates).await?;
        Ok((blocking::run(move || store_outputs(&folder, &store)).await?, skipped))
    }
}

/// Blocks.
fn store_outputs(folder: &Path, store: &Files) -> Result<Vec<Output>, FileError> {
    let mut found = Vec::new();
    list(folder, "", &mut found)?;
    found.sort_by(|(_, one), (_, other)| one.path.cmp(&other.path));
    store.adopt(found.iter().map(|(file, output)| {
        let name = output.path.rsplit('/').next().unwrap_or_default();
        // They may hold any data that the workspace has ever been given.
        (file.clone(), output.blake3, Name::from_any(name).mine_if(true))
    }))?;
    Ok(found.into_iter().map(|(_, output)| output).collect())
}

/// Adds the regular files in `folder`, whose path is `prefix`. No link is followed.
fn list(folder: &Path, prefix: &str, found: &mut Vec<(PathBuf, Output)>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (file, kind) = (entry.path(), entry.file_type()?);
        let path = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if kind.is_dir() {
            list(&file, &format!("{path}/"), found)?;
        } else if kind.is_file() {
            let mut hasher = blake3::Hasher::new();
            hasher.update_reader(fs::File::open(&file)?)?;
            let (size, blake3) = (hasher.count(), Blake3::from(hasher.finalize()));
            found.push((file, Output { path, size, blake3, file_id: None }));
        }
    }
    Ok(())
}
