//! Stdout and stderr, shared by the job's bytes, our own lines and the progress bar.
//!
//! Writes block, so a slow reader slows the call and nothing piles up. No lock is held meanwhile:
//! the thread that hears Ctrl-C can always go on.

use std::io::{self, IsTerminal};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Mutex, MutexGuard, PoisonError};

use api::Progress;
use protocol::text::printable;

use super::progress::ProgressBar;

#[derive(Debug)]
pub struct Console {
    /// Whether a person is watching stderr.
    pub watched: bool,
    stdout_watched: bool,
    meter: Mutex<ProgressBar>,
    /// Whether the last byte where our lines go was not a newline.
    mid_line: AtomicBool,
    writers: AtomicU8,
}

impl Console {
    pub fn new() -> Self {
        Self {
            watched: io::stderr().is_terminal(),
            stdout_watched: io::stdout().is_terminal(),
            meter: Mutex::default(),
            mid_line: AtomicBool::new(false),
            writers: AtomicU8::new(0),
        }
    }

    /// Writes exactly `bytes` to stdout.
    pub fn out(&self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes, self.watched && self.stdout_watched, || {
            os::write_all(io::stdout(), bytes)
        })
    }

    /// Writes exactly `bytes` to stderr.
    pub fn err(&self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes, true, || os::write_all(io::stderr(), bytes))
    }

    /// Tells a person who is watching.
    pub fn note(&self, text: &str) {
        if self.watched {
            self.line(&console::style(lines(text)).for_stderr().dim().to_string());
        }
    }

    /// Tells whoever reads stderr. The name sets it apart from the job's own lines.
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
        self.meter().set(progress);
    }

    /// Brings the bar up to date.
    pub fn draw(&self) {
        let mut meter = self.meter();
        if meter.is_due(self.mid_line.load(Relaxed)) {
            if self.mid_line.swap(false, Relaxed) {
                let _ = os::write_all(io::stderr(), b"\n");
            }
            meter.draw();
        }
    }

    /// Whether a write is waiting for its reader.
    pub fn is_writing(&self) -> bool {
        self.writers.load(Relaxed) > 0
    }

    fn line(&self, text: &str) {
        let start = if self.mid_line.load(Relaxed) { "\n" } else { "" };
        // There is nowhere left to report that stderr is closed.
        let _ = self.err(format!("{start}{text}\n").as_bytes());
    }

    fn write(
        &self,
        bytes: &[u8],
        beside_our_lines: bool,
        write: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        self.meter().hide();
        if let Some(&last) = bytes.last().filter(|_| beside_our_lines) {
            self.mid_line.store(last != b'\n', Relaxed);
        }
        self.writers.fetch_add(1, Relaxed);
        let written = write();
        self.writers.fetch_sub(1, Relaxed);
        written
    }

    fn meter(&self) -> MutexGuard<'_, ProgressBar> {
        self.meter.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `text` made safe to show, with its line breaks kept.
pub fn lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}
