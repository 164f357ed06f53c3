//! Answers a job without running it: by its idempotency key, or from the result cache.

use std::fs::{self, File};
use std::io;

use jiff::{SignedDuration, Timestamp};
use protocol::batch::Scope;
use protocol::codec;
use protocol::ids::{AttemptId, Blake3, JobId};
use protocol::image::ImageRef;
use protocol::job::{Isolation, JobSpec, Wants};
use protocol::submitter::Verdict;
use protocol::units::Bytes;

use super::Api;
use super::submit::Draft;
use crate::api::jobs::{Out, Submit};
use crate::api::{Error, ErrorKind, Updates};
use crate::daemon::JobFolder;
use crate::daemon::logs::Logs;
use crate::store::{Entry, Key, Keyed};
use crate::transfer::{self, Expect, Meter, Origin};
use crate::{blocking, images};

/// The `host` image has no digest, and changes whenever a worker is upgraded.
const HOST_RESULT_LIFE: SignedDuration = SignedDuration::from_hours(24);

impl Api {
    /// The job that `key` started before. The caller holds [`Self::turn_of`] it.
    pub(super) async fn started_by(&self, key: Key) -> Result<Option<JobId>, Error> {
        // A caller that gave up a moment ago may have left its job on the way to the disk.
        self.base.store.flush().await;
        match self.read(move |store| store.marked(key.key)).await?.first() {
            Some(earlier) if earlier.local.reuse.key != Some(key) => Err(ErrorKind::Conflict
                .because(format_args!(
                    "that key already started job {}, which is a different one; use a new key",
                    earlier.job.id
                ))),
            earlier => Ok(earlier.map(|earlier| earlier.job.id)),
        }
    }

    /// Keeps calls with one key from passing each other.
    pub(super) async fn turn_of(&self, key: Key) -> impl Drop + '_ {
        self.key_turns[usize::from(key.key.0[0]) % self.key_turns.len()].lock().await
    }

    /// Is the same for two jobs only if their images, commands, limits and input contents are.
    pub async fn fingerprint(&self, call: &Submit) -> Result<Blake3, Error> {
        let (unheard, _): (Updates, _) = tokio::sync::mpsc::channel(1);
        let draft = self.draft(call.clone(), &unheard).await?;
        let (spec, work) = (&draft.request.spec, self.work_of(&draft).await?);
        Ok(Blake3::of(&codec::encode(&(work, spec.wants, spec.isolation))))
    }

    /// Names all that a deterministic job's result depends on.
    async fn work_of(&self, draft: &Draft) -> Result<Blake3, Error> {
        let mut spec = JobSpec {
            wants: Wants::default(),
            isolation: Isolation::default(),
            keep: false,
            ..draft.request.spec.clone()
        };
        if let ImageRef::Held { name, .. } = &mut spec.image {
            name.clear();
        }
        let own = (spec.input_entries > 0).then(|| JobFolder::of(&self.base.home, draft.id));
        let shared = spec.shared.take().map(|set| JobFolder::shared(&self.base.home, set.id));
        let contents = blocking::run(move || {
            [own, shared].iter().map(|folder| folder.as_ref().map(contents).transpose()).collect()
        });
        let contents: Result<Vec<_>, transfer::Error> = contents.await;
        let contents = contents.map_err(|error| ErrorKind::Input.because(error))?;
        Ok(Blake3::of(&codec::encode(&(spec, contents))))
    }

    /// Delivers the cached result of `draft`, if there is one. Else its own will be cached.
    pub(super) async fn consult_cache(&self, draft: &mut Draft) -> Result<Option<Verdict>, Error> {
        let image = &mut draft.request.spec.image;
        if !images::pin(&self.base.sandbox, image).await {
            return Ok(None);
        }
        let oldest = (*image == ImageRef::Host).then(|| Timestamp::now() - HOST_RESULT_LIFE);
        let work = self.work_of(draft).await?;
        for earlier in self.read(move |store| store.marked(work)).await? {
            if oldest.is_none_or(|oldest| earlier.local.created_at > oldest)
                && let Some(verdict) = self.repeat(&earlier, draft).await
            {
                draft.local.reuse.cached = true;
                return Ok(Some(verdict));
            }
        }
        draft.local.reuse.work = Some(work);
        Ok(None)
    }

    /// Gives `draft` the logs and outputs of `earlier`, unless they have made room for newer ones.
    async fn repeat(&self, earlier: &Entry, draft: &mut Draft) -> Option<Verdict> {
        let verdict = earlier.job.verdict.as_ref()?;
        let (source, outcome) = (verdict.source.as_ref()?, verdict.outcome()?);
        let attempt = AttemptId { job: draft.id, number: 1 };
        let from = JobFolder::of(&self.base.home, earlier.job.id);
        let logs = Logs(from.attempt(source.attempt));
        let has_outputs = outcome.output_entries > 0;
        if logs.sizes() != outcome.logs || (has_outputs && !from.cached_manifest().exists()) {
            return None;
        }
        let folder = JobFolder::of(&self.base.home, draft.id).attempt(attempt);
        let delivery = draft.local.delivery(draft.id, folder.clone());
        let repeating = async {
            let to = Logs(folder.clone());
            blocking::run(move || logs.copy_to(&to)).await.ok()?;
            if !has_outputs {
                return Some(None);
            }
            let (entries, size) = (outcome.output_entries, outcome.output_size);
            let expect = Expect { entries, size, reserve: Bytes::ZERO };
            let origin = Origin::Local(from.cached_manifest());
            transfer::deliver(origin, &delivery, expect, &Meter::default()).await.ok().map(Some)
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
        let (files, local) = (self.base.files.clone(), draft.local.clone());
        blocking::run(move || files.shelve(&local, &folder)).await;
        verdict.repeated(attempt, misplaced)
    }
}

/// The idempotency key of `call`, with what it asks for. Where its results go is no part of that.
pub(super) async fn key_of(call: &Submit) -> Result<Option<Key>, Error> {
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
        serde_json::to_writer(&mut hasher, &call)?;
        io::Result::Ok(Some(Key { key, request: hasher.finalize().into(), keyed }))
    });
    hashing.await.map_err(|error| ErrorKind::Input.because(error))
}

/// The hash of the inputs that `folder` lists. It is noted there, since a batch's items all ask.
fn contents(folder: &JobFolder) -> Result<Blake3, transfer::Error> {
    let note = folder.inputs().join("fingerprint");
    if let Some(noted) = fs::read_to_string(&note).ok().and_then(|text| text.parse().ok()) {
        return Ok(noted);
    }
    let hash = transfer::fingerprint(&folder.manifest())?;
    fs::write(note, hash.to_string()).ok();
    Ok(hash)
}
