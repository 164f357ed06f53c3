//! Starting a node through the service that is installed for its home.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use api::socket::Client;
use os::blocking;
use os::service::Service;
use store::home::Home;
use tokio::time::{Instant, sleep};

use super::{POLL_INTERVAL, TIMEOUT, lock};

/// How long the service manager may take to create the process, after it accepts the request.
const SPAWN_TIMEOUT: Duration = Duration::from_secs(15);

/// Returns when the node is ready. After a failure the manager does not try again, so that it
/// cannot take the home from under a node that is started plainly.
pub async fn start_service(service: &Service, home: &Home) -> io::Result<()> {
    let (to_start, to_stop) = (service.clone(), service.clone());
    let start = async {
        blocking::run(move || to_start.start()).await?;
        let asked = Instant::now();
        while Client::connect(home).await.is_err() {
            let is_starting = lock::holder(home).is_ok_and(|pid| pid.is_some());
            if asked.elapsed() > if is_starting { TIMEOUT } else { SPAWN_TIMEOUT } {
                return Err(io::Error::other("its node does not answer"));
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    };
    let started = start.await;
    if started.is_err() {
        blocking::run(move || to_stop.stop()).await.ok();
    }
    started
}

/// The path by which other programs should start this one. A package manager's link on `PATH`
/// outlives the release that it leads to.
pub fn program() -> io::Result<PathBuf> {
    let (program, search) = (env::current_exe()?, env::var_os("PATH").unwrap_or_default());
    if is_in_uv_cache(&program) {
        let why = "this pitchin is in uv's cache, which uv may delete; install it with \
            `uv tool install`, and run this again";
        return Err(io::Error::other(why));
    }
    let links = env::split_paths(&search).map(|folder| folder.join("pitchin"));
    let mut links = links.filter(|link| link.is_absolute());
    let link = links.find(|link| link.canonicalize().is_ok_and(|real| real == program));
    Ok(link.unwrap_or(program))
}

/// `uvx` runs a program from `CACHE/archive-vN/`.
fn is_in_uv_cache(program: &Path) -> bool {
    program.ancestors().any(|folder| {
        folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"archive-v"))
            && folder.with_file_name("CACHEDIR.TAG").exists()
    })
}
