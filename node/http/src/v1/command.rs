//! The node's stream to a command, with the flow control that its standard input needs.

use std::future::pending;
use std::io;
use std::sync::Arc;

use api::ending::Ended;
use api::v1::{CommandEnd, ExecResult};
use api::workspaces::Entered;
use os::frames::{self, Stream};
use protocol::hint::Notice;
use protocol::job::AllowedHost;
use protocol::text::printable;
use protocol::workspace::exec::{INPUT_WINDOW_BYTES, Input, Output, PIECE_BYTES};
use tokio::io::{BufReader, ReadHalf, WriteHalf};
use tokio::sync::Semaphore;

/// The most of each log that [`run`] keeps.
const MAX_LOG_BYTES: usize = 16 << 20;
const MAX_NOTES: usize = 100;

pub struct ToCommand {
    writer: WriteHalf<Stream>,
    /// One permit for each byte of input that may still be sent.
    credit: Arc<Semaphore>,
}

pub struct FromCommand {
    reader: BufReader<ReadHalf<Stream>>,
    credit: Arc<Semaphore>,
}

pub fn split(stream: Stream) -> (ToCommand, FromCommand) {
    let (reader, writer) = tokio::io::split(stream);
    let credit = Arc::new(Semaphore::new(INPUT_WINDOW_BYTES));
    let from = FromCommand { reader: BufReader::new(reader), credit: credit.clone() };
    (ToCommand { writer, credit }, from)
}

impl ToCommand {
    /// Waits while the command is not reading.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        for piece in bytes.chunks(PIECE_BYTES) {
            self.credit.acquire_many(piece.len() as u32).await.map_err(io::Error::other)?.forget();
            self.send(Input::Stdin(piece.to_vec().into())).await?;
        }
        Ok(())
    }

    pub async fn send(&mut self, input: Input) -> io::Result<()> {
        frames::send(&mut self.writer, &input).await
    }
}

impl FromCommand {
    /// `None` if the stream has broken. Not cancel-safe.
    pub async fn next(&mut self) -> Option<Output> {
        let output = frames::receive::<Output>(&mut self.reader).await.ok()?;
        if let Output::Took(count) = &output {
            let spent = INPUT_WINDOW_BYTES.saturating_sub(self.credit.available_permits());
            self.credit.add_permits((*count).min(spent as u64) as usize);
        }
        Some(output)
    }
}

impl Drop for FromCommand {
    /// No more credit can come, so a write must not wait for it.
    fn drop(&mut self) {
        self.credit.close();
    }
}

/// The note about a host that the sandbox's proxy has refused.
pub fn explain_refusal(note: &str) -> Notice {
    AllowedHost::explain(printable(note))
}

/// Gives the command all of `stdin`, and collects its output until it ends.
pub async fn run(entered: Entered, stream: Stream, stdin: String) -> ExecResult {
    let (mut to, from) = split(stream);
    let feeding = async {
        // If the stream has broken, the receiving side says so.
        to.write(stdin.as_bytes()).await.ok();
        to.send(Input::CloseStdin(())).await.ok();
        pending().await
    };
    tokio::select! {
        result = collect(entered, from) => result,
        never = feeding => never,
    }
}

async fn collect(entered: Entered, mut from: FromCommand) -> ExecResult {
    let (mut stdout, mut stderr, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    let mut truncated = false;
    let ended = loop {
        match from.next().await {
            Some(Output::Stdout(bytes)) => truncated |= !append(&mut stdout, &bytes),
            Some(Output::Stderr(bytes)) => truncated |= !append(&mut stderr, &bytes),
            Some(Output::Refusal(note)) if notes.len() < MAX_NOTES => {
                notes.push(explain_refusal(&note));
            }
            Some(Output::Ended(ending)) => break Ended::of(&ending, &entered.ran_on),
            Some(_) => {}
            None => break Ended::lost(&entered.ran_on),
        }
    };
    let [stdout, stderr] = [stdout, stderr].map(|log| String::from_utf8_lossy(&log).into_owned());
    ExecResult { end: CommandEnd { entered, ended }, stdout, stderr, truncated, notes }
}

/// Returns whether all of `bytes` fitted.
fn append(log: &mut Vec<u8>, bytes: &[u8]) -> bool {
    let fitting = bytes.len().min(MAX_LOG_BYTES - log.len());
    log.extend_from_slice(&bytes[..fitting]);
    fitting == bytes.len()
}
