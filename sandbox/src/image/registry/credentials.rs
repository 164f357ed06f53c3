//! Finds the registry credentials that `docker login` saved. They are read only when that registry
//! asks for them, and are never stored or shown.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;

use docker_credential::DockerCredential;
use protocol::image::Name;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::Access;

const HUB_HOST: &str = "index.docker.io";
/// The name under which Docker gives a credential helper the login for Docker Hub.
const HUB_SERVER: &str = "https://index.docker.io/v1/";

#[derive(Debug, thiserror::Error)]
pub(super) enum CredentialsError {
    /// Without the parser's message, which could quote a secret.
    #[error("{} cannot be read", .0.display())]
    Config(PathBuf),
    #[error("{0} failed: {1}")]
    Helper(String, io::Error),
    #[error("{0} did not answer; is its keychain locked?")]
    Timeout(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: Value,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

/// The credentials for the registry of `name`, if there are any.
pub(super) async fn find(
    access: &Access,
    name: &Name,
) -> Result<Option<DockerCredential>, CredentialsError> {
    let Some(path) = access.docker_config.as_ref().filter(|path| path.exists()) else {
        return Ok(None);
    };
    let json = tokio::fs::read(path).await.ok();
    let config = json.and_then(|json| serde_json::from_slice::<DockerConfig>(&json).ok());
    let config = config.ok_or_else(|| CredentialsError::Config(path.clone()))?;
    let (host, server) =
        if name.is_on_hub() { (HUB_HOST, HUB_SERVER) } else { (name.registry(), name.registry()) };

    let helper = [server, host].iter().find_map(|key| config.cred_helpers.get(*key));
    let helper = helper.unwrap_or(&config.creds_store);
    if helper.is_empty() {
        let saved = json!({ "auths": config.auths }).to_string();
        return Ok(docker_credential::get_credential_from_reader(saved.as_bytes(), host).ok());
    }
    let program = format!("docker-credential-{helper}");
    match tokio::time::timeout(access.patience, ask_helper(&program, server)).await {
        Ok(answer) => answer.map_err(|error| CredentialsError::Helper(program, error)),
        Err(_) => Err(CredentialsError::Timeout(program)),
    }
}

/// `docker_credential` can run a helper too, but it blocks with no timeout. A node must be able to
/// kill one that waits for a locked keychain.
async fn ask_helper(program: &str, server: &str) -> io::Result<Option<DockerCredential>> {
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
    // A helper that has no login for the server prints plain text instead of JSON.
    let answer = serde_json::from_slice(&helper.wait_with_output().await?.stdout).ok();
    Ok(answer.and_then(|HelperAnswer { username, secret }| match username.as_str() {
        _ if secret.is_empty() => None,
        "<token>" => Some(DockerCredential::IdentityToken(secret)),
        _ => Some(DockerCredential::UsernamePassword(username, secret)),
    }))
}
