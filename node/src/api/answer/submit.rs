//! From a request to a job on disk. Whatever can be refused is refused before there is a job.

use std::path::{Path, PathBuf};
use std::{fs, io};

use protocol::credits::Credits;
use protocol::ids::{ComputerId, JobId};
use protocol::job::{JobSpec, Placement, Status};
use protocol::submitter::{Hiring, Request, Verdict};
use protocol::text::printable;
use protocol::units::Bytes;

use super::describe::skipped;
use super::history::refuse_item;
use super::reuse::key_of;
use super::{Api, confine};
use crate::api::jobs::{DryRun, Plan, Retry, Submit, Terms};
use crate::api::record::JobRecord;
use crate::api::{Error, ErrorKind, Update, Updates};
use crate::daemon::JobFolder;
use crate::files::Hold;
use crate::home::Home;
use crate::store::{Entry, Local, Reuse, Sources};
use crate::transfer::{self, Inputs};
use crate::{blocking, durable, images, random, runtimes};

/// With less than this free in the home, a job could not be written down.
const ROOM_FOR_A_JOB: Bytes = Bytes::mib(4);
/// The most `--file` and `--exclude` options of one job.
const MAX_SOURCES: usize = 10_000;

/// A job that is checked and listed, but not yet submitted. Dropping it deletes its folder.
pub(super) struct Draft {
    pub id: JobId,
    pub request: Request,
    pub local: Local,
    folder: FolderGuard,
    /// Keep its stored inputs until the daemon holds them.
    _holds: Vec<Hold>,
}

struct FolderGuard(Option<JobFolder>);

impl Drop for FolderGuard {
    fn drop(&mut self) {
        self.0.take().map(|folder| fs::remove_dir_all(folder.path()));
    }
}

/// Where a job's standard input is now.
enum Stdin {
    Spooled(PathBuf),
    Text(String),
    KeptBy(JobId),
}

impl Api {
    pub(super) async fn submit(&self, call: Submit, updates: &Updates) -> Result<JobRecord, Error> {
        if call.via.is_some() {
            return self.hand_job_over(call, updates).await;
        }
        let Some(key) = key_of(&call).await? else {
            return self.commit(self.draft(call, updates).await?).await;
        };
        let _turn = self.turn_of(key).await;
        if let Some(id) = self.started_by(key).await? {
            let sight = self.sight(id).await?;
            if sight.entry.local.out != call.out {
                let warning = format!(
                    "that key already started job {id}, whose results go to {:?}; \
                     `pitchin save {id} DIR` copies them",
                    sight.entry.local.out.folder(id)
                );
                updates.send(Update::Warning(warning)).await.ok();
            }
            return self.describe(sight).await;
        }
        let mut draft = self.draft(call, updates).await?;
        draft.local.reuse.key = Some(key);
        self.commit(draft).await
    }

    pub(super) async fn dry_run(&self, call: DryRun, updates: &Updates) -> Result<Plan, Error> {
        let Draft { request, local, .. } = self.draft(call.0, updates).await?;
        let (input_count, input_bytes) = (request.spec.input_entries, request.spec.input_size.0);
        let submitting = self.daemon().submitting;
        Ok(submitting.inspect(|machine, now| {
            let survey = machine.plan(now, request);
            Plan {
                would_run_on: survey.best.map(|best| machine.name_of(best.worker)),
                waiting: submitting.reasons(machine, &survey),
                possible: !survey.is_hopeless(),
                input_count,
                input_bytes,
                skipped: local.skipped.iter().map(skipped).collect(),
                quote: survey.quote.to_number(),
            }
        }))
    }

    pub(super) async fn retry(&self, call: Retry, updates: &Updates) -> Result<JobRecord, Error> {
        let Entry { job, local } = self.find(&call.job).await?.entry;
        refuse_item(&job, &local, "retry")?;
        let refusal = match job.status() {
            Status::Failed | Status::Cancelled => None,
            Status::Succeeded => Some("succeeded, so there is nothing to retry"),
            _ => Some("has not ended; wait for it, or cancel it first"),
        };
        if let Some(why) = refusal {
            return Err(ErrorKind::Conflict.because(format_args!("job {} {why}", job.id)));
        }
        // The image may be what was wrong, and may have been mended since.
        let name = job.request.spec.image.name();
        let image = self.image_for(Some(name), &local.out, updates).await?;
        let shared = job.request.spec.shared.map_or(Ok(None), |set| self.shared(set.id))?;
        let spec = JobSpec { image, shared, ..job.request.spec };
        let reuse = Reuse { deterministic: local.reuse.deterministic, ..Reuse::default() };
        let request = self.restate(Request { spec, ..job.request }, call.terms)?;
        let stdin = local.sources.stdin.then_some(Stdin::KeptBy(job.id));
        let fresh =
            Local::new(local.tag, local.sources, local.out, local.overwrite || call.overwrite);
        let local = Local { retry_of: Some(job.id), reuse, assistant: local.assistant, ..fresh };
        self.commit(self.list_inputs(None, request, local, stdin).await?).await
    }

    pub(super) async fn draft(&self, mut call: Submit, updates: &Updates) -> Result<Draft, Error> {
        let code = runtimes::expand(&mut call, &self.base.settings.read().runtimes)?;
        let Submit { setup, command, env, files, exclude, gitignore, isolation, network, .. } =
            call;
        check_tag(call.tag.as_deref())?;
        if files.len() + exclude.len() > MAX_SOURCES {
            return Err(ErrorKind::Usage.because(format_args!(
                "a job takes at most {MAX_SOURCES} --file and --exclude options; name their folder"
            )));
        }
        let image = self.image_for(call.image.as_deref(), &call.out, updates).await?;
        let shared = call.shared.map_or(Ok(None), |id| self.shared(id))?;
        let spec = JobSpec {
            keep: call.keep,
            mounts: call.mounts,
            caches: call.caches,
            ..JobSpec::new(image, command)
        };
        if call.deterministic && spec.has_attachments() {
            return Err(ErrorKind::Usage.because(
                "--deterministic cannot be used with --mount or --cache, whose contents may change",
            ));
        }
        let spec = JobSpec { shared, setup, code, env, isolation, network, ..spec };
        let placement = self.base.settings.read().jobs.placement;
        let (assistant, deterministic) = (call.assistant, call.deterministic);
        let hiring = Hiring { assistant, deterministic, ..Hiring::default() };
        let away = self.away(call.via.as_deref(), &call.out).await?;
        let request = Request { placement, away, hiring, ..Request::at_home(spec) };
        let request = self.restate(request, call.terms)?;
        let spooled = call.stdin.map(|path| Stdin::Spooled(path.into()));
        let stdin = spooled.or(call.stdin_text.map(Stdin::Text));
        let sources = Sources { files, exclude, gitignore, stdin: stdin.is_some() };
        let mut local = Local::new(call.tag, sources, call.out, call.overwrite);
        (local.reuse.deterministic, local.assistant) = (call.deterministic, call.assistant);
        self.list_inputs(call.id, request, local, stdin).await
    }

    /// `request`, with whatever `terms` states.
    fn restate(&self, mut request: Request, terms: Terms) -> Result<Request, Error> {
        let spec = &mut request.spec;
        spec.wants = terms.wants.or(spec.wants);
        spec.check().map_err(|error| ErrorKind::Usage.because(error))?;
        let hiring = &mut request.hiring;
        hiring.secret = random::bytes();
        hiring.max_cost = terms.max_cost.map(max_cost).transpose()?.or(hiring.max_cost);
        hiring.ready_image = images::ready(&self.base.sandbox, spec);
        let stays_home = match hiring.ready_image {
            Some(_) => spec.network || spec.has_attachments(),
            None => spec.is_for_own_computers(),
        };
        request.placement =
            if stays_home { Placement::Mine } else { terms.placement.unwrap_or(request.placement) };
        request.queue_timeout = terms.queue_timeout.or(request.queue_timeout);
        request.on = terms.on.map(|name| self.computer_named(&name)).transpose()?.or(request.on);
        Ok(request)
    }

    pub(super) fn computer_named(&self, name: &str) -> Result<ComputerId, Error> {
        let members = self.daemon().mesh.view().members;
        let found = members.iter().find(|member| member.name.to_lowercase() == name.to_lowercase());
        found.map(|member| member.id).ok_or_else(|| {
            let names: Vec<_> = members.iter().map(|member| printable(&member.name)).collect();
            let names = names.join(", ");
            let hint = if name.contains('/') { ", and a member's cannot be chosen" } else { "" };
            ErrorKind::NotFound.because(format_args!(
                "no computer is called {name:?} in your keyring{hint}; yours are {names}"
            ))
        })
    }

    async fn list_inputs(
        &self,
        id: Option<JobId>,
        mut request: Request,
        mut local: Local,
        stdin: Option<Stdin>,
    ) -> Result<Draft, Error> {
        let (base, id) = (self.base.clone(), self.stated_or_unused(id).await?);
        blocking::run(move || {
            let home = base.home.clone();
            check_room(&home)?;
            confine::out(&base, &mut local.out)?;
            transfer::check_destination(&local.out.folder(id))
                .map_err(|error| ErrorKind::Output.because(error))?;
            let Sources { mut files, exclude, gitignore, .. } = local.sources.clone();
            let _holds = confine::inputs(&base, &mut files)?;
            if files.is_empty() && stdin.is_none() {
                return Ok(Draft { id, request, local, folder: FolderGuard(None), _holds });
            }
            let folder = JobFolder::of(&home, id);
            let guard = FolderGuard(Some(folder.clone()));
            fs::create_dir_all(folder.inputs()).map_err(cannot_record)?;
            let stdin = stdin.map(|stdin| take_stdin(&home, stdin, folder.stdin())).transpose()?;
            let inputs =
                Inputs { files, exclude, gitignore, stdin, private: vec![home.path().into()] };
            let listed = transfer::list_inputs(&inputs, &folder.manifest())
                .map_err(|error| ErrorKind::Input.because(error))?;
            let mut folders = [folder.path().into(), home.jobs()].into_iter();
            folders.try_for_each(|folder| durable::sync_folder(&folder)).map_err(cannot_record)?;
            (request.spec.input_entries, request.spec.input_size) = (listed.entries, listed.size);
            local.skipped = listed.skipped;
            Ok(Draft { id, request, local, folder: guard, _holds })
        })
        .await
    }

    pub(super) async fn stated_or_unused(&self, id: Option<JobId>) -> Result<JobId, Error> {
        if let Some(id) = id { Ok(id) } else { self.unused_id().await }
    }

    pub(super) async fn unused_id(&self) -> Result<JobId, Error> {
        loop {
            let id = JobId(random::bytes());
            if self.read(move |store| store.ids_between(id, id, 1)).await?.is_empty() {
                return Ok(id);
            }
        }
    }

    pub(super) async fn commit(&self, mut draft: Draft) -> Result<JobRecord, Error> {
        let (id, verdict) = (draft.id, self.known_verdict(&mut draft).await?);
        self.hand_in(draft, verdict)?.await;
        self.describe(self.sight(id).await?).await
    }

    /// The result cache's answer, for a job that may take one.
    pub(super) async fn known_verdict(&self, draft: &mut Draft) -> Result<Option<Verdict>, Error> {
        if draft.local.reuse.deterministic { self.consult_cache(draft).await } else { Ok(None) }
    }

    /// Puts the job in the queue at once, and gives what resolves when it is on disk.
    pub(super) fn hand_in(
        &self,
        mut draft: Draft,
        verdict: Option<Verdict>,
    ) -> Result<impl Future<Output = ()> + use<>, Error> {
        let on_disk =
            self.daemon().submitting.submit(draft.id, draft.request, draft.local, verdict);
        let on_disk = on_disk.map_err(|full| ErrorKind::Conflict.because(full))?;
        draft.folder.0 = None;
        Ok(on_disk)
    }
}

fn take_stdin(home: &Home, stdin: Stdin, to: PathBuf) -> Result<PathBuf, Error> {
    let taken = match stdin {
        Stdin::Spooled(path) if path.parent() == Some(&home.spool()) => fs::rename(path, &to),
        Stdin::Spooled(_) => Err(io::Error::other("it is not in the home's spool folder")),
        Stdin::Text(text) => fs::write(&to, text),
        Stdin::KeptBy(job) => fs::hard_link(JobFolder::of(home, job).stdin(), &to),
    };
    taken.and_then(|()| sync_file(&to)).map_err(|error| {
        ErrorKind::Input.because(format_args!(
            "cannot take the job's standard input: {error}; pipe it to `pitchin run -i` again"
        ))
    })?;
    Ok(to)
}

fn sync_file(path: &Path) -> io::Result<()> {
    fs::File::options().write(true).open(path)?.sync_data()
}

pub(super) fn max_cost(credits: f64) -> Result<Credits, Error> {
    Credits::from_number(credits)
        .ok_or_else(|| ErrorKind::Usage.because("max_cost is a number of credits, 0 or more"))
}

pub(super) fn check_tag(tag: Option<&str>) -> Result<(), Error> {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-');
    match tag {
        Some(tag) if !(1..=64).contains(&tag.len()) || !tag.bytes().all(allowed) => {
            Err(ErrorKind::Usage.because("a tag is 1 to 64 of a-z, 0-9, `.`, `_` and `-`"))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_room(home: &Home) -> Result<(), Error> {
    match transfer::free_space(home.path()) {
        Ok(space) if space.available < ROOM_FOR_A_JOB => {
            Err(ErrorKind::Node.because(format_args!(
                "the disk that holds {:?} has {} free, too little to record a job; free some space",
                home.path(),
                space.available
            )))
        }
        _ => Ok(()),
    }
}

pub(super) fn cannot_record(error: io::Error) -> Error {
    ErrorKind::Node.because(format_args!("cannot record the job in pitchin's home: {error}"))
}
