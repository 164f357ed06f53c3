//! `up` and `down`, and the hidden command by which a node starts in the background.

use std::time::Duration;

use api::ErrorKind;
use api::node::{Drain, GetStatus};
use api::socket::{CallError, Client};
use protocol::text::{counted, printable};
use protocol::units::parse_duration;
use serde_json::json;
use store::settings;
use store::settings::{Key, Settings};

use super::config;
use crate::launch::{self, Stage};
use crate::{Context, Exit, Outcome};

/// Start this computer's node; other commands also start it when they need it
#[derive(Debug, clap::Args)]
#[command(after_help = "\
--name and --listen are remembered, as the settings `name` and `network.listen`.

Examples:
  pitchin up --name desk
  pitchin up --listen 0.0.0.0:7400   A fixed port, for a firewall
  pitchin up --foreground            Under a service manager")]
pub struct Up {
    /// This computer's name, as your other computers see it
    #[arg(long)]
    name: Option<String>,
    /// The address to listen on for your other computers
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<String>,
    /// Run the node in this process, until Ctrl-C or SIGTERM
    #[arg(long)]
    pub foreground: bool,
}

impl Up {
    pub async fn run(self, cx: &Context) -> Outcome {
        let changed = self.remember(cx)?;
        let restart_needed = config::apply_to_node(cx, &changed).await?;
        announce(cx, restart_needed).await
    }

    /// Makes this process the node.
    pub fn serve(self, cx: &Context, run_node: launch::RunNode) -> Outcome {
        let mut announced = false;
        let prepare = || self.remember(cx).map(drop);
        let ended = launch::serve(run_node, cx.home()?, prepare, async || {
            os::service::notify_ready();
            announced = announce(cx, false).await.is_ok();
        });
        match ended {
            // Stdout already has its one JSON object.
            Err(error) if announced => {
                cx.explain(&error.message, error.hint.as_ref());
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
Jobs that are running here are stopped, and restart on the next free computer.
Your jobs on other computers continue; their results arrive when this node is up again.

Examples:
  pitchin down
  pitchin down --drain --timeout 1h   Let the jobs here finish first")]
pub struct Down {
    /// Accept no new jobs, and wait for those that are running here to finish
    #[arg(long)]
    drain: bool,
    /// Wait at most this long, then stop the remaining jobs: 90s, 1h30m
    #[arg(long, value_name = "TIME", requires = "drain", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

impl Down {
    pub async fn run(self, cx: &Context) -> Outcome {
        let pid = if cx.home_path()?.exists() { launch::running(cx.home()?)? } else { None };
        let mut handed_back = 0;
        if let Some(pid) = pid {
            if self.drain {
                handed_back = self.wait_for_jobs(cx).await?;
            }
            handed_back = handed_back.max(launch::stop(cx.home()?, pid).await?);
        }
        let reply = json!({ "stopped": pid.is_some(), "pid": pid, "handed_back": handed_back });
        cx.report(&reply, || match (pid, handed_back as u64) {
            (None, _) => "The node was not running.".into(),
            (_, 0) => "The node has stopped.".into(),
            (_, count) => {
                format!("The node has stopped, and handed back {}.", counted(count, "job"))
            }
        })
    }

    async fn wait_for_jobs(&self, cx: &Context) -> Result<usize, api::Error> {
        // One that does not answer is starting or stopping, and runs no job.
        let Ok(client) = Client::connect(cx.home()?).await else { return Ok(0) };
        match cx.call_with(client, Drain { patience: self.timeout }, |news| cx.show(news)).await {
            Err(CallError::Refused(error)) => Err(error),
            drained => Ok(drained.unwrap_or(0)),
        }
    }
}

/// Run as the background node that another command has started
#[derive(Debug, clap::Args)]
pub struct Node {
    stage: Stage,
}

impl Node {
    pub fn serve(self, cx: &Context, run_node: launch::RunNode) -> Outcome {
        launch::run_stage(run_node, self.stage, cx.home()?).map(|()| Exit::SUCCESS)
    }
}
