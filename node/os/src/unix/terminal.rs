//! What a front end needs to stand in for a program that runs elsewhere: its terminal, its
//! standard input and its signals.

use std::task::Poll;
use std::time::Duration;
use std::{io, mem, ptr};

use protocol::workspace::exec::Signal;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr};
use tokio::signal::unix::{self, SignalKind};

/// How often a process in the background tries its terminal again.
const FOREGROUND_POLL: Duration = Duration::from_millis(200);

/// While this lives, the terminal on standard input passes each byte on unchanged, in both
/// directions.
#[derive(Debug)]
pub struct RawMode {
    /// `None` if another process had made the terminal raw, and will restore it.
    before: Option<Termios>,
}

impl RawMode {
    /// Makes the terminal raw. What was typed ahead is kept.
    pub fn enter() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        if raw.local_modes == before.local_modes && raw.output_modes == before.output_modes {
            return Ok(Self { before: None });
        }
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self { before: Some(before) })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        if let Some(before) = &self.before {
            // This fails only if the terminal is gone.
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, before);
        }
    }
}

/// Whether standard input is a terminal that belongs to another job of the shell for now. Reading
/// it or changing its mode would stop this process.
pub fn is_in_background() -> bool {
    tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// Reads from standard input, unbuffered, and blocks. In the background of a terminal it waits for
/// the foreground, where a plain read would stop the whole process.
pub fn read_input(buffer: &mut [u8]) -> io::Result<usize> {
    block_sigttin();
    let stdin = io::stdin();
    loop {
        match rustix::io::read(&stdin, &mut *buffer) {
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => {
                // Whatever goes wrong here goes wrong again in the next read.
                let _ = rustix::event::poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None);
            }
            Err(Errno::IO) if is_in_background() => std::thread::sleep(FOREGROUND_POLL),
            // `nohup` leaves a standard input that is not open for reading.
            Err(Errno::BADF) => return Ok(0),
            read => return Ok(read?),
        }
    }
}

/// Makes this thread's reads from the background of a terminal fail with `EIO`.
#[expect(unsafe_code, reason = "rustix has no stable binding of signal masks")]
fn block_sigttin() {
    // SAFETY: The set is plain data, and is initialized before it is read.
    unsafe {
        let mut set: libc::sigset_t = mem::zeroed();
        libc::sigemptyset(&raw mut set);
        libc::sigaddset(&raw mut set, libc::SIGTTIN);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, ptr::null_mut());
    }
}

#[expect(unsafe_code, reason = "rustix has no stable binding of `sigaction`")]
fn is_ignored(kind: SignalKind) -> bool {
    // SAFETY: The action is plain data. With no new action, the call only writes the current one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(kind.as_raw_value(), ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// The signals that can be passed on. They no longer end this process.
#[derive(Debug)]
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Starts to listen, on the current runtime. Under `nohup`, SIGHUP stays ignored.
    pub fn listen() -> io::Result<Self> {
        let all = [
            (Signal::Hangup, SignalKind::hangup()),
            (Signal::Interrupt, SignalKind::interrupt()),
            (Signal::Quit, SignalKind::quit()),
            (Signal::Terminate, SignalKind::terminate()),
            (Signal::User1, SignalKind::user_defined1()),
            (Signal::User2, SignalKind::user_defined2()),
        ];
        let heeded =
            all.into_iter().filter(|&(signal, kind)| signal != Signal::Hangup || !is_ignored(kind));
        let streams = heeded.map(|(signal, kind)| unix::signal(kind).map(|it| (signal, it)));
        streams.collect::<io::Result<_>>().map(Self)
    }

    /// Waits for the next one. Cancel-safe.
    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|cx| {
            for (signal, stream) in &mut self.0 {
                if stream.poll_recv(cx).is_ready() {
                    return Poll::Ready(*signal);
                }
            }
            Poll::Pending
        })
        .await
    }
}

/// The moments at which the terminal's size may have changed.
#[derive(Debug)]
pub struct Resizes(unix::Signal);

impl Resizes {
    /// Starts to listen, on the current runtime.
    pub fn listen() -> io::Result<Self> {
        unix::signal(SignalKind::window_change()).map(Self)
    }

    /// Waits for the next one. Cancel-safe.
    pub async fn next(&mut self) {
        self.0.recv().await;
    }
}
