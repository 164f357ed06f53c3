//! Looks into a container's files from outside, to start its command or to say why that failed.

use std::io::Read;

use bollard::query_parameters::ContainerArchiveInfoOptions;
use protocol::job::Ending;

use super::container::{Container, GO_SYMLINK};
use crate::command::{CANNOT_ENTER, Entry, Files, Format, HEAD_BYTES};
use crate::process::Process;

const GO_FOLDER: u32 = 1 << 31;
/// Devices, pipes and sockets.
const GO_SPECIAL: u32 = 0b111 << 24;

impl Container<'_> {
    /// Where `path` leads in the end, and the mode of what is there.
    async fn resolve(&self, path: &str) -> Option<(String, u32)> {
        let mut path = path.to_owned();
        // An engine gives a link's final target.
        for _ in 0..2 {
            let options = ContainerArchiveInfoOptions { path: path.clone() };
            let stat = self.api.get_container_archive_info(&self.name, Some(options)).await.ok()?;
            if stat.file_mode & GO_SYMLINK == 0 {
                return Some((path, stat.file_mode));
            }
            path = stat.link_target;
        }
        None
    }

    /// The verdict for a `process` that the engine or the shell could not start, because of `error`.
    pub async fn explain(&self, process: &Process, error: &std::io::Error) -> Ending {
        let start = process.command.choose(self).await;
        if error.to_string() == CANNOT_ENTER {
            return start.failure(CANNOT_ENTER);
        }
        match start.locate(process.search_path(), self).await {
            Ok(_) => self.obstacle(process).await.unwrap_or_else(|| start.not_started(error)),
            Err(ending) => ending,
        }
    }

    /// Why the program of `process` cannot have run, if its first bytes show that. Some shells and
    /// engines start such a program, and report its failure only as an exit code.
    pub async fn obstacle(&self, process: &Process) -> Option<Ending> {
        let start = process.command.choose(self).await;
        let path = start.locate(process.search_path(), self).await.ok()?;
        start.obstacle(&Format::of(&self.head(&path).await), self).await
    }
}

impl Files for Container<'_> {
    async fn entry(&self, path: &str) -> Entry {
        match self.resolve(path).await {
            None => Entry::Missing,
            Some((_, mode)) if mode & GO_FOLDER != 0 => Entry::Folder,
            Some((_, mode)) if mode & GO_SPECIAL != 0 => Entry::Special,
            Some((_, mode)) => Entry::File { executable: mode & 0o111 != 0 },
        }
    }

    async fn head(&self, path: &str) -> Vec<u8> {
        let Some((path, _)) = self.resolve(path).await else { return Vec::new() };
        let read = |tar: &mut dyn Read| {
            let mut head = Vec::new();
            if let Some(entry) = tar::Archive::new(tar).entries()?.next() {
                entry?.take(HEAD_BYTES).read_to_end(&mut head)?;
            }
            Ok(head)
        };
        self.fetch(&path, read).await.unwrap_or_default()
    }
}
