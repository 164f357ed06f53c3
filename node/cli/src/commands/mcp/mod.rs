//! `mcp`, `mcp install` and `mcp url`.

mod install;

use std::io::IsTerminal;

use api::node::GetMcpUrl;

use self::install::Client;
use crate::{Context, Exit, Outcome};

/// Let an assistant use your computers, over MCP
#[derive(Debug, clap::Args)]
#[command(after_help = "\
With no command, this speaks MCP on stdin and stdout, for the client that starts it.

Examples:
  pitchin mcp install claude-code
  pitchin allow ~/datasets                The assistant may read and write there")]
pub struct Mcp {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Add pitchin to an MCP client's settings, leaving the rest unchanged
    Install {
        /// The program that the assistant runs in
        client: Client,
    },
    /// Print the URL and token for MCP over HTTP, which work on this computer only
    Url,
}

impl Mcp {
    pub async fn run(self, cx: &Context) -> Outcome {
        match self.command {
            Some(Command::Install { client }) => install::run(cx, client),
            Some(Command::Url) => {
                let found = cx.call(GetMcpUrl).await?;
                cx.report(&found, || {
                    format!("{}\nAuthorization: Bearer {}", found.url, found.token)
                })
            }
            None => {
                if std::io::stdin().is_terminal() {
                    cx.note("Waiting for an MCP client. To set one up: pitchin mcp install --help");
                }
                let home = cx.home()?.clone();
                mcp::serve_stdio(cx.home()?.path(), move || {
                    let home = home.clone();
                    Box::pin(async move { crate::launch::connect(&home).await })
                })
                .await
                .map(|()| Exit::SUCCESS)
            }
        }
    }
}
