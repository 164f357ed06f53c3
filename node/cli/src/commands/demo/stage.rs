//! The demo's nodes: child processes with homes in one temporary folder, and the commands run on them.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use api::ErrorKind;
use protocol::hint;
use protocol::text::printable;
use serde_json::Value;
use store::home::Home;
use store::settings;
use store::settings::Key;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

use crate::{Context, launch};

const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// These keep the nodes to this machine and this folder, and let them lend whatever the load or the
/// battery. The only borrower is the user, so soft limits are enough.
const SETTINGS: [(&str, &str); 8] = [
    ("network.listen", "127.0.0.1:0"),
    ("network.mdns", "false"),
    ("sandbox.backend", "builtin"),
    ("sandbox.vm", "off"),
    ("lend.host_image", "true"),
    ("lend.soft_limits", "true"),
    ("lend.on_battery", "true"),
    ("lend.max_load", "100"),
];

pub struct Stage {
    nodes: Vec<(Home, Child)>,
    folder: TempDir,
}

/// Runs commands against one of the nodes.
pub struct Computer {
    name: &'static str,
    folder: PathBuf,
}

impl Stage {
    pub fn new() -> Result<Self, api::Error> {
        let folder = TempDir::with_prefix("pitchin-demo-").map_err(|error| {
            ErrorKind::Node
                .because(format_args!("cannot make the demo's folder: {error}"))
                .with_hint(hint!["name a writable one in TMPDIR"])
        })?;
        Ok(Self { nodes: Vec::new(), folder })
    }

    /// Starts a node that gives `cpus` to jobs, and returns when it is ready.
    pub async fn start(&mut self, name: &'static str, cpus: &str) -> Result<Computer, api::Error> {
        let computer = Computer { name, folder: self.folder.path().into() };
        let home = Home::open(&computer.folder.join(name))?;
        for (key, value) in SETTINGS.into_iter().chain([("name", name), ("capacity.cpus", cpus)]) {
            settings::set(&home, Key::named(key)?, value)?;
        }
        let mut node = computer.command("up --foreground")?.spawn().map_err(cannot_run)?;
        let (stdout, stderr) = (node.stdout.take(), node.stderr.take());
        self.nodes.push((home, node));
        // It prints a line when it is ready, or exits with an error on stderr.
        if let (Some(mut stdout), Some(mut stderr)) = (stdout, stderr)
            && stdout.read_u8().await.is_err()
        {
            let mut message = String::new();
            stderr.read_to_string(&mut message).await.ok();
            return Err(computer.failed("up", &message));
        }
        Ok(computer)
    }

    /// Makes a file where the commands run.
    pub fn write(&self, name: &str, text: &str) -> Result<(), api::Error> {
        fs::write(self.folder.path().join(name), text).map_err(cannot_run)
    }

    /// Ends the nodes and their jobs, and deletes the folder.
    pub async fn clear(self) -> Result<(), api::Error> {
        for (home, mut node) in self.nodes {
            launch::stop_any(&home).await.ok();
            // That misses a node that has not locked its home yet.
            node.kill().await.ok();
        }
        let path = self.folder.keep();
        sandbox::remove_folder(&path).map_err(|error| {
            ErrorKind::Node
                .because(format_args!("cannot delete {path:?}: {error}"))
                .with_hint(hint!["do that by hand"])
        })
    }
}

impl Computer {
    /// Shows `pitchin WORDS` at this computer's prompt.
    pub fn type_in(&self, cx: &Context, words: &str) -> Result<(), api::Error> {
        cx.say(format_args!("   {:<7} pitchin {words}", format!("{}$", self.name)))
    }

    /// Runs `pitchin WORDS`, shows the command and its output, and returns its stdout.
    pub async fn show(&self, cx: &Context, words: &str) -> Result<String, api::Error> {
        self.type_in(cx, words)?;
        let [stdout, stderr] = self.run(words).await?;
        for line in stderr.lines().chain(stdout.lines()) {
            cx.say(format_args!("   {}", printable(line)))?;
        }
        Ok(stdout)
    }

    /// Runs `pitchin --json WORDS` without showing it.
    pub async fn ask(&self, words: &str) -> Result<Value, api::Error> {
        let [stdout, _] = self.run(&format!("--json {words}")).await?;
        serde_json::from_str(&stdout).map_err(|error| self.failed(words, &error.to_string()))
    }

    /// Repeats [`Self::ask`] until the answer satisfies `is_awaited`.
    pub async fn ask_until(
        &self,
        words: &str,
        is_awaited: impl Fn(&Value) -> bool,
    ) -> Result<Value, api::Error> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            match self.ask(words).await? {
                answer if is_awaited(&answer) => return Ok(answer),
                answer if Instant::now() > deadline || answer["error"].is_object() => {
                    return Err(self.failed(words, &answer.to_string()));
                }
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    }

    async fn run(&self, words: &str) -> Result<[String; 2], api::Error> {
        let output = self.command(words)?.output().await.map_err(cannot_run)?;
        let texts =
            [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        if output.status.success() { Ok(texts) } else { Err(self.failed(words, &texts.concat())) }
    }

    fn command(&self, words: &str) -> Result<Command, api::Error> {
        let mut command = Command::new(std::env::current_exe().map_err(cannot_run)?);
        command.arg("--home").arg(self.folder.join(self.name)).args(words.split(' '));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        os::shield_from_terminal(command.current_dir(&self.folder).kill_on_drop(true));
        Ok(command)
    }

    fn failed(&self, words: &str, why: &str) -> api::Error {
        let (name, why) = (self.name, why.trim());
        ErrorKind::Node
            .because(format_args!("the demo failed at `pitchin {words}` on the {name}:\n{why}"))
    }
}

fn cannot_run(error: io::Error) -> api::Error {
    ErrorKind::Node.because(format_args!("cannot run the demo: {error}"))
}
