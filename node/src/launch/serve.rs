//! Being the node, in the foreground or the background alike.

use super::{lock, log};
use crate::api::{self, ErrorKind};
use crate::home::Home;
use crate::os;
use crate::settings::Settings;

/// Makes this process the node of `home`, and blocks until it has wound down. The process should
/// then end, which frees the home for the next. `on_claimed` may still change the settings.
pub fn serve(
    home: &Home,
    on_claimed: impl FnOnce() -> Result<(), api::Error>,
    on_ready: impl AsyncFnOnce(),
) -> Result<(), api::Error> {
    lock::claim(home)?;
    on_claimed()?;
    let settings = Settings::load(home)?;
    log::start(home).map_err(|error| cannot("open its log", home, error))?;
    os::raise_open_files_limit();
    let runtime = tokio::runtime::Runtime::new().map_err(|error| cannot("start", home, error))?;
    let ended = runtime.block_on(live(home, settings, on_ready));
    tracing::info!(failed = ended.is_err(), "the node has stopped");
    // A copy that hangs on some dead mount must not keep the node from ending.
    runtime.shutdown_background();
    ended
}

async fn live(_: &Home, _: Settings, _: impl AsyncFnOnce()) -> Result<(), api::Error> {
    Err(ErrorKind::Node.because("this build has no daemon"))
}

fn cannot(step: &str, home: &Home, error: std::io::Error) -> api::Error {
    ErrorKind::Node.because(format!("the node in {} cannot {step}: {error}", home.path().display()))
}
