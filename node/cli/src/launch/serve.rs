//! Runs the node in this process, in the foreground or the background.

use api::ErrorKind;
use futures::future::LocalBoxFuture;
use store::home::Home;
use store::settings::Settings;
use tokio::sync::oneshot;

use super::{lock, log};

/// Runs the node of a home until it has wound down, and signals when it is ready for calls.
pub type RunNode =
    fn(Home, Settings, oneshot::Sender<()>) -> LocalBoxFuture<'static, Result<(), api::Error>>;

/// Makes this process the node of `home`, and blocks until it has wound down. The process should
/// then end, which frees the home for the next. `on_claimed` may still change the settings.
pub fn serve(
    run_node: RunNode,
    home: &Home,
    on_claimed: impl FnOnce() -> Result<(), api::Error>,
    on_ready: impl AsyncFnOnce(),
) -> Result<(), api::Error> {
    os::memory::reuse_large_blocks();
    lock::claim(home)?;
    on_claimed()?;
    let settings = Settings::load(home)?;
    log::start(home).map_err(|error| cannot("open its log", home, error))?;
    os::raise_open_files_limit();
    let runtime = tokio::runtime::Runtime::new().map_err(|error| cannot("start", home, error))?;
    let ended = runtime.block_on(async {
        let (ready, is_ready) = oneshot::channel();
        let announce = async {
            if is_ready.await.is_ok() {
                on_ready().await;
            }
            std::future::pending().await
        };
        tokio::select! {
            ended = run_node(home.clone(), settings, ready) => ended,
            never = announce => never,
        }
    });
    tracing::info!(failed = ended.is_err(), "the node has stopped");
    // A copy that hangs on some dead mount must not keep the node from ending.
    runtime.shutdown_background();
    ended
}

fn cannot(step: &str, home: &Home, error: std::io::Error) -> api::Error {
    ErrorKind::Node.because(format!("the node in {} cannot {step}: {error}", home.path().display()))
}
