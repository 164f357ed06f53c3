//! Stdout and stderr, shared by the job's bytes, our own lines and the progress bar.
//!
//! Writes block, so a slow reader slows the call and nothing is buffered. No lock is held during a
//! write, so the thread that handles Ctrl-C is never blocked.

use std::io::{self, IsTerminal};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Mutex, MutexGuard, PoisonError};

use api::Progress;
use os::terminal::RawMode;
use protocol::text::printable;

use super::progress::ProgressBar;

#[derive(Debug)]
pub struct Console {
    /// Whether stderr is a terminal.
    pub is_terminal: bool,
    stdout_is_terminal: bool,
    progress_bar: Mutex<ProgressBar>,
    /// Whether the cursor is in the middle of a line, so that our next message needs a newline first.
    mid_line: AtomicBool,
    writers: AtomicU8,
    raw_mode: Mutex<Option<RawMode>>,
}

impl Console {
    pub fn new() -> Self {
        Self {
            is_terminal: io::stderr().is_terminal(),
            stdout_is_terminal: io::stdout().is_terminal(),
            progress_bar: Mutex::default(),
            mid_line: AtomicBool::new(false),
            writers: AtomicU8::new(0),
            raw_mode: Mutex::default(),
        }
    }

    /// Writes exactly `bytes` to stdout.
    pub fn out(&self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes, self.is_terminal && self.stdout_is_terminal, || {
            os::write_all(io::stdout(), bytes)
        })
    }

    /// Writes exactly `bytes` to stderr.
    pub fn err(&self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes, true, || os::write_all(io::stderr(), bytes))
    }

    /// Prints a dimmed line on stderr, if that is a terminal.
    pub fn note(&self, text: &str) {
        if self.is_terminal {
            self.line(&console::style(lines(text)).for_stderr().dim().to_string());
        }
    }

    /// Prints a line on stderr, with a prefix that distinguishes it from the job's own output.
    pub fn warn(&self, text: &str) {
        let name = console::style("pitchin:").for_stderr().bold();
        self.line(&format!("{name} {}", lines(text)));
    }

    /// Says what to do about the warning before it.
    pub fn hint(&self, text: &str) {
        self.line(&format!("{} {text}", console::style("hint:").for_stderr().cyan().bold()));
    }

    /// Sets what [`Self::draw`] shows, or takes the bar away.
    pub fn progress(&self, progress: Option<Progress>) {
        self.progress_bar().set(progress);
    }

    /// Brings the bar up to date.
    pub fn draw(&self) {
        let mut progress_bar = self.progress_bar();
        if progress_bar.is_due(self.mid_line.load(Relaxed)) {
            if self.mid_line.swap(false, Relaxed) {
                let _ = os::write_all(io::stderr(), b"\n");
            }
            progress_bar.draw();
        }
    }

    /// Whether a write is waiting for its reader.
    pub fn is_writing(&self) -> bool {
        self.writers.load(Relaxed) > 0
    }

    /// Makes the terminal raw until [`Self::leave_raw_mode`], which any thread may call.
    pub fn enter_raw_mode(&self) -> io::Result<()> {
        *self.raw_mode() = Some(RawMode::enter()?);
        Ok(())
    }

    pub fn leave_raw_mode(&self) {
        *self.raw_mode() = None;
    }

    fn line(&self, text: &str) {
        let start = if self.mid_line.load(Relaxed) { "\n" } else { "" };
        let mut text = format!("{start}{text}\n");
        if self.is_terminal && self.raw_mode().is_some() {
            text = text.replace('\n', "\r\n");
        }
        // There is nowhere left to report that stderr is closed.
        let _ = self.err(text.as_bytes());
    }

    fn write(
        &self,
        bytes: &[u8],
        beside_our_lines: bool,
        write: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        self.progress_bar().hide();
        if let Some(&last) = bytes.last().filter(|_| beside_our_lines) {
            self.mid_line.store(last != b'\n', Relaxed);
        }
        self.writers.fetch_add(1, Relaxed);
        let written = write();
        self.writers.fetch_sub(1, Relaxed);
        written
    }

    fn raw_mode(&self) -> MutexGuard<'_, Option<RawMode>> {
        self.raw_mode.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn progress_bar(&self) -> MutexGuard<'_, ProgressBar> {
        self.progress_bar.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `text` made safe to show, with its line breaks kept.
pub fn lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}
