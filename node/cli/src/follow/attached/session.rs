//! Carries an attached command's frames between its stream and this process.
//!
//! Reads of stdin and writes of the output block, so they happen on other threads. Signals
//! therefore get through whatever those wait for.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::pending;
use std::io;
use std::time::{Duration, Instant};

use api::Update;
use os::frames::{self, Stream};
use os::terminal::{Resizes, Signals};
use protocol::job::AllowedHost;
use protocol::text::printable;
use protocol::workspace::exec::{
    INPUT_WINDOW_BYTES, Input, Output, PIECE_BYTES, Signal, WindowSize,
};
use tokio::io::{BufReader, ReadHalf, WriteHalf};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::sleep;

use super::stall::Stall;
use super::{End, terminal};
use crate::Context;
use crate::follow::transcript::Transcript;

const CTRL_C: u8 = 0x03;
const QUEUED_CONTROLS: usize = 64;
const TAIL_BYTES: usize = 16 << 10;
/// How often to look for a stall once this process has been asked to end.
const STALL_POLL: Duration = Duration::from_millis(250);
/// The time between SIGTERM and SIGKILL for a command whose output can no longer be written.
const GRACE: Duration = Duration::from_secs(2);

pub struct Session<'a> {
    cx: &'a Context,
    /// The name of the command's computer.
    computer: &'a str,
    /// The size that the command's terminal started with, if it has one.
    window: Option<WindowSize>,
    /// Whether Ctrl-C comes as a byte of input, and not as a signal.
    is_raw: bool,
    /// One permit for each byte of input that may still be sent.
    credit: Semaphore,
    stall: RefCell<Stall>,
    output_failed: Notify,
    tail: RefCell<VecDeque<u8>>,
}

impl<'a> Session<'a> {
    pub fn new(
        cx: &'a Context,
        computer: &'a str,
        window: Option<WindowSize>,
        is_raw: bool,
    ) -> Self {
        Self {
            cx,
            computer,
            window,
            is_raw,
            credit: Semaphore::new(INPUT_WINDOW_BYTES),
            stall: RefCell::default(),
            output_failed: Notify::new(),
            tail: RefCell::default(),
        }
    }

    /// Returns how the command ended, and the last of its output.
    pub async fn run(
        self,
        stream: Stream,
        has_input: bool,
        signals: &mut Signals,
        transcript: &mut Transcript<'_>,
    ) -> (End, String) {
        let (reader, writer) = tokio::io::split(stream);
        let (controls, queued_controls) = mpsc::channel(QUEUED_CONTROLS);
        let (input, queued_input) = mpsc::channel(1);
        let sending = async {
            tokio::join!(
                transmit(writer, queued_controls, queued_input),
                self.pass_resizes(&controls),
                self.stop_when_output_fails(&controls),
            );
            // If the stream has broken, the receiving side says so.
            pending().await
        };
        let end = tokio::select! {
            end = self.receive(reader, transcript) => end,
            signal = self.pass_input(has_input, &input) => End::GaveUp(signal),
            signal = self.pass_signals(signals, &controls) => End::GaveUp(signal),
            never = sending => never,
        };
        let tail = Vec::from(self.tail.take());
        (end, String::from_utf8_lossy(&tail).into_owned())
    }

    async fn receive(&self, reader: ReadHalf<Stream>, transcript: &mut Transcript<'_>) -> End {
        let mut reader = BufReader::new(reader);
        let mut write_error = None;
        loop {
            let Ok(output) = frames::receive::<Output>(&mut reader).await else { return End::Lost };
            let (bytes, is_stdout) = match output {
                Output::Stdout(bytes) => (bytes.into_vec(), true),
                Output::Stderr(bytes) => (bytes.into_vec(), false),
                Output::Took(count) => {
                    let spent = INPUT_WINDOW_BYTES.saturating_sub(self.credit.available_permits());
                    self.credit.add_permits(count.min(spent as u64) as usize);
                    continue;
                }
                Output::Linked(is_linked) => {
                    self.show_link(is_linked);
                    continue;
                }
                Output::Refusal(note) => {
                    let notice = AllowedHost::explain(printable(&note));
                    self.cx.explain(&notice.text, notice.hint.as_ref());
                    continue;
                }
                Output::Ended(ending) => {
                    return match write_error {
                        Some(error) => End::Unwritten(error, ending),
                        None => End::Ended(ending),
                    };
                }
            };
            if write_error.is_none()
                && let Err(error) = self.write(bytes, is_stdout, transcript).await
            {
                write_error = Some(error);
                self.output_failed.notify_one();
            }
        }
    }

    async fn write(
        &self,
        bytes: Vec<u8>,
        is_stdout: bool,
        transcript: &mut Transcript<'_>,
    ) -> io::Result<()> {
        self.remember(&bytes);
        if self.cx.json {
            let update = if is_stdout { Update::Stdout(bytes) } else { Update::Stderr(bytes) };
            return transcript.take(update);
        }
        let console = self.cx.console.clone();
        let write = move || if is_stdout { console.out(&bytes) } else { console.err(&bytes) };
        self.stall.borrow_mut().start_write(Instant::now());
        let written = os::blocking::run(write).await;
        self.stall.borrow_mut().end_write();
        written
    }

    fn remember(&self, bytes: &[u8]) {
        let mut tail = self.tail.borrow_mut();
        tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }

    fn show_link(&self, is_linked: bool) {
        self.stall.borrow_mut().set_linked(is_linked);
        let computer = self.computer;
        self.cx.note(if is_linked {
            format!("Reconnected to {computer}.")
        } else {
            format!("Lost the link to {computer}; reconnecting. Press Ctrl-C twice to give up.")
        });
    }

    /// Returns only if the person gives up.
    async fn pass_input(&self, has_input: bool, queue: &mpsc::Sender<Input>) -> Signal {
        if has_input {
            let mut pieces = read_stdin();
            while let Some(piece) = pieces.recv().await {
                match piece {
                    Ok(piece) => {
                        if let Some(signal) = self.hear_keys(&piece) {
                            return signal;
                        }
                        if let Ok(credit) = self.credit.acquire_many(piece.len() as u32).await {
                            credit.forget();
                        }
                        let _ = queue.send(Input::Stdin(piece.into())).await;
                    }
                    Err(cause) => self.cx.warn(format!("cannot read stdin: {cause}")),
                }
            }
        }
        let _ = queue.send(Input::CloseStdin(())).await;
        pending().await
    }

    fn hear_keys(&self, piece: &[u8]) -> Option<Signal> {
        if !self.is_raw {
            return None;
        }
        let (mut stall, now) = (self.stall.borrow_mut(), Instant::now());
        for _ in piece.iter().filter(|&&key| key == CTRL_C) {
            stall.hear(Signal::Interrupt, now);
        }
        stall.reason_to_give_up(now)
    }

    /// Returns only if the person gives up.
    async fn pass_signals(&self, signals: &mut Signals, queue: &mpsc::Sender<Input>) -> Signal {
        loop {
            let is_terminating = self.stall.borrow().is_terminating();
            tokio::select! {
                signal = signals.next() => {
                    self.stall.borrow_mut().hear(signal, Instant::now());
                    // As in the kernel, signals that pile up are not all delivered.
                    let _ = queue.try_send(Input::Signal(signal));
                }
                () = sleep(STALL_POLL), if is_terminating => {}
            }
            if let Some(signal) = self.stall.borrow().reason_to_give_up(Instant::now()) {
                return signal;
            }
        }
    }

    async fn pass_resizes(&self, queue: &mpsc::Sender<Input>) {
        let Some(mut sent) = self.window else { return };
        let Ok(mut resizes) = Resizes::listen() else { return };
        loop {
            // The size may also have changed while the command was starting.
            let size = terminal::size();
            if size != sent {
                sent = size;
                let _ = queue.send(Input::Resize(size)).await;
            }
            resizes.next().await;
        }
    }

    /// A local program would have been killed by SIGPIPE.
    async fn stop_when_output_fails(&self, queue: &mpsc::Sender<Input>) {
        self.output_failed.notified().await;
        let _ = queue.send(Input::Signal(Signal::Terminate)).await;
        sleep(GRACE).await;
        let _ = queue.send(Input::Signal(Signal::Kill)).await;
    }
}

/// Sends what is queued until the stream breaks. Signals and sizes go ahead of standard input.
async fn transmit(
    mut writer: WriteHalf<Stream>,
    mut controls: mpsc::Receiver<Input>,
    mut input: mpsc::Receiver<Input>,
) {
    loop {
        let message = tokio::select! {
            biased;
            Some(message) = controls.recv() => message,
            Some(message) = input.recv() => message,
            else => return,
        };
        if frames::send(&mut writer, &message).await.is_err() {
            return;
        }
    }
}

/// The pieces of standard input, up to its end or its first error. The thread that reads them is
/// never joined, so a read that blocks does not keep the process from exiting.
fn read_stdin() -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, pieces) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut buffer = vec![0; PIECE_BYTES];
        loop {
            let piece = match os::terminal::read_input(&mut buffer) {
                Ok(0) => return,
                read => read.map(|length| buffer[..length].to_vec()),
            };
            let has_failed = piece.is_err();
            if sender.blocking_send(piece).is_err() || has_failed {
                return;
            }
        }
    });
    pieces
}

#[cfg(test)]
mod tests {
    use protocol::job::Ending;

    use super::*;

    /// Runs a session with no input against a command that sends `outputs`, and then goes away.
    async fn end_after(outputs: Vec<Output>) -> (End, String) {
        let scratch = tempfile::tempdir().unwrap();
        let cx = Context::new(true, Some(scratch.path().into()));
        let (ours, mut theirs) = tokio::io::duplex(PIECE_BYTES);
        for output in &outputs {
            frames::send(&mut theirs, output).await.unwrap();
        }
        drop(theirs);
        let (reader, _writer) = tokio::io::split(Box::new(ours) as Stream);
        let session = Session::new(&cx, "desk", None, false);
        let end = session.receive(reader, &mut Transcript::new(&cx).unwrap()).await;
        assert_eq!(session.credit.available_permits(), INPUT_WINDOW_BYTES);
        (end, String::from_utf8(session.tail.take().into()).unwrap())
    }

    #[tokio::test]
    async fn a_sandbox_cannot_grant_more_than_the_window() {
        let (end, tail) = end_after(vec![
            Output::Stdout(b"a".to_vec().into()),
            Output::Took(u64::MAX),
            Output::Stderr(b"b".to_vec().into()),
            Output::Ended(Ending::Exited(3)),
        ])
        .await;
        assert!(matches!(end, End::Ended(Ending::Exited(3))), "{end:?}");
        assert_eq!(tail, "ab");
    }

    #[tokio::test]
    async fn a_stream_that_ends_early_is_no_success() {
        let (end, tail) = end_after(vec![Output::Stdout(vec![b'x'; TAIL_BYTES + 1].into())]).await;
        assert!(matches!(end, End::Lost), "{end:?}");
        assert_eq!(tail.len(), TAIL_BYTES);
    }
}
