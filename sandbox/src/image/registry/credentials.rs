//! The person's credentials for a registry, from where `docker login` left them. They are read only
//! when that registry asks, and are never stored or shown.

use std::collections::BTreeMap;
use std::io;
use std::process::Stdio;

use data_encoding::BASE64;
use protocol::image::Name;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use super::Access;

/// The name under which Docker files Docker Hub.
const HUB_SERVER: &str = "https://index.docker.io/v1/";

#[derive(Clone, Default)]
pub(super) enum Credentials {
    #[default]
    None,
    Password {
        user: String,
        password: String,
    },
    RefreshToken(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, Saved>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Saved {
    /// `USER:PASSWORD`, in Base64.
    auth: String,
    identitytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

/// The credentials for the registry of `name`, or why they cannot be read.
pub(super) async fn find(access: &Access, name: &Name) -> Result<Credentials, String> {
    let Some(path) = access.docker_config.as_ref().filter(|path| path.exists()) else {
        return Ok(Credentials::None);
    };
    let json = tokio::fs::read(path).await.ok();
    // The parser's own message could quote a secret.
    let config = json.and_then(|json| serde_json::from_slice::<DockerConfig>(&json).ok());
    let config = config.ok_or_else(|| format!("{} cannot be read", path.display()))?;
    let server = if name.is_on_hub() { HUB_SERVER } else { name.registry() };

    let helper = entry(&config.cred_helpers, server).unwrap_or(&config.creds_store);
    if !helper.is_empty() {
        let program = format!("docker-credential-{helper}");
        return match tokio::time::timeout(access.patience, ask(&program, server)).await {
            Ok(answer) => answer.map_err(|error| format!("{program} failed: {error}")),
            Err(_) => Err(format!("{program} did not answer; is its keychain locked?")),
        };
    }
    Ok(entry(&config.auths, server).and_then(Saved::read).unwrap_or_default())
}

/// Keys are hosts, or URLs from older versions of Docker.
fn entry<'a, T>(table: &'a BTreeMap<String, T>, server: &str) -> Option<&'a T> {
    fn host(key: &str) -> Option<&str> {
        key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next()
    }
    let by_host = || table.iter().find(|(key, _)| host(key) == host(server));
    table.get(server).or_else(|| by_host().map(|(_, value)| value))
}

impl Saved {
    fn read(&self) -> Option<Credentials> {
        if !self.identitytoken.is_empty() {
            return Some(Credentials::RefreshToken(self.identitytoken.clone()));
        }
        let both = String::from_utf8(BASE64.decode(self.auth.as_bytes()).ok()?).ok()?;
        let (user, password) = both.split_once(':')?;
        Some(Credentials::Password { user: user.into(), password: password.into() })
    }
}

async fn ask(program: &str, server: &str) -> io::Result<Credentials> {
    let mut helper = tokio::process::Command::new(program)
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    if let Some(mut stdin) = helper.stdin.take() {
        stdin.write_all(server.as_bytes()).await?;
    }
    // A helper that knows no such server says so in plain words, and fails.
    Ok(match serde_json::from_slice(&helper.wait_with_output().await?.stdout) {
        Ok(HelperAnswer { secret, .. }) if secret.is_empty() => Credentials::None,
        Ok(HelperAnswer { username, secret }) if username == "<token>" => {
            Credentials::RefreshToken(secret)
        }
        Ok(HelperAnswer { username, secret }) => {
            Credentials::Password { user: username, password: secret }
        }
        Err(_) => Credentials::None,
    })
}
