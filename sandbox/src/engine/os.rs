//! What the engine back end does differently on each operating system.

use std::path::Path;

use protocol::units::Bytes;
pub(super) use this::*;

pub(super) fn free_space(folder: &Path) -> Option<Bytes> {
    crate::room::free_space(folder).ok().map(Bytes)
}

#[cfg(unix)]
mod this {
    use std::io;
    use std::path::{Path, PathBuf};

    use cap_std::fs::{Dir, Permissions, PermissionsExt};

    /// On Linux this leads to the running program even after an upgrade has replaced its file.
    pub fn this_program() -> io::Result<PathBuf> {
        if cfg!(target_os = "linux") {
            Ok("/proc/self/exe".into())
        } else {
            std::env::current_exe()
        }
    }

    /// A folder's path, as an engine takes it.
    pub fn for_engine(folder: &Path) -> String {
        folder.to_string_lossy().into()
    }

    /// The user and the group that own `folder`.
    pub fn owner_of(folder: &Path) -> io::Result<(u32, u32)> {
        use std::os::unix::fs::MetadataExt;
        folder.metadata().map(|found| (found.uid(), found.gid()))
    }

    /// Unix can hold any name.
    pub fn check_name(_: &[u8]) -> io::Result<()> {
        Ok(())
    }

    pub fn set_mode(folder: &Dir, path: &Path, mode: u32) -> io::Result<()> {
        folder.set_permissions(path, Permissions::from_mode(mode))
    }

    pub fn link(folder: &Dir, path: &Path, target: &Path) -> io::Result<()> {
        folder.symlink_contents(target, path)
    }

    /// A pipe stands for any special file.
    #[cfg(target_os = "linux")]
    pub fn special(folder: &Dir, path: &Path) -> io::Result<()> {
        use rustix::fs::{FileType, Mode, mknodat};
        let parent = folder
            .open_dir(path.parent().filter(|it| *it != Path::new("")).unwrap_or(".".as_ref()))?;
        Ok(mknodat(parent, path.file_name().unwrap_or_default(), FileType::Fifo, Mode::RUSR, 0)?)
    }

    /// Other systems cannot make a pipe through a handle. A link that leads out is left behind
    /// just the same.
    #[cfg(not(target_os = "linux"))]
    pub fn special(folder: &Dir, path: &Path) -> io::Result<()> {
        link(folder, path, "/dev/null".as_ref())
    }

    /// Keeps a signal that is meant for the node's process group from reaching `command`.
    pub fn detach(command: &mut tokio::process::Command) {
        command.process_group(0);
    }
}

/// Windows has no modes or pipes in folders.
#[cfg(windows)]
mod this {
    use std::io;
    use std::path::{Path, PathBuf};

    use cap_std::fs::Dir;

    pub fn this_program() -> io::Result<PathBuf> {
        std::env::current_exe()
    }

    /// Engines know `C:\data`, but not the `\\?\C:\data` that resolving a path gives.
    pub fn for_engine(folder: &Path) -> String {
        folder.to_string_lossy().replacen(r"\\?\UNC", r"\", 1).replacen(r"\\?\", "", 1)
    }

    pub fn owner_of(_: &Path) -> io::Result<(u32, u32)> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn check_name(path: &[u8]) -> io::Result<()> {
        protocol::files::for_windows(path).map(drop).map_err(io::Error::other)
    }

    pub fn set_mode(_: &Dir, _: &Path, _: u32) -> io::Result<()> {
        Ok(())
    }

    /// One that leads out would be left behind in any case.
    pub fn link(folder: &Dir, path: &Path, target: &Path) -> io::Result<()> {
        let text = target.as_os_str().as_encoded_bytes();
        if target.has_root() { Ok(()) } else { crate::windows::create_link(folder, path, text) }
    }

    pub fn special(_: &Dir, _: &Path) -> io::Result<()> {
        Ok(())
    }

    pub fn detach(command: &mut tokio::process::Command) {
        const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
        const CREATE_NO_WINDOW: u32 = 0x0800_0000;
        command.creation_flags(CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW);
    }
}
