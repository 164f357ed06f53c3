//! The receiver's copy of a listing: checked as it comes, and kept for several passes.

use std::io::{self, BufWriter, Cursor, Read, Seek, Write};
use std::path::Path;

use cap_std::fs::{File, OpenOptions};
use os::random;
use protocol::files::{Checker, Entry, Folding, STAGING_PREFIX, Totals};
use protocol::ids::{Blake3, JobId};
use protocol::messages;

use super::gate::Gate;
use super::space::SpaceGuard;
use super::{Error, Expect, disk, records};

/// A listing that may be longer is kept in a file with no name.
const IN_MEMORY_ENTRIES: u64 = 256;

trait Spool: Read + Write + Seek {}

impl<T: Read + Write + Seek> Spool for T {}

messages! {
    encoding = fixed;
    enum Record {
        0x04a0 => Entry(Entry),
    }
}

/// Entries that have passed every rule.
pub struct Listing {
    spool: Box<dyn Spool>,
    pub totals: Totals,
    /// The same for the same listing.
    pub digest: Blake3,
}

impl Listing {
    /// Checks `entries` against `expect`, and against the file system of `folder`.
    pub fn check(
        entries: impl Iterator<Item = Result<Entry, Error>>,
        expect: Expect,
        folder: &Path,
        gate: &Gate,
    ) -> Result<Self, Error> {
        let folding = match expect.entries {
            0 | 1 => Folding::default(),
            _ => gate.create(|| probe_folding(folder)).map_err(unwritable)?,
        };
        let announced = Totals { entries: expect.entries, size: expect.size };
        let mut checker = Checker::new(announced, folding);
        let mut room = SpaceGuard::new(folder, expect.reserve);
        let mut spool = BufWriter::<Box<dyn Spool>>::new(match expect.entries {
            ..=IN_MEMORY_ENTRIES => Box::new(Cursor::new(Vec::new())),
            _ => Box::new(gate.create(|| nameless_file(folder)).map_err(unwritable)?),
        });
        let (mut hasher, mut record) = (blake3::Hasher::new(), Vec::new());
        for entry in entries {
            let entry = entry?;
            checker.admit(&entry)?;
            disk::native(entry.path.as_bytes())
                .map_err(|why| Error::unwritable(&entry.path, why))?;
            record.clear();
            records::write(&mut record, &Record::Entry(entry)).map_err(unwritable)?;
            hasher.update(&record);
            room.spend(record.len() as u64)?;
            gate.step().and_then(|()| spool.write_all(&record)).map_err(unwritable)?;
        }
        let spool = spool.into_inner().map_err(|error| unwritable(error.into_error()))?;
        Ok(Self { spool, totals: checker.totals(), digest: hasher.finalize().into() })
    }

    /// One pass over the entries.
    pub fn entries(&mut self) -> Result<impl Iterator<Item = Result<Entry, Error>>, Error> {
        self.spool.rewind().map_err(unwritable)?;
        let records = records::read(&mut self.spool);
        Ok(records.map(|record| record.map(|Record::Entry(entry)| entry).map_err(unwritable)))
    }
}

fn nameless_file(folder: &Path) -> io::Result<File> {
    let name = format!("{STAGING_PREFIX}{}", JobId(random::bytes()));
    let folder = disk::open_folder(folder)?;
    let file =
        folder.open_with(&name, OpenOptions::new().read(true).write(true).create_new(true))?;
    folder.remove_file(name).map(|()| file)
}

/// Finds by trial which names are one in `folder`. No system's name tells: Linux can fold, and
/// macOS can be told not to.
fn probe_folding(folder: &Path) -> io::Result<Folding> {
    let folder = disk::open_folder(folder)?;
    let [name, capital, decomposed] =
        ["a\u{e9}", "A\u{e9}", "ae\u{301}"].map(|ending| format!(".pitchin-probe-{ending}"));
    folder.create(&name)?;
    let folding = Folding { case: folder.exists(capital), accents: folder.exists(decomposed) };
    folder.remove_file(name).map(|()| folding)
}

fn unwritable(cause: io::Error) -> Error {
    Error::unwritable("the list of files", cause)
}
