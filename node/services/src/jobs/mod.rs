//! From a request to a job on disk. Whatever can be refused is refused before there is a job.

mod confine;
mod handed_over;
mod mine;
pub(crate) mod reuse;
pub(crate) mod setup_files;
mod share;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use api::jobs::{DryRun, Out, Plan, Retry, Submit, Terms};
use api::record::JobRecord;
use api::{Error, ErrorKind, Update, Updates};
use content::files::{FileLease, Files};
use content::transfer;
use content::transfer::Inputs;
use os::{blocking, durable, random};
use parking_lot::RwLock;
use protocol::credits::Credits;
use protocol::hint;
use protocol::hint::{Action, Notice, Param};
use protocol::ids::{ComputerId, JobId};
use protocol::job::privacy::{Privacy, Secret};
use protocol::job::{JobSpec, Placement, Status};
use protocol::submitter::{PaidPlacement, Request, Verdict};
use protocol::text::printable;
use sandbox::Sandbox;
use store::home::Home;
use store::settings::Settings;
use store::{Entry, Local, Reuse, Sources, Store};

pub(crate) use self::handed_over::AWAIT_FIRST_LINK;
use self::reuse::key_of;
use crate::custody::Custody;
use crate::daemon::secrets::{find_secret, search_inputs};
use crate::daemon::{CurrentDaemon, JobFolder};
use crate::health::{check_room, warn};
use crate::history::{History, refuse_item};
use crate::key_locks::KeyLocks;
use crate::privacy::PrivacyService;
use crate::{images, runtimes};

/// The most `--file` and `--exclude` options of one job.
const MAX_SOURCES: usize = 10_000;

/// A job that is checked and listed, but not yet submitted. Dropping it deletes its folder.
pub(crate) struct Draft {
    pub id: JobId,
    pub request: Request,
    pub local: Local,
    /// Whether it runs even if the result cache could answer it.
    pub must_run: bool,
    folder: FolderGuard,
    /// Keep its stored inputs until the daemon holds them.
    _leases: Vec<FileLease>,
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

/// Checks and submits jobs.
#[derive(Clone)]
pub(crate) struct JobService {
    pub home: Home,
    pub settings: Arc<RwLock<Settings>>,
    pub store: Store,
    pub files: Files,
    pub sandbox: Sandbox,
    pub custody: Custody,
    pub daemon: CurrentDaemon,
    pub privacy: Arc<PrivacyService>,
    pub history: Arc<History>,
    pub key_locks: KeyLocks,
}

impl JobService {
    pub(crate) async fn submit(&self, call: Submit, updates: &Updates) -> Result<JobRecord, Error> {
        self.daemon.get().mesh.check_not_a_copy()?;
        let unattended = call.unattended;
        let Some(key) = key_of(&call).await? else {
            return self.commit(self.draft(call, updates).await?, unattended, updates).await;
        };
        let _key_lock = self.key_locks.lock(key.key).await;
        if let Some(id) = self.started_by(key).await? {
            let snapshot = self.history.snapshot(id).await?;
            self.check_files_of(&snapshot.entry, &call).await?;
            if snapshot.entry.local.out != call.out {
                let folder = snapshot.entry.local.out.folder(id);
                let warning = Notice::new(
                    format!("that key already started job {id}, whose results go to {folder:?}"),
                    hint![Action::Save.on(id), " copies them"],
                );
                updates.send(Update::Warning(warning)).await.ok();
            }
            return self.history.describe(snapshot).await;
        }
        let mut draft = self.draft(call, updates).await?;
        self.bind_key(&mut draft, key).await?;
        self.commit(draft, unattended, updates).await
    }

    pub(crate) async fn dry_run(&self, call: DryRun, updates: &Updates) -> Result<Plan, Error> {
        self.daemon.get().mesh.check_not_a_copy()?;
        let mut draft = self.draft(call.0, updates).await?;
        let submitting = self.daemon.get().submitting;
        let best = submitting.inspect(|machine, now| machine.plan(now, draft.request.clone()).best);
        let (mesh, on) = (self.daemon.get().mesh, draft.request.on);
        if best.is_some_and(|best| on.is_none() && !mesh.trusts(best.worker))
            && draft.request.needs_search()
        {
            let (home, id, spec) = (self.home.clone(), draft.id, draft.request.spec.clone());
            let found = blocking::run(move || search_inputs(&home, id, &spec)).await;
            draft.request.privacy.found = found.map_err(|cause| ErrorKind::Input.with(cause))?;
        }
        Ok(self.plan(&draft))
    }

    pub(crate) fn plan(&self, Draft { request, local, .. }: &Draft) -> Plan {
        let placement_note = self.privacy.placement_note(request);
        let (input_count, input_bytes) = (request.spec.input_entries, request.spec.input_size.0);
        let submitting = self.daemon.get().submitting;
        submitting.inspect(|machine, now| {
            let survey = machine.plan(now, request.clone());
            Plan {
                would_run_on: survey.best.map(|best| machine.name_of(best.worker)),
                waiting: submitting.reasons(machine, &survey),
                possible: !survey.is_hopeless(),
                input_count,
                input_bytes,
                skipped: local.skipped.iter().map(Into::into).collect(),
                quote: survey.quote.to_number(),
                placement_note,
            }
        })
    }

    pub(crate) async fn retry(&self, call: Retry, updates: &Updates) -> Result<JobRecord, Error> {
        self.daemon.get().mesh.check_not_a_copy()?;
        let Entry { job, local } = self.history.find(&call.job).await?.entry;
        refuse_item(&job, &local, Action::Retry)?;
        check_retry(job.id, job.status(), call.again)?;
        if job.request.spec.tty {
            return Err(ErrorKind::Conflict
                .because(format_args!("job {} ran in a terminal, which a retry lacks", job.id))
                .with_hint(hint!["start it again with ", Action::Run]));
        }
        if local.sources.stdin && !JobFolder::of(&self.home, job.id).stdin().exists() {
            return Err(stdin_is_gone(job.id));
        }
        if job.status() == Status::Succeeded && local.delivered.is_some() {
            warn(updates, results_in_the_way(&local.out, local.overwrite || call.overwrite)).await;
        }
        // The image may be what was wrong, and may have been fixed since.
        let name = job.request.spec.image.name();
        let image = self.image_for(Some(name), &local.out, updates).await?;
        let shared = job.request.spec.shared.map_or(Ok(None), |set| self.shared(set.id))?;
        let setup_files = setup_files::rehash(job.request.spec.setup_files, &local.sources).await?;
        let install = job.request.spec.install;
        let install = install.map(|it| runtimes::packages::renew(it, &self.settings.read()));
        let spec = JobSpec { image, shared, setup_files, install, ..job.request.spec };
        let reuse = Reuse { deterministic: local.reuse.deterministic, ..Reuse::default() };
        let request = self.apply_terms(Request { spec, ..job.request }, call.terms)?;
        let stdin = local.sources.stdin.then_some(Stdin::KeptBy(job.id));
        let fresh =
            Local::new(local.tag, local.sources, local.out, local.overwrite || call.overwrite);
        let local = Local { retry_of: Some(job.id), reuse, assistant: local.assistant, ..fresh };
        let draft = self.list_inputs(None, request, local, stdin).await?;
        self.commit(Draft { must_run: call.again, ..draft }, call.unattended, updates).await
    }

    pub(crate) async fn draft(&self, mut call: Submit, updates: &Updates) -> Result<Draft, Error> {
        check_combination(&call)?;
        let (packages, is_assistant) = (std::mem::take(&mut call.packages), call.assistant);
        runtimes::packages::add(&mut call, &packages, &self.settings.read(), is_assistant)?;
        self.expand_image(&mut call);
        let code = runtimes::expand(&mut call, &self.settings.read().runtimes)?;
        let Submit { setup, command, env, files, exclude, gitignore, isolation, network, .. } =
            call;
        check_tag(call.tag.as_deref())?;
        if files.len() + exclude.len() > MAX_SOURCES {
            return Err(ErrorKind::Usage
                .because(format_args!(
                    "a job takes at most {MAX_SOURCES} inputs and exclude patterns"
                ))
                .with_hint(hint!["name their folder instead"]));
        }
        let image = self.image_for(call.image.as_deref(), &call.out, updates).await?;
        let shared = call.shared.map_or(Ok(None), |id| self.shared(id))?;
        let spec = JobSpec {
            keep: call.keep,
            mounts: call.mounts,
            caches: call.caches,
            get: call.get,
            launch: call.launch,
            setup_files: call.setup_files,
            install: call.install,
            allow_hosts: call.allow_hosts,
            checkpoint: call.checkpoint,
            tty: call.tty,
            debug: call.debug,
            workspace: call.workspace,
            ..JobSpec::new(image, command)
        };
        let spec = JobSpec { shared, setup, code, env, isolation, network, ..spec };
        let placement = self.privacy.placement_setting();
        let privacy = Privacy { declared: call.secret, ..Privacy::default() };
        let (assistant, deterministic) = (call.assistant, call.deterministic);
        let paid_placement = PaidPlacement { assistant, deterministic, ..PaidPlacement::default() };
        let away = self.away(call.via.as_deref(), &call.out).await?;
        let request =
            Request { placement, privacy, away, paid_placement, ..Request::at_home(spec) };
        let request = self.apply_terms(request, call.terms)?;
        let spooled = call.stdin.map(|path| Stdin::Spooled(path.into()));
        let stdin = spooled.or(call.stdin_text.map(Stdin::Text));
        let sources = Sources { files, exclude, gitignore, stdin: stdin.is_some() };
        let mut local = Local::new(call.tag, sources, call.out, call.overwrite);
        (local.reuse.deterministic, local.assistant) = (call.deterministic, call.assistant);
        local.mine = call.mine;
        self.list_inputs(call.id, request, local, stdin).await
    }

    /// Replaces the image name of a ready runtime with what it stands for.
    pub(crate) fn expand_image(&self, job: &mut Submit) {
        runtimes::named::expand(job, &self.settings.read().runtimes);
    }

    /// `request`, with whatever `terms` states.
    pub(crate) fn apply_terms(&self, mut request: Request, terms: Terms) -> Result<Request, Error> {
        let spec = &mut request.spec;
        spec.wants = terms.wants.or(spec.wants);
        spec.grace = terms.grace.or(spec.grace);
        spec.check().map_err(|error| ErrorKind::Usage.caused_by(error))?;
        sandbox::Patterns::new(&spec.get).map_err(|error| ErrorKind::Usage.because(error))?;
        let paid_placement = &mut request.paid_placement;
        paid_placement.secret = random::bytes();
        paid_placement.max_cost =
            terms.max_cost.map(max_cost).transpose()?.or(paid_placement.max_cost);
        paid_placement.lenders = terms.lenders.or(paid_placement.lenders.take());
        paid_placement.ready_image = images::ready(&self.sandbox, spec);
        let stays_home = match paid_placement.ready_image {
            Some(_) => spec.network || spec.has_attachments() || spec.needs_access(),
            None => spec.is_for_own_computers(),
        };
        request.choose_placement(terms.placement, self.privacy.placement_setting());
        if stays_home {
            request.placement = Placement::Mine;
        }
        if request.placement == Placement::Auto && request.privacy.declared.is_none() {
            request.privacy.declared = Secret::in_spec(&request.spec);
        }
        request.queue_timeout = terms.queue_timeout.or(request.queue_timeout);
        request.attempts = terms.attempts.or(request.attempts);
        request.on = terms.on.map(|name| self.computer_named(&name)).transpose()?.or(request.on);
        Ok(request)
    }

    pub(crate) fn computer_named(&self, name: &str) -> Result<ComputerId, Error> {
        let members = self.daemon.get().mesh.view().members;
        let found = members.iter().find(|member| member.name.to_lowercase() == name.to_lowercase());
        found.map(|member| member.id).ok_or_else(|| {
            let names: Vec<_> = members.iter().map(|member| printable(&member.name)).collect();
            let names = names.join(", ");
            let hint = if name.contains('/') { ", and a member's cannot be chosen" } else { "" };
            ErrorKind::NotFound
                .because(format_args!("no computer is called {name:?} in your keyring{hint}"))
                .with_hint(hint![format!("yours are {names}")])
        })
    }

    async fn list_inputs(
        &self,
        id: Option<JobId>,
        mut request: Request,
        mut local: Local,
        stdin: Option<Stdin>,
    ) -> Result<Draft, Error> {
        let service = self.clone();
        blocking::run(move || {
            let unreadable =
                |error: io::Error| ErrorKind::Node.unless_disk_full(&error).because(error);
            let id = id.map_or_else(|| draw_id(&service.store), Ok).map_err(unreadable)?;
            let home = service.home.clone();
            check_room(&home)?;
            service.confine_out(&mut local.out)?;
            request.spec.skip_git = matches!(local.out, Out::Allowed(_));
            transfer::check_destination(&local.out.folder(id))
                .map_err(|error| ErrorKind::Output.because(error))?;
            let Sources { mut files, exclude, gitignore, .. } = local.sources.clone();
            let _leases = service.confine_inputs(&mut files)?;
            let mut guard = FolderGuard(None);
            if !files.is_empty() || stdin.is_some() {
                let folder = guard.0.insert(JobFolder::of(&home, id));
                fs::create_dir_all(folder.inputs()).map_err(cannot_record)?;
                let stdin =
                    stdin.map(|stdin| take_stdin(&home, stdin, folder.stdin())).transpose()?;
                let inputs =
                    Inputs { files, exclude, gitignore, stdin, private: vec![home.path().into()] };
                let listed =
                    transfer::list_inputs(&inputs, &folder.manifest()).map_err(cannot_list)?;
                let mut folders = [folder.path().into(), home.jobs()].into_iter();
                folders
                    .try_for_each(|folder| durable::sync_folder(&folder))
                    .map_err(cannot_record)?;
                request.spec.input_entries = listed.entries;
                request.spec.input_size = listed.size;
                local.skipped = listed.skipped;
                if request.spec.keep {
                    let source_cache = transfer::SourceCache(home.memo());
                    request.choose_maker(source_cache.makers(&folder.manifest()));
                }
            }
            service.keep_mine(&mut request, &mut local)?;
            let secret = find_secret(&home, &service.files, id, &request, &local.sources.files);
            request.privacy.found = secret.map_err(cannot_list)?;
            Ok(Draft { id, request, local, must_run: false, folder: guard, _leases })
        })
        .await
    }

    pub(crate) async fn stated_or_unused(&self, id: Option<JobId>) -> Result<JobId, Error> {
        if let Some(id) = id { Ok(id) } else { self.unused_id().await }
    }

    pub(crate) async fn unused_id(&self) -> Result<JobId, Error> {
        self.store.query(draw_id).await
    }

    async fn commit(
        &self,
        mut draft: Draft,
        unattended: bool,
        updates: &Updates,
    ) -> Result<JobRecord, Error> {
        let (id, verdict) = (draft.id, self.known_verdict(&mut draft, Instant::now()).await?);
        if verdict.is_none() {
            self.privacy.announce(&draft.request, unattended, updates).await;
        }
        self.enqueue(draft, verdict)?.await;
        self.history.describe(self.history.snapshot(id).await?).await
    }

    /// The result cache's answer, for a job that may take one.
    pub(crate) async fn known_verdict(
        &self,
        draft: &mut Draft,
        asked: Instant,
    ) -> Result<Option<Verdict>, Error> {
        if draft.local.reuse.deterministic {
            self.consult_cache(draft, asked).await
        } else {
            Ok(None)
        }
    }

    /// Puts the job in the queue at once, and gives what resolves when it is on disk.
    pub(crate) fn enqueue(
        &self,
        mut draft: Draft,
        verdict: Option<Verdict>,
    ) -> Result<impl Future<Output = ()> + use<>, Error> {
        let on_disk =
            self.daemon.get().submitting.submit(draft.id, draft.request, draft.local, verdict);
        let on_disk = on_disk.map_err(|full| ErrorKind::Conflict.because(full))?;
        draft.folder.0 = None;
        Ok(on_disk)
    }
}

/// A random id that no job or batch has. Blocks.
fn draw_id(store: &Store) -> io::Result<JobId> {
    loop {
        let id = JobId(random::bytes());
        if store.ids_between(id, id, 1)?.is_empty() {
            return Ok(id);
        }
    }
}

/// Refuses options that cannot go together.
fn check_combination(call: &Submit) -> Result<(), Error> {
    let is_handed_over = call.via.is_some() || call.out.held().is_some();
    let needs_access =
        call.tty || call.debug || call.checkpoint.is_some() || !call.allow_hosts.is_empty();
    if call.deterministic && !(call.mounts.is_empty() && call.caches.is_empty()) {
        Err(ErrorKind::Usage.because(
            "a deterministic job cannot have a mount or a cache, whose contents may change",
        ))
    } else if call.tty && call.deterministic {
        Err(ErrorKind::Usage
            .because("a deterministic job cannot have a terminal, whose input may change")
            .with_hint(hint!["drop ", Param::Deterministic]))
    } else if call.tty && is_handed_over {
        Err(ErrorKind::Usage
            .because("a job with a terminal needs this computer, so it cannot be handed over")
            .with_hint(hint!["use ", Param::On, " in place of ", Param::Via]))
    } else if call.assistant && needs_access {
        Err(ErrorKind::NotAllowed.because(
            "an assistant's job cannot have allowed hosts, a checkpoint or a terminal, or keep its \
             files for debugging",
        ))
    } else {
        Ok(())
    }
}

fn check_retry(id: JobId, status: Status, again: bool) -> Result<(), Error> {
    match status {
        Status::Succeeded if !again => Err(ErrorKind::Conflict
            .because(format_args!("job {id} succeeded, so there is nothing to retry"))
            .with_hint(hint!["to run it anyway, add ", Param::Again])),
        _ if status.is_final() => Ok(()),
        _ => Err(ErrorKind::Conflict
            .because(format_args!("job {id} has not ended; wait for it, or cancel it first"))),
    }
}

/// Warns that work which runs again will find its earlier results in `out`.
pub(crate) fn results_in_the_way(out: &Out, overwrite: bool) -> Option<Notice> {
    let (Out::Folder(folder) | Out::Allowed(folder)) = out else { return None };
    let text = format!("the earlier results went to {folder:?}, and new ones do not replace them");
    (!overwrite).then(|| Notice::new(text, hint!["to replace them, add ", Param::Overwrite]))
}

pub(crate) fn stdin_is_gone(id: JobId) -> Error {
    ErrorKind::Input
        .because(format_args!("the history no longer has the standard input of {id}"))
        .with_hint(hint!["run the command again, and pipe the input in"])
}

fn take_stdin(home: &Home, stdin: Stdin, to: PathBuf) -> Result<PathBuf, Error> {
    let taken = match stdin {
        Stdin::Spooled(path) if path.parent() == Some(&home.spool()) => fs::rename(path, &to),
        Stdin::Spooled(_) => Err(io::Error::other("it is not in the home's spool folder")),
        Stdin::Text(text) => fs::write(&to, text),
        Stdin::KeptBy(job) => fs::hard_link(JobFolder::of(home, job).stdin(), &to),
    };
    taken.and_then(|()| sync_file(&to)).map_err(|error| {
        ErrorKind::Input
            .unless_disk_full(&error)
            .because(format_args!("cannot take the job's standard input: {error}"))
            .with_hint(hint!["pipe the input in again"])
    })?;
    Ok(to)
}

fn sync_file(path: &Path) -> io::Result<()> {
    fs::File::options().write(true).open(path)?.sync_data()
}

pub(crate) fn max_cost(credits: f64) -> Result<Credits, Error> {
    Credits::from_number(credits)
        .ok_or_else(|| ErrorKind::Usage.because("max_cost is a number of credits, 0 or more"))
}

pub(crate) fn check_tag(tag: Option<&str>) -> Result<(), Error> {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-');
    match tag {
        Some(tag) if !(1..=64).contains(&tag.len()) || !tag.bytes().all(allowed) => {
            Err(ErrorKind::Usage.because("a tag is 1 to 64 of a-z, 0-9, `.`, `_` and `-`"))
        }
        _ => Ok(()),
    }
}

pub(crate) fn cannot_record(error: io::Error) -> Error {
    let kind = ErrorKind::Node.unless_disk_full(&error);
    kind.because(format_args!("cannot record the job in pitchin's home: {error}"))
}

/// Why a job's inputs could not be listed. All that this writes is the list, in the home.
pub(crate) fn cannot_list(error: transfer::Error) -> Error {
    match error {
        transfer::Error::Destination(_) => ErrorKind::DiskFull.because(error),
        _ => ErrorKind::Input.caused_by(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_and_an_assistant_rule_some_options_out() {
        let refusal = |call: Submit| check_combination(&call).err().map(|error| error.code);
        let (plain, via) = (Submit::new(Out::STORE), Some("desk".to_owned()));
        let tty = Submit { tty: true, ..plain.clone() };
        let debug = Submit { debug: true, ..plain };
        assert_eq!(refusal(tty.clone()), None);
        assert_eq!(refusal(Submit { via: via.clone(), ..debug.clone() }), None);
        assert_eq!(refusal(Submit { via, ..tty.clone() }), Some(ErrorKind::Usage));
        assert_eq!(refusal(Submit { deterministic: true, ..tty }), Some(ErrorKind::Usage));
        assert_eq!(refusal(Submit { assistant: true, ..debug }), Some(ErrorKind::NotAllowed));
    }
}
