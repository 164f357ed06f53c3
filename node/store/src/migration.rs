//! Upgrades a home of format 1 to the current format. These calls block.
//!
//! Format 1 stored the database's records and workers' finished results by position, and its work
//! knew nothing of secrets. All that is converted into a staging folder, and the originals stay
//! untouched until the home's format marker is replaced, which is the commit point. Then the
//! converted files are moved into place. So a crash at any step leaves either the old home whole,
//! or a new one that the next start completes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use os::durable;
use protocol::ids::Blake3;

use super::{db, format1, invalid, witness};
use crate::home::{FORMAT, Home};

const STORE: &str = "store";

/// Gives a file's current form, or `None` to leave it as it is.
type Convert = fn(&[u8]) -> io::Result<Option<Vec<u8>>>;

/// Each is a folder of the home, a file in each folder inside it, and that file's conversion.
const FILES: [(&str, &str, Convert); 3] = [
    ("work", "result", convert_result),
    ("jobs", "batch.json", |file| Ok(format1::convert_call(file))),
    ("handed", "sending/order.json", |file| Ok(format1::convert_call(file))),
];

/// Each is safe to repeat, and does nothing once the steps after it have begun.
const STEPS: [fn(&Home) -> io::Result<()>; 8] = [
    start_staging,
    stage_store,
    stage_files,
    commit,
    install_store,
    install_files,
    remove_cached_results,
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
    fs::create_dir_all(staging(home))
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

fn stage_files(home: &Home) -> io::Result<()> {
    if is_committed(home)? {
        return Ok(());
    }
    for (folder, file, convert) in FILES {
        fs::create_dir(staging(home).join(folder))?;
        for name in names_in(&home.path().join(folder))? {
            let Ok(old) = fs::read(home.path().join(folder).join(&name).join(file)) else {
                continue;
            };
            if let Some(new) = convert(&old)? {
                fs::write(staging(home).join(folder).join(name), new)?;
            }
        }
    }
    Ok(())
}

/// An attempt with no whole result is erased as the worker starts.
fn convert_result(file: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let whole = file.split_first_chunk().filter(|(hash, old)| Blake3::of(old).0 == **hash);
    let new = whole.map(|(_, old)| format1::convert_result(old)).transpose().map_err(invalid)?;
    Ok(new.map(|new| [&Blake3::of(&new).0[..], &new].concat()))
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

fn install_files(home: &Home) -> io::Result<()> {
    for (folder, file, _) in FILES {
        for name in names_in(&staging(home).join(folder))? {
            let path = home.path().join(folder).join(&name).join(file);
            fs::rename(staging(home).join(folder).join(name), &path)?;
            path.parent().map_or(Ok(()), durable::sync_folder)?;
        }
    }
    Ok(())
}

/// A folder that does not exist has none.
fn names_in(folder: &Path) -> io::Result<Vec<OsString>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name())).collect(),
    }
}

/// Format 1 kept copies of outputs for the result cache, whose keys no job has any more.
fn remove_cached_results(home: &Home) -> io::Result<()> {
    for job in fs::read_dir(home.jobs())? {
        let cache = job?.path().join("cache");
        if cache.is_dir() {
            fs::remove_dir_all(cache)?;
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
    use serde_json::{Value, json};

    use super::super::Store;
    use super::super::format1::samples::sample;
    use super::*;

    const INDEX: &str = "attempt-2/outputs.index";

    /// A home as release 0.1.0 left it, with a job of its own, a finished result and a cached one.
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
        for (path, text) in [("cache/out/n", "42"), ("cache/manifest", ""), (INDEX, "index")] {
            let path = home.jobs().join("010203040506").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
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
            let job = home.jobs().join("010203040506");
            assert!(job.join(INDEX).exists() && !job.join("cache").exists(), "after {done} steps");
        }
    }

    #[test]
    fn old_work_keeps_no_auto_that_may_be_a_tasks_and_its_variables_count_as_secrets() {
        let scratch = tempfile::tempdir().unwrap();
        let home = old_home(scratch.path());
        let job = json!({ "env": { "DATABASE": "x" }, "terms": { "placement": "auto" } });
        let from_task = json!({ "Jobs": { "jobs": [{ "Ok": job }] } });
        let batch = |work: &Value| json!({ "asked": { "Person": { "work": work } } });
        let order = |load: Value| json!({ "order": { "load": load } });
        let files = [
            ("jobs/a/batch.json", batch(&from_task), [false, false]),
            ("jobs/b/batch.json", batch(&json!({ "Command": job })), [true, true]),
            ("handed/c/sending/order.json", order(json!({ "Job": job })), [false, true]),
            (
                "handed/d/sending/order.json",
                order(json!({ "Batch": { "work": from_task } })),
                [false, false],
            ),
        ];
        for (path, call, _) in &files {
            let path = home.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, call.to_string()).unwrap();
        }
        migrate(&home).unwrap();
        for (path, _, expected) in files {
            let call = fs::read_to_string(home.path().join(path)).unwrap();
            assert_eq!(["auto", "secret"].map(|word| call.contains(word)), expected, "{path}");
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
