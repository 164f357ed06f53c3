//! Finds a job's program, and names the cause when it cannot be started.
//!
//! The kernel's errors mislead: "no such file" is also what it says of a script whose interpreter
//! is missing, and of a program whose loader is.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use protocol::image::Platform;
use protocol::job::Ending;
use protocol::text::printable;

use super::{Entry, Files, Format, Start, join, search};

/// Why a job does not start if its working folder is closed to its user, or is a file.
pub(crate) const CANNOT_ENTER: &str = "its working directory cannot be entered";

impl Start {
    /// The path of the program, as `execvp` would find it.
    pub async fn locate(&self, search_path: &str, files: &impl Files) -> Result<String, Ending> {
        let name = &self.words[0];
        let (paths, mut cause): (Vec<_>, _) = if name.contains('/') {
            (vec![join(&self.workdir, name)], "it does not exist in the job")
        } else if name.contains(' ') {
            let advice = "it is not on the job's PATH; to run a line of shell, write sh -c '...'";
            (search(search_path, &self.workdir, name).collect(), advice)
        } else {
            let advice = "it is not on the job's PATH; check the spelling and the image";
            (search(search_path, &self.workdir, name).collect(), advice)
        };
        for path in paths {
            match files.entry(&path).await {
                Entry::File { executable: true } => return Ok(path),
                Entry::Missing => {}
                Entry::Folder if name.contains('/') => cause = "it is a folder",
                Entry::Folder => {}
                Entry::File { .. } | Entry::Special => {
                    cause = "it is not an executable file; try chmod +x, or name its interpreter \
                             before it";
                }
            }
        }
        Err(self.failure(cause))
    }

    /// Why a program of this `format` cannot run in the job, if its first bytes show that.
    pub async fn obstacle(&self, format: &Format, files: &impl Files) -> Option<Ending> {
        let here = Platform::native().architecture;
        let runs_here = |architecture: &str| {
            architecture == here || matches!((architecture, here.as_str()), ("386", "amd64"))
        };
        let (needed, advice) = match format {
            _ if format.has_crlf_in_name() => {
                return Some(self.failure(
                    "it has Windows line endings (CRLF), which spoil its #! line; convert it to \
                     LF, as with dos2unix",
                ));
            }
            Format::Elf { architecture, .. } if !runs_here(architecture) => {
                return Some(self.failure(format_args!(
                    "it was built for {architecture}, and this computer is {here}; build it for \
                     linux/{here}"
                )));
            }
            Format::Foreign(system) => {
                return Some(self.failure(format_args!(
                    "it is a program for {system}, and jobs run on Linux; build it for linux/{here}"
                )));
            }
            Format::Data => return Some(self.failure("it is neither a program nor a script")),
            Format::Text => ("/bin/sh", "it has no #! line, and so needs the shell"),
            Format::Script { interpreter, .. } => {
                (interpreter.as_str(), "its #! line names the interpreter")
            }
            Format::Elf { loader, .. } => {
                (loader.as_deref()?, "it was built for another C library, and needs the loader")
            }
        };
        (files.entry(&join(&self.workdir, needed)).await == Entry::Missing).then(|| {
            self.failure(format_args!(
                "{advice} `{}`, which the image does not have; use an image that does",
                shortened(needed)
            ))
        })
    }

    /// The verdict when all that is known is the system's `error`.
    pub fn not_started(&self, error: &io::Error) -> Ending {
        match error.kind() {
            ErrorKind::OutOfMemory | ErrorKind::WouldBlock => {
                Ending::Fault(format!("could not fork: {error}"))
            }
            ErrorKind::NotFound => self.failure("it, or something that it needs, does not exist"),
            ErrorKind::PermissionDenied => {
                self.failure("the job's user may not run it or its interpreter; try chmod +x")
            }
            _ => self.failure(error),
        }
    }

    /// The verdict when the program could not be started because of `cause`.
    pub fn failure(&self, cause: impl Display) -> Ending {
        Ending::CommandNotFound(format!("could not start `{}`: {cause}", shortened(&self.words[0])))
    }
}

fn shortened(name: &str) -> String {
    printable(&name.chars().take(200).collect::<String>())
}
