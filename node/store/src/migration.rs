//! Upgrades a home of format 1 to the current format. These calls block.
//!
//! Format 1 stored the database's records and workers' finished results by position. They are
//! converted into a staging folder, and the originals stay untouched until the home's format marker
//! is replaced, which is the commit point. Then the converted files are moved into place. So a
//! crash at any step leaves either the old home whole, or a new one that the next start completes.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use os::durable;
use protocol::ids::Blake3;

use super::{db, format1, invalid, witness};
use crate::home::{FORMAT, Home};

const STORE: &str = "store";
const RESULTS: &str = "results";
/// In an attempt's folder on its worker.
const RESULT_FILE: &str = "result";

/// Each is safe to repeat, and does nothing once the steps after it have begun.
const STEPS: [fn(&Home) -> io::Result<()>; 7] = [
    start_staging,
    stage_store,
    stage_results,
    commit,
    install_store,
    install_results,
    remove_staging,
];

/// Brings `home` to the current format, or finishes doing so. The caller holds the node's lock.
pub fn migrate(home: &Home) -> io::Result<()> {
    if is_committed(home)? && !staging(home).exists() {
        return Ok(());
    }
    tracing::info!(format = FORMAT, "upgrading the home");
    let migrated = STEPS.iter().try_for_each(|step| step(home));
    if migrated.is_err() && !is_committed(home)? {
        // The usual cause is a full disk.
        remove_staging(home).ok();
    }
    migrated
}

fn staging(home: &Home) -> PathBuf {
    home.path().join("migration")
}

fn is_committed(home: &Home) -> io::Result<bool> {
    Ok(home.format().map_err(io::Error::other)? == Some(FORMAT))
}

fn start_staging(home: &Home) -> io::Result<()> {
    if is_committed(home)? {
        return Ok(());
    }
    remove_staging(home)?;
    fs::create_dir_all(staging(home).join(RESULTS))
}

fn stage_store(home: &Home) -> io::Result<()> {
    let (old, new) = (home.store(), staging(home).join(STORE));
    if is_committed(home)? || !old.exists() {
        return Ok(());
    }
    let convert = || {
        let (from, to) = (db::open_sled(&old)?, db::open_sled(&new)?);
        for pair in from.iter() {
            let (key, value) = pair?;
            to.insert(&key, format1::convert_record(&key, &value).map_err(invalid)?)?;
        }
        to.flush()?;
        Ok(())
    };
    db::guarded(convert).map_err(|error| db::explain(&old, "convert", &error))?;
    witness::copy(&old, &new)
}

fn stage_results(home: &Home) -> io::Result<()> {
    if is_committed(home)? {
        return Ok(());
    }
    for attempt in fs::read_dir(home.work())? {
        let attempt = attempt?;
        // An attempt with no whole result is erased as the worker starts.
        let Ok(file) = fs::read(attempt.path().join(RESULT_FILE)) else { continue };
        let Some((hash, old)) = file.split_first_chunk() else { continue };
        if Blake3::of(old).0 == *hash {
            let new = format1::convert_result(old).map_err(invalid)?;
            let staged = staging(home).join(RESULTS).join(attempt.file_name());
            fs::write(staged, [&Blake3::of(&new).0[..], &new].concat())?;
        }
    }
    Ok(())
}

fn commit(home: &Home) -> io::Result<()> {
    if is_committed(home)? {
        return Ok(());
    }
    sync_tree(&staging(home))?;
    durable::sync_folder(home.path())?;
    home.mark()
}

fn install_store(home: &Home) -> io::Result<()> {
    let staged = staging(home).join(STORE);
    if staged.exists() {
        remove_folder(&home.store())?;
        fs::rename(staged, home.store())?;
        durable::sync_folder(home.path())?;
    }
    Ok(())
}

fn install_results(home: &Home) -> io::Result<()> {
    let results = staging(home).join(RESULTS);
    if results.exists() {
        for staged in fs::read_dir(results)? {
            let staged = staged?;
            let attempt = home.work().join(staged.file_name());
            fs::rename(staged.path(), attempt.join(RESULT_FILE))?;
            durable::sync_folder(&attempt)?;
        }
    }
    Ok(())
}

fn remove_staging(home: &Home) -> io::Result<()> {
    remove_folder(&staging(home))
}

fn remove_folder(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn sync_tree(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            sync_tree(&entry.path())?;
        } else {
            File::options().write(true).open(entry.path())?.sync_all()?;
        }
    }
    durable::sync_folder(folder)
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use protocol::codec::cbor;
    use protocol::job::{Ending, Outcome};
    use protocol::worker::Key;

    use super::super::Store;
    use super::super::format1::samples::sample;
    use super::*;

    /// A home as release 0.1.0 left it, with one job of its own and one finished result.
    fn old_home(folder: &Path) -> Home {
        let home = Home::open(folder).unwrap();
        fs::write(folder.join("format"), "pitchin home 1\n").unwrap();
        let store = db::open_sled(&home.store()).unwrap();
        store.insert(b"j\x01\x02\x03\x04\x05\x06", sample("Job")).unwrap();
        store.insert(b"l\x01\x02\x03\x04\x05\x06", sample("Local")).unwrap();
        store.insert(b"u\x01\x02\x03\x04\x05\x06", &[1, 2, 3, 4, 5, 6]).unwrap();
        store.flush().unwrap();
        let result = [sample("Key"), sample("Outcome")].concat();
        fs::create_dir(home.work().join("a")).unwrap();
        fs::write(home.work().join("a/result"), [&Blake3::of(&result).0[..], &result].concat())
            .unwrap();
        home
    }

    #[test]
    fn a_crash_after_any_step_loses_nothing() {
        for done in 0..=STEPS.len() {
            let scratch = tempfile::tempdir().unwrap();
            let home = old_home(scratch.path());
            STEPS[..done].iter().for_each(|step| step(&home).unwrap());

            migrate(&home).unwrap();
            assert_eq!(home.format().unwrap(), Some(FORMAT));
            assert!(!staging(&home).exists());
            let jobs = Store::open(&home.store()).unwrap().unfinished().unwrap();
            assert_eq!(jobs[0].job.request.spec.command, ["make", "all"], "after {done} steps");
            let result = fs::read(home.work().join("a/result")).unwrap();
            let (_, outcome): (Key, Outcome) = cbor::decode(&result[32..]).unwrap();
            assert_eq!(outcome.ending, Ending::Exited(20), "after {done} steps");
        }
    }

    #[test]
    fn a_record_that_cannot_be_read_leaves_the_old_home_as_it_was() {
        let scratch = tempfile::tempdir().unwrap();
        let home = old_home(scratch.path());
        {
            let store = db::open_sled(&home.store()).unwrap();
            store.insert(b"j-damaged", &[0xff; 3]).unwrap();
            store.flush().unwrap();
        }
        let refusal = migrate(&home).unwrap_err().to_string();
        assert!(refusal.contains("cannot convert the job history"), "{refusal}");
        assert_eq!(home.format().unwrap(), Some(1));
        assert!(!staging(&home).exists());
    }
}
