//! Reads one of a job's outputs back from wherever it was delivered.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use protocol::text::printable;

use super::Api;
use super::describe::cannot_read;
use crate::api::jobs::ReadOutput;
use crate::api::record::Output;
use crate::api::{Error, ErrorKind, Update, Updates};
use crate::store::Entry;
use crate::transfer::{self, Merge};
use crate::{blocking, direct};

const PIECE_BYTES: u64 = 256 << 10;

impl Api {
    pub(super) async fn read_output(
        &self,
        ReadOutput { job, index }: ReadOutput,
        updates: &Updates,
    ) -> Result<(), Error> {
        let missing = || ErrorKind::NotFound.because(format!("job {job} has no output {index}"));
        let entry = self.sight(job).await?.entry;
        let (list, delivered) = self.delivered(&entry).ok_or_else(missing)?;
        let (api, places) = (self.clone(), self.places(&entry, delivered.path.as_ref()).await?);
        let found = blocking::run(move || {
            let output = transfer::outputs(&list, index, 1)?.pop();
            Ok(output.map(|output| (api.open_output(&output, &places), output)))
        });
        let (file, output) = found.await.map_err(cannot_read)?.ok_or_else(missing)?;
        let changed = || {
            ErrorKind::NotFound.because(format_args!(
                "{} was moved, changed or deleted after the job delivered it",
                printable(&output.path)
            ))
        };
        let (mut file, mut hasher) = (file.ok_or_else(changed)?, blake3::Hasher::new());
        let mut left = output.size;
        while left > 0 {
            let mut piece = vec![0; left.min(PIECE_BYTES) as usize];
            left -= piece.len() as u64;
            let reading =
                blocking::run(move || file.read_exact(&mut piece).map(|()| (file, piece)));
            (file, piece) = reading.await.map_err(|_| changed())?;
            hasher.update(&piece);
            if left == 0 && output.blake3 != hasher.finalize().into() {
                return Err(changed());
            }
            if updates.send(Update::Stdout(piece)).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    /// The folders that may hold what was delivered to `path`.
    async fn places(&self, entry: &Entry, path: &Path) -> Result<Vec<PathBuf>, Error> {
        let Some(batch) = entry.local.batch else { return Ok(vec![path.into()]) };
        let live = self.batch(batch).await?;
        let standing = live.lock();
        let item = standing.runs.iter().find(|(_, run)| run.jobs.contains(&entry.job.id));
        Ok(item.map_or_else(|| vec![path.into()], |(at, _)| Merge::places(path, *at).into()))
    }

    /// The store's copy, else the first plain file of that name and size. Blocks.
    fn open_output(&self, output: &Output, places: &[PathBuf]) -> Option<File> {
        let in_folder = |place: &PathBuf| {
            let folder = direct::open_folder(&direct::resolve(place)).ok()?;
            let file = direct::open_file(&folder, &output.path).ok()?;
            file.metadata().is_ok_and(|it| it.is_file() && it.len() == output.size).then_some(file)
        };
        let stored = self.base.files.read(output.blake3.into()).ok().map(|(_, file)| file);
        stored.or_else(|| places.iter().find_map(in_folder))
    }
}
