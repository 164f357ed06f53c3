//! What `batch --each` and `run_batch`'s `each` have in common.

use std::path::{Component, MAIN_SEPARATOR, Path, PathBuf};

use crate::batches::Table;

impl Table {
    /// A table with no items yet, for items that are files.
    pub fn of_files() -> Self {
        Self { columns: vec![String::new(), "stem".into()], ..Self::default() }
    }

    /// Adds the file or folder at the absolute path `source`, whose `{path}` is `typed`. It fails
    /// with the reason why no job can have it.
    pub fn push_file(
        &mut self,
        typed: &Path,
        source: &Path,
        is_folder: bool,
    ) -> Result<(), &'static str> {
        let name = Path::new(typed.file_name().or(source.file_name()).unwrap_or_default());
        let stem = if is_folder { name.as_os_str() } else { name.file_stem().unwrap_or_default() };
        let (Some(source), Some(name), Some(stem)) =
            (source.to_str(), name.to_str(), stem.to_str())
        else {
            return Err("its path is not UTF-8 text, so no command can name it");
        };
        // A program would take such a name for an option.
        let name = if name.starts_with('-') { format!("./{name}") } else { name.into() };
        self.rows.push(vec![name.into(), stem.into()]);
        self.files.push(source.into());
        self.paths.push(typed.to_string_lossy().replace(MAIN_SEPARATOR, "/"));
        Ok(())
    }
}

/// Splits an output folder into a fixed folder and a template, at the first name that has a brace.
pub fn split_out(typed: &Path) -> Option<(PathBuf, PathBuf)> {
    let parts: Vec<_> = typed.components().collect();
    let has_brace = |part: &Component| part.as_os_str().as_encoded_bytes().contains(&b'{');
    let (fixed, below) = parts.split_at(parts.iter().position(has_brace)?);
    Some((PathBuf::from_iter(fixed), PathBuf::from_iter(below)))
}
