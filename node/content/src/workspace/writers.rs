//! Finds the files that processes may write to, through `/proc`. These calls block.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// A file in the resolved `folder` that a process has open or mapped for writing.
pub fn open_for_writing(folder: &Path) -> io::Result<Option<PathBuf>> {
    Ok(all_open_for_writing(folder)?.pop_first())
}

/// All such files. The kernel hides those of another user's processes.
pub fn all_open_for_writing(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    // The kernel adds " (deleted)" to the path of a file that is no longer in the folder.
    let is_inside = |file: &PathBuf| file.starts_with(folder) && file.symlink_metadata().is_ok();
    let is_process = |entry: &fs::DirEntry| {
        entry.file_name().as_encoded_bytes().first().is_some_and(u8::is_ascii_digit)
    };
    let processes = fs::read_dir("/proc")?.flatten().filter(is_process).map(|it| it.path());
    let files = processes.flat_map(|process| opened(&process).chain(mapped(&process)));
    Ok(files.filter(is_inside).collect())
}

fn opened(process: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let links = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    // The link's own permissions say how the file was opened.
    let writable =
        links.filter(|link| link.metadata().is_ok_and(|it| !it.permissions().readonly()));
    writable.flat_map(|link| fs::read_link(link.path()))
}

fn mapped(process: &Path) -> Vec<PathBuf> {
    let maps = fs::read(process.join("maps")).unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().filter_map(shared_and_writable).collect()
}

/// The file of a line such as `7f00-7f10 rw-s 00000000 08:01 1234    /work/state`.
fn shared_and_writable(line: &str) -> Option<PathBuf> {
    let mut fields = line.splitn(6, ' ');
    let permissions = fields.nth(1)?;
    let file = fields.nth(3)?.trim_start();
    (permissions.contains('w') && permissions.ends_with('s')).then(|| file.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shared_writable_mapping_can_change_its_file() {
        let file = |mode: &str| shared_and_writable(&format!("1-2 {mode} 00 08:01 12   /work/a b"));
        assert_eq!(["rw-s", "rw-p", "r--s"].map(file), [Some("/work/a b".into()), None, None]);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_reader_or_a_writer_elsewhere_does_not_count() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let folder = root.join("state");
        fs::create_dir(&folder).unwrap();
        let _elsewhere = fs::File::create(root.join("state.log")).unwrap();
        let _deleted = fs::File::create(folder.join("gone")).unwrap();
        fs::remove_file(folder.join("gone")).unwrap();
        let _reader = fs::File::open(&folder).unwrap();
        assert_eq!(open_for_writing(&folder).unwrap(), None);

        let _writer = fs::File::create(folder.join("weights")).unwrap();
        assert_eq!(open_for_writing(&folder).unwrap(), Some(folder.join("weights")));
    }
}
