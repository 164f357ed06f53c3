//! A command in a sandbox that is attached to this process: its streams are ours, it gets our
//! signals, and it may have our terminal.

mod ending;
mod session;
mod stall;
pub mod terminal;

use std::io::{self, IsTerminal};

use api::ErrorKind;
use api::workspaces::{Entered, Exec};
use os::terminal::Signals;
use protocol::workspace::exec::Signal;

pub use self::ending::{End, Verdict};
use self::session::Session;
use super::transcript::Transcript;
use crate::Context;

/// A command that was attached, and no longer is.
#[derive(Debug)]
pub struct Finished {
    pub entered: Entered,
    pub end: End,
    /// The last of its output, on both streams together.
    pub tail: String,
}

/// Takes over this process's signals, for the rest of its life.
pub fn listen() -> Result<Signals, api::Error> {
    Signals::listen()
        .map_err(|cause| ErrorKind::Node.because(format!("cannot listen for signals: {cause}")))
}

/// Runs the command of `request` to its end. Under `--json` its output goes to `transcript`.
///
/// It gets our standard input if `has_input` is set, or if both of us have a terminal. The inner
/// error is a signal that came before the command had started.
pub async fn run(
    cx: &Context,
    request: Exec,
    has_input: bool,
    signals: &mut Signals,
    transcript: &mut Transcript<'_>,
) -> Result<Result<Finished, Signal>, api::Error> {
    let window = request.command.terminal;
    let is_typed = window.is_some() && io::stdin().is_terminal();
    let (entered, stream) = tokio::select! {
        // A signal that is pending when the command has started is the command's.
        biased;
        opened = cx.open(request) => opened?,
        signal = signals.next() => {
            cx.console.progress(None);
            return Ok(Err(signal));
        }
    };
    let is_raw = is_typed && !cx.json && !os::terminal::is_in_background();
    let _raw_mode = is_raw.then(|| terminal::Raw::enter(&cx.console)).transpose()?;
    let session = Session::new(cx, &entered.ran_on, window, is_raw);
    let (end, tail) = session.run(stream, has_input || is_typed, signals, transcript).await;
    Ok(Ok(Finished { entered, end, tail }))
}
