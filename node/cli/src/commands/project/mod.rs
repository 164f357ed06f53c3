//! `do`, `shell` and `trust`: the commands about the project around the current folder.

mod remarks;
mod round_trip;
mod trust;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use api::ErrorKind;
use api::workspaces::{self, RunInProject};
use content::project::{Config, PortMapping, Project};
use protocol::units::parse_duration;
use protocol::workspace::exec::{Command, Program};

pub use self::trust::Trust;
use super::workspace_args::WorkspaceArgs;
use crate::follow::attached::terminal;
use crate::input::options::LIMITS;
use crate::ports::Listeners;
use crate::{Context, Outcome};

/// Run a command in this folder, on your best computer; changed files come back
#[derive(Debug, clap::Args)]
#[command(
    override_usage = "pitchin do [OPTIONS] [--] COMMAND...",
    after_help = "\
The project is the nearest folder with a pitchin.toml, else the git work tree, else
this folder. It is mirrored in a workspace, at the same path. What git ignores is
neither sent nor returned, unless the command names it, so builds stay warm there.
Nothing under .git comes back.

Options go before the command, and override pitchin.toml. The exit codes are those
of `pitchin run`; 125 also means that a file was changed on both sides.

Examples:
  pitchin do cargo test
  pitchin do --image python:3.12-slim --setup 'pip install black' black .
  pitchin do -p 8888 jupyter lab
  pitchin do --get 'target/release/app' cargo build --release"
)]
pub struct Do {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
    #[command(flatten)]
    project: ProjectArgs,
}

impl Do {
    pub async fn run(self, cx: &Context) -> Outcome {
        self.project.run(cx, Program::Words(self.command)).await
    }
}

/// Open a shell in this folder, on your best computer; changed files come back
#[derive(Debug, clap::Args)]
#[command(after_help = "\
This is `pitchin do` with bash, or with sh if the image has no bash. Files are sent
when the shell starts, and come back when it exits.

Examples:
  pitchin shell
  pitchin shell --image node:22 -p 3000")]
pub struct Shell {
    #[command(flatten)]
    project: ProjectArgs,
}

impl Shell {
    pub async fn run(self, cx: &Context) -> Outcome {
        self.project.run(cx, Program::Shell).await
    }
}

#[derive(Debug, clap::Args)]
struct ProjectArgs {
    /// A container image [default: host, which has the programs installed on the worker]
    #[arg(long)]
    image: Option<String>,
    /// Send and return the files that match, even if git ignores them; repeatable
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
    /// Neither send nor return the files that match; repeatable
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Return the files that match, even if git ignores them; repeatable
    #[arg(long, value_name = "GLOB")]
    get: Vec<String>,
    /// Serve this port of the workspace on this computer's loopback; repeatable
    #[arg(short, long, value_name = "[LOCAL:]PORT")]
    publish: Vec<PortMapping>,
    #[command(flatten)]
    workspace: WorkspaceArgs,
    /// Stop the command after this long: 90s, 1h30m
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = parse_duration)]
    timeout: Option<Duration>,
}

impl ProjectArgs {
    async fn run(self, cx: &Context, program: Program) -> Outcome {
        let idle = self.workspace.idle;
        let mut job = self.workspace.into_submit(self.image)?;
        let project = find(cx)?;
        let workdir = start_folder(&project)?;
        let config = trust::settle(cx, &project, job.image.is_some())?;
        let listeners = listen(cx, &self.publish, &config)?;

        // These go with the command, so that they are not stored, and no other command gets them.
        let has_terminal = terminal::is_available(cx);
        let mut env = terminal::variables(has_terminal);
        env.extend(config.env.clone());
        env.extend(passed_through(&config));
        env.append(&mut job.env);
        job.secret = None;
        config.complete(project.root(), &mut job)?;

        let words: &[String] = if let Program::Words(words) = &program { words } else { &[] };
        let files = workspaces::Project {
            root: OsString::from(project.root()),
            include: [config.privileges.include, self.include].concat(),
            exclude: [config.exclude, self.exclude].concat(),
            get: self.get,
            named: project.named_by(words),
        };
        let command = Command {
            program,
            env,
            workdir: Some(workdir),
            terminal: has_terminal.then(terminal::size),
            timeout: self.timeout,
            ..Command::default()
        };
        round_trip::run(cx, RunInProject { project: files, idle, job, command }, listeners).await
    }
}

fn find(cx: &Context) -> Result<Project, api::Error> {
    Project::find(Path::new("."), cx.home()?)
}

/// The current folder's path in the workspace.
fn start_folder(project: &Project) -> Result<String, api::Error> {
    let mut path = content::workspace::path_inside(project.root())?;
    for name in project.subfolder() {
        path.push('/');
        path.push_str(name.to_str().ok_or_else(|| {
            ErrorKind::Input
                .because(format!("cannot start in {name:?}: its name is not UTF-8 text"))
        })?);
    }
    Ok(path)
}

fn listen(cx: &Context, stated: &[PortMapping], config: &Config) -> Result<Listeners, api::Error> {
    let mut listeners = Listeners::bind(stated)?;
    let is_stated = |port: &PortMapping| stated.iter().any(|it| it.remote == port.remote);
    for &port in config.privileges.ports.iter().filter(|port| !is_stated(port)) {
        match listeners.add(port) {
            // Every command of the project asks for these, and several may run at once.
            Err(busy) if busy.code == ErrorKind::Conflict => {
                cx.warn(format!("{busy}; this command does not forward it"));
            }
            added => added?,
        }
    }
    Ok(listeners)
}

/// The variables that `config` passes through. The file is shared, so some may not be set here.
fn passed_through(config: &Config) -> impl Iterator<Item = (String, String)> {
    let names = config.privileges.passed_variables.iter();
    names.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::commands::{Arguments, Command};

    #[test]
    fn all_that_follows_the_program_belongs_to_it() {
        for (typed, expected) in [
            ("pitchin do -p 80 ls -l --json -p 1", "ls -l --json -p 1"),
            ("pitchin do -- git log -- a", "git log -- a"),
            ("pitchin do git log --help -- a", "git log --help -- a"),
        ] {
            let arguments = Arguments::try_parse_from(typed.split(' ')).unwrap();
            let Command::Do(parsed) = arguments.command else { panic!("{typed}") };
            assert_eq!(parsed.command.join(" "), expected);
            assert!(!arguments.global.json);
        }
        assert!(Arguments::try_parse_from(["pitchin", "do", "--typo", "ls"]).is_err());
    }
}
