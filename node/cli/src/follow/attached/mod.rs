//! A command in a sandbox that is attached to this process: its streams are ours, it gets our
//! signals, and it may have our terminal.

mod ending;
mod session;
mod stall;
pub mod terminal;

use std::io::{self, IsTerminal};

use api::workspaces::{Entered, Exec};
use api::{ErrorKind, StreamCall};
use os::frames::Stream;
use os::terminal::Signals;
use protocol::workspace::exec::{Signal, WindowSize};

pub use self::ending::{End, Verdict};
use self::session::Session;
use super::transcript::Transcript;
use crate::Context;

/// A command that is yet to be attached.
pub struct Started {
    pub entered: Entered,
    pub stream: Stream,
    /// The size of its terminal, if it has one.
    pub window: Option<WindowSize>,
}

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
    Ok(match start(cx, request, signals).await? {
        Ok((entered, stream)) => {
            let started = Started { entered, stream, window };
            Ok(follow(cx, started, has_input, signals, transcript).await?)
        }
        Err(signal) => Err(signal),
    })
}

/// Makes a call that starts a command. The inner error is a signal that came first.
pub async fn start<C: StreamCall>(
    cx: &Context,
    request: C,
    signals: &mut Signals,
) -> Result<Result<(C::Reply, Stream), Signal>, api::Error> {
    tokio::select! {
        // A signal that is pending when the command has started is the command's.
        biased;
        opened = cx.open(request) => opened.map(Ok),
        signal = signals.next() => {
            cx.console.progress(None);
            Ok(Err(signal))
        }
    }
}

/// The part of [`run`] after the command has started.
pub async fn follow(
    cx: &Context,
    Started { entered, stream, window }: Started,
    has_input: bool,
    signals: &mut Signals,
    transcript: &mut Transcript<'_>,
) -> Result<Finished, api::Error> {
    let is_typed = window.is_some() && io::stdin().is_terminal();
    let is_raw = is_typed && !cx.json && !os::terminal::is_in_background();
    let _raw_mode = is_raw.then(|| terminal::Raw::enter(&cx.console)).transpose()?;
    let session = Session::new(cx, &entered.ran_on, window, is_raw);
    let (end, tail) = session.run(stream, has_input || is_typed, signals, transcript).await;
    Ok(Finished { entered, end, tail })
}
