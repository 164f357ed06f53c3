//! Answers a job without running it: by its idempotency key, or from the result cache.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::{Instant, SystemTime};
use std::{fs, io};

use api::jobs::{Input, Out, Submit};
use api::{Error, ErrorKind, Updates};
use content::transfer;
use content::transfer::{ByteCounter, DeliveredFiles, Expect, Inputs, Origin};
use jiff::Timestamp;
use os::blocking;
use protocol::batch::Scope;
use protocol::files::Totals;
use protocol::hint;
use protocol::hint::Param;
use protocol::ids::{AttemptId, Blake3, ComputerId, JobId};
use protocol::job::{InputHashes, JobSpec, Placement};
use protocol::role::Role;
use protocol::submitter::{Source, Verdict};
use protocol::units::Bytes;
use store::{Entry, Key, Keyed, Sources};

use super::handed_over::AWAIT_FIRST_LINK;
use super::{Draft, JobService, cannot_list, cannot_record};
use crate::daemon::JobFolder;
use crate::daemon::logs::Logs;
use crate::images;

/// What an idempotency key knows of its job's files.
#[derive(Clone, Copy)]
pub(crate) enum KeyedFiles {
    /// The hash of their paths, modes and contents.
    Hashed(Blake3),
    /// Release 0.1.0 stored no hash, so they must be older than the job. Their `totals` show whether
    /// one is gone. A hand-over has none, so its folders must be older than the job too.
    Unhashed { submitted: Timestamp, totals: Option<Totals> },
}

/// What the workers say of their `host` images during one search of the result cache.
struct HostImages {
    asked: Instant,
    fingerprints: BTreeMap<ComputerId, Option<Blake3>>,
}

impl HostImages {
    /// The present fingerprint of the worker that gave a result.
    async fn fingerprint(&mut self, service: &JobService, source: &Source) -> Option<Blake3> {
        let (daemon, worker) = (service.daemon.get(), source.worker);
        if let Some(known) = self.fingerprints.get(&worker) {
            return *known;
        }
        if daemon.mesh.is_own_peer(worker) {
            service.reach(worker, AWAIT_FIRST_LINK).await;
        }
        let fingerprint =
            daemon.host_fingerprint(worker, self.asked.elapsed()).await.map(|it| it.hash);
        self.fingerprints.insert(worker, fingerprint);
        fingerprint
    }
}

impl JobService {
    /// The job that `key` started before. The caller holds its lock.
    pub(crate) async fn started_by(&self, key: Key) -> Result<Option<JobId>, Error> {
        // A caller that gave up a moment ago may have left its job on the way to the disk.
        self.store.flush().await;
        match self.store.query(move |store| store.marked(key.key)).await?.first() {
            Some(earlier) if earlier.local.reuse.key.is_none_or(|it| it.request != key.request) => {
                Err(ErrorKind::Conflict
                    .because(format_args!(
                        "that key already started job {}, which is a different one",
                        earlier.job.id
                    ))
                    .with_hint(hint!["use a new ", Param::Key]))
            }
            earlier => Ok(earlier.map(|earlier| earlier.job.id)),
        }
    }

    /// Gives `draft` its `key`, which from now on stands for the contents of its files too.
    pub(crate) async fn bind_key(&self, draft: &mut Draft, mut key: Key) -> Result<(), Error> {
        if covers_contents(key, &draft.local.sources) {
            let manifest = JobFolder::of(&self.home, draft.id).manifest();
            key.files = Some(blocking::run(move || pin_files(&manifest)).await?);
        }
        draft.local.reuse.key = Some(key);
        Ok(())
    }

    /// Fails unless the files of `earlier`, which `call` repeats, are still those that its key stands
    /// for.
    pub(crate) async fn check_files_of(&self, earlier: &Entry, call: &Submit) -> Result<(), Error> {
        let sources = &earlier.local.sources;
        let Some(key) = earlier.local.reuse.key.filter(|key| covers_contents(*key, sources)) else {
            return Ok(());
        };
        let expected = match key.files {
            Some(hash) => KeyedFiles::Hashed(hash),
            None => KeyedFiles::Unhashed {
                submitted: earlier.local.created_at,
                totals: Some(totals_without_stdin(&earlier.job.request.spec, call).await?),
            },
        };
        let (service, id, delivered) =
            (self.clone(), earlier.job.id, self.history.delivered(earlier));
        let Sources { mut files, exclude, gitignore, .. } = sources.clone();
        blocking::run(move || {
            let mut results = DeliveredFiles::default();
            if let Some((index, delivered)) = delivered {
                results.add(&index, delivered.path.as_ref());
            }
            let _leases = service.confine_inputs(&mut files)?;
            let private = vec![service.home.path().into()];
            let inputs = Inputs { files, exclude, gitignore, stdin: None, private };
            check_files(&service.home, id, expected, &results, &inputs.files, |to| {
                transfer::list_inputs(&inputs, to)
            })
        })
        .await
    }

    /// Is the same for two jobs only if their images, commands, limits and input contents are.
    pub(crate) async fn fingerprint(&self, call: &Submit) -> Result<Blake3, Error> {
        let (unheard, _): (Updates, _) = tokio::sync::mpsc::channel(1);
        let draft = self.draft(call.clone(), &unheard).await?;
        Ok(draft.request.spec.fingerprint(self.input_hashes(&draft).await?))
    }

    async fn input_hashes(&self, draft: &Draft) -> Result<InputHashes, Error> {
        let (spec, home) = (&draft.request.spec, &self.home);
        let own = (spec.input_entries > 0).then(|| JobFolder::of(home, draft.id));
        let shared = spec.shared.map(|set| JobFolder::shared(home, set.id));
        let hash =
            |folder: Option<JobFolder>| folder.map(|it| transfer::pin(&it.manifest())).transpose();
        let hashes = blocking::run(move || Ok([hash(own)?, hash(shared)?])).await;
        hashes.map_err(cannot_list)
    }

    /// Delivers the cached result of `draft`, if there is one. Else its own will be cached. It was
    /// `asked` for at that moment, alone or with its batch.
    pub(crate) async fn consult_cache(
        &self,
        draft: &mut Draft,
        asked: Instant,
    ) -> Result<Option<Verdict>, Error> {
        if !images::pin(&self.sandbox, &mut draft.request.spec.image).await {
            return Ok(None);
        }
        let work = draft.request.spec.cache_key(self.input_hashes(draft).await?);
        let mut results = match draft.must_run {
            true => Vec::new(),
            false => self.store.query(move |store| store.marked(work)).await?,
        };
        // A job that was run again replaces the earlier result.
        results.sort_by_key(|earlier| std::cmp::Reverse(earlier.job.order));
        let mut hosts = HostImages { asked, fingerprints: BTreeMap::new() };
        for earlier in results {
            if let Some(verdict) = self.repeat(&earlier, draft, &mut hosts).await {
                draft.local.reuse.cached = true;
                return Ok(Some(verdict));
            }
        }
        draft.local.reuse.work = Some(work);
        Ok(None)
    }

    /// Gives `draft` the logs and outputs of `earlier`, unless they have made room for newer ones.
    async fn repeat(
        &self,
        earlier: &Entry,
        draft: &mut Draft,
        hosts: &mut HostImages,
    ) -> Option<Verdict> {
        let verdict = earlier.job.verdict.as_ref()?;
        let (source, outcome) = (verdict.source.as_ref()?, verdict.outcome()?);
        // A member's word alone answers no other job, and no member's result one that must stay home.
        if source.hired && (!verdict.verified || draft.request.placement == Placement::Mine) {
            return None;
        }
        // Nor does that of a computer that has been lowered since.
        let role = self.daemon.get().mesh.role_of(source.worker);
        let is_here = source.worker == self.daemon.get().mesh.me();
        if !is_here && !verdict.verified && role.is_some_and(|role| role != Role::Full) {
            return None;
        }
        // Each computer has a `host` image of its own.
        let is_elsewhere = draft.request.on.is_some_and(|on| on != source.worker);
        if is_elsewhere && draft.request.spec.may_use_host_image() {
            return None;
        }
        let attempt = AttemptId { job: draft.id, number: 1 };
        let logs = Logs(JobFolder::of(&self.home, earlier.job.id).attempt(source.attempt));
        if logs.sizes() != outcome.logs {
            return None;
        }
        if draft.request.spec.may_use_host_image()
            && earlier.local.reuse.host? != hosts.fingerprint(self, source).await?
        {
            return None;
        }
        let mut cached = None;
        if outcome.output_entries > 0 {
            let (results, index) = (self.history.results.clone(), logs.0.clone());
            let outcome = outcome.clone();
            cached = Some(blocking::run(move || results.lease(&index, &outcome)).await?);
        }
        let folder = JobFolder::of(&self.home, draft.id).attempt(attempt);
        let delivery = transfer::Delivery::of(&draft.local, draft.id, folder.clone());
        let repeating = async {
            let to = Logs(folder.clone());
            blocking::run(move || logs.copy_to(&to)).await.ok()?;
            let Some(cached) = cached else { return Some(None) };
            let (entries, size) = (outcome.output_entries, outcome.output_size);
            let expect = Expect { entries, size, reserve: Bytes::ZERO };
            let origin = Origin::Local(cached.manifest.to_path_buf());
            let done = transfer::deliver(origin, &delivery, expect, &ByteCounter::default()).await;
            if let Err(transfer::Error::Source(_)) = done {
                let results = self.history.results.clone();
                blocking::run(move || results.discard(cached)).await.ok();
            }
            done.ok().map(Some)
        };
        let Some(mut delivered) = repeating.await else {
            // The job will run after all, and its first attempt must find nothing of this.
            blocking::run(move || (transfer::abandon(&delivery), fs::remove_dir_all(folder)))
                .await
                .1
                .ok();
            return None;
        };
        let misplaced = delivered.as_mut().and_then(|delivered| delivered.diverted.take());
        draft.local.delivered = delivered.map(Into::into);
        let (files, local) = (self.files.clone(), draft.local.clone());
        blocking::run(move || files.store_outputs(&local, &folder)).await;
        verdict.repeated(attempt, misplaced)
    }
}

/// The idempotency key of `call`, with what it asks for. Where its results go is no part of that.
pub(crate) async fn key_of(call: &Submit) -> Result<Option<Key>, Error> {
    let Some(key) = &call.key else { return Ok(None) };
    Scope::of_key(key).map_err(|error| ErrorKind::Usage.because(error))?;
    let keyed = Keyed::by(key);
    let (key, mut call) = (Blake3::of(format!("idempotency {key}").as_bytes()), call.clone());
    let hashing = blocking::run(move || {
        let mut hasher = blake3::Hasher::new();
        if let Some(stdin) = call.stdin.take() {
            hasher.update_reader(File::open(stdin)?)?;
        }
        (call.out, call.overwrite, call.tag) = (Out::Folder("".into()), false, None);
        // Nor is how it was typed, which release 0.1.0 did not record.
        (call.unattended, call.secret) = (false, None);
        serde_json::to_writer(&mut hasher, &call)?;
        io::Result::Ok(Some(Key { key, request: hasher.finalize().into(), keyed, files: None }))
    });
    hashing.await.map_err(|error| ErrorKind::Input.because(error))
}

/// The totals of the files of `earlier`. Its key covers the standard input, so that of the repeated
/// `call` is just as long.
async fn totals_without_stdin(earlier: &JobSpec, call: &Submit) -> Result<Totals, Error> {
    let stdin = match &call.stdin {
        Some(path) => {
            let file = tokio::fs::metadata(path).await;
            Some(file.map_err(|error| ErrorKind::Input.because(error))?.len())
        }
        None => call.stdin_text.as_ref().map(|text| text.len() as u64),
    };
    Ok(Totals {
        entries: earlier.input_entries.saturating_sub(stdin.is_some().into()),
        size: earlier.input_size - Bytes(stdin.unwrap_or(0)),
    })
}

/// Whether `key` stands for the contents of `sources`. Stored files cannot change, and the key that
/// is generated for an assistant's call changes with its files.
fn covers_contents(key: Key, sources: &Sources) -> bool {
    key.keyed == Keyed::ForGood && sources.files.iter().any(|input| input.file_id().is_none())
}

/// Pins the inputs that `manifest` lists, and gives the hash that a key keeps of them. Blocks.
pub(crate) fn pin_files(manifest: &Path) -> Result<Blake3, Error> {
    transfer::pin(manifest)
        .and_then(|_| transfer::file_hashes(manifest, &DeliveredFiles::default()))
        .map(|hashes| hashes.all)
        .map_err(cannot_list)
}

/// Fails unless the `named` inputs, which `list` writes a manifest of, are the `expected` ones of `job`.
/// That job's own `results` are no change, if they have arrived inside a folder that it was given.
/// Blocks.
pub(crate) fn check_files(
    home: &store::home::Home,
    job: JobId,
    expected: KeyedFiles,
    results: &DeliveredFiles,
    named: &[Input],
    list: impl FnOnce(&Path) -> Result<transfer::Summary, transfer::Error>,
) -> Result<(), Error> {
    let scratch = tempfile::tempdir_in(home.spool()).map_err(cannot_record)?;
    let manifest = scratch.path().join("manifest");
    let are_unchanged = list(&manifest).and_then(|_| match expected {
        KeyedFiles::Hashed(hash) => transfer::file_hashes(&manifest, results)
            .map(|now| [now.all, now.without_results].contains(&hash)),
        KeyedFiles::Unhashed { submitted, totals } => {
            // Restoring a computer from a backup moves every file's ctime, and makes its home anew.
            let made = home.path().metadata().and_then(|folder| folder.created());
            let submitted = SystemTime::from(submitted);
            let by_ctime = made.is_ok_and(|made| made <= submitted);
            let now = transfer::totals_if_older(&manifest, submitted, by_ctime, results)?;
            if now.is_none() || totals.is_some() {
                return Ok(now.is_some() && now == totals);
            }
            // A folder that is sent as the whole of /work has no entry in the manifest.
            let folders = named.iter().filter_map(|input| fs::metadata(&input.source).ok());
            let mut times = folders.filter(fs::Metadata::is_dir).map(|folder| folder.modified());
            Ok(times.all(|time| time.is_ok_and(|time| time <= submitted))
                && transfer::are_folders_older(&manifest, submitted)?)
        }
    });
    if are_unchanged.map_err(cannot_list)? {
        return Ok(());
    }
    Err(ErrorKind::Conflict
        .because(format_args!(
            "that key already started job {job}, and its input files have changed since"
        ))
        .with_hint(hint!["use a new ", Param::Key]))
}

#[cfg(test)]
mod tests {
    use protocol::image::ImageRef;
    use store::home::Home;

    use super::*;

    #[tokio::test]
    async fn a_key_without_a_hash_notices_a_deleted_input_of_a_job_that_had_standard_input() {
        for content in ["text", ""] {
            let scratch = tempfile::tempdir().unwrap();
            let path = |name: &str| scratch.path().join(name);
            let home = Home::open(&path("home")).unwrap();
            fs::create_dir(path("data")).unwrap();
            for (name, text) in [("stdin", "piped"), ("data/stays", "text"), ("data/goes", content)]
            {
                fs::write(path(name), text).unwrap();
            }
            let files = vec![Input::anywhere(path("data"), "data")];
            let inputs = Inputs { files, ..Inputs::default() };
            let first = Inputs { stdin: Some(path("stdin")), ..inputs.clone() };
            let listed = transfer::list_inputs(&first, &path("manifest")).unwrap();
            let mut spec = JobSpec::new(ImageRef::Host, Vec::new());
            (spec.input_entries, spec.input_size) = (listed.entries, listed.size);

            let call = Submit { stdin: Some(path("stdin").into()), ..Submit::new(Out::STORE) };
            let totals = Some(totals_without_stdin(&spec, &call).await.unwrap());
            let expected = KeyedFiles::Unhashed { submitted: Timestamp::now(), totals };
            let check = || {
                let list = |to: &Path| transfer::list_inputs(&inputs, to);
                let results = DeliveredFiles::default();
                check_files(&home, JobId([1; 6]), expected, &results, &inputs.files, list)
            };
            check().unwrap();
            fs::remove_file(path("data/goes")).unwrap();
            assert_eq!(check().unwrap_err().code, ErrorKind::Conflict, "{content:?}");
        }
    }
}
