//! The node's log: `node.log` and the one before it, 4 MiB each.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use store::home::Home;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

const FILE_BYTES: u64 = 4 << 20;

/// Sends this process's `tracing` lines and its panics to the log. `PITCHIN_LOG` chooses which
/// lines, as in `debug` or `warn,pitchin_net=debug`.
pub fn start(home: &Home) -> io::Result<()> {
    // Any remote peer can make libp2p warn as often as it likes.
    let levels = [("pitchin", Level::INFO), ("libp2p", Level::ERROR)];
    let usual = || Targets::new().with_default(Level::WARN).with_targets(levels);
    let chosen = std::env::var("PITCHIN_LOG").ok().and_then(|text| text.parse().ok());
    let file = Mutex::new(RotatingFile::open(home.log(), FILE_BYTES)?);
    let lines = fmt::layer().with_writer(file).log_internal_errors(false);
    let subscriber = tracing_subscriber::registry().with(chosen.unwrap_or_else(usual)).with(lines);
    tracing::subscriber::set_global_default(subscriber).map_err(io::Error::other)?;
    let on_stderr = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // Its message may quote a job's text, which must not outlive the job.
        let place = panic.location().map(ToString::to_string);
        tracing::error!(place, "panicked");
        on_stderr(panic);
    }));
    Ok(())
}

/// A log file that is rotated when it is full. One older file is kept.
struct RotatingFile {
    path: PathBuf,
    file: File,
    size_bytes: u64,
    limit_bytes: u64,
}

impl RotatingFile {
    fn open(path: PathBuf, limit_bytes: u64) -> io::Result<Self> {
        let file = File::options().append(true).create(true).open(&path)?;
        Ok(Self { size_bytes: file.metadata()?.len(), path, file, limit_bytes })
    }
}

impl Write for RotatingFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.size_bytes + line.len() as u64 > self.limit_bytes {
            match fs::rename(&self.path, self.path.with_added_extension("old")) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => *self = Self::open(self.path.clone(), self.limit_bytes)?,
            }
        }
        let written = self.file.write(line)?;
        self.size_bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_lines_are_kept_across_restarts() {
        let scratch = tempfile::tempdir().unwrap();
        for line in 0..7 {
            let mut log = RotatingFile::open(scratch.path().join("log"), 4).unwrap();
            log.write_all(format!("{line}\n").as_bytes()).unwrap();
        }
        let read = |name| fs::read_to_string(scratch.path().join(name)).unwrap();
        assert_eq!([read("log.old"), read("log")], ["4\n5\n", "6\n"]);
        assert_eq!(fs::read_dir(&scratch).unwrap().count(), 2);
    }
}
