//! One attempt on its worker: get the image and the inputs, run, and list what is left.

use std::time::Duration;
use std::{fs, io};

use futures::FutureExt;
use protocol::files::STDIN_NAME;
use protocol::job::{Ending, JobSpec, LogSizes, Outcome};
use protocol::units::Bytes;
use protocol::wire::{Preparation, Step, ToSubmitter};
use protocol::worker::{Event, Grant, Key};
use sandbox::image::Root;
use tokio::sync::{oneshot, watch};
use tokio_util::task::TaskTracker;

use super::{Held, Working};
use crate::community::unix_time;
use crate::daemon::digest;
use crate::daemon::folders::WorkFolder;
use crate::daemon::logs::{Caps, Channel, Logs, PIECE_BYTES};
use crate::images::Whose;
use crate::{blocking, runtimes, transfer};

/// How often the submitter is told how far the preparation has come.
const NEWS_EVERY: Duration = Duration::from_millis(200);

pub(super) struct Attempt {
    pub working: Working,
    pub key: Key,
    pub spec: JobSpec,
    pub grant: Grant,
    pub held: Held,
}

impl Attempt {
    pub async fn run(&self) -> Outcome {
        let folder = self.working.folder(self.key);
        let steps = TaskTracker::new();
        let prepared = self.held.stop.run_until_cancelled(self.prepare(&folder, &steps)).await;
        steps.close();
        steps.wait().await;
        match prepared.unwrap_or(Err(Ending::Cancelled)) {
            Ok((root, note)) => {
                let (attached, leases) = match self.attach().await {
                    Ok(folders) => folders,
                    Err(ending) => return Outcome::bare(ending, self.grant.limits),
                };
                let mut outcome = self.execute(&folder, &root, attached).await;
                outcome.notes.extend(note.into_iter().chain(self.note_on_keeping()));
                outcome.notes.extend(self.detach(leases).await);
                self.list_outputs(folder, outcome).await
            }
            Err(ending) => Outcome::bare(ending, self.grant.limits),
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
                Outcome { bill: Some(self.working.parts.post.mesh.key().sign(&receipt)), ..outcome }
            }
            Err(error) => Outcome::bare(Ending::Fault(error.to_string()), outcome.limits),
        }
    }

    async fn prepare(
        &self,
        folder: &WorkFolder,
        steps: &TaskTracker,
    ) -> Result<(Root, Option<String>), Ending> {
        fs::create_dir_all(folder.work()).map_err(fault)?;
        let image = watch::Sender::new((Step::Image, Bytes::ZERO, Bytes::ZERO));
        let root = self.with_news(self.obtain_root(&image, steps), || *image.borrow()).await?;
        self.fetch_inputs(&folder.work()).await?;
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
            self.working.parts.post.tell(self.key.submitter, &ToSubmitter::Preparation(news));
        }
    }

    /// What the sandbox is told, but for its standard input and its folders.
    pub(super) fn job(&self) -> sandbox::Job {
        sandbox::Job {
            name: WorkFolder::name(self.key),
            folder: self.working.folder(self.key).0,
            command: runtimes::command(&self.spec),
            env: self.spec.env.clone(),
            stdin: None,
            limits: self.grant.limits,
            isolation: self.spec.isolation,
            network: self.spec.network,
            gpus: self.grant.gpus.clone(),
            attached: Vec::new(),
            lent: self.whose() != Whose::Own,
        }
    }

    async fn execute(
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
        let grown = || self.held.logs_ended.send_modify(|_| ());
        let running = async {
            let (sandbox, work) = (&self.working.parts.base.sandbox, folder.work());
            tokio::select! {
                ran = sandbox.run(&job, root, io, self.held.stop.clone()) => ran,
                // A member's writes wait their turn.
                never = transfer::sync_ahead(&work), if !job.lent => match never {},
            }
        };
        let ((report, remains), dropped_stdout, dropped_stderr, _) = tokio::join!(
            running,
            logs.record(Channel::Stdout, from_stdout, caps, grown),
            logs.record(Channel::Stderr, from_stderr, caps, grown),
            has_started
                .map(|started| started.map(|()| self.working.feed(Event::Started(self.key)))),
        );
        self.held.logs_ended.send_replace(true);
        if report.ending == Ending::Exited(0) {
            let held = self.held.clone();
            self.held.writers.spawn(async move {
                held.await_release().await;
                remains.clear().await;
            });
        } else {
            // It may have filled the disk that its result needs.
            remains.clear().await;
        }
        Outcome {
            backend: report.backend,
            unenforced: report.unenforced,
            usage: report.usage,
            logs: logs.sizes(),
            dropped: dropped_stdout + dropped_stderr,
            ..Outcome::bare(report.ending, self.grant.limits)
        }
    }

    async fn list_outputs(&self, folder: WorkFolder, mut outcome: Outcome) -> Outcome {
        if self.held.erasing.is_cancelled() {
            return outcome;
        }
        let (work, inputs) = (folder.work(), self.spec.work_size());
        blocking::run(move || {
            match transfer::list_outputs(&work, &folder.manifest()) {
                Ok(left) => outcome.take_outputs(left.entries, left.size, left.skipped, inputs),
                Err(error) => outcome.lose_outputs(error.to_string()),
            }
            // A job that filled the disk must not keep it full while its result waits.
            if outcome.ending == Ending::DiskLimit && outcome.output_entries == 0 {
                sandbox::remove_folder(&work).ok();
            }
            outcome
        })
        .await
    }
}

fn fault(error: io::Error) -> Ending {
    Ending::Fault(format!("cannot make the job's folder: {error}"))
}
