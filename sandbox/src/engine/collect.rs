//! Copies a job's results out of its container.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use protocol::job::Ending;
use protocol::units::Bytes;

use super::attempt::{Attempt, Ready};
use super::container::Found;
use super::files::{self, Unpacked};
use super::os;
use crate::command::WORK;
use crate::results::{self, DiskLimits, Inputs, NewFiles};
use crate::step::blocking;
use crate::{Report, remove_folder};

const OUT: &str = "/work/out";
/// Larger inputs are read back to look for new files only if the container's size has changed.
const SMALL_INPUTS: Bytes = Bytes::mib(64);

impl Attempt<'_> {
    /// Fills the job's `work/out`, and returns its final ending. `size` is that of its layer.
    pub async fn collect(
        &mut self,
        ready: &Ready<'_>,
        ending: Ending,
        size: Option<Bytes>,
    ) -> Result<Ending, Ending> {
        let work = self.job.work();
        let free = os::free_space(&work).map(|free| free - self.engine.disk_reserve);
        let room = ready.allowance.limit + ready.allowance.inputs;
        let room = free.map_or(room, |free| room.min(free.max(Bytes::mib(1))));
        let unpacked = match self.job.get.is_empty() {
            true => self.copy_out(room).await?,
            false => return self.copy_work(room, ending).await,
        };
        if matches!(ending, Ending::Exited(_)) && unpacked == Unpacked::Whole {
            // This is only a hint, so a failure changes nothing.
            self.name_new_files(ready.allowance.inputs, size).await.ok();
        }
        Ok(judge(unpacked, ending))
    }

    /// Replaces the job's `work/out` with the container's.
    async fn copy_out(&self, room: Bytes) -> Result<Unpacked, Ending> {
        let folder = self.job.work();
        let work = blocking(move || {
            remove_folder(&folder.join("out"))?;
            Dir::open_ambient_dir(folder, cap_std::ambient_authority())
        });
        let work = work.await.map_err(failed)?;
        let unpacked = match self.container.stat(OUT).await? {
            // The script removes one that is empty.
            None => work.create_dir("out").map(|()| Unpacked::Whole),
            // Podman would follow it.
            Some(Found::Link(target)) => {
                os::link(&work, "out".as_ref(), target.as_ref()).map(|()| Unpacked::Whole)
            }
            Some(Found::Other) => {
                let place = |path: &Path| path.starts_with("out").then(|| path.to_owned());
                self.container.fetch(OUT, move |tar| files::unpack(tar, &work, room, place)).await
            }
        };
        unpacked.map_err(failed)
    }

    /// Replaces all of the job's `work` with the container's, and picks the files of `--get` there.
    async fn copy_work(&mut self, room: Bytes, ending: Ending) -> Result<Ending, Ending> {
        let (job, place) = (self.job.clone(), self.place_in_work());
        let mut report = Report { ending, ..self.report.clone() };
        let has_work = matches!(self.container.stat(WORK).await?, Some(Found::Other));
        if !has_work {
            return Ok(Ending::Output("the job removed /work, or put a link in its place".into()));
        }
        let disk = DiskLimits { job: job.limits.disk, reserve: self.engine.disk_reserve };
        let copy = move |tar: &mut dyn io::Read| {
            let folder = job.work();
            let inputs = Inputs::list(&folder, true)?;
            remove_folder(&folder).and_then(|()| std::fs::create_dir(&folder))?;
            let work = Dir::open_ambient_dir(&folder, cap_std::ambient_authority())?;
            report.ending = judge(files::unpack(tar, &work, room, place)?, report.ending);
            results::gather(&folder, (&job.get, &[]), &inputs, disk, &mut report);
            Ok(report)
        };
        self.report = self.container.fetch(WORK, copy).await.map_err(failed)?;
        Ok(self.report.ending.clone())
    }

    /// If `out` is empty, notes the files that the job made elsewhere in `/work`.
    async fn name_new_files(&mut self, before: Bytes, after: Option<Bytes>) -> io::Result<()> {
        let work = self.job.work();
        let list =
            move || results::out_is_empty(&work).then(|| Inputs::list(&work, true)).transpose();
        let Some(inputs) = blocking(list).await? else { return Ok(()) };
        let worth_reading = after != Some(before) || !inputs.is_empty() && before <= SMALL_INPUTS;
        if !worth_reading || !matches!(self.container.stat(WORK).await, Ok(Some(Found::Other))) {
            return Ok(());
        }
        let place = self.place_in_work();
        let read = move |tar: &mut dyn io::Read| {
            let mut new = NewFiles::besides(&inputs);
            for entry in tar::Archive::new(tar).entries()? {
                let entry = entry?;
                let modified = std::time::Duration::from_secs(entry.header().mtime()?);
                if entry.header().entry_type().is_file()
                    && let Some(path) = place(&entry.path()?)
                {
                    new.consider(&path, entry.size(), modified);
                }
            }
            Ok(new.finish())
        };
        self.report.skipped = self.container.fetch(WORK, read).await?;
        Ok(())
    }

    /// Where an entry of the engine's tar of `/work` belongs in it, unless it is in a mount.
    fn place_in_work(&self) -> impl Fn(&Path) -> Option<PathBuf> + Send + use<> {
        let mounts = self.job.attached.iter().flat_map(|it| Path::new(&it.path).strip_prefix(WORK));
        let mounts: Vec<_> = mounts.map(Path::to_owned).collect();
        move |entry| {
            let path = entry.strip_prefix("work").ok().filter(|path| *path != Path::new(""))?;
            (!mounts.iter().any(|mount| path.starts_with(mount))).then(|| path.to_owned())
        }
    }
}

fn judge(unpacked: Unpacked, ending: Ending) -> Ending {
    match unpacked {
        Unpacked::TooLarge if ending != Ending::Cancelled => Ending::DiskLimit,
        _ => ending,
    }
}

fn failed(error: io::Error) -> Ending {
    let cause = protocol::text::printable(&error.to_string());
    let words = format!("could not copy the results out of the container: {cause}");
    // Two names that this computer's file system cannot tell apart.
    let clash = error.kind() == io::ErrorKind::AlreadyExists;
    if clash { Ending::Output(words) } else { Ending::Fault(words) }
}
