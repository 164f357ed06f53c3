//! Keeps the computer from going to sleep by itself. Closing a laptop's lid still puts it to sleep.
//!
//! The system's own tool holds the lock, in a child that prints a line once it has it and ends when
//! its input closes. So the lock cannot outlive this process, however that ends.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use protocol::text::printable;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

const TIMEOUT: Duration = Duration::from_secs(10);
const WAIT: [&str; 3] = ["/bin/sh", "-c", "echo && read -r _"];
/// The flags are `ES_CONTINUOUS | ES_SYSTEM_REQUIRED`.
const POWERSHELL: &str = "\
    $q = [char]34; \
    $m = '[DllImport(' + $q + 'kernel32' + $q + ')] public static extern uint SetThreadExecutionState(uint f);'; \
    $t = Add-Type -MemberDefinition $m -Name Power -PassThru; \
    if ($t::SetThreadExecutionState([uint32]2147483649)) { 'held'; [Console]::In.ReadToEnd() }";

/// The computer stays awake for as long as this lives.
#[derive(Debug)]
pub struct Awake {
    /// Why a desktop may still suspend it, if only the weaker of logind's locks was granted.
    pub weakness: Option<io::Error>,
    _holder: Child,
}

/// Takes the lock. The error says why the system refused it.
pub async fn hold() -> io::Result<Awake> {
    let (holder, weakness) = if cfg!(windows) {
        (
            start("powershell", &["-NoProfile", "-NonInteractive", "-Command", POWERSHELL]).await?,
            None,
        )
    } else if cfg!(target_os = "macos") {
        (start("/usr/bin/caffeinate", &[&["-i"], &WAIT[..]].concat()).await?, None)
    } else if Path::new("/run/systemd/seats").exists() {
        // Desktops obey only the lock on sleep, which polkit denies to a user with no session.
        match inhibit("--what=idle:sleep").await {
            Ok(holder) => (holder, None),
            Err(refusal) => (inhibit("--what=idle").await?, Some(refusal)),
        }
    } else {
        return Err(io::Error::other("systemd-logind does not run here"));
    };
    Ok(Awake { weakness, _holder: holder })
}

async fn inhibit(what: &str) -> io::Result<Child> {
    let options = [what, "--mode=block", "--who=pitchin", "--why=Jobs need this computer"];
    start("systemd-inhibit", &[&options[..], &WAIT].concat()).await
}

async fn start(program: &str, arguments: &[&str]) -> io::Result<Child> {
    let granted = async {
        let mut command = Command::new(program);
        command.args(arguments).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        if let Some(stdout) = &mut child.stdout
            && stdout.read_u8().await.is_ok()
        {
            return Ok(child);
        }
        let output = child.wait_with_output().await?;
        Err(io::Error::other(printable(String::from_utf8_lossy(&output.stderr).trim())))
    };
    let answer = tokio::time::timeout(TIMEOUT, granted).await;
    let answer = answer.unwrap_or_else(|_| Err(io::Error::other("no answer")));
    answer.map_err(|error| io::Error::new(error.kind(), format!("{program}: {error}")))
}
