//! Where an engine may be listening. This reads the environment and a few small files, and
//! connects to nothing.

use std::path::{Path, PathBuf};

use protocol::ids::Sha256;
use sha2::Digest;

/// The addresses to try, in order. One that the user chose for their own `docker` or `podman`
/// command is the only one, so that jobs never land on an engine that they did not intend.
pub fn usual_addresses() -> Vec<String> {
    addresses(&|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

fn addresses(variable: &dyn Fn(&str) -> Option<String>) -> Vec<String> {
    if let Some(chosen) = variable("DOCKER_HOST").or_else(|| variable("CONTAINER_HOST")) {
        return vec![chosen];
    }
    let home = variable("HOME").or_else(|| variable("USERPROFILE")).map(PathBuf::from);
    let config = variable("DOCKER_CONFIG").map(PathBuf::from);
    let config = config.or_else(|| Some(home.as_ref()?.join(".docker")));
    let context = config.and_then(|config| context_address(&config, variable("DOCKER_CONTEXT")));
    context.into_iter().chain(well_known(home.as_deref(), variable)).collect()
}

/// The address of Docker's current context. Its file is named after the hash of its name.
fn context_address(config: &Path, named: Option<String>) -> Option<String> {
    let text_at = |file: PathBuf, pointer| {
        let json: serde_json::Value = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
        Some(json.pointer(pointer)?.as_str()?.to_owned())
    };
    let name = named.or_else(|| text_at(config.join("config.json"), "/currentContext"))?;
    let hash = Sha256(sha2::Sha256::digest(name).into());
    text_at(config.join(format!("contexts/meta/{hash}/meta.json")), "/Endpoints/docker/Host")
}

#[cfg(unix)]
fn well_known(home: Option<&Path>, variable: &dyn Fn(&str) -> Option<String>) -> Vec<String> {
    const IN_HOME: &[&str] = &[
        ".docker/run/docker.sock",
        ".docker/desktop/docker.sock",
        ".colima/default/docker.sock",
        ".config/colima/default/docker.sock",
        ".orbstack/run/docker.sock",
        ".rd/docker.sock",
        ".local/share/containers/podman/machine/podman.sock",
    ];
    // A node that an MCP client started does not get this variable.
    let runtime = variable("XDG_RUNTIME_DIR")
        .unwrap_or_else(|| format!("/run/user/{}", rustix::process::getuid().as_raw()));
    let mut sockets = vec![Path::new(&runtime).join("docker.sock"), "/var/run/docker.sock".into()];
    sockets.extend(home.iter().flat_map(|home| IN_HOME.iter().map(|socket| home.join(socket))));
    sockets.push(Path::new(&runtime).join("podman/podman.sock"));
    let machine = |tmp| PathBuf::from(tmp).join("podman/podman-machine-default-api.sock");
    sockets.extend(variable("TMPDIR").map(machine));
    sockets.push("/run/podman/podman.sock".into());
    sockets.iter().map(|socket| format!("unix://{}", socket.display())).collect()
}

#[cfg(windows)]
fn well_known(_: Option<&Path>, _: &dyn Fn(&str) -> Option<String>) -> Vec<String> {
    ["dockerDesktopLinuxEngine", "docker_engine", "podman-machine-default"]
        .map(|pipe| format!("npipe:////./pipe/{pipe}"))
        .into()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn with(variables: &[(&str, &str)]) -> Vec<String> {
        addresses(&|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn a_chosen_address_is_the_only_one() {
        assert_eq!(with(&[("HOME", "/h"), ("DOCKER_HOST", "unix:///a")]), ["unix:///a"]);
        assert_eq!(with(&[("CONTAINER_HOST", "unix:///b")]), ["unix:///b"]);
    }

    #[test]
    fn the_current_context_comes_before_the_usual_places() {
        let home = tempfile::tempdir().unwrap();
        // The folder that `docker context create colima` makes.
        let folder = "f24fd3749c1368328e2b149bec149cb6795619f244c5b584e844961215dadd16";
        let meta = home.path().join(".docker/contexts/meta").join(folder);
        std::fs::create_dir_all(&meta).unwrap();
        let endpoint = r#"{"Name":"colima","Endpoints":{"docker":{"Host":"unix:///c.sock"}}}"#;
        std::fs::write(meta.join("meta.json"), endpoint).unwrap();
        let config = home.path().join(".docker/config.json");
        std::fs::write(config, r#"{"currentContext":"colima"}"#).unwrap();
        let home = ("HOME", home.path().to_str().unwrap());

        let found = with(&[home, ("XDG_RUNTIME_DIR", "/r")]);
        assert_eq!(found[..2], ["unix:///c.sock", "unix:///r/docker.sock"]);
        assert!(found.contains(&format!("unix://{}/.docker/run/docker.sock", home.1)));
        assert!(found.contains(&"unix:///r/podman/podman.sock".to_owned()));
        assert!(!with(&[home, ("DOCKER_CONTEXT", "default")]).contains(&found[0]));
    }
}
