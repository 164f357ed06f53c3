//! Where an item's file goes in its job, and whether the placeholders lead to it there.

use std::collections::BTreeSet;
use std::path::PathBuf;

use api::ErrorKind;
use api::jobs::Input;
use protocol::hint;
use protocol::template::paths;

use super::BatchSpec;
use crate::batches::render::plain;

const WRITE_THE_NAME: &str =
    "write {} for the file, or start the batch in a folder that holds all of the items";

impl BatchSpec {
    /// Refuses a command that may open `{}`, `{path}` or `{dir}`, if that would not lead to some
    /// item's file. The job could find another there, such as its image's.
    pub fn check_paths(&self) -> Result<(), api::Error> {
        let sent = self.start().map_or(0, |start| start.items.files.len().min(self.count()));
        let used = self.used();
        (0..sent).try_for_each(|position| self.places(position, &used).map(drop))?;
        (0..self.count()).try_for_each(|position| self.check_folders(position, position < sent))
    }

    fn check_folders(&self, position: usize, is_sent: bool) -> Result<(), api::Error> {
        let Some(path) = self.path(position) else { return Ok(()) };
        let [_, dir, _] = paths::values(path, "");
        if is_sent && self.templates.may_open_dir && Input::place(dir.as_ref()).is_none() {
            return Err(ErrorKind::Usage
                .because(format_args!(
                    "{{dir}} cannot lead to {dir:?} in a job, because it is not a plain path below \
                     the current folder"
                ))
                .with_hint(hint![WRITE_THE_NAME]));
        }
        // For a file in a mount, `{}` is an absolute path.
        let is_relative =
            |name: &&&str| if name.is_empty() { is_sent } else { !path.starts_with('/') };
        match self.templates.in_other_workdir.iter().find(is_relative) {
            Some(name) => Err(ErrorKind::Usage
                .because(format_args!(
                    "{{{name}}} is relative to /work, but the job starts in another folder"
                ))
                .with_hint(hint![format!("write /work/{{{name}}}")])),
            None => Ok(()),
        }
    }

    /// Where an item's file goes in `/work`: under its name, at its `{path}`, or both. It fails if
    /// the job may open `{path}`, and would find something else there.
    pub(super) fn places(
        &self,
        position: usize,
        used: &BTreeSet<usize>,
    ) -> Result<Vec<PathBuf>, api::Error> {
        let name = self.start().and_then(|start| start.items.rows[position].first());
        let name = PathBuf::from(name.map(plain).unwrap_or_default().trim_start_matches("./"));
        let is_used = |word| used.iter().any(|index| self.templates.names[*index] == word);
        let (Some(path), Some(job)) =
            (self.path(position).filter(|_| is_used("path")), self.template())
        else {
            return Ok(vec![name]);
        };
        // `{stem}.txt` may name the file in `/work`, but not after one of these folders.
        let may_name_it = |text: &String| {
            let text = text.to_lowercase().replace("out/{stem}", "").replace("{dir}/{stem}", "");
            text.contains("{stem}")
        };
        let needs_name = is_used("")
            || (is_used("stem") && job.command.iter().chain(job.env.values()).any(may_name_it));
        let why = match Input::place(path.as_ref()).filter(|place| place.iter().next().is_some()) {
            Some(place) if place == name => return Ok(vec![name]),
            // An input in `out` would come back as a result.
            Some(place) if place.starts_with("out") => "out/ is for results",
            Some(place) if !needs_name => return Ok(vec![place]),
            Some(place) if place.starts_with(&name) => "{} needs the name of its first folder",
            Some(place) if self.templates.may_open_path => return Ok(vec![name, place]),
            Some(_) => return Ok(vec![name]),
            None => "it is not a plain path below the current folder",
        };
        if !self.templates.may_open_path {
            return Ok(vec![name]);
        }
        Err(ErrorKind::Usage
            .because(format_args!("{{path}} cannot lead to {path:?} in a job, because {why}"))
            .with_hint(hint![WRITE_THE_NAME]))
    }
}
