//! The inputs that all the jobs of a batch share. They are listed once, and each worker fetches
//! them once.

use std::fs;

use protocol::codec;
use protocol::ids::JobId;
use protocol::job::SharedInputs;

use super::submit::cannot_record;
use super::{Api, confine};
use crate::api::{Error, ErrorKind};
use crate::daemon::JobFolder;
use crate::store::Sources;
use crate::transfer::{self, Inputs, Summary};
use crate::{blocking, durable};

impl Api {
    /// Lists `sources` as the set `id`, which jobs can name until [`Self::unshare`].
    pub async fn share(&self, id: JobId, sources: Sources) -> Result<Summary, Error> {
        let (base, home) = (self.base.clone(), self.base.home.clone());
        let listing = blocking::run(move || {
            let folder = JobFolder::shared(&home, id);
            fs::remove_dir_all(folder.path()).ok();
            fs::create_dir_all(folder.inputs()).map_err(cannot_record)?;
            let Sources { mut files, exclude, gitignore, .. } = sources;
            let _holds = confine::inputs(&base, &mut files)?;
            let private = vec![home.path().into()];
            let inputs = Inputs { files, exclude, gitignore, stdin: None, private };
            let listed = transfer::list_inputs(&inputs, &folder.manifest())
                .map_err(|error| ErrorKind::Input.because(error))?;
            let set = SharedInputs { id, entries: listed.entries, size: listed.size };
            durable::write(&folder.totals(), &codec::encode(&set))
                .and_then(|()| durable::sync_folder(&home.jobs()))
                .map_err(cannot_record)?;
            Ok(listed)
        });
        let listed = listing.await;
        if listed.is_err() {
            self.unshare(id).await;
        }
        listed
    }

    /// Deletes the set `id`, here and on every worker.
    pub async fn unshare(&self, id: JobId) {
        self.daemon().submitting.unshare(id);
        let folder = JobFolder::shared(&self.base.home, id);
        blocking::run(move || fs::remove_dir_all(folder.path()).ok()).await;
    }

    /// The set `id` as a job carries it, unless it is empty.
    pub(super) fn shared(&self, id: JobId) -> Result<Option<SharedInputs>, Error> {
        let totals = fs::read(JobFolder::shared(&self.base.home, id).totals()).ok();
        let set: SharedInputs =
            totals.and_then(|bytes| codec::decode(&bytes).ok()).ok_or_else(|| {
                let why = "has ended, and its shared files with it; retry the batch instead";
                ErrorKind::Conflict.because(format_args!("batch {id} {why}"))
            })?;
        Ok(Some(set).filter(|set| set.entries > 0))
    }
}
