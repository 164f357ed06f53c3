//! `service install` and `service uninstall`.

use std::io;

use api::ErrorKind;
use api::node::{GetStatus, GetWorkload};
use api::socket::Client;
use os::service;
use os::service::Manager;
use protocol::hint;
use protocol::text::{counted, printable};
use serde_json::json;
use store::settings::Settings;

use crate::{Context, Outcome, launch};

/// Install a service that starts the node at boot and restarts it if it fails
#[derive(Debug, clap::Args)]
#[command(after_help = "\
It uses systemd on Linux and launchd on macOS, and needs no sudo. `up` and `down`
then start and stop the service.

Examples:
  pitchin service install
  pitchin service install --dry-run   Print the unit, and change nothing
  pitchin service uninstall")]
pub struct Service {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Install or update the service, and start it
    Install {
        /// Print what would be written, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Stop the service and remove it; the node's data is kept
    Uninstall,
}

impl Service {
    pub async fn run(self, cx: &Context) -> Outcome {
        match self.action {
            Action::Install { dry_run } => install(cx, dry_run).await,
            Action::Uninstall => uninstall(cx).await,
        }
    }
}

async fn install(cx: &Context, dry_run: bool) -> Outcome {
    let cannot = |error: io::Error| {
        ErrorKind::Node.because(format_args!("cannot install the service: {error}"))
    };
    let home = cx.home()?;
    let service = service::Service::of(home.path()).map_err(cannot)?;
    let definition = launch::program().and_then(|it| service.definition(&it)).map_err(cannot)?;
    let path = service.file.to_string_lossy();
    let mut reply = json!({ "manager": service.manager, "name": service.name, "path": path });
    if dry_run {
        reply["definition"] = definition.as_str().into();
        return cx.report(&reply, || &definition);
    }
    Settings::load(home)?;
    refuse_if_busy(cx).await?;
    service.install(&definition).map_err(|error| {
        ErrorKind::Node.because(format_args!("cannot install the service: {error}")).with_hint(
            hint![
                "run this in a login of your own, not under su or sudo, or have another \
            service manager run `pitchin up --foreground`"
            ],
        )
    })?;
    launch::stop_any(cx.home()?).await?;
    if service.manager != Manager::SignIn
        && let Err(error) = launch::start_service(&service, home).await
    {
        // A plain start says what is wrong, if the fault is the node's.
        cx.connect().await?;
        return Err(ErrorKind::Node
            .because(format_args!(
                "the service is installed as {path:?}, but did not start: {error}"
            ))
            .with_hint(hint![
                "the node runs without it, and `pitchin service uninstall` removes it"
            ]));
    }
    if let Err(error) = service.linger() {
        cx.warn(format!(
            "the service stops when you log out ({error}); to keep it up: sudo loginctl enable-linger $USER"
        ));
    }
    let (pid, lingers) = (cx.call(GetStatus).await?.pid, service.lingers());
    (reply["pid"], reply["lingers"]) = (pid.into(), json!(lingers));
    cx.report(&reply, || {
        let at_boot = service.manager == Manager::Systemd && lingers != Some(false);
        let when = if at_boot { "with the computer" } else { "when you log in" };
        format!("Installed {}.\nThe node is up, and starts {when}.", printable(&path))
    })
}

async fn uninstall(cx: &Context) -> Outcome {
    // A home that was deleted is made again, since its service is known by its real path.
    let Some(service) = service::Service::installed(cx.home()?.path()) else {
        return cx
            .report(&json!({ "removed": false, "path": null }), || "No service is installed.");
    };
    refuse_if_busy(cx).await?;
    launch::stop_any(cx.home()?).await?;
    let path = service.file.to_string_lossy();
    service.uninstall().map_err(|error| {
        ErrorKind::Node
            .because(format_args!("cannot remove the service: {error}"))
            .with_hint(hint![format!("run this in a login of your own, or delete {path:?}")])
    })?;
    if service.lingers() == Some(true) {
        cx.note("Lingering stays on, as other services may need it. To turn it off: loginctl disable-linger");
    }
    cx.report(&json!({ "removed": true, "path": path }), || {
        format!(
            "Removed {}.\nThe node has stopped; a command that needs it starts it.",
            printable(&path)
        )
    })
}

/// Stopping the node would restart its running jobs, which is for the user to decide.
async fn refuse_if_busy(cx: &Context) -> Result<(), api::Error> {
    let Ok(client) = Client::connect(cx.home()?).await else { return Ok(()) };
    match client.call(GetWorkload, |_| Ok(())).await?.running {
        0 => Ok(()),
        running => Err(ErrorKind::Conflict
            .because(format_args!(
                "this stops the node, which is running {}",
                counted(running as u64, "job")
            ))
            .with_hint(hint![
                "first let that end with `pitchin down --drain`, or hand it back with `pitchin \
            down`"
            ])),
    }
}
