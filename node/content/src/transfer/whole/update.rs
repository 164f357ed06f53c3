//! Receives a new version of a folder beside the old one, and fetches only the files that differ.

use std::io::{self, Read};
use std::path::Path;

use cap_std::fs::Dir;
use os::direct;
use protocol::files::Entry;

use crate::transfer::gate::Gate;
use crate::transfer::receive::Supply;
use crate::transfer::sink::{Purpose, Sink};
use crate::transfer::space::SpaceGuard;
use crate::transfer::{ByteCounter, Error, Expect, Origin, disk};

/// A local copy goes in steps of this size, so that it can be cancelled.
const COPY_BYTES: u64 = 8 << 20;

/// As [`receive`](crate::transfer::receive), into a new folder. A file that has the same size and
/// time in `earlier` is copied from there, and only its chunks that fail their check are fetched.
pub async fn receive_update(
    origin: Origin,
    into: &Path,
    earlier: Option<&Path>,
    expect: Expect,
    counter: &ByteCounter,
) -> Result<(), Error> {
    let (into, earlier, counter) = (into.to_owned(), earlier.map(Path::to_owned), counter.clone());
    let work = move |supply: Supply, gate: &Gate| {
        supply.conclude(|supply| {
            let into = direct::resolve(&into);
            let folder = gate
                .create(|| direct::create_folders(&into))
                .map_err(|cause| Error::unwritable("the files", cause))?;
            let mut listing = supply.listing(expect, &into, gate)?;
            SpaceGuard::new(&into, expect.reserve).claim(listing.totals.size)?;
            if let Some(Ok(earlier)) = earlier.map(|it| disk::open_folder(&disk::resolve(&it))) {
                for entry in listing.entries()? {
                    // What cannot be copied is fetched.
                    seed(&entry?, &earlier, &folder, gate).ok();
                }
            }
            let terms = (Purpose::Inputs, expect.reserve);
            let sink = Sink::prepare(&into, &mut listing, terms, gate, &counter)?;
            supply.fill(sink, &mut listing, &counter).map(drop)
        })
    };
    origin.open(work).await
}

fn seed(entry: &Entry, from: &Dir, to: &Dir, gate: &Gate) -> io::Result<()> {
    let path = disk::native(entry.path.as_bytes())?;
    let old = from.symlink_metadata(path)?;
    let is_alike = old.len() == entry.size() && disk::modified(&old) == entry.modified;
    if entry.size() == 0 || !old.is_file() || !is_alike {
        return Ok(());
    }
    let file = disk::open_file(from, path)?;
    let mut copy = gate.create(|| {
        if let Some(parent) = path.parent().filter(|parent| !parent.as_os_str().is_empty()) {
            to.create_dir_all(parent)?;
        }
        disk::create_file(to, path, 0o600)
    })?;
    // The system shares the blocks if it can.
    while io::copy(&mut (&file).take(COPY_BYTES), &mut copy)? > 0 {
        gate.step()?;
    }
    Ok(())
}
