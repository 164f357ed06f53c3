//! The inputs that all the jobs of a batch share. They are listed once, and each worker fetches
//! them once.

use std::fs;

use api::{Error, ErrorKind};
use content::transfer;
use content::transfer::{Inputs, Summary};
use os::{blocking, durable};
use protocol::codec;
use protocol::ids::JobId;
use protocol::job::SharedInputs;
use store::Sources;

use super::{JobService, cannot_record};
use crate::daemon::JobFolder;
use crate::daemon::secrets::{save_shared_secret, stored_secret};

impl JobService {
    /// Lists `sources` as the set `id`, which jobs can name until [`Self::unshare`].
    pub(crate) async fn share(&self, id: JobId, sources: Sources) -> Result<Summary, Error> {
        let (service, home) = (self.clone(), self.home.clone());
        let listing = blocking::run(move || {
            let folder = JobFolder::shared(&home, id);
            fs::remove_dir_all(folder.path()).ok();
            fs::create_dir_all(folder.inputs()).map_err(cannot_record)?;
            let Sources { mut files, exclude, gitignore, .. } = sources;
            if let Some(secret) = stored_secret(&service.files, &files) {
                save_shared_secret(&folder, Some(&secret)).map_err(cannot_record)?;
            }
            let _leases = service.confine_inputs(&mut files)?;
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
    pub(crate) async fn unshare(&self, id: JobId) {
        self.daemon.get().submitting.unshare(id);
        let folder = JobFolder::shared(&self.home, id);
        blocking::run(move || fs::remove_dir_all(folder.path()).ok()).await;
    }

    /// The set `id` as a job carries it, unless it is empty.
    pub(crate) fn shared(&self, id: JobId) -> Result<Option<SharedInputs>, Error> {
        let totals = fs::read(JobFolder::shared(&self.home, id).totals()).ok();
        let set: SharedInputs =
            totals.and_then(|bytes| codec::decode(&bytes).ok()).ok_or_else(|| {
                let why = "has ended, and its shared files with it; retry the batch instead";
                ErrorKind::Conflict.because(format_args!("batch {id} {why}"))
            })?;
        Ok(Some(set).filter(|set| set.entries > 0))
    }
}
