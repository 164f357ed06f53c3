//! The logs that `logs --json` prints as one object. They wait in temporary files, not in memory.

use std::io::{self, Read, Seek, Write};

use api::Update;
use api::socket::CallError;
use serde_json::Value;
use tempfile::SpooledTempFile;

use crate::{Context, Exit};

/// How much of each log stays in memory, and how much is printed at once.
const BUFFER_BYTES: usize = 256 << 10;

pub struct Transcript<'a> {
    cx: &'a Context,
    stdout: SpooledTempFile,
    stderr: SpooledTempFile,
}

impl<'a> Transcript<'a> {
    pub fn new(cx: &'a Context) -> Result<Self, api::Error> {
        let folder = cx.home()?.spool();
        let [stdout, stderr] =
            [(); 2].map(|()| tempfile::spooled_tempfile_in(BUFFER_BYTES, &folder));
        Ok(Self { cx, stdout, stderr })
    }

    /// Shows `update`, but under `--json` keeps the job's output for [`Self::print`].
    pub fn take(&mut self, update: Update) -> io::Result<()> {
        match update {
            Update::Stdout(bytes) if self.cx.json => self.stdout.write_all(&bytes),
            Update::Stderr(bytes) if self.cx.json => self.stderr.write_all(&bytes),
            update => self.cx.show(update),
        }
    }

    /// Under `--json`, prints the object `fields` with `stdout` and `stderr` added. Returns
    /// [`Exit::CLOSED_PIPE`] if the reader left before the end.
    pub fn print(self, fields: &Value) -> Result<Exit, api::Error> {
        match self.write(fields) {
            Ok(()) => Ok(Exit::SUCCESS),
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Exit::CLOSED_PIPE),
            Err(error) => Err(CallError::Abandoned(error).into()),
        }
    }

    fn write(self, fields: &Value) -> io::Result<()> {
        if !self.cx.json {
            return Ok(());
        }
        let (console, fields) = (&self.cx.console, fields.to_string());
        console.out(fields.strip_suffix('}').unwrap_or_default().as_bytes())?;
        for (name, mut log) in [("stdout", self.stdout), ("stderr", self.stderr)] {
            console.out(format!(",\"{name}\":\"").as_bytes())?;
            log.rewind()?;
            escape(log, |bytes| console.out(bytes))?;
            console.out(b"\"")?;
        }
        console.out(b"}\n")
    }
}

/// Writes `source` as the inside of a JSON string. Bytes that are not UTF-8 become U+FFFD.
fn escape(mut source: impl Read, write: impl Fn(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
    let mut bytes = vec![0; BUFFER_BYTES];
    loop {
        let length = source.read(&mut bytes)?;
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(length).unwrap_or(0));
        // With that capacity, it takes all of the input.
        let _ = decoder.decode_to_string(&bytes[..length], &mut text, length == 0);
        let quoted = serde_json::to_vec(&text)?;
        write(&quoted[1..quoted.len() - 1])?;
        if length == 0 {
            return Ok(());
        }
    }
}
