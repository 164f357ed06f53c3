//! Finished results on a worker's disk. These calls block.

use std::io::Write;
use std::{fs, io};

use os::durable;
use protocol::codec::cbor;
use protocol::ids::Blake3;
use protocol::job::Outcome;
use protocol::worker::Key;
use store::home::Home;

use super::eraser::Eraser;
use crate::daemon::folders::WorkFolder;
use crate::daemon::logs::Logs;

/// Returns once the result would survive a power cut. Its outputs are on disk already.
pub fn keep(folder: &WorkFolder, key: Key, outcome: &Outcome) -> io::Result<()> {
    Logs(folder.0.clone()).sync(0)?;
    // A checksum detects a torn write. A rename would cost a second journal commit.
    let result = cbor::encode(&(key, outcome));
    let mut file = fs::File::create(folder.result())?;
    file.write_all(&[&Blake3::of(&result).0[..], &result].concat())?;
    file.sync_all()?;
    folder.0.ancestors().take(2).try_for_each(durable::sync_folder)
}

fn read(folder: &WorkFolder) -> Option<(Key, Box<Outcome>)> {
    let bytes = fs::read(folder.result()).ok()?;
    let (hash, result) = bytes.split_first_chunk()?;
    cbor::decode(result).ok().filter(|_| Blake3::of(result).0 == *hash)
}

/// Returns the results on disk. Every other folder is erased, unless `spare` returns true for it.
pub fn sweep(
    home: &Home,
    eraser: &Eraser,
    spare: impl Fn(&Home, &WorkFolder) -> bool,
) -> io::Result<Vec<(Key, Box<Outcome>)>> {
    let mut results = Vec::new();
    for entry in fs::read_dir(home.work())? {
        let folder = WorkFolder(entry?.path());
        match read(&folder) {
            Some(result) => results.push(result),
            None if spare(home, &folder) => {}
            None => eraser.erase(&folder),
        }
    }
    Ok(results)
}
