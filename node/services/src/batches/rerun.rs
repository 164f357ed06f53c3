//! `retry --again` for a batch. Like a job's retry it is a new one, so the earlier results stay.

use std::sync::Arc;

use api::batches::Work;
use api::jobs::Terms;
use api::{Error, ErrorKind, Updates};
use protocol::batch::Bounds;
use protocol::hint;

use super::BatchService;
use super::loaded::OpenBatch;
use super::spec::{BatchCall, BatchSpec, Rerun};
use super::view::output_path;
use crate::health::warn;
use crate::jobs::{results_in_the_way, stdin_is_gone};

impl BatchService {
    /// Makes the call of `earlier` again, with its files as they are now.
    pub(super) async fn rerun_batch(
        &self,
        earlier: &OpenBatch,
        bounds: Bounds,
        terms: Terms,
        overwrite: bool,
        updates: &Updates,
    ) -> Result<Arc<OpenBatch>, Error> {
        let header = earlier.lock().header.clone();
        let overwrite = overwrite || header.overwrite;
        let (mut asked, mut stdin) = (earlier.spec.asked.clone(), None);
        if let BatchCall::Person(start) = &mut asked {
            if start.out.held().is_some() {
                let why = "was handed over, and a hand-over holds only one batch";
                return Err(ErrorKind::Conflict
                    .because(format_args!("batch {} {why}", earlier.id))
                    .with_hint(hint!["run the command again"]));
            }
            if output_path(earlier).is_some() {
                warn(updates, results_in_the_way(&start.out, overwrite || start.overwrite)).await;
            }
            if let Work::Command(job) = &mut start.work
                && job.stdin.is_some()
            {
                let link = self.link_stdin(earlier.id).map_err(|_| stdin_is_gone(earlier.id))?;
                job.stdin = Some(link.clone().into());
                // The new batch moves the link to its folder. If that is refused, this deletes it.
                stdin = Some(tempfile::TempPath::try_from_path(link));
            }
        }
        let mut spec = BatchSpec::new(asked)?;
        spec.rerun = Some(Rerun { terms, overwrite });
        let new = self.admit(spec, bounds, header.max_rows, updates).await;
        drop(stdin);
        Ok(new?.batch)
    }
}
