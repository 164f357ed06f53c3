//! `up` and `down`, and the hidden command by which a node starts in the background.

use protocol::text::printable;
use serde_json::json;

use super::{Context, Exit, Outcome, config};
use crate::api::node::GetStatus;
use crate::api::{self, ErrorKind};
use crate::launch::{self, Stage};
use crate::settings::{self, Key, Settings};

/// Start this computer's node; any command that needs it does so too
#[derive(Debug, clap::Args)]
#[command(after_help = "\
--name and --listen are remembered, as the settings `name` and `network.listen`.

Examples:
  pitchin up --name desk
  pitchin up --listen 0.0.0.0:7400   A fixed port, for a firewall
  pitchin up --foreground            Under a service manager")]
pub struct Up {
    /// What your other computers call this one
    #[arg(long)]
    name: Option<String>,
    /// Where your other computers reach this one
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<String>,
    /// Be the node, until Ctrl-C or SIGTERM
    #[arg(long)]
    pub foreground: bool,
}

impl Up {
    pub async fn run(self, cx: &Context) -> Outcome {
        let changed = self.remember(cx)?;
        let restart_needed = config::tell_node(cx, &changed).await?;
        announce(cx, restart_needed).await
    }

    /// Makes this process the node.
    pub fn serve(self, cx: &Context) -> Outcome {
        let mut announced = false;
        let prepare = || self.remember(cx).map(drop);
        let ended = launch::serve(cx.home()?, prepare, async || {
            announced = announce(cx, false).await.is_ok();
        });
        match ended {
            // Stdout has had its one object.
            Err(error) if announced => {
                cx.warn(error.message);
                Ok(Exit::FAILURE)
            }
            ended => ended.map(|()| Exit::SUCCESS),
        }
    }

    /// Saves the options, or none if one is wrong, and returns the settings that they changed.
    fn remember(&self, cx: &Context) -> Result<Vec<&'static Key>, api::Error> {
        let mut stated = Vec::new();
        for (name, text) in [("name", &self.name), ("network.listen", &self.listen)] {
            if let Some(text) = text {
                let key = Key::named(name)?;
                let checked = key.put(&mut Settings::default(), text);
                checked.map_err(|error| ErrorKind::Usage.because(error))?;
                stated.push((key, text));
            }
        }
        let home = cx.home()?;
        let before = Settings::load(home).ok();
        for (key, text) in &stated {
            settings::set(home, key, text)?;
        }
        let after = Settings::load(home)?;
        let changed =
            |key: &&Key| before.as_ref().is_none_or(|old| key.get(old) != key.get(&after));
        Ok(stated.into_iter().map(|(key, _)| key).filter(changed).collect())
    }
}

async fn announce(cx: &Context, restart_needed: bool) -> Outcome {
    let status = cx.call(GetStatus).await?;
    if status.version != env!("CARGO_PKG_VERSION") {
        cx.warn(format!("the node is still release {}; {}", status.version, config::RESTART));
    }
    let mut reply = json!(status);
    reply["restart_needed"] = restart_needed.into();
    cx.report(&reply, || format!("{} is up, as process {}.", printable(&status.name), status.pid))
}

/// Stop this computer's node
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Jobs on your other computers go on; their results arrive when it is next up.

Examples:
  pitchin down")]
pub struct Down;

impl Down {
    pub async fn run(self, cx: &Context) -> Outcome {
        let pid = if cx.home_path()?.exists() { launch::stop(cx.home()?).await? } else { None };
        cx.report(&json!({ "stopped": pid.is_some(), "pid": pid }), || match pid {
            Some(_) => "The node has stopped.",
            None => "The node was not running.",
        })
    }
}

/// Be the node that another command has started
#[derive(Debug, clap::Args)]
pub struct Node {
    stage: Stage,
}

impl Node {
    pub fn serve(self, cx: &Context) -> Outcome {
        launch::run_stage(self.stage, cx.home()?).map(|()| Exit::SUCCESS)
    }
}
