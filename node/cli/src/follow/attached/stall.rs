//! When to stop waiting for a command.
//!
//! Signals belong to the command, which may ignore them. But while the link is down, or nobody reads
//! our output, the command's end cannot be seen, and the person must still be able to leave.

use std::time::{Duration, Instant};

use protocol::workspace::exec::Signal;

/// A write that takes this long has a reader that does not read.
const BLOCKED: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Stall {
    is_unlinked: bool,
    writing_since: Option<Instant>,
    /// How often Ctrl-C was pressed during this stall.
    interrupts: usize,
    /// The signal that asked this process to end, if one has.
    termination: Option<Signal>,
}

impl Stall {
    pub fn set_linked(&mut self, is_linked: bool) {
        self.is_unlinked = !is_linked;
        self.interrupts = 0;
    }

    pub fn start_write(&mut self, now: Instant) {
        self.writing_since = Some(now);
    }

    pub fn end_write(&mut self) {
        self.writing_since = None;
        self.interrupts = 0;
    }

    pub fn hear(&mut self, signal: Signal, now: Instant) {
        match signal {
            Signal::Interrupt | Signal::Quit if self.is_stalled(now) => self.interrupts += 1,
            Signal::Hangup | Signal::Terminate => self.termination = Some(signal),
            _ => {}
        }
    }

    /// Whether a stall that starts later would be a reason to give up.
    pub fn is_terminating(&self) -> bool {
        self.termination.is_some()
    }

    /// The signal on whose account to give up now.
    pub fn reason_to_give_up(&self, now: Instant) -> Option<Signal> {
        let repeated = (self.interrupts >= 2).then_some(Signal::Interrupt);
        self.termination.or(repeated).filter(|_| self.is_stalled(now))
    }

    fn is_stalled(&self, now: Instant) -> bool {
        self.is_unlinked || self.writing_since.is_some_and(|since| now - since >= BLOCKED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ctrl_c_gives_up_only_when_it_is_repeated_during_one_stall() {
        let (mut stall, now) = (Stall::default(), Instant::now());
        let press = |stall: &mut Stall| {
            stall.hear(Signal::Interrupt, now);
            stall.reason_to_give_up(now)
        };
        assert_eq!([press(&mut stall), press(&mut stall)], [None, None]);
        stall.set_linked(false);
        assert_eq!(press(&mut stall), None);
        stall.set_linked(true);
        stall.set_linked(false);
        assert_eq!([press(&mut stall), press(&mut stall)], [None, Some(Signal::Interrupt)]);
    }

    #[test]
    fn one_sigterm_gives_up_as_soon_as_the_output_is_blocked() {
        let (mut stall, now) = (Stall::default(), Instant::now());
        stall.start_write(now);
        stall.hear(Signal::Terminate, now);
        assert_eq!(stall.reason_to_give_up(now), None);
        assert_eq!(stall.reason_to_give_up(now + BLOCKED), Some(Signal::Terminate));
        stall.end_write();
        assert_eq!(stall.reason_to_give_up(now + BLOCKED), None);
    }
}
