//! `--stdin`: all of it is saved before the job starts, so that another attempt can read it again.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::PathBuf;

use api::ErrorKind;
use protocol::hint;
use protocol::units::Bytes;

use crate::Context;

const LIMIT: Bytes = Bytes::gib(1);

/// A file in the spool, which is deleted with this unless the node has taken it.
#[derive(Debug)]
pub struct Spooled(PathBuf);

impl Spooled {
    /// Reads this process's stdin to its end.
    pub fn read(cx: &Context) -> Result<Self, api::Error> {
        if io::stdin().is_terminal() {
            cx.note("Type the job's input, and end it with Ctrl-D.");
        }
        let unique = u128::from_le_bytes(os::random::bytes());
        let spooled = Self(cx.home()?.spool().join(format!("{unique:032x}")));
        copy(io::stdin(), File::create_new(&spooled.0).map_err(cannot_save)?, LIMIT)?;
        Ok(spooled)
    }

    pub fn path(&self) -> OsString {
        self.0.clone().into()
    }
}

impl Drop for Spooled {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn copy(from: impl Read, mut to: impl Write, limit: Bytes) -> Result<(), api::Error> {
    if io::copy(&mut from.take(limit.0 + 1), &mut to).map_err(cannot_save)? > limit.0 {
        let error = ErrorKind::Input.because(format!("stdin is over {limit}"));
        return Err(error.with_hint(hint!["send it as a file, with --file"]));
    }
    Ok(())
}

fn cannot_save(error: io::Error) -> api::Error {
    ErrorKind::Input.because(format!("cannot save stdin: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_input_is_refused_at_the_limit() {
        assert!(copy(&b"1234"[..], io::sink(), Bytes(4)).is_ok());
        let refusal = copy(io::repeat(0), io::sink(), Bytes(4)).unwrap_err();
        assert!(refusal.to_string().contains("over 4 B"));
    }
}
