//! Asks the own computers which workspaces they have.

use std::time::Duration;

use api::workspaces::{List, Workspace, WorkspaceStatus, Workspaces};
use api::{Error, Updates};
use futures::future::join_all;
use protocol::ids::ComputerId;
use protocol::workspace::Kind;
use protocol::workspace::wire::{Reply, Request, Summary};
use tokio::time::timeout;

use super::WorkspaceService;
use super::client::RequestError;
use super::directory::Listed;

/// How long a survey waits for an answer. A computer that has just gone to sleep still has a link.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a node that has just started waits for links before a survey.
const WARM_UP: Duration = Duration::from_secs(2);
/// How long a status waits before it shows a computer's previous answer.
const STATUS_TIMEOUT: Duration = Duration::from_millis(150);
/// How long the request that a status left behind may still take.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(30);

/// The workspaces of all own computers.
pub(super) struct Survey {
    /// By name. For an unreachable computer, these are the ones that it last had.
    pub workspaces: Vec<Listed>,
    pub unreachable: Vec<ComputerId>,
}

impl WorkspaceService {
    pub(crate) async fn list(&self, _: List, _: &Updates) -> Result<Workspaces, Error> {
        let Survey { mut workspaces, unreachable } = self.survey().await;
        workspaces.retain(|listed| !unreachable.contains(&listed.computer));
        Ok(Workspaces {
            workspaces: workspaces.into_iter().map(|listed| self.describe(listed)).collect(),
            unreachable: unreachable.into_iter().map(|computer| self.name_of(computer)).collect(),
        })
    }

    /// The workspaces of the computers that are online. A slow computer's answer is taken in the
    /// background, and no later status waits for it meanwhile.
    pub(crate) async fn list_for_status(&self) -> Vec<Workspace> {
        let mut online = self.own_computers();
        online.retain(|computer| self.is_linked(*computer));
        let mut refreshes = Vec::new();
        for &computer in &online {
            if self.directory.begin_refresh(computer) {
                refreshes.push(self.background.spawn(self.clone().refresh(computer)));
            }
        }
        timeout(STATUS_TIMEOUT, join_all(refreshes)).await.ok();
        self.directory.on(&online).into_iter().map(|listed| self.describe(listed)).collect()
    }

    async fn refresh(self, computer: ComputerId) {
        self.list_once(computer, REFRESH_TIMEOUT).await;
        self.directory.end_refresh(computer);
    }

    /// Asks all own computers at once.
    pub(super) async fn survey(&self) -> Survey {
        let computers = self.own_computers();
        let ask = |computer: ComputerId| async move {
            let answered = self.reach(computer, WARM_UP).await
                && self.list_once(computer, SURVEY_TIMEOUT).await;
            (!answered).then_some(computer)
        };
        let answers = join_all(computers.clone().into_iter().map(ask)).await;
        let unreachable = answers.into_iter().flatten().collect();
        Survey { workspaces: self.directory.on(&computers), unreachable }
    }

    /// Returns whether `computer` answered within `limit`.
    async fn list_once(&self, computer: ComputerId, limit: Duration) -> bool {
        let reply = async {
            let answer = timeout(limit, self.exchange_once(computer, Request::List(()))).await;
            answer.ok().and_then(Result::ok).map(|(reply, _)| reply).ok_or(RequestError::Unanswered)
        };
        self.take_list(computer, reply).await.is_ok()
    }

    /// The workspaces of a computer that the call cannot do without.
    pub(super) async fn list_on(&self, computer: ComputerId) -> Result<Vec<Summary>, RequestError> {
        let reply = async { self.exchange(computer, Request::List(())).await.map(|(it, _)| it) };
        self.take_list(computer, reply).await
    }

    /// Awaits the `reply` to a list request, remembers it, and deletes the state of the projects
    /// whose workspaces are gone.
    async fn take_list(
        &self,
        computer: ComputerId,
        reply: impl Future<Output = Result<Reply, RequestError>>,
    ) -> Result<Vec<Summary>, RequestError> {
        // A project that is recorded after this point may be newer than the reply.
        let mut gone = self.projects.ids_on(&self.home, computer).await.unwrap_or_default();
        let Reply::Listed(mut summaries) = reply.await? else {
            return Err(RequestError::Unanswered);
        };
        if self.daemon.get().mesh.trusts(computer) {
            self.directory.replace(computer, &summaries);
        } else {
            // Otherwise it could claim the name or id of another's sandbox, and be sent its commands.
            let suffix = format!("@{}", self.name_of(computer));
            for summary in &mut summaries {
                summary.name += &suffix;
            }
            self.daemon.get().submitting.inspect(|machine, _| {
                summaries.retain(|summary| {
                    machine.job(summary.id).is_none_or(|job| job.request.on == Some(computer))
                });
            });
            self.directory.replace_untrusted(computer, &mut summaries);
        }
        gone.retain(|id| summaries.iter().all(|summary| summary.id != *id));
        if !gone.is_empty()
            && let Err(error) = self.projects.forget(&self.home, gone).await
        {
            tracing::warn!(%error, "the state of a deleted workspace remains");
        }
        Ok(summaries)
    }

    pub(super) fn describe(&self, Listed { computer, summary }: Listed) -> Workspace {
        let Summary { id, name, kind, image, is_running, commands, disk, unused_for } = summary;
        Workspace {
            workspace_id: id,
            name,
            status: if is_running { WorkspaceStatus::Running } else { WorkspaceStatus::Stopped },
            image,
            ran_on: self.name_of(computer),
            project: kind.project_path().map(String::from),
            assistant_on: match kind {
                Kind::Assistant { origin, .. } => Some(self.name_of(origin)),
                Kind::Named | Kind::Debug | Kind::Project { .. } | Kind::Temporary => None,
            },
            commands,
            disk_bytes: disk.0,
            unused_sec: unused_for.as_secs(),
        }
    }
}
