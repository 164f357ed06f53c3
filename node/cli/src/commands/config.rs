//! `config`. It works on the file, and never starts the node.

use api::node::Reload;
use api::socket::Client;
use content::attached::mounts;
use protocol::hint::Advice;
use protocol::text::printable;
use serde_json::{Value, json};
use store::home::Home;
use store::settings;
use store::settings::{KEYS, Key, KeyError, MOUNTS, Settings};

use crate::output::describe::joined;
use crate::output::table::Table;
use crate::{Context, Outcome};

pub const RESTART: &str = "restart it with `pitchin down && pitchin up`";
/// The value of a setting that the node chooses automatically.
const AUTO: &str = "auto";

/// Read and change this computer's settings
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  pitchin config list
  pitchin config set capacity.cpus 0      Send every job to another computer
  pitchin config set capacity.memory 8g
  pitchin config unset capacity.memory")]
pub struct Config {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Show every setting
    #[command(alias = "ls")]
    List,
    /// Print one setting's value
    Get {
        /// The setting, such as capacity.cpus
        key: String,
    },
    /// Change a setting
    Set {
        /// The setting, such as capacity.cpus
        key: String,
        /// Its new value; separate the items of a list with commas
        #[arg(allow_negative_numbers = true)]
        value: String,
    },
    /// Reset a setting to its default
    Unset {
        /// The setting, such as capacity.cpus
        key: String,
    },
}

impl Config {
    pub async fn run(self, cx: &Context) -> Outcome {
        let home = cx.home()?;
        match self.action.unwrap_or(Action::List) {
            Action::List => list(cx),
            Action::Get { ref key } if let Some(name) = key.strip_prefix(MOUNTS) => {
                let folder = Settings::load(home)?.mounts.remove(name);
                let value = json!(folder.ok_or_else(|| KeyError::Unknown(key.clone()))?);
                cx.report(&json!({ "key": key, "value": value }), || text(&value))
            }
            Action::Set { ref key, ref value } if let Some(name) = key.strip_prefix(MOUNTS) => {
                let refuse = |why| KeyError::Mount(printable(name), why);
                let folder =
                    std::path::absolute(value).map_err(|error| refuse(error.to_string()))?;
                check_mounts(home, |it| drop(it.mounts.insert(name.into(), folder.clone())))?;
                let folder =
                    folder.to_str().ok_or_else(|| refuse("the path is not UTF-8".into()))?;
                settings::set_mount(home, name, folder)?;
                reload(cx).await?;
                let reply = json!({ "key": key, "value": folder, "restart_needed": false });
                cx.report(&reply, || format!("{key} = {}", printable(folder)))
            }
            Action::Get { key } => {
                let value = Key::named(&key)?.get(&Settings::load(home)?);
                cx.report(&json!({ "key": key, "value": value }), || text(&value))
            }
            Action::Set { key, value } => {
                let (key, mut new) = (Key::named(&key)?, Settings::default());
                if value == AUTO && key.get(&new).is_null() {
                    settings::unset(home, key.name)?;
                } else {
                    key.put(&mut new, &value)?;
                    if key.name == "writable_mounts" {
                        check_mounts(home, |it| {
                            it.writable_mounts.clone_from(&new.writable_mounts)
                        })?;
                    }
                    settings::set(home, key, &value)?;
                }
                changed(cx, key, &new).await
            }
            Action::Unset { key } => {
                settings::unset(home, &key)?;
                match Key::named(&key) {
                    Ok(key) => changed(cx, key, &Settings::default()).await,
                    Err(_) => {
                        if Settings::load(home).is_ok() {
                            reload(cx).await?;
                        }
                        cx.report(&json!({ "key": key, "value": null }), || {
                            format!("Removed {}.", printable(&key))
                        })
                    }
                }
            }
        }
    }
}

/// Fails if `change` would make a mount unusable, or would add one that is.
fn check_mounts(home: &Home, change: impl FnOnce(&mut Settings)) -> Result<(), api::Error> {
    let old = Settings::load(home).unwrap_or_default();
    let mut new = old.clone();
    change(&mut new);
    for (name, folder) in &new.mounts {
        let is_old_problem =
            old.mounts.get(name) == Some(folder) && mounts::resolve(name, &old, home).is_err();
        if !is_old_problem && let Err(why) = mounts::resolve(name, &new, home) {
            let refusal = KeyError::Mount(printable(name), why.to_string());
            return Err(api::Error::from(refusal).with_hint(why.hint()));
        }
    }
    Ok(())
}

fn list(cx: &Context) -> Outcome {
    let home = cx.home()?;
    let settings = Settings::load(home)?;
    let mut table = Table::new(["KEY", "VALUE", "MEANING"]);
    let mut rows = Vec::new();
    for key in KEYS {
        let value = key.get(&settings);
        table.row([key.name, &text(&value), key.about]);
        rows.push(json!({ "key": key.name, "value": value, "about": key.about }));
    }
    for (name, folder) in &settings.mounts {
        let (key, about) =
            (format!("{MOUNTS}{name}"), "A folder that own jobs may use with --mount");
        table.row([&key, &*folder.to_string_lossy(), about]);
        rows.push(json!({ "key": key, "value": folder, "about": about }));
    }
    let path = home.config().to_string_lossy().into_owned();
    let reply = json!({ "settings": rows, "path": path });
    cx.report(&reply, || format!("{table}\nKept in {}", printable(&path)))
}

/// Reports that `key` now has its value in `new`.
async fn changed(cx: &Context, key: &'static Key, new: &Settings) -> Outcome {
    let restart_needed = match Settings::load(cx.home()?) {
        Ok(_) => apply_to_node(cx, &[key]).await?,
        Err(error) => {
            cx.warn(format!("saved, but the node cannot use the file yet: {error}"));
            false
        }
    };
    let value = key.get(new);
    let reply = json!({ "key": key.name, "value": value, "restart_needed": restart_needed });
    cx.report(&reply, || format!("{} = {}", key.name, text(&value)))
}

/// Makes a running node reload its settings. Returns whether any of `changed` needs a restart.
pub async fn apply_to_node(cx: &Context, changed: &[&Key]) -> Result<bool, api::Error> {
    if changed.is_empty() || !reload(cx).await? {
        return Ok(false);
    }
    let later = joined(changed.iter().filter(|key| !key.live).map(|key| key.name), " and ");
    if !later.is_empty() {
        cx.warn(format!("the node reads {later} only when it starts; {RESTART}"));
    }
    Ok(!later.is_empty())
}

/// Makes the node reload its settings. Returns whether one is running.
async fn reload(cx: &Context) -> Result<bool, api::Error> {
    let Ok(client) = Client::connect(cx.home()?).await else { return Ok(false) };
    cx.call_with(client, Reload, |update| cx.show(update)).await?;
    Ok(true)
}

/// `value` as `config set` takes it.
fn text(value: &Value) -> String {
    match value {
        Value::Null => AUTO.into(),
        Value::String(text) => printable(text),
        Value::Array(items) => joined(items.iter().map(text), ","),
        other => other.to_string(),
    }
}
