//! Brings the outputs of an assistant's jobs into the store.
//!
//! `index` is the folder that lists a job's outputs. After a crash each step is taken again.

use std::fs;
use std::io::Read;
use std::path::Path;

use api::files::MAX_INLINE;
use api::jobs::Out;
use api::record::Output;
use os::direct;
use protocol::units::Bytes;
use store::{Local, MAX_MOVED};

use super::{FileError, Files, Name};
use crate::transfer;

/// The most that are copied from an output folder, and their size together.
const MAX_COPIED: (usize, Bytes) = (100, Bytes::mib(64));

impl Files {
    /// Moves a job's outputs in, if they were meant for the store. Of those that went to an allowed
    /// folder it copies the small ones. Whatever finds no room stays where it was delivered.
    pub fn store_outputs(&self, job: &Local, index: &Path) {
        self.try_store_outputs(job, index).ok();
    }

    /// As [`Self::store_outputs`], but it fails if a full disk kept out any that were meant for the
    /// store.
    pub fn try_store_outputs(&self, job: &Local, index: &Path) -> Result<(), FileError> {
        let Some(delivered) = &job.delivered else { return Ok(()) };
        let (folder, first) =
            (Path::new(&delivered.path), |most| transfer::outputs(index, 0, most));
        let stored = match job.out {
            Out::Store(_) => {
                first(MAX_MOVED).map(|all| self.move_in(folder, &all, delivered.files, job.mine))
            }
            Out::Allowed(_) if job.skips_store => return Ok(()),
            Out::Allowed(_) => first(MAX_COPIED.0).map(|all| self.copy_in(folder, &all, job.mine)),
            Out::Folder(_) | Out::Under(_) | Out::Held(..) => return Ok(()),
        };
        match stored {
            Ok(Ok(())) => {}
            Ok(Err(FileError::Io(cause)))
                if os::disk::is_disk_full(&cause) && matches!(job.out, Out::Store(_)) =>
            {
                return Err(cause.into());
            }
            _ => tracing::debug!("some outputs are not in the store"),
        }
        Ok(())
    }

    /// Lays the outputs that were moved in out again in `folder`, by hard links.
    pub fn lay_out(&self, index: &Path, folder: &Path) -> Result<(), FileError> {
        for output in transfer::outputs(index, 0, MAX_MOVED)? {
            let ((content, _lease), path) =
                (self.lend(output.blake3.into())?, folder.join(output.path));
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::hard_link(content, path)?;
        }
        Ok(())
    }

    /// Gives an id to each of `outputs` that is in the store.
    pub fn identify(&self, outputs: &mut [Output]) {
        for output in outputs {
            output.file_id = self.info(output.blake3.into()).ok().map(|file| file.file_id);
        }
    }

    fn move_in(
        &self,
        folder: &Path,
        outputs: &[Output],
        count: u64,
        is_mine: bool,
    ) -> Result<(), FileError> {
        let fitting = outputs.iter().filter(|output| Bytes(output.size) <= self.bounds().size);
        let files =
            fitting.map(|output| (folder.join(&output.path), output.blake3, name(output, is_mine)));
        // A name that is not UTF-8 is not found by its text.
        if self.adopt(files.filter(|(path, ..)| path.exists()))?.len() as u64 == count {
            fs::remove_dir_all(folder)?;
        }
        Ok(())
    }

    fn copy_in(&self, folder: &Path, outputs: &[Output], is_mine: bool) -> Result<(), FileError> {
        let (folder, mut room) = (direct::open_folder(folder)?, MAX_COPIED.1);
        for output in outputs {
            if Bytes(output.size) <= MAX_INLINE.min(room) {
                room = room - Bytes(output.size);
                self.put(
                    direct::open_file(&folder, &output.path)?.take(output.size),
                    name(output, is_mine),
                )?;
            }
        }
        Ok(())
    }
}

fn name(output: &Output, is_mine: bool) -> Name {
    Name::from_any(output.path.rsplit('/').next().unwrap_or_default()).mine_if(is_mine)
}
