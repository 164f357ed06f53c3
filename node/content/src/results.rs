//! The result cache's copies of outputs, which answer later deterministic jobs.
//!
//! Each is a folder in the [content store](crate::objects), named by the hash of the index that
//! lists the outputs with their hashes. It is copied in and copied out, never linked, so nothing
//! that the user does to delivered files can change it. These calls block.

use std::path::{Path, PathBuf};
use std::{fs, io};

use protocol::eviction::{Candidate, Lease, Usage};
use protocol::ids::{Blake3, JobId};
use protocol::job::Outcome;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};
use store::home::Home;
use tempfile::TempPath;

use crate::objects::{Kind, Namespace};
use crate::transfer;

const LIMIT: Usage = Usage { size: Bytes::gib(2), entries: 200_000 };

/// A cheap handle to them.
#[derive(Clone)]
pub struct CachedResults {
    objects: Namespace<OutputTree>,
    spool: PathBuf,
}

/// Outputs that stay in the cache until this is dropped.
pub struct LeasedResult {
    /// Lists them with their hashes, for [`transfer::deliver`].
    pub manifest: TempPath,
    id: Blake3,
    _lease: Lease<Blake3>,
}

#[derive(Default)]
struct OutputTree;

#[derive(Serialize, Deserialize)]
struct Metadata {
    /// The job that made them.
    job: JobId,
    size: Bytes,
}

impl Kind for OutputTree {
    type Id = Blake3;
    type Metadata = JobId;
    const EXTENSION: &str = "json";

    fn load(&mut self, _: Blake3, json: &[u8], _: Bytes) -> Option<(JobId, Usage)> {
        let Metadata { job, size } = serde_json::from_slice(json).ok()?;
        Some((job, Usage::one(size)))
    }
}

impl CachedResults {
    /// Those in `home`. Does not block.
    pub fn new(home: &Home) -> Self {
        Self { objects: Namespace::of_owner(home.results()), spool: home.spool() }
    }

    /// Copies the outputs of `job` from the folder `from`. `state` is the folder of their index.
    pub fn add(&self, job: JobId, state: &Path, from: &Path) -> io::Result<()> {
        let (id, draft) = (transfer::hash_index(state)?, self.objects.draft_path()?);
        let add = || {
            let saved = transfer::save(state, from, &draft.join("out"), true);
            let size = saved.map_err(io::Error::other)?.size;
            let metadata = serde_json::to_vec(&Metadata { job, size })?;
            self.objects.index()?.insert(id, &metadata, |to| fs::rename(&draft, to)).map(drop)
        };
        let added = add();
        fs::remove_dir_all(&draft).ok();
        added
    }

    /// The outputs that the index in `state` lists, if they are in the cache and are all that
    /// `outcome` counts. They are not read here: their delivery compares them with their hashes.
    pub fn lease(&self, state: &Path, outcome: &Outcome) -> Option<LeasedResult> {
        let id = transfer::hash_index(state).ok()?;
        let _lease = self.objects.lease(id);
        self.objects.index().ok()?.touch(id)?;
        let manifest = tempfile::NamedTempFile::new_in(&self.spool).ok()?.into_temp_path();
        let found =
            transfer::list_copy(state, &self.objects.path(id).join("out"), &manifest).ok()?;
        let is_whole = found.entries == outcome.output_entries && found.size == outcome.output_size;
        is_whole.then_some(LeasedResult { manifest, id, _lease })
    }

    /// Deletes a copy that turned out to be damaged, so that the next run can replace it.
    pub fn discard(&self, damaged: LeasedResult) -> io::Result<()> {
        let id = damaged.id;
        drop(damaged);
        self.objects.index()?.remove([id]).map(drop)
    }

    /// Deletes the outputs of the jobs for which `is_remembered` is false.
    pub fn retain(&self, is_remembered: impl Fn(JobId) -> bool) -> io::Result<()> {
        self.objects.index()?.remove_if(|result| !is_remembered(result.metadata)).map(drop)
    }

    /// The size of them all.
    pub fn size(&self) -> io::Result<Bytes> {
        Ok(self.objects.index()?.usage().size)
    }

    /// Each of them, as eviction sees it.
    pub fn candidates(&self) -> io::Result<Vec<Candidate<()>>> {
        Ok(self.objects.index()?.candidates().map(|it| it.with_key(())).collect())
    }

    /// Evicts down to the result cache's own limit.
    pub fn trim(&self) -> io::Result<()> {
        self.shrink_to(LIMIT.size)
    }

    /// Evicts until the rest fit in `size`.
    pub fn shrink_to(&self, size: Bytes) -> io::Result<()> {
        self.objects.index()?.shrink_to(Usage { size, ..LIMIT })
    }
}
