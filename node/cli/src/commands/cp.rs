//! `cp`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use api::ErrorKind;
use api::workspaces::{CopyFiles, Direction};
use protocol::hint;
use protocol::workspace::WorkspaceSpec;

use crate::input::options::absolute;
use crate::output::describe;
use crate::{Context, Outcome};

/// Copy files between this computer and a workspace or a running job
#[derive(Debug, clap::Args)]
#[command(after_help = "\
One side is TARGET:PATH, where TARGET is a workspace's name or id, a running job's
id, or `last`. A relative PATH starts in the target's working folder. Folders are
copied as by `cp -R`. Write a local name that has a colon as ./a:b.

Examples:
  pitchin cp data.csv lab:
  pitchin cp lab:checkpoints/best.pt .
  pitchin cp last:/tmp/debug.log debug.log")]
pub struct Cp {
    /// The file or folder to copy
    #[arg(value_name = "SRC")]
    source: OsString,
    /// Where to put it
    #[arg(value_name = "DEST")]
    destination: OsString,
}

impl Cp {
    pub async fn run(self, cx: &Context) -> Outcome {
        let copied = cx.call(self.request()?).await?;
        if !cx.json && !copied.skipped.is_empty() {
            cx.warn(format!("left behind:\n{}", describe::skipped(&copied.skipped)));
        }
        cx.note(format!("Copied {}.", describe::files(copied.count, copied.bytes)));
        cx.report(&copied, String::new)
    }

    fn request(&self) -> Result<CopyFiles, api::Error> {
        let (direction, local, (target, path)) =
            match (in_target(&self.source), in_target(&self.destination)) {
                (Some(remote), None) => (Direction::Download, &self.destination, remote),
                (None, Some(remote)) => (Direction::Upload, &self.source, remote),
                (None, None) => {
                    return Err(ErrorKind::Usage
                        .because("neither path is in a workspace or a job")
                        .with_hint(hint![
                            "write one of them as TARGET:PATH, such as lab:data.csv"
                        ]));
                }
                (Some(_), Some(_)) => {
                    return Err(ErrorKind::Usage
                        .because("both paths are in a workspace or a job")
                        .with_hint(hint!["one must be local; write a local a:b as ./a:b"]));
                }
            };
        if local.is_empty() || local == "-" {
            return Err(ErrorKind::Usage
                .because(format!("{local:?} does not name a local file"))
                .with_hint(hint!["to use a pipe, run cat or tar with `pitchin exec -i`"]));
        }
        let remote = str::from_utf8(if path.is_empty() { ".".as_bytes() } else { path })
            .map_err(|_| ErrorKind::Usage.because("the path in the target is not UTF-8 text"))?;
        Ok(CopyFiles {
            target: target.into(),
            direction,
            local: locate(local)?,
            remote: remote.into(),
        })
    }
}

/// The two halves of `TARGET:PATH`, unless `text` is a local path.
fn in_target(text: &OsStr) -> Option<(&str, &[u8])> {
    let bytes = text.as_encoded_bytes();
    let colon = bytes.iter().position(|&byte| byte == b':')?;
    let (target, path) = (str::from_utf8(&bytes[..colon]).ok()?, &bytes[colon + 1..]);
    let is_letter = matches!(target.as_bytes(), [letter] if letter.is_ascii_alphabetic());
    let is_drive = is_letter && (cfg!(windows) || path.starts_with(b"\\"));
    // An id has the form of a name too.
    let is_target = target == "last" || WorkspaceSpec::is_name(target);
    (is_target && !is_drive).then_some((target, path))
}

/// `path` made absolute. A final `/` or `/.` is kept, since it changes what `cp` does.
fn locate(path: &OsStr) -> Result<OsString, api::Error> {
    let path = Path::new(path);
    if path.is_absolute() {
        return Ok(path.into());
    }
    let here = std::env::current_dir().map_err(|cause| {
        ErrorKind::Input.because(format!("cannot find the current folder: {cause}"))
    })?;
    // On Windows, `D:x` starts in the current folder of another drive.
    Ok(match here.join(path) {
        joined if joined.is_absolute() => joined.into(),
        other => absolute(&other)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_told_from_a_local_path() {
        let split = |text: &'static str| in_target(OsStr::new(text));
        assert_eq!(split("lab:/a:b"), Some(("lab", &b"/a:b"[..])));
        assert_eq!(split("last:"), Some(("last", &b""[..])));
        assert_eq!(split("3fa9:x"), Some(("3fa9", &b"x"[..])));
        for local in ["a", "./a:b", "../a:b", "/tmp/a:b", "data/12:30", ":a", r"C:\x"] {
            assert_eq!(split(local), None, "{local}");
        }
    }

    #[test]
    fn exactly_one_side_is_local() {
        let request = |source: &str, destination: &str| {
            Cp { source: source.into(), destination: destination.into() }.request()
        };
        let upload = request("data/.", "lab:").unwrap();
        assert_eq!((upload.direction, upload.remote.as_str()), (Direction::Upload, "."));
        assert!(upload.local.as_encoded_bytes().ends_with(b"data/."));
        assert_eq!(request("lab:a", ".").unwrap().direction, Direction::Download);
        for (source, destination) in [("a", "b"), ("lab:a", "lab:b"), ("lab:a", "-"), ("", "lab:")]
        {
            assert_eq!(request(source, destination).unwrap_err().code, ErrorKind::Usage);
        }
    }
}
