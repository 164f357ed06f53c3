//! The names under which stored files go into a job.

use std::collections::BTreeMap;
use std::path::Path;

use api::jobs::Input;
use protocol::hint::Notice;
use protocol::ids::FileId;

use super::{FileError, Files, Name};

/// How much of a file's id tells it from another of the same name.
const ID_DIGITS: usize = 8;
/// The most files that one note names.
const MAX_NOTED: usize = 20;

impl Files {
    /// The inputs that put these files into a job's `folder` by name. Of different files with one
    /// name, the first keeps it, and each other gets the start of its id: `index-1a2b3c4d.md`.
    ///
    /// Equal files share an id, so each also goes in under those of its other names that are free.
    pub fn inputs(&self, ids: &[FileId], folder: &str) -> Result<Vec<Input>, FileError> {
        let files = ids.iter().map(|&id| self.info(id)).collect::<Result<Vec<_>, _>>()?;
        let mut named = BTreeMap::new();
        let mut claim = |name: &str, id: FileId| *named.entry(name.to_owned()).or_insert(id) == id;
        for file in &files {
            let id = file.file_id;
            if !claim(&file.name, id) && !claim(&distinct_name(&file.name, id), id) {
                return Err(FileError::SameName(file.name.clone()));
            }
        }
        for file in &files {
            for name in &file.other_names {
                claim(name, file.file_id);
            }
        }
        let input = |(name, id): (String, FileId)| Input::stored(id, Path::new(folder).join(name));
        Ok(named.into_iter().map(input).collect())
    }
}

/// Says which of a job's `inputs` had the same name, and what each is called in the job.
pub fn renaming_note(inputs: &[Input]) -> Option<Notice> {
    let stored: BTreeMap<&str, FileId> = inputs
        .iter()
        .filter_map(|it| Some((Path::new(&it.destination).file_name()?.to_str()?, it.file_id()?)))
        .collect();
    let mut affected = BTreeMap::new();
    for (&name, &id) in &stored {
        if let Some((stem, ending)) = name.rsplit_once(&suffix(id)) {
            affected.extend(
                stored
                    .get_key_value([stem, ending].concat().as_str())
                    .map(|(name, id)| (*name, *id)),
            );
            affected.insert(name, id);
        }
    }
    let mut places: Vec<_> =
        affected.iter().take(MAX_NOTED).map(|(name, id)| format!("{id} is {name}")).collect();
    if affected.len() > MAX_NOTED {
        places.push("and so on".into());
    }
    let text = format!("some files had the same name, so in the job {}", places.join(", "));
    (!affected.is_empty()).then(|| text.into())
}

fn distinct_name(name: &str, id: FileId) -> String {
    let (stem, ending) = name.split_at(name.rfind('.').filter(|at| *at > 0).unwrap_or(name.len()));
    Name::from_any(&format!("{stem}{}{ending}", suffix(id))).name
}

fn suffix(id: FileId) -> String {
    format!("-{:.ID_DIGITS$}", id.to_string())
}
