//! `api url`.

use api::node::GetApiUrl;

use crate::{Context, Outcome};

/// Let a program use your computers, over HTTP
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The routes are under URL/v1/, and URL/v1/openapi.json describes them. The token
has all of your rights, so keep it as you would a password.

Examples:
  pitchin api url
  pitchin api url --json")]
pub struct Api {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Print the URL and token of the HTTP API, which work on this computer only
    Url,
}

impl Api {
    pub async fn run(self, cx: &Context) -> Outcome {
        let Command::Url = self.command;
        let found = cx.call(GetApiUrl).await?;
        cx.report(&found, || format!("{}\nAuthorization: Bearer {}", found.url, found.token))
    }
}
