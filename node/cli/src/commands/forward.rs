//! `forward`.

use api::workspaces::Hold;
use content::project::PortMapping;
use protocol::hint;
use protocol::hint::Action;
use serde_json::json;

use crate::output::describe::joined;
use crate::ports::{self, Listeners};
use crate::{Context, Exit, Outcome};

/// Serve the ports of a workspace or a running job on this computer
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The ports are open only on this computer's loopback, until you press Ctrl-C or
the target stops. A workspace does not count as idle meanwhile.

Examples:
  pitchin forward lab 8888
  pitchin forward last 9000:80 0:6006")]
pub struct Forward {
    /// A workspace's name or id, a running job's id, or `last`
    target: String,
    /// The target's port, after the local one if that differs; a local 0 picks a free port
    #[arg(required = true, value_name = "[LOCAL:]PORT")]
    ports: Vec<PortMapping>,
}

impl Forward {
    pub async fn run(self, cx: &Context) -> Outcome {
        let listeners = Listeners::bind(&self.ports)?;
        let (entered, mut hold) = cx.open(Hold { target: self.target.clone() }).await?;
        let mappings = listeners.mappings();
        let forwarding = listeners.forward(cx, entered.id)?;
        let reply = json!({ "id": entered.id, "ran_on": entered.ran_on, "ports": mappings });
        cx.report(&reply, || {
            joined(mappings.iter().map(|&it| format!("Forwarding {}.", ports::describe(it))), "\n")
        })?;
        cx.note("Press Ctrl-C to stop.");
        // The stream carries nothing. It ends when the target or the node stops.
        let _ = tokio::io::copy(&mut hold, &mut tokio::io::sink()).await;
        forwarding.drain().await;
        // This is not returned as an error, since `--json` has printed its one object already.
        cx.explain(
            &format!("forwarding ended, because {} or this computer's node stopped", self.target),
            Some(&hint![Action::Status, " shows what is running"]),
        );
        Ok(Exit::FAILURE)
    }
}
