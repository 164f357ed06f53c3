//! This process's terminal, as a command elsewhere is to see it.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};

use api::ErrorKind;
use console::Term;
use protocol::workspace::exec::WindowSize;

use crate::Context;
use crate::output::console::Console;

/// What a Windows console emulates, and what a terminal that does not name itself most likely does.
const USUAL_TERM: &str = "xterm-256color";

/// Whether a command can have the terminal with no one noticing a difference. A terminal merges
/// stderr into stdout, so all three streams must lead to it.
pub fn is_available(cx: &Context) -> bool {
    let is_everywhere =
        io::stdin().is_terminal() && io::stdout().is_terminal() && cx.console.is_terminal;
    is_everywhere && !cx.json && !os::terminal::is_in_background()
}

/// The terminal's size, or the usual one if there is no terminal.
pub fn size() -> WindowSize {
    let (rows, columns) = Term::stdout().size_checked().unwrap_or_else(|| Term::stderr().size());
    WindowSize { rows, columns }
}

/// The variables that describe the terminal. A command that `has_terminal` always gets `TERM`.
pub fn variables(has_terminal: bool) -> BTreeMap<String, String> {
    let own = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
    let usual = has_terminal.then(|| ("TERM".to_owned(), USUAL_TERM.to_owned()));
    own("TERM").or(usual).into_iter().chain(own("COLORTERM")).collect()
}

/// Keeps the terminal raw until it is dropped.
pub(super) struct Raw<'a>(&'a Console);

impl<'a> Raw<'a> {
    pub fn enter(console: &'a Console) -> Result<Self, api::Error> {
        console.enter_raw_mode().map_err(|cause| {
            ErrorKind::Input.because(format!("cannot put the terminal in raw mode: {cause}"))
        })?;
        Ok(Self(console))
    }
}

impl Drop for Raw<'_> {
    fn drop(&mut self) {
        self.0.leave_raw_mode();
    }
}
