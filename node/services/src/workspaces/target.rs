//! Resolves a target as it was typed: a workspace's name, an id, a prefix of one, or `last`.

use std::convert::Infallible;

use api::record::JobRecord;
use api::{Activity, Error, ErrorKind, Progress, Update, Updates};
use protocol::hint;
use protocol::hint::{Action, Param};
use protocol::ids::JobId;
use protocol::job::Status;
use protocol::text::printable;
use protocol::workspace::wire::Target;
use tokio::time::{sleep, timeout};

use super::WorkspaceService;
use super::client::{PAUSE, RequestError};
use super::directory::{Listed, Location};
use super::list::Survey;

/// How often a target is resolved again when its computer does not know it. A job's submitter takes
/// a moment to hear that the job has ended or moved.
const RESOLVE_TRIES: u32 = 10;

impl WorkspaceService {
    /// Runs `enter` on the sandbox that `target` names. One that was seen before costs no lookup.
    pub(super) async fn with_target<T, F: Future<Output = Result<T, RequestError>>>(
        &self,
        target: &str,
        updates: &Updates,
        enter: impl Fn(Location) -> F,
    ) -> Result<(Location, T), Error> {
        let mut known = self.directory.locate(target).filter(|it| self.is_linked(it.computer));
        let mut tries = 0;
        loop {
            let location = match known.take() {
                Some(location) => location,
                None => self.resolve(target, updates).await?,
            };
            let entered = tokio::select! {
                entered = enter(location) => entered,
                never = self.report_preparation(location, updates) => match never {},
            };
            match entered {
                Ok(value) => return Ok((location, value)),
                Err(RequestError::NotFound) if tries < RESOLVE_TRIES => {}
                Err(error) => return Err(self.explain(location.computer, error)),
            }
            self.directory.forget(location.id());
            if tries > 0 {
                sleep(PAUSE).await;
            }
            tries += 1;
        }
    }

    /// Where `target` is now. A queued job is waited for.
    pub(super) async fn resolve(&self, target: &str, updates: &Updates) -> Result<Location, Error> {
        let unfinished = self.unfinished_jobs(target);
        let is_whole_id = target.parse::<JobId>().is_ok();
        if is_last(target) || (is_whole_id && !unfinished.is_empty()) {
            return self.resolve_job(target, updates).await;
        }
        let survey = self.survey().await;
        if let Some(listed) = pick(target, &survey.workspaces, &unfinished)? {
            return Ok(listed.location());
        }
        self.resolve_job(target, updates).await.map_err(|error| match error.code {
            ErrorKind::NotFound => self.unknown("workspace or job", target, &survey),
            _ => error,
        })
    }

    /// The workspace that `target` names. With `last`, it is the one that the last job left.
    pub(super) async fn find_workspace(
        &self,
        target: &str,
        updates: &Updates,
    ) -> Result<Listed, Error> {
        let last =
            if is_last(target) { self.handovers.find_job(target, updates).await? } else { None };
        let target = last.map_or_else(|| target.to_owned(), |job| job.job_id.to_string());
        let survey = self.survey().await;
        let found = pick(&target, &survey.workspaces, &[])?.cloned();
        found.ok_or_else(|| self.unknown("workspace", &target, &survey))
    }

    async fn resolve_job(&self, target: &str, updates: &Updates) -> Result<Location, Error> {
        let mut job = self.find_job(target, updates).await?;
        let (id, mut shown) = (job.job_id, None);
        while job.status == Status::Queued {
            show(updates, &mut shown, waiting(job)).await;
            let changes = self.daemon.get().submitting.changes(id);
            match changes {
                Some(mut changes) => drop(timeout(PAUSE, changes.changed()).await),
                None => sleep(PAUSE).await,
            }
            job = self.find_job(&id.to_string(), updates).await?;
        }
        if let Some(worker) = job.ran_on.as_ref().filter(|worker| !worker.relation.is_own()) {
            return Err(ErrorKind::Conflict
                .because(format_args!(
                    "job {id} went to {}, a member's computer, and cannot be entered there",
                    printable(&worker.name)
                ))
                .with_hint(hint!["run it with ", Param::OwnComputers]));
        }
        let worker = job.ran_on.map(|worker| self.jobs.computer_named(&worker.name));
        if let (Status::Preparing | Status::Running, Some(worker)) = (job.status, &worker) {
            let computer = worker.clone()?;
            self.directory.insert_job(computer, id);
            return Ok(Location { computer, target: Target::Job(id) });
        }
        // A job that was run for debugging leaves a workspace with its id.
        if let Some(Ok(computer)) = worker
            && job.status != Status::Succeeded
        {
            let kept = self.list_on(computer).await.map_err(|error| {
                let error = self.explain(computer, error);
                Error { message: format!("job {id} has ended, and {error}"), ..error }
            })?;
            if kept.iter().any(|summary| summary.id == id) {
                return Ok(Location { computer, target: Target::Workspace(id) });
            }
        }
        Err(ErrorKind::Conflict
            .because(format_args!("job {id} has ended, and its sandbox is gone"))
            .with_hint(hint![Action::Logs.on(id), " prints its output"]))
    }

    async fn find_job(&self, target: &str, updates: &Updates) -> Result<JobRecord, Error> {
        self.handovers.find_job(target, updates).await?.ok_or_else(|| {
            ErrorKind::Usage
                .because(format_args!("{target} is a batch, and only a job can be entered"))
                .with_hint(hint![
                    "name the job of one of its items, from ",
                    Action::ShowJob.on(target)
                ])
        })
    }

    /// This computer's unfinished jobs whose ids start with `prefix`.
    fn unfinished_jobs(&self, prefix: &str) -> Vec<JobId> {
        let Some((first, last)) = JobId::starting_with(prefix) else { return Vec::new() };
        self.daemon.get().submitting.inspect(|machine, _| {
            let jobs = machine.jobs().filter(|job| job.request.spec.workspace.is_none());
            jobs.map(|job| job.id).filter(|id| (first..=last).contains(id)).collect()
        })
    }

    /// Sends the progress of a job that is still preparing, while its worker holds a request back.
    async fn report_preparation(&self, location: Location, updates: &Updates) -> Infallible {
        let (submitting, mut shown) = (self.daemon.get().submitting, None);
        loop {
            sleep(PAUSE).await;
            let snapshot = submitting.snapshot(location.id());
            let preparing = snapshot.filter(|it| it.entry.job.status() == Status::Preparing);
            if let Some(progress) = preparing.and_then(|snapshot| snapshot.progress) {
                show(updates, &mut shown, progress).await;
            }
        }
    }

    fn unknown(&self, kind: &str, target: &str, survey: &Survey) -> Error {
        let unreachable: Vec<_> = survey.unreachable.iter().map(|id| self.name_of(*id)).collect();
        let mut message = format!("there is no {kind} {target:?}");
        if !unreachable.is_empty() {
            message +=
                &format!(" on the computers that are online; offline: {}", unreachable.join(", "));
        }
        ErrorKind::NotFound
            .because(message)
            .with_hint(hint![Action::ListWorkspaces, " lists the workspaces"])
    }
}

fn is_last(target: &str) -> bool {
    target.eq_ignore_ascii_case("last")
}

/// The workspace that `target` names, if any. A name counts before a prefix of an id, and a prefix
/// must not also fit one of the unfinished `jobs`.
fn pick<'a>(
    target: &str,
    workspaces: &'a [Listed],
    jobs: &[JobId],
) -> Result<Option<&'a Listed>, Error> {
    let mut named = workspaces.iter().filter(|listed| listed.summary.name == target);
    if let Some(listed) = named.next() {
        return named.next().map_or(Ok(Some(listed)), |other| {
            let (a, b) = (listed.summary.id, other.summary.id);
            Err(ErrorKind::Usage
                .because(format_args!("the workspaces {a} and {b} are both called {target}"))
                .with_hint(hint!["give the id of one"]))
        });
    }
    let Some((first, last)) = JobId::starting_with(target) else { return Ok(None) };
    let mut matching = workspaces.iter().filter(|it| (first..=last).contains(&it.summary.id));
    let Some(listed) = matching.next() else { return Ok(None) };
    let id = listed.summary.id;
    let mut others = matching.map(|it| it.summary.id).chain(jobs.iter().copied());
    others.find(|other| *other != id).map_or(Ok(Some(listed)), |other| {
        Err(ErrorKind::Usage
            .because(format_args!("{target} is the start of both {id} and {other}"))
            .with_hint(hint!["give more of the id"]))
    })
}

fn waiting(job: JobRecord) -> Progress {
    let activity = Activity::Waiting(job.waiting);
    Progress { activity, computer: None, done_bytes: 0, total_bytes: 0 }
}

/// Sends `progress`, unless that is what was `shown` last.
async fn show(updates: &Updates, shown: &mut Option<Progress>, progress: Progress) {
    if shown.as_ref() != Some(&progress) {
        *shown = Some(progress.clone());
        updates.send(Update::Progress(progress)).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::super::directory::tests::{DESK, summary};
    use super::*;

    #[test]
    fn a_name_counts_before_a_prefix_and_neither_may_be_ambiguous() {
        let workspaces = [
            ("abc000000000", "dev"),
            ("abd000000000", "abc"),
            ("cc0000000000", "twin"),
            ("dd0000000000", "twin"),
        ];
        let workspaces =
            workspaces.map(|(id, name)| Listed { computer: DESK, summary: summary(id, name) });
        let jobs = ["ccc000000000".parse().unwrap()];
        let picked = |target: &str, jobs: &[JobId]| {
            let found = pick(target, &workspaces, jobs).map_err(|error| error.code)?;
            Ok::<_, ErrorKind>(found.map(|listed| listed.summary.name.clone()))
        };
        assert_eq!(picked("abc", &[]), Ok(Some("abc".into())));
        assert_eq!(picked("abc0", &[]), Ok(Some("dev".into())));
        assert_eq!(picked("cc", &[]), Ok(Some("twin".into())));
        assert_eq!([picked("ef", &[]), picked("", &[])], [Ok(None), Ok(None)]);
        for ambiguous in [picked("ab", &[]), picked("twin", &[]), picked("cc", &jobs)] {
            assert_eq!(ambiguous, Err(ErrorKind::Usage));
        }
    }
}
