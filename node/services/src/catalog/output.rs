//! Reads one of a job's outputs back from wherever it was delivered.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use api::jobs::ReadOutput;
use api::record::Output;
use api::{Error, ErrorKind, Update, Updates};
use content::transfer;
use content::transfer::Merge;
use os::{blocking, direct};
use protocol::text::printable;
use store::Entry;

use super::Catalog;
use crate::history::describe::cannot_read;

const PIECE_BYTES: u64 = 256 << 10;

impl Catalog {
    pub(crate) async fn read_output(
        &self,
        ReadOutput { job, index }: ReadOutput,
        updates: &Updates,
    ) -> Result<(), Error> {
        let missing = || ErrorKind::NotFound.because(format!("job {job} has no output {index}"));
        let entry = self.history.snapshot(job).await?.entry;
        let (list, delivered) = self.history.delivered(&entry).ok_or_else(missing)?;
        let (service, places) = (self.clone(), self.places(&entry, delivered.path.as_ref()).await?);
        let found = blocking::run(move || {
            let output = transfer::outputs(&list, index, 1)?.pop();
            Ok(output.map(|output| (service.open_output(&output, &places), output)))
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
        let open_batch = self.batches.batch(batch).await?;
        let batch_state = open_batch.lock();
        let item =
            batch_state.machine.runs().iter().find(|(_, run)| run.jobs.contains(&entry.job.id));
        Ok(item.map_or_else(|| vec![path.into()], |(at, _)| Merge::places(path, *at).into()))
    }

    /// The store's copy, else the file in one of `places`. Blocks.
    fn open_output(&self, output: &Output, places: &[PathBuf]) -> Option<File> {
        let in_a_folder = || {
            let open = |place: &PathBuf| direct::open_folder(&direct::resolve(place));
            let folders: Vec<_> = places.iter().flat_map(open).collect();
            let name = Path::new(&output.path);
            let index = transfer::find_output(folders.iter(), name, output.size, output.blake3)?;
            let file = direct::open_file(&folders[index], name).ok()?;
            file.metadata().is_ok_and(|it| it.is_file() && it.len() == output.size).then_some(file)
        };
        let stored = self.files.read(output.blake3.into()).ok().map(|(_, file)| file);
        stored.or_else(in_a_folder)
    }
}
