//! A unit of the user's own systemd, or for root of the system's.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use super::{Launch, Service, run_tool, user_id};

pub fn folder(user: &Path, is_root: bool) -> PathBuf {
    let stated = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    match is_root {
        true => "/etc/systemd/system".into(),
        false => stated.unwrap_or(user.join(".config")).join("systemd/user"),
    }
}

pub fn unit(Launch { program, home, env }: &Launch, is_root: bool) -> io::Result<String> {
    if program.contains(['"', '\'', '\\']) {
        let why = format!(
            "systemd runs no program with a quote or a backslash in its path; move {program:?}"
        );
        return Err(io::Error::other(why));
    }
    let (program, home) = (quoted(program), quoted(home).replace('$', "$$"));
    let lines = env.iter().map(|(name, value)| quoted(&format!("{name}={value}")));
    let mut env: String = lines.map(|pair| format!("Environment={pair}\n")).collect();
    if is_root {
        // Only a service that names its user is told that user's home folder.
        env += "User=root\n";
    }
    let target = if is_root { "multi-user" } else { "default" };
    Ok(format!(
        "# Written by `pitchin service install`. Make changes with `systemctl edit`.\n\
         [Unit]\n\
         Description=pitchin node\n\
         After=network.target\n\
         \n\
         [Service]\n\
         Type=notify\n\
         ExecStart={program} up --foreground --home {home}\n\
         {env}\
         # The node caps each job in a cgroup below its own.\n\
         Delegate=yes\n\
         TasksMax=infinity\n\
         OOMPolicy=continue\n\
         # Only the node gets SIGTERM, so that it can hand its jobs back.\n\
         KillMode=mixed\n\
         # The node first waits for each job's --grace, which is at most an hour.\n\
         TimeoutStopSec=65min\n\
         Restart=on-failure\n\
         RestartSec=5\n\
         \n\
         [Install]\n\
         WantedBy={target}.target\n"
    ))
}

/// systemd's syntax is not the shell's: it takes C escapes, and `%` starts a specifier.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

/// By its path, since the manager may look for units in other folders than this shell would.
pub fn enable(service: &Service) -> io::Result<()> {
    // `enable` alone succeeds where no manager runs.
    run_tool(systemctl(service).args(["show", "--property=Version"]))?;
    run_tool(systemctl(service).arg("enable").arg(&service.file)).map(drop)
}

pub fn disable(service: &Service) -> io::Result<()> {
    stop(service).and_then(|()| run_systemctl(service, "disable"))
}

pub fn reload(service: &Service) -> io::Result<()> {
    run_tool(systemctl(service).arg("daemon-reload")).map(drop)
}

pub fn start(service: &Service) -> io::Result<()> {
    // `down` and `up` in quick succession would count against the limit on starts.
    run_systemctl(service, "reset-failed").ok();
    run_systemctl(service, "start")
}

pub fn stop(service: &Service) -> io::Result<()> {
    run_systemctl(service, "stop")
}

pub fn lingers() -> bool {
    let user = user_id().unwrap_or_default().to_string();
    let said = run_tool(Command::new("loginctl").args(["show-user", &user, "--property=Linger"]));
    said.is_ok_and(|said| said.trim() == "Linger=yes")
}

pub fn linger() -> io::Result<()> {
    let user = user_id().unwrap_or_default().to_string();
    run_tool(Command::new("loginctl").args(["--no-ask-password", "enable-linger", &user])).map(drop)
}

/// Tells systemd, if that started this process, that the node is ready.
pub fn notify_ready() {
    #[cfg(target_os = "linux")]
    if let Ok(socket) = env::var("NOTIFY_SOCKET") {
        use std::os::linux::net::SocketAddrExt;
        use std::os::unix::net::{SocketAddr, UnixDatagram};

        let named = socket.strip_prefix('@').map(SocketAddr::from_abstract_name);
        let sent = named
            .unwrap_or_else(|| SocketAddr::from_pathname(&socket))
            .and_then(|address| UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address));
        if let Err(error) = sent {
            tracing::warn!(%error, "cannot tell systemd that the node is ready");
        }
    }
}

fn run_systemctl(service: &Service, verb: &str) -> io::Result<()> {
    run_tool(systemctl(service).arg(verb).arg(format!("{}.service", service.name))).map(drop)
}

fn systemctl(service: &Service) -> Command {
    let mut command = Command::new("systemctl");
    command.arg("--no-ask-password");
    if !service.is_root {
        // A program that starts us may have cleared the environment.
        let usual = || format!("/run/user/{}", user_id().unwrap_or_default()).into();
        command.env("XDG_RUNTIME_DIR", env::var_os("XDG_RUNTIME_DIR").unwrap_or_else(usual));
        command.arg("--user");
    }
    command
}
