//! Puts pitchin in a client's settings. Comments, order, layout and other entries stay as they are.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use api::ErrorKind;
use etcetera::BaseStrategy;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use os::{direct, proxy};
use protocol::hint;
use protocol::text::printable;
use serde_json::json;

use crate::{Context, Outcome, launch};

const NAME: &str = "pitchin";
/// Clients start a server with few variables, and the node that it starts needs these.
const PASSED_ON: [&str; 4] = ["DOCKER_HOST", "DOCKER_CONFIG", "CONTAINER_HOST", "XDG_RUNTIME_DIR"];
/// In the home.
const PROXY_FILE: &str = "mcp-proxy.env";
/// A minute more than a tool can wait. By default Codex gives up sooner, and loses the job's id.
const CODEX_TIMEOUT_SECONDS: i64 = 6 * 3600 + 60;
const DESKTOP_FILE: &str = "Claude/claude_desktop_config.json";

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    #[value(alias = "vs-code")]
    Vscode,
    Codex,
}

/// How a client starts the server.
struct Launch {
    command: String,
    args: Vec<String>,
    env: Vec<(&'static str, String)>,
}

/// Why a client's settings cannot be edited.
#[derive(Debug, thiserror::Error)]
enum EditError {
    #[error(transparent)]
    Json(#[from] jsonc_parser::errors::ParseError),
    #[error(transparent)]
    Toml(#[from] toml_edit::TomlError),
    #[error("it does not hold an object")]
    NoTopObject,
    #[error("its {0:?} is not an object")]
    NotAnObject(String),
    #[error("its {0:?} is not a table")]
    NotATable(String),
}

pub fn run(cx: &Context, client: Client) -> Outcome {
    let (launch, usual) = (Launch::new(cx.home()?.path())?, client.file()?);
    let path = client.packaged_file().unwrap_or_else(|| usual.clone());
    // A packaged app sees the usual file until it has its own, which must not hide those settings.
    let source = if path.exists() { &path } else { &usual };
    let cannot = |why: &dyn std::fmt::Display| {
        ErrorKind::Settings
            .because(format_args!("cannot change {path:?}: {why}"))
            .with_hint(hint!["the file is unchanged, so fix it and try again"])
    };
    let old = match fs::read_to_string(source) {
        Err(none) if none.kind() == io::ErrorKind::NotFound => String::new(),
        read => read.map_err(|error| cannot(&error))?,
    };
    let (mark, text) = old.split_at(if old.starts_with('\u{feff}') { 3 } else { 0 });
    let new = match client {
        Client::Codex => edit_toml(text, &launch),
        _ => edit_json(text, client, &launch),
    };
    let new = mark.to_owned() + &new.map_err(|why| cannot(&why))?;
    // Without a proxy the file stays, because other clients may name it.
    if proxy::is_set() {
        proxy::save(&cx.home()?.path().join(PROXY_FILE)).map_err(|error| {
            ErrorKind::Settings.because(format_args!("cannot save the proxy variables: {error}"))
        })?;
    }
    if new != old || *source != path {
        replace(&direct::resolve(&path), &new).map_err(|error| cannot(&error))?;
    }
    let Launch { command, args, .. } = launch;
    let reply = json!({ "path": path.to_string_lossy(), "command": command, "args": args });
    cx.report(&reply, || {
        format!(
            "pitchin is in {}. Restart the client to use it.\n\
             To let it read and write a folder: pitchin allow DIR",
            printable(&path.to_string_lossy())
        )
    })
}

impl Client {
    /// The file of its settings for this user, in all projects.
    fn file(self) -> Result<PathBuf, api::Error> {
        let folders = etcetera::base_strategy::choose_native_strategy()
            .map_err(|error| ErrorKind::Settings.because(error))?;
        let apps =
            if cfg!(target_os = "macos") { folders.data_dir() } else { folders.config_dir() };
        let home = folders.home_dir();
        let stated = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        Ok(match self {
            Self::ClaudeCode => {
                stated("CLAUDE_CONFIG_DIR").unwrap_or(home.into()).join(".claude.json")
            }
            Self::ClaudeDesktop => apps.join(DESKTOP_FILE),
            Self::Cursor => home.join(".cursor/mcp.json"),
            Self::Vscode => apps.join("Code/User/mcp.json"),
            Self::Codex => stated("CODEX_HOME").unwrap_or(home.join(".codex")).join("config.toml"),
        })
    }

    /// The file that it reads instead, if it is installed as a Windows package (MSIX).
    fn packaged_file(self) -> Option<PathBuf> {
        let is_possible = cfg!(windows) && self == Self::ClaudeDesktop;
        packaged_desktop_file(Path::new(&env::var_os("LOCALAPPDATA").filter(|_| is_possible)?))
    }
}

fn packaged_desktop_file(local_app_data: &Path) -> Option<PathBuf> {
    let packages = fs::read_dir(local_app_data.join("Packages")).ok()?.flatten();
    packages
        .filter(|package| package.file_name().to_string_lossy().starts_with("Claude_"))
        .map(|package| package.path().join("LocalCache/Roaming").join(DESKTOP_FILE))
        .max_by_key(|file| file.exists())
}

impl Launch {
    fn new(home: &Path) -> Result<Self, api::Error> {
        let text = |path: &Path| {
            let why = || format!("{path:?} is not UTF-8, so no client could name it; move it");
            path.to_str().map(String::from).ok_or_else(|| ErrorKind::Settings.because(why()))
        };
        let program = launch::program().map_err(|error| ErrorKind::Node.because(error))?;
        let stated = PASSED_ON.into_iter().filter_map(|name| Some((name, env::var(name).ok()?)));
        let mut env: Vec<_> = stated.collect();
        if proxy::is_set() {
            env.push((proxy::FILE_VARIABLE, text(&home.join(PROXY_FILE))?));
        }
        Ok(Self {
            command: text(&program)?,
            args: vec!["mcp".into(), "--home".into(), text(home)?],
            env,
        })
    }
}

fn edit_json(text: &str, client: Client, launch: &Launch) -> Result<String, EditError> {
    let root = CstRootNode::parse(text, &Default::default())?;
    let inside = |object: &CstObject, name: &str| {
        object.object_value_or_create(name).ok_or(EditError::NotAnObject(name.into()))
    };
    let set = |object: &CstObject, name: &str, value: CstInputValue| match object.get(name) {
        Some(property) => property.set_value(value),
        None => drop(object.append(name, value)),
    };
    let top = root.object_value_or_create().ok_or(EditError::NoTopObject)?;
    let servers = inside(&top, if client == Client::Vscode { "servers" } else { "mcpServers" })?;
    let entry = inside(&servers, NAME)?;
    // An entry for HTTP becomes one for stdio.
    ["url", "headers"].into_iter().filter_map(|name| entry.get(name)).for_each(|old| old.remove());
    if client != Client::ClaudeDesktop {
        set(&entry, "type", "stdio".into());
    }
    set(&entry, "command", launch.command.as_str().into());
    set(&entry, "args", launch.args.clone().into());
    if !proxy::is_set()
        && let Some(named) = entry.object_value("env").and_then(|env| env.get(proxy::FILE_VARIABLE))
        && named.to_string().contains(PROXY_FILE)
    {
        named.remove();
    }
    for (name, value) in &launch.env {
        set(&inside(&entry, "env")?, name, value.as_str().into());
    }
    Ok(root.to_string())
}

fn edit_toml(text: &str, launch: &Launch) -> Result<String, EditError> {
    use toml_edit::{Array, DocumentMut, Item, Table, TableLike, value};

    fn inside<'a>(
        table: &'a mut dyn TableLike,
        name: &str,
    ) -> Result<&'a mut dyn TableLike, EditError> {
        if !table.contains_key(name) {
            let mut new = Table::new();
            new.set_implicit(true);
            table.insert(name, Item::Table(new));
        }
        let item = table.get_mut(name).and_then(Item::as_table_like_mut);
        item.ok_or(EditError::NotATable(name.into()))
    }

    let mut document = text.parse::<DocumentMut>()?;
    let entry = inside(inside(document.as_table_mut(), "mcp_servers")?, NAME)?;
    for name in ["url", "bearer_token_env_var", "http_headers"] {
        entry.remove(name);
    }
    entry.insert("command", value(&launch.command));
    entry.insert("args", value(Array::from_iter(&launch.args)));
    if !entry.contains_key("tool_timeout_sec") {
        entry.insert("tool_timeout_sec", value(CODEX_TIMEOUT_SECONDS));
    }
    if !proxy::is_set()
        && let Some(env) = entry.get_mut("env").and_then(Item::as_table_like_mut)
        && let Some(named) = env.get(proxy::FILE_VARIABLE).and_then(Item::as_str)
        && named.ends_with(PROXY_FILE)
    {
        env.remove(proxy::FILE_VARIABLE);
    }
    for (name, stated) in &launch.env {
        inside(entry, "env")?.insert(name, value(stated));
    }
    let new = document.to_string();
    Ok(if text.contains("\r\n") { new.replace("\r\n", "\n").replace('\n', "\r\n") } else { new })
}

/// Replaces the file atomically, and keeps its permissions.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    os::durable::keep_access(path, draft.as_file())?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(path).map(drop).map_err(|failed| failed.error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codex_gets_a_long_timeout_unless_the_person_has_set_one() {
        let launch = Launch { command: "pitchin".into(), args: Vec::new(), env: Vec::new() };
        let new = edit_toml("", &launch).unwrap();
        assert!(new.contains("tool_timeout_sec = 21660\n"), "{new}");
        let own = new.replace("21660", "90");
        assert_eq!(edit_toml(&own, &launch).unwrap(), own);
    }

    #[test]
    fn the_packaged_desktop_app_is_found_by_its_folder() {
        let local = tempfile::tempdir().unwrap();
        let packages = local.path().join("Packages");
        fs::create_dir_all(packages.join("Other_1")).unwrap();
        assert_eq!(packaged_desktop_file(local.path()), None);

        fs::create_dir(packages.join("Claude_a")).unwrap();
        let file = packages.join("Claude_a/LocalCache/Roaming").join(DESKTOP_FILE);
        assert_eq!(packaged_desktop_file(local.path()).as_ref(), Some(&file));

        replace(&file, "{}").unwrap();
        fs::create_dir(packages.join("Claude_b")).unwrap();
        assert_eq!(packaged_desktop_file(local.path()), Some(file));
    }
}
