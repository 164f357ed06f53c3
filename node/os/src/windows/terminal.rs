//! What a front end needs to stand in for a program that runs elsewhere: its console, its standard
//! input and the console's events.

use std::io::{self, Read};
use std::time::Duration;

use protocol::workspace::exec::Signal;
use tokio::signal::windows::{CtrlBreak, CtrlC, CtrlClose, ctrl_break, ctrl_c, ctrl_close};
use tokio::time::{Interval, MissedTickBehavior};
use windows_sys::Win32::System::Console::{
    CONSOLE_MODE, DISABLE_NEWLINE_AUTO_RETURN, ENABLE_ECHO_INPUT, ENABLE_LINE_INPUT,
    ENABLE_PROCESSED_INPUT, ENABLE_PROCESSED_OUTPUT, ENABLE_VIRTUAL_TERMINAL_INPUT,
    ENABLE_VIRTUAL_TERMINAL_PROCESSING, STD_HANDLE, STD_INPUT_HANDLE, STD_OUTPUT_HANDLE,
};

use super::sys;

/// A console reports a new size only among its input events, which a read of text discards.
const RESIZE_POLL: Duration = Duration::from_millis(250);

/// While this lives, the console passes each key on, and understands a terminal's escape sequences.
#[derive(Debug)]
pub struct RawMode {
    before: Vec<(STD_HANDLE, CONSOLE_MODE)>,
}

impl RawMode {
    /// Makes the console raw.
    pub fn enter() -> io::Result<Self> {
        let mut raw = Self { before: Vec::new() };
        let cooked = ENABLE_ECHO_INPUT | ENABLE_LINE_INPUT | ENABLE_PROCESSED_INPUT;
        let input = sys::console_mode(STD_INPUT_HANDLE)?;
        sys::set_console_mode(STD_INPUT_HANDLE, (input & !cooked) | ENABLE_VIRTUAL_TERMINAL_INPUT)?;
        raw.before.push((STD_INPUT_HANDLE, input));
        // Standard output may be redirected.
        if let Ok(output) = sys::console_mode(STD_OUTPUT_HANDLE) {
            let escapes = ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING;
            sys::set_console_mode(
                STD_OUTPUT_HANDLE,
                output | escapes | DISABLE_NEWLINE_AUTO_RETURN,
            )?;
            raw.before.push((STD_OUTPUT_HANDLE, output));
        }
        Ok(raw)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        for &(stream, mode) in &self.before {
            // This fails only if the console is gone.
            let _ = sys::set_console_mode(stream, mode);
        }
    }
}

/// A console has no background jobs.
pub fn is_in_background() -> bool {
    false
}

/// Reads from standard input, and blocks.
pub fn read_input(buffer: &mut [u8]) -> io::Result<usize> {
    io::stdin().read(buffer)
}

/// The console's events, as the signals that are closest to them. Ctrl-C and Ctrl-Break no longer
/// end this process.
#[derive(Debug)]
pub struct Signals {
    interrupts: CtrlC,
    breaks: CtrlBreak,
    closes: CtrlClose,
}

impl Signals {
    /// Starts to listen, on the current runtime.
    pub fn listen() -> io::Result<Self> {
        Ok(Self { interrupts: ctrl_c()?, breaks: ctrl_break()?, closes: ctrl_close()? })
    }

    /// Waits for the next one. Cancel-safe.
    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupts.recv() => Signal::Interrupt,
            _ = self.breaks.recv() => Signal::Quit,
            _ = self.closes.recv() => Signal::Hangup,
        }
    }
}

/// The moments at which the console's size may have changed.
#[derive(Debug)]
pub struct Resizes(Interval);

impl Resizes {
    /// Starts to listen, on the current runtime.
    pub fn listen() -> io::Result<Self> {
        let mut ticks = tokio::time::interval(RESIZE_POLL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self(ticks))
    }

    /// Waits for the next one. Cancel-safe.
    pub async fn next(&mut self) {
        self.0.tick().await;
    }
}
