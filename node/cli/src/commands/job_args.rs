//! The arguments that describe a job to `run`, `code` and `batch`, and what becomes of them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{MAIN_SEPARATOR, Path};

use api::ErrorKind;
use api::jobs::{DryRun, Plan, Submit};
use content::project::PortMapping;
use protocol::files::SETUP_FOLDER;
use protocol::hint;
use protocol::job::privacy::Secret;
use protocol::job::{AllowedHost, Attachment, Isolation, Launch, Placement};
use protocol::text::printable;

use crate::input::files::{self, FileArgs};
use crate::input::options::{LIMITS, OutArgs, TermsArgs, one_of};
use crate::input::stdin::Spooled;
use crate::output::describe;
use crate::ports::Listeners;
use crate::{Context, Exit, Outcome, follow};

// A doc comment on either of these two would become the help of each command that takes it.
#[derive(Debug, clap::Args)]
pub struct ProgramArgs {
    /// A container image [default: host, which has the programs installed on the worker]
    image: Option<String>,
    /// The program and its arguments [default: the image's own]
    #[arg(last = true)]
    command: Vec<String>,
    /// Run as this user of the image, by name or number [default: the image's USER]
    #[arg(short, long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Start in this folder [default: /work, or the image's WORKDIR for its own command]
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<String>,
    /// Run this program, with the command as its arguments; '' for none
    #[arg(long, value_name = "PROGRAM")]
    entrypoint: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct JobArgs {
    #[command(flatten)]
    files: FileArgs,
    /// Keep the files on your worker, so that the next job sends only changes
    #[arg(long)]
    keep: bool,
    /// Also bring back the files under /work that match; repeatable
    #[arg(long, value_name = "GLOB")]
    get: Vec<String>,
    #[command(flatten)]
    pub out: OutArgs,
    /// Set an environment variable; NAME alone copies your value and keeps the job on your own computers; repeatable
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Give the job this command's standard input, up to 1 GiB
    #[arg(short = 'i', long)]
    pub stdin: bool,
    /// Run this shell command on the image first, with network access, and cache the resulting image
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Give --setup this file; the step runs again when the file changes; repeatable
    #[arg(long, value_name = "SRC[:DEST]", requires = "setup")]
    setup_file: Vec<OsString>,
    /// A label to find the job by
    #[arg(long)]
    tag: Option<String>,
    /// Cache the result; use this if the same image, command and files always give the same one
    #[arg(long)]
    deterministic: bool,
    /// Start the job only once: repeating the command with this key attaches to the existing job
    #[arg(long, value_name = "IDEMPOTENCY_KEY")]
    key: Option<String>,
    /// Print the job's id and return at once
    #[arg(short, long)]
    pub detach: bool,
    /// Show where the job would run and what would be sent, without running it
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    terms: TermsArgs,
    /// How the job is isolated
    #[arg(long, value_name = "KIND", help_heading = LIMITS)]
    #[arg(value_parser = one_of([("container", Isolation::Container), ("vm", Isolation::Vm)]))]
    isolation: Option<Isolation>,
    /// Let the job use the worker's network
    #[arg(long, help_heading = LIMITS)]
    network: bool,
    /// Let the job reach this host through a proxy, on your own computers; *.example.org matches subdomains; repeatable
    #[arg(long, value_name = "HOST[:PORT]", help_heading = LIMITS, conflicts_with = "network")]
    allow_host: Vec<AllowedHost>,
    /// Copy this folder under /work off the worker while the job runs; the next attempt starts with it
    #[arg(long, value_name = "PATH", value_parser = folder_in_work)]
    checkpoint: Option<String>,
    /// Run on a computer that has the setting mounts.NAME, with that folder at DEST. It is read-only, unless you add :rw and the computer lists NAME in writable_mounts; repeatable
    #[arg(long, value_name = "NAME:DEST[:rw]")]
    mount: Vec<Attachment>,
    /// Keep the folder at PATH on the worker, for the next job that names it; repeatable
    #[arg(long, value_name = "NAME:PATH")]
    cache: Vec<Attachment>,
    /// Hand the job over to another of your computers, so that you can turn this one off
    #[arg(long, value_name = "NAME", help_heading = LIMITS)]
    via: Option<String>,
}

impl ProgramArgs {
    pub fn complete(self, job: &mut Submit) {
        let Self { image, command, user, workdir, entrypoint } = self;
        job.image = image;
        job.command = command;
        job.launch = Launch { user, workdir, entrypoint };
    }
}

impl JobArgs {
    /// The arguments that conflict with `--task`, because the task sets them.
    pub const NOT_FOR_TASKS: [&str; 20] = [
        "image",
        "command",
        "user",
        "workdir",
        "entrypoint",
        "file",
        "exclude",
        "gitignore",
        "keep",
        "get",
        "env",
        "stdin",
        "setup",
        "setup_file",
        "isolation",
        "network",
        "allow_host",
        "checkpoint",
        "mount",
        "cache",
    ];

    /// The job, without its program and its standard input.
    pub fn into_submit(self) -> Result<Submit, api::Error> {
        let passed_through = self.env.iter().find(|text| !text.contains('='));
        let mut job = Submit {
            secret: passed_through.cloned().map(Secret::Variable),
            setup: self.setup,
            env: variables(&self.env)?,
            keep: self.keep,
            get: self.get,
            overwrite: self.out.overwrite,
            terms: self.terms.into(),
            isolation: self.isolation.unwrap_or_default(),
            network: self.network,
            allow_hosts: self.allow_host,
            checkpoint: self.checkpoint,
            mounts: self.mount,
            caches: self.cache,
            tag: self.tag,
            deterministic: self.deterministic,
            key: self.key,
            via: self.via,
            ..Submit::new(self.out.out()?)
        };
        self.files.add_to(&mut job)?;
        for text in &self.setup_file {
            add_setup_file(&mut job, text)?;
        }
        Ok(job)
    }

    /// Runs a job with these options, after `complete` has given it a program, and forwards `ports`
    /// to it.
    pub async fn submit(
        self,
        cx: &Context,
        ports: &[PortMapping],
        complete: impl FnOnce(&mut Submit),
    ) -> Outcome {
        let Self { detach, dry_run, stdin, .. } = self;
        let out = self.out.typed().map(Path::to_owned);
        let mut job = self.into_submit()?;
        complete(&mut job);
        if !ports.is_empty() {
            keep_within_reach(&mut job)?;
        }
        if dry_run {
            let plan = cx.call(DryRun(job)).await?;
            cx.report(&plan, || describe_plan(&plan))?;
            return Ok(if plan.possible { Exit::SUCCESS } else { Exit::FAILURE });
        }
        let listeners = Listeners::bind(ports)?;
        // With a terminal, the input is live.
        let spooled = (stdin && !job.tty).then(|| Spooled::read(cx)).transpose()?;
        job.stdin = spooled.as_ref().map(Spooled::path);
        job.unattended = detach;
        let stated = job.terms.wants;
        let first_unsent = files::first_unsent(Path::new(""), &job.command, &job.files);
        let exit = if job.tty || !listeners.is_empty() {
            follow::interactive::start(cx, job, listeners, stdin).await?
        } else {
            follow::job::start(cx, job, stated, detach).await?
        };
        // What programs and shells exit with when a file is missing.
        if let (Some(name), 1 | 2 | 127) = (first_unsent, exit.0) {
            let name = describe::command(&[name]);
            let file = if name.contains('/') { format!("{name}:{name}") } else { name.clone() };
            cx.note(format!(
                "{name} is here, but the job did not get it. To send it: --file {file}"
            ));
        }
        if let Some(out) = out.filter(|out| exit.0 == 0 && !detach && !out.exists()) {
            let out = printable(&out.to_string_lossy());
            cx.note(format!(
                "Nothing was saved in {out}: only what a job writes in out/, or --get names, comes back."
            ));
        }
        Ok(exit)
    }
}

/// Makes sure that `job` runs where its ports can be reached: in a container on an own computer.
fn keep_within_reach(job: &mut Submit) -> Result<(), api::Error> {
    let obstacle = match (job.isolation, job.terms.placement.replace(Placement::Mine)) {
        (Isolation::Vm, _) => "--isolation vm",
        (_, Some(Placement::Auto)) => "--placement auto",
        _ => return Ok(()),
    };
    Err(ErrorKind::Usage
        .because("ports can be forwarded only to a container on one of your own computers")
        .with_hint(hint![format!("leave out {obstacle}, or --publish")]))
}

/// `text` relative to `/work`, in its plainest form.
fn folder_in_work(text: &str) -> Result<String, &'static str> {
    let folder = Attachment::locate(text).strip_prefix("/work/").map(String::from);
    folder.ok_or("name a folder inside /work, such as checkpoints")
}

/// A set-up file travels as an input, in a folder that the worker takes out of `/work`.
pub fn add_setup_file(job: &mut Submit, text: &OsStr) -> Result<(), api::Error> {
    let refuse = |why: &dyn std::fmt::Display| {
        ErrorKind::Input.because(format!("cannot use --setup-file {text:?}: {why}"))
    };
    let mut file = files::parse(text)?;
    if Path::new(&file.source).is_dir() {
        return Err(
            refuse(&"it is a folder").with_hint(hint!["name each file that the step reads"])
        );
    }
    let path = file.destination.to_str().ok_or_else(|| refuse(&"its name is not UTF-8 text"))?;
    let path = path.replace(MAIN_SEPARATOR, "/");
    let hash = file.hash().map_err(|error| refuse(&error))?;
    file.destination = format!("{SETUP_FOLDER}/{path}").into();
    if job.setup_files.insert(path, hash).is_some() {
        return Err(refuse(&"another has the same name")
            .with_hint(hint!["give one a new name, as SRC:DEST"]));
    }
    job.files.push(file);
    Ok(())
}

/// The variables that `--env` names, with their values.
pub fn variables(texts: &[String]) -> Result<BTreeMap<String, String>, api::Error> {
    texts.iter().map(|text| variable(text)).collect()
}

fn variable(text: &str) -> Result<(String, String), api::Error> {
    if let Some((name, value)) = text.split_once('=') {
        return Ok((name.into(), value.into()));
    }
    let problem = match std::env::var(text) {
        Ok(value) => return Ok((text.into(), value)),
        Err(std::env::VarError::NotPresent) => "is not set here",
        Err(std::env::VarError::NotUnicode(_)) => "is not UTF-8 text",
    };
    Err(ErrorKind::Usage
        .because(format_args!("the variable {text:?} {problem}"))
        .with_hint(hint!["write --env NAME=VALUE"]))
}

pub fn describe_plan(plan: &Plan) -> String {
    let mut text = match &plan.would_run_on {
        Some(computer) => format!("Would run on {} now.\n", printable(computer)),
        None if plan.possible => "Would wait for a computer.\n".into(),
        None => "No computer that is known could run this.\n".into(),
    };
    text += &describe::reasons(&plan.waiting);
    text += &match plan.input_count {
        0 => "Would send no files.\n".into(),
        count => format!("Would send {}.\n", describe::files(count, plan.input_bytes)),
    };
    if !plan.skipped.is_empty() {
        text += &format!("Would leave out:\n{}", describe::skipped(&plan.skipped));
    }
    text.extend(
        plan.placement_note.iter().map(|note| format!("Note: {}.\n", describe::notice(note))),
    );
    if plan.quote > 0.0 {
        text += &format!(
            "Would cost at most {} credits on a member's computer.\n",
            protocol::credits::show(plan.quote)
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_is_any_spelling_of_a_folder_inside_work() {
        for text in ["a/b", "/work/a/b", "./a/b", "a//b/"] {
            assert_eq!(folder_in_work(text).as_deref(), Ok("a/b"), "{text}");
        }
        for text in ["", ".", "/work/", "../a", "/tmp/a", "/workshop"] {
            assert!(folder_in_work(text).is_err(), "{text}");
        }
    }
}
