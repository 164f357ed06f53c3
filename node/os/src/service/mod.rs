//! The node as a service: of systemd on Linux, of launchd on macOS, and a program that starts at
//! sign-in on Windows. Each home has a service of its own. These calls block.

mod launchd;
mod sign_in;
mod systemd;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use protocol::text::printable;

pub use self::systemd::notify_ready;
use crate::{durable, proxy};

/// The environment variables that are copied into the service, which would otherwise lack them.
const PASSED_ON: [&str; 7] = [
    "PATH",
    "DOCKER_HOST",
    "DOCKER_CONFIG",
    "CONTAINER_HOST",
    "PITCHIN_LOG",
    "XDG_CONFIG_HOME",
    "GIT_CONFIG_GLOBAL",
];
/// Longer than a manager waits for a node to start or to stop.
const TIMEOUT: Duration = Duration::from_secs(100);

/// A service manager.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Manager {
    /// Linux's systemd: the user's instance, or the system's for root.
    Systemd,
    Launchd,
    /// The `Run` key of Windows.
    SignIn,
}

/// The service of one home, installed or not.
#[derive(Debug, Clone)]
pub struct Service {
    /// The manager that runs it.
    pub manager: Manager,
    /// What the manager calls it.
    pub name: String,
    /// The file that defines it.
    pub file: PathBuf,
    home: PathBuf,
    is_root: bool,
}

/// How a node is started.
struct Launch {
    program: String,
    home: String,
    env: Vec<(&'static str, String)>,
}

impl Service {
    /// The service for `home`, which must be a canonical path.
    pub fn of(home: &Path) -> io::Result<Self> {
        let user = env::home_dir().ok_or(io::Error::other("this user has no home folder"))?;
        let usual = [".local/share", "Library/Application Support", "AppData/Local"];
        let is_usual = usual.iter().any(|folder| {
            user.join(folder).join("pitchin").canonicalize().is_ok_and(|usual| usual == home)
        });
        let hash = blake3::hash(home.as_os_str().as_encoded_bytes()).to_hex();
        let name = if is_usual { "pitchin".into() } else { format!("pitchin-{hash:.8}") };
        let is_root = user_id() == Some(0);
        let (manager, file) = if cfg!(windows) {
            (Manager::SignIn, home.join("service.cmd"))
        } else if cfg!(target_os = "macos") {
            (Manager::Launchd, user.join(format!("Library/LaunchAgents/{name}.plist")))
        } else {
            (Manager::Systemd, systemd::folder(&user, is_root).join(format!("{name}.service")))
        };
        Ok(Self { manager, name, file, home: home.into(), is_root })
    }

    /// The service for `home`, if it is installed.
    pub fn installed(home: &Path) -> Option<Self> {
        Self::of(home).ok().filter(|service| service.file.exists())
    }

    /// The text of [`Self::file`], for the pitchin at `program`.
    pub fn definition(&self, program: &Path) -> io::Result<String> {
        let is_plain = |text: &str| !text.contains(char::is_control);
        let text = |path: &Path| {
            let why = || format!("{path:?} is not plain text, so no service can name it; move it");
            let plain = path.to_str().filter(|text| is_plain(text));
            plain.map(String::from).ok_or_else(|| io::Error::other(why()))
        };
        let stated = PASSED_ON.into_iter().filter_map(|name| Some((name, env::var(name).ok()?)));
        let mut env: Vec<_> = stated.filter(|(_, value)| is_plain(value)).collect();
        if proxy::is_set() {
            env.push((proxy::FILE_VARIABLE, text(&self.proxy_file())?));
        }
        let launch = Launch { program: text(program)?, home: text(&self.home)?, env };
        match self.manager {
            Manager::Systemd => systemd::unit(&launch, self.is_root),
            Manager::Launchd => Ok(launchd::plist(&launch, &self.name)),
            Manager::SignIn => Ok(sign_in::script(&launch)),
        }
    }

    /// Makes the node start at boot or at login from now on. If the manager refuses,
    /// the file is left as it was.
    pub fn install(&self, definition: &str) -> io::Result<()> {
        let old = fs::read(&self.file).ok();
        self.file.parent().map_or(Ok(()), fs::create_dir_all)?;
        durable::rewrite(&self.file, definition.as_bytes())?;
        let enabled = match self.manager {
            Manager::Systemd => systemd::enable(self),
            Manager::Launchd => launchd::enable(self),
            Manager::SignIn => sign_in::enable(self),
        };
        if enabled.is_err() {
            old.map_or_else(
                || fs::remove_file(&self.file),
                |old| durable::rewrite(&self.file, &old),
            )?;
        }
        enabled?;
        // The user's own variables are there at sign-in.
        if self.manager == Manager::SignIn { Ok(()) } else { proxy::save(&self.proxy_file()) }
    }

    fn proxy_file(&self) -> PathBuf {
        self.home.join("service-proxy.env")
    }

    /// Undoes [`Self::install`]. The node has been stopped.
    pub fn uninstall(&self) -> io::Result<()> {
        match self.manager {
            Manager::Systemd => systemd::disable(self),
            Manager::Launchd => launchd::stop(self).or(Ok(())),
            Manager::SignIn => sign_in::disable(self),
        }?;
        fs::remove_file(&self.file)?;
        proxy::forget(&self.proxy_file())?;
        if self.manager == Manager::Systemd {
            systemd::reload(self)?;
        }
        Ok(())
    }

    /// Asks the manager to start the node, which may not be ready when this returns.
    pub fn start(&self) -> io::Result<()> {
        match self.manager {
            Manager::Systemd => systemd::start(self),
            Manager::Launchd => launchd::start(self),
            Manager::SignIn => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Keeps the manager from trying again to start a node that failed.
    pub fn stop(&self) -> io::Result<()> {
        match self.manager {
            Manager::Systemd => systemd::stop(self),
            Manager::Launchd => launchd::stop(self),
            Manager::SignIn => Ok(()),
        }
    }

    /// Whether it runs while its user is not logged in, if that can be chosen.
    pub fn lingers(&self) -> Option<bool> {
        (self.manager == Manager::Systemd && !self.is_root).then(systemd::lingers)
    }

    /// Makes [`Self::lingers`] true.
    pub fn linger(&self) -> io::Result<()> {
        if self.lingers() == Some(false) { systemd::linger() } else { Ok(()) }
    }
}

/// This user's number, where users have one.
pub fn user_id() -> Option<u32> {
    #[cfg(unix)]
    let id = Some(rustix::process::geteuid().as_raw());
    #[cfg(not(unix))]
    let id = None;
    id
}

/// Runs one of the manager's tools, and returns its stdout, which must be short.
fn run_tool(command: &mut Command) -> io::Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let failed = |why: &dyn std::fmt::Display| io::Error::other(format!("{program}: {why}"));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, started) = (command.spawn().map_err(|error| failed(&error))?, Instant::now());
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if started.elapsed() < TIMEOUT => std::thread::sleep(Duration::from_millis(5)),
            None => return child.kill().and_then(|()| child.wait()).and(Err(failed(&"no answer"))),
        }
    };
    let (mut stdout, mut stderr) = (String::new(), String::new());
    child.stdout.take().map(|mut pipe| pipe.read_to_string(&mut stdout));
    child.stderr.take().map(|mut pipe| pipe.read_to_string(&mut stderr));
    match stderr.lines().next() {
        _ if status.success() => Ok(stdout),
        Some(complaint) => Err(failed(&printable(complaint.trim_end_matches('.')))),
        None => Err(failed(&status)),
    }
}
