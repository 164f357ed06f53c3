//! One attempt on its worker: get the image and the inputs, run, and list what is left.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use content::transfer;
use futures::FutureExt;
use os::blocking;
use protocol::files::{SETUP_FOLDER, STDIN_NAME};
use protocol::hint::Hint;
use protocol::job::{Ending, JobSpec, Limits, LogSizes, Outcome};
use protocol::resources::Resources;
use protocol::text::without_home;
use protocol::units::Bytes;
use protocol::wire::{Preparation, Step, ToSubmitter};
use protocol::worker::{Event, Grant, Key};
use sandbox::image::Root;
use tokio::sync::{oneshot, watch};
use tokio_util::task::TaskTracker;

use super::folders::Leases;
use super::{AttemptHandles, Working, crowding};
use crate::daemon::folders::WorkFolder;
use crate::daemon::logs::{Caps, Logs, PIECE_BYTES, Quota};
use crate::daemon::{digest, disk_reserve};
use crate::images::Whose;
use crate::membership::unix_time;
use crate::runtimes;

/// How often the submitter is told how far the preparation has come.
const NEWS_EVERY: Duration = Duration::from_millis(200);
/// How long a sandbox's files are left alone, so that deleting them does not delay a small result.
const CLEAR_AFTER: Duration = Duration::from_millis(25);

pub(super) struct Attempt {
    pub working: Working,
    pub key: Key,
    pub spec: JobSpec,
    pub grant: Grant,
    pub held: AttemptHandles,
}

/// Why an attempt ended before its command started, and what to do about that.
pub(super) struct Unstarted(pub Ending, pub Option<Hint>);

impl From<Ending> for Unstarted {
    fn from(ending: Ending) -> Self {
        Self(ending, None)
    }
}

/// Where this computer keeps its home is of no use to a submitter, who may be an assistant or a
/// community member.
fn hide_home(outcome: &mut Outcome, home: &str) {
    if let Ending::CommandNotFound(why)
    | Ending::Image(why)
    | Ending::Input(why)
    | Ending::Output(why)
    | Ending::Fault(why) = &mut outcome.ending
    {
        *why = without_home(why, home);
    }
    for note in &mut outcome.notes {
        *note = without_home(note, home);
    }
}

impl Attempt {
    pub async fn run(&self) -> Outcome {
        let (home, folder) = (&self.working.context.deps.home, self.working.folder(self.key));
        let mut leases = Leases::default();
        let steps = Box::pin(self.prepare_and_execute(&mut leases));
        let mut outcome = crowding::watch(&self.working.disk, home, &folder.0, steps).await;
        // Only now is it known whether a full disk may have cut off a write to a cache.
        outcome.notes.extend(self.detach(leases, &outcome.ending).await);
        hide_home(&mut outcome, &home.path().to_string_lossy());
        outcome
    }

    async fn prepare_and_execute(&self, leases: &mut Leases) -> Outcome {
        let folder = self.working.folder(self.key);
        let steps = TaskTracker::new();
        let prepared = self.held.stop.run_until_cancelled(self.prepare(&folder, &steps)).await;
        steps.close();
        steps.wait().await;
        match prepared.unwrap_or(Err(Ending::Cancelled.into())) {
            Ok((root, _)) if self.spec.workspace.is_some() => {
                let outcome = Box::pin(self.become_workspace(&root)).await;
                self.list_outputs(folder, outcome).await
            }
            Ok((root, note)) => {
                let (attached, taken) = match self.attach(&root).await {
                    Ok(folders) => folders,
                    Err(ending) => return Outcome::bare(ending, self.grant.limits),
                };
                *leases = taken;
                let mut refusals = self.held.entry.refusals();
                let mut outcome = if self.spec.debug {
                    Box::pin(self.execute_for_debugging(&root, attached)).await
                } else {
                    self.execute(&folder, &root, attached).await
                };
                outcome.notes.extend(std::iter::from_fn(|| refusals.try_recv().ok()));
                outcome.notes.extend(note.into_iter().chain(self.note_on_keeping()));
                self.list_outputs(folder, outcome).await
            }
            Err(Unstarted(ending, hint)) => {
                Outcome { hint, ..Outcome::bare(ending, self.grant.limits) }
            }
        }
    }

    /// Signs the receipt for a member's job.
    pub async fn bill(&self, outcome: Outcome) -> Outcome {
        let Some(deal) = self.grant.deal.as_ref().filter(|_| !self.held.erasing.is_cancelled())
        else {
            return outcome;
        };
        let (folder, hashed) = (self.working.folder(self.key), outcome.clone());
        let hashing =
            move || digest::of_result(&hashed, &Logs(folder.0.clone()), &folder.manifest());
        match blocking::run(hashing).await {
            Ok(digest) => {
                let receipt = deal.receipt(&outcome, digest, unix_time());
                Outcome {
                    bill: Some(self.working.context.transport.mesh.key().sign(&receipt)),
                    ..outcome
                }
            }
            Err(error) => Outcome::bare(Ending::Fault(error.to_string()), outcome.limits),
        }
    }

    async fn prepare(
        &self,
        folder: &WorkFolder,
        steps: &TaskTracker,
    ) -> Result<(Root, Option<String>), Unstarted> {
        // An offer that is repeated after a restart can meet the folder of its first run.
        let created =
            self.working.eraser.unless_pending(folder, || fs::create_dir_all(folder.work()));
        created.unwrap_or_else(|| Err(io::ErrorKind::AlreadyExists.into())).map_err(fault)?;
        // The set-up step's files arrive with the inputs, and the job itself does not get them.
        let inputs_first = !self.spec.setup_files.is_empty();
        if inputs_first {
            self.fetch_inputs(&folder.work()).await?;
            // If the folder is missing, the step says which file it lacks.
            fs::rename(folder.work().join(SETUP_FOLDER), self.job().setup_files()).ok();
        }
        let image = watch::Sender::new((Step::Image, Bytes::ZERO, Bytes::ZERO));
        let root = self.with_news(self.obtain_root(&image, steps), || *image.borrow()).await?;
        if !inputs_first {
            self.fetch_inputs(&folder.work()).await?;
        }
        self.restore_checkpoint(folder).await?;
        Ok(root)
    }

    /// Awaits `work`, and tells the submitter how it is going if it takes a while.
    pub async fn with_news<T>(
        &self,
        work: impl Future<Output = T>,
        news: impl Fn() -> (Step, Bytes, Bytes),
    ) -> T {
        tokio::pin!(work);
        loop {
            if let Ok(done) = tokio::time::timeout(NEWS_EVERY, &mut work).await {
                return done;
            }
            let (step, done, total) = news();
            let news = Preparation { attempt: self.key.attempt, step, done, total };
            self.working
                .context
                .transport
                .tell(self.key.submitter, &ToSubmitter::Preparation(news));
        }
    }

    /// What the sandbox is told, but for its standard input and its folders.
    pub(super) fn job(&self) -> sandbox::Job {
        let Limits { cpus, memory, .. } = self.grant.limits;
        // A computer keeps its id when it moves to another account.
        let payer = self.grant.deal.as_ref().map(|deal| deal.terms.payer.account);
        let account = protocol::codec::encode(&(self.key.submitter, payer));
        sandbox::Job {
            name: WorkFolder::name(self.key),
            folder: self.working.folder(self.key).0,
            command: runtimes::command(&self.spec),
            launch: self.spec.launch.clone(),
            env: self.spec.env.clone(),
            stdin: None,
            limits: self.grant.limits,
            reserved: self.spec.reservation(&Resources { cpus, memory, ..Resources::default() }),
            grace: self.spec.grace.unwrap_or(JobSpec::DEFAULT_GRACE),
            get: self.spec.get.clone(),
            isolation: self.spec.isolation,
            network: self.spec.network,
            gpus: self.grant.gpus.clone(),
            attached: Vec::new(),
            lent: self.whose() != Whose::Own,
            account: Some(protocol::ids::Blake3::of(&account)),
            mode: sandbox::Mode::default(),
            proxy: None,
        }
    }

    pub(super) async fn execute(
        &self,
        folder: &WorkFolder,
        root: &Root,
        attached: Vec<sandbox::Attached>,
    ) -> Outcome {
        let has_stdin = fs::rename(folder.work().join(STDIN_NAME), folder.stdin()).is_ok();
        let job = sandbox::Job { stdin: has_stdin.then(|| folder.stdin()), attached, ..self.job() };
        let (stdout, from_stdout) = tokio::io::duplex(PIECE_BYTES);
        let (stderr, from_stderr) = tokio::io::duplex(PIECE_BYTES);
        let (started, has_started) = oneshot::channel();
        let io = sandbox::Io { stdout: Box::new(stdout), stderr: Box::new(stderr), started };

        let logs = Logs(folder.0.clone());
        let caps = Caps { head: LogSizes::HEAD, tail: LogSizes::TAIL };
        let reserve = disk_reserve(&self.working.context.deps.home);
        let quota = Quota { limit: LogSizes::stdout_limit(self.grant.limits.disk), reserve };
        let stop = self.held.stop.child_token();
        let grown = || self.held.logs_ended.send_modify(|_| ());
        let running = async {
            let work = folder.work();
            tokio::select! {
                ran = self.run_sandbox(&job, root, io, &stop) => ran,
                // A member's writes wait their turn.
                never = transfer::sync_growing_outputs(&work), if !job.lent => match never {},
            }
        };
        let ((mut report, remains), overflow, dropped_stderr, _) = tokio::join!(
            running,
            logs.record_stdout(from_stdout, quota, &stop, grown),
            logs.record_stderr(from_stderr, caps, grown),
            has_started.map(|started| started.map(|()| self.report_start())),
        );
        // A debugged job's folder may yet be moved, and a reader must not take that for the end.
        self.held.logs_ended.send_replace(!self.spec.debug);
        let dropped_stdout = overflow.as_ref().map_or(Bytes::ZERO, |overflow| overflow.dropped);
        let was_cancelled = report.ending == Ending::Cancelled && self.held.stop.is_cancelled();
        if let Some(overflow) = overflow.filter(|_| !was_cancelled) {
            report.ending = overflow.ending;
        }
        if report.ending == Ending::Exited(0) && !self.spec.debug {
            let held = self.held.clone();
            self.held.writers.spawn(async move {
                held.await_release(CLEAR_AFTER).await;
                remains.clear().await;
            });
        } else {
            // It may have filled the disk that its result needs.
            remains.clear().await;
        }
        Outcome {
            checkpoint: self.keep_last_checkpoint(&report).await,
            backend: report.backend,
            unenforced: report.unenforced,
            usage: report.usage,
            skipped: report.skipped,
            logs: logs.sizes(),
            dropped: dropped_stdout + dropped_stderr,
            dropped_stdout: Some(dropped_stdout),
            ..Outcome::bare(report.ending, self.grant.limits)
        }
    }

    fn report_start(&self) {
        self.held.entry.mark_started();
        self.working.feed(Event::Started(self.key));
    }

    async fn list_outputs(&self, folder: WorkFolder, mut outcome: Outcome) -> Outcome {
        if self.held.erasing.is_cancelled() {
            return outcome;
        }
        let (work, inputs) = (folder.work(), self.spec.work_size());
        // A member's bill is computed from the manifest, even from an empty one.
        if self.grant.deal.is_none() && outcome.ending.is_ordinary() && has_no_outputs(&work) {
            return outcome;
        }
        let list = if self.spec.skip_git {
            transfer::list_outputs_without_git
        } else {
            transfer::list_outputs
        };
        blocking::run(move || {
            let outside_out = std::mem::take(&mut outcome.skipped);
            match list(&work, &folder.manifest()) {
                Ok(left) => outcome.take_outputs(left.entries, left.size, left.skipped, inputs),
                Err(error) => outcome.lose_outputs(error.to_string()),
            }
            outcome.skipped.extend(outside_out);
            // A job that filled the disk must not keep it full while its result waits.
            if outcome.ending == Ending::DiskLimit && outcome.output_entries == 0 {
                sandbox::remove_folder(&work).ok();
            }
            outcome
        })
        .await
    }
}

/// Whether `out` is a real folder with nothing in it. The job has ended, so that cannot change.
fn has_no_outputs(work: &Path) -> bool {
    let out = work.join("out");
    fs::symlink_metadata(&out).is_ok_and(|it| it.is_dir())
        && fs::read_dir(&out).is_ok_and(|mut entries| entries.next().is_none())
}

fn fault(error: io::Error) -> Ending {
    Ending::Fault(format!("cannot make the job's folder: {error}"))
}
