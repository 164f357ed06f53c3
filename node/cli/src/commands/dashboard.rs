//! `dashboard`.

use api::node::GetDashboardUrl;

use crate::{Context, Outcome};

/// Print the link to a web page that shows your computers, jobs and credits
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The page is served on this computer only, while the node runs. The link contains its access key.

Examples:
  pitchin dashboard
  xdg-open \"$(pitchin dashboard)\"")]
pub struct Dashboard {}

impl Dashboard {
    pub async fn run(self, cx: &Context) -> Outcome {
        let found = cx.call(GetDashboardUrl).await?;
        cx.note("Open this in a browser here, and keep it to yourself: it shows all your jobs.");
        cx.report(&found, || &found.url)
    }
}
