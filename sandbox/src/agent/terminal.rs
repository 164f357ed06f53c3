//! The pseudo-terminal of one command.

use std::io;
use std::os::fd::OwnedFd;

use protocol::workspace::exec::WindowSize;
use rustix::fs::{Mode, OFlags};
use rustix::pty::OpenptFlags;
use rustix::termios::{self, InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Winsize};

pub(super) struct Terminal {
    pub master: OwnedFd,
    /// While this is open, the master does not read as closed. So a command can close its streams
    /// and open `/dev/tty` later.
    pub slave: OwnedFd,
}

impl Terminal {
    /// It belongs to this process's user.
    pub fn open(size: WindowSize) -> io::Result<Self> {
        let master =
            rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        rustix::pty::unlockpt(&master)?;
        let path = rustix::pty::ptsname(&master, Vec::new())?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = rustix::fs::open(path.as_c_str(), flags, Mode::empty())?;
        let mut modes = termios::tcgetattr(&slave)?;
        // Backspace then erases a whole character.
        modes.input_modes |= InputModes::IUTF8;
        termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
        let terminal = Self { master, slave };
        terminal.resize(size);
        Ok(terminal)
    }

    /// The kernel sends SIGWINCH to the foreground process group.
    pub fn resize(&self, WindowSize { rows, columns }: WindowSize) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        termios::tcsetwinsize(&self.master, size).ok();
    }

    /// The keys that end the input. After a part of a line, the first only sends that part.
    pub fn end_of_input(&self, is_within_line: bool) -> Vec<u8> {
        let Ok(modes) = termios::tcgetattr(&self.slave) else { return Vec::new() };
        let is_held = is_within_line && modes.local_modes.contains(LocalModes::ICANON);
        vec![modes.special_codes[SpecialCodeIndex::VEOF]; 1 + usize::from(is_held)]
    }
}
