//! Makes an assistant's workspace in the background, since building its image can take longer than
//! a client waits, and keeps the number of such workspaces within a limit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use api::jobs::Submit;
use api::{Error, ErrorKind, Progress, Update, Updates};
use os::random;
use parking_lot::Mutex;
use protocol::hint;
use protocol::hint::Notice;
use protocol::ids::JobId;
use protocol::workspace::wire::Request;
use protocol::workspace::{Kind, MirroredFolder, WorkspaceSpec};
use tokio::sync::{OwnedMutexGuard, mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::health::warn;
use crate::jobs::Draft;
use crate::workspaces::client::RequestError;
use crate::workspaces::create::creating_job;
use crate::workspaces::directory::Listed;
use crate::workspaces::{Exclusive, WorkspaceService, name};

/// The most workspaces that this computer's assistants have on the computers that are online.
const MAX_WORKSPACES: usize = 8;
/// How many failures are remembered, for callers whose wait had run out.
const MAX_FAILURES: usize = 32;
/// How long a workspace waits for a computer to take it.
const QUEUE_TIMEOUT: Duration = Duration::from_mins(10);

/// The workspaces that are being made, and the latest that could not be. The oldest is first.
#[derive(Clone, Default)]
pub(crate) struct Creations(Arc<Mutex<VecDeque<Creation>>>);

#[derive(Clone)]
pub(crate) struct Creation {
    id: JobId,
    stage: watch::Receiver<Stage>,
    cancel: CancellationToken,
}

#[derive(Clone)]
enum Stage {
    Preparing(Option<Progress>),
    Ended(Result<(), Error>),
}

impl Creations {
    /// `None` if `id` has been made, or is unknown.
    pub fn get(&self, id: JobId) -> Option<Creation> {
        self.0.lock().iter().find(|creation| creation.id == id).cloned()
    }

    /// Waits until `id` is no longer being made. Fails if it could not be.
    pub async fn wait(&self, id: JobId, updates: &Updates) -> Result<(), Error> {
        let Some(Creation { mut stage, .. }) = self.get(id) else { return Ok(()) };
        loop {
            let now = stage.borrow_and_update().clone();
            match now {
                Stage::Ended(result) => return result,
                Stage::Preparing(Some(progress)) => {
                    updates.try_send(Update::Progress(progress)).ok();
                }
                Stage::Preparing(None) => {}
            }
            stage.changed().await.map_err(|_| ErrorKind::Node.because("the node is stopping"))?;
        }
    }

    fn unfinished(&self) -> Vec<JobId> {
        self.0.lock().iter().filter(|it| it.is_unfinished()).map(|it| it.id).collect()
    }

    fn add(&self, creation: Creation) {
        let mut all = self.0.lock();
        if all.len() >= MAX_WORKSPACES + MAX_FAILURES
            && let Some(oldest) = all.iter().position(|it| !it.is_unfinished())
        {
            all.remove(oldest);
        }
        all.push_back(creation);
    }
}

impl Creation {
    pub fn is_unfinished(&self) -> bool {
        matches!(*self.stage.borrow(), Stage::Preparing(_))
    }

    /// Abandons it, unless it has been made meanwhile.
    pub fn cancel(&self) {
        self.cancel.cancel();
    }
}

impl WorkspaceService {
    /// Begins to make a workspace as `job` states, and returns its id. [`Creations::wait`] tells
    /// how that ends.
    pub(crate) async fn start_for_assistant(
        &self,
        mut job: Submit,
        folder: Option<MirroredFolder>,
        updates: &Updates,
    ) -> Result<JobId, Error> {
        job.terms.queue_timeout = Some(QUEUE_TIMEOUT);
        let name = name::from_stem("assistant", random::bytes());
        let kind = Kind::Assistant { origin: self.daemon.get().mesh.me(), folder };
        let workspace = Some(WorkspaceSpec { name: name.clone(), kind, idle: None });
        let draft = self.jobs.draft(Submit { workspace, ..creating_job(job)? }, updates).await?;

        let _admission = self.lock(Exclusive::Admit).await;
        self.make_room(updates).await?;
        let lock = self.lock(Exclusive::Create(&name)).await;
        let (id, cancel) = (draft.id, CancellationToken::new());
        let (report, stage) = watch::channel(Stage::Preparing(None));
        self.creations.add(Creation { id, stage, cancel: cancel.clone() });
        self.background.spawn(self.clone().create_and_report(draft, lock, cancel, report));
        Ok(id)
    }

    async fn create_and_report(
        self,
        draft: Draft,
        lock: OwnedMutexGuard<()>,
        cancel: CancellationToken,
        report: watch::Sender<Stage>,
    ) {
        let (id, (updates, mut news)) = (draft.id, mpsc::channel(1));
        let mut creating = Box::pin(self.create(draft, Arc::new(lock), &updates));
        let result = loop {
            tokio::select! {
                created = &mut creating => break created.map(drop),
                () = cancel.cancelled() => {
                    break Err(ErrorKind::Conflict.because("making the workspace was cancelled"));
                }
                Some(update) = news.recv() => {
                    if let Update::Progress(progress) = update {
                        report.send_replace(Stage::Preparing(Some(progress)));
                    }
                }
            }
        };
        drop(creating);
        if result.is_ok() {
            self.creations.0.lock().retain(|creation| creation.id != id);
        }
        report.send_replace(Stage::Ended(result));
    }

    /// Deletes stopped workspaces until one more fits.
    async fn make_room(&self, updates: &Updates) -> Result<(), Error> {
        // These come first, so that one which is made during the survey is not missed.
        let starting = self.creations.unfinished();
        let survey = self.survey().await;
        let mut existing = survey.workspaces;
        existing.retain(|Listed { computer, summary }| {
            self.is_assistants(summary)
                && !survey.unreachable.contains(computer)
                && !starting.contains(&summary.id)
        });
        for Listed { computer, summary } in choose_evictions(existing, &starting)? {
            let id = summary.id;
            match self.request(computer, Request::Remove(id), updates).await {
                Ok(_) | Err(RequestError::NotFound) => {}
                Err(error) => return Err(self.explain(computer, error)),
            }
            self.directory.forget(id);
            self.projects.forget(&self.home, vec![id]).await?;
            let text = format!("the stopped workspace {id} was deleted to make room for this one");
            warn(updates, [Notice::from(text)]).await;
        }
        Ok(())
    }
}

/// Those of `existing` that make way for one more: stopped ones, the least recently used first.
fn choose_evictions(existing: Vec<Listed>, starting: &[JobId]) -> Result<Vec<Listed>, Error> {
    let excess = (existing.len() + starting.len() + 1).saturating_sub(MAX_WORKSPACES);
    let (running, mut stopped): (Vec<_>, Vec<_>) =
        existing.into_iter().partition(|listed| listed.summary.is_running);
    if stopped.len() < excess {
        let ids = running.iter().map(|listed| &listed.summary.id).chain(starting);
        let ids = ids.map(JobId::to_string).collect::<Vec<_>>().join(", ");
        return Err(ErrorKind::Conflict
            .because(format_args!(
                "assistants may have {MAX_WORKSPACES} workspaces, and these are running: {ids}"
            ))
            .with_hint(hint!["use one of them, or stop one with `workspace_stop`"]));
    }
    stopped.sort_by_key(|listed| std::cmp::Reverse(listed.summary.unused_for));
    stopped.truncate(excess);
    Ok(stopped)
}

#[cfg(test)]
mod tests {
    use protocol::workspace::wire::Summary;

    use super::*;
    use crate::workspaces::directory::tests::{DESK, summary};

    /// The workspace with number `n` has been unused for `n` seconds.
    fn evicted(running: u8, stopped: u8, starting: usize) -> Option<Vec<u8>> {
        let listed = |n: u8| Listed {
            computer: DESK,
            summary: Summary {
                id: JobId([n; 6]),
                is_running: n >= stopped,
                unused_for: Duration::from_secs(n.into()),
                ..summary("aaaaaaaaaaaa", "assistant")
            },
        };
        let existing = (0..running + stopped).map(listed).collect();
        let chosen = choose_evictions(existing, &vec![JobId([99; 6]); starting]).ok()?;
        Some(chosen.iter().map(|listed| listed.summary.id.0[0]).collect())
    }

    #[test]
    fn only_stopped_workspaces_make_way_and_only_at_the_limit() {
        assert_eq!(evicted(4, 3, 0), Some(vec![]));
        assert_eq!(evicted(5, 3, 0), Some(vec![2]));
        assert_eq!(evicted(5, 3, 1), Some(vec![2, 1]));
        assert_eq!([evicted(8, 0, 0), evicted(6, 2, 2)], [None, None]);
    }
}
